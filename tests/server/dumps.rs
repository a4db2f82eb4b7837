//! Checks come back from every kind of dump, copy and upgrade, made with the real programs.

use std::process::Command;

use std::path::{Path, PathBuf};

use croft_tests::*;

use crate::shop;

#[track_caller]
pub fn dump(db: &Db, options: &[&str]) -> PathBuf {
    let path = db.cluster.scratch_path("dump");
    run(db.tool("pg_dump").args(options).arg("-f").arg(&path)).ok();
    path
}

#[track_caller]
pub fn restore(db: &Db, archive: &Path, options: &[&str]) {
    let ran = run(db
        .tool("pg_restore")
        .args(["--exit-on-error", "-d", &db.name])
        .args(options)
        .arg(archive));
    assert_eq!(ran.stderr, "");
    ran.ok();
}

#[track_caller]
pub fn run_script(db: &Db, role: &str, script: &Path) {
    db.psql(role, std::fs::read(script).unwrap()).ok();
}

/// What a copy of the shop must have.
struct Original {
    definitions: Vec<String>,
    contents: Vec<String>,
}

impl Original {
    fn of(conn: &Conn) -> Self {
        Self { definitions: shop::definitions(conn), contents: shop::contents(conn) }
    }

    #[track_caller]
    fn assert_matches(&self, copy: &Conn) {
        assert_eq!(shop::contents(copy), self.contents);
        shop::assert_enforced(copy);
        assert_eq!(shop::definitions(copy), self.definitions);
    }
}

#[test]
fn a_plain_dump() {
    let db = shop::new();
    for options in [
        &[][..],
        &["--rows-per-insert=500"],
        &["--load-via-partition-root"],
        &["--use-set-session-authorization"],
    ] {
        println!("pg_dump {options:?}");
        let copy = Db::bare();
        run_script(&copy, "postgres", &dump(&db, options));
        Original::of(&db).assert_matches(&copy);
        shop::assert_follows_ddl(&copy);
    }
}

#[test]
fn a_custom_dump_and_a_dump_of_its_restore() {
    let db = shop::new();
    let (first, second) = (Db::bare(), Db::bare());
    restore(&first, &dump(&db, &["-Fc"]), &["--single-transaction"]);
    let archive = dump(&first, &["-Fc"]);
    Original::of(&db).assert_matches(&first);
    for section in ["pre-data", "data", "post-data"] {
        restore(&second, &archive, &["--section", section]);
    }
    Original::of(&db).assert_matches(&second);
    shop::assert_follows_ddl(&second);
}

#[test]
fn a_parallel_restore_in_whatever_order_its_jobs_run() {
    let db = shop::new();
    let archive = dump(&db, &["-Fd", "-j2"]);
    for _ in 0..rounds(4) {
        let copy = Db::bare();
        restore(&copy, &archive, &["-j8"]);
        Original::of(&db).assert_matches(&copy);
        shop::assert_follows_ddl(&copy);
    }
}

#[test]
fn a_clean_restore_over_the_same_database() {
    let db = shop::new();
    let original = Original::of(&db);
    let archive = dump(&db, &["-Fc"]);
    let script = dump(&db, &["--clean", "--if-exists"]);
    for options in
        [&["--clean"][..], &["--clean", "--if-exists", "-j8"], &["--clean", "--single-transaction"]]
    {
        db.run("DELETE FROM shop.orders WHERE id > 50");
        restore(&db, &archive, options);
        original.assert_matches(&db);
    }
    run_script(&db, "postgres", &script);
    original.assert_matches(&db);
    shop::assert_follows_ddl(&db);
}

#[test]
fn a_clean_restore_of_one_schema_under_the_installed_extension() {
    let db = shop::new();
    let original = Original::of(&db);
    let archive = dump(&db, &["-Fc", "-n", "shop"]);
    for role in ["postgres", "owner"] {
        db.run("DELETE FROM shop.orders WHERE id > 50");
        restore(&db, &archive, &["--clean", "-U", role]);
        original.assert_matches(&db);
    }
    shop::assert_follows_ddl(&db);
}

#[test]
fn a_schema_only_dump() {
    let db = shop::new();
    let copy = Db::bare();
    run_script(&copy, "postgres", &dump(&db, &["--schema-only"]));
    assert_eq!(shop::definitions(&copy), shop::definitions(&db));
    assert_eq!(copy.count("shop.orders"), 0);
    copy.run(shop::ROWS);
    shop::assert_enforced(&copy);
    shop::assert_follows_ddl(&copy);
}

#[test]
fn a_structure_file_loaded_by_the_applications_role() {
    let db = shop::new();
    let copy = Db::new("");
    let options = [
        "--schema-only",
        "--no-privileges",
        "--no-owner",
        "--no-comments",
        "--exclude-schema=croft",
        "-U",
        "owner",
    ];
    run_script(&copy, "owner", &dump(&db, &options));
    assert_eq!(shop::definitions(&copy), shop::definitions(&db));
    copy.run(shop::ROWS);
    shop::assert_enforced(&copy);
}

#[test]
fn a_structure_file_is_the_same_after_a_round_trip() {
    // It is kept in version control, where any difference is noise.
    let structure = |db: &Db| {
        let text = run(db.tool("pg_dump").arg("--schema-only")).ok();
        let is_random_key =
            |line: &&str| line.starts_with("\\restrict") || line.starts_with("\\unrestrict");
        text.lines().filter(|line| !is_random_key(line)).collect::<Vec<_>>().join("\n")
    };
    let (db, copy) = (shop::new(), Db::bare());
    copy.psql("postgres", structure(&db)).ok();
    assert_eq!(structure(&copy), structure(&db));
}

#[test]
fn a_data_only_dump_into_the_restored_schema() {
    let db = shop::new();
    let copy = Db::bare();
    run_script(&copy, "postgres", &dump(&db, &["--schema-only"]));
    restore(&copy, &dump(&db, &["-Fc"]), &["--data-only", "--disable-triggers"]);
    Original::of(&db).assert_matches(&copy);
}

#[test]
fn a_database_made_from_a_template() {
    let mut db = shop::new();
    let original = Original::of(&db);
    let admin = db.cluster.admin();
    admin.run(&format!("SELECT pg_terminate_backend({}, 60000)", db.pid));
    let copy = db.cluster.bare_db(&format!("TEMPLATE {}", db.name));
    original.assert_matches(&copy);
    shop::assert_follows_ddl(&copy);
    db.reconnect();
    original.assert_matches(&db);
}

#[test]
fn an_owner_who_is_no_superuser_dumps_everything() {
    let db = shop::new();
    db.rejects("TRUNCATE shop.ledger");
    let copy = Db::bare();
    restore(&copy, &dump(&db, &["-Fc", "-U", "owner"]), &[]);
    Original::of(&db).assert_matches(&copy);
}

#[test]
fn a_dump_after_renames_and_edits_holds_the_checks_as_they_now_are() {
    let db = Db::new(
        "CREATE SCHEMA s; CREATE TYPE s.mood AS ENUM ('ok', 'sad'); CREATE TABLE s.parent AS SELECT 1 AS id;
         CREATE FUNCTION s.fine(int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1 < 9';
         CREATE TABLE s.t (a int, b int, m s.mood); INSERT INTO s.t VALUES (1, 1, 'ok');
         SELECT croft.add_check('s.t', 'a IN (SELECT id FROM s.parent)', name => 'known', guard => true);
         SELECT croft.add_check('s.t', 'b < 2', name => 'fine');
         SELECT croft.add_check('s.t', 's.fine(b)', name => 'fine');
         SELECT croft.add_check('s.t', $$m <> 'sad'$$, name => 'happy');
         SELECT croft.drop_check('s.t', croft.add_check('s.t', 'b <> 5'));
         ALTER TABLE s.t RENAME b TO c; ALTER TABLE s.parent RENAME id TO k; ALTER TABLE s.parent RENAME TO p;
         ALTER FUNCTION s.fine RENAME TO good; ALTER TYPE s.mood RENAME VALUE 'sad' TO 'blue';
         ALTER TYPE s.mood RENAME TO feeling; ALTER TABLE s.t RENAME TO u; ALTER SCHEMA s RENAME TO z",
    );
    let copy = Db::bare();
    restore(&copy, &dump(&db, &["-Fc"]), &[]);
    assert_eq!((copy.count("z.u"), copy.count("croft.checks WHERE enforced")), (1, 3));
    copy.quiet("UPDATE z.u SET c = 5");
    copy.rejects("UPDATE z.u SET c = 9").by("fine");
    copy.rejects("UPDATE z.u SET m = 'blue'").by("happy");
    copy.rejects("DELETE FROM z.p").by("known");
}

#[test]
fn a_dump_of_one_table_brings_its_checks_alone() {
    let db = shop::new();
    let copy = Db::new("CREATE SCHEMA shop");
    run_script(&copy, "postgres", &dump(&db, &["-t", "shop.ledger"]));
    assert_eq!(
        copy.rows("SELECT name, enforced, problem FROM croft.checks ORDER BY 1"),
        ["balanced|t|NULL", "filled|t|NULL", "modest|t|NULL"]
    );
    assert_eq!(copy.count("shop.ledger"), 100);
    copy.rejects("INSERT INTO shop.ledger VALUES (1, 1)").by("balanced");
}

#[test]
fn a_clean_restore_of_a_guarded_checks_table_guards_again() {
    let db = shop::new();
    let original = Original::of(&db);
    let script = dump(&db, &["--clean", "-t", "shop.orders"]);
    db.run("DELETE FROM shop.orders WHERE id > 50");
    run_script(&db, "owner", &script);
    original.assert_matches(&db);
}

#[test]
fn a_table_restored_without_what_its_check_needs_refuses_writes_until_repaired() {
    const PARENT: &str = "CREATE TABLE parent AS SELECT 1 AS id UNION SELECT 2";
    const FUNCTION: &str =
        "CREATE FUNCTION fine(int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1 < 3'";
    for (needs, missing, rule, options) in [
        (PARENT, "parent", "a IN (SELECT id FROM parent)", ""),
        (PARENT, "parent", "a IN (SELECT id FROM parent)", "guard => true"),
        (FUNCTION, "fine", "fine(a)", ""),
    ] {
        let db = Db::new(&format!("{needs}; CREATE TABLE t AS SELECT 1 AS a"));
        let name = db.add_with("t", rule, options);
        let copy = Db::new("");
        run_script(&copy, "postgres", &dump(&db, &["-t", "t"]));
        assert_eq!(copy.count("t"), 1);
        let problem = copy.value("SELECT problem FROM croft.checks");
        assert!(problem.contains(missing), "{rule}: {problem}");
        copy.fails("INSERT INTO t VALUES (2)").mentions(missing);
        copy.fails("SELECT croft.enable_check('t')").mentions(missing);

        copy.run(needs);
        copy.run("SELECT croft.enable_check('t')");
        assert_eq!(copy.value("SELECT enforced, problem FROM croft.checks"), "t|NULL");
        copy.quiet("INSERT INTO t VALUES (2)");
        copy.rejects("INSERT INTO t VALUES (3)").by(&name);
        if !options.is_empty() {
            copy.rejects("DELETE FROM parent").by(&name);
        }
    }
}

#[test]
fn a_table_restored_without_its_quarantine_table_loses_no_row() {
    let db = Db::new("CREATE TABLE t AS SELECT 1 AS a");
    db.add_with("t", "a > 0", "on_failure => 'quarantine'");
    let copy = Db::new("");
    run_script(&copy, "postgres", &dump(&db, &["-t", "t"]));
    assert_eq!(copy.count("croft.checks WHERE problem ~ 'quarantine'"), 1);
    copy.fails("INSERT INTO t VALUES (0)").mentions("quarantine");
    copy.run("SELECT croft.enable_check('t'); INSERT INTO t VALUES (0), (2)");
    assert_eq!((copy.count("t"), copy.count("t_quarantine")), (2, 1));
}

#[test]
fn a_guarded_table_restored_without_the_checked_one_is_writable() {
    let db = shop::new();
    let copy = Db::new("CREATE SCHEMA shop");
    run_script(&copy, "postgres", &dump(&db, &["-t", "shop.customers"]));
    assert_eq!(copy.rows("SELECT name FROM croft.checks"), ["one_email"]);
    assert_eq!(copy.run("DELETE FROM shop.customers").affected, 20);
}

#[test]
fn a_latin1_dump_restored_as_utf8() {
    let db = Db::encoded("LATIN1", "CREATE TABLE café AS SELECT 'thé' AS goût");
    db.add_with("café", "goût <> 'brûlé'", "name => 'réglé'");
    let copy = Db::bare();
    restore(&copy, &dump(&db, &["-Fc"]), &[]);
    assert_eq!(copy.rows("TABLE café"), ["thé"]);
    copy.rejects("INSERT INTO café VALUES ('brûlé')").by("réglé");
}

/// 15.20 notes a version in the options of every column. A target released before it, such as
/// 18.6, refuses that option, with or without this extension. This leaves the database as an
/// earlier 15 would have made it.
pub fn forget_unknown_column_versions(old_database: &Conn, new: &Cluster) {
    new.start();
    let known = new.admin().value(
        "SELECT EXISTS (SELECT FROM pg_proc WHERE proname ~ '^binary_upgrade_.*attribute_version')",
    );
    new.stop("fast");
    if known == "f" {
        old_database.run(
            "UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text ~ '^{pg_attver=\\d+}$'",
        );
    }
}

/// `pg_upgrade` leaves the cause of a failure in log files.
fn upgrade_errors(new: &Cluster) -> String {
    let logs = new.data_dir().join("pg_upgrade_output.d");
    run(Command::new("grep").args(["-rhE", "-A3", "ERROR|FATAL", "--include=*.log"]).arg(logs))
        .stdout
}

#[test]
fn pg_upgrade() {
    // The default for checksums differs between versions, and both clusters must agree.
    let old = Cluster::initdb(Cluster::shared().bindir(), &["--data-checksums"]);
    let new = Cluster::initdb(&upgrade_bindir(), &["--data-checksums"]);
    old.start();
    old.admin().run("CREATE ROLE owner LOGIN; CREATE ROLE loader LOGIN");
    let db = shop::on(&old);
    db.add_with("shop.legacy", "row_count(max => 2)", "name => 'loads', for_role => 'loader'");
    db.run("GRANT USAGE ON SCHEMA shop TO loader; GRANT INSERT ON shop.legacy TO loader");
    db.run(crate::pins::restores::HELD_AND_VACANT);
    db.run(crate::drift::restores::WATCHED);
    let pins = crate::pins::listed(&db);
    let original = Original::of(&db);
    forget_unknown_column_versions(&old.connect(&db.name, "postgres"), &new);
    old.stop("fast");

    let mut upgrade = new.server_tool("pg_upgrade");
    upgrade.args(["--no-sync", "-U", "postgres"]);
    upgrade.arg("-b").arg(old.bindir()).arg("-d").arg(old.data_dir());
    upgrade.arg("-B").arg(new.bindir()).arg("-D").arg(new.data_dir());
    let ran = run(&mut upgrade);
    assert!(ran.success, "pg_upgrade failed:\n{}{}", ran.stdout, upgrade_errors(&new));

    new.start();
    let upgraded = new.connect(&db.name, "owner");
    original.assert_matches(&upgraded);
    let load = "INSERT INTO shop.legacy (a) VALUES (1), (2), (3)";
    upgraded.quiet(load);
    new.connect(&db.name, "loader").rejects(load).by("loads");
    crate::pins::restores::assert_pinned(&upgraded, &pins);
    crate::drift::restores::assert_watched(&upgraded);
    upgraded.run("DROP SCHEMA p, d CASCADE");
    shop::assert_follows_ddl(&upgraded);
}

#[test]
fn a_check_restored_without_its_function_is_not_stranded_by_a_rename() {
    const FUNCTION: &str =
        "CREATE FUNCTION fine(int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1 > 0'";
    let db = Db::new(&format!("{FUNCTION}; CREATE TABLE t (a int)"));
    let name = db.add("t", "fine(a)");
    let copy = Db::new("");
    run_script(&copy, "postgres", &dump(&db, &["-t", "t"]));
    copy.fails("ALTER TABLE t RENAME a TO b").code("55000").says(&name);
    copy.run(&format!("{FUNCTION}; SELECT croft.enable_check('t'); ALTER TABLE t RENAME a TO b"));
    copy.rejects("INSERT INTO t VALUES (0)").by(&name);
}

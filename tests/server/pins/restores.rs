//! Pins come back from dumps, and never fire during a restore.

use croft_tests::*;

use super::listed;
use crate::dumps::{dump, restore, run_script};

/// A load of `held`'s rows would fail, so a pin that fires fails the restore.
pub const HELD_AND_VACANT: &str = r#"
    CREATE SCHEMA p; CREATE TABLE p.held (a int); CREATE TABLE p.vacant (a int);
    SELECT croft.apply('p.held', '{"checks": ["row_count(max => 1)"], "pinned": true}');
    SELECT croft.apply('p.vacant', '{"checks": ["a > 0"], "pinned": true}');
    INSERT INTO p.held VALUES (1); INSERT INTO p.held VALUES (2); DROP TABLE p.vacant"#;

#[track_caller]
pub fn assert_pinned(conn: &Conn, pins: &[String]) {
    assert_eq!(listed(conn), pins);
    assert_eq!(conn.count("p.held"), 2);
    conn.rejects("DROP TABLE p.held; CREATE TABLE p.held AS SELECT generate_series(1, 2) a");
    conn.rejects("CREATE TABLE p.vacant AS SELECT 0 a");
}

#[test]
fn plain_parallel_and_clean_restores_of_a_dump_by_no_superuser() {
    let db = Db::new(HELD_AND_VACANT);
    db.run("CREATE TABLE p.child (a int)");
    db.run("CREATE TABLE p.vacant (a int)");
    db.add("p.child", "a IN (SELECT a FROM p.vacant)");
    db.run("DROP TABLE p.vacant");
    let pins = listed(&db);
    let archive = dump(&db, &["-Fc", "-U", "owner"]);
    let (plain, parallel) = (Db::bare(), Db::bare());
    run_script(&plain, "postgres", &dump(&db, &["-U", "owner"]));
    restore(&parallel, &archive, &["-j4"]);
    restore(&db, &dump(&db, &["-Fc", "-n", "p"]), &["--clean", "-U", "owner"]);
    assert_pinned(&db, &pins);
    restore(&db, &archive, &["--clean", "-j4"]);
    for copy in [&plain, &parallel, &db] {
        assert_pinned(copy, &pins);
        copy.fails("INSERT INTO p.child VALUES (1)").code("55000");
        copy.run("CREATE TABLE p.vacant AS SELECT 1 a; INSERT INTO p.child VALUES (1)");
    }
}

#[test]
fn a_dropped_table_is_restored_under_its_vacant_pin() {
    let db = Db::new(HELD_AND_VACANT);
    let (pins, script) = (listed(&db), dump(&db, &["-t", "p.held"]));
    db.run("DROP TABLE p.held");
    run_script(&db, "owner", &script);
    assert_pinned(&db, &pins);
}

#[test]
fn the_owner_restores_data_alone() {
    let db = Db::new(HELD_AND_VACANT);
    let (pins, script) = (listed(&db), dump(&db, &["--data-only", "-T", "p.held"]));
    run_script(&db, "owner", &script);
    db.run("SELECT croft.unpin('p.vacant')");
    run_script(&db, "owner", &script);
    assert_pinned(&db, &pins);
}

#[test]
fn a_role_that_is_no_superuser_restores_vacant_pins_and_baselines() {
    let db = Db::new(HELD_AND_VACANT);
    db.run("CREATE TABLE p.feed (a int)");
    db.add_with("p.feed", "drift(count(*), max_change => 0.1, warm_up => 1)", "name => 'level'");
    db.run("SELECT croft.pin('p.feed'); INSERT INTO p.feed SELECT generate_series(1, 9); DROP TABLE p.feed");
    let tables = dump(&db, &["--no-owner", "--no-acl", "--no-comments", "--exclude-schema=croft"]);
    let rest = dump(&db, &["--data-only", "--schema=croft", "--extension=croft_checks"]);
    for role in ["owner", "stranger"] {
        let copy = Db::new("");
        let database = copy.value("SELECT quote_ident(current_database())");
        copy.admin().run(&format!("ALTER DATABASE {database} OWNER TO {role}"));
        run_script(&copy, role, &tables);
        run_script(&copy, role, &rest);
        let pins: Vec<String> =
            listed(&db).iter().map(|pin| pin.replace("|owner|", &format!("|{role}|"))).collect();
        let conn = copy.connect(role);
        assert_pinned(&conn, &pins);
        conn.rejects("CREATE TABLE p.feed AS SELECT 1 a").by("level");
    }
}

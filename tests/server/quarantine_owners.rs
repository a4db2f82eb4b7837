//! A quarantine table belongs to one table.

use croft_tests::*;

fn checked(db: &Db, table: &str, marker: i32) {
    db.run(&format!("CREATE TABLE {table} (a int)"));
    db.add_with(table, "a > 0", "'quarantine'");
    db.notice(&format!("INSERT INTO {table} VALUES ({marker})")).starts("QUARANTINED");
}

/// What a replay brings into the table once nothing stands in its way.
fn replayed(db: &Db, table: &str) -> Vec<String> {
    db.run(&format!(
        "SELECT croft.drop_check('{table}', 'check_a'); SELECT croft.replay('{table}')"
    ));
    db.rows(&format!("SELECT a FROM {table} ORDER BY a DESC"))
}

fn triggers_of(db: &Db, table: &str) -> String {
    let all = format!(
        "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = '{table}'::regclass"
    );
    db.rows(&all).join(";\n")
}

#[test]
fn a_renamed_table_takes_its_rows_along_when_its_old_name_is_used_again() {
    let db = Db::new("");
    checked(&db, "stage", -1);
    db.run("ALTER TABLE stage RENAME TO live; CREATE TABLE stage (a int)");
    db.fails("SELECT croft.replay('stage')").code("42P01");
    db.notice(&add_check("stage", "a > 0", "'quarantine'")).says("renamed to live_quarantine");
    db.run("INSERT INTO stage VALUES (-2); INSERT INTO live VALUES (-3)");
    assert_eq!(db.count("croft.checks WHERE problem IS NOT NULL"), 0);
    assert_eq!(replayed(&db, "stage"), ["-2"]);
    assert_eq!(replayed(&db, "live"), ["-1", "-3"]);
}

#[test]
fn a_swap_can_be_repeated() {
    let db = Db::new("");
    for round in 1..=4 {
        checked(&db, "stage", -round);
        db.run("DROP TABLE IF EXISTS live; ALTER TABLE stage RENAME TO live");
    }
    checked(&db, "stage", -5);
    assert_eq!(replayed(&db, "live"), ["-4"]);
    assert_eq!(replayed(&db, "stage"), ["-5"]);
}

#[test]
fn long_names_that_differ_at_the_end_get_one_each_and_find_it_again() {
    let db = Db::new("");
    let tables = ["1", "2", "3"].map(|end| "é".repeat(30) + end);
    for (table, marker) in tables.iter().zip(1..) {
        checked(&db, table, -marker);
    }
    tables.iter().for_each(|table| _ = db.run(&format!("DROP TABLE {table}")));
    for (place, table) in tables.iter().enumerate().rev() {
        checked(&db, table, -9);
        assert_eq!(replayed(&db, table), [format!("-{}", place + 1), "-9".to_owned()]);
    }
}

#[test]
fn copied_triggers_do_not_bring_the_originals_quarantine() {
    for copy in ["other.t", "public.u"] {
        let db = Db::new("CREATE SCHEMA other");
        checked(&db, "t", -1);
        db.run(&format!("CREATE TABLE {copy} (LIKE t)"));
        db.run(&triggers_of(&db, "t").replace(" ON public.t ", &format!(" ON {copy} ")));
        db.notice(&format!("INSERT INTO {copy} VALUES (-2)"));
        assert_eq!(db.value(&format!("SELECT a FROM {copy}_quarantine")), "-2");
        assert_eq!(replayed(&db, copy), ["-2"]);
        assert_eq!(replayed(&db, "t"), ["-1"]);
    }
}

#[test]
fn a_dump_brings_each_table_back_with_its_own() {
    let db = Db::new("CREATE SCHEMA held");
    let long = ["1", "2"].map(|end| "x".repeat(60) + end);
    let tables = ["stage", "moved", &long[0], &long[1]];
    for (table, marker) in tables.iter().zip(1..) {
        checked(&db, table, -marker);
    }
    db.run(
        "ALTER TABLE stage RENAME TO live; CREATE TABLE stage (a int);
         ALTER TABLE moved_quarantine SET SCHEMA held",
    );
    let restored = Db::bare();
    restored.psql("postgres", run(&mut db.tool("pg_dump")).ok()).ok();
    let which = "SELECT tbl, quarantine FROM croft.checks ORDER BY tbl::text";
    assert_eq!(restored.rows(which), db.rows(which));
    for (table, marker) in ["live", "moved", &long[0], &long[1]].iter().zip(1..) {
        restored.run(&format!(
            "SELECT croft.disable_check('{table}', 'check_a'); SELECT croft.replay('{table}')"
        ));
        assert_eq!(restored.rows(&format!("TABLE {table}")), [format!("-{marker}")]);
    }
}

/// `u` has got `t`'s triggers as under 0.1.0, which let both use one quarantine table.
fn shared() -> Db {
    let db = Db::new("CREATE TABLE u (a int)");
    checked(&db, "t", -1);
    db.admin().run(&format!(
        "ALTER EVENT TRIGGER croft_checks_after_ddl DISABLE; {};
         ALTER EVENT TRIGGER croft_checks_after_ddl ENABLE ALWAYS;
         CREATE TEMP TABLE copy AS TABLE croft.catalog;
         UPDATE copy SET tbl = 'u'::regclass, relations = array_replace(relations, tbl, 'u'::regclass::oid);
         INSERT INTO croft.catalog TABLE copy; DROP TABLE copy",
        triggers_of(&db, "t").replace(" ON public.t ", " ON public.u ")
    ));
    db.notice("INSERT INTO u VALUES (-2)").says("t_quarantine");
    db
}

#[test]
fn one_that_an_earlier_release_left_shared_works_and_can_be_parted() {
    let db = shared();
    assert_eq!(db.count("croft.checks WHERE problem LIKE '%also holds the rows%'"), 2);
    db.fails("SELECT croft.replay('u')").code("55000");
    assert_eq!(db.value("SELECT * FROM croft.replay('u', 'a = -2')"), "0|2");
    db.run("SELECT croft.enable_check('u', 'check_a'); INSERT INTO u VALUES (-3)");
    assert_eq!(db.value("SELECT a FROM u_quarantine"), "-3");
    assert_eq!(db.count("t_quarantine"), 2);
    assert_eq!(db.count("croft.checks WHERE problem IS NOT NULL"), 0);
}

#[test]
fn a_restore_parts_tables_that_shared_one() {
    let restored = Db::bare();
    restored.psql("postgres", run(&mut shared().tool("pg_dump")).ok()).ok();
    restored.run("INSERT INTO u VALUES (-3)");
    assert_eq!((restored.count("t_quarantine"), restored.count("u_quarantine")), (2, 1));
}

//! Several pinned tables, or whole schemas, that trade names.

use croft_tests::*;

use super::listed;

/// Each has a rule of its own, and one quarantined row: -1 and -2.
fn two_pinned(first: &str, second: &str) -> Db {
    let db = Db::new("CREATE SCHEMA live; CREATE SCHEMA stage");
    for (table, id) in [(first, -1), (second, -2)] {
        db.run(&format!("CREATE TABLE {table} (id int)"));
        db.add_with(table, &format!("id <> {id}"), &format!("'quarantine', name => 'not{id}'"));
        db.run(&format!("SELECT croft.pin('{table}'); INSERT INTO {table} VALUES ({id})"));
    }
    db
}

#[test]
fn each_name_keeps_its_checks_and_its_quarantined_rows() {
    for (first, second, swap) in [
        ("a", "b", "DROP TABLE a; ALTER TABLE b RENAME TO a; CREATE TABLE b (id int)"),
        (
            "a",
            "b",
            "ALTER TABLE a RENAME TO x; ALTER TABLE b RENAME TO a; ALTER TABLE x RENAME TO b",
        ),
        (
            "a",
            "b",
            "DROP TABLE b; ALTER TABLE a RENAME TO b; ALTER TABLE b RENAME TO a; CREATE TABLE b (id int)",
        ),
        (
            "live.t",
            "stage.t",
            "DROP TABLE live.t; ALTER TABLE stage.t SET SCHEMA live; CREATE TABLE stage.t (id int)",
        ),
        (
            "live.t",
            "stage.t",
            "ALTER SCHEMA live RENAME TO x; ALTER SCHEMA stage RENAME TO live; ALTER SCHEMA x RENAME TO stage",
        ),
    ] {
        let db = two_pinned(first, second);
        let pins = listed(&db);
        for round in 2..5 {
            db.run(swap);
            assert_eq!(listed(&db), pins, "{swap}");
            for (table, id) in [(first, "-1"), (second, "-2")] {
                db.run(&format!("INSERT INTO {table} VALUES ({id})"));
                let set_aside = db.rows(&format!("SELECT id FROM {table}_quarantine"));
                assert_eq!(set_aside, vec![id; round], "{swap}");
            }
            assert_eq!(db.count("croft.checks WHERE problem IS NOT NULL"), 0, "{swap}");
        }
    }
}

#[test]
fn a_quarantine_table_moves_though_its_index_has_a_namesake() {
    let db = two_pinned("live.t", "stage.t");
    db.run("SELECT croft.unpin(name) FROM croft.pins");
    db.run("ALTER TABLE live.t RENAME TO u; ALTER TABLE live.t_quarantine RENAME TO u_quarantine");
    db.run("ALTER TABLE stage.t SET SCHEMA live; INSERT INTO live.t VALUES (-2)");
    assert_eq!(db.rows("SELECT id FROM live.t_quarantine"), ["-2", "-2"]);
}

/// A pinned parent and its guarded child in `live`, and their next rows in `stage`.
fn parent_and_child() -> Db {
    let db = Db::new(
        "CREATE SCHEMA live; CREATE TABLE live.parent AS SELECT 1 id; CREATE TABLE live.child AS SELECT 1 id;
         CREATE SCHEMA stage; CREATE TABLE stage.child AS SELECT 2 id; CREATE TABLE stage.parent AS SELECT 2 id",
    );
    db.add_with("live.child", "id IN (SELECT id FROM live.parent)", "name => 'ref', guard => true");
    db.run("SELECT croft.pin('live.parent')");
    db
}

#[test]
fn a_reader_goes_along_when_its_schema_is_renamed() {
    for is_pinned in [false, true] {
        let db = parent_and_child();
        if is_pinned {
            db.run("SELECT croft.pin('live.child')");
        }
        db.run("ALTER SCHEMA live RENAME TO old; ALTER SCHEMA stage RENAME TO live");
        db.run("INSERT INTO old.child VALUES (1); INSERT INTO live.child VALUES (2)");
        db.rejects("INSERT INTO old.child VALUES (2)").by("ref");
        db.rejects("DELETE FROM old.parent").by("ref");
        assert_eq!(db.attempt("INSERT INTO live.child VALUES (1)").is_err(), is_pinned);
        assert_eq!(db.attempt("DELETE FROM live.parent").is_err(), is_pinned);
    }
}

#[test]
fn a_parent_and_its_child_are_swapped_together_in_any_order() {
    let orders = [["parent", "child"], ["child", "parent"]];
    for (leaving, arriving) in orders.into_iter().flat_map(|first| orders.map(|next| (first, next)))
    {
        let db = parent_and_child();
        db.run("CREATE SCHEMA old; SELECT croft.pin('live.child')");
        let leave =
            leaving.map(|table| format!("ALTER TABLE live.{table} SET SCHEMA old;")).concat();
        let arrive =
            arriving.map(|table| format!("ALTER TABLE stage.{table} SET SCHEMA live;")).concat();
        db.rejects(&format!("INSERT INTO stage.child VALUES (1); {leave} {arrive}")).by("ref");
        db.run(&format!("{leave} {arrive} DROP TABLE old.child, old.parent"));
        db.rejects("DELETE FROM live.parent").by("ref");
        assert_eq!(db.count("croft.checks WHERE validated AND problem IS NULL"), 1);
    }
}

#[test]
fn a_check_that_was_no_pins_stays_with_its_table() {
    for next in ["", "CREATE TABLE a (id int)"] {
        let db = two_pinned("a", "b");
        db.run(&format!("ALTER TABLE a RENAME TO work; {next}"));
        db.add_with("work", "id < 100", "name => 'mine'");
        db.run("DROP TABLE b; ALTER TABLE work RENAME TO b");
        let names = db.rows("SELECT name FROM croft.checks WHERE tbl = 'b'::regclass ORDER BY 1");
        assert_eq!(names, ["mine", "not-2"]);
    }
}

//! A judged write, and a writer of the rows that it read, wait for each other.

use croft_tests::*;

const OPEN: &str = "invoice IN (SELECT id FROM invoices WHERE NOT posted)";
const POST: &str = "UPDATE invoices SET posted = true WHERE id = 1";
const ADD: &str = "INSERT INTO lines VALUES (1)";

fn billing(rule: &str, events: &str) -> Db {
    let db = Db::new(
        "CREATE TABLE invoices (id int PRIMARY KEY, posted boolean DEFAULT false, note text);
         CREATE TABLE lines (invoice bigint); INSERT INTO invoices VALUES (1), (2)",
    );
    db.add_with("lines", rule, &format!("guard => true, events => '{events}'"));
    db
}

/// Whether `second` waits for `first` to commit, and whether it then succeeds.
fn race(db: &Db, level: &str, first: &str, second: &str) -> (bool, bool) {
    db.run(&format!("BEGIN; {first}"));
    let other = db.connect("owner");
    let pending = other.start(&format!("BEGIN ISOLATION LEVEL {level}; {second}; COMMIT"));
    let blocked = pending.blocked;
    db.run("COMMIT");
    let outcome = pending.finish().map_err(|error| _ = error.code("23514"));
    (blocked, outcome.is_ok())
}

#[test]
fn no_line_joins_an_invoice_that_is_being_posted() {
    let db = billing(OPEN, "insert");
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        assert_eq!(race(&db, level, POST, ADD), (true, false));
        db.run("UPDATE invoices SET posted = false");
        assert_eq!(race(&db, level, ADD, POST), (true, true));
        db.run("UPDATE invoices SET posted = false");
    }
    db.quiet(&format!("{ADD}; {POST}"));
}

#[test]
fn other_rows_and_other_columns_do_not_wait() {
    let db = billing(OPEN, "insert");
    for other in [ADD, "UPDATE invoices SET note = 'x'", "DELETE FROM invoices WHERE id = 2"] {
        assert_eq!(race(&db, "READ COMMITTED", ADD, other), (false, true), "{other}");
    }
}

#[test]
fn old_keys_new_rows_and_rules_without_an_equality_are_guarded_too() {
    for test in ["id = OLD.invoice", "id + 0 = OLD.invoice"] {
        let rule = format!("NOT EXISTS (SELECT FROM invoices WHERE {test} AND posted)");
        let db = billing(&rule, "update or delete");
        db.run("INSERT INTO lines VALUES (1), (3)");
        let moves = "UPDATE lines SET invoice = 2 WHERE invoice = 1";
        assert_eq!(race(&db, "READ COMMITTED", POST, moves), (true, false));
        let (creates, deletes) =
            ("INSERT INTO invoices VALUES (3, true)", "DELETE FROM lines WHERE invoice = 3");
        assert_eq!(race(&db, "READ COMMITTED", creates, deletes), (true, false));
    }
}

#[test]
fn a_large_write_locks_all_keys_at_once() {
    let db = billing(OPEN, "insert");
    db.run("INSERT INTO invoices SELECT generate_series(3, 1000)");
    let load = "INSERT INTO lines SELECT generate_series(1000, 1, -1)";
    assert_eq!(race(&db, "READ COMMITTED", POST, load), (true, false));
}

#[test]
fn explain_tells_of_both_tables() {
    let db = billing(OPEN, "insert");
    let waiting =
        db.rows("SELECT event, reads FROM croft.explain('lines') WHERE waits_for <> 'nobody'");
    let theirs =
        ["insert", "update of id, posted", "delete", "truncate"].map(|it| format!("{it}|nothing"));
    assert_eq!(waiting, [&["insert|joined rows".to_owned()], &theirs[..]].concat());
}

#[test]
fn the_guard_outlasts_ddl_on_the_table_that_it_reads_and_a_dump() {
    let db = billing(OPEN, "insert");
    db.run("ALTER TABLE invoices RENAME id TO no; ALTER TABLE invoices ALTER no TYPE numeric");
    db.run("ALTER TABLE invoices RENAME no TO id; ALTER TABLE invoices ALTER id TYPE smallint");
    let (copy, dump) = (Db::bare(), db.cluster.scratch_path("dump"));
    run(db.tool("pg_dump").arg("-f").arg(&dump)).ok();
    copy.psql("postgres", std::fs::read(dump).unwrap()).ok();
    for db in [db, copy] {
        assert_eq!(race(&db, "READ COMMITTED", POST, ADD), (true, false));
    }
}

#[test]
fn a_rule_may_read_its_own_table() {
    let db = Db::new(
        "CREATE TABLE t (id int, parent int, shut boolean); INSERT INTO t VALUES (1, 0, false)",
    );
    let rule = "NOT EXISTS (SELECT FROM t p WHERE p.id = NEW.parent AND p.shut)";
    db.add_with("t", rule, "events => 'insert', guard => true");
    let (shuts, joins) = ("UPDATE t SET shut = true", "INSERT INTO t VALUES (2, 1, false)");
    assert_eq!(race(&db, "READ COMMITTED", shuts, joins), (true, false));
}

//! Checks on other tables that read a pinned name.

use croft_tests::*;

use super::{NEW, pinned};

const RULE: &str = "EXISTS (SELECT FROM t WHERE t.id = parent)";

fn with_reader(options: &str) -> Db {
    let db = pinned();
    db.run("INSERT INTO t VALUES (1, 1); CREATE TABLE child AS SELECT 1 parent");
    db.add_with("child", RULE, &format!("name => 'ref'{options}"));
    db
}

#[test]
fn a_reader_waits_for_the_next_table() {
    for options in ["", ", guard => true"] {
        let db = with_reader(options);
        for leave in ["DROP TABLE t CASCADE", "DROP TABLE t", "ALTER TABLE t RENAME TO old"] {
            db.quiet(leave);
            db.fails("INSERT INTO child VALUES (1)").code("55000").says("pinned table public.t");
            db.run("CREATE TABLE t AS SELECT id::bigint, 1 amount FROM generate_series(1, 2) id");
            db.run("INSERT INTO child VALUES (2)");
            db.rejects("INSERT INTO child VALUES (3)").by("ref");
        }
        db.quiet("DELETE FROM old; DROP TABLE old CASCADE");
        assert_eq!(db.value("SELECT rule FROM croft.checks WHERE name = 'ref' AND enforced"), RULE);
        assert_eq!(db.attempt("DELETE FROM t").is_ok(), options.is_empty());
    }
}

#[test]
fn a_guard_judges_the_new_table() {
    let db = with_reader(", guard => true");
    db.rejects("DROP TABLE t; CREATE TABLE t AS SELECT 2 id, 1 amount").by("ref");
    db.fails("DROP TABLE t; CREATE TABLE t AS SELECT 'x' id, 1 amount").code("42P17");
    db.run("DROP TABLE t");
    db.notice(NEW).code("01000").says("no longer validated");
    db.run("INSERT INTO t VALUES (1, 1); SELECT croft.validate_check('child', 'ref')");
    db.rejects("DELETE FROM t").by("ref");
}

#[test]
fn pinned_tables_that_read_each_other_come_back_in_any_order() {
    let db = with_reader(", guard => true");
    db.run("SELECT croft.pin('child')");
    let (parent, child) =
        ("CREATE TABLE t AS SELECT 1 id, 1 amount", "CREATE TABLE child AS SELECT 1 parent");
    for drop in
        ["DROP TABLE t, child", "DROP TABLE t; DROP TABLE child", "DROP TABLE child; DROP TABLE t"]
    {
        for (first, second) in [(parent, child), (child, parent)] {
            for sql in [drop, first, second] {
                db.run(sql);
            }
            db.rejects("INSERT INTO child VALUES (3)").by("ref");
            db.rejects("DELETE FROM t").by("ref");
        }
    }
}

#[test]
fn an_assertion_lets_no_write_by_while_it_waits_or_is_pending() {
    let db = pinned();
    db.run("CREATE TABLE a (id int); CREATE TABLE b AS SELECT 1 id; INSERT INTO t VALUES (1, 1), (2, 2)");
    db.run("SELECT croft.add_assertion('known', 'NOT EXISTS (SELECT FROM a WHERE
            NOT EXISTS (SELECT FROM t WHERE t.id = a.id) OR NOT EXISTS (SELECT FROM b WHERE b.id = a.id))')");
    let replace = "DROP TABLE t; CREATE TABLE t AS SELECT 1::bigint id, 1 amount";
    db.run(&format!("INSERT INTO a VALUES (1); DELETE FROM t WHERE id = 2; {replace}"));
    db.rejects(&format!("INSERT INTO a VALUES (2); {replace}")).by("known");
    db.run("DROP TABLE t");
    db.fails("DELETE FROM b").code("55000");
    db.fails("INSERT INTO a VALUES (5)").code("55000");
    db.fails("DROP TABLE b").code("2BP01");
    db.notice("SELECT croft.unpin('t')").says("still waits");
}

#[test]
fn another_owners_reader_works_again_once_it_is_granted() {
    let db = pinned();
    let other = db.connect("stranger");
    db.run("GRANT CREATE ON SCHEMA public TO stranger; GRANT SELECT ON t TO stranger");
    other.run("CREATE TABLE child (parent int)");
    other.add("child", RULE);
    db.run("DROP TABLE t");
    other.run(&format!("{NEW}; INSERT INTO t VALUES (1, 1)"));
    other.fails("INSERT INTO child VALUES (1)").code("55000");
    other.run("DROP TABLE t");
    db.run("CREATE TABLE t AS SELECT 1 id, 1 amount; GRANT SELECT ON t TO stranger");
    other.run("INSERT INTO child VALUES (1)");
    other.rejects("INSERT INTO child VALUES (2)");
}

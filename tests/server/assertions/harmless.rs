//! A write that cannot break a rule runs no query and takes no lock. `corpus` has more for assertions.

use super::*;
use crate::corpus::work;

const TABLES: &str = "CREATE TABLE p (id int PRIMARY KEY, note text);
    CREATE TABLE t (id int PRIMARY KEY, k int, live bool, note text);
    CREATE INDEX ON t (k);
    INSERT INTO p SELECT generate_series(1, 500);
    INSERT INTO t SELECT g, g, true FROM generate_series(1, 500) g";
const OTHER_COLUMN: &str = "UPDATE t SET note = 'x' WHERE id = 1";
const SAME_VALUE: &str = "UPDATE t SET k = k WHERE id = 2";
const FILTERED_OUT: &str = "INSERT INTO t VALUES (0, 1, false)";
const DELETE: &str = "DELETE FROM t WHERE id = 3";
const NEW_PARENT: &str = "INSERT INTO p VALUES (0)";

/// Each rule, its options, and the writes that cannot break it.
const RULES: [(&str, &str, &[&str]); 7] = [
    ("unique(k)", "filter => 'live'", &[OTHER_COLUMN, SAME_VALUE, FILTERED_OUT, DELETE]),
    (
        "per_group(k, count(*) <= 1)",
        "filter => 'live'",
        &[OTHER_COLUMN, SAME_VALUE, FILTERED_OUT, DELETE],
    ),
    ("per_group(k, sum(id) > 0)", "filter => 'live'", &[OTHER_COLUMN, SAME_VALUE, FILTERED_OUT]),
    (
        "whole_table(count(k) <= 900)",
        "filter => 'live'",
        &[OTHER_COLUMN, SAME_VALUE, FILTERED_OUT, DELETE],
    ),
    ("acyclic(id, -k)", "filter => 'live'", &[OTHER_COLUMN, SAME_VALUE, FILTERED_OUT, DELETE]),
    (
        "k IN (SELECT id FROM p)",
        "filter => 'live', guard => true",
        &[OTHER_COLUMN, SAME_VALUE, FILTERED_OUT, DELETE, NEW_PARENT],
    ),
    (
        "assertion(NOT EXISTS (SELECT FROM t WHERE live AND NOT EXISTS (SELECT FROM p WHERE p.id = k)))",
        "guard => true",
        &[OTHER_COLUMN, SAME_VALUE, FILTERED_OUT, DELETE, NEW_PARENT],
    ),
];

/// The rows read, the scans begun and the locks taken.
fn cost(db: &Db, write: &str) -> [u64; 3] {
    let work = work(db, write);
    assert!(work.error.is_none(), "{:?}", work.error);
    [work.rows_read, work.scans, work.locks]
}

#[test]
fn it_costs_what_it_does_without_the_check() {
    let db = Db::new(TABLES);
    for (rule, options, writes) in RULES {
        let unchecked: Vec<_> = writes.iter().map(|write| cost(&db, write)).collect();
        db.add_with("t", rule, &format!("name => 'c', {options}"));
        for (write, unchecked) in writes.iter().zip(unchecked) {
            assert_eq!(cost(&db, write), unchecked, "{write} under {rule}");
        }
        db.run("SELECT croft.drop_check('t', 'c')");
    }
}

#[test]
fn a_check_that_is_not_validated_judges_it() {
    let db = Db::new(&format!("{TABLES}; UPDATE t SET k = 999 WHERE id <= 2"));
    for (rule, options) in [
        ("unique(k)", ""),
        ("per_group(k, count(*) <= 1)", ""),
        ("whole_table(max(k) < 999)", ""),
        ("acyclic(k, k)", ""),
        ("k IN (SELECT id FROM p)", ", guard => true"),
        ("assertion(NOT EXISTS (SELECT FROM t WHERE k NOT IN (SELECT id FROM p)))", ""),
    ] {
        db.add_with("t", rule, &format!("name => 'c', not_valid => true{options}"));
        assert_eq!(db.fails(OTHER_COLUMN).constraint, "c", "{rule}");
        db.run("SELECT croft.drop_check('t', 'c')");
    }
}

#[test]
fn a_rule_with_a_stable_function_judges_it() {
    let db = Db::new(TABLES);
    let bound = "current_setting('app.bound')::int";
    for (rule, options) in [
        (format!("per_group(k, count(*) <= {bound})"), ""),
        (format!("whole_table(min(k) <= {bound})"), ""),
        (format!("k IN (SELECT id FROM p WHERE {bound} > 0)"), ", guard => true"),
        (format!("assertion(NOT EXISTS (SELECT FROM t JOIN p ON p.id = k WHERE {bound} = 0))"), ""),
    ] {
        db.run("SET app.bound = 1");
        db.add_with("t", &rule, &format!("name => 'c'{options}"));
        db.run(&format!("{OTHER_COLUMN}; SET CONSTRAINTS ALL IMMEDIATE; SET app.bound = 0"));
        assert_eq!(db.fails(OTHER_COLUMN).constraint, "c", "{rule}");
        db.run("SELECT croft.drop_check('t', 'c')");
    }
}

#[test]
fn after_an_exception_a_repair_passes() {
    let db = with_seats();
    db.admin()
        .run("SET session_replication_role = replica; INSERT INTO members VALUES (2, 1), (3, 1)");
    db.rejects("INSERT INTO members VALUES (4, 1)");
    db.run("INSERT INTO members VALUES (4, 2)");
    db.run("DELETE FROM members WHERE id IN (2, 3)");
}

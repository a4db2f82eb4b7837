//! Rules that raise an error of their own instead of answering.

use croft_tests::*;

const TABLE: &str = "
    CREATE TABLE t (a int, s text);
    CREATE FUNCTION raises(state text) RETURNS boolean STABLE STRICT LANGUAGE plpgsql
        AS $$BEGIN RAISE 'as asked' USING ERRCODE = state; END$$";

/// A rule, a row on which it raises, and the error's SQLSTATE and words.
const CASES: &[(&str, &str, &str, &str)] = &[
    ("10 / a > 0", "(0, NULL)", "22012", "division by zero"),
    ("s::int > 0", "(1, 'abc')", "22P02", "invalid input syntax"),
    ("not_null(10 / a)", "(0, NULL)", "22012", "division by zero"),
    ("10 / a IN (SELECT 10)", "(0, NULL)", "22012", "division by zero"),
    ("(SELECT generate_series(1, a)) > 0", "(2, NULL)", "21000", "more than one row"),
    ("raises(s)", "(1, 'AB123')", "AB123", "as asked"),
];

#[test]
fn a_blocking_check_rejects_the_write_with_that_errors_sqlstate() {
    let db = Db::new(TABLE);
    for (rule, row, sqlstate, why) in CASES {
        db.add_with("t", rule, "name => 'c'");
        db.fails(&format!("INSERT INTO t VALUES (1, NULL), {row}"))
            .code(sqlstate)
            .starts(&format!("CHECK_INVALID on t: {rule} could not run: "))
            .says(why);
        db.quiet("INSERT INTO t VALUES (1, NULL)");
    }
    assert_eq!(db.count("t"), CASES.len() as u64);
}

#[test]
fn a_warning_says_the_same_once_and_the_write_stands() {
    let db = Db::new(TABLE);
    for (rule, row, _, why) in CASES {
        db.run("TRUNCATE t");
        db.add_with("t", rule, "name => 'c', on_failure => 'warn'");
        db.run("BEGIN");
        db.notice(&format!("INSERT INTO t VALUES {row}, (1, NULL), {row}"))
            .starts("CHECK_INVALID")
            .says(&format!("{rule} could not run: "))
            .says(why);
        db.quiet("INSERT INTO t VALUES (1, NULL); COMMIT");
        assert_eq!(db.count("t"), 4);
    }
}

#[test]
fn the_error_names_the_rule_that_raised() {
    let db = Db::new(TABLE);
    db.add("t", "a < 9");
    db.add("t", "10 / a > 0");
    db.add_with("t", "a <> 5", "filter => 's::int > 0'");
    db.fails("INSERT INTO t VALUES (0)").says("10 / a > 0 could not run");
    db.fails("INSERT INTO t VALUES (5, 'abc')").code("22P02").says("a <> 5 could not run");
}

#[test]
fn a_raising_warning_does_not_hide_other_checks() {
    let db = Db::new(TABLE);
    db.add_with("t", "10 / a > 0", "on_failure => 'warn'");
    db.add_with("t", "not_null(s)", "on_failure => 'warn'");
    db.add("t", "a < 9");
    let error = db.rejects("INSERT INTO t VALUES (0), (9)");
    assert!(error.says("a < 9: 1 of 2 rows").notices.is_empty());
    let notices = db.run("INSERT INTO t VALUES (0), (1)").notices;
    assert_eq!(notices.len(), 2, "{notices:?}");
    assert!(notices.iter().any(|notice| notice.message.ends_with("not_null(s): 2 of 2 rows")));
}

#[test]
fn a_rule_that_raises_on_existing_rows_is_added_only_as_a_warning() {
    let db = Db::new("CREATE TABLE t AS SELECT 0 AS a");
    db.fails(&add_check("t", "10 / a > 0", "")).code("22012").starts("CHECK_INVALID on t: ");
    assert_eq!(db.count("croft.checks"), 0);
    db.notice(&add_check("t", "10 / a > 0", "on_failure => 'warn'")).says("could not run");
    assert_eq!(db.count("croft.checks"), 1);
}

#[test]
fn a_rule_that_raises_at_commit_is_reported_the_same_way() {
    let db = Db::new(TABLE);
    db.add_with("t", "10 / a IN (SELECT 10)", "deferred => true");
    db.quiet("BEGIN; INSERT INTO t VALUES (0)");
    db.fails("COMMIT").code("22012").starts("CHECK_INVALID on t: ");
    db.add_with("t", "10 / a IN (SELECT 10)", "deferred => true, on_failure => 'warn'");
    db.quiet("BEGIN; INSERT INTO t VALUES (0)");
    db.notice("COMMIT").says("could not run");
    assert_eq!(db.count("t"), 1);
}

#[test]
fn a_quarantining_check_quarantines_the_row() {
    let db = Db::new(TABLE);
    db.add_with("t", "10 / a > 0", "on_failure => 'quarantine'");
    assert_eq!(db.run("INSERT INTO t VALUES (1), (0), (2)").affected, 2);
    assert_eq!(db.rows("SELECT a FROM t_quarantine"), ["0"]);
}

#[test]
fn cancels_timeouts_deadlocks_and_serialization_failures_pass_through() {
    let db = Db::new(TABLE);
    for on_failure in ["abort", "warn", "quarantine"] {
        db.add_with("t", "raises(s)", &format!("on_failure => '{on_failure}'"));
        for sqlstate in ["57014", "55P03", "40P01", "40001"] {
            db.fails(&format!("INSERT INTO t VALUES (1, '{sqlstate}')"))
                .code(sqlstate)
                .is("as asked");
        }
    }
    assert_eq!(db.count("t"), 0);
}

#[test]
fn a_real_cancel_stops_a_warning_that_waits() {
    let db = Db::new("CREATE TABLE t (a int); CREATE TABLE parent (id int)");
    db.add_with("t", "a IN (SELECT id FROM parent)", "on_failure => 'warn'");
    let other = db.connect("owner");
    db.run("BEGIN; LOCK parent");
    let insert = other.start("INSERT INTO t VALUES (1)");
    assert!(insert.blocked);
    db.run(&format!("SELECT pg_cancel_backend({})", other.pid));
    insert.finish().unwrap_err().code("57014").is("canceling statement due to user request");
    db.run("COMMIT");
    other.notice("INSERT INTO t VALUES (1)").code("01000");
}

#[test]
fn the_error_quotes_only_a_value_that_the_writer_may_read() {
    for rule in ["a < 5 OR secret::int > 0", "a < 5 OR (SELECT secret::int FROM vault) > 0"] {
        let db = Db::new(
            "CREATE TABLE t AS SELECT 1 AS a, 'hunter2' AS secret;
             CREATE TABLE vault AS TABLE t; GRANT SELECT (a), UPDATE (a) ON t TO writer",
        );
        db.add_with("t", rule, "not_valid => true");
        let (writer, write) = (db.connect("writer"), "UPDATE t SET a = 9");
        writer.fails(write).code("22P02").says("could not run").omits("hunter2");
        let summary = writer.value(&format!("SELECT summary FROM croft.preview('{write}')"));
        assert!(summary.contains("invalid input") && !summary.contains("hunter2"), "{summary}");
        db.fails(write).says("hunter2");
        db.run("SET croft_checks.sample_rows = 0");
        db.fails(write).code("22P02").omits("hunter2");
    }
}

#[test]
fn failing_rows_names_a_rule_that_raises() {
    let db = Db::new("CREATE TABLE t (a int); INSERT INTO t VALUES (0)");
    for rule in ["1 / a > 0", "per_group(a, 1 / sum(a) > 0)"] {
        let name = db.add_with("t", rule, "not_valid => true");
        db.fails(&format!("SELECT croft.failing_rows(NULL::t, '{name}')"))
            .code("22012")
            .starts(&format!("CHECK_INVALID on t: {rule} could not run: division by zero"))
            .by(&name);
    }
}

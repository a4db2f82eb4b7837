//! Batches that are not one statement: a transaction, a partition, and a table under `as_load`.

use croft_tests::*;

const TABLE: &str = "CREATE TABLE t (id int, a int, note text); GRANT ALL ON t TO writer";
const ROW: &str = "INSERT INTO t VALUES (1, 1, 'x')";
const NULL_ROW: &str = "INSERT INTO t VALUES (2, NULL, 'y')";
const CHECK_NOW: &str = "SELECT croft.check_now()";

fn deferring(rule: &str, options: &str) -> Db {
    let db = Db::new(TABLE);
    db.add_with("t", rule, &format!("deferred => true{options}"));
    db
}

#[track_caller]
fn rejects_at_commit(db: &Conn, statements: &str) -> Report {
    db.quiet(&format!("BEGIN; {statements}"));
    db.rejects("COMMIT")
}

#[test]
fn as_load_leaves_the_batches_that_a_check_has_judged() {
    for (rule, options) in [
        ("row_count(max => 1)", "'quarantine_batch'"),
        ("row_count(max => 1)", "'abort'"),
        ("batch_unique(id)", "'quarantine'"),
        ("a > 1", "tolerance => 1"),
    ] {
        let db = Db::new(TABLE);
        let hook = add_check("t", rule, &format!("{options}, name => 'c', as_load => true"));
        db.run(&format!("{ROW}; {hook}"));
        db.run(&format!("{ROW}; {hook}"));
        db.quiet(&hook);
        assert_eq!(db.count("t"), 2, "{rule}");
    }
}

#[test]
fn as_load_on_an_edited_batch_form_says_that_it_leaves_the_rows() {
    let db = Db::new(TABLE);
    db.add_with("t", "row_count(max => 2)", "'quarantine_batch'");
    db.run(&format!("{ROW}; {ROW}"));
    let changes = r#"{"rule": "row_count(max => 1)", "as_load": true}"#;
    db.notice(&format!("SELECT croft.alter_check('t', 'row_count', '{changes}')"))
        .says("later writes");
    assert_eq!(db.count("t"), 2);
}

#[test]
fn a_spec_that_adds_a_batch_form_as_a_load_judges_the_table_once() {
    let db = Db::new(&format!("{TABLE}; {ROW}; {ROW}"));
    let spec = r#"{"checks": [{"rule": "row_count(max => 1)", "on_failure": "quarantine_batch", "as_load": true}]}"#;
    let apply = format!("SELECT croft.apply('t', '{spec}')");
    db.notice(&apply).says("2 of 2 rows");
    db.quiet(&format!("{ROW}; {ROW}"));
    db.quiet(&apply);
    assert_eq!((db.count("t"), db.count("t_quarantine")), (2, 2));
}

#[test]
fn each_batch_form_and_tolerance_takes_the_transaction_as_its_batch() {
    for (rule, options, good, bad) in [
        ("row_count(min => 2, max => 2)", "", [ROW, ROW], [ROW, "SELECT"]),
        ("null_rate(a, max => 0.5)", "", [NULL_ROW, ROW], [NULL_ROW, NULL_ROW]),
        ("batch_unique(id)", "", [ROW, NULL_ROW], [ROW, ROW]),
        ("distinct_count(id, min => 2)", "", [ROW, NULL_ROW], [ROW, ROW]),
        ("per_batch(sum(id) = 3)", "", [ROW, NULL_ROW], [ROW, ROW]),
        ("not_null(a)", ", tolerance_rate => 0.5", [NULL_ROW, ROW], [NULL_ROW, NULL_ROW]),
        ("id IN (SELECT 1)", ", tolerance => 1", [NULL_ROW, ROW], [NULL_ROW, NULL_ROW]),
    ] {
        let db = deferring(rule, options);
        db.run(&good.join(";"));
        db.run(&good.join(";"));
        rejects_at_commit(&db, &bad.join(";")).says(rule);
        assert_eq!(db.count("t"), 4, "{rule}");
    }
}

#[test]
fn a_sample_shows_no_column_that_was_not_kept() {
    let db = deferring("null_rate(a, max => 0)", "");
    db.run("ALTER TABLE t ADD PRIMARY KEY (id)");
    rejects_at_commit(&db, NULL_ROW).detail_has("id").omits("note");
}

#[test]
fn what_was_rolled_back_is_no_part_of_the_batch() {
    let db = deferring("row_count(min => 2, max => 2)", "");
    db.quiet(&format!("BEGIN; {ROW}; SAVEPOINT s; {ROW}; {ROW}; ROLLBACK TO s; {ROW}; COMMIT"));
    rejects_at_commit(&db, &format!("{ROW}; SAVEPOINT s; {ROW}; {CHECK_NOW}; ROLLBACK TO s"))
        .says("1 row");
    let nothing = "INSERT INTO t SELECT * FROM t WHERE false";
    rejects_at_commit(&db, nothing).says("0 rows");
    db.quiet(&format!(
        "BEGIN; SAVEPOINT s; {nothing}; {ROW}; ROLLBACK TO s; DELETE FROM t; COMMIT"
    ));
}

#[test]
fn a_batch_ends_whenever_pending_checks_are_judged() {
    let db = deferring("row_count(max => 1)", "");
    db.quiet(&format!("BEGIN; {ROW}; {CHECK_NOW}; {ROW}; COMMIT"));
    db.quiet(&format!("BEGIN; SET CONSTRAINTS ALL IMMEDIATE; {ROW}; {ROW}; COMMIT"));
    for end in [CHECK_NOW, "SET CONSTRAINTS ALL IMMEDIATE", "PREPARE TRANSACTION 'load'"] {
        db.quiet(&format!("BEGIN; {ROW}; {ROW}"));
        db.rejects(end).says("2 rows");
        db.run("ROLLBACK");
    }
    db.rejects("BEGIN; SET CONSTRAINTS ALL IMMEDIATE; UPDATE t SET a = 2");
}

#[test]
fn min_batch_counts_the_transaction_and_for_role_goes_by_who_wrote() {
    let db = deferring("null_rate(a, max => 0)", ", min_batch => 2, for_role => 'writer'");
    let admin = db.admin();
    admin.quiet(&format!("{NULL_ROW}; {NULL_ROW}; SET LOCAL ROLE writer; {NULL_ROW}"));
    rejects_at_commit(&admin, &format!("SET LOCAL ROLE writer; {NULL_ROW}; {ROW}; RESET ROLE"))
        .says("1 of 2");
}

#[test]
fn a_batch_that_is_set_aside_is_no_part_of_the_transactions() {
    let db = deferring("row_count(max => 1)", "");
    db.add_with("t", "null_rate(a, max => 0)", "'quarantine_batch'");
    db.notice(&format!("{ROW}; {NULL_ROW}")).starts("QUARANTINED");
}

#[test]
fn a_batch_outlasts_ddl_or_refuses_the_commit() {
    let db = deferring("batch_unique(id)", "");
    for ddl in [
        "ALTER TABLE t ADD b int DEFAULT 3",
        "ALTER TABLE t DROP note",
        "ALTER TABLE t ALTER a TYPE bigint",
        "ALTER TABLE t RENAME id TO key",
        "TRUNCATE t; ALTER TABLE t ADD PRIMARY KEY (a)",
        r#"SELECT croft.alter_check('t', 'batch_unique_id', '{"message": "m"}')"#,
    ] {
        rejects_at_commit(&db, &format!("{ROW}; {ddl}; INSERT INTO t VALUES (1, 2)")).code("23505");
    }
    db.quiet(&format!("BEGIN; {ROW}; ALTER TABLE t ALTER id TYPE text"));
    db.fails("COMMIT").code("55000").mentions("check_now");
    db.quiet(&format!("{ROW}; {CHECK_NOW}; ALTER TABLE t ALTER id TYPE bigint; {ROW}"));
    db.run(&format!("{ROW}; {ROW}; DROP TABLE t"));
}

#[test]
fn a_long_batch_spills_to_disk() {
    let db = deferring("batch_unique(id)", "");
    db.run("SET work_mem = '64kB'; BEGIN");
    for first in (0..20_000).step_by(500) {
        db.run(&format!("INSERT INTO t SELECT generate_series({first}, {first} + 499)"));
    }
    db.run(ROW);
    db.rejects("COMMIT").code("23505");
    let admin = db.admin();
    admin.run("SET work_mem = '64kB'; SET temp_file_limit = 0; BEGIN");
    let piece = format!("INSERT INTO t VALUES {}", ["(1)"; 200].join(", "));
    assert!((0..100).any(|_| admin.attempt(&piece).is_err()), "the batch stayed in memory");
}

const TREE: &str = "CREATE TABLE t (p int, a int) PARTITION BY LIST (p);
    CREATE TABLE one PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1, 1);
    CREATE TABLE new (a int, p int); INSERT INTO new VALUES (1, 2), (1, 2), (-5, 2)";
const ATTACH: &str = "ALTER TABLE t ATTACH PARTITION new FOR VALUES IN (2)";

#[test]
fn an_attached_partition_is_a_batch_unless_it_is_empty() {
    for options in ["", "deferred => true"] {
        let db = Db::new(TREE);
        db.add_with("t", "row_count(min => 1, max => 2)", options);
        db.rejects(ATTACH).says("3 rows");
        db.quiet(&format!("TRUNCATE new; {ATTACH}"));
    }
}

#[test]
fn an_attach_sets_aside_only_rows_of_its_partition() {
    for (rule, action, moved) in [
        ("a > 0", "'quarantine'", 1),
        ("batch_unique(a)", "'quarantine'", 1),
        ("row_count(max => 2)", "'quarantine_batch'", 3),
    ] {
        let db = Db::new(TREE);
        db.add_with("t", rule, action);
        db.notice(ATTACH).says(&format!("{moved} of 3 rows set aside"));
        let counts = ["one", "new", "t_quarantine WHERE p = 2"].map(|from| db.count(from));
        assert_eq!(counts, [1, 3 - moved, moved], "{rule}");
    }
}

#[test]
fn other_checks_never_see_the_rows_that_an_attach_sets_aside() {
    let db = Db::new(TREE);
    db.add_with("t", "a > 0", "'quarantine'");
    db.add("t", "append_only()");
    db.add("t", "whole_table(sum(a) > 0)");
    db.notice(ATTACH).says("1 of 3 rows set aside");
}

#[test]
fn a_large_batch_counts_its_duplicates_exactly_in_any_work_mem() {
    for (key, work_mem) in [("g", "4MB"), ("g", "64kB"), ("(g + 0.0)", "1MB"), ("'k' || g", "4MB")]
    {
        let db = Db::new(&format!(
            "CREATE TABLE t AS SELECT {key} AS k, true AS live FROM (SELECT 1 g) one LIMIT 0"
        ));
        db.add_with("t", "batch_unique(k)", "deferred => true, filter => 'live'");
        db.run(&format!("SET work_mem = '{work_mem}'"));
        let load = format!("INSERT INTO t SELECT {key}, g > 10 FROM generate_series(1, 60000) g");
        db.run(&load);
        let repeats = format!(
            "INSERT INTO t SELECT {key}, true FROM unnest('{{5, 11, 60000, NULL, NULL}}'::int[]) g"
        );
        db.run("SET croft_checks.error_format = json");
        let error = rejects_at_commit(&db, &format!("{load}; {repeats}"));
        error.says("3 values appear more than once (6 rows)");
        assert_eq!(error.json()["checked"], 59995);
    }
}

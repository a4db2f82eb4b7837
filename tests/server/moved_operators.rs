//! An operator that SQL cannot qualify stays the rule's own, wherever it goes.

use croft_tests::*;

const SETUP: &str = "
    CREATE EXTENSION citext; CREATE SCHEMA ext;
    CREATE TABLE t (n int, a citext, b citext); CREATE TABLE p AS SELECT 'x'::citext AS v";

/// Each holds for `'x', 'y'`, and fails for `'x', 'X'` only under citext's equality.
const CONDITIONS: [&str; 11] = [
    "a IS DISTINCT FROM b",
    "NULLIF(a, b) IS NOT NULL",
    "CASE a WHEN b THEN false ELSE true END",
    "a NOT IN (b, 'z')",
    "(a, n) <> (b, n)",
    "(n, a) < (n, b) OR (n, a) > (n, b)",
    "(a, n) IS DISTINCT FROM (b, n)",
    "b NOT IN (SELECT v FROM p)",
    "NOT EXISTS (SELECT FROM p JOIN (SELECT b AS v) q USING (v))",
    "(SELECT count(DISTINCT v ORDER BY v) FROM unnest(ARRAY[a, b]) v) = 2",
    "a <> 'z' AND a IS DISTINCT FROM b",
];

fn with_conditions(setup: &str) -> Db {
    let db = Db::new(setup);
    for (number, condition) in CONDITIONS.iter().enumerate() {
        let options = format!("name => 'c{number}', on_failure => 'warn'");
        db.add_with("t", &format!("n = 0 OR {condition}"), &options);
    }
    let options = "name => 'filtered', on_failure => 'warn', filter => 'a IS NOT DISTINCT FROM b'";
    db.add_with("t", "n = 0", options);
    db
}

#[track_caller]
fn assert_all_ignore_case(db: &Db, after: &str) {
    let fresh = db.connect("owner");
    fresh.quiet("INSERT INTO t VALUES (1, 'x', 'y')");
    let warnings = fresh.run("BEGIN; INSERT INTO t VALUES (1, 'x', 'X'); ROLLBACK").notices;
    let failed = warnings.iter().filter(|warning| warning.message.starts_with("CHECK_FAILED"));
    assert_eq!(failed.count(), CONDITIONS.len() + 1, "after {after}: {warnings:?}");
}

#[test]
fn through_moves_renames_and_type_changes() {
    let db = with_conditions(SETUP);
    let admin = db.admin();
    for ddl in [
        "ALTER EXTENSION citext SET SCHEMA ext",
        "SET search_path = public, ext; ALTER TABLE t ALTER n TYPE bigint",
        "RESET search_path; ALTER TABLE t RENAME a TO first",
        "ALTER SCHEMA ext RENAME TO other; ALTER TABLE t ALTER n TYPE numeric",
        "ALTER TABLE t ADD c int, ALTER n TYPE int",
        "ALTER EXTENSION citext SET SCHEMA public; ALTER TABLE t ALTER n TYPE bigint",
    ] {
        admin.run(ddl);
        assert_all_ignore_case(&db, ddl);
    }
}

#[test]
fn into_a_schema_that_the_owner_cannot_use_yet() {
    let db = with_conditions(SETUP);
    db.run("CREATE TABLE blocked (LIKE t)");
    db.add("blocked", "n = 0 OR a IS DISTINCT FROM b");
    let admin = db.admin();
    admin.run("CREATE SCHEMA closed; ALTER EXTENSION citext SET SCHEMA closed");
    let notices = db.run("INSERT INTO t VALUES (1, 'x', 'X')").notices;
    // Each warning either fails the row or says that it could not run.
    assert_eq!(notices.len(), CONDITIONS.len() + 1, "{notices:?}");
    db.fails("INSERT INTO blocked VALUES (1, 'x', 'X')").code("55000");
    db.fails("ALTER TABLE t ALTER n TYPE bigint").code("55000");
    admin.run("GRANT USAGE ON SCHEMA closed TO owner");
    assert_all_ignore_case(&db, "the grant");
    db.run("ALTER TABLE t ALTER n TYPE bigint");
    assert_all_ignore_case(&db, "the new type");
}

#[test]
fn an_operator_that_arrives_on_the_path_is_not_taken_up() {
    let db = Db::new(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext;
         CREATE TABLE t (n int, a ext.citext, b ext.citext)",
    );
    let name = db.add("t", "n = 0 OR a IS NOT DISTINCT FROM b");
    db.admin().run("ALTER EXTENSION citext SET SCHEMA public");
    db.run("ALTER TABLE t ALTER n TYPE bigint");
    db.rejects("INSERT INTO t VALUES (1, 'x', 'X')").by(&name);
}

#[test]
fn a_rule_on_the_whole_row_keeps_its_operator_when_a_column_is_added() {
    let db = Db::new(SETUP);
    let name = db.add("t", "t IS NULL OR a IS DISTINCT FROM b");
    db.admin().run("ALTER EXTENSION citext SET SCHEMA ext");
    db.run("ALTER TABLE t ADD c int");
    db.rejects("INSERT INTO t VALUES (1, 'x', 'X')").by(&name);
}

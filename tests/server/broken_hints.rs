//! A check's `message` is for whoever wrote bad rows, and not for whoever must repair the check.

use croft_tests::*;

const MESSAGE: &str = "message => 'Pick another.'";

#[test]
fn a_check_that_lacks_something_says_how_to_repair_it() {
    for on_failure in ["abort", "warn"] {
        let db = Db::new("CREATE TABLE t (a int)");
        db.add_with("t", "unique(a)", &format!("{MESSAGE}, on_failure => '{on_failure}'"));
        crate::dropped_indexes::drop_unnoticed(&db, "t_unique_a_idx");
        let write = "INSERT INTO t VALUES (1)";
        let report = if on_failure == "warn" { db.notice(write) } else { db.fails(write) };
        report.mentions("enable_check").omits("Pick another");
    }
}

#[test]
fn only_an_error_that_the_row_caused_carries_the_message() {
    let db = Db::new(
        "CREATE TABLE t (a int); CREATE TABLE limits AS SELECT 10 AS top;
         CREATE FUNCTION fits(a int) RETURNS boolean STABLE LANGUAGE plpgsql
         AS 'BEGIN RETURN (SELECT top / a > 1 FROM limits); END'",
    );
    db.add_with("t", "fits(a)", MESSAGE);
    db.rejects("INSERT INTO t VALUES (10)").hint_is("Pick another.");
    db.fails("INSERT INTO t VALUES (0)").code("22012").hint_is("Pick another.");
    db.run("ALTER TABLE limits RENAME top TO ceiling");
    db.fails("INSERT INTO t VALUES (1)").code("42703").omits("Pick another");
}

//! Only an error that a row's data causes may quarantine it.

use croft_tests::*;

const SETUP: &str = "
    CREATE TABLE t (a int, s text); CREATE TABLE limits AS SELECT 9 AS most;
    CREATE FUNCTION most() RETURNS int STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN (SELECT most FROM limits); END';
    CREATE FUNCTION raises(state text) RETURNS boolean IMMUTABLE STRICT LANGUAGE plpgsql
        AS $$BEGIN RAISE 'as asked' USING ERRCODE = state; END$$";

#[test]
fn a_broken_function_refuses_the_write() {
    let db = Db::new(SETUP);
    db.add_with("t", "a IS NULL OR a <> 5", "'quarantine'");
    let endless = "CREATE OR REPLACE FUNCTION most() RETURNS int STABLE LANGUAGE plpgsql
                   AS 'BEGIN RETURN most(); END'";
    for (rule, options) in [
        ("a < most()", "'quarantine'"),
        ("a < (SELECT most())", "'quarantine'"),
        ("a > 0", "'quarantine', filter => 'a < most()'"),
        ("batch_unique(a + most())", "'quarantine'"),
        ("per_batch(max(a) < most())", "'quarantine_batch'"),
    ] {
        db.add_with("t", rule, &format!("{options}, name => 'c'"));
        for (damage, code) in [
            ("ALTER TABLE limits RENAME most TO top", "42703"),
            ("DROP TABLE limits", "42P01"),
            ("INSERT INTO limits VALUES (8)", "21000"),
            (endless, "54001"),
        ] {
            db.run(&format!("BEGIN; {damage}"));
            db.fails("INSERT INTO t VALUES (1)").code(code).starts("CHECK_INVALID");
            db.run("ROLLBACK");
        }
    }
}

#[test]
fn the_errors_class_decides() {
    let db = Db::new(SETUP);
    db.add_with("t", "raises(s)", "'quarantine'");
    for code in ["0A000", "2F005", "38000", "39004", "3F000", "42501", "42601", "55000", "P0003"] {
        db.fails(&format!("INSERT INTO t VALUES (1, '{code}')")).code(code);
    }
    for code in ["22012", "22P02", "23514", "P0001", "P0002", "AB123"] {
        db.notice(&format!("INSERT INTO t VALUES (1, '{code}')")).starts("QUARANTINED");
    }
}

#[test]
fn text_that_a_type_refuses_as_bad_syntax_is_the_rows_fault() {
    let db = Db::new(SETUP);
    db.add_with("t", "numnode(s::tsquery) > 0", "'quarantine'");
    assert_eq!(db.run("INSERT INTO t VALUES (1, 'a & b'), (2, 'a & &')").affected, 1);
}

#[test]
fn a_broken_function_moves_no_row_in_or_out() {
    let db = Db::new(SETUP);
    db.add_with("t", "a < most()", "'quarantine'");
    db.run("INSERT INTO t VALUES (1), (10); ALTER TABLE limits RENAME most TO top");
    let as_load = add_check("t", "a < most()", "'quarantine', as_load => true");
    db.fails(&as_load).says("\"most\" does not exist");
    db.fails("SELECT croft.replay('t')").code("42703");
    assert_eq!((db.count("t"), db.count("t_quarantine")), (1, 1));
}

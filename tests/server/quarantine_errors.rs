//! `croft_error`: why a rule raised for a quarantined row.

use croft_tests::*;

const ERRORS: &str = "SELECT coalesce(croft_error, '-') FROM t_quarantine ORDER BY croft_id";
const BAD_CAST: &str = "check_a: invalid input syntax for type integer: \"x\"";

fn landing(columns: &str) -> Db {
    let db = Db::new(&format!("CREATE TABLE t ({columns})"));
    db.add_with("t", "a::int > 0", "'quarantine'");
    db
}

#[test]
fn it_has_each_error_and_follows_a_replay() {
    let db = landing("a text, b int");
    db.add_with("t", "1 / b >= (SELECT 0)", "'quarantine', name => 'ratio'");
    db.run("INSERT INTO t VALUES ('x', 1), ('0', 1), ('x', 0)");
    assert_eq!(db.rows(ERRORS), [BAD_CAST, "-", &format!("{BAD_CAST}\nratio: division by zero")]);
    db.run("UPDATE t_quarantine SET a = translate(a, 'x0', '0x'); SELECT croft.replay('t')");
    assert_eq!(db.rows(ERRORS), ["-", BAD_CAST, "ratio: division by zero"]);
    db.fails("ALTER TABLE t ADD croft_error text").code("42701");
    db.fails("ALTER TABLE t RENAME a TO croft_error").code("42701");
}

#[test]
fn a_quarantine_table_works_without_it_and_gains_it() {
    let db = landing("a text");
    db.run("ALTER TABLE t_quarantine DROP croft_error; INSERT INTO t VALUES ('x')");
    assert_eq!(db.value("SELECT * FROM croft.replay('t')"), "0|1");
    db.run("SELECT croft.enable_check('t'); INSERT INTO t VALUES ('x')");
    assert_eq!(db.rows(ERRORS), ["-", BAD_CAST]);
}

#[test]
fn a_column_of_the_table_with_that_name_keeps_its_values() {
    let db = landing("a text, croft_error text");
    db.run("INSERT INTO t VALUES ('x', 'mine'); ALTER TABLE t ADD b int; SELECT croft.replay('t')");
    assert_eq!(db.rows(ERRORS), ["mine"]);
}

//! A check cannot arrive in the middle of a write that it would have to judge.

use croft_tests::*;

const TABLES: &str = "
    CREATE TABLE t (a int) PARTITION BY LIST (a); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (-1, 1);
    CREATE TABLE parent AS SELECT 1 a; CREATE TABLE loose (a int); INSERT INTO t VALUES (1);
    CREATE FUNCTION after_doing(sql text) RETURNS int LANGUAGE plpgsql AS $$ BEGIN EXECUTE sql; RETURN -2; END $$";

const GUARD: &str = "croft.add_check('t', 'a IN (SELECT a FROM parent)', guard => true)";

#[test]
fn adding_one_is_refused() {
    let db = Db::new(TABLES);
    for write in [
        "INSERT INTO t SELECT -1 FROM croft.add_check('t', 'a > 0')",
        "INSERT INTO t1 SELECT -1 FROM croft.add_check('t', 'a > 0')",
        &format!("DELETE FROM parent USING {GUARD}"),
        "DELETE FROM parent USING croft.add_assertion('x', 'NOT EXISTS (TABLE t EXCEPT TABLE parent)')",
    ] {
        db.fails(write).code("55006");
    }
    db.run(&format!(
        "INSERT INTO parent VALUES (3); INSERT INTO t1 VALUES (1); SELECT {GUARD} FROM parent, t1"
    ));
    db.run("INSERT INTO parent VALUES (2); INSERT INTO t1 VALUES (1); SELECT croft.add_check('t', 'a > 0')");
}

#[test]
fn so_is_bringing_the_written_table_under_one() {
    let db = Db::new(&format!("{TABLES}; CREATE TABLE pinned (a int)"));
    db.add("t", "a > 0");
    db.add("pinned", "a > 0");
    db.run("SELECT croft.pin('pinned'); DROP TABLE pinned");
    for ddl in
        ["ALTER TABLE t ATTACH PARTITION loose DEFAULT", "ALTER TABLE loose RENAME TO pinned"]
    {
        db.fails(&format!("INSERT INTO loose SELECT after_doing('{ddl}')")).code("55006");
    }
}

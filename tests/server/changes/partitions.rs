//! Rows that move between partitions, or leave with one.

use croft_tests::*;

fn parted() -> Db {
    Db::new(
        "CREATE TABLE t (id int, k int, n int) PARTITION BY LIST (k);
         CREATE TABLE a PARTITION OF t FOR VALUES IN (1); CREATE SCHEMA far;
         CREATE TABLE far.b (n int, k int, id int); ALTER TABLE t ATTACH PARTITION far.b FOR VALUES IN (2);
         INSERT INTO t VALUES (1, 1, 10), (2, 2, 20), (3, 1, 30)",
    )
}

const MERGE: &str = "MERGE INTO t USING generate_series(1, 4) s ON id = s";

#[test]
fn a_move_is_an_update() {
    let db = parted();
    db.add("t", "immutable(n)");
    db.add_with("t", "false", "events => 'insert or delete'");
    db.quiet("UPDATE t SET k = 3 - k");
    db.quiet(&format!(
        "{MERGE} WHEN MATCHED THEN UPDATE SET k = CASE id WHEN 2 THEN k ELSE 3 - k END"
    ));
    db.rejects("UPDATE t SET k = 3 - k, n = 20").by("immutable_n").says("2 of 3 rows");
    db.rejects(&format!("{MERGE} WHEN MATCHED THEN UPDATE SET k = 3 - k, n = 20"))
        .says("2 of 3 rows");
}

#[test]
fn versions_that_cannot_be_paired_are_refused() {
    let db = parted();
    db.add("t", "immutable(n)");
    let upsert = format!(
        "{MERGE} WHEN NOT MATCHED THEN INSERT VALUES (s, 1, 0) WHEN MATCHED THEN UPDATE SET"
    );
    db.fails(&format!("{upsert} k = 3 - k, n = 0")).code("0A000").by("immutable_n");
    db.quiet(&format!("{upsert} k = k"));
    let sync = "BEGIN; MERGE INTO t USING generate_series(1, 5) s ON id = s WHEN MATCHED AND id = 3 THEN DELETE
         WHEN NOT MATCHED THEN INSERT VALUES (s, 1, 0) WHEN MATCHED THEN UPDATE SET";
    db.quiet(&format!("{sync} id = -id; ROLLBACK"));
    db.fails(&format!("{sync} k = 3 - k, n = 0")).code("0A000");
    db.run(
        "ROLLBACK; CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.k = 2; RETURN NEW; END';
         CREATE TRIGGER move BEFORE UPDATE ON a FOR EACH ROW EXECUTE FUNCTION move()",
    );
    db.fails(&format!("{sync} id = -id")).code("0A000");
    db.run("ROLLBACK; DROP TRIGGER move ON a");
    db.run(
        "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER skip BEFORE INSERT ON far.b FOR EACH ROW EXECUTE FUNCTION skip()",
    );
    db.fails("UPDATE t SET k = 3 - k, n = 10").code("0A000").says("cannot be paired");
}

#[test]
fn a_partition_that_goes_deletes_its_rows() {
    let db = parted();
    db.add_with("t", "n <> 20", "events => 'delete'");
    for ddl in
        ["TRUNCATE t", "TRUNCATE far.b", "ALTER TABLE t DETACH PARTITION far.b", "DROP TABLE far.b"]
    {
        db.rejects(ddl).code("23514").on("public", "t").detail_has("n=20");
    }
    db.fails("DROP SCHEMA far CASCADE").code("0A000").says("before its rows could be judged");
    db.fails("ALTER TABLE t DETACH PARTITION a CONCURRENTLY").code("0A000");
    for ddl in ["TRUNCATE a", "ALTER TABLE t DETACH PARTITION a", "DROP TABLE a"] {
        db.quiet(&format!("BEGIN; {ddl}; ROLLBACK"));
    }
    db.notice("DROP TABLE far.b, t").is("dropping table t drops its check");
}

#[test]
fn a_partition_that_comes_inserts_its_rows() {
    let db = parted();
    db.add("t", "transitions(n, start => 0)");
    db.run("CREATE TABLE c (LIKE t); INSERT INTO c VALUES (9, 3, 1)");
    db.rejects("ALTER TABLE t ATTACH PARTITION c FOR VALUES IN (3)");
    db.quiet("UPDATE c SET n = 0; ALTER TABLE t ATTACH PARTITION c FOR VALUES IN (3)");
    db.rejects("UPDATE c SET n = 1");
}

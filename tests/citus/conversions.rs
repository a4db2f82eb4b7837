//! Checks stay with a table while Citus distributes it, or makes it anew.

use super::*;

#[test]
fn a_checked_table_is_distributed_with_its_checks() {
    let db = SHARED.schema("CREATE TABLE t (k int, id int);\nINSERT INTO t VALUES (1, 1), (2, 1)");
    let added = db.notice("SELECT croft.add_check('t', 'id > 0')");
    added.hint_is("To distribute it with them, first SET citus.enable_unsafe_triggers = on.");
    db.add("t", "unique(k, id)");
    db.add("t", "append_only()");
    assert!(db.attempt("SELECT create_distributed_table('t', 'k')").is_err());
    db.run("SET citus.enable_unsafe_triggers = on; SELECT create_distributed_table('t', 'k')");
    db.run("RESET citus.enable_unsafe_triggers");
    for write in [
        "INSERT INTO t VALUES (1, 0)",
        "INSERT INTO t VALUES (2, 1)",
        "DELETE FROM t",
        "TRUNCATE t",
    ] {
        db.rejects(write).starts("CHECK_FAILED on t: ");
    }
    assert_eq!(troubles(&db), [""; 0]);
    db.add("t", "id < 9");
    db.rejects("TRUNCATE t");
    db.run("SELECT croft.apply('t', '{}'); INSERT INTO t VALUES (1, 0); TRUNCATE t");
    let left = "SELECT sum(result::int) FROM run_command_on_placements('t',
                    'SELECT count(*) FROM pg_trigger WHERE tgrelid = %L::regclass')";
    assert_eq!(db.value(left), "0");
}

#[test]
fn a_foreign_key_to_a_reference_table_keeps_the_checks() {
    let db = SHARED.schema(
        "CREATE TABLE codes (code text PRIMARY KEY);
SELECT create_reference_table('codes');
CREATE TABLE p (id int PRIMARY KEY, code text);
CREATE TABLE c (id int REFERENCES p, n int);
INSERT INTO p VALUES (1), (2);
INSERT INTO c VALUES (1, 2)",
    );
    db.add("p", "unique(id % 10)");
    db.add_with("p", "id > 0", "'quarantine'");
    db.add("c", "min_rows(1)");
    db.add_with("c", "n IN (SELECT id FROM p)", "guard => true");
    let assert_hold = || {
        db.rejects("INSERT INTO p VALUES (11)").starts("CHECK_FAILED on p: ");
        db.notice("INSERT INTO p VALUES (-1)").starts("QUARANTINED");
        db.rejects("DELETE FROM p WHERE id = 2");
        db.rejects("TRUNCATE c");
        assert_eq!(db.count("croft.checks WHERE tbl IN ('p'::regclass, 'c'::regclass)"), 4);
        assert_eq!(troubles(&db), [""; 0]);
    };
    db.run("ALTER TABLE p ADD CONSTRAINT f FOREIGN KEY (code) REFERENCES codes");
    assert_eq!(db.count("pg_dist_partition WHERE logicalrelid = 'c'::regclass"), 1);
    assert_hold();
    db.run("ALTER TABLE p DROP CONSTRAINT f");
    assert_eq!(db.count("pg_dist_partition WHERE logicalrelid = 'c'::regclass"), 0);
    assert_hold();
    assert_eq!(db.count("p_quarantine"), 2);
}

#[test]
fn checks_survive_a_new_shard_count_and_the_way_back() {
    let db = shop();
    add_all(&db);
    db.add_with("orders", "code <> 'x'", "'quarantine'");
    db.run("INSERT INTO orders VALUES (1, 1, 1, 1, 'a'), (2, 1, 1, 1, 'x')");
    db.fails("SELECT alter_distributed_table('orders', distribution_column => 'id')").code("0A000");
    db.fails("SELECT alter_distributed_table('customers', shard_count => 3, cascade_to_colocated => false)").code("0A000");
    db.fails("SELECT undistribute_table('customers')").code("0A000");
    db.run("SELECT alter_distributed_table('customers', shard_count => 6, cascade_to_colocated => true)");
    assert_all_hold(&db);
    db.notice("INSERT INTO orders VALUES (3, 1, 1, 1, 'x')").starts("QUARANTINED");
    db.run("SELECT undistribute_table('orders'), undistribute_table('orders_quarantine'), undistribute_table('customers')");
    assert_all_hold(&db);
    assert_eq!((db.count("orders"), db.count("orders_quarantine")), (1, 2));
}

#[test]
fn one_transaction_can_make_distribute_check_and_write() {
    let db = SHARED.schema("SELECT");
    db.run(&format!("BEGIN; {}", SHOP.replace("SELECT create_reference_table('codes');", "")));
    add_all(&db);
    db.run("INSERT INTO orders SELECT k, 1, 1, 1 FROM customers; SAVEPOINT s");
    db.run("DELETE FROM customers WHERE k = 2");
    db.rejects("SELECT croft.check_now()");
    db.run("ROLLBACK TO s; COMMIT");
    assert_all_hold(&db);
}

#[test]
fn a_dump_is_restored_onto_distributed_tables() {
    let db = shop();
    add_all(&db);
    db.add_with("orders", "code <> 'x'", "'quarantine'");
    db.run("INSERT INTO orders VALUES (1, 1, 1, 1, 'a'), (2, 1, 1, 1, 'x')");
    let dump = SHARED.coordinator.scratch_path("dump");
    let tool = |program: &str, arguments: &[&str]| {
        let mut command = SHARED.coordinator.tool(program);
        command.env("PGOPTIONS", "-c citus.enable_unsafe_triggers=on");
        croft_tests::run(command.args(["-d", "postgres"]).args(arguments).arg(&dump)).ok();
    };
    tool("pg_dump", &["-Fc", "-n", &db.name, "-f"]);
    db.run(&format!("DROP SCHEMA {} CASCADE", db.name));
    tool("pg_restore", &["--section=pre-data"]);
    db.run("SELECT create_distributed_table(t, 'k') FROM unnest('{customers, orders, orders_quarantine}'::regclass[]) t");
    tool("pg_restore", &["--section=data"]);
    tool("pg_restore", &["--section=post-data", "--single-transaction"]);
    assert_all_hold(&db);
    db.rejects("TRUNCATE customers");
    assert_eq!((db.count("orders"), db.count("orders_quarantine")), (1, 1));
}

//! Editing checks and tables on the coordinator reaches the shards, in one transaction.

use croft_tests::add_check;

use super::*;

#[test]
fn adding_a_check_judges_the_rows_in_the_shards() {
    let db = shop();
    db.run("INSERT INTO orders VALUES (2, 1, 1, -1)");
    db.fails(&add_check("orders", "amount >= 0", "")).code("23514").says("on orders");
    db.fails(&add_check("orders", "per_group(k, amount > 0)", "")).code("42P17");
    // The shards of `orders` that it is about are empty.
    let each_has_one = "assertion(NOT EXISTS (SELECT FROM customers c WHERE c.k = 1 AND NOT EXISTS (SELECT FROM orders o WHERE o.k = c.k)))";
    db.fails(&add_check("orders", each_has_one, "")).code("23514");
    let name = db.add_with("orders", "amount >= 0", "not_valid => true");
    db.rejects("INSERT INTO orders VALUES (1, 1, 1, -1)");
    let validate = format!("SELECT croft.validate_check('orders', '{name}')");
    db.fails(&validate).code("23514");
    db.run(&format!("DELETE FROM orders; {validate}"));
}

#[test]
fn a_rolled_back_check_is_on_no_shard() {
    let db = shop();
    db.run("BEGIN");
    add_all(&db);
    db.rejects("INSERT INTO orders VALUES (1, 1, 1, -1)");
    db.run("ROLLBACK");
    db.quiet("INSERT INTO orders SELECT k, 1, 9, -1 FROM customers");
}

#[test]
fn edits_reach_the_shards_from_a_superuser_too() {
    let db = shop();
    let admin = db.connect(&SHARED.coordinator, "postgres");
    let bad = "INSERT INTO orders VALUES (1, 1, 1, 1), (1, 1, 1, 1)";
    admin.run("BEGIN");
    admin.run("ALTER TABLE orders ADD note text");
    admin.add_with("orders", "unique(k, id)", "name => 'a'");
    admin.run("COMMIT");
    db.rejects(bad);
    db.run(r#"SELECT croft.alter_check('orders', 'a', '{"name": "b", "on_failure": "warn"}')"#);
    db.notice(bad).says("warning");
    db.run("SELECT croft.disable_check('orders', 'b'); TRUNCATE orders");
    db.quiet(bad);
    db.run("TRUNCATE orders; SELECT croft.enable_check('orders', 'b')");
    db.notice(bad);
    db.run("SELECT croft.drop_check('orders', 'b')");
    db.quiet(bad);
    let indexes = "SELECT sum(result::int) FROM run_command_on_placements('orders',
                       'SELECT count(*) FROM pg_index WHERE indrelid = %L::regclass')";
    assert_eq!(db.value(indexes), "0");
}

#[test]
fn checks_follow_changes_of_columns_and_names() {
    let db = shop();
    add_all(&db);
    db.run("INSERT INTO orders VALUES (1, 1, 1, 1)");
    // A connection's first statement is not seen from its start.
    let fresh = db.connect(&SHARED.coordinator, "owner");
    for sql in [
        "BEGIN",
        "ALTER TABLE orders RENAME amount TO total",
        "INSERT INTO orders VALUES (2, 1, 1, 1)",
        "COMMIT",
    ] {
        fresh.run(sql);
    }
    db.rejects("INSERT INTO orders VALUES (2, 2, 1, -1)").says("total >= 0");
    db.run("ALTER TABLE orders RENAME total TO amount");
    db.run("ALTER TABLE customers RENAME TO clients");
    db.run("ALTER TABLE orders RENAME TO sales");
    db.rejects("DELETE FROM clients").starts("CHECK_FAILED on sales");
    db.run("ALTER TABLE clients RENAME TO customers");
    db.run("ALTER TABLE sales RENAME TO orders");
    db.run("ALTER TABLE orders ADD note text");
    db.run("ALTER TABLE orders DROP code");
    db.run("ALTER TABLE orders ALTER amount TYPE bigint");
    db.fails("ALTER TABLE customers ALTER credit TYPE bigint USING 0").code("23514");
    assert_all_hold(&db);
    db.fails("ALTER TABLE customers DROP credit").code("2BP01");
    db.run("ALTER TABLE orders DROP amount CASCADE");
    db.quiet("INSERT INTO orders VALUES (3, 1, 1)");
    db.run("DROP TABLE customers CASCADE");
    db.quiet("INSERT INTO orders VALUES (4, 1, 9)");
    assert_eq!(troubles(&db), [""; 0]);
}

#[test]
fn a_new_type_that_breaks_a_rule_is_refused() {
    let db = SHARED
        .schema("CREATE TABLE t (k int, n numeric);\nSELECT create_distributed_table('t', 'k')");
    db.add("t", "n > 0");
    db.run("INSERT INTO t VALUES (1, 0.2)");
    db.fails("ALTER TABLE t ALTER n TYPE int").code("23514");
}

#[test]
fn partitions_are_covered() {
    let db = SHARED.schema(
        "CREATE TABLE t (k int, day int, n int) PARTITION BY RANGE (day);
CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);
SELECT create_distributed_table('t', 'k')",
    );
    db.add("t", "n > 0");
    db.add("t", "unique(k, n)");
    db.add("t", "per_group(k, sum(n) <> 2)");
    db.run("CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (10) TO (20)");
    db.run("INSERT INTO t VALUES (1, 1, 1), (1, 11, 2)");
    for write in ["t VALUES (1, 11, 0)", "t2 VALUES (2, 11, 0)", "t2 VALUES (1, 12, 1)"] {
        db.rejects(&format!("INSERT INTO {write}")).starts("CHECK_FAILED on t: ");
    }
    db.run("CREATE TABLE t3 (LIKE t); INSERT INTO t3 VALUES (1, 21, 1)");
    let attach = "ALTER TABLE t ATTACH PARTITION t3 FOR VALUES FROM (20) TO (30)";
    db.fails(attach).code("23505");
    db.run("UPDATE t3 SET k = 2");
    db.run(attach);
    db.rejects("INSERT INTO t3 VALUES (2, 22, 1)");
    for removal in ["DROP TABLE t1", "ALTER TABLE t DETACH PARTITION t1", "TRUNCATE t1"] {
        assert!(db.attempt(removal).unwrap_err().text().contains("per_group"), "{removal}");
    }
    db.run("ALTER TABLE t DETACH PARTITION t3");
    db.quiet("INSERT INTO t3 VALUES (2, 22, -1)");
    assert_eq!(troubles(&db), [""; 0]);
}

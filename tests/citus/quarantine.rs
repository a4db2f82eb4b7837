//! Rows are set aside in a colocated table.

use super::*;

#[test]
fn rows_are_set_aside_beside_their_shard_and_replayed() {
    let db = shop();
    db.run("BEGIN");
    db.add_with("orders", "amount >= 0", "'quarantine'");
    db.add_with("orders", "unique(k, id)", "'quarantine'");
    let notice = db.notice("INSERT INTO orders VALUES (1, 0, 1, -1)");
    notice.starts("QUARANTINED").mentions("orders_quarantine").omits("orders_quarantine_");
    db.run("COMMIT");
    let rows: String =
        (0..2000).map(|n| format!("{}\t{}\t1\t{}\ta\n", n % 20, n / 2 * 2, n % 7 - 1)).collect();
    db.copy("COPY orders FROM STDIN", &rows).unwrap();
    db.connect(&SHARED.workers[1], "owner").copy("COPY orders FROM STDIN", &rows).unwrap();
    let totals = "SELECT count(*), count(DISTINCT croft_id) FROM orders_quarantine";
    assert_eq!((db.count("orders"), db.value(totals).as_str()), (1714, "2287|2287"));
    db.run("UPDATE orders_quarantine SET amount = 0 WHERE k = 1");
    let mended = db.count("(SELECT DISTINCT id FROM orders_quarantine q WHERE k = 1
                            AND NOT EXISTS (SELECT FROM orders o WHERE (o.k, o.id) = (q.k, q.id))) ids");
    assert!(mended > 0);
    assert_eq!(db.value("SELECT * FROM croft.replay('orders', 'k = 2')"), "0|2287");
    assert_eq!(
        db.value("SELECT * FROM croft.replay('orders')"),
        format!("{mended}|{}", 2287 - mended)
    );
    assert_eq!(db.count("orders") + db.count("orders_quarantine"), 4001);
    db.fails("SELECT croft.replay('orders', upsert => true)").code("0A000");
}

#[test]
fn the_quarantine_table_follows_its_table() {
    let db = shop();
    db.add_with("orders", "amount >= 0", "'quarantine'");
    db.run("INSERT INTO orders VALUES (1, 1, 1, -1)");
    db.run("ALTER TABLE orders RENAME amount TO total");
    db.run("ALTER TABLE orders ADD note text DEFAULT 'n'");
    db.run("ALTER TABLE orders ALTER total TYPE bigint");
    db.notice("INSERT INTO orders VALUES (2, 1, 1, -2)");
    assert_eq!(db.rows("SELECT total, note FROM orders_quarantine ORDER BY k"), ["-1|n", "-2|n"]);
    db.run("UPDATE orders_quarantine SET code = 'abc'");
    db.fails("ALTER TABLE orders ALTER code TYPE varchar(2)").says("cannot hold the values");
    db.run("ALTER TABLE orders DROP customer");
    db.notice("INSERT INTO orders VALUES (3, 1, -3)");
    assert_eq!(db.count("orders_quarantine"), 3);
}

#[test]
fn rows_set_aside_before_the_table_was_distributed_are_kept() {
    let db = SHARED.schema("CREATE TABLE t (k int, n int)");
    db.add_with("t", "n > 0", "'quarantine'");
    db.run("INSERT INTO t VALUES (1, -1); SELECT croft.drop_check('t', 'n > 0')");
    db.run("SELECT create_distributed_table('t', 'k')");
    db.add_with("t", "n > 0", "'quarantine'");
    db.run("INSERT INTO t VALUES (2, -2); UPDATE t_quarantine SET n = -n");
    assert_eq!(db.value("SELECT * FROM croft.replay('t')"), "2|0");
}

#[test]
fn a_quarantining_check_can_follow_other_work_on_the_shards() {
    let db = shop();
    db.run("BEGIN");
    db.add("orders", "id > 0");
    db.add_with("orders", "amount >= 0", "'quarantine'");
    db.run("COMMIT");
    db.run(
        r#"SELECT croft.apply('customers', '{"checks": [{"rule": "unique(k, id)"},
               {"rule": "credit > 0", "on_failure": "quarantine"}]}')"#,
    );
    for table in ["orders VALUES (1, 1, 1, -1)", "customers VALUES (2, 2, 0)"] {
        db.notice(&format!("INSERT INTO {table}")).starts("QUARANTINED");
    }
    assert_eq!((db.count("orders_quarantine"), db.count("customers_quarantine")), (1, 1));
}

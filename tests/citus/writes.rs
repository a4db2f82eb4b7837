//! Every way of writing is judged, on whichever shard it lands.

use croft_tests::citus::{Citus, host};

use super::*;

#[test]
fn every_kind_of_check_holds_on_every_shard() {
    let db = shop();
    add_all(&db);
    assert_all_hold(&db);
}

#[test]
fn every_way_of_writing_is_judged() {
    let db = shop();
    db.add("orders", "amount >= 0");
    db.add("orders", "unique(k, id)");
    db.run("INSERT INTO orders SELECT k, 1, 1, 5 FROM customers");
    let on_worker = db.connect(&SHARED.workers[0], "owner");
    for conn in [&*db, &on_worker] {
        for write in [
            "INSERT INTO orders VALUES (1, 2, 1, -1)",
            "INSERT INTO orders VALUES (2, 2, 1, -1)",
            "INSERT INTO orders VALUES (1, 2, 1, 1), (2, 2, 1, -1), (3, 2, 1, 1)",
            "UPDATE orders SET amount = 10 - k",
            "INSERT INTO orders SELECT k, 2, 1, 10 - k FROM customers",
            "INSERT INTO orders SELECT id + k, 2, 1, 10 - k FROM customers",
            "MERGE INTO orders o USING customers c ON o.k = c.k WHEN MATCHED THEN UPDATE SET amount = -1",
            "SELECT 1; WITH w AS (UPDATE orders SET amount = -1 WHERE k = 2 RETURNING 1) TABLE w",
        ] {
            conn.rejects(write).code("23514").starts("CHECK_FAILED on orders: ");
        }
        conn.rejects("INSERT INTO orders SELECT * FROM orders").code("23505");
        // Citus runs this as a COPY, whose errors lose their SQLSTATE.
        let copied =
            conn.attempt("INSERT INTO orders SELECT n, 2, 1, 10 - n FROM generate_series(1, 20) n");
        copied.unwrap_err().starts("CHECK_FAILED on orders: amount >= 0");
        let rows: String =
            (0..40_000).map(|n| format!("{}\t{}\t1\t1\ta\n", n % 20 + 1, n + 2)).collect();
        // In a transaction block, a worker writes its own shards while it still copies to the other's.
        for (begin, end) in [("SELECT", "SELECT"), ("BEGIN", "ROLLBACK")] {
            for (bad, rule) in [
                ("1\t0\t1\t-1\ta\n", "amount >= 0"),
                ("2\t0\t1\t-1\ta\n", "amount >= 0"),
                ("1\t1\t1\t1\ta\n", "unique"),
            ] {
                conn.run(begin);
                conn.copy("COPY orders FROM STDIN", format!("{bad}{rows}"))
                    .unwrap_err()
                    .starts("CHECK_FAILED on orders")
                    .says(rule);
                conn.run(end);
            }
        }
        conn.run("BEGIN");
        assert_eq!(conn.copy("COPY orders FROM STDIN", &rows).unwrap().affected, 40_000);
        conn.run("ROLLBACK");
    }
    assert_eq!(db.value("SELECT count(*), sum(amount) FROM orders"), "20|100");
}

#[test]
fn a_warning_reaches_the_client() {
    let db = shop();
    db.add_with("orders", "amount >= 0", "'warn'");
    db.notice("INSERT INTO orders VALUES (1, 1, 1, -1)").starts("CHECK_FAILED (warning) on orders");
    assert_eq!(db.count("orders"), 1);
}

#[test]
fn a_rule_may_read_a_reference_table() {
    let db = shop();
    db.add("orders", "code IN (SELECT code FROM codes)");
    db.quiet("INSERT INTO orders (k, code) SELECT k, 'a' FROM customers");
    db.rejects("INSERT INTO orders (k, code) VALUES (2, 'b')");
}

#[test]
fn deferred_checks_are_judged_at_commit_or_on_request() {
    let db = shop();
    db.add("orders", "per_group(k, sum(amount) = 0)");
    db.run("BEGIN; INSERT INTO orders VALUES (1, 1, 1, 5), (2, 1, 1, 5)");
    db.run(
        "INSERT INTO orders VALUES (1, 2, 1, -5), (2, 2, 1, -5); SELECT croft.check_now(); COMMIT",
    );
    db.run("BEGIN; INSERT INTO orders VALUES (1, 3, 1, 0), (2, 3, 1, 5)");
    db.rejects("COMMIT").code("23514");
    db.run("BEGIN; DELETE FROM orders WHERE k = 1 AND id = 1");
    db.rejects("SELECT croft.check_now()").code("23514");
    db.run("ROLLBACK; BEGIN; DELETE FROM orders WHERE k = 1 AND id = 1");
    assert!(db.attempt("COMMIT").is_err());
    assert_eq!(db.count("orders"), 4);
}

#[test]
fn truncate_is_judged() {
    let db = shop();
    db.run("INSERT INTO orders VALUES (2, 1, 1, 1)");
    db.add_with("orders", HAS_CUSTOMER, "guard => true");
    db.rejects("TRUNCATE customers");
    db.add("orders", "append_only()");
    db.rejects("TRUNCATE orders");
    db.run("SELECT croft.drop_check('orders', 'append_only()'); TRUNCATE orders, customers");
}

#[test]
fn a_table_with_one_shard_takes_rules_across_all_its_rows() {
    let db = shop();
    let tenant = SHARED.schema("CREATE TABLE codes (code text);\nINSERT INTO codes VALUES ('a')");
    tenant.run(&format!("SELECT citus_schema_distribute('{}')", tenant.name));
    for db in [&db, &tenant] {
        db.add("codes", "unique(code)");
        db.add("codes", "min_rows(1)");
        db.rejects("INSERT INTO codes VALUES ('a')").code("23505").starts("CHECK_FAILED on codes");
        db.rejects("DELETE FROM codes");
        assert_eq!(db.rows("SELECT ok, checked FROM croft.audit('codes')"), ["t|1", "t|1"]);
        assert_eq!(troubles(db), [""; 0]);
    }
    tenant.run("CREATE TABLE uses (code text)");
    tenant.add_with("uses", "code IN (SELECT code FROM codes)", "'quarantine'");
    tenant.notice("INSERT INTO uses VALUES ('a'), ('b')").starts("QUARANTINED");
    assert_eq!(tenant.rows("SELECT code FROM uses_quarantine"), ["b"]);
}

#[test]
fn a_coordinator_can_hold_the_shards() {
    let citus = Citus::alone("");
    let own = host(&citus.coordinator);
    citus
        .coordinator
        .admin()
        .run(&format!("SELECT citus_set_node_property({own}, 5432, 'shouldhaveshards', true)"));
    let db = citus.schema(SHOP);
    add_all(&db);
    assert_all_hold(&db);
    db.run("CREATE TABLE late (k int, id int)");
    db.add("late", "unique(id)");
    db.run("SET citus.enable_unsafe_triggers = on");
    // With no worker to ask, only the shards can refuse.
    if db.attempt("SELECT create_distributed_table('late', 'k')").is_ok() {
        db.fails("INSERT INTO late VALUES (1, 1)").says("distribution column");
        assert_eq!(troubles(&db).len(), 1);
    }
}

#[test]
fn a_single_shard_write_sends_no_more_statements() {
    let db = shop();
    let sent = |id: u32| {
        db.run("SET citus.log_remote_commands = on");
        let write = format!("INSERT INTO orders VALUES (1, {id}, 1, 1)");
        let count = |sql: &str| db.run(sql).notices.len();
        let in_block = format!("BEGIN; {}; COMMIT", write.replace("(1, ", "(1, -"));
        let counts = [count(&write), count(&in_block)];
        db.run("RESET citus.log_remote_commands");
        counts
    };
    let unchecked = sent(1);
    assert_eq!(unchecked[0], 1);
    add_all(&db);
    assert_eq!(sent(2), unchecked);
}

#[test]
fn racing_writers_cannot_break_a_rule_together() {
    let db = shop();
    add_all(&db);
    let nodes = [&SHARED.coordinator, &SHARED.coordinator, &SHARED.workers[0], &SHARED.workers[1]];
    let mut rng = croft_tests::seeded_rng();
    std::thread::scope(|scope| {
        for node in nodes {
            let (conn, mut rng) = (db.connect(node, "owner"), rng.fork());
            scope.spawn(move || {
                for _ in 0..croft_tests::rounds(150) {
                    let (k, id, customer) = (rng.u32(1..4), rng.u32(..12), rng.u32(1..3));
                    let _ = conn.attempt(&match rng.u32(..6) {
                        0 => format!("DELETE FROM customers WHERE k = {k} AND id = 2"),
                        1 => format!("INSERT INTO customers VALUES ({k}, 2, 100)"),
                        2 => format!("DELETE FROM orders WHERE k = {k} AND customer = {customer}"),
                        _ => format!("INSERT INTO orders VALUES ({k}, {id}, {customer}, 30)"),
                    });
                    assert_plain_conditions(&conn);
                }
            });
        }
    });
}

/// Each query reads one shard's rows on one snapshot.
pub fn assert_plain_conditions(conn: &croft_tests::Conn) {
    for violations in [
        "orders WHERE amount < 0",
        "(SELECT k FROM orders GROUP BY k, id HAVING count(*) > 1) twice",
        "orders o WHERE NOT EXISTS (SELECT FROM customers c WHERE c.k = o.k AND c.id = o.customer)",
        "customers c WHERE credit < (SELECT sum(amount) FROM orders o WHERE o.k = c.k AND o.customer = c.id)",
    ] {
        assert_eq!(conn.count(violations), 0, "{violations}");
    }
}

#[test]
fn a_wait_at_commit_for_a_prepared_transaction_ends() {
    let db = shop();
    db.add("orders", "per_group(k, count(*) < 9)");
    let place = "SELECT nodename, shard_name('orders', shardid) FROM pg_dist_shard_placement
                 WHERE shardid = get_shard_id_for_distribution_column('orders', 1)";
    let place = db.value(place);
    let (host, shard) = place.split_once('|').unwrap();
    let node = SHARED.workers.iter().find(|it| it.socket_dir().to_str() == Some(host)).unwrap();
    let holder = db.connect(node, "owner");
    holder.run(&format!("BEGIN; INSERT INTO {shard} VALUES (1); PREPARE TRANSACTION 'held'"));
    db.fails("INSERT INTO orders VALUES (1), (2)").code("40P01");
    holder.run("COMMIT PREPARED 'held'");
    db.quiet("INSERT INTO orders VALUES (1), (2)");
}

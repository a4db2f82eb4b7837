//! Checks hold, and no row is lost, while shards and nodes come and go.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use croft_tests::citus::{Citus, host};
use croft_tests::{Conn, seeded_rng, wait_until};

use super::writes::assert_plain_conditions;
use super::*;

/// Writes good and bad rows on two shards at a time while `work` runs. Gives the ids of the statements
/// that succeeded.
fn under_load(conn: &Conn, first: u32, work: impl FnOnce()) -> Vec<u32> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_done, mut rng) = (&AtomicBool::new(false), seeded_rng());
    std::thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let write = |id: &u32| {
                let (k, amount, customer) =
                    (rng.u32(1..20), -i32::from(rng.u32(..5) == 0), rng.u32(..9).max(7) - 6);
                let row = |k, code| format!("({k}, {id}, {customer}, {amount}, '{code}')");
                std::thread::sleep(std::time::Duration::from_millis(10));
                conn.attempt(&format!(
                    "INSERT INTO orders VALUES {}, {}",
                    row(k, "a"),
                    row(k + 1, "x")
                ))
                .is_ok()
            };
            (first..).take_while(|_| !is_done.load(Relaxed)).filter(write).collect()
        });
        let stop = Stop(is_done);
        work();
        drop(stop);
        writer.join().unwrap()
    })
}

#[track_caller]
fn assert_none_lost(db: &Schema, written: &[u32]) {
    let ids = |table| db.rows(&format!("SELECT id FROM {table} ORDER BY id"));
    let kept = ids("orders");
    assert!(!written.is_empty() && written.iter().all(|id| kept.contains(&id.to_string())));
    assert_eq!(kept, ids("orders_quarantine"));
    assert_plain_conditions(db);
    assert_all_hold(db);
}

fn checked_shop(citus: &Citus) -> Schema {
    let db = citus.schema(SHOP);
    add_all(&db);
    db.add_with("orders", "code <> 'x'", "'quarantine'");
    db
}

#[test]
fn checks_survive_moves_splits_and_a_new_node_under_load() {
    let mut citus = Citus::start("");
    let db = checked_shop(&citus);
    let admin = db.connect(&citus.coordinator, "postgres");
    let shard = "get_shard_id_for_distribution_column('orders', 1)";
    let written = under_load(&db, 1, || {
        for mode in ["block_writes", "force_logical"] {
            admin.run(&format!(
                "SELECT citus_move_shard_placement(shardid, p.nodename, 5432, n.nodename, 5432, '{mode}')
                 FROM pg_dist_shard_placement p, pg_dist_node n
                 WHERE shardid = {shard} AND groupid <> 0 AND n.nodename <> p.nodename"
            ));
            admin.run(&format!(
                "SELECT citus_split_shard_by_split_points(shardid, ARRAY[(shardminvalue::int8 + shardmaxvalue::int8) / 2]::text[],
                            ARRAY(SELECT nodeid FROM pg_dist_node WHERE groupid <> 0), '{mode}')
                 FROM pg_dist_shard WHERE shardid = {shard}"
            ));
            admin.run("CALL citus_cleanup_orphaned_resources()");
        }
        citus.add_worker("");
        admin.run("SELECT rebalance_table_shards('orders', shard_transfer_mode => 'block_writes')");
    });
    let newcomer = host(&citus.workers[2]);
    assert!(
        admin.count(&format!(
            "citus_shards WHERE table_name = 'orders'::regclass AND nodename = {newcomer}"
        )) > 0
    );
    assert_none_lost(&db, &written);
    db.connect(&citus.workers[2], "owner").rejects("INSERT INTO orders VALUES (1, -5, 1, -1)");
}

#[test]
fn a_worker_that_dies_in_mid_commit_loses_and_admits_nothing() {
    let citus = Citus::start("");
    let db = checked_shop(&citus);
    let worker = &citus.workers[0];
    worker.expect_crashes();
    let mut written = Vec::new();
    for round in 1..4 {
        written.extend(under_load(&db, round * 100_000, || {
            let watcher = worker.admin();
            let before = db.connect(&citus.coordinator, "owner");
            let rows = before.count("orders");
            wait_until("rows go in", || before.count("orders") > rows + 2);
            while watcher.count("pg_prepared_xacts") == 0 {}
            worker.stop("immediate");
            worker.start();
        }));
        citus.coordinator.admin().run("SELECT recover_prepared_transactions()");
    }
    assert_none_lost(&db, &written);
}

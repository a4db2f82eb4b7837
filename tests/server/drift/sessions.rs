//! Loaders that run at once, and a crash.

use croft_tests::*;

use super::{SIZE, levels, load, warm, watching};

#[test]
fn two_loaders_neither_wait_nor_fail() {
    for level in ISOLATION_LEVELS {
        let db = watching("drift(count(*), max_change => 0.5, last => 3)", "");
        (0..3).for_each(|_| _ = db.quiet(&load(10)));
        let other = db.connect("owner");
        for (conn, rows) in [(&*db, 11), (&other, 12)] {
            conn.run(&format!(
                "BEGIN ISOLATION LEVEL {level}; SET LOCAL lock_timeout = 1; {}",
                load(rows)
            ));
        }
        other.run("COMMIT");
        // Predicate locks outlive a commit while another transaction overlaps it.
        let read =
            "pg_locks JOIN pg_database d ON d.oid = database AND datname = current_database()
                    WHERE mode = 'SIReadLock' AND relation::regclass::text LIKE 'croft.baselines%'";
        assert_eq!(db.admin().count(read), 0);
        db.run("COMMIT");
        assert_eq!(levels(&db), "10 12 11");
    }
}

#[test]
fn a_reset_waits_for_a_load_under_way() {
    let db = warm("");
    db.run(&format!("BEGIN; {}", load(10)));
    let reset = db.connect("owner").start("SELECT croft.reset_baseline('t')");
    assert!(reset.blocked);
    db.run("COMMIT");
    reset.finish().unwrap();
    assert_eq!(levels(&db), "");
}

#[test]
fn a_prepared_load_holds_nobody_up_and_a_crash_loses_nothing() {
    let cluster = Cluster::private("max_prepared_transactions = 2\nsynchronous_commit = on");
    let mut db = cluster.db("CREATE TABLE t (a int)");
    db.add("t", &SIZE.replace("0.5", "0.5, last => 3"));
    [8, 10, 12].iter().for_each(|rows| _ = db.quiet(&load(*rows)));
    db.run(&format!("BEGIN; {}; PREPARE TRANSACTION 'slow'", load(9)));
    // Both push the same row out.
    db.run(&format!("SET lock_timeout = 1; {}", load(11)));
    db.run(&format!("BEGIN; {}", load(13)));
    cluster.stop("immediate");
    cluster.start();
    db.reconnect();
    db.rejects(&load(1)).detail_has("median=11");
    db.run("COMMIT PREPARED 'slow'");
    db.run(&load(14));
    assert_eq!(levels(&db), "9 11 14");
}

//! What cross-row checks lock, how many locks they take, and how a wait for one ends.

use croft_tests::*;

const MY_LOCKS: &str = "pg_locks WHERE pid = pg_backend_pid()";

fn capped() -> Db {
    let db = Db::new("CREATE TABLE t (k int, n int); CREATE INDEX ON t (k)");
    db.add("t", "per_group(k, sum(n) <= 100)");
    db
}

fn family(parents: usize) -> Db {
    let db = Db::new(&format!(
        "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p SELECT generate_series(1, {parents});
         CREATE TABLE t (k int); CREATE INDEX ON t (k)"
    ));
    db.add_with("t", "k IN (SELECT id FROM p)", "guard => true");
    db
}

/// Judges a write and leaves its transaction open.
#[track_caller]
fn judge_with_few_locks(conn: &Conn, write: &str) {
    conn.run(&format!("BEGIN; {write}; SELECT croft.check_now()"));
    let locks = conn.count(MY_LOCKS);
    assert!(locks < 1000, "{locks} locks after {write}");
}

#[track_caller]
fn assert_lost(pending: Pending) {
    let error = pending.finish().expect_err("one writer must fail");
    error.code_in(&["23514", "40001", "40P01"]);
}

#[test]
fn very_many_groups_take_few_locks_and_still_exclude_a_small_writer() {
    let db = capped();
    let groups = rounds(50_000).min(1_000_000);
    let load = format!("INSERT INTO t SELECT generate_series(1, {groups}), 60");
    judge_with_few_locks(&db, &load);
    let small = db.connect("owner").start("INSERT INTO t VALUES (43210, 60)");
    db.run("COMMIT");
    assert_lost(small);
    assert_eq!(db.count("t"), groups as u64);
}

#[test]
fn a_small_writer_excludes_one_of_very_many_groups() {
    let db = capped();
    judge_with_few_locks(&db, "INSERT INTO t VALUES (12345, 60)");
    let load = "INSERT INTO t SELECT generate_series(1, 20000), 60";
    let large = db.connect("owner").start(load);
    db.run("COMMIT");
    assert_lost(large);
}

#[test]
fn locks_are_bounded_over_many_judgements_too() {
    let db = capped();
    judge_with_few_locks(
        &db,
        "DO $$BEGIN FOR i IN 0..299 LOOP
             INSERT INTO t SELECT i * 10 + generate_series(1, 10), 60; PERFORM croft.check_now();
         END LOOP; END$$",
    );
    let small = db.connect("owner").start("INSERT INTO t VALUES (2999, 60)");
    db.run("COMMIT");
    assert_lost(small);
}

#[test]
fn one_bad_group_among_very_many_is_found() {
    let db = capped();
    for bad in [1, 25_000, 50_000] {
        db.rejects(&format!(
            "INSERT INTO t SELECT k, 100 + (k = {bad})::int FROM generate_series(1, 50000) k"
        ))
        .says(": 1 of 50,000 groups")
        .detail_has(&format!("k={bad}"));
    }
}

#[test]
fn very_many_references_take_few_locks_on_either_side() {
    let many_children = "INSERT INTO t SELECT generate_series(1, 20000)";
    for (large, small) in [
        (many_children, "DELETE FROM p WHERE id = 12345"),
        ("DELETE FROM p", "INSERT INTO t VALUES (12345)"),
        (many_children, "DELETE FROM p"),
    ] {
        for (first, second) in [(large, small), (small, large)] {
            let db = family(20_000);
            judge_with_few_locks(&db, first);
            let late = db.connect("owner").start(second);
            db.run("COMMIT");
            assert_lost(late);
        }
    }
}

#[test]
fn row_and_batch_rules_take_no_lock() {
    let db = Db::new("CREATE TABLE t (k int)");
    for rule in ["k > 0", "not_null(k)", "batch_unique(k)", "per_batch(sum(k) < 9)"] {
        db.add("t", rule);
    }
    db.run("BEGIN; INSERT INTO t VALUES (1), (2); SELECT croft.check_now()");
    let ordinary = "locktype IN ('virtualxid', 'transactionid')
        OR locktype = 'relation' AND mode IN ('AccessShareLock', 'RowExclusiveLock')";
    assert_eq!(db.count(&format!("{MY_LOCKS} AND NOT ({ordinary})")), 0);
}

#[test]
fn a_wait_at_commit_obeys_lock_timeout_and_cancel() {
    let db = capped();
    db.run("BEGIN; INSERT INTO t VALUES (1, 1); SELECT croft.check_now()");
    let other = db.connect("owner");
    other.run("BEGIN; SET LOCAL lock_timeout = '10ms'; INSERT INTO t VALUES (1, 2)");
    other.fails("COMMIT").code("55P03").omits("CHECK_");

    other.run("BEGIN; INSERT INTO t VALUES (1, 3)");
    let commit = other.start("COMMIT");
    assert!(commit.blocked);
    db.run(&format!("SELECT pg_cancel_backend({})", other.pid));
    commit.finish().unwrap_err().code("57014").omits("CHECK_");
    db.run("COMMIT");
    assert_eq!(db.rows("SELECT n FROM t"), ["1"]);
}

#[test]
fn writers_of_the_same_groups_in_opposite_orders_do_not_deadlock() {
    let db = capped();
    // Both stop at the middle group, each holding whatever it locked before that.
    db.run("BEGIN; INSERT INTO t VALUES (2, 1); SELECT croft.check_now()");
    let writers = ["(1, 1), (2, 1), (3, 1)", "(3, 1), (2, 1), (1, 1)"]
        .map(|rows| db.connect("owner").start(&format!("INSERT INTO t VALUES {rows}")));
    db.run("COMMIT");
    for writer in writers {
        writer.finish().unwrap();
    }
    assert_eq!(db.count("t"), 7);
}

#[test]
fn a_users_advisory_locks_are_a_separate_matter() {
    let db = capped();
    db.run("BEGIN; INSERT INTO t VALUES (1, 60); SELECT croft.check_now()");
    db.run("SELECT pg_advisory_unlock_all()");
    let late = db.connect("owner").start("INSERT INTO t VALUES (1, 60)");
    db.run("COMMIT");
    assert_lost(late);
}

#[test]
fn serializable_writers_of_unrelated_tables_both_commit() {
    let db = capped();
    db.run("CREATE TABLE u (LIKE t)");
    db.add("u", "per_group(k, sum(n) <= 100)");
    let other = db.connect("owner");
    db.run("BEGIN ISOLATION LEVEL SERIALIZABLE");
    other.run("BEGIN ISOLATION LEVEL SERIALIZABLE");
    for _ in 0..2 {
        db.run("INSERT INTO t VALUES (1, 1); SELECT croft.check_now()");
        let write = other.start("INSERT INTO u VALUES (1, 1); SELECT croft.check_now()");
        assert!(!write.blocked);
        write.finish().unwrap();
    }
    db.run("COMMIT");
    other.run("COMMIT");
    assert_eq!(db.count("t") + db.count("u"), 4);
}

#[test]
fn a_serializable_writer_cannot_refer_to_a_row_that_it_does_not_see() {
    let db = family(1);
    db.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT FROM p");
    db.connect("owner").run("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO p VALUES (2); COMMIT");
    db.fails("INSERT INTO t VALUES (2); COMMIT").code_in(&["23514", "40001"]);
}

#[test]
fn a_writer_of_a_watched_table_is_bound_by_a_guard_added_after_its_snapshot() {
    for level in ISOLATION_LEVELS {
        let db = Db::new("CREATE TABLE p AS SELECT 1 AS id; CREATE TABLE t AS SELECT 1 AS k");
        let other = db.connect("owner");
        other.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
        db.add_with("t", "k IN (SELECT id FROM p)", "guard => true");
        other.fails("DELETE FROM p; COMMIT").code_in(&["23514", "40001"]);
    }
}

#[test]
fn a_new_guard_waits_for_a_writer_of_the_watched_table() {
    let db = Db::new("CREATE TABLE p AS SELECT 1 AS id; CREATE TABLE t AS SELECT 1 AS k");
    let other = db.connect("owner");
    for level in ISOLATION_LEVELS {
        db.run("BEGIN; DELETE FROM p");
        let add = add_check("t", "k IN (SELECT id FROM p)", "guard => true");
        let adding = other.start(&format!("BEGIN ISOLATION LEVEL {level}; {add}; COMMIT"));
        db.run("COMMIT");
        assert_lost(adding);
        other.run("ROLLBACK");
        db.run("INSERT INTO p VALUES (1)");
    }
}

#[test]
fn key_locks_that_were_rolled_back_leave_room_for_others() {
    let db = Db::new("CREATE TABLE t (k int, v int)");
    db.add_with("t", "per_group(k, sum(v) >= 0)", "deferred => false");
    let many = "INSERT INTO t SELECT g, 1 FROM generate_series(1, 128) g";
    for undone in [
        format!("SAVEPOINT s; {many}; ROLLBACK TO s"),
        format!("SELECT croft.preview({})", lit(many)),
    ] {
        db.run(&format!("BEGIN; {undone}; INSERT INTO t VALUES (500, 1)"));
        let other = db.connect("owner");
        let unrelated = other.start("INSERT INTO t VALUES (501, 1)");
        assert!(!unrelated.blocked);
        unrelated.finish().unwrap();
        db.run("ROLLBACK");
    }
}

#[test]
fn a_new_parent_locks_no_child_table() {
    let db = Db::new(
        "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (p int); CREATE TABLE d (p int)",
    );
    db.add_with("c", "p IN (SELECT id FROM p)", "guard => true");
    let holder = db.connect("owner");
    holder.run("BEGIN; LOCK c");
    let insert = db.connect("owner").start("INSERT INTO p VALUES (1)");
    assert!(!insert.blocked);
    insert.finish().unwrap();
    holder.run("ROLLBACK");

    db.run("INSERT INTO d VALUES (2); INSERT INTO p VALUES (3)");
    db.add_with("d", "p NOT IN (SELECT id FROM p)", "guard => true");
    db.rejects("INSERT INTO p VALUES (2)").on("public", "d");
    db.add_with("c", "NOT EXISTS (SELECT FROM p WHERE id < 0)", "guard => true, name => 'check_p'");
    db.run("INSERT INTO c VALUES (1)");
    db.rejects("INSERT INTO p VALUES (-1)").on("public", "c");
}

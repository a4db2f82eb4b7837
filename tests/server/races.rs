//! Writers of one `unique` key: one wins, and nobody deadlocks.

use std::collections::BTreeMap;
use std::sync::Barrier;

use croft_tests::*;

const TABLE: &str = "CREATE TABLE t (a int, b int)";

/// Holds each INSERT after its rows are in the index and before they are judged.
const GATE: &str = "
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
    CREATE TRIGGER gate AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION gate()";

fn codes(outcomes: Vec<Outcome>) -> Vec<String> {
    let mut codes: Vec<String> = outcomes
        .into_iter()
        .map(|outcome| outcome.map_or_else(|error| error.sqlstate, |_| "ok".to_owned()))
        .collect();
    codes.sort();
    codes
}

fn at_once(db: &Db, writes: &[&str]) -> Vec<String> {
    let writers: Vec<Conn> = writes.iter().map(|_| db.connect("owner")).collect();
    db.run("SELECT pg_advisory_lock(1)");
    let held: Vec<_> = writers.iter().zip(writes).map(|(conn, sql)| conn.start(sql)).collect();
    assert!(held.iter().all(|write| write.blocked));
    db.run("SELECT pg_advisory_unlock(1)");
    codes(held.into_iter().map(|write| write.finish()).collect())
}

#[test]
fn of_writers_that_all_see_each_other_one_wins() {
    for options in ["", "deferred => true"] {
        let db = Db::new(&format!("{TABLE}; {GATE}"));
        db.add_with("t", "unique(a)", options);
        db.add_with("t", "unique(b)", options);
        let writes = [
            "INSERT INTO t VALUES (1, 1), (2, 2)",
            "INSERT INTO t VALUES (2, 1), (1, 2)",
            "INSERT INTO t VALUES (1, 2), (2, 1), (3, 3)",
        ];
        assert_eq!(at_once(&db, &writes), ["23505", "23505", "ok"]);
        assert_eq!(db.count("t WHERE a = 1"), 1);
    }
}

#[test]
fn a_key_that_is_taken_is_refused_without_waiting_for_other_losers() {
    let db = Db::new(&format!("{TABLE}; INSERT INTO t VALUES (1)"));
    db.add_with("t", "unique(a)", "deferred => true");
    let other = db.connect("owner");
    other.run("BEGIN; INSERT INTO t VALUES (1)");
    let write = db.start("INSERT INTO t VALUES (1)");
    assert!(!write.blocked);
    write.finish().unwrap_err().code("23505");
}

#[test]
fn a_waiting_writer_keeps_the_keys_of_its_earlier_statements() {
    for (options, judge) in [("", ""), ("deferred => true", "SELECT croft.check_now()")] {
        let db = Db::new(TABLE);
        db.add_with("t", "unique(a)", options);
        let [first, second, third] = ["owner"; 3].map(|role| db.connect(role));
        first.run(&format!("BEGIN; INSERT INTO t VALUES (1); {judge}"));
        second.run(&format!("BEGIN; INSERT INTO t VALUES (2); {judge}"));
        let waiting = second.start("INSERT INTO t VALUES (1); COMMIT");
        let late = third.start("INSERT INTO t VALUES (2)");
        assert!(waiting.blocked && late.blocked);
        first.run("ROLLBACK");
        waiting.finish().unwrap();
        late.finish().unwrap_err().code("23505");
    }
}

#[test]
fn a_writer_that_has_waited_looks_at_all_of_its_keys_again() {
    for options in ["", "deferred => true"] {
        let db = Db::new(TABLE);
        db.add_with("t", "unique(a)", options);
        db.add_with("t", "unique(b)", options);
        let [first, second] = ["owner"; 2].map(|role| db.connect(role));
        first.run("BEGIN; INSERT INTO t VALUES (1, 1)");
        let waiting = second.start("INSERT INTO t VALUES (2, 1)");
        assert!(waiting.blocked);
        db.run("INSERT INTO t VALUES (2, 2)");
        first.run("ROLLBACK");
        waiting.finish().unwrap_err().code("23505").by("unique_a");
    }
}

#[test]
fn clients_that_race_for_new_keys_get_each_once_and_never_deadlock() {
    for options in ["", "deferred => true"] {
        let db = Db::new(TABLE);
        db.add_with("t", "unique(a)", options);
        let (keys, start) = (rounds(60), Barrier::new(6));
        let race = |conn: Conn| {
            let write = |key| {
                start.wait();
                conn.attempt(&format!("INSERT INTO t VALUES ({key})"))
            };
            codes((0..keys).map(write).collect())
        };
        let mut counts = BTreeMap::new();
        std::thread::scope(|scope| {
            let clients = ["owner"; 6].map(|role| db.connect(role));
            for client in clients.map(|conn| scope.spawn(|| race(conn))) {
                client
                    .join()
                    .unwrap()
                    .into_iter()
                    .for_each(|code| *counts.entry(code).or_insert(0) += 1);
            }
        });
        assert_eq!(counts, [("23505".to_owned(), keys * 5), ("ok".to_owned(), keys)].into());
        assert_eq!(db.count("t"), keys as u64);
    }
}

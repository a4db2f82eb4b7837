//! Races that need a third writer, a savepoint, many keys or DDL.

use croft_tests::*;

use super::shapes::{CHAIN, HAS_LEAF, HAS_PARENT, NO_CYCLE, ROWS, TABLES};
use super::{JUDGE, add_assertion, assert_holds};

fn sessions(add: &str) -> (Db, [Conn; 3]) {
    let db = Db::new(&format!("{TABLES}; {ROWS}; {add}"));
    let sessions = [(); 3].map(|()| db.connect("owner"));
    (db, sessions)
}

/// Commits `write`, and runs `meanwhile` between its locks and its verdict. A deferred `unique` holds
/// it up there, since it waits for a rival after all locks are taken.
fn commit_slowly(db: &Db, write: &str, meanwhile: impl FnOnce()) -> Outcome {
    // Binding the rule, which a connection does once, would lock all of its tables.
    let writer = db.connect("owner");
    writer.run(&format!("BEGIN; {write}; ROLLBACK"));
    db.run("BEGIN; INSERT INTO gate VALUES (1)");
    let slow = writer.start(&format!("INSERT INTO gate VALUES (1); {write}"));
    assert!(slow.blocked);
    meanwhile();
    db.run("ROLLBACK");
    slow.finish()
}

fn with_gate(condition: &str) -> String {
    let gate = add_check("gate", "unique(id)", "deferred => true");
    format!("CREATE TABLE gate (id int); {gate}; {}", add_assertion(condition))
}

#[test]
fn a_verdict_does_not_rely_on_rows_beyond_a_harmless_write() {
    let (db, [deleter, harmless, _]) = sessions(&with_gate(HAS_LEAF));
    db.run("INSERT INTO c VALUES (3, 3, 1)");
    deleter.run(&format!("BEGIN; DELETE FROM c WHERE id = 3; {JUDGE}"));
    let outcome = commit_slowly(&db, "DELETE FROM b WHERE up = 1", || {
        harmless.run("INSERT INTO b VALUES (3, 1, 1)");
    });
    deleter.run("COMMIT");
    assert_holds(&db, HAS_LEAF);
    outcome.unwrap_err().code("23514");
}

#[test]
fn a_failing_row_does_not_escape_by_changing_its_primary_key() {
    let (db, [harmless, ..]) = sessions(&with_gate(HAS_PARENT));
    let outcome = commit_slowly(&db, "DELETE FROM b WHERE id = 1", || {
        harmless.run("UPDATE c SET id = 3 WHERE id = 1");
    });
    outcome.unwrap_err().code("23514");
}

#[test]
fn a_table_is_not_rewritten_between_a_walk_and_its_verdict() {
    let condition = "NOT EXISTS (SELECT FROM a JOIN b ON b.up = a.id WHERE a.n > 5
        AND EXISTS (SELECT FROM c WHERE c.up = b.id))";
    let (db, [rewriter, ..]) = sessions(&with_gate(condition));
    let mut rewrite = None;
    let outcome = commit_slowly(&db, "UPDATE a SET n = 6 WHERE id = 1", || {
        rewrite = Some(rewriter.start("ALTER TABLE c ADD noise float DEFAULT random()"));
    });
    outcome.unwrap_err().code("23514");
    rewrite.unwrap().finish().unwrap();
}

#[test]
fn a_walk_sees_what_was_committed_before_its_last_lock() {
    // Computing the keys of `b`, between reading its rows and locking those of `c`, waits for `db`.
    let stalls = "CREATE FUNCTION stalls(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        IF current_setting('application_name') = 'slow' THEN PERFORM pg_advisory_xact_lock(1); END IF;
        RETURN id; END $$";
    let add = add_assertion(&HAS_LEAF.replace("b.id", "stalls(b.id)"));
    let (db, [slow, deleter, _]) = sessions(&format!("{stalls}; {add}"));
    db.run("INSERT INTO b VALUES (3, 3); INSERT INTO c VALUES (3, 3); SELECT pg_advisory_lock(1)");
    let insert = slow.start("SET application_name = slow; INSERT INTO a VALUES (3)");
    assert!(insert.blocked);
    deleter.run("SET lock_timeout = 1; DELETE FROM c WHERE id = 3");
    db.run("SELECT pg_advisory_unlock(1)");
    insert.finish().unwrap_err().code("23514");
}

#[test]
fn of_three_writers_that_each_add_a_link_the_last_fails() {
    let chain = ["a VALUES (5, NULL, 1)", "b VALUES (5, 5, 1)", "c VALUES (5, 5, 9)"];
    let cycle = ["a VALUES (5, 6)", "a VALUES (6, 7)", "a VALUES (7, 5)"];
    for (add, condition, rows) in [
        (add_assertion(CHAIN), CHAIN, chain),
        (add_check("a", "acyclic(id, up)", ""), NO_CYCLE, cycle),
    ] {
        let (db, writers) = sessions(&add);
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let write =
                |place: usize| format!("BEGIN; INSERT INTO {}; {JUDGE}", rows[order[place]]);
            writers[0].run(&write(0));
            let later =
                [1, 2].map(|place| writers[place].start(&format!("{}; COMMIT", write(place))));
            writers[0].run("COMMIT");
            let failures: Vec<_> = later.into_iter().filter_map(|it| it.finish().err()).collect();
            assert_eq!(failures.len(), 1, "{order:?}: {failures:?}");
            failures[0].code("23514");
            writers.iter().for_each(|writer| drop(writer.run("ROLLBACK")));
            assert_holds(&db, condition);
            db.run(ROWS);
        }
    }
}

#[test]
fn a_harmless_write_takes_no_lock() {
    let (db, [writer, ..]) = sessions(&add_assertion(HAS_PARENT));
    db.run(&format!("BEGIN; INSERT INTO c SELECT n, 1 FROM generate_series(20, 29) n; {JUDGE}"));
    for write in ["INSERT INTO b VALUES (3)", "DELETE FROM c WHERE id = 1", "UPDATE b SET n = 9"] {
        writer.run(&format!("BEGIN; {write}; {JUDGE}"));
        let locks = "pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
        assert_eq!((writer.count(locks), db.count(locks) > 0), (0, true), "{write}");
        writer.run("COMMIT");
    }
}

#[test]
fn what_was_judged_in_a_savepoint_is_judged_again_without_its_locks() {
    let (db, [other, ..]) = sessions(&add_assertion(CHAIN));
    db.run(&format!("BEGIN; UPDATE c SET n = 4; SAVEPOINT s; {JUDGE}"));
    let waiting = other.start("UPDATE a SET n = 3");
    assert!(waiting.blocked);
    db.run("ROLLBACK TO s");
    waiting.finish().unwrap();
    db.rejects("COMMIT");
}

#[test]
fn a_writer_of_too_many_keys_still_meets_a_writer_of_one() {
    let (db, [first, second, _]) = sessions(&add_assertion(CHAIN));
    for table in ["a", "b", "c"] {
        db.run(&format!("INSERT INTO {table} SELECT n, n, 2 FROM generate_series(100, 399) n"));
    }
    let (lower, raise) = ("UPDATE a SET n = 3 WHERE id", "UPDATE c SET n = 4 WHERE id");
    for (many, one) in [(lower, raise), (raise, lower)] {
        let (many, one) = (format!("{many} >= 100"), format!("{one} = 399"));
        for [early, late] in [[&many, &one], [&one, &many]] {
            db.run("UPDATE a SET n = 5; UPDATE c SET n = 2");
            first.run(&format!("BEGIN; {early}; {JUDGE}"));
            let locks =
                first.count("pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()");
            assert!(locks < 140, "{locks} locks");
            let waiting = second.start(late);
            first.run("COMMIT");
            waiting.finish().unwrap_err().code("23514");
        }
    }
}

/// Both are held up in the middle of their keys, which they meet in opposite orders.
#[test]
fn two_commits_that_need_the_same_keys_do_not_deadlock() {
    let rule = "NOT EXISTS (SELECT FROM a WHERE n < (
        SELECT sum(c.n) FROM b JOIN c ON c.up = b.id WHERE b.up = a.id))";
    let (db, [first, second, _]) = sessions(&add_assertion(rule));
    for (held, id) in [(1, 100), (2, 200), (11, 300), (12, 400)] {
        let insert = |id: i32, up: i32| format!("INSERT INTO c VALUES ({id}, {up}, 0)");
        db.run(&format!("BEGIN; {}; {JUDGE}", insert(id, held)));
        let commits = [
            first.start(&format!("{}; {}", insert(id + 1, 1), insert(id + 2, 12))),
            second.start(&format!("{}; {}", insert(id + 3, 11), insert(id + 4, 2))),
        ];
        assert!(commits.iter().all(|commit| commit.blocked));
        db.run("COMMIT");
        commits.into_iter().for_each(|commit| drop(commit.finish().unwrap()));
    }
}

#[test]
fn a_new_assertion_waits_for_the_writers_of_each_of_its_tables() {
    let (db, [writer, ..]) = sessions("");
    writer.run("BEGIN; UPDATE c SET n = 9");
    let adding = db.start(&add_assertion(CHAIN));
    assert!(adding.blocked);
    writer.run("COMMIT");
    adding.finish().unwrap_err().code("23514");
}

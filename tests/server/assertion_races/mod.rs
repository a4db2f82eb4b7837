//! Assertions, guarded rules and `acyclic` against concurrent writers.

mod interleavings;
mod shapes;
mod stress;

use croft_tests::*;
use shapes::{ROWS, Shape, TABLES};

/// Takes the locks, and keeps them until the transaction ends.
const JUDGE: &str = "SELECT croft.check_now()";

fn add_assertion(condition: &str) -> String {
    format!("SELECT croft.add_assertion('rule', {}, tbl => 'a')", lit(condition))
}

#[track_caller]
fn assert_holds(conn: &Conn, condition: &str) {
    assert_eq!(conn.value(&format!("SELECT ({condition}) IS NOT FALSE")), "t", "{condition}");
}

impl Shape {
    fn add(&self) -> String {
        match self.check {
            Some([table, rule, options]) => add_check(table, rule, options),
            None => add_assertion(self.condition),
        }
    }

    fn writes_in(&self, family: &str) -> [String; 2] {
        self.writes.map(|write| write.replace('#', family))
    }
}

/// Sessions that are kept from shape to shape.
struct Track {
    db: Db,
    /// Its writes are not judged.
    unchecked: Conn,
    writers: [Conn; 2],
}

impl Track {
    fn new() -> Self {
        let db = Db::new(TABLES);
        let (unchecked, writers) = (db.admin(), [db.connect("owner"), db.connect("owner")]);
        unchecked.run("SET session_replication_role = replica");
        Self { db, unchecked, writers }
    }

    fn set_up(&self, shape: &Shape) {
        println!("{}", shape.name);
        self.db.run("SELECT croft.drop_check(tbl, name) FROM croft.checks");
        self.unchecked.run(ROWS);
        self.db.run(&shape.add());
    }

    /// Both have their snapshots, and the first has been judged, before the second is.
    fn race(&self, shape: &Shape, writes: [&str; 2], levels: [&str; 2]) {
        let [first, second] = &self.writers;
        second.run(&format!("BEGIN ISOLATION LEVEL {}; SELECT", levels[1]));
        first.run(&format!("BEGIN ISOLATION LEVEL {}; {}; {JUDGE}", levels[0], writes[0]));
        let late = format!("{}; COMMIT", writes[1]);
        let late = std::thread::scope(|scope| {
            let late = scope.spawn(|| second.attempt(&late));
            let waits =
                "pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
            wait_until("it ends or blocks", || late.is_finished() || first.count(waits) > 0);
            first.run("COMMIT");
            late.join().unwrap()
        });
        let context = format!("{}: {writes:?} at {levels:?} both committed", shape.name);
        let codes: &[&str] =
            if levels[1] == "SERIALIZABLE" { &["23514", "40001"] } else { &["23514"] };
        late.expect_err(&context).code_in(codes);
        second.run("ROLLBACK");
        assert_holds(&self.db, shape.condition);
        self.unchecked.run(ROWS);
    }

    /// The first has been judged for one family. The second commits each write for the other.
    fn pass_each_other(&self, shape: &Shape) {
        let [first, second] = &self.writers;
        for (ours, theirs) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            first.run(&format!("BEGIN; {}; {JUDGE}", shape.writes_in("")[ours]));
            // Any wait for a lock would end in an error, because the first does not move.
            let write = &shape.writes_in("1")[theirs];
            second.run(&format!("BEGIN; SET LOCAL lock_timeout = 1; {write}; COMMIT"));
            first.run("COMMIT");
            self.unchecked.run(ROWS);
        }
    }
}

/// Of two writes one fails, in either order and at any levels, and unrelated ones do not wait.
fn run(shapes: &[Shape]) {
    let track = Track::new();
    for shape in shapes {
        track.set_up(shape);
        let [one, other] = shape.writes_in("");
        for first_level in ISOLATION_LEVELS {
            for second_level in ISOLATION_LEVELS {
                track.race(shape, [&one, &other], [first_level, second_level]);
                track.race(shape, [&other, &one], [first_level, second_level]);
            }
        }
        if shape.is_keyed {
            track.pass_each_other(shape);
        }
    }
}

#[test]
fn joins() {
    run(shapes::JOINS);
}

#[test]
fn subqueries() {
    run(shapes::SUBQUERIES);
}

#[test]
fn conditions_other_than_equality() {
    run(shapes::CONDITIONS);
}

#[test]
fn groups_windows_and_set_operations() {
    run(shapes::GROUPS);
}

#[test]
fn acyclic_and_guarded_rules() {
    run(shapes::FORMS);
}

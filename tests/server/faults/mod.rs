//! Cancels, timeouts, terminated backends and crashes, under a mixed load.
//! The seed fixes the faults and what each writer sends, not the timing.

mod forms;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use croft_tests::*;
use forms::{FORMS, Form};

const SETUP: &str = "
    CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p SELECT generate_series(1, 4);
    CREATE TABLE t (id bigint, entry bigint, code bigint, ref int, n int, score int, tag bigint) PARTITION BY HASH (id);
    CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE INDEX ON t (entry); CREATE INDEX ON t (ref); CREATE INDEX ON t (id);
    SELECT croft.add_check('t', 'abs(n) < 100');
    SELECT croft.add_check('t', 'not_null(entry)');
    SELECT croft.add_check('t', 'unique(code)');
    SELECT croft.add_check('t', 'per_group(entry, sum(n) = 0)');
    SELECT croft.add_check('t', 'ref IN (SELECT id FROM p)', guard => true);
    SELECT croft.add_check('t', 'score >= 0', 'quarantine', quarantine_updates => true);
    SELECT croft.add_check('t', 'unique(tag)', 'quarantine')";

const BREACHES: &str = "
    SELECT 'row', id FROM t WHERE abs(n) >= 100 OR entry IS NULL OR score < 0
    UNION ALL SELECT 'code', code FROM t WHERE code IS NOT NULL GROUP BY code HAVING count(*) > 1
    UNION ALL SELECT 'tag', tag FROM t WHERE tag IS NOT NULL GROUP BY tag HAVING count(*) > 1
    UNION ALL SELECT 'entry', entry FROM t GROUP BY entry HAVING sum(n) <> 0
    UNION ALL SELECT 'ref', ref FROM t WHERE ref NOT IN (SELECT id FROM p)";

/// A transaction that inserts has the ids `$id` to `$id + 9`, all of them.
const INSERT: &str = "
    INSERT INTO t VALUES ($id, $entry, $code, $ref, $n, 0);
    INSERT INTO t SELECT $id + i, $entry, NULL, NULL, 0, i % 4 - 1, CASE WHEN i = 1 AND $n < 30 THEN $entry END
    FROM generate_series(1, 8) i;
    INSERT INTO t VALUES ($id + 9, $entry, NULL, NULL, -$n + $slip, 0)";

const CHANGES: &[&str] = &[
    "DELETE FROM p WHERE id = $ref",
    "INSERT INTO p VALUES ($ref) ON CONFLICT DO NOTHING",
    "UPDATE t SET ref = NULL WHERE ref = $ref",
    "UPDATE t SET n = n + $slip, code = $code WHERE id = $id - 50",
    // A bad version has a negative id, which tells it from the rows that were inserted.
    "UPDATE t SET id = -id - 1, score = -1 WHERE id BETWEEN $id - 60 AND $id - 50 AND id >= 0",
    "SELECT croft.replay('t', 'croft_id % 97 = $n AND id >= 0')",
    "UPDATE t_quarantine SET score = 0 WHERE croft_id % 97 = $n",
];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Cancel,
    Timeout,
    Terminate,
    KillBackend,
    StopServer,
}

#[derive(Default)]
struct Load {
    stop: AtomicBool,
    hurry: AtomicBool,
    next_id: AtomicU64,
    commits: AtomicU64,
    rejections: AtomicU64,
    cancels: AtomicU64,
    timeouts: AtomicU64,
}

/// The first ids of the inserts whose fate the client knows.
#[derive(Default)]
struct Known {
    committed: Vec<u64>,
    refused: Vec<u64>,
}

/// Ends the load when its holder returns or panics.
struct StopOnDrop<'a>(&'a Load);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
    }
}

impl Load {
    fn script(&self, rng: &mut Rng, sql: &str, id: u64) -> String {
        let sql = sql
            .replace("$id", &id.to_string())
            .replace("$entry", &(id / 40).to_string())
            .replace("$code", &(id / 10 + rng.u64(..6)).to_string())
            .replace("$ref", &rng.u8(1..=5).to_string())
            .replace("$n", &rng.u8(..110).to_string())
            .replace("$slip", pick(rng, &["0", "0", "0", "0", "1"]));
        let timeout = if self.hurry.load(Relaxed) { rng.u8(1..4) } else { 0 };
        format!(
            "BEGIN ISOLATION LEVEL {}; SET LOCAL statement_timeout = {timeout}; {sql}; {} COMMIT",
            pick(rng, &ISOLATION_LEVELS),
            pick(rng, &["", "SELECT croft.check_now();"]),
        )
    }

    /// Writes until the load ends or the connection is lost.
    fn write(&self, conn: &Conn, rng: &mut Rng, known: &mut Known) {
        while !self.stop.load(Relaxed) {
            let id = self.next_id.fetch_add(10, Relaxed);
            let form = &FORMS[rng.usize(..FORMS.len())];
            let (sql, inserts) = match rng.u8(..6) {
                0 | 1 => (INSERT, true),
                2 => (pick(rng, CHANGES), false),
                _ => (pick(rng, form.writes), false),
            };
            let Err(error) = conn.attempt(&self.script(rng, sql, id)) else {
                known.committed.extend(inserts.then_some(id));
                self.commits.fetch_add(1, Relaxed);
                continue;
            };
            if error.message.starts_with("CHECK_FAILED") {
                self.rejections.fetch_add(1, Relaxed);
                known.refused.extend(inserts.then_some(id));
            } else if error.sqlstate == "57014" {
                error.starts("canceling statement due to");
                let timed_out = error.message.contains("timeout");
                if timed_out { &self.timeouts } else { &self.cancels }.fetch_add(1, Relaxed);
            } else {
                error.code_in(&["40001", "40P01", "57P01", "57P02", "08006"]);
            }
            while let Err(error) = conn.attempt("ROLLBACK") {
                if error.sqlstate != "57014" {
                    return;
                }
            }
        }
    }

    /// Repeats `act` until the counter has risen by `more`.
    fn until(&self, counter: &AtomicU64, more: u64, mut act: impl FnMut()) {
        let goal = counter.load(Relaxed) + more;
        wait_until("the writers get on", || {
            assert!(!self.stop.load(Relaxed), "a writer has failed");
            act();
            counter.load(Relaxed) >= goal
        });
    }

    /// Runs writers, and brings the fault about in their midst.
    fn suffer(&self, db: &Db, fault: Fault, rng: &mut Rng) -> Vec<Known> {
        self.stop.store(false, Relaxed);
        let admin = db.admin();
        let writers: Vec<_> = (0..4).map(|_| db.connect("owner")).collect();
        let victim = writers[0].pid;
        thread::scope(|scope| {
            let guard = StopOnDrop(self);
            let spawn = |conn| {
                let mut rng = rng.fork();
                scope.spawn(move || {
                    let (guard, mut known) = (StopOnDrop(self), Known::default());
                    self.write(conn, &mut rng, &mut known);
                    std::mem::forget(guard);
                    known
                })
            };
            let threads: Vec<_> = writers.iter().map(spawn).collect();
            self.until(&self.commits, rng.u64(5..30), || {});
            let signal = |how: &str| drop(admin.run(&format!("SELECT pg_{how}_backend({victim})")));
            match fault {
                Fault::Cancel => self.until(&self.cancels, 5, || signal("cancel")),
                Fault::Timeout => {
                    self.hurry.store(true, Relaxed);
                    self.until(&self.timeouts, 10, || {});
                    self.hurry.store(false, Relaxed);
                }
                Fault::Terminate => signal("terminate"),
                Fault::KillBackend => {
                    let pid = victim.to_string();
                    run(db.cluster.server_tool("pg_ctl").args(["kill", "KILL", &pid])).ok();
                    wait_until("the server restarts", || admin.attempt("SELECT").is_err());
                }
                Fault::StopServer => {
                    db.cluster.stop("immediate");
                    db.cluster.start();
                }
            }
            if !matches!(fault, Fault::KillBackend | Fault::StopServer) {
                self.until(&self.commits, 10, || {});
            }
            drop(guard);
            let join = |thread: thread::ScopedJoinHandle<_>| thread.join().expect("no surprise");
            threads.into_iter().map(join).collect()
        })
    }
}

#[test]
fn no_fault_breaks_a_check_or_loses_an_acknowledged_row() {
    use Fault::*;
    let cluster = Cluster::private("deadlock_timeout = '10ms'");
    cluster.expect_crashes();
    let mut db = cluster.db(SETUP);
    FORMS.iter().for_each(|form| drop(db.run(form.setup)));
    let (load, mut rng, mut known) = (Load::default(), seeded_rng(), Vec::new());
    for _ in 0..rounds(2) {
        let mut faults = [Cancel, Timeout, Terminate, KillBackend, StopServer];
        rng.shuffle(&mut faults);
        for fault in faults {
            known.extend(load.suffer(&db, fault, &mut rng));
            db.reconnect();
            assert_eq!(db.rows(BREACHES), [""; 0], "after {fault:?}");
            for Form { breaches, bad_write, .. } in FORMS {
                assert_eq!(db.count(&format!("({breaches}) b")), 0, "after {fault:?}: {breaches}");
                db.rejects(bad_write);
            }
            let sound = db.count("croft.checks WHERE enforced AND problem IS NULL");
            assert_eq!(sound, 7 + FORMS.len() as u64);
        }
    }

    let offered = "(SELECT id FROM t UNION ALL SELECT id FROM t_quarantine WHERE id >= 0) offered
                   GROUP BY id / 10";
    let torn =
        format!("SELECT min(id) FROM {offered} HAVING (count(*), count(DISTINCT id)) <> (10, 10)");
    assert_eq!(db.rows(&torn), [""; 0]);
    let stored = db.rows(&format!("SELECT min(id) FROM {offered}"));
    let stored: HashSet<u64> = stored.iter().map(|id| id.parse().unwrap()).collect();
    for Known { committed, refused } in known {
        assert_eq!(committed.iter().find(|id| !stored.contains(id)), None, "lost");
        assert_eq!(refused.iter().find(|id| stored.contains(id)), None, "kept");
    }
    assert!(db.count("t_quarantine") > 0 && load.rejections.load(Relaxed) > 0);
    assert_eq!(db.count("croft.audit('t') WHERE NOT ok"), 0);

    db.run("SET application_name = 'afterwards'");
    db.rejects("INSERT INTO t (id) VALUES (-1)");
    let record = "croft.failures WHERE application_name = 'afterwards'";
    wait_until("failures are recorded again", || db.count(record) > 0);

    // The run's own search for crashes skips this log, so look for any that was not ours.
    let log = cluster.log();
    let signs = ["terminated by signal", "PANIC", "leak", "still referenced", "was not closed"];
    let is_bad = |line: &&str| signs.iter().any(|sign| line.contains(sign));
    let mut bad = log.lines().filter(is_bad);
    assert_eq!(bad.find(|line| !line.contains("by signal 9")), None);
}

/// The rule `costly(n)` cancels its own backend at its 100th call. The sequence, which no rollback
/// undoes, then tells how long the scan went on.
const COSTLY: &str = "
    CREATE SEQUENCE calls;
    CREATE FUNCTION tick() RETURNS boolean LANGUAGE sql
    RETURN CASE nextval('calls') WHEN 100 THEN pg_cancel_backend(pg_backend_pid()) ELSE true END;
    CREATE FUNCTION costly(n int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN tick(); END';
    CREATE TABLE t AS SELECT generate_series(1, 5000) AS n";

#[test]
fn a_scan_stops_at_a_cancel() {
    let db = Db::new(COSTLY);
    let load = "INSERT INTO t SELECT generate_series(5001, 9000)";
    let (row, group) = ("costly(n)", "per_group(n, bool_and(costly(n)))");
    let batch = "per_batch(bool_and(costly(n)))";
    for (rule, on_failure, statement) in [
        (row, "abort", "SELECT croft.add_check('t', 'costly(-n)')"),
        (row, "abort", "SELECT croft.add_check('t', 'costly(-n)', 'warn')"),
        (row, "abort", "SELECT croft.add_check('t', 'costly(-n)', 'quarantine', as_load => true)"),
        (row, "abort", "SELECT croft.validate_check('t', 'c')"),
        (row, "abort", "SELECT croft.audit('t')"),
        (row, "warn", "SELECT croft.audit()"),
        (row, "abort", "SELECT croft.failing_rows(NULL::t, 'c')"),
        (row, "abort", "SELECT croft.try_check('t', 'costly(n)')"),
        (row, "abort", "SELECT croft.preview('UPDATE t SET n = -n')"),
        (row, "abort", load),
        (row, "warn", load),
        (row, "quarantine", load),
        (batch, "warn", load),
        (batch, "quarantine_batch", load),
        (group, "abort", load),
        (group, "warn", load),
    ] {
        db.add_with("t", rule, &format!("'{on_failure}', name => 'c', not_valid => true"));
        db.run("ALTER SEQUENCE calls RESTART");
        db.fails(statement).code("57014").starts("canceling statement");
        assert_eq!(db.count("calls WHERE last_value < 1100"), 1, "{statement}");
        assert_eq!((db.count("t"), db.count("croft.checks")), (5000, 1));
    }
}

/// Built-in functions do not look for a cancel, so here the extension's own loop must. Uncancelled,
/// each statement would outlast the harness's patience.
#[test]
fn a_scan_by_built_in_functions_stops_at_a_cancel() {
    let db = Db::new("CREATE TABLE t AS SELECT generate_series(1, 100000) AS n");
    let slow = "md5(repeat(n::text, 1000000)) <> ''";
    db.add_with("t", slow, "not_valid => true");
    let admin = db.admin();
    for statement in [
        &add_check("t", slow, "name => 'again'"),
        "SELECT croft.audit('t')",
        "INSERT INTO t SELECT * FROM t",
    ] {
        // The last statement still shows as active for a moment after it has sent its error.
        let running = format!(
            "pg_stat_activity WHERE pid = {} AND state = 'active' AND query = $q${statement}$q$
             AND now() > query_start + '0.5 s'",
            db.pid
        );
        let owner: &Conn = &db;
        thread::scope(|scope| {
            let scan = scope.spawn(|| owner.fails(statement));
            wait_until("the scan is under way", || admin.count(&running) > 0);
            admin.run(&format!("SELECT pg_cancel_backend({})", db.pid));
            scan.join().unwrap().code("57014").says("user request");
        });
    }
}

#[test]
fn a_wait_ends_at_a_cancel_a_timeout_or_a_termination() {
    let db = Db::new("CREATE TABLE p AS SELECT 1 AS id; CREATE TABLE t (k int, n int)");
    let admin = db.admin();
    let insert = "INSERT INTO t VALUES (1, 1)";
    for (rule, options, rival) in [
        ("unique(k)", "deferred => false", insert),
        ("unique(k)", "deferred => true", insert),
        ("per_group(k, sum(n) < 9)", "guard => false", insert),
        ("whole_table(sum(n) < 9)", "guard => false", insert),
        ("k IN (SELECT id FROM p)", "guard => true", "DELETE FROM p"),
    ] {
        db.add_with("t", rule, &format!("name => 'c', {options}"));
        db.run(&format!("BEGIN; {rival}; SELECT croft.check_now()"));
        let write = format!("BEGIN; {insert}; COMMIT");
        let writer = db.connect("owner");
        writer.fails(&format!("SET lock_timeout = 1; {write}")).code("55P03");
        for (how, codes) in [("cancel", &["57014"][..]), ("terminate", &["57P01", "08006"])] {
            writer.run("ROLLBACK; RESET lock_timeout");
            let waiting = writer.start(&write);
            assert!(waiting.blocked, "{rule}");
            admin.run(&format!("SELECT pg_{how}_backend({})", writer.pid));
            waiting.finish().unwrap_err().code_in(codes);
        }
        db.run("ROLLBACK");
        assert_eq!(db.count("t"), 0);
        db.run(&format!("{write}; DELETE FROM t"));
    }
}

//! `croft.stats`, `croft.history`, and what they share with `croft.failures`.

use croft_tests::*;
use postgres::fallible_iterator::FallibleIterator;

const TABLE: &str = "CREATE TABLE t (id int, n int); GRANT ALL ON t TO writer";

fn with_checks(checks: &[(&str, &str)]) -> Db {
    let db = Db::new(TABLE);
    for (rule, options) in checks {
        db.add_with("t", rule, options);
    }
    db
}

#[track_caller]
fn becomes(conn: &Conn, sql: &str, wanted: &[&str]) {
    let mut last = Vec::new();
    wait_until(sql, || {
        let rows = conn.rows(sql);
        if rows != last {
            println!("{rows:?}");
        }
        last = rows;
        last == wanted
    });
}

const COUNTS: &str = "SELECT name, calls, rows, skipped, failures FROM croft.stats ORDER BY name";
const STORED: &str =
    "SELECT (SELECT count(*) FROM croft.history_log), (SELECT count(*) FROM croft.counters)";

#[test]
fn every_kind_of_check_is_counted_in_all_connections() {
    let db = with_checks(&[
        ("n >= 0", "name => 'a_row'"),
        ("n <> 7", "'quarantine', name => 'b_screen'"),
        ("row_count(max => 9)", "name => 'c_batch'"),
        ("per_group(id, sum(n) < 50)", "name => 'd_group'"),
        ("immutable(id)", "name => 'e_change'"),
    ]);
    let writer = db.connect("writer");
    writer.run("INSERT INTO t VALUES (1, 1), (2, 2), (3, 7)");
    writer.rejects("INSERT INTO t VALUES (1, 60)");
    drop(writer);
    db.run("SELECT croft.preview('INSERT INTO t VALUES (1, -1)'), croft.audit('t')");
    db.rejects("UPDATE t SET id = 5 WHERE id = 1");
    let wanted = ["a_row|3|4|0|0", "b_screen|3|5|0|1"];
    becomes(&db, &format!("{COUNTS} LIMIT 2"), &wanted);
    let others = "SELECT name, calls, skipped, failures, last_failure IS NOT NULL FROM croft.stats
                  WHERE name > 'c' ORDER BY name";
    becomes(&db, others, &["c_batch|3|0|0|f", "d_group|2|0|1|t", "e_change|1|2|1|t"]);
    assert_eq!(db.value("SELECT sum(total_ms + wait_ms) FROM croft.stats"), "0");
}

#[test]
fn rows_that_a_replay_only_rehearses_are_not_counted() {
    let db = with_checks(&[("n > 0", "'quarantine', name => 'screen'")]);
    db.run("ALTER TABLE t ADD UNIQUE (id); INSERT INTO t VALUES (1, 1), (1, -1), (2, -2)");
    db.run("SELECT croft.drop_check('t', 'screen')");
    db.add_with("t", "n < 9", "name => 'a'");
    assert_eq!(db.rows("SELECT * FROM croft.replay('t')"), ["1|1"]);
    becomes(&db, COUNTS, &["a|1|1|0|0"]);
}

#[test]
fn a_wait_is_charged_to_the_check_that_caused_it() {
    let db = with_checks(&[
        ("n >= 0", "name => 'a'"),
        ("per_group(id, count(*) < 9)", "name => 'b', deferred => false"),
    ]);
    let other = db.connect("writer");
    other.run("BEGIN; INSERT INTO t VALUES (1, 1)");
    db.run("SET croft_checks.track_timing = on");
    let write = db.start("INSERT INTO t VALUES (1, 1)");
    assert!(write.blocked);
    other.run("COMMIT");
    write.finish().unwrap();
    let times = "SELECT name, total_ms > wait_ms, wait_ms > 0 FROM croft.stats ORDER BY name";
    becomes(&db, times, &["a|t|f", "b|t|t"]);
}

#[test]
fn a_reset_clears_what_connections_still_hold_and_stalls_nobody() {
    let db = with_checks(&[("n >= 0", "name => 'a'")]);
    db.run("INSERT INTO t VALUES (1, 1)");
    becomes(&db, COUNTS, &["a|1|1|0|0"]);
    let writer = db.connect("writer");
    writer.run("INSERT INTO t VALUES (1, 1), (2, 2)");
    writer.fails("SELECT croft.reset_stats('t')").code("42501");
    db.connect("stranger").run("SELECT croft.reset_stats()");
    db.run("BEGIN; SELECT croft.reset_stats(); ROLLBACK");
    assert_ne!(db.rows(COUNTS), ["a|0|0|0|0"]);
    db.run("BEGIN; SELECT croft.reset_stats()");
    let write = writer.start("DELETE FROM t; INSERT INTO t VALUES (1, 1); ROLLBACK");
    assert!(!write.blocked);
    write.finish().unwrap();
    db.run("COMMIT; SELECT croft.reset_stats('t')");
    assert_eq!(db.rows(COUNTS), ["a|0|0|0|0"]);
    writer.run("INSERT INTO t SELECT 1, generate_series(1, 5)");
    drop(writer);
    becomes(&db, COUNTS, &["a|1|5|0|0"]);
}

#[test]
fn history_has_every_batch_with_its_values() {
    let db = with_checks(&[
        ("per_batch(sum(n) < 50)", "name => 'a'"),
        ("null_rate(id, max => 0.5)", "name => 'b', deferred => true"),
        ("n > 0", "name => 'c', tolerance => 1"),
        ("n < 1000", "name => 'no_history'"),
    ]);
    db.run("BEGIN; INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (NULL, -3)");
    let xid = db.value("SELECT pg_current_xact_id()");
    db.run("COMMIT");
    db.run("SELECT croft.preview('INSERT INTO t VALUES (1, 1)'), croft.audit('t')");
    db.rejects("INSERT INTO t VALUES (1, 60)");
    let sql = format!(
        "SELECT name, ok, failing, checked, observed::text, xid = '{xid}' FROM croft.history
         WHERE source = 'write' AND observed IS NOT NULL ORDER BY name, at"
    );
    let wanted = [
        r#"a|t|0|1|{"sum(n)": 1}|t"#,
        r#"a|t|0|1|{"sum(n)": -3}|t"#,
        r#"a|f|1|1|{"sum(n)": 60}|f"#,
        r#"b|t|0|2|{"null_rate(id)": 0.5}|t"#,
    ];
    becomes(&db, &sql, &wanted);
    let sql = "SELECT name, ok, failing FROM croft.history WHERE observed IS NULL ORDER BY at";
    assert_eq!(db.rows(sql), ["c|t|0", "c|t|1", "c|t|0"]);
    let sql = "SELECT name, pg_xact_status(xid) FROM croft.failures ORDER BY at";
    becomes(&db, sql, &["c|committed", "a|aborted"]);
}

#[test]
fn a_batch_is_read_once_for_its_verdict_and_its_values() {
    let db = Db::new(&format!(
        "{TABLE}; CREATE FUNCTION told(n int) RETURNS int STABLE LANGUAGE plpgsql
                  AS $$BEGIN RAISE NOTICE 'read'; RETURN n; END$$"
    ));
    db.add("t", "per_batch(sum(told(n)) < 50)");
    db.notice("INSERT INTO t VALUES (1, 7)");
    becomes(&db, "SELECT observed::text FROM croft.history", &[r#"{"sum(told(n))": 7}"#]);
}

#[test]
fn a_value_that_raises_decides_no_verdict() {
    let rule = "per_batch(CASE WHEN count(*) < 9 THEN sum(n) > 0 ELSE (SELECT 1 / count(*) FROM p) > 0 END)";
    let db = Db::new(&format!("{TABLE}; CREATE TABLE p (id int)"));
    db.add("t", rule);
    db.quiet("INSERT INTO t VALUES (1, 1)");
    db.rejects("INSERT INTO t VALUES (1, 0)").says("false for the batch");
    becomes(&db, "SELECT ok FROM croft.history ORDER BY at", &["t", "f"]);
}

#[test]
fn an_audit_is_recorded_on_request_and_only_owners_see_values() {
    let db = Db::new(&format!("{TABLE}; INSERT INTO t VALUES (1, 5)"));
    db.add_with("t", "whole_table(max(n) > 9)", "name => 'a', not_valid => true");
    db.run("SELECT croft.audit(); SELECT croft.audit(record => true)");
    db.fails("SELECT croft.audit('t', NULL)").code("22004");
    let sql = "SELECT source, ok, coalesce(observed::text, 'hidden') FROM croft.history";
    becomes(&db, sql, &[r#"audit|f|{"max(n)": 5}"#]);
    let monitor = db.connect(&db.new_role("IN ROLE pg_monitor"));
    assert_eq!(monitor.rows(sql), ["audit|f|hidden"]);
    assert_eq!(monitor.count("croft.stats"), 1);
    let writer = db.connect("writer");
    assert_eq!((writer.count("croft.history"), writer.count("croft.stats")), (0, 0));
    for table in ["history_log", "counters"] {
        writer.fails(&format!("TABLE croft.{table}")).code("42501");
    }
}

#[test]
fn records_follow_a_rename_and_go_with_their_check() {
    let db = with_checks(&[("row_count(max => 9)", "name => 'a'")]);
    let admin = db.admin();
    for drop in ["SELECT croft.drop_check('t', 'b')", "DROP TABLE t"] {
        db.run("INSERT INTO t VALUES (1, 1)");
        becomes(&db, COUNTS, &["a|1|1|0|0"]);
        becomes(&admin, STORED, &["1|1"]);
        db.run(r#"SELECT croft.alter_check('t', 'a', '{"name": "b"}')"#);
        assert_eq!(db.rows("SELECT name FROM croft.history"), ["b"]);
        // These are still on their way when the check goes.
        db.run(&format!("INSERT INTO t VALUES (1, 1); {drop}"));
        db.run("CREATE TABLE IF NOT EXISTS t (id int, n int)");
        db.add_with("t", "row_count(max => 9)", "name => 'a'");
        becomes(&admin, STORED, &["0|0"]);
    }
}

#[test]
fn history_passes_to_a_pins_next_table() {
    let db = with_checks(&[("row_count(max => 2)", "name => 'a'")]);
    let sql = "SELECT tbl, checked FROM croft.history ORDER BY at";
    db.run("SELECT croft.pin('t'); INSERT INTO t VALUES (1, 1)");
    db.run("DROP TABLE t");
    becomes(&db, "SELECT count(*) FROM croft.history", &["0"]);
    db.run("CREATE TABLE t AS SELECT generate_series(1, 2) AS id");
    becomes(&db, sql, &["t|1", "t|2"]);
    db.rejects("DROP TABLE t; CREATE TABLE t AS SELECT generate_series(1, 3) AS id");
    becomes(&db, sql, &["t|1", "t|2", "t|3"]);
    db.run("ALTER TABLE t RENAME TO old; CREATE TABLE t (id int)");
    assert_eq!(db.rows(sql), ["t|1", "t|2", "t|3"]);
    db.run("DROP TABLE t, old");
    db.run("SELECT croft.unpin('t')");
    becomes(&db.admin(), "SELECT count(*) FROM croft.history_log", &["0"]);
}

#[test]
fn a_check_keeps_its_history_when_a_table_that_it_reads_is_replaced() {
    let db = Db::new(&format!("{TABLE}; CREATE TABLE p AS SELECT 1 AS id; SELECT croft.pin('p')"));
    db.add("t", "id IN (SELECT id FROM p)");
    db.run("SELECT croft.audit('t', true)");
    becomes(&db, "SELECT count(*) FROM croft.history", &["1"]);
    db.run("DROP TABLE p; CREATE TABLE p AS SELECT 1 AS id");
    assert_eq!(db.count("croft.history"), 1);
}

#[test]
fn a_noisy_table_pushes_out_only_its_own_records() {
    let db = with_checks(&[("row_count(min => 2)", "'warn'")]);
    db.run("CREATE TABLE quiet (id int)");
    db.add_with("quiet", "row_count(min => 2)", "'warn'");
    let admin = db.admin();
    admin.run("SET croft_checks.failure_log_size = 20; SET client_min_messages = error");
    admin.run("INSERT INTO quiet VALUES (1)");
    admin.run("DO $$BEGIN FOR i IN 1..1500 LOOP INSERT INTO t VALUES (i); END LOOP; END$$");
    let of = |view| {
        format!("SELECT tbl, count(*) FROM croft.{view} WHERE name <> '' GROUP BY 1 ORDER BY 2")
    };
    becomes(&db, "SELECT failing FROM croft.failures WHERE severity = 'dropped'", &["1482"]);
    becomes(&db, &of("failures"), &["quiet|1", "t|18"]);
    becomes(&db, &of("history"), &["quiet|1", "t|19"]);
}

#[test]
fn a_full_spool_has_room_for_a_quiet_table() {
    let db = with_checks(&[("n > 0", "'warn'")]);
    db.run("ALTER TABLE t ADD pad text DEFAULT repeat('x', 99); CREATE TABLE quiet (id int)");
    db.add_with("quiet", "id > 0", "'warn'");
    let admin = db.admin();
    admin.run("BEGIN; LOCK croft.failure_log");
    db.run("SET croft_checks.sample_rows = 1000");
    for _ in 0..100 {
        db.run("INSERT INTO t SELECT n, 0 FROM generate_series(1, 1000) n");
    }
    db.run("INSERT INTO quiet VALUES (0)");
    admin.run("COMMIT");
    becomes(&db, "SELECT count(*) FROM croft.failures WHERE tbl = 'quiet'::regclass", &["1"]);
    assert_eq!(db.count("croft.failures WHERE severity = 'dropped'"), 1);
}

#[test]
fn new_failures_notify_listeners() {
    let db = with_checks(&[("n > 0", "name => 'a'")]);
    db.run("LISTEN croft_failures");
    db.connect("writer").rejects("INSERT INTO t VALUES (1, 0)");
    wait_until("the notification comes", || {
        db.run("SELECT 1");
        let heard = db.client().notifications().iter().next().unwrap();
        heard.is_some_and(|it| (it.channel(), it.payload()) == ("croft_failures", ""))
    });
    assert_eq!(db.count("croft.failures"), 1);
}

#[test]
fn locked_tables_stall_no_writer_and_lose_nothing() {
    let db = with_checks(&[("row_count(max => 9)", "name => 'a'")]);
    let admin = db.admin();
    admin.run("BEGIN; LOCK croft.history_log, croft.counters");
    let writer = db.connect("writer");
    let write = writer.start("INSERT INTO t VALUES (1, 1)");
    assert!(!write.blocked);
    write.finish().unwrap();
    drop(writer);
    let waits = "pg_locks JOIN pg_database d ON d.oid = database WHERE datname = current_database() AND NOT granted";
    wait_until("the worker waits", || db.count(waits) > 0);
    admin.run("COMMIT");
    becomes(&db, COUNTS, &["a|1|1|0|0"]);
    becomes(&admin, STORED, &["1|1"]);
}

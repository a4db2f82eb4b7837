//! The view `croft.failures`.

use std::thread;

use croft_tests::*;

const TABLE: &str = "CREATE TABLE t (id int, n int); GRANT INSERT ON t TO writer;
                     SELECT croft.add_check('t', 'n >= 0')";
const BAD: &str = "INSERT INTO t VALUES (1, -1), (2, 2)";

/// Records arrive in order, so once a new one has come, no earlier one is on its way.
fn settle(db: &Db) {
    let name = db.value("SELECT 'marker_' || txid_current()");
    db.run(&format!("CREATE TABLE {name} (n int)"));
    db.add(&name, "n > 0");
    db.rejects(&format!("INSERT INTO {name} VALUES (0)"));
    let marker = format!("croft.failures WHERE tbl = '{name}'::regclass");
    wait_until("the record arrives", || db.count(&marker) > 0);
}

fn of_t(columns: &str) -> String {
    format!("SELECT {columns} FROM croft.failures WHERE tbl = 't'::regclass ORDER BY at")
}

#[test]
fn a_rejected_write_is_recorded_although_it_rolled_back() {
    let db = Db::new(TABLE);
    let before = db.value("SELECT now()");
    let writer = db.connect("writer");
    writer.run("SET application_name = 'night''s \"load\"'");
    writer.rejects(BAD);
    wait_until("the record arrives", || db.count("croft.failures") > 0);
    assert_eq!(
        db.value(&of_t(&format!(
            "at BETWEEN '{before}' AND now(), name, rule, severity, failing, checked,
             summary LIKE '%1 of 2 rows', sample, role, application_name"
        ))),
        r#"t|check_n|n >= 0|error|1|2|t|[{"n": -1, "id": 1}]|writer|night's "load""#
    );
    assert_eq!(db.count("t"), 0);
}

#[test]
fn every_kind_of_failure_is_recorded_once() {
    let db = Db::new(TABLE);
    for (rule, options) in [
        ("n <> 1", "'warn', name => 'warns'"),
        ("n <> 2", "'quarantine', name => 'row'"),
        ("row_count(max => 2)", "'quarantine_batch', name => 'batch'"),
        ("per_group(id, sum(n) < 50)", "name => 'at_commit'"),
        ("n <> -9", "name => 'second'"),
        ("1 / (n - 7) < 9", "name => 'raises'"),
    ] {
        db.add_with("t", rule, options);
    }
    db.quiet("INSERT INTO t VALUES (1, 0)");
    db.notice("INSERT INTO t VALUES (1, 1)");
    db.notice("INSERT INTO t VALUES (1, 2)");
    db.notice("INSERT INTO t VALUES (1, 0), (1, 0), (1, 0)");
    db.rejects("INSERT INTO t VALUES (1, 50)");
    db.rejects("INSERT INTO t VALUES (1, -9)");
    db.fails("INSERT INTO t VALUES (1, 7)");
    db.run("DO $$BEGIN INSERT INTO t VALUES (1, -1); EXCEPTION WHEN check_violation THEN END$$");
    assert!(db.copy("COPY t FROM STDIN", "1\t-1\n").is_err());
    settle(&db);
    assert_eq!(
        db.rows(&of_t("name, severity")),
        [
            "warns|warning",
            "row|quarantine",
            "batch|quarantine",
            "at_commit|error",
            "check_n|error",
            "second|error",
            "raises|error",
            "check_n|error",
            "check_n|error"
        ]
    );
}

#[test]
fn looking_is_not_recorded() {
    let db = Db::new(TABLE);
    db.run("INSERT INTO t VALUES (1, 1)");
    db.add_with("t", "n <> 1", "'warn', not_valid => true");
    db.add_with("t", "n <> 2", "'quarantine'");
    db.add("t", "min_rows(1)");
    for write in [BAD, "UPDATE t SET n = 1", "DELETE FROM t"] {
        assert!(db.count(&format!("croft.preview('{write}') WHERE NOT ok")) > 0);
    }
    db.run("SELECT croft.audit(), croft.try_check('t', 'n > 5'), croft.suggest('t')");
    db.rejects(&add_check("t", "n > 5", ""));
    settle(&db);
    assert_eq!(db.rows(&of_t("summary")), [""; 0]);
}

#[test]
fn a_monitor_is_not_told_the_value_that_made_a_rule_raise() {
    let db = Db::new("CREATE TABLE t (s text)");
    db.add_with("t", "s::int > 0", "'warn'");
    db.run("INSERT INTO t VALUES ('hush')");
    wait_until("it arrives", || db.count("croft.failures") == 1);
    let summary = "SELECT summary FROM croft.failures";
    assert!(db.value(summary).contains("hush"));
    let monitor = db.connect(&db.new_role("IN ROLE pg_monitor"));
    assert_eq!(monitor.value(summary), "s::int > 0 could not run");
}

#[test]
fn owners_see_their_own_and_monitors_all_without_samples() {
    let db = Db::new(TABLE);
    db.run("GRANT CREATE ON SCHEMA public TO reader");
    let neighbour = db.connect("reader");
    neighbour.run("CREATE TABLE theirs (n int); SELECT croft.add_check('theirs', 'n > 0')");
    db.connect("writer").rejects(BAD);
    neighbour.rejects("INSERT INTO theirs VALUES (0)");
    let admin = db.admin();
    wait_until("both arrive", || admin.count("croft.failures") == 2);
    let seen = |role: &str| {
        let sql = "SELECT tbl, sample IS NOT NULL FROM croft.failures ORDER BY at";
        db.connect(role).rows(sql).join(" ")
    };
    assert_eq!(seen("owner"), "t|t");
    assert_eq!(seen(&db.new_role("IN ROLE owner")), "t|t");
    assert_eq!(seen("reader"), "theirs|t");
    assert_eq!(seen("writer"), "");
    assert_eq!(seen(&db.new_role("IN ROLE pg_monitor")), "t|f theirs|f");
    for sql in ["TABLE croft.failure_log", "DELETE FROM croft.failure_log"] {
        db.fails(sql).code("42501");
    }
    admin.run("ALTER TABLE t OWNER TO stranger");
    assert_eq!([seen("owner"), seen("stranger")], ["", "t|t"]);
}

#[test]
fn a_record_outlives_a_table_that_was_never_committed() {
    let db = Db::new("");
    db.rejects(&format!("{TABLE}; {BAD}"));
    wait_until("the record arrives", || db.count("croft.failures") > 0);
    assert_eq!(db.value("SELECT table_name FROM croft.failures"), "public.t");
    assert_eq!(db.connect("stranger").count("croft.failures"), 0);
}

#[test]
fn turning_samples_off_keeps_rows_out_of_the_record() {
    let db = Db::new(TABLE);
    db.run("SET croft_checks.sample_rows = 0");
    db.rejects(BAD);
    settle(&db);
    assert_eq!(db.value(&of_t("coalesce(sample, '[]')")), "[]");
}

#[test]
fn awkward_values_are_recorded_in_any_encoding() {
    for encoding in ["UTF8", "LATIN1", "SQL_ASCII"] {
        let db = Db::encoded(encoding, "CREATE TABLE t (é text, doc json, n numeric)");
        db.add("t", "é = 'ü'");
        db.rejects(r"INSERT INTO t VALUES (E'ñ\n\\', '1', 123456789012345678901234567890)");
        db.rejects(r#"INSERT INTO t VALUES ('', '"\u0000"', 'NaN')"#);
        db.rejects(r#"INSERT INTO t VALUES ('', '["\u20ac", "\ud800", 1e999999]', 1e300)"#);
        db.rejects("INSERT INTO t VALUES (repeat('ñ', 1000000))");
        settle(&db);
        let records = db.rows(&of_t("rule, sample->0->>'é', sample->0->>'n'"));
        assert_eq!(records.len(), 4, "{encoding}");
        assert_eq!(records[0], "é = 'ü'|ñ\n\\|123456789012345678901234567890");
    }
}

#[test]
fn only_a_superuser_sizes_the_log_or_turns_it_off() {
    let db = Db::new(TABLE);
    let off = "SET croft_checks.failure_log_size = 0";
    db.fails(off).code("42501");
    // Before the library is loaded, the server takes any value for a setting that it does not know.
    let writer = db.connect("writer");
    let _ = writer.attempt(off);
    writer.rejects(BAD);
    let admin = db.admin();
    admin.run(off);
    admin.rejects(BAD);
    settle(&db);
    assert_eq!(db.rows(&of_t("role")), ["writer"]);
}

#[test]
fn a_locked_log_does_not_stall_a_writer() {
    let db = Db::new(TABLE);
    let admin = db.admin();
    admin.run("BEGIN; LOCK croft.failure_log");
    for _ in 0..3 {
        let write = db.start(BAD);
        assert!(!write.blocked);
        write.finish().unwrap_err().by("check_n");
    }
    admin.run("COMMIT");
    wait_until("all arrive", || db.count("croft.failures") == 3);
}

#[test]
fn a_record_arrives_however_long_the_log_was_locked() {
    let db = Db::new(TABLE);
    let (holder, observer) = (db.admin(), db.admin());
    if db.major() >= 17 {
        db.run(&format!("ALTER DATABASE {} SET transaction_timeout = '1s'", db.name));
    }
    holder.run("BEGIN; LOCK croft.failure_log");
    db.rejects(BAD);
    let waits = "SELECT waitstart FROM pg_locks JOIN pg_database d ON d.oid = database
                 WHERE datname = current_database() AND waitstart IS NOT NULL";
    let mut first = Vec::new();
    wait_until("the worker waits", || {
        first = observer.rows(waits);
        !first.is_empty()
    });
    wait_until("its wait times out", || observer.rows(waits) != first);
    holder.run("COMMIT");
    wait_until("the record arrives", || db.count("croft.failures") == 1);
}

#[test]
fn a_worker_that_was_asked_for_before_a_crash_is_not_awaited() {
    let db = Db::new(TABLE);
    let database = db.value("SELECT oid FROM pg_database WHERE datname = current_database()");
    // What a crash leaves when it comes between the request and the worker's start.
    let lock = db.cluster.data_dir().join(format!("pg_stat_tmp/croft_checks.{database}.lock"));
    db.admin().run(&format!("COPY (SELECT) TO {}", lit(&lock.to_string_lossy())));
    db.connect("writer").rejects(BAD);
    wait_until("the record arrives", || db.count("croft.failures") == 1);
}

fn storm(db: &Db, each: usize, write: &str) {
    thread::scope(|scope| {
        for writer in (0..8).map(|_| db.connect("writer")) {
            scope.spawn(move || {
                for _ in 0..each {
                    let error = writer.rejects(write);
                    assert!(error.by("check_n").notices.is_empty());
                }
            });
        }
    });
}

#[track_caller]
fn wait_for_total(db: &Db, total: usize) {
    let counted = "SELECT coalesce(sum(CASE severity WHEN 'dropped' THEN failing ELSE 1 END), 0)
                   FROM croft.failures";
    let count = || db.value(counted).parse::<usize>().unwrap();
    wait_until("every write is recorded or counted", || count() >= total);
    assert_eq!(count(), total);
}

#[track_caller]
fn drop_database(db: &Db) {
    let admin = db.cluster.admin();
    admin.run(&format!("SELECT pg_terminate_backend({})", db.pid));
    admin.run(&format!("DROP DATABASE {}", db.name));
}

#[test]
fn a_storm_stays_within_the_bound_and_counts_what_it_drops() {
    let cluster = Cluster::private("log_min_messages = fatal");
    let db = cluster.db(TABLE);
    db.admin().run(&format!("ALTER DATABASE {} SET croft_checks.failure_log_size = 500", db.name));
    storm(&db, 1250, BAD);
    wait_for_total(&db, 10_000);
    assert!((400..=500).contains(&db.count("croft.failures")));
    assert_eq!(db.count("croft.failures WHERE severity = 'dropped'"), 1);
    db.quiet("INSERT INTO t VALUES (1, 1)");

    storm(&db, 50, BAD);
    drop_database(&db);
}

#[test]
fn without_a_worker_slot_writers_behave_the_same() {
    let cluster = Cluster::private("max_worker_processes = 0");
    let db = cluster.db(TABLE);
    db.add_with("t", "n <> 1", "'warn'");
    db.add_with("t", "n <> 3", "'quarantine'");
    storm(&db, 25, BAD);
    db.notice("INSERT INTO t VALUES (1, 1)").code("01000");
    db.notice("INSERT INTO t VALUES (1, 3)").starts("QUARANTINED");
    assert_eq!((db.count("t"), db.count("t_quarantine")), (1, 1));
    assert_eq!(db.count("croft.failures"), 0);
    drop_database(&db);
}

#[test]
fn records_that_find_no_room_to_wait_are_counted() {
    let db = Db::new(TABLE);
    db.run("ALTER TABLE t ADD pad text DEFAULT repeat('x', 500)");
    db.admin().run(&format!("ALTER DATABASE {} SET croft_checks.sample_rows = 1000", db.name));
    let admin = db.admin();
    admin.run("BEGIN; LOCK croft.failure_log");
    storm(&db, 20, "INSERT INTO t SELECT n, -1 FROM generate_series(1, 1000) n");
    admin.run("COMMIT");
    wait_for_total(&db, 160);
    assert_eq!(db.count("croft.failures WHERE severity = 'dropped'"), 1);
}

#[test]
fn the_extension_can_be_dropped_straight_after_a_failure() {
    let db = Db::new(TABLE);
    db.rejects(BAD);
    db.admin().run("DROP EXTENSION croft_checks CASCADE; CREATE EXTENSION croft_checks");
    settle(&db);
    db.quiet(BAD);
}

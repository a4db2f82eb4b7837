//! Checks on hypertables. All but the last test need a PostgreSQL that has TimescaleDB.

use croft_tests::*;

/// The dropped column gives chunks another layout than the hypertable's.
const TABLE: &str = "CREATE TABLE h (gone text, t int NOT NULL, a int, UNIQUE (t));
                     ALTER TABLE h DROP gone; CREATE TABLE other (a int)";
const CONVERT: &str = "SELECT create_hypertable('h', 't', chunk_time_interval => 10,
                           migrate_data => true, create_default_indexes => false)";
const ROWS: &str = "INSERT INTO h VALUES (1, 1), (11, 2)";
const COMPRESS: &str =
    "ALTER TABLE h SET (timescaledb.compress, timescaledb.compress_orderby = 't');
                        SELECT compress_chunk(c) FROM show_chunks('h') c";
const ESCAPES: &str =
    "on a hypertable, writes that name a chunk and rows that attach_chunk brings are not judged";

fn database() -> Option<Db> {
    if Cluster::shared().admin().count("pg_available_extensions WHERE name = 'timescaledb'") == 0 {
        skip("this PostgreSQL has no TimescaleDB");
        return None;
    }
    let settings = "shared_preload_libraries = timescaledb
                    timescaledb.telemetry_level = off
                    timescaledb.max_background_workers = 0";
    let mut db = Cluster::private(settings).db("SELECT");
    db.admin().run("CREATE EXTENSION timescaledb");
    db.reconnect();
    Some(db)
}

fn start_afresh(db: &Db) {
    db.run("DROP TABLE IF EXISTS h CASCADE");
    db.run("DROP TABLE IF EXISTS other, h_quarantine CASCADE");
    db.run(TABLE);
}

/// Runs `test` on two rows in two chunks, after each order of getting there.
fn in_each_order(db: &Db, add: &str, compressed_too: bool, test: impl Fn(bool)) {
    let plain =
        [[add, CONVERT, ROWS], [add, ROWS, CONVERT], [CONVERT, add, ROWS], [CONVERT, ROWS, add]];
    let compressed = [[add, CONVERT, ROWS, COMPRESS], [CONVERT, ROWS, COMPRESS, add]];
    let compressed = compressed.iter().filter(|_| compressed_too).map(|steps| &steps[..]);
    for steps in plain.iter().map(|steps| &steps[..]).chain(compressed) {
        println!("{steps:?}");
        start_afresh(db);
        steps.iter().for_each(|step| _ = db.run(step));
        test(steps.contains(&COMPRESS));
    }
}

fn first_chunk(db: &Db) -> String {
    db.value("SELECT tableoid::regclass FROM h WHERE t = 1")
}

fn status(db: &Db) -> String {
    db.value("SELECT enforced, problem FROM croft.checks")
}

fn merge(t: i32, action: &str) -> String {
    format!("MERGE INTO h USING (VALUES ({t})) v (t) ON h.t = v.t WHEN {action}")
}

#[test]
fn a_row_rule_holds_for_every_write_that_names_the_hypertable() {
    let Some(db) = database() else { return };
    in_each_order(&db, &add_check("h", "a > 0", "name => 'positive'"), true, |is_compressed| {
        db.run("SET timescaledb.enable_direct_compress_insert = on; SET timescaledb.enable_direct_compress_copy = on");
        db.rejects("INSERT INTO h VALUES (2, 1), (3, -1), (21, -1)")
            .on("public", "h")
            .says("2 of 3");
        db.rejects("INSERT INTO h SELECT g, -1 FROM generate_series(100, 150) g");
        db.copy("COPY h FROM STDIN", "2\t1\n3\t-1\n21\t-1\n").unwrap_err().says("2 of 3");
        db.rejects("UPDATE h SET a = -a").says("2 of 2");
        db.rejects("INSERT INTO h VALUES (1, 1) ON CONFLICT (t) DO UPDATE SET a = -1");
        // TimescaleDB refuses MERGE where there is compression.
        if !is_compressed {
            db.rejects(&merge(2, "NOT MATCHED THEN INSERT VALUES (2, -1)"));
            db.rejects(&merge(1, "MATCHED THEN UPDATE SET a = -1"));
        }
        db.run("INSERT INTO h VALUES (-5, 3), (31, 4); UPDATE h SET a = a + 1; DELETE FROM h WHERE t = 11");
        assert_eq!(db.rows("SELECT * FROM h ORDER BY t"), ["-5|4", "1|2", "31|5"]);
        assert_eq!(status(&db), format!("t|{ESCAPES}"));

        db.run(&format!("INSERT INTO {} VALUES (4, 0)", first_chunk(&db)));
        assert!(db.value("SELECT * FROM croft.audit('h')").contains("1 of 4 rows"));
        db.fails(&add_check("h", "a <> 5", "name => 'late'")).says("1 of 4 rows");
        db.run("TRUNCATE h");
    });
}

#[test]
fn quarantine_keeps_each_failing_row() {
    let Some(db) = database() else { return };
    let add = add_check("h", "a > 0", "on_failure => 'quarantine', quarantine_updates => true");
    in_each_order(&db, &add, true, |is_compressed| {
        db.run("INSERT INTO h VALUES (2, -1), (3, 3), (21, -2)");
        db.copy("COPY h FROM STDIN", "4\t-3\n5\t5\n31\t-4\n").unwrap();
        match is_compressed {
            true => db.run("INSERT INTO h SELECT 6, -5"),
            false => db.run(&merge(6, "NOT MATCHED THEN INSERT VALUES (6, -5)")),
        };
        db.run("UPDATE h SET a = -6 WHERE t = 11");
        db.run("INSERT INTO h VALUES (1, 1) ON CONFLICT (t) DO UPDATE SET a = -7");
        assert_eq!(db.rows("SELECT * FROM h ORDER BY t"), ["1|1", "3|3", "5|5", "11|2"]);
        assert_eq!(
            db.rows("SELECT t, a FROM h_quarantine ORDER BY a DESC"),
            ["2|-1", "21|-2", "4|-3", "31|-4", "6|-5", "11|-6", "1|-7"]
        );
        db.run("UPDATE h_quarantine SET a = 9 WHERE t IN (2, 21)");
        db.run("SELECT croft.replay('h')");
        assert_eq!((db.count("h"), db.count("h_quarantine")), (6, 5));
        assert_eq!(status(&db), format!("t|{ESCAPES}"));
        db.run("SELECT croft.drop_check('h', name) FROM croft.checks");
        assert_eq!(
            db.count(
                "pg_trigger WHERE tgname ~ 'croft_check' AND tgrelid::regclass::text !~ '^croft'"
            ),
            0
        );
    });
}

#[test]
fn migrating_rows_that_were_never_validated_loses_none() {
    let Some(db) = database() else { return };
    start_afresh(&db);
    db.run("INSERT INTO h VALUES (1, 1), (11, -1)");
    db.add_with("h", "a > 0", "on_failure => 'quarantine', not_valid => true");
    db.run(CONVERT);
    assert_eq!(db.value("SELECT count(*), min(a) FROM h"), "2|-1");
    db.run("INSERT INTO h VALUES (2, -2)");
    assert_eq!(db.rows("SELECT a FROM h_quarantine"), ["-2"]);
}

#[test]
fn rules_on_changes_and_batch_forms_hold() {
    let Some(db) = database() else { return };
    in_each_order(&db, &add_check("h", "NEW.a >= OLD.a", "name => 'rises'"), true, |_| {
        db.run("UPDATE h SET a = a + 1");
        db.rejects("UPDATE h SET a = 2").says("1 of 2");
        db.add("h", "batch_unique(a)");
        db.rejects("INSERT INTO h VALUES (2, 7), (22, 7)");
    });
}

#[test]
fn a_rule_on_deletes_says_what_removes_rows_unjudged() {
    let Some(db) = database() else { return };
    start_afresh(&db);
    db.run(ROWS);
    db.add("h", "append_only()");
    db.rejects(CONVERT);
    assert_eq!(db.count("h"), 2);

    start_afresh(&db);
    db.run(&format!("{CONVERT}; {ROWS}; INSERT INTO h VALUES (21, 3)"));
    db.add("h", "append_only()");
    db.rejects("DELETE FROM h WHERE t = 1");
    db.rejects(&merge(1, "MATCHED THEN DELETE"));
    db.rejects("TRUNCATE h");
    db.fails(COMPRESS).code("0A000");
    let removals = "nor are rows that drop_chunks, a retention policy or detach_chunk removes";
    assert_eq!(status(&db), format!("t|{ESCAPES}, {removals}"));
    let chunk = first_chunk(&db);
    db.run(&format!("CALL detach_chunk('{chunk}')"));
    db.run("SELECT drop_chunks('h', 20)");
    assert_eq!(db.rows("SELECT t FROM h"), ["21"]);

    start_afresh(&db);
    db.run(&format!("{CONVERT}; {ROWS}; {COMPRESS}"));
    db.fails(&add_check("h", "append_only()", "name => 'kept'")).code("0A000").says("compressed");
}

#[test]
fn an_attached_chunk_is_not_judged_but_later_writes_to_it_are() {
    let Some(db) = database() else { return };
    start_afresh(&db);
    db.run(CONVERT);
    db.add("h", "a > 0");
    db.run("CREATE TABLE late (t int NOT NULL, a int); INSERT INTO late VALUES (1, -1)");
    db.run(r#"CALL attach_chunk('h', 'late', '{"t": [0, 10]}')"#);
    assert_eq!(db.count("h WHERE a < 0"), 1);
    db.rejects("INSERT INTO h VALUES (2, -1)");
}

#[test]
fn a_rule_across_rows_is_refused_or_refuses_writes() {
    let Some(db) = database() else { return };
    let on_h = |rule: &str| add_check("h", rule, "name => 'across'");
    let assertion = "SELECT croft.add_assertion(name => 'across',
                         condition => 'NOT EXISTS (SELECT FROM other JOIN h USING (a) WHERE a > 5)')";
    for add in [
        on_h("unique(a)"),
        on_h("per_group(a, count(*) < 3)"),
        on_h("min_rows(1)"),
        on_h("whole_table(count(*) < 9)"),
        on_h("acyclic(t, a)"),
        add_check("h", "a NOT IN (SELECT a FROM other)", "guard => true"),
        add_check("other", "a NOT IN (SELECT a FROM h)", "guard => true"),
        add_check("h", "per_batch(count(*) < 9)", "on_failure => 'quarantine_batch'"),
        assertion.to_owned(),
    ] {
        println!("{add}");
        let rows = "INSERT INTO h VALUES (1, 3), (11, 2)";
        start_afresh(&db);
        db.run(CONVERT);
        db.fails(&add).code("0A000").says("hypertable");
        db.run(rows);
        db.fails(&add).code("0A000").says("hypertable");

        start_afresh(&db);
        db.run(&add);
        let early = db.connect("owner");
        early.run(&format!("PREPARE write AS {rows}; BEGIN; EXECUTE write; ROLLBACK"));
        assert_eq!(status(&db), "t|NULL");
        db.run(CONVERT);
        assert!(status(&db).starts_with("f|h is a TimescaleDB hypertable"), "{}", status(&db));
        early.fails(rows).says("hypertable");
        early.fails("EXECUTE write").says("hypertable");
        db.fails(rows).says("hypertable");
        db.copy("COPY h FROM STDIN", "1\t3\n").unwrap_err().says("hypertable");
        assert_eq!(db.count("h"), 0);

        start_afresh(&db);
        db.run(&format!("{rows}; {add}"));
        // Only a check that judges the TRUNCATE at its end can stop a migration.
        match db.attempt(CONVERT) {
            Ok(_) => _ = db.fails("INSERT INTO h VALUES (2, 4)").says("hypertable"),
            Err(error) => _ = error.code_in(&["0A000", "55000"]),
        }
        assert_eq!(db.count("h"), 2);
    }
}

#[test]
fn checks_follow_ddl_and_come_back_from_a_dump() {
    let Some(db) = database() else { return };
    start_afresh(&db);
    db.run(&format!("{CONVERT}; {ROWS}"));
    db.add_with("h", "a > 0", "on_failure => 'quarantine'");
    db.run(
        "ALTER TABLE h RENAME a TO b; ALTER TABLE h ADD c int; ALTER TABLE h ALTER b TYPE bigint",
    );
    db.run("ALTER TABLE h RENAME TO g");
    let dump = run(&mut db.tool("pg_dump")).ok();
    let copy = db.cluster.bare_db("");
    copy.admin().run("CREATE EXTENSION timescaledb");
    copy.admin().run("SELECT timescaledb_pre_restore()");
    let restored = copy.psql("postgres", dump);
    assert!(!restored.stderr.contains("ERROR"), "{}", restored.stderr);
    copy.admin().run("SELECT timescaledb_post_restore()");
    for each in [db.connect("owner"), copy.connect("owner")] {
        each.run("INSERT INTO g VALUES (2, -1), (21, -1), (22, 1)");
        assert_eq!((each.count("g"), each.count("h_quarantine")), (3, 2));
        assert_eq!(each.value("SELECT problem FROM croft.checks"), ESCAPES);
    }
}

#[test]
fn a_table_that_only_has_the_name_of_its_catalog_is_not_read() {
    let db = Db::new("CREATE TABLE t (a int)");
    db.admin()
        .run("CREATE SCHEMA _timescaledb_catalog; CREATE TABLE _timescaledb_catalog.hypertable ()");
    db.add("t", "unique(a)");
    assert_eq!(status(&db), "t|NULL");
}

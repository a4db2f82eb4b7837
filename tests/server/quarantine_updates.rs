//! A bad update leaves the last good row, and a replay writes its repair over that.

use croft_tests::*;

const PLAIN: &str = "CREATE TABLE t (id int PRIMARY KEY, n int)";
const PARTITIONED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (n int, id int NOT NULL); ALTER TABLE t ATTACH PARTITION high DEFAULT";
const UPDATES: &str = "'quarantine', quarantine_updates => true";
const REPLAY: &str = "SELECT * FROM croft.replay('t', upsert => true)";

fn with_two_rows(table: &str, options: &str) -> Db {
    let db = Db::new(&format!("{table}; INSERT INTO t VALUES (1, 1), (2, 9)"));
    db.add_with("t", "n >= 0", options);
    db
}

fn rows(db: &Db) -> [String; 2] {
    ["t ORDER BY id", "t_quarantine ORDER BY croft_id"]
        .map(|from| db.rows(&format!("SELECT id, n FROM {from}")).join(" "))
}

#[test]
fn every_kind_of_update_keeps_the_old_row() {
    for table in [PLAIN, PARTITIONED] {
        let db = with_two_rows(table, UPDATES);
        for update in [
            "UPDATE t SET n = n - 5",
            "WITH u AS (UPDATE t SET n = n - 5 RETURNING id) TABLE u",
            "INSERT INTO t VALUES (1, 5), (2, 5) ON CONFLICT (id) DO UPDATE SET n = t.n - excluded.n",
            "INSERT INTO t VALUES (1, -4), (2, 4) ON CONFLICT (id) DO UPDATE SET n = excluded.n",
            "MERGE INTO t USING (VALUES (1), (2)) s (k) ON id = k
             WHEN MATCHED THEN UPDATE SET n = n - 5 WHEN NOT MATCHED THEN INSERT VALUES (k, 0)",
        ] {
            db.run("BEGIN");
            db.notice(update).starts("QUARANTINED").says("1 of 2 rows");
            assert_eq!(rows(&db), ["1|1 2|4", "1|-4"], "{update}");
            db.run("ROLLBACK; BEGIN; SET LOCAL croft_checks.quarantine = off");
            db.rejects(update);
            db.run("ROLLBACK");
        }
    }
}

#[test]
fn a_row_that_would_change_partition_is_not_lost() {
    let db = with_two_rows(PARTITIONED, UPDATES);
    db.notice("UPDATE t SET id = id + 10, n = n - 5");
    assert_eq!(rows(&db), ["1|1 12|4", "11|-4"]);
    db.notice(
        "MERGE INTO t USING (VALUES (1), (12), (3)) s (k) ON id = k
         WHEN MATCHED THEN UPDATE SET id = 17 - id, n = n - 2 WHEN NOT MATCHED THEN INSERT VALUES (k, -3)",
    );
    db.notice("UPDATE low SET n = -9 WHERE id = 1");
    assert_eq!(rows(&db)[0], "1|1 5|2");
    assert_eq!(db.count("t_quarantine"), 4);
}

#[test]
fn a_cascade_is_rejected() {
    for table in [PLAIN, PARTITIONED] {
        let db = with_two_rows(table, UPDATES);
        db.add_with("t", "not_null(n)", UPDATES);
        db.run(
            "CREATE TABLE p (n int PRIMARY KEY); INSERT INTO p VALUES (1), (9);
             ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES p ON UPDATE CASCADE ON DELETE SET NULL",
        );
        // Only the first of a statement's cascades fires BEFORE statement triggers.
        db.rejects("UPDATE p SET n = -n WHERE n = 1").by("check_n");
        db.rejects("DELETE FROM p WHERE n = 1").by("not_null_n");
        db.rejects("UPDATE p SET n = -n").by("check_n");
        db.rejects("DELETE FROM p").by("not_null_n");
        db.rejects("WITH u AS (UPDATE t SET n = 1 WHERE id = 1) UPDATE p SET n = -9 WHERE n = 9");
        assert_eq!(rows(&db), ["1|1 2|9", ""]);
    }
}

#[test]
fn it_is_an_option_of_each_check() {
    let db = with_two_rows(PLAIN, "'quarantine'");
    db.add_with("t", "n < 50", &format!("{UPDATES}, name => 'small', tolerance => 1"));
    db.rejects("UPDATE t SET n = -1").by("check_n");
    db.rejects("UPDATE t SET n = 50").by("small");
    db.run(r#"SELECT croft.alter_check('t', 'check_n', '{"quarantine_updates": true}')"#);
    db.run("SELECT croft.apply('t', croft.export('t'))");
    assert_eq!(db.count("croft.checks WHERE quarantine_updates AND problem IS NULL"), 2);
    db.notice("UPDATE t SET n = -1").says("2 of 2 rows");
}

#[test]
fn a_row_that_is_allowed_to_fail_can_still_be_updated() {
    let db = Db::new(&format!("{PLAIN}; INSERT INTO t VALUES (1, -1)"));
    db.add_with("t", "n >= 0", &format!("{UPDATES}, allow_existing => true"));
    db.quiet("UPDATE t SET id = 2");
    db.notice("UPDATE t SET n = -2");
    assert_eq!(rows(&db), ["2|-1", "2|-2"]);
}

#[test]
fn a_version_that_row_security_forbids_is_refused() {
    let db = with_two_rows(PLAIN, UPDATES);
    db.run(
        "GRANT SELECT, UPDATE ON t TO writer; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY reads ON t FOR SELECT USING (true); CREATE POLICY own ON t FOR UPDATE USING (id = 1)",
    );
    let writer = db.connect("writer");
    writer.fails("UPDATE t SET id = 2, n = -1").code("42501");
    writer.notice("UPDATE t SET n = -1").starts("QUARANTINED");
}

#[test]
fn a_replay_writes_versions_over_their_rows_in_order() {
    let keyed = "CREATE TABLE t (id int, n int); SELECT croft.set_key('t', '{id}')";
    for table in [PLAIN, PARTITIONED, keyed] {
        let db = with_two_rows(table, "'quarantine'");
        db.run(
            "ALTER TABLE t ADD CONSTRAINT small CHECK (n < 50);
             INSERT INTO t VALUES (1, -2), (2, -7), (13, -3), (1, -4), (13, -5), (1, -60);
             UPDATE t_quarantine SET n = -n WHERE id <> 2",
        );
        assert_eq!(db.value(REPLAY), "4|2");
        assert_eq!(rows(&db), ["1|4 2|9 13|5", "2|-7 1|60"]);
        let reasons = db.rows("SELECT croft_checks FROM t_quarantine ORDER BY croft_id");
        assert_eq!(reasons, ["{check_n}", "{small}"]);
    }
    with_two_rows("CREATE TABLE t (id int, n int)", UPDATES).fails(REPLAY).code("55000");
}

#[test]
fn a_replay_minds_identity_and_generated_columns() {
    let db = Db::new(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int,
                         twice int GENERATED ALWAYS AS (n * 2) STORED);
         INSERT INTO t (n) VALUES (1), (2)",
    );
    db.add_with("t", "twice >= 0", UPDATES);
    db.run("UPDATE t SET n = -1; UPDATE t_quarantine SET n = 7 WHERE id = 1");
    assert_eq!(db.value(REPLAY), "1|1");
    assert_eq!(rows(&db), ["1|7 2|2", "2|-1"]);
}

#[test]
fn deleting_a_row_whose_replacement_is_quarantined_warns() {
    let keyed = "CREATE TABLE t (id int, n int); SELECT croft.set_key('t', '{id}')";
    for table in [PLAIN, PARTITIONED, keyed] {
        let db = with_two_rows(table, "'quarantine'");
        db.run("BEGIN; DELETE FROM t");
        let reply = db.run("INSERT INTO t VALUES (1, -1), (2, -2), (2, 2), (3, -3)");
        assert_eq!(reply.notices.len(), 2);
        reply.notices[1].code("01000").is(
            "t has lost rows: this transaction deleted 1 row, and its replacement was quarantined: (id=1)",
        );
        db.run("COMMIT; BEGIN; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s");
        db.notice("INSERT INTO t VALUES (1, -1), (2, -2)").starts("QUARANTINED");
        db.add_with("t", "row_count(max => 1)", "'quarantine_batch'");
        db.run("DELETE FROM t").notices.iter().for_each(|it| _ = it.omits("lost"));
        db.run("INSERT INTO t VALUES (1, 1), (2, 2)").notices[1].says("(id=2)");
    }
}

#[test]
fn a_row_that_a_views_check_option_forbids_is_refused() {
    for table in [PLAIN, PARTITIONED] {
        for condition in ["id < 20", "id IN (SELECT generate_series(1, 19))", "twice < 40"] {
            let db = with_two_rows(table, UPDATES);
            db.run(&format!(
                "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) STORED;
                 CREATE VIEW inside AS SELECT id, n FROM t WHERE {condition} WITH CHECK OPTION;
                 CREATE VIEW above AS TABLE inside; GRANT ALL ON inside, above TO writer"
            ));
            let writer = db.connect("writer");
            for view in ["inside", "above"] {
                for write in [
                    format!("INSERT INTO {view} VALUES (3, -1), (50, -1)"),
                    format!("WITH i AS (INSERT INTO {view} VALUES (50, -1)) SELECT"),
                    format!("UPDATE {view} SET id = 50, n = -1 WHERE id = 1"),
                    format!("INSERT INTO {view} VALUES (50, -1) ON CONFLICT DO NOTHING"),
                    format!(
                        "INSERT INTO {view} VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET id = 50, n = -1"
                    ),
                ] {
                    writer.fails(&write).code("44000").says("inside");
                }
            }
            writer.notice("INSERT INTO inside VALUES (3, -3), (15, -15), (16, 16)");
            writer.notice("UPDATE above SET n = -1 WHERE id = 1");
            assert_eq!(rows(&db), ["1|1 2|9 16|16", "3|-3 15|-15 1|-1"]);
        }
    }
}

#[test]
fn a_check_option_does_not_compute_generated_columns_that_it_does_not_read() {
    let db = with_two_rows(PLAIN, UPDATES);
    db.run(
        "ALTER TABLE t ADD root float GENERATED ALWAYS AS (sqrt(n)) STORED;
         CREATE VIEW inside AS SELECT id, n FROM t WHERE id < 20 WITH CHECK OPTION",
    );
    db.notice("INSERT INTO inside VALUES (3, -3)").starts("QUARANTINED");
}

fn reasons(db: &Db) -> Vec<String> {
    db.rows("SELECT id, croft_checks FROM t_quarantine ORDER BY croft_id")
}

#[test]
fn a_replays_updates_and_inserts_are_one_batch() {
    for table in [PLAIN, PARTITIONED] {
        let db = with_two_rows(table, "'quarantine'");
        db.add_with("t", "batch_unique(n)", "'quarantine', name => 'once'");
        db.run(
            "INSERT INTO t VALUES (13, -5), (1, -5), (2, -6), (14, -6), (15, -6), (16, -7);
             UPDATE t_quarantine SET n = -n",
        );
        assert_eq!(db.value(REPLAY), "3|3");
        assert_eq!(rows(&db)[0], "1|1 2|6 13|5 16|7");
        assert_eq!(reasons(&db), ["1|{once}", "14|{once}", "15|{once}"]);
    }
}

#[test]
fn of_replayed_versions_that_fail_only_together_the_first_goes_in() {
    for table in [PLAIN, PARTITIONED] {
        let db = with_two_rows(table, UPDATES);
        let rule = "n + (SELECT sum(n) FROM t x WHERE x.id <> t.id) < 20";
        db.add_with("t", rule, "'quarantine', name => 'total'");
        db.run("UPDATE t SET n = -1; UPDATE t_quarantine SET n = 10");
        assert_eq!(db.value(REPLAY), "1|1");
        assert_eq!(rows(&db)[0], "1|10 2|9");
        assert_eq!(reasons(&db), ["2|{total}"]);
    }
}

#[test]
fn a_replay_judges_a_version_as_triggers_leave_it() {
    for (table, options) in [(PLAIN, "'quarantine'"), (PLAIN, UPDATES), (PARTITIONED, UPDATES)] {
        let db = with_two_rows(table, options);
        db.run("INSERT INTO t VALUES (13, 13), (14, 14), (15, 15), (16, 16), (17, 17)");
        db.add_with("t", "unique(n)", "'quarantine', name => 'once'");
        db.add_with("t", "100 / (n - 30) < 200", "'quarantine', name => 'raises'");
        db.run(
            "ALTER TABLE t ADD CONSTRAINT small CHECK (n < 50);
             INSERT INTO t VALUES (1, -1), (2, -4), (13, -62), (14, -10), (15, -11), (16, -32), (3, -3);
             UPDATE t_quarantine SET n = -n WHERE id <> 3;
             CREATE FUNCTION lower() RETURNS trigger LANGUAGE plpgsql
             AS $$BEGIN NEW.n := NEW.n - CASE NEW.id WHEN 14 THEN 3 WHEN 15 THEN 4 ELSE 2 END; RETURN NEW; END$$;
             CREATE TRIGGER lower BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION lower()",
        );
        assert_eq!(db.value(REPLAY), "2|5");
        assert_eq!(rows(&db)[0], "1|1 2|2 13|13 14|7 15|15 16|16 17|17");
        assert_eq!(
            reasons(&db),
            ["1|{check_n}", "13|{small}", "15|{once}", "16|{raises}", "3|{check_n}"]
        );
        assert_eq!(db.rows("SELECT id FROM t_quarantine WHERE croft_error IS NOT NULL"), ["16"]);
    }
}

#[test]
fn a_trigger_that_changes_nothing_changes_no_replay() {
    let touch =
        "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RETURN NEW; END$$;
                 CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch()";
    let audit = "CREATE TABLE log (n int); SELECT croft.add_check('log', 'n > 0');
                 CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql
                 AS $$BEGIN INSERT INTO log VALUES (NEW.n); RETURN NEW; END$$;
                 CREATE TRIGGER log AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION log()";
    let once = "SELECT croft.add_check('t', 'unique(tag)', 'quarantine', name => 'once')";
    for (setup, tags, outcome, left) in [
        (audit, "tag", "1|1", &["1|{check_n}"][..]),
        ("ALTER TABLE t ADD UNIQUE (tag)", "9", "1|1", &["1|{check_n}"]),
        (once, "CASE id WHEN 1 THEN 9 ELSE 1 END", "0|2", &["1|{check_n}", "2|{once}"]),
    ] {
        for trigger in ["", touch] {
            let db = Db::new(
                "CREATE TABLE t (id int PRIMARY KEY, n int, tag int); INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)",
            );
            db.add_with("t", "n > 0", UPDATES);
            db.run(&format!("{setup}; UPDATE t SET n = -1, tag = {tags}"));
            db.run(&format!("UPDATE t_quarantine SET n = 5 WHERE id = 2; {trigger}"));
            assert_eq!(db.value(REPLAY), outcome, "{setup} {trigger}");
            assert_eq!(reasons(&db), left, "{setup} {trigger}");
        }
    }
}

//! Taking out rows that have just arrived is no delete to the rules on changes. Nothing else is excused.

use croft_tests::*;

const SMALL_BATCH: &str = "INSERT INTO t (id) VALUES (3)";

fn append_only(table: &str) -> Db {
    let db = Db::new(&format!("{table}; INSERT INTO t (id) VALUES (1), (2)"));
    db.add("t", "append_only()");
    db.add_with("t", "row_count(min => 2)", "'quarantine_batch'");
    db
}

fn counts(db: &Db) -> String {
    format!("{} {}", db.count("t"), db.count("t_quarantine"))
}

#[test]
fn a_batch_leaves_an_append_only_table() {
    for table in [
        "CREATE TABLE t (id int)",
        "CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t ON DELETE CASCADE)",
        "CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t ON DELETE SET NULL)",
    ] {
        let db = append_only(table);
        db.notice(SMALL_BATCH).starts("QUARANTINED");
        assert_eq!(counts(&db), "2 1");
        db.rejects(&format!("{SMALL_BATCH}; DELETE FROM t WHERE id = 1")).by("append_only");
    }
}

#[test]
fn a_batch_leaves_an_append_only_partition() {
    let db = append_only(
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE a PARTITION OF t FOR VALUES IN (1, 2, 3)",
    );
    db.notice("INSERT INTO a VALUES (3)").starts("QUARANTINED");
    db.run("CREATE TABLE b AS SELECT 4 AS id");
    db.notice("ALTER TABLE t ATTACH PARTITION b DEFAULT").starts("QUARANTINED");
    assert_eq!(counts(&db), "2 2");
}

#[test]
fn no_other_delete_is_excused_meanwhile() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t ON DELETE CASCADE);
        CREATE FUNCTION purge() RETURNS void LANGUAGE plpgsql AS $$BEGIN
            IF current_setting('my.purged', true) IS DISTINCT FROM 'yes' THEN
                SET LOCAL my.purged = 'yes'; DELETE FROM t WHERE id = 1;
            END IF; END$$;
        CREATE FUNCTION purging() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM purge(); RETURN OLD; END$$;
        CREATE FUNCTION adopting() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            IF OLD.id = 3 THEN INSERT INTO t VALUES (8, 3), (9, 3); END IF; RETURN OLD; END$$";
    for meddler in [
        "CREATE TRIGGER a BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION purging()",
        "CREATE TRIGGER a BEFORE DELETE ON t EXECUTE FUNCTION purging()",
        "CREATE TRIGGER a AFTER DELETE ON t EXECUTE FUNCTION purging()",
        "CREATE TRIGGER z AFTER DELETE ON t EXECUTE FUNCTION purging()",
        "CREATE TRIGGER a BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION adopting()",
        "CREATE RULE a AS ON DELETE TO t DO ALSO SELECT purge()",
    ] {
        let db = append_only(table);
        db.run(meddler);
        db.rejects(SMALL_BATCH).mentions("could not be quarantined");
        assert_eq!(counts(&db), "2 0", "{meddler}");
    }
}

#[test]
fn a_new_tables_rows_can_leave_it() {
    for (rule, on_failure, left) in
        [("id > 0", "quarantine", "1 1"), ("row_count(min => 3)", "quarantine_batch", "0 2")]
    {
        let create = "CREATE TABLE t AS SELECT * FROM (VALUES (1), (-1)) v (id)";
        let spec = format!(
            r#"{{"checks": ["append_only()", {{"rule": "{rule}", "on_failure": "{on_failure}"}}]}}"#
        );
        let db = Db::new(create);
        db.run(&format!("SELECT croft.apply('t', '{spec}', as_load => true)"));
        assert_eq!(counts(&db), left);
        db.run("SELECT croft.pin('t'); TRUNCATE t_quarantine; DROP TABLE t");
        db.run(create);
        assert_eq!(counts(&db), left);
    }
}

#[test]
fn as_load_cannot_take_rows_that_a_rule_has_been_guarding() {
    let db = Db::new("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (-1)");
    db.add("t", "append_only()");
    let spec = r#"{"checks": ["append_only()", {"rule": "id > 0", "on_failure": "quarantine"}]}"#;
    let clean = add_check("t", "id > 0", "'quarantine', as_load => true");
    for call in [
        clean.clone(),
        add_check("t", "row_count(min => 3)", "'quarantine_batch', as_load => true"),
        format!("SELECT croft.apply('t', '{spec}', as_load => true)"),
    ] {
        db.rejects(&call).mentions("append_only()");
    }
    assert_eq!(db.count("t"), 2);
    db.run(&format!("SELECT croft.disable_check('t', 'append_only'); {clean}"));
    assert_eq!(counts(&db), "1 1");
}

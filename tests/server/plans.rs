//! `croft.plan`, specs in YAML, and default names that are taken.

use croft_tests::*;
use serde_json::json;

const TABLE: &str = "CREATE TABLE t (id int, a int); GRANT SELECT ON t TO reader";

fn checked() -> Db {
    let db = Db::new(TABLE);
    let spec = json!({"checks": ["a > 0", "id > 0", "not_null(a)"], "warnings": ["id < a"]});
    db.run(&format!("SELECT croft.apply('t', '{spec}')"));
    db
}

fn next_spec() -> String {
    json!({"checks": ["a > 0", "a < 9", {"rule": "id > 0", "message": "m"}, "id < a",
                      "row_count(max => 5)", {"rule": "unique(id)", "not_valid": true}]})
    .to_string()
}

#[test]
fn a_plan_says_what_apply_then_does() {
    let (db, spec) = (checked(), next_spec());
    let planned = db.rows(&format!("SELECT name, rule, action FROM croft.plan('t', '{spec}')"));
    assert_eq!(
        db.rows(&format!("SELECT action, changes, scans::text, lock FROM croft.plan('t', '{spec}')")),
        db.rows(
            r#"VALUES ('kept', NULL, 'false', 'SHARE UPDATE EXCLUSIVE'),
               ('added', NULL, 'true', 'SHARE ROW EXCLUSIVE'),
               ('changed', '{"message": {"new": "m", "old": null}}', 'false', 'SHARE ROW EXCLUSIVE'),
               ('changed', '{"on_failure": {"new": null, "old": "warn"}}', 'true', 'SHARE ROW EXCLUSIVE'),
               ('added', NULL, 'false', 'SHARE ROW EXCLUSIVE'),
               ('added', NULL, 'true', 'SHARE ROW EXCLUSIVE'),
               ('dropped', NULL, 'false', 'ACCESS EXCLUSIVE')"#
        )
    );
    assert_eq!(db.count(&format!("croft.plan('t', '{spec}', false) WHERE action = 'dropped'")), 0);
    assert_eq!(planned, db.rows(&format!("SELECT * FROM croft.apply('t', '{spec}')")));
}

#[test]
fn a_reader_plans_and_exports_without_reading_rows_or_blocking_writers() {
    let (db, spec) = (checked(), next_spec());
    let (reader, plan) = (db.connect("reader"), format!("SELECT * FROM croft.plan('t', '{spec}')"));
    reader.run("BEGIN READ ONLY");
    assert_eq!(reader.rows(&plan), db.rows(&plan));
    assert_eq!(reader.value("SELECT croft.export('t')"), db.value("SELECT croft.export('t')"));
    assert_eq!(
        db.count("pg_locks WHERE relation = 't'::regclass AND mode <> 'AccessShareLock'"),
        0
    );
    assert_eq!(reader.value("SELECT pg_stat_get_xact_numscans('t'::regclass)"), "0");
    for call in [plan.as_str(), "SELECT croft.export('t')"] {
        db.connect("stranger").fails(call).code("42501");
    }
}

#[test]
fn a_readers_rule_is_not_run_as_the_owner() {
    let db = checked();
    db.run(
        "CREATE FUNCTION who() RETURNS int IMMUTABLE LANGUAGE plpgsql
         AS $$BEGIN RAISE 'run by %', current_user; END$$",
    );
    let plan = r#"SELECT croft.plan('t', '{"checks": ["a > who()"]}')"#;
    db.connect("reader").fails(plan).says("run by reader");
}

fn import(yaml: &str) -> String {
    format!("SELECT action FROM croft.import('t', $y${yaml}$y$, 'croft')")
}

#[test]
fn yaml_gives_the_same_checks_as_json() {
    let db = Db::new(TABLE);
    let spec = json!({"key": "id", "checks": [
        {"rule": "a > 0", "name": "7", "tolerance": 2, "tolerance_rate": 0.1, "deferred": true}]});
    db.run(&format!("SELECT croft.apply('t', '{spec}')"));
    let yaml = "{key: id, checks: [{rule: a > 0, name: '7', tolerance: 2, tolerance_rate: 0.1, deferred: true}]}";
    for document in [
        yaml.to_owned(),
        format!("tables:\n  2024: {{}}\n  t: {yaml}"),
        format!("tables:\n  t: {{}}\n  public.t: {yaml}"),
    ] {
        assert_eq!(db.rows(&import(&document)), ["kept"; 3]);
    }
    for (document, said) in [
        ("", "must be an object"),
        ("tables: {u: {}}", "no entry named"),
        ("tables: {t: }", "must be an object"),
        ("tables: [t]", "must be an object"),
        ("{tables: {t: {}}, key: id}", "beside"),
        ("cheks: []", "did you mean"),
        ("checks: [b > 0]", "does not exist"),
    ] {
        db.fails(&import(document)).code("42P17").says(said);
    }
    assert_eq!(db.count("croft.checks"), 3);
}

#[test]
fn a_default_name_that_gets_a_suffix_is_announced() {
    let db = Db::new(TABLE);
    db.quiet(&add_check("t", "a > 0", ""));
    db.notice(&add_check("t", "a < 9", "")).says("\"check_a1\", since \"check_a\" is taken");
    db.quiet(&add_check("t", "a < 9", ""));
    db.quiet(&add_check("t", "a <> 5", "name => 'check_a2'"));
}

#[test]
fn a_plan_shows_a_change_of_pin() {
    let db = Db::new(TABLE);
    let plan = |spec: &str| {
        db.rows(&format!(
            "SELECT name IS NULL, rule, action, changes, scans, lock FROM croft.plan('t', '{spec}')"
        ))
    };
    for (new, lock) in [(true, "SHARE ROW EXCLUSIVE"), (false, "ACCESS EXCLUSIVE")] {
        let (spec, old) = (json!({"pinned": new}).to_string(), !new);
        let changes = format!(r#"{{"pinned": {{"new": {new}, "old": {old}}}}}"#);
        assert_eq!(plan(&spec), [format!("t|pinned|changed|{changes}|f|{lock}")]);
        db.run(&format!("SELECT croft.apply('t', '{spec}')"));
        assert!(plan(&spec).is_empty() && plan("{}").is_empty());
    }
}

/// Each check in turn is edited into each other.
#[test]
fn a_plan_gives_the_lock_that_an_edit_then_takes() {
    let (sums, own) =
        ("per_group(id, sum(a) > 0)", "NOT EXISTS (SELECT FROM t x WHERE x.id = t.a)");
    let checks = [
        json!({"rule": "a > 0"}),
        json!({"rule": "a > 0", "on_failure": "quarantine"}),
        json!({"rule": "row_count(max => 5)", "on_failure": "quarantine_batch"}),
        json!({"rule": sums}),
        json!({"rule": sums, "on_failure": "warn"}),
        json!({"rule": "per_group(id, max(a) > 0)"}),
        json!({"rule": own}),
        json!({"rule": own, "guard": true}),
        json!({"rule": "unique(id)"}),
        json!({"rule": "unique(id)", "filter": "a > 0"}),
        json!({"rule": "unique(a)"}),
        json!({"rule": "append_only()"}),
    ];
    let specs = checks.map(|mut check| {
        check["name"] = json!("n");
        json!({"checks": [check]}).to_string()
    });
    let partitioned = "CREATE TABLE t (id int, a int) PARTITION BY LIST (id);
                       CREATE TABLE part PARTITION OF t DEFAULT; GRANT SELECT ON t TO reader";
    let taken = "SELECT CASE WHEN bool_or(mode = 'AccessExclusiveLock') THEN 'ACCESS EXCLUSIVE'
                             WHEN bool_or(mode = 'ShareRowExclusiveLock') THEN 'SHARE ROW EXCLUSIVE'
                             ELSE 'SHARE UPDATE EXCLUSIVE' END
                 FROM pg_locks WHERE pid = pg_backend_pid() AND relation IN ('t'::regclass, to_regclass('part'))";
    for table in [TABLE, partitioned] {
        let db = Db::new(table);
        let reader = db.connect("reader");
        for old in &specs {
            db.run(&format!("SELECT croft.apply('t', '{{}}'); SELECT croft.apply('t', '{old}')"));
            for new in &specs {
                let plan = format!("SELECT lock FROM croft.plan('t', '{new}')");
                let planned = db.value(&plan);
                assert_eq!(reader.value(&plan), planned, "{old} to {new}");
                db.run(&format!("BEGIN; SELECT croft.apply('t', '{new}')"));
                assert_eq!(planned, db.value(taken), "{old} to {new} on {table}");
                db.run("ROLLBACK");
            }
        }
    }
}

#[test]
fn an_edit_to_a_rule_without_totals_drops_their_trigger() {
    let db = Db::new(TABLE);
    let triggers = || db.count("pg_trigger WHERE tgname = 'croft_checks_totals'");
    db.add_with("t", "per_group(id, sum(a) > 0)", "name => 'n'");
    assert_eq!(triggers(), 1);
    db.run(r#"SELECT croft.apply('t', '{"checks": [{"name": "n", "rule": "append_only()"}]}')"#);
    assert_eq!(triggers(), 0);
}

//! What a failure says: errors, warnings and their JSON form.

use croft_tests::*;

fn open_issues() -> Db {
    let db = Db::new(
        "CREATE TABLE open_issues (id int PRIMARY KEY, title text, author text, url text, votes int)",
    );
    for rule in ["not_null(author)", "length(title) > 0", "unique(url)", "votes >= 0"] {
        db.add("open_issues", rule);
    }
    db
}

const BAD_LOAD: &str = "
    INSERT INTO open_issues
    SELECT g, 'Typo', CASE WHEN g NOT IN (2291, 2307, 2350) THEN 'ann' END, 'u' || greatest(g, 2), 4210 - g
    FROM generate_series(1, 4211) g";

#[test]
fn one_error_reports_every_failing_check() {
    let db = open_issues();
    let error = db.rejects(BAD_LOAD);
    error
        .is("CHECK_FAILED on open_issues: not_null(author): 3 of 4,211 rows")
        .code("23502")
        .on("public", "open_issues")
        .by("not_null_author")
        .hint_is("Correct these rows at their source, then write them again.");
    let lines: Vec<_> = error.detail.lines().collect();
    assert_eq!(lines.len(), 6, "{error:?}");
    for (line, id) in lines.iter().zip([2291, 2307, 2350]) {
        assert!(line.starts_with(&format!("  id={id}  ")), "{line}");
        assert!(line.contains("  author=NULL") && line.contains("  title=\"Typo\""), "{line}");
    }
    assert_eq!(
        lines[3..],
        [
            "also failing: unique(url): 1 value appears more than once (2 rows)",
            "also failing: votes >= 0: 1 of 4,211 rows",
            "Nothing was written.",
        ]
    );
}

#[test]
fn the_first_check_added_sets_the_sqlstate() {
    let rules = [
        ("unique(a)", "23505"),
        ("not_null(b)", "23502"),
        ("a > 0", "23514"),
        ("a IN (SELECT 1)", "23514"),
    ];
    for first in 0..rules.len() {
        let db = Db::new("CREATE TABLE t (a int, b int)");
        let mut order = rules;
        order.rotate_left(first);
        // The names run against the order of adding, as triggers fire by name.
        for ((rule, _), name) in order.iter().zip(["z", "y", "x", "w"]) {
            db.add_with("t", rule, &format!("name => '{name}'"));
        }
        let error = db.connect("owner").rejects("INSERT INTO t VALUES (0), (0)");
        error.code(order[0].1).by("z").says(order[0].0);
        let others: Vec<_> = error
            .detail
            .lines()
            .filter_map(|line| line.strip_prefix("also failing: ")?.split(':').next())
            .collect();
        assert_eq!(others, order[1..].iter().map(|(rule, _)| *rule).collect::<Vec<_>>());
    }
}

#[test]
fn the_keys_checks_come_first() {
    let db = Db::new("CREATE TABLE t (id int, a int)");
    db.add("t", "a > 0");
    db.run("SELECT croft.set_key('t', '{id}')");
    db.rejects("INSERT INTO t VALUES (1, 0), (1, 1)")
        .code("23505")
        .detail_has("also failing: a > 0");
    db.rejects("INSERT INTO t VALUES (NULL, 0)").code("23502").detail_has("also failing: a > 0");
}

#[test]
fn the_fields_hold_plain_names_for_an_error_handler() {
    let db = Db::new(
        r#"CREATE SCHEMA "My Shop"; CREATE TABLE "My Shop"."Orders" (a int);
           CREATE FUNCTION caught() RETURNS text LANGUAGE plpgsql AS $$
           DECLARE s text; t text; c text;
           BEGIN
               INSERT INTO "My Shop"."Orders" VALUES (0);
           EXCEPTION WHEN check_violation THEN
               GET STACKED DIAGNOSTICS s = SCHEMA_NAME, t = TABLE_NAME, c = CONSTRAINT_NAME;
               RETURN concat_ws('/', s, t, c);
           END$$"#,
    );
    db.add_with(r#""My Shop"."Orders""#, "a > 0", "name => 'A Floor'");
    db.rejects(r#"INSERT INTO "My Shop"."Orders" VALUES (0)"#)
        .on("My Shop", "Orders")
        .says("Orders");
    assert_eq!(db.value("SELECT caught()"), "My Shop/Orders/A Floor");
}

#[test]
fn the_owners_message_is_the_hint() {
    let db = Db::new("CREATE TABLE t (a int, s text)");
    let message = "100% of %s orders — it's \"policy\" \\ %n";
    db.add_with("t", "s NOT LIKE '%s%n'", &format!("message => {}", lit(message)));
    db.add_with("t", "a > 0", "on_failure => 'warn', message => 'Ask finance.'");
    db.rejects("INSERT INTO t VALUES (1, '%s%n')")
        .hint_is(message)
        .says("'%s%n'")
        .detail_has("%s%n");
    db.notice("INSERT INTO t VALUES (0)").hint_is("Ask finance.");
}

fn with_warnings() -> Db {
    let db = Db::new("CREATE TABLE t (id int PRIMARY KEY, a int, b int)");
    db.add_with("t", "a > 0", "on_failure => 'warn'");
    db.add_with("t", "not_null(b)", "on_failure => 'warn'");
    db
}

#[test]
fn a_warning_is_one_notice_for_each_check_and_statement() {
    let db = with_warnings();
    let reply =
        db.run("INSERT INTO t SELECT g, g - 1500, nullif(g, 7) FROM generate_series(1, 2000) g");
    let [first, second] = &reply.notices[..] else { panic!("{:?}", reply.notices) };
    assert_eq!(first.severity, "NOTICE");
    first
        .code("01000")
        .is("CHECK_FAILED (warning) on t: a > 0: 1,500 of 2,000 rows")
        .on("public", "t")
        .by("check_a")
        .omits("Nothing was written");
    second
        .code("01000")
        .is("CHECK_FAILED (warning) on t: not_null(b): 1 of 2,000 rows")
        .detail_has("id=7  ");
    assert_eq!((reply.affected, db.count("t")), (2000, 2000));
    db.quiet("INSERT INTO t VALUES (0, 1, 1)");
}

#[test]
fn an_upsert_is_reported_as_one_statement() {
    let db = with_warnings();
    db.run("INSERT INTO t VALUES (1, 1, 1)");
    db.notice("INSERT INTO t VALUES (1, 0, 1), (2, 0, 1), (3, 1, 1) ON CONFLICT (id) DO UPDATE SET a = excluded.a")
        .says("2 of 3 rows");
}

#[test]
fn a_rejected_statement_sends_no_warning() {
    let db = with_warnings();
    db.add("t", "id < 9");
    let error = db.rejects("INSERT INTO t VALUES (9, 0, NULL)");
    error.by("check_id").omits("also failing");
    assert!(error.notices.is_empty(), "{:?}", error.notices);
    db.quiet("INSERT INTO t VALUES (1, 1, 1)");
}

#[test]
fn message_level_reaches_clients_that_hide_notices() {
    let db = with_warnings();
    db.run("SET client_min_messages = warning");
    db.quiet("INSERT INTO t VALUES (1, 0, 1)");
    db.run("SET croft_checks.message_level = 'warning'");
    let warning = db.notice("INSERT INTO t VALUES (2, 0, 1)");
    assert_eq!(warning.code("01000").severity, "WARNING");
}

#[test]
fn settings_have_their_defaults_and_refuse_nonsense() {
    let db = with_warnings();
    assert_eq!(db.value("SHOW croft_checks.sample_rows"), "20");
    for setting in ["sample_rows = -1", "error_format = 'xml'", "message_level = 'error'"] {
        db.fails(&format!("SET croft_checks.{setting}")).code("22023");
    }
}

#[test]
fn a_setting_made_before_the_library_loads_is_honoured() {
    let db = open_issues();
    let other = db.connect("owner");
    other.run("SET croft_checks.error_format = 'json'");
    assert_eq!(other.rejects(BAD_LOAD).json()["failing"], 3);
}

const JSON: &str = "SET croft_checks.error_format = 'json'";

#[track_caller]
fn assert_has(object: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&object[key], value, "{key} in {object:#}");
    }
}

#[test]
fn the_json_detail_holds_every_verdict() {
    let db = open_issues();
    db.add_with("open_issues", "votes > 5", "on_failure => 'warn'");
    db.add("open_issues", "min_rows(1)");
    db.run(JSON);
    let error = db.rejects(BAD_LOAD);
    error.code("23502").is("CHECK_FAILED on open_issues: not_null(author): 3 of 4,211 rows");
    let detail = error.json();
    assert_has(
        &detail,
        json!({
            "code": "CHECK_FAILED", "severity": "error", "name": "not_null_author",
            "check": "not_null(author)", "failing": 3, "checked": 4211, "scope": "batch",
            "results": [
                {"name": "not_null_author", "check": "not_null(author)", "ok": false, "failing": 3,
                 "message": null, "columns": ["author"]},
                {"name": "check_title", "check": "length(title) > 0", "ok": true, "failing": 0,
                 "message": null, "columns": ["title"]},
                {"name": "unique_url", "check": "unique(url)", "ok": false, "failing": 2,
                 "message": null, "columns": ["url"]},
                {"name": "check_votes", "check": "votes >= 0", "ok": false, "failing": 1,
                 "message": null, "columns": ["votes"]},
            ],
        }),
    );
    assert!(detail["table"].as_str().unwrap().ends_with("open_issues"));
    assert_eq!(detail["sample"].as_array().unwrap().len(), 3);
    assert_has(&detail["sample"][0], json!({"id": 2291, "title": "Typo"}));
    assert_eq!(detail["sample"][0].get("author"), Some(&Value::Null));
}

#[test]
fn a_warning_has_a_json_detail_too() {
    let db = with_warnings();
    db.run(JSON);
    assert_has(
        &db.notice("INSERT INTO t VALUES (1, 0, 1), (2, 1, 1)").json(),
        json!({"severity": "warning", "name": "check_a", "failing": 1, "checked": 2, "scope": "batch"}),
    );
}

#[test]
fn failing_and_scope_follow_the_kind_of_rule() {
    let db = Db::new(&format!("CREATE TABLE t AS SELECT generate_series(1, 10) AS a; {JSON}"));
    let existing_rows = db.rejects(&add_check("t", "a > 4", "")).json();
    assert_has(&existing_rows, json!({"failing": 4, "checked": 10, "scope": "table"}));
    db.add("t", "unique(a)");
    db.add("t", "min_rows(8)");
    let duplicates = db.rejects("INSERT INTO t VALUES (1), (1), (2), (11)").json();
    assert_has(&duplicates, json!({"failing": 5}));
    let shortfall = db.rejects("DELETE FROM t WHERE a > 3").json();
    assert_has(&shortfall, json!({"failing": 5, "checked": 3, "scope": "table"}));
}

#[test]
fn reporting_does_not_scan_the_table() {
    let db = Db::new("CREATE TABLE t AS SELECT generate_series(1, 50000) AS a");
    db.add("t", "unique(a)");
    db.add("t", "a > 0");
    db.run("ANALYZE t");
    let other = db.connect("owner");
    other.run(&format!("{JSON}; BEGIN; SAVEPOINT s"));
    other.rejects("INSERT INTO t VALUES (1), (0)").code("23505");
    other.run("ROLLBACK TO s");
    let read = other.value(
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 't'",
    );
    assert!(read.parse::<u64>().unwrap() < 100, "{read} rows were read");
}

#[test]
fn a_form_can_mark_every_field_at_once() {
    let db = Db::new("CREATE TABLE t (email text, starts int, ends int, gone bool)");
    db.add_with("t", "email LIKE '%@%'", "filter => 'NOT gone', message => 'Give an address.'");
    db.add_with("t", "ends > starts AND ends < 9", "message => 'End later.'");
    db.run(JSON);
    let error = db.rejects("INSERT INTO t VALUES ('x', 2, 1, false)");
    assert_eq!(error.column, "email");
    let results = &error.json()["results"];
    assert_has(&results[0], json!({"message": "Give an address.", "columns": ["email"]}));
    assert_has(&results[1], json!({"message": "End later.", "columns": ["ends", "starts"]}));
    assert_eq!(db.rejects("INSERT INTO t VALUES ('a@b', 2, 1, false)").column, "");
}

#[test]
fn the_detail_gives_only_a_name_that_the_owner_chose() {
    let db = Db::new("CREATE TABLE t (a1 int)");
    db.add("t", "a1 <> 1");
    assert_eq!(db.add("t", "a1 <> 2"), "check_a11");
    db.add_with("t", "a1 <> 3", "name => 'not three'");
    let detail = |value: u8| db.rejects(&format!("INSERT INTO t VALUES ({value})")).detail;
    assert_eq!(detail(1), "  a1=1\nNothing was written.");
    assert_eq!(detail(2), "  a1=2\nNothing was written.");
    assert_eq!(detail(3), "  a1=3\ncheck: not three\nNothing was written.");
}

#[test]
fn a_default_name_stays_one_until_the_owner_changes_it() {
    let db = Db::new("CREATE TABLE t (a int, b int)");
    db.add("t", "a > 0");
    db.run(r#"SELECT croft.alter_check('t', 'check_a', '{"rule": "b > 0"}')"#);
    db.rejects("INSERT INTO t VALUES (0, 0)").omits("check: ");
    db.run(r#"SELECT croft.alter_check('t', 'check_a', '{"name": "positive"}')"#);
    db.run("ALTER TABLE t RENAME b TO c");
    db.rejects("INSERT INTO t VALUES (0, 0)").detail_has("check: positive");
}

#[test]
fn not_null_marks_only_the_columns_that_were_null() {
    for options in ["message => 'Required.'", "events => 'insert'"] {
        let db = Db::new("CREATE TABLE t (a int, b int, c int)");
        db.add_with("t", "not_null(a, b, c)", options);
        db.run(JSON);
        for sample_rows in [0, 3] {
            db.run(&format!("SET croft_checks.sample_rows = {sample_rows}"));
            let error = db.rejects("INSERT INTO t VALUES (1, NULL, 1)");
            assert_eq!(error.column, "b");
            assert_eq!(error.json()["results"][0]["columns"], json!(["b"]));
            let error = db.rejects(
                "INSERT INTO t SELECT NULL, 1, nullif(n, 50) FROM generate_series(1, 50) n",
            );
            assert_eq!(error.column, "");
            assert_eq!(error.json()["results"][0]["columns"], json!(["a", "c"]));
        }
    }
}

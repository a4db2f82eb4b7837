//! `apply`, `apply_header`, `lint_header` and `spec_schema`.

use croft_tests::*;

const TABLE: &str = "CREATE TABLE t (id int, email text, amount numeric)";

/// Applies a spec to `t`, and gives `name|action` for each row of the result.
#[track_caller]
pub fn apply(db: &Conn, spec: Value) -> Vec<String> {
    db.rows(&format!("SELECT name, action FROM croft.apply('t', {})", text(&spec.to_string())))
}

/// A literal that reads the same under either `standard_conforming_strings`.
pub fn text(text: &str) -> String {
    format!("E{}", lit(&text.replace('\\', "\\\\")))
}

#[test]
fn apply_makes_the_checks_exactly_those_of_the_spec() {
    let db = Db::new(TABLE);
    let first = json!({"key": "id", "checks": ["amount >= 0", "unique(email)"], "warnings": ["min_rows(1)"]});
    assert_eq!(
        apply(&db, first),
        [
            "unique_id|added",
            "not_null_id|added",
            "check_amount|added",
            "unique_email|added",
            "min_rows|added"
        ]
    );
    let second =
        json!({"key": ["id"], "warnings": ["AMOUNT>=0"], "expect": {"not_null": ["email", "id"]}});
    assert_eq!(
        apply(&db, second),
        [
            "unique_id|kept",
            "not_null_id|kept",
            "check_amount|changed",
            "not_null_email|added",
            "unique_email|dropped",
            "min_rows|dropped"
        ]
    );
    db.run(r#"SELECT croft.apply('t', '{"checks": ["id > 0"]}', prune => false)"#);
    assert_eq!(db.count("croft.checks"), 5);
    apply(&db, json!({}));
    assert_eq!(db.count("croft.checks"), 0);
}

#[test]
fn apply_scans_once_and_only_for_what_changed() {
    let db = Db::new(&format!("{TABLE}; INSERT INTO t VALUES (1, 'a', 1)"));
    let spec = json!({"checks": ["id > 0", "amount > 0", "not_null(email)"]});
    let scans =
        || db.value("SELECT pg_stat_get_xact_numscans('t'::regclass)").parse::<u32>().unwrap();
    db.run("BEGIN");
    let before = scans();
    apply(&db, spec.clone());
    assert_eq!(scans(), before + 1);
    apply(&db, spec);
    assert_eq!(scans(), before + 1);
}

#[test]
fn a_failed_apply_changes_nothing() {
    let db = Db::new(&format!("{TABLE}; INSERT INTO t VALUES (1, NULL, -1)"));
    apply(&db, json!({"key": "id", "checks": ["amount < 9"]}));
    let state = || {
        db.rows(
            "SELECT croft.export('t')::text UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger
             UNION ALL SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
             UNION ALL SELECT t::text FROM t ORDER BY 1",
        )
    };
    let before = state();
    let moving = json!({"rule": "id > 1", "on_failure": "quarantine", "as_load": true});
    let empty = json!({"rule": "min_rows(1)", "as_load": true});
    for (checks, code) in [
        (json!(["unique(amount)", "amount > 0", "not_null(email)"]), "23514"),
        (json!(["unique(amount)", "nothing > 0"]), "42P17"),
        (json!([{"rule": "id > 0", "name": "a"}, {"rule": "id > -1", "name": "a"}]), "42P17"),
        (json!([{"rule": "row_count(max => 1)", "for_role": "nobody at all"}]), "42P17"),
        (json!([moving, empty]), "23514"),
    ] {
        db.fails(&format!("SELECT croft.apply('t', '{}')", json!({"checks": checks}))).code(code);
        assert_eq!(state(), before, "{checks}");
    }
}

#[test]
fn as_load_is_for_the_whole_spec_or_for_one_check() {
    let db = Db::new(&format!("{TABLE}; INSERT INTO t (id) VALUES (1), (2), (3)"));
    let spec = json!({"key": "id", "checks": [
        {"rule": "id > 1", "on_failure": "quarantine", "as_load": true}, "row_count(max => 1)",
    ]});
    apply(&db, spec.clone());
    assert_eq!((db.count("t"), db.count("t_quarantine")), (2, 1));
    assert_eq!(db.count("croft.checks WHERE validated"), 4);
    apply(&db, json!({}));
    db.rejects(&format!("SELECT croft.apply('t', '{spec}', as_load => true)")).says("row_count");
}

#[test]
fn names_and_values_stay_data() {
    let (name, big) = ("a\"'; DROP TABLE t; --\\ $1?", "123456789012345678901234567890");
    for conforming in ["on", "off"] {
        let db = Db::new(&format!(
            "CREATE TABLE t (\"{}\" text, \"select\" numeric, doc jsonb)",
            name.replace('"', "\"\"")
        ));
        db.run(&format!("SET standard_conforming_strings = {conforming}"));
        let spec = json!({
            "key": name,
            "expect": {"unique": [[name, "select"]], "range": {"select": {"max": "BIG"}, name: {"min": name}}},
            "quality": {"record": [
                {"type": "value_in_set", "field": name, "values": [name], "on_failure": "abort"},
                {"type": "compare", "field": format!("doc.{name}"), "op": "eq", "value": name, "on_failure": "abort"},
                {"type": "not_in_set", "field": "doc.n", "values": ["BIG"], "on_failure": "abort"},
            ]},
        });
        let spec = text(&spec.to_string().replace("\"BIG\"", big));
        db.run(&format!("SELECT croft.apply('t', {spec})"));
        let name = text(name);
        db.run(&format!("INSERT INTO t VALUES ({name}, {big}, jsonb_build_object({name}, {name}, 'n', {big} + 1))"));
        db.rejects(r#"UPDATE t SET "select" = "select" + 1"#).says(big);
        db.rejects(&format!("UPDATE t SET doc = doc || jsonb_build_object('n', {big})")).says(big);
        assert_eq!(db.count("croft.apply('t', croft.export('t')) WHERE action <> 'kept'"), 0);
    }
}

#[test]
fn a_mistake_is_refused_with_its_path() {
    let db = Db::new(TABLE);
    let misspelt = json!({"type": "not_null", "feild": "id", "on_failure": "abort"});
    for (spec, path, why) in [
        (json!({"warning": []}), "warning", "did you mean \"warnings\""),
        (
            json!({"expect": {"range": {"id": {"mni": 0}}}}),
            "expect.range.id.mni",
            "did you mean \"min\"",
        ),
        (
            json!({"expect": {"not_null": ["id", "Email"]}}),
            "expect.not_null[1]",
            "did you mean \"email\"",
        ),
        (json!({"expect": {"not_null": ["t"]}}), "expect.not_null[0]", "does not exist"),
        (json!({"expect": {"range": {"id": {"min": 2, "max": 1}}}}), "expect.range.id", "above"),
        (
            json!({"quality": {"record": [misspelt]}}),
            "quality.record[0].feild",
            "did you mean \"field\"",
        ),
        (
            json!({"checks": [{"rule": "true", "on_failure": "warm"}]}),
            "checks[0].on_failure",
            "did you mean \"warn\"",
        ),
        (json!({"warnings": [{"rule": "true", "on_failure": "abort"}]}), "warnings[0]", "checks"),
        (json!({"checks": "id > 0"}), "checks", "must be a list"),
        (json!(null), "spec", "must be an object"),
    ] {
        db.fails(&format!("SELECT croft.apply('t', '{spec}')"))
            .code("42P17")
            .starts(&format!("CHECK_INVALID on t: \"{path}\""))
            .says(why);
    }
    db.fails("SELECT croft.apply('t', NULL)").code("22004");
}

#[test]
fn oversized_and_bottomless_documents_are_refused() {
    let db = Db::new(TABLE);
    let long = "repeat('x', 4 * 1024 * 1024 + 1)";
    let bomb = "'a0: &a0 x' || string_agg(format(E'\\na%s: &a%1$s [%s]', n, repeat('*a' || n - 1 || ', ', 9)), '')";
    let many = "jsonb_build_object('checks', jsonb_agg('id > ' || n))";
    for (call, code) in [
        (format!("apply('t', jsonb_build_object('key', {long}))"), "54000"),
        (format!("apply_header('t', {long})"), "54000"),
        (format!("lint_header({long})"), "54000"),
        (format!("import('t', {long}, 'dbt')"), "54000"),
        (format!("apply('t', {many}) FROM generate_series(1, 5000) n"), "54000"),
        (format!("import('t', {bomb}, 'odcs') FROM generate_series(1, 40) n"), "54000"),
        ("apply('t', (repeat('[', 2000) || repeat(']', 2000))::jsonb)".to_owned(), "54001"),
        ("import('t', repeat('[', 1000000), 'dbt')".to_owned(), "54001"),
        ("import('t', repeat('- ', 1000000), 'dbt')".to_owned(), "54001"),
        ("import('t', repeat('? ', 1000000), 'dbt')".to_owned(), "54001"),
    ] {
        db.fails(&format!("SELECT croft.{call}")).code(code).starts("CHECK_INVALID");
    }
}

#[test]
fn only_the_owner_applies() {
    let db = Db::new(&format!("{TABLE}; GRANT ALL ON t TO writer"));
    for call in ["apply('t', '{}')", "apply_header('t', '')", "import('t', '', 'dbt')"] {
        db.connect("writer").fails(&format!("SELECT croft.{call}")).code("42501");
    }
}

#[test]
fn a_header_reads_the_same_however_it_was_saved() {
    let db = Db::new(TABLE);
    let clean = "-- key: id, email\n-- check: amount >= 0\n-- warn: min_rows(1)\nSELECT * FROM t\n";
    let apply =
        |file: &str| db.rows(&format!("SELECT action FROM croft.apply_header('t', {})", lit(file)));
    assert_eq!(apply(clean), ["added"; 4]);
    for file in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.to_uppercase(),
        clean.replace('\n', " \t\n\n  -- note: it's plain\n"),
        clean.replace(' ', "").replace("SELECT*FROM", "SELECT * FROM "),
        format!("/* licence\n-- check: false\n*/\n{clean} WHERE email <> '\n-- check: false\n';"),
    ] {
        assert_eq!(apply(&file), ["kept"; 4], "{file:?}");
        assert_eq!(
            db.count(&format!("croft.lint_header({}) WHERE valid", lit(&file))),
            4,
            "{file:?}"
        );
    }
    for (file, why) in [
        ("\n", "empty"),
        ("-- chek: id > 0", "did you mean \"check\""),
        ("-- warning: id > 0", "did you mean \"warn\""),
        ("SELECT 1\n\n-- check: id > 0", "line 3"),
    ] {
        db.fails(&format!("SELECT croft.apply_header('t', {})", lit(file)))
            .code("42P17")
            .starts("CHECK_INVALID")
            .says(why);
    }
}

#[test]
fn a_header_warns_of_what_it_ignores_and_of_dropping_everything() {
    let db = Db::new(TABLE);
    let warnings = |file: &str| {
        let notices = db.run(&format!("SELECT croft.apply_header('t', {})", lit(file))).notices;
        let warnings = notices.into_iter().filter(|each| each.severity == "WARNING");
        warnings.map(|each| each.message).collect::<Vec<_>>()
    };
    assert!(warnings("-- check: id > 0\nSELECT 1\n-- description: of the body").is_empty());
    let file = "\u{feff}-- Assert: id > 0\r\nSELECT 1 AS id";
    assert_eq!(
        warnings(file),
        [
            "apply_header on t ignored line 1: -- Assert: id > 0",
            "apply_header on t dropped every check, since the header has none",
        ]
    );
    assert!(warnings("SELECT 1").is_empty());
    let lint =
        format!("SELECT rule, valid, problem ~ 'ignored' FROM croft.lint_header({})", lit(file));
    assert_eq!(db.rows(&lint), ["Assert: id > 0|f|t"]);
}

#[test]
fn an_import_takes_the_last_of_a_repeated_key_and_says_so() {
    let db = Db::new(TABLE);
    let file = "\u{feff}models:\r\n- name: \"t\"# why\r\n  columns:\r\n  - name: id\r\n    tests: [unique]\r\n    tests: [\r\nnot_null]";
    let reply = db.run(&format!("SELECT rule FROM croft.import('t', {}, 'dbt')", lit(file)));
    assert_eq!(reply.rows, [[Some("not_null(id)".to_owned())]]);
    reply.notices[0].says("repeated key: \"tests\" on line 6");
    for (file, why) in [("key: id\nkey: id", "twice"), ("key: [!a, b]", "a tag")] {
        db.fails(&format!("SELECT croft.import('t', '{file}', 'croft')")).code("42P17").says(why);
    }
}

#[test]
fn lint_header_lists_every_problem_and_runs_nothing() {
    let db = Db::new(&format!("{TABLE}; CREATE SEQUENCE s"));
    let file = "-- key: n\n-- check: totl > 0\n-- chek: a\n-- warn: total > 0\n\
                SELECT nextval('s') AS n, 1 / 0 AS total;\n-- check: n > 0";
    assert_eq!(
        db.rows(&format!("SELECT rule, valid, substring(problem FROM 'mean .*|below') FROM croft.lint_header({})", lit(file))),
        [
            "unique(n)|t|NULL",
            "not_null(n)|t|NULL",
            "totl > 0|f|mean \"total\"?",
            "chek: a|f|mean \"check\"?",
            "total > 0|t|NULL",
            "check: n > 0|f|below",
        ]
    );
    for sql in [
        "-- key: id",
        "SELECT 1; DROP TABLE t",
        "DELETE FROM t",
        "SELECT 1 INTO u",
        "WITH d AS (DELETE FROM t) SELECT 1",
    ] {
        db.fails(&format!("SELECT croft.lint_header('{sql}')")).code("42P17").says("one SELECT");
    }
    db.fails("SELECT croft.lint_header('TABLE nothing')").code("42P01");
    assert_eq!(db.value("SELECT is_called FROM s"), "f");
    assert_eq!(db.count("pg_class WHERE relpersistence = 't'"), 0);
}

#[test]
fn the_schema_lists_the_keys_that_apply_takes() {
    let db = Db::new(TABLE);
    let schema: Value =
        serde_json::from_str(&db.connect("stranger").value("SELECT croft.spec_schema()")).unwrap();
    assert_eq!(schema["additionalProperties"], false);
    let keys: Vec<&String> = schema["properties"].as_object().unwrap().keys().collect();
    assert_eq!(keys.len(), 7);
    let refusal = db.fails(r#"SELECT croft.apply('t', '{"other": 1}')"#);
    keys.iter().for_each(|key| _ = refusal.detail_has(key));
    let options =
        "SELECT unnest(proargnames[2:]) FROM pg_proc WHERE oid = 'croft.add_check'::regproc";
    for option in db.rows(options) {
        assert!(schema["$defs"]["CheckWithOptions"]["properties"][&option].is_object(), "{option}");
    }
}

#[test]
fn specs_work_in_another_encoding() {
    let db = Db::encoded("LATIN1", "CREATE TABLE t (\"é\" text)");
    assert_eq!(apply(&db, json!({"expect": {"range": {"é": {"max": "ü"}}}})), ["check_é|added"]);
    assert_eq!(db.value("SELECT action FROM croft.apply('t', croft.export('t'))"), "kept");
}

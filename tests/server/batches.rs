//! The batch forms, what counts as a batch, and aiming a form with `min_batch` and `for_role`.

use croft_tests::*;

const TABLE: &str = "CREATE TABLE t (id int UNIQUE, a numeric, b text, doc jsonb, raw json)";

fn insert(first: u32, last: u32) -> String {
    format!("INSERT INTO t (id) SELECT generate_series({first}, {last})")
}

/// Each case is a rule, the rows of one INSERT, and whether they pass.
fn judge(cases: &[(&str, &str, bool)]) {
    let db = Db::new(TABLE);
    for &(rule, rows, passes) in cases {
        println!("{rule} on {rows}");
        let name = db.add("t", rule);
        let insert = format!("INSERT INTO t {rows}");
        if passes {
            db.quiet(&insert);
        } else {
            let unique = rule.starts_with("batch_unique");
            let code = if unique { "23505" } else { "23514" };
            db.rejects(&insert).code(code).by(&name).says(rule);
            assert_eq!(db.count("t"), 0);
        }
        db.run(&format!("SELECT croft.drop_check('t', '{name}'); DELETE FROM t"));
    }
}

#[test]
#[rustfmt::skip]
fn bounds_are_inclusive_and_exact() {
    judge(&[
        ("row_count(min => 2, max => 3)", "VALUES (1)", false),
        ("row_count(min => 2, max => 3)", "VALUES (1), (2)", true),
        ("row_count(min => 2, max => 3)", "VALUES (1), (2), (3)", true),
        ("row_count(min => 2, max => 3)", "VALUES (1), (2), (3), (4)", false),
        ("row_count(max => 0)", "VALUES (1)", false),
        ("ROW_COUNT ( MAX=>1 )", "VALUES (1)", true),
        ("null_rate(a, max => 0.29)", "(a) SELECT CASE WHEN i > 29 THEN i END FROM generate_series(1, 100) i", true),
        ("null_rate(a, max => 0.29)", "(a) SELECT CASE WHEN i > 30 THEN i END FROM generate_series(1, 100) i", false),
        ("null_rate(a, max => 0)", "(a) SELECT nullif(i, 77) FROM generate_series(1, 100000) i", false),
        ("null_rate(a, max => 1)", "(a) VALUES (NULL)", true),
        ("null_rate(a, max => 0.33333333333333333333)", "(a) VALUES (NULL), (1), (2)", false),
        ("null_rate(a, max => 0.33333333333333333334)", "(a) VALUES (NULL), (1), (2)", true),
        ("distinct_count(a, min => 2, max => 3)", "(a) VALUES (1), (1)", false),
        ("distinct_count(a, min => 2, max => 3)", "(a) VALUES (1), (2), (1)", true),
        ("distinct_count(a, min => 2, max => 3)", "(a) VALUES (1), (2), (3), (3)", true),
        ("distinct_count(a, min => 2, max => 3)", "(a) VALUES (1), (2), (3), (4)", false),
        ("per_batch(sum(a) < 10)", "(a) VALUES (4), (5)", true),
        ("per_batch(sum(a) < 10)", "(a) VALUES (5), (5)", false),
        ("per_batch(sum(a) < 10)", "(a) VALUES (NULL)", true),
        ("per_batch(count(*) FILTER (WHERE a < 0) < count(DISTINCT b))", "(a, b) VALUES (-1, 'x'), (1, 'x')", false),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_batch_may_be_empty() {
    judge(&[
        ("row_count(min => 1)", "SELECT 1 WHERE false", false),
        ("row_count(max => 0)", "SELECT 1 WHERE false", true),
        ("null_rate(a, max => 0)", "SELECT 1 WHERE false", true),
        ("distinct_count(a, min => 1)", "SELECT 1 WHERE false", false),
        ("batch_unique(a)", "SELECT 1 WHERE false", true),
        ("per_batch(count(*) > 0)", "SELECT 1 WHERE false", false),
    ]);
}

#[test]
#[rustfmt::skip]
fn equality_nulls_and_json_paths() {
    judge(&[
        ("batch_unique(a)", "(a) VALUES (1.0), (1.00)", false),
        ("batch_unique(a)", "(a) VALUES (NULL), (1)", true),
        ("batch_unique(a)", "(a) VALUES (NULL), (NULL)", false),
        ("batch_unique(a, b)", "(a, b) VALUES (1, 'x'), (1, 'y'), (1, NULL), (NULL, 'x')", true),
        ("batch_unique(a, b)", "(a, b) VALUES (1, NULL), (1, NULL)", false),
        ("batch_unique(lower(b))", "(b) VALUES ('x'), ('X')", false),
        ("batch_unique(doc->'k')", r#"(doc) VALUES ('{}'), ('{"k": null}')"#, true),
        ("batch_unique(doc->'k')", "(doc) VALUES ('{}'), (NULL)", false),
        ("batch_unique(doc->'k')", r#"(doc) VALUES ('{"k": null}'), ('{"k": null}')"#, false),
        ("distinct_count(a, max => 1)", "(a) VALUES (1.0), (1.00)", true),
        ("distinct_count(a, min => 2, max => 2)", "(a) VALUES (NULL), (NULL), (1)", true),
        ("distinct_count(doc->'k', min => 2, max => 2)", r#"(doc) VALUES ('{}'), (NULL), ('{"k": null}')"#, true),
        ("null_rate(doc->'u'->'id', max => 0)", r#"(doc) VALUES ('{"u": {"id": "null"}}')"#, true),
        ("null_rate(doc->'u'->'id', max => 0)", r#"(doc) VALUES ('{"u": {"id": null}}')"#, false),
        ("null_rate(doc->'u'->'id', max => 0)", r#"(doc) VALUES ('{"u": 1}')"#, false),
        ("null_rate(raw->'id', max => 0)", r#"(raw) VALUES ('{"id":  null }')"#, false),
        ("null_rate(raw, max => 0)", "(raw) VALUES (' null ')", false),
        ("null_rate(b, max => 0)", "(b) VALUES ('null'), ('')", true),
    ]);
}

#[test]
fn a_wrong_bound_or_option_is_refused() {
    let db = Db::new(TABLE);
    #[rustfmt::skip]
    let rules = [
        "row_count()", "row_count(min => 2, max => 1)", "row_count(min => -1)", "row_count(max => 1.5)",
        "row_count(min => 1, min => 2)", "row_count(mni => 1)", "row_count(a, min => 1)", "row_count(max => NULL)",
        "null_rate(a)", "null_rate(max => 0.1)", "null_rate(a, max => 1.01)", "null_rate(a, max => -0.1)",
        "null_rate(a, b, max => 0)", "null_rate(missing, max => 0)", "null_rate(a, max => a)",
        "distinct_count(a)", "distinct_count(a, min => 3, max => 2)", "distinct_count(min => 1)",
        "batch_unique()", "batch_unique(point(a, a))", "batch_unique(sum(a))", "batch_unique(random())",
        "per_batch()", "per_batch(sum(a))", "per_batch(a > 0)", "per_batch(sum(a) > random())",
    ];
    let options = [
        ("row_count(min => 1)", "on_failure => 'quarantine'"),
        ("null_rate(a, max => 0)", "on_failure => 'quarantine'"),
        ("distinct_count(a, min => 1)", "on_failure => 'quarantine'"),
        ("per_batch(sum(a) > 0)", "on_failure => 'quarantine'"),
        ("unique(a)", "on_failure => 'quarantine_batch'"),
        ("min_rows(1)", "on_failure => 'quarantine_batch'"),
        ("batch_unique(a)", "on_failure => 'quarantine_batch'"),
        ("not_null(a)", "on_failure => 'quarantine_batch'"),
        ("row_count(min => 1)", "min_batch => 5"),
        ("row_count(max => 1)", "min_batch => -1"),
        // Rows are set aside before the batch's size is known.
        ("batch_unique(a)", "on_failure => 'quarantine', min_batch => 5"),
        ("row_count(max => 1)", "deferred => true, on_failure => 'quarantine_batch'"),
        ("batch_unique(a)", "tolerance => 1"),
        ("null_rate(a, max => 0)", "tolerance_rate => 0.1"),
    ];
    for (rule, options) in rules.map(|rule| (rule, "")).into_iter().chain(options) {
        let error = db.fails(&add_check("t", rule, options));
        error.code("42P17").starts("CHECK_INVALID");
    }
    assert_eq!(db.value("SELECT to_regclass('t_quarantine')"), "NULL");
}

#[test]
fn a_batch_is_what_one_statement_inserted_or_updated() {
    let db = Db::new(&format!("{TABLE}; {}", insert(1, 5)));
    db.add("t", "row_count(min => 2, max => 2)");
    let upsert = |ids| format!("INSERT INTO t VALUES {ids} ON CONFLICT (id) DO UPDATE SET a = 1");
    let merge = |ids| {
        format!(
            "MERGE INTO t USING (VALUES {ids}) s (id) ON t.id = s.id
             WHEN MATCHED AND t.id = 5 THEN DELETE WHEN MATCHED THEN UPDATE SET a = 1
             WHEN NOT MATCHED THEN INSERT VALUES (s.id)"
        )
    };
    for (statement, passes) in [
        ("UPDATE t SET a = 1 WHERE id <= 2", true),
        ("UPDATE t SET a = 1", false),
        ("UPDATE t SET a = 1 WHERE false", true),
        ("DELETE FROM t", true),
        ("TRUNCATE t", true),
        ("INSERT INTO t VALUES (6), (7); INSERT INTO t VALUES (8), (9)", true),
        ("INSERT INTO t VALUES (1), (6), (7) ON CONFLICT DO NOTHING", true),
        ("INSERT INTO t VALUES (1), (2) ON CONFLICT DO NOTHING", false),
        (&upsert("(1), (6)"), true),
        (&upsert("(1), (2)"), true),
        (&upsert("(1), (2), (6), (7)"), false),
        (&merge("(1), (5), (6)"), true),
        (&merge("(1), (2), (6), (7)"), false),
        (&merge("(5)"), false),
        ("WITH u AS (UPDATE t SET a = 1 WHERE id = 1) INSERT INTO t VALUES (6)", true),
        ("WITH i AS (INSERT INTO t VALUES (7)) INSERT INTO t VALUES (6)", true),
    ] {
        db.run("BEGIN");
        if passes {
            db.quiet(statement);
        } else {
            db.rejects(statement);
        }
        db.run("ROLLBACK");
    }
    db.copy("COPY t (id) FROM STDIN", "6\n7\n").unwrap();
    let empty = db.copy("COPY t (id) FROM STDIN", "");
    empty.unwrap_err().code("23514");
}

#[test]
fn a_batch_spans_partitions_and_a_moved_row_counts_once() {
    let db = Db::new(
        "CREATE TABLE t (id int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
    );
    db.add("t", "row_count(min => 2, max => 2)");
    db.run("CREATE TABLE high PARTITION OF t DEFAULT");
    db.quiet("INSERT INTO t VALUES (1), (11)");
    db.quiet("UPDATE t SET id = 12 - id");
    db.rejects("INSERT INTO t VALUES (1), (2), (11), (12)");
    db.rejects("INSERT INTO high VALUES (11)");
    db.quiet("INSERT INTO high VALUES (11), (12)");
}

#[test]
fn only_the_batch_is_looked_at_and_only_rows_that_meet_the_filter() {
    let db = Db::new(&format!("{TABLE}; INSERT INTO t (a, b) VALUES (1, 'x'), (1, 'x')"));
    db.add_with("t", "batch_unique(a)", "filter => $$b = 'x'$$");
    db.add_with("t", "row_count(max => 1)", "filter => 'a = 2'");
    db.quiet("INSERT INTO t (a, b) VALUES (1, 'x'), (1, 'y'), (1, NULL), (2, 'x')");
    db.rejects("INSERT INTO t (a, b) VALUES (1, 'x'), (1, 'x')");
    db.rejects("INSERT INTO t (a) VALUES (2), (2)");
}

#[test]
fn a_failure_gives_the_numbers() {
    let db = Db::new(TABLE);
    let rule = "null_rate(a, max => 0.1)";
    let load =
        "INSERT INTO t (a) SELECT CASE WHEN i > 30 THEN i END FROM generate_series(1, 100) i";
    let summary = format!("on t: {rule}: 30 of 100 rows are NULL");
    db.add_with("t", rule, "on_failure => 'warn'");
    db.notice(load).is(&format!("CHECK_FAILED (warning) {summary}"));
    db.add("t", rule);
    db.rejects(load).is(&format!("CHECK_FAILED {summary}"));
    db.run("SET croft_checks.error_format = 'json'");
    let detail = db.rejects(load).json();
    assert_eq!(
        [&detail["failing"], &detail["checked"], &detail["scope"]],
        [&json!(30), &json!(100), &json!("batch")]
    );
    assert_eq!(db.count("t"), 100);
}

#[test]
fn min_batch_excuses_smaller_batches() {
    let db = Db::new(TABLE);
    db.add_with("t", "null_rate(a, max => 0)", "min_batch => 3");
    db.quiet(&insert(1, 2));
    db.rejects(&insert(3, 5));
    db.quiet(&insert(3, 4));
    db.quiet("UPDATE t SET b = 'x' WHERE id < 3");
    db.rejects("UPDATE t SET b = 'x'");
}

#[test]
fn for_role_judges_only_members() {
    let db = Db::new(&format!("{TABLE}; GRANT INSERT ON t TO PUBLIC"));
    let loaders = db.new_role("");
    let member = db.new_role(&format!("IN ROLE {loaders}"));
    db.add_with("t", "row_count(min => 2)", &format!("for_role => '{loaders}'"));
    let one_row = "INSERT INTO t DEFAULT VALUES";
    db.quiet(one_row);
    db.connect("writer").quiet(one_row);
    db.connect(&loaders).rejects(one_row);
    let loader = db.connect(&member);
    loader.rejects(one_row);
    loader.quiet(&insert(1, 2));
    db.admin().run(&format!("REVOKE {loaders} FROM {member}"));
    loader.quiet(one_row);

    let admin = db.admin();
    admin.quiet(one_row);
    admin.rejects(&format!("SET ROLE {loaders}; {one_row}"));
}

#[test]
fn min_batch_and_for_role_aim_quarantine_too() {
    let batch = ("null_rate(a, max => 0)", "quarantine_batch");
    for ((rule, action), aim, set_aside) in [
        (("batch_unique(a)", "quarantine"), "for_role => 'writer'", 2),
        (batch, "for_role => 'writer'", 3),
        (batch, "min_batch => 3", 3),
    ] {
        let db = Db::new(&format!("{TABLE}; GRANT INSERT ON t TO writer"));
        db.add_with("t", rule, &format!("on_failure => '{action}', {aim}"));
        db.quiet(&insert(1, 2));
        db.connect("writer").notice(&insert(3, 5));
        assert_eq!(db.count("t_quarantine"), set_aside);
        assert_eq!(db.count("t"), 5 - set_aside);
    }
}

#[test]
fn batch_forms_count_exactly_past_work_mem() {
    let db = Db::new(TABLE);
    db.add("t", "batch_unique(b)");
    db.add("t", "distinct_count(b, min => 30000, max => 30000)");
    db.run("SET work_mem = '64kB'");
    let load = |rows: u32, values: u32| {
        format!(
            "INSERT INTO t (b) SELECT md5((i % {values})::text) FROM generate_series(1, {rows}) i"
        )
    };
    db.quiet(&load(30_000, 30_000));
    db.rejects(&load(30_001, 30_000)).by("batch_unique_b");
    db.rejects(&load(30_001, 30_001)).by("distinct_count_b");
}

#[test]
fn the_first_duplicate_stays_when_the_state_spills() {
    // Equal values with different bytes, long values, and a type that sorts but has no hash function.
    for (key_type, key, rows) in [
        ("numeric", "round(k, i % 3)", 30_000),
        ("text", "repeat(md5(k::text), 1 + k % 50)", 10_000),
        ("varbit", "k::bit(4000)", 500),
    ] {
        let db = Db::new(&format!(
            "CREATE TABLE t (i int, key {key_type});
             CREATE TABLE offered AS SELECT i, {key} AS key
             FROM generate_series(1, {rows}) i, nullif(abs(hashint4(i) % ({rows} / 2)), 7) k"
        ));
        db.add_with("t", "batch_unique(key)", "on_failure => 'quarantine'");
        db.run("SET work_mem = '64kB'");
        let load = "INSERT INTO t SELECT * FROM offered";
        db.fails(&format!("{load} WHERE 1 / (i - {rows}) < 9")).code("22012");
        db.notice(load).starts("QUARANTINED");
        let firsts = "SELECT min(i) FROM offered GROUP BY key";
        let misplaced =
            format!("t FULL JOIN ({firsts}) f ON i = min WHERE i IS NULL OR min IS NULL");
        assert_eq!(db.count(&misplaced), 0, "{key_type}");
        assert_eq!(db.count("t") + db.count("t_quarantine"), rows);
        let files = format!("pg_ls_tmpdir() WHERE name LIKE 'pgsql_tmp{}.%'", db.pid);
        assert_eq!(db.admin().count(&files), 0);
    }
}

#[test]
fn null_rate_reads_json_that_jsonb_cannot_hold() {
    let db = Db::new("CREATE DOMAIN document AS json; CREATE TABLE t (a json, b document)");
    db.add("t", "null_rate(a, max => 0.4)");
    db.add("t", "null_rate(b, max => 0.4)");
    let write =
        |values| format!("INSERT INTO t SELECT v::json, v::json FROM unnest(ARRAY[{values}]) v");
    db.quiet(&write(r#"'"\u0000"', '{"\u0000": "\ud800"}', '1e999999', ' null ', NULL"#));
    db.rejects(&write(r#"'"\u0000"', ' null '"#));
}

#[test]
fn json_keys_may_hold_a_nul() {
    let db = Db::new("CREATE TABLE t (a json); CREATE TABLE u (a json)");
    db.add("t", "batch_unique(a)");
    db.add("u", "distinct_count(a, min => 7, max => 7)");
    let distinct = r#"VALUES ('"\u0000"'::json), ('"\\u0000"'), ('"\\\u0000"'), ('"\u0001"'),
                      ('"\u0001\u0002"'), ('""'), ('{"\u0000": 1, "b": 2}')"#;
    let again = r#"('{"b":2,"\u0000":1}')"#;
    db.quiet(&format!("INSERT INTO t {distinct}; INSERT INTO u {distinct}, {again}"));
    db.rejects(&format!("INSERT INTO t {distinct}, {again}")).code("23505");
    db.run("CREATE TABLE v (a json)");
    db.add_with("v", "batch_unique(a)", "on_failure => 'quarantine'");
    db.notice(&format!("INSERT INTO v {distinct}, {again}"));
    assert_eq!((db.count("v"), db.count("v_quarantine")), (7, 1));
}

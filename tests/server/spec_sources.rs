//! The examples of croft, SyncDB and faucet, with the verdicts that those systems give.

use croft_tests::*;

use crate::specs::apply;

/// Whether the row is written, and then takes it back.
pub fn accepts(db: &Db, insert: &str) -> bool {
    db.run("BEGIN");
    let outcome = db.attempt(&format!("{insert}; SELECT croft.check_now()"));
    db.run("ROLLBACK");
    outcome.map_err(|error| _ = error.starts("CHECK_FAILED on ")).is_ok()
}

#[test]
fn croft_orders() {
    let db = Db::new(
        "CREATE TABLE t (order_id int, order_date date, customer text, quantity int, amount numeric)",
    );
    apply(
        &db,
        json!({
            "key": "order_id",
            "checks": ["not_null(order_date, customer)", "quantity > 0", "amount >= 0"],
            "warnings": ["min_rows(100)", "order_date >= DATE '2020-01-01'"],
        }),
    );
    db.notice("INSERT INTO t VALUES (1, '2024-01-01', 'a', 1, NULL)").says("min_rows(100)");
    db.quiet("INSERT INTO t SELECT n, '2024-01-01', 'a', 1, 0 FROM generate_series(2, 100) n");
    db.notice("INSERT INTO t VALUES (101, '2019-12-31', 'a', 1, 0)")
        .starts("CHECK_FAILED (warning)");
    for (row, rule) in [
        ("1, '2024-01-01', 'a', 1, 0", "unique(order_id)"),
        ("NULL, '2024-01-01', 'a', 1, 0", "not_null(order_id)"),
        ("0, '2024-01-01', NULL, 1, 0", "not_null(order_date, customer)"),
        ("0, '2024-01-01', 'a', 0, 0", "quantity > 0"),
        ("0, '2024-01-01', 'a', 1, -0.01", "amount >= 0"),
    ] {
        db.rejects(&format!("INSERT INTO t VALUES ({row})")).says(rule);
    }
    assert_eq!(db.count("t"), 101);
}

#[test]
fn croft_language() {
    let db = Db::new(
        "CREATE TABLE customers AS SELECT 1 AS id;
         CREATE TABLE t (email text, state text, created_at int, closed_at int, customer_id int)",
    );
    apply(
        &db,
        json!({"checks": [
            "unique(email)", "state IN ('open', 'closed')", "closed_at >= created_at",
            "customer_id IN (SELECT id FROM customers)",
        ]}),
    );
    for (rows, verdict) in [
        ("(NULL, 'open', 1, 1, 1), (NULL, NULL, 1, NULL, NULL)", true),
        ("('a', 'open', 1, 1, 1), ('a', 'open', 1, 1, 1)", false),
        ("('a', 'gone', 1, 1, 1)", false),
        ("('a', 'open', 2, 1, 1)", false),
        ("('a', 'open', 1, 1, 2)", false),
    ] {
        assert_eq!(accepts(&db, &format!("INSERT INTO t VALUES {rows}")), verdict, "{rows}");
    }
    for rule in
        ["closed_at > $1", "closed_at > ?", "true; true", "nothing > 0", "pg_read_file('x') = ''"]
    {
        let spec = lit(&json!({"checks": [rule]}).to_string());
        db.fails(&format!("SELECT croft.apply('t', {spec})")).code("42P17").starts("CHECK_INVALID");
    }
}

#[test]
fn croft_sql_asset() {
    let select = "SELECT customer, count(*) AS orders, sum(amount) AS revenue FROM example_sales GROUP BY customer";
    let file = lit(&format!(
        "-- assets/customer_revenue.sql\n-- description: Revenue per customer\n-- key: customer\n\
         -- check: orders > 0\n-- check: revenue >= 0\n-- warn: revenue < 1000000\n{select}"
    ));
    let db = Db::new("CREATE TABLE example_sales AS SELECT 'a' AS customer, 5 AS amount");
    assert_eq!(db.count(&format!("croft.lint_header({file}) WHERE valid")), 5);
    db.run(&format!("CREATE TABLE t AS {select}; SELECT croft.apply_header('t', {file})"));
    db.rejects("INSERT INTO t VALUES ('a', 1, 1)").code("23505");
    db.rejects("INSERT INTO t VALUES ('b', 0, -1)")
        .says("orders > 0")
        .detail_has("also failing: revenue >= 0");
    db.notice("INSERT INTO t VALUES ('b', 1, 1000000)").says("revenue < 1000000");
}

#[test]
fn croft_failure_report() {
    let db = Db::new("CREATE TABLE t (title text, author text, id int)");
    apply(&db, json!({"key": "id", "checks": ["not_null(author)"]}));
    db.rejects(
        "INSERT INTO t SELECT 'x', CASE WHEN n > 3 THEN 'a' END, n FROM generate_series(1, 4211) n",
    )
    .says("not_null(author): 3 of 4,211 rows")
    .detail_has("id=1 ");
    assert_eq!(db.count("t"), 0);
}

#[test]
fn syncdb_orders() {
    let db = Db::new(
        "CREATE TABLE t (order_id int, customer_id int DEFAULT 1, order_date date DEFAULT '2024-01-01',
                         total_amount numeric, discount_pct numeric, temperature int)",
    );
    apply(
        &db,
        json!({"expect": {
            "min_rows": 1000,
            "not_null": ["order_id", "customer_id", "order_date"],
            "unique": ["order_id"],
            "range": {"total_amount": {"min": 0}, "discount_pct": {"min": 0, "max": 100}, "temperature": {"max": 150}},
        }}),
    );
    db.rejects("INSERT INTO t SELECT generate_series(1, 999)").says("min_rows(1000)");
    db.run("INSERT INTO t SELECT generate_series(1, 1000)");
    for (change, verdict) in [
        ("order_id = 2", false),
        ("order_id = NULL", false),
        ("customer_id = NULL", false),
        ("order_date = NULL", false),
        ("total_amount = 0, discount_pct = 0, temperature = -999", true),
        ("total_amount = 1e9, discount_pct = 100, temperature = 150", true),
        ("total_amount = -0.01", false),
        ("discount_pct = -1", false),
        ("discount_pct = 100.01", false),
        ("temperature = 151", false),
    ] {
        assert_eq!(
            accepts(&db, &format!("UPDATE t SET {change} WHERE order_id = 1")),
            verdict,
            "{change}"
        );
    }
}

#[test]
fn syncdb_unique_lists() {
    let db = Db::new("CREATE TABLE t (a int, b int, c int); INSERT INTO t VALUES (1, 1, 1)");
    for (unique, verdicts) in [
        (json!(["a", "b"]), [false, false, false, false]),
        (json!([["a", "b"]]), [true, true, false, true]),
        (json!(["a", ["b", "c"]]), [false, true, false, false]),
    ] {
        apply(&db, json!({"expect": {"unique": unique}}));
        let found = ["1, 2, 2", "2, 1, 2", "1, 1, 2", "2, 1, 1"]
            .map(|row| accepts(&db, &format!("INSERT INTO t VALUES ({row})")));
        assert_eq!(found, verdicts, "{unique}");
    }
}

#[test]
fn syncdb_judges_the_rows_of_earlier_runs() {
    let db = Db::new("CREATE TABLE t AS SELECT NULL::int AS order_id, -1 AS total_amount");
    let spec = json!({"expect": {"not_null": ["order_id"], "range": {"total_amount": {"min": 0}}}});
    db.rejects(&format!("SELECT croft.apply('t', '{spec}')"))
        .says("not_null(order_id)")
        .detail_has("total_amount >= 0");
}

#[test]
fn faucet_batch_checks() {
    for json_type in ["json", "jsonb"] {
        let db = Db::new(&format!("CREATE TABLE t (doc {json_type})"));
        let (one, two, null, missing) =
            (r#"{"u": {"id": 1}}"#, r#"{"u": {"id": 2}}"#, r#"{"u": {"id": null}}"#, "{}");
        let row_count = json!({"type": "row_count", "min": 2, "max": 3});
        let null_rate = json!({"type": "null_rate", "field": "doc.u.id", "max": 0.5});
        let unique = json!({"type": "unique", "fields": ["doc.u.id"]});
        let distinct = json!({"type": "distinct_count", "field": "doc.u.id", "min": 2, "max": 2});
        for (check, batch, verdict) in [
            (&row_count, vec![one], false),
            (&row_count, vec![one; 2], true),
            (&row_count, vec![one; 3], true),
            (&row_count, vec![one; 4], false),
            (&null_rate, vec![one, null], true),
            (&null_rate, vec![one, null, missing], false),
            (&unique, vec![one, two, null, missing], true),
            (&unique, vec![missing, missing], false),
            (&unique, vec![one, one], false),
            (&distinct, vec![null, missing, null], true),
            (&distinct, vec![one, one], false),
            (&distinct, vec![one, two, missing], false),
        ] {
            let mut check = check.clone();
            check["on_failure"] = json!("abort");
            apply(&db, json!({"quality": {"batch": [check]}}));
            let insert = format!("INSERT INTO t VALUES ('{}')", batch.join("'), ('"));
            assert_eq!(accepts(&db, &insert), verdict, "{check} {batch:?}");
        }
    }
}

#[test]
fn faucet_quarantines_and_counts_the_survivors() {
    let db = Db::new("CREATE TABLE t (id int, note text)");
    apply(
        &db,
        json!({"quality": {
            "record": [{"type": "not_null", "field": "id", "on_failure": "quarantine"}],
            "batch": [{"type": "unique", "fields": ["id"], "on_failure": "quarantine"},
                      {"type": "row_count", "max": 2, "on_failure": "quarantine_batch"}],
        }}),
    );
    db.run("INSERT INTO t VALUES (1, 'first'), (NULL, 'none'), (1, 'second'), (2, 'other')");
    db.run("INSERT INTO t VALUES (3), (4), (5)");
    assert_eq!(db.rows("SELECT note FROM t ORDER BY id"), ["first", "other"]);
    assert_eq!(db.count("t_quarantine"), 5);
}

#[test]
fn faucet_refuses_at_load() {
    let db = Db::new("CREATE TABLE t (id int)");
    for (check, why) in [
        (json!({"type": "row_count", "on_failure": "abort"}), "bound"),
        (json!({"type": "row_count", "min": 2, "max": 1, "on_failure": "abort"}), "above"),
        (json!({"type": "row_count", "min": 1}), "on_failure"),
        (json!({"type": "row_count", "min": 1, "on_failure": "quarantine"}), "quarantine"),
        (json!({"type": "null_rate", "field": "id", "max": 1.5, "on_failure": "abort"}), "0 to 1"),
        (
            json!({"type": "null_rate", "field": "id.x", "max": 1, "on_failure": "abort"}),
            "not json",
        ),
        (json!({"type": "unique", "fields": [], "on_failure": "abort"}), "at least one"),
        (
            json!({"type": "unique", "fields": ["id"], "on_failure": "quarantine_batch"}),
            "quarantine_batch",
        ),
        (json!({"type": "distinct_count", "field": "id", "on_failure": "abort"}), "bound"),
    ] {
        let spec = json!({"quality": {"batch": [check]}});
        db.fails(&format!("SELECT croft.apply('t', '{spec}')")).code("42P17").says(why);
    }
}

/// The check, the type of a plain column, values that pass and values that fail.
const RECORD_CHECKS: &str = r#"[
    [{"type": "not_null"}, "text", [""], [null]],
    [{"type": "not_empty"}, "text", [" a"], ["", " \t\n", "\u00a0", null]],
    [{"type": "regex_match", "pattern": "^\\d+'$"}, "text", ["12'"], ["d'", null]],
    [{"type": "regex_match", "pattern": "\\bcat\\b"}, "text", ["a cat"], ["cats"]],
    [{"type": "value_in_set", "values": ["a", "b'"]}, "text", ["b'"], ["c", null]],
    [{"type": "value_in_set", "values": ["a", null]}, "text", ["a", null], ["c"]],
    [{"type": "value_in_set", "values": [null]}, "text", [null], ["c"]],
    [{"type": "value_in_set", "values": ["a"]}, "char(3)", ["a"], ["ab"]],
    [{"type": "value_in_set", "values": [1.5]}, "money", [1.5], [15]],
    [{"type": "value_in_set", "values": [1, 2.5]}, "numeric", [1.0, 2.5], [2, null]],
    [{"type": "value_in_set", "values": [0.1]}, "real", [0.1], [0.2]],
    [{"type": "not_in_set", "values": ["a"]}, "text", ["b", null], ["a"]],
    [{"type": "not_in_set", "values": ["a", null]}, "text", ["b"], ["a", null]],
    [{"type": "not_in_set", "values": [null]}, "text", ["b"], [null]],
    [{"type": "not_null", "treat_missing_as_null": false}, "text", [""], [null]],
    [{"type": "compare", "op": "ne", "value": null}, "text", ["b"], [null]],
    [{"type": "compare", "op": "eq", "value": null}, "text", [null], ["b"]],
    [{"type": "compare", "op": "gt", "value": 1.005}, "money", [1.01], [1, null]],
    [{"type": "regex_match", "pattern": "^a$"}, "char(3)", ["a"], ["ab"]],
    [{"type": "regex_match", "pattern": "^(?!a)"}, "text", ["b"], ["a"]],
    [{"type": "string_length", "max": 1}, "char(3)", ["a"], ["ab"]],
    [{"type": "compare", "op": "gt", "value": 9}, "int", [10], [9, null]],
    [{"type": "compare", "op": "gte", "value": -9}, "int", [-9], [-10, null]],
    [{"type": "compare", "op": "lt", "value": "2024-01-02"}, "date", ["2024-01-01"], ["2024-01-02", null]],
    [{"type": "compare", "op": "lte", "value": 0.1}, "real", [0.1], [0.11, null]],
    [{"type": "compare", "op": "eq", "value": true}, "boolean", [true], [false, null]],
    [{"type": "compare", "op": "ne", "value": "a"}, "text", ["b"], ["a", null]],
    [{"type": "string_length", "min": 1, "max": 2}, "text", ["a", "éé"], ["", "abc", null]],
    [{"type": "type_is", "expected": "number"}, "int", [1], [null]],
    [{"type": "type_is", "expected": "null"}, "int", [null], [1]]
]"#;

#[test]
fn faucet_record_checks_agree_on_columns_and_paths() {
    let db = Db::new("CREATE DOMAIN document AS jsonb");
    let cases: Vec<(Value, String, Vec<Value>, Vec<Value>)> =
        serde_json::from_str(RECORD_CHECKS).unwrap();
    for (mut check, plain, passing, failing) in cases {
        check["on_failure"] = json!("abort");
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (v {plain}, j json, b document)"));
        for field in ["v", "j.k.0", "$.b['k'].0"] {
            check["field"] = json!(field);
            apply(&db, json!({"quality": {"record": [check]}}));
            for value in passing.iter().chain(&failing) {
                let row =
                    lit(&json!({"v": value, "j": {"k": [value]}, "b": {"k": [value]}}).to_string());
                let insert =
                    format!("INSERT INTO t SELECT * FROM jsonb_populate_record(NULL::t, {row})");
                assert_eq!(accepts(&db, &insert), passing.contains(value), "{check} {value}");
            }
        }
        let missing = accepts(&db, "INSERT INTO t (b) VALUES ('{}')");
        let may_miss = check["type"] == "not_in_set" || check["treat_missing_as_null"] == false;
        assert_eq!(missing, may_miss, "{check}");
    }
}

#[test]
fn faucet_record_checks_fail_json_of_another_type() {
    let db = Db::new("CREATE TABLE t (doc jsonb)");
    for (mut check, value) in [
        (json!({"type": "not_empty"}), "5"),
        (json!({"type": "regex_match", "pattern": "5"}), "5"),
        (json!({"type": "string_length", "max": 9}), "[]"),
        (json!({"type": "compare", "op": "gt", "value": 1}), "true"),
        (json!({"type": "compare", "op": "lt", "value": 9}), "\"1\""),
        (json!({"type": "value_in_set", "values": [1]}), "\"1\""),
        (json!({"type": "type_is", "expected": "object"}), "[]"),
    ] {
        (check["field"], check["on_failure"]) = (json!("doc"), json!("abort"));
        apply(&db, json!({"quality": {"record": [check]}}));
        db.rejects(&format!("INSERT INTO t VALUES ('{value}')"));
    }
}

#[test]
fn faucet_refuses_a_bad_pattern_before_any_write() {
    let db = Db::new("CREATE TABLE t (note text, id int, doc jsonb)");
    for field in ["note", "id", "doc.a"] {
        let check = json!({"type": "regex_match", "field": field, "pattern": "(", "on_failure": "quarantine"});
        let spec = json!({"quality": {"record": [check]}});
        db.fails(&format!("SELECT croft.apply('t', '{spec}')"))
            .code("42P17")
            .says("regular expression");
    }
}

#[test]
fn faucet_would_blame_the_first_of_a_quarantined_rows_checks() {
    let db = Db::new("CREATE TABLE t (z text, a text)");
    let check = |field| json!({"type": "not_null", "field": field, "on_failure": "quarantine"});
    for [first, second] in [["z", "a"], ["a", "z"]] {
        apply(&db, json!({}));
        apply(&db, json!({"quality": {"record": [check(first), check(second)]}}));
        db.notice("TRUNCATE t_quarantine; INSERT INTO t VALUES (NULL, NULL)");
        let blamed = db.value("SELECT croft_checks[1] FROM t_quarantine");
        assert_eq!(blamed, format!("not_null_{first}"));
    }
}

#[test]
fn faucet_refuses_a_path_to_several_values_and_a_missing_value() {
    let db = Db::new("CREATE TABLE t (doc jsonb)");
    for (field, why) in [("doc[*]", "neither"), ("$..a", "does not exist"), ("doc['a", "neither")] {
        let check = json!({"type": "not_null", "field": field, "on_failure": "abort"});
        let spec = lit(&json!({"quality": {"record": [check]}}).to_string());
        db.fails(&format!("SELECT croft.apply('t', {spec})")).code("42P17").says(why);
    }
    let check = json!({"type": "compare", "field": "doc", "op": "ne", "on_failure": "abort"});
    let spec = json!({"quality": {"record": [check]}});
    db.fails(&format!("SELECT croft.apply('t', '{spec}')")).says("\"value\" is required");
}

#[test]
fn syncdb_ranges_work_on_money() {
    let db = Db::new("CREATE TABLE t (price money)");
    for max in [json!(9.5), json!("9.50"), json!("$9.50")] {
        apply(&db, json!({"expect": {"range": {"price": {"min": 0, "max": max}}}}));
        for (price, passes) in [("0", true), ("9.5", true), ("9.51", false), ("-0.01", false)] {
            assert_eq!(accepts(&db, &format!("INSERT INTO t VALUES ('{price}')")), passes);
        }
    }
}

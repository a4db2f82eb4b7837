//! `croft.import` gives a contract the meaning that the Open Data Contract Standard defines.

use croft_tests::*;

const TABLE: &str = "
    CREATE TYPE place AS (zip text);
    CREATE TABLE t (n int, amount numeric, ratio real, cash money, word text, code char(4),
        blob bytea, day date, wall timestamp, seen timestamptz, doc jsonb, raw json, tags text[],
        home place)";
const SHIPMENTS: &str = include_str!("spec_files/shipments.yml");

fn import(document: &str) -> String {
    format!("croft.import('t', {}, 'odcs')", lit(document))
}

fn property(column: &str, keys: &str) -> String {
    import(&format!("schema:\n- name: t\n  properties:\n  - {{name: {column}, {keys}}}"))
}

/// A column, its property's keys, the rows that pass together, and sets of rows that each fail.
type Case<'a> = (&'a str, &'a str, &'a str, &'a [&'a str]);

fn judge(db: &Db, cases: &[Case]) {
    for (column, keys, passing, failing) in cases {
        db.run("SELECT croft.apply('t', '{}'); TRUNCATE t");
        let actions = db.rows(&format!("SELECT DISTINCT action FROM {}", property(column, keys)));
        assert_eq!(actions, ["added"], "{keys}");
        for rows in *failing {
            db.rejects(&format!("INSERT INTO t ({column}) VALUES {rows}"));
        }
        db.run(&format!("INSERT INTO t ({column}) VALUES {passing}"));
    }
}

#[test]
fn keys_that_only_describe_are_passed_over_however_the_file_was_saved() {
    let db = Db::new(TABLE);
    db.run(&format!("SELECT {}", import(SHIPMENTS)));
    assert_eq!(db.count("croft.checks"), 6);
    assert_eq!(
        db.rows("SELECT rule FROM croft.checks WHERE on_failure = 'warn'"),
        ["not_null(word)"]
    );
    let capitals = |line: &str| match line.split_once(':') {
        Some((key, value)) => format!("{}:{value}\n", key.to_uppercase()),
        None => format!("{line}\n"),
    };
    for file in [
        format!("\u{feff}{}", SHIPMENTS.replace('\n', "\r\n")),
        SHIPMENTS.lines().map(capitals).collect(),
        SHIPMENTS.replace(": true", ": True").replace(": low", ": LOW").replace(": word", ": WORD"),
    ] {
        assert_eq!(db.rows(&format!("SELECT DISTINCT action FROM {}", import(&file))), ["kept"]);
    }
    let misspelt =
        import(&SHIPMENTS.replace("physicalName", "physicalNmae").replace("Parcels", "t"));
    db.fails(&format!("SELECT {misspelt}")).code("42P17").says("did you mean \"physicalName\"");
}

#[test]
fn options_hold_at_their_bounds_and_pass_null() {
    judge(
        &Db::new(TABLE),
        &[
            ("n", "isUnique: true", "(1), (NULL), (NULL)", &["(1), (1)"]),
            ("n", "isNullable: false", "(1)", &["(NULL)"]),
            ("n", "logicalTypeOptions: {minimum: .5}", "(1), (NULL)", &["(0)"]),
            (
                "n",
                "logicalTypeOptions: {format: i8}",
                "(-128), (127), (NULL)",
                &["(128)", "(-129)"],
            ),
            ("n", "logicalTypeOptions: {format: u8}", "(0), (255)", &["(256)", "(-1)"]),
            ("n", "logicalTypeOptions: {enum: [1, 2]}", "(2), (NULL)", &["(3)"]),
            ("ratio", "logicalTypeOptions: {maximum: .1}", "(0.1)", &["(0.11)"]),
            ("ratio", "logicalTypeOptions: {multipleOf: 2}", "(1234568)", &["(1234567)"]),
            ("cash", "logicalTypeOptions: {maximum: 9.5}", "(9.5), (NULL)", &["(9.51)"]),
            ("blob", "logicalTypeOptions: {maxLength: 2}", "('ab'), (NULL)", &["('abc')"]),
            ("code", "logicalTypeOptions: {pattern: '^a.$', minLength: 2}", "('ab')", &["('a')"]),
            ("word", "logicalTypeOptions: {format: ipv4}", "('10.0.0.255')", &["('10.0.0.256')"]),
            (
                "word",
                "logicalTypeOptions: {format: uuid}",
                "(gen_random_uuid()), (NULL)",
                &["('a-b')"],
            ),
            (
                "tags",
                "logicalTypeOptions: {uniqueItems: true}",
                "('{a,b}'), ('{}'), (NULL)",
                &["('{a,a}')"],
            ),
            (
                "doc",
                "logicalTypeOptions: {minProperties: 1, maxProperties: 1}",
                r#"('{"a":1}'), (NULL)"#,
                &["('{}')", r#"('{"a":1,"b":1}')"#],
            ),
            (
                "raw",
                "logicalTypeOptions: {required: [a]}",
                r#"('{"a":null}'), (NULL)"#,
                &["('{}')"],
            ),
        ],
    );
}

#[test]
fn a_time_means_the_same_in_any_session() {
    let db = Db::new(TABLE);
    db.run("SET timezone = 'Asia/Tokyo'");
    judge(
        &db,
        &[
            (
                "seen",
                "logicalTypeOptions: {minimum: 2020-01-01}",
                "('2020-01-01 00:00Z'), (NULL)",
                &["('2019-12-31 23:59Z')"],
            ),
            (
                "seen",
                "logicalTypeOptions: {minimum: '2020-01-01T00:00:00-05:00'}",
                "('2020-01-01 05:00Z')",
                &["('2020-01-01 04:59Z')"],
            ),
            (
                "seen",
                "logicalTypeOptions: {maximum: '2020-01-01T12:00:00', defaultTimezone: Europe/Paris}",
                "('2020-01-01 11:00Z')",
                &["('2020-01-01 11:01Z')"],
            ),
            (
                "seen",
                "logicalTypeOptions: {maximum: 2020-01-01, defaultTimezone: UTC-2}",
                "('2020-01-01 02:00Z')",
                &["('2020-01-01 02:01Z')"],
            ),
            (
                "wall",
                "logicalTypeOptions: {maximum: '2020-01-01 12:00:00+02:00'}",
                "('2020-01-01 10:00')",
                &["('2020-01-01 10:01')"],
            ),
            (
                "wall",
                "logicalTypeOptions: {maximum: '2020-01-01T12:00:00Z', defaultTimezone: '+0230'}",
                "('2020-01-01 14:30')",
                &["('2020-01-01 14:31')"],
            ),
            (
                "day",
                "logicalTypeOptions: {minimum: '2020-01-01T12:00:00'}",
                "('2020-01-02')",
                &["('2020-01-01')"],
            ),
            (
                "seen",
                "quality: [{metric: missingValues, mustBe: 0, arguments: {missingValues: ['1970-01-01T00:00:00', 0000-00-00, '']}}]",
                "('1970-01-01 00:00+09'), (NULL)",
                &["('1970-01-01 00:00Z')"],
            ),
        ],
    );
}

/// Each starts from an empty table, which must pass.
#[test]
fn metrics_and_queries_hold_at_their_limits() {
    judge(
        &Db::new(TABLE),
        &[
            (
                "amount",
                "quality: [{metric: missingValues, mustBe: 0, arguments: {missingValues: [0, N/A]}}]",
                "(0.01), (NULL)",
                &["(0.00)"],
            ),
            (
                "n",
                "quality: [{metric: nullValues, mustBeLessThan: 50, unit: percentage}]",
                "(1), (2), (NULL)",
                &["(1), (NULL)"],
            ),
            ("n", "quality: [{metric: nullValues, mustBeLessThan: .5}]", "(1)", &["(NULL)"]),
            (
                "n",
                "quality: [{metric: nullValues, mustBeLessThanOrEqualTo: 1}]",
                "(NULL)",
                &["(NULL), (NULL)"],
            ),
            ("n", "quality: [{metric: nullValues, mustBe: 0, severity: high}]", "(1)", &["(NULL)"]),
            (
                "n",
                "quality: [{type: sql, query: 'SELECT bool_and({field} > 0) FROM {schema}.{model}', mustBe: true}]",
                "(1), (NULL)",
                &["(1), (0)"],
            ),
            (
                "word",
                "quality: [{type: sql, query: 'SELECT max(\"{column}\") FROM \"${table}\"', mustNotBe: z}]",
                "('a')",
                &["('z')"],
            ),
        ],
    );
}

#[test]
fn properties_inside_a_value_are_judged() {
    judge(
        &Db::new(TABLE),
        &[
            (
                "doc",
                "properties: [{name: a, required: true}]",
                r#"('{"a":0}'), (NULL), ('null')"#,
                &["('{}')", r#"('{"a":null}')"#],
            ),
            (
                "raw",
                "properties: [{name: a, properties: [{name: it's, required: true}]}]",
                r#"('{}'), ('{"a":{"it''s":1}}')"#,
                &[r#"('{"a":{}}')"#],
            ),
            (
                "doc",
                "properties: [{name: a, logicalType: integer, logicalTypeOptions: {minimum: 1, multipleOf: 0.5}}]",
                r#"('{"a":1.0}'), ('{"a":null}'), ('{}')"#,
                &[r#"('{"a":0}')"#, r#"('{"a":1.5}')"#, r#"('{"a":"x"}')"#],
            ),
            (
                "doc",
                "properties: [{name: a, logicalTypeOptions: {maxLength: 2, pattern: ^x}}]",
                r#"('{"a":"xy"}'), ('{"a":null}')"#,
                &[r#"('{"a":"xyz"}')"#, r#"('{"a":"y"}')"#],
            ),
            (
                "doc",
                "properties: [{name: a, enum: [1, x]}]",
                r#"('{"a":1.0}'), ('{"a":"x"}'), ('{"a":null}')"#,
                &[r#"('{"a":2}')"#, r#"('{"a":"y"}')"#],
            ),
            (
                "raw",
                "properties: [{name: a, unique: true}]",
                r#"('{"a":1}'), ('{"a":null}'), ('{"a":null}')"#,
                &[r#"('{"a":1}'), ('{"a":1}')"#],
            ),
            (
                "doc",
                "properties: [{name: a, quality: [{metric: nullValues, mustBeLessThan: 2}]}]",
                r#"('{"a":1}'), ('{}')"#,
                &[r#"('{"a":null}'), ('{}')"#],
            ),
            (
                "doc",
                "items: {properties: [{name: a, required: true, logicalTypeOptions: {maxItems: 1}, items: {logicalTypeOptions: {maximum: 1}}}]}",
                r#"('[{"a":[1]}]'), ('[]'), ('{}'), (NULL)"#,
                &[r#"('[{"a":[]},{}]')"#, r#"('[{"a":[2]}]')"#, r#"('[{"a":[1,1]}]')"#],
            ),
            (
                "tags",
                "items: {required: true, quality: [{metric: invalidValues, arguments: {validValues: [a]}, mustBe: 0}]}",
                "('{a}'), ('{}'), (NULL)",
                &["('{a,b}')", "('{NULL}')"],
            ),
            (
                "home",
                "properties: [{name: zip, logicalTypeOptions: {minLength: 2}}]",
                "(ROW('ab')), (NULL)",
                &["(ROW('a'))"],
            ),
        ],
    );
}

#[test]
fn what_could_be_misread_is_skipped_with_the_reason() {
    let db = Db::new(TABLE);
    for (column, keys, why) in [
        ("day", "logicalTypeOptions: {minimum: 01/02/2020}", "misread"),
        (
            "seen",
            "logicalTypeOptions: {minimum: 2020-01-01, defaultTimezone: Mars/Base}",
            "mars/base",
        ),
        ("word", "maxLength: 3", "belongs under logicalTypeOptions"),
        ("n", "quality: [{metric: nullValues, mustBeAtMost: 5}]", "mustBeAtMost"),
        ("n", "quality: [{metric: nullValues, mustBe: true}]", "neither true nor false"),
        ("n", "quality: [{metric: rowCount, mustNotBeBetween: [9, 1]}]", "larger number first"),
        ("n", "quality: [{metric: missingValues, arguments: {values: [0]}}]", "argument values"),
        ("n", "relationships: [{to: [a.b, c.d]}]", "several"),
        ("gone", "quality: [{type: text, severty: low}]", "prose"),
        ("doc", "items: {unique: true}", "across rows"),
        ("doc", "items: {quality: [{metric: nullValues, mustBeLessThan: 5}]}", "across rows"),
        (
            "doc",
            "properties: [{name: a, logicalTypeOptions: {minimum: 2020-01-01}}]",
            "only numbers",
        ),
    ] {
        let action = db.value(&format!("SELECT action FROM {}", property(column, keys)));
        assert!(action.starts_with("skipped: ") && action.contains(why), "{keys}: {action}");
    }
}

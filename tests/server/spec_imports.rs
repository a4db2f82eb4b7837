//! `croft.import`, for dbt and the Open Data Contract Standard.

use croft_tests::*;

pub const TABLES: &str = "
    CREATE TABLE customers AS SELECT * FROM (VALUES (1, true), (2, false), (NULL, true)) c (id, active);
    CREATE TABLE t (id int, state text, customer int, amount numeric)";
pub const DBT: &str = include_str!("spec_files/schema.yml");
pub const ODCS: &str = include_str!("spec_files/contract.yml");

fn import(document: &str, format: &str) -> String {
    format!("croft.import('t', {}, '{format}')", lit(document))
}

fn checks(db: &Db) -> Vec<String> {
    db.rows("SELECT name, rule, on_failure, filter FROM croft.checks")
}

fn dbt_test(test: &str) -> String {
    format!("models:\n- name: t\n  tests:\n  - {test}")
}

fn odcs_property(name: &str, keys: &str) -> String {
    format!("schema:\n- name: t\n  properties:\n  - {{name: {name}, {keys}}}")
}

/// The document makes one check, which `passing` meets and `failing` does not.
#[track_caller]
fn judges(db: &Db, call: &str, columns: &str, passing: &str, failing: &str) {
    db.run("SELECT croft.apply('t', '{}'); TRUNCATE t");
    assert_eq!(db.rows(&format!("SELECT action FROM {call}")), ["added"], "{call}");
    db.rejects(&format!("INSERT INTO t ({columns}) VALUES {failing}"));
    db.run(&format!("INSERT INTO t ({columns}) VALUES {passing}"));
}

#[test]
fn a_dbt_file_becomes_checks() {
    let db = Db::new(TABLES);
    let reply =
        db.run(&format!("SELECT rule, action FROM {} WHERE name IS NULL", import(DBT, "dbt")));
    assert_eq!(reply.rows.len(), 1);
    assert!(reply.rows[0][1].as_ref().unwrap().starts_with("skipped: "));
    reply.notices.last().unwrap().says("is_even on amount");
    assert_eq!(
        checks(&db),
        [
            "unique_id|unique(id)|abort|NULL",
            "not_null_id|not_null(id)|abort|NULL",
            "known_state|state IN ('open', 'no', 'it''s')|warn|NULL",
            "check_customer|customer IN (SELECT parent.id FROM public.customers parent)|warn|state = 'open'",
            "check_amount|amount >= 0|abort|NULL",
        ]
    );
}

#[test]
fn a_contract_becomes_checks() {
    let db = Db::new(TABLES);
    assert_eq!(db.count(&format!("{} WHERE action LIKE 'skipped: %'", import(ODCS, "odcs"))), 1);
    assert_eq!(
        checks(&db),
        [
            "unique_id|unique(id)|abort|NULL",
            "not_null_id|not_null(id)|abort|NULL",
            "not_null_state|not_null(state)|abort|NULL",
            "check_state|state IN ('open', 'closed')|warn|NULL",
            "check_customer|customer IN (SELECT parent.id FROM public.customers parent)|abort|NULL",
            "check_amount|amount >= 0|abort|NULL",
            "min_rows|min_rows(1)|abort|NULL",
        ]
    );
    assert_eq!(db.count("croft.checks WHERE key"), 2);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let db = Db::new(TABLES);
    for (clean, format) in [(DBT, "dbt"), (ODCS, "ODCS")] {
        db.run(&format!("SELECT {}", import(clean, format)));
        let capitals = |line: &str| match line.split_once(':') {
            Some((key, value)) => format!("{}:{value}\n", key.to_uppercase()),
            None => format!("{line}\n"),
        };
        for file in [
            format!("\u{feff}{clean}"),
            format!("# title\n---\n{clean}...\n"),
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "  # why\n\n"),
            clean.lines().map(capitals).collect(),
        ] {
            let changes =
                format!("{} WHERE name IS NOT NULL AND action <> 'kept'", import(&file, format));
            assert_eq!(db.count(&changes), 0, "{file}");
        }
    }
}

#[test]
fn each_dbt_test_keeps_its_meaning() {
    let db = Db::new(TABLES);
    for (test, columns, passing, failing) in [
        (
            "unique: {column_name: \"state || '-' || id\"}",
            "id, state",
            "(1, 'a'), (1, 'b')",
            "(1, 'a'), (1, 'a')",
        ),
        ("not_null: {column_name: ID, where: amount > 0}", "amount", "(0)", "(1)"),
        (
            "accepted_values: {column_name: id, values: [1 + 1], quote: false}",
            "id",
            "(2), (NULL)",
            "(1)",
        ),
        (
            "accepted_values: {column_name: state, values: [1.10, '\\''; --']}",
            "state",
            "('1.10'), ('\\''; --')",
            "('1.1')",
        ),
        (
            "relationships: {column_name: customer, to: ref('customers'), field: id}",
            "customer",
            "(2), (NULL)",
            "(3)",
        ),
        (
            "relationships: {column_name: customer, to: \"source('public', 't')\", field: id}",
            "id, customer",
            "(1, 1)",
            "(1, 2)",
        ),
        (
            "dbt_utils.relationships_where: {column_name: customer, to: ref('customers'), field: id, from_condition: id > 0, to_condition: active}",
            "id, customer",
            "(1, 1), (0, 2)",
            "(1, 2)",
        ),
        (
            "dbt_utils.not_accepted_values: {column_name: state, values: [a]}",
            "state",
            "('b'), (NULL)",
            "('a')",
        ),
        (
            "dbt_utils.expression_is_true: {expression: id < amount}",
            "id, amount",
            "(1, 2)",
            "(2, 2)",
        ),
        ("dbt_utils.expression_is_true: {column_name: id, expression: '>= 1'}", "id", "(1)", "(0)"),
        (
            "dbt_utils.accepted_range: {column_name: id, min_value: 0, max_value: amount, inclusive: false}",
            "id, amount",
            "(1, 2)",
            "(2, 2)",
        ),
        ("dbt_utils.not_empty_string: {column_name: state}", "state", "('a'), (NULL)", "('  ')"),
        (
            "dbt_utils.at_least_one: {column_name: state, group_by_columns: [id]}",
            "id, state",
            "(1, 'a'), (1, NULL)",
            "(1, 'a'), (2, NULL)",
        ),
        ("dbt_utils.not_constant: {column_name: id}", "id", "(1), (2)", "(1), (1), (NULL)"),
        (
            "dbt_utils.not_null_proportion: {column_name: id, at_least: .5}",
            "id",
            "(1), (NULL)",
            "(1), (NULL), (NULL)",
        ),
    ] {
        judges(&db, &import(&dbt_test(test), "dbt"), columns, passing, failing);
    }
}

#[test]
fn each_contract_rule_keeps_its_meaning() {
    let db = Db::new(TABLES);
    for (column, keys, passing, failing) in [
        ("id", "unique: true", "(1), (2)", "(1), (1)"),
        ("id", "enum: [{value: 1}, {value: 2}]", "(2), (NULL)", "(3)"),
        ("id", "logicalTypeOptions: {exclusiveMaximum: 2.5}", "(2)", "(3)"),
        ("id", "logicalTypeOptions: {maximum: 2, exclusiveMaximum: true}", "(1)", "(2)"),
        ("amount", "logicalTypeOptions: {multipleOf: 0.05}", "(1.15)", "(1.16)"),
        ("state", "logicalTypeOptions: {maxLength: 2}", "('éé')", "('abc')"),
        ("state", r"logicalTypeOptions: {pattern: '^\d$'}", "('1')", "('d')"),
        ("id", "quality: [{metric: nullValues, mustBeLessThan: 2}]", "(NULL)", "(NULL), (NULL)"),
        (
            "id",
            "quality: [{metric: nullValues, mustBeLessOrEqualTo: 50, unit: percent}]",
            "(1), (NULL)",
            "(NULL)",
        ),
        (
            "state",
            "quality: [{metric: missingValues, arguments: {missingValues: [null, N/A]}, mustBe: 0}]",
            "('')",
            "(NULL)",
        ),
        (
            "id",
            "quality: [{metric: duplicateValues, mustBeLessThan: 2}]",
            "(1), (1), (NULL), (NULL)",
            "(1), (1), (1)",
        ),
        ("id", "quality: [{rule: validValues, validValues: [1]}]", "(1)", "(2)"),
        ("id", "quality: [{metric: rowCount, mustBeBetween: [1, 3]}]", "(1), (2)", "(1), (2), (3)"),
        ("id", "quality: [{metric: rowCount, mustNotBeBetween: [1, 3]}]", "(1)", "(1), (2)"),
        (
            "id",
            "quality: [{type: sql, query: 'SELECT sum({property}) FROM ${object};', mustBe: 3}]",
            "(1), (2)",
            "(1)",
        ),
    ] {
        judges(&db, &import(&odcs_property(column, keys), "odcs"), column, passing, failing);
    }
    for (keys, passing, failing) in [
        (
            "quality: [{metric: duplicateValues, mustBe: 0, arguments: {properties: [id, customer]}}]",
            "(1, 1), (1, 2)",
            "(1, 1), (1, 1)",
        ),
        (
            "relationships: [{from: [t.id, t.customer], to: [customers.id, customers.id]}]",
            "(1, 1)",
            "(1, 2)",
        ),
    ] {
        judges(
            &db,
            &import(&format!("schema: [{{name: t, {keys}}}]"), "odcs"),
            "id, customer",
            passing,
            failing,
        );
    }
}

#[test]
fn what_has_no_rule_is_listed_as_skipped() {
    let db = Db::new(TABLES);
    let dbt = |test| import(&dbt_test(test), "dbt");
    let odcs = |keys| import(&odcs_property("state", keys), "odcs");
    for (call, why) in [
        (dbt("dbt_utils.recency: {field: id}"), "time"),
        (dbt("not_nul"), "did you mean \"not_null\""),
        (dbt("unique: {column_name: id, config: {enabled: false}}"), "not enabled"),
        (dbt("unique: {column_name: id, config: {fail_calc: sum(id)}}"), "fail_calc"),
        (dbt("unique: {column_name: id, where: \"id > {{ var('n') }}\"}"), "Jinja"),
        (dbt("unique: {column_name: id, where: now() > '2020-01-01'}"), "immutable"),
        (dbt("unique: {column_name: id, ignore_case: true}"), "ignore_case"),
        (dbt("dbt_utils.expression_is_true: {expression: true; DROP TABLE t}"), "\";\""),
        (dbt("relationships: {column_name: id, to: ref('nothing'), field: id}"), "not found"),
        (
            dbt("relationships: {column_name: amount, to: ref('customers'), field: amount}"),
            "amount",
        ),
        (odcs("logicalTypeOptions: {format: email}"), "format"),
        (odcs("quality: [{type: custom, engine: soda}]"), "engine"),
        (odcs("relationships: [{to: 'other.yaml#/schema/a/properties/b'}]"), "another contract"),
        (odcs("properties: [{name: inner, required: true}]"), "inside"),
    ] {
        let action = db.value(&format!("SELECT action FROM {call}"));
        assert!(action.starts_with("skipped: ") && action.contains(why), "{call}: {action}");
    }
}

#[test]
fn a_broken_file_is_refused_with_the_cause() {
    let db = Db::new(TABLES);
    for (document, format, why) in [
        (DBT.to_owned(), "dtb", "did you mean \"dbt\""),
        (DBT.to_owned(), "odcs", "no entry named \"t\""),
        (String::new(), "dbt", "no entry named \"t\""),
        (DBT.replace("    columns", "\tcolumns"), "dbt", "found a tab"),
        (DBT.replace("columns", "colums"), "dbt", "did you mean \"columns\""),
        (DBT.replace(" tests:", " test:"), "dbt", "did you mean \"tests\""),
        (DBT.replace("severity", "severty"), "dbt", "did you mean \"severity\""),
        (DBT.replace("name: amount", "name: amont"), "dbt", "did you mean \"amount\""),
        (DBT.replace("    min_value", "min_value"), "dbt", "line"),
        (format!("{DBT}---\n{DBT}"), "dbt", "more than one"),
        (ODCS.replace("v3.1.0", "v2.2.2"), "odcs", "v3"),
        (ODCS.replace("required", "requierd"), "odcs", "did you mean \"required\""),
        (ODCS.replace("mustBe: 0", "mustBe: 0 OR true"), "odcs", "not a number"),
    ] {
        db.fails(&format!("SELECT {}", import(&document, format)))
            .code("42P17")
            .starts("CHECK_INVALID")
            .says(why);
    }
}

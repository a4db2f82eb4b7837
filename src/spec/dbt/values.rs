//! Tests of each row's values.

use serde_json::Value;

use super::known::{Known, test};
use super::meaning::{Failures, Meaning};
use super::reader::{Reader, is_identifier, missing_list, pasted, rows_of};
use crate::error::{Error, Result};
use crate::rule::quote_name;
use crate::spec::Kind;
use crate::spec::sql::references;
use crate::spec::yaml::Mapping;

const SET: &str = "value_set quote_values row_condition";
const BOUNDS: &str = "min_value max_value strictly row_condition";

pub const TESTS: &[Known] = &[
    test("not_null", "", not_null),
    test("not_null_where", "", not_null),
    test("accepted_values", "values quote", |test| among(test, "IN")),
    test("not_accepted_values", "values quote", |test| among(test, "NOT IN")),
    test("relationships", "to field", relationship),
    test("relationships_where", "to field from_condition to_condition", relationship),
    test("expression_is_true", "expression condition", expression),
    test("accepted_range", "min_value max_value inclusive", range),
    test("not_empty_string", "trim_whitespace", not_empty),
    test("expect_column_values_to_not_be_null", "row_condition", not_null),
    test("expect_column_values_to_be_null", "row_condition", |test| {
        Ok(Meaning::of_each_row(format!("{} IS NULL", test.column()?.sql)))
    }),
    test("expect_column_values_to_be_between", BOUNDS, range),
    test("expect_column_values_to_be_in_set", SET, |test| Ok(Meaning::of_each_row(in_set(test)?))),
    test("expect_column_distinct_values_to_be_in_set", SET, |test| by_value(test, in_set(test)?)),
    test("expect_column_values_to_not_be_in_set", SET, |test| {
        let column = test.column()?.comparable();
        let set = test.value_set(&column)?.join(", ");
        Ok(Meaning::of_each_row(format!("{} NOT IN ({set})", column.sql)))
    }),
    test("expect_column_value_lengths_to_be_between", BOUNDS, |test| {
        Ok(Meaning::of_each_row(test.within_bounds(&test.column()?.length())?))
    }),
    test("expect_column_value_lengths_to_equal", "value row_condition", |test| {
        let (length, wanted) = (test.column()?.length(), test.required("value")?);
        Ok(Meaning::of_each_row(format!("{length} = {wanted}")))
    }),
    test(
        "expect_column_pair_values_a_to_be_greater_than_b",
        "column_a column_b or_equal row_condition",
        |test| pair(test, if test.flag("or_equal", false)? { ">=" } else { ">" }),
    ),
    test("expect_column_pair_values_to_be_equal", "column_a column_b row_condition", |test| {
        pair(test, "=")
    }),
    test(
        "expect_column_pair_values_to_be_in_set",
        "column_a column_b value_pairs_set row_condition",
        pair_in_set,
    ),
];

fn not_null(test: &Reader) -> Result<Meaning> {
    let column = test.column()?.sql;
    let failures = Failures::rows_where(&format!("{column} IS NULL"));
    Ok(Meaning::new(format!("not_null({column})"), failures))
}

/// A value is one failure, however many rows hold it.
fn by_value(test: &Reader, condition: String) -> Result<Meaning> {
    let count = failing_values(&test.column()?.sql, &condition);
    Ok(Meaning::new(condition, Failures::Aggregate(count)))
}

/// In a row of its own, NULL counts as a value.
pub fn failing_values(column: &str, condition: &str) -> String {
    format!("count(DISTINCT ROW({column})) FILTER (WHERE NOT ({condition}))")
}

fn among(test: &Reader, operator: &str) -> Result<Meaning> {
    let column = test.column()?;
    let values = test.values(&column, "values", "quote")?.join(", ");
    by_value(test, format!("{} {operator} ({values})", column.sql))
}

/// Unlike `accepted_values`, it fails NULL.
pub fn in_set(test: &Reader) -> Result<String> {
    let column = test.column()?.comparable();
    Ok(format!("({} IN ({})) IS TRUE", column.sql, test.value_set(&column)?.join(", ")))
}

fn relationship(test: &Reader) -> Result<Meaning> {
    let (column, field) = (test.column()?.sql, test.required("field")?);
    let (table, only) = (test.other_table("to")?, test.sql("to_condition")?);
    let quoted = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let name = match quoted {
        Some(name) if !name.contains('"') => Some(field.clone()),
        _ => is_identifier(&field).then(|| quote_name(&field.to_ascii_lowercase())),
    };
    let condition = match name {
        Some(name) => references(std::slice::from_ref(&column), &table, &[name], only.as_deref()),
        None => format!("{column} IN (SELECT {field} FROM {})", rows_of(&table, only)),
    };
    let failures =
        Failures::rows_where(&format!("{column} IS NOT NULL AND ({condition}) IS NOT TRUE"));
    Ok(Meaning::new(condition, failures))
}

/// Under a column, the expression is what follows that column's name.
fn expression(test: &Reader) -> Result<Meaning> {
    let expression = test.required("expression")?;
    Ok(Meaning::of_each_row(match test.column_name()? {
        Some(name) => format!("{} {expression}", test.operand(name)?.sql),
        None => expression,
    }))
}

/// The bounds are SQL: another column, or a date in its own quotes.
fn range(test: &Reader) -> Result<Meaning> {
    let mut column = test.column()?;
    let is_number = |key| matches!(test.sql(key), Ok(Some(bound)) if bound.parse::<f64>().is_ok());
    if column.kind == Kind::Money && ["min_value", "max_value"].into_iter().any(is_number) {
        column = column.comparable();
    }
    Ok(Meaning::of_each_row(test.within_bounds(&column.sql)?))
}

fn not_empty(test: &Reader) -> Result<Meaning> {
    let text = test.column()?.as_text();
    Ok(Meaning::of_each_row(match test.flag("trim_whitespace", true)? {
        true => format!("btrim({text}) <> ''"),
        false => format!("{text} <> ''"),
    }))
}

fn pair(test: &Reader, operator: &str) -> Result<Meaning> {
    let (a, b) = (test.operand_at("column_a")?, test.operand_at("column_b")?);
    Ok(Meaning::of_each_row(format!("{a} {operator} {b}")))
}

fn pair_in_set(test: &Reader) -> Result<Meaning> {
    let (a, b) = (test.operand_at("column_a")?, test.operand_at("column_b")?);
    let row = |pair: &Value| match pair.as_array().map(Vec::as_slice) {
        Some([Value::String(a), Value::String(b)]) => Ok(format!("({}, {})", pasted(a), pasted(b))),
        _ => Err(Error::invalid("each of \"value_pairs_set\" must be a list of two values")),
    };
    let pairs = test.settings().list("value_pairs_set")?.iter().map(row);
    match pairs.collect::<Result<Vec<_>>>()?.join(", ") {
        pairs if pairs.is_empty() => Err(missing_list("value_pairs_set")),
        pairs => Ok(Meaning::of_each_row(format!("({a}, {b}) IN ({pairs})"))),
    }
}

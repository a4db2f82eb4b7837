//! Tests that values do not repeat. Each has its own view of NULL.

use super::known::{Known, test};
use super::meaning::{Failures, Meaning, all_of};
use super::reader::{Reader, rows_of};
use crate::error::{Error, Result};
use crate::rule::{Request, Rule};
use crate::spec::yaml::Mapping;

const COLUMN_LIST: &str = "column_list quote_columns ignore_row_if row_condition";

pub const TESTS: &[Known] = &[
    test("unique", "", single),
    test("unique_where", "", single),
    test("expect_column_values_to_be_unique", "row_condition", single),
    test("unique_combination_of_columns", "combination_of_columns quote_columns", |test| {
        unique(test, test.some_operands("combination_of_columns")?, None)
    }),
    test("expect_compound_columns_to_be_unique", COLUMN_LIST, |test| {
        let keys = test.some_operands("column_list")?;
        let too_many = nulls_to_ignore(test, &keys)?;
        unique(test, keys, Some(too_many))
    }),
    test("expect_select_column_values_to_be_unique_within_record", COLUMN_LIST, within_row),
    test("expect_column_values_to_have_consistent_casing", "display_inconsistent_columns", casing),
];

fn single(test: &Reader) -> Result<Meaning> {
    unique(test, vec![test.column()?.sql], Some(1))
}

/// A row with this many NULLs among `columns` is left out.
fn nulls_to_ignore(test: &Reader, columns: &[String]) -> Result<usize> {
    match test.settings().text("ignore_row_if")?.map(str::to_ascii_lowercase).as_deref() {
        None | Some("all_values_are_missing") => Ok(columns.len()),
        Some("any_value_is_missing") => Ok(1),
        Some(_) => Err(Error::invalid(
            "\"ignore_row_if\" must be all_values_are_missing or any_value_is_missing",
        )),
    }
}

/// Rows with `ignored` NULLs or more are left out. In the others, NULL is a value like any other.
fn unique(test: &Reader, keys: Vec<String>, ignored: Option<usize>) -> Result<Meaning> {
    let list = keys.join(", ");
    let judged = ignored.map(|count| format!("num_nulls({list}) < {count}"));
    let filter = all_of(test.filter()?.iter().chain(&judged).map(String::as_str));
    let rows = rows_of(&test.table(), filter);
    let repeated = format!("SELECT FROM {rows} GROUP BY {list} HAVING count(*) > 1");
    let mut meaning =
        Meaning::new(Rule::new("unique", keys).to_string(), Failures::rows_of(&repeated));
    // `unique` leaves out each row with a NULL, so a second check judges just those.
    if ignored != Some(1) {
        let has_null = format!("num_nulls({list}) > 0");
        meaning.checks.push(Request {
            filter: all_of([has_null.as_str()].into_iter().chain(judged.as_deref())),
            ..Request::new(format!("per_group({list}, count(*) <= 1)"))
        });
    }
    Ok(meaning)
}

/// Values are compared as text, and a NULL in a row that is not left out fails it.
fn within_row(test: &Reader) -> Result<Meaning> {
    let columns = test.some_operands("column_list")?;
    let texts: Vec<String> = columns.iter().map(|column| format!("{column}::text")).collect();
    Ok(Meaning::of_each_row(format!(
        "num_nulls({}) >= {} OR (SELECT count(DISTINCT item) FROM unnest(ARRAY[{}]) item) = {}",
        columns.join(", "),
        nulls_to_ignore(test, &columns)?,
        texts.join(", "),
        columns.len(),
    )))
}

/// NULL fails it, unless it is asked to display what is inconsistent.
fn casing(test: &Reader) -> Result<Meaning> {
    let column = test.column()?.sql;
    let (key, spellings) = ([format!("lower({column})")], format!("count(DISTINCT {column})"));
    if test.flag("display_inconsistent_columns", false)? {
        return test.of_groups(&key, &format!("{spellings} <= 1"));
    }
    let fails = format!("(count(DISTINCT ROW({column})) <> count(DISTINCT lower({column})))::int");
    Ok(test.of_groups(&key, &format!("{spellings} = 1"))?.counted(Failures::Aggregate(fails)))
}

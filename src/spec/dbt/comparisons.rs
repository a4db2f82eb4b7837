//! Tests that compare two tables, which become assertions.

use super::known::{Known, test};
use super::meaning::{Failures, Meaning, all_of};
use super::reader::{Reader, pasted, rows_of};
use crate::error::{Error, Result};
use crate::spec::Kind;
use crate::spec::import::cannot;
use crate::spec::shape::Column;
use crate::spec::yaml::Mapping;

const ROW_COUNTS: &str =
    "compare_model factor group_by compare_group_by row_condition compare_row_condition";
const EXPRESSIONS: &str = "expression compare_model compare_expression group_by compare_group_by \
    row_condition compare_row_condition tolerance tolerance_percent";

pub const TESTS: &[Known] = &[
    test("equal_rowcount", "compare_model group_by_columns", |test| {
        row_counts(test, "<>", "abs(ours.value - theirs.value)")
    }),
    test("fewer_rows_than", "compare_model group_by_columns", |test| {
        row_counts(test, ">=", "greatest(ours.value - theirs.value, 1)")
    }),
    test("equality", "compare_model compare_columns exclude_columns precision", equality),
    test("cardinality_equality", "to field", cardinality),
    test("equal_expression", EXPRESSIONS, expressions),
    test("expect_table_aggregation_to_equal_other_table", EXPRESSIONS, expressions),
    test("expect_table_row_count_to_equal_other_table", ROW_COUNTS, scaled_row_counts),
    test("expect_table_row_count_to_equal_other_table_times_factor", ROW_COUNTS, scaled_row_counts),
    test(
        "expect_column_distinct_count_to_equal_other_table",
        "compare_model compare_column_name row_condition compare_row_condition",
        |test| {
            let ours = test.column()?.sql;
            let theirs = test.sql("compare_column_name")?.unwrap_or_else(|| ours.clone());
            agree(test, &format!("count(DISTINCT {ours})"), &format!("count(DISTINCT {theirs})"))
        },
    ),
];

/// A subquery with `value` for each group, whose keys are `key_1` and so on.
fn grouped(value: &str, rows: &str, keys: &[String]) -> String {
    let named = keys.iter().zip(1..).map(|(key, place)| format!("{key} AS key_{place}, "));
    let places: Vec<String> = (1..=keys.len()).map(|place| place.to_string()).collect();
    let groups = if keys.is_empty() { "" } else { " GROUP BY " };
    let (named, places) = (named.collect::<String>(), places.join(", "));
    format!("(SELECT {named}{value} AS value FROM {rows}{groups}{places})")
}

/// As in dbt, a group whose key is NULL joins to none.
fn joined(ours: &str, join: &str, theirs: &str, keys: usize) -> String {
    let equal: Vec<String> =
        (1..=keys).map(|place| format!("ours.key_{place} = theirs.key_{place}")).collect();
    match keys {
        0 => format!("{ours} ours, {theirs} theirs"),
        _ => format!("{ours} ours {join} {theirs} theirs ON {}", equal.join(" AND ")),
    }
}

/// dbt-utils passes a group, or a table, that has no rows on either side.
fn row_counts(test: &Reader, fails: &str, excess: &str) -> Result<Meaning> {
    let keys = test.group_keys()?;
    let ours = grouped("count(*)", &test.rows()?, &keys);
    let theirs = grouped("count(*)", &test.other_table("compare_model")?, &keys);
    let failing = format!(
        "{} WHERE ours.value {fails} theirs.value AND ours.value > 0 AND theirs.value > 0",
        joined(&ours, "JOIN", &theirs, keys.len())
    );
    let count = format!("(SELECT coalesce(sum({excess}), 0) FROM {failing})");
    Ok(Meaning::none_of(&format!("SELECT * FROM {failing}")).counted(Failures::Query(count)))
}

/// The queries give the same set of rows. `count` has the numbers of rows that only each gives.
fn same_rows(ours: &str, theirs: &str, count: fn(String, String) -> String) -> Meaning {
    let (extra, lacking) = (format!("{ours} EXCEPT {theirs}"), format!("{theirs} EXCEPT {ours}"));
    let size = |query: &str| format!("(SELECT count(*) FROM ({query}) failing)");
    Meaning::new(
        format!("assertion(NOT EXISTS ({extra}) AND NOT EXISTS ({lacking}))"),
        Failures::Query(count(size(&extra), size(&lacking))),
    )
}

fn equality(test: &Reader) -> Result<Meaning> {
    let (settings, shape) = (test.settings(), test.project.target.shape);
    let (listed, excluded) =
        (settings.texts("compare_columns")?, settings.texts("exclude_columns")?);
    let is_kept = |name: &&String| !excluded.iter().any(|each| each.eq_ignore_ascii_case(name));
    let columns: Result<Vec<Column>> = match (listed.is_empty(), excluded.is_empty()) {
        (true, _) => shape.columns.keys().filter(is_kept).map(|name| shape.column(name)).collect(),
        (false, true) => listed.iter().map(|name| test.operand(name)).collect(),
        (false, false) => Err(Error::invalid("give compare_columns or exclude_columns, not both")),
    };
    let precision = test.nonzero("precision")?;
    let compared = |column: Column| match (&precision, column.kind) {
        // dbt rounds to six places first.
        (Some(places), Kind::Number | Kind::Real) => {
            format!("round({}::numeric(28, 6), {places})", column.sql)
        }
        _ => column.sql,
    };
    let list = columns?.into_iter().map(compared).collect::<Vec<_>>().join(", ");
    let ours = format!("SELECT {list} FROM {}", test.rows()?);
    let theirs = format!("SELECT {list} FROM {}", test.other_table("compare_model")?);
    Ok(same_rows(&ours, &theirs, |extra, lacking| format!("2 * greatest({extra}, {lacking})")))
}

fn cardinality(test: &Reader) -> Result<Meaning> {
    let counts =
        |key: String, rows: String| format!("SELECT {key}, count(*) FROM {rows} GROUP BY 1");
    let ours = counts(test.column()?.sql, test.rows()?);
    let theirs = counts(test.required("field")?, test.other_table("to")?);
    Ok(same_rows(&ours, &theirs, |extra, lacking| format!("{extra} + {lacking}")))
}

fn expressions(test: &Reader) -> Result<Meaning> {
    let ours = test.required("expression")?;
    agree(test, &ours, test.sql("compare_expression")?.as_ref().unwrap_or(&ours))
}

fn scaled_row_counts(test: &Reader) -> Result<Meaning> {
    let times = test.sql("factor")?.map(|factor| format!(" * {factor}"));
    agree(test, "count(*)", &format!("count(*){}", times.unwrap_or_default()))
}

/// dbt-expectations takes a missing group, or NULL, for zero.
fn agree(test: &Reader, ours: &str, theirs: &str) -> Result<Meaning> {
    let keys = test.group_keys()?;
    let their_keys = match &test.settings().texts("compare_group_by")?[..] {
        [] => keys.clone(),
        listed if listed.len() == keys.len() => listed.iter().copied().map(pasted).collect(),
        _ => return Err(cannot("its group_by and compare_group_by differ in length")),
    };
    let condition = test.sql("compare_row_condition")?.or(test.sql("row_condition")?);
    let their_rows = match test.settings().has("compare_model") {
        true => rows_of(&test.other_table("compare_model")?, condition),
        false => {
            let filter = all_of(test.sql("where")?.iter().chain(&condition).map(String::as_str));
            rows_of(&test.table(), filter)
        }
    };
    let (ours, theirs) =
        (grouped(ours, &test.rows()?, &keys), grouped(theirs, &their_rows, &their_keys));
    let too_much = match test.nonzero("tolerance_percent")? {
        Some(share) => format!("/ nullif(ours.value * 1.0, 0) > {share}"),
        None => format!("> {}", test.sql("tolerance")?.as_deref().unwrap_or("0")),
    };
    Ok(Meaning::none_of(&format!(
        "SELECT * FROM {} WHERE abs(coalesce(ours.value, 0) - coalesce(theirs.value, 0)) {too_much}",
        joined(&ours, "FULL JOIN", &theirs, keys.len())
    )))
}

//! Tests that compare each row with the next in some order, which become assertions.

use super::known::{Known, test};
use super::meaning::Meaning;
use super::reader::Reader;
use crate::error::{Error, Result};
use crate::spec::import::cannot;
use crate::spec::sql::string;
use crate::spec::yaml::Mapping;

const MONOTONIC: &str = "sort_column strictly step group_by row_condition";

pub const TESTS: &[Known] = &[
    test("sequential_values", "interval datepart group_by_columns", sequential),
    test(
        "mutually_exclusive_ranges",
        "lower_bound_column upper_bound_column partition_by gaps zero_length_range_allowed",
        exclusive_ranges,
    ),
    test("expect_column_values_to_be_increasing", MONOTONIC, |test| {
        monotonic(test, "value", "previous")
    }),
    test("expect_column_values_to_be_decreasing", MONOTONIC, |test| {
        monotonic(test, "previous", "value")
    }),
    test(
        "expect_row_values_to_have_data_for_every_n_datepart",
        "date_col date_part interval row_condition exclusion_condition test_start_date test_end_date",
        every_period,
    ),
];

/// The keys of the groups as further columns, which let a write be judged by its own group, and
/// the window over each group.
fn window(keys: &[String], order: &str) -> (String, String) {
    let named = keys.iter().zip(1..).map(|(key, place)| format!("{key} AS key_{place}, "));
    let groups =
        if keys.is_empty() { String::new() } else { format!("PARTITION BY {} ", keys.join(", ")) };
    (named.collect(), format!("OVER ({groups}ORDER BY {order})"))
}

/// `condition` is not false for the column's `value` and its `previous` one.
fn of_neighbours(test: &Reader, order: &str, condition: &str) -> Result<Meaning> {
    let (column, rows) = (test.column()?.sql, test.rows()?);
    let (keys, over) = window(&test.group_keys()?, order);
    Ok(Meaning::none_of(&format!(
        "SELECT * FROM (SELECT {keys}{column} AS value, lag({column}) {over} AS previous \
         FROM {rows}) pairs WHERE NOT ({condition})"
    )))
}

fn one(part: &str) -> String {
    match part.to_ascii_lowercase().as_str() {
        "quarter" => "interval '3 months'".to_owned(),
        part => format!("interval {}", string(&format!("1 {part}"))),
    }
}

fn sequential(test: &Reader) -> Result<Meaning> {
    let step = test.sql("interval")?.unwrap_or_else(|| "1".to_owned());
    let condition = match test.settings().text("datepart")? {
        Some(part) => {
            format!("value::timestamp = (previous + {} * ({step}))::timestamp", one(part))
        }
        None => format!("value = previous + {step}"),
    };
    of_neighbours(test, &test.column()?.sql, &condition)
}

fn monotonic(test: &Reader, higher: &str, lower: &str) -> Result<Meaning> {
    let order = match test.settings().text("sort_column")? {
        Some(name) => test.operand(name)?,
        None => test.column()?,
    };
    let operator = if test.flag("strictly", true)? { ">" } else { ">=" };
    let step = test.nonzero("step")?.map(|step| format!(" AND {higher} - {lower} = {step}"));
    let condition = format!("{higher} {operator} {lower}{}", step.unwrap_or_default());
    of_neighbours(test, &order.sql, &condition)
}

/// A NULL bound fails.
fn exclusive_ranges(test: &Reader) -> Result<Meaning> {
    let lower = test.operand_at("lower_bound_column")?;
    let upper = test.operand_at("upper_bound_column")?;
    let meets = match test.settings().text("gaps")?.map(str::to_ascii_lowercase).as_deref() {
        None | Some("allowed") => "<=",
        Some("not_allowed") => "=",
        Some("required") => "<",
        Some(_) => return Err(Error::invalid("\"gaps\" must be allowed, not_allowed or required")),
    };
    let spans = if test.flag("zero_length_range_allowed", false)? { "<=" } else { "<" };
    // It is one piece of SQL, which may list several keys.
    let keys = Vec::from_iter(test.sql("partition_by")?);
    let ((keys, over), rows) = (window(&keys, &format!("{lower}, {upper}")), test.rows()?);
    Ok(Meaning::none_of(&format!(
        "SELECT * FROM (SELECT {keys}{lower} AS starts, {upper} AS ends, lead({lower}) {over} AS \
         next_starts, lead(false, 1, true) {over} AS is_last FROM {rows}) ranges \
         WHERE (starts {spans} ends AND (is_last OR ends {meets} next_starts)) IS NOT TRUE"
    )))
}

/// Each period has a row, from the start up to but not including the period of the end.
fn every_period(test: &Reader) -> Result<Meaning> {
    let (moment, rows) = (format!("{}::timestamp", test.operand_at("date_col")?), test.rows()?);
    let part = test.settings().text("date_part")?.unwrap_or("day").to_ascii_lowercase();
    let (step, every) = (one(&part), test.nonzero("interval")?);
    match part.as_str() {
        "week" if every.is_some() => {
            return Err(cannot("its spans of weeks start on Sunday and on Monday at once"));
        }
        "second" | "minute" | "hour" | "day" | "week" | "month" | "quarter" | "year" => {}
        _ => return Err(cannot(format!("its date_part \"{part}\" is not known"))),
    }
    let bound = |key, extreme| -> Result<String> {
        Ok(match test.settings().text(key)? {
            Some(date) => format!("{}::timestamp", string(date)),
            None => format!("(SELECT {extreme}({moment})::date::timestamp FROM {rows})"),
        })
    };
    let (start, end) = (bound("test_start_date", "min")?, bound("test_end_date", "max")?);
    // dbt counts the weeks between two dates by their Sundays.
    let shift = if part == "week" { " + interval '1 day'" } else { "" };
    let (name, every) = (format!("date_{part}"), every.as_deref().unwrap_or("1"));
    let also = test.sql("exclusion_condition")?.map(|only| format!(" AND ({only})"));
    // Rows just before the start count towards the first span, as they do in dbt.
    Ok(Meaning::none_of(&format!(
        "SELECT {name} FROM (SELECT {start} + {step} * (place - 1) AS {name}, place \
         FROM generate_series(date_trunc('{part}', {start}{shift}), \
         date_trunc('{part}', {end}{shift}) - {step}, {step} * {every}) \
         WITH ORDINALITY spans (span, nth), LATERAL (SELECT (nth - 1) * {every} + 1 AS place) places) periods \
         WHERE NOT EXISTS (SELECT FROM generate_series(CASE place WHEN 1 THEN 1 - {every} ELSE 0 END, \
         {every} - 1) later WHERE {name} + {step} * later IN \
         (SELECT date_trunc('{part}', {moment}) FROM {rows})){}",
        also.unwrap_or_default()
    )))
}

//! Tests of a table's or a group's aggregates.

use std::collections::BTreeSet;

use super::known::{Known, test};
use super::meaning::{Failures, Meaning};
use super::reader::Reader;
use super::values::{failing_values, in_set};
use crate::error::Result;
use crate::rule::Rate;
use crate::spec::import::cannot;
use crate::spec::yaml::Mapping;

const BOUNDS: &str = "min_value max_value strictly group_by row_condition";
const VALUE: &str = "value group_by row_condition";
const SET: &str = "value_set quote_values row_condition";

pub const TESTS: &[Known] = &[
    test("at_least_one", "group_by_columns", |test| {
        test.aggregate(&format!("count({}) > 0", test.column()?.sql))
    }),
    test("not_constant", "group_by_columns", |test| {
        test.aggregate(&format!("count(DISTINCT {}) <> 1", test.column()?.sql))
    }),
    test("not_null_proportion", "at_least at_most group_by_columns", not_null_proportion),
    test("expect_table_row_count_to_be_between", BOUNDS, |test| {
        test.aggregate(&test.within_bounds("count(*)")?)
    }),
    test("expect_table_row_count_to_equal", VALUE, |test| {
        test.aggregate(&format!("count(*) = {}", test.required("value")?))
    }),
    test("expect_column_distinct_count_to_equal", VALUE, |test| distinct_count(test, '=')),
    test("expect_column_distinct_count_to_be_greater_than", VALUE, |test| {
        distinct_count(test, '>')
    }),
    test("expect_column_distinct_count_to_be_less_than", VALUE, |test| distinct_count(test, '<')),
    test("expect_column_min_to_be_between", BOUNDS, |test| bounded(test, "min(_)")),
    test("expect_column_max_to_be_between", BOUNDS, |test| bounded(test, "max(_)")),
    test("expect_column_sum_to_be_between", BOUNDS, |test| bounded(test, "sum(_)")),
    test("expect_column_mean_to_be_between", BOUNDS, |test| bounded(test, "avg(_)")),
    test("expect_column_stdev_to_be_between", BOUNDS, |test| bounded(test, "stddev(_)")),
    test("expect_column_unique_value_count_to_be_between", BOUNDS, |test| {
        bounded(test, "count(DISTINCT _)")
    }),
    test("expect_column_proportion_of_unique_values_to_be_between", BOUNDS, |test| {
        bounded(test, "coalesce(count(DISTINCT _)::float8 / nullif(count(_), 0), 1)")
    }),
    test("expect_column_median_to_be_between", BOUNDS, |test| quantile(test, "0.5")),
    test(
        "expect_column_quantile_values_to_be_between",
        "quantile min_value max_value strictly group_by row_condition",
        |test| quantile(test, &test.required("quantile")?),
    ),
    test("expect_multicolumn_sum_to_equal", "column_list sum_total group_by row_condition", sums),
    test("expect_column_distinct_values_to_contain_set", SET, |test| {
        Ok(none_counted(absent_values(test)?))
    }),
    test("expect_column_distinct_values_to_equal_set", SET, |test| {
        let strangers = failing_values(&test.column()?.sql, &in_set(test)?);
        Ok(none_counted(format!("{} + {strangers}", absent_values(test)?)))
    }),
    test(
        "expect_column_most_common_value_to_be_in_set",
        "value_set top_n quote_values data_type row_condition",
        most_common,
    ),
    test("expect_column_values_to_be_within_n_stdevs", "group_by sigma_threshold", outliers),
    test(
        "dbt_expectations.expression_is_true",
        "expression test_condition group_by_columns row_condition",
        |test| {
            let expression = test.required("expression")?;
            any_expression(
                test,
                match test.sql("test_condition")? {
                    Some(condition) => format!("({expression}) {condition}"),
                    None => expression,
                },
            )
        },
    ),
    test(
        "expression_between",
        "expression min_value max_value strictly group_by_columns row_condition",
        |test| any_expression(test, test.within_bounds(&test.required("expression")?)?),
    ),
];

/// PostgreSQL's own, with spaces between. A rule that calls another is skipped as invalid.
const AGGREGATES: &str = "any_value array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count \
    covar_pop covar_samp every json_agg jsonb_agg max min mode percentile_cont percentile_disc \
    range_agg stddev stddev_pop stddev_samp string_agg sum var_pop var_samp variance";

/// Only the condition itself says whether it is about a row or the table.
fn any_expression(test: &Reader, condition: String) -> Result<Meaning> {
    let (lower, keys) = (condition.to_ascii_lowercase(), test.group_keys()?);
    let is_break = |char: char| !char.is_alphanumeric() && char != '_';
    let last_word = |text: &'_ str| text.trim_end().rsplit(is_break).next().map(str::to_owned);
    let mut called = lower.split('(').rev().skip(1).filter_map(last_word);
    if lower.split(is_break).any(|word| ["select", "over"].contains(&word)) {
        let groups =
            if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", keys.join(", ")) };
        let verdicts = format!("SELECT {condition} AS holds FROM {}{groups}", test.rows()?);
        Ok(Meaning::none_of(&format!("SELECT FROM ({verdicts}) judged WHERE NOT holds")))
    } else if !keys.is_empty() || called.any(|name| AGGREGATES.split(' ').any(|each| each == name))
    {
        test.aggregate(&condition)
    } else {
        Ok(Meaning::of_each_row(condition))
    }
}

fn not_null_proportion(test: &Reader) -> Result<Meaning> {
    let (column, settings) = (test.column()?.sql, test.settings());
    let bounds = [(">=", Some(settings.required("at_least")?)), ("<=", settings.text("at_most")?)];
    let mut tests = Vec::new();
    for (operator, share) in bounds {
        if let Some(share) = share.map(str::parse::<Rate>).transpose()? {
            tests.push(format!("count({column}) {operator} {share} * count(*)"));
        }
    }
    test.aggregate(&tests.join(" AND "))
}

fn distinct_count(test: &Reader, operator: char) -> Result<Meaning> {
    let (column, value) = (test.column()?.sql, test.required("value")?);
    test.aggregate(&format!("count(DISTINCT {column}) {operator} {value}"))
}

/// In `aggregate`, `_` stands for the column.
fn bounded(test: &Reader, aggregate: &str) -> Result<Meaning> {
    test.aggregate(&test.within_bounds(&aggregate.replace('_', &test.column()?.comparable().sql))?)
}

fn quantile(test: &Reader, share: &str) -> Result<Meaning> {
    let column = test.column()?.comparable().sql;
    let value = format!("percentile_cont({share}) WITHIN GROUP (ORDER BY {column})");
    test.aggregate(&test.within_bounds(&value)?)
}

fn sums(test: &Reader) -> Result<Meaning> {
    let sum = |column: &String| format!("sum({column})");
    let sums: Vec<String> = test.some_operands("column_list")?.iter().map(sum).collect();
    let total = match test.required("sum_total")? {
        number if number.parse::<f64>().is_ok() => number,
        _ => sum(&test.operand_at("sum_total")?),
    };
    test.aggregate(&format!("{} = {total}", sums.join(" + ")))
}

fn none_counted(count: String) -> Meaning {
    Meaning::new(format!("whole_table({count} = 0)"), Failures::Aggregate(count))
}

/// The number of the set's values that no row holds.
fn absent_values(test: &Reader) -> Result<String> {
    let column = test.column()?.comparable();
    let set = Vec::from_iter(BTreeSet::from_iter(test.value_set(&column)?));
    let (size, column, set) = (set.len(), column.sql, set.join(", "));
    Ok(format!("{size} - count(DISTINCT {column}) FILTER (WHERE {column} IN ({set}))"))
}

/// It is about the value in place `top_n` alone. dbt breaks a tie by chance; here any may pass.
fn most_common(test: &Reader) -> Result<Meaning> {
    let (column, place, rows) = (test.column()?, test.required("top_n")?, test.rows()?);
    let (mut value, mut set) = (column.sql.clone(), test.value_set(&column)?);
    if !test.flag("quote_values", true)? {
        let data_type = test.sql("data_type")?.unwrap_or_else(|| "decimal".to_owned());
        for each in set.iter_mut().chain([&mut value]) {
            *each = format!("CAST({each} AS {data_type})");
        }
    }
    Ok(Meaning::none_of(&format!(
        "SELECT FROM (SELECT {value} AS value, rank() OVER (ORDER BY count(*) DESC) AS first_place, \
         count(*) OVER (ORDER BY count(*) DESC) AS last_place FROM {rows} GROUP BY 1) ranked \
         WHERE {place} BETWEEN first_place AND last_place \
         HAVING bool_and((value NOT IN ({})) IS TRUE)",
        set.join(", ")
    )))
}

/// It compares the sums of the groups, not the rows.
fn outliers(test: &Reader) -> Result<Meaning> {
    let (sum, keys) = (format!("sum({})", test.column()?.sql), test.group_keys()?.join(", "));
    if keys.is_empty() {
        return Err(cannot("with no group_by it has one sum to compare, and never fails"));
    }
    let (most, rows) = (test.sql("sigma_threshold")?, test.rows()?);
    Ok(Meaning::none_of(&format!(
        "SELECT * FROM (SELECT {keys}, ({sum} - avg({sum}) OVER ()) / nullif(stddev({sum}) OVER (), 0) \
         AS group_sigma FROM {rows} GROUP BY {keys}) scored WHERE abs(group_sigma) > {}",
        most.as_deref().unwrap_or("3")
    )))
}

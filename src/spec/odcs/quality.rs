//! A `quality` rule: a metric or a query, and the operators that bound it.

use serde_json::Value;

use super::field::Field;
use super::query::subquery;
use super::values::number;
use super::{Contract, few, keys};
use crate::error::{Error, Result};
use crate::rule::{OnFailure, Request};
use crate::spec::Kind;
use crate::spec::import::cannot;
use crate::spec::shape::Column;
use crate::spec::sql::string;
use crate::spec::yaml::Mapping;

/// The two longest are not the standard's, but are what people write for the ones above them.
const OPERATORS: [(&str, &str); 8] = [
    ("mustBe", "="),
    ("mustNotBe", "<>"),
    ("mustBeGreaterThan", ">"),
    ("mustBeGreaterOrEqualTo", ">="),
    ("mustBeGreaterThanOrEqualTo", ">="),
    ("mustBeLessThan", "<"),
    ("mustBeLessOrEqualTo", "<="),
    ("mustBeLessThanOrEqualTo", "<="),
];
const ARGUMENTS: [&str; 4] = ["missingValues", "validValues", "pattern", "properties"];
/// The standard leaves severities open. These are the ones that Data Contract CLI lets pass.
const WARNINGS: [&str; 6] = ["info", "warning", "warn", "low", "minor", "trivial"];

/// What is measured.
enum Metric {
    Rows,
    Query(String),
    Faults {
        /// `None` for the items of a list, which are not rows.
        count: Option<String>,
        /// The rule that says there are none, without a pass over the table at each commit.
        none: String,
    },
}

/// The property that a rule stands under.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub field: &'a Result<Field>,
    /// Its `logicalTypeOptions`.
    pub options: &'a Value,
}

pub fn label(rule: &Value) -> &str {
    let mut labels = ["metric", "rule", "type"].into_iter();
    labels.find_map(|key| rule.member(key).as_str()).unwrap_or("quality")
}

fn word(rule: &Value, key: &str) -> Result<String> {
    Ok(rule.text(key)?.unwrap_or_default().trim().to_ascii_lowercase())
}

pub fn request(rule: &Value, subject: Option<Subject>, contract: Contract) -> Result<Request> {
    let is_query = match word(rule, "type")?.as_str() {
        "" => rule.has("query"),
        "library" => false,
        "sql" => true,
        "text" => return Err(cannot("it is prose")),
        _ => return Err(cannot("it is for another engine")),
    };
    keys::QUALITY.refuse_misspelt(rule)?;
    let is_known = |key: &str| keys::QUALITY.ruling.iter().any(|is| is.eq_ignore_ascii_case(key));
    let is_operator = |key: &str| key.to_ascii_lowercase().starts_with("must");
    if let Some(key) = rule.keys().find(|key| is_operator(key) && !is_known(key)) {
        return Err(cannot(format!("{key} is not one of the standard's operators")));
    }
    let field = subject.map(|subject| subject.field.clone()).transpose()?;
    let options = subject.map_or(&Value::Null, |subject| subject.options);
    let metric = match is_query {
        true => {
            let query = rule.text("query")?.ok_or_else(|| cannot("it has no query"))?;
            Metric::Query(subquery(query, field.as_ref(), contract.target.shape)?)
        }
        false => library(rule, field.as_ref(), options, contract)?,
    };
    let mut request = Request::new(bound(rule, metric)?);
    if WARNINGS.contains(&word(rule, "severity")?.as_str()) {
        request.options.on_failure = OnFailure::Warn;
    }
    let description = rule.member("description").as_str().map(str::trim);
    request.options.message = description.filter(|text| !text.is_empty()).map(str::to_owned);
    Ok(request)
}

/// v3.0 had `rule` for `metric`, other names, and arguments beside them.
fn library(
    rule: &Value,
    field: Option<&Field>,
    options: &Value,
    contract: Contract,
) -> Result<Metric> {
    let name = rule.text("metric")?.or(rule.text("rule")?);
    let name = name.ok_or_else(|| cannot("it names no metric"))?;
    if let Some(key) = rule.member("arguments").other_key(&[&ARGUMENTS]) {
        return Err(
            cannot(format!("its argument {key} is not the standard's")).suggest(key, ARGUMENTS)
        );
    }
    let arguments = Some(rule.member("arguments")).filter(|given| given.is_object());
    let arguments = arguments.unwrap_or(rule);
    let field = || field.ok_or_else(|| cannot("it belongs under a property"));
    let counting = |field: &Field, bad: String, good: String| Metric::Faults {
        count: (!field.is_in_list()).then(|| format!("count(*) FILTER (WHERE {bad})")),
        none: field.everywhere(good),
    };
    Ok(match name.to_ascii_lowercase().as_str() {
        "rowcount" | "countcheck" => Metric::Rows,
        "nullvalues" | "nullcheck" => {
            let (field, value) = (field()?, field()?.value());
            let good = match field.is_inside {
                true => format!("{value} IS NOT NULL"),
                false => field.required(),
            };
            counting(field, format!("{value} IS NULL"), good)
        }
        "missingvalues" => {
            let missing = missing(arguments, field()?, options)?;
            counting(field()?, missing.clone(), format!("NOT ({missing})"))
        }
        "invalidvalues" | "validvalues" => {
            let valid = valid(arguments, field()?, options)?;
            counting(field()?, format!("NOT ({valid})"), valid)
        }
        "duplicatevalues" | "duplicatecount" if arguments.has("properties") => {
            if field().is_ok_and(|field| field.is_inside) {
                return Err(cannot("its properties are inside a value"));
            }
            let names = few(arguments.texts("properties")?)?.into_iter();
            let keys = names.map(|name| Ok(contract.column(name)?.sql));
            duplicates(&keys.collect::<Result<Vec<_>>>()?.join(", "))
        }
        "duplicatevalues" | "duplicatecount" if field()?.is_in_list() => return Err(not_rows()),
        "duplicatevalues" | "duplicatecount" => duplicates(&field()?.value()),
        _ => return Err(cannot("it is not one of the standard's metrics")),
    })
}

pub fn not_rows() -> Error {
    cannot("the items of lists are not counted across rows")
}

fn missing(arguments: &Value, field: &Field, options: &Value) -> Result<String> {
    let (listed, values) = (arguments.list("missingValues")?, arguments.texts("missingValues")?);
    let mut tests = Vec::new();
    if listed.is_empty() || listed.len() > values.len() {
        tests.push(format!("{} IS NULL", field.value()));
    }
    // A list such as [0, '', 'N/A'] is often shared by columns of any type, so what the column
    // could not hold is compared as text.
    let (typed, others): (Vec<&str>, _) =
        values.iter().partition(|value| match field.column.kind {
            Kind::Number | Kind::Real | Kind::Money => number(value).is_ok(),
            Kind::Date | Kind::Timestamp | Kind::TimestampTz => starts_with_date(value),
            _ => field.is_inside,
        });
    if !typed.is_empty() {
        tests.push(field.among(&typed, options)?);
    }
    if !others.is_empty() {
        let text = Field::new(Column { sql: field.column.as_text(), kind: Kind::Text });
        tests.push(text.among(&others, options)?);
    }
    Ok(tests.join(" OR "))
}

/// Not MySQL's `0000-00-00`.
fn starts_with_date(value: &str) -> bool {
    let part = |range| value.get(range).and_then(|digits: &str| digits.parse::<u32>().ok());
    matches!((part(0..4), part(5..7), part(8..10)), (Some(1..), Some(1..=12), Some(1..=31)))
}

fn valid(arguments: &Value, field: &Field, options: &Value) -> Result<String> {
    let mut tests = Vec::new();
    if arguments.has("validValues") {
        tests.push(field.among(&arguments.texts("validValues")?, options)?);
    }
    tests.extend(arguments.text("pattern")?.map(|pattern| field.matching(pattern)).transpose()?);
    match tests.is_empty() {
        true => Err(cannot("it has neither validValues nor a pattern")),
        false => Ok(tests.join(" AND ")),
    }
}

/// Counts the rows beyond the first of each value, and leaves out those with a NULL.
fn duplicates(keys: &str) -> Metric {
    let complete = format!("FILTER (WHERE num_nulls({keys}) = 0)");
    Metric::Faults {
        count: Some(format!("count(*) {complete} - count(DISTINCT ({keys})) {complete}")),
        none: format!("unique({keys})"),
    }
}

/// The SQL for an operator's value. Only a query can give something other than a number.
fn limit(rule: &Value, key: &str, operator: &str, metric: &Metric) -> Result<Option<String>> {
    let Some(text) = rule.text(key)? else { return Ok(None) };
    let may_be_anything = matches!(metric, Metric::Query(_)) && matches!(operator, "=" | "<>");
    match number(text) {
        Err(_) if may_be_anything => Ok(Some(match text.to_ascii_lowercase().as_str() {
            flag @ ("true" | "false") => flag.to_owned(),
            _ => string(text),
        })),
        Err(_) if rule.flag(key).is_ok() => Err(cannot("a number is neither true nor false")),
        number => number.map(Some),
    }
}

fn range(rule: &Value, key: &str) -> Result<Option<(String, String)>> {
    let (low, high) = match rule.texts(key)?[..] {
        [] => return Ok(None),
        [low, high] => (number(low)?, number(high)?),
        _ => return Err(Error::invalid(format!("\"{key}\" must be two numbers"))),
    };
    match low.parse::<f64>().ok() > high.parse().ok() {
        true => Err(cannot(format!("{key} has its larger number first"))),
        false => Ok(Some((low, high))),
    }
}

/// The rule that holds the metric within its operators.
fn bound(rule: &Value, metric: Metric) -> Result<String> {
    let mut limits = Vec::new();
    for (key, operator) in OPERATORS {
        limits.extend(limit(rule, key, operator, &metric)?.map(|limit| (operator, limit)));
    }
    // The standard defines mustBeBetween as mustBeGreaterThan and mustBeLessThan.
    if let Some((low, high)) = range(rule, "mustBeBetween")? {
        limits.extend([(">", low), ("<", high)]);
    }
    let outside = range(rule, "mustNotBeBetween")?;
    let percent = matches!(word(rule, "unit")?.as_str(), "percent" | "percentage" | "%");
    let measure = match &metric {
        Metric::Rows if percent => return Err(cannot("a count of all rows is no percentage")),
        Metric::Rows => Some("count(*)".to_owned()),
        Metric::Query(query) => Some(query.clone()),
        Metric::Faults { count: Some(count), .. } if percent => {
            Some(format!("100.0 * ({count}) / nullif(count(*), 0)"))
        }
        Metric::Faults { count, .. } => count.clone(),
    };
    if outside.is_none()
        && let Some(rule) = simpler(metric, &limits, percent)
    {
        return Ok(rule);
    }
    let measure = measure.ok_or_else(not_rows)?;
    let mut tests: Vec<String> =
        limits.iter().map(|(operator, limit)| format!("{measure} {operator} {limit}")).collect();
    tests.extend(outside.map(|(low, high)| format!("({measure} <= {low} OR {measure} >= {high})")));
    match tests.is_empty() {
        true => Err(cannot("it has no operator, such as mustBe")),
        false => Ok(format!("whole_table({})", tests.join(" AND "))),
    }
}

/// A form that says the same as these limits, and costs less than `whole_table`.
fn simpler(metric: Metric, limits: &[(&str, String)], percent: bool) -> Option<String> {
    let (operator, limit) = match limits {
        [] => ("=", 0),
        [(operator, limit)] => (*operator, limit.trim_end_matches(".0").parse::<u32>().ok()?),
        _ => return None,
    };
    match (metric, operator, u64::from(limit)) {
        (Metric::Rows, ">=", rows) => Some(format!("min_rows({rows})")),
        (Metric::Rows, ">", rows) => Some(format!("min_rows({})", rows + 1)),
        (Metric::Faults { none, .. }, "=" | "<=", 0) => Some(none),
        (Metric::Faults { none, .. }, "<", 1) if !percent => Some(none),
        _ => None,
    }
}

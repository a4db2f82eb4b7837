//! SyncDB's `expect`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Number;

use super::croft::Columns;
use super::shape::Column;
use super::sql::{is_number, string, within};
use super::{Kind, Shape};
use crate::error::{Error, Result};
use crate::rule::{Request, Rule};

/// SyncDB's expectations. Names are exact column names.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Expect {
    /// The table has at least this many rows.
    min_rows: Option<u64>,
    /// Columns that hold no NULL.
    not_null: Option<Vec<String>>,
    /// Each item is one check: a column, or a list of columns that are unique together.
    unique: Option<Vec<Columns>>,
    /// Inclusive bounds, by column.
    range: Option<BTreeMap<String, Range>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Range {
    min: Option<Bound>,
    max: Option<Bound>,
}

/// A number, which is kept exact, or a string that the column's type reads, such as a date.
#[derive(Deserialize, JsonSchema)]
#[schemars(untagged)]
enum Bound {
    #[serde(rename = "a number")]
    Number(Number),
    #[serde(rename = "a string")]
    Text(String),
}

impl Expect {
    pub fn count(&self) -> usize {
        self.min_rows.iter().count()
            + self.not_null.iter().flatten().count()
            + self.unique.iter().flatten().count()
            + self.range.iter().flatten().count()
    }

    pub fn requests(&self, shape: &Shape) -> Result<Vec<Request>> {
        let mut rules: Vec<String> =
            self.min_rows.iter().map(|rows| format!("min_rows({rows})")).collect();
        for (index, name) in self.not_null.iter().flatten().enumerate() {
            let column = shape.at(&format!("expect.not_null[{index}]"), shape.column(name))?;
            rules.push(format!("not_null({})", column.sql));
        }
        for (index, group) in self.unique.iter().flatten().enumerate() {
            let keys = group.names().iter().map(|name| Ok(shape.column(name)?.sql));
            let keys = shape.at(&format!("expect.unique[{index}]"), keys.collect())?;
            rules.push(Rule::new("unique", keys).to_string());
        }
        for (name, range) in self.range.iter().flatten() {
            let test = shape.column(name).and_then(|column| range.test(&column));
            let test = shape.at(&format!("expect.range.{name}"), test)?;
            rules.extend(test);
        }
        Ok(rules.into_iter().map(Request::new).collect())
    }
}

impl Range {
    fn test(&self, column: &Column) -> Result<Option<String>> {
        // Rounding may hide a difference here, but never invents one.
        if let (Some(Bound::Number(min)), Some(Bound::Number(max))) = (&self.min, &self.max)
            && min.as_f64().zip(max.as_f64()).is_some_and(|(a, b)| a > b)
        {
            return Err(Error::invalid(format!("min ({min}) is above max ({max})")));
        }
        // Money is compared as a number, unless a bound is written in its own way, like "$1".
        let is_text = |bound: &Bound| matches!(bound, Bound::Text(text) if !is_number(text));
        let column = match self.min.iter().chain(&self.max).any(is_text) {
            true => column.clone(),
            false => column.comparable(),
        };
        // A bare number is refused for a text column, where a quoted one would put "10" below "9".
        let sql = |bound: &Bound| match bound {
            Bound::Number(number) if matches!(column.kind, Kind::Real | Kind::Money) => {
                string(number.as_str())
            }
            Bound::Number(number) => number.to_string(),
            Bound::Text(text) => column.literal(text),
        };
        let (min, max) = (self.min.as_ref().map(sql), self.max.as_ref().map(sql));
        Ok(within(&column.sql, min, max))
    }
}

#[cfg(test)]
mod tests {
    use crate::spec::document::rules;

    #[test]
    fn each_expectation_is_a_rule() {
        let spec = r#"{"expect": {
            "min_rows": 1000.0, "not_null": ["id", "Order"], "unique": ["id", ["email", "a.b"]],
            "range": {"day": {"min": "2020-01-01"}, "email": {}, "ratio": {"max": 0.1},
                      "id": {"min": -1.10, "max": 123456789012345678901234567890}}}}"#;
        assert_eq!(
            rules(spec),
            [
                "min_rows(1000)",
                "not_null(id)",
                "not_null(\"Order\")",
                "unique(id)",
                "unique(email, \"a.b\")",
                "day >= '2020-01-01'",
                "id BETWEEN -1.10 AND 123456789012345678901234567890",
                "ratio <= '0.1'",
            ]
        );
    }
}

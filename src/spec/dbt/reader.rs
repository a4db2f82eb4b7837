//! A test's arguments as SQL. dbt pastes them into its query, so most of them are SQL already.

use serde_json::Value;

use super::Project;
use super::meaning::{Failures, Meaning, all_of};
use super::test::Test;
use crate::error::{Error, Result};
use crate::rule::quote_name;
use crate::spec::Kind;
use crate::spec::import::cannot;
use crate::spec::shape::Column;
use crate::spec::sql::is_number;
use crate::spec::yaml::Mapping;

pub struct Reader<'a> {
    pub test: &'a Test<'a>,
    pub project: Project<'a>,
}

pub fn is_identifier(text: &str) -> bool {
    !is_number(text) && text.chars().all(|char| char.is_alphanumeric() || char == '_')
}

/// SQL that more SQL can follow.
pub fn pasted(text: &str) -> String {
    // YAML 1.1, which dbt reads, allows 1_000.
    let (text, digits) = (text.trim(), text.trim().replace('_', ""));
    match text.lines().last() {
        _ if is_number(&digits) && !text.starts_with('_') => digits,
        Some(line) if line.contains("--") => format!("{text}\n"),
        _ => text.to_owned(),
    }
}

/// The string that dbt makes by putting quotes around `text`.
pub fn between_quotes(text: &str) -> String {
    text.replace("''", "'")
}

/// What follows FROM, for the rows of `table` that `filter` keeps.
pub fn rows_of(table: &str, filter: Option<String>) -> String {
    filter.map_or_else(|| table.to_owned(), |filter| format!("{table} WHERE {filter}"))
}

pub fn missing_list(key: &str) -> Error {
    Error::invalid(format!("\"{key}\" must list at least one"))
}

impl Reader<'_> {
    pub fn settings(&self) -> &Value {
        &self.test.settings
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.settings().flag(key)?.unwrap_or(default))
    }

    pub fn sql(&self, key: &str) -> Result<Option<String>> {
        Ok(self.settings().text(key)?.map(pasted).filter(|sql| !sql.is_empty()))
    }

    pub fn required(&self, key: &str) -> Result<String> {
        self.settings().required(key).map(pasted)
    }

    /// A number that dbt takes for not given when it is zero.
    pub fn nonzero(&self, key: &str) -> Result<Option<String>> {
        Ok(self.sql(key)?.filter(|number| number.parse() != Ok(0.0)))
    }

    pub fn column_name(&self) -> Result<Option<&str>> {
        Ok(self.settings().text("column_name")?.or(self.test.column))
    }

    pub fn column(&self) -> Result<Column> {
        let name = self.column_name()?;
        self.operand(name.ok_or_else(|| Error::invalid("\"column_name\" is required"))?)
    }

    /// An expression may stand where a column does.
    pub fn operand(&self, written: &str) -> Result<Column> {
        let shape = self.project.target.shape;
        let name = shape.name_of(written);
        match is_identifier(&name) || shape.columns.contains_key(&name) {
            true => shape.column(&name),
            false => Ok(Column { sql: format!("({})", pasted(written)), kind: Kind::Other }),
        }
    }

    pub fn operand_at(&self, key: &str) -> Result<String> {
        Ok(self.operand(self.settings().required(key)?)?.sql)
    }

    pub fn operands(&self, key: &str) -> Result<Vec<String>> {
        let names = self.settings().texts(key)?.into_iter();
        names.map(|name| Ok(self.operand(name)?.sql)).collect()
    }

    pub fn some_operands(&self, key: &str) -> Result<Vec<String>> {
        Some(self.operands(key)?).filter(|all| !all.is_empty()).ok_or_else(|| missing_list(key))
    }

    /// Each package has its own name for them, and a test takes only one.
    pub fn group_keys(&self) -> Result<Vec<String>> {
        Ok([self.operands("group_by_columns")?, self.operands("group_by")?].concat())
    }

    /// The list at `key`, as values of `column` unless the flag `quote` is off.
    pub fn values(&self, column: &Column, key: &str, quote: &str) -> Result<Vec<String>> {
        let is_quoted = self.flag(quote, true)?;
        let sql = |value: &str| match is_quoted {
            true => column.literal(&between_quotes(value)),
            false => pasted(value),
        };
        let values: Vec<String> = self.settings().texts(key)?.into_iter().map(sql).collect();
        if values.is_empty() { Err(missing_list(key)) } else { Ok(values) }
    }

    pub fn value_set(&self, column: &Column) -> Result<Vec<String>> {
        self.values(column, "value_set", "quote_values")
    }

    /// `value` is within `min_value` and `max_value`.
    pub fn within_bounds(&self, value: &str) -> Result<String> {
        let is_strict = self.flag("strictly", false)? || !self.flag("inclusive", true)?;
        let or_equal = if is_strict { "" } else { "=" };
        let mut tests = Vec::new();
        for (key, operator) in [("min_value", '>'), ("max_value", '<')] {
            tests.extend(
                self.sql(key)?.map(|bound| format!("{value} {operator}{or_equal} {bound}")),
            );
        }
        if tests.is_empty() { Err(cannot("it has no bound")) } else { Ok(tests.join(" AND ")) }
    }

    /// The rows that the test looks at.
    pub fn filter(&self) -> Result<Option<String>> {
        let mut conditions = Vec::new();
        for key in ["where", "condition", "from_condition", "row_condition"] {
            conditions.extend(self.sql(key)?);
        }
        Ok(all_of(conditions.iter().map(String::as_str)))
    }

    pub fn table(&self) -> String {
        let shape = self.project.target.shape;
        format!("{}.{}", quote_name(&shape.schema), quote_name(&shape.name))
    }

    /// What follows FROM, for the rows that the test looks at.
    pub fn rows(&self) -> Result<String> {
        Ok(rows_of(&self.table(), self.filter()?))
    }

    pub fn other_table(&self, key: &str) -> Result<String> {
        self.project.resolve(self.settings().required(key)?)
    }

    /// `condition` holds for each group of `keys`, or for the table if there are none.
    pub fn of_groups(&self, keys: &[String], condition: &str) -> Result<Meaning> {
        if keys.is_empty() {
            return Ok(Meaning::of_whole_table(condition));
        }
        let (keys, rows) = (keys.join(", "), self.rows()?);
        let failing = format!("SELECT FROM {rows} GROUP BY {keys} HAVING NOT ({condition})");
        Ok(Meaning::new(format!("per_group({keys}, {condition})"), Failures::rows_of(&failing)))
    }

    pub fn aggregate(&self, condition: &str) -> Result<Meaning> {
        self.of_groups(&self.group_keys()?, condition)
    }
}

//! The rule for each built-in and dbt-utils test.

use super::Project;
use super::test::{NOTES, SETTINGS, Test};
use crate::error::{Error, Result};
use crate::rule::{Rate, Request, Rule, quote_name};
use crate::spec::Kind;
use crate::spec::import::cannot;
use crate::spec::shape::Column;
use crate::spec::sql::{is_number, references};
use crate::spec::yaml::Mapping;

type Translate = fn(&Reader) -> Result<String>;

/// Each test's name, its own arguments and its rule.
const TESTS: [(&str, &[&str], Translate); 15] = [
    ("unique", &[], unique),
    ("not_null", &[], not_null),
    ("accepted_values", &["values", "quote"], |test| test.among("IN")),
    ("relationships", &["to", "field"], relationship),
    ("unique_where", &[], unique),
    ("not_null_where", &[], not_null),
    ("not_accepted_values", &["values", "quote"], |test| test.among("NOT IN")),
    ("relationships_where", &["to", "field", "from_condition", "to_condition"], relationship),
    ("expression_is_true", &["expression", "condition"], expression),
    ("accepted_range", &["min_value", "max_value", "inclusive"], range),
    ("not_empty_string", &["trim_whitespace"], not_empty),
    ("unique_combination_of_columns", &["combination_of_columns", "quote_columns"], combination),
    ("at_least_one", &["group_by_columns"], |test| {
        test.aggregate(format!("count({}) > 0", test.column()?.sql))
    }),
    ("not_constant", &["group_by_columns"], |test| {
        test.aggregate(format!("count(DISTINCT {}) <> 1", test.column()?.sql))
    }),
    ("not_null_proportion", &["at_least", "at_most", "group_by_columns"], proportion),
];

pub fn translate(test: &Test, project: Project) -> Result<Request> {
    let kind = test.kind.to_ascii_lowercase();
    let bare = ["dbt_utils.", "dbt."].iter().find_map(|package| kind.strip_prefix(package));
    let kind = bare.unwrap_or(&kind);
    let Some((_, arguments, rule)) = TESTS.iter().find(|(name, ..)| *name == kind) else {
        return Err(untranslated(kind));
    };
    let settings = &test.settings;
    if let Some(key) = settings.other_key(&[arguments, &SETTINGS, &NOTES]) {
        settings
            .refuse_misspelt(&[*arguments, &SETTINGS, &NOTES, &["arguments", "config"]].concat())?;
        return Err(cannot(format!("its argument \"{key}\" is not known")));
    }
    let filter = settings.text("condition")?.or(settings.text("from_condition")?);
    Ok(Request {
        filter: filter.map(|filter| filter.trim().to_owned()),
        ..Request::new(rule(&Reader { test, project })?)
    })
}

fn untranslated(kind: &str) -> Error {
    match kind {
        "equal_rowcount" | "fewer_rows_than" | "equality" | "cardinality_equality" => {
            cannot("it compares two whole tables, which are loaded one after the other")
        }
        "recency" => cannot("it fails as time passes, not because of a write"),
        "sequential_values" | "mutually_exclusive_ranges" => {
            cannot("it compares each row with the next in order")
        }
        _ => cannot("it is not a built-in or dbt-utils test")
            .suggest(kind, TESTS.map(|(name, ..)| name)),
    }
}

struct Reader<'a> {
    test: &'a Test<'a>,
    project: Project<'a>,
}

fn is_identifier(text: &str) -> bool {
    text.chars().all(|char| char.is_alphanumeric() || char == '_')
}

impl Reader<'_> {
    fn column_name(&self) -> Result<Option<&str>> {
        Ok(self.test.settings.text("column_name")?.or(self.test.column))
    }

    fn column(&self) -> Result<Column> {
        let name = self.column_name()?;
        self.operand(name.ok_or_else(|| Error::invalid("\"column_name\" is required"))?)
    }

    /// dbt pastes names into SQL, so an expression may stand where a column does.
    fn operand(&self, written: &str) -> Result<Column> {
        let shape = self.project.target.shape;
        let name = shape.name_of(written);
        match is_identifier(&name) || shape.columns.contains_key(&name) {
            true => shape.column(&name),
            false => Ok(Column { sql: format!("({})", written.trim()), kind: Kind::Other }),
        }
    }

    fn operands(&self, key: &str) -> Result<Vec<String>> {
        let names = self.test.settings.texts(key)?.into_iter();
        names.map(|name| Ok(self.operand(name)?.sql)).collect()
    }

    fn among(&self, operator: &str) -> Result<String> {
        let (column, settings) = (self.column()?, &self.test.settings);
        let quoted = settings.flag("quote")? != Some(false);
        let sql = |value: &str| match quoted {
            true => column.literal(value),
            false => value.to_owned(),
        };
        let values: Vec<String> = settings.texts("values")?.into_iter().map(sql).collect();
        match values.is_empty() {
            true => Err(Error::invalid("\"values\" must list at least one")),
            false => Ok(format!("{} {operator} ({})", column.sql, values.join(", "))),
        }
    }

    fn aggregate(&self, test: String) -> Result<String> {
        let keys = self.operands("group_by_columns")?;
        Ok(match keys.is_empty() {
            true => format!("whole_table({test})"),
            false => format!("per_group({}, {test})", keys.join(", ")),
        })
    }
}

fn unique(reader: &Reader) -> Result<String> {
    Ok(format!("unique({})", reader.column()?.sql))
}

fn not_null(reader: &Reader) -> Result<String> {
    Ok(format!("not_null({})", reader.column()?.sql))
}

fn combination(reader: &Reader) -> Result<String> {
    match reader.operands("combination_of_columns")? {
        keys if keys.is_empty() => {
            Err(Error::invalid("\"combination_of_columns\" must list at least one"))
        }
        keys => Ok(Rule::new("unique", keys).to_string()),
    }
}

fn relationship(reader: &Reader) -> Result<String> {
    let (column, settings) = (reader.column()?, &reader.test.settings);
    let field = match settings.required("field")? {
        name if is_identifier(name) => quote_name(&name.to_ascii_lowercase()),
        sql => sql.to_owned(),
    };
    let table = reader.project.resolve(settings.required("to")?)?;
    let only = settings.text("to_condition")?.map(str::trim);
    Ok(references(&[column.sql], &table, &[field], only))
}

/// Under a column, the expression is what follows that column's name.
fn expression(reader: &Reader) -> Result<String> {
    let expression = reader.test.settings.required("expression")?.trim();
    Ok(match reader.column_name()? {
        Some(name) => format!("{} {expression}", reader.operand(name)?.sql),
        None => expression.to_owned(),
    })
}

/// The bounds are SQL: another column, or a date in its own quotes.
fn range(reader: &Reader) -> Result<String> {
    let (column, settings) = (reader.column()?, &reader.test.settings);
    let or_equal = if settings.flag("inclusive")? == Some(false) { "" } else { "=" };
    let mut tests = Vec::new();
    for (key, operator) in [("min_value", '>'), ("max_value", '<')] {
        let bound = match settings.text(key)? {
            None => continue,
            Some(number) if column.kind == Kind::Real && is_number(number) => {
                column.literal(number)
            }
            Some(sql) => sql.trim().to_owned(),
        };
        tests.push(format!("{} {operator}{or_equal} {bound}", column.sql));
    }
    match tests.is_empty() {
        true => Err(cannot("it has no bound")),
        false => Ok(tests.join(" AND ")),
    }
}

fn not_empty(reader: &Reader) -> Result<String> {
    let text = reader.column()?.as_text();
    Ok(match reader.test.settings.flag("trim_whitespace")? {
        Some(false) => format!("{text} <> ''"),
        _ => format!("btrim({text}) <> ''"),
    })
}

fn proportion(reader: &Reader) -> Result<String> {
    let (column, settings) = (reader.column()?.sql, &reader.test.settings);
    let bounds = [(">=", Some(settings.required("at_least")?)), ("<=", settings.text("at_most")?)];
    let mut tests = Vec::new();
    for (operator, share) in bounds {
        if let Some(share) = share.map(str::parse::<Rate>).transpose()? {
            tests.push(format!("count({column}) {operator} {share} * count(*)"));
        }
    }
    reader.aggregate(tests.join(" AND "))
}

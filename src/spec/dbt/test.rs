//! One dbt test, however it is written, and the settings that every kind of test has.

use serde_json::{Map, Value};

use super::meaning::Threshold;
use super::reader::Reader;
use super::{Project, is_template, known};
use crate::error::{Error, Result};
use crate::rule::{OnFailure, Request};
use crate::spec::import::cannot;
use crate::spec::yaml::Mapping;

/// Past this, a test's further checks take default names.
const MAX_NAME: usize = 63;

/// The keys that any test may have beside its own arguments.
pub const SETTINGS: [&str; 10] = [
    "test_name",
    "name",
    "column_name",
    "enabled",
    "severity",
    "where",
    "error_if",
    "warn_if",
    "fail_calc",
    "limit",
];
/// Those of them that have no bearing on its verdict.
pub const NOTES: [&str; 11] = [
    "description",
    "tags",
    "meta",
    "group",
    "docs",
    "store_failures",
    "store_failures_as",
    "database",
    "schema",
    "alias",
    "sql_header",
];

pub struct Test<'a> {
    pub kind: &'a str,
    /// Its arguments and its config as one mapping, which is how dbt first took them.
    pub settings: Value,
    /// The column that it is listed under.
    pub column: Option<&'a str>,
}

impl<'a> Test<'a> {
    pub fn new(item: &'a Value, column: Option<&'a str>) -> Result<Self> {
        let (kind, body) = match (item, item.text("test_name")?) {
            (Value::String(kind), _) => (kind.as_str(), &Value::Null),
            (_, Some(kind)) => (kind, item),
            (Value::Object(members), _) if members.len() == 1 => {
                let (kind, body) = members.iter().next().expect("there is one");
                (kind.as_str(), body)
            }
            _ => {
                return Err(Error::invalid(
                    "a test must be a name, or a name with its arguments indented below it",
                ));
            }
        };
        let mut settings = Map::new();
        for part in [body, body.member("arguments"), body.member("config")] {
            match part {
                Value::Null => {}
                Value::Object(members) => {
                    let lower =
                        |(key, value): (&String, &Value)| (key.to_ascii_lowercase(), value.clone());
                    settings.extend(members.iter().map(lower));
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "the arguments and config of {kind} must be mappings"
                    )));
                }
            }
        }
        // Only under `arguments` does it win over the column that the test is listed under.
        if column.is_some() && !body.member("arguments").has("column_name") {
            settings.remove("column_name");
        }
        settings.retain(|key, _| !["arguments", "config"].contains(&key.as_str()));
        Ok(Self { kind, settings: Value::Object(settings), column })
    }

    /// The checks that block where dbt fails, and those that warn where it warns.
    pub fn requests(&self, project: Project) -> Result<Vec<Request>> {
        let settings = &self.settings;
        if settings.text("enabled")?.is_some_and(is_template) {
            return Err(cannot("its enabled uses Jinja"));
        }
        if settings.flag("enabled")? == Some(false) {
            return Err(cannot("it is not enabled"));
        }
        let known = known::find(self.kind)?;
        if let Some(key) = self.templated_key() {
            return Err(cannot(format!("its {key} uses Jinja")));
        }
        known.admit_arguments(settings)?;
        let reader = Reader { test: self, project };
        let (meaning, filter) = ((known.translate)(&reader)?, reader.filter()?);
        let mut requests = Vec::new();
        for (on_failure, threshold) in self.levels()? {
            let is_second_level = !requests.is_empty();
            for (index, mut request) in
                meaning.requests(&threshold, filter.as_deref()).into_iter().enumerate()
            {
                let warn = if is_second_level { "_warn" } else { "" };
                let nulls = if index > 0 { "_nulls" } else { "" };
                let name = settings.text("name")?.map(|name| format!("{name}{warn}{nulls}"));
                request.name = name.filter(|name| requests.is_empty() || name.len() <= MAX_NAME);
                request.options.on_failure = on_failure;
                requests.push(request);
            }
        }
        Ok(requests)
    }

    fn templated_key(&self) -> Option<&str> {
        fn is_templated(value: &Value) -> bool {
            match value {
                Value::Array(items) => items.iter().any(is_templated),
                _ => value.as_str().is_some_and(is_template),
            }
        }
        // `Project::resolve` reads the one kind of Jinja that these may hold.
        let is_read = |key: &str| !NOTES.contains(&key) && !["to", "compare_model"].contains(&key);
        let mut members = self.settings.as_object()?.iter();
        let found = members.find(|(key, value)| is_read(key) && is_templated(value));
        found.map(|(key, _)| key.as_str())
    }

    fn levels(&self) -> Result<Vec<(OnFailure, Threshold)>> {
        let settings = &self.settings;
        let fail_calc = settings.text("fail_calc")?.map(|text| text.replace(' ', ""));
        if fail_calc.is_some_and(|text| !text.eq_ignore_ascii_case("count(*)")) {
            return Err(cannot("it has a fail_calc of its own"));
        }
        let limit = settings.text("limit")?.map(str::parse).transpose();
        let limit = limit.map_err(|_| cannot("its limit is not a whole number"))?;
        let error = Threshold::new(settings.text("error_if")?, limit);
        let warning = Threshold::new(settings.text("warn_if")?, limit);
        match settings.text("severity")?.map(str::to_ascii_lowercase).as_deref() {
            None | Some("error") if error.covers(&warning) => Ok(vec![(OnFailure::Abort, error)]),
            None | Some("error") => Ok(vec![(OnFailure::Abort, error), (OnFailure::Warn, warning)]),
            Some("warn") => Ok(vec![(OnFailure::Warn, warning)]),
            Some(other) => {
                Err(Error::invalid(format!("severity must be error or warn, not \"{other}\"")))
            }
        }
    }
}

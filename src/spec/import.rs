//! What the YAML formats share: finding the table's entry, and listing what was left out.

use serde_json::Value;

use super::{Shape, budget, dbt, odcs, yaml};
use crate::error::{Error, Result, SqlState, cut, shorten};
use crate::rule::Request;

#[derive(Clone, Copy)]
pub enum Format {
    /// Our own, which [`Target::own_spec`] reads.
    Croft,
    Dbt,
    Odcs,
}

impl std::str::FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "dbt" => Ok(Self::Dbt),
            "odcs" => Ok(Self::Odcs),
            "croft" => Ok(Self::Croft),
            _ => {
                let why =
                    format!("it must be croft, dbt or odcs, not \"{}\"", cut(text, 40, "..."));
                Err(Error::invalid(why).suggest(text, ["croft", "dbt", "odcs"]))
            }
        }
    }
}

/// Gives the SQL name of a relation, from its schema if that is known, and its exact name.
type FindTable<'a> = &'a dyn Fn(Option<&str>, &str) -> Option<String>;

/// The table that a document is read for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub shape: &'a Shape,
    pub find_table: FindTable<'a>,
    /// Called after each item, since each may search the whole document.
    pub allow_cancel: fn(),
}

impl Target<'_> {
    /// Another table that the document names.
    pub fn table(&self, schema: Option<&str>, name: &str) -> Result<String> {
        let folded = || {
            let schema = schema.map(str::to_ascii_lowercase);
            (self.find_table)(schema.as_deref(), &name.to_ascii_lowercase())
        };
        let missing = || cannot(format!("table \"{name}\" was not found"));
        (self.find_table)(schema, name).or_else(folded).ok_or_else(missing)
    }

    /// The table's spec as JSON, from YAML that is one spec, or has one for each of its `tables`.
    pub fn own_spec(&self, text: &str) -> Result<String> {
        let shape = self.shape;
        let document = shape.at("document", yaml::parse_typed(text, self.allow_cancel))?;
        let refuse = |why: &str| shape.at("tables", Err(Error::invalid(why)));
        let (Value::Object(keys), Some(tables)) = (&document, document.get("tables")) else {
            return Ok(document.to_string());
        };
        let Value::Object(tables) = tables else { return refuse("it must be an object") };
        if let Some(key) = keys.keys().find(|key| !["tables", "$schema"].contains(&key.as_str())) {
            return refuse(&format!("\"{}\" cannot stand beside it", shorten(key)));
        }
        if let Some(spec) = tables.get(&format!("{}.{}", shape.schema, shape.name)) {
            return Ok(spec.to_string());
        }
        let entries = tables.iter().map(|(name, spec)| (name.as_str(), spec)).collect();
        match shape.at("tables", self.entries(entries))?[..] {
            [spec] => Ok(spec.to_string()),
            _ => refuse("several of its names differ from the table's only in letter case"),
        }
    }

    /// Those of the `(name, entry)` pairs that are named like the table; at least one.
    pub fn entries<T>(&self, mut entries: Vec<(&str, T)>) -> Result<Vec<T>> {
        let table = self.shape.name.as_str();
        if entries.iter().any(|(name, _)| *name == table) {
            entries.retain(|(name, _)| *name == table);
        } else if entries.iter().any(|(name, _)| name.eq_ignore_ascii_case(table)) {
            entries.retain(|(name, _)| name.eq_ignore_ascii_case(table));
        } else {
            let names: Vec<&str> = entries.iter().map(|(name, _)| *name).collect();
            let detail = match names.is_empty() {
                true => "It describes no table in this format.".to_owned(),
                false => format!("It describes: {}.", shorten(&names.join(", "))),
            };
            return Err(Error::invalid(format!("it has no entry named \"{table}\"")).detail(detail));
        }
        Ok(entries.into_iter().map(|(_, entry)| entry).collect())
    }
}

/// The reason to skip something. Any other error refuses the whole document.
pub fn cannot(why: impl Into<String>) -> Error {
    Error::unsupported(why)
}

#[derive(Debug, PartialEq)]
pub struct Skipped {
    /// What the document asked for.
    pub what: String,
    pub why: String,
}

#[derive(Debug, Default)]
pub struct Import {
    pub requests: Vec<Request>,
    pub skipped: Vec<Skipped>,
    /// Each key that a mapping has twice, with the line of the one that counts.
    pub repeated_keys: Vec<String>,
    bytes: usize,
}

impl Import {
    pub fn read(text: &str, format: Format, target: Target) -> Result<Self> {
        let (document, repeated_keys) =
            target.shape.at("document", yaml::parse(text, target.allow_cancel))?;
        let mut import = Self { repeated_keys, ..Self::default() };
        match format {
            Format::Croft => unreachable!("a spec is applied whole, with nothing skipped"),
            Format::Dbt => dbt::read(&document, target, &mut import)?,
            Format::Odcs => odcs::read(&document, target, &mut import)?,
        }
        Ok(import)
    }

    /// Takes the translation of `what`, or the reason why there is none.
    pub(super) fn add(
        &mut self,
        what: &str,
        translation: Result<Request>,
        target: Target,
    ) -> Result<()> {
        let Target { shape, allow_cancel, .. } = target;
        allow_cancel();
        match translation {
            Ok(request) => {
                self.bytes += request.rule.len() + request.filter.as_ref().map_or(0, String::len);
                self.requests.push(request);
            }
            Err(error) if error.code == SqlState::NOT_SUPPORTED => {
                self.skipped.push(Skipped { what: shorten(what), why: shorten(&error.message) })
            }
            Err(error) => return shape.at(what, Err(error)),
        }
        if self.bytes > budget::MAX_RULE_BYTES {
            return shape.at("document", Err(budget::too_many_checks()));
        }
        shape.at("document", budget::admit_checks(self.requests.len() + self.skipped.len()))
    }
}

/// Each rule, with its filter and a mark if it warns, and then each reason to skip.
#[cfg(test)]
pub fn outline(text: &str, format: Format) -> Result<Vec<String>> {
    let find = |schema: Option<&str>, name: &str| {
        (name == "customers").then(|| format!("{}.{name}", schema.unwrap_or("public")))
    };
    let target = Target { shape: &super::shape::orders(), find_table: &find, allow_cancel: || {} };
    let import = Import::read(text, format, target)?;
    let rules = import.requests.iter().map(|request| {
        let mark = if request.options.on_failure.blocks() { "" } else { "warn " };
        let filter = request.filter.iter().map(|filter| format!(" if {filter}"));
        format!("{mark}{}{}", request.rule, filter.collect::<String>())
    });
    let skipped = import.skipped.iter().map(|each| format!("{}: {}", each.what, each.why));
    Ok(rules.chain(skipped).collect())
}

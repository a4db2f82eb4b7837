//! What a property describes: a column, or a value inside one.

use serde_json::Value;

use super::values::{literal, number};
use crate::error::{Error, Result};
use crate::spec::Kind;
use crate::spec::import::cannot;
use crate::spec::pattern::{Dialect, translate};
use crate::spec::shape::Column;
use crate::spec::sql::string;

/// Each property inside a value repeats the path to it.
const MAX_PATH_BYTES: usize = 2048;

#[derive(Clone)]
pub struct Field {
    /// Of the kind `Jsonb` when it is inside a column.
    pub column: Column,
    pub is_inside: bool,
    /// It is in json or jsonb, where no declared type limits what it holds.
    pub is_untyped: bool,
    /// The object that it is a member of.
    parent: Option<String>,
    /// The lists around it, outermost first, as items of a FROM clause.
    lists: Vec<String>,
}

/// `then`, if `json` is of this type, and otherwise NULL, which passes.
fn if_type(json: &str, name: &str, then: &str) -> String {
    format!("CASE jsonb_typeof({json}) WHEN '{name}' THEN {then} END")
}

impl Field {
    pub fn new(column: Column) -> Self {
        let is_untyped = matches!(column.kind, Kind::Json | Kind::Jsonb);
        Self { column, is_inside: false, is_untyped, parent: None, lists: Vec::new() }
    }

    pub fn member(&self, name: &str) -> Result<Self> {
        let parent = self.json()?;
        let mut member = self.inner(format!("{parent} -> {}", string(name)))?;
        member.parent = Some(parent);
        Ok(member)
    }

    pub fn item(&self) -> Result<Self> {
        let alias = format!("item{}", self.lists.len() + 1);
        let mut item = self.inner(format!("{alias}.value"))?;
        item.lists
            .push(format!("jsonb_array_elements({}) {alias}", self.when("array", str::to_owned)?));
        Ok(item)
    }

    fn inner(&self, sql: String) -> Result<Self> {
        if sql.len() + self.lists.iter().map(String::len).sum::<usize>() > MAX_PATH_BYTES {
            return Err(cannot("the path to it is too long"));
        }
        let column = Column { sql, kind: Kind::Jsonb };
        Ok(Self { column, is_inside: true, parent: None, ..self.clone() })
    }

    fn json(&self) -> Result<String> {
        let sql = &self.column.sql;
        match self.column.kind {
            Kind::Jsonb => Ok(sql.clone()),
            Kind::Json => Ok(format!("{sql}::jsonb")),
            Kind::Other => Ok(format!("to_jsonb({sql})")),
            _ => Err(cannot("the column's type has no values inside it")),
        }
    }

    /// An expression over the value as jsonb, if that is of this JSON type.
    pub fn when(&self, json_type: &str, then: impl Fn(&str) -> String) -> Result<String> {
        let json = self.json()?;
        Ok(if_type(&json, json_type, &then(&json)))
    }

    pub fn is_in_list(&self) -> bool {
        !self.lists.is_empty()
    }

    /// The row rule which says that `condition` holds wherever the field occurs in the row.
    pub fn everywhere(&self, condition: String) -> String {
        match self.is_in_list() {
            true => {
                let lists = self.lists.join(", ");
                format!("NOT EXISTS (SELECT FROM {lists} WHERE NOT ({condition}))")
            }
            false => condition,
        }
    }

    /// Inside a column, JSON's null is NULL.
    pub fn value(&self) -> String {
        match self.is_inside {
            true => format!("nullif({}, 'null')", self.column.sql),
            false => self.column.sql.clone(),
        }
    }

    /// A member is only required of an object that is there.
    pub fn required(&self) -> String {
        let present = format!("{} IS NOT NULL", self.value());
        match &self.parent {
            Some(parent) => self.everywhere(if_type(parent, "object", &present)),
            None if self.is_inside => self.everywhere(present),
            None => format!("not_null({})", self.value()),
        }
    }

    /// The rule for a `logicalType`, where the column's own type does not settle it.
    pub fn of_type(&self, logical_type: &str) -> Option<String> {
        let (json, logical_type) = (&self.column.sql, logical_type.to_ascii_lowercase());
        let name = match logical_type.as_str() {
            _ if !self.is_inside || !self.is_untyped => return None,
            "integer" => "number",
            name @ ("string" | "number" | "boolean" | "object" | "array") => name,
            _ => return None,
        };
        let mut rule = format!("jsonb_typeof({json}) IN ('{name}', 'null')");
        if logical_type == "integer" {
            rule += &format!(" AND mod({}, 1) = 0", self.ordered().sql);
        }
        Some(self.everywhere(rule))
    }

    /// What a length or a pattern is about.
    pub fn text(&self) -> Column {
        let json = &self.column.sql;
        match self.is_inside {
            true => {
                let sql = if_type(json, "string", &format!("{json} #>> '{{}}'"));
                Column { sql, kind: Kind::Text }
            }
            false => self.column.clone(),
        }
    }

    /// What a bound is about.
    pub fn ordered(&self) -> Column {
        let json = match self.column.kind {
            Kind::Jsonb => self.column.sql.clone(),
            Kind::Json => format!("{}::jsonb", self.column.sql),
            _ => return self.column.comparable(),
        };
        Column { sql: if_type(&json, "number", &format!("({json})::numeric")), kind: Kind::Number }
    }

    pub fn matching(&self, pattern: &str) -> Result<String> {
        Ok(format!("{} ~ {}", self.text().as_text(), translate(pattern, Dialect::JavaScript)?))
    }

    /// `options` are the property's `logicalTypeOptions`.
    pub fn among(&self, values: &[&str], options: &Value) -> Result<String> {
        if values.is_empty() {
            return Err(Error::invalid("it must list at least one value"));
        }
        if !self.is_inside {
            let column = self.column.comparable();
            let literals = values.iter().map(|value| literal(&column, value, options));
            let literals = literals.collect::<Result<Vec<_>>>()?;
            return Ok(format!("{} IN ({})", column.sql, literals.join(", ")));
        }
        let texts: Vec<String> = values.iter().map(|value| string(value)).collect();
        let as_text = format!("{} #>> '{{}}' IN ({})", self.column.sql, texts.join(", "));
        let numbers: Vec<String> = values.iter().filter_map(|value| number(value).ok()).collect();
        Ok(match numbers.is_empty() {
            true => as_text,
            false => {
                format!("coalesce({} IN ({}), {as_text})", self.ordered().sql, numbers.join(", "))
            }
        })
    }
}

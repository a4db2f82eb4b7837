//! As much of a table as the formats need to know.

use std::collections::BTreeMap;

use super::sql::{is_number, string};
use crate::error::{Error, Result, shorten};
use crate::rule::quote_name;

/// The differences between types that change how a rule is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    /// `char(n)`, whose padding a pattern would see.
    Padded,
    Number,
    /// `real`, whose 0.1 is above the bare number 0.1.
    Real,
    /// It compares with no number, and reads strings by `lc_monetary`.
    Money,
    Bytes,
    Date,
    Timestamp,
    TimestampTz,
    Json,
    Jsonb,
    Other,
}

impl Kind {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Padded)
    }
}

pub struct Shape {
    pub schema: String,
    pub name: String,
    pub columns: BTreeMap<String, Kind>,
}

/// A column, or an expression that stands in for one.
#[derive(Clone, Debug)]
pub struct Column {
    pub sql: String,
    pub kind: Kind,
}

impl Shape {
    /// Makes a reason into the refusal of a place in the spec.
    pub fn at<T>(&self, place: &str, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.about(&self.name, place))
    }

    /// The column with exactly this name.
    pub fn column(&self, name: &str) -> Result<Column> {
        match self.columns.get(name) {
            Some(kind) => Ok(Column { sql: quote_name(name), kind: *kind }),
            None => {
                let unknown = format!("column \"{}\" does not exist", shorten(name));
                Err(Error::invalid(unknown).suggest(name, self.columns.keys().map(String::as_str)))
            }
        }
    }

    /// The name that `written` means where it may also be in SQL's quotes or in another case.
    pub fn name_of(&self, written: &str) -> String {
        let quoted = written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let folded = written.to_ascii_lowercase();
        match quoted {
            _ if self.columns.contains_key(written) => written.to_owned(),
            Some(inner) => inner.replace("\"\"", "\""),
            None if self.columns.contains_key(&folded) => folded,
            None => written.to_owned(),
        }
    }
}

impl Column {
    /// A value that the column's own type will read.
    pub fn literal(&self, value: &str) -> String {
        // YAML 1.1, which dbt reads, allows 1_000.
        let digits = value.replace('_', "");
        match self.kind {
            Kind::Number | Kind::Real if !is_number(&digits) => string(value),
            Kind::Number => digits,
            Kind::Real => string(&digits),
            _ => string(value),
        }
    }

    /// What to compare with a bound or a set: money as a number, and anything else as it is.
    pub fn comparable(&self) -> Self {
        match self.kind {
            Kind::Money => Self { sql: format!("{}::numeric", self.sql), kind: Kind::Number },
            _ => self.clone(),
        }
    }

    /// In bytes for bytea, and otherwise in the characters of [`Self::as_text`].
    pub fn length(&self) -> String {
        match self.kind {
            Kind::Bytes => format!("octet_length({})", self.sql),
            _ => format!("char_length({})", self.as_text()),
        }
    }

    /// Without the padding of `char(n)`.
    pub fn as_text(&self) -> String {
        match self.kind {
            Kind::Text => self.sql.clone(),
            _ => format!("{}::text", self.sql),
        }
    }
}

#[cfg(test)]
pub fn orders() -> Shape {
    let columns = [
        ("id", Kind::Number),
        ("ratio", Kind::Real),
        ("email", Kind::Text),
        ("Order", Kind::Text),
        ("a.b", Kind::Text),
        ("day", Kind::Other),
        ("doc", Kind::Jsonb),
        ("raw", Kind::Json),
    ];
    Shape {
        schema: "public".to_owned(),
        name: "orders".to_owned(),
        columns: columns.map(|(name, kind)| (name.to_owned(), kind)).into(),
    }
}

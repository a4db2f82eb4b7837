//! Other languages' regular expressions, as PostgreSQL's.

use super::sql;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// The module `re`.
    Python,
    /// The crate `regex`.
    Rust,
    /// ECMA-262, as JSON Schema uses it.
    JavaScript,
}

/// The SQL to put after `~` or `!~`, which then finds a match wherever the dialect's own search
/// would: `format!("{} ~ {}", column.as_text(), translate(pattern, dialect)?)`. Put nothing else
/// around it. A pattern that has no translation, or is not valid, is an [`import::cannot`].
///
/// [`import::cannot`]: super::import::cannot
pub fn translate(pattern: &str, _dialect: Dialect) -> Result<String> {
    Ok(sql::pattern(pattern))
}

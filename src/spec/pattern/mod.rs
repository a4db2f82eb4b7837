//! Other languages' regular expressions, as PostgreSQL's.
//!
//! Every class is spelt out, since PostgreSQL's `\w` and `(?i)` go by the column's collation.

mod atoms;
mod classes;
mod piece;
mod rust;
mod script;

use std::sync::OnceLock;

pub use classes::Encoding;
pub use rust::is_valid as is_rust;

use super::import::cannot;
use super::sql::string;
use crate::error::{Error, Result, cut};

const MAX_BYTES: usize = 16 * 1024;
const MAX_DEPTH: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// The module `re`.
    Python,
    /// The crate `regex`.
    Rust,
    /// ECMA-262 with the flag `u`, as JSON Schema uses it.
    JavaScript,
}

/// What stays the same for as long as a backend lives.
pub struct Backend {
    pub encoding: Encoding,
    pub allow_cancel: fn(),
}

/// Until it is set, patterns are written for UTF8.
pub static BACKEND: OnceLock<Backend> = OnceLock::new();

/// The SQL to put after `~` or `!~`, which then finds a match wherever the dialect's own search
/// would: `format!("{} ~ {}", column.as_text(), translate(pattern, dialect)?)`. Put nothing else
/// around it. A pattern that has no translation, or is not valid, is an [`import::cannot`].
///
/// [`import::cannot`]: super::import::cannot
pub fn translate(pattern: &str, dialect: Dialect) -> Result<String> {
    allow_cancel();
    if pattern.len() > MAX_BYTES {
        return Err(too_large());
    }
    let translated = match dialect {
        Dialect::Rust => rust::read(pattern)?,
        Dialect::Python | Dialect::JavaScript => script::read(pattern, dialect)?,
    };
    let literal = string(translated.text());
    if literal.len() < pattern.len() + 100 {
        return Ok(literal);
    }
    // Messages show only the start of a rule, so what its author wrote comes first.
    let shown = cut(pattern, 60, "...").replace("*/", r"*\/").replace("/*", "/ *");
    let shown = shown.replace(|char: char| !char.is_ascii() || char.is_ascii_control(), "?");
    Ok(format!("/* {shown} */ {literal}"))
}

fn allow_cancel() {
    BACKEND.get().inspect(|backend| (backend.allow_cancel)());
}

fn too_large() -> Error {
    cannot("its pattern is too large for PostgreSQL's regular expressions")
}

fn invalid(why: impl std::fmt::Display) -> Error {
    cannot(format!("its pattern is not a valid regular expression: {why}"))
}

fn has_no_equal(what: &str) -> Error {
    cannot(format!("its pattern has {what}, which PostgreSQL cannot match in the same way"))
}

#[cfg(test)]
mod tests {
    use super::Dialect::{JavaScript, Python, Rust};
    use super::*;
    use crate::error::SqlState;

    #[test]
    fn a_plain_pattern_stays_readable() {
        assert_eq!(
            translate(r"^(?<a>\d{3}|x+?)-'$", JavaScript).unwrap(),
            "'^(?:[0-9]{3}|x+)-''$'"
        );
        assert_eq!(translate("(?i)a.$", Python).unwrap(), string(r"[Aa][^\n](?=\n?$)"));
        assert!(translate(r"\w*/", Rust).unwrap().starts_with(r"/* \w*\/ */ E'[0-9A-Z_a-z"));
    }

    #[test]
    fn says_why_there_is_no_translation() {
        for (pattern, dialect, why) in [
            (r"(a)\1", Python, "back reference"),
            (r"(?<a>a)\k<a>", JavaScript, "back reference"),
            ("(?>a|ab)c", Python, "atomic group"),
            ("(?:ab)*+c", Python, "possessive"),
            ("[[:alpha:]]", Python, "POSIX"),
            (r"\Aa", JavaScript, r"\A"),
            ("a{,2}", JavaScript, "lower bound"),
            ("a(?i)b", Python, "start"),
            ("(a", Python, "not closed"),
            ("(?=a)", Rust, "look-around"),
            ("(a{1000}){1000}", Rust, "too large"),
            ("a{99999999999999999999}", Python, "too large"),
            (&r"\b".repeat(50), Python, "too large"),
            (&r"\w".repeat(5000), Rust, "too large"),
            (&"(".repeat(5000), JavaScript, "nested"),
        ] {
            let error = translate(pattern, dialect).unwrap_err();
            assert_eq!(error.code, SqlState::NOT_SUPPORTED);
            assert!(error.message.contains(why), "{pattern}: {}", error.message);
        }
    }
}

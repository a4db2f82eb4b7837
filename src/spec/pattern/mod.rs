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

use super::import::cannot;
use super::sql::{self, string};
use crate::error::{Error, Result, SqlState, cut};

const MAX_BYTES: usize = 16 * 1024;
const MAX_DEPTH: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// The crate `regex`.
    Rust,
    /// ECMA-262 with the flag `u`, as JSON Schema uses it.
    JavaScript,
}

/// What stays the same for as long as a backend lives.
pub struct Backend {
    pub encoding: Encoding,
    pub allow_cancel: fn(),
    pub warn: fn(Error),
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
        Dialect::JavaScript => script::read(pattern)?,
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

/// Like [`translate`] from Rust, but it leaves to PostgreSQL what 0.1.0 accepted that way: a pattern
/// that is not Rust's, and so has no meaning to keep, or one whose classes cannot be spelt out.
pub fn rust_or_native(pattern: &str) -> Result<String> {
    if !rust::is_valid(pattern) {
        return Ok(sql::pattern(pattern));
    }
    let lower = pattern.to_ascii_lowercase();
    let has = |escapes: &[&str]| escapes.iter().any(|escape| lower.contains(escape));
    translate(pattern, Dialect::Rust).or_else(|error| {
        if !has(&[r"\d", r"\s", r"\w"]) || has(&[r"\b", r"\p", r"\<", r"\>"]) {
            return Err(Error::invalid(error.message));
        }
        let shown = cut(pattern, 60, "...");
        let message = format!("\"{shown}\" runs as PostgreSQL's own pattern, not as Rust's");
        let hint = "Its classes cannot be spelt out here, so they go by the column's collation.";
        BACKEND.get().inspect(|it| (it.warn)(Error::new(SqlState::WARNING, message).hint(hint)));
        Ok(sql::pattern(pattern))
    })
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
    use super::Dialect::{JavaScript, Rust};
    use super::*;

    #[test]
    fn a_plain_pattern_stays_readable() {
        assert_eq!(
            translate(r"^(?<a>\d{3}|x+?)-'$", JavaScript).unwrap(),
            "'^(?:[0-9]{3}|x+)-''$'"
        );
        assert_eq!(translate("(?i)a.$", Rust).unwrap(), string(r"[Aa][^\n]$"));
        assert!(translate(r"\w*/", Rust).unwrap().starts_with(r"/* \w*\/ */ E'[0-9A-Z_a-z"));
    }

    #[test]
    fn says_why_there_is_no_translation() {
        for (pattern, dialect, why) in [
            (r"(a)\1", JavaScript, "back reference"),
            (r"(?<a>a)\k<a>", JavaScript, "back reference"),
            ("(?>a|ab)c", JavaScript, "atomic group"),
            ("(?:ab)*+c", JavaScript, "nothing to repeat"),
            ("[[:alpha:]]", JavaScript, "POSIX"),
            (r"\Aa", JavaScript, r"\A"),
            ("a{,2}", JavaScript, "lower bound"),
            ("a(?i)b", JavaScript, "start"),
            ("(a", JavaScript, "not closed"),
            ("(?=a)", Rust, "look-around"),
            ("(a{1000}){1000}", Rust, "too large"),
            ("a{99999999999999999999}", JavaScript, "too large"),
            (&r"\b".repeat(50), Rust, "too large"),
            (&r"\w".repeat(5000), Rust, "too large"),
            (&"(".repeat(5000), JavaScript, "nested"),
        ] {
            let error = translate(pattern, dialect).unwrap_err();
            assert_eq!(error.code, SqlState::NOT_SUPPORTED);
            assert!(error.message.contains(why), "{pattern}: {}", error.message);
        }
    }
}

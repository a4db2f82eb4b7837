//! Errors and notices as plain data. `pg::error` sends them.

use std::fmt;

/// A five-character SQLSTATE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SqlState(pub [u8; 5]);

impl SqlState {
    pub const SUCCESS: Self = Self(*b"00000");
    pub const WARNING: Self = Self(*b"01000");
    pub const NOT_SUPPORTED: Self = Self(*b"0A000");
    pub const DATA_EXCEPTION: Self = Self(*b"22000");
    pub const NULL_ARGUMENT: Self = Self(*b"22004");
    pub const BAD_ARGUMENT: Self = Self(*b"22023");
    pub const NOT_NULL_VIOLATION: Self = Self(*b"23502");
    pub const UNIQUE_VIOLATION: Self = Self(*b"23505");
    pub const CHECK_VIOLATION: Self = Self(*b"23514");
    pub const READ_ONLY: Self = Self(*b"25006");
    pub const STILL_NEEDED: Self = Self(*b"2BP01");
    pub const TRIGGER_PROTOCOL: Self = Self(*b"39P01");
    pub const SERIALIZATION_FAILURE: Self = Self(*b"40001");
    pub const DEADLOCK: Self = Self(*b"40P01");
    pub const NO_PRIVILEGE: Self = Self(*b"42501");
    pub const SYNTAX: Self = Self(*b"42601");
    pub const INVALID_NAME: Self = Self(*b"42602");
    pub const DUPLICATE_COLUMN: Self = Self(*b"42701");
    pub const UNDEFINED_COLUMN: Self = Self(*b"42703");
    pub const UNDEFINED_OBJECT: Self = Self(*b"42704");
    pub const DUPLICATE_OBJECT: Self = Self(*b"42710");
    pub const AMBIGUOUS: Self = Self(*b"42725");
    pub const GROUPING_ERROR: Self = Self(*b"42803");
    pub const DATATYPE_MISMATCH: Self = Self(*b"42804");
    pub const WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const UNDEFINED_FUNCTION: Self = Self(*b"42883");
    pub const UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const DUPLICATE_TABLE: Self = Self(*b"42P07");
    pub const INVALID_DEFINITION: Self = Self(*b"42P17");
    pub const OUT_OF_MEMORY: Self = Self(*b"53200");
    pub const LIMIT_EXCEEDED: Self = Self(*b"54000");
    pub const TOO_DEEP: Self = Self(*b"54001");
    pub const WRONG_STATE: Self = Self(*b"55000");
    pub const IN_USE: Self = Self(*b"55006");
    pub const LOCK_TIMEOUT: Self = Self(*b"55P03");

    pub fn in_class(self, class: &str) -> bool {
        self.0.starts_with(class.as_bytes())
    }

    /// Whether a value, and not the code that was given it, is at fault: the server's errors about
    /// data, and those that a function raises on purpose, with PL/pgSQL's codes or one of its own.
    pub fn blames_data(self) -> bool {
        const OTHER_CLASSES: [&str; 33] = [
            "0", "10", "21", "24", "25", "26", "27", "28", "2B", "2D", "2F", "34", "38", "39",
            "3B", "3D", "3F", "40", "42", "44", "53", "54001", "54011", "54023", "55", "57", "58",
            "72", "F0", "HV", "P0000", "P0003", "XX",
        ];
        !OTHER_CLASSES.iter().any(|class| self.in_class(class))
    }

    /// Trouble that says nothing about a rule or a row: cancels, timeouts, deadlocks,
    /// serialization failures, exhausted resources and damaged storage.
    pub fn is_interruption(self) -> bool {
        ["25", "40", "53", "57", "58", "72", "55P03", "XX001", "XX002"]
            .iter()
            .any(|class| self.in_class(class))
    }
}

impl fmt::Debug for SqlState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.0))
    }
}

/// The schema, table, constraint and column fields of an error.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub schema: String,
    pub table: String,
    pub constraint: String,
    pub column: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub code: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub origin: Option<Box<Origin>>,
    /// Where the server's parser stopped, in characters from 1; 0 when it did not say.
    pub position: u32,
    /// This extension made it, and not the server or a user's code. The mark survives being raised
    /// and caught again.
    pub is_ours: bool,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Rules may be 256 KiB long; a message quotes only their start.
const QUOTED_CHARS: usize = 300;

impl Error {
    pub fn new(code: SqlState, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            detail: None,
            hint: None,
            origin: None,
            position: 0,
            is_ours: true,
        }
    }

    /// The reason why a rule or a spec is refused. `about` makes the whole message of it.
    pub fn invalid(why: impl Into<String>) -> Self {
        Self::new(SqlState::INVALID_DEFINITION, why)
    }

    pub fn unsupported(why: impl Into<String>) -> Self {
        Self::new(SqlState::NOT_SUPPORTED, why)
    }

    /// A serialization failure, worded as the server's own are.
    pub fn unserializable(why: &str) -> Self {
        Self::new(SqlState::SERIALIZATION_FAILURE, format!("could not serialize access: {why}"))
            .hint("The transaction might succeed if retried.")
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// For what the SQL of an earlier release lacks.
    pub fn hint_update(self) -> Self {
        self.hint("Run ALTER EXTENSION croft_checks UPDATE.")
    }

    /// Adds the known name closest to a misspelt one, if any is close.
    pub fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match closest(word, known) {
            Some(name) => self.propose(name),
            None => self,
        }
    }

    pub fn propose(mut self, name: &str) -> Self {
        self.message += &format!("; did you mean \"{name}\"?");
        self.hint = None;
        self
    }

    /// Turns a reason into the refusal of `subject`, a rule or a place in a spec.
    pub fn about(mut self, table: &str, subject: &str) -> Self {
        self.message = format!(
            "CHECK_INVALID on {table}: \"{}\": {}",
            shorten(subject),
            shorten(&self.message)
        );
        self.is_ours = true;
        self
    }
}

/// The start of `text`, on one line.
pub fn shorten(text: &str) -> String {
    let start = cut(text, QUOTED_CHARS, "...");
    start.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}

/// `text`, or its first `chars` characters and `ellipsis`.
pub fn cut(text: &str, chars: usize, ellipsis: &str) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}{ellipsis}", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.is_empty() {
        return None;
    }
    let lower = cut(word, 100, "").to_lowercase();
    let allowed = (lower.chars().count() / 3).clamp(1, 3);
    known
        .into_iter()
        .filter(|name| *name != word)
        .map(|name| (strsim::osa_distance(&lower, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_close_names() {
        let known = ["amount", "email", "Sex"];
        assert_eq!(closest("amonut", known), Some("amount"));
        assert_eq!(closest("sex", known), Some("Sex"));
        assert_eq!(closest("quantity", known), None);
        assert_eq!(closest("email", known), None);
    }

    #[test]
    fn cuts_on_a_character_boundary() {
        assert_eq!(cut("ééééé", 2, "…"), "éé…");
        assert_eq!(cut("éé", 2, "…"), "éé");
    }
}

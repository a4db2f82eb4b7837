//! What the server answers, with assertions that chain.

use std::fmt;

use postgres::error::DbError;
use serde_json::Value;

use crate::abridged;

pub type Outcome = Result<Reply, Box<Report>>;

/// The answer to SQL that succeeded.
#[derive(Debug, Default)]
pub struct Reply {
    /// The rows of the last statement that returns any, as text.
    pub rows: Vec<Vec<Option<String>>>,
    /// The count in the last command tag.
    pub affected: u64,
    pub notices: Vec<Report>,
}

/// An error or a notice. A field that the server left out is empty.
#[derive(Clone, Default)]
pub struct Report {
    pub sql: String,
    pub severity: String,
    pub sqlstate: String,
    pub message: String,
    pub detail: String,
    pub hint: String,
    pub context: String,
    pub schema: String,
    pub table: String,
    pub constraint: String,
    pub column: String,
    /// For an error, the notices sent before it.
    pub notices: Vec<Report>,
}

impl Report {
    pub(crate) fn new(sql: &str, error: &DbError) -> Self {
        let text = |field: Option<&str>| field.unwrap_or_default().to_owned();
        Self {
            sql: abridged(sql),
            severity: error.severity().to_owned(),
            sqlstate: error.code().code().to_owned(),
            message: error.message().to_owned(),
            detail: text(error.detail()),
            hint: text(error.hint()),
            context: text(error.where_()),
            schema: text(error.schema()),
            table: text(error.table()),
            constraint: text(error.constraint()),
            column: text(error.column()),
            notices: Vec::new(),
        }
    }

    /// Everything that a person reads: message, detail, hint and context.
    pub fn text(&self) -> String {
        [&self.message, &self.detail, &self.hint, &self.context].map(String::as_str).join("\n")
    }

    /// The DETAIL under `croft_checks.error_format = 'json'`.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.detail) {
            Ok(value) => value,
            Err(why) => panic!("the detail is not JSON ({why}) in\n{self:?}"),
        }
    }

    #[track_caller]
    pub fn code(&self, sqlstate: &str) -> &Self {
        self.code_in(&[sqlstate])
    }

    #[track_caller]
    pub fn code_in(&self, sqlstates: &[&str]) -> &Self {
        self.expect(sqlstates.contains(&self.sqlstate.as_str()), "SQLSTATE", sqlstates)
    }

    #[track_caller]
    pub fn is(&self, message: &str) -> &Self {
        self.expect(self.message == message, "the message", message)
    }

    #[track_caller]
    pub fn starts(&self, prefix: &str) -> &Self {
        self.expect(self.message.starts_with(prefix), "a message starting", prefix)
    }

    #[track_caller]
    pub fn says(&self, part: &str) -> &Self {
        self.expect(self.message.contains(part), "a message with", part)
    }

    #[track_caller]
    pub fn detail_has(&self, part: &str) -> &Self {
        self.expect(self.detail.contains(part), "a detail with", part)
    }

    #[track_caller]
    pub fn hint_is(&self, hint: &str) -> &Self {
        self.expect(self.hint == hint, "the hint", hint)
    }

    /// Anywhere in [`Self::text`], in any letter case.
    #[track_caller]
    pub fn mentions(&self, part: &str) -> &Self {
        let found = self.text().to_lowercase().contains(&part.to_lowercase());
        self.expect(found, "a mention of", part)
    }

    /// Nowhere in [`Self::text`].
    #[track_caller]
    pub fn omits(&self, part: &str) -> &Self {
        self.expect(!self.text().contains(part), "no mention of", part)
    }

    /// The error's constraint field, which holds the check's name.
    #[track_caller]
    pub fn by(&self, check: &str) -> &Self {
        self.expect(self.constraint == check, "the constraint", check)
    }

    /// The error's schema and table fields.
    #[track_caller]
    pub fn on(&self, schema: &str, table: &str) -> &Self {
        self.expect(self.schema == schema && self.table == table, "the table", (schema, table))
    }

    #[track_caller]
    fn expect(&self, holds: bool, what: &str, wanted: impl fmt::Debug) -> &Self {
        assert!(holds, "expected {what} {wanted:?} in\n{self:?}");
        self
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}: {}", self.severity, self.sqlstate, abridged(&self.message))?;
        let fields = [
            ("DETAIL", &self.detail),
            ("HINT", &self.hint),
            ("CONTEXT", &self.context),
            ("SCHEMA", &self.schema),
            ("TABLE", &self.table),
            ("CONSTRAINT", &self.constraint),
            ("SQL", &self.sql),
        ];
        for (label, value) in fields {
            if !value.is_empty() {
                writeln!(f, "{label}: {}", abridged(value))?;
            }
        }
        Ok(())
    }
}

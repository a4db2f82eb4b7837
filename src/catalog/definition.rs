//! A check as it is stored. Dumps hold this JSON, so every later release must read it.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::pg::relation::Relation;
use crate::pg::{Oid, names};
use crate::rule::drift::DRIFT;
use crate::rule::{EXPRESSION, Events, Options, Properties, Request, Rule, word_at};

pub const FORMAT: u32 = 2;

/// A rule with every name resolved. It holds no OIDs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    pub rule: Rule<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// The path that the rule was written under. The functions that it calls run under it.
    pub search_path: Vec<String>,
    /// The schemas needed to read the SQL back. `IS DISTINCT FROM`, `NULLIF`, `CASE x WHEN` and
    /// `USING` have no way to spell their operator's schema.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operator_path: Vec<String>,
    /// The functions that are not built in. Reading the SQL back must find these, and no overload
    /// that someone has made since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<String>,
    /// With an `operator_path`, what it must find: each use of an operator that is not built in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operators: Vec<String>,
    /// For a rule on changes, the writes that it judges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<Events<String>>,
}

impl Bound {
    pub fn is_form(&self) -> bool {
        self.rule.form != EXPRESSION
    }

    pub fn is_drift(&self) -> bool {
        self.rule.form == DRIFT
    }

    pub fn same_rule_as(&self, other: &Self) -> bool {
        self.rule == other.rule
            && self.filter == other.filter
            && self.events == other.events
            && self.operator_path == other.operator_path
    }

    /// The events as a user would write them.
    pub fn events_text(&self) -> Option<String> {
        Some(self.events.as_ref()?.map(|sql| word_at(sql, 1).unwrap_or_default()).text())
    }

    /// The path for reading the user's text again. An operator that the text cannot qualify may
    /// have been moved off the path that it was written under.
    pub fn text_path(&self) -> Vec<String> {
        let moved_to = self.operator_path.iter().filter(|name| !self.search_path.contains(name));
        moved_to.chain(&self.search_path).cloned().collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QualifiedName {
    pub schema: String,
    pub name: String,
}

impl QualifiedName {
    pub fn of(relation: &Relation) -> Self {
        Self { schema: relation.schema(), name: relation.name() }
    }

    /// The relation that has this name now. No lock is taken.
    pub fn find(&self) -> Option<Oid> {
        names::find_relation(&self.schema, &self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// As the user wrote it, apart from later renames. It comes first, where `\d` shows it.
    pub rule: String,
    pub format: u32,
    pub name: String,
    /// The name is a default one that no longer looks it, since a column was renamed or the rule edited.
    /// Otherwise it is not stored, so that a check is the same whether or not its name was spelled out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_default_name: bool,
    /// The order in which the table's checks were added. Edits leave no gaps in it, so that checks
    /// which have come and gone make no difference to the others' triggers.
    pub position: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    pub options: Options,
    pub bound: Bound,
    /// `DateStyle`, `IntervalStyle` and `TimeZone`, for reading the user's text again.
    /// Kept only if the text has a literal: each statement copies its table's definitions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_under: Option<[String; 3]>,
    pub validated: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub key: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disabled: bool,
    /// An index that was made for this check, and goes with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<QualifiedName>,
    /// What was missing when it was restored. Writes are refused until `enable_check`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
    /// The pinned names that it reads, and that no table has. It is `incomplete` meanwhile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<QualifiedName>,
}

impl Definition {
    /// Its name is empty, and its position 0, until it is given a place among the table's checks.
    pub fn new(
        request: &Request,
        options: Options,
        bound: Bound,
        written_under: [String; 3],
    ) -> Self {
        Self {
            format: FORMAT,
            name: request.name.clone().unwrap_or_default(),
            has_default_name: false,
            position: 0,
            rule: request.rule.trim().to_owned(),
            filter: request.filter.as_ref().map(|filter| filter.trim().to_owned()),
            validated: !request.not_valid && !options.allow_existing,
            options,
            bound,
            written_under: request
                .filter
                .iter()
                .chain([&request.rule])
                .any(|text| text.contains(['\'', '$']))
                .then_some(written_under),
            key: request.key,
            disabled: false,
            index: None,
            quarantine: None,
            incomplete: None,
            awaits: Vec::new(),
        }
    }

    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let unreadable = |error| {
            Error::invalid(format!("CHECK_INVALID: a check's definition cannot be read: {error}"))
        };
        let parsed = serde_json::from_str::<Self>(text);
        let format = match &parsed {
            Ok(definition) => definition.format,
            Err(_) => serde_json::from_str::<Version>(text).map_err(unreadable)?.format,
        };
        match format {
            1..=FORMAT => parsed.map_err(unreadable),
            format => Err(Error::unsupported(format!(
                "a check is stored in format {format}, which this release does not know"
            ))
            .hint("Install the release of croft_checks that wrote it, or a later one.")),
        }
    }

    pub fn to_json(&self) -> String {
        let current = Self { format: FORMAT, ..self.clone() };
        serde_json::to_string(&current).expect("a definition has only string keys")
    }

    /// The columns in its events may have new names.
    pub fn rebind(&mut self, bound: Bound) {
        self.options.events = self.options.events.as_ref().and(bound.events_text());
        self.bound = bound;
    }

    pub fn is_on_changes(&self) -> bool {
        self.bound.events.is_some()
    }

    /// Whether the rows at rest in a table can neither pass nor fail it. `form` is its own.
    pub fn judges_only_writes(&self, form: &Properties) -> bool {
        form.is_batch_form() || self.is_on_changes()
    }

    /// While it waits for a pinned name it must not be bound: whatever has that name is not the
    /// pin's table.
    pub fn require_not_waiting(&self) -> Result<()> {
        match &self.incomplete {
            Some(why) if !self.awaits.is_empty() => Err(Error::invalid(why)),
            _ => Ok(()),
        }
    }

    /// As it is once its rows are known to pass.
    pub fn as_validated(&self) -> Self {
        let options = Options { allow_existing: false, ..self.options.clone() };
        Self { validated: true, options, ..self.clone() }
    }

    /// The request that gives this check.
    pub fn request(&self) -> Request {
        Request {
            rule: self.rule.clone(),
            name: Some(self.name.clone()),
            filter: self.filter.clone(),
            options: self.options.clone(),
            not_valid: !self.validated && !self.options.allow_existing,
            key: self.key,
            is_form: self.bound.is_form(),
        }
    }

    /// The key's checks come first, then the others in the order added.
    pub fn rank(&self) -> (bool, u32) {
        (!self.key, self.position)
    }
}

//! What `add_check` takes besides the rule, and which options fit which rule.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{EXPRESSION, Properties, Quarantine, Rate, Rule, Subject, Timing};
use crate::error::{Error, Result};

const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Abort,
    Warn,
    Quarantine,
    QuarantineBatch,
}

impl OnFailure {
    const ALL: [Self; 4] = [Self::Abort, Self::Warn, Self::Quarantine, Self::QuarantineBatch];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Abort => "abort",
            Self::Warn => "warn",
            Self::Quarantine => "quarantine",
            Self::QuarantineBatch => "quarantine_batch",
        }
    }

    pub fn blocks(self) -> bool {
        self != Self::Warn
    }

    pub fn quarantines(self) -> bool {
        matches!(self, Self::Quarantine | Self::QuarantineBatch)
    }
}

impl FromStr for OnFailure {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = |action: &Self| action.as_str().eq_ignore_ascii_case(text);
        Self::ALL.into_iter().find(known).ok_or_else(|| {
            Error::invalid(format!(
                "on_failure must be abort, warn, quarantine or quarantine_batch, not \"{text}\""
            ))
            .suggest(text, Self::ALL.map(Self::as_str))
        })
    }
}

/// The options that are stored with a check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub on_failure: OnFailure,
    /// `None` asks for the rule's default. [`Options::settle`] fills it in.
    pub deferred: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub guard: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerance_rate: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_batch: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_role: Option<String>,
    /// Until the check is validated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_existing: bool,
    /// As they were asked for. A rule on changes has default ones too: see `Bound::events`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quarantine_updates: bool,
}

impl Options {
    pub fn is_deferred(&self) -> bool {
        self.deferred == Some(true)
    }

    pub fn has_tolerance(&self) -> bool {
        self.tolerance.is_some() || self.tolerance_rate.is_some()
    }

    /// Whether failures stay within every tolerance given. Without one, none is tolerated.
    pub fn tolerates(&self, failing: u64, checked: u64) -> bool {
        let rate = self.tolerance_rate.as_ref();
        self.has_tolerance()
            && self.tolerance.is_none_or(|rows| failing <= rows.unsigned_abs())
            && rate.is_none_or(|rate| rate.allows(failing, checked))
    }

    /// Whether every table that a validated check admits under `old` is admitted under these. A
    /// change to an option that is not named here is taken to ask for more.
    pub fn asks_no_more_than(&self, old: &Self) -> bool {
        let others = |options: &Self| {
            let mut it = options.clone();
            (it.on_failure, it.deferred, it.message, it.guard, it.allow_existing) =
                Default::default();
            (it.tolerance, it.tolerance_rate, it.min_batch, it.for_role) = Default::default();
            it.quarantine_updates = false;
            it
        };
        let rate = |it: &Self| it.tolerance_rate.as_ref()?.to_string().parse::<f64>().ok();
        // Of two tolerances both must be met, so one that is not given sets no limit.
        let is_as_tolerant = self.has_tolerance()
            && self.on_failure == old.on_failure
            && self.tolerance.unwrap_or(i64::MAX) >= old.tolerance.unwrap_or(i64::MAX)
            && rate(self).unwrap_or(1.0) >= rate(old).unwrap_or(1.0);
        // A warning, a tolerance and an unguarded subquery may each have let failing rows in.
        let admits_as_much = old.on_failure.blocks()
            && (old.guard || !self.guard)
            && (!old.has_tolerance() || is_as_tolerant);
        others(self) == others(old) && (admits_as_much || !self.on_failure.blocks())
    }

    /// Whether a check of this form is judged at commit when `deferred` is not given.
    pub fn deferred_by_default(&self, form: &Properties) -> bool {
        form.timing == Timing::DeferredByDefault || (self.guard && !self.on_failure.quarantines())
    }

    /// Refuses options that do not fit `form`, and fills in the defaults. A refusal lists those of
    /// `all` that the option does fit.
    pub fn settle(
        mut self,
        form: &Properties,
        has_subquery: bool,
        all: &[&Properties],
    ) -> Result<Self> {
        self.guard |= form.subject == Subject::Database;
        type Test = fn(&Properties) -> bool;
        let moves_rows: Test =
            |form| matches!(form.quarantine, Quarantine::FailingRows | Quarantine::RepeatedKeys);
        let moves_batches: Test = |form| form.quarantine == Quarantine::WholeBatch;
        let defers: Test =
            |form| matches!(form.timing, Timing::Deferrable | Timing::DeferredByDefault);
        let is_row_rule: Test = |form| form.subject == Subject::Row;
        let only = |option: &str, fits: Test, others: Option<&str>| {
            let names = all.iter().filter(|form| fits(form)).map(|form| match form.name {
                EXPRESSION => "expressions",
                name => name,
            });
            let names: Vec<&str> = names.chain(others).collect();
            let (last, first) = names.split_last().expect("every option fits some form");
            let and = if first.is_empty() { "" } else { " and " };
            format!("{option} fits only {}{and}{last}", first.join(", "))
        };
        let deferrable = defers(form)
            || self.has_tolerance()
            || (form.timing == Timing::DeferrableWithSubquery && has_subquery);
        let why = if self.on_failure == OnFailure::Quarantine && !moves_rows(form) {
            only("on_failure quarantine", moves_rows, None)
        } else if self.on_failure == OnFailure::QuarantineBatch && !moves_batches(form) {
            only("on_failure quarantine_batch", moves_batches, None)
        } else if self.is_deferred() && !deferrable {
            only("deferred", defers, Some("rules with a subquery or a tolerance"))
        } else if let Some(why) = self.misfit(form, has_subquery) {
            why.to_owned()
        } else if self.has_tolerance() && !is_row_rule(form) && form.subject != Subject::Change {
            only("a tolerance", is_row_rule, None)
        } else {
            self.deferred = self.deferred.or(Some(self.deferred_by_default(form)));
            return Ok(self);
        };
        Err(Error::invalid(why))
    }

    /// For a rule on changes, before [`Self::settle`].
    pub fn settle_on_changes(self) -> Result<Self> {
        let why = if self.on_failure.quarantines() {
            "quarantine fits no rule on changes"
        } else if self.is_deferred() {
            "deferred fits no rule on changes, since those are judged as each statement ends"
        } else if self.allow_existing {
            "allow_existing fits no rule on changes, since those do not judge the rows already there"
        } else {
            return Ok(Self { deferred: Some(false), ..self });
        };
        Err(Error::invalid(why))
    }

    fn misfit(&self, form: &Properties, has_subquery: bool) -> Option<&'static str> {
        let misfits = [
            (
                self.is_deferred() && self.on_failure.quarantines(),
                "deferred does not go with quarantine",
            ),
            (
                form.subject == Subject::Database && !has_subquery,
                "an assertion must have a subquery",
            ),
            (
                self.guard && (!has_subquery || form.is_batch_form()),
                "guard fits only rules with a subquery, and no batch form",
            ),
            (self.guard && self.has_tolerance(), "guard does not go with a tolerance"),
            (
                self.allow_existing && form.is_batch_form(),
                "allow_existing fits no batch form, since those do not judge the rows already there",
            ),
            (
                self.allow_existing && self.has_tolerance(),
                "allow_existing does not go with a tolerance, which lets new rows fail",
            ),
            (
                self.quarantine_updates
                    && (self.on_failure != OnFailure::Quarantine || form.subject != Subject::Row),
                "quarantine_updates fits only expressions and not_null, with on_failure quarantine",
            ),
            (self.tolerance.is_some_and(i64::is_negative), "tolerance cannot be negative"),
            (self.min_batch.is_some_and(i64::is_negative), "min_batch cannot be negative"),
            (
                (self.min_batch.is_some() || self.for_role.is_some()) && !form.is_batch_form(),
                "min_batch and for_role fit only batch forms",
            ),
            (
                self.min_batch.is_some() && self.on_failure == OnFailure::Quarantine,
                "min_batch does not go with on_failure quarantine, which sets rows aside before the batch's size is known",
            ),
        ];
        misfits.into_iter().find_map(|(misfit, why)| misfit.then_some(why))
    }
}

/// The forms of the two checks that a key implies.
pub const KEY_FORMS: [&str; 2] = ["unique", "not_null"];

/// A check as a user asks for it, through `add_check` or a spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub rule: String,
    pub name: Option<String>,
    pub filter: Option<String>,
    pub options: Options,
    pub not_valid: bool,
    /// One of the two checks that a key implies.
    pub key: bool,
    /// The rule is a form, even if the user has a function of that name.
    pub is_form: bool,
}

impl Request {
    pub fn new(rule: impl Into<String>) -> Self {
        Self { rule: rule.into(), ..Self::default() }
    }

    /// The checks that a key on `columns` implies.
    pub fn for_key(columns: &[String]) -> Result<[Self; 2]> {
        if columns.is_empty()
            || (1..columns.len()).any(|index| columns[..index].contains(&columns[index]))
        {
            return Err(Error::invalid("a key must name at least one column, and each only once"));
        }
        let names: Vec<String> = columns.iter().map(|name| super::quote_name(name)).collect();
        let rules = KEY_FORMS.map(|form| Rule::new(form, names.clone()).to_string());
        Ok(rules.map(|rule| Self { key: true, ..Self::new(rule) }))
    }

    pub fn vet_name(&self) -> Result<()> {
        match &self.name {
            Some(name) if name.trim().is_empty() || name.len() > MAX_NAME_BYTES => {
                Err(Error::invalid(format!(
                    "a name must be 1 to {MAX_NAME_BYTES} bytes long, and not blank"
                )))
            }
            _ => Ok(()),
        }
    }
}

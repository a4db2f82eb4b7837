//! Verdicts, and the errors and notices that tell of them.

mod counts;
mod message;
mod sample;
mod share;

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, SqlState, shorten};
use crate::rule::{OnFailure, Options};
pub use counts::Counts;
pub use message::{Format, Occasion, quarantined, rejection, warning};
pub use sample::{ANY_COLUMN, Cell, OWNER_ONLY, Sample, VALUE_CHARS};
pub use share::Share;

/// What a report says of a check, whatever its verdict.
#[derive(Debug)]
pub struct Label {
    /// The OID of the check's trigger.
    pub id: u32,
    pub table_id: u32,
    /// The table that users know, which differs on a shard.
    pub known_as: u32,
    pub owner: u32,
    /// The relations in the rule's subqueries.
    pub reads: Vec<u32>,
    /// So it may read other relations too.
    pub runs_user_code: bool,
    pub schema: String,
    pub table: String,
    pub name: String,
    /// The name is not the default one.
    pub is_named: bool,
    pub rule: String,
    /// Those of its table that the rule names, apart from its filter.
    pub columns: Vec<String>,
    pub on_failure: OnFailure,
    pub code: SqlState,
    pub message: Option<String>,
    /// Sorts the key's checks first, then the others in the order added.
    pub rank: (bool, u32),
    /// For a batch form or a tolerance, whose batches go into the history.
    pub batch_options: Option<Options>,
    pub counts: Counts,
}

impl Label {
    pub fn is_same_check(&self, other: &Self) -> bool {
        self.table_id == other.table_id && self.name == other.name
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Batch,
    Table,
}

impl Scope {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Batch => "batch",
            Self::Table => "table",
        }
    }
}

/// What was counted, which decides the summary's wording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    Rows,
    Groups,
    Nulls {
        rows: u64,
    },
    Duplicates {
        values: u64,
    },
    Size,
    /// At least `checked` rows: counting stopped there.
    Enough,
    Distinct {
        values: u64,
    },
    Condition,
    /// What an assertion finds. One that is not about rows fails by one.
    Offenders {
        are_rows: bool,
    },
    Cycles,
    #[serde(skip)]
    Drift(Box<Drift>),
    #[serde(skip)]
    CouldNotRun(Box<Error>),
}

/// A batch beside its baseline. The numbers are as `numeric` prints them, and are not for all to see.
#[derive(Clone, Debug)]
pub struct Drift {
    /// The batch's aggregate, unless that is NULL.
    pub level: Option<String>,
    pub is_finite: bool,
    /// The baseline is long enough to judge by.
    pub is_warm: bool,
    /// Of the baseline, by name.
    pub figures: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub label: Rc<Label>,
    pub scope: Scope,
    pub finding: Finding,
    pub failing: u64,
    pub checked: u64,
    pub sample: Sample,
    /// The values of its aggregates, for a whole batch or table.
    pub observed: Vec<Cell>,
}

impl Verdict {
    pub fn new(
        label: &Rc<Label>,
        scope: Scope,
        finding: Finding,
        failing: u64,
        checked: u64,
    ) -> Self {
        Self {
            label: Rc::clone(label),
            scope,
            finding,
            failing,
            checked,
            sample: Sample::default(),
            observed: Vec::new(),
        }
    }

    pub fn could_not_run(label: &Rc<Label>, scope: Scope, error: Error) -> Self {
        Self::new(label, scope, Finding::CouldNotRun(Box::new(error)), 0, 0)
    }

    pub fn with_sample(mut self, sample: Sample) -> Self {
        self.sample = sample;
        self
    }

    pub fn error(&self) -> Option<&Error> {
        match &self.finding {
            Finding::CouldNotRun(error) => Some(error),
            _ => None,
        }
    }

    pub fn ok(&self) -> bool {
        self.failing == 0 && self.error().is_none()
    }

    /// The rule and what was found: `not_null(author): 3 of 4,211 rows`.
    pub fn summary(&self) -> String {
        let rule = shorten(&self.label.rule);
        let (failing, scope) = (grouped(self.failing), self.scope.as_str());
        let rows = counted(self.checked, "row");
        let found = match &self.finding {
            Finding::Rows => format!("{failing} of {} rows", grouped(self.checked)),
            Finding::Groups => format!("{failing} of {} groups", grouped(self.checked)),
            Finding::Nulls { rows } => {
                format!("{} of {} rows are NULL", grouped(*rows), grouped(self.checked))
            }
            Finding::Duplicates { values: 0 } => "no value appears more than once".to_owned(),
            Finding::Duplicates { values } => format!(
                "{} {} more than once ({failing} rows)",
                counted(*values, "value"),
                if *values == 1 { "appears" } else { "appear" },
            ),
            Finding::Size => format!("the {scope} has {rows}"),
            Finding::Enough => format!("the {scope} has at least {rows}"),
            Finding::Distinct { values } => {
                format!("the {scope} has {} in {rows}", counted(*values, "distinct value"))
            }
            Finding::Condition if self.ok() => format!("holds for the {scope}'s {rows}"),
            Finding::Condition => format!("false for the {scope}'s {rows}"),
            Finding::Drift(drift) if !drift.is_warm => "the baseline is warming up".to_owned(),
            Finding::Drift(_) if self.ok() => format!("holds for the {scope}'s {rows}"),
            Finding::Drift(_) => format!("too far from the baseline for the {scope}'s {rows}"),
            Finding::Offenders { .. } if self.ok() => "holds".to_owned(),
            Finding::Offenders { are_rows: true } => format!("false for {rows}"),
            Finding::Offenders { are_rows: false } => "false".to_owned(),
            Finding::Cycles => {
                format!("{failing} of {} rows are in a cycle", grouped(self.checked))
            }
            Finding::CouldNotRun(error) => {
                return format!("{rule} could not run: {}", shorten(&error.message));
            }
        };
        format!("{rule}: {found}")
    }
}

/// `4211` as `4,211`.
fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

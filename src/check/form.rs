//! The questions that every form answers. None has a default, so a forgotten one fails to compile.

use std::cell::Cell;

use super::Check;
use super::change::ChangeForm;
use super::compiled::{Compiled, Term};
use super::delta::{Change, Summary};
use super::locker::Locker;
use super::search::PartReach;
use super::sql::Source;
use crate::catalog::table::Table;
use crate::error::Result;
use crate::pg::query::Snapshot;
use crate::pg::rival::Rival;
use crate::pg::search::Violations;
use crate::pg::store::Rows;
use crate::report::Verdict;
use crate::rule::{Call, Constant, Options, Properties, Role, Rule};

pub trait Form: Sync {
    fn properties(&self) -> &'static Properties;

    /// `None`, except from a form that judges only changes, which implements that trait in place of this one.
    fn on_changes(&self) -> Option<&dyn ChangeForm>;

    /// Takes the arguments that are numbers out of `call`. What is left are the rule's terms.
    fn take_constants(&self, call: &mut Call) -> Result<Vec<Constant>>;

    /// What each of so many terms is for, keys first. `None` if the form takes another number.
    fn roles(&self, terms: usize) -> Option<Vec<Role>>;

    /// Refuses options that fit the form, but not these constants.
    fn vet_options(&self, rule: &Rule<String>, options: &Options) -> Result<()>;

    /// For a form whose subject is each row: SQL that is false for a failing one.
    fn row_condition(&self, terms: &[Term]) -> Option<String>;

    /// A query for what breaks the rule, from which the planner learns which writes can do that. A
    /// form that can be guarded must have one. `compiled` lacks only the result.
    fn violations(
        &self,
        table: &Table,
        rule: &Rule<String>,
        compiled: &Compiled,
    ) -> Option<Violations>;

    /// What a write to the check's own table gives it to look at.
    fn concern(&self, write: &Summary, check: &Facts) -> Concern;

    /// Takes the locks that make two writers meet if they could break the rule together. It is asked
    /// again if one of them was busy.
    fn lock(
        &self,
        check: &Check,
        compiled: &Compiled,
        changes: &[Change],
        locker: &mut Locker,
    ) -> Reach;

    /// The locks are held by now. An error that the rule raises may be left to the caller.
    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict;

    /// A query for all of the table's rows that are to blame, if the form blames rows.
    fn failing_rows_sql(&self, check: &Check, compiled: &Compiled) -> Option<String>;

    /// A query that holds every term. It is planned when the check is added, so that whatever the
    /// server has against the rule comes out then and not at the first write.
    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String;
}

/// What a form has found out while it took its locks.
pub enum Reach {
    /// The changes cannot have broken the rule.
    Nothing,
    /// No more than the changes say.
    AsChanged,
    Everything,
    /// For each part of the search that is concerned, its index and what of it is.
    Parts(Vec<(usize, PartReach)>),
}

/// What a form is asked to judge.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// Every row of the table, with no other writer to mind.
    Table(Snapshot),
    Batch(&'a Rows),
    /// What [`Form::concern`] asked for, from one statement or, at commit, from many.
    Changes {
        changes: &'a [Change],
        reach: &'a Reach,
        /// The counts of a check that passes will be shown, so no shortcut may blur them.
        previewing: bool,
        /// A failure may yet be found to be no worse than what is allowed.
        may_be_excused: bool,
        /// A form that must await another transaction puts it here, and is then asked again.
        rival: &'a Cell<Option<Rival>>,
    },
}

impl<'a> Input<'a> {
    /// For a form that always reads all of its batch or its table.
    pub fn whole(self) -> (Source<'a>, Snapshot) {
        match self {
            Self::Table(snapshot) => (Source::Table, snapshot),
            Self::Batch(rows) => (Source::Batch(rows), Snapshot::Latest),
            Self::Changes { .. } => (Source::Table, Snapshot::Latest),
        }
    }

    /// The changes, if they say which rows to look at.
    pub fn known_changes(self) -> Option<&'a [Change]> {
        match self {
            Self::Changes { reach: Reach::Everything, .. } => None,
            Self::Changes { changes, .. } => Some(changes).filter(|all| !Change::any_whole(all)),
            Self::Table(_) | Self::Batch(_) => None,
        }
    }
}

/// What [`Form::concern`] may know of a check.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// It blocks and is validated, so the table met the rule before this write. Or what failed is allowed.
    pub held_before: bool,
    pub allows_existing: bool,
    pub has_filter: bool,
    pub guarded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concern {
    Nothing,
    /// The statement's batch, even an empty one.
    Batch,
    /// The versions inserted or updated to.
    NewRows,
    /// The same, less the updates that left the keys and the filter's columns alone.
    NewKeys,
    /// The old and new versions that can break the rule, as the plan of its violations has it.
    HarmfulRows,
    /// The same, to be followed along the plan.
    AsPlanned,
    /// The whole table, but with no lock. Only for a write that cannot help another writer to break
    /// the rule, as an insert under `min_rows` cannot.
    Growth,
    WholeTable,
}

impl Concern {
    pub fn when(self, concerned: bool) -> Self {
        if concerned { self } else { Self::Nothing }
    }
}

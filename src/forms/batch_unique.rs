//! `batch_unique(a, b)`: no two rows of the batch share the keys.

use super::shared::duplicates;
use super::shared::duplicates::Nulls;
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::error::{Result, SqlState};
use crate::pg::search::Violations;
use crate::report::Verdict;
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};

pub struct BatchUnique;

impl Form for BatchUnique {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "batch_unique",
            stem: "batch_unique",
            example: "a, b",
            named_arguments: &[],
            yields_to_function: false,
            subject: Subject::Batch,
            sql_state: SqlState::UNIQUE_VIOLATION,
            timing: Timing::Deferrable,
            quarantine: Quarantine::RepeatedKeys,
            filter: Filter::NoSubquery,
            index: Index::Unused,
            sharding: Sharding::Never,
            cost: Cost::OWN_ROWS,
            judges_deletes: false,
            reads_old_rows: false,
        }
    }

    fn on_changes(&self) -> Option<&dyn ChangeForm> {
        None
    }

    fn take_constants(&self, _: &mut Call) -> Result<Vec<Constant>> {
        Ok(Vec::new())
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms > 0).then(|| vec![Role::BatchKey; terms])
    }

    fn vet_options(&self, _: &Rule<String>, _: &Options) -> Result<()> {
        Ok(())
    }

    fn row_condition(&self, _: &[Term]) -> Option<String> {
        None
    }

    fn violations(&self, _: &Table, _: &Rule<String>, _: &Compiled) -> Option<Violations> {
        None
    }

    fn concern(&self, write: &Summary, _: &Facts) -> Concern {
        Concern::Batch.when(write.is_batch())
    }

    fn lock(&self, _: &Check, _: &Compiled, _: &[Change], _: &mut Locker) -> Reach {
        Reach::AsChanged
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        duplicates::evaluate(check, compiled, Nulls::Compared, input)
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        duplicates::counting_sql(compiled, Nulls::Compared, &check.table.sql, None)
    }
}

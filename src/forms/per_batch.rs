//! `per_batch(sum(a) < 100)`: an aggregate condition is not false for the batch.

use super::shared::aggregate;
use crate::catalog::table::Table;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::check::{Check, observed};
use crate::error::{Result, SqlState};
use crate::failures::history;
use crate::pg::search::Violations;
use crate::report::Verdict;
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};

pub struct PerBatch;

impl Form for PerBatch {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "per_batch",
            stem: "per_batch",
            example: "sum(a) < 100",
            named_arguments: &[],
            yields_to_function: false,
            subject: Subject::Batch,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::Deferrable,
            quarantine: Quarantine::WholeBatch,
            filter: Filter::Any,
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
        (terms == 1).then(|| vec![Role::AggregateCondition])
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
        // The history wants the values of every batch, which must not cost a second pass.
        let wants_values = history::wants_values() && matches!(input, Input::Batch(_));
        let both = wants_values.then(|| observed::with_condition(check, compiled, input));
        let Some((rows, fails, observed)) = both.flatten() else {
            return aggregate::evaluate_condition(check, compiled, input);
        };
        Verdict { observed, ..aggregate::condition_verdict(check, input, fails, rows) }
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        aggregate::sql(compiled, &compiled.terms[0].sql, &check.table.sql)
    }
}

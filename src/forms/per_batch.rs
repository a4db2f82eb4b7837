//! `per_batch(sum(a) < 100)`: an aggregate condition is not false for the batch.

use super::shared::aggregate;
use crate::check::Check;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::Summary;
use crate::check::form::{Concern, Facts, Form, Input};
use crate::error::{Result, SqlState};
use crate::report::Verdict;
use crate::rule::{
    Call, Constant, Filter, Index, Locks, Options, Properties, Quarantine, Role, Rule, Subject,
    Timing,
};

pub struct PerBatch;

impl Form for PerBatch {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "per_batch",
            stem: "per_batch",
            example: "sum(a) < 100",
            named_arguments: &[],
            subject: Subject::Batch,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::Statement,
            quarantine: Quarantine::WholeBatch,
            filter: Filter::Any,
            index: Index::Unused,
            locks: Locks::Nothing,
            judges_deletes: false,
            reads_old_rows: false,
        }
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

    fn concern(&self, write: &Summary, _: &Facts) -> Concern {
        Concern::Batch.when(write.is_batch())
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        aggregate::evaluate_condition(check, compiled, input)
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        aggregate::sql(compiled, &compiled.terms[0].sql, &check.table.sql)
    }
}

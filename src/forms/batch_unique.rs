//! `batch_unique(a, b)`: no two rows of the batch share the keys.

use super::shared::duplicates;
use super::shared::duplicates::Nulls;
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

pub struct BatchUnique;

impl Form for BatchUnique {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "batch_unique",
            stem: "batch_unique",
            example: "a, b",
            named_arguments: &[],
            subject: Subject::Batch,
            sql_state: SqlState::UNIQUE_VIOLATION,
            timing: Timing::Statement,
            quarantine: Quarantine::RepeatedKeys,
            filter: Filter::NoSubquery,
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
        (terms > 0).then(|| vec![Role::BatchKey; terms])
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
        duplicates::evaluate(check, compiled, Nulls::Compared, input)
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        duplicates::counting_sql(compiled, Nulls::Compared, &check.table.sql, None)
    }
}

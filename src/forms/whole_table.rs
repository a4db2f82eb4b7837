//! `whole_table(sum(a) < 100)`: an aggregate condition is not false for the table.

use super::shared::aggregate;
use super::shared::locking;
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::check::search::Suspect;
use crate::error::{Result, SqlState};
use crate::pg::query::Snapshot;
use crate::pg::search::Violations;
use crate::report::{Finding, Verdict};
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};

pub struct WholeTable;

impl Form for WholeTable {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "whole_table",
            stem: "whole_table",
            example: "sum(a) < 100",
            named_arguments: &[],
            yields_to_function: false,
            subject: Subject::Table,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::DeferredByDefault,
            quarantine: Quarantine::Nothing,
            filter: Filter::Any,
            index: Index::Unused,
            sharding: Sharding::Whole,
            cost: Cost::WHOLE_TABLE,
            judges_deletes: true,
            reads_old_rows: true,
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

    fn violations(
        &self,
        table: &Table,
        _: &Rule<String>,
        compiled: &Compiled,
    ) -> Option<Violations> {
        Some(aggregate::violations(table, compiled, &compiled.terms[0].sql))
    }

    fn concern(&self, write: &Summary, _: &Facts) -> Concern {
        Concern::AsPlanned.when(write.inserts || write.wrote_anything())
    }

    fn lock(&self, check: &Check, _: &Compiled, changes: &[Change], locker: &mut Locker) -> Reach {
        locking::whole_check(check, changes, locker)
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        let by_rows = || aggregate::evaluate_condition(check, compiled, input);
        let Input::Changes { previewing, .. } = input else { return by_rows() };
        let (whole, how) = (Suspect { part: 0, pivot: None }, (Snapshot::Latest, previewing));
        let verdict = compiled.search().unless_proved(check, whole, None, how, || Some(by_rows()));
        verdict.unwrap_or_else(|| aggregate::verdict(check, input, Finding::Condition, 0, 0))
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        aggregate::sql(compiled, &compiled.terms[0].sql, &check.table.sql)
    }
}

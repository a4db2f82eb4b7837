//! `not_null(a, b)`: none of the values is NULL.

use super::shared::locking;
use super::shared::row_rule;
use crate::catalog::table::Table;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::check::{Check, sql};
use crate::error::{Result, SqlState};
use crate::pg::search::Violations;
use crate::report::Verdict;
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};

pub struct NotNull;

impl Form for NotNull {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "not_null",
            stem: "not_null",
            example: "a, b",
            named_arguments: &[],
            yields_to_function: false,
            subject: Subject::Row,
            sql_state: SqlState::NOT_NULL_VIOLATION,
            timing: Timing::DeferrableWithSubquery,
            quarantine: Quarantine::FailingRows,
            filter: Filter::Any,
            index: Index::Unused,
            sharding: Sharding::Anywhere,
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
        (terms > 0).then(|| vec![Role::Value; terms])
    }

    fn vet_options(&self, _: &Rule<String>, _: &Options) -> Result<()> {
        Ok(())
    }

    fn row_condition(&self, terms: &[Term]) -> Option<String> {
        Some(sql::all(terms.iter().map(|value| sql::is_not_null(&value.sql))))
    }

    fn violations(
        &self,
        table: &Table,
        _: &Rule<String>,
        compiled: &Compiled,
    ) -> Option<Violations> {
        row_rule::violations(table, compiled)
    }

    fn concern(&self, write: &Summary, check: &Facts) -> Concern {
        row_rule::concern(write, check)
    }

    fn lock(
        &self,
        check: &Check,
        compiled: &Compiled,
        changes: &[Change],
        locker: &mut Locker,
    ) -> Reach {
        locking::if_guarded(check, compiled, changes, locker)
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        row_rule::evaluate(check, compiled, input)
    }

    fn failing_rows_sql(&self, check: &Check, compiled: &Compiled) -> Option<String> {
        Some(sql::failing_rows(&check.table, compiled, &check.table.sql, None))
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        sql::failing_rows(&check.table, compiled, &check.table.sql, None)
    }
}

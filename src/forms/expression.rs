//! A plain condition, which must not be false for any row.

use super::shared::row_rule;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::Summary;
use crate::check::form::{Concern, Facts, Form, Input};
use crate::check::{Check, sql};
use crate::error::{Result, SqlState};
use crate::report::Verdict;
use crate::rule::{
    Call, Constant, EXPRESSION, Filter, Index, Locks, Options, Properties, Quarantine, Role, Rule,
    Subject, Timing,
};

pub struct Expression;

impl Form for Expression {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: EXPRESSION,
            stem: "check",
            example: "a > 0",
            named_arguments: &[],
            subject: Subject::Row,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::DeferrableWithSubquery,
            quarantine: Quarantine::FailingRows,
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
        (terms == 1).then(|| vec![Role::Condition])
    }

    fn vet_options(&self, _: &Rule<String>, _: &Options) -> Result<()> {
        Ok(())
    }

    fn row_condition(&self, terms: &[Term]) -> Option<String> {
        Some(terms[0].sql.clone())
    }

    fn concern(&self, write: &Summary, _: &Facts) -> Concern {
        Concern::NewRows.when(write.has_new_rows)
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        row_rule::evaluate(check, compiled, input)
    }

    fn failing_rows_sql(&self, check: &Check, compiled: &Compiled) -> Option<String> {
        Some(sql::failing_rows(check, compiled, &check.table.sql, None))
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        sql::failing_rows(check, compiled, &check.table.sql, None)
    }
}

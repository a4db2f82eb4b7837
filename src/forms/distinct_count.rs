//! `distinct_count(a, min => 2, max => 9)`: the batch's number of distinct values is within the bounds.

use super::shared::aggregate;
use crate::catalog::table::Table;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::check::{Check, sql};
use crate::error::{Result, SqlState};
use crate::pg::error::OrRaise;
use crate::pg::search::Violations;
use crate::report::{Finding, Verdict};
use crate::rule::{
    Bounds, Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule,
    Sharding, Subject, Timing,
};

pub struct DistinctCount;

impl Form for DistinctCount {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "distinct_count",
            stem: "distinct_count",
            example: "a, min => 2, max => 9",
            named_arguments: &["min", "max"],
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

    fn take_constants(&self, call: &mut Call) -> Result<Vec<Constant>> {
        Ok(Bounds::read(|name| call.take(name))?.constants())
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms == 1).then(|| vec![Role::BatchKey])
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
        let (rows, values) = aggregate::measure(
            check,
            input,
            |source| counting_sql(compiled, source),
            |row| row.count(1),
        );
        let miss = Bounds::of(check.rule()).or_raise().miss(values);
        aggregate::verdict(check, input, Finding::Distinct { values }, miss, rows)
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        counting_sql(compiled, &check.table.sql)
    }
}

/// Gives the rows and the distinct values. `count(DISTINCT ...)` would leave NULL out.
fn counting_sql(compiled: &Compiled, source: &str) -> String {
    let (from, key) = (sql::from(compiled, source, None), sql::list(compiled.keys()));
    format!(
        "SELECT sum(size)::int8, count(*) FROM (SELECT count(*) AS size {from} GROUP BY {key}) groups"
    )
}

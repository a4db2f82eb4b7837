//! `min_rows(n)`: the table has at least n rows.

use super::shared::aggregate;
use super::shared::locking;
use crate::catalog::table::Table;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::check::queries::PlanKey;
use crate::check::{Check, sql};
use crate::error::{Result, SqlState};
use crate::pg::error::OrRaise;
use crate::pg::search::Violations;
use crate::report::{Finding, Scope, Verdict};
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing, count,
};

pub struct MinRows;

impl Form for MinRows {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "min_rows",
            stem: "min_rows",
            example: "100",
            named_arguments: &[],
            yields_to_function: false,
            subject: Subject::Table,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::DeferredByDefault,
            quarantine: Quarantine::Nothing,
            filter: Filter::Any,
            index: Index::Unused,
            sharding: Sharding::Whole,
            cost: Cost {
                reads: "whole table, up to as many rows as it needs",
                ..Cost::WHOLE_TABLE
            },
            judges_deletes: true,
            reads_old_rows: false,
        }
    }

    fn on_changes(&self) -> Option<&dyn ChangeForm> {
        None
    }

    fn take_constants(&self, call: &mut Call) -> Result<Vec<Constant>> {
        let rows = call.positional.pop().ok_or_else(|| self.properties().misuse())?;
        Ok(vec![Constant::unnamed(count(&rows)?)])
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms == 0).then(Vec::new)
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
        rule: &Rule<String>,
        compiled: &Compiled,
    ) -> Option<Violations> {
        let is_planned = compiled.contents.has_subquery || compiled.allows_existing;
        let least = rule.constant(None).filter(|_| is_planned)?;
        Some(aggregate::violations(table, compiled, &format!("count(*) >= {}", count(least).ok()?)))
    }

    fn concern(&self, write: &Summary, check: &Facts) -> Concern {
        if check.allows_existing {
            return Concern::AsPlanned.when(write.wrote_anything());
        }
        let may_have_fewer = write.removed_rows || (write.may_have_updated && check.has_filter);
        match (may_have_fewer, check.guarded) {
            (true, _) => Concern::WholeTable,
            // Under a guard, another writer may be making the new rows stop counting.
            (false, true) => Concern::WholeTable.when(write.inserts),
            (false, false) => Concern::Growth.when(write.inserts),
        }
    }

    fn lock(&self, check: &Check, _: &Compiled, changes: &[Change], locker: &mut Locker) -> Reach {
        locking::whole_check(check, changes, locker)
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        let least = count(check.rule().constant(None).unwrap_or_default()).or_raise();
        // The LIMIT keeps it from reading more rows than it needs.
        let query = || {
            format!(
                "SELECT count(*) FROM (SELECT {} LIMIT {least}) enough",
                sql::from(compiled, &check.table.sql, None)
            )
        };
        let found = check.counts(ENOUGH.variant(0), query, &[], input.whole().1)[0];
        let finding = if found < least { Finding::Size } else { Finding::Enough };
        Verdict::new(&check.label, Scope::Table, finding, least - found, found)
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        sql::count_rows(compiled, &check.table.sql, None)
    }
}

static ENOUGH: PlanKey = PlanKey::new();

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::delta::Summary;
    use crate::check::form::{Concern, Facts, Form};

    #[test]
    fn only_a_write_that_may_leave_fewer_rows_takes_the_lock() {
        let none = Summary::default();
        let insert = Summary { inserts: true, ..none };
        let update = Summary { may_have_updated: true, ..none };
        let delete = Summary { removed_rows: true, ..none };
        let plain = Facts::default();
        for (write, check, concern) in [
            (insert, plain, Concern::Growth),
            (insert, Facts { guarded: true, ..plain }, Concern::WholeTable),
            (update, plain, Concern::Nothing),
            (update, Facts { has_filter: true, ..plain }, Concern::WholeTable),
            (delete, plain, Concern::WholeTable),
        ] {
            assert_eq!(MinRows.concern(&write, &check), concern, "{write:?}");
        }
    }
}

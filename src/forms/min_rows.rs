//! `min_rows(n)`: the table has at least n rows.

use crate::check::compiled::{Compiled, Term};
use crate::check::delta::Summary;
use crate::check::form::{Concern, Facts, Form, Input};
use crate::check::queries::PlanKey;
use crate::check::{Check, sql};
use crate::error::{Result, SqlState};
use crate::pg::error::OrRaise;
use crate::report::{Finding, Scope, Verdict};
use crate::rule::{
    Call, Constant, Filter, Index, Locks, Options, Properties, Quarantine, Role, Rule, Subject,
    Timing, count,
};

pub struct MinRows;

impl Form for MinRows {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "min_rows",
            stem: "min_rows",
            example: "100",
            named_arguments: &[],
            subject: Subject::Table,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::DeferredByDefault,
            quarantine: Quarantine::Nothing,
            filter: Filter::Any,
            index: Index::Unused,
            locks: Locks::WholeCheck,
            judges_deletes: true,
            reads_old_rows: false,
        }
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

    fn concern(&self, write: &Summary, check: &Facts) -> Concern {
        let may_have_fewer = write.removed_rows || (write.may_have_updated && check.has_filter);
        match (may_have_fewer, check.guarded) {
            (true, _) => Concern::WholeTable,
            // Under a guard, another writer may be making the new rows stop counting.
            (false, true) => Concern::WholeTable.when(write.inserts),
            (false, false) => Concern::Growth.when(write.inserts),
        }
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

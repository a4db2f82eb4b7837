//! `row_count(min => 1, max => 9)`: the batch's size is within the bounds.

use super::shared::aggregate;
use crate::catalog::table::Table;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::check::{Check, sql};
use crate::error::{Error, Result, SqlState};
use crate::pg::error::OrRaise;
use crate::pg::search::Violations;
use crate::report::{Finding, Verdict};
use crate::rule::{
    Bounds, Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule,
    Sharding, Subject, Timing,
};

pub struct RowCount;

impl Form for RowCount {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "row_count",
            stem: "row_count",
            example: "min => 1, max => 9",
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
        (terms == 0).then(Vec::new)
    }

    fn vet_options(&self, rule: &Rule<String>, options: &Options) -> Result<()> {
        match options.min_batch.and(rule.constant(Some("min"))) {
            Some(_) => Err(Error::invalid("min_batch does not fit a row_count with a minimum")),
            None => Ok(()),
        }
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
        let rows = match input {
            Input::Batch(rows) if compiled.filter.is_none() => rows.len(),
            Input::Batch(_) | Input::Table(_) | Input::Changes { .. } => {
                aggregate::measure(
                    check,
                    input,
                    |source| sql::count_rows(compiled, source, None),
                    |_| (),
                )
                .0
            }
        };
        let miss = Bounds::of(check.rule()).or_raise().miss(rows);
        aggregate::verdict(check, input, Finding::Size, miss, rows)
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        sql::count_rows(compiled, &check.table.sql, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::delta::Summary;
    use crate::check::form::{Concern, Facts, Form};
    use crate::rule::{Constant, Rule};

    fn constants(text: &str) -> Result<Vec<Constant>> {
        RowCount.take_constants(&mut crate::rule::parse(text, &["row_count"])?)
    }

    #[test]
    fn bounds_are_put_in_order_and_vetted() {
        let rule = Rule::new("row_count", Vec::new())
            .with(constants("row_count(MAX := 9, min=>1e0)").unwrap());
        assert_eq!(rule.to_string(), "row_count(min => 1, max => 9)");
        assert!(constants("row_count()").unwrap_err().message.contains("needs a bound"));
        assert!(
            constants("row_count(min => 2, max => 1)").unwrap_err().message.contains("above max")
        );
    }

    #[test]
    fn an_empty_insert_is_a_batch_and_an_empty_update_is_not() {
        let concern = |write| RowCount.concern(&write, &Facts::default());
        assert_eq!(concern(Summary { inserts: true, ..Summary::default() }), Concern::Batch);
        assert_eq!(concern(Summary { updates: true, ..Summary::default() }), Concern::Nothing);
        assert_eq!(concern(Summary { removed_rows: true, ..Summary::default() }), Concern::Nothing);
    }
}

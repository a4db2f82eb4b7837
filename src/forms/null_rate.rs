//! `null_rate(a, max => 0.1)`: at most that share of the batch is NULL.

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
use crate::pg::keys::{is_json, is_jsonb};
use crate::pg::search::Violations;
use crate::report::{Finding, Verdict};
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Rate, Role, Rule,
    Sharding, Subject, Timing,
};

pub struct NullRate;

impl Form for NullRate {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "null_rate",
            stem: "null_rate",
            example: "a, max => 0.1",
            named_arguments: &["max"],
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
        let max = call.take("max").ok_or_else(|| self.properties().misuse())?;
        Ok(vec![Constant::named("max", max.parse::<Rate>()?)])
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms == 1).then(|| vec![Role::BatchValue])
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
        let max: Rate = check.rule().constant(Some("max")).unwrap_or_default().parse().or_raise();
        let (rows, nulls) = aggregate::measure(
            check,
            input,
            |source| counting_sql(compiled, source),
            |row| row.count(1),
        );
        let verdict = |failing| {
            aggregate::verdict(check, input, Finding::Nulls { rows: nulls }, failing, rows)
        };
        if max.allows(nulls, rows) {
            return verdict(0);
        }
        let (source, snapshot) = input.whole();
        let null_rows = || {
            let from =
                sql::from(compiled, &source.name(check), Some(&counts_as_null(&compiled.terms[0])));
            format!("{} {from}", sql::select_rows(check))
        };
        verdict(nulls).with_sample(check.sample(null_rows, &source.inputs(), snapshot))
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        counting_sql(compiled, &check.table.sql)
    }
}

/// `SELECT count(*), count(*) FILTER (WHERE value IS NULL) FROM source`
fn counting_sql(compiled: &Compiled, source: &str) -> String {
    let nulls = format!("count(*) FILTER (WHERE {})", counts_as_null(&compiled.terms[0]));
    aggregate::sql(compiled, &nulls, source)
}

/// JSON's `null` counts too.
fn counts_as_null(value: &Term) -> String {
    match value.type_id {
        id if is_jsonb(id) => format!("coalesce(jsonb_typeof({}) = 'null', true)", value.sql),
        id if is_json(id) => format!("coalesce(json_typeof({}) = 'null', true)", value.sql),
        _ => sql::is_null(&value.sql),
    }
}

//! Forms that are one query over a whole batch or table, giving its size and one more value.

use crate::catalog::table::Table;
use crate::check::compiled::Compiled;
use crate::check::form::Input;
use crate::check::queries::PlanKey;
use crate::check::{Check, sql};
use crate::pg::row::Row;
use crate::pg::search::Violations;
use crate::report::{Finding, Verdict};

static MEASURE: PlanKey = PlanKey::new();

/// `SELECT count(*), aggregate FROM source WHERE filter`
pub fn sql(compiled: &Compiled, aggregate: &str, source: &str) -> String {
    format!("SELECT count(*), ({aggregate}) {}", sql::from(compiled, source, None))
}

pub fn violations(table: &Table, compiled: &Compiled, condition: &str) -> Violations {
    Violations::Rows(format!(
        "SELECT {} HAVING NOT ({condition})",
        sql::from(compiled, &table.sql, None)
    ))
}

/// Runs the query that `sql` makes from the source's name, and gives its first column, which is the
/// number of rows, with what `read` takes from the rest.
pub fn measure<T: Default>(
    check: &Check,
    input: Input,
    sql: impl FnOnce(&str) -> String,
    read: impl Fn(Row) -> T,
) -> (u64, T) {
    let (source, snapshot) = input.whole();
    let (inputs, mut found) = (source.inputs(), (0, T::default()));
    let purpose = MEASURE.variant(inputs.len() as u64);
    check.query(purpose, || sql(&source.name(check)), &inputs, snapshot, &mut |row| {
        found = (row.count(0), read(row));
        true
    });
    found
}

pub fn verdict(check: &Check, input: Input, finding: Finding, failing: u64, rows: u64) -> Verdict {
    Verdict::new(&check.label, input.whole().0.scope(), finding, failing, rows)
}

/// For a form whose one term is an aggregate condition.
pub fn evaluate_condition(check: &Check, compiled: &Compiled, input: Input) -> Verdict {
    let query = |source: &str| sql(compiled, &compiled.terms[0].sql, source);
    let (rows, fails) = measure(check, input, query, |row| row.boolean(1) == Some(false));
    condition_verdict(check, input, fails, rows)
}

pub fn condition_verdict(check: &Check, input: Input, fails: bool, rows: u64) -> Verdict {
    // No one row is to blame, so all are; an empty batch still fails by one.
    verdict(check, input, Finding::Condition, if fails { rows.max(1) } else { 0 }, rows)
}

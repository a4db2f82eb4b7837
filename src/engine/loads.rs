//! Deferred batch forms and tolerances, whose batch is all that a transaction has written.

use super::conclusion::Conclusion;
use super::{evaluate, pending};
use crate::check::Check;
use crate::check::form::Input;
use crate::error::{Error, SqlState};
use crate::pg::store::Rows;
use crate::report::{Scope, Verdict};

/// Adds a statement's rows to the check's batch, and answers whether it has. Call it as the
/// writer, who may be someone else by the time of the commit.
pub fn add(check: &Check, rows: &Rows, conclusion: &mut Conclusion) -> bool {
    match check.ready() {
        Ok(_) if evaluate::is_aimed_at_writer(check) => {
            pending::record_load(check, rows);
            return true;
        }
        Ok(_) => {}
        Err(error) => {
            conclusion.add(check, Verdict::could_not_run(&check.label, Scope::Batch, error))
        }
    }
    false
}

pub fn judge(conclusion: &mut Conclusion) {
    for (check, batch) in pending::take_loads() {
        let verdict = match check.ready().and_then(|_| batch.ok_or_else(lost)) {
            Ok((rows, columns)) => evaluate::verdict_if_large(&check, Input::Batch(&rows))
                .map(|verdict| showing_only(&columns, verdict)),
            Err(error) => Some(Verdict::could_not_run(&check.label, Scope::Batch, error)),
        };
        verdict.into_iter().for_each(|verdict| conclusion.add(&check, verdict));
    }
}

/// The table cannot stand in for the batch, as it does for other checks.
fn lost() -> Error {
    let why = "the rows that this transaction wrote no longer fit the rule or its columns";
    Error::new(SqlState::WRONG_STATE, why).hint("Call croft.check_now() before changing either.")
}

/// The other columns were not kept, and would seem to be NULL.
fn showing_only(columns: &[i16], mut verdict: Verdict) -> Verdict {
    for cells in &mut verdict.sample.rows {
        cells.retain(|cell| cell.sources.iter().all(|(_, number)| columns.contains(number)));
    }
    verdict
}

//! Whether an error that a quarantining rule raises is the fault of the rows that it was judging.

use super::conclusion::reject_at_once;
use crate::check::Check;
use crate::error::{Error, SqlState};
use crate::report::{Scope, Verdict};

fn is_fault_of_rows(check: &Check, error: &Error) -> bool {
    let Ok(compiled) = check.compiled() else {
        return false;
    };
    // Types such as `tsquery` and `regclass` refuse bad text with the codes of a bad query, and
    // `json` deep text with that of endless recursion. Where no query runs, that is all
    // they can mean.
    let runs_no_query = !compiled.runs_user_code && !compiled.contents.has_subquery;
    let is_bad_text =
        [SqlState::SYNTAX, SqlState::INVALID_NAME, SqlState::UNDEFINED_TABLE, SqlState::TOO_DEEP];
    error.code.blames_data() || (runs_no_query && is_bad_text.contains(&error.code))
}

/// A broken rule would set good rows aside, so it refuses the write. Else gives the message.
pub fn reject_unless_fault_of_row(check: &Check, error: Error) -> String {
    if !is_fault_of_rows(check, &error) {
        reject_at_once(&Verdict::could_not_run(&check.label, Scope::Batch, error));
    }
    error.message
}

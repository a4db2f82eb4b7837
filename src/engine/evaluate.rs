//! Asking a form for its verdict, when the rule itself may raise.

use super::{conclusion, meter};
use crate::check::form::Input;
use crate::check::{Check, observed};
use crate::failures::history;
use crate::pg::error::{attempt, catch};
use crate::pg::session;
use crate::report::{Scope, Verdict};

/// The form's verdict, or one that says why the rule could not run. For a blocking check that is the
/// end of the statement, so no subtransaction is spent on catching it unless asked to `recover`.
pub fn verdict(check: &Check, input: Input, recover: bool) -> Verdict {
    let recover = recover || !check.blocks() || conclusion::is_previewing();
    let outcome = check.compiled().and_then(|compiled| {
        let evaluate = || check.form.evaluate(check, compiled, input);
        if recover { attempt(evaluate) } else { catch(evaluate) }
    });
    outcome.map(|verdict| observed::explain(check, input, verdict)).unwrap_or_else(|error| {
        let verdict = Verdict::could_not_run(&check.label, input.whole().0.scope(), error);
        if recover { verdict } else { conclusion::reject_at_once(&verdict) }
    })
}

/// Whether a batch form is aimed at the current user. If its role is gone, it is aimed at all.
pub fn is_aimed_at_writer(check: &Check) -> bool {
    check.compiled().ok().and_then(|compiled| compiled.role).is_none_or(session::is_member_of)
}

/// `None` when `for_role` or `min_batch` aims the check at other batches.
pub fn batch_verdict(check: &Check, input: Input) -> Option<Verdict> {
    is_aimed_at_writer(check).then(|| verdict_if_large(check, input))?
}

/// `None` for a batch that is smaller than `min_batch`.
pub fn verdict_if_large(check: &Check, input: Input) -> Option<Verdict> {
    let is_large =
        |rows: u64| check.options().min_batch.is_none_or(|least| rows >= least.unsigned_abs());
    if matches!(input, Input::Batch(rows) if !is_large(rows.len())) {
        return None;
    }
    let _timer = meter::timer([&check.label]);
    let mut verdict = Verdict { scope: Scope::Batch, ..verdict(check, input, false) };
    if verdict.error().is_none() && !is_large(verdict.checked) {
        return None;
    }
    let lacks_values = verdict.ok() && verdict.observed.is_empty();
    if lacks_values && history::wants_values() && !conclusion::is_previewing() {
        verdict.observed = observed::of_whole(check, input, &verdict);
    }
    Some(verdict)
}

//! The usual answers to `Form::lock`.

use crate::check::Check;
use crate::check::compiled::Compiled;
use crate::check::delta::Change;
use crate::check::form::Reach;
use crate::check::locker::Locker;
use crate::pg::lock::Mode;

/// For a rule that looks beyond its own rows only in subqueries.
pub fn if_guarded(
    check: &Check,
    compiled: &Compiled,
    changes: &[Change],
    locker: &mut Locker,
) -> Reach {
    match check.options().guard {
        true => compiled.search().lock(check, changes, locker),
        false => Reach::AsChanged,
    }
}

pub fn whole_check(check: &Check, changes: &[Change], locker: &mut Locker) -> Reach {
    if !changes.iter().all(|change| matches!(change, Change::Growth)) {
        locker.space(check, 0, Mode::Exclusive);
    }
    Reach::Everything
}

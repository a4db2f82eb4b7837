//! The order in which a table's checks were added, kept as a comment on each one's trigger.
//!
//! Dumps carry comments, and tools that compare schemas pass over them.

use super::triggers::Stored;
use crate::pg::comments;

const PREFIX: &str = "Check number ";

pub fn write(check: &Stored) {
    comments::set_on_trigger(check.id, &format!("{PREFIX}{}", check.definition.position));
}

/// Gives each of a table's checks a position of its own. Those with no number, as after a dump
/// without comments, come last and in the order of their triggers' names.
pub fn read(checks: &mut [Stored]) {
    for check in checks.iter_mut().filter(|check| check.definition.format > 1) {
        let number = |comment: String| comment.strip_prefix(PREFIX)?.parse::<u16>().ok();
        check.definition.position =
            comments::of_trigger(check.id).and_then(number).map_or(0, u32::from);
    }
    checks.sort_by_key(|check| (check.definition.position == 0, check.definition.position));
    let mut last = 0_u32;
    for check in checks {
        last = check.definition.position.max(last.saturating_add(1));
        check.definition.position = last;
    }
}

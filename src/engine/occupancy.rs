//! Whether a row on its way in has the key of one that is there, for a quarantining `unique`.
//!
//! A row is looked up before it is in the index, so two loaders could each miss the other's. They
//! therefore take turns. Locks on keys would deadlock loaders that bring them in different orders.
//! The check still probes when the statement ends, and rejects whatever an update has let through.

use super::{locks, plan};
use crate::check::Check;
use crate::check::compiled::Compiled;
use crate::check::keys::{self, passes_filter};
use crate::check::locker::Claim;
use crate::pg::error::OrRaise;
use crate::pg::index::KeyIndex;
use crate::pg::probe::{Census, Probe};
use crate::pg::relation::Lock;
use crate::pg::rival::Unsettled;
use crate::pg::row::Row;

/// The turn lasts until the transaction ends.
pub fn take_turn(check: &Check) {
    locks::settle(|locker| locker.only_key(check, 0, Claim::Both));
}

pub fn is_taken(check: &Check, compiled: &Compiled, keys: Row) -> bool {
    let indexes = &check.resources().or_raise().indexes;
    check.as_owner(|| indexes.iter().any(|index| holds(check, compiled, index, keys)))
}

/// A row that another transaction is deleting is still there. To wait for that one would deadlock
/// as soon as it asked for its turn.
fn holds(check: &Check, compiled: &Compiled, index: &KeyIndex, keys: Row) -> bool {
    let Some(mut probe) = Probe::open(index, Lock::Read, None) else {
        return false;
    };
    loop {
        let mut census = Census::default();
        probe.count(keys, &mut census, u64::MAX, false);
        match census.rival {
            Some(rival) if rival.inserts => rival.wait(Unsettled::Unknown),
            None if census.certain == 0 => return false,
            _ if compiled.filter.is_none() => return true,
            _ => break,
        }
    }
    // The index may also hold rows that the filter leaves out.
    let (leaf, mut found) = (plan::target(index.table), false);
    keys::with(check, compiled, |own| {
        probe.rows(keys, |row| {
            found = leaf.adapted(row, true, |row| passes_filter(compiled, own.program.run(row)));
            !found
        })
    });
    found
}

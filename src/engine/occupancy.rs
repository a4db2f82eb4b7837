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

/// The row that has the same table key as `replacing` does not count.
pub fn is_taken(check: &Check, compiled: &Compiled, keys: Row, replacing: Option<Row>) -> bool {
    let is_covered = |column: &i16| compiled.keys().iter().any(|key| key.column == Some(*column));
    // Then it is the only row that can have these keys, though its bytes may differ.
    if replacing.is_some() && check.table.key.iter().all(is_covered) {
        return false;
    }
    let indexes = &check.resources().or_raise().indexes;
    let holds = |index: &KeyIndex| {
        let Some(mut probe) = Probe::open(index, Lock::Read, None) else {
            return false;
        };
        // A scan can miss a row whose update commits meanwhile, so it is made twice.
        if probe.entries(keys, 1) == 0
            || !(has_rows(&mut probe, keys) || has_rows(&mut probe, keys))
        {
            return false;
        }
        if compiled.filter.is_none() && replacing.is_none() {
            return true;
        }
        // The index may also hold rows that the filter leaves out.
        let (leaf, mut found) = (plan::target(index.table), false);
        keys::with(check, compiled, |own| {
            probe.rows(keys, |row| {
                found = leaf.adapted(row, true, |row| {
                    !replacing.is_some_and(|new| row.same_as(new, &check.table.key))
                        && passes_filter(compiled, own.program.run(row))
                });
                !found
            })
        });
        found
    };
    check.as_owner(|| indexes.iter().any(holds))
}

/// A row that another transaction is deleting is still there. To wait for that one would deadlock
/// as soon as it asked for its turn.
fn has_rows(probe: &mut Probe, keys: Row) -> bool {
    loop {
        let mut census = Census::default();
        probe.count(keys, &mut census, u64::MAX, false);
        match census.rival {
            Some(rival) if rival.inserts => rival.wait(Unsettled::Unknown),
            rival => return rival.is_some() || census.certain > 0,
        }
    }
}

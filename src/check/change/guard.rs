//! The locks of a guarded rule on changes.
//!
//! Each mention of a table has a lock for each value of the column that ties it to the judged row, or
//! one lock if none does. A judged write claims it for reading and a writer of that table for writing,
//! so one of the two has ended before the other goes on. The verdict is then read on a later snapshot.

use std::collections::BTreeSet;

use super::ChangeRule;
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::delta::{Delta, RowChange};
use crate::check::locker::{Claim, Locker};
use crate::pg::reads::{Read, Tie, Version};
use crate::pg::row::Row;

impl ChangeRule {
    /// For a write to the check's own table.
    pub fn claim_reads(&self, check: &Check, delta: &Delta, locker: &mut Locker) {
        for (space, read) in self.reads.iter().enumerate() {
            let is_judged = |change: RowChange| self.concerns(change) && !self.excuses(change);
            let hashes = |tie: &Tie, change: RowChange| {
                let row = match tie.version {
                    Version::Bare => Some(change.row()),
                    Version::Old => change.old(),
                    Version::New => change.new_row(),
                };
                [row.and_then(|row| tie.ours.hash(row)), None]
            };
            claim(check, (space, read, Claim::Read), delta, is_judged, hashes, locker);
        }
    }

    /// For a write to a table that the rule may read.
    pub fn claim_writes(&self, check: &Check, table: &Table, delta: &Delta, locker: &mut Locker) {
        for (space, read) in self.reads.iter().enumerate().filter(|(_, it)| it.relation == table.id)
        {
            if delta.summary.old_is_incomplete {
                locker.all_keys(check, space, Claim::Write);
                continue;
            }
            let columns = table.spell_out(&read.columns);
            // Stored rows have no system columns to compare.
            let can_compare = read.columns.iter().all(|number| *number >= 0);
            let matters = |change: RowChange| !can_compare || !change.keeps(&columns);
            let hashes = |tie: &Tie, change: RowChange| {
                let hash = |row: Option<Row>| tie.theirs.hash(row?);
                [hash(change.old()), hash(change.new_row())]
            };
            claim(check, (space, read, Claim::Write), delta, matters, hashes, locker);
        }
    }
}

fn claim(
    check: &Check,
    (space, read, claim): (usize, &Read, Claim),
    delta: &Delta,
    matters: impl Fn(RowChange) -> bool,
    hashes: impl Fn(&Tie, RowChange) -> [Option<u32>; 2],
    locker: &mut Locker,
) {
    let (mut any, mut keys, most) = (false, BTreeSet::new(), locker.most_keys());
    delta.for_each(|change| {
        if keys.len() <= most && matters(change) {
            any = true;
            keys.extend(read.tie.iter().flat_map(|tie| hashes(tie, change)).flatten());
        }
    });
    match read.tie {
        Some(_) if keys.len() > most => locker.all_keys(check, space, claim),
        Some(_) => _ = locker.keys(check, space, &keys, claim),
        None if any => locker.only_key(check, space, claim),
        None => {}
    }
}

//! Checks that are judged while an UPDATE may have a row between two partitions.
//!
//! A trigger of the new partition runs after the row has left the old one, so a write of its own is
//! judged without that row. The row must then be judged as new, though the values that the check reads
//! are as they were. Nothing tells when a cascade is under way, so any trigger's write counts.

use super::txn;
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::delta::Delta;
use crate::pg::store::Rows;
use crate::pg::{Oid, trigger};

/// `own_depth` is how many of the running triggers are known to be ours.
pub(super) fn note_judged(checks: impl Iterator<Item = Oid>, own_depth: i32) {
    if trigger::depth() > own_depth {
        txn::with(|txn| txn.judged_in_trigger.extend(checks.map(Oid::to_u32)));
    }
}

/// The old and the new versions, less the updates that left `columns` alone and cannot have been missed.
pub(super) fn changed_in(
    check: &Check,
    delta: &Delta,
    columns: &[i16],
    table: &Table,
) -> [Option<Rows>; 2] {
    let may_have_missed = table.partitioned
        && delta.pairs > 0
        && txn::peek(|txn| txn.judged_in_trigger.contains(&check.id.to_u32()));
    match may_have_missed {
        true => delta.changed_in(&[columns, table.partition_keys()].concat(), &table.layout),
        false => delta.changed_in(columns, &table.layout),
    }
}

//! Checks that are judged while an UPDATE may have a row between two partitions.
//!
//! A trigger of the new partition runs after the row has left the old one, so a write of its own is
//! judged without that row. The update cannot then be passed over for having changed nothing.

use super::txn;
use crate::check::Check;
use crate::pg::Oid;
use crate::pg::transaction::{self, Subtransaction};
use crate::pg::trigger::StatementId;

pub(super) struct Moves {
    /// Each such update that is running, with its table's root and where it began.
    running: Vec<(StatementId, Oid, Subtransaction)>,
    /// The checks that were judged meanwhile, with where the update began.
    misled: Vec<(Oid, Subtransaction)>,
}

impl Moves {
    pub const fn new() -> Self {
        Self { running: Vec::new(), misled: Vec::new() }
    }

    pub fn roll_back(&mut self, own: Subtransaction) {
        self.running.retain(|(.., began)| *began < own);
        self.misled.retain(|(_, began)| *began < own);
    }
}

pub fn begin(statement: StatementId, root: Oid) {
    let current = transaction::subtransaction();
    txn::with(|txn| txn.moves.running.push((statement, root, current)));
}

pub fn end(statement: StatementId) {
    if txn::peek(|txn| !txn.moves.running.is_empty()) {
        txn::with(|txn| txn.moves.running.retain(|(each, ..)| *each != statement));
    }
}

/// Where the outermost running update of a table that the check reads began.
fn running_under(check: &Check) -> Option<Subtransaction> {
    let reads = |root: &Oid| *root == check.table.id || check.watched().contains(root);
    txn::peek(|txn| txn.moves.running.iter().find(|(_, root, _)| reads(root)).map(|it| it.2))
}

pub(super) fn note_judged(check: &Check) {
    if let Some(noted) = running_under(check).map(|began| (check.id, began))
        && txn::peek(|txn| !txn.moves.misled.contains(&noted))
    {
        txn::with(|txn| txn.moves.misled.push(noted));
    }
}

/// Whether the check must be judged whole, now that every row is back.
pub(super) fn take_misled(check: &Check) -> bool {
    let is_misled = txn::peek(|txn| txn.moves.misled.iter().any(|(id, _)| *id == check.id));
    if !is_misled || running_under(check).is_some() {
        return false;
    }
    // A judgement in a deeper subtransaction could be undone without the update.
    let current = transaction::subtransaction();
    txn::with(|txn| txn.moves.misled.retain(|(id, began)| *id != check.id || *began < current));
    true
}

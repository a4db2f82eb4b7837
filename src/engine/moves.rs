//! Checks that are judged while an UPDATE may have a row between two partitions.
//!
//! A trigger of the new partition runs after the row has left the old one, so a write of its own is
//! judged without that row. The row must then be judged as new, though its values are as they were.

use super::txn;
use crate::check::Check;
use crate::pg::Oid;
use crate::pg::transaction::{self, Subtransaction};

pub(super) struct Moves {
    /// Where each such update began that has yet to be judged.
    unjudged: Vec<Subtransaction>,
    /// The checks that have been judged since the first did.
    misled: Vec<Oid>,
}

impl Moves {
    pub const fn new() -> Self {
        Self { unjudged: Vec::new(), misled: Vec::new() }
    }

    pub fn roll_back(&mut self, own: Subtransaction) {
        self.keep(self.unjudged.partition_point(|began| *began < own));
    }

    fn keep(&mut self, updates: usize) {
        self.unjudged.truncate(updates);
        if updates == 0 {
            self.misled.clear();
        }
    }
}

pub fn begin() {
    let current = transaction::subtransaction();
    txn::with(|txn| txn.moves.unjudged.push(current));
}

/// For the judged update that began last.
pub fn end() {
    txn::with(|txn| txn.moves.keep(txn.moves.unjudged.len().saturating_sub(1)));
}

pub(super) fn note_judged(check: &Check) {
    if txn::peek(|txn| !txn.moves.unjudged.is_empty()) && !was_misled(check) {
        txn::with(|txn| txn.moves.misled.push(check.id));
    }
}

pub(super) fn was_misled(check: &Check) -> bool {
    txn::peek(|txn| txn.moves.misled.contains(&check.id))
}

//! The foreign key cascades that have deleted rows, and whose AFTER triggers have yet to fire.
//!
//! Those triggers fire with the statement that set the cascade off, at the trigger depth at which
//! the cascade ran. Any statement that runs meanwhile is deeper.

use crate::pg::Oid;
use crate::pg::transaction::Subtransaction;
use crate::pg::trigger::depth;

/// By relation and trigger depth.
pub struct Cascades(Vec<((Oid, i32), Subtransaction)>);

impl Cascades {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn note(&mut self, relation: Oid, subtransaction: Subtransaction) {
        self.0.push(((relation, depth()), subtransaction));
    }

    pub fn is_queued(&self, relation: Oid) -> bool {
        self.0.iter().any(|(place, _)| *place == (relation, depth()))
    }

    pub fn forget(&mut self, relation: Oid) {
        self.0.retain(|(place, _)| *place != (relation, depth()));
    }

    pub fn discard_from(&mut self, subtransaction: Subtransaction) {
        self.0.retain(|(_, since)| *since < subtransaction);
    }
}

//! The levels of the batches that have passed `drift` in this transaction. They join their baselines
//! as it commits, so that no batch is judged by one that may yet be rolled back.

use std::collections::VecDeque;

use super::{plan, txn};
use crate::catalog::baselines as stored;
use crate::check::Check;
use crate::pg::baselines::Baselines;
use crate::pg::transaction::{self, Subtransaction};
use crate::pg::{Oid, relation};
use crate::report::{Finding, Verdict};
use crate::rule::drift::Limits;

/// What one subtransaction has done to one check's baseline.
#[derive(Clone)]
pub struct Addition {
    pub table: Oid,
    check: Oid,
    /// The check's, at the time.
    name: String,
    /// The transaction's earlier levels no longer count.
    resets: bool,
    levels: VecDeque<String>,
    last: usize,
}

impl Addition {
    /// `None` unless the verdict has a level to keep.
    pub fn of(check: &Check, verdict: &Verdict) -> Option<Self> {
        let Finding::Drift(drift) = &verdict.finding else { return None };
        let level = drift.level.clone().filter(|_| verdict.ok() && drift.is_finite)?;
        let last = Limits::of(check.rule()).ok()?.last;
        let (name, levels) = (check.definition.name.clone(), [level].into());
        Some(Self { table: check.table.id, check: check.id, name, resets: false, levels, last })
    }

    fn absorb(&mut self, later: Self) {
        if later.resets {
            *self = later;
        } else {
            self.levels.extend(later.levels);
            (self.name, self.last) = (later.name, later.last);
            self.levels.drain(..self.levels.len().saturating_sub(self.last));
        }
    }
}

/// In order of their subtransactions, each of which has at most one for a check.
pub struct Additions(Vec<(Subtransaction, Addition)>);

impl Additions {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    fn add(&mut self, own: Subtransaction, new: Addition) {
        let mut ours = self.0.iter_mut().rev().take_while(|(made_in, _)| *made_in == own);
        match ours.find(|(_, earlier)| earlier.check == new.check) {
            Some((_, earlier)) => earlier.absorb(new),
            None => self.0.push((own, new)),
        }
    }

    fn start_of(&self, own: Subtransaction) -> usize {
        self.0.partition_point(|(made_in, _)| *made_in < own)
    }

    pub fn release(&mut self, own: Subtransaction, parent: Subtransaction) {
        let released = self.0.split_off(self.start_of(own));
        released.into_iter().for_each(|(_, addition)| self.add(parent, addition));
    }

    pub fn roll_back(&mut self, own: Subtransaction) {
        self.0.truncate(self.start_of(own));
    }
}

pub fn note(addition: Addition) {
    let own = transaction::subtransaction();
    txn::with(|txn| txn.baselines.add(own, addition));
}

/// Empties a check's baseline. The caller has locked the table's writers out.
pub fn reset(table: Oid, check: Oid, name: &str) {
    stored::clear(table, Some(name));
    discard(table, check);
}

/// Takes back the levels that this transaction has for a check.
pub fn discard(table: Oid, check: Oid) {
    let (name, levels) = Default::default();
    note(Addition { table, check, name, resets: true, levels, last: 0 });
}

/// What the transaction has for the table so far, with one for each check.
fn so_far(table: Oid) -> Vec<Addition> {
    let mut merged = Additions::new();
    txn::with(|txn| {
        let all = txn.baselines.0.iter().filter(|(_, it)| it.table == table);
        all.for_each(|(_, it)| merged.add(0, it.clone()));
    });
    merged.0.into_iter().map(|(_, it)| it).filter(|it| !it.levels.is_empty()).collect()
}

pub fn follow_rename(table: Oid, check: Oid, name: &str) {
    for earlier in so_far(table).into_iter().filter(|it| it.check == check) {
        note(Addition { name: name.to_owned(), resets: true, ..earlier });
    }
}

/// Stores the table's levels now, for the pin that it is leaving. It may just have been dropped.
pub fn store_early(table: Oid) {
    for Addition { check, name, levels, last, .. } in so_far(table) {
        Baselines::open().inspect(|it| it.add(table, &name, &Vec::from(levels), last));
        discard(table, check);
    }
}

/// By now a check may have another name, or be gone with its table or the extension.
pub fn before_commit() {
    let mut additions = txn::with(|txn| std::mem::replace(&mut txn.baselines, Additions::new()));
    if additions.0.is_empty() {
        return;
    }
    additions.release(0, 0);
    transaction::with_snapshot(|| {
        let Some(baselines) = Baselines::open() else { return };
        for (_, Addition { table, check, name, levels, last, .. }) in additions.0 {
            if levels.is_empty() || relation::owner_of(table).is_none() {
                continue;
            }
            let target = plan::target(table);
            if let Some(check) = target.plan.checks.all.iter().find(|it| it.id == check)
                && let Ok(limits) = Limits::of(check.rule())
            {
                baselines.add(table, &check.definition.name, &Vec::from(levels), limits.last);
            } else if target.plan.disabled.contains(&name) {
                baselines.add(table, &name, &Vec::from(levels), last);
            }
        }
    });
}

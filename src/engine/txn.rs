//! All that the engine keeps for the length of a transaction, and the one place that undoes it.

use std::collections::BTreeSet;

use super::baselines::Additions;
use super::commit::CommitTrigger;
use super::pending::Pending;
use super::quarantine::Withdrawal;
use super::rehearsal::Refusal;
use super::replaying::Replaying;
use crate::pg::transaction::Subtransaction;
use crate::pg::{Backend, Oid};
use crate::report::Verdict;

pub struct Txn {
    pub(super) pending: Pending,
    pub(super) baselines: Additions,
    /// The checks that it has judged from inside a trigger.
    pub(super) judged_in_trigger: BTreeSet<u32>,
    pub(super) commit_trigger: CommitTrigger,
    /// Where it took each of the key locks that it holds.
    pub(super) key_locks: Vec<Subtransaction>,
    /// The relations whose totals it has voided for unseen writes, and where.
    pub(super) marked: Vec<(Oid, Subtransaction)>,
    /// The tables of whose rows it may have made totals.
    pub(super) totalled: BTreeSet<u32>,
    /// The checks that it has added.
    added: BTreeSet<u32>,
    /// While `croft.preview` runs, verdicts are collected here and nothing is reported.
    pub(super) preview: Option<Vec<Verdict>>,
    pub(super) replay: Option<Replaying>,
    /// While a replay is rehearsed for its quarantining checks, the rows that its screen turns away.
    pub(super) refusals: Option<Vec<Refusal>>,
    pub(super) withdrawal: Option<Withdrawal>,
}

/// The transaction that loads this library may have run `SET CONSTRAINTS` before it could be seen.
static TXN: Backend<Txn> = Backend::new(Txn::new(true));

static IS_USED: Backend<bool> = Backend::new(true);

impl Txn {
    const fn new(constraints_were_set: bool) -> Self {
        Self {
            pending: Pending::new(),
            baselines: Additions::new(),
            judged_in_trigger: BTreeSet::new(),
            commit_trigger: CommitTrigger::new(constraints_were_set),
            key_locks: Vec::new(),
            marked: Vec::new(),
            totalled: BTreeSet::new(),
            added: BTreeSet::new(),
            preview: None,
            replay: None,
            refusals: None,
            withdrawal: None,
        }
    }
}

/// `work` must not call the server, which could call back and borrow the state again.
pub(super) fn with<R>(work: impl FnOnce(&mut Txn) -> R) -> R {
    IS_USED.replace(true);
    TXN.with(work)
}

/// Like [`with`], to look only.
pub(super) fn peek<R>(work: impl FnOnce(&Txn) -> R) -> R {
    TXN.with(|txn| work(txn))
}

/// Most transactions keep nothing, and so have nothing to judge or to clear at their end.
pub(super) fn is_used() -> bool {
    IS_USED.get()
}

/// Puts `value` in a field while `work` runs, and gives back what has become of it. The field gets
/// its earlier value again even if `work` raises.
pub(super) fn scoped<T, R>(
    field: fn(&mut Txn) -> &mut Option<T>,
    value: T,
    work: impl FnOnce() -> R,
) -> (R, Option<T>) {
    struct Restore<T>(fn(&mut Txn) -> &mut Option<T>, Option<T>);
    impl<T> Drop for Restore<T> {
        fn drop(&mut self) {
            with(|txn| std::mem::swap(self.0(txn), &mut self.1));
        }
    }
    let _restore = Restore(field, with(|txn| field(txn).replace(value)));
    (work(), with(|txn| field(txn).take()))
}

/// No rollback need undo this: the check would be gone, and its OID with it.
pub fn note_added(check: Oid) {
    with(|txn| txn.added.insert(check.to_u32()));
}

pub fn has_added(check: Oid) -> bool {
    with(|txn| txn.added.contains(&check.to_u32()))
}

/// A savepoint was released, so what it did now belongs to its parent.
pub fn release(own: Subtransaction, parent: Subtransaction) {
    with(|txn| {
        txn.pending.release(own, parent);
        txn.baselines.release(own, parent);
    });
}

pub fn roll_back(own: Subtransaction) {
    with(|txn| {
        txn.commit_trigger.roll_back(own);
        txn.pending.roll_back(own);
        txn.baselines.roll_back(own);
        txn.marked.retain(|(_, marked)| *marked < own);
        txn.key_locks.retain(|taken| *taken < own);
    });
}

pub fn end() {
    if IS_USED.replace(false) {
        TXN.replace(Txn::new(false));
    }
}

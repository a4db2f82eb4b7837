//! When pending checks are judged: at commit, at `SET CONSTRAINTS ... IMMEDIATE`, or on request.
//!
//! A pre-commit callback does it, so that users' tables have no pending trigger events. But only a
//! deferred trigger learns of `SET CONSTRAINTS`, so a transaction that runs that command also queues
//! one, on `croft.commit_queue`.

use super::conclusion::Conclusion;
use super::pending::Pending;
use super::work::Work;
use super::{across, baselines, loads, moves, pending, totals, txn};
use crate::citus;
use crate::pg::invalidation::Watch;
use crate::pg::rival::Unsettled;
use crate::pg::transaction::Subtransaction;
use crate::pg::{Backend, commit_queue, names, spi, transaction};
use crate::report::Occasion;

pub struct CommitTrigger {
    constraints_were_set: bool,
    /// Where it was queued, if it has yet to fire.
    queued: Option<Subtransaction>,
    /// While it is being queued: whether it has fired at once.
    fired_at_once: Option<bool>,
}

impl CommitTrigger {
    pub const fn new(constraints_were_set: bool) -> Self {
        Self { constraints_were_set, queued: None, fired_at_once: None }
    }

    pub fn roll_back(&mut self, own: Subtransaction) {
        self.queued.take_if(|since| *since >= own);
    }
}

/// Puts checks off until commit. Under `SET CONSTRAINTS ALL IMMEDIATE` their verdicts join
/// `conclusion` instead. Call it as the writer: the owner's restricted mode cannot queue a trigger.
pub(super) fn defer(works: Vec<Work>, conclusion: &mut Conclusion) {
    for work in &works {
        work.changes.iter().for_each(|change| pending::record(&work.check, change));
    }
    let needs_trigger =
        txn::with(|txn| txn.commit_trigger.constraints_were_set) || has_foreign_servers();
    if needs_trigger && queue_trigger() {
        judge_pending(conclusion);
    }
}

/// A foreign data wrapper commits its remote work in a commit callback that may run before ours.
/// Deferred triggers run before them all.
fn has_foreign_servers() -> bool {
    static KNOWN: Backend<Option<(Watch, bool)>> = Backend::new(None);
    let known = KNOWN
        .with(|known| known.as_ref().filter(|(watch, _)| !watch.is_stale()).map(|(_, any)| *any));
    known.unwrap_or_else(|| {
        let watch = Watch::new();
        let any = !spi::catalog("SELECT FROM pg_foreign_server LIMIT 1", &[]).is_empty();
        KNOWN.replace(Some((watch, any)));
        any
    })
}

/// Answers whether it has fired at once, leaving the judging to the caller.
fn queue_trigger() -> bool {
    let is_queued = txn::with(|txn| txn.commit_trigger.queued.is_some());
    // The extension may have been dropped in this transaction.
    let Some(queue) = names::find_relation("croft", "commit_queue").filter(|_| !is_queued) else {
        return false;
    };
    let queue = || transaction::queue_trigger(queue);
    let fired =
        txn::scoped(|txn| &mut txn.commit_trigger.fired_at_once, false, queue).1 == Some(true);
    txn::with(|txn| txn.commit_trigger.queued = (!fired).then(transaction::subtransaction));
    fired
}

pub fn before_set_constraints() {
    txn::with(|txn| txn.commit_trigger.constraints_were_set = true);
    queue_if_pending();
}

/// Has the queued trigger fire without judging, and answers whether there was one.
pub fn withdraw_trigger() -> bool {
    let queue = names::find_relation("croft", "commit_queue");
    let is_queued = queue.is_some_and(commit_queue::has_queued_trigger);
    if is_queued {
        let flush = || commit_queue::flush("croft", "judge_pending");
        txn::scoped(|txn| &mut txn.commit_trigger.fired_at_once, false, flush);
    }
    is_queued
}

pub fn queue_if_pending() {
    if pending::any() && queue_trigger() {
        transaction::with_snapshot(check_now);
    }
}

/// The deferred trigger has fired.
pub fn on_trigger() {
    let is_being_queued = txn::with(|txn| {
        let trigger = &mut txn.commit_trigger;
        trigger.queued = None;
        trigger.fired_at_once.as_mut().map(|fired| *fired = true).is_some()
    });
    if !is_being_queued {
        check_now();
    }
}

fn judge_pending(conclusion: &mut Conclusion) {
    let unsettled =
        if pending::is_all_there_was() { Unsettled::Transaction } else { Unsettled::Unknown };
    loads::judge(conclusion);
    let works = pending::take();
    moves::note_judged(works.iter().map(|work| work.check.id), 0);
    across::evaluate(works, unsettled, conclusion);
}

pub fn check_now() {
    let mut conclusion = Conclusion::new(Occasion::Write);
    citus::breaking_deadlocks(|| totals::judging(|| judge_pending(&mut conclusion)));
    conclusion.deliver();
}

/// With it has gone every check. The first test spares a commit the query.
fn extension_is_gone() -> bool {
    let listed = || spi::catalog("SELECT FROM pg_extension WHERE extname = 'croft_checks'", &[]);
    names::find_relation("croft", "commit_queue").is_none()
        && transaction::with_snapshot(listed).is_empty()
}

pub fn before_commit() {
    if !txn::is_used() {
        return;
    }
    if pending::any() && !extension_is_gone() {
        transaction::with_snapshot(check_now);
    }
    baselines::before_commit();
    // Rows that have spilled hold temporary files, which must be closed before the commit goes on.
    let _closed = txn::with(|txn| std::mem::replace(&mut txn.pending, Pending::new()));
}

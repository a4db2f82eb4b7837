//! When totals are added to, voided and made.

use std::rc::Rc;

use super::work::Work;
use super::{conclusion, pending, txn};
use crate::check::Check;
use crate::check::delta::Change;
use crate::check::totals::stamp;
use crate::pg::error::attempt;
use crate::pg::lock::{self, Mode, Target};
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::store::Rows;
use crate::pg::totals::Store;
use crate::pg::{Backend, Oid, session, transaction};
use crate::rule::Subject;

/// Whether every statement of this transaction has handed over its rows. `capture` sets it.
pub static ALL_ARE_DELIVERED: Backend<fn() -> bool> = Backend::new(|| false);
/// How many judgements are under way, one inside another.
static JUDGEMENTS: Backend<usize> = Backend::new(0);

/// Runs a judgement. It may hold changes that are neither pending nor counted.
pub fn judging<T>(work: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            JUDGEMENTS.with(|count| *count -= 1);
        }
    }
    JUDGEMENTS.with(|count| *count += 1);
    let _leave = Leave;
    work()
}

/// A base is made from the table's rows. A change that is in them, and was yet to be counted, would
/// count twice.
fn are_all_counted(own_judgements: usize) -> bool {
    JUDGEMENTS.get() <= own_judgements && ALL_ARE_DELIVERED.get()()
}

/// Under the locks, and before the verdict. Answers true if the new totals make that needless.
pub(super) fn count(work: &Work, counted: &[Change]) -> bool {
    let check = &work.check;
    if check.totals().is_empty() {
        return false;
    }
    let is_unknown = work.changes.iter().any(|change| matches!(change, Change::Everything));
    if is_unknown {
        check.totals().iter().for_each(|totals| totals.void(check));
    }
    let may_make = are_all_counted(1) && !pending::any_of(check);
    check.may_make_totals.set(may_make);
    if may_make {
        note_making(check);
    }
    // Such a rule's search is one grouped query, and its harmful changes are among the counted.
    let is_plain = matches!(check.properties().subject, Subject::Group | Subject::Table)
        && check.compiled().is_ok_and(|compiled| !compiled.contents.has_subquery);
    let is_counted =
        |change: &Change| check.properties().is_table_form() || matches!(change, Change::Own(_));
    let may_prove = is_plain
        && !is_unknown
        && !work.changes.is_empty()
        && work.changes.iter().all(is_counted)
        && !conclusion::is_previewing();
    let mut is_proved = false;
    for totals in check.totals() {
        let own = counted.iter().filter_map(|change| match change {
            Change::Counted { site, adds, rows } if *site == totals.site => Some((*adds, rows)),
            _ => None,
        });
        let own: Vec<(bool, &Rows)> = own.collect();
        is_proved = !own.is_empty() && totals.count(check, &own, may_prove);
    }
    is_proved
}

fn note_making(check: &Check) {
    txn::with(|txn| {
        txn.marked.clear();
        txn.totalled.extend(check.totals().iter().map(|totals| totals.table.id.to_u32()));
    });
}

/// For changes that are neither counted nor locked.
pub(super) fn skip(check: &Check) {
    check.totals().iter().for_each(|totals| stamp::mark_unseen_write(totals.table.id));
}

/// In replica mode it fires no trigger, and a file that this transaction made is emptied in place.
pub fn before_truncate() {
    if session::is_replica_session() {
        let tables = txn::with(|txn| txn.totalled.clone()).into_iter().map(Oid::from_u32);
        let tables = tables.filter(|table| relation::owner_of(*table).is_some());
        tables.for_each(|table| transaction::with_snapshot(|| stamp::mark(table)));
    }
}

/// A row has been written where no statement trigger sees it. One mark serves until the next base.
pub fn unseen_write(relation: Oid) {
    if !txn::with(|txn| txn.marked.iter().any(|(marked, _)| *marked == relation)) {
        stamp::mark_unseen_write(Relation::open(relation, Lock::Read).root());
        let current = transaction::subtransaction();
        txn::with(|txn| txn.marked.push((relation, current)));
    }
}

/// Leaves checks ready that have just been validated. Unless the tables are `frozen`, writers wait
/// from here on, so that is done only where there is a large group.
pub fn prepare(checks: &[Rc<Check>], frozen: bool) {
    for check in checks
        .iter()
        .filter(|check| are_all_counted(0) && !pending::any_of(check) && !check.definition.disabled)
    {
        for totals in check.totals() {
            // Totals are never needed, so a value that they cannot compute is no reason to fail.
            _ = attempt(|| {
                let Some(store) = Store::open().filter(|_| frozen || totals.has_large_group(check))
                else {
                    return;
                };
                let part =
                    &check.compiled().expect("it has totals").search().parts[totals.site.part];
                lock::acquire(Target::whole(check.id, part.space as u16), Mode::Exclusive);
                totals.remake_all(check, &store);
            });
            note_making(check);
        }
    }
}

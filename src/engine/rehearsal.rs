//! Finding the rows of an upsert replay that fail a quarantining check once they are written.
//!
//! No screen sees a replay's updates, since most tables have no row trigger on UPDATE. Where a
//! waiting row alone does not tell whether it will pass, the replay is tried and rolled back.

use std::rc::Rc;

use super::screen::{NOTES, Screen};
use super::{occupancy, plan, txn};
use crate::catalog::triggers::is_ours;
use crate::check::Check;
use crate::check::queries::Purpose;
use crate::pg::Oid;
use crate::pg::layout::Adapter;
use crate::pg::query::Snapshot;
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::spi::Parameter;
use crate::pg::trigger::Event;
use crate::rule::{OnFailure, Quarantine};

/// A row that must stay in quarantine. It is plain data, and so outlasts the rollback.
pub struct Refusal {
    pub id: String,
    /// The names of those that it fails, as an array.
    pub checks: String,
    pub errors: String,
}

fn refusals(screen: &Screen) -> Vec<Refusal> {
    let mut all = Vec::new();
    if let Some(rows) = &screen.set_aside {
        rows.for_each(|row| {
            let note = |place| row.text(row.width() - NOTES.len() + place).unwrap_or_default();
            all.push(Refusal { checks: note(0), id: note(1), errors: note(2) });
        });
    }
    all
}

/// For the screen of a rehearsed statement that has ended.
pub fn hear(screen: &Screen) {
    if txn::peek(|txn| txn.refusals.is_some()) {
        let heard = refusals(screen);
        txn::with(|txn| txn.refusals.as_mut().map(|all| all.extend(heard)));
    }
}

/// Also gives the rows that the screen turned away while `write` ran.
pub fn listening<T>(write: impl FnOnce() -> T) -> (T, Vec<Refusal>) {
    let (result, heard) = txn::scoped(|txn| &mut txn.refusals, Vec::new(), write);
    (result, heard.unwrap_or_default())
}

/// A table's checks that quarantine rows.
pub struct Rehearsal {
    table: Oid,
    checks: Vec<Rc<Check>>,
}

impl Rehearsal {
    /// `None` if a look at the waiting rows is enough.
    pub fn if_needed(table: Oid) -> Option<Self> {
        let mut checks = plan::target(table).plan.checks.all.clone();
        checks.retain(|check| check.options().on_failure == OnFailure::Quarantine);
        let compares_rows =
            |check: &Rc<Check>| check.properties().is_batch_form() || reads_own_table(check);
        let is_needed =
            !checks.is_empty() && (checks.iter().any(compares_rows) || has_row_changer(table));
        is_needed.then_some(Self { table, checks })
    }

    /// Before any row is locked, as a loader does, and outside the rollback, which would end the turn.
    pub fn take_turns(&self) {
        self.checks.iter().filter(|it| is_unique(it)).for_each(|it| occupancy::take_turn(it));
    }

    /// Whether the row might pass without the others of its statement.
    pub fn may_blame_others(&self, refusal: &Refusal) -> bool {
        let is_named = |check: &Rc<Check>| {
            let array = vec![check.label.name.as_str()].text();
            refusal.checks.contains(&array[1..array.len() - 1])
        };
        self.checks.iter().filter(|it| is_unique(it) || reads_own_table(it)).any(is_named)
    }

    /// `written` is a query for rows of the table, each followed by its `croft_id`.
    pub fn screen(&self, written: &str) -> Vec<Refusal> {
        let plan = Rc::clone(&plan::target(self.table).plan);
        let mut screen = Screen::new(&plan.table, plan.screening());
        let mut own_columns = Adapter::leading(&plan.table.layout);
        let query = || written.to_owned();
        self.checks[0].query(Purpose::Once, query, &[], Snapshot::Latest, &mut |row| {
            let id = || row.text(row.width() - 1).unwrap_or_default();
            screen.examine_replacement(own_columns.adapt(row, false), id);
            true
        });
        refusals(&screen)
    }
}

fn is_unique(check: &Check) -> bool {
    check.properties().quarantine == Quarantine::RepeatedKeys && !check.properties().is_batch_form()
}

fn reads_own_table(check: &Check) -> bool {
    check.compiled().is_ok_and(|it| it.contents.relations.contains(&check.table.id))
}

/// Whether a trigger could change an updated row. One that moves to another partition is inserted.
fn has_row_changer(table: Oid) -> bool {
    relation::family(table, Lock::Read).into_iter().any(|member| {
        Relation::open(member, Lock::Read).triggers().iter().any(|trigger| {
            let shape = &trigger.shape;
            let sees_it = shape.events.contains(&Event::Update)
                || (member != table && shape.events.contains(&Event::Insert));
            shape.before && shape.each_row && sees_it && !is_ours(trigger)
        })
    })
}

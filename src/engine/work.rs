//! From a delta to what each check across rows has to look at.

use std::rc::Rc;

use super::plan;
use super::plan::Plan;
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::compiled::Compiled;
use crate::check::delta::{Change, Delta, Summary};
use crate::check::form::{Concern, Facts};
use crate::pg::links::Link;
use crate::pg::relation::{Lock, Relation};
use crate::pg::store::Rows;

pub struct Work {
    pub check: Rc<Check>,
    pub changes: Vec<Change>,
}

impl Work {
    pub fn whole(check: &Rc<Check>) -> Self {
        Self { check: Rc::clone(check), changes: vec![Change::Everything] }
    }
}

pub fn concern(check: &Check, write: &Summary) -> Concern {
    let facts = Facts {
        held_before: check.blocks() && check.definition.validated,
        has_filter: check.definition.bound.filter.is_some(),
        guarded: check.options().guard,
    };
    check.form.concern(write, &facts)
}

/// Adds what `delta` asks of its table's own checks, and of the guarded checks that read the table.
pub fn add(plan: &Plan, delta: &Delta, works: &mut Vec<Work>) {
    let mut add = |check: &Rc<Check>, changes: Vec<Change>| match works
        .iter_mut()
        .find(|work| work.check.id == check.id)
    {
        Some(work) => work.changes.extend(changes),
        None if changes.is_empty() => {}
        None => works.push(Work { check: Rc::clone(check), changes }),
    };
    let write = &delta.summary;
    for check in plan.checks.others.iter().filter(|check| !check.properties().is_batch_form()) {
        match check.ready() {
            Ok(compiled) => add(check, own_changes(check, compiled, delta)),
            Err(_)
                if write.has_new_rows
                    || (write.removed_rows && check.properties().judges_deletes) =>
            {
                add(check, vec![Change::Everything]);
            }
            Err(_) => {}
        }
    }
    let only_adds = !write.removed_rows && !write.updated_rows;
    let watchers = if only_adds { &plan.insert_watchers } else { &plan.watchers };
    let watchers = watchers.iter().filter(|_| write.wrote_anything());
    for watcher in watchers.filter_map(|watcher| Relation::try_open(*watcher, Lock::Read)) {
        let watcher = plan::target(watcher.id());
        for check in watcher.plan.checks.others.iter().filter(|check| check.options().guard) {
            let Ok(compiled) = check.compiled() else {
                add(check, vec![Change::Everything]);
                continue;
            };
            let links = compiled.links.iter().enumerate();
            for (index, link) in links.filter(|(_, link)| link.relation == plan.table.id) {
                add(check, read_changes(&plan.table, delta, index, link));
            }
        }
    }
}

fn own_changes(check: &Check, compiled: &Compiled, delta: &Delta) -> Vec<Change> {
    let own = |versions: &[&Option<Rows>]| {
        let present = versions.iter().copied().flatten().filter(|rows| !rows.is_empty());
        present.cloned().map(Change::Own).collect()
    };
    match concern(check, &delta.summary) {
        Concern::Nothing | Concern::Batch => Vec::new(),
        Concern::NewRows => own(&[&delta.new]),
        Concern::NewKeys => {
            own(&[&delta.changed_in(&compiled.key_columns, &check.table.layout)[1]])
        }
        Concern::OldAndNewRows => own(&[&delta.old, &delta.new]),
        Concern::Growth => vec![Change::Growth],
        Concern::WholeTable => vec![Change::Everything],
    }
}

/// What a write to `table` gives a guarded check that reads it through `link`.
fn read_changes(table: &Table, delta: &Delta, index: usize, link: &Link) -> Vec<Change> {
    let every_column = link.columns.iter().any(|number| *number <= 0);
    let columns = if every_column { &table.readable } else { &link.columns };
    if link.threat.removal && delta.summary.old_is_incomplete {
        return vec![Change::Everything];
    }
    let [old, new] = delta.changed_in(columns, &table.layout);
    let threatening = [old.filter(|_| link.threat.removal), new.filter(|_| link.threat.addition)];
    let change =
        |rows| if link.ties.is_empty() { Change::Everything } else { Change::Read(index, rows) };
    threatening.into_iter().flatten().filter(|rows| !rows.is_empty()).map(change).collect()
}

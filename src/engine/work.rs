//! From a delta to what each check across rows has to look at.

use std::rc::Rc;

use super::plan::Plan;
use super::{conclusion, evaluate, pending, plan};
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::compiled::Compiled;
use crate::check::delta::{Change, Delta, Summary};
use crate::check::form::{Concern, Facts, Input};
use crate::check::queries::PlanKey;
use crate::check::search::{Search, Site};
use crate::pg::query::Snapshot;
use crate::pg::relation::{Lock, Relation};
use crate::pg::store::Rows;

static ANY_ROW: PlanKey = PlanKey::new();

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
            let (search, read) = (compiled.search(), plan.table.id.to_u32());
            let sites = search
                .sites()
                .filter(|(site, table)| table.relation == read && Some(*site) != search.own_site());
            for (site, _) in sites {
                add(check, planned_changes(check, search, site, &plan.table, delta));
            }
        }
    }
}

fn own_changes(check: &Check, compiled: &Compiled, delta: &Delta) -> Vec<Change> {
    let own = |versions: &Option<Rows>| {
        versions.iter().filter(|rows| !rows.is_empty()).cloned().map(Change::Own).collect()
    };
    let own_site = || compiled.search().own_site().expect("the search reads the check's table");
    match concern(check, &delta.summary) {
        Concern::Nothing | Concern::Batch => Vec::new(),
        Concern::NewRows => own(&delta.new),
        Concern::NewKeys => own(&delta.changed_in(&compiled.key_columns, &check.table.layout)[1]),
        Concern::HarmfulRows => {
            match harmful_rows(check, compiled.search(), own_site(), &check.table, delta) {
                Some(versions) => versions.into_iter().map(Change::Own).collect(),
                None => vec![Change::Everything],
            }
        }
        Concern::AsPlanned => {
            let changes =
                planned_changes(check, compiled.search(), own_site(), &check.table, delta);
            match changes.is_empty() && delta.summary.inserts && was_excused(check, compiled) {
                true => vec![Change::Everything],
                false => changes,
            }
        }
        Concern::Growth => vec![Change::Growth],
        Concern::WholeTable => vec![Change::Everything],
    }
}

fn planned_changes(
    check: &Check,
    search: &Search,
    site: Site,
    table: &Table,
    delta: &Delta,
) -> Vec<Change> {
    match harmful_rows(check, search, site, table, delta) {
        Some(versions) if search.is_tied(site) || versions.is_empty() => {
            versions.into_iter().map(|rows| Change::At(site, rows)).collect()
        }
        _ => vec![Change::Part(site.part)],
    }
}

/// The versions among which some can break the rule at `site`. `None` if not all are known.
fn harmful_rows(
    check: &Check,
    search: &Search,
    site: Site,
    table: &Table,
    delta: &Delta,
) -> Option<Vec<Rows>> {
    let watch = search.watch(check, site, conclusion::is_previewing());
    if watch.minds_unknown_removal && delta.summary.old_is_incomplete {
        return None;
    }
    // A row that waits to be judged must not be lost sight of when its primary key changes.
    let (store, may_be_waiting) = (search.store(site), !delta.summary.is_alone || pending::any());
    let columns = if may_be_waiting { &store.columns } else { &store.read };
    // Stored rows have no system columns to compare.
    let [old, new] = match watch.skips_other_columns && columns.iter().all(|number| *number > 0) {
        true => delta.changed_in(columns, &table.layout),
        false => [delta.old.clone(), delta.new.clone()],
    };
    let harmful = [old.filter(|_| watch.harm.removal), new.filter(|_| watch.harm.addition)];
    let counts = |rows: &Rows| {
        !rows.is_empty() && (!watch.skips_other_columns || search.any_counts(check, site, rows))
    };
    Some(harmful.into_iter().flatten().filter(counts).collect())
}

/// A check on a table as a whole is added to an empty one without having to hold.
fn was_excused(check: &Check, compiled: &Compiled) -> bool {
    let holds_when_empty = || {
        !compiled.contents.has_subquery
            && evaluate::verdict(check, Input::Batch(&Rows::new(&check.table.layout)), true).ok()
    };
    let any_row =
        || format!("SELECT count(*) FROM (SELECT FROM {} LIMIT 1) first", check.table.sql);
    check.properties().is_table_form()
        && !*check.holds_when_empty.get_or_init(holds_when_empty)
        && check.counts(ANY_ROW.variant(0), any_row, &[], Snapshot::BeforeCommand)[0] == 0
}

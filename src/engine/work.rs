//! From a delta to what each check across rows has to look at.

use std::rc::Rc;

use super::moves::changed_in;
use super::plan::Plan;
use super::{conclusion, evaluate, meter, pending, plan};
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::allowance::net;
use crate::check::compiled::Compiled;
use crate::check::delta::{Change, Delta, Summary};
use crate::check::form::{Concern, Facts, Input};
use crate::check::queries::{PlanKey, Purpose};
use crate::check::search::{Search, Site};
use crate::pg::query::Snapshot;
use crate::pg::relation::{Lock, Relation};
use crate::pg::store::Rows;

static OLDER_ROW: PlanKey = PlanKey::new();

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
        held_before: (check.blocks() && check.definition.validated)
            || check.options().allow_existing,
        allows_existing: check.options().allow_existing,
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
        None if changes.is_empty() => meter::skipped([&check.label]),
        None => works.push(Work { check: Rc::clone(check), changes }),
    };
    let write = &delta.summary;
    let spans_rows = |it: &&Rc<Check>| !it.properties().is_batch_form() && !it.judges_loads();
    for check in plan.checks.others.iter().filter(spans_rows) {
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
    let watchers = plan.watchers_of(write).iter();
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
        Concern::NewRows if check.options().allow_existing => {
            let mut columns = compiled.columns_read(&check.table);
            // A row that waits to be judged must not be lost sight of when its primary key changes.
            if check.options().is_deferred() && (!delta.summary.is_alone || pending::any_of(check))
            {
                columns.extend(&check.table.primary_key);
            }
            // Stored rows have no system columns to compare.
            match columns.iter().all(|number| *number > 0) {
                true => own(&changed_in(check, delta, &columns, &check.table)[1]),
                false => own(&delta.new),
            }
        }
        Concern::NewRows => own(&delta.new),
        Concern::NewKeys => own(&changed_in(check, delta, &compiled.key_columns, &check.table)[1]),
        Concern::HarmfulRows | Concern::AsPlanned => {
            let mut changes =
                planned_changes(check, compiled.search(), own_site(), &check.table, delta);
            if !Change::any_whole(&changes)
                && delta.summary.inserts
                && was_excused(check, compiled, delta)
            {
                changes.push(Change::Everything);
            }
            changes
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
    let (watch, has_totals) =
        (search.watch(check, site, conclusion::is_previewing()), check.totals_at(site).is_some());
    if let Some(totals) = check.totals_at(site).filter(|_| delta.summary.old_is_incomplete) {
        totals.void(check);
    }
    if delta.summary.old_is_incomplete && watch.minds_unknown_removal {
        return vec![Change::Part(site.part)];
    }
    // A row that waits to be judged must not be lost sight of when its primary key changes.
    let (store, may_be_waiting) = (search.store(site), !delta.summary.is_alone || pending::any());
    let columns = if may_be_waiting { &store.columns } else { &store.read };
    // Stored rows have no system columns to compare.
    let [old, new] = match watch.skips_other_columns && columns.iter().all(|number| *number > 0) {
        true => changed_in(check, delta, columns, table),
        false => [delta.old.clone(), delta.new.clone()],
    };
    let is_pivot = search.parts[site.part].plan.nodes[site.node].is_pivot;
    let is_counted = has_totals || (search.allows_existing(check) && !is_pivot);
    let change = |(rows, adds): (Option<Rows>, bool)| {
        let rows = rows.filter(|rows| !rows.is_empty() && (is_counted || watch.minds(adds)))?;
        (!watch.skips_other_columns || search.any_counts(check, site, &rows)).then_some(())?;
        match is_counted {
            true => Some(Change::Counted { site, adds, rows }),
            false => harmful(check, search, site, &rows, adds),
        }
    };
    [(old, false), (new, true)].into_iter().filter_map(change).collect()
}

/// What the check has to look at for these rows, if any can break the rule at `site`.
fn harmful(check: &Check, search: &Search, site: Site, rows: &Rows, adds: bool) -> Option<Change> {
    let watch =
        Some(search.watch(check, site, conclusion::is_previewing())).filter(|it| it.minds(adds))?;
    let rows = if watch.skips_other_columns {
        search.without_exempt(check, site, rows, adds)?
    } else {
        rows.clone()
    };
    let write = Summary { inserts: true, has_new_rows: true, ..Summary::default() };
    Some(match concern(check, &write) {
        Concern::HarmfulRows => Change::Own(rows),
        _ if search.is_tied(site) => Change::At(site, rows),
        _ => Change::Part(site.part),
    })
}

/// What [`sift_counted`] has taken out of a check's work.
pub(super) struct Counted {
    pub changes: Vec<Change>,
    /// It has an allowance, and nothing can have harmed it but the counted changes to its own rows.
    pub may_be_excused: bool,
}

/// Takes out the changes that are to be counted, and leaves the harmful ones in their place.
pub(super) fn sift_counted(Work { check, changes }: &mut Work) -> Counted {
    let is_counted = |change: &mut Change| matches!(change, Change::Counted { .. });
    let counted: Vec<Change> = changes.extract_if(.., is_counted).collect();
    let Some(search) = check.compiled().ok().and_then(|compiled| compiled.search.as_ref()) else {
        return Counted { changes: counted, may_be_excused: false };
    };
    let netted =
        search.allows_existing(check).then(|| net::without_harmless(check, search, &counted));
    let mut may_be_excused = netted.is_some() && changes.is_empty();
    for change in netted.as_ref().unwrap_or(&counted) {
        if let Change::Counted { site, adds, rows } = change
            && let Some(harmful) = harmful(check, search, *site, rows, *adds)
        {
            may_be_excused &= Some(*site) == search.own_site();
            changes.push(harmful);
        }
    }
    Counted { changes: counted, may_be_excused }
}

/// A check on a table as a whole is added to an empty one without having to hold.
fn was_excused(check: &Check, compiled: &Compiled, delta: &Delta) -> bool {
    let holds_when_empty = || {
        !compiled.contents.has_subquery
            && evaluate::verdict(check, Input::Batch(&Rows::new(&check.table.layout)), true).ok()
    };
    check.properties().is_table_form()
        && !check.options().allow_existing
        && !*check.holds_when_empty.get_or_init(holds_when_empty)
        && was_empty(check, delta)
}

/// No snapshot leaves out the rows that ATTACH or COPY FREEZE brings, so unless an older row turns up,
/// the table counts as empty if it had no more rows than the write.
fn was_empty(check: &Check, delta: &Delta) -> bool {
    let (table, written) = (&check.table.sql, delta.new.as_ref().map_or(0, Rows::len));
    let is_within_write = |snapshot| {
        let sql =
            || format!("SELECT count(*) FROM (SELECT FROM {table} LIMIT {}) first", written + 1);
        check.counts(Purpose::Once, sql, &[], snapshot)[0] <= written
    };
    if delta.summary.attaches.is_some() {
        return is_within_write(Snapshot::Latest);
    }
    let older = || {
        format!("SELECT count(*) FROM (SELECT xmin x FROM {table} LIMIT 1) first WHERE age(x) > 0")
    };
    check.counts(OLDER_ROW.variant(0), older, &[], Snapshot::BeforeCommand)[0] == 0
        && is_within_write(Snapshot::BeforeCommand)
}

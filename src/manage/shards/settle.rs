//! What must wait for commit. Citus distributes, replaces and alters a table in many steps, and our
//! event triggers run between them, before the shards have heard.

use std::collections::BTreeMap;

use super::errands;
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::catalog::triggers::{Installed, TriggerRole};
use crate::citus::{self, Distribution, Spread};
use crate::error::Error;
use crate::forms;
use crate::manage::editor::{align_tree, needs};
use crate::manage::pins;
use crate::manage::record::record;
use crate::pg::error::attempt;
use crate::pg::relation::{Lock, Relation};
use crate::pg::trigger::Event;
use crate::pg::{Backend, Oid, names, session, transaction};

/// Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    /// For a worker, which keeps no catalog: a table that has just been distributed is vetted.
    OnWorker,
    /// The same for any table, which also gets the triggers that its shards need.
    Vetting,
    /// Its checks have changed with no word to the shards.
    Resending,
    /// Its rows, or a table that it reads, have changed unseen.
    Judging,
}

/// A rollback to a savepoint leaves its notes, which cost only work.
static NOTED: Backend<BTreeMap<u32, Due>> = Backend::new(BTreeMap::new());

pub fn note(table: Oid, due: Due) {
    NOTED.with(|noted| {
        let earlier = noted.entry(table.to_u32()).or_insert(due);
        *earlier = due.max(*earlier);
    });
}

/// For a table that another of its name is about to replace. Its own checks come back with its triggers.
pub fn note_readers(table: Oid) {
    store::needing(table).into_iter().for_each(|reader| note(reader, Due::Judging));
    store::forget_except(table, &[]);
}

/// Answers whether the trigger is a copy of one that the coordinator's catalog has.
pub fn note_new_trigger(relation: &Relation) -> bool {
    if !citus::is_installed() {
        return false;
    }
    let installed = Installed::triggers_only(relation);
    let (home, is_shard) = (citus::home_of(relation), installed.shard(relation).is_some());
    if is_shard {
        installed.align_truncate(relation, false);
    }
    if citus::is_sending() {
        return true;
    }
    if citus::is_internal_backend() {
        note(relation.id(), Due::OnWorker);
        return true;
    }
    citus::allow_triggers(relation.id());
    note(home.unwrap_or(relation.id()), Due::Vetting);
    home.is_some()
}

/// Shards are attached and detached after the event triggers have run.
pub fn judge_at_commit(root: Oid) {
    let tables = store::watchers_of(root).into_iter().chain([root]);
    tables.for_each(|table| note(table, Due::Judging));
}

/// For a local table that is about to become a shard, under a shell with its name.
pub fn before_replacement(table: Oid) {
    if pins::is_pinned(table) {
        refuse_pinned(&names::relation(table).unwrap_or_default());
    }
    if session::owns(table) {
        note_readers(table);
    }
}

fn refuse_pinned(name: &str) -> ! {
    Error::unsupported(format!("\"{name}\" cannot have its rows in shards: it is pinned"))
        .hint("Call croft.unpin first.")
        .raise()
}

pub fn clear() {
    NOTED.with(BTreeMap::clear);
    citus::forget_groups();
}

pub fn before_commit() {
    if NOTED.with(|noted| noted.is_empty()) {
        return;
    }
    transaction::with_snapshot(|| {
        let noted = NOTED.replace(BTreeMap::new());
        let still_there = |(table, due): (u32, Due)| {
            Some((Relation::try_open(Oid::from_u32(table), Lock::Read)?.root(), due))
        };
        let is_installed = names::find_relation("croft", "commit_queue").is_some();
        let noted: Vec<_> =
            noted.into_iter().filter(|_| is_installed).filter_map(still_there).collect();
        // A guard is whole only once the tables that it watches are.
        for step in [record_again, align, vet, judge] {
            noted.iter().for_each(|(table, due)| step(*table, *due));
        }
    });
}

fn record_again(table: Oid, due: Due) {
    if due == Due::Judging {
        let (table, installed) = Table::open(table);
        for check in installed.checks.iter().map(|check| &check.definition) {
            if let Ok(trees) = attempt(|| table.run(|| forms::trees(table.id, check))) {
                record(table.id, check, Some(&trees));
            }
        }
    }
}

fn align(table: Oid, due: Due) {
    if due == Due::OnWorker || !citus::has_shards(table) {
        return;
    }
    for member in [table].into_iter().chain(store::watched_by(table)) {
        align_tree(member, member, false);
    }
    if due >= Due::Resending {
        Table::open(table).1.checks.iter().for_each(|check| citus::resend_trigger(table, check.id));
    }
}

fn vet(table: Oid, due: Due) {
    let (table, installed) = Table::open(table);
    // A local table's rules can name what only the coordinator has.
    let is_news = |it: &Distribution| it.is_new && it.spread != Spread::OnCoordinator;
    if due == Due::OnWorker && !table.distribution.as_ref().is_some_and(is_news) {
        return;
    }
    let refuse = |why: String| -> ! {
        Error::unsupported(format!("\"{}\" cannot have its rows in shards: {why}", table.name))
            .hint("Drop the check, distribute the tables that it names, and add it again.")
            .raise()
    };
    let is_sharded = table.distribution.is_some();
    if is_sharded && installed.pin.is_some() {
        refuse_pinned(&table.name);
    }
    // A table that was watched before it was distributed has the triggers for that, and no list of watchers.
    let on_delete = TriggerRole::After(Event::Delete);
    let own = needs(installed.checks.iter().map(|it| &it.definition), false);
    let own = own.shapes(&Relation::open(table.id, Lock::Read));
    let is_watched =
        installed.trigger(on_delete).is_some() && own.iter().all(|it| it.0 != on_delete);
    if is_sharded && is_watched && installed.watchers().is_empty() {
        refuse("a guarded check of another table reads it".to_owned());
    }
    for stored in installed.checks.iter().filter(|check| !check.definition.disabled) {
        let check = forms::check(&table, stored);
        let reads_shards = || store::needed_by(table.id).into_iter().any(citus::has_shards);
        if let Err(error) = check.ready()
            && (is_sharded || reads_shards())
        {
            let name = &stored.definition.name;
            Error::unsupported(format!(
                "check \"{name}\" on {} would not hold: {}",
                table.name, error.message
            ))
            .hint("Drop the check, distribute the tables that it names, and add it again.")
            .raise();
        }
    }
}

fn judge(table: Oid, due: Due) {
    if due == Due::Judging {
        let (table, installed) = Table::open(table);
        let checks = installed.checks.iter().filter(|check| check.definition.validated);
        errands::rejudge(&checks.map(|stored| forms::check(&table, stored)).collect::<Vec<_>>());
    }
}

//! Event triggers: keeping checks whole while the schema changes around them.

mod columns;
mod departures;
mod drop;
mod exceptions;
mod index_changes;
mod names;
mod partitions;
mod reach;
mod reprint;
mod restore;
mod retell;
mod rewrite;

pub use drop::after_drop;
pub use names::after_explain;
use reprint::Mode;

use crate::catalog::quarantine::{self, Follower};
use crate::citus;
use crate::manage::pins;
use crate::manage::shards::{self, Due};
use crate::pg::error::rolled_back;
use crate::pg::event::{Change, Command, Ddl, NewName, Subject};
use crate::pg::names::find_relation;
use crate::pg::relation::{Lock, Relation, owner_of};
use crate::pg::session;
use crate::pg::{Backend, Oid};
use crate::rule::Rename;

/// What a command's start has found out, which its end can no longer.
#[derive(Default)]
struct Notes {
    capture: Option<reprint::Capture>,
    quarantines: Vec<Follower>,
    displaced: Option<index_changes::Displaced>,
    /// Partitions whose rows have been judged as deleted.
    departed: Vec<Oid>,
    /// The tables that are to be dropped, with their owners.
    owners: Vec<(Oid, Oid)>,
    /// The table that Citus drops only to put another in its place.
    replaced: Option<Oid>,
}

/// By command. Other people's event triggers can run DDL inside DDL.
static NOTES: Backend<Vec<(usize, Notes)>> = Backend::new(Vec::new());

pub fn clear() {
    NOTES.replace(Vec::new());
}

fn take_notes(ddl: &Ddl) -> Option<Notes> {
    NOTES.with(|notes| Some(notes.remove(notes.iter().position(|(id, _)| *id == ddl.id())?).1))
}

fn departed(ddl: &Ddl) -> Vec<Oid> {
    NOTES.with(|all| {
        let own = all.iter().filter(|(id, _)| *id == ddl.id());
        own.flat_map(|(_, notes)| notes.departed.clone()).collect()
    })
}

fn replaced(ddl: &Ddl) -> Option<Oid> {
    NOTES.with(|all| all.iter().find(|(id, _)| *id == ddl.id())?.1.replaced)
}

fn owner_before_drop(ddl: &Ddl, table: Oid) -> Option<Oid> {
    NOTES.with(|all| {
        let own = all.iter().filter(|(id, _)| *id == ddl.id());
        own.flat_map(|(_, notes)| &notes.owners).find(|it| it.0 == table).map(|it| it.1)
    })
}

/// The top of the tables whose checks the changes bear on. A partition can be given an expression
/// of its own, and its checks are on the root.
fn rebound_tree(table: Oid, changes: &[Change]) -> Oid {
    if !changes.iter().any(Change::regenerates) {
        return table;
    }
    // The rollback releases the lock, which the command may be about to take in a stronger mode.
    rolled_back(|| Relation::try_open(table, Lock::Read).map_or(table, |table| table.root()))
}

pub fn before(ddl: &Ddl) {
    // A command that failed inside a savepoint has left its notes, maybe at this same address.
    take_notes(ddl);
    if let Command::Rename(Subject::Relation(table, _), NewName::Name { new, .. }) = ddl.command()
        && citus::becomes_shard(&new)
    {
        return shards::before_replacement(table);
    }
    let leaves_pin = ddl.is_rename() && names::before_rename(ddl);
    let mut notes = Notes::default();
    match ddl.command() {
        Command::Rename(subject, rename) => {
            let rename = match rename {
                NewName::Name { old, new } => Rename::Name { old, new },
                NewName::EnumLabel { old, new } => Rename::EnumLabel { old, new },
            };
            if let Subject::Relation(table, _) | Subject::Column(table) = subject {
                notes.quarantines = quarantine::followers(table);
            }
            notes.capture = Some(reprint::capture(subject, Some(rename)));
        }
        Command::Move(subject, schema) => {
            // A pin's quarantine table stays with the name.
            if let Subject::Relation(table, _) = subject
                && !leaves_pin
            {
                notes.quarantines = quarantine::followers(table);
            }
            notes.capture = Some(reprint::capture_move(subject, &schema));
        }
        Command::Define(subject) => notes.capture = Some(reprint::capture(subject, None)),
        Command::CreateTrigger { replaces: Some((table, name)) } => {
            return restore::vet_replacement(table, &name);
        }
        Command::CreateIndex { table, name } => {
            notes.displaced = index_changes::make_way(table, &name)
        }
        Command::DropIndexConcurrently(index) => return index_changes::vet_concurrent_drop(index),
        Command::DropTables(tables) => {
            notes.replaced = tables.first().copied().filter(|it| citus::is_being_replaced(*it));
            notes.departed = departures::before_drop(&tables);
            notes.owners = tables.iter().filter_map(|it| Some((*it, owner_of(*it)?))).collect();
        }
        Command::AlterTable { table, changes } => {
            if let [Change::Detach { concurrently: true, .. }] = changes[..] {
                return partitions::vet_concurrent_detach(table);
            }
            if session::owns(table) {
                exceptions::forget(table, &changes);
            }
            let rebinds = changes.iter().any(|change| change.retypes() || change.reshapes());
            if rebinds && session::owns(table) {
                rewrite::prepare(rebound_tree(table, &changes), table, &changes);
            }
            notes.quarantines = quarantine::followers(table);
            if changes.iter().any(Change::reshapes) {
                notes.capture = Some(reprint::capture(Subject::Shape(table), None));
            }
        }
        _ => return,
    }
    NOTES.with(|all| all.push((ddl.id(), notes)));
}

pub fn after(ddl: &Ddl) {
    let Notes { capture, mut quarantines, displaced, .. } = take_notes(ddl).unwrap_or_default();
    if let Some(displaced) = displaced {
        return index_changes::created(displaced);
    }
    if ddl.is_rename() {
        if let Some(capture) = capture {
            let names_tables =
                matches!(capture.subject, Subject::Relation(..) | Subject::Schema(_));
            if names_tables && citus::is_installed() {
                citus::holding_back(|| reprint::follow(&capture, Mode::Renamed));
                capture.tables().for_each(|table| shards::note(table, Due::Resending));
            } else {
                reprint::follow(&capture, Mode::Renamed);
            }
            let arrivals = if names_tables { names::arrivals(ddl) } else { Vec::new() };
            // The pin's quarantine table may have the name that the newcomer's would take along.
            quarantines.retain(|it| {
                !arrivals.contains(&it.table)
                    || find_relation(
                        &Relation::open(it.table, Lock::Read).schema(),
                        &it.quarantine.name,
                    )
                    .is_none()
            });
            columns::renamed(&capture.subject, capture.rename.as_ref(), &quarantines);
            arrivals.into_iter().for_each(pins::arrive);
        }
        return;
    }
    if ddl.new_relation().is_some() {
        names::after_create(ddl);
    }
    match ddl.command() {
        Command::CreateChild => partitions::created(),
        Command::CreateSchema => {
            partitions::created();
            restore::triggers_created(false);
            names::after_create(ddl);
        }
        Command::CreateTrigger { replaces } => restore::triggers_created(replaces.is_some()),

        Command::Define(_) => {
            capture.iter().for_each(|capture| reprint::follow(capture, Mode::Redefined))
        }
        Command::AlterTable { table, changes } => {
            let mode =
                if changes.iter().any(Change::retypes) { Mode::Retyped } else { Mode::Redefined };
            capture.iter().for_each(|capture| reprint::follow(capture, mode));
            for change in &changes {
                match change {
                    Change::Attach(partition) => partitions::attached(table, *partition),
                    Change::Detach { partition, .. } => partitions::detached(table, *partition),
                    Change::Inherit(parent) => partitions::inherited(table, *parent),
                    Change::NewOwner => names::owner_changed(table),
                    Change::EnableTriggers => restore::triggers_enabled(table),
                    _ => {}
                }
            }
            columns::altered(table, &changes, &quarantines, ddl.cascades());
        }
        Command::Rename(..)
        | Command::CreateIndex { .. }
        | Command::DropIndexConcurrently(_)
        | Command::DropTables(_)
        | Command::Move(..)
        | Command::Other => {}
    }
}

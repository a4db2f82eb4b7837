//! `CREATE TRIGGER` on our functions, which is how a dump brings checks back.
//!
//! Nothing here scans, builds or makes a trigger that the dump has: the rest of it does that, in an
//! order of its own.

use crate::catalog::definition::FORMAT;
use crate::catalog::table::{require_checkable, require_owner};
use crate::catalog::triggers::{Installed, Stored, is_ours};
use crate::catalog::{baselines, pins, quarantine, store};
use crate::check::trees::Trees;
use crate::error::{Error, SqlState};
use crate::forms;
use crate::manage::editor::align_totals;
use crate::manage::record::record;
use crate::manage::shards;
use crate::pg::error::{attempt, rolled_back};
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::{Oid, names, session, spi};

/// `CREATE OR REPLACE TRIGGER` needs only the TRIGGER privilege, and could switch a check off.
pub fn vet_replacement(table: Oid, name: &str) {
    let triggers =
        rolled_back(|| Relation::try_open(table, Lock::Read).map(|table| table.triggers()))
            .unwrap_or_default();
    if triggers.iter().any(|trigger| trigger.name == name && is_ours(trigger)) {
        require_owner(table);
    }
}

/// The server says which they are. The command's own names could by now mean something else.
pub fn triggers_created(replaces: bool) {
    let created = "SELECT tgrelid, t.oid FROM pg_event_trigger_ddl_commands() JOIN pg_trigger t ON t.oid = objid
                   WHERE classid = 'pg_trigger'::regclass";
    for record in spi::catalog(created, &[]) {
        trigger_created(record.oid(0), record.oid(1), replaces);
    }
}

fn trigger_created(table: Oid, id: Oid, replaces: bool) {
    let relation = Relation::open(table, Lock::Read);
    let Some(trigger) = relation.triggers().into_iter().find(|trigger| trigger.id == id) else {
        return;
    };
    // With the TRIGGER privilege alone one could otherwise plant a rule.
    if is_ours(&trigger) {
        require_owner(table);
    } else if !replaces {
        return;
    }
    if shards::note_new_trigger(&relation) {
        return;
    }
    let Installed { checks, pin, .. } = Installed::read(&relation);
    match pin {
        Some(pin) if pin == id => {
            require_checkable(&relation);
            pins::record(&relation);
        }
        Some(_) => {}
        None => pins::forget(table),
    }
    store::forget_except(table, &checks);
    if let Some(check) = checks.iter().find(|check| check.id == trigger.id) {
        require_checkable(&relation);
        let name = &check.definition.name;
        if checks.iter().any(|other| other.id != check.id && other.definition.name == *name) {
            let message =
                format!("check \"{name}\" of table \"{}\" already exists", relation.name());
            Error::new(SqlState::DUPLICATE_OBJECT, message).raise();
        }
        adopt(table, check.clone());
    }
}

/// Binds as the current user, because a restore grants the owner its privileges last.
fn adopt(table: Oid, mut check: Stored) {
    let (user, form) = (session::current_user(), forms::of(&check.definition));
    let bound = attempt(|| {
        session::as_rule_owner(user, || Trees::read(table, &check.definition.bound, form))
    });
    let mut watched = bound
        .iter()
        .filter(|_| check.definition.options.guard)
        .flat_map(|trees| trees.contents().relations);
    if let Some(read) = watched.find(|read| !session::may_create_triggers(user, *read)) {
        let name = names::relation(read).unwrap_or_default();
        Error::new(
            SqlState::NO_PRIVILEGE,
            format!("a guarded check needs the TRIGGER privilege on {name}"),
        )
        .raise();
    }
    let bound = bound.and_then(|trees| check.definition.require_not_waiting().map(|()| trees));
    if let Err(error) = &bound
        && check.definition.awaits.is_empty()
    {
        check.definition.incomplete = Some(error.message.clone());
    }
    let moved = quarantine::keep_apart(table, &mut check.definition);
    let is_outdated = check.definition.format < FORMAT;
    if moved || bound.is_err() || is_outdated {
        store::rewrite(table, &check);
    }
    record(table, &check.definition, bound.as_ref().ok());
    // An earlier release's dump has no trigger for totals. Waiting here could deadlock the restore.
    let tables = [table].into_iter().chain(store::watched_by(table)).filter(|_| is_outdated);
    for table in tables.filter(|table| store::is_totalled(*table) && relation::try_freeze(*table)) {
        align_totals(table, false);
    }
}

pub fn triggers_enabled(table: Oid) {
    if names::find_relation("croft", "baseline_dump") == Some(table) {
        return baselines::restore_stranded();
    }
    let Some(relation) = Relation::try_open(table, Lock::Read) else { return };
    if Installed::triggers_only(&relation).totals_trigger_was_reset() {
        align_totals(relation.root(), true);
    }
}

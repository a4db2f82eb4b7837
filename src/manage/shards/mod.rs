//! Checks on tables whose rows are in shards: see `crate::citus`.

mod errands;
mod settle;

pub use errands::{audit, check_now, rehearse, run_errand, trouble, validate};
pub use settle::{
    Due, before_commit, before_replacement, clear, judge_at_commit, note, note_new_trigger,
    note_readers,
};

use super::editor::Editor;
use crate::catalog::definition::Definition;
use crate::catalog::triggers::Installed;
use crate::citus;
use crate::error::{Error, SqlState};
use crate::pg::relation::Relation;
use crate::pg::{Oid, names};
use crate::{catalog, rule};

/// For what works only where one server has all of a table's rows.
pub fn refuse_if_sharded(table: Oid, what: &str) {
    if citus::has_shards(table) {
        let name = names::relation(table).unwrap_or_default();
        Error::unsupported(format!("{what} does not work on \"{name}\", whose rows are in shards"))
            .raise();
    }
}

/// The SQL of 0.1.0 lacks the functions that reach shards.
fn require_update() {
    if !catalog::is_updated() {
        Error::unsupported("checks on shards need a later version of croft_checks")
            .hint_update()
            .raise();
    }
}

/// The shards would keep the checks as they were, while the coordinator showed the new ones.
pub(super) fn refuse_unrepeated_edit(table: Oid) {
    if citus::has_shards(table) && !citus::repeats_ddl() {
        Error::unsupported("a change to checks would not reach the shards")
            .hint("SET citus.enable_ddl_propagation = on.")
            .raise();
    }
}

/// Before a table's checks are added or edited.
pub(super) fn vet_edit(editor: &Editor, as_load: bool) {
    let table = &editor.table;
    if table.shard.is_some() {
        Error::unsupported(format!(
            "this is a shard, and its checks are those of \"{}\"",
            table.name
        ))
        .hint("Name that table instead, on the coordinator.")
        .raise();
    }
    if as_load {
        refuse_if_sharded(table.id, "as_load");
    }
    if table.distribution.is_some() {
        require_update();
    }
    let is_first = table.distribution.is_none() && editor.installed.checks.is_empty();
    if is_first && citus::is_installed() && !citus::allows_triggers() {
        let message = format!("Citus will not distribute \"{}\" while it has checks", table.name);
        Error::new(SqlState::SUCCESS, message)
            .hint("To distribute it with them, first SET citus.enable_unsafe_triggers = on.")
            .notice();
    }
}

/// Refuses a new partition if a check would have to see its rows apart from the others.
pub fn vet_attach(root: &Relation) {
    let sees_arrivals = |check: &Definition| {
        check.bound.events.as_ref().map_or(!check.validated, |events| events.insert)
    };
    let installed = Installed::read(root);
    let mut checks = installed.checks.iter().map(|check| &check.definition);
    if let Some(check) = checks.find(|check| !check.disabled && sees_arrivals(check)) {
        Error::unsupported(format!(
            "cannot attach a partition of \"{}\": check \"{}\" cannot judge its rows in their shards",
            root.name(),
            check.name
        ))
        .hint("Disable the check meanwhile.")
        .raise();
    }
}

/// The verdicts of a table with shards would be raised on other nodes.
pub fn vet_preview(statement: &str) {
    if citus::is_installed() {
        for table in citus::checked_among(&rule::names_in(statement)) {
            refuse_if_sharded(table, "croft.preview");
        }
    }
}

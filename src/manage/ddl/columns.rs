//! Changes to the columns, the owner or the schema of a table that checks use.

use super::rewrite;
use crate::catalog::quarantine::{self, Follower};
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::engine::pending;
use crate::manage::editor::align_tree;
use crate::pg::Oid;
use crate::pg::event::{Change, Retype, Subject};
use crate::pg::names::quote;
use crate::rule::Rename;

/// Like a table's sequences, its quarantine table moves with it but keeps its own name.
pub fn renamed(subject: &Subject, rename: Option<&Rename>, quarantines: &[Follower]) {
    for Follower { table, quarantine, beside, .. } in quarantines {
        let table = Table::plain(*table);
        match (subject, rename) {
            (Subject::Column(_), Some(Rename::Name { old, new }))
                if quarantine::has_column(quarantine, old) =>
            {
                quarantine::refuse_own_column_names(&table);
                if new == quarantine::ERROR_COLUMN {
                    quarantine::refuse_column(&table, new);
                }
                quarantine::alter(
                    quarantine,
                    &format!("RENAME COLUMN {} TO {}", quote(old), quote(new)),
                );
                quarantine::carry_over(&table, quarantine, new);
            }
            (Subject::Relation(..), None) if *beside => {
                quarantine::move_to_schema(quarantine, &table.schema)
            }
            _ => {}
        }
    }
}

pub fn altered(table: Oid, changes: &[Change], quarantines: &[Follower], cascade: bool) {
    quarantines.iter().for_each(|follower| follow_in_quarantine(follower, changes, cascade));
    let columns = rewrite::columns(changes);
    if !columns.is_empty() || changes.iter().any(Change::reshapes) {
        let top = super::rebound_tree(table, changes);
        let is_partitioned = || Table::plain(table).partitioned;
        let may_need_triggers = changes.iter().any(Change::regenerates)
            || (changes.iter().any(Change::reshapes) && is_partitioned());
        if may_need_triggers && store::is_checked_or_watched(top) {
            align_tree(top, table, false);
        }
        let tables = store::altered_with(top);
        tables.iter().copied().filter(|_| !columns.is_empty()).for_each(pending::widen);
        rewrite::rebind_readers(&tables, &columns);
    }
    if changes.iter().any(|change| matches!(change, Change::DropConstraint)) {
        pending::widen_if_rekeyed(table);
    }
}

fn follow_in_quarantine(follower: &Follower, changes: &[Change], cascade: bool) {
    let (table, name) = (Table::plain(follower.table), &follower.quarantine);
    if changes.iter().any(|change| matches!(change, Change::NewOwner)) {
        quarantine::give_to_owner(&table, name);
    }
    // The expression reads the columns as they were before the command.
    for change in changes {
        if let Change::DropExpression(column) = change {
            quarantine::keep_values(&table, follower, column);
        }
    }
    let retypes = changes.iter().filter_map(|change| match change {
        Change::Retype(retype) => Some(retype),
        _ => None,
    });
    let retypes: Vec<&Retype> = retypes.collect();
    if !retypes.is_empty() {
        quarantine::retype(&table, name, &retypes);
    }
    // A column may also have gone by cascade, or been dropped and added again.
    let was_named = |column: &String| {
        changes.iter().any(|change| matches!(change, Change::DropColumn(name) if name == column))
    };
    let is_gone = |column: &&String| table.layout.named(column).is_none() || was_named(column);
    let (gone, remaining): (Vec<_>, Vec<_>) = follower.columns.iter().partition(is_gone);
    for column in gone {
        quarantine::drop_column(&table, name, column, &remaining, cascade);
    }
    if changes.iter().any(|change| matches!(change, Change::AddColumn)) {
        quarantine::refuse_own_column_names(&table);
        let error = quarantine::ERROR_COLUMN;
        if table.layout.named(error).is_some() && remaining.iter().all(|it| *it != error) {
            quarantine::refuse_column(&table, error);
        }
        quarantine::add_lacking_columns(&table, name);
    }
}

//! DDL on the index that a `unique` check uses. Schema tools drop one that they do not know.

use crate::catalog::definition::Definition;
use crate::catalog::store;
use crate::citus;
use crate::error::{Error, SqlState};
use crate::manage::editor::Editor;
use crate::manage::indexes;
use crate::pg::error::rolled_back;
use crate::pg::relation::{Lock, Relation};
use crate::pg::{Oid, names, session, spi};

/// A dropped index's table is among those that the command has locked.
pub fn dropped() {
    let locked = "SELECT DISTINCT tbl FROM croft.catalog JOIN pg_locks ON relation = tbl AND pid = pg_backend_pid()
                  WHERE definition #> '{bound,rule}' ? 'unique' AND mode IN ('AccessExclusiveLock', 'ShareUpdateExclusiveLock')";
    for table in store::oids(spi::catalog(locked, &[])) {
        // No index can be made while the table is open.
        let mut editor = Editor::new(&Relation::open(table, Lock::Alter));
        replace_lost(&mut editor);
    }
}

/// A disabled check gets its index when it is enabled.
fn replace_lost(editor: &mut Editor) {
    let definitions = editor.installed.checks.iter().map(|check| &check.definition);
    let mut enabled: Vec<Definition> = definitions.filter(|each| !each.disabled).cloned().collect();
    // A check that borrowed another's index goes on borrowing it.
    enabled.sort_by_key(|definition| definition.index.is_none());
    for definition in enabled {
        let had_own = definition.index.is_some();
        if editor.lacks_index(&definition) {
            let check = format!("check \"{}\" on {}", definition.name, editor.table.name);
            editor.save(definition);
            let outcome = if had_own { "has made it again" } else { "now has one of its own" };
            Error::new(
                SqlState::SUCCESS,
                format!("{check} was using the dropped index, and {outcome}"),
            )
            .hint("The index goes when the check is dropped.")
            .notice();
        } else if had_own && indexes::own(&editor.table, &definition).is_none() {
            // Or it would take a later index of that name for its own.
            editor.amend(Definition { index: None, ..definition });
        }
    }
}

/// A check's own index that has made way for a `CREATE INDEX` of its name.
pub struct Displaced {
    table: Oid,
    check: String,
    sql: String,
}

/// Whoever has dropped an index expects its name to be free: a migration's way back does, and so
/// does `pg_restore --clean --index`.
pub fn make_way(table: Oid, name: &str) -> Option<Displaced> {
    let claimed =
        "SELECT name FROM croft.catalog WHERE tbl = $1::oid AND definition ->> 'index' = $2";
    let check = spi::catalog(claimed, &[&table, &name]).first()?.text(0).to_owned();
    if !session::owns(table) {
        return None;
    }
    let editor = Editor::new(&Relation::try_open(table, Lock::Alter)?);
    let definition = &editor.installed.named(&check)?.definition;
    let index = indexes::own(&editor.table, definition)?;
    if definition.index.as_deref() != Some(name) {
        return None;
    }
    let sql = index_sql(index);
    citus::drop_index(table, index);
    Some(Displaced { table, check, sql })
}

/// The new index is the check's own only if it is the same as the one that it displaced.
pub fn created(Displaced { table, check, sql }: Displaced) {
    let mut editor = Editor::new(&Relation::open(table, Lock::Alter));
    if let Some(mut definition) = editor.installed.named(&check).map(|each| each.definition.clone())
    {
        if indexes::own(&editor.table, &definition).map(index_sql) != Some(sql) {
            definition.index = None;
        }
        store::track_index(table, &editor.amend(definition).definition);
    }
    replace_lost(&mut editor);
}

fn index_sql(index: Oid) -> String {
    let sql = "SELECT pg_get_indexdef(indexrelid) || ' ' || indisvalid::text FROM pg_index WHERE indexrelid = $1::oid";
    spi::catalog(sql, &[&index])[0].text(0).to_owned()
}

/// That command invalidates the index at once, and then waits for as long as it has to. Writes would
/// be refused meanwhile, and it allows no other index to be made first.
pub fn vet_concurrent_drop(index: Oid) {
    let checked = "SELECT DISTINCT tbl FROM croft.catalog JOIN pg_index ON indrelid = tbl
                   WHERE indexrelid = $1::oid AND definition #> '{bound,rule}' ? 'unique'";
    let is_owned = |table: &Oid| session::owns(*table);
    for table in store::oids(spi::catalog(checked, &[&index])).into_iter().filter(is_owned) {
        // The rollback releases the locks, which the command would have to upgrade.
        let dependent = rolled_back(|| {
            let editor = Editor::new(&Relation::try_open(table, Lock::Read)?);
            let mut checks = editor.installed.checks.iter().map(|check| &check.definition);
            checks.find(|check| editor.has_only_index(check, index)).map(|check| check.name.clone())
        });
        if let Some(check) = dependent {
            let index = names::relation(index).unwrap_or_default();
            let message = format!(
                "cannot drop index {index} concurrently because check \"{check}\" has no other"
            );
            Error::new(SqlState::STILL_NEEDED, message)
                .hint("First create another index on the same keys, or drop the check.")
                .raise();
        }
    }
}

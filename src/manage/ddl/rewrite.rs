//! The checks that read a column which DDL gives a new type or expression.

use super::reprint;
use crate::catalog::definition::Definition;
use crate::catalog::table::Table;
use crate::catalog::triggers::Installed;
use crate::catalog::{needs, store};
use crate::citus;
use crate::engine::existing;
use crate::forms;
use crate::manage::editor::{Editor, freeze};
use crate::manage::shards::{self, Due};
use crate::manage::{bind, indexes};
use crate::pg::Oid;
use crate::pg::error::{OrRaise, attempt, rolled_back};
use crate::pg::event::{Change, Retype};
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::spi::{self, Record};
use crate::rule::spells_whole_row;

pub fn columns(changes: &[Change]) -> Vec<&str> {
    let rewritten = changes.iter().filter_map(|change| match change {
        Change::Retype(Retype { column, .. }) | Change::Regenerate(column) => Some(column.as_str()),
        _ => None,
    });
    rewritten.collect()
}

/// Readies the checks that will be bound again when the command has altered `table`, which is `top`
/// or one of its partitions.
pub fn prepare(top: Oid, table: Oid, changes: &[Change]) {
    let altered = store::altered_with(top);
    let readers = readers(&altered, &columns(changes));
    lock_ahead(top, table, &readers);
    // The command's own lock. Two commands that first took a weaker one would deadlock.
    if readers.is_empty() || Relation::try_open(table, Lock::Exclusive).is_none() {
        return;
    }
    reprint::refresh(top, |table, name| {
        readers.iter().any(|reader| reader.table == table && reader.name == name)
    });
    if changes.iter().any(|change| matches!(change, Change::Retype(_))) {
        let on_altered = readers.iter().filter(|reader| altered.contains(&reader.table));
        on_altered.for_each(Reader::drop_computed_index);
    }
}

/// Locks what judging the new values will need, before the command locks `table`. Otherwise a
/// writer could hold that while it waits to read `table`.
fn lock_ahead(top: Oid, table: Oid, readers: &[Reader]) {
    let mut guarded: Vec<Oid> = readers.iter().flat_map(Reader::guarded_tables).collect();
    guarded.sort_by_key(|each| each.to_u32());
    guarded.dedup();
    for other in guarded.into_iter().filter(|other| *other != table) {
        if Relation::try_open(other, Lock::Freeze).is_some() {
            freeze(other);
        }
    }
    if top != table {
        lock_root(top, readers);
    }
}

/// Other sessions lock a tree from the top, so the opposite order would deadlock with them.
fn lock_root(root: Oid, readers: &[Reader]) {
    let own: Vec<&Reader> = readers.iter().filter(|reader| reader.table == root).collect();
    if own.is_empty() {
        if !readers.is_empty() || store::is_checked_or_watched(root) {
            Relation::try_open(root, Lock::Read);
        }
    } else if let Some(installed) =
        Relation::try_open(root, Lock::Alter).map(|root| Installed::read(&root))
    {
        let mut checks = own.iter().filter_map(|reader| installed.named(&reader.name));
        let orders_writers =
            checks.any(|check| forms::of(&check.definition).properties().judges_deletes);
        if orders_writers {
            freeze(root);
        } else {
            relation::family(root, Lock::Read);
        }
    }
}

/// A check that reads one of the altered columns, or the whole row.
struct Reader {
    table: Oid,
    name: String,
    /// It guards one of the altered tables.
    watches: bool,
}

impl Reader {
    /// For a guard, its own table and those that it reads.
    fn guarded_tables(&self) -> Vec<Oid> {
        let sql = "SELECT unnest(watches || tbl) FROM croft.catalog
                   WHERE tbl = $1::oid AND name = $2 AND watches <> '{}'";
        store::oids(spi::catalog(sql, &[&self.table, &self.name]))
    }

    /// The server would build its index again from expressions that are cast to the old types.
    /// Saving the check makes one from the new.
    fn drop_computed_index(&self) {
        let own = Relation::try_open(self.table, Lock::Exclusive).and_then(|relation| {
            let (table, installed) = Table::with_checks(&relation);
            indexes::own(&table, &installed.named(&self.name)?.definition)
        });
        let computed = "SELECT FROM pg_index
                        WHERE indexrelid = $1::oid AND (indexprs IS NOT NULL OR indpred IS NOT NULL)";
        if let Some(index) = own.filter(|index| !spi::catalog(computed, &[index]).is_empty()) {
            citus::drop_index(self.table, index);
        }
    }
}

fn readers(altered: &[Oid], columns: &[&str]) -> Vec<Reader> {
    let found = spi::catalog(
        "SELECT tbl, name, watches && $1::oid[], needs && $2::text[] FROM croft.catalog
         WHERE relations && $1::oid[] AND (needs && $2::text[] OR tbl = ANY ($1::oid[]) OR watches && $1::oid[])
         ORDER BY tbl, name",
        &[&altered.to_vec(), &needs::of_columns(altered, columns)],
    );
    let of_table = |rows: &[Record]| {
        let relation = Relation::try_open(rows[0].oid(0), Lock::Read)?;
        let (table, installed) = Table::with_checks(&relation);
        let reader = |row: &Record| {
            let check = &installed.named(row.text(1))?.definition;
            let (watches, reads_column) = (row.text(2) == "t", row.text(3) == "t");
            (reads_column || reads_whole_row(&table, check, watches)).then(|| Reader {
                table: table.id,
                name: check.name.clone(),
                watches,
            })
        };
        Some(rows.iter().filter_map(reader).collect::<Vec<_>>())
    };
    // The rollback releases the locks, which are weaker than those that follow.
    let by_table = found.chunk_by(|one, other| one.oid(0) == other.oid(0));
    by_table.filter_map(|rows| rolled_back(|| of_table(rows))).flatten().collect()
}

/// Of its own table, or if it `watches`, of any.
fn reads_whole_row(table: &Table, check: &Definition, watches: bool) -> bool {
    match attempt(|| table.run(|| forms::trees(table.id, check).contents())) {
        Ok(contents) => contents.columns.contains(&0) || (watches && contents.has_whole_row),
        Err(_) => check
            .bound
            .rule
            .terms
            .iter()
            .chain(&check.bound.filter)
            .any(|sql| spells_whole_row(sql)),
    }
}

/// Binds each reader from its user's text again, and judges the new values where a write of them
/// would have been judged.
pub fn rebind_readers(altered: &[Oid], columns: &[&str]) {
    for of_table in readers(altered, columns).chunk_by(|one, other| one.table == other.table) {
        let mut editor = Editor::new(&Relation::open(of_table[0].table, Lock::Alter));
        let mut to_judge = Vec::new();
        for reader in of_table {
            let Some(old) = editor.installed.named(&reader.name).cloned() else {
                continue;
            };
            let stored = editor.save(bind::redefine(&editor.table, old.definition).or_raise());
            if (reader.watches || altered.contains(&reader.table)) && stored.definition.validated {
                to_judge.push(stored);
            }
        }
        editor.finish(false);
        if editor.table.distribution.is_some() {
            // The shards have yet to be altered.
            shards::note(
                editor.table.id,
                if to_judge.is_empty() { Due::Vetting } else { Due::Judging },
            );
            continue;
        }
        let checks: Vec<_> =
            to_judge.iter().map(|stored| forms::check(&editor.table, stored)).collect();
        existing::after_rewrite(&checks);
    }
}

//! The checks that read a column which DDL gives a new type or expression.

use crate::catalog::triggers::Installed;
use crate::catalog::{needs, store};
use crate::engine::existing;
use crate::forms;
use crate::manage::bind;
use crate::manage::editor::{Editor, freeze};
use crate::pg::error::OrRaise;
use crate::pg::event::{Change, Retype};
use crate::pg::relation::{
    Lock, Relation, {self},
};
use crate::pg::{Oid, spi};

pub fn columns(changes: &[Change]) -> Vec<&str> {
    let rewritten = changes.iter().filter_map(|change| match change {
        Change::Retype(Retype { column, .. }) | Change::Regenerate(column) => Some(column.as_str()),
        _ => None,
    });
    rewritten.collect()
}

/// Locks what judging the new values will need, before the command locks `table`, which is `top` or
/// one of its partitions. Otherwise a writer could hold that while it waits to read `table`.
pub fn lock_ahead(top: Oid, table: Oid, changes: &[Change]) {
    let readers = readers(&store::altered_with(top), &columns(changes));
    let mut guarded: Vec<Oid> = readers.iter().flat_map(Reader::guarded_tables).collect();
    guarded.sort_by_key(|each| each.to_u32());
    guarded.dedup();
    for other in guarded.into_iter().filter(|other| *other != table) {
        if Relation::try_open(other, Lock::Freeze).is_some() {
            freeze(other);
        }
    }
    if top != table {
        lock_root(top, &readers);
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
}

fn readers(altered: &[Oid], columns: &[&str]) -> Vec<Reader> {
    let found = spi::catalog(
        "SELECT tbl, name, watches && $1::oid[] FROM croft.catalog
         WHERE needs && $2::text[]
            OR (tbl = ANY ($1::oid[]) AND strpos(definition ->> 'bound', 'croft_row.*') > 0)
            OR (watches && $1::oid[] AND strpos(definition ->> 'bound', '.*') > 0)
         ORDER BY tbl, name",
        &[&altered.to_vec(), &needs::of_columns(altered, columns)],
    );
    let reader = |record: &spi::Record| Reader {
        table: record.oid(0),
        name: record.text(1).to_owned(),
        watches: record.text(2) == "t",
    };
    found.iter().map(reader).collect()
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
        let checks: Vec<_> =
            to_judge.iter().map(|stored| forms::check(&editor.table, stored)).collect();
        existing::after_rewrite(&checks);
    }
}

//! Dropping a table with checks, or something that a check needs.

use super::{index_changes, partitions, rewrite};
use crate::catalog::needs::Need;
use crate::catalog::triggers::Installed;
use crate::catalog::{baselines, pins, store};
use crate::citus;
use crate::error::{Error, SqlState};
use crate::manage::editor::{Editor, align_tree};
use crate::manage::pins::{Leaver, leave};
use crate::manage::shards;
use crate::pg::event::{Command, Ddl};
use crate::pg::query::{Analysed, Snapshot};
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::spi::{self, Parameter, Record};
use crate::pg::{Oid, names, session};

struct Dropped {
    id: Oid,
    kind: String,
    /// As `croft.catalog.needs` spells it.
    spellings: Vec<String>,
    /// For a trigger: its schema and its table.
    address: [String; 2],
    /// It went by CASCADE, and not as a part of something.
    cascaded: bool,
}

impl Dropped {
    fn new(record: &Record) -> Self {
        Self {
            id: record.oid(2),
            kind: record.text(0).to_owned(),
            spellings: Need::new(record).spellings(),
            address: [3, 4].map(|index| record.text(index).to_owned()),
            cascaded: record.text(5) == "t",
        }
    }
}

pub fn after_drop(ddl: &Ddl) {
    let list =
        "SELECT object_type, object_identity, objid, address_names[1], address_names[2], normal
                FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary";
    let dropped: Vec<Dropped> = spi::catalog(list, &[]).iter().map(Dropped::new).collect();
    let of_kind = |kind: &'static str| dropped.iter().filter(move |object| object.kind == kind);

    let mut with_triggers: Vec<&[String]> =
        of_kind("trigger").map(|trigger| &trigger.address[..2]).collect();
    with_triggers.sort();
    with_triggers.dedup();
    let mut lost_a_table = false;
    for name in with_triggers {
        // `pg_restore --clean` drops each trigger in turn, and none may take another with it.
        match names::find_relation(&name[0], &name[1])
            .map(|table| Relation::open(table, Lock::Read))
        {
            Some(table) => {
                let installed = Installed::read(&table);
                if citus::is_copy(&table) {
                    if !citus::has_shards(table.id()) {
                        installed.align_truncate(&table, true);
                    }
                    continue;
                }
                store::forget_except(table.id(), &installed.checks);
                if installed.pin.is_none() {
                    pins::forget(table.id());
                }
            }
            None => lost_a_table = true,
        }
    }
    if citus::is_sending() {
        return;
    }
    if let Some(replaced) = super::replaced(ddl) {
        // Its views go with it, and come back.
        let views = of_kind("view").map(|view| view.id);
        return views.chain([replaced]).for_each(shards::note_readers);
    }
    if lost_a_table {
        leave_pins(ddl, &dropped);
    }
    // A restore may have brought a baseline without its check.
    of_kind("table").for_each(|table| baselines::clear(table.id, None));
    drop_dependents(&dropped, ddl.cascades());
    // ALTER TABLE has the rules on whole rows judged when it ends.
    if !matches!(ddl.command(), Command::AlterTable { .. }) {
        let narrowed = of_kind("table column").map(|column| column.id);
        let narrowed: Vec<Oid> = narrowed.filter(|id| relation::owner_of(*id).is_some()).collect();
        if !narrowed.is_empty() {
            rewrite::rebind_readers(&narrowed, &[]);
        }
    }
    // A dropped table's own indexes leave no check without one.
    let no_tables = of_kind("table").next().is_none();
    if of_kind("index").any(|index| no_tables || index.cascaded) {
        index_changes::dropped();
    }
    if lost_a_table {
        let departed = super::departed(ddl);
        let unseen = of_kind("table").map(|table| table.id).filter(|id| !departed.contains(id));
        former_parents(unseen.collect()).into_iter().for_each(partitions::lost_unseen_rows);
        former_parents(of_kind("table").map(|table| table.id).collect())
            .into_iter()
            .for_each(partitions::lost_rows);
    }
}

/// Pins keep the checks of their dropped tables. The loss of any others is told.
fn leave_pins(ddl: &Ddl, dropped: &[Dropped]) {
    let tables = || dropped.iter().filter(|object| object.kind == "table");
    let leaver = |(table, name)| Leaver {
        table,
        name,
        owner: super::owner_before_drop(ddl, table),
        with_schema: false,
    };
    let held = pins::held_by(&tables().map(|table| table.id).collect::<Vec<_>>());
    let leavers: Vec<Leaver> = held.into_iter().map(leaver).collect();
    let is_pinned =
        |object: &Dropped| object.kind == "table" && leavers.iter().any(|it| it.table == object.id);
    // A type that a check needs can be the row type of a pinned table.
    let others = dropped.iter().filter(|it| !is_pinned(it) && (it.kind != "type" || it.cascaded));
    let others: Vec<&str> = others.flat_map(|it| &it.spellings).map(String::as_str).collect();
    leave(&leavers, &others);
    for table in tables().filter(|table| !is_pinned(table)) {
        super::names::tell_of_loss(table.id, &table.address[1]);
    }
}

fn drop_dependents(dropped: &[Dropped], cascade: bool) {
    let identities: Vec<&str> =
        dropped.iter().flat_map(|object| &object.spellings).map(String::as_str).collect();
    if identities.is_empty() {
        return;
    }
    let dependents = spi::catalog(
        "SELECT tbl, name, need FROM croft.catalog, unnest(needs) need
         WHERE needs && $1::text[] AND need = ANY ($1::text[]) ORDER BY tbl, name",
        &[&identities],
    );
    let by_table = || dependents.chunk_by(|one, other| one.oid(0) == other.oid(0));
    let exists = |rows: &&[Record]| relation::owner_of(rows[0].oid(0)).is_some();
    let gone = by_table().filter(|rows| !exists(rows));
    let unwatched: Vec<Oid> =
        gone.flat_map(|rows| store::forget_except(rows[0].oid(0), &[])).collect();
    for rows in by_table().filter(exists) {
        let table = rows[0].oid(0);
        let is_own_column = |row: &&Record| {
            dropped.iter().any(|object| {
                object.id == table
                    && object.kind == "table column"
                    && object.spellings.iter().any(|spelling| spelling == row.text(2))
            })
        };
        let checks = || rows.chunk_by(|one, other| one.text(1) == other.text(1));
        let table_name = names::relation(table).unwrap_or_default();
        for needs in checks() {
            let check = format!("check \"{}\" on table {table_name}", needs[0].text(1));
            let need = needs[0].text(2);
            match needs.iter().find(is_own_column) {
                Some(column) => Error::new(
                    SqlState::SUCCESS,
                    format!("dropping {check} along with {}", column.text(2)),
                )
                .notice(),
                None if cascade => Error::new(
                    SqlState::WARNING,
                    format!("drop cascades to {check}, which needs {need}"),
                )
                .warn(),
                None => Error::new(
                    SqlState::STILL_NEEDED,
                    format!("cannot drop {need} because {check} depends on it"),
                )
                .hint("Use DROP ... CASCADE to drop the check too.")
                .raise(),
            }
        }
        let mut editor = Editor::new(&Relation::open(table, Lock::Freeze));
        checks().for_each(|needs| editor.remove(needs[0].text(1)));
        editor.finish(false);
    }
    unwatched.into_iter().for_each(|table| align_tree(table, table, false));
}

/// The parents that the dropped tables had. Only an earlier view of the catalog still knows.
fn former_parents(tables: Vec<Oid>) -> Vec<Oid> {
    let sql = format!(
        "SELECT DISTINCT inhparent::int8 FROM pg_inherits WHERE inhrelid = ANY ({}::oid[]) ORDER BY 1",
        names::literal(&tables.text())
    );
    let mut parents = Vec::new();
    session::as_superuser(|| {
        Analysed::new(&sql, Default::default(), &[]).plan(false).run(
            Default::default(),
            Snapshot::BeforeCommand,
            &mut |row| {
                parents.push(Oid::from_u32(row.count(0) as u32));
                true
            },
        );
    });
    parents
}

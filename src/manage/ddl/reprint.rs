//! DDL after which a stored rule's text might read differently: renames, new and dropped columns,
//! new overloads. Checks are bound to OIDs before the command, and printed again after it.

use super::reach::Reach;
use super::retell;
use crate::catalog::definition::{Definition, QualifiedName};
use crate::catalog::needs::Need;
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::catalog::triggers::Stored;
use crate::check::trees::Trees;
use crate::error::{Error, Result, SqlState};
use crate::forms;
use crate::manage::indexes;
use crate::manage::record::record;
use crate::pg::error::{attempt, rolled_back};
use crate::pg::event::Subject;
use crate::pg::relation::{Lock, Relation};
use crate::pg::session::{search_path, with_path};
use crate::pg::spi::{self, Record};
use crate::pg::{Oid, names};
use crate::rule::{Rename, respellings};

/// What a check's names stood for before the command.
struct Meaning {
    name: String,
    has_default_name: bool,
    trees: Result<Trees>,
    /// It depends on the command's subject, and is not only near it.
    depends: bool,
    /// Its SQL may use an operator that it cannot qualify.
    hides_operators: bool,
    /// Without trees: how its needs spell its table and the columns.
    own_names: Vec<String>,
    search_path: Vec<Oid>,
    index: Option<Oid>,
    quarantine: Option<Oid>,
}

pub struct Capture {
    pub subject: Subject,
    pub rename: Option<Rename>,
    moves: bool,
    reach: Reach,
    candidates: Vec<Record>,
    tables: Vec<(Oid, Vec<Meaning>)>,
}

impl Capture {
    pub fn tables(&self) -> impl Iterator<Item = Oid> {
        self.tables.iter().map(|(table, _)| *table)
    }
}

pub fn capture(subject: Subject, rename: Option<Rename>) -> Capture {
    if subject == Subject::Schema("croft".to_owned()) {
        Error::unsupported("schema \"croft\" cannot be renamed: extension croft_checks needs it")
            .raise();
    }
    let new_name = match &rename {
        Some(Rename::Name { new, .. }) => Some(new.as_str()),
        _ => None,
    };
    let reach = Reach::of(&subject, new_name, None);
    Capture { rename, ..capture_in(subject, reach, |_, _| true) }
}

pub fn capture_move(subject: Subject, schema: &str) -> Capture {
    let reach = Reach::of(&subject, None, Some(schema));
    Capture { moves: true, ..capture_in(subject, reach, |_, _| true) }
}

/// For checks that need `relation` and are about to be bound from their users' text, which must
/// still mean what it did. They are `chosen` by table and name.
pub fn refresh(relation: Oid, chosen: impl Fn(Oid, &str) -> bool) {
    follow(
        &capture_in(Subject::Shape(relation), Reach::of_relation(relation), chosen),
        Mode::Refreshed,
    );
}

fn capture_in(subject: Subject, reach: Reach, chosen: impl Fn(Oid, &str) -> bool) -> Capture {
    let candidates = reach.checks();
    let meanings = |rows: &[&Record]| {
        let relation = Relation::try_open(rows[0].oid(0), Lock::Read)?;
        let (table, installed) = Table::with_checks(&relation);
        let of_row = |row: &&Record| {
            Some(meaning(&table, &installed.named(row.text(1))?.definition, row.text(3) == "t"))
        };
        Some((table.id, rows.iter().filter_map(of_row).collect()))
    };
    let rows: Vec<&Record> =
        candidates.iter().filter(|row| chosen(row.oid(0), row.text(1))).collect();
    // The rollback releases the locks. Two commands that kept them would deadlock for stronger ones.
    let by_table = rows.chunk_by(|one, other| one.oid(0) == other.oid(0));
    let tables = by_table.filter_map(|rows| rolled_back(|| meanings(rows))).collect();
    Capture { subject, rename: None, moves: false, reach, candidates, tables }
}

fn meaning(table: &Table, definition: &Definition, depends: bool) -> Meaning {
    let path = definition.bound.search_path.iter();
    let trees = definition
        .require_not_waiting()
        .and_then(|()| attempt(|| table.run(|| forms::trees(table.id, definition))));
    let needs_no_path = |trees: &Trees| trees.operator_schemas().contains(&"pg_catalog".to_owned());
    Meaning {
        name: definition.name.clone(),
        has_default_name: definition.has_default_name
            || trees.as_ref().is_ok_and(|trees| looks_default(table, definition, trees)),
        depends,
        hides_operators: !definition.bound.operator_path.is_empty()
            || trees.as_ref().is_ok_and(needs_no_path),
        own_names: if trees.is_ok() { Vec::new() } else { own_names(table.id) },
        trees,
        search_path: path.filter_map(|name| names::find_schema(name)).collect(),
        index: indexes::own(table, definition),
        quarantine: definition.quarantine.as_ref().and_then(|name| name.find()),
    }
}

fn looks_default(table: &Table, check: &Definition, trees: &Trees) -> bool {
    names::is_made_of(&check.name, &trees.name_stem(table))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The names under which dependencies are recorded have changed too.
    Renamed,
    Redefined,
    /// Nothing has changed yet.
    Refreshed,
    /// The checks are about to be bound again, so they need not read back as they are.
    Retyped,
}

/// Refuses the command when a check that could be read before no longer can.
pub fn follow(capture: &Capture, mode: Mode) {
    let mut updates = Vec::new();
    for (table, meanings) in &capture.tables {
        let Some(relation) = Relation::try_open(*table, Lock::Read) else {
            continue;
        };
        let (table, installed) = Table::with_checks(&relation);
        for (meaning, old) in
            meanings.iter().filter_map(|each| Some((each, installed.named(&each.name)?)))
        {
            let mut new = relocated(&old.definition, meaning);
            match &meaning.trees {
                Ok(trees) => {
                    new.has_default_name =
                        meaning.has_default_name && !looks_default(&table, &new, trees);
                    reprint(&table, &mut new, meaning, trees, capture.rename.as_ref(), mode)
                }
                Err(error) if loses_track(capture, mode, meaning, &new) => {
                    refuse_unbound(&table, &new, capture, error)
                }
                Err(_) => {}
            }
            let changed = new != old.definition;
            if changed {
                // Keeps other edits of the table's checks out, but not its writers.
                Relation::open(table.id, Lock::Alter);
            }
            updates.push((table.id, Stored { id: old.id, definition: new }, meaning, changed));
        }
    }
    if capture.reach.checks().iter().any(|now| !capture.candidates.contains(now)) {
        Error::new(
            SqlState::SERIALIZATION_FAILURE,
            "a check that this command bears on was changed at the same time",
        )
        .hint("Run the command again.")
        .raise();
    }
    for (table, check, meaning, changed) in updates {
        let is_known = meaning.trees.is_ok()
            || (check.definition.incomplete.is_some() && check.definition.awaits.is_empty());
        if is_known && (changed || mode == Mode::Renamed) {
            record(table, &check.definition, meaning.trees.as_ref().ok());
        } else if mode == Mode::Renamed {
            respell_own_names(table, meaning);
        }
        if changed {
            store::rewrite(table, &check);
        }
    }
}

/// Whether a check that cannot be bound, and so cannot follow, would be beyond repair afterwards or
/// be repaired into another rule.
fn loses_track(capture: &Capture, mode: Mode, meaning: &Meaning, check: &Definition) -> bool {
    let bound = &check.bound;
    let columns = bound.events.iter().flat_map(|events| &events.columns);
    let sql = bound.rule.terms.iter().chain(&bound.filter).chain(&bound.calls).chain(columns);
    let is_named = |rename: &Rename| sql.clone().any(|sql| respellings(sql, rename)[1] != *sql);
    match (&capture.subject, &capture.rename) {
        // The new type may be what a restored check was missing.
        _ if mode == Mode::Refreshed => check.incomplete.is_none(),
        (Subject::Schema(name), _) if bound.operator_path.contains(name) => true,
        (_, Some(rename)) => is_named(rename),
        (Subject::Relation(_, name), None) => {
            is_named(&Rename::Name { old: name.clone(), new: String::new() })
        }
        (_, None) => capture.moves && meaning.depends,
    }
}

fn refuse_unbound(table: &Table, check: &Definition, capture: &Capture, why: &Error) {
    let change = if capture.rename.is_some() { "rename" } else { "change" };
    let message = format!(
        "check \"{}\" on {} cannot follow this {change}: {}",
        check.name, table.name, why.message
    );
    Error::new(SqlState::WRONG_STATE, message).hint("Repair the check or drop it first.").raise();
}

/// The table and its columns, in an order that no rename changes.
fn own_names(table: Oid) -> Vec<String> {
    let parts = "SELECT o.type, o.identity
                 FROM (SELECT 0 UNION SELECT attnum FROM pg_attribute
                       WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped) parts (part),
                      pg_identify_object('pg_class'::regclass, $1::oid, part) o
                 ORDER BY part";
    spi::catalog(parts, &[&table]).iter().map(|part| Need::new(part).spelling()).collect()
}

/// Without trees its needs cannot be worked out again, but a later drop must still find them.
fn respell_own_names(table: Oid, meaning: &Meaning) {
    spi::catalog(
        "UPDATE croft.catalog
         SET needs = ARRAY(SELECT coalesce(($4::text[])[array_position($3::text[], need)], need)
                           FROM unnest(needs) need)
         WHERE tbl = $1::oid AND name = $2",
        &[&table, &meaning.name, &meaning.own_names, &own_names(table)],
    );
}

/// With today's names for its schemas, its index and its quarantine table.
fn relocated(old: &Definition, meaning: &Meaning) -> Definition {
    let mut new = old.clone();
    new.bound.search_path =
        meaning.search_path.iter().filter_map(|schema| names::schema(*schema)).collect();
    // A rewrite of the table gives the index a new OID, and keeps its name.
    new.index = meaning.index.and_then(names::relation).or(new.index);
    if let Some(quarantine) = meaning.quarantine.and_then(|id| Relation::try_open(id, Lock::Read)) {
        new.quarantine = Some(QualifiedName::of(&quarantine));
    }
    new
}

fn reprint(
    table: &Table,
    check: &mut Definition,
    meaning: &Meaning,
    trees: &Trees,
    rename: Option<&Rename>,
    mode: Mode,
) {
    let refuse = |name: &str, why: &str| -> ! {
        let message = format!("this command would break check \"{name}\" on {}: {why}", table.name);
        Error::new(SqlState::STILL_NEEDED, message)
            .hint("Drop the check first, and add it again afterwards.")
            .raise()
    };
    let path = check.bound.search_path.clone();
    match attempt(|| table.run(|| trees.print(table.id, path.clone()))) {
        Ok(bound) => check.rebind(bound),
        // The owner may have no access, as yet, to the schema that something was moved to.
        Err(error)
            if error.code == SqlState::NO_PRIVILEGE
                || mode == Mode::Retyped
                || !may_use(table, &trees.operator_schemas()) =>
        {
            let operator_path =
                if meaning.hides_operators { trees.operator_schemas() } else { Vec::new() };
            check.rebind(trees.print_unchecked(path, operator_path));
            return;
        }
        Err(error) => refuse(&check.name, &error.message),
    }
    match retell::text(table, check, trees, rename) {
        Some(text) => (check.rule, check.filter) = text,
        None if mode == Mode::Retyped => {}
        None => refuse(&check.name, "its text would be read with another function or operator"),
    }
}

/// A search path passes over the other schemas in silence.
fn may_use(table: &Table, schemas: &[String]) -> bool {
    table.run(|| with_path(schemas, || search_path().len() == schemas.len()))
}

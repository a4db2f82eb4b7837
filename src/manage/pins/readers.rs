//! Checks on other tables that read a pinned name. They wait while no table has it.

use super::Leaver;
use crate::catalog::definition::{Definition, QualifiedName};
use crate::catalog::series;
use crate::catalog::triggers::Stored;
use crate::catalog::{pins, store};
use crate::engine::pending;
use crate::error::{Error, SqlState};
use crate::manage::bind;
use crate::manage::editor::{Editor, align_tree};
use crate::manage::lifecycle::validate_rows;
use crate::pg::error::{OrRaise, attempt, attempt_only};
use crate::pg::relation::{Lock, Relation};
use crate::pg::spi::{self, Record};
use crate::pg::{Oid, names};

/// The pin of a role that could not make a table there does not count.
pub fn is_vacant(name: &QualifiedName) -> bool {
    let may_create = "SELECT FROM pg_namespace WHERE nspname = $2::name AND has_schema_privilege($1::oid, oid, 'CREATE')";
    let has_table = name.find().is_some();
    let counts = |pin: &pins::Pin| {
        !has_table || !spi::catalog(may_create, &[&pin.owner, &name.schema]).is_empty()
    };
    pins::named(name).iter().any(|pin| pin.table.is_none() && counts(pin))
}

pub fn waiting(check: Definition) -> Definition {
    let names = check.awaits.iter().map(|it| format!("{}.{}", it.schema, it.name));
    let names = names.collect::<Vec<_>>().join(", ");
    Definition { incomplete: Some(format!("it waits for the pinned table {names}")), ..check }
}

/// From a record of a table and a check's name.
fn open(reader: &Record, lock: Lock) -> Option<(Editor, Definition)> {
    let editor = Editor::new(&Relation::try_open(reader.oid(0), lock)?);
    let check = editor.installed.named(reader.text(1))?.definition.clone();
    Some((editor, check))
}

pub fn suspend(leaver: &Leaver, also_dropped: &[&str]) {
    let readers = spi::catalog(
        "SELECT tbl, name FROM croft.catalog
         WHERE relations @> ARRAY[$1::oid] AND reads @> ARRAY[$1::oid] AND tbl <> $1::oid
           AND NOT needs && $2::text[]
           AND NOT ($3::boolean AND (SELECT count(DISTINCT relnamespace) FROM pg_class WHERE oid IN (tbl, $1::oid)) = 1)
         ORDER BY tbl, name",
        &[&leaver.table, &also_dropped.to_vec(), &leaver.with_schema],
    );
    for (mut editor, mut check) in readers.iter().filter_map(|it| open(it, Lock::Freeze)) {
        editor.freeze();
        if check.options.guard {
            pending::widen(leaver.table);
        }
        check.awaits.push(leaver.name.clone());
        let check = editor.amend(waiting(check)).definition;
        pins::stop_reading(editor.table.id, &check.name, leaver.table, &leaver.name);
    }
    if !readers.is_empty() {
        align_tree(leaver.table, leaver.table, false);
    }
}

fn waiting_for(name: &QualifiedName) -> Vec<Record> {
    let sql = "SELECT tbl, name FROM croft.catalog
               WHERE definition -> 'awaits' @> jsonb_build_array(jsonb_build_object('schema', $1, 'name', $2))
               ORDER BY tbl, name";
    spi::catalog(sql, &[&name.schema, &name.name])
}

/// Has them read the table that now has the name.
pub fn resume(name: &QualifiedName, is_empty: bool) {
    for reader in waiting_for(name) {
        let Some((mut editor, mut check)) = open(&reader, Lock::Freeze) else { continue };
        editor.freeze();
        if check.awaits.iter().any(is_vacant) {
            check.awaits.retain(is_vacant);
            editor.amend(waiting(check));
            continue;
        }
        let (table, check_name) = (editor.table.id, check.name.clone());
        // Grants on a new table can only follow the statement that makes it.
        let is_lockout = |code| code == SqlState::NO_PRIVILEGE;
        let rebound = attempt_only(is_lockout, || rebind(table, check.clone(), true, is_empty));
        let rebound = rebound.or_else(|error| match check.options.guard {
            true => Err(error),
            false => attempt(|| rebind(table, check, false, is_empty)),
        });
        if let Err(error) = rebound {
            let message = format!(
                "check \"{check_name}\" on {} cannot read the new {}: {}",
                editor.table.name, name.name, error.message
            );
            Error::new(SqlState::WARNING, message)
                .hint("Grant what it lacks, and call croft.enable_check.")
                .warn();
        }
    }
}

fn rebind(table: Oid, mut check: Definition, from_text: bool, is_empty: bool) {
    let mut editor = Editor::new(&Relation::open(table, Lock::Freeze));
    editor.freeze();
    check.options.for_role = store::role_name(table, &check);
    if from_text {
        check = bind::redefine(&editor.table, check).or_raise();
    }
    // Its totals are of the last table's rows.
    let mut others = editor.installed.checks.clone();
    others.retain(|other| other.definition.name != check.name);
    let stored = series::keeping(table, &check.name.clone(), || {
        store::unrecord_except(table, &others);
        editor.save(check)
    });
    editor.finish(false);
    if stored.definition.options.guard && stored.definition.validated {
        judge(&mut editor, stored, is_empty);
    }
}

/// A guard answers for the rows that it reads. An empty table has yet to get them, and a table that
/// has left a pin of its own is on its way out with the rows that it read.
fn judge(editor: &mut Editor, stored: Stored, is_empty: bool) {
    let is_replaced = pins::was_held_by(editor.table.id) && !super::is_pinned(editor.table.id);
    let mut validate = || validate_rows(editor, std::slice::from_ref(&stored), false);
    let (when, hint) = match (is_empty, is_replaced) {
        (false, false) => return validate(),
        (true, false) => {
            ("while the new table is empty", "Call croft.validate_check after the load.")
        }
        (_, true) => ("on the new table", "Drop the table that has been replaced, or this check."),
    };
    if attempt_only(|code| code.in_class("23"), validate).is_err() {
        let check = editor.amend(Definition { validated: false, ..stored.definition }).definition;
        let message = format!(
            "check \"{}\" on {} fails {when}, and is no longer validated",
            check.name, editor.table.name
        );
        Error::new(SqlState::WARNING, message).hint(hint).warn();
    }
}

/// For a name that is no longer pinned.
pub fn warn_stranded(name: &QualifiedName) {
    for reader in waiting_for(name) {
        let table = names::relation(reader.oid(0)).unwrap_or_default();
        let message =
            format!("check \"{}\" on {table} still waits for {}", reader.text(1), name.name);
        Error::new(SqlState::WARNING, message)
            .hint("Drop the check, or call croft.enable_check once that table is there.")
            .warn();
    }
}

//! Giving the quarantine table's columns new types, without losing a value.

use super::{alter, clash, count, has_value, open, type_of, vetted};
use crate::catalog::definition::QualifiedName;
use crate::catalog::table::Table;
use crate::error::{Error, Result, SqlState};
use crate::pg::error::{OrRaise, attempt};
use crate::pg::keys;
use crate::pg::layout::{Column, Layout};
use crate::pg::names::{self, quote};
use crate::pg::retype::{Retype, retype_likewise};
use crate::pg::session::{search_path, with_path};

/// Repeats the table's type changes, unless a value would not survive them.
pub fn retype(table: &Table, name: &QualifiedName, changes: &[&Retype]) {
    let Some(layout) = open(name).map(|quarantine| Layout::of(&quarantine)) else {
        return;
    };
    let columns: Vec<(&str, bool)> =
        changes.iter().map(|change| (change.column.as_str(), change.computes)).collect();
    let repeat = || match table.distribution {
        // Shards can be sent only the text of a command.
        Some(_) => columns.iter().for_each(|column| retype_by_cast(table, name, *column)),
        None => retype_likewise(&name.schema, &name.name, &layout, changes),
    };
    let Err(mut error) = convert(table, name, &layout, &columns, repeat) else {
        return;
    };
    // A USING clause may need the table's own row type. With no rows it is not needed.
    if count(table, name, "true") == 0 {
        let columns = changes.iter().filter_map(|change| table.layout.named(&change.column));
        return columns.for_each(|column| alter(name, &(new_type(column) + " USING NULL")));
    }
    error.message = format!(
        "the new type cannot hold the values in quarantine table {}: {}",
        name.name, error.message
    );
    error.hint(format!("Repair or delete those rows in {} first.", name.name)).raise();
}

fn retype_by_cast(table: &Table, name: &QualifiedName, (column, is_computed): (&str, bool)) {
    let Some(new) = table.layout.named(column) else { return };
    if is_computed {
        Error::unsupported("USING cannot be repeated on its shards").raise();
    }
    alter(name, &format!("{} USING {}::{}", new_type(new), quote(column), type_of(new)));
}

/// Gives an adopted table the types that a rebuilt table has now, by assignment casts.
pub fn align(table: &Table, name: &QualifiedName) {
    let Some(layout) = open(name).map(|quarantine| vetted(table, &quarantine).or_raise()) else {
        return;
    };
    let differs = |column: &&Column| {
        let kept = layout.named(&column.name);
        kept.is_some_and(|kept| (kept.type_id, kept.modifier) != (column.type_id, column.modifier))
    };
    for column in table.layout.columns().filter(differs) {
        let action = new_type(column);
        let cast = || table.write(&search_path(), || alter(name, &action));
        if let Err(error) = convert(table, name, &layout, &[(&column.name, false)], cast) {
            let why = format!("its column {} has another type: {}", column.name, error.message);
            clash(table, &name.name, &why).raise();
        }
    }
}

pub(super) fn new_type(column: &Column) -> String {
    let collation = with_path(&[], || names::collate_sql(column.collation));
    format!("ALTER COLUMN {} TYPE {}{collation}", quote(&column.name), type_of(column))
}

/// Runs `change`, and undoes it if a value suffers. Each column comes with whether its new values
/// are computed, and so may differ from the old ones.
fn convert(
    table: &Table,
    name: &QualifiedName,
    layout: &Layout,
    columns: &[(&str, bool)],
    change: impl FnOnce(),
) -> Result<()> {
    let count = |condition: &str| count(table, name, condition);
    let filled = || -> u64 { columns.iter().map(|(column, _)| count(&has_value(column))).sum() };
    let changed_by_cast = |(column, computed): &(&str, bool)| {
        let (old, new) = (layout.named(column)?, table.layout.named(column)?);
        // Text is parsed, not rounded, on its way to another type: '007' does not change as 7.
        let parsed = keys::is_string(old.type_id) && !keys::is_string(new.type_id);
        Some(!computed && !parsed && cast_changes_a_value(table, name, old, new))
    };
    attempt(|| {
        let changed = columns.iter().any(|column| changed_by_cast(column) == Some(true));
        let before = filled();
        change();
        if changed || filled() < before {
            Error::new(SqlState::DATA_EXCEPTION, "some would be rounded, cut or emptied").raise();
        }
    })
}

/// Whether some waiting value cannot be had back from the new type.
fn cast_changes_a_value(table: &Table, name: &QualifiedName, old: &Column, new: &Column) -> bool {
    let any = |condition: String| attempt(|| count(table, name, &condition) > 0);
    let value = quote(&old.name);
    let cast = format!("{value}::{}", type_of(new));
    // Without a direct cast, the change goes another way or fails by itself.
    if any(format!("{cast} IS NULL")).is_err() {
        return false;
    }
    let Some(equality) = keys::operators(old.type_id).equality else {
        let is_cut = || any(format!("{cast}::text <> {value}::text")) == Ok(true);
        return keys::is_string(new.type_id) && is_cut();
    };
    let differs = |there: &str| {
        let back = format!("{there}::{}", type_of(old));
        let same = names::operator_sql((&back, old.type_id), equality, (&value, old.type_id));
        any(format!("NOT ({same})"))
    };
    differs(&cast).or_else(|_| differs(&format!("{cast}::text"))).unwrap_or(true)
}

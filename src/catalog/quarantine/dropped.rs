//! Keeping the values that waiting rows have in a column which their table drops.

use super::{alter, count, has_column, has_value, open, sql_name, type_of};
use crate::catalog::definition::QualifiedName;
use crate::catalog::table::Table;
use crate::error::{Error, SqlState};
use crate::pg::error::attempt;
use crate::pg::layout::{Column, Layout};
use crate::pg::names::{self, quote};
use crate::pg::{is_built_in, spi};

/// Values that their table has no more use for, and that a replay leaves out.
const DROPPED: &str = "croft_dropped_";
/// Values that may belong in another column, and that hold up a replay.
const UNMOVED: &str = "croft_unmoved_";

/// For a column of the quarantine table that its table lacks.
pub fn must_not_be_lost(column: &str) -> bool {
    !column.starts_with("croft_") || column.starts_with(UNMOVED)
}

/// Long names may differ only in the part that is cut off, so a hash stands for it.
fn kept_name(prefix: &str, column: &str) -> String {
    let whole = format!("{prefix}{column}");
    if names::fitted(&whole, None) == whole {
        return whole;
    }
    let hash = spi::catalog("SELECT to_hex(hashname($1::name))", &[&column]);
    names::fitted(&whole, Some(hash[0].text(0)))
}

fn rename(name: &QualifiedName, old: &str, new: &str) {
    alter(name, &format!("RENAME COLUMN {} TO {}", quote(old), quote(new)));
}

/// Follows the drop of `column`. `remaining` are the table's columns from before the command that
/// it still has.
pub fn drop_column(
    table: &Table,
    name: &QualifiedName,
    column: &str,
    remaining: &[&String],
    cascade: bool,
) {
    let Some(layout) = open(name).map(|quarantine| Layout::of(&quarantine)) else {
        return;
    };
    let Some(old) = layout.named(column) else {
        return;
    };
    let behaviour = if cascade { "CASCADE" } else { "RESTRICT" };
    let drop_old = || alter(name, &format!("DROP COLUMN {} {behaviour}", quote(column)));
    if count(table, name, &has_value(column)) == 0 {
        return drop_old();
    }
    // A column added since, and empty here, may have got a copy that only the table's rows were given.
    let last_original = layout.named("croft_checks").map_or(0, |own| own.number).max(old.number);
    let awaits_copy = |other: &Column| {
        let lacks_it = format!("{} AND NOT {}", has_value(column), has_value(&other.name));
        other.number > last_original
            && remaining.contains(&&other.name)
            && count(table, name, &lacks_it) > 0
    };
    let prefix = if layout.columns().any(awaits_copy) { UNMOVED } else { DROPPED };
    for earlier in [DROPPED, UNMOVED].map(|prefix| kept_name(prefix, column)) {
        if has_column(name, &earlier) {
            rename(name, &earlier, &names::unused(&earlier, |each| has_column(name, each)));
        }
    }
    let kept = kept_name(prefix, column);
    if is_built_in(old.type_id) {
        rename(name, column, &kept);
    } else {
        // Its type may be dropped next, or be a domain that refuses the NULLs of later rows.
        alter(name, &format!("ADD COLUMN {} pg_catalog.text", quote(&kept)));
        update(table, name, &kept, &format!("{}::text", quote(column)), &has_value(column));
        drop_old();
    }
    tell_kept(name, column, &kept);
}

/// A column has been renamed to `column`. If one of that name was dropped, this one replaces it, and
/// gets its values where it has none and they fit.
pub fn carry_over(table: &Table, name: &QualifiedName, column: &str) {
    let Some(layout) = open(name).map(|quarantine| Layout::of(&quarantine)) else {
        return;
    };
    let kept = [UNMOVED, DROPPED].iter().find_map(|each| layout.named(&kept_name(each, column)));
    let Some((kept, new)) = kept.zip(layout.named(column)) else {
        return;
    };
    let (waits, is_empty) = (has_value(&kept.name), format!("NOT {}", has_value(column)));
    let is_kept_value = |value: &str| {
        format!("({value}::{}::text = {}::text) IS TRUE", type_of(kept), quote(&kept.name))
    };
    let cast = format!("{}::{}", quote(&kept.name), type_of(new));
    let fits = format!("{is_empty} AND {}", is_kept_value(&cast));
    let copied = attempt(|| update(table, name, column, &cast, &fits)).unwrap_or(0);
    if copied > 0 {
        let message = format!(
            "rows in {} got the values of the dropped column \"{column}\" in the new one",
            name.name
        );
        let hint = "If the new column's values were computed, update them there likewise.";
        Error::new(SqlState::SUCCESS, message).hint(hint).notice();
    }
    let differs = format!("{waits} AND NOT {}", is_kept_value(&quote(column)));
    if attempt(|| count(table, name, &differs)) == Ok(0)
        && attempt(|| alter(name, &format!("DROP COLUMN {}", quote(&kept.name)))).is_ok()
    {
        return;
    }
    // A value that differs is the owner's own, unless it can have come from a default. One that has
    // been dropped since still shows in the quarantine's `atthasmissing`.
    let had_default = "SELECT FROM pg_attribute t, pg_attribute q
                       WHERE t.attrelid = $1::oid AND q.attrelid = $3::regclass
                         AND t.attname = $2 AND q.attname = $2 AND t.attgenerated = ''
                         AND (t.atthasdef OR t.attidentity <> '' OR q.atthasmissing)";
    let unmoved = count(table, name, &format!("{waits} AND {is_empty}")) > 0
        || !spi::catalog(had_default, &[&table.id, &column, &sql_name(name)]).is_empty();
    let wanted = kept_name(if unmoved { UNMOVED } else { DROPPED }, column);
    if !has_column(name, &wanted) {
        rename(name, &kept.name, &wanted);
        tell_kept(name, column, &wanted);
    }
}

fn update(table: &Table, name: &QualifiedName, column: &str, value: &str, rows: &str) -> u64 {
    let sql = format!("UPDATE {} SET {} = {value} WHERE {rows}", sql_name(name), quote(column));
    table.write(&[], || spi::run(&sql, &[], &[]).processed)
}

fn tell_kept(name: &QualifiedName, column: &str, kept: &str) {
    let message = format!(
        "rows in {} keep their values of the dropped column \"{column}\" in \"{kept}\"",
        name.name
    );
    let hint = match must_not_be_lost(kept) {
        true => "Before a replay, move them to the column that they belong in, or drop that one.",
        false => "A replay leaves them out.",
    };
    Error::new(SqlState::SUCCESS, message).hint(hint).notice();
}

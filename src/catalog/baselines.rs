//! Where the baselines of `drift` go when their checks do: to a new name, a pin, a dump, or away.

use super::definition::QualifiedName;
use super::table::require_owner;
use crate::error::{Error, Result, SqlState};
use crate::pg::baselines::Baselines;
use crate::pg::spi::{self, Record};
use crate::pg::{Oid, names, session};
use crate::rule::drift::LONGEST_BASELINE;

pub fn open() -> Result<Baselines> {
    Baselines::open().ok_or_else(|| {
        Error::new(SqlState::WRONG_STATE, "drift needs a later version of croft_checks")
            .hint_update()
    })
}

fn query(sql: &'static str, parameters: &[&dyn spi::Parameter]) -> Vec<Record> {
    let is_there = names::find_relation("croft", "baselines").is_some();
    if is_there { spi::catalog(sql, parameters) } else { Vec::new() }
}

/// Of one check, or of all. The caller has locked the table's writers out.
pub fn clear(table: Oid, name: Option<&str>) {
    Baselines::open().inspect(|baselines| baselines.clear(table, name));
}

/// Of the checks that the catalog knows, but for those in `keep`. A restore brings a baseline before
/// its check, and that one must stay.
pub fn forget_except(table: Oid, keep: Vec<&str>) {
    let sql = "SELECT name FROM croft.catalog
               WHERE tbl = $1::oid AND name <> ALL ($2::text[]) AND definition #> '{bound,rule}' ? 'drift'";
    query(sql, &[&table, &keep]).iter().for_each(|gone| clear(table, Some(gone.text(0))));
}

pub fn rename(table: Oid, old: &str, new: &str) {
    let Some(baselines) = Baselines::open() else { return };
    let mut levels = baselines.levels(table, old, LONGEST_BASELINE);
    levels.reverse();
    baselines.clear(table, Some(old));
    replace(table, new, &levels);
}

/// The newest of `levels` is the last.
pub fn replace(table: Oid, name: &str, levels: &[String]) {
    let Some(baselines) = Baselines::open() else { return };
    baselines.clear(table, Some(name));
    baselines.add(table, name, levels, LONGEST_BASELINE);
}

/// Gives a copy of the table's baselines to the pin that it is leaving.
pub fn leave_to_pin(table: Oid, pin: &QualifiedName, owner: Oid) {
    take_from_pin(pin, owner);
    let sql = "INSERT INTO croft.baselines
               SELECT 0, name, seq, level, $2::name, $3::name, $4::oid FROM croft.baselines WHERE tbl = $1::oid";
    query(sql, &[&table, &pin.schema, &pin.name, &owner]);
}

/// Removes what a vacant pin keeps, and gives each check's name with its levels.
pub fn take_from_pin(pin: &QualifiedName, owner: Oid) -> Vec<(String, Vec<String>)> {
    let sql = "WITH taken AS (
                   DELETE FROM croft.baselines
                   WHERE tbl = 0 AND (pin_schema, pin_name, pin_owner) = ($1::name, $2::name, $3::oid)
                   RETURNING name, seq, level)
               SELECT name, string_agg(level::text, ' ' ORDER BY seq) FROM taken GROUP BY name";
    let read =
        |it: &Record| (it.text(0).to_owned(), it.text(1).split(' ').map(str::to_owned).collect());
    query(sql, &[&pin.schema, &pin.name, &owner]).iter().map(read).collect()
}

/// The rows of `croft.baseline_dump` that the caller may see, as of its own snapshot: those that it
/// could have worked out from the tables.
pub fn dump() -> Vec<Vec<Option<String>>> {
    let sql = "SELECT nspname, relname, NULL::name, b.name, array_agg(level ORDER BY seq, level::text),
                      relowner, array_to_string(c.reads || b.tbl, ' '), c.names_objects
               FROM croft.baselines b JOIN croft.catalog c ON (c.tbl, c.name) = (b.tbl, b.name)
               JOIN pg_class t ON t.oid = b.tbl JOIN pg_namespace n ON n.oid = relnamespace
               GROUP BY 1, 2, 4, 6, 7, 8
               UNION ALL
               SELECT pin_schema, pin_name, rolname, name, array_agg(level ORDER BY seq, level::text),
                      pin_owner, '', true
               FROM croft.baselines JOIN pg_roles r ON r.oid = pin_owner
               GROUP BY 1, 2, 3, 4, 6
               ORDER BY 1, 2, 3, 4";
    let reads_all = names::find_role("pg_read_all_data").is_some_and(session::acts_as);
    let may_see = |record: &Record| {
        let tables =
            || record.text(6).split(' ').filter_map(|id| id.parse().ok().map(Oid::from_u32));
        // A function of the owner's may have read anything.
        let could_select = || record.text(7) == "f" && tables().all(session::may_select_all);
        !tables().any(session::row_security_applies)
            && (reads_all || session::acts_as(record.oid(5)) || could_select())
    };
    let records = session::as_superuser(|| spi::run_as_written(sql).records);
    records.into_iter().filter(may_see).map(|record| record.0[..5].to_vec()).collect()
}

/// One row of a dump, which may have left its table out. `levels` is an array's text.
pub fn restore(of: &QualifiedName, pin_owner: Option<&str>, name: &str, levels: &str) {
    let finite = "SELECT level FROM unnest($1::numeric[]) level WHERE scale(level) IS NOT NULL";
    let levels: Vec<String> =
        spi::catalog(finite, &[&levels]).iter().map(|it| it.text(0).to_owned()).collect();
    let Some(owner) = pin_owner else {
        if let Some(table) = of.find() {
            require_owner(table);
            replace(table, name, &levels);
        }
        return;
    };
    // As `croft.restore_pin` does with the pin itself.
    let owner = names::find_role(owner).filter(|owner| session::acts_as(*owner));
    let owner = owner.unwrap_or_else(session::current_user);
    let levels = levels[levels.len().saturating_sub(LONGEST_BASELINE)..].to_vec();
    query(
        "WITH earlier AS (
             DELETE FROM croft.baselines
             WHERE tbl = 0 AND (name, pin_schema, pin_name, pin_owner) = ($1, $2::name, $3::name, $4::oid))
         INSERT INTO croft.baselines SELECT 0, $1, seq, level, $2::name, $3::name, $4::oid
         FROM unnest($5::numeric[]) WITH ORDINALITY AS levels (level, seq)",
        &[&name, &of.schema, &of.name, &owner, &levels],
    );
}

/// A restore with `--disable-triggers` has left its rows in `croft.baseline_dump`.
pub fn restore_stranded() {
    let sql = "DELETE FROM croft.baseline_dump RETURNING schema_name, table_name, pin_owner, check_name, levels";
    for row in query(sql, &[]) {
        let of = QualifiedName { schema: row.text(0).to_owned(), name: row.text(1).to_owned() };
        restore(&of, row.0[2].as_deref(), row.text(3), row.text(4));
    }
}

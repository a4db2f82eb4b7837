//! Where pins are stored.
//!
//! While a table holds a pin, a trigger on it says so and the table's own checks are the pin's, so
//! every kind of dump carries both. Only a vacant pin keeps checks in `croft.pinned`, and only its
//! row is dumped.

use super::definition::{Definition, QualifiedName};
use super::needs::Need;
use super::triggers::Installed;
use super::{baselines, store};
use crate::error::{Error, Result};
use crate::failures::counters;
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::spi::{self, Record};
use crate::pg::{Oid, names, trigger};

pub struct Pin {
    pub name: QualifiedName,
    pub owner: Oid,
    /// `None` while it is vacant.
    pub table: Option<Oid>,
    /// The table that has left it last, unless that has taken another pin's checks since.
    pub last: Option<Oid>,
    /// Of a vacant pin. The name that its checks have for it follows no rename.
    pub quarantine: Option<Oid>,
    /// As JSON. Its owner can have written anything here.
    checks: String,
}

impl Pin {
    fn new(record: &Record) -> Self {
        let oid = |place: usize| record.0[place].as_ref().map(|_| record.oid(place));
        Self {
            name: name_of(record),
            owner: record.oid(2),
            table: oid(3),
            last: oid(4),
            quarantine: oid(6),
            checks: record.text(5).to_owned(),
        }
    }

    /// Those that a vacant pin keeps.
    pub fn checks(&self) -> Result<Vec<Definition>> {
        read_checks(&self.checks)
    }
}

pub fn read_checks(json: &str) -> Result<Vec<Definition>> {
    let listed: Vec<serde_json::Value> = serde_json::from_str(json)
        .map_err(|error| Error::invalid(format!("a pin's checks cannot be read: {error}")))?;
    listed.iter().map(|check| Definition::from_json(&check.to_string())).collect()
}

fn name_of(record: &Record) -> QualifiedName {
    QualifiedName { schema: record.text(0).to_owned(), name: record.text(1).to_owned() }
}

/// False while this library runs under the SQL of 0.1.0.
pub fn are_available() -> bool {
    names::find_relation("croft", "pinned").is_some()
}

fn query(sql: &'static str, parameters: &[&dyn spi::Parameter]) -> Vec<Record> {
    if are_available() { spi::catalog(sql, parameters) } else { Vec::new() }
}

/// Whether any schema has a pin of this name. It is all that an unrelated CREATE TABLE pays.
pub fn any_named(name: &str) -> bool {
    !query("SELECT FROM croft.pinned WHERE name = $1::name", &[&name]).is_empty()
}

/// Each owner can have one. That of a role which has been dropped is as good as gone.
pub fn named(name: &QualifiedName) -> Vec<Pin> {
    let sql = "SELECT schema, name, r.oid, tbl, nullif(formers[cardinality(formers)], 0), checks, quarantine
               FROM croft.pinned p LEFT JOIN pg_class c ON c.oid = tbl
               JOIN pg_roles r ON r.oid = coalesce(relowner, p.owner)
               WHERE name = $2::name AND schema = $1::name ORDER BY tbl, r.oid";
    query(sql, &[&name.schema, &name.name]).iter().map(Pin::new).collect()
}

/// The pins that these tables hold, or held until they were dropped a moment ago.
pub fn held_by(tables: &[Oid]) -> Vec<(Oid, QualifiedName)> {
    let sql = "SELECT schema, name, tbl FROM croft.pinned WHERE tbl = ANY ($1::oid[]) ORDER BY tbl";
    query(sql, &[&tables.to_vec()]).iter().map(|pin| (pin.oid(2), name_of(pin))).collect()
}

pub fn holders_in(schema: &str) -> Vec<Oid> {
    let sql = "SELECT tbl FROM croft.pinned WHERE schema = $1::name AND tbl IS NOT NULL ORDER BY 1";
    store::oids(query(sql, &[&schema]))
}

pub fn was_held_by(table: Oid) -> bool {
    !query("SELECT FROM croft.pinned WHERE formers @> ARRAY[$1::oid]", &[&table]).is_empty()
}

/// The names of the table's checks that it has from holding a pin. All of them count as copies of
/// the pin that it is `taking`, if it has held that one, since the pin may have dropped some.
pub fn copies_on(table: Oid, taking: &QualifiedName) -> Vec<String> {
    let sql = "SELECT own.name FROM croft.catalog own WHERE own.tbl = $1::oid AND EXISTS (
                   SELECT FROM croft.pinned p WHERE formers @> ARRAY[$1::oid] AND (
                       (p.schema, p.name) = ($2::name, $3::name)
                       OR p.checks @> jsonb_build_array(jsonb_build_object('name', own.name))
                       OR EXISTS (SELECT FROM croft.catalog c WHERE (c.tbl, c.name) = (p.tbl, own.name))))";
    let copies = spi::catalog(sql, &[&table, &taking.schema, &taking.name]);
    copies.iter().map(|copy| copy.text(0).to_owned()).collect()
}

/// For a table that is given a pin's checks, and so no longer has those of a pin that it has left.
pub fn supersede(table: Oid) {
    let sql = "UPDATE croft.pinned SET formers = formers || 0::oid
               WHERE tbl IS NULL AND formers[cardinality(formers)] = $1::oid";
    spi::catalog(sql, &[&table]);
}

/// Pins the table's name, in place of a vacant pin that its owner has there.
pub fn hold(table: &Relation) {
    record(table);
    Installed::triggers_only(table).mark_pinned(table);
}

/// For a table that has the trigger.
pub fn record(table: &Relation) {
    let name = QualifiedName::of(table);
    baselines::take_from_pin(&name, table.owner());
    spi::catalog(
        "WITH outdated AS (
             DELETE FROM croft.pinned WHERE tbl = $4::oid AND (name, schema, owner) <> ($2::name, $1::name, $3::oid)
         )
         INSERT INTO croft.pinned (schema, name, owner, owner_name, tbl)
         VALUES ($1::name, $2::name, $3::oid, pg_get_userbyid($3::oid), $4::oid)
         ON CONFLICT (name, schema, owner) DO UPDATE SET tbl = excluded.tbl, checks = '[]', quarantine = NULL",
        &[&table.schema(), &table.name(), &table.owner(), &table.id()],
    );
}

/// For a table that has lost the trigger.
pub fn forget(table: Oid) {
    query("DELETE FROM croft.pinned WHERE tbl = $1::oid", &[&table]);
}

pub fn remove_vacant(pin: &Pin) {
    baselines::take_from_pin(&pin.name, pin.owner);
    counters::request_sweep();
    let sql = "DELETE FROM croft.pinned
               WHERE (name, schema, owner) = ($2::name, $1::name, $3::oid) AND tbl IS NULL";
    spi::catalog(sql, &[&pin.name.schema, &pin.name.name, &pin.owner]);
}

pub fn unmark(table: Oid) {
    let relation = Relation::try_open(table, Lock::Exclusive);
    let mark = relation.and_then(|relation| Installed::triggers_only(&relation).pin);
    mark.into_iter().for_each(trigger::drop_trigger);
}

/// The checks of a table, which may just have been dropped, in the order added.
pub fn checks_of(table: Oid) -> Result<Vec<Definition>> {
    let sql =
        "SELECT definition, (SELECT rolname FROM pg_roles WHERE oid = for_role) FROM croft.catalog
               WHERE tbl = $1::oid ORDER BY (definition ->> 'position')::integer";
    let read = |record: &Record| {
        let mut check = Definition::from_json(record.text(0))?;
        check.options.for_role = record.0[1].clone().or(check.options.for_role);
        Ok(check)
    };
    spi::catalog(sql, &[&table]).iter().map(read).collect()
}

/// The pinned names of other tables that a check reads.
pub fn read_by(table: Oid, check: &str) -> Vec<QualifiedName> {
    let sql =
        "SELECT p.schema, p.name FROM croft.catalog c JOIN croft.pinned p ON p.tbl = ANY (reads)
               WHERE c.tbl = $1::oid AND c.name = $2 AND p.tbl <> c.tbl ORDER BY 1, 2";
    spi::catalog(sql, &[&table, &check]).iter().map(name_of).collect()
}

/// The table no longer has the name, and its pin keeps `checks` for the next. No event trigger
/// tells of REASSIGN OWNED, so the `owner` is given anew where it is known.
pub fn vacate(table: Oid, owner: Option<Oid>, checks: &[Definition]) {
    let quarantine: Vec<Oid> =
        checks.iter().find_map(|check| check.quarantine.as_ref()?.find()).into_iter().collect();
    let checks: Vec<String> = checks.iter().map(Definition::to_json).collect();
    let owner: Vec<Oid> = owner.into_iter().collect();
    spi::catalog(
        "DELETE FROM croft.pinned other USING croft.pinned own
         WHERE own.tbl = $1::oid AND other.tbl IS NULL
           AND (other.name, other.schema, other.owner) = (own.name, own.schema, ($2::oid[])[1])",
        &[&table, &owner],
    );
    let vacated = spi::catalog(
        "UPDATE croft.pinned
         SET tbl = NULL, checks = $3::jsonb, quarantine = ($4::oid[])[1], owner = coalesce(($2::oid[])[1], owner),
             owner_name = pg_get_userbyid(coalesce(($2::oid[])[1], owner)),
             formers = ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (formers) AND oid <> tbl) || tbl
         WHERE tbl = $1::oid RETURNING schema, name, owner",
        &[&table, &owner, &format!("[{}]", checks.join(",")), &quarantine],
    );
    vacated.iter().for_each(|pin| baselines::leave_to_pin(table, &name_of(pin), pin.oid(2)));
}

/// Takes a table out of what a check depends on.
pub fn stop_reading(table: Oid, check: &str, read: Oid, name: &QualifiedName) {
    let identity = "SELECT 'table', format('%I.%I', $1, $2)";
    let need = Need::new(&spi::catalog(identity, &[&name.schema, &name.name])[0]).spelling();
    spi::catalog(
        "UPDATE croft.catalog
         SET reads = array_remove(reads, $3::oid), watches = array_remove(watches, $3::oid),
             relations = array_remove(relations, $3::oid), totals = array_remove(totals, $3::oid),
             ignores_inserts = '{}',
             needs = ARRAY(SELECT need FROM unnest(needs) need
                           WHERE need NOT IN ('table ' || $4, 'type ' || $4, 'type ' || $4 || '[]')
                             AND NOT starts_with(need, 'table column ' || $4 || '.'))
         WHERE tbl = $1::oid AND name = $2",
        &[&table, &check, &read, &need.trim_start_matches("table ")],
    );
    relation::invalidate(read);
}

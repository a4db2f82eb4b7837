//! Writing a definition to its trigger and to `croft.catalog`, and asking the catalog.

use super::definition::{Definition, FORMAT};
use super::needs::{Dependencies, Need};
use super::triggers::Stored;
use super::{baselines, is_updated};
use crate::citus;
use crate::failures::counters;
use crate::pg::expr::{Contents, Expr};
use crate::pg::spi::{self, Record};
use crate::pg::totals::Store;
use crate::pg::{Oid, names, relation};

/// Stores a changed definition in its trigger, in the current format. `CREATE OR REPLACE TRIGGER`
/// would lock writers out.
pub fn rewrite(table: Oid, check: &Stored) {
    // Format 1's AFTER TRUNCATE (32) becomes BEFORE DELETE (10). A trigger of any other type keeps
    // it, since its WHEN clause or transition tables would not fit another.
    spi::catalog(
        "UPDATE pg_trigger SET tgtype = CASE tgtype WHEN 32 THEN 10 ELSE tgtype END,
                               tgargs = convert_to($2, getdatabaseencoding()) || '\\000'::bytea
         WHERE oid = $1::oid",
        &[&check.id, &check.definition.to_json()],
    );
    let copy = "UPDATE croft.catalog SET definition = $3::jsonb WHERE tbl = $1::oid AND name = $2";
    spi::catalog(copy, &[&table, &check.definition.name, &check.definition.to_json()]);
    relation::invalidate(table);
    watched_by(table).into_iter().for_each(relation::invalidate);
    citus::resend_trigger(table, check.id);
}

/// Stores a check that was called `old`. `ALTER TRIGGER` would lock readers out.
pub fn rename(table: Oid, old: &str, check: &Stored, trigger: &str) {
    let sql = "UPDATE pg_trigger SET tgname = $2::name WHERE oid = $1::oid";
    // Shards know the trigger by the name that it has.
    if !citus::has_shards(table) {
        spi::catalog(sql, &[&check.id, &trigger]);
    }
    let sql = "UPDATE croft.catalog SET name = $3 WHERE tbl = $1::oid AND name = $2";
    spi::catalog(sql, &[&table, &old, &check.definition.name]);
    baselines::rename(table, old, &check.definition.name);
    rewrite(table, check);
}

/// Closes the gaps in the positions of `checks`, which are all of the table's, and stores each that
/// has moved or is in an earlier format.
pub fn renumber(table: Oid, checks: &mut [Stored]) {
    let mut in_order: Vec<&mut Stored> = checks.iter_mut().collect();
    in_order.sort_by_key(|check| check.definition.position);
    for (check, position) in in_order.into_iter().zip(1..) {
        if (check.definition.position, check.definition.format) != (position, FORMAT) {
            (check.definition.position, check.definition.format) = (position, FORMAT);
            rewrite(table, check);
        }
    }
}

/// Gives the check its catalog row, with all that it depends on. `expressions` are none for a check
/// that could not be bound.
pub fn record(table: Oid, definition: &Definition, expressions: &[&Expr]) {
    let earlier = watched_by(table);
    let mut contents = Contents::default();
    for expression in expressions {
        expression.add_contents(&mut contents);
    }
    let reads = contents.relations;
    let watches = if definition.options.guard { reads.clone() } else { Vec::new() };
    let quarantine = definition.quarantine.iter().filter_map(|name| name.find());
    let required: Vec<Oid> = quarantine.chain([table]).chain(reads.iter().copied()).collect();
    let (index, role) = (definition.index.as_deref(), definition.options.for_role.as_deref());
    let Dependencies { needs, relations, names_objects } = Dependencies::of(expressions, &required);
    spi::catalog(
        "INSERT INTO croft.catalog AS old
         SELECT $1::oid, $2, $3::jsonb, $4::oid[], $5::oid[],
                ARRAY(SELECT unnest($6::oid[])
                      UNION
                      SELECT indexrelid FROM pg_index JOIN pg_class ON oid = indexrelid
                      WHERE indrelid = $1::oid AND relname = $7),
                $9::text[], $10::boolean, (SELECT oid FROM pg_roles WHERE rolname = $8)
         ON CONFLICT (tbl, name) DO UPDATE
         SET (definition, reads, watches, relations, needs, names_objects, for_role) =
             (excluded.definition, excluded.reads, excluded.watches, excluded.relations, excluded.needs,
              excluded.names_objects, CASE WHEN $8 <> '' THEN coalesce(excluded.for_role, old.for_role) END)",
        &[
            &table,
            &definition.name,
            &definition.to_json(),
            &reads,
            &watches,
            &relations,
            &index.unwrap_or_default(),
            &role.unwrap_or_default(),
&needs.iter().map(Need::spelling).collect::<Vec<_>>(),
&names_objects,
        ],
    );
    earlier.into_iter().chain(watches).for_each(relation::invalidate);
}

/// Has the check follow the renaming of an own index that somebody else has made.
pub fn track_index(table: Oid, definition: &Definition) {
    spi::catalog(
        "UPDATE croft.catalog SET relations = relations || indexrelid
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid
         WHERE tbl = $1::oid AND name = $2 AND indrelid = tbl AND relname = definition ->> 'index'",
        &[&table, &definition.name],
    );
}

/// Deletes all that is kept for the table's checks, except those in `keep`. Gives the tables that
/// they were watching.
pub fn forget_except(table: Oid, keep: &[Stored]) -> Vec<Oid> {
    let names = keep.iter().map(|check| check.definition.name.as_str()).collect();
    baselines::forget_except(table, names);
    unrecord_except(table, keep)
}

/// The same, but baselines stay: for a check that is about to be recorded again.
pub fn unrecord_except(table: Oid, keep: &[Stored]) -> Vec<Oid> {
    let names: Vec<&str> = keep.iter().map(|check| check.definition.name.as_str()).collect();
    forget_totals(table, &names);
    counters::request_sweep();
    let watched = oids(spi::catalog(
        "WITH gone AS (DELETE FROM croft.catalog WHERE tbl = $1::oid AND name NOT IN (SELECT unnest($2::text[]))
                       RETURNING watches)
         SELECT DISTINCT unnest(watches) FROM gone ORDER BY 1",
        &[&table, &names],
    ));
    watched.iter().copied().for_each(relation::invalidate);
    watched
}

/// The relation, and the tables that a change of its columns reaches: its descendants, and for a
/// composite type, the tables `OF` it. No lock is taken.
pub fn altered_with(relation: Oid) -> Vec<Oid> {
    oids(spi::catalog(
        "WITH RECURSIVE family (id) AS (
             SELECT $1::oid
             UNION
             SELECT objid FROM pg_class type JOIN pg_depend ON (refclassid, refobjid) = ('pg_type'::regclass, reltype)
             WHERE type.oid = $1::oid AND relkind = 'c' AND classid = 'pg_class'::regclass AND objsubid = 0
             UNION
             SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
         )
         SELECT id FROM family",
        &[&relation],
    ))
}

pub fn checked_tables() -> Vec<Oid> {
    oids(spi::catalog("SELECT DISTINCT tbl FROM croft.catalog ORDER BY 1", &[]))
}

/// The tables that `table`'s guarded checks read.
pub fn watched_by(table: Oid) -> Vec<Oid> {
    let sql = "SELECT DISTINCT unnest(watches) FROM croft.catalog WHERE tbl = $1::oid ORDER BY 1";
    oids(spi::catalog(sql, &[&table]))
}

/// The relations that `table`'s checks read or use, such as their quarantine table.
pub fn needed_by(table: Oid) -> Vec<Oid> {
    let sql = "SELECT DISTINCT unnest(relations) FROM croft.catalog WHERE tbl = $1::oid ORDER BY 1";
    oids(spi::catalog(sql, &[&table]))
}

/// The other tables whose checks need `table`.
pub fn needing(table: Oid) -> Vec<Oid> {
    let sql = "SELECT DISTINCT tbl FROM croft.catalog
               WHERE relations @> ARRAY[$1::oid] AND tbl <> $1::oid ORDER BY 1";
    oids(spi::catalog(sql, &[&table]))
}

/// The tables whose guarded checks read `table`.
pub fn watchers_of(table: Oid) -> Vec<Oid> {
    let sql = "SELECT DISTINCT tbl FROM croft.catalog
               WHERE relations @> ARRAY[$1::oid] AND watches @> ARRAY[$1::oid] ORDER BY 1";
    oids(spi::catalog(sql, &[&table]))
}

/// Those of [`watchers_of`] that an insert into `table` concerns. No lock is taken on them.
pub fn insert_watchers_of(table: Oid) -> Vec<Oid> {
    if !is_updated() {
        return watchers_of(table);
    }
    let sql = "SELECT DISTINCT tbl FROM croft.catalog
               WHERE relations @> ARRAY[$1::oid] AND watches @> ARRAY[$1::oid]
                 AND NOT (ignores_inserts @> ARRAY[$1::oid] AND definition @> '{\"validated\": true}')
               ORDER BY 1";
    oids(spi::catalog(sql, &[&table]))
}

/// `ignores_inserts` into some of the tables that it watches, and keeps `totals` of some.
pub fn record_plan(table: Oid, name: &str, ignores_inserts: &Vec<Oid>, totals: &Vec<Oid>) {
    if is_updated() {
        let sql = "UPDATE croft.catalog SET ignores_inserts = $3::oid[], totals = $4::oid[]
                   WHERE tbl = $1::oid AND name = $2 AND (ignores_inserts, totals) <> ($3::oid[], $4::oid[])";
        spi::catalog(sql, &[&table, &name, ignores_inserts, totals]);
        ignores_inserts.iter().copied().for_each(relation::invalidate);
    }
}

/// Whether any check keeps totals of the table's rows.
pub fn is_totalled(table: Oid) -> bool {
    let sql = "SELECT FROM croft.catalog WHERE relations @> ARRAY[$1::oid] AND totals @> ARRAY[$1::oid] LIMIT 1";
    is_updated() && !spi::catalog(sql, &[&table]).is_empty()
}

/// The checks that watch the table, and those that keep totals of it, each by table and name.
pub fn watching_and_totalling(table: Oid) -> [Vec<(Oid, String)>; 2] {
    let watching = "SELECT tbl, name FROM croft.catalog WHERE relations @> ARRAY[$1::oid] AND watches @> ARRAY[$1::oid]";
    let totalling = "SELECT tbl, name FROM croft.catalog WHERE relations @> ARRAY[$1::oid] AND totals @> ARRAY[$1::oid]";
    let checks = |sql| {
        spi::catalog(sql, &[&table]).iter().map(|it| (it.oid(0), it.text(1).to_owned())).collect()
    };
    [checks(watching), if is_updated() { checks(totalling) } else { Vec::new() }]
}

/// Deletes what is kept for the table's checks, apart from those that `keep` names. The marks of its
/// unseen writes go only with the table itself.
fn forget_totals(table: Oid, keep: &Vec<&str>) {
    let Some(store) = Store::open() else { return };
    let is_there = relation::owner_of(table).is_some();
    store.delete_of_table(
        table,
        |name| if name.is_empty() { !is_there } else { !keep.contains(&name) },
    );
}

/// Takes no lock on the table.
pub fn is_checked_or_watched(table: Oid) -> bool {
    let sql = "SELECT FROM croft.catalog
               WHERE relations @> ARRAY[$1::oid] AND (tbl = $1::oid OR watches @> ARRAY[$1::oid]) LIMIT 1";
    !spi::catalog(sql, &[&table]).is_empty()
}

/// The role of a `for_role` check. No event trigger tells of a role's new name, so its OID is kept.
pub fn role_of(table: Oid, definition: &Definition) -> Option<Oid> {
    let name = definition.options.for_role.as_ref()?;
    let sql = "SELECT r.oid FROM croft.catalog c JOIN pg_roles r ON r.oid = c.for_role
               WHERE c.tbl = $1::oid AND c.name = $2";
    let recorded = oids(spi::catalog(sql, &[&table, &definition.name]));
    recorded.first().copied().or_else(|| names::find_role(name))
}

/// The check's `for_role`, under the name that the role has now.
pub fn role_name(table: Oid, definition: &Definition) -> Option<String> {
    role_of(table, definition).and_then(names::role).or(definition.options.for_role.clone())
}

pub fn oids(records: Vec<Record>) -> Vec<Oid> {
    records.iter().map(|record| record.oid(0)).collect()
}

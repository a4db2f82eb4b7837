//! All that knows of TimescaleDB. Where that is absent, each function costs one cache lookup.
//!
//! A hypertable's rows are in *chunks*, which inherit from it. TimescaleDB makes and drops them with
//! no word to us. It gives them the hypertable's row triggers and none of its statement triggers, so
//! only a statement that names the hypertable is judged.

use super::definition::Definition;
use super::table::Table;
use crate::error::{Error, Result};
use crate::pg::relation::Relation;
use crate::pg::{Oid, names, spi};
use crate::rule::{OnFailure, Properties, Subject};

/// Anybody could make a table of that name, and we read it as a superuser.
pub fn is_installed() -> bool {
    let is_member = "SELECT FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                     WHERE classid = 'pg_class'::regclass AND objid = $1::oid
                       AND deptype = 'e' AND extname = 'timescaledb'";
    names::find_relation("_timescaledb_catalog", "hypertable")
        .is_some_and(|catalog| !spi::catalog(is_member, &[&catalog]).is_empty())
}

/// Whether it may have compressed chunks; `None` if it is no hypertable.
fn compresses(table: Oid) -> Option<bool> {
    let sql = "SELECT compression_state <> 0
               FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               JOIN _timescaledb_catalog.hypertable ON (schema_name, table_name) = (nspname, relname)
               WHERE c.oid = $1::oid";
    is_installed().then(|| Some(spi::catalog(sql, &[&table]).pop()?.text(0) == "t"))?
}

pub fn is_hypertable(table: Oid) -> bool {
    compresses(table).is_some()
}

/// `None` unless the relation is a chunk.
pub fn hypertable_of(relation: &Relation) -> Option<Oid> {
    if relation.is_partition() || !is_installed() {
        return None;
    }
    let parents = "SELECT inhparent FROM pg_inherits WHERE inhrelid = $1::oid";
    let parents = spi::catalog(parents, &[&relation.id()]);
    parents.iter().map(|parent| parent.oid(0)).find(|parent| is_hypertable(*parent))
}

/// Whether `create_hypertable` is moving its rows into chunks. That fires no AFTER trigger of the
/// statement, so a row that was set aside would never reach the quarantine table.
pub fn is_migrating(hypertable: Oid) -> bool {
    // No query can see the rows of the hypertable itself.
    let sql = "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               JOIN _timescaledb_catalog.hypertable h ON (schema_name, table_name) = (nspname, relname)
               WHERE c.oid = $1::oid AND age(h.xmin) <= 0 AND pg_relation_size($1::oid) > 0";
    !spi::catalog(sql, &[&hypertable]).is_empty()
}

/// Refuses a check that cannot hold even for statements that name the hypertable. `reads` are the
/// tables in its subqueries.
pub fn vet(table: &Table, check: &Definition, form: &Properties, reads: &[Oid]) -> Result<()> {
    if table.owner.is_none() || !is_installed() {
        return Ok(());
    }
    let refuse = |hypertable: Oid, why: &str| {
        let name = names::relation(hypertable).unwrap_or_default();
        Err(Error::unsupported(format!("{name} is a TimescaleDB hypertable, where {why}"))
            .hint("Row rules, rules on changes and batch forms work on a hypertable."))
    };
    let across_rows = "a rule across rows cannot be enforced";
    let guarded = if check.options.guard { reads } else { &[] };
    if let Some(read) = guarded.iter().find(|read| is_hypertable(**read)) {
        return refuse(*read, across_rows);
    }
    let Some(compresses) = compresses(table.id) else { return Ok(()) };
    if !guarded.is_empty()
        || matches!(form.subject, Subject::Group | Subject::Table | Subject::Database)
    {
        refuse(table.id, across_rows)
    } else if check.options.on_failure == OnFailure::QuarantineBatch {
        refuse(table.id, "quarantine_batch cannot take a batch out again")
    } else if compresses && judges_deletes(check) {
        refuse(table.id, "a rule on deletes cannot see compressed rows")
    } else {
        Ok(())
    }
}

/// What passes by a check that [`vet`] allows.
pub fn escapes(table: Oid, check: &Definition) -> Option<String> {
    let removals = if judges_deletes(check) {
        ", nor are rows that drop_chunks, a retention policy or detach_chunk removes"
    } else {
        ""
    };
    is_hypertable(table).then(|| {
        format!(
            "on a hypertable, writes that name a chunk and rows that attach_chunk brings are not judged{removals}"
        )
    })
}

fn judges_deletes(check: &Definition) -> bool {
    check.bound.events.as_ref().is_some_and(|events| events.delete)
}

//! What Citus's metadata says of a table. Nothing here locks one.

use crate::pg::error::attempt;
use crate::pg::{Oid, names, spi};

#[derive(Clone, Debug, PartialEq)]
pub struct Distribution {
    pub spread: Spread,
    /// Tables of one group have their shards side by side.
    pub group: u64,
    /// Each shard has several copies.
    pub is_replicated: bool,
    /// The running transaction may have distributed it.
    pub is_new: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Spread {
    /// By a hash of the column of this name.
    Hashed(String),
    /// By the methods `append` and `range`, under which shards can overlap.
    Ranged,
    /// As in a distributed schema.
    OneShard,
    Reference,
    /// A local table that Citus manages.
    OnCoordinator,
}

pub fn is_installed() -> bool {
    names::find_relation("pg_catalog", "pg_dist_partition").is_some()
}

/// `None` for a table that Citus does not manage, and for a shard.
pub fn distribution(table: Oid) -> Option<Distribution> {
    let sql = r"SELECT partmethod, repmodel, colocationid, age(p.xmin) <= 0, attname
                FROM pg_dist_partition p LEFT JOIN pg_attribute ON attrelid = logicalrelid
                     AND attnum = substring(partkey FROM ':varattno (\d+)')::int2
                WHERE logicalrelid = $1::oid";
    let found = is_installed().then(|| spi::catalog(sql, &[&table]).pop())??;
    let group = found.number(2);
    let spread = match (found.text(0), found.text(1)) {
        ("h", _) => Spread::Hashed(found.text(4).to_owned()),
        ("n", "t") => Spread::Reference,
        ("n", _) if group == 0 => Spread::OnCoordinator,
        ("n", _) => Spread::OneShard,
        _ => Spread::Ranged,
    };
    let is_replicated = found.text(1) != "s";
    Some(Distribution { spread, group, is_replicated, is_new: found.text(3) == "t" })
}

/// Whether Citus manages the table.
pub fn has_shards(table: Oid) -> bool {
    distribution(table).is_some()
}

/// The Citus tables with triggers of ours that this transaction has written to.
pub fn written() -> Vec<Oid> {
    let sql = "SELECT DISTINCT tgrelid
               FROM pg_locks JOIN pg_dist_partition ON logicalrelid = relation JOIN pg_trigger ON tgrelid = relation
               WHERE pid = pg_backend_pid() AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
                 AND tgfoid = 'croft.enforce_checks'::regproc
               ORDER BY 1";
    let found = if is_installed() { spi::catalog(sql, &[]) } else { Vec::new() };
    found.iter().map(|table| table.oid(0)).collect()
}

/// The Citus tables with triggers of ours that have one of these names, in any schema.
pub fn checked_among(names: &Vec<String>) -> Vec<Oid> {
    let sql = "SELECT DISTINCT c.oid
               FROM pg_class c JOIN pg_dist_partition ON logicalrelid = c.oid JOIN pg_trigger ON tgrelid = c.oid
               WHERE relname = ANY ($1::name[]) AND tgfoid = 'croft.enforce_checks'::regproc";
    spi::catalog(sql, &[names]).iter().map(|table| table.oid(0)).collect()
}

/// For a table that is about to be dropped. `alter_distributed_table` and its kin have by then made
/// its successor, under a name that ends in a hash of the table's own.
pub fn is_being_replaced(table: Oid) -> bool {
    let sql = "SELECT FROM pg_class old, pg_class new
               WHERE old.oid = $1::oid AND new.relnamespace = old.relnamespace AND age(new.xmin) <= 0
                 AND new.relname = (SELECT parts[cardinality(parts)]::name FROM parse_ident(
                     shard_name(old.oid, hashtext(old.relname::text)::int8 & 4294967295)) parts)";
    has_shards(table) && !spi::catalog(sql, &[&table]).is_empty()
}

/// For a table's new name. To manage a local table, Citus makes a shard of it by renaming it, and
/// then makes a shell under the old name.
pub fn becomes_shard(new_name: &str) -> bool {
    let is_newest = |id: &str| {
        let newest = attempt(|| spi::catalog("SELECT currval('pg_dist_shardid_seq')", &[]));
        newest.is_ok_and(|newest| newest[0].text(0) == id)
    };
    super::shard::id_in(new_name).is_some_and(|id| is_installed() && is_newest(id))
}

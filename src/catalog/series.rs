//! Which history and counters are a check's.
//!
//! They are filed under the `series` of its catalog row. So renaming, dropping, resetting and handing
//! over are transactional, and touch no row that the worker writes.

use super::pins::Pin;
use crate::failures::counters;
use crate::pg::{Oid, relation, spi};

/// Connections then bind the checks afresh, which parts their earlier counts from their later ones.
pub fn reset_stats(table: Oid) {
    let sql = "UPDATE croft.catalog SET stats_reset = clock_timestamp() WHERE tbl = $1::oid";
    spi::catalog(sql, &[&table]);
    relation::invalidate(table);
}

/// For a table that is about to leave its pin.
pub fn leave_with_pin(table: Oid) {
    spi::catalog(
        "UPDATE croft.pinned
         SET series = (SELECT coalesce(jsonb_object_agg(c.name, jsonb_build_array(c.series, c.added, c.stats_reset)), '{}')
                       FROM croft.catalog c WHERE c.tbl = $1::oid)
         WHERE tbl = $1::oid",
        &[&table],
    );
}

/// What a vacant pin has been left, for [`inherit`].
pub fn left_with(pin: &Pin) -> String {
    let sql = "SELECT series FROM croft.pinned WHERE (name, schema, owner) = ($1::name, $2::name, $3::oid)";
    let found = spi::catalog(sql, &[&pin.name.name, &pin.name.schema, &pin.owner]);
    found.first().map_or("{}", |record| record.text(0)).to_owned()
}

/// The pin's last table, if it is still there, starts again.
pub fn inherit(table: Oid, left: &str) {
    spi::catalog(
        "UPDATE croft.catalog SET (series, added, stats_reset) = (DEFAULT, DEFAULT, DEFAULT)
         WHERE series IN (SELECT (value ->> 0)::uuid FROM jsonb_each($1::jsonb))",
        &[&left],
    );
    spi::catalog(
        "UPDATE croft.catalog
         SET (series, added, stats_reset) = ((value ->> 0)::uuid, (value ->> 1)::timestamptz, (value ->> 2)::timestamptz)
         FROM jsonb_each($2::jsonb) WHERE tbl = $1::oid AND name = key",
        &[&table, &left],
    );
    counters::request_sweep();
}

/// For `work` that deletes a check's catalog row and makes it again.
pub fn keeping<T>(table: Oid, name: &str, work: impl FnOnce() -> T) -> T {
    let sql = "SELECT jsonb_build_object(name, jsonb_build_array(series, added, stats_reset))
               FROM croft.catalog WHERE tbl = $1::oid AND name = $2";
    let kept = spi::catalog(sql, &[&table, &name]);
    let result = work();
    kept.iter().for_each(|kept| inherit(table, kept.text(0)));
    result
}

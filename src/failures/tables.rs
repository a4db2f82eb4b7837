//! How the worker stores each kind of line, and keeps each table within its bound.
//!
//! Only the worker writes these tables, so nobody waits for it. History and counters are filed
//! under a check's `series` in `croft.catalog`: see `catalog::series`.

use serde_json::Value;

use super::spool::Kind;
use crate::pg::error::attempt;
use crate::pg::{names, session, spi};

pub fn store(kind: Kind, lines: &str) {
    let table = match kind {
        Kind::Failures => "failure_log",
        Kind::History => "history_log",
        Kind::Counters => "counters",
    };
    if names::find_relation("croft", table).is_none() {
        return;
    }
    let records: Vec<Value> =
        lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let size = records.last().and_then(|record| record["log_size"].as_u64());
    let size = size.unwrap_or(u32::MAX.into()).to_string();
    // With several tables to lock, it gives way before a DROP EXTENSION could find a deadlock.
    let briefly = |work: &dyn Fn()| session::with_settings(&[(c"lock_timeout", "100ms")], work);
    match kind {
        Kind::Failures => {
            let stored = insert(INSERT_FAILURES, &records);
            spi::catalog(EVICT_FAILURES, &[&size, &(lines.lines().count() - stored).to_string()]);
            if stored > 0 {
                spi::catalog("SELECT pg_notify('croft_failures', '')", &[]);
            }
        }
        Kind::History => briefly(&|| {
            insert(INSERT_HISTORY, &records);
            spi::catalog(EVICT_HISTORY, &[&size]);
        }),
        Kind::Counters => briefly(&|| {
            insert(ADD_COUNTS, &records);
            if lines.lines().any(str::is_empty) {
                spi::catalog(SWEEP, &[]);
            }
        }),
    }
}

/// Gives the number stored. One record that jsonb refuses does not take the others with it.
fn insert(sql: &'static str, records: &[Value]) -> usize {
    let insert_all = || spi::catalog(sql, &[&serde_json::to_string(records).unwrap_or_default()]);
    match records.len() {
        0 => 0,
        length if attempt(insert_all).is_ok() => length,
        1 => 0,
        length => records.chunks(length.div_ceil(2)).map(|half| insert(sql, half)).sum(),
    }
}

/// By name, since the table has no `xid` before `ALTER EXTENSION UPDATE`.
const INSERT_FAILURES: &str = "
    INSERT INTO croft.failure_log
    SELECT f.*
    FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY AS line (record, place),
         jsonb_populate_record(NULL::croft.failure_log, record || jsonb_build_object(
             'id', (SELECT coalesce(max(id), 0) FROM croft.failure_log) + place,
             'at', 'epoch'::timestamptz + (record ->> 'microseconds')::int8 * interval '1 microsecond',
             'role', (SELECT rolname FROM pg_roles WHERE oid = (record ->> 'role')::oid))) f";

/// The oldest records of the tables that have most go first. One place is kept for the count of
/// what was dropped, which is the row numbered 0.
const EVICT_FAILURES: &str = "
    WITH evicted AS (
        DELETE FROM croft.failure_log WHERE id = ANY (ARRAY(
            SELECT id FROM croft.failure_log WHERE id > 0
            ORDER BY row_number() OVER (PARTITION BY table_name COLLATE \"C\" ORDER BY id DESC) DESC, id
            LIMIT (SELECT greatest(count(*) - $1::int8 + 1, 0) FROM croft.failure_log WHERE id > 0)))
        RETURNING id
    )
    INSERT INTO croft.failure_log AS earlier (id, at, severity, failing)
    SELECT 0, now(), 'dropped', count(*) + $2::int8 FROM evicted HAVING count(*) + $2::int8 > 0
    ON CONFLICT (id) DO UPDATE SET at = excluded.at, failing = earlier.failing + excluded.failing";

/// Each `line`, with its time and the check that it is `about`. A pinned name goes before the table,
/// which may since have been replaced or rolled back. A line from before the check was added is
/// about an earlier one of that name.
macro_rules! lines_with_checks {
    () => {
        "jsonb_array_elements($1::jsonb) WITH ORDINALITY AS line (record, place)
         CROSS JOIN LATERAL (
             SELECT 'epoch'::timestamptz + (record ->> 'microseconds')::int8 * interval '1 microsecond'
         ) AS noted (at)
         CROSS JOIN LATERAL jsonb_to_record(record -> 'check')
             AS a (tbl oid, schema name, relname name, owner oid, name text)
         JOIN LATERAL (
             SELECT 1 AS choice, c.series, c.added, c.stats_reset
             FROM croft.pinned p JOIN croft.catalog c ON c.tbl = p.tbl AND c.name = a.name
             WHERE (p.name, p.schema, p.owner) = (a.relname, a.schema, a.owner)
             UNION ALL
             SELECT 2, (p.series -> a.name ->> 0)::uuid, (p.series -> a.name ->> 1)::timestamptz,
                    (p.series -> a.name ->> 2)::timestamptz
             FROM croft.pinned p
             WHERE (p.name, p.schema, p.owner) = (a.relname, a.schema, a.owner)
               AND p.tbl IS NULL AND p.series ? a.name
             UNION ALL
             SELECT 3, c.series, c.added, c.stats_reset FROM croft.catalog c WHERE (c.tbl, c.name) = (a.tbl, a.name)
             ORDER BY 1 LIMIT 1
         ) about ON noted.at >= about.added"
    };
}

const INSERT_HISTORY: &str = concat!(
    "INSERT INTO croft.history_log
     SELECT (SELECT coalesce(max(id), 0) FROM croft.history_log) + place, about.series, noted.at, r.*
     FROM ",
    lines_with_checks!(),
    ", jsonb_to_record(record) AS r (source text, ok bool, failing int8, checked int8, observed jsonb, xid xid8)"
);

/// Tables have equal shares, and so have the checks within a table's.
const EVICT_HISTORY: &str = "
    DELETE FROM croft.history_log WHERE id = ANY (ARRAY(
        SELECT id
        FROM (SELECT id, series, row_number() OVER (PARTITION BY series ORDER BY id DESC) AS age
              FROM croft.history_log) h
        LEFT JOIN croft.catalog c USING (series)
        ORDER BY row_number() OVER (PARTITION BY c.tbl ORDER BY age, id DESC) DESC, id
        LIMIT (SELECT greatest(count(*) - $1::int8, 0) FROM croft.history_log)))";

/// A row that is from before the check's last reset starts again.
const ADD_COUNTS: &str = concat!(
    "WITH added AS (
         SELECT about.series, about.stats_reset, r.calls, r.rows, r.skipped, r.failures, r.total_ms, r.wait_ms,
                'epoch'::timestamptz + nullif(r.last_failure, 0) * interval '1 microsecond' AS last_failure
         FROM ",
    lines_with_checks!(),
    ", jsonb_to_record(record) AS r (
                  calls int8, rows int8, skipped int8, failures int8, total_ms float8, wait_ms float8, last_failure int8)
         WHERE (noted.at < about.stats_reset) IS NOT TRUE
     )
     INSERT INTO croft.counters
     SELECT series, max(stats_reset), sum(calls), sum(rows), sum(skipped), sum(failures), sum(total_ms),
            sum(wait_ms), max(last_failure)
     FROM (TABLE added
           UNION ALL
           SELECT * FROM croft.counters k
           WHERE EXISTS (SELECT FROM added
                         WHERE added.series = k.series AND added.stats_reset IS NOT DISTINCT FROM k.stats_reset)) parts
     GROUP BY series
     ON CONFLICT (series) DO UPDATE
     SET (stats_reset, calls, rows, skipped, failures, total_ms, wait_ms, last_failure) =
         (excluded.stats_reset, excluded.calls, excluded.rows, excluded.skipped, excluded.failures,
          excluded.total_ms, excluded.wait_ms, excluded.last_failure)"
);

const SWEEP: &str = "
    WITH live AS (
        SELECT series FROM croft.catalog
        UNION ALL
        SELECT (value ->> 0)::uuid FROM croft.pinned, jsonb_each(series) WHERE tbl IS NULL
    ), counts AS (
        DELETE FROM croft.counters k WHERE NOT EXISTS (SELECT FROM live WHERE live.series = k.series)
    )
    DELETE FROM croft.history_log h WHERE NOT EXISTS (SELECT FROM live WHERE live.series = h.series)";

//! Reaching shards from the coordinator. All of it runs as the caller: Citus refuses a second role's
//! connection to a shard that the transaction has used.

use super::distribution::{Distribution, Spread, distribution, has_shards, is_installed};
use crate::error::{Error, SqlState};
use crate::pg::error::attempt;
use crate::pg::names::{self, literal, quote};
use crate::pg::relation::{Lock, Relation};
use crate::pg::session::{self, with_path, with_settings};
use crate::pg::{Backend, Oid, spi, trigger};

/// Without it Citus refuses triggers on its tables.
const TRIGGERS_SETTING: &std::ffi::CStr = c"citus.enable_unsafe_triggers";

static IS_SENDING: Backend<bool> = Backend::new(false);
static IS_HOLDING_BACK: Backend<bool> = Backend::new(false);

/// If the table has shards, Citus is about to copy our triggers to them. This lasts for the transaction.
pub fn allow_triggers(table: Oid) {
    if has_shards(table) {
        session::set_local(TRIGGERS_SETTING, "on");
    }
}

pub fn allows_triggers() -> bool {
    !spi::catalog("SELECT WHERE current_setting('citus.enable_unsafe_triggers')::bool", &[])
        .is_empty()
}

/// Whether Citus repeats this session's DDL on the shards.
pub fn repeats_ddl() -> bool {
    !spi::catalog("SELECT WHERE current_setting('citus.enable_ddl_propagation')::bool", &[])
        .is_empty()
}

/// Whether the running DDL is our own, which our event triggers need not follow.
pub fn is_sending() -> bool {
    IS_SENDING.get()
}

/// Runs DDL in the ordinary way, so that Citus repeats it on the other nodes and on the shards.
fn send(sql: &str) {
    let settings = [(TRIGGERS_SETTING, "on"), (c"client_min_messages", "warning")];
    IS_SENDING.during(true, || with_settings(&settings, || spi::run(sql, &[], &[])));
}

/// Has `work` leave rewritten triggers for later. An event trigger runs before Citus has told the
/// other nodes of a table's new name.
pub fn holding_back<T>(work: impl FnOnce() -> T) -> T {
    IS_HOLDING_BACK.during(true, work)
}

/// A trigger that goes to shards is always enabled.
pub fn create_trigger(table: Oid, name: &str, sql: &str, enabled: trigger::Enabled) -> Oid {
    if !has_shards(table) {
        return trigger::create(table, sql, enabled);
    }
    send(sql);
    let made = "SELECT oid FROM pg_trigger WHERE tgrelid = $1::oid AND tgname = $2::name";
    spi::catalog(made, &[&table, &name])[0].oid(0)
}

/// For a trigger that has been changed in this node's catalog alone.
pub fn resend_trigger(table: Oid, trigger: Oid) {
    if !IS_HOLDING_BACK.get() && has_shards(table) {
        let sql =
            "SELECT regexp_replace(pg_get_triggerdef($1::oid), '^CREATE', 'CREATE OR REPLACE')";
        let printed = || spi::catalog(sql, &[&trigger]);
        session::with_fixed_syntax(&[], || send(printed()[0].text(0)));
    }
}

/// A shard may lack it: 0.1.0 made its triggers on the coordinator alone.
pub fn drop_trigger(table: Oid, trigger: Oid) {
    if !has_shards(table) {
        return trigger::drop_trigger(trigger);
    }
    let sql = "SELECT format('DROP TRIGGER IF EXISTS %I ON %s', tgname, tgrelid::regclass)
               FROM pg_trigger WHERE oid = $1::oid";
    send(spi::catalog(sql, &[&trigger])[0].text(0));
}

pub fn drop_index(table: Oid, index: Oid) {
    if !has_shards(table) {
        return trigger::drop_index(index);
    }
    send(&format!("DROP INDEX IF EXISTS {}", Relation::open(index, Lock::Read).sql()));
}

/// Gives `other`, which has the table's columns, a shard beside each of the table's. `key` is a
/// column of its own that tells its rows apart.
pub fn colocate(table: Oid, other: Oid, key: &str) {
    let column = match distribution(table).map(|it| it.spread) {
        _ if has_shards(other) => return,
        Some(Spread::Hashed(column)) => Some(column),
        Some(Spread::OneShard) => None,
        _ => return,
    };
    let [table_sql, other_sql] = [table, other].map(|id| Relation::open(id, Lock::Read).sql());
    let identity = "SELECT nextval(pg_get_serial_sequence(attrelid::regclass::text, attname)),
                           pg_get_serial_sequence(attrelid::regclass::text, attname)
                    FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2 AND attidentity <> ''";
    // Citus cannot change the shards of a table that has an identity column.
    for found in spi::catalog(identity, &[&other, &key]) {
        let (next, sequence, key) = (found.text(0), found.text(1), quote(key));
        let owner =
            quote(&names::role(Relation::open(other, Lock::Read).owner()).unwrap_or_default());
        send(&format!("ALTER TABLE {other_sql} ALTER {key} DROP IDENTITY"));
        send(&format!("CREATE SEQUENCE {sequence} START {next}"));
        send(&format!("ALTER SEQUENCE {sequence} OWNER TO {owner}"));
        send(&format!("ALTER SEQUENCE {sequence} OWNED BY {other_sql}.{key}"));
        send(&format!(
            "ALTER TABLE {other_sql} ALTER {key} SET DEFAULT pg_catalog.nextval({})",
            literal(sequence)
        ));
    }
    let own_key = "SELECT conname FROM pg_constraint WHERE conrelid = $1::oid AND contype = 'p'";
    // A unique index must include the distribution column, and rows set aside may lack a value there.
    for constraint in spi::catalog(own_key, &[&other]).iter().filter(|_| column.is_some()) {
        send(&format!("ALTER TABLE {other_sql} DROP CONSTRAINT {}", quote(constraint.text(0))));
        send(&format!("CREATE INDEX ON {other_sql} ({})", quote(key)));
    }
    let column = column.as_deref().map_or("NULL".to_owned(), literal);
    let (table_sql, other_sql) = (literal(&table_sql), literal(&other_sql));
    let distribute = || {
        send(&format!(
            "SELECT pg_catalog.create_distributed_table({other_sql}, {column}, colocate_with => {table_sql})"
        ))
    };
    // Over one connection to each node, a shard sees the new shell and its sequence before the commit.
    // Citus refuses that to a transaction that has used several, and has no way to ask if it has.
    let sequential = [(c"citus.multi_shard_modify_mode", "sequential")];
    if attempt(|| with_settings(&sequential, distribute)).is_err() {
        distribute();
    }
}

/// For a visit that must reach every shard. A policy that lets no row through has the query skipped.
pub fn refuse_row_security(table: Oid) {
    if session::row_security_applies(table) {
        let name = names::relation(table).unwrap_or_default();
        Error::new(SqlState::NO_PRIVILEGE, format!("row security would hide shards of {name}"))
            .hint("Use a role with BYPASSRLS.")
            .raise()
    }
}

/// Calls `croft.visit_shard` once for each shard, empty or not, over the connection that this
/// transaction uses for it. A condition that names no column is tested before any row is read.
pub fn visit(table: Oid, errand: &str) {
    let from = Relation::open(table, Lock::Read).sql();
    let call = format!("croft.visit_shard(croft.this_shard(), {})", literal(errand));
    with_path(&[], || {
        spi::run(&format!("SELECT 1 FROM {from} WHERE {call} IS NOT NULL"), &[], &[])
    });
}

/// The same, for an errand that has an answer. That needs a row to travel in, so where there are
/// several shards, the empty ones give none.
pub fn gather(table: Oid, distribution: &Distribution, errand: &str) -> Vec<String> {
    let from = Relation::open(table, Lock::Read).sql();
    let source = match distribution.spread {
        Spread::Hashed(_) => {
            refuse_row_security(table);
            format!("{from} WHERE croft.is_first_row(tableoid)")
        }
        _ => format!("(SELECT) one LEFT JOIN {from} ON true LIMIT 1"),
    };
    let sql =
        format!("SELECT croft.visit_shard(croft.this_shard(), {}) FROM {source}", literal(errand));
    let answers = with_path(&[], || spi::run(&sql, &[], &[])).records;
    answers.into_iter().filter_map(|mut answer| answer.0.remove(0)).collect()
}

pub(super) fn is_coordinator() -> bool {
    !spi::catalog("SELECT FROM pg_dist_local_group WHERE groupid = 0", &[]).is_empty()
}

/// On the coordinator: the rows of `croft.failures` that the workers have for shards, as the caller
/// may see them there.
pub fn workers_failures() -> Vec<Vec<Option<String>>> {
    if !is_installed() || !is_coordinator() {
        return Vec::new();
    }
    let there = "SELECT coalesce(jsonb_agg(to_jsonb(f) || jsonb_build_object(
                            'place', (pg_identify_object_as_address('pg_class'::regclass, c.oid, 0)).object_names)), '[]')
                 FROM croft.failures f LEFT JOIN pg_class c ON c.oid = f.tbl
                 WHERE NOT EXISTS (SELECT FROM croft.catalog WHERE tbl = f.tbl)";
    let ask = "SELECT nodename || ':' || nodeport, success, result FROM run_command_on_workers($1)";
    let read = "SELECT at, c.oid, name, rule, severity, failing, checked, summary, sample, role,
                       application_name, table_name, xid
                FROM jsonb_to_recordset($1::jsonb) AS f (
                         at timestamptz, place name[], name text, rule text, severity text, failing int8, checked int8,
                         summary text, sample jsonb, role text, application_name text, table_name text, xid text)
                LEFT JOIN (pg_class c JOIN pg_namespace n ON n.oid = relnamespace)
                       ON nspname = place[1] AND relname = place[2]";
    let mut failures = Vec::new();
    for node in with_path(&[], || spi::run(ask, &[&there], &[])).records {
        if node.text(1) == "t" {
            failures.extend(spi::catalog(read, &[&node.text(2)]).into_iter().map(|row| row.0));
        } else {
            let message = format!("the failures on node {} are left out", node.text(0));
            Error::new(SqlState::WARNING, message).detail(node.text(2)).warn();
        }
    }
    failures
}

//! The totals of large groups: what they save, and that they never decide a verdict wrongly.

mod allowance;
mod cost;
mod random;
mod servers;
mod unseen;
mod writes;

use croft_tests::*;

use crate::corpus::work;

const TABLE: &str = "CREATE TABLE t (id serial, k int, n numeric); CREATE INDEX ON t (k)";
const PARTITIONED: &str = "CREATE TABLE t (id serial, k int, n numeric) PARTITION BY RANGE (id);
    CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (MINVALUE) TO (0);
    CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (MAXVALUE);
    CREATE INDEX ON t (k)";
const FILL: &str = "INSERT INTO t (k, n) SELECT 1, 1 FROM generate_series(1, 400)";
const REPLICA: &str = "SET LOCAL session_replication_role = replica";
const ORIGIN: &str = "SET LOCAL session_replication_role = origin";
/// Far below a large group.
const FEW_ROWS: u64 = 20;

/// Ways to say that account 1 is not overdrawn: the check's table, its rule and its options.
type Rule = (&'static str, &'static str, &'static str);
const PER_GROUP: Rule = ("t", "per_group(k, sum(n) >= 0)", "name => 'c'");
const IMMEDIATE: Rule = ("t", PER_GROUP.1, "name => 'c', deferred => false");
const WHOLE_TABLE: Rule = ("t", "whole_table(sum(n) >= 0)", "name => 'c'");
const GUARDED: Rule =
    ("a", "(SELECT sum(n) FROM t WHERE k = a.id) >= floor", "name => 'c', guard => true");
const ASSERTION: Rule = (
    "t",
    "assertion(NOT EXISTS (SELECT FROM t GROUP BY k HAVING sum(n) < 0))",
    "name => 'c', guard => true",
);
const RULES: [Rule; 5] = [PER_GROUP, IMMEDIATE, WHOLE_TABLE, GUARDED, ASSERTION];

/// Account 1 holds 400, in as many rows, and its totals are kept.
fn open_account(conn: &Conn, table: &str, (on, rule, options): Rule) {
    conn.run(&format!(
        "DROP TABLE IF EXISTS a, t, loose CASCADE; {table}; {FILL};
         CREATE TABLE a (id int PRIMARY KEY, floor int); INSERT INTO a VALUES (1, 0), (2, 0)"
    ));
    conn.add_with(on, rule, options);
    assert_kept(conn);
}

fn account(rule: Rule) -> Db {
    let db = Db::new("");
    open_account(&db, TABLE, rule);
    db
}

fn entry(amount: impl std::fmt::Display) -> String {
    format!("INSERT INTO t (k, n) VALUES (1, '{amount}')")
}

#[track_caller]
fn assert_cheap(conn: &Conn, write: &str) {
    conn.run("SET enable_indexonlyscan = off");
    let work = work(conn, write);
    assert!(work.error.is_none(), "{:?}", work.error);
    assert!(work.rows_read < FEW_ROWS, "{write} read {} rows", work.rows_read);
}

#[track_caller]
fn assert_kept(conn: &Conn) {
    assert_cheap(conn, &entry(-1));
}

/// All that account 1 holds can be withdrawn, and no more. It leaves no trace.
#[track_caller]
fn assert_boundary(conn: &Conn, after: &str) {
    let withdraw = |more| {
        let sql = format!("INSERT INTO t (k, n) SELECT 1, -sum(n) - {more} FROM t WHERE k = 1");
        work(conn, &sql).error.map(|error| error.sqlstate)
    };
    assert_eq!(withdraw("0.01").as_deref(), Some("23514"), "an overdraft after {after}");
    assert_eq!(withdraw("0"), None, "the balance after {after}");
}

/// The verdicts are right, and one write brings back totals by which they stay right.
#[track_caller]
fn assert_recovers(conn: &Conn, after: &str) {
    assert_boundary(conn, after);
    conn.run(&entry(-1));
    assert_kept(conn);
    assert_boundary(conn, after);
}

fn entries_kept(db: &Db) -> u64 {
    db.admin().count("croft.totals")
}

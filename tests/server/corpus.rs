//! Each rule of the corpus: its verdicts, what `explain` says, and how much its writes read.

use croft_tests::corpus::{Domain, Expect, Rule, domains};
use croft_tests::*;

const SIZE: u64 = 3000;
const KEY: u64 = 1500;
/// Far below any share of a table.
const FEW_ROWS: u64 = 200;
/// A scan of an index alone would not count as rows read.
const NO_SHORTCUT: &str = "SET enable_indexonlyscan = off";

pub struct Work {
    pub error: Option<Report>,
    pub rows_read: u64,
    pub scans: u64,
    pub locks: u64,
}

/// Judges a write, and rolls it back.
pub fn work(db: &Conn, write: &str) -> Work {
    let counts = || {
        let sums = db.value(
            "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)), sum(seq_scan + coalesce(idx_scan, 0))
             FROM pg_stat_xact_user_tables WHERE schemaname = 'public'",
        );
        sums.split('|').map(|sum| sum.parse().unwrap()).collect::<Vec<u64>>()
    };
    db.run("BEGIN");
    let before = counts();
    db.run("SAVEPOINT write");
    let error = db.attempt(&format!("{write}; SET CONSTRAINTS ALL IMMEDIATE")).err().map(|it| *it);
    if error.is_some() {
        db.run("ROLLBACK TO write");
    }
    let locks = db.count("pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()");
    let after = counts();
    db.run("ROLLBACK");
    Work { error, rows_read: after[0] - before[0], scans: after[1] - before[1], locks }
}

fn faults_of(db: &Db, domain: &Domain, rule: &Rule) -> Vec<String> {
    let mut faults = Vec::new();
    let notices = db.run(&rule.add_sql()).notices;
    let is_told = notices.iter().any(|it| it.message.contains(", because "));
    if is_told != (rule.reads_whole_table() || rule.is_one_group) {
        faults.push(format!("notices: {notices:?}"));
    }
    let mut advised = Vec::new();
    while let Some(statement) = db.rows(&rule.advice_sql()).into_iter().next() {
        assert!(!advised.contains(&statement), "{}: still advised: {statement}", rule.name);
        db.run(&statement);
        advised.push(statement);
    }
    let explain = rule.explain_sql();
    let mut said = db.rows(&format!(
        "SELECT written, event, substring(reads FROM '[^:,]*') FROM {explain}
         WHERE event <> 'truncate' AND reads NOT LIKE 'nothing%'"
    ));
    let mut expected = rule.explained.clone();
    said.sort();
    expected.sort();
    if said != expected {
        faults.push(format!("explain says {said:?}, not {expected:?}"));
    }
    for table in db.rows(&format!("SELECT DISTINCT written FROM {explain}")) {
        for expect in [Expect::Pass, Expect::Fail] {
            if !rule.writes.iter().any(|it| it.table() == table && it.expect == expect) {
                faults.push(format!("no write to {table} is to {expect:?}"));
            }
        }
    }
    domain.tables_of(rule).for_each(|table| _ = db.run(&format!("ANALYZE {}", table.name)));
    let mut free = Vec::new();
    for write in &rule.writes {
        let sql = write.sql(KEY);
        let Work { error, rows_read, scans, locks } = work(db, &sql);
        let rejection = error.as_ref().map(|it| (it.sqlstate.as_str(), it.constraint.as_str()));
        let is_right = match write.expect {
            Expect::Fail => matches!(rejection, Some(("23514" | "23503", by)) if by == rule.name),
            Expect::Pass | Expect::Free => error.is_none(),
        };
        if !is_right {
            faults.push(format!("{sql}: should {:?}, but {error:?}", write.expect));
        }
        let may_scan = rule.reads_whole_table() || (rule.is_one_group && error.is_some());
        if rows_read > FEW_ROWS && !may_scan {
            faults.push(format!("{sql}: read {rows_read} rows with {advised:?}"));
        }
        if write.expect == Expect::Free {
            free.push((scans, locks, sql));
        }
    }
    db.run(&rule.drop_sql());
    for (scans, locks, sql) in free {
        let unchecked = work(db, &sql).scans;
        if scans > unchecked || locks > 0 {
            faults.push(format!("{sql}: {locks} locks, and {scans} scans for {unchecked}"));
        }
    }
    let indexes = "SELECT indexrelid::regclass FROM pg_index JOIN pg_class c ON c.oid = indrelid
                   WHERE relnamespace = 'public'::regnamespace AND NOT indisprimary";
    db.rows(indexes).iter().for_each(|index| _ = db.run(&format!("DROP INDEX {index}")));
    faults.iter().map(|fault| format!("{}: {fault}", rule.name)).collect()
}

fn try_domain(name: &str) {
    let domain = domains().into_iter().find(|domain| domain.name == name).unwrap();
    let db = Db::new(&format!("CREATE EXTENSION btree_gist; {NO_SHORTCUT}"));
    for table in &domain.tables {
        db.run(&format!("{}; {}; ANALYZE {}", table.create(), table.fill(SIZE), table.name));
    }
    let faults: Vec<_> = domain.rules.iter().flat_map(|it| faults_of(&db, &domain, it)).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

macro_rules! domain_tests {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            try_domain(stringify!($name));
        })*

        #[test]
        fn every_domain_is_tried() {
            let names: Vec<_> = domains().iter().map(|domain| domain.name).collect();
            assert_eq!(names, [$(stringify!($name)),*]);
        }
    };
}

domain_tests!(staffing, bookings, ledgers, stock, access, periods, hierarchies);

//! The values that a failing aggregate reports.

use croft_tests::*;
use serde_json::{Value, json};

const JSON: &str = "SET croft_checks.error_format = 'json'";
const SEATS: &str = "(select seats from orgs where id = org)";
const JOIN: &str = "INSERT INTO members VALUES (7, 10)";

fn full_org(options: &str) -> Db {
    let db = Db::new(
        "CREATE TABLE orgs (id int PRIMARY KEY, seats int, secret text); INSERT INTO orgs VALUES (7, 3), (8, 1);
         CREATE TABLE members (org int, fee int); INSERT INTO members VALUES (7, 1), (7, 2), (7, 3)",
    );
    db.add_with("members", &format!("per_group(org, count(*) <= {SEATS})"), options);
    db
}

#[track_caller]
fn observed(conn: &Conn, write: &str) -> Value {
    conn.run(JSON);
    conn.rejects(write).json()["observed"].clone()
}

#[test]
fn a_group_shows_its_values_in_the_authors_words() {
    for options in ["deferred => true", "deferred => false", "guard => true"] {
        let db = full_org(options);
        db.rejects(JOIN).detail_has(&format!("  org=7  count(*)=4  {SEATS}=3\n"));
        db.rejects("INSERT INTO members SELECT 7 + g % 2 FROM generate_series(1, 21) g")
            .detail_has(&format!("  org=7  count(*)=13  {SEATS}=3\n"))
            .detail_has(&format!("  org=8  count(*)=11  {SEATS}=1\n"));
        assert_eq!(observed(&db, JOIN), json!({"count(*)": 4, SEATS: 3}));
        assert_eq!(db.rejects(JOIN).json()["sample"], json!([{"org": 7}]));
    }
    let db = full_org("guard => true");
    assert_eq!(observed(&db, "UPDATE orgs SET seats = 2"), json!({"count(*)": 3, SEATS: 2}));
}

#[test]
fn null_and_computed_keys_and_filters_choose_the_rows() {
    let db = Db::new("CREATE TABLE t (a int, b int, n int); INSERT INTO t VALUES (0, NULL, 100)");
    let rule = "per_group(6 / a, b, SUM(n) FILTER (WHERE n > 0) BETWEEN min(n) AND 5)";
    db.add_with("t", rule, "filter => 'a <> 0'");
    assert_eq!(
        observed(&db, "INSERT INTO t VALUES (2, NULL, 7), (2, NULL, -1), (2, 1, 1)"),
        json!({"SUM(n) FILTER (WHERE n > 0)": 7, "min(n)": -1})
    );
}

#[test]
fn batches_and_tables_show_theirs() {
    let write = "INSERT INTO t VALUES (4), (4), (NULL), (6)";
    let median = "percentile_disc(0.5) WITHIN GROUP (ORDER BY a)";
    for (rule, name, value) in [
        ("per_batch(sum(a) < 9)", "sum(a)", json!(14)),
        (&format!("per_batch({median} < 2)"), median, json!(4)),
        ("whole_table(sum(a) < 9)", "sum(a)", json!(15)),
        ("row_count(max => 2)", "count(*)", json!(4)),
        ("null_rate(a, max => 0.1)", "null_rate(a)", json!(0.25)),
        ("distinct_count(a, max => 2)", "distinct_count(a)", json!(3)),
    ] {
        let db = Db::new("CREATE TABLE t (a int); INSERT INTO t VALUES (1)");
        db.add("t", rule);
        db.rejects(write).detail_has(&format!("  {name}={value}\nNothing was written."));
        assert_eq!(observed(&db, write), json!({name: value}));
        db.run("SET croft_checks.sample_rows = 0");
        assert_eq!(observed(&db, write), json!({}));
    }
}

#[test]
fn a_value_is_hidden_until_the_writer_could_select_it() {
    let db = full_org("deferred => false");
    let writer = db.connect("writer");
    for (change, expected) in [
        ("GRANT INSERT ON members TO writer", json!({})),
        ("GRANT SELECT (fee) ON members TO writer", json!({})),
        ("GRANT SELECT (org) ON members TO writer", json!({"count(*)": 4})),
        ("GRANT SELECT (seats) ON orgs TO writer", json!({"count(*)": 4})),
        ("GRANT SELECT (id) ON orgs TO writer", json!({"count(*)": 4, SEATS: 3})),
        ("ALTER TABLE orgs ENABLE ROW LEVEL SECURITY", json!({"count(*)": 4})),
        (
            "ALTER TABLE members ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON members USING (true)",
            json!({}),
        ),
    ] {
        db.run(change);
        assert_eq!(observed(&writer, JOIN), expected, "{change}");
    }
}

#[test]
fn a_filter_or_a_function_can_hide_a_value() {
    let db = Db::new(
        "CREATE TABLE t (a int, b int); GRANT INSERT ON t TO writer;
         CREATE TABLE vault AS SELECT 777 AS n;
         CREATE FUNCTION cap() RETURNS int STABLE LANGUAGE sql AS 'SELECT n FROM vault'",
    );
    let (writer, write) = (db.connect("writer"), "INSERT INTO t VALUES (800, 1)");
    db.add_with("t", "whole_table(sum(a) + count(*) < (SELECT cap()))", "filter => 'b > 0'");
    db.run("GRANT SELECT (a) ON t TO writer");
    assert_eq!(writer.rejects(write).detail, "Nothing was written.");
    db.run("GRANT SELECT ON t TO writer");
    assert_eq!(observed(&writer, write), json!({"sum(a)": 800, "count(*)": 1}));
    assert_eq!(observed(&db, write)["(SELECT cap())"], 777);
}

#[test]
fn a_value_that_raises_leaves_the_verdict_alone() {
    let db = Db::new("CREATE TABLE t (a int); CREATE TABLE two AS VALUES (1), (2)");
    let rule = "per_batch(CASE WHEN count(*) > 0 THEN false ELSE (TABLE two) > 0 END)";
    db.add("t", rule);
    db.rejects("INSERT INTO t VALUES (1)").code("23514");
}

#[test]
fn totals_and_allowances_show_values_and_passing_writes_compute_none() {
    for rule in ["per_group(k, sum(n) >= 0)", "whole_table(sum(n) >= 0)"] {
        for (start, options) in [(1, "allow_existing => false"), (-1, "allow_existing => true")] {
            let db = Db::new(&format!(
                "CREATE TABLE t AS SELECT 1 AS k, {start} AS n FROM generate_series(1, 400);
                 CREATE INDEX ON t (k)"
            ));
            db.add_with("t", rule, &format!("deferred => false, {options}"));
            let values = observed(&db, "INSERT INTO t VALUES (1, -500)");
            assert_eq!(values, json!({"sum(n)": 400 * start - 500}), "{rule} {options}");
        }
    }
    // The group fails before and after, and is excused.
    for rule in
        ["per_group(k, max(n) < 0 AND min(m) > 0)", "whole_table(max(n) < 0 AND min(m) > 0)"]
    {
        let rows_read = |samples: u8| {
            let db = Db::new(
                "CREATE TABLE t AS SELECT 1 AS k, 1 AS n, 1 AS m FROM generate_series(1, 50)",
            );
            db.add_with("t", rule, "deferred => false, allow_existing => true");
            let conn = db.connect("owner");
            conn.run(&format!(
                "BEGIN; SET croft_checks.sample_rows = {samples}; UPDATE t SET m = 2"
            ));
            conn.value("SELECT seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 't'")
        };
        assert_eq!(rows_read(3), rows_read(0), "{rule}");
    }
}

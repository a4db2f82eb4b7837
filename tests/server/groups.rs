//! `per_group` and `whole_table`, with one writer.

use croft_tests::*;

const BALANCED: &str = "per_group(entry, sum(amount) = 0)";

fn ledger(options: &str) -> Db {
    let db = Db::new(
        "CREATE TABLE t (id int PRIMARY KEY, entry int, amount int); CREATE INDEX ON t (entry);
         INSERT INTO t VALUES (1, 1, 5), (2, 1, -5), (3, 2, 7), (4, 2, -7)",
    );
    db.add_with("t", BALANCED, options);
    db
}

#[test]
fn every_kind_of_write_is_judged_at_commit() {
    let db = ledger("name => 'balanced'");
    for (write, summary) in [
        ("INSERT INTO t VALUES (5, 1, 1)", "1 of 1 group"),
        ("INSERT INTO t VALUES (5, 3, 1), (6, 4, 0), (7, 5, 1)", "2 of 3 groups"),
        ("INSERT INTO t VALUES (5, NULL, 1)", "1 of 1 group"),
        ("UPDATE t SET amount = 6 WHERE id = 1", "1 of 1 group"),
        ("UPDATE t SET entry = 2 WHERE id = 1", "2 of 2 groups"),
        ("DELETE FROM t WHERE id = 1", "1 of 1 group"),
        (
            "INSERT INTO t VALUES (1, 1, 0) ON CONFLICT (id) DO UPDATE SET amount = 0",
            "1 of 1 group",
        ),
        (
            "MERGE INTO t USING (SELECT 3 AS id) s ON s.id = t.id WHEN MATCHED THEN DELETE",
            "1 of 1 group",
        ),
    ] {
        db.quiet(&format!("BEGIN; {write}"));
        db.rejects("COMMIT")
            .code("23514")
            .on("public", "t")
            .by("balanced")
            .says(&format!("{BALANCED}: {summary}"));
    }
    db.run("BEGIN");
    db.copy("COPY t FROM STDIN", "5\t3\t1\n").unwrap();
    db.rejects("COMMIT");
    assert_eq!(db.value("SELECT count(*), sum(abs(amount)) FROM t"), "4|24");
}

#[test]
fn a_group_may_span_statements_be_emptied_or_come_out_null() {
    let db = ledger("");
    for writes in [
        "INSERT INTO t VALUES (5, 3, 1); INSERT INTO t VALUES (6, 3, -1)",
        "INSERT INTO t VALUES (7, NULL, 1); INSERT INTO t VALUES (8, NULL, -1)",
        "INSERT INTO t VALUES (9, 4, NULL)",
        "DELETE FROM t WHERE id = 1; UPDATE t SET amount = 0 WHERE id = 2",
        "INSERT INTO t VALUES (10, 5, 1); TRUNCATE t",
    ] {
        db.quiet(&format!("BEGIN; {writes}; COMMIT"));
    }
    db.add("t", "per_group(entry, count(*) = 2)");
    db.quiet("INSERT INTO t VALUES (1, 1, 0), (2, 1, 0)");
    db.quiet("DELETE FROM t");
}

#[test]
fn keys_compare_as_in_group_by() {
    if lacks_icu() {
        return;
    }
    let db = Db::new(
        "CREATE EXTENSION citext; CREATE TYPE pair AS (a int, b int); CREATE TYPE mood AS ENUM ('sad', 'glad');
         CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
    );
    // The last value belongs to another group than the first two.
    for (columns, keys, [one, same, other]) in [
        ("a numeric", "a", ["1.0", "1.00", "1.01"]),
        ("a float8", "a", ["'NaN'", "'NaN'", "0"]),
        ("a citext", "a", ["'Ann'", "'ANN'", "'Bob'"]),
        ("a text COLLATE folded", "a", ["'Ann'", "'ANN'", "'Bob'"]),
        ("a text", "a COLLATE folded", ["'Ann'", "'ANN'", "'Bob'"]),
        ("a varchar(9)", "lower(a)", ["'Ann'", "'ANN'", "NULL"]),
        ("a char(3)", "a", ["'a'", "'a '", "'b'"]),
        ("a text", "a", ["repeat('x', 900000)", "repeat('x', 900000)", "''"]),
        ("a mood", "a", ["'sad'", "'sad'", "'glad'"]),
        ("a int[]", "a", ["'{1,NULL}'", "'{1,NULL}'", "'{{1},{2}}'"]),
        ("a pair", "a", ["'(,)'", "'(,)'", "NULL"]),
        ("a jsonb", "a->'k'", ["'{}'", "NULL", "'{\"k\": null}'"]),
        ("a int, b text", "a, b", ["1, NULL", "1, NULL", "NULL, NULL"]),
        ("a int, b int GENERATED ALWAYS AS (a / 10) STORED", "b", ["11", "12", "21"]),
    ] {
        println!("{columns}");
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})"));
        db.add("t", &format!("per_group({keys}, count(*) = 1)"));
        let insert =
            |row| format!("SET LOCAL search_path = ''; INSERT INTO public.t VALUES ({row})");
        db.run(&insert(one));
        db.run(&insert(other));
        db.rejects(&insert(same));
    }
}

#[test]
fn the_condition_may_name_the_keys() {
    let db = Db::new("CREATE TABLE t (a text, n int)");
    db.add("t", "per_group(lower(a), n / 10, count(*) <= length(lower(a)) + n / 10)");
    db.run("INSERT INTO t VALUES ('A', 1), ('a', 11), ('A', 12)");
    db.rejects("INSERT INTO t VALUES ('a', 2)");
}

/// GROUP BY would allow it, but only for as long as the primary key stays.
#[test]
fn a_primary_key_does_not_make_other_columns_keys() {
    let db = Db::new("CREATE TABLE t (id int PRIMARY KEY, cap int, n int)");
    for rule in ["per_group(id, sum(n) <= cap)", "per_group(id, sum(n) <= (SELECT cap))"] {
        db.fails(&add_check("t", rule, "")).code("42P17").says("cap");
    }
    db.add("t", "per_group(id, cap, sum(n) <= cap)");
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (1, 1, 1)");
    db.rejects("INSERT INTO t VALUES (1, 1, 1)");
}

#[test]
fn a_filter_picks_the_rows_of_a_group() {
    let db = ledger("filter => 'id < 10'");
    db.quiet("INSERT INTO t VALUES (10, 1, 99)");
    db.rejects("UPDATE t SET id = 11 WHERE id = 1");
    db.rejects("UPDATE t SET id = 9 WHERE id = 10");
    db.quiet("DELETE FROM t WHERE id = 10");
}

#[test]
fn only_the_groups_touched_are_judged() {
    let db = Db::new(
        "CREATE TABLE t (entry int, amount int); INSERT INTO t VALUES (1, 1), (NULL, 1), (2, 0)",
    );
    db.rejects(&add_check("t", BALANCED, "")).says("2 of 3 groups");
    let name = db.add_with("t", BALANCED, "not_valid => true");
    db.quiet("INSERT INTO t VALUES (2, 0)");
    db.rejects("INSERT INTO t VALUES (1, 0)");
    let validate = format!("SELECT croft.validate_check('t', '{name}')");
    db.rejects(&validate);
    db.run(&format!("UPDATE t SET amount = 0; {validate}"));
}

#[test]
fn an_indexed_key_is_not_scanned_for() {
    let db = ledger("");
    db.run("INSERT INTO t SELECT n, n, 0 FROM generate_series(10, 20000) n; ANALYZE t");
    let writer = db.connect("owner");
    writer.run("BEGIN; INSERT INTO t VALUES (5, 1, 0), (6, NULL, 0); SELECT croft.check_now()");
    let few = "SELECT seq_tup_read + idx_tup_fetch < 100 FROM pg_stat_xact_user_tables WHERE relname = 't'";
    assert_eq!(writer.value(few), "t");
}

#[test]
fn a_key_with_no_index_gets_a_notice_that_can_be_run() {
    let db = Db::new("CREATE TABLE t (entry int, amount int)");
    let text = db.notice(&add_check("t", BALANCED, "name => 'c'")).text();
    let advice = &text[text.find("CREATE INDEX").expect("the notice has advice")..];
    db.run(advice.lines().next().unwrap());
    db.run("SELECT croft.drop_check('t', 'c')");
    db.quiet(&add_check("t", BALANCED, ""));
}

#[test]
fn reports_show_the_key_and_count_groups() {
    let db = ledger("");
    let write = "INSERT INTO t VALUES (5, 41, 1), (6, 41, 1), (7, 42, 0)";
    db.rejects(write).detail_has("entry=41").omits("entry=42");
    db.run("SET croft_checks.error_format = 'json'");
    let report = db.rejects(write).json();
    assert_eq!([&report["failing"], &report["checked"]], [1, 2]);
    assert_eq!(report["sample"][0]["entry"], 41);

    db.run("GRANT INSERT ON t TO writer");
    db.connect("writer").rejects(write).omits("41");
}

#[test]
fn a_warning_comes_once_at_commit() {
    let db = ledger("on_failure => 'warn'");
    db.quiet("BEGIN; DELETE FROM t WHERE id = 1; DELETE FROM t WHERE id = 3");
    db.notice("COMMIT").code("01000").starts("CHECK_FAILED (warning) on t").says("2 of 2 groups");
    assert_eq!(db.count("t"), 2);
}

#[test]
fn judged_at_each_statement_it_sees_the_whole_statement() {
    for (options, mode) in [("deferred => false", ""), ("", "SET CONSTRAINTS ALL IMMEDIATE")] {
        let db = ledger(options);
        db.run(&format!("BEGIN; {mode}"));
        db.quiet("WITH gone AS (DELETE FROM t WHERE id = 1 RETURNING *) INSERT INTO t TABLE gone");
        db.quiet(
            "INSERT INTO t VALUES (1, 1, 6), (5, 1, -1) ON CONFLICT (id) DO UPDATE SET amount = 6",
        );
        db.rejects("DELETE FROM t WHERE id = 1");
    }
}

#[test]
fn a_condition_that_raises_rejects_the_commit() {
    let db = ledger("");
    db.add("t", "per_group(entry, 1 / (3 - count(*)) < 9)");
    db.run("BEGIN; INSERT INTO t VALUES (5, 1, 0)");
    db.fails("COMMIT").code("22012").starts("CHECK_INVALID on t").says("could not run");
}

#[test]
fn unfit_rules_are_refused() {
    let db = Db::new("CREATE TABLE t (a int, b int, j json, at timestamptz)");
    for (rule, options) in [
        ("per_group(count(*) < 2)", ""),
        ("per_group(a, sum(b))", ""),
        ("per_group(a, b > 0)", ""),
        ("per_group(sum(a), count(*) < 2)", ""),
        ("per_group(j, count(*) < 2)", ""),
        ("per_group(at::date, count(*) < 2)", ""),
        ("per_group(a, count(*) < 2)", "filter => 'at < now()'"),
        ("per_group(a, count(*) < 2)", "on_failure => 'quarantine'"),
        ("per_group(a, count(*) < 2)", "tolerance => 1"),
        ("whole_table(a > 0)", ""),
        ("whole_table(sum(a))", ""),
        ("whole_table(sum(a) > 0, true)", ""),
        ("whole_table(sum(a) > 0)", "on_failure => 'quarantine_batch'"),
        ("a > 0", "guard => true"),
    ] {
        db.fails(&add_check("t", rule, options)).code("42P17").starts("CHECK_INVALID");
    }
}

#[test]
fn whole_table_is_judged_at_commit_after_any_write() {
    let db = Db::new("CREATE TABLE t (a int)");
    db.add_with("t", "whole_table(coalesce(sum(a), 0) = 3)", "name => 'three', filter => 'a < 50'");
    db.rejects("INSERT INTO t VALUES (1)");
    db.quiet("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2), (50)");
    for write in [
        "INSERT INTO t VALUES (1)",
        "UPDATE t SET a = 49 WHERE a = 50",
        "DELETE FROM t WHERE a = 1",
        "TRUNCATE t",
    ] {
        db.quiet(&format!("BEGIN; {write}"));
        db.rejects("COMMIT").code("23514").on("public", "t").by("three");
    }
    db.quiet("TRUNCATE t; INSERT INTO t VALUES (3)");
    db.rejects(&add_check("t", "whole_table(avg(a) < 3)", ""));
    db.run("SELECT croft.drop_check('t', 'three')");
    db.add("t", "whole_table(avg(a) = 3)");
    db.quiet("DELETE FROM t");
}

#[test]
fn a_chunked_load_excuses_whole_table_but_not_groups() {
    let db = ledger("name => 'balanced'");
    db.add_with("t", "whole_table(count(*) > 2)", "name => 'full'");
    db.run("SELECT croft.begin_load('t')");
    db.quiet("DELETE FROM t WHERE entry = 1");
    db.rejects("DELETE FROM t WHERE id = 3").by("balanced");
    db.rejects("SELECT croft.end_load('t')").by("full");
}

#[test]
fn a_key_is_computed_only_for_rows_that_pass_the_filter() {
    let db = Db::new("CREATE TABLE t (a text); INSERT INTO t VALUES ('x')");
    db.add_with(
        "t",
        "per_group(a::int, count(*) = 1)",
        r"filter => $$lower(btrim(reverse(a))) ~ '^\d+$'$$",
    );
    db.quiet("INSERT INTO t VALUES ('1'), ('x')");
    db.rejects("INSERT INTO t VALUES ('01')");
}

#[test]
fn cascades_are_judged() {
    for options in ["", "deferred => false"] {
        let db = ledger(options);
        db.run(
            "CREATE TABLE entries (id int PRIMARY KEY); INSERT INTO entries VALUES (1), (2);
             CREATE TABLE amounts (n int PRIMARY KEY); INSERT INTO amounts SELECT amount FROM t;
             ALTER TABLE t ADD FOREIGN KEY (entry) REFERENCES entries ON DELETE CASCADE ON UPDATE CASCADE,
                           ADD FOREIGN KEY (amount) REFERENCES amounts ON DELETE CASCADE ON UPDATE CASCADE",
        );
        db.rejects("DELETE FROM amounts WHERE n = 5");
        db.quiet("UPDATE amounts SET n = n * 10");
        db.quiet("UPDATE entries SET id = id + 10");
        db.quiet("DELETE FROM amounts WHERE abs(n) = 50");
        db.quiet("DELETE FROM entries");
    }
}

#[test]
fn a_key_added_with_a_default_is_known_in_older_rows() {
    let db = Db::new(
        "CREATE TABLE t (n int) PARTITION BY RANGE (n); CREATE TABLE t1 PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (1), (-1); ALTER TABLE t ADD k int DEFAULT 7",
    );
    db.add("t", "per_group(k, sum(n) = 0)");
    for table in ["t", "t1"] {
        db.rejects(&format!("DELETE FROM {table} WHERE n = 1")).detail_has("k=7");
    }
}

#[test]
fn a_load_with_null_keys_reads_their_group_once() {
    let db = Db::new(
        "CREATE TABLE t (k int, v int); CREATE INDEX ON t (k);
         INSERT INTO t SELECT g, 1 FROM generate_series(1, 5000) g; ANALYZE t",
    );
    db.add_with("t", "per_group(k, sum(v) BETWEEN 0 AND 999)", "deferred => false");
    let load =
        "INSERT INTO t SELECT CASE WHEN g <= 100 THEN g END, 1 FROM generate_series(1, 200) g";
    db.admin().run(&format!(
        "ALTER DATABASE {} SET session_preload_libraries = auto_explain",
        db.value("SELECT current_database()")
    ));
    let conn = db.admin();
    conn.run(
        "SET auto_explain.log_min_duration = 0; SET auto_explain.log_nested_statements = on;
         SET auto_explain.log_level = notice",
    );
    let plans = conn.run(load).notices;
    let of_nulls: Vec<_> = plans.iter().filter(|plan| plan.message.contains("k IS NULL")).collect();
    assert_eq!(of_nulls.len(), 1);
    of_nulls[0].omits("Named Tuplestore");
    db.rejects("INSERT INTO t SELECT NULL, -6 FROM generate_series(1, 20)").detail_has("k=NULL");
}

#[test]
fn sql_json_constructors_can_hold_aggregates_and_subqueries() {
    let db = Db::new("CREATE TABLE t (k int, a int)");
    if db.major() < 16 {
        return;
    }
    for condition in [
        "json_arrayagg(a)::text <> '[0]'",
        "json_object('a': sum(a) RETURNING jsonb) ->> 'a' <> '0'",
        "json_array(SELECT min(s.a) FROM t s)::text <> '[0]'",
    ] {
        let name = db.add("t", &format!("per_group(k, {condition})"));
        db.run("INSERT INTO t VALUES (1, 1)");
        db.rejects("INSERT INTO t VALUES (2, 0)").by(&name);
        db.run(&format!("SELECT croft.drop_check('t', '{name}')"));
    }
}

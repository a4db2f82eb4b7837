//! `unique` within one session, and the index behind it.

use croft_tests::*;

/// Columns, a rule, rows that can stand together, and a row that clashes with one of them.
#[rustfmt::skip]
const CASES: &[(&str, &str, &str, &str)] = &[
    ("a int", "unique(a)", "(1), (2), (NULL), (NULL)", "(2)"),
    ("a int", " UNIQUE\n( A ) ", "(1), (2)", "(1)"),
    ("a int, b text", "unique(a, b)", "(1, 'x'), (1, 'y'), (2, 'x'), (1, NULL), (1, NULL)", "(1, 'y')"),
    ("a text, b text", "unique(a, b)", "('ab', 'c'), ('a', 'bc'), ('', '')", "('', '')"),
    ("\"Id\" int, id int", "unique(\"Id\")", "(1, 1), (2, 1)", "(1, 2)"),
    ("s text", "unique(s)", "('a'), ('A'), ('a ')", "('a')"),
    ("s text", "unique(lower(s))", "('Ann'), ('Bob')", "('ANN')"),
    ("s varchar(9)", "unique(s)", "('a'), ('b')", "('a')"),
    ("s char(3)", "unique(s)", "('a'), ('b')", "('a ')"),
    ("s name", "unique(s)", "('a'), ('b')", "('a')"),
    ("s ext.citext", "unique(s)", "('Ann'), ('Bob')", "('ANN')"),
    ("s email", "unique(s)", "('Ann'), ('Bob')", "('ANN')"),
    ("s text COLLATE no_case", "unique(s)", "('Ann'), ('Änn')", "('ANN')"),
    ("s text", "unique(s COLLATE no_case)", "('Ann'), ('Änn')", "('ANN')"),
    ("n numeric", "unique(n)", "(1.0), (1.01)", "(1.00)"),
    ("x float8", "unique(x)", "(0), (1)", "('-0')"),
    ("x float8", "unique(x)", "('NaN'), ('Infinity')", "('NaN')"),
    ("i interval", "unique(i)", "('1 day'), ('1 hour')", "('24 hours')"),
    ("m mood", "unique(m)", "('sad'), ('glad')", "('glad')"),
    ("v int[]", "unique(v)", "('{1,NULL}'::int[]), ('{1}')", "('{1,NULL}')"),
    ("r int4range", "unique(r)", "('[1,3)'), ('[1,4)')", "('[1,2]')"),
    ("doc jsonb", "unique(doc)", r#"('{"a": 1, "b": 2}'), ('null')"#, r#"('{"b": 2.0, "a": 1}')"#),
    ("doc json", "unique(doc->>'id')", r#"('{"id": 1}'), ('{}'), ('{}')"#, r#"('{"id": "1"}')"#),
    ("a int, b int", "unique(least(a, b), greatest(a, b))", "(1, 2), (1, 3)", "(2, 1)"),
];

#[test]
fn each_key_clashes_by_its_own_equality() {
    if lacks_icu() {
        return;
    }
    let db = Db::new(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE DOMAIN email AS ext.citext;
         CREATE COLLATION no_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TYPE mood AS ENUM ('sad', 'glad')",
    );
    let other = db.connect("owner");
    other.run("SET search_path = ''");
    for (columns, rule, distinct, clash) in CASES {
        println!("{rule} on {columns}");
        let summary = "1 value appears more than once (2 rows)";
        let both = format!("INSERT INTO public.t VALUES {distinct}, {clash}");
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns}); {both}"));
        db.rejects(&add_check("t", rule, "")).code("23505").says(summary);
        db.run("TRUNCATE t");
        let name = db.add("t", rule);
        other.rejects(&both).code("23505").by(&name).says(summary);
        other.quiet(&format!("INSERT INTO public.t VALUES {distinct}"));
        other.rejects(&format!("INSERT INTO public.t VALUES {clash}")).code("23505").says(summary);
    }
}

fn three_rows(options: &str) -> Db {
    let db = Db::new(
        "CREATE TABLE t (id int PRIMARY KEY, a int, live boolean DEFAULT true);
         INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)",
    );
    db.add_with("t", "unique(a)", options);
    db
}

#[test]
fn only_the_state_at_the_end_of_the_statement_counts() {
    let db = three_rows("");
    db.quiet("UPDATE t SET a = a + 1");
    db.quiet("UPDATE t SET a = 6 - a");
    db.quiet("UPDATE t SET live = false");
    db.quiet(
        "WITH gone AS (DELETE FROM t WHERE a = 2 RETURNING a) INSERT INTO t SELECT 9, a FROM gone",
    );
    db.rejects("UPDATE t SET a = 7").says("1 value appears more than once (3 rows)");
    assert_eq!(db.rows("SELECT a FROM t ORDER BY a"), ["2", "3", "4"]);
}

#[test]
fn rows_deleted_or_rolled_back_free_their_key() {
    let db = three_rows("");
    db.quiet("BEGIN; DELETE FROM t WHERE a = 1; INSERT INTO t VALUES (4, 1)");
    db.quiet(
        "SAVEPOINT s; INSERT INTO t VALUES (5, 5); ROLLBACK TO s; INSERT INTO t VALUES (6, 5)",
    );
    db.quiet("SAVEPOINT s; DELETE FROM t WHERE a = 2; ROLLBACK TO s");
    db.rejects("INSERT INTO t VALUES (7, 2)");
}

#[test]
fn every_row_of_each_duplicated_value_is_counted() {
    let db = three_rows("");
    db.rejects("INSERT INTO t VALUES (4, 1), (5, 1), (6, 8), (7, 8), (8, 9)")
        .says("2 values")
        .says("(5 rows)");
    db.rejects("INSERT INTO t SELECT g, g / 2 FROM generate_series(10, 4009) g")
        .says("2,000 values")
        .says("(4,000 rows)");
    db.rejects("INSERT INTO t SELECT g, 1 FROM generate_series(10, 50009) g").says("(50,001 rows)");
}

#[test]
fn a_filter_leaves_rows_out() {
    let db = three_rows("filter => 'live'");
    db.quiet("INSERT INTO t VALUES (4, 1, false), (5, 1, NULL)");
    db.rejects("UPDATE t SET live = true WHERE id = 4").says("(2 rows)");
    db.quiet("UPDATE t SET live = (id = 4) WHERE a = 1");
    db.rejects("INSERT INTO t VALUES (6, 1, true)");
}

#[test]
fn a_deferred_one_is_judged_at_commit() {
    let db = three_rows("deferred => true");
    db.quiet("BEGIN; UPDATE t SET a = 2 WHERE id = 1; UPDATE t SET a = 1 WHERE id = 2; COMMIT");
    db.quiet("BEGIN; INSERT INTO t VALUES (4, 3); UPDATE t SET live = false WHERE id = 4");
    db.rejects("COMMIT").code("23505").by("unique_a").says("(2 rows)");
    assert_eq!(db.rows("SELECT a FROM t ORDER BY id"), ["2", "1", "3"]);
}

#[test]
fn renumbering_is_judged_without_a_query() {
    let db = Db::new("CREATE TABLE t (a int); INSERT INTO t SELECT generate_series(1, 500)");
    db.add_with("t", "unique(a)", "deferred => true");
    let admin = db.admin();
    admin.run(
        "LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0;
         SET auto_explain.log_nested_statements = on; SET auto_explain.log_level = notice",
    );
    let plans = admin.run("UPDATE t SET a = a + 1").notices;
    let of_table: Vec<_> = plans.iter().filter(|plan| plan.message.contains(" on t")).collect();
    assert_eq!(of_table.len(), 1);
    of_table[0].mentions("Update on t");
    db.rejects("UPDATE t SET a = least(a + 1, 501)").code("23505").says("(2 rows)");
}

#[test]
fn a_warning_lets_the_duplicate_stand() {
    let db = three_rows("on_failure => 'warn'");
    db.notice("INSERT INTO t VALUES (4, 1)")
        .code("01000")
        .is("CHECK_FAILED (warning) on t: unique(a): 1 value appears more than once (2 rows)");
    assert_eq!(db.count("t WHERE a = 1"), 2);
}

#[test]
fn on_conflict_is_neither_disturbed_nor_given_a_target() {
    for options in ["", "deferred => true"] {
        let db = three_rows(options);
        assert_eq!(
            db.quiet("INSERT INTO t VALUES (1, 2), (4, 4) ON CONFLICT DO NOTHING").affected,
            1
        );
        db.quiet("INSERT INTO t VALUES (1, 9) ON CONFLICT (id) DO UPDATE SET a = excluded.a");
        db.rejects("INSERT INTO t VALUES (1, 2) ON CONFLICT (id) DO UPDATE SET a = excluded.a");
        db.rejects("INSERT INTO t VALUES (5, 2) ON CONFLICT DO NOTHING");
        db.fails("INSERT INTO t VALUES (5, 2) ON CONFLICT (a) DO NOTHING").code("42P10");
    }
}

const INDEXES: &str = "pg_index WHERE indrelid = 't'::regclass";

#[test]
fn it_uses_a_suitable_index_or_makes_one_that_goes_with_it() {
    #[rustfmt::skip]
    let cases = [
        ("(a)", "unique(a)", true),
        ("(a DESC)", "unique(a)", true),
        ("(a) INCLUDE (s)", "unique(a)", true),
        ("(a, s)", "unique(a, s)", true),
        ("(lower(s))", "unique(lower(s))", true),
        ("(s)", "unique(a)", false),
        ("(s)", "unique(lower(s))", false),
        ("(a) WHERE a > 5", "unique(a)", false),
        ("USING brin (a)", "unique(a)", false),
    ];
    let db = Db::new("");
    for (index, rule, suitable) in cases {
        println!("{rule} with {index}");
        db.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (a int, s text); CREATE INDEX mine ON t {index}"
        ));
        db.add_with("t", rule, "name => 'u'");
        assert_eq!(db.count(INDEXES), if suitable { 1 } else { 2 });
        assert_eq!(db.count(&format!("{INDEXES} AND indisunique")), 0);
        db.quiet("INSERT INTO t VALUES (1, 'x'), (2, 'y')");
        db.rejects("INSERT INTO t VALUES (1, 'x')");
        db.run("SELECT croft.drop_check('t', 'u')");
        assert_eq!(db.rows(&format!("SELECT indexrelid::regclass FROM {INDEXES}")), ["mine"]);
    }
}

#[test]
fn an_index_with_another_idea_of_equality_does_not_decide() {
    if lacks_icu() {
        return;
    }
    let db = Db::new(
        r#"CREATE COLLATION no_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
           CREATE TABLE t (a text COLLATE no_case, b text);
           CREATE INDEX ON t (a COLLATE "C"); CREATE INDEX ON t (b COLLATE no_case)"#,
    );
    db.add("t", "unique(a)");
    db.add("t", "unique(b)");
    db.quiet("INSERT INTO t VALUES ('x', 'x'), ('y', 'X')");
    db.rejects("INSERT INTO t VALUES ('X', 'z')").by("unique_a");
}

#[test]
fn dropping_one_check_leaves_another_its_index() {
    let db = three_rows("name => 'first', on_failure => 'warn'");
    db.add_with("t", "unique(a)", "name => 'second'");
    db.run("SELECT croft.drop_check('t', 'first')");
    assert_eq!(db.value("SELECT enforced, problem FROM croft.checks"), "t|NULL");
    db.rejects("INSERT INTO t VALUES (4, 1)").by("second");
    db.run("SELECT croft.drop_check('t', 'second')");
    assert_eq!(db.count(INDEXES), 1);
}

#[test]
fn editing_the_key_replaces_the_index() {
    let db = three_rows("name => 'u'");
    db.add_with("t", "unique(a, live)", "name => 'u'");
    assert_eq!(db.count(INDEXES), 2);
    db.quiet("INSERT INTO t VALUES (4, 1, false)");
    db.rejects("INSERT INTO t VALUES (5, 1, false)");
}

#[test]
fn it_holds_after_the_table_and_its_index_are_rebuilt() {
    let db = three_rows("");
    for rebuild in [
        "VACUUM FULL t",
        "REINDEX TABLE t",
        "REINDEX TABLE CONCURRENTLY t",
        "CLUSTER t USING t_pkey",
    ] {
        db.run(rebuild);
        db.rejects("INSERT INTO t VALUES (4, 1)");
        db.quiet("INSERT INTO t VALUES (4, 4); DELETE FROM t WHERE id = 4");
    }
    db.run("SELECT croft.drop_check('t', 'unique_a')");
    assert_eq!(db.count(INDEXES), 1);
}

#[test]
fn it_makes_an_index_when_the_constraint_that_lent_one_is_dropped() {
    let db = Db::new("CREATE TABLE t (a int UNIQUE); INSERT INTO t VALUES (1)");
    let name = db.add("t", "unique(a)");
    db.notice("ALTER TABLE t DROP CONSTRAINT t_a_key").says(&name);
    db.quiet("INSERT INTO t VALUES (2)");
    db.rejects("INSERT INTO t VALUES (1)").by(&name);
    db.run("SELECT croft.drop_check('t', 'unique(a)')");
    assert_eq!(db.count(INDEXES), 0);
}

#[test]
fn a_keys_function_may_call_another_by_its_bare_name() {
    let db = Db::new(
        "CREATE FUNCTION half(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 / 2';
         CREATE FUNCTION key_of(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS 'BEGIN RETURN half($1); END';
         CREATE TABLE t AS SELECT 2 AS a",
    );
    if db.major() >= 17 {
        // These versions build every index under a fixed path.
        db.run("ALTER FUNCTION key_of SET search_path = public");
    }
    let name = db.add("t", "unique(key_of(a))");
    db.rejects("INSERT INTO t VALUES (3)").by(&name);
    db.quiet("INSERT INTO t VALUES (4)");
}

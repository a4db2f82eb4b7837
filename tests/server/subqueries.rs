//! Rules that read other tables, or their own.

use croft_tests::*;

const TABLES: &str = "
    CREATE TABLE parent (x int, y int); CREATE INDEX ON parent (x, y);
    INSERT INTO parent VALUES (1, 1), (2, NULL), (NULL, 3), (NULL, NULL);
    CREATE TABLE t (a int, b int)";

/// A rule, rows that pass, and rows that each fail.
#[rustfmt::skip]
const CASES: &[(&str, &str, &[&str])] = &[
    ("a IN (SELECT x FROM parent)", "(1, 0), (2, 0), (NULL, 0)", &["(9, 0)"]),
    ("a NOT IN (SELECT x FROM parent)", "(9, 0), (NULL, 0)", &["(1, 0)"]),
    ("NOT (a IN (SELECT x FROM parent))", "(9, 0), (NULL, 0)", &["(1, 0)"]),
    ("(a NOT IN (SELECT x FROM parent)) IS TRUE", "(9, 0)", &["(1, 0)", "(NULL, 0)"]),
    ("(a, b) IN (SELECT x, y FROM parent)", "(1, 1), (9, NULL), (NULL, 9)", &["(2, 5)", "(5, 3)", "(1, 2)"]),
    ("(a, b) NOT IN (SELECT * FROM parent)", "(2, 5), (1, NULL)", &["(1, 1)"]),
    ("((a, b) IN (SELECT x, y FROM parent)) IS NULL", "(9, NULL), (NULL, 9)", &["(9, 9)", "(1, 1)"]),
    ("a IN (SELECT x FROM parent WHERE false)", "(NULL, 0)", &["(1, 0)"]),
    ("a IN (SELECT x FROM parent) OR b = 7", "(1, 0), (9, 7)", &["(9, 0)"]),
    ("a IN (SELECT x FROM parent) AND b IN (SELECT y FROM parent)", "(2, 3)", &["(9, 3)", "(2, 9)"]),
    ("CASE WHEN b > 0 THEN a IN (SELECT x FROM parent) END", "(9, 0), (1, 1)", &["(9, 1)"]),
    ("a + 1 IN (SELECT x::bigint FROM parent)", "(0, 0)", &["(2, 0)"]),
    ("a IN (SELECT x FROM parent UNION ALL SELECT y FROM parent)", "(3, 0)", &["(9, 0)"]),
    ("a IN (WITH p AS (SELECT x FROM parent) SELECT x FROM p)", "(1, 0)", &["(9, 0)"]),
    ("a IN (VALUES (1), (NULL))", "(1, 0)", &["(9, 0)"]),
    ("a IN ((SELECT x FROM parent))", "(1, 0)", &["(9, 0)"]),
    ("a IN (SELECT x FROM parent ORDER BY x NULLS FIRST LIMIT 3)", "(1, 0)", &["(2, 0)"]),
    ("a IN (SELECT max(x) FROM parent GROUP BY y)", "(2, 0)", &["(9, 0)"]),
    ("a IN (SELECT x FROM parent WHERE y = b)", "(1, 1)", &["(1, 3)", "(2, 1)"]),
    ("a IN (SELECT y FROM parent WHERE y NOT IN (SELECT x FROM parent))", "(3, 0)", &["(1, 0)"]),
    ("EXISTS (SELECT WHERE a NOT IN (SELECT x FROM parent))", "(9, 0)", &["(1, 0)"]),
    ("EXISTS (SELECT FROM parent p WHERE p.x = t.a)", "(1, 0)", &["(9, 0)", "(NULL, 0)"]),
    ("NOT EXISTS (SELECT FROM parent WHERE x = a)", "(9, 0), (NULL, 0)", &["(2, 0)"]),
    ("a <= (SELECT max(x) FROM parent)", "(2, 0)", &["(3, 0)"]),
    ("b <= (SELECT y FROM parent WHERE x = a)", "(1, 1), (2, 9), (9, 9)", &["(1, 2)"]),
    ("a > ALL (SELECT x FROM parent)", "(3, 0)", &["(2, 0)"]),
    ("(SELECT sum(n) FROM generate_series(1, a) n) < 10", "(3, 0)", &["(4, 0)"]),
    ("not_null((SELECT y FROM parent WHERE x = a))", "(1, 0)", &["(2, 0)"]),
];

#[test]
fn each_rule_passes_its_good_rows_and_rejects_its_bad_ones() {
    let db = Db::new(TABLES);
    for (rule, good, bad) in CASES {
        println!("{rule}");
        db.run(&format!("TRUNCATE t; INSERT INTO t VALUES {good}, {}", bad.join(", ")));
        db.rejects(&add_check("t", rule, "")).says(&format!(": {} of ", bad.len()));
        db.run("TRUNCATE t");
        let name = db.add("t", rule);
        let other = db.connect("owner");
        other.quiet(&format!("INSERT INTO t VALUES {good}"));
        for row in *bad {
            other.rejects(&format!("INSERT INTO t VALUES {good}, {row}")).by(&name).says(": 1 of ");
        }
        db.run(&format!("SELECT croft.drop_check('t', {})", lit(&name)));
    }
}

#[test]
fn the_tables_own_name_means_the_row_being_judged() {
    let db = Db::new("CREATE TABLE stay (id int, room int, nights int4range)");
    db.add(
        "stay",
        "NOT EXISTS (SELECT FROM stay s
                     WHERE s.room = stay.room AND s.id <> stay.id AND s.nights && stay.nights)",
    );
    db.quiet("INSERT INTO stay VALUES (1, 1, '[1,3)'), (2, 1, '[3,5)'), (3, 2, '[1,5)')");
    db.rejects("INSERT INTO stay VALUES (4, 1, '[4,6)')");
    db.rejects("INSERT INTO stay VALUES (4, 3, '[1,3)'), (5, 3, '[2,4)')").says("2 of 2 rows");
    db.rejects("UPDATE stay SET room = 1 WHERE id = 3");
    db.quiet("UPDATE stay SET nights = int4range(lower(nights) + 2, upper(nights) + 2)");
}

#[test]
fn a_rule_sees_what_its_own_statement_wrote() {
    let db =
        Db::new("CREATE TABLE staff (id int PRIMARY KEY, boss int); CREATE TABLE pay (id int)");
    db.add("staff", "boss IN (SELECT id FROM staff)");
    db.add("pay", "id IN (SELECT id FROM staff)");
    db.quiet("INSERT INTO staff VALUES (1, 2), (2, 2)");
    db.quiet(
        "WITH hired AS (INSERT INTO staff VALUES (3, 1) RETURNING id) INSERT INTO pay TABLE hired",
    );
    db.rejects("INSERT INTO staff VALUES (4, 5)");
}

#[test]
fn a_rule_reads_the_other_table_afresh_for_each_write() {
    let db = Db::new(TABLES);
    db.add("t", "a IN (SELECT x FROM parent)");
    let other = db.connect("owner");
    for n in 10..20 {
        db.rejects(&format!("INSERT INTO t VALUES ({n})"));
        other.run(&format!("INSERT INTO parent VALUES ({n})"));
        db.quiet(&format!("INSERT INTO t VALUES ({n})"));
    }
}

#[test]
fn an_unguarded_rule_says_what_it_does_not_watch() {
    let db = Db::new(TABLES);
    let notice = db.notice(&add_check("t", "a IN (SELECT x FROM parent)", ""));
    notice.mentions("parent").omits("CREATE INDEX");
    db.quiet("INSERT INTO t VALUES (1, 1)");
    db.quiet("DELETE FROM parent");
    db.rejects("UPDATE t SET b = 2");
}

#[test]
fn a_subquery_key_without_an_index_gets_the_statement_that_makes_one() {
    let db = Db::new(
        r#"CREATE TABLE "The Parent" ("Id" int); CREATE TABLE t (a int); CREATE TABLE u (a int)"#,
    );
    let advice = |table| {
        let reply = db.run(&add_check(table, r#"a IN (SELECT "Id" FROM "The Parent")"#, ""));
        let text: String = reply.notices.iter().map(Report::text).collect();
        let statement = &text[text.find("CREATE INDEX")?..];
        Some(statement[..=statement.find(')')?].to_owned())
    };
    db.run(&advice("t").expect("an index is suggested"));
    assert_eq!(advice("u"), None);
}

#[test]
fn a_rule_may_read_a_view_and_a_filter_may_hold_a_subquery() {
    let db = Db::new(&format!("{TABLES}; CREATE VIEW odd AS SELECT x FROM parent WHERE x % 2 = 1"));
    db.add_with("t", "b IN (SELECT x FROM odd)", "filter => 'a NOT IN (SELECT x FROM parent)'");
    db.quiet("INSERT INTO t VALUES (1, 2), (9, 1)");
    db.rejects("INSERT INTO t VALUES (9, 2)");
}

#[test]
fn a_reference_compares_with_the_types_own_equality() {
    let db = Db::new(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; SET search_path = public, ext;
         CREATE TABLE users (name citext PRIMARY KEY); INSERT INTO users VALUES ('ann');
         CREATE TABLE t (name citext)",
    );
    db.add("t", "name IN (SELECT name FROM users)");
    let other = db.connect("owner");
    other.run("SET search_path = ''");
    other.quiet("INSERT INTO public.t VALUES ('ANN')");
    other.rejects("INSERT INTO public.t VALUES ('bob')");
}

#[test]
fn a_deferred_reference_judges_the_rows_as_they_are_at_commit() {
    let db = Db::new(TABLES);
    db.add_with("t", "a IN (SELECT x FROM parent)", "deferred => true");
    for repair in
        ["INSERT INTO parent VALUES (9)", "UPDATE t SET a = 1", "DELETE FROM t", "TRUNCATE t"]
    {
        db.run("DELETE FROM t; DELETE FROM parent WHERE x = 9");
        db.quiet("BEGIN; INSERT INTO t VALUES (9)");
        db.quiet(repair);
        db.quiet("COMMIT");
    }
    db.quiet("BEGIN; INSERT INTO t VALUES (8), (1); UPDATE t SET b = 1");
    db.rejects("COMMIT").code("23514").says(": 1 of ");
    assert_eq!(db.count("t"), 0);
}

#[test]
fn a_deferred_rule_leaves_unvalidated_old_rows_alone() {
    let db = Db::new(&format!("{TABLES}; INSERT INTO t VALUES (9)"));
    db.add_with("t", "a IN (SELECT x FROM parent)", "deferred => true, not_valid => true");
    db.quiet("INSERT INTO t VALUES (1)");
    db.rejects("INSERT INTO t VALUES (8)").says(": 1 of ");
}

#[test]
fn the_whole_row_has_the_tables_type_beside_a_subquery() {
    for rule in [
        "pg_typeof(t)::text = (SELECT 't') AND a < 2",
        "(SELECT first(y) FROM unnest(ARRAY[t]) y) < 2",
    ] {
        let db = Db::new(
            "CREATE TABLE t (gone text, a int); ALTER TABLE t DROP gone;
             CREATE FUNCTION first(t) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1.a'",
        );
        let name = db.add("t", rule);
        db.quiet("INSERT INTO t VALUES (1)");
        db.rejects("INSERT INTO t VALUES (2)").by(&name);
    }
}

#[test]
fn a_subquery_may_stand_anywhere_in_a_case_with_an_operand() {
    for rule in [
        "CASE n WHEN 1 THEN (SELECT max(v) FROM limits) > 0 END",
        "CASE n WHEN (SELECT min(v) + 1 FROM limits) THEN false END",
        "CASE (SELECT max(v) FROM limits) WHEN 0 THEN n <> 1 END",
        "CASE n WHEN 2 THEN true ELSE (SELECT max(v) FROM limits) > 0 END",
    ] {
        let db = Db::new("CREATE TABLE t (n int); CREATE TABLE limits AS SELECT 5 AS v");
        db.run(&format!("SELECT croft.add_check('t', {}, guard => true)", lit(rule)));
        db.run("INSERT INTO t VALUES (1)");
        db.rejects("UPDATE limits SET v = 0");
    }
}

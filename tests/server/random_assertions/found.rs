//! Cases at the edge of what the planner assumes.

use croft_tests::*;

fn asserting(condition: &str) -> Db {
    let db = Db::new("CREATE TABLE t (k int, v int); INSERT INTO t VALUES (1, 0), (2, 1)");
    db.run(&format!("SELECT croft.add_assertion('r', {})", lit(condition)));
    db
}

#[test]
fn a_column_that_only_sorts_a_subquery_is_watched() {
    for condition in [
        "(SELECT array_agg(k) FROM (SELECT k FROM t ORDER BY v) sorted) = '{1,2}'",
        "(SELECT k FROM (SELECT k, v FROM t ORDER BY v) sorted LIMIT 1) = 1",
    ] {
        let db = asserting(condition);
        db.run("UPDATE t SET v = -1 WHERE k = 1");
        db.rejects("UPDATE t SET v = 3 WHERE k = 1").by("r");
    }
}

#[test]
fn a_key_over_an_outer_row_raises_only_where_the_rule_computes_it() {
    let db = asserting(
        "NOT EXISTS (SELECT FROM t WHERE
             CASE WHEN v = 0 THEN false ELSE EXISTS (SELECT FROM t s WHERE s.k = 10 / t.v) END)",
    );
    db.run("INSERT INTO t VALUES (5, 0)");
    db.rejects("INSERT INTO t VALUES (10, 0)").by("r");
    db.rejects("INSERT INTO t VALUES (7, 2)").by("r");
}

#[test]
fn a_dropped_column_is_no_null_in_a_whole_row() {
    let db = Db::new(
        "CREATE TABLE t (k int, gone text, v int); ALTER TABLE t DROP gone; CREATE TABLE p (k int);
         INSERT INTO t VALUES (1, 1), (2, NULL); INSERT INTO p VALUES (3);
         SELECT croft.add_assertion('r', 'NOT EXISTS (SELECT FROM t JOIN p USING (k) WHERE t IS NOT NULL)')",
    );
    db.run("INSERT INTO p VALUES (2); INSERT INTO t VALUES (3, NULL)");
    db.rejects("INSERT INTO p VALUES (1)").by("r");
    db.rejects("INSERT INTO t VALUES (3, 3)").by("r");
    db.rejects("UPDATE t SET v = 2 WHERE k = 2").by("r");
}

#[test]
fn keys_may_be_null_in_any_number_of_ways() {
    let db = Db::new(
        "CREATE TABLE t (a int, b int, c int, d int, e int, f int, g int);
         SELECT croft.add_assertion('r',
             'NOT EXISTS (SELECT FROM t GROUP BY a, b, c, d, e, f, g HAVING count(*) > 1)')",
    );
    let bits: Vec<_> = (0..7).map(|bit| format!("nullif(i & {}, 0)", 1 << bit)).collect();
    let load = |rows| {
        format!("INSERT INTO t SELECT {} FROM generate_series(1, {rows}) i", bits.join(", "))
    };
    db.rejects(&load(129)).code("23514").by("r");
    db.run(&load(128));
}

#[test]
fn a_subtotal_is_reached_from_what_its_null_key_joins_to() {
    for (groups, join) in [
        ("s.k, ROLLUP (s.v)", "c.path = s.k || coalesce('/' || s.v, '')"),
        ("ROLLUP (s.k, s.v)", "c.k = s.k AND c.v = s.v OR c.k = s.k AND s.v IS NULL"),
    ] {
        let db = asserting("true OR EXISTS (TABLE t)");
        db.run("INSERT INTO t VALUES (1, 5), (1, 6); CREATE TABLE caps AS SELECT '1' path, 1 k, -1 v, 20 cap");
        let condition = format!(
            "NOT EXISTS (SELECT FROM t WHERE EXISTS (SELECT FROM t s WHERE s.k = t.k GROUP BY {groups}
                 HAVING sum(s.v) > (SELECT cap FROM caps c WHERE {join})))"
        );
        db.run(&format!("SELECT croft.add_assertion('capped', {})", lit(&condition)));
        db.run("UPDATE caps SET cap = 11");
        db.rejects("UPDATE caps SET cap = 10").by("capped");
    }
}

#[test]
fn an_outer_querys_sum_makes_no_new_group_harmless() {
    for having in ["sum(t.v) < 0 OR sum(b.v) < 0", "sum(t.v) < 0 AND coalesce(sum(b.v), 0) < 5"] {
        let db = Db::new(
            "CREATE TABLE t (k int, v int); CREATE TABLE b (LIKE t); INSERT INTO t VALUES (1, -1)",
        );
        let condition = format!(
            "NOT EXISTS (SELECT FROM t GROUP BY t.k HAVING EXISTS (
                 SELECT FROM b WHERE b.k = t.k GROUP BY b.k HAVING {having}))"
        );
        db.run(&format!("SELECT croft.add_assertion('r', {})", lit(&condition)));
        db.run("INSERT INTO b VALUES (2, 1)");
        db.rejects("INSERT INTO b VALUES (1, 1)").by("r");
    }
}

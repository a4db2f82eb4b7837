//! A check on a partitioned table covers the whole tree, as it grows and shrinks.

use croft_tests::*;

use crate::write_paths::rejected_copy;

/// `high` and `high_a` each have their own order of columns.
const TREE: &str = "
    CREATE TABLE t (p int, a int, s text) PARTITION BY RANGE (p);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (s text, p int, a int) PARTITION BY RANGE (p);
    CREATE TABLE high_a (junk int, a int, s text, p int); ALTER TABLE high_a DROP junk;
    ALTER TABLE high ATTACH PARTITION high_a FOR VALUES FROM (10) TO (20);
    CREATE TABLE high_b PARTITION OF high FOR VALUES FROM (20) TO (30);
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (40);
    INSERT INTO t VALUES (0, 1, 'x'), (10, 2, 'x'), (20, 3, 'x');
    CREATE TABLE parent AS SELECT generate_series(1, 8) AS id";

/// A rule, its options, and a value of `a` that breaks it.
const RULES: &[(&str, &str, i32)] = &[
    ("a < 9", "", 9),
    ("unique(a)", "", 1),
    ("unique(a)", "deferred => true", 1),
    ("a IN (SELECT id FROM parent)", "", 9),
    ("a IN (SELECT id FROM parent)", "guard => true", 9),
    ("per_group(a, count(*) = 1)", "", 1),
    ("whole_table(max(a) < 9)", "", 9),
];

/// Rules that the loss of the row with `a = 3` breaks, and the table that has them.
const NEED_EVERY_ROW: &[(&str, &str, &str)] = &[
    ("t", "min_rows(3)", ""),
    ("t", "whole_table(max(a) = 3)", ""),
    ("t", "per_group(s, count(*) = 3)", ""),
    ("child", "a IN (SELECT a FROM t)", "guard => true"),
];

fn insert(table: &str, p: i32, a: i32) -> String {
    format!("INSERT INTO {table} (p, a) VALUES ({p}, {a})")
}

fn triggers_on(db: &Db, table: &str) -> u64 {
    db.count(&format!("pg_trigger WHERE tgrelid = '{table}'::regclass"))
}

#[test]
fn writes_at_every_depth_are_judged_and_reported_on_the_root() {
    for &(rule, options, bad) in RULES {
        let db = Db::new(TREE);
        let name = db.add_with("t", rule, options);
        for (table, p) in [
            ("t", 0),
            ("t", 10),
            ("low", 0),
            ("high", 10),
            ("high", 20),
            ("high_a", 10),
            ("high_b", 20),
        ] {
            db.rejects(&insert(table, p, bad)).by(&name).on("public", "t");
            rejected_copy(&db, &format!("{table} (p, a)"), &format!("{p}\t{bad}\n")).by(&name);
            db.quiet(&insert(table, p, 5));
            db.rejects(&format!("UPDATE {table} SET a = {bad} WHERE a = 5")).by(&name);
            db.quiet(&format!("DELETE FROM {table} WHERE a = 5"));
        }
        assert_eq!(db.rows("SELECT tbl, enforced, problem FROM croft.checks"), ["t|t|NULL"]);
    }
}

#[test]
fn a_sample_has_the_right_values_whatever_the_order_of_columns() {
    let db = Db::new(&format!("{TREE}; SET croft_checks.error_format = 'json'"));
    db.add("t", "a < 9");
    for table in ["t", "high", "high_a"] {
        let error = db.rejects(&format!("INSERT INTO {table} (p, a, s) VALUES (11, 9, 'y')"));
        assert_eq!(error.json()["sample"], json!([{"p": 11, "a": 9, "s": "y"}]));
    }
}

#[test]
fn a_write_to_several_partitions_is_one_batch() {
    let db = Db::new(TREE);
    db.add("t", "row_count(min => 3, max => 3)");
    db.add_with("t", "a < 9", "on_failure => 'warn'");
    db.notice("UPDATE t SET a = 9").says("3 of 3 rows");
    db.notice("UPDATE t SET p = (p + 10) % 30").says("3 of 3 rows");
    db.rejects("UPDATE high SET a = 1").by("row_count");
}

#[test]
fn a_row_that_moves_between_partitions_is_an_update() {
    let db = Db::new(TREE);
    db.add("t", "unique(a)");
    db.add("t", "min_rows(3)");
    db.add_with("t", "a < 9", "on_failure => 'quarantine'");
    db.quiet("UPDATE t SET p = (p + 10) % 30");
    db.rejects("UPDATE t SET p = 20, a = 9 WHERE p = 0").by("check_a");
    db.rejects("UPDATE high SET p = 20, a = 9 WHERE p = 10").by("check_a");
    db.rejects("MERGE INTO t USING (VALUES (0)) m (p) ON t.p = m.p WHEN MATCHED THEN UPDATE SET p = 20, a = 9").by("check_a");
    assert_eq!((db.count("t"), db.count("t_quarantine")), (3, 0));
}

/// PostgreSQL leaves such a row out of the transition tables, or files it under the other actions.
#[test]
fn a_merge_that_moves_a_row_is_judged_on_both_its_versions() {
    for (table, rule, options, change) in [
        ("t", "a < 9", "", "a = 9"),
        ("t", "unique(a)", "", "a = 2"),
        ("t", "per_group(s, count(*) <> 2)", "", "s = 'y'"),
        ("child", "a IN (SELECT a FROM t)", "guard => true", "a = 5"),
    ] {
        let db = Db::new(&format!("{TREE}; CREATE TABLE child AS SELECT a FROM t"));
        let name = db.add_with(table, rule, options);
        for other_action in
            ["", "WHEN MATCHED THEN DELETE", "WHEN NOT MATCHED THEN INSERT VALUES (0)"]
        {
            db.rejects(&format!(
                "MERGE INTO t USING (VALUES (0)) m (p) ON t.p = m.p
                 WHEN MATCHED AND a = 1 THEN UPDATE SET p = 20, {change} {other_action}"
            ))
            .by(&name);
        }
    }
}

/// Some servers capture the row last inserted in place of each row that is updated after it.
#[test]
fn a_merges_update_is_judged_after_its_insert() {
    for &(rule, options, bad) in RULES {
        let db = Db::new(TREE);
        let name = db.add_with("t", rule, options);
        // One join method, so that the source's order is the order of the actions.
        db.run("SET enable_hashjoin = off; SET enable_mergejoin = off");
        for (table, inserted, updated) in [("t", 1, 20), ("t", 11, 10), ("high", 11, 20)] {
            let merge = |condition: &str, a: i32| {
                format!(
                    "MERGE INTO {table} t USING (VALUES ({inserted}), ({updated})) m (p) ON t.p = m.p
                     WHEN NOT MATCHED THEN INSERT (p, a, s) VALUES (m.p, 7, repeat('n', m.p))
                     WHEN MATCHED {condition} THEN UPDATE SET a = {a}"
                )
            };
            db.rejects(&merge("", bad)).by(&name);
            db.rejects(&merge("AND s = 'x'", bad)).by(&name);
            db.fails(&merge("AND a / 0 = 1", bad)).code("22012");
            for (statement, written) in [(merge("AND s = 'y'", bad), 1), (merge("", 6), 2)] {
                db.run("BEGIN");
                assert_eq!(db.quiet(&statement).affected, written);
                db.run("SELECT croft.check_now(); ROLLBACK");
            }
        }
    }
}

#[test]
fn a_merge_in_a_cte_or_by_source_is_judged_after_its_insert() {
    let db = Db::new(TREE);
    if db.major() < 17 {
        return skip("these forms of MERGE came with PostgreSQL 17");
    }
    db.add("t", "a < 9");
    // The other joins come to the lowest `p` first.
    db.run("SET enable_hashjoin = off");
    let merge = "MERGE INTO t USING (VALUES (1), (10), (20)) m (p) ON t.p = m.p
                 WHEN NOT MATCHED THEN INSERT VALUES (m.p, 7)";
    let by_source = merge.replace(", (10), (20)", ", (0)");
    db.rejects(&format!("{by_source} WHEN NOT MATCHED BY SOURCE THEN UPDATE SET a = 9"))
        .says("2 of 3 rows");
    db.rejects(&format!(
        "WITH m AS ({merge} WHEN MATCHED THEN UPDATE SET a = 9) UPDATE t SET a = 4 WHERE p = 0"
    ))
    .says("2 of 4 rows");
}

#[test]
fn future_partitions_are_covered() {
    for &(rule, options, bad) in RULES {
        let db = Db::new(TREE);
        let name = db.add_with("t", rule, options);
        let other = db.connect("owner");
        other.rejects(&insert("t", 0, bad));
        db.run(
            "CREATE TABLE high_c PARTITION OF high FOR VALUES FROM (30) TO (40);
             CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY LIST (p);
             CREATE SCHEMA far CREATE TABLE rest_a PARTITION OF public.rest DEFAULT",
        );
        for (table, p) in [("high_c", 30), ("t", 30), ("rest", 50), ("far.rest_a", 50)] {
            other.rejects(&insert(table, p, bad)).by(&name);
        }
        other.quiet(&insert("far.rest_a", 50, 5));
        if bad == 1 {
            other.rejects(&insert("low", 0, 5)).by(&name);
        }
    }
}

#[test]
fn a_check_may_come_before_the_first_partition() {
    let db = Db::new("CREATE TABLE t (p int, a int) PARTITION BY LIST (p)");
    db.add("t", "unique(a)");
    db.add_with("t", "a < 9", "on_failure => 'quarantine'");
    db.run("CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE two PARTITION OF t FOR VALUES IN (2)");
    assert_eq!(db.run("INSERT INTO one VALUES (1, 1), (1, 9)").affected, 1);
    db.rejects("INSERT INTO two VALUES (2, 1)").by("unique_a");
    assert_eq!(db.rows("SELECT p, a FROM t_quarantine"), ["1|9"]);
}

#[test]
fn attach_checks_the_incoming_rows() {
    for &(rule, options, bad) in RULES {
        let db = Db::new(TREE);
        let name = db.add_with("t", rule, options);
        db.run(&format!(
            "CREATE TABLE new (a int, p int, s text) PARTITION BY LIST (p);
             CREATE TABLE new_a PARTITION OF new DEFAULT; INSERT INTO new VALUES ({bad}, 30)"
        ));
        let attach = "ALTER TABLE high ATTACH PARTITION new FOR VALUES FROM (30) TO (40)";
        db.rejects(attach).by(&name);
        assert_eq!(triggers_on(&db, "new_a"), 0);
        db.run(&format!("UPDATE new SET a = 5; {attach}"));
        for table in ["t", "new", "new_a"] {
            db.rejects(&insert(table, 30, bad)).by(&name);
        }
    }
}

#[test]
fn attach_does_not_let_in_rows_while_quarantine_is_off_or_a_check_is_not_valid() {
    for options in ["on_failure => 'quarantine'", "not_valid => true"] {
        let db =
            Db::new(&format!("{TREE}; CREATE TABLE new (LIKE t); INSERT INTO new VALUES (50, 9)"));
        db.add_with("t", "a < 9", options);
        db.run("SET croft_checks.quarantine = off");
        db.rejects("ALTER TABLE t ATTACH PARTITION new DEFAULT").by("check_a");
    }
}

#[test]
fn attach_looks_at_the_incoming_rows_alone() {
    let db = Db::new(&format!(
        "{TREE}; CREATE TABLE new (LIKE t); INSERT INTO new VALUES (50, 5), (50, 6)"
    ));
    db.add_with("t", "a > 3", "not_valid => true");
    db.add_with("t", "a = 5", "on_failure => 'warn'");
    db.notice("ALTER TABLE t ATTACH PARTITION new DEFAULT").says("a = 5: 1 of 2 rows");
}

#[test]
fn detach_drop_and_truncate_are_judged_like_deletes() {
    for &(table, rule, options) in NEED_EVERY_ROW {
        let db = Db::new(&format!("{TREE}; CREATE TABLE child AS SELECT a FROM t"));
        let name = db.add_with(table, rule, options);
        for removal in [
            "ALTER TABLE high DETACH PARTITION high_b",
            "ALTER TABLE t DETACH PARTITION high",
            "DROP TABLE high_b",
            "DROP TABLE high",
            "TRUNCATE high_b",
            "TRUNCATE high",
            "DELETE FROM high_b",
            "CREATE SCHEMA old; ALTER TABLE high_b SET SCHEMA old; DROP SCHEMA old CASCADE",
        ] {
            db.rejects(removal).by(&name);
        }
        db.run(
            "CREATE TABLE fresh AS TABLE high_b; DROP TABLE high_b;
             ALTER TABLE high ATTACH PARTITION fresh FOR VALUES FROM (20) TO (30)",
        );
        db.rejects("DELETE FROM fresh").by(&name);
    }
}

#[test]
fn detach_concurrently_is_refused_at_its_start_where_deletes_are_judged() {
    for &(table, rule, options) in NEED_EVERY_ROW {
        let db = Db::new(&format!("{TREE}; CREATE TABLE child AS SELECT a FROM t"));
        db.add_with(table, rule, options);
        db.fails("ALTER TABLE high DETACH PARTITION high_b CONCURRENTLY").mentions("concurrently");
        assert_eq!((db.count("t"), db.count("pg_inherits WHERE inhdetachpending")), (3, 0));
    }
}

#[test]
fn a_detached_partition_is_free_of_checks() {
    for how in ["", "CONCURRENTLY"] {
        let db = Db::new(TREE);
        db.add("t", "unique(a)");
        db.add("t", "a > 0");
        db.add_with("t", "a < 9", "on_failure => 'quarantine'");
        let other = db.connect("owner");
        other.rejects(&insert("high_b", 20, 1));
        db.run(&format!("ALTER TABLE t DETACH PARTITION high {how}"));
        other.quiet("INSERT INTO high_b (p, a) VALUES (20, 0), (20, 1), (20, 9)");
        other.quiet(&insert("t", 0, 2));
        other.rejects(&insert("t", 0, 1));
        assert_eq!(triggers_on(&db, "high") + triggers_on(&db, "high_a"), 0);
        db.rejects("ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (40)");
    }
}

#[test]
fn a_rolled_back_detach_changes_nothing() {
    let db = Db::new(TREE);
    db.add("t", "unique(a)");
    db.run(&format!(
        "BEGIN; ALTER TABLE t DETACH PARTITION low; {}; ROLLBACK",
        insert("high", 10, 1)
    ));
    db.rejects(&insert("high", 10, 1));
    db.rejects(&insert("low", 0, 2));
}

#[test]
fn a_guard_covers_future_partitions_of_the_table_that_it_reads() {
    let db =
        Db::new(&format!("{TREE}; CREATE TABLE banned (a int); INSERT INTO banned VALUES (7)"));
    let name = db.add_with("banned", "a NOT IN (SELECT a FROM t)", "guard => true");
    db.run("CREATE TABLE rest PARTITION OF t DEFAULT; CREATE TABLE new (LIKE t); INSERT INTO new VALUES (30, 7)");
    db.rejects(&insert("rest", 50, 7)).by(&name);
    db.rejects("ALTER TABLE high ATTACH PARTITION new DEFAULT").by(&name);
}

#[test]
fn a_guard_on_one_partition_sees_writes_through_its_root() {
    let db = Db::new(&format!("{TREE}; CREATE TABLE child AS SELECT 1 AS a"));
    match db.attempt(&add_check("child", "a IN (SELECT a FROM low)", "guard => true")) {
        Ok(_) => db.rejects("DELETE FROM t").on("public", "child"),
        Err(refusal) => refusal.code("0A000"),
    };
}

#[test]
fn ddl_that_would_put_a_checked_table_out_of_reach_is_refused() {
    let db = Db::new(&format!(
        "{TREE}; CREATE TABLE plain (LIKE t); CREATE TABLE other (LIKE t);
         CREATE TABLE tree (LIKE t) PARTITION BY LIST (p)"
    ));
    db.admin().run(
        "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
         GRANT USAGE ON FOREIGN SERVER nowhere TO owner",
    );
    db.run("CREATE FOREIGN TABLE far (p int, a int, s text) SERVER nowhere");
    db.add("t", "a < 9");
    db.add("plain", "a < 9");
    db.add_with("parent", "id NOT IN (SELECT -a FROM other)", "guard => true");
    for ddl in [
        "ALTER TABLE tree ATTACH PARTITION plain DEFAULT",
        "ALTER TABLE tree ATTACH PARTITION t DEFAULT",
        "ALTER TABLE t ATTACH PARTITION plain DEFAULT",
        "ALTER TABLE t ATTACH PARTITION far DEFAULT",
        "CREATE FOREIGN TABLE f PARTITION OF high DEFAULT SERVER nowhere",
        "CREATE TABLE heir () INHERITS (plain)",
        "CREATE TABLE heir () INHERITS (other)",
        "CREATE TEMP TABLE heir () INHERITS (plain)",
        "ALTER TABLE other INHERIT plain",
        "ALTER TABLE plain INHERIT other",
        "ALTER FOREIGN TABLE far INHERIT plain",
    ] {
        db.fails(ddl).code("0A000");
    }
}

#[test]
fn column_changes_reach_every_partition() {
    let db = Db::new(TREE);
    db.add("t", "unique(a)");
    db.add_with("t", "a < 9", "on_failure => 'quarantine'");
    db.run("ALTER TABLE t RENAME a TO b; ALTER TABLE t DROP s, ADD c int, ALTER b TYPE numeric; ALTER TABLE high_a RENAME TO leaf");
    db.rejects("INSERT INTO leaf (p, b) VALUES (10, 1.0)").by("unique_a");
    db.run("INSERT INTO leaf (p, b, c) VALUES (10, 9.5, 4)");
    assert_eq!(db.rows("SELECT p, b, c FROM t_quarantine"), ["10|9.5|4"]);
    db.rejects("ALTER TABLE t ALTER b TYPE int USING 1").by("unique_a");
}

#[test]
fn two_writers_cannot_put_one_key_in_two_partitions() {
    let db = Db::new(TREE);
    db.add("t", "unique(a)");
    for level in ISOLATION_LEVELS {
        db.run(&format!("DELETE FROM t WHERE a = 5; COMMIT; BEGIN; {}", insert("low", 0, 5)));
        let rival = db
            .connect("owner")
            .start(&format!("BEGIN ISOLATION LEVEL {level}; {}; COMMIT", insert("high_a", 10, 5)));
        assert!(rival.blocked);
        db.run("COMMIT");
        rival.finish().unwrap_err().code_in(&["23505", "40001"]);
    }
}

#[test]
fn an_attach_and_a_write_cannot_each_bring_the_same_key() {
    for rule in ["unique(a)", "per_group(a, count(*) = 1)"] {
        for attach_first in [true, false] {
            let db = Db::new(&format!(
                "{TREE}; CREATE TABLE new (LIKE t); INSERT INTO new VALUES (50, 5)"
            ));
            db.add("t", rule);
            let mut steps =
                [insert("low", 0, 5), "ALTER TABLE t ATTACH PARTITION new DEFAULT".to_owned()];
            if attach_first {
                steps.reverse();
            }
            db.run(&format!("BEGIN; {}; SELECT croft.check_now()", steps[0]));
            let rival = db.connect("owner").start(&steps[1]);
            let outcomes = [db.attempt("COMMIT"), rival.finish()];
            assert_eq!(db.count("t WHERE a = 5"), 1, "{rule}, {steps:?}: {outcomes:?}");
        }
    }
}

#[test]
fn a_dropped_column_may_have_had_another_type_in_a_partition() {
    let db = Db::new(
        "CREATE TABLE parent (gone bigint, id int, code text) PARTITION BY LIST (id);
         CREATE TABLE part (gone text, id int, code text);
         INSERT INTO part VALUES (repeat('p', 26), 1, 'k');
         ALTER TABLE parent DROP gone; ALTER TABLE part DROP gone;
         ALTER TABLE parent ATTACH PARTITION part FOR VALUES IN (1);
         CREATE TABLE t AS SELECT 'k' AS code",
    );
    let name = db.add_with("t", "code IN (SELECT code FROM parent)", "guard => true");
    for table in ["part", "parent"] {
        db.rejects(&format!("UPDATE {table} SET code = 'z'")).by(&name);
        db.quiet(&format!("UPDATE {table} SET code = 'k'"));
    }
    assert_eq!(db.rows("TABLE parent"), ["1|k"]);
}

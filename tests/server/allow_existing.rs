//! `allow_existing`: a rule adopted on dirty data rejects only what is new or worse.

use croft_tests::*;

const ALLOW: &str = "name => 'c', allow_existing => true";
const STATE: &str = "SELECT validated, allow_existing FROM croft.checks";

/// Group 1 has five rows that sum to -50, and group 2 has three that sum to 30.
const DIRTY: &str = "
    DROP TABLE IF EXISTS t, orgs;
    CREATE TABLE orgs (id int PRIMARY KEY, seats int, memo text);
    INSERT INTO orgs VALUES (1, 3), (2, 3);
    CREATE TABLE t (id int PRIMARY KEY, g int, x int, memo text);
    INSERT INTO t SELECT i, 1, -10 FROM generate_series(1, 5) i;
    INSERT INTO t SELECT i, 2, 10 FROM generate_series(6, 8) i";

/// Tries each write by itself on the dirty rows, and previews it too if it is one statement.
#[track_caller]
fn judges(db: &Db, (table, rule, options): (&str, &str, &str), passing: &[&str], failing: &[&str]) {
    db.run(DIRTY);
    db.add_with(table, rule, &format!("{ALLOW}{options}"));
    for (writes, passes) in [(passing, true), (failing, false)] {
        for write in writes {
            println!("{rule}{options}: {write}");
            let sql = format!("BEGIN; {write}; SELECT croft.check_now()");
            if passes {
                db.quiet(&sql);
            } else {
                db.rejects(&sql).by("c").omits("could not");
            }
            db.run("ROLLBACK");
            if !write.contains(';') {
                let failures = db.count(&format!("croft.preview({}) WHERE NOT ok", lit(write)));
                assert_eq!(failures == 0, passes);
            }
        }
    }
}

const MEMO: &str = "UPDATE t SET memo = 'seen', g = g, x = x";
const LEAVE: &str = "DELETE FROM t WHERE id = 1";
const JOIN: &str = "INSERT INTO t VALUES (9, 1, -1)";
const BETTER: &str = "UPDATE t SET x = -5 WHERE id = 1";
const WORSE: &str = "UPDATE t SET x = -11 WHERE id = 1";

#[test]
fn a_failing_row_can_be_updated_in_other_columns() {
    let db = Db::new("");
    let mend = "UPDATE t SET x = 10 WHERE id = 1";
    let upsert =
        "INSERT INTO t VALUES (1, 1, 10), (9, 1, 10) ON CONFLICT (id) DO UPDATE SET memo = ''";
    let known = "x IN (SELECT seats + 7 FROM orgs)";
    for (rule, options) in [
        ("x > 0", ""),
        ("x > 0", ", on_failure => 'quarantine'"),
        ("not_null(nullif(greatest(x, 0), 0))", ""),
        (known, ""),
        (known, ", deferred => true"),
        (known, ", guard => true"),
    ] {
        let spoil = "UPDATE t SET x = -10 WHERE id = 6";
        let moved = "UPDATE t SET x = -5 WHERE id = 1; UPDATE t SET id = 99 WHERE id = 1";
        judges(&db, ("t", rule, options), &[MEMO, LEAVE, mend, upsert], &[BETTER, spoil, moved]);
    }
    let enter = "UPDATE t SET g = 2 WHERE id = 1";
    judges(&db, ("t", "x > 0", ", filter => 'g = 2'"), &[MEMO, JOIN, WORSE], &[enter]);
}

#[test]
fn an_allowance_does_not_reach_the_tables_other_rules() {
    let db = Db::new(DIRTY);
    db.add_with("t", "x > 0", ALLOW);
    db.add_with("t", "x > 1", "name => 'strict', not_valid => true");
    db.rejects(MEMO).by("strict");
}

#[test]
fn quarantine_takes_new_rows_and_keeps_old_ones() {
    let db = Db::new(DIRTY);
    db.add_with("t", "x > 0", &format!("{ALLOW}, on_failure => 'quarantine'"));
    db.run(&format!("{MEMO}; {JOIN}"));
    let quarantine = db.value("SELECT quarantine FROM croft.checks");
    assert_eq!(
        (db.count("t WHERE memo = 'seen'"), db.count("t"), db.count(&quarantine)),
        (8, 8, 1)
    );
}

#[test]
fn a_warning_is_given_only_for_what_is_worse() {
    let db = Db::new("");
    for rule in ["x > 0", "unique(x)", "per_group(g, sum(x) = 0)"] {
        db.run(DIRTY);
        db.add_with("t", rule, &format!("{ALLOW}, on_failure => 'warn'"));
        db.quiet(&format!("{MEMO}; {LEAVE}"));
        db.notice("INSERT INTO t VALUES (9, 1, -10)");
    }
}

#[test]
fn old_duplicates_and_cycles_stay() {
    let db = Db::new("");
    judges(&db, ("t", "unique(g)", ""), &[MEMO, LEAVE, "UPDATE t SET g = 7 WHERE id = 1"], &[JOIN]);
    let cycle = "UPDATE t SET g = 5 - id WHERE id IN (2, 3)";
    judges(&db, ("t", "acyclic(id, g)", ""), &[MEMO, LEAVE, JOIN], &[cycle]);
}

#[test]
fn a_failing_count_can_move_toward_its_bound() {
    let db = Db::new("");
    let swap = "DELETE FROM t WHERE id IN (1, 2); INSERT INTO t VALUES (9, 1, 0)";
    let failing = [JOIN, "INSERT INTO t VALUES (9, 2, 0)", "UPDATE t SET g = 2 WHERE id = 1"];
    for check in [
        ("t", "per_group(g, count(*) <= 3)", ""),
        ("t", "per_group(g, count(*) BETWEEN 2 AND 3)", ""),
        (
            "t",
            "per_group(g, count(*) <= (SELECT seats FROM orgs o WHERE o.id = g))",
            ", guard => true",
        ),
        ("orgs", "seats >= (SELECT count(*) FROM t WHERE g = orgs.id)", ", guard => true"),
        ("t", "assertion(NOT EXISTS (SELECT FROM t GROUP BY g HAVING count(*) > 3))", ""),
    ] {
        judges(&db, check, &[MEMO, LEAVE, swap, "UPDATE orgs SET memo = ''"], &failing);
        if !check.2.is_empty() {
            db.rejects(&format!("{swap}; UPDATE orgs SET seats = 1 WHERE id = 1"));
        }
    }
    let grow = "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9), (10)";
    for rule in ["min_rows(20)", "whole_table(count(*) >= 20)", "whole_table(count(*) = 20)"] {
        judges(&db, ("t", rule, ""), &[MEMO, JOIN, grow], &[LEAVE, "TRUNCATE t"]);
    }
}

#[test]
fn a_failing_sum_can_move_toward_its_bound() {
    let db = Db::new("");
    for (rule, options) in [
        ("per_group(g, sum(x) >= 0)", ""),
        ("per_group(g, sum(x) = 0)", ""),
        ("per_group(g, 0 = sum(x))", ", deferred => false"),
        ("per_group(g, sum(x * interval '1 day') >= '0')", ""),
        ("per_group(nullif(g, 1), g > 0, sum(x::float8) >= 0)", ""),
        ("whole_table(sum(x) = 0)", ""),
        ("assertion((SELECT sum(x) FROM t) >= 0)", ""),
    ] {
        judges(&db, ("t", rule, options), &[MEMO, LEAVE, BETTER], &[JOIN, WORSE]);
    }
}

#[test]
fn only_the_groups_that_are_worse_are_reported() {
    let db = Db::new(DIRTY);
    db.add_with("t", "per_group(g, sum(x) = 0)", ALLOW);
    db.rejects("UPDATE t SET x = x + 1").says("1 of 2 groups").detail_has("g=2");
    // Past the bound is another way of failing.
    db.rejects("INSERT INTO t VALUES (9, 1, 51)");
    db.rejects("INSERT INTO t VALUES (9, 1, 0), (10, 3, 1)");
}

#[test]
fn any_other_condition_must_hold_once_its_columns_change() {
    let db = Db::new("");
    let mend = "UPDATE t SET x = 1 WHERE g = 1";
    for rule in
        ["per_group(g, avg(x) > 0)", "per_group(g, bool_and(x > 0))", "whole_table(min(x) > 0)"]
    {
        judges(&db, ("t", rule, ""), &[MEMO, mend], &[BETTER, JOIN]);
    }
    let rule = "per_group(g, avg(x) > 0 AND count(memo) <= 1)";
    judges(&db, ("t", rule, ""), &["UPDATE t SET memo = '' WHERE id = 1"], &[MEMO, BETTER]);
}

#[test]
fn a_write_that_was_rolled_back_earns_nothing() {
    let db = Db::new("");
    let undone = format!("SAVEPOINT s; {LEAVE}; ROLLBACK TO s; {JOIN}");
    let spent = format!("{LEAVE}; SELECT croft.check_now(); {JOIN}");
    for rule in ["per_group(g, sum(x) = 0)", "per_group(g, count(*) <= 3)"] {
        judges(&db, ("t", rule, ""), &[&format!("{JOIN}; {LEAVE}")], &[&undone, &spent]);
    }
}

#[test]
fn a_row_can_move_between_partitions_and_stay_as_bad() {
    let db = Db::new("");
    for rule in ["x > 0", "unique(x)", "per_group(x, count(*) = 1)"] {
        db.run(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, x int) PARTITION BY LIST (id);
             CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
             CREATE TABLE rest (x int, id int); ALTER TABLE t ATTACH PARTITION rest DEFAULT;
             INSERT INTO t VALUES (1, -1), (2, -1), (3, 5)",
        );
        db.add_with("t", rule, ALLOW);
        db.run("UPDATE t SET id = 4 WHERE id = 1; UPDATE rest SET id = id + 10");
        db.rejects("UPDATE rest SET x = -1");
        db.rejects("INSERT INTO one VALUES (1, -1)");
    }
}

#[test]
fn large_groups_keep_the_exact_bound() {
    let db = Db::new(
        "CREATE TABLE t AS SELECT i AS id, 1 AS g, -1 AS x FROM generate_series(1, 1000) i",
    );
    db.add_with("t", "per_group(g, sum(x) >= 0)", ALLOW);
    db.rejects("INSERT INTO t VALUES (0, 1, -1)");
    db.run("INSERT INTO t VALUES (0, 1, 1010)");
    db.run("INSERT INTO t VALUES (0, 1, -1)");
    db.run("INSERT INTO t VALUES (0, 1, -5), (0, 1, 6)");
    db.rejects("INSERT INTO t VALUES (0, 1, -11)");
    db.run("SELECT croft.validate_check('t', 'c')");
    db.run("INSERT INTO t VALUES (0, 1, -10)");
    db.rejects("INSERT INTO t VALUES (0, 1, -1)");
}

#[test]
fn validating_ends_the_allowance() {
    let db = Db::new(DIRTY);
    let triggers =
        "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = 't'::regclass ORDER BY 1";
    let add = add_check("t", "x > 0", ALLOW);
    db.run(&add);
    db.rejects("SELECT croft.validate_check('t', 'c')");
    db.run("SELECT croft.disable_check('t'); SELECT croft.enable_check('t', not_valid => true)");
    assert_eq!(db.value(STATE), "f|t");
    db.run("DELETE FROM t WHERE x < 0; SELECT croft.validate_check('t', 'c')");
    db.quiet(&add);
    assert_eq!(db.value(STATE), "t|f");
    let validated = db.rows(triggers);
    db.run("SELECT croft.drop_check('t', 'c'); SELECT croft.add_check('t', 'x > 0', name => 'c')");
    assert_eq!(db.rows(triggers), validated);
    db.run(&format!("SELECT croft.drop_check('t', 'c'); {add}; SELECT croft.enable_check('t')"));
    assert_eq!(db.value(STATE), "t|f");
}

#[test]
fn it_is_a_spec_key_and_is_exported() {
    let db = Db::new(DIRTY);
    db.add_with("t", "x > 0", "name => 'c', not_valid => true");
    let spec = json!({"checks": [{"rule": "x > 0", "name": "c", "allow_existing": true}]});
    db.run(&format!("SELECT croft.apply('t', {})", lit(&spec.to_string())));
    assert_eq!(db.value(STATE), "f|t");
    let exported: Value = db.value("SELECT croft.export('t')").parse().unwrap();
    assert_eq!(exported["checks"], spec["checks"]);
}

#[test]
fn a_restore_keeps_the_allowance_and_an_audit_shows_what_it_allows() {
    let (db, copy) = (Db::new(DIRTY), Db::bare());
    for rule in ["x > 0", "unique(id % 7)", "per_group(g, sum(x) >= 0)", "min_rows(20)"] {
        db.add_with("t", rule, "allow_existing => true");
    }
    let dump = db.cluster.scratch_path("dump");
    run(db.tool("pg_dump").arg("-f").arg(&dump)).ok();
    copy.psql("postgres", std::fs::read(dump).unwrap()).ok();
    assert_eq!(copy.count("croft.checks WHERE allow_existing AND problem IS NULL"), 4);
    assert_eq!(copy.count("croft.audit('t') WHERE NOT ok"), 4);
    assert_eq!(copy.count("croft.explain('t')"), 16);
    copy.run(MEMO);
    copy.rejects("DELETE FROM t WHERE id = 2").by("min_rows");
}

#[test]
fn it_is_refused_where_it_has_no_meaning() {
    let db = Db::new(DIRTY);
    for (rule, options, why) in [
        ("row_count(max => 9)", "", "batch form"),
        ("x > 0", ", tolerance => 1", "tolerance"),
        ("x > 0", ", as_load => true", "as_load"),
    ] {
        db.fails(&add_check("t", rule, &format!("{ALLOW}{options}"))).code("42P17").says(why);
    }
    let spec = r#"{"checks": [{"rule": "x > 0", "allow_existing": true, "as_load": true}]}"#;
    db.fails(&format!("SELECT croft.apply('t', '{spec}')")).says("as_load");
}

#[test]
fn two_writers_cannot_spend_the_same_progress() {
    let db = Db::new("");
    let (first, second) = (db.connect("owner"), db.connect("owner"));
    for rule in ["per_group(g, sum(x) = 0)", "whole_table(sum(x) FILTER (WHERE g = 1) = 0)"] {
        for level in ISOLATION_LEVELS {
            db.run(DIRTY);
            db.add_with("t", rule, ALLOW);
            second.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
            first.run("BEGIN; INSERT INTO t VALUES (9, 1, 30); SELECT croft.check_now()");
            let waiting = second.start("INSERT INTO t VALUES (10, 1, 30); COMMIT");
            assert!(waiting.blocked);
            first.run("COMMIT");
            waiting.finish().unwrap_err().code_in(&["23514", "40001"]);
            second.run("ROLLBACK");
            assert_eq!(db.value("SELECT sum(x) FROM t WHERE g = 1"), "-20");
        }
    }
}

#[test]
fn another_writers_progress_excuses_nothing() {
    let db = Db::new("");
    let other = db.connect("owner");
    for rule in ["per_group(g, count(*) <= 3)", "per_group(g, sum(x) = 0)"] {
        for level in ISOLATION_LEVELS {
            db.run(DIRTY);
            db.add_with("t", rule, ALLOW);
            db.run(&format!("BEGIN ISOLATION LEVEL {level}; {JOIN}"));
            other.run(LEAVE);
            db.rejects("COMMIT");
        }
    }
}

/// A check, and a query over `u` for how far each thing is from holding, where more than 0 fails.
const MEASURED: [(&str, &str, &str, &str); 11] = [
    ("t", "per_group(g, count(*) <= 2)", "", "SELECT g::text, count(*) - 2 FROM u GROUP BY g"),
    ("t", "per_group(g, count(*) >= 5)", "", "SELECT g::text, 5 - count(*) FROM u GROUP BY g"),
    ("t", "per_group(g, sum(x) >= 3)", "", "SELECT g::text, 3 - sum(x) FROM u GROUP BY g"),
    (
        "t",
        "per_group(g, sum(x) = 0)",
        "",
        "SELECT concat(g, ':', s), s * sum(x) FROM u, unnest('{1,-1}'::int[]) s GROUP BY g, s",
    ),
    (
        "t",
        "per_group(g, count(x) <= 2 AND sum(x) >= 0)",
        ", filter => 'id % 5 > 0'",
        "SELECT concat(g, ':', s), CASE s WHEN 1 THEN count(x) - 2 ELSE -sum(x) END
         FROM u, generate_series(1, 2) s WHERE id % 5 > 0 GROUP BY g, s",
    ),
    (
        "t",
        "whole_table(sum(x) BETWEEN 8 AND 9)",
        "",
        "SELECT 'low', 8 - sum(x) FROM u UNION ALL SELECT 'high', sum(x) - 9 FROM u",
    ),
    ("t", "min_rows(8)", ", filter => 'x > 0'", "SELECT '', 8 - count(*) FROM u WHERE x > 0"),
    (
        "orgs",
        "seats >= (SELECT count(*) FROM t WHERE g = orgs.id)",
        ", guard => true",
        "SELECT g::text, count(*) - 3 FROM u WHERE g IN (1, 2) GROUP BY g",
    ),
    (
        "orgs",
        "(SELECT coalesce(sum(x), 0) FROM t WHERE g = orgs.id) >= seats",
        ", guard => true",
        "SELECT o.id::text, 3 - coalesce(sum(x), 0) FROM orgs o LEFT JOIN u ON g = o.id GROUP BY 1",
    ),
    (
        "t",
        "assertion(NOT EXISTS (SELECT FROM t GROUP BY g HAVING sum(x) < 0))",
        "",
        "SELECT g::text, -sum(x) FROM u GROUP BY g",
    ),
    ("t", "x >= 0", "", "SELECT concat(id, ':', x), 1 FROM u WHERE x < 0"),
];

/// `@` stands for the table.
fn random_write(rng: &mut Rng, next_id: &mut u32) -> String {
    let g = pick(rng, &["1", "2", "3", "NULL"]);
    let x = pick(rng, &["-3", "-2", "-1", "0", "1", "2", "3", "NULL"]);
    let some = format!("id % 7 = {}", rng.u32(..7));
    *next_id += 1;
    match rng.u32(..8) {
        0..3 => format!("INSERT INTO @ VALUES ({next_id}, {g}, {x})"),
        3 => format!("DELETE FROM @ WHERE {some}"),
        4 => format!("UPDATE @ SET x = {x} WHERE {some}"),
        5 => format!("UPDATE @ SET x = x + {} WHERE {some}", rng.i32(-1..=1)),
        6 => format!("UPDATE @ SET g = {g} WHERE {some}"),
        _ => format!("UPDATE @ SET memo = '{next_id}'"),
    }
}

#[test]
fn a_random_write_is_rejected_exactly_when_it_makes_something_worse() {
    let (db, mut rng, mut next_id) = (Db::new(""), seeded_rng(), 0);
    for (table, rule, options, measure) in MEASURED {
        let (mut rejected, mut passed_dirty) = (0, 0);
        let gaps =
            format!("SELECT coalesce(k, '-') AS k, gap FROM ({measure}) m (k, gap) WHERE gap > 0");
        for _ in 0..rounds(3) {
            db.run(&format!("{DIRTY}; TRUNCATE t; DROP TABLE IF EXISTS u, was"));
            let fill: Vec<String> = (0..30).map(|_| random_write(&mut rng, &mut next_id)).collect();
            let fill = fill.iter().filter(|write| write.starts_with("INSERT"));
            db.run(&fill.map(|write| write.replace('@', "t") + ";").collect::<String>());
            db.run(&format!("CREATE TABLE u AS TABLE t; CREATE TABLE was AS {gaps}"));
            db.add_with(table, rule, &format!("{ALLOW}{options}"));
            for _ in 0..20 {
                // A row rule is judged after each statement.
                let length = if rule == "x >= 0" { 1 } else { rng.usize(1..=3) };
                let writes: String =
                    (0..length).map(|_| random_write(&mut rng, &mut next_id) + ";").collect();
                db.run(&format!("BEGIN; DELETE FROM was; INSERT INTO was {gaps}"));
                db.run(&writes.replace('@', "u"));
                let worse = format!(
                    "({gaps}) n LEFT JOIN was USING (k) WHERE n.gap > coalesce(was.gap, 0)"
                );
                let (is_worse, is_dirty) =
                    (db.count(&worse) > 0, db.count(&format!("({gaps}) n")) > 0);
                let outcome = db.attempt(&format!("{} COMMIT", writes.replace('@', "t")));
                db.run("ROLLBACK");
                assert_eq!(
                    outcome.is_err(),
                    is_worse,
                    "{rule}: {writes} on {:?}",
                    db.rows("TABLE t")
                );
                outcome.err().iter().for_each(|error| _ = error.code("23514"));
                rejected += u32::from(is_worse);
                passed_dirty += u32::from(is_dirty && !is_worse);
            }
        }
        assert!(rejected > 0 && passed_dirty > 0, "{rule}: {rejected}, {passed_dirty}");
    }
}

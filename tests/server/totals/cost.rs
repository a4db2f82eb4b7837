//! What a write to a large group reads and waits for, and what is kept.

use super::*;

/// Each condition holds of `FILL`, and would not after this amount.
const CONDITIONS: [(&str, &str); 9] = [
    ("count(*) <= 401 AND count(nullif(n, 2)) >= count(*)", "2"),
    ("sum(n) <= 401", "1.01"),
    ("sum(n::int) BETWEEN 0 AND 401", "2"),
    ("avg(n) <= 1", "1.01"),
    ("count(*) FILTER (WHERE n > 1) = 0 AND sum(n) FILTER (WHERE n < 2) > 0", "1.01"),
    ("bool_and(n < 2)", "2"),
    ("NOT bool_or(n = 2)", "2"),
    ("max(n) <= 1", "1.01"),
    ("max(n) - min(n) < 1", "0"),
];

#[test]
fn a_write_reads_a_few_rows_of_a_large_group() {
    let db = Db::new(&format!(
        "{TABLE}; {FILL}; CREATE INDEX ON t (k, n); CREATE INDEX ON t (n); ANALYZE t;
         CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)"
    ));
    for (condition, too_much) in CONDITIONS {
        for (on, rule, guard) in [
            ("t", format!("per_group(k, {condition})"), false),
            ("t", format!("whole_table({condition})"), false),
            (
                "t",
                format!(
                    "assertion(NOT EXISTS (SELECT FROM t GROUP BY k HAVING NOT ({condition})))"
                ),
                true,
            ),
            ("a", format!("(SELECT {condition} FROM t WHERE k = a.id)"), true),
        ] {
            println!("{rule}");
            db.add_with(on, &rule, &format!("name => 'c', guard => {guard}"));
            assert_cheap(&db, &entry(1));
            db.rejects(&entry(too_much));
            db.run(&format!("SELECT croft.drop_check('{on}', 'c')"));
            db.run("VACUUM t");
        }
    }
}

#[test]
fn validating_leaves_them_ready() {
    let db = Db::new(&format!("{TABLE}; {FILL}"));
    db.add_with("t", PER_GROUP.1, "name => 'c', not_valid => true");
    for _ in 0..2 {
        db.run("SELECT croft.validate_check('t', 'c')");
        assert_kept(&db);
        db.admin().run(&format!("{REPLICA}; {}", entry(-70)));
    }
}

#[test]
fn a_group_that_grows_large_gains_them() {
    let db = Db::new(TABLE);
    db.add("t", PER_GROUP.1);
    db.run(FILL);
    assert_recovers(&db, "growth");
}

#[test]
fn a_check_stored_by_0_1_0_gains_them() {
    use crate::upgrade::depot;
    let event = |id, size| format!("INSERT INTO depot.events VALUES ({id}, 5, {size})");
    for db in [depot::after_update(), depot::restored()] {
        db.run("INSERT INTO depot.events SELECT g, 5, 0 FROM generate_series(101, 500) g");
        db.run(&event(501, 1));
        let read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables WHERE relname = 'events_0'";
        let read = || db.value(read).parse::<u64>().unwrap();
        db.run("BEGIN");
        let before = read();
        db.run(&format!("{}; SELECT croft.check_now()", event(502, 1)));
        assert!(read() - before < FEW_ROWS);
        db.run("COMMIT");
        db.admin().run(&format!("{REPLICA}; {}", event(503, 90)));
        db.rejects(&event(504, 8)).by("bounded");
        db.run(&event(504, 7));
    }
}

#[test]
fn deposits_wait_for_nobody_and_nobody_fails_to_serialize() {
    let db = Db::new("");
    // Under a floor above 0, a first deposit could be too small.
    let guarded = ("a", "(SELECT sum(n) FROM t WHERE k = a.id) >= 0", GUARDED.2);
    for rule in [PER_GROUP, IMMEDIATE, WHOLE_TABLE, guarded, ASSERTION] {
        open_account(&db, TABLE, rule);
        db.run(&entry(1));
        let writers: Vec<Conn> = (0..3).map(|_| db.connect("owner")).collect();
        for (writer, amount) in writers.iter().zip([-1, 5, 5]) {
            writer.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
            let other = db.start(&entry(2));
            assert!(!other.blocked, "{rule:?}");
            other.finish().unwrap();
            let write = writer.start(&format!("{}; SELECT croft.check_now()", entry(amount)));
            assert!(!write.blocked, "{rule:?}");
            write.finish().unwrap();
        }
        writers.iter().for_each(|writer| drop(writer.run("COMMIT")));
        // Each sees what was committed after its snapshot.
        for (amount, passes) in [(-400, false), (-376, true)] {
            writers[0].run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
            db.run(&entry(-20));
            let outcome = writers[0].attempt(&format!("{}; COMMIT", entry(amount)));
            assert_eq!(outcome.err().map(|it| it.sqlstate), (!passes).then(|| "23514".into()));
            writers[0].run("ROLLBACK");
        }
        assert_eq!(db.value("SELECT sum(n) FROM t"), "0");
    }
}

#[test]
fn what_is_kept_does_not_grow_with_the_writes() {
    let db = account(PER_GROUP);
    db.run(&format!(
        "DO $$ BEGIN FOR i IN 1..500 LOOP {}; COMMIT; {}; COMMIT; END LOOP; END $$",
        entry(1),
        entry(-1)
    ));
    assert_eq!(entries_kept(&db), 2);
    let admin = db.admin();
    (0..20).for_each(|_| drop(admin.run(&format!("{REPLICA}; {}", entry(1)))));
    assert_eq!(entries_kept(&db), 3);
}

#[test]
fn groups_that_are_gone_leave_nothing() {
    let db = Db::new(TABLE);
    db.add("t", "per_group(k, count(*) <= 500)");
    for (removal, marks) in [("DELETE FROM t", 0), ("TRUNCATE t", 1)] {
        for k in 1..4 {
            db.run(&format!("INSERT INTO t (k) SELECT {k} FROM generate_series(1, 400)"));
            assert_eq!(db.admin().count("croft.totals WHERE name <> ''"), 1);
            db.run(removal);
            assert_eq!(entries_kept(&db), marks);
        }
    }
}

#[test]
fn a_dropped_check_leaves_nothing() {
    let db = Db::new("");
    for rule in [PER_GROUP, GUARDED] {
        for drop in
            ["SELECT croft.drop_check('$on', 'c')", "DROP TABLE $on", "DROP TABLE t CASCADE"]
        {
            open_account(&db, PARTITIONED, rule);
            db.admin().run(&format!("{REPLICA}; {}", entry(1)));
            db.run(&entry(1));
            db.run(&drop.replace("$on", rule.0));
            assert_eq!(entries_kept(&db), 0, "{drop} under {rule:?}");
            assert_eq!(db.count("pg_trigger WHERE tgname = 'croft_checks_totals'"), 0);
        }
    }
}

#[test]
fn nobody_can_read_them() {
    let db = account(PER_GROUP);
    assert_eq!(entries_kept(&db), 1);
    for sql in ["TABLE croft.totals", "DELETE FROM croft.totals"] {
        db.fails(sql).code("42501");
    }
    let everything = db.connect(&db.new_role("IN ROLE pg_read_all_data, pg_write_all_data"));
    assert_eq!(everything.count("croft.totals"), 0);
    everything.run("DELETE FROM croft.totals");
    assert_eq!(entries_kept(&db), 1);
}

#[test]
fn they_do_not_answer_for_rows_that_the_owner_may_no_longer_read() {
    let db = Db::new("");
    for withdrawal in [
        "REVOKE SELECT ON t FROM owner",
        "ALTER TABLE t OWNER TO stranger, ENABLE ROW LEVEL SECURITY; GRANT ALL ON t TO owner",
    ] {
        open_account(&db, TABLE, GUARDED);
        db.run("UPDATE a SET floor = 1 WHERE id = 1");
        db.admin().run(withdrawal);
        db.fails("UPDATE a SET floor = 2 WHERE id = 1").code("42501");
    }
}

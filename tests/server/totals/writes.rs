//! Every change is counted once, and only if it stays.

use super::*;

/// The totals are exact: they alone clear a withdrawal of everything, and clear no more.
#[track_caller]
fn assert_exact(db: &Db, after: &str) {
    assert_boundary(db, after);
    assert_cheap(db, &entry(db.value("SELECT -sum(n) FROM t WHERE k = 1")));
}

#[test]
fn savepoints_and_previews() {
    let db = Db::new("");
    for rule in RULES {
        open_account(&db, TABLE, rule);
        for amount in [-30, 50] {
            for script in [
                "BEGIN; $write; $now; ROLLBACK",
                "BEGIN; SAVEPOINT s; $write; $now; ROLLBACK TO s; COMMIT",
                "BEGIN; $write; SAVEPOINT s; $now; ROLLBACK TO s; COMMIT",
                "BEGIN; SAVEPOINT s; $write; $now; RELEASE s; $write; $now; COMMIT",
                "BEGIN; SET CONSTRAINTS ALL IMMEDIATE; $write; SAVEPOINT s; $write; ROLLBACK TO s; COMMIT",
                "SELECT croft.preview($$$write$$)",
                "BEGIN; $write; SELECT croft.preview($$$write$$); COMMIT",
                "BEGIN; $write; SELECT croft.validate_check('$on', 'c'); COMMIT",
            ] {
                let script = script.replace("$write", &entry(amount)).replace("$on", rule.0);
                db.run(&script.replace("$now", "SELECT croft.check_now()"));
                assert_exact(&db, &format!("{script} under {rule:?}"));
            }
        }
    }
}

#[test]
fn two_phase_commit() {
    let db = account(PER_GROUP);
    for (amount, end) in [(-70, "COMMIT"), (-70, "ROLLBACK"), (90, "COMMIT"), (90, "ROLLBACK")] {
        db.run(&format!("BEGIN; {}; PREPARE TRANSACTION '{}'", entry(amount), db.name));
        db.run(&entry(3));
        db.run(&format!("{end} PREPARED '{}'", db.name));
        assert_exact(&db, end);
    }
}

#[test]
fn every_kind_of_statement() {
    let db = Db::new("");
    for rule in [PER_GROUP, IMMEDIATE, GUARDED] {
        open_account(&db, PARTITIONED, rule);
        db.run(
            "CREATE TABLE loose (id int PRIMARY KEY); INSERT INTO loose VALUES (1), (2), (3);
             ALTER TABLE t ADD PRIMARY KEY (id), ADD ref int REFERENCES loose ON DELETE CASCADE;
             UPDATE t SET ref = id % 3 + 1, n = 3 WHERE id <= 30",
        );
        for write in [
            "UPDATE t SET id = -id, n = 2 WHERE id <= 9",
            "UPDATE t SET k = 2 WHERE id BETWEEN 40 AND 45",
            "INSERT INTO t VALUES (50, 1, 7), (-50, 1, 7) ON CONFLICT (id) DO UPDATE SET n = 9",
            "MERGE INTO t USING (VALUES (51), (52), (-53)) v (x) ON id = x WHEN MATCHED AND x = 51 THEN DELETE
             WHEN MATCHED THEN UPDATE SET id = -id, n = 5 WHEN NOT MATCHED THEN INSERT VALUES (x, 1, 4)",
            "MERGE INTO t USING (VALUES (54)) v (x) ON id = x WHEN MATCHED THEN UPDATE SET id = -id, n = 6",
            "WITH x AS (INSERT INTO t0 VALUES (-60, 1, 8)), y AS (INSERT INTO t VALUES (-61, 1, 8)),
                  z AS (DELETE FROM t WHERE id = 60) INSERT INTO t VALUES (-62, 1, -2)",
            "DELETE FROM loose WHERE id = 1",
            "WITH x AS (DELETE FROM loose WHERE id = 2) DELETE FROM t WHERE id = 61",
        ] {
            db.run(write);
            assert_exact(&db, &format!("{write} under {rule:?}"));
        }
        db.copy("COPY t (k, n) FROM STDIN", "1\t5\n1\t-2\n").unwrap();
        assert_exact(&db, "COPY");
    }
}

#[test]
fn a_trigger_that_withdraws_in_the_midst_of_a_deposit() {
    let db = Db::new(
        "CREATE FUNCTION fee() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN INSERT INTO public.t (k, n) VALUES (1, -1); RETURN NULL; END'",
    );
    for on in ["t FOR EACH ROW WHEN (NEW.n = 50)", "t_quarantine"] {
        open_account(&db, TABLE, IMMEDIATE);
        db.add_with("t", "n <> 13", "'quarantine'");
        db.run(&format!("CREATE TRIGGER fee AFTER INSERT ON {on} EXECUTE FUNCTION fee()"));
        db.admin().run(&format!("{REPLICA}; {}", entry(1)));
        db.run("INSERT INTO t (k, n) VALUES (1, 50), (1, 13)");
        assert_eq!(db.value("SELECT sum(n) FROM t"), "450");
        assert_recovers(&db, on);
    }
}

#[test]
fn a_quarantined_batch() {
    let db = Db::new("");
    for rule in [PER_GROUP, IMMEDIATE] {
        open_account(&db, TABLE, rule);
        db.add_with("t", "row_count(max => 1)", "'quarantine_batch'");
        db.run("INSERT INTO t (k, n) VALUES (1, 50), (1, -2)");
        assert_eq!(db.count("t"), 400);
        assert_exact(&db, "a quarantined batch");
    }
}

#[test]
fn nan_and_the_infinities() {
    let db = account(PER_GROUP);
    for value in ["NaN", "Infinity"] {
        db.run(&entry(value));
        db.run(&entry(-1000));
        db.rejects(&format!("DELETE FROM t WHERE n = '{value}'"));
        db.run(&format!("DELETE FROM t WHERE n IN ('{value}', -1000)"));
        assert_recovers(&db, value);
    }
    db.rejects(&entry("-Infinity"));
    db.add_with("t", "per_group(k, sum(n) <= 1000)", "name => 'c'");
    db.run(&entry("-Infinity"));
    db.rejects(&entry("NaN"));
    db.rejects(&entry("Infinity"));
}

#[test]
fn groups_of_nulls() {
    let db =
        Db::new(&format!("{TABLE}; INSERT INTO t (k) SELECT NULL FROM generate_series(1, 400)"));
    db.add("t", "per_group(k, sum(n) >= 5)");
    assert_cheap(&db, "INSERT INTO t (n) VALUES (NULL)");
    db.rejects("INSERT INTO t (n) VALUES (0)");
    db.run("INSERT INTO t (n) VALUES (5)");
    db.rejects("INSERT INTO t (n) VALUES (-0.01)");
    assert_cheap(&db, "DELETE FROM t WHERE ctid = (SELECT '(0,1)'::tid)");
    db.run("DELETE FROM t WHERE n = 5");
    db.rejects("INSERT INTO t (n) VALUES (4.99)");
    db.run("INSERT INTO t (n) VALUES (5)");
    db.add("t", "per_group(k, sum(n) IS NOT NULL)");
    db.rejects("UPDATE t SET n = NULL");
}

#[test]
fn a_deposit_that_is_under_way_while_the_totals_are_made() {
    let db = account(IMMEDIATE);
    let depositor = db.connect("owner");
    for end in ["COMMIT", "ROLLBACK"] {
        db.run(&entry(7));
        db.admin().run(&format!("{REPLICA}; {}", entry(-3)));
        depositor.run(&format!("BEGIN; {}", entry(90)));
        db.run(&entry(-1));
        depositor.run(end);
        assert_exact(&db, end);
    }
}

#[test]
fn keys_that_are_equal_and_spelt_differently() {
    let db = Db::new("");
    let long = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 200) g)";
    for (kind, one, other) in [
        ("numeric", "1.0", "1.000"),
        ("float8", "'0'", "'-0'"),
        ("interval", "'1 day'", "'24 hours'"),
        ("bpchar", "'a'", "'a  '"),
        ("jsonb", "'[1.0]'", "'[1]'"),
        ("text", "repeat('a', 5000)", "repeat('aa', 2500)"),
        ("text", long, long),
    ] {
        db.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (k {kind}, n int);
             INSERT INTO t SELECT {one}, 1 FROM generate_series(1, 300)"
        ));
        db.add("t", PER_GROUP.1);
        db.run(&format!("INSERT INTO t VALUES ({other}, -100)"));
        db.rejects(&format!("INSERT INTO t VALUES ({one}, -201)"));
        db.run(&format!("INSERT INTO t VALUES ({one}, -200)"));
        db.rejects(&format!("INSERT INTO t VALUES ({other}, -1)"));
    }
}

#[test]
fn a_connection_that_knew_of_no_totals_hears_of_new_ones() {
    for rule in RULES {
        let db = account(rule);
        let other = db.connect("owner");
        db.run("DELETE FROM t WHERE id > 2");
        other.run(&entry(-1));
        db.run(&format!("{FILL}; {}", entry(-1)));
        assert_kept(&db);
        other.run(&entry(-100));
        db.rejects(&entry(-301));
        db.run(&entry(-300));
    }
}

#[test]
fn totals_that_a_rollback_brings_back_are_counted_again() {
    for rule in RULES {
        let db = account(rule);
        db.run(&format!(
            "BEGIN; DELETE FROM t WHERE id > 2; SELECT croft.check_now();
             {}; SELECT croft.check_now(); ROLLBACK",
            entry(-1)
        ));
        db.run(&entry(-100));
        let other = db.connect("owner");
        other.rejects(&entry(-301));
        other.run(&entry(-300));
    }
}

//! Rows on their way to a partition are judged as they are stored there.

use croft_tests::*;

const TWICE: &str = "v int GENERATED ALWAYS AS (a * 2) STORED";

/// In each, `t` has a partition for `k = 1` that is laid out otherwise, and has `v` once `{}` is run.
fn trees() -> [String; 4] {
    let root =
        "CREATE TABLE t (junk int, k int, a int, ?) PARTITION BY LIST (k); ALTER TABLE t DROP junk";
    let leaf = "CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)";
    [
        format!("{root}; {leaf}; {{}}"),
        format!("{root}; {{}}; {leaf}"),
        "CREATE TABLE t (k int, a int, ?) PARTITION BY LIST (k); {};
         CREATE TABLE t1 (?, a int, k int); ALTER TABLE t ATTACH PARTITION t1 FOR VALUES IN (1)"
            .to_owned(),
        format!(
            "{root}; {leaf} PARTITION BY LIST (a); CREATE TABLE t2 PARTITION OF t1 DEFAULT; {{}}"
        ),
    ]
    .map(|tree| tree.replace('?', TWICE))
}

#[test]
fn a_generated_column_has_its_value_whatever_the_layout() {
    for tree in trees() {
        for (rule, options) in [
            ("v >= 0", ""),
            ("per_group(k, min(v) >= 0)", "deferred => false"),
            ("per_batch(min(v) >= 0)", ""),
        ] {
            let db = Db::new(&tree.replace("{}", &add_check("t", rule, options)));
            db.add("t", "not_null(v)");
            db.run("INSERT INTO t (k, a) VALUES (1, 3)");
            db.rejects("INSERT INTO t (k, a) VALUES (1, -3)").says(rule);
            db.rejects("MERGE INTO t USING (SELECT) s ON false WHEN NOT MATCHED THEN INSERT (k, a) VALUES (1, -3)");
            db.copy("COPY t (k, a) FROM STDIN", "1\t-3\n").unwrap_err().says(rule);
            assert_eq!(db.count("croft.checks WHERE problem IS NOT NULL"), 0);
        }
    }
}

#[test]
fn so_has_one_that_is_added_to_a_checked_table() {
    let db = Db::new(
        "CREATE TABLE t (k int, a int) PARTITION BY LIST (k); CREATE TABLE t1 (a int, k int);
         ALTER TABLE t ATTACH PARTITION t1 DEFAULT",
    );
    db.add("t", "coalesce((to_jsonb(t) ->> 'v')::int, 0) >= 0");
    db.run(&format!("ALTER TABLE t ADD {TWICE}"));
    db.rejects("INSERT INTO t (k, a) VALUES (1, -3)");
}

#[test]
fn a_generated_column_can_read_tableoid() {
    let db = Db::new("");
    for kind in ["STORED", "VIRTUAL"].into_iter().take(if db.major() >= 18 { 2 } else { 1 }) {
        let columns = format!("(a int, v oid GENERATED ALWAYS AS (tableoid) {kind})");
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t {columns}"));
        db.add_with("t", "v <> 0", "'quarantine'");
        db.add("t", "per_group(v, sum(a) = 0)");
        assert_eq!(db.run("INSERT INTO t (a) VALUES (1), (-1)").affected, 2);
        db.rejects("INSERT INTO t (a) VALUES (1)");
        if kind == "VIRTUAL" {
            db.run(&format!("CREATE TABLE p {columns} PARTITION BY LIST (a); CREATE TABLE p1 PARTITION OF p DEFAULT"));
            db.fails(&add_check("p", "v <> 0", "")).code("0A000").says("tableoid");
        }
    }
}

#[test]
fn a_row_between_two_partitions_still_counts() {
    let twin = "INSERT INTO t VALUES (NEW.id, 0)";
    for (rule, options, meanwhile) in [
        ("unique(id)", "", twin),
        ("per_group(id, count(*) = 1)", "deferred => false", twin),
        ("per_group(id, count(*) = 1)", "", &format!("{twin}; PERFORM croft.check_now()")),
        ("id IN (SELECT id FROM parent)", "guard => true, deferred => false", "DELETE FROM parent"),
    ] {
        let db = Db::new(&format!(
            "CREATE TABLE parent AS SELECT 1 id; CREATE TABLE place (k int PRIMARY KEY); INSERT INTO place VALUES (0), (5), (2);
             CREATE TABLE t (id int, k int) PARTITION BY LIST (k); CREATE TABLE t0 PARTITION OF t DEFAULT;
             CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1, 2);
             CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {meanwhile}; RETURN NEW; END$$;
             CREATE TRIGGER meddle BEFORE INSERT ON t1 FOR EACH ROW EXECUTE FUNCTION meddle()"
        ));
        let name = db.add_with("t", rule, options);
        db.rejects("UPDATE t SET k = 1").by(&name);
        db.run("ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES place ON UPDATE CASCADE");
        db.rejects("UPDATE place SET k = 1 WHERE k = 2").by(&name);
        db.rejects("UPDATE place SET k = k - 1 WHERE k > 0").by(&name);
        db.rejects(
            "WITH idle AS (UPDATE t SET id = id WHERE false) UPDATE place SET k = 1 WHERE k = 2",
        )
        .by(&name);
        db.run("UPDATE t SET k = 0");
    }
}

#[test]
fn an_update_whose_trigger_writes_is_still_judged_by_its_own_rows() {
    let db = Db::new(
        "CREATE TABLE t (id int, k int) PARTITION BY LIST (k); CREATE TABLE t0 PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (1, 0), (2, 0); CREATE TABLE history AS SELECT 99 id;
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
         AS $$BEGIN INSERT INTO history VALUES (NEW.id); RETURN NEW; END$$;
         CREATE TRIGGER note BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note()",
    );
    db.add_with(
        "history",
        "id IN (SELECT id FROM t)",
        "guard => true, deferred => false, allow_existing => true",
    );
    db.run("BEGIN; UPDATE t SET k = 1 WHERE id = 1");
    let other = db.connect("owner");
    let second = other.start("UPDATE t SET k = 1 WHERE id = 2");
    assert!(!second.blocked);
    second.finish().unwrap();
}

#[test]
fn a_cascade_that_moves_no_row_leaves_an_allowed_one_alone() {
    let db = Db::new(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);
         CREATE TABLE t (id int, author int, reviewer int REFERENCES users ON DELETE SET NULL) PARTITION BY RANGE (id);
         CREATE TABLE t1 PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 99, 1)",
    );
    db.add_with(
        "t",
        "author IN (SELECT id FROM users)",
        "guard => true, deferred => false, allow_existing => true",
    );
    db.run("DELETE FROM users");
    assert_eq!(db.count("t WHERE reviewer IS NULL"), 1);
}

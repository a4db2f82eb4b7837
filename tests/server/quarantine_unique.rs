//! A quarantining `unique`: the row that is there stays, or else the first.

use std::thread;

use croft_tests::*;

const PLAIN: &str = "CREATE TABLE t (id int PRIMARY KEY, k int)";
const NATIVE: &str = "CREATE TABLE t (id int PRIMARY KEY, k int UNIQUE)";
const PARTITIONED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, k int) PARTITION BY HASH (id);
    CREATE TABLE even PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE odd (k int, id int NOT NULL);
    ALTER TABLE t ATTACH PARTITION odd FOR VALUES WITH (MODULUS 2, REMAINDER 1)";

fn checked(table: &str) -> Db {
    let db = Db::new(table);
    db.add_with("t", "unique(k)", "'quarantine'");
    db
}

fn ids(db: &Db) -> [String; 2] {
    ["t", "t_quarantine"]
        .map(|from| db.rows(&format!("SELECT id FROM {from} ORDER BY 1")).join(" "))
}

#[test]
fn the_row_that_is_there_or_else_the_first_stays() {
    for table in [PLAIN, NATIVE, PARTITIONED] {
        let db = checked(table);
        db.quiet("INSERT INTO t VALUES (1, 1), (2, NULL)");
        db.notice("INSERT INTO t VALUES (3, 1), (5, 2), (4, 2), (6, NULL)").says("2 of 4 rows");
        db.copy("COPY t FROM STDIN", "7\t2\n8\t3\n9\t3\n").unwrap();
        assert_eq!(ids(&db), ["1 2 5 6 8", "3 4 7 9"]);
        db.fails("UPDATE t SET k = 1").code("23505");
        db.run("DELETE FROM t WHERE k = 2");
        assert_eq!(db.value("SELECT * FROM croft.replay('t')"), "1|3");
        assert_eq!(ids(&db), ["1 2 4 6 8", "3 7 9"]);
    }
}

#[test]
fn a_row_that_on_conflict_takes_is_no_duplicate() {
    for table in [PLAIN, NATIVE, PARTITIONED] {
        let db = checked(table);
        db.run("INSERT INTO t VALUES (1, 1)");
        for action in ["DO NOTHING", "(id) DO NOTHING", "(id) DO UPDATE SET k = excluded.k"] {
            db.quiet(&format!("INSERT INTO t VALUES (1, 1) ON CONFLICT {action}"));
        }
        db.notice("INSERT INTO t VALUES (2, 1) ON CONFLICT (id) DO UPDATE SET k = excluded.k");
        assert_eq!(ids(&db), ["1", "2"]);
    }
}

#[test]
fn only_a_row_that_stays_and_passes_the_filter_holds_its_key() {
    for table in [PLAIN, PARTITIONED] {
        let db = Db::new(&format!("{table}; CREATE INDEX ON t (k)"));
        db.add_with("t", "unique(k)", "'quarantine', filter => 'id > 2'");
        db.add_with("t", "id <> 3", "'quarantine'");
        db.run("INSERT INTO t SELECT id, 1 FROM unnest('{1, 3, 4, 2, 5}'::int[]) id");
        assert_eq!(ids(&db), ["1 2 4", "3 5"]);
    }
}

#[test]
fn a_replay_writes_over_a_row_unless_another_has_its_key() {
    for table in [PLAIN, NATIVE, PARTITIONED] {
        let db = checked(table);
        db.run(
            "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (4, 4);
             INSERT INTO t_quarantine (id, k) VALUES (1, 1), (2, 1), (3, 7), (4, 7), (5, 7)",
        );
        assert_eq!(db.value("SELECT * FROM croft.replay('t', upsert => true)"), "2|3");
        assert_eq!(ids(&db), ["1 2 3 4", "2 4 5"]);
        assert_eq!(db.count("t_quarantine WHERE croft_checks = '{unique_k}'"), 3);
        assert_eq!(db.count("croft.explain('t') WHERE waits_for LIKE '%that inserts'"), 1);
    }
}

#[test]
fn as_load_keeps_the_first() {
    let db =
        Db::new(&format!("{PLAIN}; INSERT INTO t VALUES (2, 1), (1, 1), (3, NULL), (4, NULL)"));
    db.add_with("t", "unique(k)", "'quarantine', as_load => true");
    assert_eq!(ids(&db), ["2 3 4", "1"]);
}

#[test]
fn a_loader_awaits_whoever_is_writing_its_key() {
    let db = checked(PLAIN);
    let other = db.connect("owner");
    for level in ISOLATION_LEVELS {
        for rival in ["INSERT INTO t VALUES (2, 1)", "UPDATE t SET k = 1"] {
            for (end, set_aside) in [("COMMIT", "3"), ("ROLLBACK", "")] {
                db.run("TRUNCATE t, t_quarantine; INSERT INTO t VALUES (1, 0)");
                db.run(&format!("BEGIN; {rival}"));
                let load =
                    format!("BEGIN ISOLATION LEVEL {level}; INSERT INTO t VALUES (3, 1); COMMIT");
                let waiting = other.start(&load);
                assert!(waiting.blocked);
                db.run(end);
                waiting.finish().unwrap();
                assert_eq!(ids(&db)[1], set_aside);
            }
        }
    }
}

#[test]
fn loaders_with_keys_in_opposite_orders_do_not_deadlock() {
    let db = checked(PLAIN);
    let other = db.connect("owner");
    db.run("BEGIN; INSERT INTO t VALUES (1, 1)");
    let waiting = other.start("INSERT INTO t VALUES (3, 2), (4, 1)");
    assert!(waiting.blocked);
    db.run("INSERT INTO t VALUES (2, 2); COMMIT");
    waiting.finish().unwrap();
    assert_eq!(ids(&db), ["1 2", "3 4"]);
}

#[test]
fn concurrent_loaders_lose_no_row_and_never_fail() {
    let mut rng = seeded_rng();
    for table in [PLAIN, PARTITIONED] {
        let (db, loads) = (checked(table), rounds(8));
        thread::scope(|scope| {
            for loader in 0..4 {
                let (conn, mut rng) = (db.connect("owner"), rng.fork());
                scope.spawn(move || {
                    for load in 0..loads {
                        let mut keys: Vec<usize> = (load * 200..(load + 1) * 200).collect();
                        rng.shuffle(&mut keys);
                        conn.run(&format!(
                            "BEGIN ISOLATION LEVEL {};
                             INSERT INTO t SELECT k * 4 + {loader}, k FROM unnest(ARRAY{keys:?}) k; COMMIT",
                            pick(&mut rng, &ISOLATION_LEVELS)
                        ));
                    }
                });
            }
        });
        let keys = loads * 200;
        let counts =
            |of, from| db.value(&format!("SELECT count(*), count(DISTINCT {of}) FROM {from}"));
        assert_eq!(counts("k", "t"), format!("{keys}|{keys}"));
        let all = "(SELECT id FROM t UNION ALL SELECT id FROM t_quarantine) offered";
        assert_eq!(counts("id", all), format!("{0}|{0}", keys * 4));
    }
}

#[test]
fn on_conflict_may_name_a_generated_column() {
    let db = checked(
        "CREATE TABLE t (id int, k int, note text, code text GENERATED ALWAYS AS ('c' || (100 / id)::text) STORED UNIQUE)",
    );
    db.add_with("t", "id <> 0", "'quarantine'");
    let upsert = |rows| {
        format!("INSERT INTO t VALUES {rows} ON CONFLICT (code) DO UPDATE SET note = excluded.note")
    };
    db.run("INSERT INTO t VALUES (1, 1, 'old')");
    db.quiet(&upsert("(1, 1, 'new')"));
    db.notice(&upsert("(2, 1, 'repeated'), (0, 1, 'raises')")).says("2 of 2 rows");
    assert_eq!(db.rows("SELECT * FROM t"), ["1|1|new|c100"]);
    assert_eq!(ids(&db), ["1", "0 2"]);
}

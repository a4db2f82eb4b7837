//! Random writes to large groups, compared with a recomputation.

use std::thread;

use super::*;

const GROUPS: &str = "INSERT INTO t (k, n) SELECT nullif(g % 3, 0), (g % 100 = 0)::int FROM generate_series(1, 900) g;
    CREATE INDEX ON t (id)";
const CONDITIONS: [&str; 5] = [
    "sum(n) >= 0",
    "sum(n) BETWEEN -5 AND 15",
    "count(*) FILTER (WHERE n < 0) <= 3",
    "avg(n) < 0.04 AND count(n) >= 297",
    "bool_or(n > 0) AND bool_and(n > -6) AND max(n) < 8",
];
const WRITES: [&str; 6] = [
    "INSERT INTO t (k, n) VALUES ($k, $n)",
    "INSERT INTO t (k, n) VALUES ($k, $n), (1, -$n)",
    "UPDATE t SET n = $n WHERE id = $id",
    "UPDATE t SET k = $k, id = -id WHERE id = $id",
    "DELETE FROM t WHERE id = $id",
    "DELETE FROM t WHERE id = (SELECT max(id) FROM t WHERE n = $n)",
];

fn write(rng: &mut Rng) -> String {
    let amount = if rng.u8(..12) == 0 { "NULL::int".to_owned() } else { rng.i8(-7..9).to_string() };
    pick(rng, &WRITES)
        .replace("$k", pick(rng, &["1", "2", "NULL"]))
        .replace("$n", &format!("({amount})"))
        .replace("$id", &rng.u32(1..930).to_string())
}

#[test]
fn each_verdict_is_that_of_the_rows() {
    let (db, mut rng) = (Db::new(""), seeded_rng());
    let (admin, mut verdicts) = (db.admin(), [0; 2]);
    for (condition, form) in CONDITIONS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        db.run(&format!("DROP TABLE IF EXISTS t; {PARTITIONED}; {GROUPS}"));
        let failing = format!("SELECT FROM t GROUP BY k HAVING NOT ({condition})");
        match form {
            0 => db.add("t", &format!("per_group(k, {condition})")),
            _ => db.add_with("t", &format!("assertion(NOT EXISTS ({failing}))"), "guard => true"),
        };
        assert_eq!(db.admin().count("croft.totals"), 3, "{condition}");
        for _ in 0..rounds(60) {
            let mut script = String::from("BEGIN");
            for _ in 0..rng.u8(1..4) {
                let step = pick(&mut rng, &["$", "$", "$", "SAVEPOINT s; $; ROLLBACK TO s"]);
                script += &format!("; {}", step.replace('$', &write(&mut rng)));
            }
            let is_unseen = rng.u8(..10) == 0;
            admin.run(
                &script.replace(
                    "BEGIN",
                    &format!("BEGIN; {}", if is_unseen { REPLICA } else { ORIGIN }),
                ),
            );
            let holds = admin.count(&format!("({failing}) failing")) == 0;
            let end = admin.attempt(if is_unseen && !holds { "ROLLBACK" } else { "COMMIT" });
            if !is_unseen {
                let code = end.err().map(|error| error.sqlstate);
                assert_eq!(code, (!holds).then(|| "23514".into()), "{script} under {condition}");
                verdicts[usize::from(holds)] += 1;
            }
        }
    }
    assert!(verdicts.iter().all(|count| *count > 30), "{verdicts:?}");
}

/// Accounts belong to owners, and each table has bounds.
const OWNERS: &str = "CREATE TABLE a (id bigint PRIMARY KEY, owner int, floor int);
    INSERT INTO a VALUES (1, 1, 0), (2, 1, -3), (3, 2, -3);
    CREATE TABLE loose (id int PRIMARY KEY, cap int); INSERT INTO loose VALUES (1, 12), (2, 12)";
const VIOLATIONS: [&str; 8] = [
    "SELECT FROM a WHERE coalesce((SELECT sum(n) FROM t WHERE k = a.id), 0) < floor",
    "SELECT FROM a JOIN (SELECT k, sum(n) FROM t GROUP BY k) s ON k = a.id WHERE sum < floor",
    "SELECT FROM a LEFT JOIN (SELECT k, sum(n) FROM t GROUP BY k) s ON k = a.id WHERE coalesce(sum, 0) < floor",
    "SELECT FROM loose JOIN a ON owner = loose.id WHERE (SELECT sum(n) FROM t WHERE k = a.id) > cap",
    "SELECT FROM loose WHERE cap < (SELECT sum((SELECT sum(n) FROM t WHERE k = a.id)) FROM a WHERE owner = loose.id)",
    "SELECT FROM a WHERE (SELECT sum(n) FROM t WHERE k = a.id) > (SELECT sum(n) FROM t) - floor",
    "SELECT FROM t GROUP BY k::text, n IS NULL HAVING sum(n) < (SELECT min(floor) FROM a)",
    "SELECT FROM t WHERE n <> 2 GROUP BY k HAVING sum(n) < (SELECT floor FROM a WHERE a.id = k)",
];
const OTHER_WRITES: [&str; 5] = [
    "UPDATE a SET floor = $n - 4 WHERE id = $k",
    "UPDATE a SET owner = 3 - owner WHERE id = $k",
    "DELETE FROM a WHERE id = $k",
    "INSERT INTO a VALUES ($k, 1, $n - 4) ON CONFLICT DO NOTHING",
    "UPDATE loose SET cap = $n + 8 WHERE id = $k",
];

#[test]
fn each_verdict_across_tables_is_that_of_the_rows() {
    let (db, mut rng) = (Db::new(""), seeded_rng());
    for failing in VIOLATIONS {
        db.run(&format!("DROP TABLE IF EXISTS t, a, loose CASCADE; {TABLE}; {GROUPS}; {OWNERS}"));
        db.add_with("t", &format!("assertion(NOT EXISTS ({failing}))"), "guard => true");
        assert!(entries_kept(&db) > 0, "{failing}");
        for _ in 0..rounds(70) {
            let other = pick(&mut rng, &OTHER_WRITES)
                .replace("$k", &rng.u8(1..4).to_string())
                .replace("$n", &rng.u8(..10).to_string());
            let mut writes = [write(&mut rng), write(&mut rng), other];
            rng.shuffle(&mut writes);
            let script = writes[..rng.usize(1..=3)].join("; ");
            db.run(&format!("BEGIN; {script}"));
            let holds = db.count(&format!("({failing}) failing")) == 0;
            let code = db.attempt("COMMIT").err().map(|error| error.sqlstate);
            assert_eq!(code, (!holds).then(|| "23514".into()), "{script} under {failing}");
        }
    }
}

/// Its amounts keep the balance near 0, so that each stale total would soon show.
fn race(conn: &Conn, mut rng: Rng) {
    for _ in 0..60 {
        let write = match rng.u8(..12) {
            0 => format!("{REPLICA}; {}", entry(1)),
            1 => "DELETE FROM t WHERE id = (SELECT max(id) FROM t WHERE n <> 0)".to_owned(),
            _ => entry(rng.i8(-9..7)),
        };
        let level = pick(&mut rng, &["READ COMMITTED", "REPEATABLE READ"]);
        let end = pick(&mut rng, &["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"]);
        let script =
            format!("BEGIN ISOLATION LEVEL {level}; {write}; SELECT croft.check_now(); {end}");
        if let Err(error) = conn.attempt(&script) {
            let conflict = if write.starts_with("DELETE") { "40001" } else { "23514" };
            error.code_in(&["23514", conflict, "57P01", "57P02", "08006"]);
        }
        match conn.attempt("ROLLBACK; SELECT sum(n) >= 0 FROM t") {
            Ok(reply) => assert_eq!(reply.rows[0][0].as_deref(), Some("t"), "overdrawn"),
            Err(error) => return drop(error.code_in(&["57P01", "57P02", "08006"]).text()),
        }
    }
}

#[test]
fn racing_writers_and_crashes_never_overdraw() {
    let (cluster, mut rng) = (Cluster::private(""), seeded_rng());
    let mut db = cluster.db("");
    for rule in [PER_GROUP, GUARDED] {
        open_account(&db, TABLE, rule);
        db.run(&entry(-400));
        for round in 0..rounds(4) {
            let (writers, start): (Vec<Conn>, _) =
                ((0..4).map(|_| db.admin()).collect(), db.count("t"));
            thread::scope(|scope| {
                for conn in &writers {
                    let rng = rng.fork();
                    scope.spawn(move || race(conn, rng));
                }
                if round % 2 == 1 {
                    wait_until("the writers get on", || db.count("t") > start + 20);
                    cluster.stop("immediate");
                    cluster.start();
                }
            });
            db.reconnect();
            assert_eq!(db.value("SELECT sum(n) >= 0 FROM t"), "t");
            db.run(&entry(2));
            assert_recovers(&db, "a race");
        }
    }
}

//! Random writes of every kind, DDL and savepoints, from two connections in turn. Plain SQL must
//! find no blocking check broken after a commit, and must find one broken behind each rejection.

use croft_tests::*;

/// A rule, its options, and a query for what breaks it. `$t`, `$a`, `$g` and `$r` are current names.
#[rustfmt::skip]
const CHECKS: &[(&str, &str, &str)] = &[
    ("$a <> 13", "", "SELECT FROM $t WHERE $a = 13"),
    ("$a <> 17", "on_failure => 'quarantine'", "SELECT FROM $t WHERE $a = 17"),
    ("not_null($a)", "filter => 'p < 2'", "SELECT FROM $t WHERE p < 2 AND $a IS NULL"),
    ("unique($a)", "", "SELECT FROM $t GROUP BY $a HAVING count($a) > 1"),
    ("unique($a, $g)", "deferred => true", "SELECT FROM $t WHERE $g IS NOT NULL GROUP BY $a, $g HAVING count($a) > 1"),
    ("min_rows(3)", "", "SELECT FROM $t HAVING count(*) < 3"),
    ("per_group($g, sum($a) < 60)", "", "SELECT FROM $t GROUP BY $g HAVING sum($a) >= 60"),
    ("per_group($g, min(p) < 3)", "", "SELECT FROM $t GROUP BY $g HAVING min(p) >= 3"),
    ("whole_table(avg($a) < 22)", "", "SELECT FROM $t HAVING avg($a) >= 22"),
    ("$g IN (SELECT k FROM $r)", "guard => true",
     "SELECT FROM $t WHERE $g IS NOT NULL AND NOT EXISTS (SELECT FROM $r WHERE k = $g)"),
    ("NOT EXISTS (SELECT FROM $r WHERE k > $a + 3)", "guard => true, deferred => false",
     "SELECT FROM $t, $r WHERE k > $a + 3"),
    ("assertion(NOT EXISTS (SELECT FROM $t x JOIN $r y ON y.k = x.$g WHERE x.$a > 20 + y.k))", "",
     "SELECT FROM $t, $r WHERE k = $g AND $a > 20 + k"),
    ("$a <> 9", "on_failure => 'quarantine', quarantine_updates => true", "SELECT FROM $t WHERE $a = 9"),
];

/// `$w` is the table or one of its partitions, and `$row` a new row that fits there.
const WRITES: &[&str] = &[
    "INSERT INTO $w (id, p, $a, $g) VALUES ($row), ($row)",
    "INSERT INTO $w (id, p, $a, $g) VALUES ($row)",
    "COPY $w (id, p, $a, $g) FROM STDIN (FORMAT csv, NULL 'NULL') -- $row",
    "INSERT INTO $w (id, p, $a, $g) SELECT $id, p, $a + 1, $g FROM $w ORDER BY id LIMIT 1",
    "INSERT INTO $w (id, p, $a, $g) (SELECT id, p, $n, $g FROM $w WHERE $some UNION ALL SELECT $row)
     ON CONFLICT (id, p) DO UPDATE SET $a = excluded.$a + 1",
    "UPDATE $w SET $a = $a + 1 WHERE $some",
    "UPDATE $w SET $g = $k WHERE $some",
    "UPDATE $t SET p = (p + 1) % 4, $a = $a + 1 WHERE $some",
    "DELETE FROM $w WHERE $some",
    "TRUNCATE $w",
    "MERGE INTO $t t USING (SELECT id FROM $t WHERE $some UNION SELECT 0) s ON t.id = s.id
     WHEN MATCHED AND t.id % 2 = 0 THEN UPDATE SET $a = $a + 2 WHEN MATCHED THEN DELETE
     WHEN NOT MATCHED THEN INSERT (id, p, $a, $g) VALUES ($row)",
    "MERGE INTO $t USING (SELECT) s ON $some WHEN MATCHED THEN UPDATE SET p = (p + 1) % 4, $a = $a + 1, $g = $k",
    "WITH gone AS (DELETE FROM $w WHERE $some) INSERT INTO $t (id, p, $a, $g) VALUES ($row)",
    "WITH gone AS (DELETE FROM $r WHERE k = $k RETURNING k) UPDATE $t SET $g = 0 WHERE $g IN (TABLE gone)",
    "CREATE VIEW v AS SELECT id, $a AS x FROM $t; UPDATE v SET x = x + 3 WHERE $some; DROP VIEW v",
    "DELETE FROM above WHERE p = $p; INSERT INTO above SELECT generate_series(0, 3) ON CONFLICT DO NOTHING",
    "WITH touched AS (UPDATE $t SET $a = $a WHERE p <> $p AND $some) DELETE FROM above WHERE p = $p;
     INSERT INTO above SELECT generate_series(0, 3) ON CONFLICT DO NOTHING",
    "INSERT INTO relay VALUES ($$INSERT INTO $w (id, p, $a, $g) VALUES ($row)$$)",
    "DO $$BEGIN UPDATE $w SET $a = $n WHERE $some; RAISE 'undo'; EXCEPTION WHEN raise_exception THEN END$$",
    "INSERT INTO $r VALUES ($k), ($k)",
    "DELETE FROM $r WHERE k = $k",
    "UPDATE $r SET k = k + 1 WHERE k = $k",
];

const DDL: &[&str] = &[
    "ALTER TABLE $t RENAME TO t$id",
    "ALTER TABLE $r RENAME TO r$id",
    "ALTER TABLE $t RENAME $a TO a$id",
    "ALTER TABLE $t RENAME $g TO g$id",
    "ALTER TABLE $t ALTER $a TYPE $type USING $a + 1",
    "ALTER TABLE $t ALTER $g TYPE $type",
    "ALTER TABLE $r ALTER k TYPE $type USING nullif(k, $k)",
    "ALTER TABLE $t ADD extra$id float8 DEFAULT random()",
    "CREATE INDEX ON $t ($g)",
];

/// Each replaces the partition `$w`, so that every row still has a place.
const PARTITION_DDL: &[&str] = &[
    "DROP TABLE $w; CREATE TABLE $w PARTITION OF $t FOR VALUES IN ($p)",
    "DROP TABLE $w; CREATE TABLE $w PARTITION OF $t FOR VALUES IN ($p) PARTITION BY HASH (id);
     CREATE TABLE $w_all PARTITION OF $w FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
    "ALTER TABLE $t DETACH PARTITION $w; UPDATE $w SET $a = $a + 1; ALTER TABLE $t ATTACH PARTITION $w FOR VALUES IN ($p)",
    "CREATE TABLE new (junk int, LIKE $t); ALTER TABLE new DROP junk; INSERT INTO new (id, p, $a, $g) VALUES ($row);
     DROP TABLE $w; ALTER TABLE $t ATTACH PARTITION new FOR VALUES IN ($p); ALTER TABLE new RENAME TO $w",
];

/// One table's life.
struct Life {
    rng: Rng,
    partitioned: bool,
    /// A query for the current `$t`, `$r`, `$a` and `$g`.
    names: String,
    checks: Vec<&'static str>,
    last_id: u32,
    story: String,
}

impl Life {
    fn begin(db: &Db, mut rng: Rng) -> Self {
        let partitioned = rng.u8(..3) > 0;
        db.run(&format!(
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public;
             CREATE TABLE above (p int PRIMARY KEY); INSERT INTO above SELECT generate_series(0, 3);
             CREATE TABLE r AS SELECT generate_series(0, 3) AS k;
             CREATE TABLE relay (statement text);
             CREATE FUNCTION relay() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN EXECUTE NEW.statement; RETURN NULL; END';
             CREATE TRIGGER relay AFTER INSERT ON relay FOR EACH ROW EXECUTE FUNCTION relay();
             CREATE TABLE t (id int, p int REFERENCES above ON DELETE CASCADE, a int, g int, PRIMARY KEY (id, p)) {}",
            if partitioned { "PARTITION BY LIST (p)" } else { "" }
        ));
        for p in (0..4).filter(|_| partitioned) {
            db.run(&format!("CREATE TABLE part{p} PARTITION OF t FOR VALUES IN ({p})"));
        }
        db.run("INSERT INTO t SELECT n, n % 4, n, n % 3 FROM generate_series(1, 8) n");
        let names = db.value(
            "SELECT format('SELECT %1$s::regclass, %2$s::regclass, string_agg(attname, ''|'' ORDER BY attnum)
                            FROM pg_attribute WHERE attrelid = %1$s AND attnum IN (3, 4)',
                           't'::regclass::oid, 'r'::regclass::oid)",
        );
        let mut life = Self {
            rng,
            partitioned,
            names,
            checks: Vec::new(),
            last_id: 8,
            story: format!("-- partitioned: {partitioned}\n"),
        };
        for _ in 0..life.rng.u8(2..6) {
            let (rule, options, breaches) = pick(&mut life.rng, CHECKS);
            let add = life.named(db, &add_check("t", rule, options));
            life.step(db, &add).unwrap();
            life.checks.push(breaches);
        }
        life
    }

    fn named(&self, conn: &Conn, sql: &str) -> String {
        let names = conn.value(&self.names);
        let pairs = ["$t", "$r", "$a", "$g"].into_iter().zip(names.split('|'));
        pairs.fold(sql.to_owned(), |sql, (mark, name)| sql.replace(mark, name))
    }

    fn draw(&mut self, conn: &Conn) -> String {
        let rng = &mut self.rng;
        let (template, on_partition) = match rng.u8(..10) {
            0 => (pick(rng, DDL), false),
            1 if self.partitioned => (pick(rng, PARTITION_DDL), true),
            _ => (pick(rng, WRITES), self.partitioned && rng.bool()),
        };
        let p = rng.u8(..4);
        let mut sql = template
            .replace("$row", "$id, $p, $n, $k")
            .replace("$w", if on_partition { "part$p" } else { "$t" })
            .replace("$p", &p.to_string())
            .replace("$type", pick(rng, &["int", "bigint", "numeric"]))
            .replace("$some", &format!("id % 4 = {}", rng.u8(..4)));
        while ["$id", "$n", "$k"].iter().any(|mark| sql.contains(mark)) {
            self.last_id += 1;
            let number =
                if rng.u8(..12) == 0 { "NULL::int".to_owned() } else { rng.u8(..30).to_string() };
            sql = sql
                .replacen("$id", &self.last_id.to_string(), 1)
                .replacen("$n", &number, 1)
                .replacen("$k", &rng.u8(..5).to_string(), 1);
        }
        self.named(conn, &sql)
    }

    fn step(&mut self, conn: &Conn, sql: &str) -> Outcome {
        self.story += &format!("{sql};\n");
        let outcome = match sql.split_once(" -- ") {
            Some((copy, row)) => conn.copy(copy, row.replace(' ', "").replace("::int", "")),
            None => conn.attempt(sql),
        };
        if let Err(error) = &outcome {
            assert!(
                error.message.starts_with("CHECK_FAILED on "),
                "{error:?}after\n{}",
                self.story
            );
            self.story += &format!("-- {}\n", error.message);
        }
        outcome
    }

    fn is_broken(&self, conn: &Conn) -> bool {
        let any = format!("SELECT EXISTS ({})", self.checks.join(") OR EXISTS ("));
        conn.value(&self.named(conn, &any)) == "t"
    }

    /// Runs a write in a savepoint. If it is rejected, runs it with the checks off to see why.
    fn write(&mut self, conn: &Conn, sql: &str) -> bool {
        self.step(conn, "SAVEPOINT write").unwrap();
        let passed = self.step(conn, sql).is_ok();
        if !passed {
            self.step(conn, "ROLLBACK TO write").unwrap();
            // A compound step may be rejected for a state midway, and an undone one leaves no evidence.
            if !sql.starts_with("DO") && !sql.contains("PARTITION") {
                self.step(conn, &self.named(conn, "SELECT croft.disable_check('$t')")).unwrap();
                self.step(conn, sql).unwrap();
                assert!(self.is_broken(conn), "a needless rejection in\n{}", self.story);
                self.step(conn, "ROLLBACK TO write").unwrap();
            }
        }
        self.step(conn, "RELEASE write").unwrap();
        passed
    }

    /// Returns how many of its writes were rejected, and whether it committed.
    fn transaction(&mut self, conn: &Conn) -> (u32, bool) {
        let level = pick(&mut self.rng, &ISOLATION_LEVELS);
        self.step(conn, &format!("BEGIN ISOLATION LEVEL {level}; SAVEPOINT s")).unwrap();
        let mut rejected = 0;
        for _ in 0..self.rng.u8(1..7) {
            let sql = match self.rng.u8(..12) {
                0 | 1 => {
                    let control = pick(
                        &mut self.rng,
                        &["SAVEPOINT s", "ROLLBACK TO s", "RELEASE s; SAVEPOINT s"],
                    );
                    self.step(conn, control).unwrap();
                    continue;
                }
                2 => "SELECT croft.check_now()".to_owned(),
                _ => self.draw(conn),
            };
            rejected += u32::from(!self.write(conn, &sql));
        }
        let broken = self.is_broken(conn);
        let committed = if self.rng.u8(..5) == 0 {
            let prepared = self.step(conn, "PREPARE TRANSACTION 'random_life'");
            prepared.and_then(|_| self.step(conn, "COMMIT PREPARED 'random_life'")).is_ok()
        } else {
            self.step(conn, "COMMIT").is_ok()
        };
        assert_eq!(committed, !broken, "the wrong verdict at the end of\n{}", self.story);
        assert!(!self.is_broken(conn), "a check is broken after\n{}", self.story);
        (rejected, committed)
    }
}

#[test]
fn no_commit_breaks_a_check_and_no_rejection_is_needless() {
    let db = Db::new("");
    let other = db.connect("owner");
    let mut rng = seeded_rng();
    let (mut rejected_writes, mut commits, mut rejected_commits) = (0, 0, 0);
    for _ in 0..rounds(20) {
        let mut life = Life::begin(&db, rng.fork());
        for _ in 0..15 {
            let conn = if rng.bool() { &*db } else { &other };
            life.story += &format!("-- backend {}\n", conn.pid);
            let (rejected, committed) = life.transaction(conn);
            rejected_writes += rejected;
            commits += u32::from(committed);
            rejected_commits += u32::from(!committed);
        }
        assert_eq!(
            db.count("croft.checks WHERE NOT enforced OR problem IS NOT NULL"),
            0,
            "after\n{}",
            life.story
        );
    }
    assert!(
        rejected_writes.min(commits).min(rejected_commits) >= 10,
        "too one-sided: {rejected_writes}, {commits}, {rejected_commits}"
    );
}

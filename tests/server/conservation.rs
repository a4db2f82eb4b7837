//! Rows written plus rows quarantined equal rows offered, value for value, whatever happens.
//!
//! Every row is first put in `offered`, an unchecked twin of `t`, and plain SQL over that twin says
//! where it must end up.

use std::io::Read;

use croft_tests::*;

/// A rule, and the plain condition under which a row fails it.
const ROW_RULES: [(&str, &str); 9] = [
    ("n >= 0", "n < 0"),
    ("not_null(n, amount)", "n IS NULL OR amount IS NULL"),
    ("x < 'Infinity'", "x >= 'Infinity'"),
    ("twice < 16", "n >= 8"),
    ("id % 7 <> 0", "id % 7 = 0"),
    ("length(note) < 5000", "length(note) >= 5000"),
    ("json_typeof(doc) <> 'array'", "json_typeof(doc) = 'array'"),
    ("cardinality(list) < 4", "cardinality(list) >= 4"),
    ("12 / n <> 4", "n IN (0, 3)"),
];

const LARGE: &str = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 700) i)";

/// The values of `k, n, x, amount, doc, list, raw, note`.
#[rustfmt::skip]
const VALUES: [&[&str]; 8] = [
    &["0", "1", "2", "3", "4", "5", "6", "7", "8", "NULL"],
    &["-1", "0", "1", "2", "3", "4", "5", "6", "9", "NULL"],
    &["'NaN'", "'-0'", "'-Infinity'", "0.1", "'5e-324'", "0.30000000000000004", "NULL"],
    &["1.0", "1.00", "'NaN'", "123456789012345678901234567890.000000000001", "-7", "NULL"],
    &[r#"'{"b":  1, "a": 1e2, "a": 2}'"#, "' null '", "'[1,\n2.50]'", r#"'"\u00e9"'"#, "NULL"],
    &["'{}'", "'{1,NULL}'", "'[-2:-1]={1,2}'", "'{{1,2},{3,4}}'", "NULL"],
    &[r"'\x'", r"'\x00ff5c0a'", r"decode(repeat('00ff', 30000), 'hex')", "NULL"],
    &["''", "'NULL'", r"'\N'", "'a\tb\n\"c\", é😀'", "'\\.'", "repeat('é', 40000)", LARGE, "NULL"],
];

struct World {
    db: Db,
    rng: Rng,
    /// Each row check's name, and the condition under which a row fails it.
    rules: Vec<(String, &'static str)>,
    deduplicates: bool,
    largest_batch: Option<u64>,
    next_id: usize,
    /// Columns added later, which come and go.
    extras: Vec<String>,
}

impl World {
    fn new(mut rng: Rng, partitioned: bool) -> Self {
        let columns =
            "k int, n int, x float8, amount numeric, doc json, list int[], raw bytea, note text,
                       twice int GENERATED ALWAYS AS (n * 2) STORED";
        let db = Db::new(&format!(
            "CREATE TABLE offered (id bigint, {columns});
             CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY, {columns}) {}",
            if partitioned {
                "PARTITION BY LIST (k);
                 CREATE TABLE low PARTITION OF t FOR VALUES IN (0, 1, 2);
                 CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY HASH (id);
                 CREATE TABLE even PARTITION OF rest FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                 CREATE TABLE odd PARTITION OF rest FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
            } else {
                ""
            }
        ));
        let mut rules = ROW_RULES;
        rng.shuffle(&mut rules);
        let add = |rule| db.add_with("t", rule, "'quarantine', quarantine_updates => true");
        let rules = rules[..rng.usize(1..4)].iter();
        let rules = rules.map(|&(rule, fails)| (add(rule), fails)).collect();
        let deduplicates = rng.bool();
        if deduplicates {
            db.add_with("t", "batch_unique(k)", "'quarantine'");
        }
        let largest_batch = rng.bool().then_some(6);
        if let Some(max) = largest_batch {
            let rule = format!("row_count(max => {max})");
            db.add_with("t", &rule, "on_failure => 'quarantine_batch'");
        }
        Self { db, rng, rules, deduplicates, largest_batch, next_id: 1, extras: Vec::new() }
    }

    /// The columns that a writer supplies, but for `id`.
    fn columns(&self) -> String {
        let extras: String = self.extras.iter().map(|c| format!(", {c}")).collect();
        format!("k, n, x, amount, doc, list, raw, note{extras}")
    }

    fn fails(&self) -> String {
        let each = self.rules.iter().map(|rule| format!("({})", rule.1));
        format!("({}) IS TRUE", each.collect::<Vec<_>>().join(" OR "))
    }

    /// Adds random rows to `offered`, and returns the first one's id.
    fn draw(&mut self, count: usize) -> usize {
        let first = self.next_id;
        self.next_id += count + 1;
        let mut inserts = String::new();
        for id in first..first + count {
            let mut row = VALUES.map(|v| pick(&mut self.rng, v).to_owned()).to_vec();
            row.extend(self.extras.iter().map(|_| self.rng.u8(..).to_string()));
            inserts += &format!(
                "INSERT INTO offered (id, {}) VALUES ({id}, {});",
                self.columns(),
                row.join(", ")
            );
        }
        self.db.run(&inserts);
        first
    }

    fn copy_data(&self, first: usize, format: &str) -> Vec<u8> {
        let sql = format!(
            "COPY (SELECT id, {} FROM offered WHERE id >= {first} ORDER BY id) TO STDOUT (FORMAT {format})",
            self.columns()
        );
        let mut data = Vec::new();
        let mut client = self.db.client();
        let mut reader = client.copy_out(&sql).unwrap();
        reader.read_to_end(&mut data).unwrap();
        data
    }

    /// Offers one batch by a random kind of statement, and checks where each row went.
    fn load(&mut self) {
        let count = pick(&mut self.rng, &[0, 1, 2, 5, 12, 30]);
        let first = self.draw(count);
        let columns = self.columns();
        let batch = format!("FROM offered WHERE id >= {first} ORDER BY id");
        let insert = format!(
            "INSERT INTO t (id, {columns}) OVERRIDING SYSTEM VALUE SELECT id, {columns} {batch}"
        );
        let db = &self.db;
        let reply = match self.rng.u8(..6) {
            0 => db.run(&insert),
            1 => db.run(&format!("{insert} ON CONFLICT DO NOTHING")),
            2 => db.run(&format!("WITH w AS ({insert} RETURNING id) TABLE w")),
            3 => db.run(&format!(
                "SELECT setval(pg_get_serial_sequence('t', 'id'), {first}, false);
                 INSERT INTO t ({columns}) SELECT {columns} {batch}"
            )),
            4 => db.run(&format!(
                "MERGE INTO t USING (SELECT * {batch}) s ON false
                 WHEN NOT MATCHED THEN INSERT (id, {columns}) OVERRIDING SYSTEM VALUE VALUES (id, {columns})"
            )),
            _ => {
                let format = pick(&mut self.rng, &["text", "csv", "binary"]);
                let sql = format!("COPY t (id, {columns}) FROM STDIN (FORMAT {format})");
                db.copy(&sql, self.copy_data(first, format)).unwrap()
            }
        };

        let key = if self.deduplicates { "k" } else { "id" };
        let mut survivors = db.rows(&format!(
            "SELECT min(id) FROM offered WHERE id >= {first} AND NOT {} GROUP BY {key} ORDER BY 1",
            self.fails()
        ));
        assert_eq!(reply.affected, survivors.len() as u64, "the command tag");
        if self.largest_batch.is_some_and(|max| reply.affected > max) {
            survivors.clear();
        }
        let written = db.rows(&format!("SELECT id FROM t WHERE id >= {first} ORDER BY 1"));
        assert_eq!(written, survivors);
        assert_eq!(reply.notices.len(), usize::from(written.len() < count));
        for (name, fails) in &self.rules {
            let misfiled = format!(
                "t_quarantine WHERE id >= {first} AND (({fails}) IS TRUE) <> ('{name}' = ANY (croft_checks))"
            );
            assert_eq!(db.count(&misfiled), 0, "{misfiled}");
        }
    }

    /// Offers new versions of a few rows, which may belong in other partitions. A good one takes the
    /// old one's place in `offered`, and a bad one joins it.
    fn update(&mut self) {
        let ids = self.db.rows("SELECT id FROM t ORDER BY id DESC LIMIT 5");
        let first = self.draw(ids.len());
        let (db, columns, fails) = (&self.db, self.columns(), self.fails());
        let ids = format!("'{{{}}}'::bigint[]", ids.join(","));
        db.run(&format!(
            "CREATE TEMP TABLE s AS SELECT id AS target, {fails} AS bad, {columns} FROM (
                 SELECT ({ids})[id - {first} + 1] AS id, twice, {columns} FROM offered WHERE id >= {first}) drawn;
             DELETE FROM offered WHERE id >= {first};
             DELETE FROM offered WHERE ctid IN (
                 SELECT o.ctid FROM offered o JOIN t USING (id) JOIN s ON target = o.id
                 WHERE NOT bad AND o::text = t::text);
             INSERT INTO offered (id, {columns}) SELECT target, {columns} FROM s"
        ));
        let set = format!("SET ({columns}) = (s.{})", columns.replace(", ", ", s."));
        let reply = db.run(&match self.rng.bool() {
            true => format!("UPDATE t {set} FROM s WHERE t.id = target"),
            false => {
                format!("MERGE INTO t USING s ON t.id = target WHEN MATCHED THEN UPDATE {set}")
            }
        });
        assert_eq!(reply.notices.len(), usize::from(db.count("s WHERE bad") > 0));
        db.run("DROP TABLE s");
    }

    fn savepoints(&mut self) {
        self.db.run("BEGIN");
        self.load();
        self.db.run("SAVEPOINT s");
        self.load();
        if self.rng.bool() {
            self.replay();
        }
        self.db.run("ROLLBACK TO s");
        self.load();
        self.db.run(pick(&mut self.rng, &["COMMIT", "ROLLBACK"]));
    }

    fn replay(&mut self) {
        let before = self.db.count("t_quarantine");
        let counts = self.db.value("SELECT * FROM croft.replay('t')");
        let after = self.db.count("t_quarantine");
        assert_eq!(counts, format!("{}|{after}", before - after));
        if !self.deduplicates {
            let stranded = format!("t_quarantine WHERE NOT {}", self.fails());
            assert_eq!(self.db.count(&stranded), 0);
        }
    }

    /// Gives some quarantined rows values that every rule on them accepts.
    fn repair(&mut self) {
        let good = "n = 1, x = 0, amount = 0, doc = '{ }', list = NULL";
        self.db.run(&format!(
            "WITH q AS (UPDATE t_quarantine SET {good}, twice = 2 WHERE id % 2 = {} RETURNING id)
             UPDATE offered SET {good} WHERE id IN (TABLE q)",
            self.rng.u8(..2)
        ));
    }

    fn two_replays(&mut self) {
        self.repair();
        let other = self.db.connect("owner");
        let level = pick(&mut self.rng, &ISOLATION_LEVELS);
        other.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT"));
        self.db.run("BEGIN; SELECT croft.replay('t')");
        let second = other.start("SELECT croft.replay('t'); COMMIT");
        self.db.run(pick(&mut self.rng, &["COMMIT", "ROLLBACK"]));
        if let Err(error) = second.finish() {
            assert_ne!(level, "READ COMMITTED", "{error:?}");
            error.code("40001");
        }
    }

    fn change_a_column(&mut self) {
        let new = format!("c{}", self.rng.u32(..));
        let change = match (self.extras.pop(), self.rng.u8(..4)) {
            (Some(old), 0) => format!("DROP {old}"),
            (Some(old), 1) => {
                self.extras.push(new.clone());
                format!("RENAME {old} TO {new}")
            }
            (Some(old), 2) => {
                self.extras.push(old.clone());
                format!("ALTER {old} TYPE numeric(9, 2)")
            }
            (old, _) => {
                self.extras.extend(old.into_iter().chain([new.clone()]));
                format!("ADD {new} int")
            }
        };
        let both = format!("ALTER TABLE t {change}; ALTER TABLE offered {change}");
        self.db.run(&both);
    }

    fn dump_and_restore(&mut self) {
        let dump = self.db.cluster.scratch_path("dump");
        run(self.db.tool("pg_dump").args(["-Fc", "-f"]).arg(&dump)).ok();
        let restored = Db::bare();
        let jobs = pick(&mut self.rng, &["-j1", "-j3"]);
        let arguments = [jobs, "--exit-on-error", "-d", &restored.name];
        run(restored.tool("pg_restore").args(arguments).arg(&dump)).ok();
        self.db = restored;
    }

    fn die_in_mid_copy(&mut self) {
        let first = self.draw(40);
        let sql = format!(
            "COPY t (id, {}) FROM STDIN WHERE id <> {} OR pg_terminate_backend(pg_backend_pid())",
            self.columns(),
            first + self.rng.usize(10..39)
        );
        let doomed = self.db.connect("owner");
        let error = doomed.copy(&sql, self.copy_data(first, "text"));
        error.unwrap_err().code_in(&["57P01", "08006"]);
        let withdraw = format!("DELETE FROM offered WHERE id >= {first}");
        self.db.run(&withdraw);
    }

    fn assert_conserved(&self) {
        let row = format!("id, md5(ROW(twice, {})::text)", self.columns());
        let kept =
            format!("SELECT {row} FROM t UNION ALL SELECT {row} FROM t_quarantine ORDER BY 1, 2");
        let offered = format!("SELECT {row} FROM offered ORDER BY 1, 2");
        assert_eq!(self.db.rows(&kept), self.db.rows(&offered));
        assert_eq!(self.db.count(&format!("t WHERE {}", self.fails())), 0);
        let unexplained = "t_quarantine WHERE coalesce(cardinality(croft_checks), 0) = 0";
        assert_eq!(self.db.count(unexplained), 0);
    }
}

/// Alternates loads with events, in random worlds.
fn conserved_through(worlds: usize, steps: usize, events: &[fn(&mut World)]) {
    let mut rng = seeded_rng();
    for round in 0..rounds(worlds) {
        let mut world = World::new(rng.fork(), round % 2 == 1);
        for _ in 0..steps {
            world.load();
            world.assert_conserved();
            pick(&mut rng, events)(&mut world);
            world.assert_conserved();
        }
        world.replay();
        world.assert_conserved();
    }
}

#[test]
fn through_loads_repairs_and_replays() {
    conserved_through(8, 8, &[World::load, World::repair, World::replay]);
}

#[test]
fn through_updates() {
    let mut rng = seeded_rng();
    for round in 0..rounds(6) {
        let mut world = World::new(rng.fork(), round % 2 == 1);
        // A batch form would reject some of the updates.
        world.db.run(
            "SELECT croft.drop_check(tbl, name) FROM croft.checks WHERE NOT quarantine_updates",
        );
        (world.deduplicates, world.largest_batch) = (false, None);
        for _ in 0..6 {
            world.load();
            world.update();
            world.assert_conserved();
        }
    }
}

#[test]
fn through_savepoints() {
    conserved_through(4, 4, &[World::savepoints]);
}

#[test]
fn through_two_replays_at_once() {
    conserved_through(4, 4, &[World::two_replays]);
}

#[test]
fn through_column_changes() {
    conserved_through(4, 8, &[World::change_a_column]);
}

#[test]
fn through_dump_and_restore() {
    conserved_through(2, 3, &[World::dump_and_restore]);
}

#[test]
fn through_a_backend_terminated_in_mid_copy() {
    conserved_through(4, 2, &[World::die_in_mid_copy]);
}

#[test]
fn through_everything_in_turn() {
    let events = [
        World::repair,
        World::replay,
        World::savepoints,
        World::two_replays,
        World::change_a_column,
        World::dump_and_restore,
        World::die_in_mid_copy,
    ];
    conserved_through(2, 12, &events);
}

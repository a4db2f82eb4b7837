//! Three small tables in several layouts, and random writes to them.

use croft_tests::*;

pub const TABLES: [&str; 3] = ["t", "p", "o"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// With primary keys and indexes, mixed types, and a collation that ignores case.
    Keyed,
    /// With no key, so that whole rows repeat, and with a dropped column.
    Heap,
    Partitioned,
    /// With foreign keys that pass changes on.
    Cascading,
}

const COLUMNS: [&str; 7] = ["id", "k", "v", "n", "s", "a", "unread"];

impl Layout {
    pub const ALL: [Self; 4] = [Self::Keyed, Self::Heap, Self::Partitioned, Self::Cascading];

    pub fn tables(self) -> String {
        let ignores_case = self != Self::Heap && !lacks_icu();
        let collation = match ignores_case {
            true => "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
            false => "FROM \"C\"",
        };
        let create = |(table, k, v, s): (&str, &str, &str, &str)| {
            let columns = format!("k {k}, v {v}, n numeric, s {s}, a int[], unread int");
            match self {
                Self::Keyed | Self::Cascading => format!(
                    "CREATE TABLE {table} (id int PRIMARY KEY, {columns});
                     CREATE INDEX ON {table} (k); CREATE INDEX ON {table} (v, k);"
                ),
                Self::Heap => format!(
                    "CREATE TABLE {table} (id int, gone text, {columns}); ALTER TABLE {table} DROP gone;"
                ),
                Self::Partitioned => format!(
                    "CREATE TABLE {table} (id int, {columns}) PARTITION BY LIST (v);
                     CREATE TABLE {table}1 PARTITION OF {table} FOR VALUES IN (1, NULL);
                     CREATE TABLE {table}2 (gone int, LIKE {table}); ALTER TABLE {table}2 DROP gone;
                     ALTER TABLE {table} ATTACH PARTITION {table}2 DEFAULT;"
                ),
            }
        };
        let tables = [
            ("t", "int", "int", "text COLLATE words"),
            ("p", "bigint", "int", "varchar(5) COLLATE words"),
            ("o", "int", "smallint", "text"),
        ];
        let keys = match self {
            Self::Cascading => {
                "ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES p ON DELETE CASCADE ON UPDATE CASCADE;
                 ALTER TABLE o ADD FOREIGN KEY (k) REFERENCES t ON DELETE SET NULL ON UPDATE CASCADE;"
            }
            _ => "",
        };
        format!("CREATE COLLATION words {collation}; {} {keys}", tables.map(create).concat())
    }

    /// Replaces all rows.
    pub fn fill(self, rng: &mut Rng) -> String {
        let mut sql = "DELETE FROM o; DELETE FROM t; DELETE FROM p;".to_owned();
        for (table, parent) in [("p", None), ("t", Some("p")), ("o", Some("t"))] {
            let rows: Vec<_> = (1..=rng.u8(1..=5)).map(|id| row(rng, &id.to_string())).collect();
            let parent = parent.filter(|_| self == Self::Cascading);
            let kept = parent.map_or("true".into(), |it| format!("k IN (SELECT id FROM {it})"));
            let rows = rows.join(", ");
            sql += &format!(
                "INSERT INTO {table} SELECT * FROM (VALUES {rows}) r (id, k) WHERE {kept};"
            );
        }
        sql
    }

    fn write(self, rng: &mut Rng, tables: &[&str]) -> String {
        let (table, other, some) = (pick(rng, tables), pick(rng, tables), some_rows(rng));
        let [id, next] = [(); 2].map(|()| value(rng, "id"));
        let column = pick(rng, &["k", "k", "k", "v", "v", "v", "n", "n", "s", "s", "a", "unread"]);
        let (new, set) = (row(rng, id), format!("{column} = {}", value(rng, column)));
        match (rng.u8(..44), self) {
            (0..=10, _) => format!("INSERT INTO {table} VALUES {new}"),
            (11..=13, _) => format!("INSERT INTO {table} VALUES {new}, {}", row(rng, next)),
            (14..=20, _) => format!("DELETE FROM {table} WHERE {some}"),
            (21, _) => format!("UPDATE {table} SET k = v, v = k WHERE {some}"),
            (22 | 23, _) => format!("UPDATE {table} SET id = {next} WHERE id = {id}"),
            (24, _) => format!(
                "WITH gone AS (DELETE FROM {table} WHERE {some} RETURNING *)
                 INSERT INTO {other} SELECT id, v, k, n, s, a FROM gone"
            ),
            (25, _) => format!(
                "MERGE INTO {table} USING (VALUES ({id}), (9)) given (wanted) ON id = wanted
                 WHEN MATCHED AND id = 9 THEN DELETE WHEN MATCHED THEN UPDATE SET {set}
                 WHEN NOT MATCHED THEN INSERT VALUES {}",
                row(rng, "wanted")
            ),
            (26 | 27, Self::Keyed | Self::Cascading) => {
                format!("INSERT INTO {table} VALUES {new} ON CONFLICT (id) DO UPDATE SET {set}")
            }
            (26, Self::Heap) => {
                format!("INSERT INTO {table} SELECT * FROM {table} WHERE id = {id}")
            }
            (26, Self::Partitioned) => format!("DELETE FROM {table}2 WHERE {some}"),
            (27, Self::Partitioned) => format!("UPDATE {table}2 SET {set} WHERE {some}"),
            (28, Self::Partitioned) if rng.bool() => format!("TRUNCATE {table}{}", rng.u8(1..=2)),
            (29, _) if rng.u8(..3) == 0 => format!("TRUNCATE {table} CASCADE"),
            _ => format!("UPDATE {table} SET {set} WHERE {some}"),
        }
    }

    /// Statements that belong together.
    fn step(self, rng: &mut Rng, tables: &[&str]) -> String {
        let (table, id, write) = (pick(rng, tables), value(rng, "id"), self.write(rng, tables));
        let insert = format!("INSERT INTO {table} VALUES {}", row(rng, id));
        match rng.u8(..60) {
            0..=2 => format!("CALL undone({}, {})", lit(&write), rng.bool()),
            3..=4 => format!("CALL kept({})", lit(&write)),
            5..=6 => format!("{write}; CALL undone('', true)"),
            7..=8 => format!("{write}; CALL judged_early()"),
            9..=11 => format!("{insert}; UPDATE {table} SET id = {} WHERE id = {id}", value(rng, "id")),
            12 => format!("{insert}; UPDATE {table} SET unread = 7 WHERE id = {id}"),
            13 => format!("{insert}; {write}; DELETE FROM {table} WHERE id = {id}"),
            14..=16 => {
                let some = some_rows(rng);
                let deletes = tables.iter().map(|table| format!("DELETE FROM {table} WHERE {some}"));
                deletes.collect::<Vec<_>>().join("; ")
            }
            // Many rows take other paths.
            17 if rng.bool() => format!(
                "INSERT INTO {table} SELECT 100 + g, nullif(g % 4, 0), nullif(g % 37, 0), g % 50, chr(97 + g % 20)
                 FROM generate_series(1, {}) g; {write}; DELETE FROM {table} WHERE id > 101",
                if rng.u8(..12) == 0 { 1001 } else { 70 }
            ),
            _ => write,
        }
    }

    /// Without `is_deferred` it is one statement, which has one verdict.
    pub fn transaction(self, rng: &mut Rng, tables: &[&str], is_deferred: bool) -> String {
        if !is_deferred {
            return self.write(rng, tables);
        }
        let steps = (0..pick(rng, &[1, 1, 1, 2, 2, 3, 4])).map(|_| self.step(rng, tables));
        steps.collect::<Vec<_>>().join("; ")
    }
}

fn value(rng: &mut Rng, column: &str) -> &'static str {
    match column {
        "id" => pick(rng, &["1", "2", "3", "4", "5", "6", "7"]),
        "n" => pick(rng, &["1.0", "1.00", "1", "2.0", "2", "1.5", "NULL::numeric"]),
        "s" => pick(rng, &["'a'", "'A'", "'b'", "'B'", "'c'", "NULL"]),
        "a" => pick(
            rng,
            &[
                "ARRAY[1]",
                "ARRAY[2, 3]",
                "ARRAY[1, 1]",
                "ARRAY[3, NULL]",
                "'{}'::int[]",
                "NULL::int[]",
            ],
        ),
        _ => pick(rng, &["1", "2", "3", "1", "2", "3", "4", "NULL::int"]),
    }
}

fn row(rng: &mut Rng, id: &str) -> String {
    let values: Vec<_> = COLUMNS[1..].iter().map(|column| value(rng, column)).collect();
    format!("({id}, {})", values.join(", "))
}

fn some_rows(rng: &mut Rng) -> String {
    match pick(rng, &["id", "id", "k", "v"]) {
        "id" => format!("id % 4 = {}", rng.u8(..4)),
        column => format!("{column} IS NOT DISTINCT FROM {}", value(rng, column)),
    }
}

//! A rule of each shape, with pairs of writes that are each fine, and together break it.

/// In each table, the rows 1 and 2 are a family, as are 11 and 12. Nothing joins one to the other.
pub const TABLES: &str = "
    CREATE TABLE a (id int PRIMARY KEY, up int, n int, ids int[]);
    CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE c (LIKE a INCLUDING ALL);
    CREATE INDEX ON a (up); CREATE INDEX ON b (up); CREATE INDEX ON c (up)";

/// `c.up` leads to `b`, and `b.up` to `a`, where the rows 1 and 11 have two children each.
pub const ROWS: &str = "
    DELETE FROM a; DELETE FROM b; DELETE FROM c;
    INSERT INTO a VALUES (1, NULL, 5), (11, NULL, 5);
    INSERT INTO b VALUES (1, 1, 1), (2, 1, 2), (11, 11, 1), (12, 11, 2);
    INSERT INTO c VALUES (1, 1, 1), (2, 2, 2), (11, 11, 1), (12, 12, 2)";

pub struct Shape {
    pub name: &'static str,
    /// An assertion's condition, which the rule of `check` implies if there is one.
    pub condition: &'static str,
    /// Table, rule and options.
    pub check: Option<[&'static str; 3]>,
    /// `#` is the digit that picks the family: nothing, or 1.
    pub writes: [&'static str; 2],
    /// All of its joins have an equality.
    pub is_keyed: bool,
}

const fn keyed(name: &'static str, condition: &'static str, writes: [&'static str; 2]) -> Shape {
    Shape { name, condition, check: None, writes, is_keyed: true }
}

const fn unkeyed(name: &'static str, condition: &'static str, writes: [&'static str; 2]) -> Shape {
    Shape { is_keyed: false, ..keyed(name, condition, writes) }
}

const LOWER_A: &str = "UPDATE a SET n = 3 WHERE id = #1";
const RAISE_B: &str = "UPDATE b SET n = 4 WHERE id = #1";
const RAISE_C: &str = "UPDATE c SET n = 4 WHERE id = #1";
const EACH_LEAF: [&str; 2] = ["DELETE FROM c WHERE id = #1", "DELETE FROM c WHERE id = #2"];
const TWINS: [&str; 2] = ["INSERT INTO b VALUES (#3, #1, 3)", "INSERT INTO b VALUES (#4, #1, 3)"];
const ORPHAN: [&str; 2] = [
    "DELETE FROM c WHERE up = #1; DELETE FROM b WHERE id = #1",
    "INSERT INTO c VALUES (#3, #1, 1)",
];

pub const CHAIN: &str =
    "NOT EXISTS (SELECT FROM a JOIN b ON b.up = a.id JOIN c ON c.up = b.id WHERE c.n > a.n)";
pub const HAS_LEAF: &str = "NOT EXISTS (SELECT FROM a WHERE NOT EXISTS (
    SELECT FROM b JOIN c ON c.up = b.id WHERE b.up = a.id))";
pub const HAS_PARENT: &str =
    "NOT EXISTS (SELECT FROM c WHERE NOT EXISTS (SELECT FROM b WHERE b.id = c.up))";
pub const NO_CYCLE: &str = "NOT EXISTS (WITH RECURSIVE above (id, up) AS (
    SELECT id, up FROM a UNION SELECT above.id, a.up FROM above JOIN a ON a.id = above.up)
    SELECT FROM above WHERE id = up)";

pub const JOINS: &[Shape] = &[
    keyed(
        "join",
        "NOT EXISTS (SELECT FROM a JOIN b ON b.up = a.id WHERE b.n > a.n)",
        [LOWER_A, RAISE_B],
    ),
    keyed("ends of a chain", CHAIN, [LOWER_A, RAISE_C]),
    keyed(
        "links of a chain",
        CHAIN,
        ["INSERT INTO b VALUES (#3, #1, 1)", "INSERT INTO c VALUES (#3, #3, 9)"],
    ),
    keyed(
        "ends of a chain of five",
        "NOT EXISTS (SELECT FROM c x JOIN b p ON p.id = x.up JOIN a ON a.id = p.up
             JOIN b q ON q.up = a.id JOIN c y ON y.up = q.id WHERE x.n > y.n + 3)",
        [RAISE_C, "UPDATE c SET n = 0 WHERE id = #2"],
    ),
    keyed(
        "self-join",
        "NOT EXISTS (SELECT FROM b x JOIN b y USING (up, n) WHERE x.id < y.id)",
        TWINS,
    ),
    keyed(
        "cycle of joins",
        "NOT EXISTS (SELECT FROM a, b, c WHERE b.up = a.id AND c.up = b.id AND a.up = c.id AND c.n > 3)",
        ["UPDATE a SET up = #1 WHERE id = #1", RAISE_C],
    ),
    keyed(
        "left join",
        "NOT EXISTS (SELECT FROM c LEFT JOIN b ON b.id = c.up WHERE b.id IS NULL)",
        ORPHAN,
    ),
    unkeyed(
        "full join",
        "NOT EXISTS (SELECT FROM c FULL JOIN b ON b.id = c.up WHERE b.id IS NULL)",
        ORPHAN,
    ),
];

pub const SUBQUERIES: &[Shape] = &[
    keyed("exists", HAS_PARENT, ORPHAN),
    keyed("leaves under a join", HAS_LEAF, EACH_LEAF),
    keyed("a leaf and a branch", HAS_LEAF, [EACH_LEAF[0], "DELETE FROM b WHERE id = #2"]),
    keyed("not in", "NOT EXISTS (SELECT FROM c WHERE up NOT IN (SELECT id FROM b))", ORPHAN),
    keyed(
        "nested in and any",
        "NOT EXISTS (SELECT FROM a WHERE id IN (SELECT up FROM b WHERE a.n < ANY (SELECT n FROM c WHERE c.up = b.id)))",
        [LOWER_A, RAISE_C],
    ),
    keyed(
        "all",
        "NOT EXISTS (SELECT FROM a WHERE NOT n >= ALL (SELECT n FROM b WHERE b.up = a.id))",
        [LOWER_A, RAISE_B],
    ),
    keyed(
        "scalar",
        "NOT EXISTS (SELECT FROM a WHERE n < (SELECT sum(c.n) FROM b JOIN c ON c.up = b.id WHERE b.up = a.id))",
        ["INSERT INTO c VALUES (#3, #1, 2)", "INSERT INTO c VALUES (#4, #2, 2)"],
    ),
    keyed(
        "or",
        "NOT EXISTS (SELECT FROM a WHERE NOT (EXISTS (SELECT FROM b WHERE b.id = a.id)
             OR EXISTS (SELECT FROM c WHERE c.id = a.id)))",
        ["DELETE FROM b WHERE id = #1", EACH_LEAF[0]],
    ),
    keyed(
        "case",
        "NOT EXISTS (SELECT FROM a WHERE CASE WHEN EXISTS (SELECT FROM b WHERE b.up = a.id AND b.n > 3)
             THEN EXISTS (SELECT FROM c WHERE c.id = a.id AND c.n > 3) END)",
        [RAISE_B, RAISE_C],
    ),
];

pub const CONDITIONS: &[Shape] = &[
    keyed(
        "ranges",
        "NOT EXISTS (SELECT FROM b x JOIN b y ON x.up = y.up AND x.id < y.id
             AND int4range(x.n, x.n + 1) && int4range(y.n, y.n + 1))",
        TWINS,
    ),
    unkeyed("less than", "NOT EXISTS (SELECT FROM a JOIN b ON a.n < b.n)", [LOWER_A, RAISE_B]),
    unkeyed(
        "between",
        "NOT EXISTS (SELECT FROM a JOIN b ON a.n BETWEEN 0 AND b.n)",
        [LOWER_A, RAISE_B],
    ),
    unkeyed(
        "not distinct",
        "NOT EXISTS (SELECT FROM b JOIN c ON b.n IS NOT DISTINCT FROM c.up WHERE c.n = 9)",
        ["INSERT INTO b VALUES (#3, #1, NULL)", "INSERT INTO c VALUES (#3, NULL, 9)"],
    ),
    unkeyed(
        "any of an array",
        "NOT EXISTS (SELECT FROM a JOIN b ON b.id = ANY (a.ids) WHERE b.n > 3)",
        ["UPDATE a SET ids = '{#1}' WHERE id = #1", RAISE_B],
    ),
    unkeyed(
        "unnest",
        "NOT EXISTS (SELECT FROM a, unnest(ids) e WHERE NOT EXISTS (SELECT FROM c WHERE c.id = e))",
        ["UPDATE a SET ids = '{#1}' WHERE id = #1", EACH_LEAF[0]],
    ),
    unkeyed("judged whole", "(SELECT count(*) FROM b) < 6", TWINS),
];

pub const GROUPS: &[Shape] = &[
    keyed("having", "NOT EXISTS (SELECT FROM b GROUP BY up HAVING count(*) > 3)", TWINS),
    keyed(
        "having over a join",
        "NOT EXISTS (SELECT FROM b JOIN c ON c.up = b.id GROUP BY b.up HAVING sum(c.n) > 6)",
        [RAISE_C, "INSERT INTO c VALUES (#3, #2, 1)"],
    ),
    keyed(
        "distinct",
        "NOT EXISTS (SELECT FROM (SELECT DISTINCT up, n FROM b) d GROUP BY up HAVING count(*) > 3)",
        [TWINS[0], "INSERT INTO b VALUES (#4, #1, 4)"],
    ),
    keyed(
        "window",
        "NOT EXISTS (SELECT FROM (SELECT n - lag(n) OVER (PARTITION BY up ORDER BY n) AS step FROM b) s WHERE step = 0)",
        TWINS,
    ),
    keyed(
        "cte",
        "NOT EXISTS (WITH most AS (SELECT up, max(n) AS n FROM b GROUP BY up)
             SELECT FROM a JOIN most ON most.up = a.id WHERE most.n > a.n)",
        [LOWER_A, RAISE_B],
    ),
    keyed(
        "union",
        "NOT EXISTS (SELECT FROM a WHERE NOT EXISTS (
             SELECT FROM (SELECT id FROM b UNION SELECT id FROM c) u WHERE u.id = a.id))",
        ["DELETE FROM b WHERE id = #1", EACH_LEAF[0]],
    ),
    keyed(
        "intersect",
        "NOT EXISTS (SELECT id FROM b WHERE n > 3 INTERSECT SELECT id FROM c WHERE n > 3)",
        [RAISE_B, RAISE_C],
    ),
    keyed("except", "NOT EXISTS (SELECT up FROM c EXCEPT SELECT id FROM b)", ORPHAN),
];

const ACYCLIC: Option<[&str; 3]> = Some(["a", "acyclic(id, up)", ""]);

pub const FORMS: &[Shape] = &[
    Shape {
        check: ACYCLIC,
        ..keyed(
            "acyclic",
            NO_CYCLE,
            ["UPDATE a SET up = #2 WHERE id = #1", "INSERT INTO a VALUES (#2, #1)"],
        )
    },
    Shape {
        check: ACYCLIC,
        ..keyed(
            "a longer cycle",
            NO_CYCLE,
            ["INSERT INTO a VALUES (#2, #3), (#3, #4)", "INSERT INTO a VALUES (#4, #5), (#5, #2)"],
        )
    },
    Shape {
        check: Some([
            "a",
            "EXISTS (SELECT FROM b JOIN c ON c.up = b.id WHERE b.up = a.id)",
            "guard => true",
        ]),
        ..keyed("guarded rule", HAS_LEAF, EACH_LEAF)
    },
    Shape {
        check: Some([
            "b",
            "per_group(up, max(n) <= (SELECT a.n FROM a WHERE a.id = b.up))",
            "guard => true",
        ]),
        ..keyed(
            "guarded group",
            "NOT EXISTS (SELECT FROM a JOIN b ON b.up = a.id WHERE b.n > a.n)",
            [LOWER_A, RAISE_B],
        )
    },
];

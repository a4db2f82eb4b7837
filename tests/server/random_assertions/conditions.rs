//! Random SQL over the tables of `world`. Its value depends on their rows alone, not on their order.

use croft_tests::*;

use super::world::TABLES;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Int,
    Numeric,
    Text,
}
use Kind::{Int, Numeric, Text};

/// Something whose values are in scope: an item of a FROM clause, or a group.
#[derive(Clone)]
pub struct Item {
    /// At least one is an integer.
    pub values: Vec<(Kind, String)>,
    /// A table's alias. Elsewhere it is left to chance which of 1.0 and 1.00 a value is.
    pub table: Option<String>,
}

pub const COLUMNS: [(Kind, &str); 4] = [(Int, "k"), (Int, "v"), (Numeric, "n"), (Text, "s")];

impl Item {
    pub fn derived(alias: &str, columns: &[(Kind, &str)]) -> Self {
        let value = |(kind, name): &(Kind, &str)| (*kind, format!("{alias}.{name}"));
        Self { values: columns.iter().map(value).collect(), table: None }
    }

    pub fn table(alias: &str) -> Self {
        let columns = [&COLUMNS[..], &COLUMNS[..2], &[(Int, "id")]].concat();
        Self { table: Some(alias.to_owned()), ..Self::derived(alias, &columns) }
    }
}

pub struct Author {
    pub rng: Rng,
    /// Writes `IN` as plain SQL for what it means outside an assertion.
    pub spells_out_in: bool,
    /// So that a subquery by `id` cannot raise.
    pub ids_are_unique: bool,
    /// How many more subqueries and joins there may be.
    pub budget: u8,
    pub aliases: u32,
    pub ctes: Vec<(String, Vec<(Kind, &'static str)>)>,
}

impl Author {
    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.rng, choices)
    }

    pub fn spends(&mut self, percent: u8) -> bool {
        let spends = self.budget > 0 && self.chance(percent);
        self.budget -= u8::from(spends);
        spends
    }

    pub fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("r{}", self.aliases)
    }

    pub fn any_table(&mut self) -> &'static str {
        self.pick(&TABLES)
    }

    /// The later ones, which are nearer, more often.
    fn item<'a>(&mut self, scope: &'a [Item]) -> &'a Item {
        &scope[self.rng.usize(..scope.len()).max(self.rng.usize(..scope.len()))]
    }

    fn kind(&mut self) -> Kind {
        self.pick(&[Int, Int, Int, Int, Numeric, Text])
    }

    fn constant(&mut self, kind: Kind) -> String {
        match kind {
            Int => self.pick(&["1", "2", "2", "3"]),
            Numeric => self.pick(&["1.0", "1.5", "2"]),
            Text => self.pick(&["'a'::text", "'B'::text"]),
        }
        .to_owned()
    }

    pub fn column(&mut self, scope: &[Item], kind: Kind) -> String {
        if scope.is_empty() {
            return self.constant(kind);
        }
        let values = &self.item(scope).values;
        let fitting: Vec<_> = values.iter().filter(|(each, _)| *each == kind).collect();
        match kind {
            _ if !fitting.is_empty() => self.pick(&fitting).1.clone(),
            Text => format!("chr(96 + abs({})::int % 3 + 1)", self.column(scope, Int)),
            _ => self.column(scope, Int),
        }
    }

    pub fn value(&mut self, scope: &[Item], kind: Kind) -> String {
        let column = self.column(scope, kind);
        let table = scope.last().and_then(|item| item.table.clone());
        match (self.rng.u8(..36), kind, table) {
            (0 | 1, ..) => format!("coalesce({column}, {})", self.constant(kind)),
            (2, ..) => format!("nullif({column}, {})", self.constant(kind)),
            (3, ..) => format!("CASE WHEN {} THEN {column} END", self.filter(scope)),
            (4, Int | Numeric, _) => format!("({column} + 1)"),
            (5, Int | Numeric, _) => format!("(4 - {column})"),
            (6, Int, _) => format!("greatest({column}, {})", self.column(scope, Int)),
            (7, Int, Some(table)) => format!("scale({table}.n)"),
            (8, Int, Some(table)) => format!("{table}.a[1]"),
            (9..=11, Numeric, _) => self.column(scope, Int),
            (9..=11, Text, _) => format!("lower({column})"),
            _ => column,
        }
    }

    fn operator(&mut self) -> &'static str {
        self.pick(&["=", "<>", "<", "<=", ">", ">="])
    }

    /// A condition with no subquery.
    pub fn filter(&mut self, scope: &[Item]) -> String {
        let kind = self.kind();
        let (column, constant) = (self.column(scope, kind), self.constant(kind));
        let table = (!scope.is_empty()).then(|| self.item(scope).table.clone()).flatten();
        match (self.rng.u8(..22), table) {
            (0..=2, _) => format!("{column} IS NULL"),
            (3, _) => format!("{column} IS NOT NULL"),
            (4, _) => format!("{column} IS DISTINCT FROM {constant}"),
            (5, _) => format!("({} OR {})", self.filter(scope), self.filter(scope)),
            (6, _) => format!("({}) IS NOT TRUE", self.filter(scope)),
            (7..=9, _) => format!("{column} {} {}", self.operator(), self.value(scope, kind)),
            (10, Some(table)) => format!("(to_jsonb({table}) ->> 'v') = '1'"),
            (11, Some(table)) => format!("{table} IS {}NULL", self.pick(&["", "NOT "])),
            (12, Some(table)) => format!("{table}.n::text = '1.0'"),
            (13, Some(table)) => format!("ascii({table}.s) > 96"),
            _ => format!("{} {} {constant}", self.value(scope, kind), self.operator()),
        }
    }

    pub fn equality(&mut self, inner: &[Item], outer: &[Item]) -> String {
        let kind = self.kind();
        let mut sides = [self.value(inner, kind), self.value(outer, kind)];
        self.rng.shuffle(&mut sides);
        sides.join(" = ")
    }

    /// A condition that joins the two.
    pub fn link(&mut self, inner: &[Item], outer: &[Item]) -> String {
        let kind = self.kind();
        let (ours, theirs) = (self.value(inner, kind), self.value(outer, kind));
        let [a, b, c, d] = [inner, inner, outer, outer].map(|scope| self.column(scope, Int));
        let tables = self.item(inner).table.clone().zip(self.item(outer).table.clone());
        match (self.rng.u8(..36), tables) {
            (0..=2, _) => format!("{ours} IS NOT DISTINCT FROM {theirs}"),
            (3..=5, _) => format!("{ours} {} {theirs}", self.operator()),
            (6, _) => format!("{a} BETWEEN {c} AND {d}"),
            (7, _) => format!("({a}, {b}) {} ({c}, {d})", self.operator()),
            (8, _) => format!("({} OR {})", self.link(inner, outer), self.link(inner, outer)),
            (9, _) => format!("({} OR {})", self.link(inner, outer), self.filter(inner)),
            (10, _) => format!("numrange({a}, {a} + 2) && numrange({c}, {c} + 1)"),
            (11, _) => format!("{a} IN ({c}, {d})"),
            (12..=15, _) => format!("{} AND {}", self.link(inner, outer), self.link(inner, outer)),
            (16, Some((ours, _))) => format!("{c} = ANY ({ours}.a)"),
            (17, Some((_, theirs))) => format!("{a} = ANY ({theirs}.a)"),
            (18, Some((x, y))) => format!("{x}.a {} {y}.a", self.pick(&["&&", "@>", "="])),
            (19, Some((x, y))) => format!("{x}.s COLLATE \"C\" = {y}.s"),
            (20, Some((x, y))) => format!("{x}.n::float8 = {y}.k"),
            _ => self.equality(inner, outer),
        }
    }

    pub fn condition(&mut self, scope: &[Item]) -> String {
        if self.spends(75) { self.with_subquery(scope) } else { self.filter(scope) }
    }

    pub fn with_subquery(&mut self, scope: &[Item]) -> String {
        let (not, kind) = (self.pick(&["", "NOT "]), self.kind());
        match self.rng.u8(..33) {
            32 if scope.last().is_some_and(|item| item.table.is_some()) => {
                let column = self.column(&scope[scope.len() - 1..], Int);
                let risky =
                    Item { values: vec![(Int, format!("(2 + 1 / ({column} - 2))"))], table: None };
                format!("CASE WHEN {column} <> 2 THEN {} END", self.with_subquery(&[risky]))
            }
            0..=6 => format!("{not}EXISTS (SELECT {})", self.body(scope, 95).0),
            7..=8 => format!("{not}EXISTS ({})", self.query(scope, &COLUMNS[..1], 90)),
            9..=12 => format!("{not}{}", self.membership(scope, &[(kind, "k")])),
            13 => format!("{not}{}", self.membership(scope, &[(Int, "k"), (kind, "v")])),
            14..=16 => {
                let (operator, all) = (self.operator(), self.pick(&["ANY", "ALL"]));
                let operator = if (operator, all) == ("=", "ANY") { "<" } else { operator };
                let (value, query) =
                    (self.value(scope, kind), self.query(scope, &[(kind, "k")], 60));
                format!("{value} {operator} {all} ({query})")
            }
            17..=22 => {
                let other = match self.rng.u8(..3) {
                    0 if self.spends(50) => self.scalar(scope, kind),
                    1 if kind == Int => self.pick(&["0", "1", "2"]).to_owned(),
                    _ => self.value(scope, kind),
                };
                let mut sides = [self.scalar(scope, kind), other];
                self.rng.shuffle(&mut sides);
                sides.join(&format!(" {} ", self.operator()))
            }
            23 => format!("{} IS {not}NULL", self.scalar(scope, kind)),
            24..=26 => {
                let (first, word) = (self.with_subquery(scope), self.pick(&["AND", "OR", "OR"]));
                format!("{not}({first} {word} {})", self.condition(scope))
            }
            27..=28 => {
                let truth = self.pick(&["TRUE", "FALSE", "UNKNOWN"]);
                format!("({}) IS {not}{truth}", self.with_subquery(scope))
            }
            29 => {
                let first = self.with_subquery(scope);
                format!("({first}) {} ({})", self.operator(), self.condition(scope))
            }
            _ => {
                let mut arms =
                    [self.with_subquery(scope), self.filter(scope), self.condition(scope)];
                self.rng.shuffle(&mut arms);
                let [test, then, otherwise] = arms;
                format!("CASE WHEN {test} THEN {then} ELSE {otherwise} END")
            }
        }
    }

    fn membership(&mut self, scope: &[Item], columns: &[(Kind, &'static str)]) -> String {
        let values: Vec<_> = columns.iter().map(|(kind, _)| self.value(scope, *kind)).collect();
        let (values, query) = (values.join(", "), self.query(scope, columns, 25));
        match self.spells_out_in {
            true => format!(
                "CASE WHEN num_nulls({values}) = 0 THEN (({values}) IN ({query})) IS TRUE END"
            ),
            false => format!("(({values}) IN ({query}))"),
        }
    }

    pub fn aggregate(&mut self, rows: &[Item], kind: Kind) -> String {
        let value = self.value(rows, kind);
        let call = match (self.rng.u8(..12), kind) {
            (0..=3, Int) => "count(*)".to_owned(),
            (4, Int) => format!("count({value})"),
            (5, Int) => {
                let kind = self.kind();
                format!("count(DISTINCT {})", self.column(rows, kind))
            }
            // A new row can make a sum fall.
            (6..=8, Int) | (0..=4, Numeric) => format!("sum(3 - {value})"),
            (5, Numeric) => format!("avg({value})"),
            _ => format!("{}({value})", self.pick(&["min", "max"])),
        };
        if self.chance(12) { format!("{call} FILTER (WHERE {})", self.filter(rows)) } else { call }
    }

    /// A subquery that gives one value.
    fn scalar(&mut self, outer: &[Item], kind: Kind) -> String {
        if self.ids_are_unique && self.chance(20) {
            let (table, alias, id) = (self.any_table(), self.alias(), self.column(outer, Int));
            let value = self.value(&[Item::table(&alias)], kind);
            return format!("(SELECT {value} FROM {table} {alias} WHERE {alias}.id = {id})");
        }
        let (body, rows) = self.body(outer, 85);
        let (value, aggregate) = (self.value(&rows, kind), self.aggregate(&rows, kind));
        match (self.rng.u8(..16), kind) {
            (0, _) => format!("(SELECT {value} {body} ORDER BY 1 LIMIT 1)"),
            (1, _) => {
                format!("(SELECT {aggregate} {body} HAVING {})", self.having(outer, &rows, &[]))
            }
            (2, _) => format!("coalesce((SELECT {aggregate} {body}), {})", self.constant(kind)),
            (3, Int) => format!("cardinality(ARRAY(SELECT {value} {body}))"),
            (5, _) => {
                let order = self.column(&rows, Int);
                format!(
                    "(SELECT (array_agg(k))[1] FROM (SELECT {value} AS k {body} ORDER BY {order}, 1) sorted)"
                )
            }
            (4, Int) => {
                let name = self.pick(&["bool_and", "bool_or"]);
                format!("(SELECT {name}({}) {body})::int", self.filter(&rows))
            }
            _ => format!("(SELECT {aggregate} {body})"),
        }
    }

    /// A condition on groups of `rows`. In its subqueries, their aggregates are of an outer level.
    pub fn having(&mut self, outer: &[Item], rows: &[Item], keys: &[(Kind, String)]) -> String {
        let kind = self.kind();
        let aggregate = self.aggregate(rows, kind);
        let values = [keys, keys, &[(Int, self.aggregate(rows, Int))]].concat();
        let scope = [outer, &[Item { values, table: None }]].concat();
        match self.rng.u8(..10) {
            0..=2 if self.spends(100) => {
                format!("{aggregate} {} {}", self.operator(), self.scalar(&scope, kind))
            }
            3..=5 if self.spends(100) => self.with_subquery(&scope),
            6 => {
                let (first, word) = (self.having(outer, rows, keys), self.pick(&["AND", "OR"]));
                format!("({first} {word} {})", self.filter(&scope))
            }
            7 => {
                let (not, name) = (self.pick(&["", "NOT "]), self.pick(&["bool_and", "bool_or"]));
                format!("{not}{name}({})", self.condition(rows))
            }
            8 => format!("{aggregate} {} {}", self.operator(), self.value(&scope, kind)),
            _ => format!("{aggregate} {} {}", self.operator(), self.constant(kind)),
        }
    }
}

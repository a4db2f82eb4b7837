//! The queries inside random conditions.

use super::conditions::Kind::Int;
use super::conditions::{Author, COLUMNS, Item, Kind};

type Columns<'a> = &'a [(Kind, &'static str)];

impl Author {
    fn some_columns(&mut self) -> Vec<(Kind, &'static str)> {
        let rest =
            COLUMNS[1..].iter().filter(|(kind, _)| self.chance(if *kind == Int { 70 } else { 25 }));
        COLUMNS[..1].iter().chain(rest).copied().collect()
    }

    /// An item of a FROM clause. Each has a column `k`.
    fn source(&mut self, outer: &[Item]) -> (String, Item) {
        let alias = self.alias();
        if !self.ctes.is_empty() && self.chance(60) {
            let (name, columns) = &self.ctes[self.rng.usize(..self.ctes.len())];
            return (format!("{name} {alias}"), Item::derived(&alias, columns));
        }
        if self.spends(28) {
            let columns = self.some_columns();
            let query = self.query(outer, &columns, 15);
            return (format!("({query}) {alias}"), Item::derived(&alias, &columns));
        }
        if self.chance(2) {
            let values = format!("(VALUES (1), (2), ({})) {alias} (k)", self.column(outer, Int));
            return (values, Item::derived(&alias, &COLUMNS[..1]));
        }
        (format!("{} {alias}", self.any_table()), Item::table(&alias))
    }

    fn join(&mut self, outer: &[Item], from: &mut String, items: &mut Vec<Item>) {
        let (alias, scope) = (self.alias(), [outer, items].concat());
        let kind = self.pick(&[
            "JOIN",
            "JOIN",
            "JOIN",
            "LEFT JOIN",
            "LEFT JOIN",
            "RIGHT JOIN",
            "FULL JOIN",
        ]);
        let lateral = self.pick(&["JOIN", "LEFT JOIN"]);
        match (self.rng.u8(..16), items[0].table.clone()) {
            (0, Some(table)) => {
                *from += &format!(" {lateral} unnest({table}.a) {alias} (k) ON true");
                items.push(Item::derived(&alias, &COLUMNS[..1]));
            }
            (1 | 2, _) => {
                let columns = self.some_columns();
                let query = self.query(&scope, &columns, 95);
                *from += &format!(" {lateral} LATERAL ({query}) {alias} ON true");
                items.push(Item::derived(&alias, &columns));
            }
            (3 | 4, _) if items.len() == 1 => {
                let (source, item) = self.source(outer);
                *from += &format!(" {kind} {source} USING (k) AS {alias}");
                items.extend([item, Item::derived(&alias, &COLUMNS[..1])]);
            }
            (5, _) if items.len() == 1 => {
                let columns = self.some_columns();
                *from += &format!(" NATURAL {kind} ({}) {alias}", self.query(outer, &columns, 0));
                items.push(Item::derived(&alias, &columns));
            }
            _ => {
                let (mut source, item) = self.source(outer);
                let mut added = vec![item];
                if self.spends(12) {
                    self.join(outer, &mut source, &mut added);
                    source = format!("({source})");
                }
                let mut on = match kind {
                    "FULL JOIN" => self.equality(&added, items),
                    _ => self.link(&added, items),
                };
                let all = [&scope[..], &added].concat();
                match self.rng.u8(..12) {
                    0..=2 => on += &format!(" AND {}", self.filter(&all)),
                    3 => on += &format!(" AND {}", self.condition(&all)),
                    _ => {}
                }
                *from += &format!(" {kind} {source} ON {on}");
                items.extend(added);
            }
        }
    }

    /// `FROM ... WHERE ...`, which is joined to `outer` so many times in a hundred.
    pub fn body(&mut self, outer: &[Item], correlated: u8) -> (String, Vec<Item>) {
        let (mut from, item) = self.source(outer);
        let mut items = vec![item];
        while self.spends(if outer.is_empty() { 40 } else { 20 }) {
            self.join(outer, &mut from, &mut items);
        }
        let (scope, mut conditions) = ([outer, &items].concat(), Vec::new());
        if !outer.is_empty() && self.chance(correlated) {
            conditions.push(self.link(&items, outer));
        }
        if items.len() > 1 && self.chance(15) {
            conditions.push(self.link(&items[1..], &items[..1]));
        }
        if self.chance(35) {
            conditions.push(self.filter(&scope));
        }
        if self.spends(if outer.is_empty() { 65 } else { 25 }) {
            conditions.push(self.with_subquery(&scope));
        }
        self.rng.shuffle(&mut conditions);
        let keyword = if conditions.is_empty() { "" } else { " WHERE " };
        (format!("FROM {from}{keyword}{}", conditions.join(" AND ")), items)
    }

    pub fn query(&mut self, outer: &[Item], columns: Columns, correlated: u8) -> String {
        match self.rng.u8(..20) {
            0..=3 if self.spends(100) => self.set_operation(outer, columns, correlated),
            4 | 5 if self.spends(100) => {
                let (name, own) = (self.alias(), self.some_columns());
                let (body, how) = (self.query(outer, &own, 15), self.pick(&["", "MATERIALIZED "]));
                self.ctes.push((name.clone(), own));
                let select = self.select(outer, columns, correlated);
                self.ctes.pop();
                format!("WITH {name} AS {how}({body}) {select}")
            }
            6 if self.spends(40) => {
                let (name, table, alias) = (self.alias(), self.any_table(), self.alias());
                let (body, rows) = self.body(outer, correlated);
                let start = self.column(&rows, Int);
                self.ctes.push((name.clone(), COLUMNS[..1].to_vec()));
                let select = self.select(outer, columns, correlated);
                self.ctes.pop();
                format!(
                    "WITH RECURSIVE {name} (k) AS (SELECT {start}::int {body} UNION SELECT \
                     {alias}.v::int FROM {table} {alias} JOIN {name} USING (k)) {select}"
                )
            }
            _ => self.select(outer, columns, correlated),
        }
    }

    pub fn set_operation(&mut self, outer: &[Item], columns: Columns, correlated: u8) -> String {
        let [left, right] = [(); 2].map(|()| self.query(outer, columns, correlated));
        let operation = self.pick(&["UNION", "INTERSECT", "EXCEPT", "EXCEPT"]);
        format!("({left}) {operation}{} ({right})", self.pick(&["", " ALL"]))
    }

    fn select(&mut self, outer: &[Item], columns: Columns, correlated: u8) -> String {
        let (body, rows) = self.body(outer, correlated);
        let mut values: Vec<_> = columns.iter().map(|(kind, _)| self.value(&rows, *kind)).collect();
        let places: Vec<_> = (1..=columns.len()).map(|place| place.to_string()).collect();
        let (places, mut before, mut after) = (places.join(", "), "", String::new());
        match self.rng.u8(..24) {
            0..=2 => before = "DISTINCT ",
            3..=9 => after = self.grouping(outer, &rows, columns, &mut values),
            10 => values = columns.iter().map(|(kind, _)| self.aggregate(&rows, *kind)).collect(),
            11..=13 => {
                let last = columns.len() - 1;
                let key = if last > 0 { values[0].clone() } else { self.column(&rows, Int) };
                let order = format!("ORDER BY {}", self.column(&rows, Int));
                let (call, order) = match (self.rng.u8(..3), columns[last].0) {
                    (0, Int) => ("rank()".to_owned(), &*order),
                    (1, kind) => (format!("max({})", self.column(&rows, kind)), &*order),
                    (_, Int) => ("count(*)".to_owned(), ""),
                    (_, kind) => (format!("min({})", self.column(&rows, kind)), ""),
                };
                let partition =
                    if self.chance(85) { format!("PARTITION BY {key}") } else { String::new() };
                values[last] = format!("{call} OVER ({partition} {order})");
            }
            14 => after = format!(" ORDER BY {places} {}", self.pick(&["LIMIT 2", "OFFSET 1"])),
            15 => (before, after) = ("DISTINCT ON (1) ", format!(" ORDER BY {places}")),
            16 => after = " OFFSET 0".to_owned(),
            17 if columns[0].0 == Int => {
                let table = rows[0].table.iter();
                table.for_each(|table| values[0] = format!("unnest({table}.a)"));
            }
            18 if columns[0].0 == Int && self.spends(100) => {
                values[0] = format!("({})::int", self.with_subquery(&[outer, &rows].concat()));
            }
            _ => {}
        }
        let list =
            values.iter().zip(columns).map(|(value, (_, name))| format!("{value} AS {name}"));
        format!("SELECT {before}{} {body}{after}", list.collect::<Vec<_>>().join(", "))
    }

    /// Makes each of `values` a key or an aggregate, and gives the clauses.
    fn grouping(
        &mut self,
        outer: &[Item],
        rows: &[Item],
        columns: Columns,
        values: &mut [String],
    ) -> String {
        let (mut keys, mut plain_keys) = (Vec::new(), Vec::new());
        for (index, (kind, _)) in columns.iter().enumerate() {
            if !self.chance(if index == 0 { 80 } else { 35 }) {
                values[index] = self.aggregate(rows, *kind);
                continue;
            }
            if self.chance(80) {
                values[index] = self.column(rows, *kind);
            }
            // A subquery cannot use a key that is an expression.
            if !values[index].contains(['(', ' ', '[']) {
                plain_keys.push((*kind, values[index].clone()));
            }
            keys.push(values[index].clone());
        }
        if keys.is_empty() || self.chance(15) {
            let kind = self.pick(&COLUMNS).0;
            keys.push(self.column(rows, kind));
        }
        let keys =
            if self.chance(8) { format!("ROLLUP ({})", keys.join(", ")) } else { keys.join(", ") };
        match self.chance(if outer.is_empty() { 70 } else { 40 }) {
            true => format!(" GROUP BY {keys} HAVING {}", self.having(outer, rows, &plain_keys)),
            false => format!(" GROUP BY {keys}"),
        }
    }
}

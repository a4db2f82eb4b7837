//! The SQL that takes one step along an edge.

use super::edge::{Edge, End};
use super::plan::{Plan, Source};
use super::query::Scalar;
use super::term::{Column, Term};

/// What the rows that are sought, or that an expression is over, are called.
pub const ALIAS: &str = "croft_row";
/// And the rows that they are sought from.
const GIVEN: &str = "croft_from";

/// The stored rows that a step starts from.
pub struct Input<'a> {
    pub name: &'a str,
    pub is_one_row: bool,
    /// Each way in which their keys are NULL, with one bit for each of the edge's keys.
    pub null_patterns: &'a [u64],
}

pub fn all(conditions: impl IntoIterator<Item = String>) -> String {
    let conditions: Vec<String> = conditions.into_iter().map(|it| format!("({it})")).collect();
    if conditions.is_empty() { "true".to_owned() } else { conditions.join(" AND ") }
}

impl Plan {
    fn column_name(&self, column: Column) -> String {
        match self.nodes[column.owner].table() {
            Some(table) => {
                table.column_names[column.number as usize - 1].clone().unwrap_or_default()
            }
            None => format!("k{}", column.number),
        }
    }

    /// With the columns of `node` under [`ALIAS`].
    pub fn sql(&self, term: &Term, node: usize) -> String {
        term.sql(|column| {
            let alias = if column.owner == node { ALIAS } else { GIVEN };
            format!("{alias}.{}", self.column_name(column))
        })
    }

    fn each_sql<'a>(&self, all: impl IntoIterator<Item = &'a Scalar>, node: usize) -> Vec<String> {
        all.into_iter().map(|condition| self.sql(&condition.term, node)).collect()
    }

    /// True for the node's rows that have a say.
    pub fn filter_sql(&self, node: usize) -> String {
        all(self.each_sql(&self.nodes[node].filter, node))
    }

    /// True for those of them whose addition, or else whose removal, is not harmless by its sign.
    pub fn harmful_sql(&self, node: usize, adds: bool) -> String {
        let exempt = self.nodes[node].exempt[usize::from(!adds)].iter();
        all([self.filter_sql(node)]
            .into_iter()
            .chain(exempt.map(|term| format!("NOT ({})", self.sql(term, node)))))
    }

    /// Over a row at one end of the edge: whether it can join to anything, and then its keys.
    pub fn keys_sql(&self, edge: &Edge, end: End) -> Vec<String> {
        let node = edge.node(end);
        let keys = edge.keys.iter().map(|key| self.sql(&key.sides[end as usize].term, node));
        self.guarded(edge, end, keys.collect())
    }

    /// As [`Self::keys_sql`], but with the other end's row in place of the keys. That takes no query
    /// where the other end is a node of keys, all of which this end gives.
    pub fn projection_sql(&self, edge: &Edge, end: End) -> Option<Vec<String>> {
        let (node, other) = (edge.node(end), end.other());
        let Source::Keys(keys) = &self.nodes[edge.node(other)].source else { return None };
        let column = |(index, key_type): (usize, &super::query::KeyType)| {
            let key = edge.keys.iter().find(|key| {
                let (ours, theirs) = (&key.sides[end as usize], &key.sides[other as usize]);
                let fits = ours.value_type.as_ref().is_some_and(|ours| key_type.holds(ours));
                theirs.term.columns[0].number as usize == index + 1
                    && ((edge.is_grouping && end == End::Child) || (theirs.is_natural && fits))
            })?;
            Some(format!("({})::{}", self.sql(&key.sides[end as usize].term, node), key_type.sql))
        };
        Some(self.guarded(
            edge,
            end,
            keys.types.iter().enumerate().map(column).collect::<Option<_>>()?,
        ))
    }

    /// No value is computed for a row that a filter leaves out.
    fn guarded(&self, edge: &Edge, end: End, values: Vec<String>) -> Vec<String> {
        let node = edge.node(end);
        let parent_filter = edge.parent_filter.iter().filter(|_| end == End::Parent);
        let filters = self.each_sql(self.nodes[node].filter.iter().chain(parent_filter), node);
        let strict = edge.keys.iter().filter(|key| !key.equality.matches_nulls);
        let present = strict.map(|key| self.sql(&key.sides[end as usize].term, node));
        let present = present.map(|key| format!("({key}) IS DISTINCT FROM NULL"));
        let counts = all(filters.iter().cloned().chain(present));
        let value = |value: String| match filters.is_empty() {
            true => value,
            false => format!("CASE WHEN {} THEN {value} END", all(filters.clone())),
        };
        values.into_iter().map(value).chain([counts]).collect()
    }

    /// A select list in the node's layout. A table's columns other than `wanted` are NULL.
    pub fn select_list(&self, node: usize, wanted: &[i16]) -> String {
        let Some(table) = self.nodes[node].table() else { return format!("{ALIAS}.*") };
        let item = |(name, number): (&Option<String>, i16)| match name {
            Some(name) if wanted.contains(&number) => format!("{ALIAS}.{name}"),
            _ => "NULL::pg_catalog.int4".to_owned(),
        };
        table.column_names.iter().zip(1..).map(item).collect::<Vec<_>>().join(", ")
    }

    /// A table, or `(SELECT keys FROM entry WHERE filter)` for each entry. The server would not pass a
    /// join's values into a UNION of those.
    fn sources_sql(&self, node: usize) -> Vec<String> {
        let keys = match &self.nodes[node].source {
            Source::Table { table, .. } => return vec![table.sql.clone()],
            Source::Keys(keys) => keys,
        };
        let branches = keys.entries.iter().flat_map(|entry| {
            let columns =
                entry.terms.iter().zip(&keys.types).zip(1..).map(|((term, key), number)| {
                    format!("({})::{} AS k{number}", self.sql(term, entry.node), key.sql)
                });
            let columns = columns.collect::<Vec<_>>().join(", ");
            let (sources, filter) = (self.sources_sql(entry.node), self.filter_sql(entry.node));
            let branch = move |it| format!("(SELECT {columns} FROM {it} {ALIAS} WHERE {filter})");
            sources.into_iter().map(branch)
        });
        branches.collect()
    }

    /// The rows at `end` that join to the input, each once.
    ///
    /// ```sql
    /// SELECT ... FROM t croft_row WHERE filter AND EXISTS (SELECT FROM input croft_from WHERE keys)
    /// SELECT DISTINCT ON (address) ... FROM input croft_from, t croft_row WHERE filter AND conditions
    /// ```
    ///
    /// The server can drive an index from an EXISTS only by equalities. No index serves `IS NOT
    /// DISTINCT FROM`, so each pattern of NULLs has a query of its own, under a UNION ALL.
    pub fn step_sql(&self, edge: &Edge, end: End, input: &Input, wanted: &[i16]) -> String {
        let node = edge.node(end);
        let (list, sources) = (self.select_list(node, wanted), self.sources_sql(node));
        let (filter, given) = (self.filter_sql(node), format!("{} {GIVEN}", input.name));
        let query = |source: &String, nulls: &u64| {
            let joined = all(self.joining_sql(edge, end, *nulls));
            let is_keys = self.nodes[node].table().is_none();
            if !input.is_one_row && edge.conditions.is_empty() && !edge.keys.is_empty() {
                let distinct = if is_keys { "DISTINCT " } else { "" };
                return format!(
                    "SELECT {distinct}{list} FROM {source} {ALIAS} WHERE {filter} \
                     AND EXISTS (SELECT FROM {given} WHERE {joined})"
                );
            }
            let distinct = match (is_keys, input.is_one_row) {
                (true, _) => "DISTINCT ".to_owned(),
                (false, true) => String::new(),
                (false, false) => format!("DISTINCT ON ({ALIAS}.tableoid, {ALIAS}.ctid) "),
            };
            format!(
                "SELECT {distinct}{list} FROM {given}, {source} {ALIAS} WHERE {filter} AND {joined}"
            )
        };
        let patterns = if input.null_patterns.is_empty() { &[0] } else { input.null_patterns };
        let queries = sources.iter().flat_map(|it| patterns.iter().map(|nulls| query(it, nulls)));
        queries.collect::<Vec<_>>().join(if sources.len() > 1 { " UNION " } else { " UNION ALL " })
    }

    fn joining_sql(&self, edge: &Edge, end: End, nulls: u64) -> Vec<String> {
        let node = edge.node(end);
        let mut conditions = self.each_sql(edge.parent_filter.iter().chain(&edge.conditions), node);
        for (index, key) in edge.keys.iter().enumerate() {
            if nulls >> index & 1 == 1 {
                let is_null = |end: End| self.sql(&key.sides[end as usize].term, node);
                conditions
                    .extend([end, end.other()].map(|end| format!("({}) IS NULL", is_null(end))));
            } else {
                conditions.push(self.sql(&key.equal, node));
            }
        }
        for test in edge.conditions.iter().filter_map(Scalar::test) {
            if let Some([sought, given]) = edge.searched(test, end)
                && let Some(hint) = &sought.hint
            {
                conditions.push(self.sql(&Term::format(hint, &[&sought.term, &given.term]), node));
            }
        }
        conditions
    }
}

//! Aggregates over one table that can be had from running sums, and the SQL for those.
//!
//! A group's sums are numerics: its number of rows, and then what each aggregate needs. `min` and
//! `max` need none, since an index gives them.

use super::edge::End;
use super::plan::{Plan, Source};
use super::query::{Aggregation, Function, KeyType, Measure};
use super::sql::{ALIAS, all};
use super::term::Term;

const SUMMARY: &str = "croft_total";

#[derive(Clone, Debug)]
pub struct Totals {
    pub node: usize,
    pub aggregation: Aggregation,
    table: String,
    /// Over a row of the node's parent: the keys of the group that it needs.
    given: Vec<Term>,
}

/// One sum: of `value`, or else a count, over the rows that meet `condition`.
struct Sum {
    value: Option<String>,
    condition: String,
}

impl Plan {
    /// Those whose groups the walk can name: there is one, or the node's edge has all of their keys.
    pub fn totals(&self) -> Vec<Totals> {
        let of_node =
            |node: usize| {
                let table = self.nodes[node].table().filter(|_| !self.nodes[node].is_pivot)?;
                let aggregation = table.aggregation.clone()?;
                let given =
                    aggregation.keys.iter().map(|key| self.given(node, &key.sql, &key.value_type));
                let given: Vec<Term> = given.collect::<Option<_>>()?;
                let is_locked_by_key =
                    self.nodes[node].edge().map_or(0, |edge| edge.keys.len()) == given.len();
                (is_locked_by_key && self.nodes[node].is_tied() != given.is_empty())
                    .then(|| Totals { node, aggregation, table: table.sql.clone(), given })
            };
        (0..self.nodes.len()).filter_map(of_node).collect()
    }

    fn given(&self, node: usize, key: &str, key_type: &KeyType) -> Option<Term> {
        let edge = self.nodes[node].edge()?;
        let parent = &self.nodes[edge.node(End::Parent)];
        let place = match &parent.source {
            Source::Keys(keys) if edge.is_grouping => {
                let entry = keys.entries.iter().find(|entry| entry.node == node)?;
                entry.terms.iter().position(|term| self.sql(term, node) == key)?
            }
            _ => edge.keys.iter().position(|each| {
                let [ours, theirs] = &each.sides;
                let fits = |theirs: &KeyType| {
                    theirs.id == key_type.id || theirs.width.and(key_type.width).is_some()
                };
                self.sql(&ours.term, node) == key && theirs.value_type.as_ref().is_some_and(fits)
            })?,
        };
        Some(edge.keys[place].sides[End::Parent as usize].term.clone())
    }
}

impl Totals {
    fn sums(&self) -> Vec<Sum> {
        let rows = Sum { value: None, condition: "true".to_owned() };
        [rows].into_iter().chain(self.aggregation.measures.iter().flat_map(sums_of)).collect()
    }

    pub fn width(&self) -> usize {
        self.sums().len()
    }

    /// A NULL key then has no sums, since the index would be searched for it in another way.
    pub fn has_extremes(&self) -> bool {
        self.aggregation
            .measures
            .iter()
            .any(|measure| matches!(measure.function, Function::Min | Function::Max))
    }

    /// All integers are kept as one type, so that a join of two widths finds them.
    fn as_kept(&self, keys: impl Iterator<Item = String>) -> Vec<String> {
        let cast = |(sql, key): (String, &super::query::GroupKey)| {
            let kept = if key.value_type.width.is_some() { "bigint" } else { &key.value_type.sql };
            format!("({sql})::{kept}{}", key.collate)
        };
        keys.zip(&self.aggregation.keys).map(cast).collect()
    }

    fn guarded(counts: String, values: Vec<String>) -> Vec<String> {
        let guard = |value: String| format!("CASE WHEN {counts} THEN {value} END");
        values.into_iter().map(guard).chain([counts.clone()]).collect()
    }

    /// Over one of the table's rows: its keys, with `sums` its share in each, and whether it counts.
    pub fn row_sql(&self, sums: bool) -> Vec<String> {
        let mut values = self.as_kept(self.aggregation.keys.iter().map(|key| key.sql.clone()));
        values.extend(self.sums().into_iter().filter(|_| sums).map(|Sum { value, condition }| {
            let value = value.unwrap_or_else(|| "1".to_owned());
            format!("CASE WHEN {condition} THEN ({value})::numeric ELSE 0::numeric END")
        }));
        Self::guarded(all(self.aggregation.filter.iter().cloned()), values)
    }

    /// The same, without sums, over a row of the node's parent.
    pub fn given_sql(&self, plan: &Plan) -> Vec<String> {
        let edge = plan.nodes[self.node].edge().expect("a node with keys has an edge");
        let keys = self.given.iter().map(|term| plan.sql(term, edge.node(End::Parent)));
        let counts =
            plan.keys_sql(edge, End::Parent).pop().expect("it ends with whether the row counts");
        Self::guarded(counts, self.as_kept(keys))
    }

    fn rows_sql(&self, conditions: impl Iterator<Item = String>) -> String {
        format!(
            "FROM {} {ALIAS} WHERE {}",
            self.table,
            all(self.aggregation.filter.iter().cloned().chain(conditions))
        )
    }

    fn has_keys(
        &self,
        value: impl Fn(usize) -> String,
        nulls: u64,
    ) -> impl Iterator<Item = String> {
        self.aggregation.keys.iter().enumerate().map(move |(index, key)| match nulls >> index & 1 {
            1 => format!("({}) IS NULL", key.sql),
            _ => format!(
                "({})::{} {} {}",
                key.sql,
                key.value_type.sql,
                key.value_type.equality.sql,
                value(index + 1)
            ),
        })
    }

    fn sums_sql(&self) -> Vec<String> {
        let sum = |Sum { value, condition }| match value {
            Some(value) => format!("coalesce(sum({value}) FILTER (WHERE {condition}), 0)::numeric"),
            None => format!("(count(*) FILTER (WHERE {condition}))::numeric"),
        };
        self.sums().into_iter().map(sum).collect()
    }

    /// The sums of the group whose keys are the parameters, or NULL where `nulls` has their bit.
    pub fn group_sql(&self, nulls: u64) -> String {
        let from = self.rows_sql(self.has_keys(|number| format!("${number}"), nulls));
        format!("SELECT {} {from}", self.sums_sql().join(", "))
    }

    /// The keys and sums of each group that has so many rows.
    pub fn large_groups_sql(&self, least: u64) -> String {
        let keys = self.as_kept(self.aggregation.keys.iter().map(|key| key.sql.clone()));
        let group_by = if keys.is_empty() { "()".to_owned() } else { keys.join(", ") };
        let (columns, from) =
            ([keys, self.sums_sql()].concat().join(", "), self.rows_sql(None.into_iter()));
        format!("SELECT {columns} {from} GROUP BY {group_by} HAVING count(*) >= {least}")
    }

    /// The query's HAVING clause over a row of one group's sums, if those are all that it needs.
    pub fn having_sql(&self) -> Option<String> {
        let (mut values, mut next) = (Vec::new(), 2);
        for measure in &self.aggregation.measures {
            let [first, second] = [next, next + 1].map(|number| format!("{ALIAS}.k{number}"));
            values.push(format!(
                "({})::{}",
                from_sums(measure, &first, &second)?,
                measure.type_sql
            ));
            next += sums_of(measure).len();
        }
        Some(self.aggregation.having.as_ref()?.sql(|column| values[column.number as usize].clone()))
    }

    /// From an input with one row of keys and sums for each group:
    ///
    /// ```sql
    /// SELECT an aggregate that stands for each of the query's FROM (SELECT keys, values FROM input) groups
    /// ```
    pub fn summary_sql(&self, input: &str) -> String {
        let keys = &self.aggregation.keys;
        let column = |number: usize| format!("{SUMMARY}.k{number}");
        let mut columns: Vec<String> = (1..)
            .zip(keys)
            .map(|(number, key)| format!("{}::{}", column(number), key.type_sql))
            .collect();
        let (mut aggregates, mut next) = (Vec::new(), keys.len() + 2);
        for (index, measure) in self.aggregation.measures.iter().enumerate() {
            let (first, second) = (column(next), column(next + 1));
            next += sums_of(measure).len();
            let extreme = |name: &str| {
                let conditions = self.has_keys(column, 0).chain(measure.filter.clone());
                format!(
                    "(SELECT {name}({}) {})",
                    measure.argument.as_deref().unwrap_or_default(),
                    self.rows_sql(conditions)
                )
            };
            let value = from_sums(measure, &first, &second).unwrap_or_else(|| {
                extreme(if measure.function == Function::Min { "min" } else { "max" })
            });
            columns.push(format!("({value})::{} AS v{index}", measure.type_sql));
            aggregates.push(match measure.function {
                Function::Count => format!("coalesce(max(v{index}), 0)"),
                Function::BoolAnd | Function::BoolOr => format!("bool_or(v{index})"),
                _ => format!("max(v{index})"),
            });
        }
        format!(
            "SELECT {} FROM (SELECT {} FROM {input} {SUMMARY}) groups",
            aggregates.join(", "),
            columns.join(", ")
        )
    }
}

/// `None` for one that has no sums.
fn from_sums(measure: &Measure, first: &str, second: &str) -> Option<String> {
    Some(match measure.function {
        Function::Count => first.to_owned(),
        // A count can be short of a row that was added harmlessly, while its sum is not.
        Function::Sum => format!("CASE WHEN {first} <> 0 OR {second} <> 0 THEN {second} END"),
        Function::Avg => format!("{second} / nullif({first}, 0)"),
        Function::BoolAnd => {
            format!("CASE WHEN {second} > 0 THEN false WHEN {first} > 0 THEN true END")
        }
        Function::BoolOr => {
            format!("CASE WHEN {first} > 0 THEN true WHEN {second} > 0 THEN false END")
        }
        Function::Min | Function::Max => return None,
    })
}

fn sums_of(measure: &Measure) -> Vec<Sum> {
    let argument = measure.argument.as_deref().unwrap_or("true");
    let count = |test: &str| Sum {
        value: None,
        condition: all(measure.filter.iter().cloned().chain([format!("({argument}) {test}")])),
    };
    let present = || count("IS DISTINCT FROM NULL");
    match measure.function {
        Function::Count => vec![present()],
        Function::Sum | Function::Avg => {
            vec![present(), Sum { value: Some(argument.to_owned()), ..present() }]
        }
        Function::BoolAnd | Function::BoolOr => vec![count("IS TRUE"), count("IS FALSE")],
        Function::Min | Function::Max => Vec::new(),
    }
}

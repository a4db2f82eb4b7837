//! What judging a write reads: the indexes that it wants, and where none would do.

use super::edge::{Edge, End};
use super::plan::{Plan, Source, Tie};
use super::query::Method;
use super::term::Term;

/// A search of one table, by values that come from another.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub node: usize,
    pub terms: Vec<(Method, Term)>,
}

impl Plan {
    /// Each step that judging a change to `node` takes, as an edge and the end that is sought: up
    /// to a pivot, and from there to all that a violation reads.
    pub fn steps(&self, node: usize) -> Vec<(&Edge, End)> {
        let path = self.path(node);
        let Some(pivot) = path.iter().position(|node| self.nodes[*node].is_pivot) else {
            return Vec::new();
        };
        let up = path[..pivot].iter().filter_map(|node| self.nodes[*node].edge());
        let mut steps: Vec<_> = up.map(|edge| (edge, End::Parent)).collect();
        let mut waiting = vec![(path[pivot], None)];
        while let Some((node, from)) = waiting.pop() {
            for (edge, end) in self.onward(node, from) {
                steps.push((edge, end.other()));
                waiting.push((edge.node(end.other()), Some(node)));
            }
        }
        steps
    }

    /// Why a change to `node` has a whole table read, if it does.
    pub fn why_whole(&self, node: usize) -> Option<String> {
        let name = |node: usize| &self.tables_of(node)[0].name;
        let unserved = |(edge, end): (&Edge, End)| {
            let (sought, given) = (name(edge.node(end)), name(edge.node(end.other())));
            match edge.conditions.is_empty() {
                _ if edge.can_search(end) || self.seeks_nulls(edge.node(End::Child)) => None,
                true => Some(format!("no condition joins {given} to {sought}")),
                false => {
                    Some(format!("no index can serve the condition that joins {given} to {sought}"))
                }
            }
        };
        let cause = |node: usize| match &self.nodes[node].tie {
            Tie::Untied(cause) if self.nodes[node].table().is_some() => Some(cause.clone()),
            _ => None,
        };
        let own = cause(node).or_else(|| self.steps(node).into_iter().find_map(unserved));
        own.or_else(|| (0..self.nodes.len()).find_map(cause))
    }

    /// The searches that judging a change to `node` makes.
    pub fn lookups(&self, node: usize) -> Vec<Lookup> {
        let mut lookups = Vec::new();
        let needs_query =
            |(edge, end): &(&Edge, End)| self.projection_sql(edge, end.other()).is_none();
        for (edge, end) in self.steps(node).into_iter().filter(needs_query) {
            let keys =
                edge.keys.iter().map(|key| (Method::Equal, key.sides[end as usize].term.clone()));
            let mut terms: Vec<(Method, Term)> = keys.collect();
            let mut alternatives = Vec::new();
            for condition in &edge.conditions {
                let sought = condition.tests.iter().map(|test| {
                    let [sought, _] = edge.searched(test, end)?;
                    Some((sought.method?, sought.term.clone()))
                });
                match sought.collect::<Option<Vec<_>>>() {
                    Some(sought) if sought.len() == 1 => terms.extend(sought),
                    Some(sought) if alternatives.is_empty() => alternatives = sought,
                    _ => {}
                }
            }
            if terms.is_empty() && self.seeks_nulls(edge.node(End::Child)) {
                let filter = match end {
                    End::Child => &self.nodes[edge.node(end)].filter,
                    End::Parent => &edge.parent_filter,
                };
                let null_test = filter.iter().find(|condition| condition.is_null_test);
                terms.extend(null_test.map(|it| (Method::Equal, Term::of(it.term.columns[0]))));
            }
            let searches = match terms.is_empty() {
                true => alternatives.into_iter().map(|term| vec![term]).collect(),
                false => vec![terms],
            };
            searches
                .into_iter()
                .for_each(|terms| self.add_lookup(edge.node(end), terms, &mut lookups));
        }
        lookups
    }

    fn add_lookup(&self, node: usize, mut terms: Vec<(Method, Term)>, lookups: &mut Vec<Lookup>) {
        match &self.nodes[node].source {
            Source::Table { .. } => {
                terms.sort_by_key(|(method, _)| *method);
                lookups.push(Lookup { node, terms });
            }
            Source::Keys(keys) => {
                for entry in &keys.entries {
                    let in_entry = |(method, term): &(Method, Term)| {
                        let own =
                            |key: super::Column| Some(entry.terms[key.number as usize - 1].clone());
                        Some((*method, term.substitute(own)?))
                    };
                    self.add_lookup(
                        entry.node,
                        terms.iter().filter_map(in_entry).collect(),
                        lookups,
                    );
                }
            }
        }
    }
}

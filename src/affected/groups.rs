//! Nodes that stand for the keys of groups: those of GROUP BY, DISTINCT, PARTITION BY, a set
//! operation or a FULL JOIN.
//!
//! Such a node's rows are the keys of its entries' rows. A group is evaluated by narrowing each entry
//! to the rows with its key, which the server would not do for a join.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::edge::MOST_KEYS;
use super::plan::{Node, Source};
use super::query::{KeyType, Scalar};
use super::resolve::{Condition, Resolver, Via};
use super::survey::{Fence, Grouping};
use super::term::Term;

#[derive(Clone, Debug)]
pub struct Keys {
    pub types: Vec<KeyType>,
    pub entries: Vec<Entry>,
    /// Every group comes from an entry. A branch such as `UNION SELECT 0` has none.
    pub is_complete: bool,
}

/// The node whose rows give one branch its keys.
#[derive(Clone, Debug)]
pub struct Entry {
    pub node: usize,
    pub terms: Vec<Term>,
    pub types: Vec<KeyType>,
    pub(super) fence: Fence,
    pub(super) may_fail: bool,
}

impl Resolver<'_> {
    /// Where keys come from several tables, those of one are enough: they only make larger groups.
    pub fn add_keys(&mut self, grouping: &Grouping) {
        if grouping.branches.iter().all(|(fence, _)| self.is_correlated(*fence)) {
            return;
        }
        let mut choices: BTreeMap<Vec<Option<usize>>, Vec<usize>> = BTreeMap::new();
        for column in 0..grouping.types.len() {
            let node = |branch| Some(self.key(grouping, branch, column)?.0.columns[0].owner);
            let nodes: Vec<Option<usize>> = (0..grouping.branches.len()).map(node).collect();
            if nodes.iter().any(Option::is_some) {
                choices.entry(nodes).or_default().push(column);
            }
        }
        // A key that something joins on is likely to make small groups.
        let worth = |column: &usize| {
            let is_equated = |owner, number| self.survey.equated.contains(&(owner, number));
            let key = grouping.branches[0].1.get(*column).into_iter().flatten();
            let mut inside = key.flat_map(|(term, _)| &term.columns);
            let outside = grouping.item.is_some_and(|item| is_equated(item, *column as i16 + 1));
            (outside, inside.any(|column| is_equated(column.owner, column.number)))
        };
        let best = choices.into_iter().max_by_key(|(nodes, columns)| {
            let branches = nodes.iter().flatten().count();
            (branches, columns.iter().map(worth).max(), columns.len(), Reverse(columns[0]))
        });
        let Some((nodes, mut columns)) = best else { return };
        // A set operation under a GROUP BY is read by those groups, so finer ones only want more indexes.
        let output = |column: &usize| grouping.item.map(|item| (item, *column as i16 + 1));
        let is_grouped =
            |it: &usize| output(it).is_some_and(|it| self.survey.grouped.contains(&it));
        if grouping.branches.len() > 1 && columns.iter().any(is_grouped) {
            columns.retain(|column| is_grouped(column) || worth(column).0);
        }
        columns.truncate(MOST_KEYS);
        let entry = |(branch, node): (usize, &Option<usize>)| {
            let keys = columns.iter().map(|column| self.key(grouping, branch, *column));
            let (terms, types): (Vec<Term>, _) =
                keys.collect::<Option<Vec<_>>>()?.into_iter().unzip();
            let may_fail = terms.iter().any(|term| term.as_column().is_none());
            Some(Entry {
                node: (*node)?,
                terms,
                types,
                fence: grouping.branches[branch].0,
                may_fail,
            })
        };
        let keys = Keys {
            types: columns.iter().filter_map(|column| grouping.types[*column].clone()).collect(),
            entries: nodes.iter().enumerate().filter_map(entry).collect(),
            is_complete: nodes.iter().all(Option::is_some),
        };
        for (column, number) in columns.iter().zip(1..) {
            self.outputs.extend(output(column).map(|output| (output, (self.nodes.len(), number))));
        }
        let can_pivot = grouping.place.is_top && keys.is_complete;
        self.nodes.push(Node::new(Source::Keys(keys), can_pivot));
        self.places.push(grouping.place.clone());
    }

    /// The branch's value of a key, if it comes from one node that has a row in each of its groups.
    fn key(&self, grouping: &Grouping, branch: usize, column: usize) -> Option<(Term, KeyType)> {
        let (fence, keys) = &grouping.branches[branch];
        let (term, own_type) = keys.get(column)?.clone()?;
        let fences = [&grouping.place.fences[..], &[*fence]].concat();
        let (tests, is_null_test) = Default::default();
        let scalar = Scalar { term, is_immutable: true, may_fail: false, tests, is_null_test };
        let mut passed = Condition::new(&scalar, &fences);
        let term = self.term(&scalar.term, Via::Keys, &mut passed)?;
        let [node] = term.owners()[..] else { return None };
        let is_sound = grouping.types[column].as_ref()?.holds(&own_type)
            && passed.scalar.is_immutable
            && self.places[node].fences == fences
            && self.nodes[node].can_be_parent()
            && (term.as_column().is_some() || !term.columns.iter().any(|it| self.is_inexact(it)));
        is_sound.then_some((term, own_type))
    }

    /// Whether the rows behind `fence` are joined on equality to a row outside. The server then
    /// evaluates them for that row alone.
    fn is_correlated(&self, fence: Fence) -> bool {
        let is_inside = |term: &Term| {
            let fences = |item| match self.tables.get(&item) {
                Some(node) => Some(&self.places[*node].fences),
                None => self.survey.derived.get(&item).map(|derived| &derived.fences),
            };
            Some(fences(term.columns.first()?.owner)?.contains(&fence))
        };
        let inside =
            self.survey.conditions.iter().filter(|(_, fences)| fences.last() == Some(&fence));
        let mut equalities = inside.filter_map(|(scalar, _)| scalar.equality());
        equalities.any(|(_, [one, other])| {
            is_inside(&one.term)
                .zip(is_inside(&other.term))
                .is_some_and(|(one, other)| one != other)
        })
    }
}

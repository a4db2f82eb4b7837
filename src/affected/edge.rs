//! What ties a node to its parent.

use super::groups::{Entry, Keys};
use super::query::{Comparison, Equality, Method, Scalar, Side, Test};
use super::resolve::Condition;
use super::survey::Place;
use super::term::{Column, Term};

/// Each takes a bit in a pattern of NULLs.
pub(super) const MOST_KEYS: usize = 32;
/// Each pattern of NULLs takes a query. With more, a step fails and the part is judged whole.
pub const MOST_NULL_PATTERNS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Child,
    Parent,
}

impl End {
    pub fn other(self) -> Self {
        if self == Self::Child { Self::Parent } else { Self::Child }
    }
}

#[derive(Clone, Debug)]
pub struct Edge {
    /// By [`End`].
    pub nodes: [usize; 2],
    /// Two writers whose rows differ in these cannot meet here.
    pub keys: Vec<Key>,
    /// The other conditions between the two.
    pub conditions: Vec<Scalar>,
    /// The child matters only to parent rows that meet these.
    pub parent_filter: Vec<Scalar>,
    /// The parent is the keys of groups that the child's rows are in.
    pub is_grouping: bool,
    /// By [`End`]: the rule's own SQL would read all of that table, given a row of the other.
    pub is_hidden: [bool; 2],
}

#[derive(Clone, Debug)]
pub struct Key {
    /// By [`End`], as are the equality's hashes.
    pub sides: [Side; 2],
    pub equality: Equality,
    /// True if they are equal and not NULL.
    pub equal: Term,
    pub may_fail: bool,
}

/// How well an edge narrows the search, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grip {
    None,
    /// No index can serve its conditions.
    Unindexed,
    Indexed,
    Keys(usize),
}

impl Edge {
    /// `conditions` are over these two nodes, or the parent alone.
    pub fn new(nodes: [usize; 2], conditions: &[&Condition], places: &[Place]) -> Self {
        let mut edge = Self::bare(nodes);
        for condition in conditions {
            let scalar = &condition.scalar;
            if scalar.term.is_over(nodes[End::Parent as usize]) {
                edge.parent_filter.extend(scalar.is_immutable.then(|| scalar.clone()));
                continue;
            }
            match Key::new(scalar, nodes).filter(|_| edge.keys.len() < MOST_KEYS) {
                Some(key) => edge.keys.push(key),
                None => edge.conditions.push(scalar.clone()),
            }
            edge.is_hidden[End::Child as usize] |= condition.is_implied;
            for (node, is_hidden) in nodes.iter().zip(&mut edge.is_hidden) {
                let mut sides = scalar.tests.iter().flat_map(|test| &test.sides);
                *is_hidden |= sides.any(|side| side.hint.is_some() && side.term.is_over(*node))
                    || scalar.equality().is_some_and(|(equality, _)| equality.matches_nulls)
                    || places[*node].planned_apart.iter().any(|it| condition.entered.contains(it));
            }
        }
        edge
    }

    pub fn bare(nodes: [usize; 2]) -> Self {
        let (keys, conditions, parent_filter, is_hidden) = Default::default();
        Self { nodes, keys, conditions, parent_filter, is_grouping: false, is_hidden }
    }

    pub fn grouping(node: usize, keys: &Keys, entry: &Entry) -> Self {
        let key = |(index, term): (usize, &Term)| {
            let (own_type, key_type) = (&entry.types[index], &keys.types[index]);
            let column = Column { owner: node, number: index as i16 + 1, is_strict: false };
            let terms = [Term::format(&format!("$1::{}", own_type.sql), &[term]), Term::of(column)];
            let side = |end: End| Side {
                term: terms[end as usize].clone(),
                is_column: end == End::Parent || term.as_column().is_some(),
                is_natural: false,
                value_type: None,
                method: Some(Method::Equal),
                hint: None,
            };
            let hashes = [own_type.equality.hashes[0], key_type.equality.hashes[0]];
            Key {
                sides: [End::Child, End::Parent].map(side),
                equality: Equality { hashes, matches_nulls: true, ..key_type.equality.clone() },
                equal: Term::format(&format!("$1 {} $2", key_type.equality.sql), &terms.each_ref()),
                may_fail: entry.may_fail,
            }
        };
        let keys = entry.terms.iter().enumerate().map(key).collect();
        Self { keys, is_grouping: true, is_hidden: [true, false], ..Self::bare([entry.node, node]) }
    }

    pub fn node(&self, end: End) -> usize {
        self.nodes[end as usize]
    }

    /// The side of `test` by which an index finds the rows at `end`, and the side that it is given.
    pub fn searched<'a>(&self, test: &'a Test, end: End) -> Option<[&'a Side; 2]> {
        let [one, other] = &test.sides;
        [[one, other], [other, one]].into_iter().find(|[sought, given]| {
            sought.method.is_some()
                && sought.term.is_over(self.node(end))
                && given.term.is_over(self.node(end.other()))
        })
    }

    pub fn can_search(&self, end: End) -> bool {
        let is_served = |condition: &Scalar| {
            let mut tests = condition.tests.iter();
            tests.len() > 0 && tests.all(|test| self.searched(test, end).is_some())
        };
        !self.keys.is_empty() || self.conditions.iter().any(is_served)
    }

    pub fn grip(&self) -> Grip {
        match (self.keys.len(), self.conditions.len()) {
            (0, 0) => Grip::None,
            (0, _) if self.can_search(End::Parent) => Grip::Indexed,
            (0, _) => Grip::Unindexed,
            (keys, _) => Grip::Keys(keys),
        }
    }

    /// Any row of the child bears on every row of the parent.
    pub fn is_bare(&self) -> bool {
        self.grip() == Grip::None && self.parent_filter.is_empty()
    }

    pub fn may_fail(&self) -> bool {
        let nullable = self.keys.iter().filter(|key| key.equality.matches_nulls).count();
        !self.conditions.is_empty()
            || nullable > MOST_NULL_PATTERNS.ilog2() as usize
            || self.keys.iter().any(|key| key.may_fail)
            || self.parent_filter.iter().any(|condition| condition.may_fail)
    }
}

impl Key {
    fn new(scalar: &Scalar, nodes: [usize; 2]) -> Option<Self> {
        let Test { comparison: Comparison::Equal(equality), sides } = scalar.test()? else {
            return None;
        };
        let order = [[0, 1], [1, 0]].into_iter().find(|order| {
            order.iter().zip(nodes).all(|(side, node)| sides[*side].term.is_over(node))
        })?;
        let equal = match equality.matches_nulls {
            true => {
                Term::format(&format!("$1 {} $2", equality.sql), &[&sides[0].term, &sides[1].term])
            }
            false => scalar.term.clone(),
        };
        scalar.is_immutable.then(|| Self {
            sides: order.map(|side| sides[side].clone()),
            equality: Equality {
                hashes: order.map(|side| equality.hashes[side]),
                ..equality.clone()
            },
            equal,
            may_fail: scalar.may_fail && !sides.iter().all(|side| side.is_column),
        })
    }
}

//! Conditions over the items of FROM clauses, rewritten over the plan's nodes.

use std::collections::BTreeMap;

use super::plan::{Node, Source};
use super::query::{Comparison, Expr, Method, Scalar, Side, Test};
use super::survey::{Fence, Place, Survey};
use super::term::{Column, Term};

/// The nodes so far, and what leads to them.
pub struct Resolver<'a> {
    pub survey: &'a Survey<'a>,
    pub nodes: Vec<Node>,
    pub places: Vec<Place>,
    /// The node of each item that is a table.
    pub tables: BTreeMap<usize, usize>,
    /// The column of a node of keys that an item's output is.
    pub outputs: BTreeMap<(usize, i16), (usize, i16)>,
}

/// What the output of a query that mixes its rows is taken as.
#[derive(Clone, Copy, PartialEq)]
pub enum Via {
    /// A key, if it is one. The condition then holds for whole groups.
    Keys,
    /// The value in the row that it came from. The condition then only shows that the row exists.
    Rows,
}

#[derive(Clone)]
pub struct Condition {
    pub scalar: Scalar,
    pub fences: Vec<Fence>,
    /// It says nothing of which rows matter behind these.
    crossed: Vec<Fence>,
    /// The items that the server plans apart, and that it reaches into.
    pub entered: Vec<usize>,
    /// It stands in a subquery, where the server cannot use it to find the rows outside.
    pub is_implied: bool,
}

impl Condition {
    pub fn new(scalar: &Scalar, fences: &[Fence]) -> Self {
        let (crossed, entered, is_implied) = Default::default();
        Self { scalar: scalar.clone(), fences: fences.to_vec(), crossed, entered, is_implied }
    }

    pub fn applies_at(&self, place: &Place) -> bool {
        !self.crossed.iter().any(|fence| place.fences.contains(fence))
    }

    /// Whether the rows behind `fences` can be missing, or NULL, as this condition sees them.
    fn sees_as_nullable(&self, fences: &[Fence]) -> bool {
        let is_between =
            |fence: &&Fence| !self.fences.contains(fence) && !self.crossed.contains(fence);
        fences.iter().any(|fence| is_between(&fence))
    }
}

impl Resolver<'_> {
    /// Each way in which the condition can be put.
    pub fn conditions(&self, scalar: &Scalar, fences: &[Fence]) -> Vec<Condition> {
        let scalar = self.as_membership(scalar).unwrap_or_else(|| scalar.clone());
        let ways = [Via::Keys, Via::Rows].map(|via| self.condition(&scalar, fences, via));
        let mut found: Vec<Condition> = ways.into_iter().flatten().collect();
        found.dedup_by(|one, other| one.scalar.term == other.scalar.term);
        let on_own_keys = found.first().and_then(|first| self.on_own_keys(first));
        found.extend(on_own_keys);
        found.retain(|condition| self.is_usable(condition));
        found
    }

    fn condition(&self, scalar: &Scalar, fences: &[Fence], via: Via) -> Option<Condition> {
        let mut condition = Condition::new(scalar, fences);
        let mut resolved = scalar.clone();
        map_terms(&mut resolved, |term| self.term(term, via, &mut condition))?;
        resolved.may_fail = condition.scalar.may_fail;
        resolved.is_immutable = condition.scalar.is_immutable;
        Some(Condition { scalar: resolved, ..condition })
    }

    /// What it passes on the way is noted in `condition`.
    pub fn term(&self, term: &Term, via: Via, condition: &mut Condition) -> Option<Term> {
        term.substitute(|column| self.column(column, via, condition))
    }

    fn column(&self, column: Column, via: Via, condition: &mut Condition) -> Option<Term> {
        if let Some(node) = self.tables.get(&column.owner) {
            return (column.number > 0).then(|| Term::of(Column { owner: *node, ..column }));
        }
        let derived = self.survey.derived.get(&column.owner)?;
        if derived.mixing.is_some() && via == Via::Keys {
            let (owner, number) = *self.outputs.get(&(column.owner, column.number))?;
            return Some(Term::of(Column { owner, number, ..column }));
        }
        let output = derived.select.outputs.get(usize::try_from(column.number - 1).ok()?)?;
        let scalar = output.expr.as_scalar()?;
        let is_column = scalar.term.as_column().is_some();
        // An outer join makes an output NULL, whatever it would have computed.
        if condition.sees_as_nullable(&derived.fences) && !(is_column && column.is_strict) {
            return None;
        }
        if derived.select.is_fenced {
            condition.entered.push(column.owner);
        }
        if let Some(fence) = derived.mixing {
            // ROLLUP puts NULLs in the place of its keys.
            (is_column && column.is_strict).then(|| condition.crossed.push(fence))?;
        }
        condition.scalar.may_fail |= !is_column;
        condition.scalar.is_immutable &= scalar.is_immutable;
        scalar.term.substitute(|inner| {
            let is_strict = is_column && column.is_strict;
            self.column(Column { is_strict, ..inner }, via, condition)
        })
    }

    /// `x = element`, where the element is one of `unnest(array)`, as `x = ANY (array)`.
    fn as_membership(&self, scalar: &Scalar) -> Option<Scalar> {
        let (equality, sides) =
            scalar.equality().filter(|(equality, _)| !equality.matches_nulls)?;
        [(&sides[0], &sides[1]), (&sides[1], &sides[0])].into_iter().find_map(|(element, other)| {
            let column = element.term.columns.first().filter(|_| element.is_natural)?;
            let (array, array_type) = self.array_of(*column)?;
            let hint = Side::membership_hint(array_type);
            let array = Side {
                is_column: array.as_column().is_some(),
                term: array,
                is_natural: false,
                value_type: None,
                method: Some(Method::Gin),
                hint: Some(hint),
            };
            let sql = format!("$1 {} ANY ($2)", equality.sql);
            Some(Scalar {
                term: Term::format(&sql, &[&other.term, &array.term]),
                tests: vec![Test { comparison: Comparison::Other, sides: [other.clone(), array] }],
                may_fail: true,
                ..scalar.clone()
            })
        })
    }

    fn array_of(&self, column: Column) -> Option<(Term, &str)> {
        let derived = self.survey.derived.get(&column.owner).filter(|it| it.mixing.is_none())?;
        match &derived.select.outputs.get(usize::try_from(column.number - 1).ok()?)?.expr {
            Expr::Element { array, array_type } => {
                let is_strict = array.as_column().is_some();
                let strictly = |column| Some(Term::of(Column { is_strict, ..column }));
                Some((array.substitute(strictly)?, array_type))
            }
            other => self.array_of(other.as_scalar()?.term.as_column()?),
        }
    }

    /// A condition among a group's rows, over the group's keys in place of the rows' columns. The
    /// rows then need not be read to learn what they join to.
    fn on_own_keys(&self, condition: &Condition) -> Option<Condition> {
        let as_key = |column: Column| {
            let found = self.nodes.iter().enumerate().find_map(|(owner, node)| {
                let Source::Keys(keys) = &node.source else { return None };
                let is_ours = |entry: &&super::groups::Entry| {
                    entry.node == column.owner && condition.fences.contains(&entry.fence)
                };
                let entry = keys.entries.iter().find(is_ours)?;
                let is_same = |(index, term): (usize, &Term)| {
                    term.as_column().is_some_and(|key| key.number == column.number)
                        && entry.types[index] == keys.types[index]
                };
                let number = entry.terms.iter().enumerate().position(is_same)? as i16 + 1;
                Some(Column { owner, number, ..column })
            });
            Some(Term::of(found.unwrap_or(column)))
        };
        let mut changed = condition.clone();
        map_terms(&mut changed.scalar, |term| term.substitute(as_key))?;
        (changed.scalar.term != condition.scalar.term).then_some(changed)
    }

    pub fn is_inexact(&self, column: &Column) -> bool {
        match &self.nodes[column.owner].source {
            Source::Keys(keys) => !keys.types[column.number as usize - 1].is_exact,
            Source::Table { .. } => false,
        }
    }

    fn is_usable(&self, condition: &Condition) -> bool {
        let Scalar { term, is_null_test, .. } = &condition.scalar;
        // It could be true of a row of NULLs, which is in no table.
        let rejects_nulls = |owner: &usize| {
            let fences = &self.places[*owner].fences;
            let is_rolled_up = |fence: &Fence| {
                matches!(fence, Fence::RolledUp(_)) && condition.sees_as_nullable(&[*fence])
            };
            let mut columns = term.columns.iter().filter(|column| column.owner == *owner);
            match fences.iter().any(is_rolled_up) {
                true => columns.all(|column| column.is_strict),
                false => {
                    !condition.sees_as_nullable(fences) || columns.any(|column| column.is_strict)
                }
            }
        };
        // It must not tell apart the values of one key, such as 1.0 and 1.00.
        let inexact = |term: &Term| term.columns.iter().filter(|it| self.is_inexact(it)).count();
        let sides = condition.scalar.test().into_iter().flat_map(|test| &test.sides);
        let natural = sides.filter(|side| side.is_natural).map(|side| inexact(&side.term));
        term.owners().iter().all(rejects_nulls)
            && (*is_null_test || inexact(term) == natural.sum::<usize>())
    }
}

fn map_terms(scalar: &mut Scalar, mut change: impl FnMut(&Term) -> Option<Term>) -> Option<()> {
    let stays_a_column = |term: &Term, change: &mut dyn FnMut(&Term) -> Option<Term>| {
        let changed = term.columns.first().and_then(|column| change(&Term::of(*column)));
        changed.is_some_and(|changed| changed.as_column().is_some())
    };
    scalar.is_null_test = scalar.is_null_test && stays_a_column(&scalar.term, &mut change);
    scalar.term = change(&scalar.term)?;
    for side in scalar.tests.iter_mut().flat_map(|test| &mut test.sides) {
        side.is_column = side.is_column && stays_a_column(&side.term, &mut change);
        side.is_natural &= side.is_column;
        side.term = change(&side.term)?;
    }
    Some(())
}

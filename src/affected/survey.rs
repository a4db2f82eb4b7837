//! One pass over the query, which finds for each mention of a table its harm, the columns that are
//! read, and the conditions under which its rows matter.
//!
//! Whatever reads an item is visited before the item, which then knows how it is used.

use std::collections::{BTreeMap, BTreeSet};

use super::harm::{Harm, Sense};
use super::query::{Comparison, Expr, From, Join, KeyType, Output, Scalar, Select, Shape, Table};
use super::term::{Column, Term};

/// Any more are left out, which is safe, and keeps planning linear.
const MOST_CONDITIONS: usize = 256;
const MOST_SUMS: usize = 16;
/// The item that the whole query is.
const TOP: usize = usize::MAX;

/// Something between a part of the query and what lies outside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fence {
    /// An outer join may put NULLs in place of the rows inside.
    Nullable(usize),
    /// Grouping sets may put NULLs in place of some of their columns, and leave the others.
    RolledUp(usize),
    /// The rows inside have an effect on one another.
    Mixing(usize),
}

/// Where something stands in the query.
#[derive(Clone, Default)]
pub struct Place {
    /// Outermost first.
    pub fences: Vec<Fence>,
    /// The conditions without which nothing here matters, as indexes into the survey's.
    pub context: Vec<usize>,
    /// Each row of the result is made from one row here.
    pub is_top: bool,
    /// The items around it that the server plans apart.
    pub planned_apart: Vec<usize>,
    /// The clause that keeps conditions outside from reaching here.
    pub obstacle: Option<&'static str>,
}

pub struct Mention<'a> {
    pub item: usize,
    pub table: &'a Table,
    pub place: Place,
    pub harm: Harm,
    pub columns: Vec<i16>,
    /// For an addition and for a removal: true of a row that is harmless all the same, by its sign.
    pub exempt: [Option<Term>; 2],
}

/// A subquery in FROM.
pub struct Derived<'a> {
    pub select: &'a Select,
    pub fences: Vec<Fence>,
    pub mixing: Option<Fence>,
}

/// The fence around a branch, and for each output where it comes from.
pub type BranchKeys = (Fence, Vec<Option<(Term, KeyType)>>);

/// Rows that have an effect on one another only where they agree in some keys.
pub struct Grouping {
    /// Whose outputs the keys are, by position. A FULL JOIN has none.
    pub item: Option<usize>,
    pub place: Place,
    pub types: Vec<Option<KeyType>>,
    pub branches: Vec<BranchKeys>,
}

#[derive(Default)]
pub struct Survey<'a> {
    pub mentions: Vec<Mention<'a>>,
    pub derived: BTreeMap<usize, Derived<'a>>,
    /// Inner ones first.
    pub groupings: Vec<Grouping>,
    pub conditions: Vec<(&'a Scalar, Vec<Fence>)>,
    /// Those of them that the query has only inside a subquery.
    pub implied: BTreeSet<usize>,
    /// The columns that something is compared with for equality.
    pub equated: BTreeSet<(usize, i16)>,
    /// The columns that are keys of groups.
    pub grouped: BTreeSet<(usize, i16)>,
    uses: BTreeMap<(usize, i16), Sense>,
    open: Vec<Open>,
    fences: usize,
}

/// A query whose aggregates are being visited.
struct Open {
    id: usize,
    rows: Place,
    /// Of its rows, apart from `sums`.
    harm: Harm,
    /// What a row adds to each sum, and which way that sum does harm.
    sums: Vec<(Term, Harm)>,
}

impl Open {
    fn exempt(&self, adds: bool) -> Option<Term> {
        let test = |(summand, harm): &(Term, Harm)| {
            let harm = if adds { *harm } else { harm.flipped() };
            let [least, most] = [(harm.removal, " AND $1 >= 0"), (harm.addition, " AND $1 <= 0")]
                .map(|(needed, sql)| if needed { sql } else { "" });
            // The first test fails for NaN and the infinities.
            Term::format(&format!("$1 IS NULL OR $1 - $1 = 0{least}{most}"), &[summand])
        };
        let is_harmed_anyway = if adds { self.harm.addition } else { self.harm.removal };
        let all =
            self.sums.iter().map(test).reduce(|all, one| Term::format("$1 AND $2", &[&all, &one]));
        all.filter(|_| !is_harmed_anyway && self.sums.len() <= MOST_SUMS)
    }
}

/// Whether the condition is false of a new group of the query `id`, if no row of it moves a sum the
/// harmful way. The sum of an outer query says nothing of that.
fn needs_a_harmful_sum(condition: &Expr, id: usize) -> bool {
    fn is_sum(side: &Expr, id: usize) -> bool {
        match side {
            Expr::OrZero(value) => is_sum(value, id),
            other => {
                matches!(other, Expr::Aggregate { select, summand: Some(_), .. } if *select == id)
            }
        }
    }
    match condition {
        Expr::Less { sides, is_false_at_zero } => {
            *is_false_at_zero && sides.iter().any(|side| is_sum(side, id))
        }
        Expr::Or(operands) => operands.iter().all(|operand| needs_a_harmful_sum(operand, id)),
        _ => false,
    }
}

impl Place {
    fn behind(&self, fence: Fence) -> Self {
        let fences = [&self.fences[..], &[fence]].concat();
        Self { fences, is_top: false, ..self.clone() }
    }
}

impl<'a> Survey<'a> {
    pub fn of(violations: &'a Select) -> Self {
        let mut survey = Self::default();
        survey.derive(TOP, violations, &Place { is_top: true, ..Place::default() }, Harm::ADDITION);
        survey.mentions.sort_by_key(|mention| mention.table.mention);
        survey
    }

    fn fence(&mut self, kind: fn(usize) -> Fence) -> Fence {
        self.fences += 1;
        kind(self.fences)
    }

    fn read(&mut self, column: Column, sense: Sense) {
        let known = self.uses.entry((column.owner, column.number)).or_default();
        *known = *known | sense;
    }

    fn under(&mut self, place: &Place, conditions: impl IntoIterator<Item = &'a Expr>) -> Place {
        let mut place = place.clone();
        for scalar in conditions.into_iter().filter_map(Expr::as_scalar) {
            let sides = scalar.equality().into_iter().flat_map(|(_, sides)| sides);
            let columns = sides.flat_map(|side| &side.term.columns);
            self.equated.extend(columns.map(|column| (column.owner, column.number)));
            if self.conditions.len() < MOST_CONDITIONS {
                place.context.push(self.conditions.len());
                self.conditions.push((scalar, place.fences.clone()));
            }
        }
        place
    }

    fn derive(&mut self, item: usize, select: &'a Select, outside: &Place, harm: Harm) {
        let whole_row = self.uses.get(&(item, 0)).map(|_| Sense::ANY);
        let mut senses = Vec::new();
        for (output, number) in select.outputs.iter().zip(1..) {
            senses.push(whole_row.or(self.uses.get(&(item, number)).copied()));
            if self.equated.contains(&(item, number)) {
                let columns = output.expr.as_scalar().into_iter().flat_map(|it| &it.term.columns);
                self.equated.extend(columns.map(|column| (column.owner, column.number)));
            }
        }
        let mut inside = outside.clone();
        inside.planned_apart.extend(select.is_fenced.then_some(item));
        let (mixing, branches) = self.select(select, &inside, harm, &senses);
        if mixing.is_some() {
            let key = |output: &Output| output.value_type.clone().filter(|_| output.is_key);
            let types = select.outputs.iter().map(key).collect();
            self.groupings.push(Grouping {
                item: Some(item),
                place: outside.clone(),
                types,
                branches,
            });
        }
        self.derived.insert(item, Derived { select, fences: outside.fences.clone(), mixing });
    }

    /// `senses` are those of the outputs that are read. Gives the fence around its rows, and for each
    /// branch where its outputs come from.
    fn select(
        &mut self,
        select: &'a Select,
        outside: &Place,
        harm: Harm,
        senses: &[Option<Sense>],
    ) -> (Option<Fence>, Vec<BranchKeys>) {
        let mixing = (select.shape != Shape::Rows).then(|| self.fence(Fence::Mixing));
        let mut inside = mixing.map_or_else(|| outside.clone(), |fence| outside.behind(fence));
        let (row_harm, harm) = match select.shape {
            Shape::Rows | Shape::Groups => (harm, harm),
            Shape::OneRow => (Harm::default(), harm),
            Shape::Tangled(_) => (Harm::ANY, Harm::ANY),
        };
        inside.obstacle = match select.shape {
            Shape::Tangled(clause) => Some(clause),
            Shape::OneRow => Some("an aggregate over all of its rows"),
            Shape::Rows | Shape::Groups => inside.obstacle,
        };
        let (rows, results) = if select.may_lack_rows {
            let fence = self.fence(Fence::RolledUp);
            (self.under(&inside.behind(fence), &select.conditions), inside.clone())
        } else {
            let rows = self.under(&inside, &select.conditions);
            (rows.clone(), rows)
        };
        let keys = select.outputs.iter().filter(|output| output.is_key && mixing.is_some());
        let columns = keys.filter_map(|key| key.expr.as_scalar()).flat_map(|it| &it.term.columns);
        self.grouped.extend(columns.map(|column| (column.owner, column.number)));
        let is_shielded = select.shape == Shape::Groups
            && harm == Harm::ADDITION
            && select.having.iter().any(|condition| needs_a_harmful_sum(condition, select.id));
        let own_harm = if is_shielded { Harm::default() } else { row_harm };
        self.open.push(Open {
            id: select.id,
            rows: rows.clone(),
            harm: own_harm,
            sums: Vec::new(),
        });
        for (index, output) in select.outputs.iter().enumerate() {
            let required = output.is_required.then_some(Sense::ANY);
            if let Some(sense) = required.or(senses.get(index).copied().flatten()) {
                self.expr(&output.expr, &results, sense);
            }
        }
        select.having.iter().for_each(|each| self.expr(each, &results, Sense::of_condition(harm)));
        select.others.iter().for_each(|each| self.expr(each, &inside, Sense::ANY));
        let open = self.open.pop().expect("it was pushed above");
        let row_harm = if open.sums.is_empty() { open.harm | row_harm } else { Harm::ANY };
        for condition in &select.conditions {
            self.expr(condition, &rows, Sense::of_condition(row_harm));
        }
        // So a table can be reached through a subquery of its own WHERE.
        let first = self.conditions.len();
        let rows = self.under(&rows, select.implied.iter().filter(|_| !rows.is_top));
        self.implied.extend(first..self.conditions.len());
        select
            .from
            .iter()
            .rev()
            .for_each(|from| self.from(from, &rows, row_harm, &select.conditions));

        if let ([From::Table { item, .. }], Some(mention)) =
            (&select.from[..], self.mentions.last_mut())
        {
            mention.exempt =
                [true, false].map(|adds| open.exempt(adds).filter(|term| term.is_over(*item)));
        }

        let own_key = |output: &Output| {
            let scalar = output.expr.as_scalar().filter(|scalar| scalar.is_immutable)?;
            Some((scalar.term.clone(), output.value_type.clone()?))
        };
        let own = mixing.filter(|_| select.branches.is_empty());
        let mut branches: Vec<_> = own
            .map(|fence| (fence, select.outputs.iter().map(own_key).collect()))
            .into_iter()
            .collect();
        for branch in &select.branches {
            let fence = self.fence(Fence::Mixing);
            let column = |number| Column { owner: branch.item, number, is_strict: true };
            self.read(column(0), Sense::ANY);
            let place = Place { obstacle: inside.obstacle, ..outside.behind(fence) };
            let harm = if branch.subtracts { row_harm.flipped() } else { row_harm };
            self.derive(branch.item, &branch.select, &place, harm);
            let outputs = branch.select.outputs.iter().zip(1..);
            let key = |(output, number): (&Output, i16)| {
                Some((Term::of(column(number)), output.value_type.clone()?))
            };
            branches.push((fence, outputs.map(key).collect()));
        }
        (mixing, branches)
    }

    /// `afterwards` is the WHERE, unless an outer join comes between.
    fn from(&mut self, from: &'a From, place: &Place, harm: Harm, afterwards: &[Expr]) {
        let (kind, [left, right], on) = match from {
            From::Table { item, table } => {
                let read = self.uses.range((*item, i16::MIN)..=(*item, i16::MAX));
                let columns = read.map(|((_, number), _)| *number).collect();
                let place = place.clone();
                return self.mentions.push(Mention {
                    item: *item,
                    table,
                    place,
                    harm,
                    columns,
                    exempt: [None, None],
                });
            }
            From::Select { item, select } => return self.derive(*item, select, place, harm),
            From::Join { kind, sides, on } => (kind, &**sides, on),
        };
        let (places, harms, on_place) = match kind {
            Join::Inner => {
                let place = self.under(place, on);
                ([place.clone(), place.clone()], [harm, harm], place)
            }
            Join::Left => {
                let fence = self.fence(Fence::Nullable);
                let inside = self.under(&place.behind(fence), on);
                let is_anti = keeps_only_unmatched(afterwards, right, on);
                let right_harm = if is_anti { harm.flipped() } else { Harm::ANY };
                ([place.clone(), inside.clone()], [harm, right_harm], inside)
            }
            Join::Full => {
                let fences = [self.fence(Fence::Nullable), self.fence(Fence::Nullable)];
                let side = |fence| Place { obstacle: Some("a FULL JOIN"), ..place.behind(fence) };
                (fences.map(side), [Harm::ANY; 2], side(fences[0]).behind(fences[1]))
            }
        };
        on.iter().for_each(|each| self.expr(each, &on_place, Sense::of_condition(harms[1])));
        // LATERAL lets one side read the other, which for a RIGHT JOIN is the second.
        let mut sides = [(right, &places[1], harms[1]), (left, &places[0], harms[0])];
        sides.sort_by_key(|(side, ..)| std::cmp::Reverse(items(side).into_iter().max()));
        for (side, own_place, harm) in sides {
            let is_preserved = own_place.fences == place.fences;
            self.from(side, own_place, harm, if is_preserved { afterwards } else { &[] });
        }
        if *kind == Join::Full {
            let fences = places.map(|side| *side.fences.last().expect("each side has its fence"));
            self.groupings.push(full_join_keys(place, fences, left, on));
        }
    }

    fn expr(&mut self, expr: &'a Expr, place: &Place, sense: Sense) {
        let subquery = || Place { is_top: false, ..place.clone() };
        match expr {
            Expr::Scalar(scalar) => self.scalar(scalar, sense),
            Expr::Not(operand) => self.expr(operand, place, sense.negated()),
            Expr::And(operands) | Expr::Or(operands) => {
                operands.iter().for_each(|operand| self.expr(operand, place, sense.logical()));
            }
            Expr::IsTrue(operand) => {
                self.expr(operand, place, Sense::of_condition(sense.two_valued()));
            }
            Expr::OrZero(value) => self.expr(value, place, sense.or_zero()),
            Expr::Less { sides, is_false_at_zero } => {
                let sides = sides.iter().zip(sense.compared(*is_false_at_zero));
                sides.for_each(|(side, sense)| self.expr(side, place, sense));
            }
            Expr::Case(arms) => {
                for (test, result) in arms {
                    test.iter().for_each(|test| self.expr(test, place, Sense::ANY));
                    let is_scalar = result.as_scalar().is_some();
                    let chosen = self.under(place, test.iter().filter(|_| !is_scalar));
                    self.expr(result, &chosen, sense);
                }
            }
            Expr::Exists(select) => _ = self.select(select, &subquery(), sense.two_valued(), &[]),
            Expr::Value(select) => {
                let is_always_there = select.shape == Shape::OneRow && select.having.is_empty();
                let harm = if is_always_there { Harm::default() } else { sense.of_only_row() };
                self.select(select, &subquery(), harm, &[Some(sense)]);
            }
            Expr::Aggregate { select, trend, summand, arguments } => {
                let owner = self.open.iter_mut().rev().find(|open| open.id == *select);
                let owner = owner.expect("an aggregate is inside its query");
                match summand.clone().zip(sense.sum) {
                    Some(sum) => owner.sums.push(sum),
                    None => owner.harm = owner.harm | sense.aggregated(*trend),
                }
                let rows = owner.rows.clone();
                arguments.iter().for_each(|argument| self.expr(argument, &rows, Sense::ANY));
            }
            Expr::Element { array, .. } => {
                array.columns.iter().for_each(|column| self.read(*column, Sense::ANY));
            }
            Expr::Other { columns, inner } => {
                columns.iter().for_each(|column| self.read(*column, Sense::ANY));
                inner.iter().for_each(|inner| self.expr(inner, place, Sense::ANY));
            }
        }
    }

    fn scalar(&mut self, scalar: &Scalar, sense: Sense) {
        let terms = match scalar.test().filter(|test| test.comparison == Comparison::Less) {
            Some(test) => {
                test.sides.iter().map(|side| &side.term).zip(sense.compared(false)).collect()
            }
            None => vec![(&scalar.term, sense)],
        };
        for (term, sense) in terms {
            let sense = if term.as_column().is_some() { sense } else { Sense::ANY };
            term.columns.iter().for_each(|column| self.read(*column, sense));
        }
    }
}

fn items(from: &From) -> Vec<usize> {
    match from {
        From::Table { item, .. } | From::Select { item, .. } => vec![*item],
        From::Join { sides, .. } => sides.iter().flat_map(items).collect(),
    }
}

/// `LEFT JOIN t ON t.a = ... WHERE t.a IS NULL`
fn keeps_only_unmatched(afterwards: &[Expr], nullable: &From, on: &[Expr]) -> bool {
    let scalars = |conditions| <[Expr]>::iter(conditions).filter_map(Expr::as_scalar);
    let mut null_tests = scalars(afterwards).filter(|scalar| scalar.is_null_test);
    null_tests.any(|test| {
        let column = Column { is_strict: true, ..test.term.columns[0] };
        items(nullable).contains(&column.owner)
            && scalars(on).any(|condition| condition.term.columns.contains(&column))
    })
}

/// The rows of a FULL JOIN on equality have an effect only on those with the same values.
fn full_join_keys(place: &Place, fences: [Fence; 2], left: &From, on: &[Expr]) -> Grouping {
    let (left, mut types) = (items(left), Vec::new());
    let mut branches = fences.map(|fence| (fence, Vec::new()));
    let scalars = on.iter().filter_map(Expr::as_scalar).filter(|scalar| scalar.is_immutable);
    for (_, sides) in scalars.filter_map(Scalar::equality) {
        let [Some(one), Some(other)] = sides.each_ref().map(|side| side.value_type.as_ref()) else {
            continue;
        };
        if sides.iter().all(|side| side.is_natural) {
            let is_swapped = !left.contains(&sides[0].term.columns[0].owner);
            types.push(Some(if one.holds(other) { one } else { other }.clone()));
            for (index, (side, value_type)) in sides.iter().zip([one, other]).enumerate() {
                let key = (side.term.clone(), value_type.clone());
                branches[index ^ usize::from(is_swapped)].1.push(Some(key));
            }
        }
    }
    Grouping { item: None, place: place.clone(), types, branches: branches.into() }
}

//! The tree: choosing for each node the edge that narrows the search most.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::edge::{Edge, End, Grip};
use super::groups::Keys;
use super::harm::Harm;
use super::query::{Equality, Expr, From, Scalar, Select, Shape, Table, Trend};
use super::resolve::{Condition, Resolver};
use super::survey::{Place, Survey};
use super::term::{Column, Term};

/// With more, every write has the rule judged whole.
const MOST_MENTIONS: usize = 128;

#[derive(Clone, Debug)]
pub struct Plan {
    /// The tables in order of mention, and then the keys.
    pub nodes: Vec<Node>,
    /// Those in the tree, each after its parent.
    pub order: Vec<usize>,
    pub reference: Option<Reference>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub source: Source,
    /// A row that fails any of these has no say.
    pub filter: Vec<Scalar>,
    /// For an addition and for a removal: a row of which this is true does no harm.
    pub exempt: [Option<Term>; 2],
    pub tie: Tie,
    /// Each violation is made from one of its rows, so the query can be run on some of them alone.
    pub is_pivot: bool,
}

#[derive(Clone, Debug)]
pub enum Source {
    Table { table: Table, harm: Harm, columns: Vec<i16> },
    Keys(Keys),
}

#[derive(Clone, Debug)]
pub enum Tie {
    Root,
    Edge(Edge),
    /// Any of its rows can matter to any violation, for this reason.
    Untied(String),
}

/// `EXISTS (SELECT FROM parent WHERE equalities)`, which is enough for a row to pass.
#[derive(Clone, Debug)]
pub struct Reference {
    pub relation: u32,
    /// The parent's column and the row's, and whether the parent's is on the left.
    pub keys: Vec<([i16; 2], bool, Equality)>,
}

impl Node {
    pub(super) fn new(source: Source, is_pivot: bool) -> Self {
        Self {
            source,
            filter: Vec::new(),
            exempt: [None, None],
            tie: Tie::Untied(String::new()),
            is_pivot,
        }
    }

    pub fn table(&self) -> Option<&Table> {
        match &self.source {
            Source::Table { table, .. } => Some(table),
            Source::Keys(_) => None,
        }
    }

    pub fn edge(&self) -> Option<&Edge> {
        match &self.tie {
            Tie::Edge(edge) => Some(edge),
            Tie::Root | Tie::Untied(_) => None,
        }
    }

    pub fn is_tied(&self) -> bool {
        !matches!(self.tie, Tie::Untied(_))
    }

    pub(super) fn can_be_parent(&self) -> bool {
        !matches!(&self.source, Source::Keys(keys) if !keys.is_complete)
    }
}

impl Plan {
    pub fn new(violations: &Select) -> Self {
        let rows = rows_behind_extreme(violations);
        let survey = Survey::of(rows.as_ref().unwrap_or(violations));
        let (nodes, places, tables, outputs) = Default::default();
        let mut resolver = Resolver { survey: &survey, nodes, places, tables, outputs };
        for mention in &survey.mentions {
            let (table, columns) = (mention.table.clone(), mention.columns.clone());
            let source = Source::Table { table, harm: mention.harm, columns };
            resolver.tables.insert(mention.item, resolver.nodes.len());
            let owner = resolver.nodes.len();
            let on_node = |term: &Option<Term>| {
                term.as_ref()?.substitute(|it| Some(Term::of(Column { owner, ..it })))
            };
            let exempt = mention.exempt.each_ref().map(on_node);
            resolver.nodes.push(Node { exempt, ..Node::new(source, mention.place.is_top) });
            resolver.places.push(mention.place.clone());
        }
        let refusal = if survey.mentions.len() > MOST_MENTIONS {
            Some(format!("it mentions tables more than {MOST_MENTIONS} times"))
        } else {
            let mut columns = survey.mentions.iter().flat_map(|mention| &mention.columns);
            columns.any(|number| *number < 0).then(|| "it reads a system column".to_owned())
        };
        if let Some(cause) = refusal {
            let untie = |node| Node { tie: Tie::Untied(cause.clone()), is_pivot: false, ..node };
            let nodes = resolver.nodes.into_iter().map(untie).collect();
            return Self { nodes, order: Vec::new(), reference: None };
        }
        survey.groupings.iter().for_each(|grouping| resolver.add_keys(grouping));
        let resolve = |(scalar, fences): &(&Scalar, Vec<_>)| resolver.conditions(scalar, fences);
        let mut conditions: Vec<Vec<Condition>> = survey.conditions.iter().map(resolve).collect();
        for index in &survey.implied {
            conditions[*index].iter_mut().for_each(|condition| condition.is_implied = true);
        }
        let Resolver { nodes, places, .. } = resolver;
        let mut plan = Self { nodes, order: Vec::new(), reference: reference(violations) };
        let edges = plan.possible_edges(&conditions, &places);
        plan.grow(edges);
        plan.explain_untied(&places);
        plan
    }

    /// Also gives each node its filter.
    fn possible_edges(&mut self, conditions: &[Vec<Condition>], places: &[Place]) -> Vec<Edge> {
        let mut between: BTreeMap<[usize; 2], Vec<&Condition>> = BTreeMap::new();
        for (child, place) in places.iter().enumerate() {
            let context = place.context.iter().flat_map(|index| &conditions[*index]);
            for condition in context.filter(|condition| condition.applies_at(place)) {
                let mut owners = condition.scalar.term.owners();
                let has_child = owners.contains(&child);
                owners.retain(|owner| *owner != child);
                let mut add = |nodes| {
                    let known = between.entry(nodes).or_default();
                    if !known.iter().any(|other| std::ptr::eq(*other, condition)) {
                        known.push(condition);
                    }
                };
                match owners[..] {
                    [] if has_child && condition.scalar.is_immutable => {
                        self.nodes[child].filter.push(condition.scalar.clone());
                    }
                    [parent] if self.nodes[parent].can_be_parent() => {
                        add([child, parent]);
                        if has_child && self.nodes[child].is_pivot && self.nodes[parent].is_pivot {
                            add([parent, child]);
                        }
                    }
                    _ => {}
                }
            }
        }
        // Inner conditions first: they may be there to keep outer ones from raising.
        for (node, place) in self.nodes.iter_mut().zip(places) {
            if !place.planned_apart.is_empty() {
                node.filter.reverse();
            }
        }
        between
            .into_iter()
            .map(|(nodes, conditions)| Edge::new(nodes, &conditions, places))
            .collect()
    }

    /// Prim's algorithm. The pivots come first, so that each is tied to another.
    fn grow(&mut self, edges: Vec<Edge>) {
        let pivots: Vec<usize> = self.all().filter(|node| self.nodes[*node].is_pivot).collect();
        let is_own = |node: &&usize| self.nodes[**node].table().is_some_and(|table| table.is_own);
        let Some(&root) = pivots.iter().find(is_own).or(pivots.first()) else { return };
        self.attach(root, Tie::Root);
        while let Some(&loose) = pivots.iter().find(|node| !self.nodes[**node].is_tied()) {
            let joins_pivots = |edge: &Edge| {
                edge.nodes.iter().all(|node| self.nodes[*node].is_pivot) && edge.grip() > Grip::None
            };
            let edge = self.best(&edges, joins_pivots).unwrap_or(Edge::bare([loose, root]));
            self.attach(edge.node(End::Child), Tie::Edge(edge));
        }
        let next = |plan: &Self| {
            let joined = plan.best(&edges, |edge| edge.grip() > Grip::None);
            joined.or_else(|| plan.to_null_seeker(&edges, root))
        };
        while let Some(edge) = next(self) {
            self.attach(edge.node(End::Child), Tie::Edge(edge));
        }
    }

    fn all(&self) -> std::ops::Range<usize> {
        0..self.nodes.len()
    }

    fn can_attach(&self, node: usize) -> bool {
        !self.nodes[node].is_tied()
            && match &self.nodes[node].source {
                Source::Keys(keys) => keys.entries.iter().all(|entry| self.can_attach(entry.node)),
                Source::Table { .. } => true,
            }
    }

    /// Of two edges that are as good, the one nearer the root, and then one to keys.
    fn best(&self, edges: &[Edge], is_wanted: impl Fn(&Edge) -> bool) -> Option<Edge> {
        let is_open = |edge: &&Edge| {
            self.nodes[edge.node(End::Parent)].is_tied() && self.can_attach(edge.node(End::Child))
        };
        let rank = |edge: &&Edge| {
            let [child, parent] = edge.nodes;
            let is_keys = self.nodes[child].table().is_none();
            (
                edge.grip(),
                Reverse(self.path(parent).len()),
                is_keys.then_some(child),
                Reverse(child),
            )
        };
        edges.iter().filter(is_open).filter(|edge| is_wanted(edge)).max_by_key(rank).cloned()
    }

    /// `x NOT IN (SELECT y ...)` is unknown if any `y` is NULL, or `x` is. The copies of the subquery
    /// that find out are joined to nothing, but an index finds the few rows that they are about.
    fn to_null_seeker(&self, edges: &[Edge], root: usize) -> Option<Edge> {
        let has_null_test = |all: &[Scalar]| all.iter().any(|condition| condition.is_null_test);
        let seeks_own = |node: &usize| {
            self.seeks_nulls(*node)
                && self.can_attach(*node)
                && has_null_test(&self.nodes[*node].filter)
        };
        let seeks_parents = |edge: &Edge| {
            self.seeks_nulls(edge.node(End::Child)) && has_null_test(&edge.parent_filter)
        };
        let own = self.all().rev().find(seeks_own).map(|node| Edge::bare([node, root]));
        own.or_else(|| self.best(edges, seeks_parents))
    }

    pub fn seeks_nulls(&self, node: usize) -> bool {
        self.tables_of(node).iter().all(|table| table.seeks_nulls)
    }

    fn attach(&mut self, node: usize, tie: Tie) {
        self.nodes[node].tie = tie;
        self.order.push(node);
        if let Source::Keys(keys) = self.nodes[node].source.clone() {
            for entry in &keys.entries {
                self.attach(entry.node, Tie::Edge(Edge::grouping(node, &keys, entry)));
            }
        }
    }

    fn explain_untied(&mut self, places: &[Place]) {
        let has_root = !self.order.is_empty();
        for (node, place) in self.nodes.iter_mut().zip(places) {
            if let (Tie::Untied(cause), Source::Table { table, .. }) = (&mut node.tie, &node.source)
            {
                let name = &table.name;
                *cause = match place.obstacle {
                    Some(obstacle) => format!("{name} is read under {obstacle}"),
                    None if has_root => format!("no condition joins {name} to the rows judged"),
                    None => {
                        "the condition is not about rows or groups that can be judged apart".into()
                    }
                };
            }
        }
    }

    /// The node itself, or the tables that its keys come from.
    pub fn tables_of(&self, node: usize) -> Vec<&Table> {
        match &self.nodes[node].source {
            Source::Table { table, .. } => vec![table],
            Source::Keys(keys) => {
                keys.entries.iter().flat_map(|it| self.tables_of(it.node)).collect()
            }
        }
    }

    /// From the node up to the root.
    pub fn path(&self, node: usize) -> Vec<usize> {
        let parent = |node: &usize| Some(self.nodes[*node].edge()?.node(End::Parent));
        std::iter::successors(Some(node), parent).collect()
    }

    /// The edges that a violation at a pivot reads along, on from `node` and not back to `from`.
    /// Each comes with the end at which `node` is.
    pub fn onward(&self, node: usize, from: Option<usize>) -> impl Iterator<Item = (&Edge, End)> {
        let edges = self.order.iter().filter_map(|node| self.nodes[*node].edge());
        edges.filter_map(move |edge| {
            let end = [End::Child, End::Parent].into_iter().find(|end| edge.node(*end) == node)?;
            (Some(edge.node(end.other())) != from).then_some((edge, end))
        })
    }

    /// Whether finding the affected rows can raise, where the rule itself would not.
    pub fn may_fail(&self) -> bool {
        self.nodes.iter().filter(|node| node.is_tied()).any(|node| {
            node.filter.iter().any(|it| it.may_fail) || node.edge().is_some_and(Edge::may_fail)
        })
    }
}

/// `(SELECT max(x) FROM ...) > 9` is true of some rows if and only if it is of one of them. So it can
/// be planned as a search for those.
fn rows_behind_extreme(violations: &Select) -> Option<Select> {
    let ([condition], []) = (&violations.conditions[..], &violations.from[..]) else { return None };
    let is_constant = |side: &Expr| side.as_scalar().is_some();
    let (value, wanted) = match condition {
        Expr::Less { sides, .. } if is_constant(&sides[0]) => (&sides[1], Trend::Max),
        Expr::Less { sides, .. } if is_constant(&sides[1]) => (&sides[0], Trend::Min),
        Expr::Not(operand) => (&**operand, Trend::Min),
        other => (other, Trend::Max),
    };
    let Expr::Value(select) = value else { return None };
    let Expr::Aggregate { trend, arguments, .. } = &select.outputs.first()?.expr else {
        return None;
    };
    let is_plain = violations.shape == Shape::Rows && select.shape == Shape::OneRow;
    (is_plain && *trend == wanted && select.having.is_empty()).then(|| Select {
        shape: Shape::Rows,
        outputs: Vec::new(),
        others: [&select.others[..], arguments].concat(),
        ..(**select).clone()
    })
}

fn reference(violations: &Select) -> Option<Reference> {
    let only_table = |select: &Select| match &select.from[..] {
        [From::Table { item, table }] if select.shape == Shape::Rows && !select.is_fenced => {
            Some((*item, table.relation))
        }
        _ => None,
    };
    let (own, _) = only_table(violations)?;
    let Expr::Not(first) = violations.conditions.first()? else { return None };
    let Expr::Exists(select) = &**first else { return None };
    let (parent, relation) = only_table(select)?;
    let key = |condition: &Expr| {
        let (equality, [left, right]) = condition.as_scalar()?.equality()?;
        let parent_is_left = left.term.is_over(parent);
        let [theirs, ours] = if parent_is_left { [left, right] } else { [right, left] };
        let is_plain = !equality.matches_nulls && left.is_column && right.is_column;
        (is_plain && theirs.term.is_over(parent) && ours.term.is_over(own)).then(|| {
            (
                [theirs, ours].map(|side| side.term.columns[0].number),
                parent_is_left,
                equality.clone(),
            )
        })
    };
    let keys: Vec<_> = select.conditions.iter().map(key).collect::<Option<_>>()?;
    (!keys.is_empty()).then_some(Reference { relation, keys })
}

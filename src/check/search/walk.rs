//! From changed rows to those whose violations they can cause, locking on the way.
//!
//! Each edge of the plan has a lock for each value of its keys. A row claims it for writing from the
//! child's end, and for reading from the parent's, so that only the two ends conflict. A changed row
//! claims its edge up. The rows that it affects then claim every edge along which their verdict
//! reads. `docs/architecture.md` says why that is enough.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{Job, Part, Search, Site};
use crate::affected::{Edge, End, Input, MOST_NULL_PATTERNS};
use crate::check::Check;
use crate::check::delta::Change;
use crate::check::form::Reach;
use crate::check::locker::{Claim, Locker};
use crate::check::queries::{PlanKey, Purpose};
use crate::error::{Error, SqlState};
use crate::pg::layout::Adapter;
use crate::pg::lock::Mode;
use crate::pg::moment::Moment;
use crate::pg::query::{Inputs, Snapshot, input_name};
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::row::Row;
use crate::pg::session;
use crate::pg::store::Rows;
use crate::rule::OnFailure;

/// For more, all keys are locked rather than the rows read that would tell which.
const MANY_ROWS: u64 = 1000;
/// For more, an equality serves the rule's own SQL better than a narrowed table would.
const FEW_ROWS: u64 = 64;

static STEP: PlanKey = PlanKey::new();

/// What of one part must be evaluated.
pub enum PartReach {
    Whole,
    /// The changes make up most of their tables, so the whole is quicker if it passes.
    Load,
    Pivots(Vec<Pivot>),
}

/// Rows whose violations are sought. They may since have been changed or deleted.
pub struct Pivot {
    pub node: usize,
    pub rows: Rows,
    /// The tables of which the query is to read only what joins to some rows.
    pub(super) narrowings: Vec<Step>,
    /// For each node that has totals, the rows of its parent that the walk came to.
    pub(super) totalled: Vec<(usize, Rows)>,
    /// When the walk read its rows, if it read any. A harmless write takes no lock, so a later
    /// snapshot could show rows that the walk has not followed.
    pub(super) moment: Option<Rc<Moment>>,
}

/// The rows at one end of an edge, as found from those at the other.
pub(super) struct Step {
    /// By its child.
    edge: usize,
    end: End,
    pub given: Rows,
    null_patterns: Vec<u64>,
}

impl Step {
    fn edge<'a>(&self, part: &'a Part) -> &'a Edge {
        part.plan.nodes[self.edge].edge().expect("a step is along an edge")
    }

    pub fn node(&self, part: &Part) -> usize {
        self.edge(part).node(self.end)
    }

    /// With the given rows as the input at `input`.
    pub fn sql(&self, part: &Part, input: usize, wanted: &[i16]) -> String {
        let (name, null_patterns) = (&input_name(input), &self.null_patterns);
        let input = Input { name, is_one_row: self.given.len() == 1, null_patterns };
        part.plan.step_sql(self.edge(part), self.end, &input, wanted)
    }

    /// What its SQL depends on, unless that is too rare for a plan to be kept.
    pub fn variant(&self) -> Option<u64> {
        let is_usual = self.null_patterns.iter().all(|nulls| *nulls == 0);
        is_usual.then(|| {
            (self.edge as u64) << 2 | (self.end as u64) << 1 | u64::from(self.given.len() == 1)
        })
    }
}

impl Search {
    pub fn lock(&self, check: &Check, changes: &[Change], locker: &mut Locker) -> Reach {
        // A connection with the library of 0.1.0 can still read such a check. It locks other keys
        // than a walk does, but always space 0 too.
        if check.definition.format == 1 {
            locker.space(check, 0, Mode::Exclusive);
        }
        let mut reaches = Vec::new();
        for (index, part) in self.parts.iter().enumerate() {
            let is_whole = |change: &Change| match change {
                Change::Everything | Change::Own(_) => true,
                Change::Part(part) => *part == index,
                Change::Growth | Change::At(..) | Change::Counted { .. } => false,
            };
            let changed = Self::changed(changes, index);
            let walk = |locker: &mut Locker| {
                locker.space(check, part.space, Mode::IntentShared);
                let locker = check.blocks().then_some(locker);
                Walker::new(check, (index, part), locker, Snapshot::Latest).settled_pivots(&changed)
            };
            let reach = if changes.iter().any(is_whole) {
                PartReach::Whole
            } else if changed.is_empty() {
                continue;
            } else if part.is_load(check, &changed) {
                PartReach::Load
            } else {
                // The walk computes keys even for rows that the rule would never compute them for.
                let pivots =
                    if part.may_fail { locker.attempt(walk).ok().flatten() } else { walk(locker) };
                pivots.map_or(PartReach::Whole, PartReach::Pivots)
            };
            if !matches!(reach, PartReach::Pivots(_)) {
                locker.space(check, part.space, Mode::Exclusive);
            }
            reaches.push((index, reach));
        }
        Reach::Parts(reaches)
    }

    pub(super) fn changed(changes: &[Change], index: usize) -> Vec<(usize, &Rows)> {
        let at = changes.iter().filter_map(|change| match change {
            Change::At(Site { part, node }, rows) if *part == index => Some((*node, rows)),
            _ => None,
        });
        at.collect()
    }
}

impl Part {
    /// If the written rows pass as pivots, then so do all that they join to. So a walk that takes
    /// locks leaves those out, and can only prove a pass.
    pub(super) fn is_mirrored(&self, check: &Check) -> bool {
        let options = check.options();
        self.is_symmetric && options.on_failure == OnFailure::Abort && !options.allow_existing
    }

    fn is_load(&self, check: &Check, changed: &[(usize, &Rows)]) -> bool {
        let rows = changed.iter().map(|(_, rows)| rows.len()).max().unwrap_or(0);
        // New rows at the root, and nothing to read on the way down, are one query as it is.
        let is_simple = || {
            let is_leaf = |node: &usize| self.plan.path(*node).len() <= 2;
            changed.iter().all(|(node, _)| self.plan.nodes[*node].edge().is_none())
                && self.plan.order.iter().all(is_leaf)
        };
        let size = |table| {
            let members = relation::family(table, Lock::Read)
                .into_iter()
                .map(|id| Relation::open(id, Lock::Read));
            members
                .filter(|it| it.kind() == relation::Kind::Table)
                .map(|it| it.estimated_rows())
                .sum::<f64>()
        };
        let mut tables = self.stores.iter().filter_map(|store| store.table.as_ref());
        rows >= MANY_ROWS
            && check.definition.validated
            && check.blocks()
            && !is_simple()
            && tables.all(|table| size(table.id) <= 3.0 * rows as f64)
    }

    /// The columns to select where the node's rows stand in for its table.
    pub(super) fn selectable(&self, node: usize) -> Vec<i16> {
        let store = &self.stores[node];
        let Some(table) = &store.table else { return store.columns.clone() };
        let is_wanted =
            |number: &i16| store.columns.contains(number) || session::may_select(table.id, *number);
        table.readable.iter().copied().filter(is_wanted).collect()
    }

    /// Whether any table is narrowed that lies on from `node`.
    fn narrows_beyond(&self, node: usize, from: usize) -> bool {
        self.plan.onward(node, Some(from)).any(|(edge, end)| {
            edge.is_hidden[end.other() as usize]
                || self.narrows_beyond(edge.node(end.other()), node)
        })
    }
}

pub(super) struct Walker<'a> {
    pub check: &'a Check,
    pub index: usize,
    pub part: &'a Part,
    /// `None` where all is locked already, or nothing need be.
    pub locker: Option<&'a mut Locker>,
    pub snapshot: Snapshot,
    /// From the first read under locks, with how many had been gained by then.
    moment: Option<(Rc<Moment>, usize)>,
    totalled: Vec<(usize, Rows)>,
}

impl<'a> Walker<'a> {
    pub fn new(
        check: &'a Check,
        (index, part): (usize, &'a Part),
        locker: Option<&'a mut Locker>,
        snapshot: Snapshot,
    ) -> Self {
        Self { check, index, part, locker, snapshot, moment: None, totalled: Vec::new() }
    }

    /// Walks until it has read on a snapshot that is later than all of its locks. Each further walk
    /// needs a new lock, and those are bounded.
    fn settled_pivots(&mut self, changed: &[(usize, &Rows)]) -> Option<Vec<Pivot>> {
        loop {
            let mut pivots = self.pivots(changed)?;
            let (Some((moment, gained)), Some(locker)) = (self.moment.take(), &self.locker) else {
                return Some(pivots);
            };
            if !locker.holds_all() || locker.gained() == gained || moment.is_still_latest() {
                pivots.iter_mut().for_each(|pivot| pivot.moment = Some(Rc::clone(&moment)));
                return Some(pivots);
            }
        }
    }

    /// `None` for a walk that takes no locks.
    fn moment(&mut self) -> Option<Rc<Moment>> {
        let gained = self.locker.as_ref()?.gained();
        let (moment, _) = self.moment.get_or_insert_with(|| {
            for table in self.part.stores.iter().filter_map(|store| store.table.as_ref()) {
                relation::family(Relation::open(table.id, Lock::Read).id(), Lock::Read);
            }
            (Rc::new(Moment::now()), gained)
        });
        Some(Rc::clone(moment))
    }

    /// `None` if every row is affected.
    pub fn pivots(&mut self, changed: &[(usize, &Rows)]) -> Option<Vec<Pivot>> {
        let plan = &self.part.plan;
        // Each with whether the rows were changed, as opposed to found.
        let mut waiting: BTreeMap<usize, (Vec<Rows>, bool)> = BTreeMap::new();
        for (node, rows) in changed {
            waiting.entry(*node).or_insert((Vec::new(), true)).0.push((*rows).clone());
        }
        let mut pivots = Vec::new();
        for &node in plan.order.iter().rev() {
            let Some((all, is_changed)) = waiting.remove(&node) else { continue };
            let rows = self.part.stores[node].merged(&all);
            if let Some(edge) = plan.nodes[node].edge()
                && self.locker.is_some()
                && self.part.is_mirrored(self.check)
                && let Some((same, _)) = waiting.get(&edge.node(End::Parent))
                && same.iter().map(Rows::len).sum::<u64>() >= rows.len()
            {
                self.leave(edge, End::Child, &rows, true);
                continue;
            }
            let Some(edge) = plan.nodes[node].edge().filter(|_| !plan.nodes[node].is_pivot) else {
                pivots.push(self.pivot(node, rows));
                continue;
            };
            let (step, _) = self.leave(edge, End::Child, &rows, is_changed);
            if edge.is_bare() && !step.null_patterns.is_empty() {
                return None;
            }
            if let Some(found) = self.take(&step) {
                let (all, is_new) = waiting.entry(edge.node(End::Parent)).or_default();
                all.push(found);
                // A changed row can make a group, or end one.
                *is_new |= is_changed && edge.is_grouping;
            }
        }
        Some(pivots)
    }

    pub fn pivot(&mut self, node: usize, rows: Rows) -> Pivot {
        let mut narrowings = Vec::new();
        self.spread(node, None, &rows, &mut narrowings);
        Pivot { node, rows, narrowings, totalled: std::mem::take(&mut self.totalled), moment: None }
    }

    /// Claims all that the verdict on `rows` reads.
    fn spread(
        &mut self,
        node: usize,
        from: Option<usize>,
        rows: &Rows,
        narrowings: &mut Vec<Step>,
    ) {
        let (part, plan) = (self.part, &self.part.plan);
        for (edge, end) in plan.onward(node, from) {
            let next = edge.node(end.other());
            let has_equality = edge.keys.iter().any(|key| !key.equality.matches_nulls);
            let narrows = edge.is_hidden[end.other() as usize]
                && plan.nodes[next].table().is_some()
                && (rows.len() <= FEW_ROWS || !has_equality);
            let needs_rows = part.narrows_beyond(next, node);
            if self.locker.is_none() && !narrows && !needs_rows {
                continue;
            }
            if self.check.totals_at(Site { part: self.index, node: next }).is_some() {
                self.totalled.push((next, rows.clone()));
            }
            let (step, locked_all) = self.leave(edge, end, rows, true);
            let goes_on = self.locker.is_some() && plan.onward(next, Some(node)).next().is_some();
            if !needs_rows && (locked_all || rows.len() > MANY_ROWS) {
                self.claim_all_beyond(next, node);
            } else if needs_rows || goes_on {
                match self.take(&step) {
                    Some(found) => self.spread(next, Some(node), &found, narrowings),
                    None if needs_rows => {
                        self.spread(
                            next,
                            Some(node),
                            &Rows::new(&part.stores[next].layout),
                            narrowings,
                        );
                    }
                    None => {}
                }
            }
            narrowings.extend(narrows.then_some(step));
        }
    }

    fn claim_all_beyond(&mut self, node: usize, from: usize) {
        for (edge, end) in self.part.plan.onward(node, Some(from)) {
            if let Some(locker) = &mut self.locker {
                locker.all_keys(self.check, self.part.space_of(edge), claim(end));
            }
            self.claim_all_beyond(edge.node(end.other()), node);
        }
    }

    /// The step from `rows`, which are at `end`. With `claims` their keys are locked, and it also
    /// answers whether that took a lock on all.
    fn leave(&mut self, edge: &Edge, end: End, rows: &Rows, claims: bool) -> (Step, bool) {
        let (check, part, width) = (self.check, self.part, edge.keys.len());
        let locker = self.locker.as_mut().filter(|_| claims);
        let most = locker.as_ref().map(|locker| locker.most_keys());
        let matches_nulls = edge.keys.iter().any(|key| key.equality.matches_nulls);
        let (mut hashes, mut patterns) = (BTreeSet::new(), BTreeSet::new());
        let (key, sql) =
            ((edge.node(End::Child), Job::Keys(end)), || part.plan.keys_sql(edge, end));
        part.with_program(check, edge.node(end), key, sql, |compiled| {
            let mut cursor = rows.cursor();
            while let Some(row) = cursor.next() {
                let keys = compiled.program.run(row);
                if keys.boolean(width) != Some(true) {
                    continue;
                }
                patterns.insert(keys.null_bits(width));
                if most.is_some_and(|most| hashes.len() <= most) && width > 0 {
                    hashes.insert(compiled.hasher.hash(keys));
                } else if !matches_nulls {
                    break;
                }
            }
        });
        if patterns.len() > MOST_NULL_PATTERNS {
            Error::new(SqlState::LIMIT_EXCEEDED, "its keys are NULL in too many ways").raise();
        }
        let locked_all =
            locker.filter(|_| !patterns.is_empty()).is_some_and(|locker| match width {
                0 => {
                    locker.only_key(check, part.space_of(edge), claim(end));
                    false
                }
                _ => !locker.keys(check, part.space_of(edge), &hashes, claim(end)),
            });
        let (given, null_patterns) = (rows.clone(), patterns.into_iter().collect());
        (Step { edge: edge.node(End::Child), end: end.other(), given, null_patterns }, locked_all)
    }

    /// `None` if it finds no row.
    fn take(&mut self, step: &Step) -> Option<Rows> {
        if step.null_patterns.is_empty() {
            return None;
        }
        let (part, edge, from) = (self.part, step.edge(self.part), step.end.other());
        let (store, mut found) = (&part.stores[step.node(part)], None);
        let mut keep = |row: Row| {
            found.get_or_insert_with(|| Rows::new(&store.layout)).push_columns(row, &store.columns);
        };
        if let Some(sql) =
            store.table.is_none().then(|| part.plan.projection_sql(edge, from)).flatten()
        {
            let (key, mut keys) =
                ((step.edge, Job::Projection(from)), Adapter::leading(&store.layout));
            part.with_program(
                self.check,
                edge.node(from),
                key,
                || sql,
                |compiled| {
                    step.given.for_each(|row| {
                        let values = compiled.program.run(row);
                        if values.boolean(store.columns.len()) == Some(true) {
                            keep(keys.adapt(values, false));
                        }
                    });
                },
            );
        } else {
            let moment = self.moment();
            let variant = step.variant().map(|variant| (self.index as u64) << 32 | variant);
            let purpose = variant.map_or(Purpose::Once, |variant| STEP.variant(variant));
            let analyse =
                |inputs: Inputs| self.check.analyse(|| step.sql(part, 0, &store.columns), inputs);
            during(moment.as_deref(), || {
                self.check.look_up(purpose, analyse, &[&step.given], self.snapshot, &mut |row| {
                    keep(row);
                    true
                });
            });
        }
        found
    }
}

pub(super) fn during<T>(moment: Option<&Moment>, work: impl FnOnce() -> T) -> T {
    match moment {
        Some(moment) => moment.during(work),
        None => work(),
    }
}

fn claim(end: End) -> Claim {
    match end {
        End::Child => Claim::Write,
        End::Parent => Claim::Read,
    }
}

//! A check's search for violations, with the plan that says which rows a write can affect.

mod judge;
mod walk;

use std::borrow::Borrow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher as _};
use std::rc::Rc;

pub use judge::{Summary, Suspect};
pub use walk::PartReach;

use super::Check;
use super::totals::Totals;
use crate::affected::{Edge, End, Harm, Node, Plan, Source, query};
use crate::catalog::definition::Definition;
use crate::catalog::table::Table;
use crate::pg::Oid;
use crate::pg::error::attempt;
use crate::pg::keys::Hasher;
use crate::pg::layout::Layout;
use crate::pg::program::Program;
use crate::pg::row::Row;
use crate::pg::search::{Field, Violations};
use crate::pg::session::with_fixed_syntax;
use crate::pg::store::Rows;
use crate::rule::Subject;

pub struct Search {
    violations: Violations,
    pub parts: Vec<Part>,
    /// It can turn false with no write at all, as under `now()`.
    pub is_mutable: bool,
    /// Differs between two searches whose nodes do not correspond.
    pub fingerprint: u64,
}

/// One way in which the rule can be broken.
pub struct Part {
    pub plan: Plan,
    pub fields: Vec<Field>,
    /// By node.
    pub stores: Vec<Store>,
    /// The lock space for the whole part. Each edge has one of those after it.
    pub space: usize,
    may_fail: bool,
    /// A new row that makes another fail also fails itself.
    is_symmetric: bool,
    programs: RefCell<BTreeMap<(usize, Job), Compiled>>,
}

/// How a node's rows are kept.
pub struct Store {
    pub table: Option<Rc<Table>>,
    pub layout: Rc<Layout>,
    /// The columns that the rule reads.
    pub read: Vec<i16>,
    /// Those to keep. A pivot's rows are found again by their primary key, so they need that too.
    pub columns: Vec<i16>,
}

/// A mention of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub part: usize,
    pub node: usize,
}

/// Which changes to a site's rows must be looked at.
pub struct Watch {
    pub harm: Harm,
    /// An update that leaves the columns that are read alone need not be.
    pub skips_other_columns: bool,
    /// A TRUNCATE must be.
    pub minds_unknown_removal: bool,
}

impl Store {
    /// One store of all these rows. Unless there is only one, it has just the columns to keep.
    pub fn merged(&self, all: &[impl Borrow<Rows>]) -> Rows {
        if let [only] = all {
            return only.borrow().clone();
        }
        let merged = Rows::new(&self.layout);
        all.iter()
            .for_each(|rows| rows.borrow().for_each(|row| merged.push_columns(row, &self.columns)));
        merged
    }
}

impl Watch {
    pub fn minds(&self, adds: bool) -> bool {
        if adds { self.harm.addition } else { self.harm.removal }
    }
}

/// What a program over a node's rows computes. An edge goes by its child.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Filter,
    Harmful { adds: bool },
    Keys(End),
    Projection(End),
}

struct Compiled {
    program: Program,
    hasher: Hasher,
}

impl Search {
    /// Call it as the owner, under the rule's fixed syntax.
    pub fn new(violations: Violations) -> Self {
        let (mut tables, mut space, mut is_mutable) = (BTreeMap::new(), 0, false);
        let mut fingerprint = DefaultHasher::new();
        let mut parts = Vec::new();
        for described in violations.describe() {
            let plan = Plan::new(&described.select);
            let mut store = |node: &Node| match &node.source {
                Source::Table { table, columns, .. } => {
                    let make = || Rc::new(Table::plain(Oid::from_u32(table.relation)));
                    let table = Rc::clone(tables.entry(table.relation).or_insert_with(make));
                    let read = table.spell_out(columns);
                    let mut columns = read.clone();
                    columns.extend(table.primary_key.iter().filter(|_| node.is_pivot));
                    columns.sort_unstable();
                    columns.dedup();
                    Store { layout: Rc::clone(&table.layout), table: Some(table), read, columns }
                }
                Source::Keys(keys) => {
                    let types = keys
                        .types
                        .iter()
                        .map(|key| [key.id, key.equality.collation].map(Oid::from_u32));
                    let columns = (1..=keys.types.len() as i16).collect();
                    Store {
                        table: None,
                        read: Vec::new(),
                        layout: Layout::of_keys(&types.collect::<Vec<_>>()),
                        columns,
                    }
                }
            };
            let stores = plan.nodes.iter().map(&mut store).collect();
            for node in &plan.nodes {
                (node.table().map(|it| it.relation), node.edge().map(|it| it.nodes))
                    .hash(&mut fingerprint);
            }
            is_mutable |= described.is_mutable;
            let (may_fail, spaces) = (plan.may_fail(), plan.order.len().max(1));
            let programs = RefCell::default();
            let is_symmetric = described.is_symmetric && !described.is_mutable;
            parts.push(Part {
                plan,
                fields: described.fields,
                stores,
                space,
                may_fail,
                is_symmetric,
                programs,
            });
            space += spaces;
        }
        Self { violations, parts, is_mutable, fingerprint: fingerprint.finish() }
    }

    pub fn sites(&self) -> impl Iterator<Item = (Site, &query::Table)> {
        self.parts.iter().enumerate().flat_map(|(part, Part { plan, .. })| {
            let nodes = plan.nodes.iter().enumerate();
            nodes.filter_map(move |(node, each)| Some((Site { part, node }, each.table()?)))
        })
    }

    /// Where the rows are that the check judges, as opposed to those of its subqueries.
    pub fn own_site(&self) -> Option<Site> {
        let is_rows = matches!(self.violations, Violations::Rows(_));
        self.sites().find(|(_, table)| is_rows && table.is_own).map(|(site, _)| site)
    }

    /// For the mentions whose every write the check hears of.
    pub fn totals(&self, check: &Definition) -> Vec<Totals> {
        let mut all = Vec::new();
        for (part, Part { plan, stores, .. }) in self.parts.iter().enumerate() {
            for totals in plan.totals() {
                let site = Site { part, node: totals.node };
                let table = stores[site.node].table.as_ref().expect("totals are of a table");
                if check.options.guard || Some(site) == self.own_site() {
                    all.push(Totals::new(&check.name, site, table, totals));
                }
            }
        }
        all
    }

    pub fn store(&self, site: Site) -> &Store {
        &self.parts[site.part].stores[site.node]
    }

    pub fn is_tied(&self, site: Site) -> bool {
        self.parts[site.part].plan.nodes[site.node].is_tied()
    }

    /// Whether what fails is excused. If the rule reads its own table again unguarded, there is no
    /// telling what a write does to it.
    pub fn allows_existing(&self, check: &Check) -> bool {
        let own_mentions = self.sites().filter(|(_, it)| it.relation == check.table.id.to_u32());
        check.options().allow_existing && (check.options().guard || own_mentions.count() == 1)
    }

    /// Passing over a harmless change rests on the rule having held before. With `thorough`, none of
    /// the check's own rows is passed over.
    pub fn watch(&self, check: &Check, site: Site, thorough: bool) -> Watch {
        let node = &self.parts[site.part].plan.nodes[site.node];
        let Source::Table { harm, table, .. } = &node.source else {
            unreachable!("a site is a table")
        };
        let is_assertion = check.properties().subject == Subject::Database;
        let is_own = table.is_own && !is_assertion;
        let all_is_watched = check.options().guard || self.sites().count() == 1;
        let held = check.definition.validated && !self.is_mutable && all_is_watched;
        let trusts = match is_own {
            _ if self.allows_existing(check) => true,
            // A warning is given again for a row that still fails.
            true => held && check.blocks() && !thorough,
            // One such write to a subquery's table should not bring all old failures to light.
            false => held || !(is_assertion || node.is_tied()),
        };
        let any = if node.is_pivot { Harm::ADDITION } else { Harm::ANY };
        Watch {
            harm: if trusts { *harm } else { any },
            skips_other_columns: trusts,
            minds_unknown_removal: harm.removal || (is_own && !trusts && any.removal),
        }
    }

    /// Whether any of the rows meets the rule's own conditions on its table.
    pub fn any_counts(&self, check: &Check, site: Site, rows: &Rows) -> bool {
        let part = &self.parts[site.part];
        let filter = &part.plan.nodes[site.node].filter;
        let any = || {
            let sql = || vec![part.plan.filter_sql(site.node)];
            part.with_program(check, site.node, (site.node, Job::Filter), sql, |compiled| {
                let mut cursor = rows.cursor();
                std::iter::from_fn(|| Some(compiled.program.run(cursor.next()?).boolean(0)))
                    .any(|counts| counts == Some(true))
            })
        };
        match filter.iter().any(|condition| condition.may_fail) {
            _ if filter.is_empty() => true,
            true => attempt(any).unwrap_or(true),
            false => any(),
        }
    }

    /// Those of the rows that are not harmless by their sign, as a deposit is.
    pub fn without_exempt(
        &self,
        check: &Check,
        site: Site,
        rows: &Rows,
        adds: bool,
    ) -> Option<Rows> {
        let (part, store) = (&self.parts[site.part], self.store(site));
        if part.plan.nodes[site.node].exempt[usize::from(!adds)].is_none() {
            return Some(rows.clone());
        }
        let sift = || {
            let sql = || vec![part.plan.harmful_sql(site.node, adds)];
            part.with_program(
                check,
                site.node,
                (site.node, Job::Harmful { adds }),
                sql,
                |compiled| {
                    let mut is_harmful =
                        |row: Row| compiled.program.run(row).boolean(0) == Some(true);
                    let mut count = 0;
                    rows.for_each(|row| count += u64::from(is_harmful(row)));
                    if count == 0 || count == rows.len() {
                        return (count > 0).then(|| rows.clone());
                    }
                    let harmful = Rows::new(&store.layout);
                    rows.for_each(|row| {
                        if is_harmful(row) {
                            harmful.push_columns(row, &store.columns);
                        }
                    });
                    Some(harmful)
                },
            )
        };
        attempt(sift).unwrap_or_else(|_| Some(rows.clone()))
    }
}

impl Part {
    fn space_of(&self, edge: &Edge) -> usize {
        let child = edge.node(End::Child);
        self.space + self.plan.order.iter().position(|node| *node == child).expect("it has an edge")
    }

    /// Runs `work` as the owner. The program is taken out meanwhile, as a `Reusable` is.
    fn with_program<T>(
        &self,
        check: &Check,
        over: usize,
        key: (usize, Job),
        sql: impl FnOnce() -> Vec<String>,
        work: impl FnOnce(&mut Compiled) -> T,
    ) -> T {
        let make = || {
            let (path, layout) = (&check.definition.bound.operator_path, &self.stores[over].layout);
            let hashes = match (key.1, self.plan.nodes[key.0].edge()) {
                (Job::Keys(end), Some(edge)) => {
                    let equalities = edge.keys.iter().map(|key| &key.equality);
                    equalities
                        .map(|it| (it.hashes[end as usize].map(Oid::from_u32), it.collation.into()))
                        .collect()
                }
                _ => Vec::new(),
            };
            let program = with_fixed_syntax(path, || Program::over(layout, &sql()));
            Compiled { program, hasher: Hasher::new(hashes) }
        };
        let kept = self.programs.borrow_mut().remove(&key);
        check.as_owner(|| {
            let mut compiled = kept.unwrap_or_else(make);
            let result = work(&mut compiled);
            self.programs.borrow_mut().insert(key, compiled);
            result
        })
    }
}

//! Running sums for large groups, so that a write need not read its group.
//!
//! A kept group has one *base* entry, and a *share* for each writer that it has had at one time. Its
//! totals are the sum of them all. A writer adds its change to any share that is free, so it waits
//! for nobody. Only a writer that holds the group's lock makes a base, from the table's rows.
//!
//! A harmless change takes no lock, and so can be missed by a base that is being made. The totals then
//! look worse than the rows are, never better. So they can only prove a pass. If they do not, the
//! rows decide, and if those pass the base is made again.
//!
//! A base is good only while it bears the [`stamp`] of its table.

mod groups;
mod judge;
mod presence;
pub mod stamp;

use std::cell::RefCell;
use std::rc::Rc;

pub use judge::Needed;
use presence::Presence;

use super::Check;
use super::reusable::Reusable;
use super::search::Site;
use crate::affected::{self, Plan};
use crate::catalog::table::Table;
use crate::pg::keys::{Codec, Hasher};
use crate::pg::layout::Layout;
use crate::pg::program::Program;
use crate::pg::session::with_fixed_syntax;
use crate::pg::totals::{Shelf, stable_hash};
use crate::pg::{self, Oid};

/// A smaller group is as quickly read as kept.
pub const LARGE_GROUP: u64 = 256;

/// The totals of one mention of a table.
pub struct Totals {
    pub site: Site,
    pub table: Rc<Table>,
    plan: affected::Totals,
    /// Tells them from the table's others in `croft.totals`.
    id: i64,
    /// Of the keys alone, and of the keys and then the sums.
    key_layout: Rc<Layout>,
    layout: Rc<Layout>,
    hasher: Hasher,
    codec: Codec,
    /// Over `sums_layout`: whether a group breaks the rule, where its sums alone can tell.
    failure_sql: Option<String>,
    sums_layout: Rc<Layout>,
    programs: [Reusable<Program>; 4],
    presence: RefCell<Presence>,
    stamp: RefCell<Option<stamp::Cached>>,
}

/// What a program is over, and gives.
#[derive(Clone, Copy)]
enum Reading {
    Shares,
    OwnKeys,
    ParentKeys,
    Failure,
}

impl Totals {
    pub fn new(name: &str, site: Site, table: &Rc<Table>, plan: affected::Totals) -> Self {
        let key = |key: &affected::query::GroupKey| {
            let kept =
                if key.value_type.width.is_some() { pg::BIGINT } else { key.value_type.id.into() };
            [kept, key.value_type.equality.collation.into()]
        };
        let mut types: Vec<[Oid; 2]> = plan.aggregation.keys.iter().map(key).collect();
        let (key_layout, width) = (Layout::of_keys(&types), types.len());
        types.extend(vec![[pg::NUMERIC, Oid::INVALID]; plan.width()]);
        Self {
            // 0 is for the marks of `stamp`.
            id: stable_hash(&format!("{} {} {name}", site.part, site.node)) | 1,
            site,
            table: Rc::clone(table),
            failure_sql: plan.having_sql(),
            sums_layout: Layout::of_keys(&types[width..]),
            presence: RefCell::default(),
            plan,
            hasher: Hasher::for_keys(&key_layout, width),
            codec: Codec::new(&key_layout, width),
            key_layout,
            layout: Layout::of_keys(&types),
            programs: Default::default(),
            stamp: RefCell::default(),
        }
    }

    /// Whether the table is one group.
    pub fn is_of_table(&self) -> bool {
        self.key_count() == 0
    }

    fn key_count(&self) -> usize {
        self.plan.aggregation.keys.len()
    }

    fn sum_count(&self) -> usize {
        self.layout.places.len() - self.key_count()
    }

    fn shelf<'a>(&self, check: &'a Check) -> Shelf<'a> {
        Shelf { table: check.table.id, site: self.id, name: &check.definition.name }
    }

    /// Over a table's row, the program's last result says whether the row counts.
    fn with_program<T>(
        &self,
        check: &Check,
        reading: Reading,
        work: impl FnOnce(&mut Program) -> T,
    ) -> T {
        let make = || {
            let part = &check.compiled().expect("it has totals").search().parts[self.site.part];
            let parent = |plan: &Plan| plan.path(self.site.node)[1];
            let of = |node: usize| &part.stores[node].layout;
            let (over, sql) = match reading {
                Reading::Shares => (of(self.site.node), self.plan.row_sql(true)),
                Reading::OwnKeys => (of(self.site.node), self.plan.row_sql(false)),
                Reading::ParentKeys => (of(parent(&part.plan)), self.plan.given_sql(&part.plan)),
                Reading::Failure => (&self.sums_layout, self.failure_sql.iter().cloned().collect()),
            };
            with_fixed_syntax(&check.definition.bound.operator_path, || Program::over(over, &sql))
        };
        check.as_owner(|| self.programs[reading as usize].with(make, work))
    }
}

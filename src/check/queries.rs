//! Planning, keeping and running a check's queries.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Check;
use super::form::Form;
use super::sample::Sampler;
use crate::catalog::definition::Definition;
use crate::catalog::table::Table;
use crate::error::{Error, Result};
use crate::pg::error::attempt;
use crate::pg::query::{Analysed, Inputs, Query, Snapshot};
use crate::pg::row::Row;
use crate::pg::session::{with_fixed_syntax, with_settings};
use crate::pg::store::Rows;
use crate::pg::{Oid, names};
use crate::report::Sample;

/// A plan is made afresh this often, and after a run this slow, because tables grow between one
/// ANALYZE and the next.
const RUNS_PER_PLAN: u32 = 512;
const SLOW_RUN: Duration = Duration::from_millis(2);

const FEW_ROWS: u64 = 16;

/// The key under which a query's plan is kept. Each query declares a `static` of its own, and keys
/// are told apart by their address, so two queries can never be taken for one another.
pub struct PlanKey {
    /// Gives the `static` a size, and so an address that nothing shares.
    _room: u8,
}

impl PlanKey {
    pub const fn new() -> Self {
        Self { _room: 0 }
    }

    /// `variant` must differ whenever the query's SQL does.
    pub fn variant(&'static self, variant: u64) -> Purpose {
        Purpose::Kept(self, variant)
    }
}

/// What a query is run for, which decides how it is planned and whether the plan is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Kept(*const PlanKey, u64),
    Once,
    /// An aggregate over the table, which may use parallel workers.
    Survey,
    /// Once, and grouping by order, not by hash.
    Sorting,
}

/// By purpose and size of input, each with the number of times that it has run.
pub type Plans = RefCell<BTreeMap<(Purpose, u64), (Query, u32)>>;

impl Check {
    /// Plans and starts the rule's query without reading a row, so that it is refused now and not
    /// at the first write.
    pub fn rehearse(
        table: &Rc<Table>,
        definition: &Definition,
        form: &'static dyn Form,
    ) -> Result<()> {
        let check = Self::unstored(table, definition, form);
        let compiled = check.compiled()?;
        // A rule may be tried on any view, and a function of its own may have turned volatile since.
        let contents = &compiled.contents;
        let is_volatile = |function: &Oid| names::function(*function).volatility == b'v';
        let views_matter = contents.has_subquery && !contents.functions.iter().any(is_volatile);
        let start = |sql: String, inputs: &[&Rows]| {
            let query = || format!("{sql} LIMIT 0");
            if views_matter && check.as_owner(|| check.analyse(query, inputs.into()).is_volatile())
            {
                Error::invalid("it reads a view that calls a volatile function").raise();
            }
            // Each shard plans it for itself.
            if table.distribution.is_some() {
                return drop(check.as_owner(|| check.analyse(query, inputs.into())));
            }
            check.query(Purpose::Once, query, inputs, Snapshot::Transaction, &mut |_| false);
        };
        attempt(|| match &compiled.change {
            None => start(form.rehearsal_sql(&check, compiled), &[]),
            Some(rule) if contents.has_subquery => {
                let all = rule.rehearsals(&check, compiled);
                all.into_iter().for_each(|(sql, input)| start(sql, &[&input]))
            }
            Some(rule) => drop(rule.tester(&check, compiled, true)),
        })
    }

    pub fn analyse(&self, sql: impl FnOnce() -> String, inputs: Inputs) -> Analysed {
        let sql = with_fixed_syntax(&[], sql);
        self.resolving(|relations| Analysed::new(&sql, inputs, relations))
    }

    /// Runs `work` under the settings for reading the check's SQL, with the relations that it names.
    pub fn resolving<T>(&self, work: impl FnOnce(&[Oid]) -> T) -> T {
        let read = self.compiled().into_iter().flat_map(|compiled| &compiled.contents.relations);
        let relations: Vec<Oid> = read.copied().chain([self.table.id]).collect();
        let path = &self.definition.bound.operator_path;
        self.under_own_settings(|| with_fixed_syntax(path, || work(&relations)))
    }

    /// Runs one of the check's queries as the owner, showing `handle` each row until it answers
    /// false. A plan is kept only for inputs of about the size that it was made for.
    pub fn query(
        &self,
        purpose: Purpose,
        sql: impl FnOnce() -> String,
        inputs: &[&Rows],
        snapshot: Snapshot,
        handle: &mut dyn FnMut(Row) -> bool,
    ) {
        self.query_with(purpose, sql, inputs.into(), snapshot, handle);
    }

    /// Gives what [`Query::run`] does.
    pub fn query_with(
        &self,
        purpose: Purpose,
        sql: impl FnOnce() -> String,
        inputs: Inputs,
        snapshot: Snapshot,
        handle: &mut dyn FnMut(Row) -> bool,
    ) -> Option<u64> {
        // One key is best found by a plain index scan, however small the table is for now.
        let by_index = [(c"enable_seqscan", "off"), (c"enable_bitmapscan", "off")];
        // A survey sends few rows from its workers, which the planner cannot know.
        let planning: &[_] = match purpose {
            Purpose::Survey => &[(c"parallel_tuple_cost", "0")],
            Purpose::Sorting => &[(c"enable_hashagg", "off")],
            _ if inputs.parameters.is_some() => &by_index,
            _ => &[],
        };
        self.run(purpose, planning, |inputs| self.analyse(sql, inputs), inputs, snapshot, handle)
    }

    /// Like [`Self::query`], for one that finds the rows which join to its inputs.
    pub fn look_up(
        &self,
        purpose: Purpose,
        analyse: impl FnOnce(Inputs) -> Analysed,
        inputs: &[&Rows],
        snapshot: Snapshot,
        handle: &mut dyn FnMut(Row) -> bool,
    ) {
        // A few rows are best found by index, however small the table is for now. Forbidding a
        // sequential scan would blind the planner wherever one cannot be avoided.
        let are_few = !inputs.is_empty() && inputs.iter().all(|rows| rows.len() < FEW_ROWS);
        let planning: &[_] = if are_few { &[(c"seq_page_cost", "100")] } else { &[] };
        self.run(purpose, planning, analyse, inputs.into(), snapshot, handle);
    }

    fn run(
        &self,
        purpose: Purpose,
        planning: &[(&CStr, &str)],
        analyse: impl FnOnce(Inputs) -> Analysed,
        inputs: Inputs,
        snapshot: Snapshot,
        handle: &mut dyn FnMut(Row) -> bool,
    ) -> Option<u64> {
        let magnitude = |all: u64, rows: &&Rows| {
            all.wrapping_mul(32) + u64::from(rows.len().max(1).ilog2() / 2)
        };
        let key = (purpose, inputs.rows.iter().fold(0, magnitude));
        let kept = self.plans.borrow_mut().remove(&key);
        self.as_owner(|| {
            let (query, runs) = kept.filter(|(query, _)| query.revalidate()).unwrap_or_else(|| {
                let analysed = analyse(inputs);
                (
                    self.under_own_settings(|| {
                        with_settings(planning, || analysed.plan(purpose == Purpose::Survey))
                    }),
                    0,
                )
            });
            let started = Instant::now();
            let scanned = query.run(inputs, snapshot, handle);
            if matches!(purpose, Purpose::Kept(..))
                && runs < RUNS_PER_PLAN
                && started.elapsed() < SLOW_RUN
            {
                self.plans.borrow_mut().insert(key, (query, runs + 1));
            }
            scanned
        })
    }
}

impl Check {
    /// The one row of a query that gives only counts.
    pub fn counts(
        &self,
        purpose: Purpose,
        sql: impl FnOnce() -> String,
        inputs: &[&Rows],
        snapshot: Snapshot,
    ) -> Vec<u64> {
        let mut counts = Vec::new();
        self.query(purpose, sql, inputs, snapshot, &mut |row| {
            counts.extend((0..row.width()).map(|index| row.count(index)));
            true
        });
        counts
    }

    /// Counts and samples the rows of a query that gives failing rows.
    pub fn tally(
        &self,
        purpose: Purpose,
        sql: impl FnOnce() -> String,
        inputs: &[&Rows],
        snapshot: Snapshot,
    ) -> (u64, Sample) {
        let (mut count, mut sampler) = (0, Sampler::of_rows());
        self.query(purpose, sql, inputs, snapshot, &mut |row| {
            count += 1;
            sampler.add(self, row);
            true
        });
        (count, sampler.finish())
    }

    /// Reads only as many failing rows as a sample holds.
    pub fn sample(
        &self,
        sql: impl FnOnce() -> String,
        inputs: &[&Rows],
        snapshot: Snapshot,
    ) -> Sample {
        let mut sampler = Sampler::of_rows();
        if sampler.has_room() {
            self.query(Purpose::Once, sql, inputs, snapshot, &mut |row| {
                sampler.add(self, row);
                sampler.has_room()
            });
        }
        sampler.finish()
    }

    pub fn table_is_empty(&self) -> bool {
        let query =
            || format!("SELECT count(*) FROM (SELECT FROM {} LIMIT 1) first", self.table.sql);
        self.counts(Purpose::Once, query, &[], Snapshot::Latest)[0] == 0
    }
}

//! A rule on changes that has a subquery: one query for each kind of write.
//!
//! Its input has a row for each change: the change's place in the delta, and then the columns that
//! the rule reads, of the row and for an update of its old version too.

use std::collections::BTreeSet;

use super::ChangeRule;
use crate::check::Check;
use crate::check::compiled::Compiled;
use crate::check::delta::Delta;
use crate::check::queries::{PlanKey, Purpose};
use crate::check::sample::Sampler;
use crate::pg::binder::ROW;
use crate::pg::layout::{Column, Layout};
use crate::pg::query::{Inputs, Snapshot, input_name};
use crate::pg::store::Rows;
use crate::pg::trigger::Event;
use crate::pg::versions::OLD_ROW;
use crate::pg::{names, transaction};
use crate::report::{Finding, Scope, Verdict};
use crate::settings::sample_rows;

static FAILING: PlanKey = PlanKey::new();
static COUNTED: PlanKey = PlanKey::new();

/// The queries for one kind of write.
struct Queries<'a> {
    rule: &'a ChangeRule,
    check: &'a Check,
    compiled: &'a Compiled,
    event: Event,
    columns: Vec<&'a Column>,
}

impl ChangeRule {
    fn queries<'a>(
        &'a self,
        check: &'a Check,
        compiled: &'a Compiled,
        event: Event,
    ) -> Queries<'a> {
        let read = check.table.spell_out(&compiled.contents.columns);
        let columns = check.table.layout.columns().filter(|it| read.contains(&it.number)).collect();
        Queries { rule: self, check, compiled, event, columns }
    }

    /// Each query with an empty input.
    pub fn rehearsals(&self, check: &Check, compiled: &Compiled) -> Vec<(String, Rows)> {
        let all = self.judged_events().map(|event| self.queries(check, compiled, event));
        all.map(|it| (check.as_owner(|| check.resolving(|_| it.failing_sql())), it.input()))
            .collect()
    }

    pub fn evaluate_by_query(&self, check: &Check, compiled: &Compiled, delta: &Delta) -> Verdict {
        let mut verdict = Verdict::new(&check.label, Scope::Batch, Finding::Rows, 0, 0);
        let (mut examples, mut as_seen) = (BTreeSet::new(), [0, 0]);
        // As with a foreign key, a serial order must explain what this transaction has seen too.
        let twice = check.blocks() && transaction::is_serializable();
        for event in self.judged_events().filter(|event| delta.count(*event) > 0) {
            let queries = self.queries(check, compiled, event);
            let (input, excused) = queries.gather(delta);
            // It takes the filter to tell whether those count, and they are spared it.
            verdict.checked += if compiled.filter.is_none() { excused } else { 0 };
            if input.is_empty() {
                continue;
            }
            verdict.failing += queries.failing(&input, Snapshot::Latest, &mut examples);
            verdict.checked += queries.counted(&input, Snapshot::Latest);
            if twice {
                as_seen[0] += queries.failing(&input, Snapshot::Transaction, &mut BTreeSet::new());
                as_seen[1] += queries.counted(&input, Snapshot::Transaction);
            }
        }
        let passes = |[failing, checked]: [u64; 2]| {
            failing == 0 || check.options().tolerates(failing, checked)
        };
        if passes([verdict.failing, verdict.checked]) && !passes(as_seen) {
            check.refuse_unserializable();
        }
        if examples.is_empty() {
            return verdict;
        }
        let (mut sampler, mut place) = (Sampler::of_rows(), 0);
        check.as_owner(|| {
            delta.for_each(|change| {
                if examples.contains(&place) {
                    sampler.add_change(check, change);
                }
                place += 1;
            });
        });
        verdict.with_sample(sampler.finish())
    }
}

impl Queries<'_> {
    fn versions(&self) -> &[&str] {
        if self.event == Event::Update { &[ROW, OLD_ROW] } else { &[ROW] }
    }

    fn input(&self) -> Rows {
        let columns = self.versions().iter().flat_map(|_| self.columns.iter().copied());
        Rows::new(&Layout::numbered(columns))
    }

    /// With how many changes pass without a query.
    fn gather(&self, delta: &Delta) -> (Rows, u64) {
        let (input, mut place, mut excused) = (self.input(), 0, 0);
        let numbers: Vec<i16> = self.columns.iter().map(|column| column.number).collect();
        delta.for_each(|change| {
            if change.event() == self.event && self.rule.concerns(change) {
                let versions = [change.row(), change.old().unwrap_or(change.row())];
                match self.rule.excuses(change) {
                    true => excused += 1,
                    false => {
                        input.push_numbered(place, &versions[..self.versions().len()], &numbers)
                    }
                }
            }
            place += 1;
        });
        (input, excused)
    }

    /// Gives the columns of `source` the names that the rule knows them by.
    fn named(&self, source: &str) -> String {
        let mut from = format!("FROM {source} croft_change");
        for (index, version) in self.versions().iter().enumerate() {
            let item = |(column, number): (&&Column, usize)| {
                format!("croft_change.k{number} AS {}", names::quote(&column.name))
            };
            let items = self.columns.iter().zip(2 + index * self.columns.len()..).map(item);
            from +=
                &format!(", LATERAL (SELECT {}) {version}", items.collect::<Vec<_>>().join(", "));
        }
        from
    }

    /// `FROM input WHERE filter`
    fn filtered(&self) -> Option<String> {
        let filter = ChangeRule::bound(self.check, &self.compiled.filter.as_ref()?.sql, self.event);
        Some(format!("{} WHERE {}", self.named(&input_name(0)), filter.sql()))
    }

    /// `OFFSET 0` keeps the planner from trying the rule on changes that do not count.
    fn failing_sql(&self) -> String {
        let source = self.filtered().map(|from| format!("(SELECT croft_change.* {from} OFFSET 0)"));
        let condition = &self.rule.conditions[self.event as usize];
        format!(
            "SELECT croft_change.k1 {} WHERE {}",
            self.named(&source.unwrap_or_else(|| input_name(0))),
            ChangeRule::bound(self.check, condition, self.event).negated().sql()
        )
    }

    fn run(
        &self,
        purpose: Purpose,
        sql: impl FnOnce() -> String,
        (input, snapshot): (&Rows, Snapshot),
        mut handle: impl FnMut(u64),
    ) {
        let analyse = |inputs: Inputs| {
            let sql = self.check.resolving(|_| sql());
            self.check.analyse(|| sql, inputs)
        };
        self.check.look_up(purpose, analyse, &[input], snapshot, &mut |row| {
            handle(row.count(0));
            true
        });
    }

    /// Adds the places of the first few to `examples`.
    fn failing(&self, input: &Rows, snapshot: Snapshot, examples: &mut BTreeSet<u64>) -> u64 {
        let (purpose, mut count) = (FAILING.variant(self.event as u64), 0);
        self.run(
            purpose,
            || self.failing_sql(),
            (input, snapshot),
            |place| {
                count += 1;
                examples.extend((examples.len() < sample_rows()).then_some(place));
            },
        );
        count
    }

    fn counted(&self, input: &Rows, snapshot: Snapshot) -> u64 {
        let mut count = input.len();
        if self.compiled.filter.is_some() {
            let sql = || format!("SELECT count(*) {}", self.filtered().expect("it has a filter"));
            self.run(COUNTED.variant(self.event as u64), sql, (input, snapshot), |all| count = all);
        }
        count
    }
}

//! Running the search on the rows that a write has affected.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::walk::{PartReach, Pivot, Walker, during};
use super::{Part, Search};
use crate::affected::ALIAS;
use crate::check::delta::Change;
use crate::check::queries::{PlanKey, Purpose};
use crate::check::totals::{Needed, Totals};
use crate::check::{Check, sql};
use crate::pg::error::attempt;
use crate::pg::query::{Inputs, Snapshot, input_name};
use crate::pg::row::Row;
use crate::pg::search::Substitute;
use crate::pg::store::Rows;
use crate::report::Verdict;

static VIOLATIONS: PlanKey = PlanKey::new();

/// Where violations may be.
#[derive(Clone, Copy)]
pub struct Suspect<'a> {
    pub part: usize,
    /// With rows as they are now. `None` for the whole part.
    pub pivot: Option<&'a Pivot>,
}

/// A row of keys and sums for each group that is to stand for a table's rows.
pub struct Summary<'a> {
    pub totals: &'a Totals,
    pub rows: Rows,
}

impl Search {
    /// The worst of the verdicts that `judge` gives on suspects, or `None` if there was none.
    ///
    /// A row that was written may since have been mended or deleted, so a run on the versions can only
    /// prove a pass. A `thorough` judgement does not try that.
    pub fn worst(
        &self,
        check: &Check,
        (changes, reaches): (&[Change], &[(usize, PartReach)]),
        (snapshot, thorough): (Snapshot, bool),
        judge: impl Fn(Suspect) -> Verdict,
    ) -> Option<Verdict> {
        let mut verdicts = Vec::new();
        for (index, reach) in reaches {
            let (part, whole) = (&self.parts[*index], Suspect { part: *index, pivot: None });
            let walker = || Walker::new(check, (*index, part), None, snapshot);
            let passes = |suspect: Suspect| {
                !thorough && attempt(|| self.passes(check, suspect, snapshot)) == Ok(true)
            };
            let pivot_passes = |pivot: &Pivot| {
                during(pivot.moment.as_deref(), || passes(Suspect { pivot: Some(pivot), ..whole }))
            };
            let walked;
            let pivots = match reach {
                PartReach::Whole => None,
                PartReach::Load if passes(whole) => continue,
                PartReach::Pivots(pivots) if !part.is_mirrored(check) => Some(pivots),
                PartReach::Pivots(pivots) if pivots.iter().all(pivot_passes) => continue,
                PartReach::Load | PartReach::Pivots(_) => {
                    walked =
                        attempt(|| walker().pivots(&Self::changed(changes, *index))).ok().flatten();
                    walked.as_ref()
                }
            };
            let Some(pivots) = pivots else {
                verdicts.extend(self.unless_proved(
                    check,
                    whole,
                    None,
                    (snapshot, thorough),
                    || Some(judge(whole)),
                ));
                continue;
            };
            let on_pivot = |pivot: &Pivot| {
                if passes(Suspect { pivot: Some(pivot), ..whole }) {
                    return None;
                }
                let afresh = || {
                    let pivot = walker().pivot(pivot.node, part.current(check, pivot, snapshot));
                    judge(Suspect { pivot: Some(&pivot), ..whole })
                };
                // Narrowing a table computes keys for rows that the rule might never compute them for.
                Some(match part.may_fail && !pivot.narrowings.is_empty() {
                    true => attempt(afresh).unwrap_or_else(|_| judge(whole)),
                    false => afresh(),
                })
            };
            verdicts.extend(pivots.iter().filter_map(|it| {
                let by_rows = || during(it.moment.as_deref(), || on_pivot(it));
                self.unless_proved(
                    check,
                    Suspect { pivot: Some(it), ..whole },
                    None,
                    (snapshot, thorough),
                    by_rows,
                )
            }));
        }
        verdicts.into_iter().rev().max_by_key(|verdict| verdict.failing)
    }

    /// What `by_rows` gives, unless totals prove a pass. `own` are rows whose groups are to be judged.
    pub fn unless_proved(
        &self,
        check: &Check,
        suspect: Suspect,
        own: Option<&Rows>,
        (snapshot, thorough): (Snapshot, bool),
        by_rows: impl FnOnce() -> Option<Verdict>,
    ) -> Option<Verdict> {
        if check.totals().is_empty() || thorough || snapshot != Snapshot::Latest {
            return by_rows();
        }
        let totalled = suspect.pivot.map_or(&[][..], |pivot| &pivot.totalled);
        let in_part = check.totals().iter().filter(|totals| totals.site.part == suspect.part);
        let needed = in_part.filter_map(|totals| {
            let parents = totalled.iter().find(|(node, _)| *node == totals.site.node);
            let needed = parents.map(|(_, rows)| Needed::Parent(rows)).or(own.map(Needed::Own));
            Some((totals, if totals.is_of_table() { Needed::Table } else { needed? }))
        });
        let with_outcome = || {
            let verdict = by_rows();
            let passes = verdict.as_ref().is_none_or(Verdict::ok);
            (verdict, passes)
        };
        self.by_totals(check, suspect, &needed.collect::<Vec<_>>(), with_outcome).flatten()
    }

    pub fn passes_by(&self, check: &Check, suspect: Suspect, summaries: &[Summary]) -> bool {
        let (moment, mut passes) = (suspect.pivot.and_then(|pivot| pivot.moment.as_deref()), true);
        let run = || {
            self.run_with(check, suspect, summaries, Snapshot::Latest, &mut |_| {
                passes = false;
                false
            });
        };
        attempt(|| during(moment, run)).is_ok() && passes
    }

    fn passes(&self, check: &Check, suspect: Suspect, snapshot: Snapshot) -> bool {
        let mut passes = true;
        self.run(check, suspect, snapshot, &mut |_| {
            passes = false;
            false
        });
        passes
    }

    /// Shows `handle` each violation, until it answers false.
    pub fn run(
        &self,
        check: &Check,
        suspect: Suspect,
        snapshot: Snapshot,
        handle: &mut dyn FnMut(Row) -> bool,
    ) {
        self.run_with(check, suspect, &[], snapshot, handle);
    }

    fn run_with(
        &self,
        check: &Check,
        suspect: Suspect,
        summaries: &[Summary],
        snapshot: Snapshot,
        handle: &mut dyn FnMut(Row) -> bool,
    ) {
        let Suspect { part: index, pivot } = suspect;
        let part = &self.parts[index];
        let summarised: Vec<usize> =
            summaries.iter().map(|summary| summary.totals.site.node).collect();
        let steps = pivot.iter().flat_map(|pivot| &pivot.narrowings);
        let steps: Vec<_> = steps.filter(|step| !summarised.contains(&step.node(part))).collect();
        let given = steps.iter().map(|step| &step.given).chain(summaries.iter().map(|it| &it.rows));
        let inputs: Vec<&Rows> = pivot.iter().map(|pivot| &pivot.rows).chain(given).collect();
        let purpose = match steps.iter().map(|step| step.variant()).collect::<Option<Vec<_>>>() {
            Some(variants) => {
                let mut hasher = DefaultHasher::new();
                (index, pivot.map(|pivot| pivot.node), variants, &summarised).hash(&mut hasher);
                VIOLATIONS.variant(hasher.finish())
            }
            None => Purpose::Once,
        };
        let analyse = |inputs: Inputs| {
            check.resolving(|relations| {
                let substitute = |node: usize, sql: String| {
                    let table = part.plan.nodes[node].table()?;
                    Some(Substitute {
                        mention: table.mention,
                        relation: table.relation.into(),
                        sql,
                        is_summary: summarised.contains(&node),
                    })
                };
                let own = pivot.and_then(|pivot| {
                    let list = part.plan.select_list(pivot.node, &part.selectable(pivot.node));
                    substitute(pivot.node, format!("SELECT {list} FROM {} {ALIAS}", input_name(0)))
                });
                let narrowed = steps.iter().zip(1..).filter_map(|(step, input)| {
                    let node = step.node(part);
                    substitute(node, step.sql(part, input, &part.selectable(node)))
                });
                let first = usize::from(pivot.is_some()) + steps.len();
                let totals = summaries.iter().zip(first..).filter_map(|(summary, input)| {
                    substitute(
                        summary.totals.site.node,
                        summary.totals.summary_sql(&input_name(input)),
                    )
                });
                let substitutes: Vec<Substitute> =
                    own.into_iter().chain(narrowed).chain(totals).collect();
                self.violations.analyse(index, &substitutes, inputs, relations)
            })
        };
        check.look_up(purpose, analyse, &inputs, snapshot, handle);
    }

    /// A query over the first input, which is given too, for the rows of `node` that `pivot` is about.
    pub fn narrowed<'a>(
        &self,
        part: usize,
        pivot: &'a Pivot,
        node: usize,
    ) -> Option<(String, &'a Rows)> {
        let part = &self.parts[part];
        let step = pivot.narrowings.iter().find(|step| step.node(part) == node)?;
        Some((step.sql(part, 0, &part.stores[node].columns), &step.given))
    }
}

impl Part {
    /// The pivot's rows as they are now, with all of their columns.
    fn current(&self, check: &Check, pivot: &Pivot, snapshot: Snapshot) -> Rows {
        let store = &self.stores[pivot.node];
        let Some((table, mention)) = store.table.as_ref().zip(self.plan.nodes[pivot.node].table())
        else {
            return pivot.rows.clone();
        };
        let query = || {
            let list = self.plan.select_list(pivot.node, &self.selectable(pivot.node));
            let same = sql::same_row_as(table, &pivot.rows, &store.columns, 0);
            format!("SELECT {list} FROM {} {ALIAS} WHERE {same}", mention.sql)
        };
        let (current, analyse) =
            (Rows::new(&store.layout), |inputs: Inputs| check.analyse(query, inputs));
        check.look_up(Purpose::Once, analyse, &[&pivot.rows], snapshot, &mut |row| {
            current.push(row);
            true
        });
        current
    }
}

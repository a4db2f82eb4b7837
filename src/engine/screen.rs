//! Deciding, row by row and before it is written, whether a row is quarantined.

use std::rc::Rc;

use super::blame::reject_unless_fault_of_row;
use super::conclusion::reject_at_once;
use super::evaluate::is_aimed_at_writer;
use super::plan::Screening;
use super::row_rules::{Answer, watched_columns};
use super::{meter, occupancy};
use crate::catalog::table::Table;
use crate::check::compiled::Compiled;
use crate::check::keys::{Keys, passes_filter};
use crate::check::queries::PlanKey;
use crate::check::sample::Sampler;
use crate::check::{Check, sql};
use crate::pg::binder::ROW;
use crate::pg::error::{attempt, catch};
use crate::pg::key_set::{KeySet, NewKey};
use crate::pg::query::{Snapshot, input_name};
use crate::pg::row::Row;
use crate::pg::spi::Parameter;
use crate::pg::store::Rows;
use crate::report::{Finding, Scope, Verdict};
use crate::rule::Quarantine;

/// The text columns that follow the table's own in the rows set aside: the checks that the row
/// failed, as an array, where it came from, and what rules raised. A table may itself have a
/// `croft_error`, but none of these.
pub const NOTES: [&str; 3] = ["croft_checks", "croft_id", ERRORS];
pub const ERRORS: &str = "croft_role";

/// The origin of an update's new version.
pub const UPDATED: &str = "update";

static ONE_ROW: PlanKey = PlanKey::new();

struct Tally {
    check: Rc<Check>,
    failing: u64,
    /// Rows that the check did not look at.
    skipped: u64,
    sampler: Sampler,
    /// See [`watched_columns`].
    watched: Option<Vec<i16>>,
    /// What it raised for the current row.
    error: Option<String>,
}

/// How a row stands to the table whose keys it may repeat.
#[derive(Clone, Copy)]
enum Arrival<'a> {
    Present,
    /// With whether ON CONFLICT will take it.
    Insert(&'a dyn Fn() -> bool),
    Replacement,
}

/// The state of one `unique` or `batch_unique`.
struct Distinct {
    tally: usize,
    keys: Keys,
    seen: KeySet,
    /// Other loaders have been locked out.
    has_turn: bool,
}

/// One statement's screening of one table.
pub struct Screen {
    pub table: Rc<Table>,
    screening: Rc<Screening>,
    /// Those of the plain rules first, group by group.
    tallies: Vec<Tally>,
    subqueries: Vec<usize>,
    distincts: Vec<Distinct>,
    pub offered: u64,
    /// Nothing could have changed a row after it was examined.
    pub had_last_word: bool,
    pub set_aside: Option<Rows>,
    /// The tallies of the checks that the current row fails.
    failed: Vec<usize>,
}

impl Screen {
    pub fn new(table: &Rc<Table>, screening: &Rc<Screening>) -> Self {
        let plain = screening.row_rules.iter().flat_map(|rules| &rules.checks);
        let (mut tallies, mut subqueries, mut distincts) = (Vec::new(), Vec::new(), Vec::new());
        for check in plain.chain(screening.others.iter().filter(|check| is_aimed_at_writer(check)))
        {
            let broken =
                |error| reject_at_once(&Verdict::could_not_run(&check.label, Scope::Batch, error));
            let compiled = check.ready().unwrap_or_else(broken);
            if check.properties().quarantine == Quarantine::RepeatedKeys {
                distincts.push(Distinct::new(check, compiled, tallies.len()));
            } else if compiled.contents.has_subquery {
                subqueries.push(tallies.len());
            }
            tallies.push(Tally {
                check: Rc::clone(check),
                failing: 0,
                skipped: 0,
                sampler: Sampler::of_rows(),
                watched: watched_columns(check),
                error: None,
            });
        }
        let (table, screening) = (Rc::clone(table), Rc::clone(screening));
        Self {
            table,
            screening,
            tallies,
            subqueries,
            distincts,
            offered: 0,
            had_last_word: true,
            set_aside: None,
            failed: Vec::new(),
        }
    }

    /// For a row that is in the table. Answers whether it passes, and keeps it if not, with what
    /// `origin` says of it.
    pub fn examine(&mut self, row: Row, origin: impl FnOnce() -> String) -> bool {
        self.offered += 1;
        self.test(row);
        self.compare(row, Arrival::Present);
        self.settle(row, origin)
    }

    /// The same for a row on its way in. `conflicts` says whether ON CONFLICT will take it.
    pub fn examine_insert(
        &mut self,
        row: Row,
        conflicts: &dyn Fn(bool) -> bool,
        origin: impl FnOnce() -> String,
    ) -> bool {
        self.offered += 1;
        self.test(row);
        // A row that is set aside anyway may be one whose generated columns raise.
        let generate = self.failed.is_empty();
        self.compare(row, Arrival::Insert(&|| conflicts(generate)));
        self.settle(row, origin)
    }

    /// The same for a row that a replay will write over another.
    pub fn examine_replacement(&mut self, row: Row, origin: impl FnOnce() -> String) -> bool {
        self.offered += 1;
        self.test(row);
        self.compare(row, Arrival::Replacement);
        self.settle(row, origin)
    }

    /// If no check that it fails has `quarantine_updates`, it goes on to be rejected. An upsert's
    /// row has been offered once already.
    pub fn examine_update(&mut self, old: Row, new: Row, is_upsert: bool) -> bool {
        self.offered += u64::from(!is_upsert);
        self.had_last_word = false;
        let skipped: Vec<u64> =
            self.tallies.iter().filter(|_| is_upsert).map(|it| it.skipped).collect();
        self.test(new);
        self.tallies.iter_mut().zip(skipped).for_each(|(tally, before)| tally.skipped = before);
        let tallies = &self.tallies;
        self.failed.retain(|index| {
            tallies[*index].watched.as_ref().is_none_or(|it| !old.same_as(new, it))
        });
        if !self.failed.iter().any(|index| tallies[*index].check.options().quarantine_updates) {
            self.failed.clear();
        }
        self.settle(new, || UPDATED.to_owned())
    }

    fn test(&mut self, row: Row) {
        let (tallies, failed) = (&mut self.tallies, &mut self.failed);
        let mut first = 0;
        for rules in &self.screening.row_rules {
            let _timer = meter::timer(rules.checks.iter().map(|check| &check.label));
            rules
                .test(row, &mut |index, answer| hear(tallies, failed, first + index, Some(answer)));
            first += rules.checks.len();
        }
        for index in &self.subqueries {
            let _timer = meter::timer([&tallies[*index].check.label]);
            let answer = ask(&tallies[*index].check, row);
            hear(tallies, failed, *index, answer);
        }
    }

    fn settle(&mut self, row: Row, origin: impl FnOnce() -> String) -> bool {
        if self.failed.is_empty() {
            return true;
        }
        self.keep(row, &origin());
        false
    }

    /// How many of the rows in the table are known to pass the quarantining checks.
    pub fn vouches_for(&self) -> u64 {
        if self.had_last_word {
            self.offered - self.set_aside.as_ref().map_or(0, Rows::len)
        } else {
            0
        }
    }

    /// Only a row that stays claims its keys.
    fn compare(&mut self, row: Row, arrival: Arrival) {
        let mut claims = Vec::new();
        for (place, distinct) in self.distincts.iter_mut().enumerate() {
            let check = Rc::clone(&self.tallies[distinct.tally].check);
            let _timer = meter::timer([&check.label]);
            match distinct.look_up(&check, row, arrival) {
                Ok(claim) => claims.extend(claim.map(|claim| (place, claim))),
                Err(answer) => {
                    hear(&mut self.tallies, &mut self.failed, distinct.tally, Some(answer))
                }
            }
        }
        for (place, key) in claims.into_iter().filter(|_| self.failed.is_empty()) {
            self.distincts[place].seen.insert(key);
        }
    }

    fn keep(&mut self, row: Row, origin: &str) {
        self.failed.sort_by_key(|index| self.tallies[*index].check.label.rank);
        let mut errors = Vec::new();
        for index in &self.failed {
            let Tally { check, failing, sampler, error, .. } = &mut self.tallies[*index];
            errors.extend(error.take().map(|error| format!("{}: {error}", check.label.name)));
            *failing += 1;
            if sampler.has_room() {
                check.as_owner(|| sampler.add(check, row));
            } else {
                sampler.pass_over(check, row);
            }
        }
        let names: Vec<&str> = self
            .failed
            .drain(..)
            .map(|index| self.tallies[index].check.label.name.as_str())
            .collect();
        let rows =
            self.set_aside.get_or_insert_with(|| Rows::new(&self.table.layout.with_notes(&NOTES)));
        rows.push_with_notes(row, &[&names.text(), origin, &errors.join("\n")]);
    }

    /// The checks that some row failed, in the order of reporting.
    pub fn failures(self) -> Vec<(Rc<Check>, Verdict)> {
        let verdict = |tally: Tally| {
            let verdict = Verdict::new(
                &tally.check.label,
                Scope::Batch,
                Finding::Rows,
                tally.failing,
                (self.offered - tally.skipped).max(tally.failing),
            );
            (tally.check, verdict.with_sample(tally.sampler.finish()))
        };
        let mut failures: Vec<_> =
            self.tallies.into_iter().filter(|tally| tally.failing > 0).map(verdict).collect();
        failures.sort_by_key(|(check, _)| check.label.rank);
        failures
    }
}

fn hear(tallies: &mut [Tally], failed: &mut Vec<usize>, index: usize, answer: Option<Answer>) {
    match answer {
        Some(Answer::Fails) => {
            tallies[index].error = None;
            failed.push(index);
        }
        Some(Answer::Raises(error)) => {
            tallies[index].error = Some(error);
            failed.push(index);
        }
        Some(Answer::FilteredOut) => tallies[index].skipped += 1,
        None => {}
    }
}

/// A rule with a subquery, for one row. `None` if it passes.
fn ask(check: &Check, row: Row) -> Option<Answer> {
    let compiled = check.compiled().ok()?;
    let one = Rows::new(&check.table.layout);
    one.push(row);
    let mut answer = None;
    let outcome = attempt(|| {
        let query = || format!("SELECT {} FROM {} {}", sql::row_test(compiled), input_name(0), ROW);
        check.query(ONE_ROW.variant(0), query, &[&one], Snapshot::Latest, &mut |result| {
            answer = match result.boolean(0) {
                Some(false) => Some(Answer::Fails),
                None if compiled.filter.is_some() => Some(Answer::FilteredOut),
                _ => None,
            };
            true
        });
    });
    match outcome {
        Ok(()) => answer,
        Err(error) => Some(Answer::Raises(reject_unless_fault_of_row(check, error))),
    }
}

impl Distinct {
    fn new(check: &Check, compiled: &Compiled, tally: usize) -> Self {
        let keys = check.as_owner(|| Keys::new(check, compiled));
        Self { tally, seen: KeySet::new(&keys.hasher, &keys.codec), keys, has_turn: false }
    }

    /// For a row that passes, the key to remember if it stays. `unique` needs none for an insert:
    /// the rows before it are in the index.
    fn look_up(
        &mut self,
        check: &Check,
        row: Row,
        arrival: Arrival,
    ) -> Result<Option<NewKey>, Answer> {
        let compiled = check.compiled().map_err(|_| Answer::Fails)?;
        let outcome = if compiled.is_pure {
            catch(|| check.as_owner(|| self.keys.program.run(row)))
        } else {
            attempt(|| check.as_owner(|| self.keys.program.run(row)))
        };
        match outcome {
            Ok(keys) if !passes_filter(compiled, keys) => Err(Answer::FilteredOut),
            Ok(keys) if check.properties().is_batch_form() => {
                self.seen.if_new(keys).map(Some).ok_or(Answer::Fails)
            }
            Ok(keys) if (0..compiled.keys().len()).any(|index| keys.is_null(index)) => Ok(None),
            Ok(keys) => {
                let mut is_taken = |replacing| {
                    if !std::mem::replace(&mut self.has_turn, true) {
                        occupancy::take_turn(check);
                    }
                    occupancy::is_taken(check, compiled, keys, replacing)
                };
                match arrival {
                    Arrival::Insert(conflicts) if is_taken(None) && !conflicts() => {
                        Err(Answer::Fails)
                    }
                    Arrival::Insert(_) => Ok(None),
                    Arrival::Replacement if is_taken(Some(row)) => Err(Answer::Fails),
                    _ => self.seen.if_new(keys).map(Some).ok_or(Answer::Fails),
                }
            }
            Err(error) => {
                let message = reject_unless_fault_of_row(check, error);
                self.keys = check.as_owner(|| Keys::new(check, compiled));
                Err(Answer::Raises(message))
            }
        }
    }
}

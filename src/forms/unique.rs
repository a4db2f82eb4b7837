//! `unique(a, b)`: no two rows share the keys. A write probes a plain btree for each of its keys.
//!
//! A probe runs after its own row is in the index, and sees uncommitted rows. So of two writers of
//! one key at least one meets the other, and waits for it. No lock is needed, at any isolation
//! level. `pg::rival` keeps the two from waiting for each other.

use std::cell::Cell;

use super::shared::duplicates;
use super::shared::duplicates::Nulls;
use crate::catalog::table::Table;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::keys::Keys;
use crate::check::locker::Locker;
use crate::check::queries::Purpose;
use crate::check::sample::Sampler;
use crate::check::{Check, keys, sql};
use crate::error::{Result, SqlState};
use crate::pg::error::OrRaise;
use crate::pg::probe::{Census, Probe};
use crate::pg::program::Program;
use crate::pg::query::Snapshot;
use crate::pg::relation::Lock;
use crate::pg::rival::Rival;
use crate::pg::row::Row;
use crate::pg::search::Violations;
use crate::pg::store::Rows;
use crate::report::{Finding, Scope, Verdict};
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};

/// With this many rows of one key, a duplicate is likelier than rows that the filter leaves out.
const CROWD: u64 = 16;
/// Reading an index page in order costs about as much as this many probes.
const PROBES_PER_PAGE: u64 = 30;
const LARGE_BATCH: u64 = 1000;

pub struct Unique;

impl Form for Unique {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "unique",
            stem: "unique",
            example: "a, b",
            named_arguments: &[],
            yields_to_function: false,
            subject: Subject::Group,
            sql_state: SqlState::UNIQUE_VIOLATION,
            timing: Timing::Deferrable,
            quarantine: Quarantine::RepeatedKeys,
            filter: Filter::Immutable,
            index: Index::Required,
            sharding: Sharding::ByKeys,
            cost: Cost {
                reads: "joined rows: those with the same key",
                waits_for: "an uncommitted writer of the same key",
            },
            judges_deletes: false,
            reads_old_rows: true,
        }
    }

    fn on_changes(&self) -> Option<&dyn ChangeForm> {
        None
    }

    fn take_constants(&self, _: &mut Call) -> Result<Vec<Constant>> {
        Ok(Vec::new())
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms > 0).then(|| vec![Role::Key; terms])
    }

    fn vet_options(&self, _: &Rule<String>, _: &Options) -> Result<()> {
        Ok(())
    }

    fn row_condition(&self, _: &[Term]) -> Option<String> {
        None
    }

    fn violations(&self, _: &Table, _: &Rule<String>, _: &Compiled) -> Option<Violations> {
        None
    }

    fn concern(&self, write: &Summary, check: &Facts) -> Concern {
        match check.held_before {
            true => Concern::NewKeys,
            false => Concern::NewRows,
        }
        .when(write.has_new_rows)
    }

    fn lock(&self, _: &Check, _: &Compiled, _: &[Change], _: &mut Locker) -> Reach {
        Reach::AsChanged
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        match input {
            Input::Changes { changes: [Change::Own(rows)], rival, .. } => {
                probe_keys(check, compiled, rows, rival)
            }
            Input::Changes { rival, .. } => probe_all_keys(check, compiled, rival),
            Input::Table(_) | Input::Batch(_) => {
                duplicates::evaluate(check, compiled, Nulls::LeftOut, input)
            }
        }
    }

    fn failing_rows_sql(&self, check: &Check, compiled: &Compiled) -> Option<String> {
        Some(duplicates::rows_sql(check, compiled, Nulls::LeftOut, &check.table.sql, None))
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        duplicates::counting_sql(compiled, Nulls::LeftOut, &check.table.sql, None)
    }
}

fn open_probes(check: &Check, snapshot: Option<Snapshot>) -> Vec<Probe<'_>> {
    let indexes = &check.resources().or_raise().indexes;
    // Asking again for the locks that the write holds saves a tenth of a one-row check.
    let lock = if check.table.partitioned { Lock::Read } else { Lock::Write };
    indexes.iter().filter_map(|index| Probe::open(index, lock, snapshot)).collect()
}

fn probe_keys(
    check: &Check,
    compiled: &Compiled,
    written: &Rows,
    rival: &Cell<Option<Rival>>,
) -> Verdict {
    let indexes = &check.resources().or_raise().indexes;
    let search = |Keys { program, .. }: &mut Keys| {
        let probes = open_probes(check, None);
        Search { check, compiled, written, rival, probes, crowded: false }.run(program)
    };
    let verdict = if indexes.is_empty() { None } else { keys::with(check, compiled, search) };
    let mut verdict = verdict.unwrap_or_else(|| {
        Verdict::new(&check.label, Scope::Table, Finding::Duplicates { values: 0 }, 0, 0)
    });
    verdict.checked = written.len().max(verdict.failing);
    verdict
}

struct Search<'a> {
    check: &'a Check,
    compiled: &'a Compiled,
    written: &'a Rows,
    rival: &'a Cell<Option<Rival>>,
    probes: Vec<Probe<'a>>,
    /// A query has found no duplicate, although one key has a crowd of rows.
    crowded: bool,
}

impl Search<'_> {
    /// `None` when every key has one index entry, as on most writes. Otherwise the latest snapshot
    /// has the last word, once nobody is undecided: a census can miss a row that is being updated.
    fn run(&mut self, program: &mut Program) -> Option<Verdict> {
        let rows = self.written.len();
        if let [only] = &mut self.probes[..]
            && rows >= LARGE_BATCH
            && rows >= only.pages() * PROBES_PER_PAGE
            && only.all_entries_differ()
        {
            return None;
        }
        let mut suspect = false;
        let mut cursor = self.written.cursor();
        while let Some(row) = cursor.next() {
            let keys = program.run(row);
            if self.entries(keys) < 2 {
                continue;
            }
            suspect = true;
            if !self.check.blocks() {
                break;
            }
            if let Some(failure) = self.take_census(keys) {
                return Some(failure);
            }
            if self.rival.get().is_some() {
                return None;
            }
        }
        suspect.then(|| self.repeats_now(program)).flatten()
    }

    fn repeats_now(&self, program: &mut Program) -> Option<Verdict> {
        let mut probes = open_probes(self.check, Some(Snapshot::Latest));
        let mut cursor = self.written.cursor();
        while let Some(row) = cursor.next() {
            let (keys, mut found) = (program.run(row), 0);
            for probe in &mut probes {
                probe.rows(keys, |_| {
                    found += 1;
                    found < 2
                });
            }
            if found > 1 {
                return Some(self.count_duplicates(keys));
            }
        }
        None
    }

    /// For all that was written, of which `keys` have several rows in the index.
    fn count_duplicates(&self, keys: Row) -> Verdict {
        let Self { check, compiled, written, .. } = *self;
        let table = &check.table;
        let is_as_stored = !table.partitioned && table.layout.columns().all(|each| !each.generated);
        if written.len() > 1 || compiled.filter.is_some() || !is_as_stored {
            return duplicates::among_keys(check, compiled, written);
        }
        // The losers of a race come here, and two queries would be most of what they cost.
        let (mut found, mut sampler) = (0, Sampler::of_rows());
        for probe in &mut open_probes(check, Some(Snapshot::Latest)) {
            probe.rows(keys, |row| {
                found += 1;
                sampler.add(check, row);
                true
            });
        }
        let (values, failing) = if found > 1 { (1, found) } else { (0, 0) };
        let verdict = Verdict::new(
            &check.label,
            Scope::Table,
            Finding::Duplicates { values },
            failing,
            found,
        );
        if verdict.ok() { verdict } else { verdict.with_sample(sampler.finish()) }
    }

    fn entries(&mut self, keys: Row) -> usize {
        let mut found = 0;
        for probe in &mut self.probes {
            found += probe.entries(keys, 2 - found);
            if found == 2 {
                break;
            }
        }
        found
    }

    /// Notes a transaction that has a say in this key. If the key repeats whatever the others do,
    /// it gives the failure instead.
    fn take_census(&mut self, keys: Row) -> Option<Verdict> {
        loop {
            let limit = match (self.crowded, &self.compiled.filter) {
                (true, _) => u64::MAX,
                (false, Some(_)) => CROWD,
                (false, None) => 2,
            };
            let (mut census, deferred) = (Census::default(), self.check.options().is_deferred());
            self.probes
                .iter_mut()
                .for_each(|probe| probe.count(keys, &mut census, limit, deferred));
            if census.certain < limit {
                // With no certain row, ours has been deleted again.
                self.rival.set(census.rival.filter(|_| census.certain > 0));
                return None;
            }
            let verdict = self.count_duplicates(keys);
            if !verdict.ok() {
                return Some(verdict);
            }
            self.crowded = true;
        }
    }
}

/// When the keys written are no longer known, every key is probed: a query alone would not meet
/// another writer's uncommitted row.
fn probe_all_keys(check: &Check, compiled: &Compiled, rival: &Cell<Option<Rival>>) -> Verdict {
    let (rows, columns) = (Rows::new(&check.table.layout), compiled.key_columns.clone());
    let query =
        || format!("{} {}", sql::select_rows(check), sql::from(compiled, &check.table.sql, None));
    check.query(Purpose::Once, query, &[], Snapshot::Latest, &mut |row| {
        rows.push_columns(row, &columns);
        true
    });
    probe_keys(check, compiled, &rows, rival)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unchanged_key_is_skipped_only_if_the_rule_held_before() {
        let update = Summary { has_new_rows: true, updated_rows: true, ..Summary::default() };
        let held = Facts { held_before: true, ..Facts::default() };
        assert_eq!(Unique.concern(&update, &held), Concern::NewKeys);
        assert_eq!(Unique.concern(&update, &Facts::default()), Concern::NewRows);
        let delete = Summary { removed_rows: true, ..Summary::default() };
        assert_eq!(Unique.concern(&delete, &held), Concern::Nothing);
    }
}

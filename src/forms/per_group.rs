//! `per_group(a, sum(b) = 0)`: an aggregate condition is not false for any group.

use std::collections::BTreeSet;

use super::shared::locking;
use crate::catalog::table::Table;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::keys::Keys;
use crate::check::locker::{Claim, Locker};
use crate::check::queries::{PlanKey, Purpose};
use crate::check::sample::Sampler;
use crate::check::search::Suspect;
use crate::check::{Check, keys, observed, sql};
use crate::error::{Result, SqlState};
use crate::pg::error::attempt;
use crate::pg::keys::{Codec, EncodedKey};
use crate::pg::query::{Inputs, Snapshot};
use crate::pg::relation::{Lock, Relation};
use crate::pg::row::Row;
use crate::pg::search::Violations;
use crate::pg::store::Rows;
use crate::report::{Finding, Scope, Verdict};
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};

/// For this many, a small query for each group starts faster than one join for all.
const FEW_ROWS: u64 = 8;
const MANY_ROWS: u64 = 10_000;

static ONE_GROUP: PlanKey = PlanKey::new();
static MANY_GROUPS: PlanKey = PlanKey::new();

pub struct PerGroup;

impl Form for PerGroup {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "per_group",
            stem: "per_group",
            example: "a, sum(b) = 0",
            named_arguments: &[],
            yields_to_function: false,
            subject: Subject::Group,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::DeferredByDefault,
            quarantine: Quarantine::Nothing,
            filter: Filter::Immutable,
            index: Index::Advised,
            sharding: Sharding::ByKeys,
            cost: Cost {
                reads: "joined rows: its groups",
                waits_for: "writers of the same groups",
            },
            judges_deletes: true,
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
        (terms > 1).then(|| [vec![Role::Key; terms - 1], vec![Role::AggregateCondition]].concat())
    }

    fn vet_options(&self, _: &Rule<String>, _: &Options) -> Result<()> {
        Ok(())
    }

    fn row_condition(&self, _: &[Term]) -> Option<String> {
        None
    }

    fn violations(
        &self,
        table: &Table,
        _: &Rule<String>,
        compiled: &Compiled,
    ) -> Option<Violations> {
        let (from, keys) = (sql::from(compiled, &table.sql, None), sql::list(compiled.keys()));
        Some(Violations::Rows(format!(
            "SELECT {keys} {from} GROUP BY {keys} HAVING NOT ({})",
            condition(compiled)
        )))
    }

    fn concern(&self, write: &Summary, check: &Facts) -> Concern {
        match check.guarded {
            true => Concern::AsPlanned,
            false => Concern::HarmfulRows,
        }
        .when(write.wrote_anything())
    }

    fn lock(
        &self,
        check: &Check,
        compiled: &Compiled,
        changes: &[Change],
        locker: &mut Locker,
    ) -> Reach {
        if check.options().guard {
            return compiled.search().lock(check, changes, locker);
        }
        // A key that cannot be computed is no reason to refuse the write: the row may be gone again.
        let is_simple =
            compiled.keys().iter().all(|key| key.column.is_some()) && compiled.filter.is_none();
        let lock = |locker: &mut Locker| lock_groups(check, compiled, changes, locker);
        let locked = match is_simple {
            _ if Change::any_whole(changes) => None,
            true => Some(lock(locker)),
            false => locker.attempt(lock).ok(),
        };
        locked.unwrap_or_else(|| locking::whole_check(check, changes, locker))
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        let observes = observed::are_wanted(input);
        match (input, input.known_changes()) {
            (Input::Changes { changes, reach: Reach::Parts(reaches), previewing, .. }, _) => {
                let judge = |suspect: Suspect| suspect_groups(check, compiled, suspect, observes);
                let worst = compiled.search().worst(
                    check,
                    (changes, reaches),
                    (Snapshot::Latest, previewing),
                    judge,
                );
                worst.unwrap_or_else(|| Tally::new(check, compiled, false).verdict())
            }
            (Input::Changes { previewing, .. }, Some(changes)) => {
                touched_groups(check, compiled, changes, previewing, observes)
            }
            _ => all_groups(check, compiled, input.whole().1, observes),
        }
    }

    fn failing_rows_sql(&self, check: &Check, compiled: &Compiled) -> Option<String> {
        Some(failing_rows_sql(check, compiled))
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        // Under a plain GROUP BY, a primary key would excuse ungrouped columns until it was dropped.
        let (from, keys) =
            (sql::from(compiled, &check.table.sql, None), sql::list(compiled.keys()));
        format!("SELECT {} {from} GROUP BY ROLLUP (({keys}))", condition(compiled))
    }
}

struct Tally<'a> {
    check: &'a Check,
    compiled: &'a Compiled,
    failing: u64,
    checked: u64,
    sampler: Sampler,
}

impl<'a> Tally<'a> {
    fn new(check: &'a Check, compiled: &'a Compiled, observes: bool) -> Self {
        Self { check, compiled, failing: 0, checked: 0, sampler: Sampler::of_groups(observes) }
    }

    fn add(
        &mut self,
        purpose: Purpose,
        narrowing: impl FnOnce() -> Option<String>,
        inputs: Inputs,
        snapshot: Snapshot,
    ) {
        let (check, compiled) = (self.check, self.compiled);
        let query = || groups_sql(compiled, &check.table.sql, narrowing().as_deref());
        check.query_with(purpose, query, inputs, snapshot, &mut |group| {
            self.checked += 1;
            if group.boolean(compiled.keys().len()) == Some(false) {
                self.failing += 1;
                self.sampler.add(check, group);
            }
            true
        });
    }

    fn verdict(self) -> Verdict {
        Verdict::new(&self.check.label, Scope::Table, Finding::Groups, self.failing, self.checked)
            .with_sample(self.sampler.finish())
    }
}

fn all_groups(check: &Check, compiled: &Compiled, snapshot: Snapshot, observes: bool) -> Verdict {
    let mut tally = Tally::new(check, compiled, observes);
    tally.add(Purpose::Once, || None, Inputs::default(), snapshot);
    tally.verdict()
}

fn touched_groups(
    check: &Check,
    compiled: &Compiled,
    changes: &[Change],
    previewing: bool,
    observes: bool,
) -> Verdict {
    let touched = touched_rows(check, compiled, changes);
    if !previewing && let Some(passed) = all_groups_pass(check, compiled, &touched) {
        return passed;
    }
    let (whole, by_rows) = (Suspect { part: 0, pivot: None }, || {
        Some(read_groups(check, compiled, &touched, observes))
    });
    let verdict = compiled.search().unless_proved(
        check,
        whole,
        Some(&touched),
        (Snapshot::Latest, previewing),
        by_rows,
    );
    verdict.unwrap_or_else(|| Tally::new(check, compiled, false).verdict())
}

fn read_groups(check: &Check, compiled: &Compiled, touched: &Rows, observes: bool) -> Verdict {
    let mut tally = Tally::new(check, compiled, observes);
    // Among conditions on one table the planner might compute a key before the filter that shields it.
    let is_shielded =
        compiled.filter.is_some() && compiled.keys().iter().any(|key| key.column.is_none());
    if touched.len() <= FEW_ROWS && !is_shielded {
        let mut earlier: Vec<EncodedKey> = Vec::new();
        for_each_key(check, compiled, touched, |keys, nulls, codec| {
            if earlier.iter().all(|earlier| !codec.equals(keys, earlier)) {
                earlier.push(codec.encode(keys));
                let (narrowing, inputs) = (
                    || Some(sql::has_keys(compiled, nulls)),
                    Inputs { rows: &[], parameters: Some(keys) },
                );
                tally.add(ONE_GROUP.variant(nulls.into()), narrowing, inputs, Snapshot::Latest);
            }
        });
        return tally.verdict();
    }
    let (mut patterns, mut last) = (BTreeSet::new(), None);
    for_each_key(check, compiled, touched, |_, nulls, _| {
        if last.replace(nulls) != Some(nulls) {
            patterns.insert(nulls);
        }
    });
    for nulls in patterns {
        let narrowing = || Some(sql::shares_keys(compiled, nulls));
        tally.add(
            MANY_GROUPS.variant(nulls.into()),
            narrowing,
            [touched][..].into(),
            Snapshot::Latest,
        );
    }
    tally.verdict()
}

/// When a load makes up most of its table, judging every group is quicker than finding its own.
/// Only a pass is taken from that: an untouched group's failure is not this write's.
fn all_groups_pass(check: &Check, compiled: &Compiled, touched: &Rows) -> Option<Verdict> {
    let expected = check.blocks() && check.definition.validated;
    let is_most = || {
        touched.len() as f64 * 2.0 >= Relation::open(check.table.id, Lock::Read).estimated_rows()
    };
    if !expected || touched.len() < MANY_ROWS || check.table.partitioned || !is_most() {
        return None;
    }
    attempt(|| all_groups(check, compiled, Snapshot::Latest, false)).ok().filter(Verdict::ok)
}

/// The groups that the plan of a guarded check has found.
fn suspect_groups(check: &Check, compiled: &Compiled, suspect: Suspect, observes: bool) -> Verdict {
    let search = compiled.search();
    let own = search.own_site().zip(suspect.pivot);
    let Some((rows, keys)) =
        own.and_then(|(own, pivot)| search.narrowed(own.part, pivot, own.node))
    else {
        return all_groups(check, compiled, Snapshot::Latest, observes);
    };
    let mut tally = Tally::new(check, compiled, observes);
    search.run(check, suspect, Snapshot::Latest, &mut |group| {
        tally.failing += 1;
        tally.sampler.add(check, group);
        true
    });
    let groups = || {
        let (from, keys) =
            (sql::from(compiled, &format!("({rows})"), None), sql::list(compiled.keys()));
        format!("SELECT count(*) FROM (SELECT {from} GROUP BY {keys}) groups")
    };
    tally.checked = check.counts(Purpose::Once, groups, &[keys], Snapshot::Latest)[0];
    tally.verdict()
}

fn lock_groups(
    check: &Check,
    compiled: &Compiled,
    changes: &[Change],
    locker: &mut Locker,
) -> Reach {
    let (mut hashes, most) = (BTreeSet::new(), locker.most_keys());
    keys::with(check, compiled, |Keys { program, hasher, .. }| {
        for rows in Change::own(changes) {
            let mut cursor = rows.cursor();
            while let Some(row) = cursor.next().filter(|_| hashes.len() <= most) {
                let keys = program.run(row);
                hashes.extend(keys::passes_filter(compiled, keys).then(|| hasher.hash(keys)));
            }
        }
    });
    locker.keys(check, 0, &hashes, Claim::Both);
    Reach::AsChanged
}

/// At least one row of each group that the changes bear on.
fn touched_rows(check: &Check, compiled: &Compiled, changes: &[Change]) -> Rows {
    if let [Change::Own(rows)] = changes {
        return rows.clone();
    }
    let touched = Rows::new(&check.table.layout);
    for rows in Change::own(changes) {
        rows.for_each(|row| touched.push_columns(row, &compiled.key_columns));
    }
    touched
}

/// Shows `visit` the keys of each row that counts, and which of them are NULL, one bit for each.
fn for_each_key(
    check: &Check,
    compiled: &Compiled,
    rows: &Rows,
    mut visit: impl FnMut(Row, u32, &Codec),
) {
    keys::with(check, compiled, |Keys { program, codec, .. }| {
        rows.for_each(|row| {
            let keys = program.run(row);
            if keys::passes_filter(compiled, keys) {
                visit(keys, keys.null_bits(compiled.keys().len()) as u32, codec);
            }
        });
    });
}

/// Every row of the groups that fail. Records compare NULLs as equal.
fn failing_rows_sql(check: &Check, compiled: &Compiled) -> String {
    let keys = compiled.keys();
    let columns: Vec<String> = (0..keys.len()).map(sql::key_column).collect();
    let failing = format!(
        "EXISTS (SELECT FROM ({}) croft_key WHERE NOT holds AND ROW({})::record = ROW({})::record)",
        groups_sql(compiled, &check.table.sql, None),
        columns.join(", "),
        sql::list(keys),
    );
    format!("{} {}", sql::select_rows(check), sql::from(compiled, &check.table.sql, Some(&failing)))
}

fn condition(compiled: &Compiled) -> &str {
    &compiled.terms[compiled.keys().len()].sql
}

/// `SELECT keys, condition FROM source WHERE filter AND narrowing GROUP BY keys`
fn groups_sql(compiled: &Compiled, source: &str, narrowing: Option<&str>) -> String {
    let (keys, from) = (compiled.keys(), sql::from(compiled, source, narrowing));
    let columns = sql::numbered(keys.iter().map(|key| &key.sql), "k");
    format!(
        "SELECT {columns}, ({}) AS holds {from} GROUP BY {}",
        condition(compiled),
        sql::list(keys)
    )
}

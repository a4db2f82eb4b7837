//! `assertion(condition)`: a condition over any tables, with plain SQL's meaning, is not false.

use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::check::sample::Sampler;
use crate::check::search::Suspect;
use crate::error::{Result, SqlState};
use crate::pg::search::Violations;
use crate::report::{Finding, Scope, Verdict};
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};

pub struct Assertion;

impl Form for Assertion {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "assertion",
            stem: "assertion",
            example: "NOT EXISTS (SELECT FROM t WHERE a > b)",
            named_arguments: &[],
            yields_to_function: true,
            subject: Subject::Database,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::DeferredByDefault,
            quarantine: Quarantine::Nothing,
            filter: Filter::Refused,
            index: Index::Unused,
            sharding: Sharding::Anywhere,
            cost: Cost::WHOLE_TABLE,
            judges_deletes: false,
            reads_old_rows: false,
        }
    }

    fn on_changes(&self) -> Option<&dyn ChangeForm> {
        None
    }

    fn take_constants(&self, _: &mut Call) -> Result<Vec<Constant>> {
        Ok(Vec::new())
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms == 1).then(|| vec![Role::Assertion])
    }

    fn vet_options(&self, _: &Rule<String>, _: &Options) -> Result<()> {
        Ok(())
    }

    fn row_condition(&self, _: &[Term]) -> Option<String> {
        None
    }

    fn violations(&self, _: &Table, _: &Rule<String>, compiled: &Compiled) -> Option<Violations> {
        Some(Violations::Condition(compiled.terms[0].sql.clone()))
    }

    /// Its table is one among those that it guards, if it is read at all.
    fn concern(&self, _: &Summary, _: &Facts) -> Concern {
        Concern::Nothing
    }

    fn lock(
        &self,
        check: &Check,
        compiled: &Compiled,
        changes: &[Change],
        locker: &mut Locker,
    ) -> Reach {
        compiled.search().lock(check, changes, locker)
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        let (search, snapshot) = (compiled.search(), input.whole().1);
        let verdict =
            |finding, failing| Verdict::new(&check.label, Scope::Table, finding, failing, failing);
        let judge = |suspect: Suspect| {
            let part = &search.parts[suspect.part];
            let (mut failing, mut sampler) = (0, Sampler::of_offenders(check, compiled, part));
            search.run(check, suspect, snapshot, &mut |row| {
                failing += 1;
                sampler.add(check, row);
                true
            });
            let finding = Finding::Offenders { are_rows: !part.fields.is_empty() };
            verdict(finding, failing).with_sample(sampler.finish())
        };
        let worst = match input {
            Input::Changes { changes, reach: Reach::Parts(reaches), .. } => {
                search.worst(check, (changes, reaches), (snapshot, false), judge)
            }
            _ => {
                let all = (0..search.parts.len()).map(|part| judge(Suspect { part, pivot: None }));
                all.reduce(|one, other| {
                    let (failing, checked) =
                        (one.failing + other.failing, one.checked + other.checked);
                    Verdict { failing, checked, ..if one.ok() { other } else { one } }
                })
            }
        };
        worst.unwrap_or_else(|| verdict(Finding::Offenders { are_rows: false }, 0))
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, _: &Check, compiled: &Compiled) -> String {
        format!("SELECT WHERE NOT ({})", compiled.terms[0].sql)
    }
}

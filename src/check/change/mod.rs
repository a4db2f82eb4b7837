//! Rules on changes, which judge what a write did to each row, and not the rows that there are.

mod guard;
mod queried;

use super::Check;
use super::compiled::{Compiled, Term};
use super::delta::RowChange;
use super::reusable::Reusable;
use super::trees::Trees;
use crate::catalog::table::Table;
use crate::error::Result;
use crate::pg::binder::{Binder, Expect};
use crate::pg::expr::Expr;
use crate::pg::program::ChangeProgram;
use crate::pg::reads::Read;
use crate::pg::session::with_fixed_syntax;
use crate::pg::trigger::Event;
use crate::rule::{Call, Constant, Events, Properties, Role, Rule};

/// A form that judges only changes. The first three answers are those of a `Form`.
pub trait ChangeForm: Sync {
    fn properties(&self) -> &'static Properties;

    fn take_constants(&self, call: &mut Call) -> Result<Vec<Constant>>;

    fn roles(&self, terms: usize) -> Option<Vec<Role>>;

    /// The writes that it judges.
    fn events(&self, rule: &Rule<Expr>) -> Events<Expr>;

    fn demands(&self, table: &Table, rule: &Rule<String>, terms: &[Term]) -> Result<Demands>;
}

pub struct Demands {
    /// For an insert, an update and a delete: SQL that is false for a failing one.
    pub conditions: [String; 3],
    /// If given, an update that leaves these columns alone passes.
    pub unless_same: Option<Vec<i16>>,
}

pub struct ChangeRule {
    pub events: Events<i16>,
    pub unless_same: Option<Vec<i16>>,
    conditions: [String; 3],
    programs: [Reusable<ChangeProgram>; 3],
    /// Under a guard.
    pub reads: Vec<Read>,
}

/// A [`ChangeRule`] without a subquery, while it is being run.
pub struct Tester<'a> {
    rule: &'a ChangeRule,
    has_filter: bool,
    programs: [Option<ChangeProgram>; 3],
}

impl ChangeRule {
    /// `None` for a rule about the rows that there are.
    pub fn new(
        table: &Table,
        trees: &Trees,
        rule: &Rule<String>,
        terms: &[Term],
        is_guarded: bool,
    ) -> Option<Result<Self>> {
        let events = trees.events.as_ref()?.map(|it| it.as_column().expect("events name columns"));
        let demands = match trees.form.on_changes() {
            Some(form) => form.demands(table, rule, terms),
            None => {
                let condition = trees.form.row_condition(terms).expect("events fit row rules");
                Ok(Demands { conditions: [(); 3].map(|()| condition.clone()), unless_same: None })
            }
        };
        let guarded = trees.expressions().into_iter().filter(|_| is_guarded);
        let reads = guarded.flat_map(Expr::reads).collect();
        Some(demands.map(|Demands { conditions, unless_same }| Self {
            events,
            unless_same,
            conditions,
            programs: Default::default(),
            reads,
        }))
    }

    /// A TRUNCATE is judged as deletes.
    pub fn judges(&self, event: Event) -> bool {
        match event {
            Event::Insert => self.events.insert,
            Event::Update => self.events.update,
            Event::Delete | Event::Truncate => self.events.delete,
        }
    }

    fn judged_events(&self) -> impl Iterator<Item = Event> {
        Event::ALL.into_iter().take(3).filter(|event| self.judges(*event))
    }

    /// Whether it is one of the rule's events.
    fn concerns(&self, change: RowChange) -> bool {
        let columns = &self.events.columns;
        self.judges(change.event()) && (columns.is_empty() || !change.keeps(columns))
    }

    fn excuses(&self, change: RowChange) -> bool {
        self.unless_same.as_ref().is_some_and(|columns| change.keeps(columns))
    }

    /// Call it as the owner, under the rule's fixed syntax.
    fn bound(check: &Check, sql: &str, event: Event) -> Expr {
        Binder::new(check.table.id).bind(sql, Expect::Condition).on(event)
    }

    /// `None` if a program has yet to be compiled, and it `may_compile` none.
    pub fn tester(
        &self,
        check: &Check,
        compiled: &Compiled,
        may_compile: bool,
    ) -> Option<Tester<'_>> {
        let compile = |event: Event| {
            let condition = &self.conditions[event as usize];
            let test = match &compiled.filter {
                Some(filter) => {
                    format!("CASE WHEN {} THEN ({condition}) IS NOT FALSE END", filter.sql)
                }
                None => condition.clone(),
            };
            check.as_owner(|| {
                let path = &check.definition.bound.operator_path;
                let test = with_fixed_syntax(path, || Self::bound(check, &test, event));
                ChangeProgram::new(&test, &check.table.layout)
            })
        };
        let mut programs = [None, None, None];
        for event in self.judged_events() {
            let kept = self.programs[event as usize].take();
            programs[event as usize] = Some(kept.or_else(|| may_compile.then(|| compile(event)))?);
        }
        Some(Tester { rule: self, has_filter: compiled.filter.is_some(), programs })
    }
}

impl Tester<'_> {
    /// Whether the change passes, or `None` if it does not count. Call it as the owner.
    pub fn test(&mut self, change: RowChange) -> Option<bool> {
        let program = self.programs[change.event() as usize].as_mut();
        let program = program.filter(|_| self.rule.concerns(change))?;
        let is_excused = self.rule.excuses(change);
        if is_excused && !self.has_filter {
            return Some(true);
        }
        match program.test(change.old().unwrap_or(change.row()), change.row()) {
            None if self.has_filter => None,
            result => Some(is_excused || result != Some(false)),
        }
    }

    /// Keeps the programs for the next write. Not after an error, which may have left them half changed.
    pub fn finish(self) {
        for (program, place) in self.programs.into_iter().zip(&self.rule.programs) {
            program.into_iter().for_each(|program| place.keep(program));
        }
    }
}

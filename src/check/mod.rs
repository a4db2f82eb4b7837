//! One check, bound and ready to run, and what forms build their answers from.

pub mod allowance;
pub mod change;
pub mod compiled;
pub mod delta;
pub mod form;
mod json;
pub mod keys;
mod lock_set;
pub mod locker;
pub mod observed;
pub mod queries;
pub mod reference;
pub mod resources;
pub mod reusable;
pub mod sample;
pub mod search;
mod shards;
pub mod sql;
pub mod totals;
pub mod trees;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use compiled::Compiled;
use form::Form;
use keys::Keys;
use queries::Plans;
use resources::Resources;
use reusable::Reusable;
use search::Site;
use totals::Totals;

use crate::catalog::definition::Definition;
use crate::catalog::table::Table;
use crate::catalog::timescale;
use crate::catalog::triggers::Stored;
use crate::error::{Error, Result, SqlState};
use crate::pg::binder::{Binder, Expect};
use crate::pg::error::attempt_only;
use crate::pg::expr::Expr;
use crate::pg::invalidation::Watch;
use crate::pg::program::Program;
use crate::pg::session::{with_fixed_syntax, with_path, with_settings};
use crate::pg::{self, Oid, names};
use crate::report::Label;
use crate::rule::{Options, Properties, Rule};

pub struct Check {
    pub id: Oid,
    pub form: &'static dyn Form,
    pub definition: Definition,
    pub label: Rc<Label>,
    pub table: Rc<Table>,
    compiled: Result<Compiled>,
    resources: OnceCell<Result<Resources>>,
    /// On the tables whose indexes are in the resources.
    indexed_tables: Watch,
    plans: Plans,
    measures: OnceCell<Vec<observed::Measure>>,
    pub keys: Reusable<Keys>,
    /// For a form whose subject is the table.
    pub holds_when_empty: OnceCell<bool>,
    /// For the judgement under way: all changes to the rows have been counted.
    pub may_make_totals: Cell<bool>,
}

impl Check {
    /// Never raises for a rule that cannot be bound: each use then reports it.
    pub fn new(table: &Rc<Table>, stored: &Stored, form: &'static dyn Form) -> Rc<Self> {
        let localized = table.shard.as_ref().map(|it| shards::localized(&stored.definition, it));
        let (definition, misplaced) = match localized {
            Some(Ok(localized)) => (localized, None),
            other => (stored.definition.clone(), other.and_then(Result::err)),
        };
        let compiled = match (misplaced, &definition.incomplete) {
            (Some(error), _) => Err(error),
            (None, Some(why)) if !definition.awaits.is_empty() => {
                Err(Error::new(SqlState::WRONG_STATE, why))
            }
            (None, Some(missing)) => {
                Err(Error::new(SqlState::WRONG_STATE, format!("when it was restored, {missing}")))
            }
            (None, None) => {
                attempt_only(is_lasting, || table.run(|| Compiled::new(table, &definition, form)))
            }
        };
        let compiled = compiled.map_err(needs_repair).and_then(|compiled| {
            let is_lockout = |error: &Error| error.code == SqlState::NO_PRIVILEGE;
            let searching = compiled.with_search(table, &definition, form);
            let compiled = searching
                .map_err(|error| if is_lockout(&error) { error } else { needs_repair(error) })?;
            timescale::vet(table, &definition, form.properties(), &compiled.contents.relations)?;
            shards::vet(table, &definition, form, &compiled).map(|()| compiled)
        });
        Rc::new(Self {
            id: stored.id,
            form,
            label: Rc::new(Label {
                id: stored.id.to_u32(),
                table_id: table.id.to_u32(),
                known_as: table.shard.as_ref().and_then(|it| it.home).unwrap_or(table.id).to_u32(),
                owner: table.owner.unwrap_or_default().to_u32(),
                reads: compiled
                    .iter()
                    .flat_map(|compiled| &compiled.contents.relations)
                    .map(|read| read.to_u32())
                    .collect(),
                runs_user_code: compiled.as_ref().is_ok_and(|compiled| compiled.runs_user_code),
                schema: table.schema.clone(),
                table: table.name.clone(),
                name: definition.name.clone(),
                is_named: !definition.has_default_name
                    && compiled
                        .as_ref()
                        .is_ok_and(|it| !names::is_made_of(&definition.name, &it.name_stem)),
                rule: definition.rule.clone(),
                columns: compiled.iter().flat_map(|it| it.named_columns(table)).collect(),
                on_failure: definition.options.on_failure,
                code: form.properties().sql_state,
                message: definition.options.message.clone(),
                rank: definition.rank(),
                batch_options: (form.properties().is_batch_form()
                    || definition.options.has_tolerance())
                .then(|| definition.options.clone()),
                counts: Default::default(),
            }),
            definition,
            table: Rc::clone(table),
            compiled,
            resources: OnceCell::new(),
            indexed_tables: Watch::new(),
            plans: Plans::default(),
            measures: OnceCell::new(),
            keys: Reusable::default(),
            holds_when_empty: OnceCell::new(),
            may_make_totals: Cell::new(false),
        })
    }

    /// A check that is not stored, and needs no index or quarantine table.
    pub fn unstored(
        table: &Rc<Table>,
        definition: &Definition,
        form: &'static dyn Form,
    ) -> Rc<Self> {
        let check =
            Self::new(table, &Stored { id: Oid::INVALID, definition: definition.clone() }, form);
        check.resources.get_or_init(|| Ok(Resources::default()));
        check
    }

    pub fn options(&self) -> &Options {
        &self.definition.options
    }

    pub fn properties(&self) -> &'static Properties {
        self.form.properties()
    }

    pub fn rule(&self) -> &Rule<String> {
        &self.definition.bound.rule
    }

    /// Whether its batch is all that a transaction writes.
    pub fn judges_loads(&self) -> bool {
        self.options().is_deferred()
            && (self.properties().is_batch_form() || self.options().has_tolerance())
    }

    pub fn blocks(&self) -> bool {
        self.options().on_failure.blocks()
    }

    /// For a write that passes on the latest snapshot, but not on its serializable transaction's.
    pub fn refuse_unserializable(&self) -> ! {
        let name = &self.label.name;
        let why = format!("check \"{name}\" holds only with another transaction's changes");
        Error::unserializable(&why).raise()
    }

    /// The rule, which is enough to judge rows by query.
    pub fn compiled(&self) -> Result<&Compiled> {
        self.compiled.as_ref().map_err(Clone::clone)
    }

    /// The rule, if nothing that enforcing it needs is missing.
    pub fn ready(&self) -> Result<&Compiled> {
        self.resources().and_then(|_| self.compiled())
    }

    pub fn resources(&self) -> Result<&Resources> {
        let compiled = self.compiled()?;
        if self.resources.get().is_none() {
            let found =
                attempt_only(is_lasting, || self.find_resources(compiled)).and_then(|found| found);
            self.resources.get_or_init(|| found.map_err(needs_repair));
        }
        self.resources.get().expect("just filled").as_ref().map_err(Clone::clone)
    }

    /// Has `watch` go stale when anything changes that this check was built from.
    pub fn register(&self, watch: &Watch) {
        let Ok(compiled) = self.compiled() else {
            return watch.types();
        };
        compiled.contents.relations.iter().for_each(|relation| watch.relation(*relation));
        if compiled.runs_user_code || !compiled.contents.types.iter().copied().all(pg::is_built_in)
        {
            watch.types();
        }
        if let Some(name) = &self.definition.quarantine {
            match name.find() {
                Some(table) => watch.relation(table),
                None => watch.types(),
            }
        }
    }

    pub fn has_stale_indexes(&self) -> bool {
        self.indexed_tables.is_stale()
    }

    pub fn totals(&self) -> &[Totals] {
        self.compiled.as_ref().map_or(&[], |compiled| &compiled.totals)
    }

    pub fn totals_at(&self, site: Site) -> Option<&Totals> {
        self.totals().iter().find(|totals| totals.site == site)
    }

    /// The tables whose writes it must hear of, besides its own.
    pub fn watched(&self) -> &[Oid] {
        let guarded = self.compiled.as_ref().ok().filter(|_| self.options().guard);
        guarded.map_or(&[], |compiled| &compiled.contents.relations)
    }

    /// Runs `work` as the owner, and out of reach of the writer's `search_path`.
    pub fn as_owner<T>(&self, work: impl FnOnce() -> T) -> T {
        let runs_user_code = self.compiled.as_ref().is_ok_and(|compiled| compiled.runs_user_code);
        self.table.run(|| if runs_user_code { self.under_own_settings(work) } else { work() })
    }

    /// With `row_security` off, a policy that would hide rows raises instead.
    pub fn under_own_settings<T>(&self, work: impl FnOnce() -> T) -> T {
        let row_security = if self.table.owner.is_some() { "off" } else { "on" };
        with_settings(&[(c"row_security", row_security), (c"gin_fuzzy_search_limit", "0")], || {
            with_path(&self.definition.bound.search_path, work)
        })
    }

    /// Compiles SQL over the row of `table`. Call it inside [`Self::as_owner`].
    pub fn compile(&self, table: &Table, expressions: &[String]) -> Program {
        let binder = Binder::new(table.id);
        let bind = |sql: &String| binder.bind(sql, Expect::Value);
        let trees: Vec<Expr> = with_fixed_syntax(&self.definition.bound.operator_path, || {
            expressions.iter().map(bind).collect()
        });
        Program::new(&trees, &table.layout)
    }
}

/// Whether an error may be kept with the plan. A stack overflow says more about the caller.
fn is_lasting(code: SqlState) -> bool {
    !code.is_interruption() && !code.in_class("54")
}

fn needs_repair(mut error: Error) -> Error {
    error.code = SqlState::WRONG_STATE;
    error.hint("Put back what is missing and call croft.enable_check, or drop the check.")
}

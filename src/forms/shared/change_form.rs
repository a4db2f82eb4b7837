//! The answers that every form on changes gives as a `Form`. `engine::changes` judges them.

use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::error::{Error, Result, SqlState};
use crate::pg::layout::Column;
use crate::pg::search::Violations;
use crate::report::Verdict;
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};

pub const fn properties(name: &'static str, example: &'static str) -> Properties {
    Properties {
        name,
        stem: name,
        example,
        named_arguments: &[],
        yields_to_function: true,
        subject: Subject::Change,
        sql_state: SqlState::CHECK_VIOLATION,
        timing: Timing::Statement,
        quarantine: Quarantine::Nothing,
        filter: Filter::Any,
        index: Index::Unused,
        sharding: Sharding::Anywhere,
        cost: Cost::OWN_ROWS,
        // What the triggers must deliver follows from a check's events.
        judges_deletes: false,
        reads_old_rows: true,
    }
}

/// For an argument that must be a column and no more.
pub fn column<'a>(table: &'a Table, term: &Term, form: &Properties) -> Result<&'a Column> {
    term.column.and_then(|number| table.layout.column(number)).ok_or_else(|| {
        Error::invalid(format!("{} takes columns, not expressions", form.name))
            .hint("Write a condition on OLD and NEW instead.")
    })
}

impl<T: ChangeForm> Form for T {
    fn on_changes(&self) -> Option<&dyn ChangeForm> {
        Some(self)
    }

    fn properties(&self) -> &'static Properties {
        ChangeForm::properties(self)
    }

    fn take_constants(&self, call: &mut Call) -> Result<Vec<Constant>> {
        ChangeForm::take_constants(self, call)
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        ChangeForm::roles(self, terms)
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

    fn concern(&self, _: &Summary, _: &Facts) -> Concern {
        Concern::Nothing
    }

    fn lock(&self, _: &Check, _: &Compiled, _: &[Change], _: &mut Locker) -> Reach {
        Reach::Nothing
    }

    fn evaluate(&self, _: &Check, _: &Compiled, _: Input) -> Verdict {
        unreachable!("a rule on changes is given deltas")
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, _: &Check, _: &Compiled) -> String {
        unreachable!("a rule on changes has rehearsals of its own")
    }
}

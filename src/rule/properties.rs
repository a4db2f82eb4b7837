//! The facts about a form that never depend on its arguments.

use crate::error::{Error, SqlState};

/// It has no default, so a form that leaves a field out does not compile.
pub struct Properties {
    /// As rules and stored definitions spell it.
    pub name: &'static str,
    /// The first word of a check's default name.
    pub stem: &'static str,
    /// Sample arguments, shown when a rule has the wrong ones.
    pub example: &'static str,
    pub named_arguments: &'static [&'static str],
    /// Its name was free in 0.1.0, so a user's own function that fits the call is meant instead.
    pub yields_to_function: bool,
    pub subject: Subject,
    /// That of the native constraint which is most like it.
    pub sql_state: SqlState,
    pub timing: Timing,
    pub quarantine: Quarantine,
    pub filter: Filter,
    pub index: Index,
    pub cost: Cost,
    pub sharding: Sharding,
    /// Removing a row can break it.
    pub judges_deletes: bool,
    /// It needs the old version of an updated row.
    pub reads_old_rows: bool,
}

/// What passes or fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    /// Each row by itself. Only these forms and the next take a tolerance.
    Row,
    /// What a write did to each row. A row rule with events is judged in the same way.
    Change,
    /// The rows that one statement wrote. Only these forms take `min_batch` and `for_role`.
    Batch,
    /// The table's rows that share a key.
    Group,
    /// The table as a whole. An empty one is excused when the check is added, and `begin_load`
    /// suspends the check.
    Table,
    /// Any tables, among which its own is nothing special. It is always guarded.
    Database,
}

/// When it is judged, and whether `deferred` can change that.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    Statement,
    /// At the end of the statement, but deferrable if the rule has a subquery.
    DeferrableWithSubquery,
    Deferrable,
    DeferredByDefault,
}

/// What it can set aside.
#[derive(Clone, Copy, PartialEq)]
pub enum Quarantine {
    Nothing,
    FailingRows,
    /// Each row whose keys an earlier row has: of the batch for a batch form, else of the table.
    RepeatedKeys,
    WholeBatch,
}

/// What the check's `filter` may hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Any,
    NoSubquery,
    Immutable,
    Refused,
}

/// Its need of an index on its keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Index {
    Unused,
    /// A missing one gets a NOTICE.
    Advised,
    /// The same, for its first key alone.
    AdvisedOnFirst,
    /// A missing one is made, and goes with the check.
    Required,
}

/// When one shard of a table can judge it alone. The plan of its violations decides for its subqueries.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharding {
    Anywhere,
    /// If the distribution column is one of its keys.
    ByKeys,
    /// If that shard has all of the table's rows.
    Whole,
    /// A statement can reach a shard in several pieces, or not at all.
    Never,
}

/// What `croft.explain` says of a write that concerns the form, where no plan knows better.
#[derive(Clone, Copy)]
pub struct Cost {
    pub reads: &'static str,
    pub waits_for: &'static str,
}

impl Cost {
    pub const NOTHING: Self = Self { reads: "nothing", waits_for: "nobody" };
    pub const OWN_ROWS: Self = Self { reads: "its rows", waits_for: "nobody" };
    pub const WHOLE_TABLE: Self = Self { reads: "whole table", waits_for: "every writer" };
}

/// What an expression is for, which decides what it may contain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Condition,
    AggregateCondition,
    /// A number that is made of aggregates.
    AggregateValue,
    /// A condition on no row, with plain SQL's meaning.
    Assertion,
    Value,
    /// A constant of the first term's type.
    State,
    /// A value whose JSON `null` matters.
    BatchValue,
    /// Compared between statements, so it must be immutable as well as sortable.
    Key,
    /// Compared within one batch.
    BatchKey,
}

impl Role {
    pub fn is_key(self) -> bool {
        matches!(self, Self::Key | Self::BatchKey)
    }
}

impl Properties {
    pub fn is_batch_form(&self) -> bool {
        self.subject == Subject::Batch
    }

    pub fn is_table_form(&self) -> bool {
        self.subject == Subject::Table
    }

    pub fn misuse(&self) -> Error {
        Error::invalid(format!(
            "wrong arguments: it is written like {}({})",
            self.name, self.example
        ))
    }
}

//! One contestant, as data: its database, the work to measure, and the evidence that it was done.

use crate::orders::Data;

#[derive(Clone, Default, PartialEq)]
pub struct Side {
    /// How the table names it when it is the peer.
    pub label: String,
    /// Whether its database has the extension.
    pub extension: bool,
    /// The database starts as a copy of one that holds this many orders.
    pub stock: Option<u64>,
    /// What `{file}` stands for in any of its SQL.
    pub data: Option<Data>,
    /// Run once, by the owner.
    pub setup: Vec<String>,
    /// Run before each round, by a superuser, with triggers off.
    pub reset: Vec<String>,
    /// If set, each round has a new connection, which runs this first, unmeasured.
    pub prime: Option<Vec<String>>,
    pub work: Work,
    /// Whether to follow the backend's memory and temporary disk, which disturbs the clock.
    pub watched: bool,
    /// Run after each round, to show that the work was done.
    pub verify: Vec<Step>,
    /// Each run and rolled back after the last round, to show that the checks were on.
    pub proofs: Vec<Step>,
}

impl Side {
    pub fn labelled(self, label: &str) -> Self {
        Self { label: label.to_owned(), ..self }
    }

    /// Adds a statement to the set-up.
    pub fn then(mut self, sql: impl Into<String>) -> Self {
        self.setup.push(sql.into());
        self
    }

    /// Adds a check to the set-up.
    pub fn check(self, table: &str, rule: &str, options: &str) -> Self {
        Self { extension: true, ..self.then(croft_tests::add_check(table, rule, options)) }
    }

    pub fn proved_by(mut self, proofs: impl IntoIterator<Item = Step>) -> Self {
        self.proofs.extend(proofs);
        self
    }
}

/// Each side once, in order.
pub fn distinct<'a>(sides: impl IntoIterator<Item = &'a Side>) -> Vec<&'a Side> {
    let mut found: Vec<&Side> = Vec::new();
    for side in sides {
        if !found.contains(&side) {
            found.push(side);
        }
    }
    found
}

#[derive(Clone, PartialEq)]
pub enum Work {
    Steps(Vec<Step>),
    Pgbench { script: String, clients: u64, transactions_each: u64 },
}

impl Work {
    pub fn quiet(sql: impl Into<String>) -> Self {
        Self::Steps(vec![Step::new(sql, Expect::Quiet)])
    }
}

impl Default for Work {
    fn default() -> Self {
        Self::Steps(Vec::new())
    }
}

/// SQL, and what the server must answer.
#[derive(Clone, PartialEq)]
pub struct Step {
    pub sql: String,
    pub expect: Expect,
}

impl Step {
    pub fn new(sql: impl Into<String>, expect: Expect) -> Self {
        Self { sql: sql.into(), expect }
    }

    pub fn value(sql: impl Into<String>, value: impl ToString) -> Self {
        Self::new(sql, Expect::Value(value.to_string()))
    }

    pub fn count(from: &str, rows: u64) -> Self {
        Self::value(format!("SELECT count(*) FROM {from}"), rows)
    }
}

#[derive(Clone, PartialEq)]
pub enum Expect {
    /// Success without a notice.
    Quiet,
    /// One row, its cells joined by `|`.
    Value(String),
    /// Success with one notice, which starts so.
    Notice(&'static str),
    /// An error with this SQLSTATE.
    Error(&'static str),
    /// `CHECK_FAILED`, with this in its message.
    Rejected(String),
}

impl Expect {
    pub fn rejected_by(rule: &str) -> Self {
        Self::Rejected(rule.to_owned())
    }
}

/// A loop in the server over `i`, so that no network round trip hides the cost of a statement.
pub fn in_server(first: u64, last: u64, body: &str) -> String {
    format!("DO $loop$ BEGIN FOR i IN {first}..{last} LOOP {body}; END LOOP; END $loop$")
}

//! Rules from real domains, with their tables and writes, for tests and the benchmark.
//!
//! Each domain is a file of `keyword: text` lines. An indented line continues the one before.
//!
//! | Keyword | Text |
//! |---|---|
//! | `table NAME` | its columns, `<-`, and the values of row `g`, which counts from 0 |
//! | `assert NAME`, `guard NAME TABLE` | starts a rule: an assertion, or a check with `guard => true` |
//! | `joined TABLE`, `own TABLE`, `totals TABLE`, `whole TABLE` | the events for which `explain` says that; others but TRUNCATE read nothing |
//! | `one_group TABLE` | as `totals`, of the whole table: a NOTICE tells of its one lock, and a failing write reads it |
//! | `pass`, `fail` | a transaction, mostly of one row, near the key `:k`. It counts for the table that it writes first. |
//! | `free` | a write that passes without a query or a lock |

use crate::{add_check, lit};

const FILES: [(&str, &str); 7] = [
    ("staffing", include_str!("staffing.rules")),
    ("bookings", include_str!("bookings.rules")),
    ("ledgers", include_str!("ledgers.rules")),
    ("stock", include_str!("stock.rules")),
    ("access", include_str!("access.rules")),
    ("periods", include_str!("periods.rules")),
    ("hierarchies", include_str!("hierarchies.rules")),
];

pub struct Domain {
    pub name: &'static str,
    pub tables: Vec<Table>,
    pub rules: Vec<Rule>,
}

pub struct Table {
    pub name: String,
    columns: String,
    values: String,
}

pub struct Rule {
    pub name: String,
    /// For a guarded check, its table.
    pub guarded: Option<String>,
    pub text: String,
    /// `table|event|reads`, for each event that reads something.
    pub explained: Vec<String>,
    pub is_one_group: bool,
    pub writes: Vec<Write>,
}

pub struct Write {
    pub expect: Expect,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    Pass,
    Fail,
    Free,
}

pub fn domains() -> Vec<Domain> {
    FILES.iter().map(|(name, text)| Domain::parse(name, text)).collect()
}

impl Domain {
    fn parse(name: &'static str, file: &str) -> Self {
        let mut domain = Self { name, tables: Vec::new(), rules: Vec::new() };
        let file = file.replace("\n    ", " ");
        for line in file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (head, text) = line.split_once(": ").unwrap_or_else(|| panic!("no colon: {line}"));
            match head.split(' ').collect::<Vec<_>>()[..] {
                ["table", name] => {
                    let (columns, values) = text.split_once(" <- ").expect("a table has values");
                    let [name, columns, values] = [name, columns, values].map(str::to_owned);
                    domain.tables.push(Table { name, columns, values });
                }
                ["assert", name] => domain.rules.push(Rule::new(name, None, text)),
                ["guard", name, table] => domain.rules.push(Rule::new(name, Some(table), text)),
                ref head => domain.rules.last_mut().expect("a rule comes first").add(head, text),
            }
        }
        domain
    }

    /// Those that the rule reads.
    pub fn tables_of<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Table> {
        self.tables.iter().filter(|table| rule.writes.iter().any(|it| it.table() == table.name))
    }
}

impl Table {
    pub fn create(&self) -> String {
        format!("CREATE TABLE {} ({})", self.name, self.columns)
    }

    /// Every rule holds when each table has the same `size`, a multiple of 100.
    pub fn fill(&self, size: u64) -> String {
        let Self { name, values, .. } = self;
        format!("INSERT INTO {name} SELECT {values} FROM generate_series(0, {size} - 1) g")
    }
}

impl Rule {
    fn new(name: &str, guarded: Option<&str>, text: &str) -> Self {
        let (name, guarded, text) = (name.to_owned(), guarded.map(str::to_owned), text.to_owned());
        Self { name, guarded, text, explained: Vec::new(), is_one_group: false, writes: Vec::new() }
    }

    fn add(&mut self, head: &[&str], text: &str) {
        let write = |expect| Write { expect, text: text.to_owned() };
        let explained = |table: &str, reads: &str| -> Vec<String> {
            text.split(" or ").map(|event| format!("{table}|{event}|{reads}")).collect()
        };
        match head {
            ["pass"] => self.writes.push(write(Expect::Pass)),
            ["fail"] => self.writes.push(write(Expect::Fail)),
            ["free"] => self.writes.push(write(Expect::Free)),
            ["joined", table] => self.explained.extend(explained(table, "joined rows")),
            ["totals", table] => self.explained.extend(explained(table, "totals")),
            ["one_group", table] => {
                self.is_one_group = true;
                self.explained.extend(explained(table, "totals"));
            }
            ["own", table] => self.explained.extend(explained(table, "its rows")),
            ["whole", table] => self.explained.extend(explained(table, "whole table")),
            _ => panic!("unknown keyword {head:?} in {}", self.name),
        }
    }

    pub fn add_sql(&self) -> String {
        let (name, text) = (lit(&self.name), &self.text);
        match &self.guarded {
            Some(table) => add_check(table, text, &format!("name => {name}, guard => true")),
            None => format!("SELECT croft.add_assertion({name}, {})", lit(text)),
        }
    }

    pub fn drop_sql(&self) -> String {
        format!("SELECT croft.drop_check(tbl, name) FROM croft.checks WHERE name = '{}'", self.name)
    }

    /// A FROM item: what `explain` says of it, once it is added.
    pub fn explain_sql(&self) -> String {
        format!(
            "croft.explain((SELECT tbl FROM croft.checks WHERE name = '{0}'), '{0}')",
            self.name
        )
    }

    /// A query for the statements that `explain` advises. Running one can make another needless.
    pub fn advice_sql(&self) -> String {
        format!(
            "SELECT DISTINCT trim(statement) FROM {}, string_to_table(advice, ';') statement
             WHERE trim(statement) LIKE 'CREATE %' ORDER BY 1",
            self.explain_sql()
        )
    }

    pub fn reads_whole_table(&self) -> bool {
        self.explained.iter().any(|line| line.ends_with("|whole table"))
    }
}

impl Write {
    /// `key` is a multiple of 100, from 100 to 100 less than the size. Keys do not affect each other.
    pub fn sql(&self, key: u64) -> String {
        self.text.replace(":k", &key.to_string())
    }

    pub fn table(&self) -> &str {
        let is_keyword = |word: &&str| word.chars().all(|letter| letter.is_ascii_uppercase());
        self.text.split(' ').find(|word| !is_keyword(word)).expect("a write names its table")
    }
}

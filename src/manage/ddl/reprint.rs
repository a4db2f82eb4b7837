//! DDL after which a stored rule's text might read differently: renames, new and dropped columns,
//! new overloads. Checks are bound to OIDs before the command, and printed again after it.

use crate::catalog::definition::{Bound, Definition, QualifiedName};
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::catalog::triggers::{Installed, Stored};
use crate::check::trees::Trees;
use crate::error::{Error, Result, SqlState};
use crate::forms;
use crate::manage::record::record;
use crate::manage::{bind, indexes};
use crate::pg::error::{attempt, rolled_back};
use crate::pg::event::Subject;
use crate::pg::expr::Expr;
use crate::pg::relation::{Lock, Relation};
use crate::pg::session::{with_fixed_syntax, with_literal_style};
use crate::pg::spi::{
    Record, {self},
};
use crate::pg::{Oid, names};
use crate::rule::{Rename, respellings};

/// What a check's names stood for before the command.
struct Meaning {
    name: String,
    trees: Result<Trees>,
    search_path: Vec<Oid>,
    index: Option<Oid>,
    quarantine: Option<Oid>,
}

pub struct Capture {
    pub subject: Subject,
    pub rename: Option<Rename>,
    candidates: Vec<Record>,
    tables: Vec<(Oid, Vec<Meaning>)>,
}

/// A pattern for the part of a name that is spelled the same in SQL, in JSON and in an array.
fn name_pattern(name: &str) -> String {
    let parts = name.split(|char: char| !char.is_ascii_alphanumeric() && char != '_');
    match parts.max_by_key(|part| part.len()).unwrap_or_default() {
        "" => String::new(),
        // A JSON escape such as `\n` also ends the word before it.
        part => format!(r"([^A-Za-z0-9_]|\\[a-z]|\\u....){part}[^A-Za-z0-9_]"),
    }
}

/// The checks that might mention the subject, by table.
fn candidates(subject: &Subject, rename: Option<&Rename>) -> Vec<Record> {
    let (relation, name) = match subject {
        Subject::Relation(id, name) => (Some(*id), Some(name)),
        Subject::Column(id) | Subject::Shape(id) => (Some(*id), None),
        Subject::Schema(name) | Subject::Object(name) => (None, Some(name)),
    };
    // Under its new name, it might take the place of something that a check names.
    let new_name = match rename {
        Some(Rename::Name { new, .. }) => Some(new),
        _ => None,
    };
    let patterns: Vec<String> =
        name.into_iter().chain(new_name).map(|name| name_pattern(name)).collect();
    spi::catalog(
        "SELECT tbl, name, definition -> 'bound' FROM croft.catalog
         WHERE (relations && $1::oid[] AND (NOT $2::boolean OR names_objects OR reads <> '{}'))
            OR ((names_objects OR $3::boolean) AND $4::boolean AND definition::text || needs::text ~ $5)
         ORDER BY tbl, name",
        &[
            &relation.map(store::altered_with).unwrap_or_default(),
            &matches!(subject, Subject::Shape(_)),
            &matches!(subject, Subject::Schema(_)),
            &name.is_some(),
            &patterns.join("|"),
        ],
    )
}

pub fn capture(subject: Subject, rename: Option<Rename>) -> Capture {
    if subject == Subject::Schema("croft".to_owned()) {
        Error::unsupported("schema \"croft\" cannot be renamed: extension croft_checks needs it")
            .raise();
    }
    let candidates = candidates(&subject, rename.as_ref());
    let meanings = |rows: &[Record]| {
        let relation = Relation::try_open(rows[0].oid(0), Lock::Read)?;
        let installed = Installed::read(&relation);
        let table = Table::new(&relation, &installed);
        let checks = rows.iter().filter_map(|row| installed.named(row.text(1)));
        Some((table.id, checks.map(|check| meaning(&table, &check.definition)).collect()))
    };
    // The rollback releases the locks. Two commands that kept them would deadlock for stronger ones.
    let by_table = candidates.chunk_by(|one, other| one.oid(0) == other.oid(0));
    let tables = by_table.filter_map(|rows| rolled_back(|| meanings(rows))).collect();
    Capture { subject, rename, candidates, tables }
}

fn meaning(table: &Table, definition: &Definition) -> Meaning {
    let path = definition.bound.search_path.iter();
    Meaning {
        name: definition.name.clone(),
        trees: attempt(|| table.run(|| forms::trees(table.id, definition))),
        search_path: path.filter_map(|name| names::find_schema(name)).collect(),
        index: indexes::own(table, definition),
        quarantine: definition
            .quarantine
            .as_ref()
            .and_then(|name| names::find_relation(&name.schema, &name.name)),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The names under which dependencies are recorded have changed too.
    Renamed,
    Redefined,
    /// The checks are about to be bound again, so they need not read back as they are.
    Retyped,
}

/// Refuses the command when a check that could be read before no longer can.
pub fn follow(capture: &Capture, mode: Mode) {
    let mut updates = Vec::new();
    for (table, meanings) in &capture.tables {
        let Some(relation) = Relation::try_open(*table, Lock::Read) else {
            continue;
        };
        let installed = Installed::read(&relation);
        let table = Table::new(&relation, &installed);
        for (meaning, old) in
            meanings.iter().filter_map(|each| Some((each, installed.named(&each.name)?)))
        {
            let mut new = relocated(&old.definition, meaning);
            match &meaning.trees {
                Ok(trees) => {
                    reprint(&table, &mut new, trees, capture.rename.as_ref(), mode != Mode::Retyped)
                }
                Err(error) => refuse_if_named(&table, &new, capture.rename.as_ref(), error),
            }
            let changed = new != old.definition;
            if changed {
                // Keeps other edits of the table's checks out, but not its writers.
                Relation::open(table.id, Lock::Alter);
            }
            updates.push((table.id, Stored { id: old.id, definition: new }, meaning, changed));
        }
    }
    if candidates(&capture.subject, capture.rename.as_ref())
        .iter()
        .any(|now| !capture.candidates.contains(now))
    {
        Error::new(
            SqlState::SERIALIZATION_FAILURE,
            "a check that this command bears on was changed at the same time",
        )
        .hint("Run the command again.")
        .raise();
    }
    for (table, check, meaning, changed) in updates {
        let is_known = meaning.trees.is_ok() || check.definition.incomplete.is_some();
        if is_known && (changed || mode == Mode::Renamed) {
            record(table, &check.definition, meaning.trees.as_ref().ok());
        }
        if changed {
            store::rewrite(table, &check);
        }
    }
}

/// A check that cannot be bound cannot follow, and could never be repaired afterwards.
fn refuse_if_named(table: &Table, check: &Definition, rename: Option<&Rename>, why: &Error) {
    let sql = check.bound.rule.terms.iter().chain(&check.bound.filter);
    let is_named = |rename| sql.clone().any(|sql| respellings(sql, rename)[1] != *sql);
    if rename.is_some_and(is_named) {
        Error::new(
            SqlState::WRONG_STATE,
            format!(
                "check \"{}\" on {} cannot follow this rename: {}",
                check.name, table.name, why.message
            ),
        )
        .hint("Repair the check or drop it first.")
        .raise();
    }
}

/// With today's names for its schemas, its index and its quarantine table.
fn relocated(old: &Definition, meaning: &Meaning) -> Definition {
    let mut new = old.clone();
    new.bound.search_path =
        meaning.search_path.iter().filter_map(|schema| names::schema(*schema)).collect();
    // A rewrite of the table gives the index a new OID, and keeps its name.
    new.index = meaning.index.and_then(names::relation).or(new.index);
    if let Some(quarantine) = meaning.quarantine.and_then(|id| Relation::try_open(id, Lock::Read)) {
        new.quarantine =
            Some(QualifiedName { schema: quarantine.schema(), name: quarantine.name() });
    }
    new
}

fn reprint(
    table: &Table,
    check: &mut Definition,
    trees: &Trees,
    rename: Option<&Rename>,
    strict: bool,
) {
    let path = check.bound.search_path.clone();
    match attempt(|| table.run(|| trees.print(table.id, path.clone()))) {
        Ok(bound) => check.bound = bound,
        // The owner may have no access, as yet, to the schema that something was moved to.
        Err(error) if error.code == SqlState::NO_PRIVILEGE || !strict => {
            check.bound = trees.print_unchecked(path, check.bound.operator_path.clone());
            return;
        }
        Err(error) => {
            let message = format!(
                "this command would break check \"{}\" on {}: {}",
                check.name, table.name, error.message
            );
            Error::new(SqlState::STILL_NEEDED, message)
                .hint("Drop the check first, and add it again afterwards.")
                .raise()
        }
    }
    let reworded = with_literal_style(check.written_under.as_ref(), || {
        reworded(table, check, &check.bound, rename)
    });
    (check.rule, check.filter) = reworded.unwrap_or_else(|| {
        let plain = |expression: &Expr| expression.plain_sql(&table.name);
        with_fixed_syntax(&path, || {
            (trees.rule.map(plain).to_string(), trees.filter.as_ref().map(plain))
        })
    });
}

/// The user's own rule and filter, with as little changed as makes them mean `bound`.
fn reworded(
    table: &Table,
    old: &Definition,
    bound: &Bound,
    rename: Option<&Rename>,
) -> Option<(String, Option<String>)> {
    let spellings = |text: &String| {
        rename.map_or_else(|| vec![text.clone()], |rename| respellings(text, rename))
    };
    let bind = |rule: &str, filter| {
        bind::bind(table, rule, filter, &bound.search_path).ok().map(|(bound, _)| bound)
    };
    let rule = spellings(&old.rule)
        .into_iter()
        .find(|rule| bind(rule, None).is_some_and(|new| new.rule == bound.rule))?;
    let Some(filter) = &old.filter else {
        return Some((rule, None));
    };
    let filters = spellings(filter);
    let filter = filters
        .iter()
        .find(|filter| bind(&rule, Some(filter)).is_some_and(|new| new.filter == bound.filter))?;
    Some((rule.clone(), Some(filter.clone())))
}

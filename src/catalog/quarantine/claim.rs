//! Which quarantine table is whose: each belongs to one table.
//!
//! It is the table's whose checks name it. Once none does, it is the table's that it is named for.
//! Where its name cannot say that, being shortened or numbered, its comment does.

use super::{
    add_error_column, add_lacking_columns, alter, create, give_to_owner, open,
    refuse_own_column_names, sql_name, types, vetted,
};
use crate::catalog::definition::{Definition, QualifiedName};
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::catalog::triggers::Installed;
use crate::citus;
use crate::error::{Error, SqlState};
use crate::pg::error::OrRaise;
use crate::pg::names::{self, literal, quote};
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::session::with_path;
use crate::pg::{Oid, spi};

const COMMENT_START: &str = "The quarantine of table ";

/// dbt renames a table so while it builds the next, and drops it after the hooks have run.
pub const DBT_BACKUP: &str = "__dbt_backup";

/// `<table>_quarantine`, and then the same with a number.
fn possible_name(table: &Table, number: u32) -> QualifiedName {
    let suffix = if number == 0 { "quarantine".to_owned() } else { format!("quarantine{number}") };
    QualifiedName { schema: table.schema.clone(), name: names::fitted(&table.name, Some(&suffix)) }
}

fn free_name(table: &Table, schema: &str) -> QualifiedName {
    let name = |number| QualifiedName { schema: schema.to_owned(), ..possible_name(table, number) };
    (0..).map(name).find(|name| name.find().is_none()).expect("the numbers do not run out")
}

/// The tables whose checks name it. The first has the best claim: it is named for it, or is oldest.
pub fn users(name: &QualifiedName) -> Vec<Oid> {
    let sql = "SELECT t.oid FROM pg_class t, pg_class q
               WHERE q.oid = $1::oid AND t.oid = ANY (ARRAY(
                   SELECT tbl FROM croft.catalog
                   WHERE relations @> ARRAY[$1::oid] AND definition #>> '{quarantine,name}' = $2
                     AND definition #>> '{quarantine,schema}' = $3))
               ORDER BY (q.relnamespace, q.relname) <> (t.relnamespace, t.relname || '_quarantine'), t.oid";
    let users = |id: Oid| store::oids(spi::catalog(sql, &[&id, &name.name, &name.schema]));
    name.find().map(users).unwrap_or_default()
}

fn other_users(table: &Table, name: &QualifiedName) -> Vec<Oid> {
    users(name).into_iter().filter(|user| *user != table.id).collect()
}

/// The name of the table that its comment gives it to.
fn marked_for(name: &QualifiedName) -> Option<String> {
    let comment = spi::catalog("SELECT obj_description($1::oid, 'pg_class')", &[&name.find()?]);
    comment[0].text(0).strip_prefix(COMMENT_START).map(str::to_owned)
}

fn mark(table: &Table, name: &QualifiedName) {
    if name.name != format!("{}_quarantine", table.name) || marked_for(name).is_some() {
        let comment = literal(&format!("{COMMENT_START}{}", table.name));
        spi::run(&format!("COMMENT ON TABLE {} IS {comment}", sql_name(name)), &[], &[]);
    }
}

pub fn is_anothers(table: &Table, name: &QualifiedName) -> bool {
    !other_users(table, name).is_empty() || marked_for(name).is_some_and(|own| own != table.name)
}

/// The name that the table's quarantine has if no check names it: of several, the newest's.
pub fn left_behind(table: &Table) -> QualifiedName {
    let numbered = spi::catalog(
        "SELECT relname FROM pg_description JOIN pg_class ON oid = objoid
         WHERE classoid = 'pg_class'::regclass AND objsubid = 0 AND description = $2
           AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = $1::oid)
         ORDER BY oid DESC",
        &[&table.id, &format!("{COMMENT_START}{}", table.name)],
    );
    let name = |record: &spi::Record| QualifiedName {
        schema: table.schema.clone(),
        name: record.text(0).to_owned(),
    };
    let mut names = numbered.iter().map(name);
    names.find(|name| !is_anothers(table, name)).unwrap_or_else(|| possible_name(table, 0))
}

/// The quarantine that one of the table's checks names, unless another table has a better claim.
fn own(table: &Table, installed: &Installed) -> Option<QualifiedName> {
    let mut names = installed.checks.iter().filter_map(|check| check.definition.quarantine.clone());
    names.find(|name| {
        name.find().is_some() && users(name).first().is_none_or(|user| *user == table.id)
    })
}

/// Makes the quarantine table, or adopts the one that is there.
pub fn provide(table: &Table, installed: &Installed) -> QualifiedName {
    refuse_own_column_names(table);
    let name = own(table, installed).unwrap_or_else(|| {
        let name = left_behind(table);
        // Keeps out another table that would adopt it at the same time.
        name.find().map(|id| Relation::try_open(id, Lock::Alter));
        reclaim_name(table, &name);
        adopt_or_create(table, name)
    });
    if let Some(quarantine) = name.find() {
        citus::colocate(table.id, quarantine, "croft_id");
    }
    types::align(table, &name);
    add_lacking_columns(table, &name);
    add_error_column(table, &name);
    name
}

fn adopt_or_create(table: &Table, name: QualifiedName) -> QualifiedName {
    let name = if is_anothers(table, &name) { free_name(table, &table.schema) } else { name };
    if name.find().is_none() {
        as_creator(table, || {
            create(table, &name);
            mark(table, &name);
            give_to_owner(table, &name);
        });
    }
    name
}

fn as_creator(table: &Table, work: impl FnOnce()) {
    if table.needs_superuser_to_create() { with_path(&[], work) } else { table.write(&[], work) }
}

/// A table that had this one's name may still use the quarantine that is named for it.
fn reclaim_name(table: &Table, name: &QualifiedName) {
    let [user] = users(name)[..] else { return };
    let earlier = Table::plain(user);
    let is_named_for_it = possible_name(&earlier, 0) == *name;
    let is_dbt_backup = earlier.name.strip_suffix(DBT_BACKUP).is_some_and(|start| {
        names::fitted(&table.name, Some(&DBT_BACKUP[1..])) == format!("{start}{DBT_BACKUP}")
    });
    if user == table.id || earlier.owner != table.owner || (is_named_for_it && !is_dbt_backup) {
        return;
    }
    open(name).map(|quarantine| vetted(table, &quarantine).or_raise());
    // A running write would still know it by its old name.
    let locked = Relation::open(user, Lock::Freeze);
    relation::family(user, Lock::Freeze);
    let new = free_name(&earlier, &name.schema);
    if is_dbt_backup {
        for mut check in Installed::read(&locked).checks {
            if check.definition.quarantine.is_some() {
                check.definition.quarantine = Some(new.clone());
                store::rewrite(user, &check);
            }
        }
        return;
    }
    as_creator(table, || {
        alter(name, &format!("RENAME TO {}", quote(&new.name)));
        mark(&earlier, &new);
    });
    let message = format!(
        "{} is the quarantine table of {}, and has been renamed to {}",
        name.name, earlier.name, new.name
    );
    Error::new(SqlState::SUCCESS, message).notice();
}

/// For a check that `CREATE TRIGGER` has made, maybe as a copy of another table's. Answers whether
/// it was given another quarantine. Nothing is renamed: the rest of a dump goes by the names it has.
pub fn keep_apart(id: Oid, definition: &mut Definition) -> bool {
    let Some(named) = definition.quarantine.clone() else {
        return false;
    };
    let relation = Relation::open(id, Lock::Read);
    let (table, mut installed) = (Table::plain(id), Installed::read(&relation));
    let is_of_namesake = named.schema != table.schema
        && named.name == possible_name(&table, 0).name
        && (named.find().is_none() || names::find_relation(&named.schema, &table.name).is_some());
    if !is_of_namesake && other_users(&table, &named).is_empty() {
        return false;
    }
    installed.checks.retain(|check| check.definition.quarantine.as_ref() != Some(&named));
    definition.quarantine = own(&table, &installed).or_else(|| {
        refuse_own_column_names(&table);
        let name = adopt_or_create(&table, left_behind(&table));
        let message = format!(
            "{}.{} is another table's quarantine, so {} uses {}.{}",
            named.schema, named.name, table.name, name.schema, name.name
        );
        let hint = "If the two tables shared it before, move this one's rows over.";
        Error::new(SqlState::SUCCESS, message).hint(hint).notice();
        Some(name)
    });
    true
}

/// What is wrong, if 0.1.0 has left another table using the same quarantine.
pub fn sharing(table: &Table, name: &QualifiedName) -> Option<Error> {
    let users = users(name);
    let describe = |id: &Oid| spi::catalog("SELECT $1::oid::regclass", &[id])[0].text(0).to_owned();
    let (newcomer, other) = (users.get(1)?, users.iter().find(|user| **user != table.id)?);
    let message = format!(
        "{} also holds the rows of {}: croft.enable_check gives {} a quarantine table of its own",
        name.name,
        describe(other),
        describe(newcomer)
    );
    Some(Error::new(SqlState::WRONG_STATE, message))
}

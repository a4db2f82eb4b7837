//! A table as its checks see it, and which tables can have checks.

use std::cell::OnceCell;
use std::rc::Rc;

use super::timescale;
use super::triggers::Installed;
use crate::citus::{self, Distribution, Shard};
use crate::error::{Error, Result, SqlState};
use crate::pg::binder::ROW;
use crate::pg::layout::{Column, Layout};
use crate::pg::relation::{self, Kind, Lock, Relation};
use crate::pg::{self, Oid, names, session, spi};
use crate::rule::{KEY_FORMS, word_at};

pub struct Table {
    pub id: Oid,
    pub schema: String,
    /// For a shard, that of the user's table.
    pub name: String,
    /// The qualified name, quoted.
    pub sql: String,
    pub partitioned: bool,
    pub layout: Rc<Layout>,
    pub primary_key: Vec<i16>,
    /// What samples show first: the columns of `set_key`, or else the primary key.
    pub key: Vec<i16>,
    /// Who its rules run as; `None` for a rule that the caller is only trying.
    pub owner: Option<Oid>,
    /// The columns that queries may select.
    pub readable: Vec<i16>,
    /// If its rows are in shards.
    pub distribution: Option<Distribution>,
    /// If it is one, with triggers of ours.
    pub shard: Option<Shard>,
    partition_keys: OnceCell<Vec<i16>>,
}

impl Table {
    pub fn new(relation: &Relation, installed: &Installed) -> Rc<Self> {
        let mut table = Self::describe(relation);
        table.shard = installed.shard(relation);
        table.name = table.shard.as_ref().map_or(table.name, |shard| shard.table.clone());
        let mut definitions = installed.checks.iter().map(|check| &check.definition);
        if let Some(key) =
            definitions.find(|check| check.key && check.bound.rule.form == KEY_FORMS[0])
        {
            let number = |sql: &String| Some(table.layout.named(&word_at(sql, 1)?)?.number);
            table.key = key.bound.rule.terms.iter().filter_map(number).collect();
        }
        Rc::new(table)
    }

    pub fn with_checks(relation: &Relation) -> (Rc<Self>, Installed) {
        let installed = Installed::read(relation);
        (Self::new(relation, &installed), installed)
    }

    /// The same, under a reader's lock.
    pub fn open(id: Oid) -> (Rc<Self>, Installed) {
        Self::with_checks(&Relation::open(id, Lock::Read))
    }

    /// For a table whose checks do not matter.
    pub fn plain(id: Oid) -> Self {
        Self::describe(&Relation::open(id, Lock::Read))
    }

    /// Any relation, read with the caller's own privileges.
    pub fn for_caller(relation: &Relation) -> Rc<Self> {
        let mut table = Self::describe(relation);
        table.owner = None;
        table.readable.retain(|column| session::may_select(table.id, *column));
        Rc::new(table)
    }

    fn describe(relation: &Relation) -> Self {
        let (layout, primary_key) = (Layout::of(relation), relation.primary_key());
        Self {
            id: relation.id(),
            schema: relation.schema(),
            name: relation.name(),
            sql: relation.sql(),
            partitioned: relation.kind() == Kind::PartitionedTable,
            readable: layout.columns().map(|column| column.number).collect(),
            layout,
            key: primary_key.clone(),
            primary_key,
            owner: Some(relation.owner()),
            distribution: citus::distribution(relation.id()),
            shard: None,
            partition_keys: OnceCell::new(),
        }
    }

    /// The columns that choose a row's partition, at any depth. The server makes each depend on its table.
    pub fn partition_keys(&self) -> &[i16] {
        let sql = "SELECT DISTINCT attname FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (objid, objsubid)
                   WHERE (classid, refclassid, refobjid, deptype) = ('pg_class'::regclass, classid, objid, 'i')
                     AND objid = ANY ($1::oid[])";
        self.partition_keys.get_or_init(|| {
            let keys = spi::catalog(sql, &[&super::store::altered_with(self.id)]);
            keys.iter().filter_map(|key| Some(self.layout.named(key.text(0))?.number)).collect()
        })
    }

    /// Anything that binds or evaluates a rule runs inside this.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.owner {
            Some(owner) => session::as_rule_owner(owner, work),
            None => work(),
        }
    }

    /// Whether it has shards, or is one.
    pub fn is_in_cluster(&self) -> bool {
        self.distribution.is_some() || self.shard.is_some()
    }

    /// For SQL that writes on the owner's behalf. Shards can be reached only as the caller.
    pub fn write<T>(&self, path: &[String], work: impl FnOnce() -> T) -> T {
        if self.distribution.is_some() {
            return session::with_path(path, work);
        }
        session::as_owner(self.owner.expect("only a table's own checks write"), path, work)
    }

    /// Whether the caller is a superuser, and the owner may not create things in the schema of the
    /// table or of a partition.
    pub fn needs_superuser_to_create(&self) -> bool {
        let needs = "SELECT FROM pg_roles r, pg_class c WHERE r.oid = $1::oid AND rolsuper
                     AND c.oid = ANY ($3::oid[]) AND NOT has_schema_privilege($2::oid, relnamespace, 'CREATE')";
        let family = relation::family(self.id, Lock::Read);
        let owner = self.owner.expect("only a table's own checks create");
        self.distribution.is_none()
            && !spi::catalog(needs, &[&session::current_user(), &owner, &family]).is_empty()
    }

    /// A select list that gives rows in this table's layout, dropped columns included.
    pub fn select_list(&self) -> Vec<String> {
        let item = |place: &Option<Column>| match place {
            Some(column) if self.readable.binary_search(&column.number).is_ok() => {
                column_sql(ROW, column)
            }
            _ => "NULL::pg_catalog.int4".to_owned(),
        };
        self.layout.places.iter().map(item).collect()
    }

    pub fn key_columns(&self) -> Vec<&Column> {
        self.key.iter().filter_map(|number| self.layout.column(*number)).collect()
    }

    /// `numbers` with 0, the whole row, spelled out as every column.
    pub fn spell_out(&self, numbers: &[i16]) -> Vec<i16> {
        if numbers.contains(&0) { self.readable.clone() } else { numbers.to_vec() }
    }
}

pub fn column_sql(alias: &str, column: &Column) -> String {
    format!("{alias}.{}", names::quote(&column.name))
}

pub fn require_owner(table: Oid) {
    let owner = relation::owner_of(table).unwrap_or_else(|| relation::missing(table).raise());
    if !session::acts_as(owner) {
        let name = names::relation(table).unwrap_or_default();
        Error::new(SqlState::NO_PRIVILEGE, format!("must be owner of table {name}")).raise();
    }
}

/// Asks before locking, so that a stranger cannot hold up writers, and again after.
pub fn open_owned(table: Oid, lock: Lock) -> Relation {
    require_owner(table);
    let relation = Relation::open(table, lock);
    require_owner(table);
    relation
}

/// For reading a table's checks, where a partition would seem to have none.
pub fn open_root(table: Oid) -> Relation {
    as_root(open_owned(table, Lock::Read))
}

/// The same, for any role that may SELECT from it. Definitions are no secret, as rows are.
pub fn open_readable_root(table: Oid) -> Relation {
    let owner = relation::owner_of(table).unwrap_or_else(|| relation::missing(table).raise());
    if !session::acts_as(owner) && !session::may_select_any(table) {
        let name = names::relation(table).unwrap_or_default();
        Error::new(SqlState::NO_PRIVILEGE, format!("permission denied for table {name}")).raise();
    }
    as_root(Relation::open(table, Lock::Read))
}

fn as_root(relation: Relation) -> Relation {
    if relation.is_partition() {
        let root = names::relation(relation.root()).unwrap_or_default();
        Error::unsupported(format!(
            "\"{}\" is a partition, and its checks are those of \"{root}\"",
            relation.name()
        ))
        .hint("Name that table instead.")
        .raise();
    }
    relation
}

/// Refuses a relation that could be written without its own statement triggers firing.
pub fn vet(relation: &Relation) -> Result<()> {
    let is = |what: &str| Err(Error::unsupported(format!("\"{}\" is {what}", relation.name())));
    match relation.kind() {
        Kind::View => return is("a view"),
        Kind::MaterializedView => return is("a materialized view"),
        Kind::ForeignTable => return is("a foreign table"),
        Kind::Index | Kind::Other => return is("not a table"),
        Kind::Table | Kind::PartitionedTable => {}
    }
    if relation.is_temporary() {
        return is("a temporary table");
    }
    if pg::is_built_in(relation.id()) || is_ours(relation.id()) {
        return is("a system table");
    }
    if relation.is_partition() {
        let root = names::relation(relation.root()).unwrap_or_default();
        let advice = format!(
            "Name its root table \"{root}\" instead, with a filter for this partition's rows."
        );
        return is("a partition").map_err(|error| error.hint(advice));
    }
    let inherits =
        "SELECT FROM pg_inherits WHERE inhrelid = $1::oid OR inhparent = $1::oid LIMIT 1";
    if relation.kind() == Kind::Table
        && !spi::catalog(inherits, &[&relation.id()]).is_empty()
        && !timescale::is_hypertable(relation.id())
    {
        return is("part of an inheritance tree");
    }
    let members = relation::family(relation.id(), Lock::Read).into_iter();
    match members
        .map(|id| Relation::open(id, Lock::Read))
        .find(|member| member.kind() == Kind::ForeignTable)
    {
        Some(foreign) => is(&format!("a table with the foreign partition \"{}\"", foreign.name())),
        None => Ok(()),
    }
}

fn is_ours(table: Oid) -> bool {
    let ours = [
        "baseline_dump",
        "baselines",
        "catalog",
        "commit_queue",
        "counters",
        "history_log",
        "failure_log",
        "pinned",
        "totals",
    ];
    ours.iter().any(|name| names::find_relation("croft", name) == Some(table))
}

pub fn require_checkable(relation: &Relation) {
    if let Err(mut error) = vet(relation) {
        error.message = format!("cannot add a check: {}", error.message);
        error.raise();
    }
}

//! A shard, and the shards of other tables that lie beside it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::distribution::{Distribution, Spread, distribution, has_shards, is_installed};
use super::rewrite::with_shards;
use crate::error::{Error, Result, SqlState};
use crate::pg::relation::Relation;
use crate::pg::{Backend, Oid, names, session, spi};

pub struct Shard {
    id: String,
    relation: Oid,
    schema: String,
    own_name: String,
    /// The name of the user's table.
    pub table: String,
    /// Its shell. Another connection of this transaction may have yet to commit that.
    pub home: Option<Oid>,
    /// The shell of each neighbour that has been asked for.
    homes: RefCell<BTreeMap<u32, Oid>>,
}

/// For some colocated tables: each one's schema and name, and the names of its shards in order.
pub type Groups = Vec<(String, String, Vec<String>)>;

/// Shards that lie side by side, each with its table's schema and name.
type Group = Vec<(String, String, Oid)>;

/// What the coordinator has told of tables that this transaction has distributed.
static NEW_GROUPS: Backend<Vec<Group>> = Backend::new(Vec::new());

/// Citus ends the names of a shard and of its triggers with the shard's number.
pub(super) fn id_in(name: &str) -> Option<&str> {
    let (_, id) = name.rsplit_once('_')?;
    id.parse::<u64>().is_ok_and(|number| number <= i64::MAX as u64).then_some(id)
}

/// The table of which the metadata has this one as a shard.
pub fn home_of(relation: &Relation) -> Option<Oid> {
    let sql = "SELECT logicalrelid::oid FROM pg_dist_shard
               WHERE shardid = $1::int8 AND (pg_identify_object('pg_class'::regclass, logicalrelid, 0)).schema = quote_ident($2)";
    let name = relation.name();
    let id = id_in(&name).filter(|_| is_installed())?;
    Some(spi::catalog(sql, &[&id, &relation.schema()]).pop()?.oid(0))
}

/// Whether DDL on this table repeats what the coordinator has done to its own, and judged there.
pub fn is_copy(relation: &Relation) -> bool {
    // Any client can take an internal backend's name, and no node sends DDL for the coordinator's plain tables.
    let is_plain = || {
        id_in(&relation.name()).is_none()
            && distribution(relation.id()).is_none()
            && super::nodes::is_coordinator()
    };
    is_installed() && (super::is_internal_backend() && !is_plain() || home_of(relation).is_some())
}

impl Shard {
    /// `triggers` are the names of those that we gave its table.
    pub fn of<'a>(
        relation: &Relation,
        mut triggers: impl Iterator<Item = &'a str>,
    ) -> Option<Self> {
        let own_name = relation.name();
        let id = id_in(&own_name)?.to_owned();
        if !triggers.any(|trigger| id_in(trigger) == Some(&id)) || !is_installed() {
            return None;
        }
        let (home, stem) = (home_of(relation), &own_name[..own_name.len() - id.len() - 1]);
        Some(Self {
            table: home.and_then(names::relation).unwrap_or_else(|| stem.to_owned()),
            relation: relation.id(),
            schema: relation.schema(),
            homes: RefCell::new(home.iter().map(|home| (relation.id().to_u32(), *home)).collect()),
            id,
            own_name,
            home,
        })
    }

    /// That of the table behind this shard, or behind a neighbour that has been asked for.
    pub fn distribution_behind(&self, relation: Oid) -> Option<Distribution> {
        let home = self.homes.borrow().get(&relation.to_u32()).copied();
        distribution(home?)
    }

    /// The name of the table behind a neighbour, unless the neighbour is a plain table.
    pub fn name_behind(&self, neighbour: Oid) -> Option<String> {
        let home = self.homes.borrow().get(&neighbour.to_u32()).copied();
        let told = || Some(self.new_group()?.into_iter().find(|it| it.2 == neighbour)?.1);
        home.and_then(names::relation).or_else(told)
    }

    /// The shells whose metadata has decided who the neighbours are.
    pub fn homes(&self) -> Vec<Oid> {
        self.homes.borrow().values().copied().collect()
    }

    /// Whether the metadata is all there to be judged by.
    pub fn is_settled(&self) -> bool {
        self.home.is_some() && self.new_group().is_none()
    }

    fn new_group(&self) -> Option<Group> {
        let has_this = |group: &&Group| group.iter().any(|(.., shard)| *shard == self.relation);
        NEW_GROUPS.with(|groups| groups.iter().rfind(has_this).cloned())
    }

    /// What stands for a table here. `None` if there is no such table.
    pub fn neighbour(&self, schema: &str, name: &str) -> Result<Option<Oid>> {
        if (schema, name) == (&self.schema, &self.table) {
            return Ok(Some(self.relation));
        }
        let Some(table) = names::find_relation(schema, name) else {
            let mut told = self.new_group().into_iter().flatten();
            return Ok(told.find(|it| (&*it.0, &*it.1) == (schema, name)).map(|it| it.2));
        };
        let is_told = self.new_group().is_some_and(|group| group.iter().any(|it| it.2 == table));
        if table == self.relation || is_told || self.homes.borrow().contains_key(&table.to_u32()) {
            return Ok(Some(table));
        }
        let is_on_coordinator = || {
            self.home.and_then(distribution).is_some_and(|own| own.spread == Spread::OnCoordinator)
        };
        if !has_shards(table) && is_on_coordinator() {
            return Ok(Some(table));
        }
        let sql = "SELECT parts[cardinality(parts)]
                   FROM pg_dist_shard, parse_ident(shard_name(logicalrelid, shardid)) parts
                   WHERE logicalrelid = $2::oid AND coalesce(shardminvalue = (
                       SELECT shardminvalue FROM pg_dist_shard WHERE shardid = $1::int8), shardminvalue IS NULL)";
        let listed = spi::catalog(sql, &[&self.id, &table]).pop();
        let listed = listed.and_then(|shard| names::find_relation(schema, shard.text(0)));
        let told = || {
            let mut told = self.new_group()?.into_iter();
            told.find(|it| (&*it.0, &*it.1) == (schema, name)).map(|it| it.2)
        };
        let shard = listed.or_else(told).ok_or_else(|| self.lacks(name))?;
        self.homes.borrow_mut().insert(shard.to_u32(), table);
        Ok(Some(shard))
    }

    pub fn required_neighbour(&self, schema: &str, name: &str) -> Result<Oid> {
        self.neighbour(schema, name)?.ok_or_else(|| self.lacks(name))
    }

    fn lacks(&self, table: &str) -> Error {
        Error::new(SqlState::WRONG_STATE, format!("{table} has no shard beside {}", self.own_name))
            .hint("Colocate the tables. If this transaction has renamed one, commit it first.")
    }

    /// Stored SQL as it reads on this shard.
    pub fn localized(&self, sql: &str) -> Result<String> {
        with_shards(sql, |schema, name| Ok(self.neighbour(schema, name)?.and_then(names::relation)))
    }
}

/// On the coordinator: what shards cannot yet learn from their nodes' metadata, if anything.
pub fn new_groups(tables: &[Oid]) -> Groups {
    let sql = "SELECT nspname, relname, jsonb_agg(parts[cardinality(parts)] ORDER BY shardminvalue)
               FROM pg_dist_shard JOIN pg_class c ON c.oid = logicalrelid JOIN pg_namespace n ON n.oid = relnamespace,
                    parse_ident(shard_name(logicalrelid, shardid)) parts
               WHERE logicalrelid = ANY ($1::oid[]) GROUP BY 1, 2";
    if !tables.iter().filter_map(|table| distribution(*table)).any(|it| it.is_new) {
        return Groups::new();
    }
    let table = |found: &spi::Record| {
        let shards = serde_json::from_str(found.text(2)).expect("it is an array of names");
        (found.text(0).to_owned(), found.text(1).to_owned(), shards)
    };
    spi::catalog(sql, &[&tables.to_vec()]).iter().map(table).collect()
}

/// Keeps the shard's own part of `groups`. Any role can make them up, so its word counts only for
/// shards that it owns.
pub fn remember_group(shard: &Relation, groups: &Groups) {
    let name = shard.name();
    let place_in = |(.., shards): &(_, _, Vec<String>)| shards.iter().position(|it| *it == name);
    let Some(place) = groups.iter().find_map(place_in) else { return };
    let member = |(schema, table, shards): &(String, String, Vec<String>)| {
        // A reference table has one shard for all.
        let found = names::find_relation(schema, shards.get(place).or(shards.first())?)?;
        session::owns(found).then(|| (schema.clone(), table.clone(), found))
    };
    let group = groups.iter().filter_map(member).collect();
    NEW_GROUPS.with(|groups| groups.push(group));
}

pub fn forget_groups() {
    NEW_GROUPS.with(Vec::clear);
}

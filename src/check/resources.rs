//! The indexes, quarantine table and triggers that a check relies on.

use super::compiled::Compiled;
use super::trees::Trees;
use super::{Check, reference};
use crate::catalog::definition::QualifiedName;
use crate::catalog::triggers::{Installed, TriggerRole};
use crate::catalog::{quarantine, store};
use crate::error::{Error, Result, SqlState};
use crate::pg::index::KeyIndex;
use crate::pg::names::quote;
use crate::pg::relation::{self, Kind, Lock, Relation};
use crate::pg::session::with_fixed_syntax;
use crate::pg::trigger::Event;
use crate::rule::Index;

/// What a bound check needs besides its rule.
#[derive(Default)]
pub struct Resources {
    /// For `unique`: an index on each leaf, or none if a native one does all the work.
    pub indexes: Vec<KeyIndex>,
    /// For a plain reference: the index in which to find a row's parent.
    pub parent: Option<KeyIndex>,
    /// The quarantine table's name, bare and as SQL.
    pub quarantine: Option<(String, String)>,
    /// On a shard, where `croft_id` has no default: the quarantine table that has its sequence, as SQL.
    pub numbered_by: Option<String>,
    /// That table has a column for what a rule raised.
    pub keeps_errors: bool,
}

impl Check {
    pub(super) fn find_resources(&self, compiled: &Compiled) -> Result<Resources> {
        let missing = |what: String| Error::new(SqlState::WRONG_STATE, what);
        let mut resources = Resources::default();
        if self.properties().index == Index::Required {
            let find = |table: &Relation| {
                let trees = Trees::read(table.id(), &self.definition.bound, self.form);
                let found = KeyIndex::find(table, trees.keys(), trees.filter.as_ref());
                found.ok_or_else(|| missing(format!("its index on {} is missing", table.name())))
            };
            resources.indexes = self.as_owner(|| {
                let is_native = find(&Relation::open(self.table.id, Lock::Read))?.enforces;
                if is_native && !self.options().on_failure.quarantines() {
                    return Ok(Vec::new());
                }
                let members = relation::family(self.table.id, Lock::Read).into_iter();
                let members = members
                    .inspect(|member| self.indexed_tables.relation(*member))
                    .map(|member| Relation::open(member, Lock::Read));
                members
                    .filter(|member| member.kind() == Kind::Table)
                    .map(|leaf| find(&leaf))
                    .collect()
            })?;
        }
        if self.options().on_failure.quarantines() {
            let table = quarantine::usable(&self.table, self.definition.quarantine.as_ref())?;
            let home = self.table.shard.as_ref().and_then(|it| it.name_behind(table.id()));
            resources.numbered_by =
                home.as_ref().map(|name| format!("{}.{}", quote(&table.schema()), quote(name)));
            resources.quarantine = Some((home.unwrap_or_else(|| table.name()), table.sql()));
            resources.keeps_errors = quarantine::keeps_errors(&self.table, &table);
        }
        if let Some(parent) = compiled.reference() {
            self.indexed_tables.relation(parent.relation.into());
            let path = &self.definition.bound.operator_path;
            resources.parent =
                self.as_owner(|| with_fixed_syntax(path, || reference::parent_index(parent)));
        }
        for read in self.watched() {
            let watched = Relation::open(*read, Lock::Read);
            let triggers = Installed::triggers_only(&watched);
            let is_this = |it: &QualifiedName| {
                (&it.schema, &it.name) == (&self.table.schema, &self.table.name)
            };
            let listed = match self.table.is_in_cluster() {
                true => triggers.watchers().iter().any(is_this),
                false => store::watchers_of(*read).contains(&self.table.id),
            };
            if !listed
                || Event::ALL
                    .iter()
                    .any(|event| triggers.trigger(TriggerRole::After(*event)).is_none())
            {
                return Err(missing(format!(
                    "a trigger that watches {} is missing",
                    watched.name()
                )));
            }
        }
        Ok(resources)
    }
}

//! The triggers that only shards, and tables that have them, need.

use super::{
    Installed, STATEMENT_FUNCTION, TriggerRole, WATCHERS_FUNCTION, creation_sql, totals_shape,
};
use crate::catalog::definition::QualifiedName;
use crate::citus::{self, Shard};
use crate::error::Error;
use crate::pg::error::OrRaise;
use crate::pg::names;
use crate::pg::relation::Relation;
use crate::pg::trigger::{self, Enabled, Event, Shape, Trigger};

impl Installed {
    pub fn shard(&self, relation: &Relation) -> Option<Shard> {
        Shard::of(relation, self.enforcing.iter().map(|(_, trigger)| trigger.name.as_str()))
    }

    /// Only of a table that has shards, or of a shard.
    pub fn watchers(&self) -> Vec<QualifiedName> {
        let listed = self.for_watchers.as_ref().and_then(|trigger| trigger.argument.as_deref());
        let unreadable = |_| Error::invalid("the list of a table's watchers cannot be read");
        serde_json::from_str(listed.unwrap_or("[]")).map_err(unreadable).or_raise()
    }

    pub fn align_watchers(mut self, root: &Relation, watchers: &[QualifiedName], repair: bool) {
        if self.watchers() == watchers && !repair {
            return;
        }
        let name = match self.for_watchers.take() {
            Some(found) if watchers.is_empty() => return citus::drop_trigger(root.id(), found.id),
            None if watchers.is_empty() => return,
            Some(found) => found.name,
            None => self.claim_name("croft_checks_watchers"),
        };
        let sql = format!(
            "CREATE OR REPLACE TRIGGER {} BEFORE DELETE ON {} EXECUTE FUNCTION croft.{WATCHERS_FUNCTION}({})",
            names::quote(&name),
            root.sql(),
            names::literal(&serde_json::to_string(watchers).expect("they are names")),
        );
        citus::create_trigger(root.id(), &name, &sql, Enabled::DEFAULT);
    }

    /// Citus sends no TRUNCATE triggers, so a shard that has the one on DELETE makes its own. Spare ones
    /// go only `after_drop`: at other times Citus may be half way through copying the rest.
    pub fn align_truncate(mut self, shard: &Relation, after_drop: bool) {
        let on_truncate = |trigger: &Trigger| trigger.shape.events.contains(&Event::Truncate);
        let has = |event| self.trigger(TriggerRole::After(event)).is_some();
        if !has(Event::Delete) {
            let is_spare = |it: &&Trigger| it.shape.events.len() == 1 || !has(Event::Insert);
            let all = self.enforcing.iter().map(|(_, trigger)| trigger);
            let spare = all.filter(|it| after_drop && on_truncate(it)).filter(is_spare);
            return spare.for_each(|spare| trigger::drop_trigger(spare.id));
        }
        for (role, before) in
            [(TriggerRole::BeginTruncate, true), (TriggerRole::After(Event::Truncate), false)]
        {
            let mut found = self.enforcing.iter().map(|(_, trigger)| trigger);
            let name = match found.find(|it| on_truncate(it) && it.shape.before == before) {
                Some(found) if found.enabled.normally() || found.shape.events.len() > 1 => continue,
                Some(found) => found.name.clone(),
                None if after_drop => continue,
                None => self.claim_name(&role.trigger_name()),
            };
            let shape =
                Shape { before, each_row: false, events: vec![Event::Truncate], ..totals_shape() };
            let sql = creation_sql(shard, &name, STATEMENT_FUNCTION, &shape);
            trigger::create(shard.id(), &sql, Enabled::DEFAULT);
        }
    }
}

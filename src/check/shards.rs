//! A check on a shard, or on a table that has shards.

use super::compiled::Compiled;
use super::form::Form;
use crate::catalog::definition::Definition;
use crate::catalog::table::Table;
use crate::citus::{self, Candidate, Distribution, Shard};
use crate::error::{Error, Result};
use crate::pg::{Oid, names};

/// With the shard's neighbours in place of the tables that it names.
pub fn localized(definition: &Definition, shard: &Shard) -> Result<Definition> {
    let mut local = definition.clone();
    for sql in local.bound.rule.terms.iter_mut().chain(&mut local.bound.filter) {
        *sql = shard.localized(sql)?;
    }
    if let Some(quarantine) = &mut local.quarantine {
        let found = shard.required_neighbour(&quarantine.schema, &quarantine.name)?;
        quarantine.name = names::relation(found).unwrap_or_default();
    }
    Ok(local)
}

/// Refuses a check that one shard cannot judge alone. Shards ask again for themselves, since Citus
/// can distribute a table with no word to us.
pub fn vet(table: &Table, check: &Definition, form: &dyn Form, compiled: &Compiled) -> Result<()> {
    let is_unsettled = table.shard.as_ref().is_some_and(|shard| !shard.is_settled());
    if table.owner.is_none() || is_unsettled || !citus::is_installed() {
        return Ok(());
    }
    let distribution = |relation: Oid| match &table.shard {
        Some(shard) => shard.distribution_behind(relation),
        None => citus::distribution(relation),
    };
    let own = distribution(table.id);
    let quarantine = check.quarantine.as_ref().and_then(|it| it.find());
    let group = |of: Option<&Distribution>| of.map_or(0, |it| it.group);
    if let Some(apart) =
        quarantine.filter(|it| group(distribution(*it).as_ref()) != group(own.as_ref()))
    {
        let name = names::relation(apart).unwrap_or_default();
        return Err(Error::unsupported(format!("{name} is not colocated with its table")));
    }
    let read =
        |id: &Oid| (id.to_u32(), (names::relation(*id).unwrap_or_default(), distribution(*id)));
    let columns = compiled.keys().iter().filter_map(|key| table.layout.column(key.column?));
    citus::vet(&Candidate {
        form: form.properties(),
        options: &check.options,
        table: own,
        keys: columns.map(|column| column.name.as_str()).collect(),
        reads: compiled.contents.relations.iter().map(read).collect(),
        table_id: table.id.to_u32(),
        plans: compiled.search.as_ref().map(|it| it.parts.iter().map(|part| &part.plan).collect()),
    })
    .map_err(|error| error.hint("SELECT croft.help('citus') says which checks hold on shards."))
}

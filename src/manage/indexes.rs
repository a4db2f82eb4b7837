//! The index behind a `unique` check.

use crate::catalog::definition::Definition;
use crate::catalog::table::Table;
use crate::check::trees::Trees;
use crate::citus;
use crate::pg::expr::Expr;
use crate::pg::index::{self, KeyIndex};
use crate::pg::relation::{Lock, Relation};
use crate::pg::session::{with_fixed_syntax, with_path};
use crate::pg::{Oid, names, spi};
use crate::rule::Index;

/// Makes a plain index if none fits. A unique one would fail before the check could count, and
/// would become a target for ON CONFLICT.
pub fn provide(table: &Table, definition: &mut Definition, trees: &Trees) {
    if trees.form.properties().index != Index::Required {
        return drop_own(table, definition);
    }
    if !fitting(table, definition, trees).is_empty() {
        return;
    }
    drop_own(table, definition);
    let stem = names::fitted(&format!("{}_{}", table.name, definition.name), Some("idx"));
    let name = names::unused(&stem, |name| names::find_relation(&table.schema, name).is_some());
    let sql = with_fixed_syntax(&definition.bound.operator_path, || {
        let plain =
            |expression: &Expr| format!("({})", expression.expanded().plain_sql(&table.name));
        let columns: Vec<String> = trees.keys().iter().map(plain).collect();
        let filter = trees
            .filter
            .as_ref()
            .map_or_else(String::new, |filter| format!(" WHERE {}", plain(filter)));
        format!(
            "CREATE INDEX {} ON {} ({}){filter}",
            names::quote(&name),
            table.sql,
            columns.join(", ")
        )
    });
    // The functions in its keys may need the path that they were written for.
    let path = &[&definition.bound.operator_path[..], &definition.bound.search_path].concat();
    let on_behalf = table.needs_superuser_to_create();
    let create = || match on_behalf {
        true => index::create_regardless(table.id, &sql),
        false => drop(spi::run(&sql, &[], &[])),
    };
    table.write(&[], || with_fixed_syntax(path, create));
    definition.index = Some(name);
}

/// The indexes that a `unique` could use.
pub fn fitting(table: &Table, definition: &Definition, trees: &Trees) -> Vec<Oid> {
    let relation = Relation::open(table.id, Lock::Read);
    let find = || KeyIndex::all(&relation, trees.keys(), trees.filter.as_ref());
    let found = table.run(|| with_path(&definition.bound.search_path, find));
    found.iter().map(|index| index.id).collect()
}

/// The index that was made for this check, if it is still there.
pub fn own(table: &Table, definition: &Definition) -> Option<Oid> {
    let index = names::find_relation(&table.schema, definition.index.as_ref()?)?;
    Relation::open(table.id, Lock::Read).indexes().contains(&index).then_some(index)
}

pub fn drop_own(table: &Table, definition: &mut Definition) {
    own(table, definition).into_iter().for_each(|index| citus::drop_index(table.id, index));
    definition.index = None;
}

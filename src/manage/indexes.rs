//! The index behind a `unique` check, and advice on the indexes that other checks would use.

use crate::catalog::definition::Definition;
use crate::catalog::table::Table;
use crate::check::trees::Trees;
use crate::error::{Error, SqlState};
use crate::pg::binder::{Binder, Expect};
use crate::pg::expr::Expr;
use crate::pg::index::{
    KeyIndex, helps_with, {self},
};
use crate::pg::layout::Layout;
use crate::pg::links::Side;
use crate::pg::relation::{Kind, Lock, Relation};
use crate::pg::session::{with_fixed_syntax, with_path};
use crate::pg::{Oid, names, spi, trigger};
use crate::rule::{Index, quote_name};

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
    own(table, definition).into_iter().for_each(trigger::drop_index);
    definition.index = None;
}

/// Sends a NOTICE for each lookup that a write would make without an index.
pub fn advise(table: &Table, definition: &Definition, trees: &Trees) {
    let mut wanted: Vec<(Oid, Vec<Expr>)> = Vec::new();
    let mut statements = table.run(|| {
        with_fixed_syntax(&definition.bound.operator_path, || {
            if trees.form.properties().index == Index::Advised {
                wanted.push((table.id, trees.keys().to_vec()));
            }
            for link in trees
                .expressions()
                .into_iter()
                .flat_map(Expr::links)
                .filter(|link| !link.ties.is_empty())
            {
                let bind =
                    |relation, side: &Side| Binder::new(relation).bind(&side.sql, Expect::Value);
                wanted.push((
                    link.relation,
                    link.ties.iter().map(|tie| bind(link.relation, &tie.read)).collect(),
                ));
                if definition.options.guard {
                    wanted.push((
                        table.id,
                        link.ties.iter().map(|tie| bind(table.id, &tie.judged)).collect(),
                    ));
                }
            }
            wanted
                .iter()
                .filter_map(|(relation, keys)| missing_index(*relation, keys))
                .collect::<Vec<_>>()
        })
    });
    statements.sort();
    statements.dedup();
    for statement in statements {
        let message = format!(
            "check \"{}\" reads a whole table on each write until you run: {statement}",
            definition.name
        );
        Error::new(SqlState::SUCCESS, message).notice();
    }
}

fn missing_index(relation: Oid, keys: &[Expr]) -> Option<String> {
    let relation = Relation::open(relation, Lock::Read);
    let indexable =
        matches!(relation.kind(), Kind::Table | Kind::PartitionedTable | Kind::MaterializedView);
    if !indexable || helps_with(&relation, keys) {
        return None;
    }
    let layout = Layout::of(&relation);
    let column =
        |key: &Expr| match key.expanded().as_column().and_then(|number| layout.column(number)) {
            Some(column) => quote_name(&column.name),
            None => format!("({})", key.expanded().plain_sql(&relation.name())),
        };
    let columns: Vec<String> = keys.iter().map(column).collect();
    let name = [relation.schema(), relation.name()].map(|name| quote_name(&name));
    Some(format!("CREATE INDEX ON {} ({});", name.join("."), columns.join(", ")))
}

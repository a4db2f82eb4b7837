//! Telling the catalog what a check depends on, and which writes it need not hear of.

use crate::catalog::definition::Definition;
use crate::catalog::store;
use crate::check::trees::Trees;
use crate::pg::Oid;
use crate::pg::expr::Expr;
use crate::pg::links::Link;

/// `trees` are `None` for a check that could not be bound.
pub fn record(table: Oid, definition: &Definition, trees: Option<&Trees>) {
    store::record(table, definition, &trees.map(Trees::expressions).unwrap_or_default());
    record_harmless_inserts(table, definition, trees);
}

/// Without this, an insert would have to lock each guarded table to read its checks.
pub fn record_harmless_inserts(table: Oid, definition: &Definition, trees: Option<&Trees>) {
    if !definition.options.guard {
        return;
    }
    let mut links: Vec<Link> = Vec::new();
    if let Some(trees) = trees {
        links.extend(trees.rule.terms.iter().flat_map(Expr::links));
        links.extend(trees.filter.iter().flat_map(Expr::links).map(Link::in_filter));
    }
    let is_harmed =
        |read: &Oid| links.iter().any(|link| link.relation == *read && link.threat.addition);
    let harmless = links.iter().map(|link| link.relation).filter(|read| !is_harmed(read));
    store::ignore_inserts(table, &definition.name, &harmless.collect());
}

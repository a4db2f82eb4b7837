//! Telling the catalog what a check depends on, and which writes it need not hear of.

use std::rc::Rc;

use crate::catalog::definition::Definition;
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::trees::Trees;
use crate::forms;
use crate::pg::Oid;
use crate::rule::Role;

/// `trees` are `None` for a check that could not be bound.
pub fn record(table: Oid, definition: &Definition, trees: Option<&Trees>) {
    store::record(table, definition, &trees.map(Trees::expressions).unwrap_or_default());
    record_plan(table, definition);
}

fn has_plan(definition: &Definition) -> bool {
    let roles = forms::of(definition).roles(definition.bound.rule.terms.len()).unwrap_or_default();
    definition.options.guard || roles.contains(&Role::AggregateCondition)
}

/// Whether [`record_plan`] would note that the check keeps totals of its own table.
pub fn totals_own_table(table: &Rc<Table>, definition: &Definition) -> bool {
    has_plan(definition) && {
        let validated = definition.as_validated();
        let check = Check::unstored(table, &validated, forms::of(definition));
        let totals = check.compiled().map(|it| it.possible_totals(table, &validated));
        totals.is_ok_and(|all| all.iter().any(|totals| totals.table.id == table.id))
    }
}

/// Without this, an insert would have to lock each guarded table to read its checks. It also tells
/// which tables need the trigger for totals.
pub fn record_plan(table: Oid, definition: &Definition) {
    if !has_plan(definition) {
        // The check may have had one before an edit.
        return store::record_plan(table, &definition.name, &Vec::new(), &Vec::new());
    }
    // The catalog is asked whether it is validated, which can change with no new record.
    let validated = definition.as_validated();
    let check = Check::unstored(&Rc::new(Table::plain(table)), &validated, forms::of(definition));
    // A rule on changes orders every writer of the rows that it reads.
    let mut harmless =
        if definition.is_on_changes() { Vec::new() } else { check.watched().to_vec() };
    for search in check.compiled().iter().flat_map(|compiled| &compiled.search) {
        let harmed = search.sites().filter(|(site, _)| {
            search.watch(&check, *site, false).harm.addition || check.totals_at(*site).is_some()
        });
        let harmed = harmed.filter(|(site, _)| Some(*site) != search.own_site());
        harmed.for_each(|(_, table)| harmless.retain(|read| read.to_u32() != table.relation));
    }
    let totalled = check.totals().iter().map(|totals| totals.table.id).collect();
    store::record_plan(table, &definition.name, &harmless, &totalled);
}

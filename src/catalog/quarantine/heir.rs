//! Readying a quarantine table for the table that takes its own table's place.

use super::{alter, count, has_value, open, types, vetted};
use crate::catalog::definition::QualifiedName;
use crate::catalog::table::Table;
use crate::pg::error::OrRaise;
use crate::pg::names::{self, quote};

/// Brings it beside `heir`, and gives the name that it has there.
pub fn pass_to(heir: &Table, mut name: QualifiedName) -> Option<QualifiedName> {
    let layout = vetted(heir, &open(&name)?).or_raise();
    let change = |name: &QualifiedName, action: String| heir.write(&[], || alter(name, &action));
    if name.schema != heir.schema {
        let exists = |schema: &str, each: &str| names::find_relation(schema, each).is_some();
        if exists(&heir.schema, &name.name) {
            let is_taken = |each: &str| exists(&heir.schema, each) || exists(&name.schema, each);
            let free = names::unused(&name.name, is_taken);
            change(&name, format!("RENAME TO {}", quote(&free)));
            name.name = free;
        }
        change(&name, format!("SET SCHEMA {}", quote(&heir.schema)));
        name.schema.clone_from(&heir.schema);
    }
    // Loaders guess types from each file. A column without values needs no cast to follow.
    for column in heir.layout.columns() {
        if layout.named(&column.name).is_some_and(|kept| kept.type_id != column.type_id)
            && count(heir, &name, &has_value(&column.name)) == 0
        {
            change(&name, types::new_type(column) + " USING NULL");
        }
    }
    Some(name)
}

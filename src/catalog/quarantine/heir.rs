//! Bringing a quarantine table to its table: one that has moved, or has taken another's place.

use super::{alter, count, has_value, open, types, users, vetted};
use crate::catalog::definition::QualifiedName;
use crate::catalog::table::Table;
use crate::error::{Error, SqlState};
use crate::pg::error::OrRaise;
use crate::pg::names::{self, quote};
use crate::pg::spi;

/// Brings it beside `heir`, and gives the name that it has there. If it has to move, that is
/// `usual_name`, which people's queries know it by, unless some other table is called so.
pub fn pass_to(heir: &Table, mut name: QualifiedName, usual_name: &str) -> Option<QualifiedName> {
    let layout = vetted(heir, &open(&name)?).or_raise();
    if name.schema != heir.schema {
        let usual = QualifiedName { schema: heir.schema.clone(), name: usual_name.to_owned() };
        heir.write(&[], || {
            if users(&usual) == [heir.id] {
                let aside = make_way(&usual, &heir.schema).name;
                let message =
                    format!("the quarantine table that {} came with is now {aside}", heir.name);
                Error::new(SqlState::SUCCESS, message).notice();
            }
            name = make_way(&name, &heir.schema);
            move_to_schema(&name, &heir.schema);
            name.schema.clone_from(&heir.schema);
            if usual.find().is_none() {
                name = rename(&name, usual.name);
            }
        });
    }
    // Loaders guess types from each file. A column without values needs no cast to follow.
    for column in heir.layout.columns() {
        if layout.named(&column.name).is_some_and(|kept| kept.type_id != column.type_id)
            && count(heir, &name, &has_value(&column.name)) == 0
        {
            heir.write(&[], || alter(&name, &(types::new_type(column) + " USING NULL")));
        }
    }
    Some(name)
}

/// As the current user. Its indexes and sequences go along, and give way where their names are taken.
pub fn move_to_schema(name: &QualifiedName, schema: &str) {
    let Some(id) = name.find().filter(|_| name.schema != schema) else { return };
    let parts = "SELECT relname FROM pg_class
                 WHERE relkind IN ('i', 'S') AND oid = ANY (ARRAY(
                     SELECT indexrelid FROM pg_index WHERE indrelid = $1::oid
                     UNION ALL
                     SELECT objid FROM pg_depend
                     WHERE (classid, refclassid, refobjid) = ('pg_class'::regclass, 'pg_class'::regclass, $1::oid)))
                 ORDER BY oid";
    for part in spi::catalog(parts, &[&id]) {
        make_way(
            &QualifiedName { schema: name.schema.clone(), name: part.text(0).to_owned() },
            schema,
        );
    }
    alter(name, &format!("SET SCHEMA {}", quote(schema)));
}

/// Numbers a relation's name if `schema` has one of that name, and gives the name that it then has.
fn make_way(name: &QualifiedName, schema: &str) -> QualifiedName {
    let exists = |schema: &str, each: &str| names::find_relation(schema, each).is_some();
    if !exists(schema, &name.name) {
        return name.clone();
    }
    rename(
        name,
        names::unused(&name.name, |each| exists(schema, each) || exists(&name.schema, each)),
    )
}

fn rename(name: &QualifiedName, new: String) -> QualifiedName {
    alter(name, &format!("RENAME TO {}", quote(&new)));
    QualifiedName { schema: name.schema.clone(), name: new }
}

//! Which checks a command bears on, found by what they depend on and not by how it is spelled.

use crate::catalog::needs::Need;
use crate::catalog::store;
use crate::pg::event::Subject;
use crate::pg::spi::{self, Record};
use crate::pg::{Oid, session};

/// Worked out before the command, while the catalog's names still hold.
#[derive(Default)]
pub struct Reach {
    relations: Vec<Oid>,
    /// Of the checks that need `relations`, only those that name more than their own columns.
    spares_plain_rules: bool,
    needs: Vec<String>,
    /// A schema, which a check may have on its path without needing anything in it.
    on_path: Option<String>,
    /// It could change how any function, type or operator is read.
    any_object: bool,
    rivals: Rivals,
}

/// What a function or an operator that arrives in one of `schemas` could take the place of.
#[derive(Default)]
struct Rivals {
    schemas: Vec<String>,
    /// Those of its name there.
    neighbours: Vec<String>,
    /// Those of its name anywhere, which matter to a check with one of `schemas` on its path.
    namesakes: Vec<String>,
    /// The operators there. A check that cannot qualify one reads all its SQL with that schema in view.
    operators: Vec<String>,
}

impl Reach {
    /// `new_name` and `new_schema` are what the command gives its subject.
    pub fn of(subject: &Subject, new_name: Option<&str>, new_schema: Option<&str>) -> Self {
        let schemas = |schema: &Option<String>| match schema {
            Some(schema) => vec![schema.clone()],
            None => session::search_path(),
        };
        match subject {
            Subject::Column(id) => Self::of_relation(*id),
            Subject::Shape(id) => Self { spares_plain_rules: true, ..Self::of_relation(*id) },
            Subject::Relation(id, _) => {
                let named = "SELECT 'pg_class'::regclass::oid, unnest($1::oid[])";
                Self::of_objects(spi::catalog(named, &[&store::altered_with(*id)]))
            }
            Subject::Schema(name) => {
                let members = "SELECT classid, objid FROM pg_depend JOIN pg_namespace n ON n.oid = refobjid
                               WHERE refclassid = 'pg_namespace'::regclass AND nspname = $1::name
                               UNION SELECT tableoid, oid FROM pg_namespace WHERE nspname = $1::name";
                let members = spi::catalog(members, &[name]);
                Self { on_path: Some(name.clone()), ..Self::of_objects(members) }
            }
            Subject::Extension(name) => {
                let members = "SELECT classid, objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                               WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e' AND extname = $1::name";
                // Its members may take the place of anything.
                Self { any_object: true, ..Self::of_objects(spi::catalog(members, &[name])) }
            }
            Subject::Object { schema, name } => {
                let target = new_schema.map_or_else(|| schemas(schema), |new| vec![new.to_owned()]);
                let mut homes = schemas(schema);
                homes.extend(schema.is_none().then(|| "pg_catalog".to_owned()));
                Self::of_objects(objects_named(name, &homes))
                    .with_rivals(new_name.unwrap_or(name), target)
            }
            Subject::Overload { schema, name } => {
                Self::default().with_rivals(name, schemas(schema).into_iter().take(1).collect())
            }
            Subject::Cast => Self { any_object: true, ..Self::default() },
        }
    }

    pub fn of_relation(id: Oid) -> Self {
        Self { relations: store::altered_with(id), ..Self::default() }
    }

    /// From records of a catalog and an OID. An object's name also shows in the types, functions
    /// and operators that are made from it, and in the values of columns of its type.
    fn of_objects(objects: Vec<Record>) -> Self {
        let column = |index| objects.iter().map(|object| object.oid(index)).collect::<Vec<Oid>>();
        let reached = spi::catalog(
            "WITH RECURSIVE reached (class, id, part) AS (
                 SELECT unnest($1::oid[]), unnest($2::oid[]), 0
                 UNION
                 SELECT next.* FROM reached, LATERAL (
                     SELECT classid, objid, objsubid FROM pg_depend
                     WHERE (refclassid, refobjid) = (class, id) AND class <> 'pg_class'::regclass
                       AND (classid = ANY ('{pg_type, pg_proc, pg_operator}'::regclass[]::oid[]) OR objsubid > 0)
                     UNION ALL
                     SELECT 'pg_type'::regclass, reltype, 0 FROM pg_class
                     WHERE class = 'pg_class'::regclass AND oid = id AND reltype <> 0
                 ) next
             )
             SELECT o.type, o.identity, id, class = 'pg_class'::regclass AND part = 0
             FROM reached, pg_identify_object(class, id, part) o WHERE o.identity IS NOT NULL",
            &[&column(0), &column(1)],
        );
        let (relations, others): (Vec<Record>, _) =
            reached.into_iter().partition(|record| record.text(3) == "t");
        Self {
            relations: relations.iter().map(|record| record.oid(2)).collect(),
            needs: spellings(&others),
            ..Self::default()
        }
    }

    fn with_rivals(self, name: &str, schemas: Vec<String>) -> Self {
        let namesakes = spi::catalog(
            "SELECT o.type, o.identity, nspname = ANY ($2::name[])
             FROM (SELECT tableoid, oid, pronamespace FROM pg_proc WHERE proname = $1::name
                   UNION ALL
                   SELECT tableoid, oid, oprnamespace FROM pg_operator WHERE oprname = $1::name
                  ) namesake (class, id, home)
             JOIN pg_namespace n ON n.oid = home, pg_identify_object(class, id, 0) o
             WHERE o.identity IS NOT NULL",
            &[&name, &schemas],
        );
        let operators = spi::catalog(
            "SELECT o.type, o.identity
             FROM pg_operator p JOIN pg_namespace n ON n.oid = oprnamespace, pg_identify_object(p.tableoid, p.oid, 0) o
             WHERE nspname = ANY ($1::name[]) AND o.identity IS NOT NULL",
            &[&schemas],
        );
        let (neighbours, namesakes): (Vec<Record>, _) =
            namesakes.into_iter().partition(|record| record.text(2) == "t");
        Self {
            any_object: schemas.iter().any(|schema| schema == "pg_catalog"),
            rivals: Rivals {
                schemas,
                neighbours: spellings(&neighbours),
                namesakes: spellings(&namesakes),
                operators: spellings(&operators),
            },
            ..self
        }
    }

    /// Each one's table, name and bound rule, and whether it depends on the subject. By table.
    pub fn checks(&self) -> Vec<Record> {
        let Rivals { schemas, neighbours, namesakes, operators } = &self.rivals;
        spi::catalog(
            "SELECT tbl, name, definition -> 'bound', relations && $1::oid[] OR needs && $3::text[]
             FROM (SELECT tbl, name FROM croft.catalog
                   WHERE relations && $1::oid[] AND (NOT $2::boolean OR names_objects OR reads <> '{}')
                   UNION
                   SELECT tbl, name FROM croft.catalog WHERE needs && ($3::text[] || $7::text[])
                   UNION
                   SELECT tbl, name FROM croft.catalog
                   WHERE $4 <> '' AND definition #> '{bound,search_path}' ? $4
                   UNION
                   SELECT tbl, name FROM croft.catalog WHERE $5::boolean AND names_objects
                   UNION
                   SELECT tbl, name FROM croft.catalog
                   WHERE needs && $8::text[] AND definition #> '{bound,search_path}' ?| $6::text[]
                   UNION
                   SELECT tbl, name FROM croft.catalog
                   WHERE needs && $9::text[] AND definition #> '{bound,operator_path}' ?| $6::text[]
                  ) found,
             -- OFFSET keeps this a lookup by key.
             LATERAL (SELECT definition, relations, needs FROM croft.catalog
                      WHERE (tbl, name) = (found.tbl, found.name) OFFSET 0) stored
             ORDER BY tbl, name",
            &[
                &self.relations,
                &self.spares_plain_rules,
                &self.needs,
                &self.on_path.as_deref().unwrap_or_default(),
                &self.any_object,
                schemas,
                neighbours,
                namesakes,
                operators,
            ],
        )
    }
}

fn spellings(objects: &[Record]) -> Vec<String> {
    objects.iter().flat_map(|object| Need::new(object).spellings()).collect()
}

/// Whatever has this name in these schemas, among the kinds of object that a rule can name.
fn objects_named(name: &str, schemas: &[String]) -> Vec<Record> {
    spi::catalog(
        "SELECT object.* FROM pg_namespace n, LATERAL (
             SELECT tableoid, oid FROM pg_proc WHERE proname = $1::name AND pronamespace = n.oid
             UNION ALL SELECT tableoid, oid FROM pg_type WHERE typname = $1::name AND typnamespace = n.oid
             UNION ALL SELECT tableoid, oid FROM pg_operator WHERE oprname = $1::name AND oprnamespace = n.oid
             UNION ALL SELECT tableoid, oid FROM pg_collation WHERE collname = $1::name AND collnamespace = n.oid
             UNION ALL SELECT tableoid, oid FROM pg_opfamily WHERE opfname = $1::name AND opfnamespace = n.oid
             UNION ALL SELECT tableoid, oid FROM pg_ts_config WHERE cfgname = $1::name AND cfgnamespace = n.oid
             UNION ALL SELECT tableoid, oid FROM pg_ts_dict WHERE dictname = $1::name AND dictnamespace = n.oid
             -- ALTER TYPE also accepts a composite type, which is a relation.
             UNION ALL SELECT tableoid, oid FROM pg_class
                       WHERE relname = $1::name AND relnamespace = n.oid AND relkind = 'c'
         ) object
         WHERE nspname = ANY ($2::name[])",
        &[&name, &schemas.to_vec()],
    )
}

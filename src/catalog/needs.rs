//! How `croft.catalog.needs` names the objects that a check cannot do without.
//!
//! By name, because `pg_upgrade` keeps the OIDs of few kinds of object.

use std::collections::BTreeMap;

use super::is_updated;
use crate::pg::Oid;
use crate::pg::expr::Expr;
use crate::pg::spi::{self, Record};

/// An object, as `pg_identify_object` describes it.
pub struct Need {
    kind: String,
    identity: String,
}

impl Need {
    /// From a record that starts with the object's type and identity.
    pub fn new(record: &Record) -> Self {
        Self { kind: record.text(0).to_owned(), identity: record.text(1).to_owned() }
    }

    /// Different for every object. Plain words lose their quotes, which depend on
    /// `quote_all_identifiers` and on the server's list of keywords.
    pub fn spelling(&self) -> String {
        let is_plain = |word: &str| {
            word.starts_with(|first: char| !first.is_ascii_digit())
                && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        };
        // Odd pieces lie between quotes. An empty piece between two of them is a doubled quote.
        let pieces: Vec<&str> = self.identity.split('"').collect();
        let is_doubled = |at: usize| at > 0 && at + 1 < pieces.len() && pieces[at].is_empty();
        let mut spelling = format!("{} ", self.kind);
        for (at, piece) in pieces.iter().enumerate() {
            if at % 2 == 0 || (is_plain(piece) && !is_doubled(at - 1) && !is_doubled(at + 1)) {
                spelling.push_str(piece);
            } else {
                spelling.extend(["\"", piece, "\""]);
            }
        }
        spelling
    }

    /// As 0.1.0 wrote it, which can be the same for two objects.
    fn unquoted(&self) -> String {
        format!("{} {}", self.kind, self.identity.replace('"', ""))
    }

    /// What to look for in the catalog. Rows that 0.1.0 wrote stay as they are until the update.
    pub fn spellings(&self) -> Vec<String> {
        let (spelling, unquoted) = (self.spelling(), self.unquoted());
        if spelling != unquoted && !is_updated() {
            vec![spelling, unquoted]
        } else {
            vec![spelling]
        }
    }
}

/// What some expressions depend on.
#[derive(Default)]
pub struct Dependencies {
    pub needs: Vec<Need>,
    /// The relations among them, and those whose row types are.
    pub relations: Vec<Oid>,
    /// Whether any is a function, a type or the like.
    pub names_objects: bool,
}

impl Dependencies {
    /// `relations` are needed besides.
    pub fn of(expressions: &[&Expr], relations: &[Oid]) -> Self {
        expressions.iter().for_each(|expression| expression.record_dependencies());
        // The server has left its own account in pg_depend. There it would forbid ALTER COLUMN TYPE,
        // and pg_upgrade would lose it.
        let records = spi::catalog(
            "WITH mentioned AS (
                 DELETE FROM pg_depend WHERE classid = 'pg_trigger'::regclass AND objid = 0
                 RETURNING refclassid AS class, refobjid AS id, refobjsubid AS part
             ), needed AS (
                 SELECT * FROM mentioned UNION SELECT 'pg_class'::regclass, unnest($1::oid[]), 0
             )
             SELECT o.type, o.identity, class <> 'pg_class'::regclass,
                    CASE class WHEN 'pg_class'::regclass THEN id
                               WHEN 'pg_type'::regclass THEN
                                   (SELECT max(t.typrelid) FROM pg_type named JOIN pg_type t
                                    ON t.oid = ANY (ARRAY[named.oid, named.typelem]) WHERE named.oid = id)
                    END
             FROM needed, pg_identify_object(class, id, part) o",
            &[&relations.to_vec()],
        );
        let with_relation = records.iter().filter(|record| !matches!(record.text(3), "" | "0"));
        Self {
            needs: records.iter().map(Need::new).collect(),
            relations: with_relation.map(|record| record.oid(3)).collect(),
            names_objects: records.iter().any(|record| record.text(2) == "t"),
        }
    }
}

/// What to look for to find the checks that read these columns of these tables.
pub fn of_columns(tables: &[Oid], columns: &[&str]) -> Vec<String> {
    let columns = spi::catalog(
        "SELECT o.type, o.identity FROM pg_attribute, pg_identify_object('pg_class'::regclass, attrelid, attnum) o
         WHERE attrelid = ANY ($1::oid[]) AND attname = ANY ($2::name[])",
        &[&tables.to_vec(), &columns.to_vec()],
    );
    columns.iter().flat_map(|column| Need::new(column).spellings()).collect()
}

/// Gives a row that 0.1.0 wrote today's spellings. Without the check's `expressions`, a name is
/// taken for every object that it could stand for.
pub fn respell(table: Oid, check: &str, expressions: Option<&[&Expr]>) {
    let candidates = spi::catalog(
        "WITH related AS (SELECT unnest(relations) AS id FROM croft.catalog WHERE tbl = $1::oid AND name = $2),
         candidates (class, id, part) AS (
             SELECT 'pg_class'::regclass::oid, id, 0 FROM related JOIN pg_class ON oid = id
             UNION
             SELECT 'pg_class'::regclass, id, attnum FROM related JOIN pg_attribute ON attrelid = id
             WHERE $3::boolean AND NOT attisdropped
             UNION
             SELECT 'pg_namespace'::regclass, oid, 0 FROM pg_namespace WHERE $3::boolean
             UNION
             SELECT classid, objid, 0 FROM pg_depend
             WHERE $3::boolean AND classid = ANY ('{pg_proc, pg_type, pg_operator, pg_collation, pg_opfamily,
                                                    pg_constraint, pg_ts_config, pg_ts_dict}'::regclass[]::oid[])
         )
         SELECT o.type, o.identity FROM candidates, pg_identify_object(class, id, part) o",
        &[&table, &check, &expressions.is_none()],
    );
    let named = expressions.map(|expressions| Dependencies::of(expressions, &[]));
    let mut meanings: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for need in candidates.iter().map(Need::new).chain(named.unwrap_or_default().needs) {
        meanings.entry(need.unquoted()).or_default().push(need.spelling());
    }
    let stored = "SELECT unnest(needs) FROM croft.catalog WHERE tbl = $1::oid AND name = $2";
    let respelled = |old: &Record| {
        meanings.get(old.text(0)).cloned().unwrap_or_else(|| vec![old.text(0).to_owned()])
    };
    let needs: Vec<String> =
        spi::catalog(stored, &[&table, &check]).iter().flat_map(respelled).collect();
    spi::catalog(
        "UPDATE croft.catalog SET needs = ARRAY(SELECT DISTINCT unnest($3::text[]))
         WHERE tbl = $1::oid AND name = $2",
        &[&table, &check, &needs],
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_words_lose_their_quotes() {
        for (identity, spelling) in [
            (r#""public"."order"."a1""#, "public.order.a1"),
            (r#"public.a."b.c""#, r#"public.a."b.c""#),
            (r#""a""b"."A"."1""#, r#""a""b"."A"."1""#),
            (r#""""a"."a""""#, r#""""a"."a""""#),
        ] {
            let need = Need { kind: "table".to_owned(), identity: identity.to_owned() };
            assert_eq!(need.spelling(), format!("table {spelling}"));
        }
    }
}

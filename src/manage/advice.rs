//! The indexes that a check's writes would use, and that are missing.

use crate::affected::query::Method;
use crate::check::Check;
use crate::check::compiled::Compiled;
use crate::check::search::Site;
use crate::pg::binder::{Binder, Expect};
use crate::pg::expr::Expr;
use crate::pg::index::{Support, support};
use crate::pg::layout::Layout;
use crate::pg::relation::{Kind, Lock, Relation};
use crate::pg::session::with_fixed_syntax;
use crate::pg::{self, Oid, keys, spi};
use crate::rule::{Index, quote_name};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Advice {
    pub statement: String,
    /// No index helps at all, as opposed to one that finds too many rows.
    pub reads_whole_table: bool,
}

/// A table, what it is searched by, and the filter of its rows, as SQL.
type Lookup = (Oid, Vec<(Method, String)>, Option<String>);

/// For a change at each of `sites`, and with `by_form` for what the form itself looks up.
pub fn missing(check: &Check, compiled: &Compiled, sites: &[Site], by_form: bool) -> Vec<Advice> {
    let mut searches: Vec<Lookup> = Vec::new();
    let keys = match check.properties().index {
        Index::Advised if by_form => compiled.keys(),
        Index::AdvisedOnFirst if by_form => &compiled.keys()[..1],
        _ => &[],
    };
    let filter = compiled.filter.as_ref().map(|filter| filter.sql.clone());
    let terms: Vec<_> = keys.iter().map(|key| (Method::Equal, key.sql.clone())).collect();
    searches.extend((!terms.is_empty()).then_some((check.table.id, terms, filter)));
    for site in sites {
        let plan = &compiled.search().parts[site.part].plan;
        for lookup in plan.lookups(site.node) {
            let table = plan.nodes[lookup.node].table().expect("a lookup is in a table");
            let terms =
                lookup.terms.iter().map(|(method, term)| (*method, plan.sql(term, lookup.node)));
            let search =
                (table.relation.into(), terms.collect(), Some(plan.filter_sql(lookup.node)));
            searches.extend((!searches.contains(&search)).then_some(search));
        }
    }
    let advise = |(table, terms, filter): &Lookup| {
        let binder = Binder::new(*table);
        let terms = terms.iter().map(|(method, sql)| (*method, binder.bind(sql, Expect::Value)));
        let filter = filter.as_ref().map(|sql| binder.bind(sql, Expect::Condition));
        advice(&Relation::open(*table, Lock::Read), terms.collect(), filter.as_ref())
    };
    let path = &check.definition.bound.operator_path;
    let mut found: Vec<Advice> = check
        .table
        .run(|| with_fixed_syntax(path, || searches.iter().filter_map(advise).collect()));
    found.sort();
    found.dedup_by(|one, other| one.statement == other.statement);
    found
}

/// Those of the terms that one index can hold.
fn indexable(table: &Relation, mut terms: Vec<(Method, Expr)>) -> Vec<(Method, Expr)> {
    let mut seen = std::collections::BTreeSet::new();
    terms.retain(|(_, term)| {
        let key = term.as_column().map_or_else(|| term.sql(), |number| number.to_string());
        term.is_immutable() && seen.insert(key)
    });
    let has = |terms: &[(Method, Expr)], wanted| terms.iter().any(|(method, _)| *method == wanted);
    if has(&terms, Method::Gin) {
        terms.retain(|(method, _)| *method == Method::Gin);
    } else if has(&terms, Method::Gist) {
        terms.retain(|(method, term)| {
            *method == Method::Gist || (*method == Method::Equal && fits_gist(term))
        });
    } else if has(&terms, Method::Equal) {
        // `a.id < b.id` is there to see each pair once.
        let key = table.primary_key();
        terms.retain(|(method, term)| {
            *method == Method::Equal || term.as_column().is_none_or(|it| key != [it])
        });
    }
    terms
}

/// Whether btree_gist has its type.
fn fits_gist(term: &Expr) -> bool {
    let type_id = keys::base_type(term.type_id());
    let known = "SELECT FROM pg_type WHERE oid = $1::oid
                 AND (typtype = 'e' OR typname IN ('uuid', 'bytea') OR ($2::boolean AND typcategory IN ('N', 'S', 'D', 'T', 'B')))";
    !spi::catalog(known, &[&type_id, &pg::is_built_in(type_id)]).is_empty()
}

fn advice(table: &Relation, terms: Vec<(Method, Expr)>, filter: Option<&Expr>) -> Option<Advice> {
    let can_have_one =
        matches!(table.kind(), Kind::Table | Kind::PartitionedTable | Kind::MaterializedView);
    let wanted = indexable(table, terms.clone());
    let finds_one =
        |equal: &[_]| !equal.is_empty() && support(table, equal, filter) == Support::Unique;
    let equal: Vec<_> = terms
        .iter()
        .filter(|(method, term)| *method == Method::Equal && term.is_immutable())
        .cloned()
        .collect();
    if !can_have_one
        || wanted.is_empty()
        || support(table, &wanted, filter) >= Support::Full
        || finds_one(&equal)
    {
        return None;
    }
    let layout = Layout::of(table);
    let column = |(_, key): &(Method, Expr)| match key
        .expanded()
        .as_column()
        .and_then(|number| layout.column(number))
    {
        Some(column) => quote_name(&column.name),
        None => format!("({})", key.expanded().plain_sql(&table.name())),
    };
    let count = |method| wanted.iter().filter(|(each, _)| *each == method).count();
    let has_btree_gist =
        !spi::catalog("SELECT FROM pg_extension WHERE extname = 'btree_gist'", &[]).is_empty();
    // A btree finds `low <= x AND x <= high` only by reading half of itself.
    let is_interval = count(Method::Ordered) > 1
        && has_btree_gist
        && wanted.iter().all(|(_, term)| fits_gist(term));
    let (first, using) = match count(Method::Gist) {
        _ if count(Method::Gin) > 0 => ("", " USING gin"),
        0 if !is_interval => ("", ""),
        ranges if ranges < wanted.len() && !has_btree_gist => {
            ("CREATE EXTENSION IF NOT EXISTS btree_gist; ", " USING gist")
        }
        _ => ("", " USING gist"),
    };
    let name = [table.schema(), table.name()].map(|name| quote_name(&name)).join(".");
    let columns: Vec<String> = wanted.iter().map(column).collect();
    let usable: Vec<_> = terms.into_iter().filter(|(_, term)| term.is_immutable()).collect();
    Some(Advice {
        statement: format!("{first}CREATE INDEX ON {name}{using} ({});", columns.join(", ")),
        reads_whole_table: support(table, &usable, filter) == Support::None,
    })
}

//! An assertion is a check on one of its tables. Here that table is chosen, and found again.

use super::apply::{Applied, apply};
use super::lifecycle;
use crate::catalog::store;
use crate::catalog::table::require_owner;
use crate::error::{Error, Result, SqlState, shorten};
use crate::pg::binder::relations_named;
use crate::pg::error::attempt;
use crate::pg::{self, Oid, names, session, spi};
use crate::rule::{self, Request};

const FORM: &str = "assertion";

pub fn rule(condition: &str) -> Result<String> {
    let condition = rule::parse_condition(condition.trim(), &[])?;
    // A comment on the last line would swallow the parenthesis.
    let end =
        if condition.lines().last().is_some_and(|line| line.contains("--")) { "\n" } else { "" };
    Ok(format!("{FORM}({condition}{end})"))
}

pub fn default_table(condition: &str) -> Result<Oid> {
    let text = rule::with_blank_comments(condition, pg::binder::has_standard_strings());
    let named = attempt(|| relations_named(&text)).map_err(super::bind::as_refusal)?;
    let is_owned = |table: &&Oid| session::owns(**table);
    named.iter().find(is_owned).copied().ok_or_else(|| match named.is_empty() {
        true => Error::invalid("it names no table"),
        false => Error::new(SqlState::NO_PRIVILEGE, "it names no table that you own")
            .hint("Give it one of yours to be stored on, with tbl."),
    })
}

pub fn add(table: Oid, request: Request) -> Applied {
    let applied = apply(table, &[request], false, false).remove(0);
    for other in visible(&applied.name).into_iter().flatten().filter(|other| *other != table) {
        let (name, other) = (&applied.name, names::relation(other).unwrap_or_default());
        Error::new(
            SqlState::SUCCESS,
            format!("another assertion \"{name}\" is on {other}, and stays"),
        )
        .hint("If this one replaces it, drop it with croft.drop_assertion and tbl.")
        .notice();
    }
    applied
}

/// The tables that have an assertion of this name, for each schema of the search path.
fn visible(name: &str) -> Vec<Vec<Oid>> {
    let in_schema = |schema: &String| {
        store::oids(spi::catalog(
            "SELECT tbl FROM croft.catalog JOIN pg_class c ON c.oid = tbl JOIN pg_namespace n ON n.oid = relnamespace
             WHERE name = $1 AND nspname = $2 AND definition #> '{bound, rule}' ? 'assertion' ORDER BY relname",
            &[&name, schema],
        ))
    };
    session::search_path().iter().map(in_schema).collect()
}

pub fn drop(name: &str, if_exists: bool, table: Option<Oid>) {
    let tables = match table {
        Some(table) => {
            require_owner(table);
            let is_assertion = "SELECT tbl FROM croft.catalog
                                WHERE tbl = $1::oid AND name = $2 AND definition #> '{bound, rule}' ? 'assertion'";
            store::oids(spi::catalog(is_assertion, &[&table, &name]))
        }
        None => visible(name).into_iter().find(|tables| !tables.is_empty()).unwrap_or_default(),
    };
    let missing = format!("assertion \"{}\" does not exist", shorten(name));
    match tables[..] {
        [table] => lifecycle::drop_check(table, name, if_exists),
        [] if if_exists => Error::new(SqlState::SUCCESS, format!("{missing}, skipping")).notice(),
        [] => Error::new(SqlState::UNDEFINED_OBJECT, missing).raise(),
        _ => {
            let tables: Vec<String> = tables.into_iter().filter_map(names::relation).collect();
            Error::new(
                SqlState::AMBIGUOUS,
                format!("several assertions are named \"{name}\": on {}", tables.join(", ")),
            )
            .hint("Say which with tbl.")
            .raise()
        }
    }
}

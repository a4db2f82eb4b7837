//! Changing some of a check's options, and keeping the others.

use super::apply::{install, refuse_load};
use super::bind;
use super::editor::Editor;
use super::lifecycle::{edit, named};
use crate::catalog::definition::{Bound, Definition};
use crate::catalog::store;
use crate::error::{Error, Result, SqlState};
use crate::pg::Oid;
use crate::pg::error::OrRaise;
use crate::pg::session::{search_path, with_literal_style};
use crate::rule::Request;

/// `change` is given the check as it is, and answers what it is to be and whether to judge the table
/// as a load. Gives the check's name.
pub fn alter(table: Oid, name: &str, change: impl FnOnce(Request) -> (Request, bool)) -> String {
    let mut editor = edit(table);
    let old = named(&editor, name).definition;
    let mut request = Request { key: false, ..old.request() };
    request.options.for_role = store::role_name(table, &old);
    let (mut request, as_load) = change(request);
    refuse_load(&editor, &request, as_load);
    request.is_form = old.bound.is_form() && request.rule.trim() == old.rule;
    let mut new = redefine(&editor, &old, &request).or_raise();
    new.disabled = old.disabled;
    new.validated &= !old.disabled;
    if new.name != old.name {
        if editor.installed.named(&new.name).is_some() {
            let (name, table) = (&new.name, &editor.table.name);
            let message = format!("check \"{name}\" of table \"{table}\" already exists");
            Error::new(SqlState::DUPLICATE_OBJECT, message).raise();
        }
        editor.freeze();
        editor.rename(&old.name, &new.name);
    }
    install(editor, vec![new], false, as_load).remove(0).name
}

/// A rule or a filter that is not changed keeps its meaning, whatever this session's settings.
fn redefine(editor: &Editor, old: &Definition, request: &Request) -> Result<Definition> {
    let keeps_rule = request.rule.trim() == old.rule;
    let keeps_filter = request.filter.as_deref().map(str::trim) == old.filter.as_deref();
    let as_first_read = || {
        with_literal_style(old.written_under.as_ref(), || {
            bind::define(&editor.table, request, &old.bound.text_path())
        })
    };
    if keeps_rule && keeps_filter {
        let new = as_first_read()?;
        let bound = Bound { events: new.bound.events.clone(), ..old.bound.clone() };
        return Ok(Definition { bound, written_under: old.written_under.clone(), ..new });
    }
    let is_faithful = |new: &Definition| {
        (!keeps_rule || new.bound.rule == old.bound.rule)
            && (!keeps_filter || new.bound.filter == old.bound.filter)
    };
    let anew = bind::define(&editor.table, request, &search_path());
    if anew.as_ref().is_ok_and(is_faithful) {
        return anew;
    }
    as_first_read().ok().filter(is_faithful).ok_or_else(|| {
        anew.err().unwrap_or_else(|| {
            Error::invalid("the part that is not changed would now mean something else")
                .hint("Add the check again with croft.add_check.")
                .about(&editor.table.name, &request.rule)
        })
    })
}

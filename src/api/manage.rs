//! Adding, dropping, validating, disabling and enabling checks.

use super::table;
use crate::error::{Error, Result, SqlState};
use crate::manage::apply::{Applied, apply};
use crate::manage::diff::Action;
use crate::manage::lifecycle;
use crate::manage::status::status;
use crate::pg::call::{Call, Reply, Required};
use crate::pg::error::OrRaise;
use crate::pg::{Oid, names};
use crate::rule::{Options, Request};

pub fn add_check(call: &Call) -> Reply {
    let (table, rule) = (table(call), call.text(1).required("rule"));
    let options = options(call)
        .map_err(|error| error.about(&names::relation(table).unwrap_or_default(), &rule));
    let request = Request {
        name: call.text(3),
        filter: call.text(4),
        not_valid: call.boolean(6).required("not_valid"),
        options: options.or_raise(),
        ..Request::new(rule)
    };
    let applied = apply(table, &[request], false, call.boolean(9).required("as_load")).remove(0);
    announce(table, &applied);
    Reply::Value(applied.name)
}

/// Tells of what was done to a check that was there before.
fn announce(table: Oid, applied: &Applied) {
    let fate = match applied.action {
        Action::Changed => "was changed",
        Action::Dropped => "was dropped with the earlier key",
        Action::Added | Action::Kept => return,
    };
    let table = names::relation(table).unwrap_or_default();
    Error::new(SqlState::SUCCESS, format!("check \"{}\" on {table} {fate}", applied.name)).notice();
}

fn options(call: &Call) -> Result<Options> {
    let role = |id| names::role(id).ok_or_else(|| Error::invalid("for_role names no role"));
    Ok(Options {
        on_failure: call.text(2).required("on_failure").parse()?,
        deferred: call.boolean(5),
        message: call.text(7),
        guard: call.boolean(8).required("guard"),
        tolerance: call.integer(10),
        tolerance_rate: call.text(11).map(|rate| rate.parse()).transpose()?,
        min_batch: call.integer(12),
        for_role: call.oid(13).map(role).transpose()?,
    })
}

pub fn set_key(call: &Call) -> Reply {
    let (table, not_valid) = (table(call), call.boolean(2).required("not_valid"));
    let columns = call
        .text_array(1)
        .required("columns")
        .into_iter()
        .map(|column| column.required("a key column"));
    let columns: Vec<String> = columns.collect();
    let requests = Request::for_key(&columns)
        .map_err(|error| error.about(&names::relation(table).unwrap_or_default(), "key"));
    let requests = requests.or_raise().map(|request| Request { not_valid, ..request });
    apply(table, &requests, false, false).iter().for_each(|applied| announce(table, applied));
    Reply::Void
}

pub fn drop_check(call: &Call) -> Reply {
    lifecycle::drop_check(
        table(call),
        &call.text(1).required("name"),
        call.boolean(2).required("if_exists"),
    );
    Reply::Void
}

pub fn validate_check(call: &Call) -> Reply {
    lifecycle::validate(table(call), &call.text(1).required("name"));
    Reply::Void
}

pub fn disable_check(call: &Call) -> Reply {
    lifecycle::disable(table(call), call.text(1).as_deref());
    Reply::Void
}

pub fn enable_check(call: &Call) -> Reply {
    lifecycle::enable(table(call), call.text(1).as_deref(), call.boolean(2).required("not_valid"));
    Reply::Void
}

pub fn check_status(call: &Call) -> Reply {
    let trouble = status(table(call), &call.text(1).required("name"));
    let enforced = trouble.as_ref().is_none_or(|trouble| trouble.enforced);
    Reply::Table(vec![vec![Some(enforced.to_string()), trouble.map(|trouble| trouble.problem)]])
}

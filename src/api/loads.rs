//! Commit-time checks, chunked loads and replays.

use super::table;
use crate::catalog::table::{open_owned, require_checkable};
use crate::engine::{commit, existing, replaying};
use crate::manage::replay;
use crate::pg::call::{Call, Reply};
use crate::pg::relation::Lock;
use crate::pg::settings::{open_loads, set_open_loads};

pub fn check_now(_: &Call) -> Reply {
    commit::check_now();
    Reply::Void
}

pub fn begin_load(call: &Call) -> Reply {
    let relation = open_owned(table(call), Lock::Read);
    require_checkable(&relation);
    let mut loads = open_loads();
    if !loads.contains(&relation.id()) {
        loads.push(relation.id());
        set_open_loads(&loads);
    }
    Reply::Void
}

pub fn end_load(call: &Call) -> Reply {
    let table = open_owned(table(call), Lock::Read).id();
    let mut loads = open_loads();
    loads.retain(|open| *open != table);
    set_open_loads(&loads);
    existing::end_load(table);
    Reply::Void
}

pub fn replay(call: &Call) -> Reply {
    let (replayed, remaining) = replay::replay(table(call), call.text(1).as_deref());
    Reply::Table(vec![vec![Some(replayed.to_string()), Some(remaining.to_string())]])
}

pub fn replaying(call: &Call) -> Reply {
    replaying::passing(call.statement(), call.integer(0))
        .map_or(Reply::Null, |id| Reply::Value(id.to_string()))
}

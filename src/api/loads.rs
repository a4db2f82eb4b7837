//! Commit-time checks, chunked loads and replays.

use crate::catalog::table::{open_owned, require_checkable};
use crate::engine::{commit, existing, replaying};
use crate::manage::{replay, shards};
use crate::pg::call::{Call, Reply};
use crate::pg::relation::Lock;
use crate::pg::{Oid, export};
use crate::settings::{open_loads, set_open_loads};

export!(
    #[function(croft_check_now)]
    fn check_now() -> Reply {
        commit::check_now();
        shards::check_now();
        Reply::Void
    }
);

export!(
    #[function(croft_begin_load)]
    fn begin_load(tbl: Oid) -> Reply {
        let relation = open_owned(tbl, Lock::Read);
        require_checkable(&relation);
        shards::refuse_if_sharded(tbl, "croft.begin_load");
        let mut loads = open_loads();
        if !loads.contains(&relation.id()) {
            loads.push(relation.id());
            set_open_loads(&loads);
        }
        Reply::Void
    }
);

export!(
    #[function(croft_end_load)]
    fn end_load(tbl: Oid) -> Reply {
        let table = open_owned(tbl, Lock::Read).id();
        let mut loads = open_loads();
        loads.retain(|open| *open != table);
        set_open_loads(&loads);
        existing::end_load(table);
        Reply::Void
    }
);

export!(
    #[function(croft_replay)]
    fn replay(tbl: Oid, filter: Option<String>, #[absent(false)] upsert: bool) -> Reply {
        let (replayed, remaining) = replay::replay(tbl, filter.as_deref(), upsert);
        Reply::Table(vec![vec![Some(replayed.to_string()), Some(remaining.to_string())]])
    }
);

export!(
    #[function(croft_replaying)]
    fn replaying(call: &Call, croft_id: Option<i64>) -> Reply {
        replaying::passing(call.statement(), croft_id)
            .map_or(Reply::Null, |id| Reply::Value(id.to_string()))
    }
);

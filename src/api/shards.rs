//! The functions through which a coordinator reaches its shards.

use crate::citus;
use crate::manage::shards;
use crate::pg::call::{Call, Reply};
use crate::pg::{Oid, export};

export!(
    /// The planner has put a shard's OID in place of every call that has one.
    #[function(croft_this_shard)]
    fn this_shard() -> Reply {
        Reply::Null
    }
);

export!(table_constant croft_this_shard_support => is_no_shell);

/// The coordinator plans the query too, and must pass the call on as it is.
fn is_no_shell(table: Oid) -> bool {
    !citus::has_shards(table)
}

export!(
    #[function(croft_visit_shard)]
    fn visit_shard(shard: Oid, errand: String) -> Reply {
        shards::run_errand(shard, &errand).map_or(Reply::Null, Reply::Value)
    }
);

export!(
    #[function(croft_is_first_row)]
    fn is_first_row(call: &Call) -> Reply {
        if call.is_first() { Reply::Value(true.to_string()) } else { Reply::Null }
    }
);

export!(
    #[function(croft_workers_failures)]
    fn workers_failures() -> Reply {
        Reply::Table(citus::workers_failures())
    }
);

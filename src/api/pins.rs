//! Pinning and unpinning.

use crate::catalog::pins::{checks_of, read_checks};
use crate::inspect;
use crate::manage::pins;
use crate::pg::arguments::Jsonb;
use crate::pg::call::Reply;
use crate::pg::error::{OrRaise, attempt};
use crate::pg::{Oid, export, require_room};
use crate::spec::{self, Spec};

export!(
    #[function(croft_pin)]
    fn pin(tbl: Oid) -> Reply {
        pins::pin(tbl);
        Reply::Void
    }
);

export!(
    #[function(croft_unpin)]
    fn unpin(name: String) -> Reply {
        pins::unpin(&name);
        Reply::Void
    }
);

export!(
    /// One pin that cannot be read must not hide the others.
    #[function(croft_pin_spec)]
    fn pin_spec(tbl: Option<Oid>, checks: Jsonb) -> Reply {
        require_room(spec::memory_for(&checks.0));
        let spec = attempt(|| {
            let checks = tbl.map_or_else(|| read_checks(&checks.0), checks_of).or_raise();
            Spec::write(&checks.iter().map(inspect::as_exported).collect::<Vec<_>>(), true)
        });
        Reply::Value(spec.unwrap_or_else(|_| "null".to_owned()))
    }
);

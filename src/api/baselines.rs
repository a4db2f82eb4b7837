//! Resetting, dumping and restoring the baselines of `drift`.

use crate::catalog::baselines;
use crate::catalog::definition::QualifiedName;
use crate::error::{Error, SqlState};
use crate::manage::lifecycle;
use crate::pg::call::Reply;
use crate::pg::{Oid, export, transaction};

export!(
    #[function(croft_reset_baseline)]
    fn reset_baseline(tbl: Oid, name: Option<String>) -> Reply {
        transaction::require_writable(c"croft.reset_baseline()");
        lifecycle::reset_baseline(tbl, name.as_deref());
        Reply::Void
    }
);

export!(
    #[function(croft_dump_baselines)]
    fn dump_baselines() -> Reply {
        Reply::Table(baselines::dump())
    }
);

export!(
    #[function(croft_restore_baseline)]
    fn restore_baseline(
        schema_name: Option<String>,
        table_name: Option<String>,
        check_name: Option<String>,
        levels: Option<String>,
        pin_owner: Option<String>,
    ) -> Reply {
        let (Some(schema), Some(name), Some(check), Some(levels)) =
            (schema_name, table_name, check_name, levels)
        else {
            Error::new(SqlState::NO_PRIVILEGE, "only a dump's rows can be restored as baselines")
                .raise()
        };
        transaction::require_writable(c"croft.restore_baseline()");
        baselines::restore(&QualifiedName { schema, name }, pin_owner.as_deref(), &check, &levels);
        Reply::Void
    }
);

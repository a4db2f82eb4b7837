//! Adding, dropping, validating, disabling and enabling checks.

use crate::error::{Error, Result, SqlState};
use crate::manage::apply::{Applied, apply};
use crate::manage::diff::Action;
use crate::manage::status::status;
use crate::manage::{assertions, lifecycle};
use crate::pg::arguments::Numeric;
use crate::pg::call::{Reply, Required};
use crate::pg::error::OrRaise;
use crate::pg::{Oid, export, names};
use crate::rule::{Options, Request};

export!(
    #[function(croft_add_check)]
    fn add_check(
        tbl: Oid,
        rule: String,
        on_failure: String,
        name: Option<String>,
        filter: Option<String>,
        deferred: Option<bool>,
        not_valid: bool,
        message: Option<String>,
        guard: bool,
        as_load: bool,
        tolerance: Option<i64>,
        tolerance_rate: Option<Numeric>,
        min_batch: Option<i64>,
        for_role: Option<Oid>,
        #[absent(false)] allow_existing: bool,
        #[absent(None)] events: Option<String>,
        #[absent(false)] quarantine_updates: bool,
    ) -> Reply {
        let role = |id| names::role(id).ok_or_else(|| Error::invalid("for_role names no role"));
        let options = || -> Result<Options> {
            Ok(Options {
                on_failure: on_failure.parse()?,
                deferred,
                message,
                guard,
                tolerance,
                tolerance_rate: tolerance_rate.map(|rate| rate.0.parse()).transpose()?,
                min_batch,
                for_role: for_role.map(role).transpose()?,
                allow_existing,
                events,
                quarantine_updates,
            })
        };
        let options = options()
            .map_err(|error| error.about(&names::relation(tbl).unwrap_or_default(), &rule))
            .or_raise();
        let request = Request { name, filter, not_valid, options, ..Request::new(rule) };
        let applied = apply(tbl, &[request], false, as_load).remove(0);
        announce(tbl, &applied);
        Reply::Value(applied.name)
    }
);

export!(
    #[function(croft_add_assertion)]
    fn add_assertion(
        name: String,
        condition: String,
        on_failure: String,
        deferred: Option<bool>,
        not_valid: bool,
        message: Option<String>,
        tbl: Option<Oid>,
    ) -> Reply {
        let refuse = |error: Error| error.about(&name, &condition);
        let options = Options {
            on_failure: on_failure.parse().map_err(refuse).or_raise(),
            deferred,
            message,
            ..Options::default()
        };
        let rule = assertions::rule(&condition).map_err(refuse).or_raise();
        let table =
            tbl.unwrap_or_else(|| assertions::default_table(&condition).map_err(refuse).or_raise());
        let request = Request {
            name: Some(name.clone()),
            not_valid,
            options,
            is_form: true,
            ..Request::new(rule)
        };
        let applied = assertions::add(table, request);
        announce(table, &applied);
        Reply::Value(applied.name)
    }
);

export!(
    #[function(croft_drop_assertion)]
    fn drop_assertion(name: String, if_exists: bool, tbl: Option<Oid>) -> Reply {
        assertions::drop(&name, if_exists, tbl);
        Reply::Void
    }
);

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

export!(
    #[function(croft_set_key)]
    fn set_key(tbl: Oid, columns: Vec<Option<String>>, not_valid: bool) -> Reply {
        let columns = columns.into_iter().map(|column| column.required("a key column"));
        let columns: Vec<String> = columns.collect();
        let requests = Request::for_key(&columns)
            .map_err(|error| error.about(&names::relation(tbl).unwrap_or_default(), "key"));
        let requests = requests.or_raise().map(|request| Request { not_valid, ..request });
        apply(tbl, &requests, false, false).iter().for_each(|applied| announce(tbl, applied));
        Reply::Void
    }
);

export!(
    #[function(croft_drop_check)]
    fn drop_check(tbl: Oid, name: String, if_exists: bool) -> Reply {
        lifecycle::drop_check(tbl, &name, if_exists);
        Reply::Void
    }
);

export!(
    #[function(croft_validate_check)]
    fn validate_check(tbl: Oid, name: String) -> Reply {
        lifecycle::validate(tbl, &name);
        Reply::Void
    }
);

export!(
    #[function(croft_disable_check)]
    fn disable_check(tbl: Oid, name: Option<String>) -> Reply {
        lifecycle::disable(tbl, name.as_deref());
        Reply::Void
    }
);

export!(
    #[function(croft_enable_check)]
    fn enable_check(tbl: Oid, name: Option<String>, not_valid: bool) -> Reply {
        lifecycle::enable(tbl, name.as_deref(), not_valid);
        Reply::Void
    }
);

export!(
    #[function(croft_check_status)]
    fn check_status(tbl: Oid, name: String) -> Reply {
        let trouble = status(tbl, &name);
        let enforced = trouble.as_ref().is_none_or(|trouble| trouble.enforced);
        Reply::Table(vec![vec![Some(enforced.to_string()), trouble.map(|trouble| trouble.problem)]])
    }
);

export!(
    /// Called by upgrade scripts, and declared nowhere else.
    #[function(croft_upgrade_definitions)]
    fn upgrade_definitions() -> Reply {
        lifecycle::upgrade_definitions();
        Reply::Void
    }
);

//! Dropping the changes to a group whose counts and sums, all told, move the harmless way.

use std::collections::BTreeSet;

use super::removed_and_added;
use crate::affected::query::{Aggregation, Function};
use crate::affected::{ALIAS, Plan};
use crate::check::delta::Change;
use crate::check::queries::PlanKey;
use crate::check::search::{Search, Site};
use crate::check::{Check, sql};
use crate::pg::error::attempt;
use crate::pg::query::{Snapshot, input_name};
use crate::pg::store::Rows;

static HARMED_GROUPS: PlanKey = PlanKey::new();

/// `counted`, less the changes that make nothing worse.
pub fn without_harmless(check: &Check, search: &Search, counted: &[Change]) -> Vec<Change> {
    let site_of = |change: &Change| match change {
        Change::Counted { site, .. } => Some(*site),
        _ => None,
    };
    let mut kept = Vec::new();
    for site in counted.iter().filter_map(site_of).collect::<BTreeSet<Site>>() {
        let both = removed_and_added(check, site, counted);
        let netted = || attempt(|| of_harmed_groups(check, search, site, &both)).ok().flatten();
        // Changes of one kind cannot make up for each other, unless they have a sign.
        let has_signs =
            search.parts[site.part].plan.nodes[site.node].exempt.iter().any(Option::is_some);
        let may_cancel = both.iter().all(|rows| !rows.is_empty())
            || (has_signs && both.iter().any(|rows| rows.len() > 1));
        let harmed = may_cancel.then(netted).flatten().unwrap_or_else(|| both.clone());
        let harmed = harmed.into_iter().zip([false, true]).filter(|(rows, _)| !rows.is_empty());
        kept.extend(harmed.map(|(rows, adds)| Change::Counted { site, adds, rows }));
    }
    kept
}

/// `None` unless the rule reads only counts and sums at `site`.
fn of_harmed_groups(
    check: &Check,
    search: &Search,
    site: Site,
    [removed, added]: &[Rows; 2],
) -> Option<[Rows; 2]> {
    let (plan, store) = (&search.parts[site.part].plan, search.store(site));
    let aggregation = plan.nodes[site.node].table()?.aggregation.as_ref()?;
    let (shares, watch) = (shares(plan, site, aggregation)?, search.watch(check, site, false));
    let query = |adds: bool| {
        let changed = [false, true].map(|adds| {
            let harms =
                if watch.minds(adds) { plan.harmful_sql(site.node, adds) } else { "false".into() };
            format!(
                "SELECT *, {} AS croft_sign, {harms} AS croft_harms FROM {} {ALIAS} WHERE {}",
                if adds { 1 } else { -1 },
                input_name(usize::from(adds)),
                sql::all(aggregation.filter.iter().cloned()),
            )
        });
        // A direction is harmless if a change that is harmless by itself goes that way.
        let is_harmless = |share: &String| {
            let share = format!("(croft_sign * {share})");
            let witness =
                |test| format!("bool_or(NOT croft_harms AND {share} {test} 0) OVER croft_group");
            format!(
                "CASE sign(sum({share}) OVER croft_group) WHEN 0 THEN true WHEN 1 THEN {} WHEN -1 THEN {} END",
                witness(">"),
                witness("<")
            )
        };
        let keys = aggregation.keys.iter().map(|key| format!("({}){}", key.sql, key.collate));
        format!(
            "SELECT {} FROM (SELECT *, {} AS croft_is_harmless FROM ({}) {ALIAS}
                             WINDOW croft_group AS (PARTITION BY {})) {ALIAS}
             WHERE croft_is_harmless IS NOT TRUE AND croft_sign {} 0",
            plan.select_list(site.node, &store.columns),
            sql::all(shares.iter().map(is_harmless)),
            changed.join(" UNION ALL "),
            keys.chain(["1".to_owned()]).collect::<Vec<_>>().join(", "),
            if adds { ">" } else { "<" },
        )
    };
    Some([false, true].map(|adds| {
        let variant = (site.part as u64) << 32 | (site.node as u64) << 1 | u64::from(adds);
        let (purpose, harmed) = (HARMED_GROUPS.variant(variant), Rows::new(&store.layout));
        check.query(purpose, || query(adds), &[removed, added], Snapshot::Latest, &mut |row| {
            harmed.push(row);
            true
        });
        harmed
    }))
}

/// Over a row: what it adds to each number that the rule depends on.
fn shares(plan: &Plan, site: Site, aggregation: &Aggregation) -> Option<Vec<String>> {
    // Where rows may come and go by their sign alone, it does not matter whether there are any.
    let minds_presence = plan.nodes[site.node].exempt.iter().any(Option::is_none);
    let mut shares = Vec::from_iter(minds_presence.then(|| "1::numeric".to_owned()));
    for measure in &aggregation.measures {
        let argument = measure.argument.as_deref().unwrap_or("true");
        let counts = sql::all(measure.filter.iter().cloned().chain([sql::is_not_null(argument)]));
        let share = |value| format!("CASE WHEN {counts} THEN ({value})::numeric ELSE 0 END");
        match measure.function {
            Function::Count => shares.push(share("1")),
            Function::Sum => {
                shares.push(share(argument));
                shares.extend(minds_presence.then(|| share("1")));
            }
            _ => return None,
        }
    }
    Some(shares)
}

//! Comparing a group that fails with what it was before the changes.
//!
//! That is its rows as they are now, less those added and with those removed. So another writer's
//! rows are on both sides, and only this writer's changes are held against it.

use super::{joined, removed_and_added};
use crate::catalog::table::{Table, column_sql};
use crate::check::compiled::Compiled;
use crate::check::delta::Change;
use crate::check::queries::PlanKey;
use crate::check::sample::Sampler;
use crate::check::search::Site;
use crate::check::{Check, sql};
use crate::pg::binder::ROW;
use crate::pg::conjuncts::Wanted;
use crate::pg::error::attempt;
use crate::pg::expr::Expr;
use crate::pg::query::{Snapshot, input_name};
use crate::pg::store::Rows;
use crate::report::Verdict;

static NULL_PATTERNS: PlanKey = PlanKey::new();
static WORSE_GROUPS: PlanKey = PlanKey::new();

/// One of the conditions that an aggregate condition joins with AND.
pub struct Conjunct {
    sql: String,
    columns: Vec<i16>,
    /// For a bound on counts and sums: its left side less its right.
    gap: Option<(String, Wanted)>,
}

impl Conjunct {
    /// Call it under the rule's fixed syntax.
    pub fn all_of(table: &Table, condition: &Expr) -> Vec<Self> {
        let conjunct = |expression: &Expr| Self {
            sql: expression.sql(),
            columns: table.spell_out(&expression.contents().columns),
            gap: expression.as_comparison_of_sums().map(|comparison| {
                let number = |side: &Expr| match comparison.of_intervals {
                    true => format!("EXTRACT(epoch FROM ({}))", side.sql()),
                    false => format!("({})::numeric", side.sql()),
                };
                (comparison.sides.each_ref().map(number).join(" - "), comparison.wanted)
            }),
        };
        condition.conjuncts().iter().map(conjunct).collect()
    }

    /// Over a group's three states. The columns of the conjunct at `place` have that number.
    fn is_no_worse(&self, place: usize) -> String {
        let holds = |state| format!("bool_and(holds{place}) FILTER (WHERE state = '{state}')");
        let [now, before] = ["now", "before"]
            .map(|state| format!("max(gap{place}) FILTER (WHERE state = '{state}')"));
        let is_no_further = match self.gap {
            Some((_, Wanted::Less)) => format!("{now} <= {before}"),
            Some((_, Wanted::Greater)) => format!("{now} >= {before}"),
            Some((_, Wanted::Equal)) => {
                format!("{before} <> 'NaN' AND {now} BETWEEN SYMMETRIC 0 AND {before}")
            }
            None => "false".to_owned(),
        };
        format!(
            "{} IS NOT FALSE OR {} OR (NOT {} AND {is_no_further})",
            holds("now"),
            holds("unchanged"),
            holds("before")
        )
    }
}

/// Of a failing `verdict`, what is new or worse. `counted` are all the changes to the check's own
/// rows, and `harmful` those of them that were judged.
pub fn what_is_worse(
    check: &Check,
    verdict: Verdict,
    counted: &[Change],
    harmful: &[Change],
) -> Verdict {
    let Some(compiled) = check.compiled().ok().filter(|it| !it.conjuncts.is_empty()) else {
        return verdict;
    };
    let Some(site) = compiled.search().own_site() else { return verdict };
    let judged = harmful.iter().filter_map(|change| match change {
        Change::Own(rows) | Change::At(_, rows) => Some(rows),
        _ => None,
    });
    let [removed, added] = removed_and_added(check, site, counted);
    let judged = match Change::any_whole(harmful) {
        true => joined(check, site, vec![&removed, &added]),
        false => joined(check, site, judged.collect()),
    };
    let (mut failing, mut sampler) = (0, Sampler::of_groups(true));
    let compared = attempt(|| {
        for nulls in null_patterns(check, compiled, &judged) {
            let (purpose, inputs) =
                (WORSE_GROUPS.variant(nulls.into()), [&judged, &removed, &added]);
            let query = || worse_groups_sql(check, compiled, site, nulls);
            check.query(purpose, query, &inputs, Snapshot::Latest, &mut |group| {
                failing += 1;
                if !compiled.keys().is_empty() {
                    sampler.add(check, group);
                }
                true
            });
        }
    });
    // The rule may raise on the rows as they were.
    if compared.is_err() || (failing > 0 && compiled.keys().is_empty()) {
        return verdict;
    }
    Verdict { failing, ..verdict }.with_sample(sampler.finish())
}

/// Which keys are NULL in the rows' groups, as [`sql::shares_keys`] takes it.
fn null_patterns(check: &Check, compiled: &Compiled, rows: &Rows) -> Vec<u32> {
    if compiled.keys().is_empty() {
        return vec![0];
    }
    let query = || {
        let bits = compiled.keys().iter().enumerate().map(|(place, key)| {
            format!("({})::int4 * {}::int8", sql::is_null(&key.sql), 1_u64 << place)
        });
        let from = sql::from(compiled, &input_name(0), None);
        format!("SELECT DISTINCT {} {from}", bits.collect::<Vec<_>>().join(" + "))
    };
    let mut patterns = Vec::new();
    check.query(NULL_PATTERNS.variant(0), query, &[rows], Snapshot::Latest, &mut |row| {
        patterns.push(row.count(0) as u32);
        true
    });
    patterns
}

/// The inputs are rows of the groups to judge, the rows removed, and the rows added.
///
/// ```sql
/// WITH croft_rows AS (the groups' rows, those removed and those added, each with a sign)
/// SELECT keys FROM (each group now UNION ALL before UNION ALL whether it is unchanged)
/// GROUP BY keys HAVING a conjunct is worse
/// ```
fn worse_groups_sql(check: &Check, compiled: &Compiled, site: Site, nulls: u32) -> String {
    let columns = |numbers: &[i16]| -> Vec<String> {
        let columns = numbers.iter().filter_map(|number| check.table.layout.column(*number));
        columns.map(|column| column_sql(ROW, column)).collect()
    };
    // Rows are matched by their bytes, since a type may have no equality, or too lax a one.
    let alike = |numbers: &[i16]| {
        format!(
            "(ORDER BY ROW({}) USING OPERATOR(pg_catalog.*<) RANGE CURRENT ROW)",
            columns(numbers).join(", ")
        )
    };
    let (read, keys) = (&compiled.search().store(site).read, compiled.keys());
    let narrowing = sql::shares_keys(compiled, nulls);
    let sources =
        [(check.table.sql.clone(), 1, false), (input_name(1), 1, true), (input_name(2), -1, true)];
    let rows = sources.map(|(source, sign, is_change)| {
        let marks = format!("{sign} AS croft_sign, {is_change} AS croft_is_change");
        let list = [columns(read), vec![marks]].concat().join(", ");
        format!("SELECT {list} {}", sql::from(compiled, &source, Some(&narrowing)))
    });
    let each = |item: &dyn Fn(usize, &Conjunct) -> String| {
        let items = compiled.conjuncts.iter().enumerate().map(|(place, it)| item(place, it));
        items.collect::<Vec<_>>().join(", ")
    };
    let values = each(&|place, Conjunct { sql, gap, .. }| {
        let gap = gap.as_ref().map_or("NULL::numeric", |(gap, _)| gap);
        format!("({sql}) AS holds{place}, {gap} AS gap{place}")
    });
    let nets = each(&|place, conjunct| {
        let window = alike(&[&compiled.key_columns[..], &conjunct.columns].concat());
        format!("sum(croft_sign) OVER {window} AS croft_net{place}")
    });
    let unchanged = each(&|place, _| format!("bool_and(croft_net{place} = 0), NULL"));
    let names: Vec<String> = (0..keys.len()).map(|place| format!("k{place}")).collect();
    let (key_list, by_keys, by_names) = match keys.is_empty() {
        true => (String::new(), "()".to_owned(), "()".to_owned()),
        false => {
            let list = sql::numbered(keys.iter().map(|key| &key.sql), "k");
            (list + ",", sql::list(keys), names.join(", "))
        }
    };
    let state = |name: &str, values: &str, rows: &str| {
        format!(
            "SELECT {key_list} '{name}' AS state, {values} FROM ({rows}) {ROW} GROUP BY {by_keys}"
        )
    };
    let before = format!(
        "SELECT * FROM (SELECT *, row_number() OVER croft_alike - rank() OVER croft_alike
                                  < sum(croft_sign) OVER croft_alike AS croft_was_there
                        FROM croft_rows {ROW} WINDOW croft_alike AS {}) {ROW}
         WHERE croft_was_there",
        alike(read)
    );
    let changes = format!("SELECT *, {nets} FROM croft_rows {ROW} WHERE croft_is_change");
    let states = [
        state("now", &values, "SELECT * FROM croft_rows WHERE NOT croft_is_change"),
        state("before", &values, &before),
        state("unchanged", &unchanged, &changes),
    ];
    let no_worse = compiled.conjuncts.iter().enumerate().map(|(place, it)| it.is_no_worse(place));
    format!(
        "WITH croft_rows AS MATERIALIZED ({})
         SELECT {} FROM ({}) states GROUP BY {by_names} HAVING ({}) IS NOT TRUE",
        rows.join(" UNION ALL "),
        [&names[..], &["false AS holds".to_owned()]].concat().join(", "),
        states.join(" UNION ALL "),
        sql::all(no_worse),
    )
}

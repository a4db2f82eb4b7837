//! `acyclic(id, parent_id)`: following `parent_id` to `id` never returns to a row.
//!
//! Only a new edge can close a cycle. Its writer claims its `id` for writing, and every id above it
//! for reading. Of two new edges on one cycle, each is above the other, so their writers conflict.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::shared::cycles::Graph;
use crate::catalog::table::Table;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::{Claim, Locker};
use crate::check::queries::{PlanKey, Purpose};
use crate::check::{Check, sample, sql};
use crate::error::{Result, SqlState};
use crate::pg::binder::ROW;
use crate::pg::keys::Hasher;
use crate::pg::lock::Mode;
use crate::pg::query::{Inputs, Snapshot, input_name};
use crate::pg::search::Violations;
use crate::pg::store::Rows;
use crate::pg::{self, keys};
use crate::report::{Cell, Finding, Sample, Scope, Verdict};
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};
use crate::settings;

/// For more, every key is locked.
const MANY_ROWS: u64 = 128;
/// A longer cycle is shown by its start.
const SHOWN_NODES: usize = 12;
/// Generous for the graph and its components.
const BYTES_PER_EDGE: usize = 160;

static ANCESTORS: PlanKey = PlanKey::new();

pub struct Acyclic;

impl Form for Acyclic {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "acyclic",
            stem: "acyclic",
            example: "id, parent_id",
            named_arguments: &[],
            yields_to_function: true,
            subject: Subject::Group,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::DeferredByDefault,
            quarantine: Quarantine::Nothing,
            filter: Filter::Immutable,
            index: Index::AdvisedOnFirst,
            sharding: Sharding::Whole,
            cost: Cost {
                reads: "joined rows: those above the rows written",
                waits_for: "writers of the rows above or below",
            },
            judges_deletes: false,
            reads_old_rows: true,
        }
    }

    fn on_changes(&self) -> Option<&dyn ChangeForm> {
        None
    }

    fn take_constants(&self, _: &mut Call) -> Result<Vec<Constant>> {
        Ok(Vec::new())
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms == 2).then(|| vec![Role::Key; 2])
    }

    fn vet_options(&self, _: &Rule<String>, _: &Options) -> Result<()> {
        Ok(())
    }

    fn row_condition(&self, _: &[Term]) -> Option<String> {
        None
    }

    fn violations(&self, _: &Table, _: &Rule<String>, _: &Compiled) -> Option<Violations> {
        None
    }

    fn concern(&self, write: &Summary, check: &Facts) -> Concern {
        match check.held_before {
            true => Concern::NewKeys,
            false => Concern::NewRows,
        }
        .when(write.has_new_rows)
    }

    fn lock(
        &self,
        check: &Check,
        compiled: &Compiled,
        changes: &[Change],
        locker: &mut Locker,
    ) -> Reach {
        match changes {
            [Change::Own(rows)] if rows.len() <= MANY_ROWS => {
                lock_paths(check, compiled, rows, locker)
            }
            _ => {
                locker.space(check, 0, Mode::Exclusive);
                Reach::AsChanged
            }
        }
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        match (input, input.known_changes()) {
            (Input::Changes { reach: Reach::Nothing, .. }, Some([Change::Own(rows)])) => {
                Verdict::new(&check.label, Scope::Table, Finding::Cycles, 0, rows.len())
            }
            (_, Some([Change::Own(rows)])) => {
                find_cycles(check, compiled, Some(rows), Snapshot::Latest)
            }
            _ => find_cycles(check, compiled, None, input.whole().1),
        }
    }

    fn failing_rows_sql(&self, check: &Check, compiled: &Compiled) -> Option<String> {
        let (edges, [id, parent]) = (edges_sql(compiled, &check.table.sql), terms(compiled));
        let returns = format!(
            "EXISTS (WITH RECURSIVE croft_above (id) AS (
                         SELECT {parent}
                         UNION
                         SELECT edge.parent FROM croft_above, ({edges}) edge WHERE {})
                     SELECT FROM croft_above WHERE {})",
            equal(compiled, "edge.id", "croft_above.id"),
            equal(compiled, &id, "croft_above.id"),
        );
        Some(format!(
            "{} {}",
            sql::select_rows(check),
            sql::from(compiled, &check.table.sql, Some(&returns))
        ))
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        let above = above_sql(check, compiled, &check.table.sql);
        format!("{above} SELECT {} FROM croft_above", common(compiled, "parent", "id"))
    }
}

fn terms(compiled: &Compiled) -> [String; 2] {
    [0, 1].map(|index| format!("({})", compiled.terms[index].sql))
}

/// Types that differ are left to the server's own operators.
fn equal(compiled: &Compiled, id: &str, parent: &str) -> String {
    let [id_type, parent_type] = [0, 1].map(|index| keys::base_type(compiled.terms[index].type_id));
    let own = (id_type == parent_type).then(|| sql::equal(id, parent, id_type)).flatten();
    own.unwrap_or_else(|| format!("{id} = {parent}"))
}

/// `value`, in the type that it has in common with `other`, so that both hash alike.
fn common(compiled: &Compiled, value: &str, other: &str) -> String {
    let [id, parent] = if value == "id" { [value, other] } else { [other, value] };
    // CASE may choose `varchar` where `=` chooses `char`.
    let is_padded = compiled.terms.iter().any(|term| keys::is_blank_padded(term.type_id));
    let cast = if is_padded { "::pg_catalog.bpchar" } else { "" };
    format!("CASE WHEN {} THEN {id} ELSE {parent} END{cast}", value == "id")
}

fn edges_sql(compiled: &Compiled, source: &str) -> String {
    let [id, parent] = terms(compiled);
    let has_both = sql::all([sql::is_not_null(&id), sql::is_not_null(&parent)]);
    format!(
        "SELECT {id} AS id, {parent} AS parent {}",
        sql::from(compiled, source, Some(&has_both))
    )
}

/// ```sql
/// WITH RECURSIVE croft_above AS (the edges of start UNION the table's edges whose id is a parent so far)
/// ```
///
/// `OFFSET 0` has each step look its rows up, and not hash the table.
fn above_sql(check: &Check, compiled: &Compiled, start: &str) -> String {
    format!(
        "WITH RECURSIVE croft_above (id, parent) AS (
             {}
             UNION
             SELECT next.* FROM croft_above, LATERAL (SELECT * FROM ({}) edge WHERE {} OFFSET 0) next)",
        edges_sql(compiled, start),
        edges_sql(compiled, &check.table.sql),
        equal(compiled, "edge.id", "croft_above.parent"),
    )
}

/// Locks, and reads again, until nothing new turns up.
fn lock_paths(check: &Check, compiled: &Compiled, rows: &Rows, locker: &mut Locker) -> Reach {
    let query = || {
        let (start, above) =
            (edges_sql(compiled, &input_name(0)), above_sql(check, compiled, &input_name(0)));
        let (id, parent) = (common(compiled, "id", "parent"), common(compiled, "parent", "id"));
        format!(
            "{above} SELECT {id}, true FROM ({start}) edge UNION ALL SELECT {parent}, false FROM croft_above"
        )
    };
    let (mut hasher, mut locked) = (None, BTreeSet::new());
    loop {
        let [mut above, mut written] = [BTreeSet::new(), BTreeSet::new()];
        let analyse = |inputs: Inputs| check.analyse(query, inputs);
        check.look_up(ANCESTORS.variant(0), analyse, &[rows], Snapshot::Latest, &mut |row| {
            let hash = hasher.get_or_insert_with(|| Hasher::for_first_of(row)).hash(row);
            if row.boolean(1) == Some(true) { &mut written } else { &mut above }.insert(hash);
            true
        });
        let reach = if written.is_disjoint(&above) { Reach::Nothing } else { Reach::AsChanged };
        if above.is_subset(&locked) || !check.blocks() {
            return reach;
        }
        locker.keys(check, 0, &written, Claim::Write);
        locker.keys(check, 0, &above, Claim::Read);
        if !locker.holds_all() {
            return reach;
        }
        locked.extend(above);
    }
}

/// The edges that lead to another, each with the numbers of its two ends and whether it is judged.
fn numbered_sql(check: &Check, compiled: &Compiled, has_written: bool) -> String {
    let edges = edges_sql(compiled, &check.table.sql);
    let (start, source, is_judged) = if has_written {
        // A version may since have been updated or deleted, so it only says where to look.
        let [id, parent] = terms(compiled);
        let same = |ours: &str, theirs: &str, index: usize| {
            sql::equal(ours, theirs, compiled.terms[index].type_id).expect("keys are sortable")
        };
        let written = |id: &str, parent: &str| {
            let conditions =
                sql::all([same(id, "written.id", 0), same(parent, "written.parent", 1)]);
            format!(
                "EXISTS (SELECT FROM ({}) written WHERE {conditions})",
                edges_sql(compiled, &input_name(0))
            )
        };
        let current =
            format!("(SELECT * FROM {} {ROW} WHERE {})", check.table.sql, written(&id, &parent));
        (
            above_sql(check, compiled, &current) + ",",
            "SELECT * FROM croft_above".to_owned(),
            written("edge.id", "edge.parent"),
        )
    } else {
        ("WITH".to_owned(), edges, "true".to_owned())
    };
    format!(
        "{start} croft_edges AS MATERIALIZED (SELECT *, dense_rank() OVER (ORDER BY id) AS node FROM ({source}) edge)
         SELECT edge.node, next.node, {is_judged}, edge.id
         FROM croft_edges edge LEFT JOIN (SELECT DISTINCT ON (node) node, id FROM croft_edges) next ON {}",
        equal(compiled, "next.id", "edge.parent"),
    )
}

fn find_cycles(
    check: &Check,
    compiled: &Compiled,
    written: Option<&Rows>,
    snapshot: Snapshot,
) -> Verdict {
    let (query, inputs) =
        (|| numbered_sql(check, compiled, written.is_some()), Vec::from_iter(written));
    let (mut edges, mut is_judged, mut checked) = (Vec::new(), Vec::new(), 0);
    check.query(Purpose::Once, query, &inputs, snapshot, &mut |row| {
        checked += u64::from(row.boolean(2) == Some(true));
        if !row.is_null(1) {
            if edges.len().is_power_of_two() {
                pg::require_room(edges.len() * BYTES_PER_EDGE);
            }
            edges.push((row.count(0) as u32, row.count(1) as u32));
            is_judged.push(row.boolean(2) == Some(true));
        }
        true
    });
    let graph = Graph::new(&edges);
    let judged = edges.iter().zip(is_judged).filter(|(_, is_judged)| *is_judged);
    let failing: Vec<(u32, u32)> =
        judged.map(|(edge, _)| *edge).filter(|it| graph.is_on_cycle(*it)).collect();
    let checked = written.map_or(checked, Rows::len).max(failing.len() as u64);
    let verdict =
        Verdict::new(&check.label, Scope::Table, Finding::Cycles, failing.len() as u64, checked);
    let Some(cycle) =
        failing.first().filter(|_| settings::sample_rows() > 0).map(|it| graph.cycle(*it))
    else {
        return verdict;
    };
    let (shown, mut ids) = (&cycle[..cycle.len().min(SHOWN_NODES)], BTreeMap::new());
    check.query(Purpose::Once, query, &inputs, snapshot, &mut |row| {
        let node = row.count(0) as u32;
        ids.extend(shown.contains(&node).then(|| (node, sample::value(row, 3))));
        ids.len() < shown.len()
    });
    let mut path: Vec<Value> = shown.iter().filter_map(|node| ids.get(node).cloned()).collect();
    path.extend((cycle.len() > shown.len()).then(|| pg::ellipsis().into()));
    path.extend(path.first().cloned());
    let text: Vec<String> =
        path.iter().map(|id| id.as_str().map_or(id.to_string(), str::to_owned)).collect();
    let cell = Cell {
        column: "cycle".to_owned(),
        shown: Some(text.join(" -> ")),
        value: path.into(),
        essential: true,
        sources: compiled
            .key_columns
            .iter()
            .map(|number| (check.table.id.to_u32(), *number))
            .collect(),
        visible: false,
    };
    verdict.with_sample(Sample { rows: vec![vec![cell]], ..Sample::default() })
}

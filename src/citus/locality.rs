//! Whether each shard can judge a check by itself. It needs no server.

use std::collections::{BTreeMap, BTreeSet};

use super::distribution::{Distribution, Spread};
use crate::affected::query::Side;
use crate::affected::{Edge, End, Key, Plan, Source};
use crate::error::{Error, Result};
use crate::rule::{Options, Properties, Sharding, quote_name, word_at};

pub struct Candidate<'a> {
    pub form: &'a Properties,
    pub options: &'a Options,
    pub table: Option<Distribution>,
    /// Those of its keys that are bare columns.
    pub keys: Vec<&'a str>,
    /// The relations in its subqueries, by OID, each with its name.
    pub reads: BTreeMap<u32, (String, Option<Distribution>)>,
    pub table_id: u32,
    /// One for each way to break it. A rule on changes has none.
    pub plans: Option<Vec<&'a Plan>>,
}

pub fn vet(check: &Candidate) -> Result<()> {
    let (options, form) = (check.options, check.form.name);
    let refuse = |why: String| Err(Error::unsupported(why));
    let Some(own) = &check.table else {
        return match check.reads.values().find(|(_, read)| read.is_some()) {
            Some((name, _)) => refuse(format!(
                "it cannot read the shards of {name} from a table that Citus does not manage"
            )),
            None => Ok(()),
        };
    };
    if own.spread == Spread::Ranged {
        return refuse("its table is distributed by append or range, and not by hash".to_owned());
    }
    if check.form.sharding == Sharding::Never || options.has_tolerance() {
        let what = if options.has_tolerance() { "a tolerance" } else { form };
        return refuse(format!("{what} judges a statement's whole batch, which no shard sees"));
    }
    if options.on_failure.quarantines() && own.is_replicated {
        return refuse("each copy of a replicated shard would set rows aside by itself".to_owned());
    }
    let mut joins_shards = false;
    for (name, read) in check.reads.values() {
        let is_on_every_node = match read {
            Some(read) if read.group == own.group => {
                joins_shards = true;
                continue;
            }
            Some(read) => read.spread == Spread::Reference,
            None => own.spread == Spread::OnCoordinator,
        };
        match (is_on_every_node, options.guard) {
            (true, false) => {}
            (true, true) => {
                return refuse(format!(
                    "it cannot watch {name}, which is not colocated with its table"
                ));
            }
            (false, _) => {
                return refuse(format!("it reads {name}, which is not colocated with its table"));
            }
        }
    }
    let Spread::Hashed(column) = &own.spread else { return Ok(()) };
    let shown = quote_name(column);
    match check.form.sharding {
        Sharding::ByKeys if !check.keys.contains(&column.as_str()) => {
            return refuse(format!("its keys do not include the distribution column {shown}"));
        }
        Sharding::Whole => return refuse(format!("{form} needs the rows of every shard at once")),
        Sharding::Anywhere | Sharding::ByKeys | Sharding::Never => {}
    }
    let column_of = |relation: u32| {
        let read = || check.reads.get(&relation)?.1.as_ref();
        match &if relation == check.table_id { own } else { read()? }.spread {
            Spread::Hashed(column) => Some(column.as_str()),
            _ => None,
        }
    };
    match &check.plans {
        _ if !joins_shards => Ok(()),
        None => refuse("a rule on changes can read only reference tables".to_owned()),
        Some(plans) => match plans.iter().find_map(|plan| stray_table(plan, &column_of)) {
            Some(name) => refuse(format!(
                "it does not join or group the rows of {name} on the distribution column {shown}"
            )),
            None => Ok(()),
        },
    }
}

/// A table whose rows may bear on a violation in another shard. A violation depends only on the rows
/// that it reaches down the plan's tree, so there is none if each edge equates the distribution columns.
fn stray_table<'a>(plan: &'a Plan, column_of: &dyn Fn(u32) -> Option<&'a str>) -> Option<&'a str> {
    let distribution_column = |node: usize| {
        let table = plan.nodes[node].table()?;
        let column = column_of(table.relation)?;
        let is_it = |name: &Option<String>| {
            name.as_deref().and_then(|it| word_at(it, 1)).as_deref() == Some(column)
        };
        Some(table.column_names.iter().position(is_it).map_or(-1, |index| index as i16 + 1))
    };
    // By node: the columns that are known to equal the root's distribution column.
    let first_stray = |at_root: i16| {
        let mut pinned = vec![BTreeSet::new(); plan.nodes.len()];
        for &node in &plan.order {
            pinned[node] = match plan.nodes[node].edge() {
                None => BTreeSet::from([at_root]),
                Some(edge) => {
                    let known = &pinned[edge.node(End::Parent)];
                    let equal = equated(plan, edge).into_iter();
                    equal.filter(|[_, parent]| known.contains(parent)).map(|it| it[0]).collect()
                }
            };
        }
        (0..plan.nodes.len())
            .find(|node| distribution_column(*node).is_some_and(|it| !pinned[*node].contains(&it)))
    };
    let choices = match plan.order.first().map(|root| (*root, &plan.nodes[*root].source)) {
        Some((_, Source::Keys(keys))) => (1..=keys.types.len() as i16).collect(),
        Some((root, _)) => vec![distribution_column(root).unwrap_or(0)],
        None => vec![0],
    };
    let strays: Option<Vec<usize>> = choices.into_iter().map(first_stray).collect();
    Some(&plan.nodes[*strays?.iter().max()?].table()?.name)
}

/// The pairs of columns, the child's first, whose values hash alike wherever the edge joins two rows.
fn equated(plan: &Plan, edge: &Edge) -> Vec<[i16; 2]> {
    if let (true, Source::Keys(keys)) =
        (edge.is_grouping, &plan.nodes[edge.node(End::Parent)].source)
    {
        let entry = keys.entries.iter().filter(|entry| entry.node == edge.node(End::Child));
        let terms = entry.flat_map(|entry| entry.terms.iter().zip(1..));
        return terms.filter_map(|(term, key)| Some([term.as_column()?.number, key])).collect();
    }
    let pair = |key: &Key| {
        // A cast or a collation could take values as equal that the column's own type does not.
        let column = |side: &Side| {
            let own = side.value_type.as_ref().filter(|_| side.is_column)?;
            let is_bare = side.term.as_column().is_some();
            let is_own = own.equality.operator == key.equality.operator
                && own.equality.collation == key.equality.collation;
            (is_own && (is_bare || own.is_exact)).then(|| side.term.columns[0].number)
        };
        Some([column(&key.sides[0])?, column(&key.sides[1])?])
    };
    edge.keys.iter().filter_map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::affected::query::Trend;
    use crate::affected::query::{Expr, Select};
    use crate::affected::tests::{A, B, aggregate, equal, exists, grouped, not, select, table};
    use crate::error::SqlState;
    use crate::rule::{Cost, Filter, Index, OnFailure, Quarantine, Subject, Timing};

    fn spread(spread: Spread, group: u64) -> Option<Distribution> {
        let is_replicated = spread == Spread::Reference;
        Some(Distribution { spread, group, is_replicated, is_new: false })
    }

    fn hashed(group: u64) -> Option<Distribution> {
        spread(Spread::Hashed("a".to_owned()), group)
    }

    /// Why a check on `own` is refused, or "ok".
    fn verdict(
        own: Option<Distribution>,
        sharding: Sharding,
        keys: &[&str],
        read: Option<Option<Distribution>>,
        options: Options,
    ) -> String {
        let form = Properties {
            name: "form",
            stem: "",
            example: "",
            named_arguments: &[],
            yields_to_function: false,
            subject: Subject::Row,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::Statement,
            quarantine: Quarantine::Nothing,
            filter: Filter::Any,
            index: Index::Unused,
            cost: Cost::NOTHING,
            sharding,
            judges_deletes: false,
            reads_old_rows: false,
        };
        let reads = read.into_iter().map(|read| (2, ("other".to_owned(), read))).collect();
        let (options, keys) = (&options, keys.to_vec());
        let check =
            Candidate { form: &form, options, table: own, keys, reads, table_id: 1, plans: None };
        vet(&check).map_or_else(|error| error.message, |()| "ok".to_owned())
    }

    #[test]
    fn a_form_says_what_it_needs_of_a_shard() {
        use Sharding::*;
        let single = spread(Spread::OneShard, 1);
        for (own, sharding, keys, said) in [
            (hashed(1), Anywhere, &[][..], "ok"),
            (hashed(1), ByKeys, &["b", "a"], "ok"),
            (hashed(1), ByKeys, &["b"], "distribution column a"),
            (hashed(1), Whole, &[], "every shard"),
            (hashed(1), Never, &["a"], "whole batch"),
            (single.clone(), ByKeys, &["b"], "ok"),
            (single.clone(), Whole, &[], "ok"),
            (single, Never, &[], "whole batch"),
            (spread(Spread::Ranged, 0), Anywhere, &[], "append or range"),
            (None, Never, &[], "ok"),
        ] {
            let verdict = verdict(own, sharding, keys, None, Options::default());
            assert!(verdict.contains(said), "{verdict}");
        }
    }

    #[test]
    fn a_rule_reads_what_is_beside_it_and_watches_only_that() {
        let (reference, local) = (spread(Spread::Reference, 9), spread(Spread::OnCoordinator, 0));
        for (own, read, guard, said) in [
            (hashed(1), reference.clone(), false, "ok"),
            (hashed(1), reference.clone(), true, "cannot watch other"),
            (hashed(1), hashed(2), false, "not colocated"),
            (hashed(1), None, false, "not colocated"),
            (hashed(1), hashed(1), false, "rule on changes"),
            (reference.clone(), reference.clone(), true, "ok"),
            (reference.clone(), hashed(1), false, "not colocated"),
            (local.clone(), local.clone(), true, "ok"),
            (local.clone(), None, false, "ok"),
            (local, None, true, "cannot watch other"),
            (None, None, true, "ok"),
            (None, reference, false, "shards of other"),
        ] {
            let options = Options { guard, ..Options::default() };
            let verdict = verdict(own, Sharding::Anywhere, &[], Some(read), options);
            assert!(verdict.contains(said), "{verdict}");
        }
    }

    #[test]
    fn options_that_need_one_place_are_refused() {
        let tolerant = Options { tolerance: Some(1), ..Options::default() };
        let sets_aside = Options { on_failure: OnFailure::Quarantine, ..Options::default() };
        let judge = |own, options| verdict(own, Sharding::Anywhere, &[], None, options);
        assert!(judge(hashed(1), tolerant).contains("a tolerance"));
        assert_eq!(judge(hashed(1), sets_aside.clone()), "ok");
        assert!(judge(spread(Spread::Reference, 9), sets_aside).contains("each copy"));
    }

    #[test]
    fn every_table_must_be_reached_through_the_distribution_column() {
        let stray = |violations: Select| {
            stray_table(&Plan::new(&violations), &|_| Some("a")).map(str::to_owned)
        };
        let orphans = |on: Vec<Expr>| select(vec![table(0)], vec![not(exists(1, on))]);
        assert_eq!(stray(orphans(vec![equal((0, A), (1, A)), equal((0, B), (1, B))])), None);
        for on in [vec![equal((0, B), (1, B))], vec![equal((0, B), (1, A))], vec![]] {
            assert_eq!(stray(orphans(on)).as_deref(), Some("t1"));
        }
        let pair = |on| select(vec![table(0), table(1)], vec![on]);
        assert_eq!(stray(pair(equal((0, A), (1, A)))), None);
        assert!(stray(pair(equal((0, A), (1, B)))).is_some());
        assert_eq!(stray(grouped(0, A, vec![aggregate(Trend::Any)])), None);
        assert_eq!(stray(grouped(0, B, vec![aggregate(Trend::Any)])).as_deref(), Some("t0"));
    }
}

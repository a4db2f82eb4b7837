//! What each kind of write reads and waits for, from the plans and concerns that enforcement uses.

use crate::catalog::table::{Table, open_owned};
use crate::check::Check;
use crate::check::compiled::Compiled;
use crate::check::delta::Summary;
use crate::check::form::Concern;
use crate::check::search::Site;
use crate::engine::work;
use crate::manage::{advice, lifecycle};
use crate::pg::Oid;
use crate::pg::error::OrRaise;
use crate::pg::relation::Lock;
use crate::pg::trigger::Event;
use crate::rule::{Cost, Index, quote_name};

pub(super) const JOINED_ROWS: &str = "joined rows";
pub(super) const WRITERS_OF_JOINED_ROWS: &str = "writers of rows that join to the same rows";
pub(super) const WRITERS_OF_JOINED_TABLES: &str =
    "writers of the tables that it joins without an equality";

pub struct Line {
    pub name: String,
    pub written: Oid,
    pub event: String,
    pub reads: String,
    pub waits_for: String,
    pub advice: Option<String>,
}

pub fn explain(table: Oid, name: Option<&str>) -> Vec<Line> {
    let mut checks = super::checks_of(table);
    if let Some(stored) = name.map(|name| lifecycle::find(&open_owned(table, Lock::Read), name)) {
        checks.retain(|check| check.id == stored.id);
    }
    let mut lines = Vec::new();
    for check in &checks {
        let compiled = check
            .compiled()
            .map_err(|error| error.about(&check.table.name, &check.label.rule))
            .or_raise();
        let others = check.watched().iter().copied().filter(|read| *read != table);
        for written in [table].into_iter().chain(others).map(Table::plain) {
            lines.extend(Event::ALL.map(|event| match &compiled.change {
                Some(rule) => super::explain_changes::line(check, compiled, rule, &written, event),
                None => Write::new(check, compiled, &written, event).line(),
            }));
        }
    }
    lines
}

/// One kind of write, as one check sees it.
struct Write<'a> {
    check: &'a Check,
    compiled: &'a Compiled,
    table: &'a Table,
    event: Event,
    concern: Concern,
    /// The mentions of the table at which the plan follows it.
    sites: Vec<Site>,
}

impl<'a> Write<'a> {
    fn new(check: &'a Check, compiled: &'a Compiled, table: &'a Table, event: Event) -> Self {
        let is_on = !check.definition.disabled;
        let concern =
            work::concern(check, &summary(event)).when(is_on && table.id == check.table.id);
        let mut sites = Vec::new();
        for search in compiled.search.iter().filter(|_| is_on) {
            let is_followed = |site: &Site| {
                let watch = search.watch(check, *site, false);
                let is_harmed = match event {
                    Event::Insert => watch.harm.addition,
                    Event::Update => {
                        (watch.harm.addition || watch.harm.removal)
                            && !(watch.skips_other_columns && search.store(*site).read.is_empty())
                    }
                    Event::Delete => watch.harm.removal,
                    Event::Truncate => watch.minds_unknown_removal,
                };
                match concern {
                    _ if Some(*site) != search.own_site() => is_harmed && check.options().guard,
                    Concern::AsPlanned | Concern::HarmfulRows => is_harmed,
                    Concern::NewRows => true,
                    _ => false,
                }
            };
            let here = search.sites().filter(|(_, mention)| mention.relation == table.id.to_u32());
            sites.extend(here.map(|(site, _)| site).filter(is_followed));
        }
        Self { check, compiled, table, event, concern, sites }
    }

    fn line(&self) -> Line {
        let (cost, cause) = self.cost();
        let indexes = advice::missing(
            self.check,
            self.compiled,
            &self.sites,
            self.concern == Concern::NewKeys,
        );
        let statements = indexes.into_iter().map(|advice| advice.statement);
        let is_truncate = self.event == Event::Truncate;
        let advice: Vec<String> = match cause {
            Some(cause) => vec![cause],
            None => statements.filter(|_| !is_truncate).collect(),
        };
        Line {
            name: self.check.label.name.clone(),
            written: self.table.id,
            event: self.event(),
            reads: cost.reads.to_owned(),
            waits_for: if self.check.blocks() { cost.waits_for } else { Cost::NOTHING.waits_for }
                .to_owned(),
            advice: Some(advice.join(" ")).filter(|advice| !advice.is_empty()),
        }
    }

    /// With why a whole table is read, if it is.
    fn cost(&self) -> (Cost, Option<String>) {
        let (cost, cause) = self.cost_by_rows();
        match self.event != Event::Truncate && self.uses_totals(cause.is_some()) {
            true => (Cost { reads: "totals, or the rows of a small group", ..cost }, None),
            false => (cost, cause),
        }
    }

    /// With `for_all`, only if they stand for every table that would be read whole.
    fn uses_totals(&self, for_all: bool) -> bool {
        let Some(search) = &self.compiled.search else { return false };
        let has_them =
            |site| self.check.totals_at(site).is_some_and(|it| it.can_be_kept(self.check));
        let in_parts = || {
            search
                .sites()
                .map(|(site, _)| site)
                .filter(|it| self.sites.iter().any(|own| own.part == it.part))
        };
        // A change to a table that is tied to nothing still has every row of the others judged.
        let is_served = |own: &Site| match search.is_tied(*own) {
            true => search.parts[own.part]
                .plan
                .steps(own.node)
                .iter()
                .all(|(edge, end)| edge.can_search(*end)),
            false => search.parts[own.part].plan.order.is_empty(),
        };
        let are_all_served = || {
            self.sites.iter().all(is_served)
                && in_parts().all(|it| search.is_tied(it) || has_them(it))
        };
        in_parts().any(has_them) && (!for_all || are_all_served())
    }

    fn cost_by_rows(&self) -> (Cost, Option<String>) {
        let (own, is_guarded) = (self.check.properties().cost, self.check.options().guard);
        let takes_turns = self.event == Event::Insert
            && self.check.properties().index == Index::Required
            && self.check.options().on_failure.quarantines();
        if takes_turns {
            return (Cost { waits_for: "any other transaction that inserts", ..own }, None);
        }
        let of_table = || Some("the rule is about the table as a whole".to_owned());
        match self.concern {
            Concern::WholeTable => return (own, of_table()),
            Concern::Growth => return (Cost { reads: own.reads, ..Cost::NOTHING }, of_table()),
            Concern::Batch | Concern::NewRows | Concern::NewKeys if self.sites.is_empty() => {
                return (own, None);
            }
            _ if self.sites.is_empty() => return (Cost::NOTHING, None),
            _ if self.event == Event::Truncate => {
                return (Cost::WHOLE_TABLE, Some("which rows have gone is not known".to_owned()));
            }
            _ if self.check.properties().is_table_form() => return (own, of_table()),
            _ => {}
        }
        let search = self.compiled.search();
        let plan = |site: &Site| &search.parts[site.part].plan;
        let steps = || {
            self.sites.iter().flat_map(|site| {
                let steps = plan(site).steps(site.node).into_iter();
                steps.filter(|(edge, _)| !plan(site).seeks_nulls(edge.nodes[0]))
            })
        };
        let waits_for = match steps().next() {
            _ if !is_guarded => own.waits_for,
            _ if !self.sites.iter().all(|site| search.is_tied(*site)) => {
                Cost::WHOLE_TABLE.waits_for
            }
            None => Cost::NOTHING.waits_for,
            Some(_) if steps().all(|(edge, _)| !edge.keys.is_empty()) => WRITERS_OF_JOINED_ROWS,
            Some(_) => WRITERS_OF_JOINED_TABLES,
        };
        let cause = self.sites.iter().find_map(|site| plan(site).why_whole(site.node));
        let reads = match steps().next() {
            _ if cause.is_some() => Cost::WHOLE_TABLE.reads,
            None => Cost::OWN_ROWS.reads,
            Some(_) => JOINED_ROWS,
        };
        (Cost { reads, waits_for }, cause)
    }

    fn event(&self) -> String {
        let word = self.event.sql().to_lowercase();
        let mut numbers = match self.concern {
            _ if self.event != Event::Update => return word,
            Concern::NewKeys => self.compiled.key_columns.clone(),
            Concern::Nothing | Concern::AsPlanned | Concern::HarmfulRows => Vec::new(),
            Concern::Batch | Concern::NewRows | Concern::Growth | Concern::WholeTable => {
                return word;
            }
        };
        for site in &self.sites {
            let search = self.compiled.search();
            if !search.watch(self.check, *site, false).skips_other_columns {
                return word;
            }
            numbers.extend(&search.store(*site).read);
        }
        let columns = self.table.layout.columns().filter(|column| numbers.contains(&column.number));
        match columns.map(|column| quote_name(&column.name)).collect::<Vec<_>>() {
            names if names.is_empty() => word,
            names => format!("{word} of {}", names.join(", ")),
        }
    }
}

fn summary(event: Event) -> Summary {
    let is = |wanted| event == wanted;
    Summary {
        inserts: is(Event::Insert),
        updates: is(Event::Update),
        attaches: None,
        is_alone: true,
        withdraws: false,
        has_new_rows: is(Event::Insert) || is(Event::Update),
        updated_rows: is(Event::Update),
        may_have_updated: is(Event::Update),
        removed_rows: is(Event::Delete) || is(Event::Truncate),
        old_is_incomplete: is(Event::Truncate),
    }
}

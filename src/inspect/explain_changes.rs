//! What each kind of write reads and waits for under a rule on changes.

use super::explain::{JOINED_ROWS, Line, WRITERS_OF_JOINED_ROWS, WRITERS_OF_JOINED_TABLES};
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::change::ChangeRule;
use crate::check::compiled::Compiled;
use crate::pg::names;
use crate::pg::reads::Read;
use crate::pg::trigger::Event;
use crate::rule::{Cost, Events};

pub fn line(
    check: &Check,
    compiled: &Compiled,
    rule: &ChangeRule,
    table: &Table,
    event: Event,
) -> Line {
    let is_on = !check.definition.disabled;
    let is_judged = is_on && table.id == check.table.id && rule.judges(event);
    let locks = |read: &&Read| is_on && check.blocks() && (is_judged || read.relation == table.id);
    let locked: Vec<&Read> = rule.reads.iter().filter(locks).collect();
    let untied = locked.iter().find(|read| read.tie.is_none());
    let reads = match is_judged {
        false => Cost::NOTHING.reads,
        true if event == Event::Truncate => Cost::WHOLE_TABLE.reads,
        true if compiled.contents.has_subquery => JOINED_ROWS,
        true => Cost::OWN_ROWS.reads,
    };
    let waits_for = match untied {
        _ if locked.is_empty() => Cost::NOTHING.waits_for,
        _ if event == Event::Truncate => Cost::WHOLE_TABLE.waits_for,
        Some(_) => WRITERS_OF_JOINED_TABLES,
        None => WRITERS_OF_JOINED_ROWS,
    };
    let written = locked.iter().filter(|read| read.relation == table.id);
    let mut numbers: Vec<i16> = written.flat_map(|read| table.spell_out(&read.columns)).collect();
    match is_judged {
        true if rule.events.columns.is_empty() => numbers.clear(),
        true => numbers.extend(&rule.events.columns),
        false => {}
    }
    let columns = table.layout.columns().filter(|column| numbers.contains(&column.number));
    let update = Events { columns: columns.map(|it| it.name.clone()).collect(), ..Events::UPDATE };
    Line {
        name: check.label.name.clone(),
        written: table.id,
        event: if event == Event::Update { update.text() } else { event.sql().to_lowercase() },
        reads: reads.to_owned(),
        waits_for: waits_for.to_owned(),
        advice: untied.map(|read| {
            let name = names::relation(read.relation).unwrap_or_default();
            format!("no WHERE equates a column of {name} with one of the judged row")
        }),
    }
}

//! `croft.replay`: inserting quarantined rows again.
//!
//! The rows go in as one INSERT, so that checks see one batch. When a native constraint rejects it,
//! a rehearsal that is rolled back finds the rows to blame, and the INSERT is tried without them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::bind;
use super::overwrite::Overwrite;
use crate::catalog::quarantine;
use crate::catalog::table::{Table, open_owned};
use crate::catalog::triggers::Installed;
use crate::citus;
use crate::engine::rehearsal::{self, Refusal, Rehearsal};
use crate::engine::replaying;
use crate::error::{Error, Result, SqlState};
use crate::pg::binder::ROW;
use crate::pg::error::{OrRaise, attempt_only, rolled_back};
use crate::pg::layout::Layout;
use crate::pg::names::quote;
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::session::{search_path, with_fixed_syntax};
use crate::pg::{Oid, spi};

/// True for the rows whose ids are in `$1`. `= ANY` would cast the text again, and search the
/// whole array, for each row.
pub(super) const CHOSEN: &str = "croft_id IN (SELECT pg_catalog.unnest($1::pg_catalog.int8[]))";

/// Rows are rehearsed in groups of a fixed size, so that each is tried a bounded number of times.
const REHEARSED_TOGETHER: usize = 128;

/// Gives the number of rows replayed, and the number left in the quarantine table.
pub fn replay(table: Oid, filter: Option<&str>, upsert: bool) -> (u64, u64) {
    let relation = open_owned(table, Lock::Read);
    if upsert {
        super::shards::refuse_if_sharded(table, "upsert");
    }
    let replay = Replay::new(&relation, upsert);
    if citus::has_shards(table) {
        return replay.through_shards(filter);
    }
    if let Some(error) = replay.sharing.clone().filter(|_| filter.is_none()) {
        error.hint("Until then, choose this table's rows with a filter.").raise();
    }
    let ids = replay.lock_rows(filter);
    replay.refuse_to_lose_values(&ids);
    let written = match &replay.overwrite {
        None => replay.write(ids),
        Some(overwrite) => {
            let rounds = replay.sql(&overwrite.rounds_sql(), &[&ids]);
            let rehearsal = Rehearsal::if_needed(table);
            let write = |round: &spi::Record| {
                let ids = round.text(0).split(',').map(str::to_owned).collect();
                let mut ids = overwrite.without_failing(ids);
                // A row may have passed only thanks to one that was refused.
                while let Some(rehearsal) = &rehearsal {
                    let tried = ids.len();
                    ids = replay.without_refused(overwrite, rehearsal, ids);
                    if ids.len() == tried {
                        break;
                    }
                }
                replay.write(ids)
            };
            rounds.iter().flat_map(write).collect()
        }
    };
    let kept = &replay.quarantine.sql;
    let delete = format!("DELETE FROM {kept} WHERE {CHOSEN} RETURNING NULL");
    if replay.sql(&delete, &[&written]).len() != written.len() {
        let message =
            format!("a trigger on {} kept rows that were replayed", replay.quarantine.name);
        Error::new(SqlState::WRONG_STATE, message).raise();
    }
    (written.len() as u64, replay.sql(&format!("SELECT count(*) FROM {kept}"), &[])[0].number(0))
}

struct Replay {
    quarantine: Rc<Table>,
    /// The start of an INSERT into the table, and the columns that it wants.
    target: [String; 2],
    insert: String,
    overwrite: Option<Overwrite>,
    keeps_errors: bool,
    /// The quarantine table's columns that the table lacks.
    orphans: Vec<String>,
    /// The table's deferrable constraints, which would otherwise fail the whole replay at commit.
    deferrable: Vec<String>,
    /// It has a foreign key to itself, so a row may need one that comes after it.
    refers_to_itself: bool,
    /// Another table's rows may be among them.
    sharing: Option<Error>,
}

impl Replay {
    fn new(relation: &Relation, upsert: bool) -> Self {
        let (table, installed) = Table::with_checks(relation);
        let quarantine = quarantine::find(&table, &installed).or_raise();
        let kept = Layout::of(&quarantine);
        let columns = table
            .layout
            .columns()
            .filter(|column| !column.generated && kept.named(&column.name).is_some());
        let columns = columns.map(|column| quote(&column.name)).collect::<Vec<_>>().join(", ");
        let targets = if columns.is_empty() { String::new() } else { format!("({columns})") };
        let overwrite = upsert.then(|| Overwrite::new(&table, &quarantine));
        let is_new =
            overwrite.as_ref().map_or("true".to_owned(), |it| format!("NOT {}", it.has_row()));
        let insert = format!(
            "INSERT INTO {} {targets} OVERRIDING SYSTEM VALUE
             SELECT {columns} FROM (
                 SELECT * FROM {} {ROW} WHERE croft_id BETWEEN $2::pg_catalog.int8 AND $3::pg_catalog.int8 AND {CHOSEN} AND {is_new}
                 ORDER BY croft_id OFFSET 0) kept
             WHERE croft.replaying(croft_id) IS NOT NULL
             RETURNING croft.replaying(NULL)",
            table.sql,
            quarantine.sql(),
        );
        let deferrable = "SELECT DISTINCT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
                          WHERE conrelid = ANY ($1::oid[]) AND condeferred AND contype <> 't'";
        let deferrable = spi::catalog(deferrable, &[&relation::family(table.id, Lock::Read)]);
        let own_key = "SELECT FROM pg_constraint WHERE conrelid = $1::oid AND confrelid = conrelid";
        Self {
            target: [
                format!("INSERT INTO {} {targets} OVERRIDING SYSTEM VALUE", table.sql),
                columns,
            ],
            refers_to_itself: !spi::catalog(own_key, &[&table.id]).is_empty(),
            sharing: quarantine::in_use(&installed)
                .and_then(|name| quarantine::sharing(&table, name)),
            quarantine: Table::new(&quarantine, &Installed::triggers_only(&quarantine)),
            insert: overwrite.as_ref().map(|it| it.statement(&insert)).unwrap_or(insert),
            overwrite,
            keeps_errors: quarantine::keeps_errors(&table, &quarantine),
            orphans: kept
                .columns()
                .map(|column| column.name.clone())
                .filter(|name| {
                    quarantine::must_not_be_lost(name) && table.layout.named(name).is_none()
                })
                .collect(),
            deferrable: deferrable.iter().map(|record| record.text(0).to_owned()).collect(),
        }
    }

    /// Citus orders this statement with shard moves. The shards set rows that still fail aside afresh.
    fn through_shards(&self, filter: Option<&str>) -> (u64, u64) {
        let (kept, [insert, columns]) = (&self.quarantine.sql, &self.target);
        let sql = format!(
            "WITH taken AS (DELETE FROM {kept} {ROW} WHERE {} RETURNING *),
                  written AS ({insert} SELECT {columns} FROM taken ORDER BY croft_id RETURNING 1)
             SELECT pg_catalog.count(*) FROM written",
            self.condition(filter)
        );
        if !self.orphans.is_empty() {
            let all = self.sql(&format!("SELECT croft_id FROM {kept}"), &[]);
            self.refuse_to_lose_values(
                &all.iter().map(|it| it.text(0).to_owned()).collect::<Vec<_>>(),
            );
        }
        let written = with_fixed_syntax(&search_path(), || self.sql(&sql, &[]))[0].number(0);
        (written, self.sql(&format!("SELECT count(*) FROM {kept}"), &[])[0].number(0))
    }

    /// Gives the ids of the rows that were written.
    fn write(&self, mut ids: Vec<String>) -> Vec<String> {
        if !ids.is_empty() && !self.deferrable.is_empty() {
            self.set_aside_violations(&mut ids);
        }
        while !ids.is_empty() {
            match self.insert(&ids, false) {
                Ok(written) => return written,
                Err(error) if error.is_ours || !self.set_aside_violations(&mut ids) => {
                    error.raise()
                }
                Err(_) => {}
            }
        }
        Vec::new()
    }

    /// Takes out the rows that would fail a quarantining check as written, and notes why.
    fn without_refused(
        &self,
        overwrite: &Overwrite,
        rehearsal: &Rehearsal,
        mut ids: Vec<String>,
    ) -> Vec<String> {
        let (kept, has_row) = (&self.quarantine.sql, overwrite.has_row());
        let updates = format!("SELECT FROM {kept} {ROW} WHERE {CHOSEN} AND {has_row} LIMIT 1");
        if self.sql(&updates, &[&ids]).is_empty() {
            return ids;
        }
        rehearsal.take_turns();
        let screen = |written: &[String]| rehearsal.screen(&overwrite.written_sql(written));
        let try_out = |ids: &[String]| {
            rolled_back(|| {
                let (written, mut refusals) = rehearsal::listening(|| self.insert(ids, true));
                refusals.extend(screen(&written?));
                Ok(refusals)
            })
        };
        let refusals = loop {
            let error: Error = match try_out(&ids) {
                Ok(refusals) => break refusals,
                Err(error) => error,
            };
            if error.is_ours || !self.set_aside_violations(&mut ids) {
                error.raise();
            }
        };
        let passing = without(&ids, refusals.iter().map(|it| &it.id));
        let (mut suspects, mut refusals): (Vec<_>, Vec<_>) =
            refusals.into_iter().partition(|it| rehearsal.may_blame_others(it));
        suspects.sort_by_key(|it| it.id.parse::<i64>().ok());
        // Of rows that fail only together, the first can go in.
        if !suspects.is_empty() {
            rolled_back(|| {
                let mut written = self.insert(&passing, true).unwrap_or_default();
                for suspect in suspects {
                    let only = [suspect.id.clone()];
                    match try_out(&only) {
                        Ok(own) if !own.is_empty() => refusals.extend(own),
                        Ok(_) => written.extend(self.insert(&only, true).unwrap_or_default()),
                        Err(_) => refusals.push(suspect),
                    }
                }
                refusals.extend(screen(&written));
            });
        }
        self.note_refusals(&refusals);
        without(&ids, refusals.iter().map(|it| &it.id))
    }

    fn note_refusals(&self, refusals: &[Refusal]) {
        let error =
            if self.keeps_errors { ", croft_error = nullif(refused.errors, '')" } else { "" };
        let sql = format!(
            "UPDATE {} kept SET croft_checks = refused.checks::text[]{error}
             FROM ROWS FROM (unnest($1::int8[]), unnest($2::text[]), unnest($3::text[])) AS refused (id, checks, errors)
             WHERE kept.croft_id = refused.id",
            self.quarantine.sql
        );
        let all = |field: fn(&Refusal) -> &str| refusals.iter().map(field).collect::<Vec<_>>();
        self.sql(&sql, &[&all(|it| &it.id), &all(|it| &it.checks), &all(|it| &it.errors)]);
    }

    /// As the owner, under the caller's path, which the table's triggers may rely on.
    fn sql(&self, sql: &str, parameters: &[&dyn spi::Parameter]) -> Vec<spi::Record> {
        self.quarantine.write(&search_path(), || spi::run(sql, parameters, &[]).records)
    }

    fn condition(&self, filter: Option<&str>) -> String {
        let kept = &self.quarantine;
        let bound = filter.map(|filter| {
            let bound = bind::bind(kept, "true", Some(filter), &search_path());
            bound.map_err(|error| error.about(&kept.name, filter)).or_raise().0
        });
        bound.and_then(|bound| bound.filter).unwrap_or_else(|| "true".to_owned())
    }

    /// Another replay of the same rows waits here, and then finds them gone.
    fn lock_rows(&self, filter: Option<&str>) -> Vec<String> {
        let (kept, condition) = (&self.quarantine, self.condition(filter));
        let sql = format!(
            "SELECT croft_id FROM {} {ROW} WHERE {condition} ORDER BY croft_id FOR UPDATE OF {ROW}",
            kept.sql
        );
        let path = search_path();
        let ids =
            kept.write(&path, || with_fixed_syntax(&path, || spi::run(&sql, &[], &[]).records));
        ids.iter().map(|record| record.text(0).to_owned()).collect()
    }

    /// A quarantine table that no check was using has not followed its table's renames.
    fn refuse_to_lose_values(&self, ids: &[String]) {
        let kept = &self.quarantine;
        let holds_values = |column: &&String| {
            let sql = format!(
                "SELECT FROM {} WHERE {CHOSEN} AND {} IS DISTINCT FROM NULL LIMIT 1",
                kept.sql,
                quote(column)
            );
            !self.sql(&sql, &[&ids.to_vec()]).is_empty()
        };
        if let Some(column) = self.orphans.iter().find(holds_values) {
            let message = format!(
                "replay would lose the values in column \"{column}\" of {}: its table has no such column",
                kept.name
            );
            Error::new(SqlState::WRONG_STATE, message)
                .hint("Move them to the column that they belong in, or drop this one.")
                .raise();
        }
    }

    /// Gives the ids of the rows that went in, or the error of the constraint that refused one.
    fn insert(&self, ids: &[String], rehearsal: bool) -> Result<Vec<String>> {
        // The ids are in order. Their range keeps the planner from scanning the table for a few.
        let [first, last] = [ids.first(), ids.last()].map(|id| id.map_or("0", String::as_str));
        let run = || self.sql(&self.insert, &[&ids.to_vec(), &first, &last]);
        let insert = || replaying::during(rehearsal, run);
        let written = attempt_only(blames_a_row, insert)?;
        Ok(written.iter().map(|record| record.text(0).to_owned()).collect())
    }

    /// Takes the rows that native constraints refuse out of `ids`, and notes why in the quarantine
    /// table. Answers whether there were any.
    fn set_aside_violations(&self, ids: &mut Vec<String>) -> bool {
        let mut reasons = BTreeMap::new();
        rolled_back(|| {
            if !self.deferrable.is_empty() {
                self.sql(&format!("SET CONSTRAINTS {} IMMEDIATE", self.deferrable.join(", ")), &[]);
            }
            // What fails with no rows, such as a statement trigger, is no row's fault.
            self.insert(&[], true).or_raise();
            self.rehearse(ids, &mut reasons);
        });
        ids.retain(|id| !reasons.contains_key(id));
        let refusal = |(id, why): (String, String)| Refusal {
            id,
            checks: spi::Parameter::text(&vec![why]),
            errors: String::new(),
        };
        let refusals: Vec<Refusal> = reasons.into_iter().map(refusal).collect();
        self.note_refusals(&refusals);
        !refusals.is_empty()
    }

    fn rehearse(&self, ids: &[String], reasons: &mut BTreeMap<String, String>) {
        // Rows that refer to one another in a ring only go in together.
        if !self.deferrable.is_empty() && self.insert(ids, true).is_ok() {
            return;
        }
        let mut many_fail = false;
        for group in ids.chunks(REHEARSED_TOGETHER) {
            let before = reasons.len();
            // Where many fail, halving takes more statements than trying each row.
            let size = if many_fail { 1 } else { group.len() };
            group.chunks(size).for_each(|rows| self.bisect(rows, reasons));
            many_fail = (reasons.len() - before) * 4 > group.len();
        }
        if self.refers_to_itself {
            for id in ids.iter().rev() {
                if reasons.remove(id).is_some() {
                    self.bisect(std::slice::from_ref(id), reasons);
                }
            }
        }
    }

    fn bisect(&self, ids: &[String], reasons: &mut BTreeMap<String, String>) {
        match (self.insert(ids, true), ids) {
            (Ok(_), _) | (_, []) => {}
            (Err(error), [only]) => drop(reasons.insert(only.clone(), reason(error))),
            (Err(_), _) => {
                ids.chunks(ids.len().div_ceil(2)).for_each(|half| self.bisect(half, reasons))
            }
        }
    }
}

fn without<'a>(ids: &[String], others: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let others = BTreeSet::from_iter(others);
    ids.iter().filter(|id| !others.contains(id)).cloned().collect()
}

/// A constraint or a generated column may also raise, and an index may find a value too large.
fn blames_a_row(code: SqlState) -> bool {
    code.in_class("23") || code.in_class("22") || code == SqlState::LIMIT_EXCEEDED
}

/// The constraint's name; NOT NULL has none to give.
fn reason(error: Error) -> String {
    error
        .origin
        .filter(|_| error.code != SqlState::NOT_NULL_VIOLATION)
        .map_or(error.message, |origin| origin.constraint)
}

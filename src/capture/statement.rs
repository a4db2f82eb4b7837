//! The triggers' side: gathering the parts of a statement, so that it is judged as one.
//!
//! An upsert, a MERGE or a writable CTE fires several statement triggers. Each BEFORE trigger
//! announces an AFTER trigger, and the last of those has everything judged. An AFTER trigger that
//! nobody announced, such as a foreign key cascade's, has its part judged at once.

use std::rc::Rc;

use super::assemble;
use super::cascades::Cascades;
use crate::citus;
use crate::engine::plan::Target;
use crate::engine::screen::Screen;
use crate::engine::{existing, plan, replaying, shortcut};
use crate::error::{Error, SqlState};
use crate::pg::rival::Unsettled;
use crate::pg::store::Rows;
use crate::pg::transaction::{self, Subtransaction};
use crate::pg::trigger::{self, Event, StatementId, TransitionTables, TriggerCall};
use crate::pg::{Backend, Oid, invalidation};
use crate::settings;

/// What one AFTER trigger was given.
pub struct Part {
    pub target: Rc<Target>,
    pub event: Event,
    /// Its rows are halves of updates, apart from any that a foreign key's cascade deleted.
    pub moved_rows: bool,
    /// It is an update that is known to leave each row in its partition.
    pub stays_put: bool,
    pub old: Option<Rows>,
    pub new: Option<Rows>,
}

impl Part {
    pub fn root(&self) -> Oid {
        self.target.plan.table.id
    }
}

struct Announcement {
    relation: Oid,
    root: Oid,
    event: Event,
    /// For an UPDATE of a partitioned table: see [`fetch_moved_rows`].
    tables: Option<TransitionTables>,
    /// The statement itself has no such action: see [`fetch_moved_rows`].
    moved_rows: bool,
    stays_put: bool,
    /// Its rows may be set aside. To skip a cascade's would leave it without its parent.
    is_screened: bool,
}

/// An UPDATE that moves a row to another partition fires row triggers for an update, a delete of
/// the same row, and an insert. Setting that insert aside would lose the row.
#[derive(Clone, Copy, PartialEq)]
enum Movement {
    None,
    Updating((Oid, [u16; 3])),
    Moving,
}

pub struct Statement {
    pub id: StatementId,
    subtransaction: Subtransaction,
    awaited: Vec<Announcement>,
    movement: Movement,
    pub parts: Vec<Part>,
    /// A row went in unscreened: it was taken for a moved one, or `croft_checks.quarantine` was
    /// off, which can change in mid-statement.
    pub skipped_screening: bool,
    /// Boxed, because one is taken out and put back for each row.
    #[allow(clippy::vec_box)]
    pub screens: Vec<Box<Screen>>,
}

/// All that capturing keeps between one trigger call and the next.
struct Capture {
    running: Vec<Statement>,
    cascades: Cascades,
    /// One has run in this transaction, and may have yet to deliver its rows.
    had_cascade: bool,
    /// A statement has ended with rows that nothing judged, in this subtransaction.
    unjudged: Option<Subtransaction>,
}

static CAPTURE: Backend<Capture> = Backend::new(Capture {
    running: Vec::new(),
    cascades: Cascades::new(),
    had_cascade: false,
    unjudged: None,
});

fn with_running<R>(work: impl FnOnce(&mut Vec<Statement>) -> R) -> R {
    CAPTURE.with(|capture| work(&mut capture.running))
}

fn with_cascades<R>(work: impl FnOnce(&mut Cascades) -> R) -> R {
    CAPTURE.with(|capture| work(&mut capture.cascades))
}

impl Statement {
    fn new(id: StatementId) -> Self {
        Self {
            id,
            subtransaction: transaction::subtransaction(),
            awaited: Vec::new(),
            movement: Movement::None,
            parts: Vec::new(),
            skipped_screening: false,
            screens: Vec::new(),
        }
    }
}

fn with_statement<T>(id: StatementId, work: impl FnOnce(&mut Statement) -> T) -> Option<T> {
    with_running(|running| running.iter_mut().rev().find(|statement| statement.id == id).map(work))
}

fn take(id: StatementId) -> Option<Statement> {
    with_running(|running| {
        Some(running.remove(running.iter().rposition(|statement| statement.id == id)?))
    })
}

pub fn on_statement(call: &TriggerCall) -> bool {
    if call.is_before() {
        announce(call)
    } else {
        deliver(call)
    }
    true
}

fn announce(call: &TriggerCall) {
    if call.is_for_a_row() {
        return;
    }
    let (target, event) = (plan::target(call.relation()), call.event());
    if !target.after_trigger(event).is_some_and(|(_, enabled)| enabled.now()) {
        return;
    }
    // Afterwards the rows are gone. Each partition that is truncated fires a trigger of its own.
    if event == Event::Truncate && !target.partitioned {
        existing::judge_departure(target.plan.table.id, target.id);
    }
    let mut statement = take(call.statement()).unwrap_or_else(|| {
        call.when_statement_ends(ended);
        Statement::new(call.statement())
    });
    let updates_partitions = event == Event::Update && target.partitioned;
    if updates_partitions {
        call.mend_merge_capture();
    }
    statement.awaited.push(Announcement {
        relation: target.id,
        root: target.plan.table.id,
        event,
        tables: updates_partitions.then(|| call.all_transition_tables()),
        moved_rows: false,
        // Only rules on changes need to know.
        stays_put: updates_partitions
            && !target.plan.checks.changes.all.is_empty()
            && !call.may_move_rows(),
        is_screened: event == Event::Insert
            || (event == Event::Update && target.plan.screens_updates && !call.is_cascade()),
    });
    with_running(|running| running.push(statement));
}

fn deliver(call: &TriggerCall) {
    let (mut target, event) = (plan::target(call.relation()), call.event());
    if target.after_trigger(event).is_none_or(|(trigger, _)| trigger != call.trigger()) {
        return;
    }
    if target.plan.table.partitioned && !target.plan.checks.others.is_empty() {
        // A partition may have come since we locked this one, and `unique` must probe it.
        invalidation::catch_up();
        target = plan::target(target.id);
    }
    let mut statement = take(call.statement()).unwrap_or_else(|| Statement::new(call.statement()));
    let is_this = |each: &mut Announcement| (each.relation, each.event) == (target.id, event);
    let announced = statement.awaited.extract_if(.., is_this).last();
    if let Some(tables) = announced.as_ref().and_then(|announced| announced.tables) {
        fetch_moved_rows(call, &target, tables, &mut statement);
    }
    if event == Event::Delete {
        with_cascades(|cascades| cascades.forget(target.id));
    }
    // A cascade's rows are not those of the command that is running.
    let unsettled = if announced.is_some() { Unsettled::Command } else { Unsettled::Unknown };
    let stays_put = announced.as_ref().is_some_and(|announced| announced.stays_put);
    let moved_rows = announced.is_some_and(|announced| announced.moved_rows);
    let [old, new] = call.transition_tables(&target.layout);
    let is_on_shard = target.plan.table.shard.is_some();
    if let (Event::Insert, Some(rows)) = (event, &new)
        && statement.awaited.is_empty()
        && statement.parts.is_empty()
        && statement.screens.is_empty()
        && citus::sparing_savepoints(is_on_shard, || shortcut::proves_insert(&target, call, rows))
    {
        return;
    }
    statement.parts.push(Part { target, event, moved_rows, stays_put, old, new });
    match statement.awaited.is_empty() {
        true => citus::sparing_savepoints(is_on_shard, || assemble::finish(statement, unsettled)),
        false => with_running(|running| running.push(statement)),
    }
}

/// When a MERGE moves a row to another partition, the server puts it in the transition tables of
/// INSERT and DELETE, and fires their triggers only if the MERGE has such an action.
fn fetch_moved_rows(
    call: &TriggerCall,
    target: &Target,
    tables: TransitionTables,
    statement: &mut Statement,
) {
    for event in [Event::Insert, Event::Delete] {
        let awaited = statement.awaited.iter().map(|each| (each.relation, each.event));
        let delivered = statement.parts.iter().map(|part| (part.target.id, part.event));
        let fires_anyway = awaited.chain(delivered).any(|each| each == (target.id, event));
        if let Some((trigger, _)) =
            target.after_trigger(event).filter(|(_, enabled)| !fires_anyway && enabled.now())
        {
            // Asking for our trigger would cancel those that a cascade has queued, the user's too.
            if event != Event::Delete || !with_cascades(|cascades| cascades.is_queued(target.id)) {
                call.also_fire(trigger, event, tables);
            }
            let (relation, root) = (target.id, target.plan.table.id);
            statement.awaited.push(Announcement {
                relation,
                root,
                event,
                tables: None,
                moved_rows: true,
                stays_put: false,
                is_screened: false,
            });
        }
    }
}

/// Answers whether the row is written. It is only ever set aside while an AFTER trigger is awaited,
/// which will put it in the quarantine table. An update is skipped before its row starts to move.
pub fn on_row(call: &TriggerCall) -> bool {
    if !call.is_before() || !call.is_for_a_row() {
        return true;
    }
    let (id, event) = (call.statement(), call.event());
    let address = (event != Event::Insert).then(|| call.address());
    let is_screened = with_statement(id, |statement| {
        let earlier = std::mem::replace(&mut statement.movement, Movement::None);
        match (event, address) {
            (Event::Update, Some(address)) => statement.movement = Movement::Updating(address),
            (Event::Delete, Some(address)) if earlier == Movement::Updating(address) => {
                statement.movement = Movement::Moving
            }
            _ => {}
        }
        // A trigger may have skipped the moved row's insert, and then this row is another.
        statement.skipped_screening |= event == Event::Insert && earlier == Movement::Moving;
        match event {
            Event::Insert => earlier != Movement::Moving,
            _ => statement.awaited.iter().any(|each| each.event == event && each.is_screened),
        }
    });
    // A replay has screened its updates beforehand.
    if is_screened != Some(true) || (event == Event::Update && replaying::is_replay(id)) {
        return true;
    }
    let target = plan::target(call.relation());
    let root = target.plan.table.id;
    let taken = with_statement(id, |statement| {
        statement
            .awaited
            .iter()
            .find(|each| (each.root, each.event) == (root, event) && each.is_screened)?;
        let place = statement.screens.iter().position(|screen| screen.table.id == root);
        Some(place.map(|place| statement.screens.swap_remove(place)))
    });
    let mut screen = match taken.flatten() {
        Some(Some(screen)) => screen,
        Some(None) if replaying::is_replay(id) || settings::QUARANTINE.get() => {
            Box::new(Screen::new(&target.plan.table, target.plan.screening()))
        }
        _ => {
            with_statement(id, |statement| statement.skipped_screening = true);
            return true;
        }
    };
    screen.had_last_word &= target.screens_last;
    let passes = citus::sparing_savepoints(target.plan.table.shard.is_some(), || match event {
        Event::Insert => target.adapted(call.row(), false, |row| {
            screen.examine_insert(row, &|generate| call.conflicts(generate), replaying::current_row)
        }),
        _ => target.adapted(call.row(), true, |old| {
            target.adapted(call.new_row(), false, |new| {
                screen.examine_update(old, new, call.is_upsert())
            })
        }),
    });
    // The server tests only rows that it has written. A replay would put this one where its writer
    // could not have.
    if !passes {
        call.require_check_options();
    }
    with_statement(id, |statement| {
        statement.screens.push(screen);
        if !passes {
            statement.movement = Movement::None;
        }
    })
    .expect("the statement is still running");
    passes
}

/// Normally the statement is gone by now. One that was announced but never delivered is a foreign
/// key's cascade, whose AFTER triggers fire with the outer statement.
fn ended(id: StatementId) {
    let Some(statement) = take(id) else { return };
    CAPTURE.with(|capture| capture.had_cascade |= !statement.awaited.is_empty());
    let deletes = statement.awaited.iter().filter(|each| each.event == Event::Delete);
    deletes.for_each(|each| {
        with_cascades(|cascades| cascades.note(each.relation, statement.subtransaction))
    });
    if transaction::is_in_progress()
        && !(statement.parts.is_empty() && statement.screens.is_empty())
    {
        CAPTURE
            .with(|capture| capture.unjudged = capture.unjudged.or(Some(statement.subtransaction)));
    }
}

/// For a statement that has just ended.
pub(super) fn is_outermost() -> bool {
    with_running(|running| running.is_empty()) && trigger::depth() <= 1
}

pub fn all_are_delivered() -> bool {
    CAPTURE.with(|capture| capture.running.is_empty() && !capture.had_cascade)
}

/// A last line of defence, at commit.
pub fn refuse_unjudged() {
    CAPTURE.with(|capture| capture.had_cascade = false);
    let holds_rows =
        |statement: &Statement| !statement.parts.is_empty() || !statement.screens.is_empty();
    if CAPTURE.with(|capture| capture.unjudged.is_some() || capture.running.iter().any(holds_rows))
    {
        Error::new(SqlState::WRONG_STATE, "a statement ended before its checks were judged")
            .hint("Do not change triggers or session_replication_role from inside a write.")
            .raise();
    }
}

/// Forgets the statements of a subtransaction that has been rolled back.
pub fn discard_from(subtransaction: Subtransaction) {
    let _dropped: Vec<Statement> = CAPTURE.with(|capture| {
        capture.cascades.discard_from(subtransaction);
        capture.had_cascade &= subtransaction > 0;
        capture.unjudged.take_if(|since| *since >= subtransaction);
        capture.running.extract_if(.., |each| each.subtransaction >= subtransaction).collect()
    });
}

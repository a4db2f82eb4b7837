//! Knowing that no row has changed behind the totals' back.
//!
//! A stamp is a hash of all that changes when that can happen. Each disabling of a trigger or a check
//! leaves a new version of a row of `pg_trigger`. A TRUNCATE or a rewrite leaves a new file, and a
//! partition brings or takes its triggers. Any other unseen write leaves a *mark*: one made in replica
//! mode, or by logical replication, fires a row trigger for that. `croft.totals` is unlogged and not
//! dumped, so a crash, a promotion or a restore leaves none of it. A column's new type has the check
//! stored again.

use super::Totals;
use crate::catalog::triggers::Installed;
use crate::check::Check;
use crate::pg::invalidation::{Watch, catch_up};
use crate::pg::lock::{self, Mode, Target};
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::totals::{Shelf, Store, StoredKey, stable_hash};
use crate::pg::{Oid, session, spi, transaction};

/// The lock space of writers that fire no statement trigger. No check has as many spaces of its own.
const UNSEEN_WRITERS: u16 = 0x3FFF;

/// The part that comes from the catalogs.
pub struct Cached(Watch, Option<String>);

fn marks(table: Oid) -> Shelf<'static> {
    Shelf { table, site: 0, name: "" }
}

/// Voids all totals of the table's rows, from when this transaction's changes are seen.
pub fn mark(table: Oid) {
    let Some(store) = Store::open() else { return };
    let earlier = store.entries(marks(table), None, usize::MAX);
    earlier.iter().for_each(|mark| _ = store.try_delete(mark));
    store.insert(marks(table), 0, Some(transaction::unique_number()), &StoredKey::default(), &[]);
}

/// For a table that has no totals any more. Any later ones will have another trigger in their stamp.
pub fn forget_marks(table: Oid) {
    let Some(store) = Store::open() else { return };
    store.entries(marks(table), None, usize::MAX).iter().for_each(|it| _ = store.try_delete(it));
}

/// A prepared transaction outlives a crash, and its mark does not. Its lock does.
pub fn mark_unseen_write(table: Oid) {
    lock::acquire(Target::whole(table, UNSEEN_WRITERS), Mode::IntentExclusive);
    mark(table);
}

pub(super) fn has_unseen_writer(table: Oid) -> bool {
    let target = Target::whole(table, UNSEEN_WRITERS);
    lock::try_acquire(target, Mode::Shared)
        .inspect(|_| lock::release(target, Mode::Shared))
        .is_none()
}

impl Totals {
    /// `None` while some writes would be unseen. Take it before reading the rows that it is to vouch for.
    pub(super) fn stamp(&self, check: &Check, store: &Store) -> Option<i64> {
        check.as_owner(|| self.may_read_rows(check)).then_some(())?;
        let mut marks: Vec<_> = store
            .entries(marks(self.table.id), None, usize::MAX)
            .iter()
            .map(|it| it.stamp)
            .collect();
        marks.sort_unstable();
        let versions = self.versions(check)?;
        Some(stable_hash(
            &marks.iter().flatten().fold(versions, |text, mark| format!("{text} {mark}")),
        ))
    }

    /// Otherwise a pass would tell of rows that the owner cannot read.
    fn may_read_rows(&self, check: &Check) -> bool {
        let (table, search) = (self.table.id, check.compiled().expect("it has totals").search());
        let columns = &search.store(self.site).read;
        let may_select_each =
            || !columns.is_empty() && columns.iter().all(|it| session::may_select(table, *it));
        (session::may_select_all(table) || may_select_each())
            && !session::row_security_applies(table)
    }

    pub fn can_be_kept(&self, check: &Check) -> bool {
        self.versions(check).is_some()
    }

    fn versions(&self, check: &Check) -> Option<String> {
        catch_up();
        let cached = self.stamp.take().filter(|Cached(watch, _)| !watch.is_stale());
        let cached = cached.unwrap_or_else(|| self.read_catalogs(check));
        let versions = cached.1.clone();
        self.stamp.replace(Some(cached));
        versions
    }

    fn read_catalogs(&self, check: &Check) -> Cached {
        let watch = Watch::new();
        [check.table.id, self.table.id].into_iter().for_each(|table| watch.relation(table));
        let members = relation::family(self.table.id, Lock::Read);
        members.iter().for_each(|member| watch.relation(*member));
        let versions = spi::catalog(
            "SELECT md5(string_agg(concat_ws(' ', t.oid, t.xmin, t.ctid, pg_relation_filenode(tgrelid)), ' ' ORDER BY t.oid)),
                    count(*) FILTER (WHERE t.oid = $2::oid AND convert_from(substr(tgargs, 1, length(tgargs) - 1), getdatabaseencoding()) = $3)
             FROM pg_trigger t
             WHERE t.oid = $2::oid OR tgrelid = ANY ($1::oid[]) AND tgnargs = 0 AND NOT tgisinternal",
            &[&members, &check.id, &check.definition.to_json()],
        );
        let sees_all = |member: &Oid| {
            Installed::triggers_only(&Relation::open(*member, Lock::Read)).sees_every_write()
        };
        // The check may have been changed, or disabled, since this connection read it.
        let is_current = versions[0].number(1) == 1;
        let versions =
            (is_current && members.iter().all(sees_all)).then(|| versions[0].text(0).to_owned());
        Cached(watch, versions)
    }
}

//! Knowing without a search whether any group is kept. Most checks have none.
//!
//! Making or deleting a base sends an invalidation. A writer that can do harm holds its group's lock
//! before it asks, so it has heard of any base that was made for that group.

use super::Totals;
use crate::check::Check;
use crate::pg::invalidation::{Watch, catch_up};
use crate::pg::totals::Store;

#[derive(Default)]
pub struct Presence(Option<(Watch, bool)>);

impl Totals {
    pub fn has_any(&self, check: &Check) -> bool {
        catch_up();
        if let Some((watch, has_any)) = &self.presence.borrow().0
            && !watch.is_stale()
        {
            return *has_any;
        }
        let Some(store) = Store::open() else { return false };
        let watch = store.watch_bases();
        let has_any = !store.entries(self.shelf(check), None, 1).is_empty();
        self.presence.replace(Presence(Some((watch, has_any))));
        has_any
    }
}

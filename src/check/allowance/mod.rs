//! `allow_existing`: telling the writes that make a rule fail, or fail worse, from those that do not.
//!
//! Such a check passes over harmless changes as if it had held before. That leaves the changes which
//! look harmful one by one, but together move a count or a sum toward its bound. [`net`] drops them
//! where one direction is always safe. Where the direction depends on the rows, as under
//! `sum(amount) = 0`, [`progress`] compares a failing group with what it was before. If either cannot
//! tell, the rule must hold.

pub mod net;
pub mod progress;

use super::Check;
use super::delta::Change;
use super::search::Site;
use crate::pg::store::Rows;

/// All that were removed at `site`, and all that were added.
fn removed_and_added(check: &Check, site: Site, counted: &[Change]) -> [Rows; 2] {
    [false, true].map(|wanted| {
        let all = counted.iter().filter_map(|change| match change {
            Change::Counted { site: at, adds, rows } if (*at, *adds) == (site, wanted) => {
                Some(rows)
            }
            _ => None,
        });
        joined(check, site, all.collect())
    })
}

fn joined(check: &Check, site: Site, all: Vec<&Rows>) -> Rows {
    check.compiled().expect("it has sites").search().store(site).merged(&all)
}

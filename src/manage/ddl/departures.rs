//! Dropping a partition deletes its rows, which rules on changes must see while they are still there.

use crate::citus;
use crate::engine::{existing, plan};
use crate::pg::error::rolled_back;
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::{Oid, session, spi};

/// The table and those above it, from the root down. No lock is taken.
fn lineage(table: Oid) -> Vec<Oid> {
    let sql = "SELECT relid::oid FROM pg_partition_ancestors($1::oid::regclass)
               WITH ORDINALITY AS above (relid, height) ORDER BY height DESC";
    spi::catalog(sql, &[&table]).iter().map(|record| record.oid(0)).collect()
}

fn judges_deletes(root: Oid) -> bool {
    // The rollback releases the lock, which the command is about to take in a stronger mode.
    rolled_back(|| {
        Relation::try_open(root, Lock::Read).is_some_and(|root| !citus::is_copy(&root))
            && plan::target(root).plan.checks.changes.judging_deletes().next().is_some()
    })
}

/// For `DROP TABLE`. Gives the tables whose rows it has judged.
pub fn before_drop(tables: &[Oid]) -> Vec<Oid> {
    let mut judged = Vec::new();
    // A stranger must not hold up writers, or learn anything of the rows.
    let is_own = |table: &&Oid| session::owns(**table);
    for table in tables.iter().filter(|it| relation::is_partition(**it)).filter(is_own) {
        let lineage = lineage(*table);
        let [above @ .., _] = &lineage[..] else { continue };
        let Some((root, parent)) = above.first().zip(above.last()) else { continue };
        if above.iter().any(|it| tables.contains(it)) || !judges_deletes(*root) {
            continue;
        }
        // The command's own locks, in its order.
        Relation::try_open(*parent, Lock::Exclusive);
        if Relation::try_open(*table, Lock::Exclusive).is_some_and(|it| it.root() == *root) {
            judged.extend(relation::family(*table, Lock::Exclusive));
            existing::judge_departure(*root, *table);
        }
    }
    judged
}

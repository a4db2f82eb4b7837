//! `unique` and references, against their native twins.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::orders;
use crate::rules::{foreign_key, native_unique, reference, unique};
use crate::side::Side;
use crate::table::thousands;

pub fn groups(scale: Scale) -> Vec<Group> {
    let (rows, commits): (u64, u64) = (scale.of(1_000_000), scale.of(20_000));
    let copy = (format!("COPY of {} rows", thousands(rows)), orders::copy(rows));
    let one_row =
        (format!("{} one-row commits", thousands(commits)), orders::one_row_commits(commits));
    let unique_line = |name: &str, (work, side): &(String, Side)| -> Line {
        Line::time(
            name,
            &format!("{work}, `unique`"),
            &unique(side.clone()),
            &native_unique(side.clone()),
        )
    };
    let reference_line = |name: &str, (work, side): &(String, Side)| -> Line {
        Line::time(
            name,
            &format!("{work}, reference subquery"),
            &reference(side.clone()),
            &foreign_key(side.clone()),
        )
    };
    vec![
        Group::new(3, [unique_line("unique-copy", &copy).at_most(1.15)]),
        Group::new(7, [unique_line("unique-one-row", &one_row).at_most(1.25)]),
        Group::new(3, [reference_line("reference-copy", &copy).at_most(0.50)]),
        Group::new(7, [reference_line("reference-one-row", &one_row).at_most(0.90)]),
    ]
}

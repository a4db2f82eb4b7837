//! How the time to add a check grows with those that its table has.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::side::{Expect, Side, Step, Work, in_server};

pub fn groups(_: Scale) -> Vec<Group> {
    let work = "adding a table's 999th check";
    let peer = adding(99).labelled("its 99th");
    vec![Group::new(9, [Line::time("tenfold-checks", work, &adding(999), &peer).at_most(12.0)])]
}

/// All have one default name, so that the new one must be numbered past them.
fn adding(nth: u64) -> Side {
    let earlier = "PERFORM croft.add_check('t', format('amount > -%s', i))";
    let name = format!("check_amount{}", nth - 1);
    Side {
        extension: true,
        setup: vec!["CREATE TABLE t (amount int)".to_owned(), in_server(1, nth - 1, earlier)],
        reset: vec!["SELECT croft.drop_check(tbl, name) FROM croft.catalog WHERE definition ->> 'rule' = 'amount > 0'".to_owned()],
        work: Work::Steps(vec![Step::value("SELECT croft.add_check('t', 'amount > 0')", name)]),
        verify: vec![Step::count("croft.catalog", nth)],
        proofs: vec![Step::new("INSERT INTO t VALUES (0)", Expect::rejected_by("amount > 0"))],
        ..Side::default()
    }
}

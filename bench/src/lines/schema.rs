//! What many partitions cost a write, and what the event triggers cost unrelated DDL.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::orders;
use crate::rules::row_rules;
use crate::side::{Expect, Side, Step, Work, in_server};
use crate::table::thousands;

pub fn groups(scale: Scale) -> Vec<Group> {
    vec![partitions(scale.of(500), scale.of(20_000)), ddl(scale.of(300), scale.of(1000))]
}

/// Hashing sends each row to another partition, so remembering only the last one does not help.
fn partitions(partitions: u64, rows: u64) -> Group {
    let warm_up = 10 * partitions;
    let partition = format!(
        "EXECUTE format('CREATE UNLOGGED TABLE orders_%s PARTITION OF orders
                         FOR VALUES WITH (MODULUS {partitions}, REMAINDER %1$s)', i)"
    );
    let unchecked = Side {
        setup: vec![
            format!(
                "CREATE TABLE orders ({}, PRIMARY KEY (id)) PARTITION BY HASH (id)",
                orders::columns()
            ),
            in_server(0, partitions - 1, &partition),
        ],
        prime: Some(vec![orders::commit_each(rows + 1, rows + warm_up)]),
        verify: vec![Step::count("orders", rows + warm_up)],
        ..orders::one_row_commits(rows)
    };
    let work =
        format!("{} one-row commits into {partitions} partitions, 8 row rules", thousands(rows));
    Group::new(
        5,
        [Line::time("partitions", &work, &row_rules(unchecked.clone()), &unchecked).at_most(1.35)],
    )
}

fn ddl(tables: u64, pins: u64) -> Group {
    let body = "CREATE UNLOGGED TABLE scratch (id bigint PRIMARY KEY, amount int); COMMIT;
                DROP TABLE scratch; COMMIT";
    let without = Side {
        reset: vec!["VACUUM".to_owned()],
        verify: vec![Step::count("pg_class WHERE relname = 'scratch'", 0)],
        ..orders::filled_by(Work::quiet(in_server(1, tables, body)), 0)
    }
    .labelled("without the extension");
    // Only an event trigger can refuse this.
    let inheritance =
        Step::new("CREATE UNLOGGED TABLE heir () INHERITS (orders)", Expect::Error("0A000"));
    let ours = row_rules(without.clone()).proved_by([inheritance]);
    let work = format!("creating and dropping {tables} unchecked tables beside a checked one");
    // Both sides have the tables, since a larger catalog costs something too.
    let create = "EXECUTE format('CREATE UNLOGGED TABLE pinned_%s (a int)', i); COMMIT";
    let crowded = without.clone().then(in_server(1, pins, create));
    let pin = r#"PERFORM croft.apply(('pinned_' || i)::regclass, '{"checks": ["a > 0"], "pinned": true}'); COMMIT"#;
    let replace = "DROP TABLE pinned_1; CREATE UNLOGGED TABLE pinned_1 AS SELECT 0 AS a";
    let pinned =
        Side { extension: true, ..crowded.clone() }.then(in_server(1, pins, pin)).proved_by([
            Step::count("croft.pins", pins),
            Step::new(replace, Expect::rejected_by("a > 0")),
        ]);
    let beside_pins =
        format!("creating and dropping {tables} unchecked tables beside {} pins", thousands(pins));
    Group::new(
        7,
        [
            Line::time("ddl", &work, &ours, &without).at_most(1.20),
            Line::time("ddl-pins", &beside_pins, &pinned, &crowded).at_most(1.20),
        ],
    )
}

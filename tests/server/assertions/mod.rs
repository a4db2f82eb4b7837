//! Assertions and `acyclic` as features. `corpus` has the shapes of condition.

mod acyclic;
mod adding;
mod everywhere;
mod harmless;
mod notices;
mod samples;
mod symmetric;

use croft_tests::*;

const ORGS: &str = "CREATE TABLE orgs (id int PRIMARY KEY, seats int, secret text);
    CREATE TABLE members (id int PRIMARY KEY, org int, note text);
    CREATE INDEX ON members (org);
    INSERT INTO orgs VALUES (1, 1, 'hush'), (2, 2, 'hush');
    INSERT INTO members VALUES (1, 1)";
const SEATS: &str = "NOT EXISTS (SELECT FROM orgs o WHERE o.seats < (SELECT count(*) FROM members m WHERE m.org = o.id))";
const ONE_TOO_MANY: &str = "INSERT INTO members VALUES (2, 1)";

/// `options` is empty, or named arguments.
fn add_assertion(name: &str, condition: &str, options: &str) -> String {
    let comma = if options.is_empty() { "" } else { ", " };
    format!("SELECT croft.add_assertion({}, {}{comma}{options})", lit(name), lit(condition))
}

fn with_seats() -> Db {
    let db = Db::new(ORGS);
    assert_eq!(db.quiet(&add_assertion("seats", SEATS, "")).rows, [[Some("seats".to_owned())]]);
    db
}

//! How time grows with the rows of a replay, and with keys that all have one hash.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::side::{Expect, Side, Step, Work};
use crate::table::thousands;

pub fn groups(scale: Scale) -> Vec<Group> {
    let tenfold = |name: &str, what: &str, side: &dyn Fn(u64) -> Side| {
        let small: u64 = scale.of(5_000);
        let work = format!("{} rows, {what}", thousands(10 * small));
        let peer = side(small).labelled(&format!("{} rows", thousands(small)));
        let line = Line::time(&format!("tenfold-{name}"), &work, &side(10 * small), &peer);
        Group::new(3, [line.at_most(12.0)])
    };
    vec![
        tenfold("replay", "`replay`", &|rows| replay(rows, rows + 1)),
        tenfold("replay-refused", "`replay`, half refused natively", &|rows| replay(rows, 2)),
        tenfold("collisions", "`batch_unique` on one hash", &|rows| colliding(rows, "'abort'")),
        tenfold("collisions-quarantine", "quarantining `batch_unique` on one hash", &|rows| {
            colliding(rows, "'quarantine'")
        }),
    ]
}

/// A native constraint refuses one row in `every`.
fn replay(rows: u64, every: u64) -> Side {
    let counts = format!("{}|{}", rows - rows / every, rows / every);
    let fill = format!(
        "INSERT INTO items_quarantine (id, amount, stock)
         SELECT i, 1, i % {every} FROM generate_series(1, {rows}) i"
    );
    let side = Side {
        reset: vec!["TRUNCATE items, items_quarantine".to_owned(), fill],
        work: Work::Steps(vec![Step::value("SELECT * FROM croft.replay('items')", counts)]),
        verify: vec![Step::count("items", rows - rows / every)],
        ..Side::default()
    };
    side.then("CREATE TABLE items (id int PRIMARY KEY, amount int, stock int CHECK (stock > 0))")
        .check("items", "amount > 0", "'quarantine'")
        .proved_by([Step::new("INSERT INTO items VALUES (0, 0, 1)", Expect::Notice("QUARANTINED"))])
}

/// A bigint's hash is that of its two halves XORed.
fn colliding(rows: u64, on_failure: &str) -> Side {
    let side = Side {
        reset: vec!["TRUNCATE items".to_owned()],
        work: Work::quiet(format!(
            "INSERT INTO items SELECT i << 32 | i FROM generate_series(1::bigint, {rows}) i"
        )),
        verify: vec![Step::count("items", rows)],
        ..Side::default()
    };
    let repeat = "INSERT INTO items VALUES (0); UPDATE items SET id = 0";
    side.then("CREATE TABLE items (id bigint)")
        .check("items", "batch_unique(id)", on_failure)
        .proved_by([Step::new(repeat, Expect::rejected_by("batch_unique(id)"))])
}

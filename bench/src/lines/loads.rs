//! Batch forms that judge a transaction, against the same ones judging each statement, `drift`
//! against a fixed bound, and what a long run of batches leaves behind.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::orders;
use crate::side::{Expect, Side, Step, Work, in_server};
use crate::table::thousands;

/// Each rule with rows that break it alone.
const RULES: [(&str, &str); 3] = [
    ("row_count(min => 2)", "(1, 1, 1, 'a')"),
    ("null_rate(customer, max => 0.1)", "(1, NULL, 1, 'a'), (2, NULL, 1, 'a')"),
    ("batch_unique(id)", "(1, 1, 1, 'a'), (1, 1, 1, 'a')"),
];

pub fn groups(scale: Scale) -> Vec<Group> {
    vec![deferred(scale), drift(scale.of(1_000_000)), history(scale.of(100_000))]
}

fn drift(rows: u64) -> Group {
    let with = |rule: &str| {
        let empty_batch = "INSERT INTO orders SELECT * FROM orders WHERE false";
        let proof = Step::new(empty_batch, Expect::rejected_by(rule));
        orders::copy(rows).check("orders", rule, "").proved_by([proof])
    };
    let ours = with("drift(count(*), max_change => 0.5, warm_up => 1)");
    let theirs = with("per_batch(count(*) > 0)").labelled("per_batch");
    let work = format!("COPY of {} rows under drift", thousands(rows));
    Group::new(5, [Line::time("drift", &work, &ours, &theirs).at_most(1.10)])
}

fn history(fewer: u64) -> Group {
    let (rule, rows) = RULES[1];
    let bounded =
        "SELECT count(*) BETWEEN 1 AND current_setting('croft_checks.failure_log_size')::int
                   FROM croft.history";
    let side = |batches: u64| {
        let batch = "INSERT INTO landing VALUES (i, 1, 1, 'a'); COMMIT";
        let side = Side {
            reset: vec!["TRUNCATE landing".to_owned()],
            work: Work::quiet(in_server(1, batches, batch)),
            verify: vec![
                Step::count("landing", batches),
                Step::value(bounded, "t"),
                Step::count("croft.stats", 1),
            ],
            ..Side::default()
        };
        let breach = format!("INSERT INTO landing VALUES {rows}");
        side.then(
            "CREATE UNLOGGED TABLE landing (id int, customer int, total numeric, status text)",
        )
        .check("landing", rule, "")
        .proved_by([Step::new(breach, Expect::rejected_by(rule))])
    };
    let work = format!("{} batches, each noted in croft.history", thousands(10 * fewer));
    let peer = side(fewer).labelled(&format!("{} batches", thousands(fewer)));
    Group::new(1, [Line::time("tenfold-history", &work, &side(10 * fewer), &peer).at_most(12.0)])
}

fn deferred(scale: Scale) -> Group {
    let statements: u64 = scale.of(1_000);
    let piece = "INSERT INTO landing SELECT n, n % 1000, n / 100.0, 'new'
                 FROM generate_series(i * 1000, i * 1000 + 999) n";
    let breaks = |(rule, rows): (&str, &str)| {
        Step::new(format!("INSERT INTO landing VALUES {rows}"), Expect::rejected_by(rule))
    };
    let side = Side {
        reset: vec!["TRUNCATE landing".to_owned()],
        work: Work::quiet(in_server(1, statements, piece)),
        verify: vec![Step::count("landing", statements * 1000)],
        ..Side::default()
    };
    let side = side
        .then("CREATE TABLE landing (id int, customer int, total numeric, status text)")
        .proved_by(RULES.map(breaks));
    let with = |options| {
        RULES.iter().fold(side.clone(), |side, (rule, _)| side.check("landing", rule, options))
    };
    let work = format!("{} INSERTs of 1,000 rows, 3 deferred batch forms", thousands(statements));
    let (ours, theirs) = (with("deferred => true"), with("").labelled("judged by statement"));
    Group::new(5, [Line::time("deferred-batch", &work, &ours, &theirs).at_most(1.20)])
}

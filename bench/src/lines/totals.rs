//! Rules on large groups, against small ones and against a balance that a trigger keeps.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::side::{Expect, Side, Step, Work, in_server};
use crate::table::thousands;

const RULE: &str = "per_group(account, sum(amount) >= 0)";
const OVERDRAFT: &str = "INSERT INTO entries (account, amount) VALUES (1, -1e12)";
const WITHDRAWAL: &str = "INSERT INTO entries (account, amount) VALUES (1, -0.01); COMMIT";
const CLIENTS: u64 = 8;

pub fn groups(scale: Scale) -> Vec<Group> {
    let commits = scale.of(3_000);
    let withdrawals = |entries: u64| Side {
        work: Work::quiet(in_server(1, commits, WITHDRAWAL)),
        ..account(entries, commits)
    };
    let line = |name: &str, entries: u64, peer: Side| {
        let work = format!("withdrawals from an account of {} entries", thousands(entries));
        Group::new(5, [Line::time(name, &work, &checked(withdrawals(entries)), &peer).at_most(1.5)])
    };
    let (large, medium) = (scale.of(1_000_000), scale.of(100_000));
    vec![
        line("totals-size", large, checked(withdrawals(100)).labelled("of 100")),
        line("totals-trigger", medium, balance_row(withdrawals(medium))),
        aged(&checked(withdrawals(100_000)), [large, scale.of(1_000)]),
        deposits(medium, scale.of(100)),
        average([scale.of(5_000_000), scale.of(50_000)], commits),
    ]
}

/// The entries of earlier rounds stay, since taking them out would void the totals.
fn account(entries: u64, added: u64) -> Side {
    Side {
        verify: vec![Step::value(
            format!("SELECT count(*) >= {entries} + {added} FROM entries"),
            "t",
        )],
        ..Side::default()
    }
    .then(format!(
        "CREATE UNLOGGED TABLE entries (id bigserial PRIMARY KEY, account int, amount numeric);
         INSERT INTO entries (account, amount) SELECT 1, 100 FROM generate_series(1, {entries});
         CREATE INDEX ON entries (account); ANALYZE entries"
    ))
}

fn checked(side: Side) -> Side {
    side.check("entries", RULE, "").proved_by([Step::new(OVERDRAFT, Expect::rejected_by(RULE))])
}

fn balance_row(side: Side) -> Side {
    side.then(
        "CREATE UNLOGGED TABLE balances (account int PRIMARY KEY, balance numeric CHECK (balance >= 0));
         INSERT INTO balances SELECT account, sum(amount) FROM entries GROUP BY account;
         CREATE FUNCTION post() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN UPDATE balances SET balance = balance + NEW.amount WHERE account = NEW.account;
                    RETURN NULL; END';
         CREATE TRIGGER post AFTER INSERT ON entries FOR EACH ROW EXECUTE FUNCTION post()",
    )
    .proved_by([Step::new(OVERDRAFT, Expect::Error("23514"))])
    .labelled("a balance row with a `CHECK`, kept by a trigger")
}

/// What is kept must still fit one page, besides its index.
fn aged(account: &Side, [many, few]: [u64; 2]) -> Group {
    let after = |writes: u64| {
        let mut side = account.clone().then(in_server(1, writes, WITHDRAWAL));
        side.verify.push(Step::value("SELECT pg_relation_size('croft.totals')", "8192"));
        side
    };
    let work = format!("withdrawals after {} others", thousands(many));
    let peer = after(few).labelled(&format!("after {}", thousands(few)));
    Group::new(5, [Line::time("totals-age", &work, &after(many), &peer).at_most(1.5)])
}

fn deposits(entries: u64, each: u64) -> Group {
    let script = "BEGIN;\nINSERT INTO entries (account, amount) VALUES (1, 1);\nSELECT pg_sleep(0.005);\nCOMMIT;";
    let side = Side {
        work: Work::Pgbench {
            script: script.to_owned(),
            clients: CLIENTS,
            transactions_each: each,
        },
        ..account(entries, CLIENTS * each)
    };
    let work = format!("{CLIENTS} clients deposit into one account, 5 ms a transaction");
    let line = Line::time("totals-deposits", &work, &checked(side.clone()), &balance_row(side));
    Group::new(3, [line.at_most(0.25)])
}

fn average([large, small]: [u64; 2], commits: u64) -> Group {
    let rule = "whole_table(avg(x) < 90)";
    let side = |rows: u64| {
        Side {
            work: Work::quiet(in_server(1, commits, "INSERT INTO readings VALUES (i % 100); COMMIT")),
            verify: vec![Step::value(format!("SELECT count(*) >= {rows} + {commits} FROM readings"), "t")],
            ..Side::default()
        }
        .then(format!("CREATE UNLOGGED TABLE readings AS SELECT g % 100 AS x FROM generate_series(1, {rows}) g"))
        .check("readings", rule, "")
        .proved_by([Step::new("INSERT INTO readings VALUES (2000000000)", Expect::rejected_by(rule))])
    };
    let work = format!("one row under `{rule}`, on {} rows", thousands(large));
    let peer = side(small).labelled(&format!("on {} rows", thousands(small)));
    Group::new(5, [Line::time("totals-table", &work, &side(large), &peer).at_most(1.5)])
}

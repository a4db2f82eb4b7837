//! Writers that want the same keys, and work that once grew faster than its size.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::side::{Expect, Side, Step, Work, in_server};
use crate::table::thousands;

const CLIENTS: u64 = 8;

pub fn groups(scale: Scale) -> Vec<Group> {
    let (attempts, rows) = (scale.of(2_000), scale.of(20_000));
    vec![
        race("race-taken", "one taken key", "0", attempts),
        race("race-new", "new keys", &format!("nextval('turn') / {CLIENTS} + 1"), attempts),
        renumbering(rows),
        null_keys(rows),
        check_now_loop(scale.of(2_000)),
    ]
}

fn table() -> Side {
    Side { reset: vec!["TRUNCATE t".to_owned()], ..Side::default() }
        .then("CREATE TABLE t (k int, v int)")
}

fn race(name: &str, what: &str, key: &str, attempts: u64) -> Group {
    // pgbench stops at an error, so the server catches it.
    let claim = format!(
        "CREATE SEQUENCE turn; CREATE FUNCTION claim() RETURNS void LANGUAGE plpgsql AS
         $$BEGIN INSERT INTO t VALUES ({key}); EXCEPTION WHEN unique_violation THEN NULL; END$$"
    );
    let side = Side {
        reset: vec!["TRUNCATE t; INSERT INTO t VALUES (0)".to_owned()],
        work: Work::Pgbench {
            script: "SELECT claim()".to_owned(),
            clients: CLIENTS,
            transactions_each: attempts,
        },
        verify: vec![Step::value("SELECT count(*) = count(DISTINCT k) FROM t", "t")],
        ..table().then(claim)
    }
    .proved_by([Step::new("INSERT INTO t VALUES (0)", Expect::Error("23505"))]);
    let peer = side.clone().then("CREATE UNIQUE INDEX ON t (k)").labelled("native `UNIQUE`");
    let work = format!("{CLIENTS} clients race for {what}, `unique`");
    Group::new(3, [Line::time(name, &work, &side.check("t", "unique(k)", ""), &peer).at_most(2.0)])
}

fn renumbering(rows: u64) -> Group {
    let side = Side {
        reset: vec![format!("TRUNCATE t; INSERT INTO t SELECT generate_series(1, {rows})")],
        work: Work::quiet("UPDATE t SET k = k + 1"),
        verify: vec![Step::count("t WHERE k > 1", rows)],
        ..table()
    }
    .proved_by([Step::new(
        "UPDATE t SET k = 1; SET CONSTRAINTS ALL IMMEDIATE",
        Expect::Error("23505"),
    )]);
    let peer = side
        .clone()
        .then("ALTER TABLE t ADD UNIQUE (k) DEFERRABLE INITIALLY DEFERRED")
        .labelled("native deferred `UNIQUE`");
    let ours = side.check("t", "unique(k)", "deferred => true");
    let work = format!("renumbering {} rows, deferred `unique`", thousands(rows));
    Group::new(3, [Line::time("renumber", &work, &ours, &peer).at_most(2.0)])
}

fn balances() -> Side {
    let overdraft = "INSERT INTO t VALUES (-1, -1); SELECT croft.check_now()";
    table()
        .then("CREATE INDEX ON t (k)")
        .check("t", "per_group(k, sum(v) >= 0)", "")
        .proved_by([Step::new(overdraft, Expect::rejected_by("per_group"))])
}

fn null_keys(rows: u64) -> Group {
    let side = |key: &str| Side {
        reset: vec![format!("TRUNCATE t; INSERT INTO t SELECT generate_series(1, 5 * {rows}), 1")],
        work: Work::quiet(format!(
            "INSERT INTO t SELECT CASE WHEN g * 5 > {rows} * 4 THEN {key} ELSE g END, 1
             FROM generate_series(1, {rows}) g"
        )),
        verify: vec![Step::count("t", 6 * rows)],
        ..balances()
    };
    let work = format!("{} rows, a fifth with a NULL key, `per_group`", thousands(rows));
    let peer = side("0").labelled("another key");
    Group::new(3, [Line::time("null-keys", &work, &side("NULL"), &peer).at_most(1.5)])
}

fn check_now_loop(small: u64) -> Group {
    let body = "BEGIN INSERT INTO t VALUES (i, 1); PERFORM croft.check_now(); PERFORM 1 / (i % 2);
                EXCEPTION WHEN division_by_zero THEN NULL; END";
    let side = |turns: u64| Side {
        work: Work::quiet(in_server(1, turns, body)),
        verify: vec![Step::count("t", turns.div_ceil(2))],
        ..balances()
    };
    let work = format!("{} savepoints, each with `check_now`", thousands(10 * small));
    let peer = side(small).labelled(&thousands(small));
    Group::new(3, [Line::time("tenfold-check-now", &work, &side(10 * small), &peer).at_most(12.0)])
}

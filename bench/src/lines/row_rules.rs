//! Eight row rules, under each way of writing.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::orders::{self, COPY, Data, ROW_RULES, TRUNCATE};
use crate::rules::{native_check, row_quarantine, row_rules, row_trigger, row_warnings};
use crate::side::{Expect, Side, Step, Work};
use crate::table::thousands;

pub fn groups(scale: Scale) -> Vec<Group> {
    let rows = scale.of(1_000_000);
    vec![
        copy(rows),
        insert_select(rows),
        update(rows),
        one_row(scale.of(50_000)),
        pgbench(scale.of(20_000)),
    ]
}

fn copy(rows: u64) -> Group {
    let work = format!("COPY of {} rows, 8 row rules", thousands(rows));
    let unchecked = orders::copy(rows);
    let ours = row_rules(unchecked.clone()).labelled("blocking checks, all passing");
    let native = native_check(unchecked.clone());
    let warnings = row_warnings(unchecked.clone());

    let first_rule = rows / ROW_RULES.len() as u64;
    let counted = format!("{} of {} rows", thousands(first_rule), thousands(rows));
    let failing = Side {
        data: Some(Data { rows, bad_every: Some(1) }),
        ..row_rules(orders::filled_by(
            Work::Steps(vec![Step::new(COPY, Expect::Rejected(counted))]),
            0,
        ))
    };
    let quarantining = Side {
        data: Some(Data { rows, bad_every: Some(100) }),
        work: Work::Steps(vec![Step::new(COPY, Expect::Notice("QUARANTINED"))]),
        verify: vec![
            Step::count("orders", rows - rows / 100),
            Step::count("orders_quarantine", rows / 100),
        ],
        ..row_quarantine(unchecked.clone())
    };
    Group::new(
        5,
        [
            Line::time("copy", &work, &ours, &native).at_most(1.05),
            Line::time("copy-unchecked", &work, &ours, &unchecked),
            Line::time("copy-trigger", &work, &ours, &row_trigger(unchecked.clone())),
            Line::time("copy-warnings", &format!("{work} as warnings"), &warnings, &ours)
                .at_most(1.10),
            Line::time("copy-failing", &format!("{work}, every row failing"), &failing, &ours)
                .at_most(1.50),
            Line::time(
                "copy-quarantine",
                &format!("{work}, 1% quarantined"),
                &quarantining,
                &native,
            )
            .at_most(1.25),
        ],
    )
}

fn insert_select(rows: u64) -> Group {
    let side = Side {
        data: Some(Data::clean(rows)),
        ..orders::filled_by(Work::quiet("INSERT INTO orders SELECT * FROM staging"), rows)
    }
    .then("CREATE UNLOGGED TABLE staging (LIKE orders); COPY staging FROM {file} (FREEZE)");
    let work = format!("INSERT ... SELECT of {} rows, 8 row rules", thousands(rows));
    Group::new(5, [against_check("insert-select", &work, side).at_most(1.10)])
}

fn update(rows: u64) -> Group {
    let side = Side {
        reset: vec![format!("{TRUNCATE}; {COPY} (FREEZE)")],
        work: Work::quiet("UPDATE orders SET quantity = quantity + 100"),
        verify: vec![Step::count("orders WHERE quantity > 100", rows)],
        ..orders::copy(rows)
    };
    let work = format!("UPDATE of {} rows, 8 row rules", thousands(rows));
    Group::new(3, [against_check("update", &work, side).at_most(1.10)])
}

fn one_row(rows: u64) -> Group {
    let work = format!("{} one-row commits in the server, 8 row rules", thousands(rows));
    let unchecked = orders::one_row_commits(rows);
    let ours = row_rules(unchecked.clone());
    Group::new(
        5,
        [
            against_check("one-row", &work, unchecked.clone()).at_most(0.50),
            Line::time("one-row-unchecked", &work, &ours, &unchecked),
            Line::time("one-row-trigger", &work, &ours, &row_trigger(unchecked.clone())),
        ],
    )
}

fn pgbench(rows: u64) -> Group {
    let clients: u64 = 2;
    let transactions_each = rows / clients;
    let rows = clients * transactions_each;
    let script = format!(
        "\\set n :n + 1\n\\set i :n * {clients} + :client_id\n{};\n",
        orders::insert(":i::bigint")
    );
    let unchecked = orders::filled_by(Work::Pgbench { script, clients, transactions_each }, rows);
    let work =
        format!("pgbench, {clients} clients, {} prepared inserts, 8 row rules", thousands(rows));
    Group::new(
        5,
        [
            against_check("pgbench", &work, unchecked.clone()).at_most(1.00),
            Line::time("pgbench-unchecked", &work, &row_rules(unchecked.clone()), &unchecked),
        ],
    )
}

fn against_check(name: &str, work: &str, unchecked: Side) -> Line {
    Line::time(name, work, &row_rules(unchecked.clone()), &native_check(unchecked))
}

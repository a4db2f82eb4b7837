//! The line that needs a Citus cluster, which `--citus` runs in place of the others.

use std::time::Instant;

use croft_tests::citus::Citus;
use croft_tests::lit;

use crate::lab::{SETTINGS, patient};
use crate::options::Options;
use crate::orders::{self, Data, ROW_RULES};
use crate::table::thousands;

const LIMIT: f64 = 1.15;

pub fn run(options: &Options) -> Result<(), String> {
    let (citus, rows) = (Citus::start(SETTINGS), options.scale.of(1_000_000));
    let admin = patient(citus.coordinator.admin());
    let file = lit(&citus.coordinator.scratch_path("orders").to_string_lossy());
    admin.run(&format!("COPY ({}) TO {file}", Data::clean(rows).query()));
    for table in ["checked", "native"] {
        admin.run(&format!(
            "CREATE UNLOGGED TABLE {table} ({}, PRIMARY KEY (id))",
            orders::columns()
        ));
        admin.run(&format!("SELECT create_distributed_table('{table}', 'id')"));
    }
    for rule in &ROW_RULES {
        admin.add("checked", rule.text);
        admin.run(&format!("ALTER TABLE native ADD CHECK ({})", rule.text));
    }
    let time = |table: &str| {
        admin.run(&format!("TRUNCATE {table}"));
        let start = Instant::now();
        admin.quiet(&format!("COPY {table} FROM {file}"));
        let seconds = start.elapsed().as_secs_f64();
        assert_eq!(admin.count(table), rows);
        for rule in &ROW_RULES {
            let breach = orders::insert_odd(&[rule.breach]).replacen("orders", table, 1);
            admin.fails(&breach).code("23514");
        }
        seconds
    };
    let round = |number: usize| match number % 2 {
        0 => (time("checked"), time("native")),
        _ => {
            let native = time("native");
            (time("checked"), native)
        }
    };
    let (ours, theirs): (Vec<f64>, Vec<f64>) = (0..options.rounds.unwrap_or(5)).map(round).unzip();
    let best = |times: &[f64]| times.iter().copied().fold(f64::INFINITY, f64::min);
    let by_round: Vec<f64> = ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs).collect();
    let (ratio, worst) =
        (best(&ours) / best(&theirs), by_round.iter().copied().fold(0.0, f64::max));
    println!(
        "citus-copy: COPY of {} rows to two workers, 8 row rules, against native CHECK: {ratio:.2} ({:.2} to {worst:.2} by round)",
        thousands(rows),
        best(&by_round)
    );
    (ratio <= LIMIT).then_some(()).ok_or_else(|| "over the limit: citus-copy".to_owned())
}

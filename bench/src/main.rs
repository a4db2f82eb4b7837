//! The benchmark. `bench/README.md` gives its options and its method.

mod callgrind;
mod cluster;
mod counts;
mod instructions;
mod lab;
mod line;
mod lines;
mod options;
mod orders;
mod race;
mod rules;
mod runner;
mod side;
mod table;
mod watch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use lab::Lab;
use line::Group;
use options::{Options, Scale};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("error: {why}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), String> {
    let options = Options::parse(std::env::args().skip(1))?;
    if options.citus {
        return cluster::run(&options);
    }
    let groups: Vec<Group> = options.select(lines::all(options.scale))?;
    if options.list {
        for line in groups.iter().flat_map(|group| &group.lines) {
            println!("{:30}{}", line.name, line.work);
        }
        return Ok(());
    }
    if options.instructions {
        return instructions::run(&options, &groups);
    }

    let mut lab = Lab::start();
    let mut broken: Vec<&str> = Vec::new();
    let mut missed: Vec<&str> = Vec::new();
    table::print_head(&lab.version(), options.scale);
    for group in &groups {
        let rounds = options.rounds.unwrap_or(group.rounds);
        // The harness panics on a wrong answer, which should not cost the remaining lines.
        let results = catch_unwind(AssertUnwindSafe(|| race::run(&mut lab, group, rounds)));
        for line in &group.lines {
            let figure = results.as_ref().ok().map(|results| line.figure(results));
            table::print_row(line, figure.as_ref());
            match figure {
                None => broken.push(&line.name),
                Some(figure) if figure.met() == Some(false) => missed.push(&line.name),
                Some(_) => {}
            }
        }
    }

    if !broken.is_empty() {
        Err(format!("could not measure: {}", broken.join(" ")))
    } else if !missed.is_empty() && options.scale == Scale::FULL {
        Err(format!("over the limit: {}", missed.join(" ")))
    } else {
        Ok(())
    }
}

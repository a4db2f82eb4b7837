//! Runs a group's sides in turn, round after round.

use crate::lab::Lab;
use crate::line::{Group, Line};
use crate::runner::{Runner, Stage};
use crate::side::{self, Side};
use crate::watch::{Peaks, peaks_during};

pub struct Sample {
    pub seconds: f64,
    pub peaks: Peaks,
}

pub struct Results<'a>(Vec<(&'a Side, Vec<Sample>)>);

impl Results<'_> {
    /// One sample for each round.
    pub fn of(&self, side: &Side) -> &[Sample] {
        let found = self.0.iter().find(|(other, _)| *other == side);
        &found.expect("the side is in the group").1
    }
}

pub fn run<'a>(lab: &mut Lab, group: &'a Group, rounds: usize) -> Results<'a> {
    let sides = side::distinct(group.lines.iter().flat_map(Line::sides));
    let stages: Vec<Stage> = sides.iter().map(|side| Stage::set_up(lab, side)).collect();
    let mut runners: Vec<Runner> = stages.iter().map(Runner::connect).collect();
    let mut samples: Vec<Vec<Sample>> = sides.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        // No side always goes first.
        for turn in (0..sides.len()).cycle().skip(round).take(sides.len()) {
            samples[turn].push(runners[turn].round(sample));
        }
    }
    runners.iter().for_each(Runner::prove);
    Results(sides.into_iter().zip(samples).collect())
}

fn sample(runner: &Runner) -> Sample {
    let mut seconds: f64 = 0.0;
    let mut work = || seconds = runner.work();
    let peaks = if runner.stage.side.watched {
        peaks_during(runner.conn.pid, &runner.stage.db.cluster.data_dir(), work)
    } else {
        work();
        Peaks::default()
    };
    Sample { seconds, peaks }
}

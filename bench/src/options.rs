//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::line::Group;

const USAGE: &str = "\
usage: make bench BENCH='[--list] [--citus] [--scale=0.01] [--rounds=7] [NAME...]'
       make bench BENCH='--instructions [--scale=0.01] [--save=FILE] [--compare=FILE] [NAME...]'";

/// The share of the stated rows that a run uses.
#[derive(Clone, Copy, PartialEq)]
pub struct Scale(pub f64);

impl Scale {
    pub const FULL: Self = Self(1.0);
    /// Callgrind runs a backend some fifty times slower.
    const COUNTED: Self = Self(0.01);

    /// Never so few that a rule has no row to fail.
    pub fn of(self, full: u64) -> u64 {
        ((full as f64 * self.0).round() as u64).max(10)
    }
}

pub struct Options {
    pub scale: Scale,
    /// Overrides each group's own number.
    pub rounds: Option<usize>,
    pub list: bool,
    pub citus: bool,
    /// Count instructions instead of reading the clock.
    pub instructions: bool,
    pub save: Option<PathBuf>,
    pub compare: Option<PathBuf>,
    names: Vec<String>,
}

impl Options {
    pub fn parse(arguments: impl Iterator<Item = String>) -> Result<Self, String> {
        let arguments: Vec<String> = arguments.collect();
        let instructions = arguments.iter().any(|argument| argument == "--instructions");
        let mut options = Self {
            scale: if instructions { Scale::COUNTED } else { Scale::FULL },
            rounds: None,
            list: false,
            citus: false,
            instructions,
            save: None,
            compare: None,
            names: Vec::new(),
        };
        for argument in arguments {
            let invalid = || format!("invalid option {argument}\n{USAGE}");
            match argument.split_once('=') {
                Some(("--scale", share)) => {
                    let share = share.parse().ok().filter(|share| (0.001..=10.0).contains(share));
                    options.scale = Scale(share.ok_or_else(invalid)?);
                }
                Some(("--rounds", rounds)) if !instructions => {
                    let rounds: NonZeroUsize = rounds.parse().map_err(|_| invalid())?;
                    options.rounds = Some(rounds.get());
                }
                Some(("--save", file)) if instructions => options.save = Some(file.into()),
                Some(("--compare", file)) if instructions => options.compare = Some(file.into()),
                _ if argument == "--instructions" => {}
                _ if argument == "--citus" => options.citus = true,
                _ if argument == "--list" => options.list = true,
                _ if argument.starts_with('-') => return Err(invalid()),
                _ => options.names.push(argument),
            }
        }
        Ok(options)
    }

    /// Keeps the lines asked for: by whole name, or else by the start of their names.
    pub fn select(&self, mut groups: Vec<Group>) -> Result<Vec<Group>, String> {
        if self.names.is_empty() {
            return Ok(groups);
        }
        let known: Vec<&String> =
            groups.iter().flat_map(|group| &group.lines).map(|line| &line.name).collect();
        let mut wanted: Vec<String> = Vec::new();
        for name in &self.names {
            if known.contains(&name) {
                wanted.push(name.clone());
            } else if known.iter().any(|line| line.starts_with(name)) {
                wanted.extend(
                    known.iter().filter(|line| line.starts_with(name)).map(|line| line.to_string()),
                );
            } else {
                return Err(format!("no line is named {name}: --list shows them"));
            }
        }
        for group in &mut groups {
            group.lines.retain(|line| wanted.contains(&line.name));
        }
        groups.retain(|group| !group.lines.is_empty());
        Ok(groups)
    }
}

//! `--instructions`: counts the instructions of each time line's work, and prints their table.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::callgrind::Callgrind;
use crate::counts::{Count, Counts};
use crate::lab::Lab;
use crate::line::{Group, Line, Metric};
use crate::options::Options;
use crate::runner::{Runner, Stage};
use crate::side::{self, Side, Work};
use crate::table::{ratio, thousands};

/// How many percent a line may gain on its saved count.
const ALLOWED_GROWTH: f64 = 2.0;

pub fn run(options: &Options, groups: &[Group]) -> Result<(), String> {
    let saved = options.compare.as_deref().map(Counts::read).transpose()?;
    let (lines, left_out): (Vec<&Line>, Vec<&Line>) =
        groups.iter().flat_map(|group| &group.lines).partition(|line| obstacle(line).is_none());
    if lines.is_empty() {
        return Err(format!("nothing to count{}", explain(&left_out)));
    }

    let mut lab = Lab::start();
    let conditions = format!("PostgreSQL {}, rows scaled by {}", lab.version(), options.scale.0);
    if let Some(saved) = saved.as_ref().filter(|saved| saved.conditions != conditions) {
        return Err(format!("the saved counts are for {}, not {conditions}", saved.conditions));
    }
    let mut counter = Counter::set_up(&mut lab, &lines);

    let mut counts = Counts { conditions, lines: Vec::new() };
    let mut broken: Vec<&str> = Vec::new();
    let mut grown: Vec<&str> = Vec::new();
    print_head(&counts.conditions, saved.is_some());
    for line in lines {
        let Some(count) = counter.line(line) else {
            println!("| {} | {} | | **ERROR** | | |", line.name, line.work);
            broken.push(&line.name);
            continue;
        };
        let before = saved.as_ref().map(|saved| saved.of(&line.name));
        let comparison = before.map(|before| comparison(count, before));
        println!("{}{}", row(line, count), comparison.unwrap_or_default());
        if before.flatten().is_some_and(|before| change(count.ours, before.ours) > ALLOWED_GROWTH) {
            grown.push(&line.name);
        }
        counts.lines.push((line.name.clone(), count));
    }
    println!("{}", explain(&left_out));
    // Dropping each database under valgrind would be slow.
    lab.cluster().stop("immediate");

    if let Some(path) = &options.save {
        counts.write(path)?;
    }
    if !broken.is_empty() {
        Err(format!("could not count: {}", broken.join(" ")))
    } else if !grown.is_empty() {
        Err(format!("over {ALLOWED_GROWTH}% more than the saved count: {}", grown.join(" ")))
    } else {
        Ok(())
    }
}

/// Why a line cannot be counted.
fn obstacle(line: &Line) -> Option<&'static str> {
    if line.metric != Metric::Time {
        Some("it measures space, not time")
    } else if pair(line).any(|side| matches!(side.work, Work::Pgbench { .. })) {
        Some("its work is spread over several backends")
    } else {
        None
    }
}

fn explain(left_out: &[&Line]) -> String {
    let reason = |line: &&Line| obstacle(line).unwrap_or_default();
    let mut lines = left_out.to_vec();
    lines.sort_by_key(reason);
    let sentence = |alike: &[&Line]| -> String {
        let names: Vec<&str> = alike.iter().map(|line| line.name.as_str()).collect();
        format!("\nNot counted, as {}: {}.", reason(&alike[0]), names.join(", "))
    };
    lines.chunk_by(|one, next| reason(one) == reason(next)).map(sentence).collect()
}

/// A yardstick only sets a limit on time.
fn pair(line: &Line) -> impl Iterator<Item = &Side> {
    [&line.ours].into_iter().chain(&line.peer)
}

/// The sides that could be set up, each with its count once a line has asked for it.
struct Counter<'a> {
    callgrind: Callgrind,
    stages: Vec<(Stage<'a>, Option<u64>)>,
}

impl<'a> Counter<'a> {
    /// Every set-up runs at full speed, before the server goes under valgrind.
    fn set_up(lab: &mut Lab, lines: &[&'a Line]) -> Self {
        let callgrind = Callgrind::build(lab.cluster());
        let mut stages = Vec::new();
        for side in side::distinct(lines.iter().flat_map(|line| pair(line))) {
            if let Some(stage) = attempt(|| Stage::set_up(lab, side)) {
                callgrind.install(&stage.db);
                stages.push((stage, None));
            }
        }
        callgrind.restart_server();
        Self { callgrind, stages }
    }

    fn line(&mut self, line: &Line) -> Option<Count> {
        let ours = self.side(&line.ours)?;
        let peer = match &line.peer {
            Some(peer) => Some(self.side(peer)?),
            None => None,
        };
        Some(Count { ours, peer })
    }

    fn side(&mut self, side: &Side) -> Option<u64> {
        let (stage, count) = self.stages.iter_mut().find(|(stage, _)| stage.side == side)?;
        if count.is_none() {
            *count = attempt(|| {
                let mut runner = Runner::connect(stage);
                runner.round(Runner::work);
                let count =
                    runner.round(|runner| self.callgrind.count(&runner.conn, || _ = runner.work()));
                runner.prove();
                count
            });
        }
        *count
    }
}

/// The harness panics on a wrong answer, which should not cost the remaining lines.
fn attempt<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

fn print_head(conditions: &str, compared: bool) {
    let (titles, rules) =
        if compared { (" Change | Peer's change |", "--:|--:|") } else { ("", "") };
    println!("{conditions}.\n");
    println!("| Line | Work | Peer | Instructions | Peer's | Ratio |{titles}");
    println!("|---|---|---|--:|--:|--:|{rules}");
}

fn row(line: &Line, count: Count) -> String {
    format!(
        "| {} | {} | {} | {} | {} | {} |",
        line.name,
        line.work,
        line.peer.as_ref().map_or("", |peer| &peer.label),
        thousands(count.ours),
        count.peer.map(thousands).unwrap_or_default(),
        count.peer.map(|peer| ratio(count.ours as f64 / peer as f64)).unwrap_or_default(),
    )
}

fn comparison(now: Count, before: Option<Count>) -> String {
    let Some(before) = before else {
        return " not saved | |".to_owned();
    };
    let ours = change(now.ours, before.ours);
    let mark = if ours > ALLOWED_GROWTH { "**" } else { "" };
    let peer = now.peer.zip(before.peer).map(|(now, then)| format!("{:+.2}%", change(now, then)));
    format!(" {mark}{ours:+.2}%{mark} | {} |", peer.unwrap_or_default())
}

/// In percent.
fn change(now: u64, before: u64) -> f64 {
    (now as f64 / before as f64 - 1.0) * 100.0
}

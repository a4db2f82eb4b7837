//! The Markdown table.

use crate::line::{Figure, Line, Metric};
use crate::options::Scale;

pub fn print_head(version: &str, scale: Scale) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("PostgreSQL {version}, {cores} cores.");
    if scale != Scale::FULL {
        println!("Rows are scaled by {}, and the limits are meant for the full size.", scale.0);
    }
    println!("\n| Line | Work | Peer | Ours | Peer's | Ratio or excess | By round | Limit | Met |");
    println!("|---|---|---|--:|--:|--:|--:|--:|---|");
}

/// A line that could not be measured has no figure.
pub fn print_row(line: &Line, figure: Option<&Figure>) {
    let peer = line.peer.as_ref().map_or("", |peer| &peer.label);
    let cells = match figure {
        Some(figure) => cells(line.metric, figure).join(" | "),
        None => " | | | | | **ERROR**".to_owned(),
    };
    println!("| {} | {} | {peer} | {cells} |", line.name, line.work);
}

fn cells(metric: Metric, figure: &Figure) -> [String; 6] {
    type Format = fn(f64) -> String;
    let (reading, judged): (Format, Format) = match metric {
        Metric::Time => (duration, ratio),
        Metric::Memory | Metric::TemporaryDisk => (megabytes, megabytes),
    };
    let spread = |(least, most): (f64, f64)| format!("{}–{}", ratio(least), ratio(most));
    let met = |met: bool| if met { "yes" } else { "**no**" }.to_owned();
    [
        Some(reading(figure.ours)),
        figure.peer.map(reading),
        Some(judged(figure.value)),
        figure.spread.map(spread),
        figure.limit.map(judged),
        figure.met().map(met),
    ]
    .map(Option::unwrap_or_default)
}

fn duration(seconds: f64) -> String {
    let decimals = usize::from(seconds < 0.1);
    format!("{:.decimals$} ms", seconds * 1000.0)
}

pub fn ratio(ratio: f64) -> String {
    let decimals: usize = if ratio < 0.1 { 3 } else { 2 };
    format!("{ratio:.decimals$}")
}

fn megabytes(megabytes: f64) -> String {
    format!("{megabytes:.1} MB")
}

/// `1,000,000`, as error messages have it too.
pub fn thousands(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        rest => format!("{},{:03}", thousands(rest), number % 1000),
    }
}

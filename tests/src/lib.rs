//! Drives croft_checks from outside, as its users do. `tests/README.md` shows how.

pub mod citus;
mod cluster;
mod conn;
pub mod corpus;
mod db;
mod reply;

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cluster::{Cluster, Ran, run, upgrade_bindir};
pub use conn::{Conn, Pending};
pub use db::Db;
pub use fastrand::Rng;
pub use reply::{Outcome, Reply, Report};
pub use serde_json::{Value, json};

pub const ISOLATION_LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];

/// How long any wait may last before it counts as a hang. No test measures time.
const PATIENCE: Duration = Duration::from_secs(180);

/// Quotes text as a SQL literal.
pub fn lit(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A call of `croft.add_check`. `options` is empty, or named arguments such as `name => 'x'`.
pub fn add_check(table: &str, rule: &str, options: &str) -> String {
    let comma = if options.is_empty() { "" } else { ", " };
    format!("SELECT croft.add_check({}, {}{comma}{options})", lit(table), lit(rule))
}

/// A generator seeded by `CROFT_SEED`: a number, or `random`. The default never changes.
pub fn seeded_rng() -> Rng {
    let seed = match env::var("CROFT_SEED").as_deref() {
        Ok("random") => fastrand::u64(..),
        Ok(number) => number.parse().expect("CROFT_SEED is a number or \"random\""),
        Err(_) => 1,
    };
    println!("repeat with CROFT_SEED={seed}");
    Rng::with_seed(seed)
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// The number of rounds for a random test: `quick`, times `CROFT_SCALE`.
pub fn rounds(quick: usize) -> usize {
    quick * env::var("CROFT_SCALE").map_or(1, |n| n.parse().expect("CROFT_SCALE is a number"))
}

/// Polls until something that another process brings about has happened.
#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn project_root() -> &'static Path {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.parent().expect("tests/ is inside the project")
}

/// A public data set from `CROFT_DATA`. If it is absent, says that the test is skipped.
pub fn data_file(name: &str) -> Option<Vec<u8>> {
    let directory = env::var_os("CROFT_DATA")
        .map_or_else(|| project_root().join("../shared/data"), PathBuf::from);
    let path = directory.join(name);
    if !path.exists() {
        skip(&format!("{} is missing", path.display()));
        return None;
    }
    Some(std::fs::read(path).expect("the data file is readable"))
}

/// Says that the running test is skipped, past the test runner's capture of output.
pub fn skip(why: &str) {
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", test_name());
}

fn test_name() -> String {
    std::thread::current().name().unwrap_or("test").to_owned()
}

/// A name that no other test has, and that leads back to this one in a server's log.
fn unique_name(stem: &str) -> String {
    use std::sync::atomic::{AtomicU32, Ordering};
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let stem: String = stem.replace("::", "_").chars().take(45).collect();
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("{stem}_{}_{number}", std::process::id())
}

/// Keeps a failure message readable when the SQL or the data is huge.
fn abridged(text: &str) -> String {
    match text.char_indices().nth(2000) {
        Some((end, _)) => format!("{}… ({} bytes)", &text[..end], text.len()),
        None => text.to_owned(),
    }
}

/// For tests of ICU collations: whether they must be skipped, which it then says.
pub fn lacks_icu() -> bool {
    let lacks = Cluster::shared().admin().count("pg_collation WHERE collname = 'und-x-icu'") == 0;
    if lacks {
        skip("this PostgreSQL was built without ICU");
    }
    lacks
}

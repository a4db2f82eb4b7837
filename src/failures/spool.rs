//! The files through which writers reach the worker. Without a preload, there is no shared memory.
//!
//! They lie in `pg_stat_tmp`, which base backups leave out. Writers only ever try a lock.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::pg::Backend;

const DIRECTORY: &str = "pg_stat_tmp";
const PREFIX: &str = "croft_checks.";
/// Past this a record is written as an empty line, which counts it as dropped.
const FULL_BYTES: u64 = 4 << 20;
/// But up to this, a connection may write a few more for each table, so that a noisy one does not
/// keep out the others.
const RESERVE_BYTES: u64 = 8 << 20;
const RESERVE_LINES: u32 = 16;
/// Past this not even an empty line is written.
const LARGEST_BYTES: u64 = 32 << 20;
/// How long a worker that has been asked for is given to appear.
const START_TIME: Duration = Duration::from_secs(1);

/// Each kind of line has files of its own, so that none crowds out another.
#[derive(Clone, Copy)]
pub enum Kind {
    Failures,
    History,
    /// An empty line asks for a sweep.
    Counters,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Failures, Self::History, Self::Counters];

    /// The one that writers append to, and the one that the worker has taken.
    fn files(self) -> [&'static str; 2] {
        match self {
            Self::Failures => ["spool", "taken"],
            Self::History => ["history_spool", "history_taken"],
            Self::Counters => ["counters_spool", "counters_taken"],
        }
    }
}

/// With the table that it is about.
pub type Line = (u32, String);

pub struct Spool {
    stem: PathBuf,
}

impl Spool {
    pub fn of(database: u32) -> Self {
        Self { stem: PathBuf::from(DIRECTORY).join(format!("{PREFIX}{database}")) }
    }

    fn path(&self, kind: &str) -> PathBuf {
        self.stem.with_added_extension(kind)
    }

    fn open(&self, kind: &str) -> io::Result<File> {
        OpenOptions::new().create(true).append(true).open(self.path(kind))
    }

    pub fn append(&self, kind: Kind, lines: &[Line]) -> io::Result<()> {
        let [spool, _] = kind.files();
        // The worker may take the file between our opening and locking it. The next one is new.
        for _ in 0..3 {
            let mut file = self.open(spool)?;
            if file.try_lock_shared().is_err() {
                continue;
            }
            let (ours, named) = (file.metadata()?, fs::metadata(self.path(spool)));
            if named.is_ok_and(|named| named.ino() == ours.ino()) {
                return file.write_all(text_for(kind, ours.len(), lines).as_bytes());
            }
        }
        Err(io::ErrorKind::WouldBlock.into())
    }

    /// Whether the caller should start a worker: none runs, and none was asked for just now. The
    /// lock file is not empty while one is awaited. A request from before the caller `connected`
    /// may have been lost in a crash.
    pub fn claim_start(&self, connected: SystemTime) -> io::Result<bool> {
        let file = self.open("lock")?;
        if file.try_lock().is_err() {
            return Ok(false);
        }
        let state = file.metadata()?;
        let asked = state.modified()?;
        if state.len() > 0 && asked > connected && asked.elapsed().is_ok_and(|age| age < START_TIME)
        {
            return Ok(false);
        }
        file.set_len(0)?;
        (&file).write_all(b"\n").map(|()| true)
    }

    /// Makes the caller the one worker, for as long as it holds the result.
    pub fn claim_work(&self) -> io::Result<Option<File>> {
        let file = self.open("lock")?;
        match file.try_lock() {
            Ok(()) => file.set_len(0).map(|()| Some(file)),
            Err(_) => Ok(None),
        }
    }

    pub fn awaits_worker(&self) -> io::Result<bool> {
        Ok(self.open("lock")?.metadata()?.len() > 0)
    }

    pub fn has_lines(&self, kind: Kind) -> bool {
        kind.files().iter().any(|file| self.path(file).exists())
    }

    /// The lines so far. They stay on disk until [`Self::finish`], in case the worker is stopped.
    pub fn take(&self, kind: Kind) -> io::Result<String> {
        let [spool, taken] = kind.files().map(|file| self.path(file));
        if !taken.exists() {
            fs::rename(spool, &taken)?;
        }
        // Waits for the writers that are in the middle of a line.
        File::open(&taken)?.lock()?;
        Ok(String::from_utf8_lossy(&fs::read(taken)?).into_owned())
    }

    pub fn finish(&self, kind: Kind) -> io::Result<()> {
        fs::remove_file(self.path(kind.files()[1]))
    }
}

/// What to append to a file that has this many bytes.
fn text_for(kind: Kind, bytes: u64, lines: &[Line]) -> String {
    static IN_RESERVE: Backend<[BTreeMap<u32, u32>; 3]> =
        Backend::new([BTreeMap::new(), BTreeMap::new(), BTreeMap::new()]);
    IN_RESERVE.with(|all| {
        let (in_reserve, mut text) = (&mut all[kind as usize], String::new());
        if bytes < FULL_BYTES {
            in_reserve.clear();
        }
        for (table, line) in lines.iter().filter(|_| bytes < LARGEST_BYTES) {
            let mut has_share = || {
                let count = in_reserve.entry(*table).or_default();
                *count += 1;
                *count <= RESERVE_LINES
            };
            if bytes < FULL_BYTES || (bytes < RESERVE_BYTES && has_share()) {
                text += line;
            }
            text.push('\n');
        }
        text
    })
}

/// Removes the files of databases that have been dropped.
pub fn sweep(exists: impl Fn(u32) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(DIRECTORY)?.flatten() {
        let name = entry.file_name();
        let database = name
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.split('.').next()?.parse().ok());
        if database.is_some_and(|database| !exists(database)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

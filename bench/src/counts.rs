//! A run's instruction counts, and the file that keeps them for a later comparison.

use std::fs;
use std::path::Path;

#[derive(Clone, Copy)]
pub struct Count {
    pub ours: u64,
    pub peer: Option<u64>,
}

/// In a file, the conditions come first. Each further row has a line's name and its counts.
pub struct Counts {
    /// What two runs must share for their counts to be comparable.
    pub conditions: String,
    pub lines: Vec<(String, Count)>,
}

impl Counts {
    pub fn of(&self, name: &str) -> Option<Count> {
        self.lines.iter().find(|(line, _)| line == name).map(|(_, count)| *count)
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let file = path.display();
        let text = fs::read_to_string(path).map_err(|why| format!("cannot read {file}: {why}"))?;
        Self::parse(&text).ok_or_else(|| format!("{file} was not written by --save"))
    }

    pub fn write(&self, path: &Path) -> Result<(), String> {
        let mut text = format!("# {}\n", self.conditions);
        for (name, Count { ours, peer }) in &self.lines {
            let peer = peer.map(|peer| format!(" {peer}")).unwrap_or_default();
            text += &format!("{name} {ours}{peer}\n");
        }
        fs::write(path, text).map_err(|why| format!("cannot write {}: {why}", path.display()))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut rows = text.lines();
        let conditions = rows.next()?.strip_prefix("# ")?.to_owned();
        let line = |row: &str| -> Option<(String, Count)> {
            let mut cells = row.split(' ');
            let (name, ours) = (cells.next()?.to_owned(), cells.next()?.parse().ok()?);
            let peer = cells.next().map(str::parse).transpose().ok()?;
            Some((name, Count { ours, peer }))
        };
        Some(Self { conditions, lines: rows.map(line).collect::<Option<_>>()? })
    }
}

//! A verdict on part of a table, as it travels between servers.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cell, Finding, Verdict};
use crate::error::{Error, SqlState};

#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    /// Or why the rule could not run.
    finding: Result<Finding, String>,
    failing: u64,
    checked: u64,
    rows: Vec<Vec<(String, Value)>>,
}

impl Verdict {
    /// It holds only the cells that are visible.
    pub fn share(&self) -> Share {
        let cells = |row: Vec<Cell>| row.into_iter().map(|it| (it.column, it.value)).collect();
        Share {
            finding: self
                .error()
                .map_or_else(|| Ok(self.finding.clone()), |it| Err(it.message.clone())),
            failing: self.failing,
            checked: self.checked,
            rows: self.sample.visible().rows.into_iter().map(cells).collect(),
        }
    }

    pub fn add_share(&mut self, share: Share) {
        self.finding = match (self.finding.clone(), share.finding) {
            (error @ Finding::CouldNotRun(_), _) => error,
            (_, Err(why)) => Finding::CouldNotRun(Error::new(SqlState::WRONG_STATE, why).into()),
            (Finding::Duplicates { values: earlier }, Ok(Finding::Duplicates { values })) => {
                Finding::Duplicates { values: earlier + values }
            }
            (earlier, _) if self.failing > 0 && share.failing == 0 => earlier,
            (_, Ok(finding)) => finding,
        };
        self.failing += share.failing;
        self.checked += share.checked;
        let cell = |(column, value)| Cell {
            column,
            value,
            essential: true,
            shown: None,
            sources: Vec::new(),
            visible: true,
        };
        self.sample
            .rows
            .extend(share.rows.into_iter().map(|row| row.into_iter().map(cell).collect()));
    }
}

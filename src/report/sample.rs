//! Failing rows, cut down so that a report stays small whatever the data.

use serde_json::{Map, Value};

use crate::error::{cut, shorten};

/// The most of a value that a sample keeps.
pub const VALUE_CHARS: usize = 100;
const SHOWN_VALUE_CHARS: usize = 22;
const NAME_CHARS: usize = 120;
const LINE_CHARS: usize = 100;
/// Even the key and the rule's own columns stop here.
const LONGEST_LINE_CHARS: usize = 400;
const JSON_ROW_BYTES: usize = 600;
const SHOWN_ROWS: usize = 3;

/// Among a cell's sources: the value needs no more than the table's rows to be counted.
pub const ANY_COLUMN: i16 = i16::MIN;
/// Among a cell's sources: the value could tell of anything that the table's owner may read.
pub const OWNER_ONLY: i16 = i16::MAX;

#[derive(Clone, Debug)]
pub struct Cell {
    pub column: String,
    /// Already cut to [`VALUE_CHARS`].
    pub value: Value,
    /// Part of the key, or named by the rule.
    pub essential: bool,
    /// For a line of text, in place of the value.
    pub shown: Option<String>,
    /// The tables and the numbers of the columns that the value comes from.
    pub sources: Vec<(u32, i16)>,
    /// The writer may read it. The table's owner sees the others too, in `croft.failures`.
    pub visible: bool,
}

impl Cell {
    /// Has it shown like `'new' -> 'sent'`.
    pub fn show_change_from(&mut self, old: &Value, ellipsis: &str) {
        let show = |value: &Value| match value {
            Value::Null => "NULL".to_owned(),
            Value::String(text) => {
                let text = cut(text, 2 * SHOWN_VALUE_CHARS, ellipsis).replace('\'', "''");
                // A line break in the data must not start a line of the report.
                let escaped = text.chars().map(|char| match char.is_control() {
                    true => char.escape_default().to_string(),
                    false => char.to_string(),
                });
                format!("'{}'", escaped.collect::<String>())
            }
            other => cut(&other.to_string(), 2 * SHOWN_VALUE_CHARS, ellipsis),
        };
        self.shown = Some(format!("{} -> {}", show(old), show(&self.value)));
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// Each row has its essential cells first.
    pub rows: Vec<Vec<Cell>>,
    /// Where the rows are groups, the values of each one's aggregates.
    pub observed: Vec<Vec<Cell>>,
    /// For `not_null`: the columns that are not to blame in any of the `seen` failing rows.
    pub filled: Vec<String>,
    pub seen: u64,
}

impl Sample {
    /// Without what the writer may not read.
    pub fn visible(&self) -> Self {
        let mut sample = Self::default();
        for (index, row) in self.rows.iter().map(|row| visible(row)).enumerate() {
            if !row.is_empty() {
                sample.rows.push(row);
                sample.observed.extend(self.observed.get(index).map(|cells| visible(cells)));
            }
        }
        sample
    }

    pub fn lines(&self, ellipsis: &str) -> Vec<String> {
        let observed = |index: usize| self.observed.get(index).map_or(&[][..], Vec::as_slice);
        let rows = self.rows.iter().take(SHOWN_ROWS).enumerate();
        rows.map(|(index, row)| line(&[row, observed(index)].concat(), ellipsis)).collect()
    }

    pub fn json(&self) -> Value {
        self.rows.iter().map(|row| object(row)).collect()
    }
}

pub(super) fn visible(cells: &[Cell]) -> Vec<Cell> {
    cells.iter().filter(|cell| cell.visible).cloned().collect()
}

pub(super) fn line(row: &[Cell], ellipsis: &str) -> String {
    let mut line = String::new();
    for cell in row {
        let name = cut(&shorten(&cell.column), NAME_CHARS, ellipsis);
        let shown = format!("  {name}={}", show(cell, ellipsis));
        let room = if cell.essential { LONGEST_LINE_CHARS } else { LINE_CHARS };
        if !line.is_empty() && line.chars().count() + shown.chars().count() > room {
            break;
        }
        line += &shown;
    }
    line
}

fn show(cell: &Cell, ellipsis: &str) -> String {
    // A key is of no use cut short, and a UUID has 36 characters.
    let chars = if cell.essential { 2 * SHOWN_VALUE_CHARS } else { SHOWN_VALUE_CHARS };
    if let Some(shown) = &cell.shown {
        return cut(shown, LONGEST_LINE_CHARS, ellipsis);
    }
    match &cell.value {
        Value::Null => "NULL".to_owned(),
        Value::String(text) => Value::String(cut(text, chars, ellipsis)).to_string(),
        other => cut(&other.to_string(), chars, ellipsis),
    }
}

fn object(row: &[Cell]) -> Value {
    let (mut object, mut bytes) = (Map::new(), 0);
    for cell in row {
        bytes += cell.column.len() + cell.value.to_string().len() + 4;
        if bytes > JSON_ROW_BYTES && !object.is_empty() {
            break;
        }
        object.insert(cell.column.clone(), cell.value.clone());
    }
    Value::Object(object)
}

//! Failing rows, cut down so that a report stays small whatever the data.

use serde_json::{Map, Value};

use crate::error::cut;

/// The most of a value that a sample keeps.
pub const VALUE_CHARS: usize = 100;
const SHOWN_VALUE_CHARS: usize = 22;
const LINE_CHARS: usize = 100;
/// Even the key and the rule's own columns stop here.
const LONGEST_LINE_CHARS: usize = 400;
const JSON_ROW_BYTES: usize = 600;
const SHOWN_ROWS: usize = 3;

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

#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// Each row has its essential cells first.
    pub rows: Vec<Vec<Cell>>,
}

impl Sample {
    /// Without what the writer may not read.
    pub fn visible(&self) -> Self {
        let cells = |row: &Vec<Cell>| row.iter().filter(|cell| cell.visible).cloned().collect();
        let rows = self.rows.iter().map(cells);
        Self { rows: rows.filter(|row: &Vec<Cell>| !row.is_empty()).collect() }
    }

    pub fn lines(&self, ellipsis: &str) -> Vec<String> {
        let rows = self.rows.iter().take(SHOWN_ROWS);
        rows.map(|row| line(row, ellipsis)).collect()
    }

    pub fn json(&self) -> Value {
        self.rows.iter().map(|row| object(row)).collect()
    }
}

fn line(row: &[Cell], ellipsis: &str) -> String {
    let mut line = String::new();
    for cell in row {
        let shown = format!("  {}={}", cell.column, show(cell, ellipsis));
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

//! faucet's way to name a value: a column, then `.key` or `['key']` for each step into its JSON.

use super::shape::Column;
use super::sql::string;
use super::{Kind, Shape};
use crate::error::{Error, Result};

/// No column's name has more bytes in UTF-8.
const MAX_NAME_BYTES: usize = 256;

/// The value, as jsonb if it is JSON, and whether a path leads to it.
pub fn find(field: &str, shape: &Shape) -> Result<(Column, bool)> {
    let (name, mut rest) = split_column(field, shape)?;
    let mut column = shape.column(name)?;
    if column.kind == Kind::Json {
        column.sql += "::jsonb";
        column.kind = Kind::Jsonb;
    }
    let has_path = !rest.is_empty();
    if has_path && column.kind != Kind::Jsonb {
        let why = format!("column \"{name}\" is not json or jsonb, so no path leads into it");
        return Err(Error::invalid(why));
    }
    while !rest.is_empty() {
        let (key, after) = step(rest)?;
        // `#>` takes digits as an object's key or as an array's index, whichever is there.
        let is_index = rest.starts_with('.') && key.bytes().all(|byte| byte.is_ascii_digit());
        column.sql += &match is_index {
            true => format!("#>'{{{key}}}'"),
            false => format!("->{}", string(key)),
        };
        rest = after;
    }
    Ok((column, has_path))
}

/// A column's name may hold dots and brackets too, so the longest one wins.
fn split_column<'a>(field: &'a str, shape: &Shape) -> Result<(&'a str, &'a str)> {
    let longest = |path: &'a str| {
        let ends = path.match_indices(['.', '[']).map(|(end, _)| end).chain([path.len()]);
        let splits = ends.take_while(|end| *end <= MAX_NAME_BYTES).map(|end| path.split_at(end));
        splits.filter(|(name, _)| shape.columns.contains_key(*name)).last()
    };
    let bare = field.strip_prefix("$.").unwrap_or(field);
    match longest(field).or_else(|| longest(bare)) {
        Some(split) => Ok(split),
        None if field.starts_with("$[") => step(&field[1..]),
        None => Ok(bare.split_at(bare.find(['.', '[']).unwrap_or(bare.len()))),
    }
}

/// The first key, and what follows it.
fn step(path: &str) -> Result<(&str, &str)> {
    if let Some(rest) = path.strip_prefix('.') {
        return match rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())) {
            ("", _) => Err(Error::invalid("its field has an empty step")),
            split => Ok(split),
        };
    }
    let quoted = ['\'', '"'].into_iter().find_map(|quote| {
        let (key, rest) = path.strip_prefix('[')?.strip_prefix(quote)?.split_once(quote)?;
        Some((key, rest.strip_prefix(']')?))
    });
    quoted.ok_or_else(|| {
        Error::invalid("its field has a step that is neither .key nor ['key']")
            .hint("An item of a list is written like items.0.")
    })
}

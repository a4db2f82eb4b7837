//! The `-- key:`, `-- check:` and `-- warn:` lines at the top of a SQL file.

use super::budget::admit_checks;
use super::comments::{Comment, comment_lines};
use super::croft::key_checks;
use super::{Shape, admit};
use crate::error::{Error, Result, closest};
use crate::rule::{OnFailure, Request};

const NAMES: [&str; 4] = ["key", "check", "warn", "description"];
/// Mistakes that are too far from the right name to be found by their spelling.
const MISTAKES: [(&str, &str); 5] = [
    ("warning", "warn"),
    ("warnings", "warn"),
    ("chk", "check"),
    ("primary_key", "key"),
    ("unique_key", "key"),
];

/// A line that asks for checks, or seems meant to.
pub struct Line<'a> {
    pub number: usize,
    pub text: &'a str,
    pub requests: Result<Vec<Request>>,
}

/// The file's text as the server can parse it.
pub fn statement(sql: &str) -> Result<&str> {
    // psql gives this for a file that it could not read, and it would drop every check.
    match admit(sql)? {
        sql if sql.trim().is_empty() => Err(Error::invalid("it is empty")),
        sql => Ok(sql),
    }
}

/// The header's checks, the key's first, or the first thing wrong with it.
pub fn requests(sql: &str, shape: &Shape) -> Result<Vec<Request>> {
    let mut requests = Vec::new();
    for line in lines(shape.at("header", statement(sql))?, shape)? {
        let place = format!("line {}: -- {}", line.number, line.text);
        requests.extend(shape.at(&place, line.requests)?);
    }
    requests.sort_by_key(|request| !request.key);
    Ok(requests)
}

pub fn lines<'a>(sql: &'a str, shape: &Shape) -> Result<Vec<Line<'a>>> {
    let mut has_key = false;
    let lines = comment_lines(sql).into_iter().filter_map(move |comment| {
        Some(Line {
            requests: read(&comment, &mut has_key, shape)?,
            number: comment.line,
            text: comment.text,
        })
    });
    let lines = lines.zip(1..).map(|(line, count)| admit_checks(count).map(|()| line));
    shape.at("header", lines.collect())
}

/// `None` for a plain comment.
fn read(comment: &Comment, has_key: &mut bool, shape: &Shape) -> Option<Result<Vec<Request>>> {
    let (name, value) = comment.text.split_once(':')?;
    let (name, value) = (name.trim().to_lowercase(), value.trim());
    let check = |on_failure| {
        let mut request = Request::new(value);
        request.options.on_failure = on_failure;
        Ok(vec![request])
    };
    Some(match name.as_str() {
        known if NAMES.contains(&known) && !comment.in_header => Err(Error::invalid(
            "it is below the header",
        )
        .hint("Move it above the first line of SQL, or reword it if it is a plain comment.")),
        "check" => check(OnFailure::Abort),
        "warn" => check(OnFailure::Warn),
        "key" if std::mem::replace(has_key, true) => {
            Err(Error::invalid("the header has a key already")
                .hint("Name all of its columns on one line, with commas between them."))
        }
        "key" => key_checks(&key_columns(value, shape), shape).map(Vec::from),
        "description" => return None,
        _ if !comment.in_header => return None,
        other => {
            let mistake = MISTAKES.iter().find(|(wrong, _)| *wrong == other);
            let meant = mistake.map(|(_, right)| *right);
            let meant = meant.or_else(|| closest(other, NAMES))?;
            Err(Error::invalid(format!("unknown name \"{other}\"; did you mean \"{meant}\"?"))
                .hint("Reword the line if it is a plain comment."))
        }
    })
}

/// Splits at the commas outside quotes, and stops at a further comment.
fn key_columns(value: &str, shape: &Shape) -> Vec<String> {
    let (mut names, mut quoted) = (vec![String::new()], false);
    for (at, char) in value.char_indices() {
        quoted ^= char == '"';
        match char {
            '-' if !quoted && value[at..].starts_with("--") => break,
            ',' if !quoted => names.push(String::new()),
            _ => names.last_mut().expect("it starts with one").push(char),
        }
    }
    let names = names.iter().map(|name| name.trim());
    let names = names.filter(|name| !name.is_empty());
    names.map(|name| shape.name_of(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::shape::orders;

    #[test]
    fn reads_a_header_however_it_is_typed() {
        let sql = "\u{feff}-- orders.sql\r\n\r\n--WARN : id < 9\r\n-- note: see https://x\r\n\
                   -- Key: ID, \"Order\" -- both\r\n-- description: a: b\r\nSELECT 1 -- check: no";
        let found = requests(sql, &orders()).unwrap();
        let rules: Vec<&str> = found.iter().map(|each| each.rule.as_str()).collect();
        assert_eq!(rules, ["unique(id, \"Order\")", "not_null(id, \"Order\")", "id < 9"]);
    }

    #[test]
    fn says_which_line_is_wrong() {
        for (sql, why) in [
            ("\n-- chekc: a", "\"line 2: -- chekc: a\": unknown name"),
            ("-- Warnings: a", "did you mean \"warn\""),
            ("SELECT 1\n-- check: a", "below the header"),
            ("-- key: id\n-- key: email", "a key already"),
            ("-- key: emial", "did you mean \"email\""),
            ("-- key:", "at least one column"),
        ] {
            let message = requests(sql, &orders()).unwrap_err().message;
            assert!(message.contains(why), "{message}");
        }
    }
}

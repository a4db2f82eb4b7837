//! The `-- key:`, `-- check:` and `-- warn:` lines at the top of a SQL file.

use super::budget::admit_checks;
use super::comments::{Comment, comment_lines};
use super::croft::key_checks;
use super::{Shape, admit};
use crate::error::{Error, Result, SqlState, closest};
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

/// What other tools call a check.
const OTHER_NAMES: [&str; 20] = [
    "assert",
    "assertion",
    "constraint",
    "ensure",
    "error",
    "expect",
    "expectation",
    "fail",
    "invariant",
    "min_rows",
    "must",
    "not_null",
    "pk",
    "require",
    "rule",
    "test",
    "tests",
    "unique",
    "validate",
    "verify",
];
/// What gives a rule away, in lower case.
const SIGNS_OF_A_RULE: [&str; 13] = [
    "<",
    ">",
    "=",
    " ~ ",
    " is null",
    " is not null",
    " in (",
    " like '",
    "unique(",
    "not_null(",
    "min_rows(",
    "row_count(",
    "null_rate(",
];

/// A line that asks for checks, or seems meant to.
pub struct Line<'a> {
    pub number: usize,
    pub text: &'a str,
    /// An error with the code of a warning is about a line that is only ignored.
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

#[derive(Debug)]
pub struct Header {
    /// The key's come first.
    pub requests: Vec<Request>,
    /// The lines that look like checks, and are not read as such.
    pub ignored: Vec<String>,
}

/// The header, or the first thing wrong with it.
pub fn parse(sql: &str, shape: &Shape) -> Result<Header> {
    let (mut requests, mut ignored) = (Vec::new(), Vec::new());
    for line in lines(shape.at("header", statement(sql))?, shape)? {
        let place = format!("line {}: -- {}", line.number, line.text);
        match line.requests {
            Err(error) if error.code == SqlState::WARNING => ignored.push(place),
            read => requests.extend(shape.at(&place, read)?),
        }
    }
    requests.sort_by_key(|request| !request.key);
    Ok(Header { requests, ignored })
}

pub fn lines<'a>(sql: &'a str, shape: &Shape) -> Result<Vec<Line<'a>>> {
    let mut has_key = false;
    let lines = comment_lines(sql).into_iter().filter_map(move |comment| {
        Some(Line {
            requests: read(&comment, &mut has_key, shape).or_else(|| lookalike(&comment))?,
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
        "description" => return None,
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

/// A warning for a comment that was perhaps meant as a check.
fn lookalike(comment: &Comment) -> Option<Result<Vec<Request>>> {
    let text = comment.text.to_lowercase();
    let end = text.find(|char: char| !char.is_alphanumeric() && !"_-".contains(char))?;
    let (name, rest) = (&text[..end], text[end..].trim_start());
    let is_named = OTHER_NAMES.contains(&name) || ["check", "warn", "key"].contains(&name);
    let is_rule = !rest.contains("://") && SIGNS_OF_A_RULE.iter().any(|sign| rest.contains(sign));
    let is_suspect = match (rest.starts_with(':'), comment.in_header) {
        _ if name.is_empty() || name == "description" => false,
        (true, true) => is_named || is_rule,
        (true, false) | (false, true) => is_named && is_rule,
        (false, false) => false,
    };
    let why = "it is ignored: a check starts with \"check:\", \"warn:\" or \"key:\"";
    is_suspect.then(|| Err(Error::new(SqlState::WARNING, why)))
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
        let found = parse(sql, &orders()).unwrap().requests;
        let rules: Vec<&str> = found.iter().map(|each| each.rule.as_str()).collect();
        assert_eq!(rules, ["unique(id, \"Order\")", "not_null(id, \"Order\")", "id < 9"]);
    }

    #[test]
    fn tells_a_lookalike_from_a_plain_comment() {
        for (sql, count) in [
            ("-- ASSERT : id", 1),
            ("-- sanity: id > 0", 1),
            ("-- check id > 0", 1),
            ("SELECT 1\n-- assert: id > 0", 1),
            ("-- author: Ann\n-- see: https://x/?a=b\n-- check the totals\n-- ====", 0),
            ("-- description: id > 0\nSELECT 1\n-- description: more\n-- why: id > 0", 0),
        ] {
            assert_eq!(parse(sql, &orders()).unwrap().ignored.len(), count, "{sql}");
        }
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
            let message = parse(sql, &orders()).unwrap_err().message;
            assert!(message.contains(why), "{message}");
        }
    }
}

//! The manual's SQL runs and says what the manual shows, and its links lead somewhere.
//!
//! In a `sql` block, `-- ERROR:  text` or `-- NOTICE:  text` gives the start of a message that the
//! statement above must cause. `-- DETAIL:` and `-- HINT:` lines, and comment lines that go on from
//! them, give the start of those fields.

use std::fs;
use std::path::{Path, PathBuf};

use croft_tests::*;

#[derive(Default)]
struct Example {
    line: usize,
    sql: String,
    shown: Vec<Report>,
}

fn pages() -> Vec<PathBuf> {
    let files = fs::read_dir(project_root().join("docs")).unwrap();
    let mut pages: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    pages.retain(|path| path.extension().is_some_and(|end| end == "md"));
    pages.sort();
    pages
}

/// Each line but the fences, with its number and the language of the block that it is in.
fn lines(page: &str) -> Vec<(usize, Option<&str>, &str)> {
    let mut block = None;
    let mut lines = Vec::new();
    for (line, number) in page.lines().zip(1..) {
        match line.trim_start().strip_prefix("```") {
            Some(language) => block = block.xor(Some(language.trim())),
            None => lines.push((number, block, line)),
        }
    }
    assert!(block.is_none(), "a block is not closed");
    lines
}

/// The last character outside comments, or `None` if the text ends inside quotes.
fn last_token(sql: &str) -> Option<char> {
    let (mut rest, mut last) = (sql, ' ');
    while let Some(first) = rest.chars().next() {
        let tag = rest.strip_prefix('$').and_then(|after| {
            let end = after.find(|c: char| !c.is_alphabetic() && c != '_')?;
            after[end..].starts_with('$').then(|| &rest[..end + 2])
        });
        let quote = tag.or_else(|| matches!(first, '\'' | '"').then(|| &rest[..1]));
        if let Some(quote) = quote {
            (rest, last) = (rest[quote.len()..].split_once(quote)?.1, first);
        } else if rest.starts_with("--") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else {
            rest = &rest[first.len_utf8()..];
            last = if first.is_whitespace() { last } else { first };
        }
    }
    Some(last)
}

/// Adds a comment line to the messages shown. False if it is only a remark.
fn read_comment(comment: &str, shown: &mut Vec<Report>, goes_on: bool) -> bool {
    match (comment.split_once(":  "), shown.last_mut()) {
        (Some((severity @ ("ERROR" | "WARNING" | "NOTICE"), text)), _) => shown.push(Report {
            severity: severity.into(),
            message: text.into(),
            ..Report::default()
        }),
        (Some(("DETAIL", text)), Some(last)) => last.detail = text.into(),
        (Some(("HINT", text)), Some(last)) => last.hint = text.into(),
        (_, Some(last)) if goes_on && !last.hint.is_empty() => last.hint += &format!("\n{comment}"),
        (_, Some(last)) if goes_on && !last.detail.is_empty() => {
            last.detail += &format!("\n{comment}");
        }
        _ => return false,
    }
    true
}

fn examples(page: &str) -> Vec<Example> {
    let mut examples: Vec<Example> = Vec::new();
    let (mut unfinished, mut in_message) = (false, false);
    for (number, block, line) in lines(page) {
        let goes_on = std::mem::take(&mut in_message);
        if block != Some("sql") {
            assert!(!unfinished, "the SQL above line {number} lacks its ;");
            continue;
        }
        if !unfinished {
            if let Some(comment) = line.strip_prefix("--") {
                let comment = comment.strip_prefix(' ').unwrap_or(comment);
                in_message = examples
                    .last_mut()
                    .is_some_and(|last| read_comment(comment, &mut last.shown, goes_on));
                continue;
            } else if line.trim().is_empty() {
                continue;
            }
            examples.push(Example { line: number, ..Example::default() });
        }
        let sql = &mut examples.last_mut().unwrap().sql;
        *sql += &format!("{line}\n");
        unfinished = last_token(sql) != Some(';');
    }
    assert!(!unfinished, "the last SQL lacks its ;");
    examples
}

/// Where the server's answers differ from what the page shows.
fn differences(name: &str, page: &str, conn: &Conn) -> Vec<String> {
    let mut found = Vec::new();
    for Example { line, sql, shown } in examples(page) {
        let got = match conn.attempt(&sql) {
            Ok(reply) => reply.notices,
            Err(error) => [error.notices.clone(), vec![*error]].concat(),
        };
        let fits = |shown: &Report, got: &Report| {
            got.severity == shown.severity
                && got.message.starts_with(&shown.message)
                && got.detail.starts_with(&shown.detail)
                && got.hint.starts_with(&shown.hint)
        };
        let is_error = |report: &Report| matches!(&*report.severity, "ERROR" | "FATAL" | "");
        let all_came = shown.iter().all(|s| got.iter().any(|g| fits(s, g)));
        if !all_came || got.iter().any(is_error) != shown.iter().any(is_error) {
            found.push(format!("{name}:{line}: {sql}shows {shown:?}\ngot {got:?}"));
        }
    }
    found
}

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

#[test]
fn the_readme_runs() {
    let page = fs::read_to_string(project_root().join("README.md")).unwrap();
    assert!(examples(&page).iter().any(|each| !each.shown.is_empty()));
    let db = Db::bare();
    assert_none(&differences("README.md", &page, &db.admin()));
}

#[test]
fn every_page_runs() {
    let (mut problems, mut statements) = (Vec::new(), 0);
    for path in pages() {
        let page = fs::read_to_string(&path).unwrap();
        let count = examples(&page).len();
        if count > 0 {
            let db = Db::new("");
            problems.extend(differences(&path.display().to_string(), &page, &db));
        }
        statements += count;
    }
    assert!(statements > 0, "no SQL was found");
    assert_none(&problems);
}

#[test]
fn a_wrong_example_is_noticed() {
    let db = Db::new("");
    let raise = "DO $$BEGIN\nRAISE NOTICE 'a;' USING DETAIL = E'b\\nc', HINT = 'd';\nEND$$;";
    for (block, wrong) in [
        ("SELECT 1 / 0;\n-- ERROR:  division".into(), 0),
        ("SELECT 1 / 0; -- it's a remark".into(), 1),
        ("SELECT 1 / 0;\n-- ERROR:  other".into(), 1),
        ("SELECT 1;\n-- ERROR:  division".into(), 1),
        ("SELECT 1;\n-- NOTICE:  a".into(), 1),
        (format!("{raise}\n-- NOTICE:  a\n-- DETAIL:  b\n-- c"), 0),
        (format!("{raise}\n-- NOTICE:  a\n-- DETAIL:  b\n-- x"), 1),
        (format!("{raise}\n-- NOTICE:  a\n-- HINT:  x"), 1),
    ] {
        let found = differences("", &format!("```sql\n{block}\n```"), &db);
        assert_eq!(found.len(), wrong, "{block}\n{found:?}");
    }
}

fn prose(page: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = lines(page).into_iter();
    lines.filter_map(|(number, block, line)| block.is_none().then_some((number, line)))
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let is_dropped = |c: char| !c.is_alphanumeric() && !"_-".contains(c);
        words.replace(' ', "-").replace(is_dropped, "")
    };
    prose(&fs::read_to_string(page).unwrap())
        .filter(|(_, line)| line.starts_with('#'))
        .map(|(_, line)| anchor(line))
        .collect()
}

#[test]
fn links_and_anchors_resolve() {
    let (mut broken, mut linked) = (Vec::new(), Vec::new());
    for path in [pages(), vec![project_root().join("README.md")]].concat() {
        for (number, line) in prose(&fs::read_to_string(&path).unwrap()) {
            let links = line.split("](").skip(1);
            let links = links.filter_map(|rest| Some(rest.split_once(')')?.0));
            for link in links.filter(|link| !link.contains("://")) {
                let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
                let target = match file {
                    "" => path.clone(),
                    _ => path.with_file_name(file),
                };
                let has_anchor = || anchors(&target).iter().any(|each| each == anchor);
                if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                    broken.push(format!("{}:{number}: {link}", path.display()));
                }
                linked.push(target);
            }
        }
    }
    let orphans = pages().into_iter().filter(|page| !linked.contains(page));
    broken.extend(orphans.map(|page| format!("nothing links to {}", page.display())));
    assert_none(&broken);
}

#[test]
fn help_knows_every_function_form_view_and_setting() {
    let db = Db::new("");
    assert!(db.value("SELECT croft.help()").contains("add_check"));
    let mut topics = db.rows(
        "SELECT name FROM pg_settings WHERE name LIKE 'croft_checks.%'
         UNION SELECT viewname FROM pg_views WHERE schemaname = 'croft'
         UNION SELECT proname FROM pg_proc
         WHERE pronamespace = 'croft'::regnamespace AND obj_description(oid) NOT LIKE 'Internal%'",
    );
    let forms = "not_null unique min_rows row_count null_rate distinct_count batch_unique \
                 per_batch drift per_group whole_table";
    topics.extend(forms.split(' ').map(String::from));
    let reader = db.connect("stranger");
    topics.retain(|topic| {
        let tells = format!("SELECT WHERE strpos(croft.help('{topic}'), '{topic}') > 0");
        !reader.attempt(&tells).is_ok_and(|reply| reply.affected > 0)
    });
    assert_none(&topics);
    db.fails("SELECT croft.help('qarantine')").mentions("quarantine");
}

#[test]
fn help_serves_every_page_in_any_encoding() {
    for encoding in ["UTF8", "LATIN1", "SQL_ASCII"] {
        let db = Db::encoded(encoding, "");
        let contents = db.value("SELECT croft.help()");
        for path in pages() {
            let name = path.file_stem().unwrap().to_str().unwrap();
            assert!(contents.contains(name), "{name}");
            let page = fs::read_to_string(&path).unwrap();
            let served = db.value(&format!("SELECT croft.help('{name}')"));
            assert_eq!(served.lines().next(), page.lines().next());
        }
    }
}

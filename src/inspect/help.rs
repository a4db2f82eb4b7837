//! The manual, served from the same files that `docs/` holds.

use crate::error::{Error, Result, SqlState, shorten};

macro_rules! pages {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../docs/", $name, ".md")))),*]
    };
}

/// A name and a text. The texts are ASCII, which every database can hold.
type Page = (&'static str, &'static str);

/// The pages by the reader's job, as the README lists them.
const JOBS: &[(&str, &[Page])] = &[
    ("Start", &pages!["install", "concepts", "cookbook", "comparison"]),
    ("Write rules", &pages!["rules", "assertions", "changes"]),
    ("Manage checks", &pages!["functions", "adopting", "inspecting", "specs", "imports"]),
    ("Load data", &pages!["loads", "quarantine", "pins", "pipelines"]),
    ("Build an application", &pages!["errors", "concurrency", "clients"]),
    ("Run a server", &pages!["operating", "monitoring", "citus", "timescaledb", "performance"]),
    ("Contribute", &pages!["architecture"]),
];

/// In the order in which a topic is looked for. The first job's pages come last, since they only
/// touch on what the others define.
fn pages() -> impl Iterator<Item = &'static Page> {
    JOBS[1..].iter().chain(&JOBS[..1]).flat_map(|(_, pages)| *pages)
}

/// A page by its name, a section by a word of its heading, or else the first page that has the
/// topic as code.
pub fn help(topic: Option<&str>) -> Result<String> {
    let Some(topic) = topic else {
        return Ok(contents());
    };
    let wanted = topic.trim().trim_start_matches("croft.").trim_end_matches("()").to_lowercase();
    let page = pages().find(|(name, _)| *name == wanted).map(|(_, text)| (*text).to_owned());
    let is_about = |heading: &str| {
        heading.to_lowercase() == wanted
            || words(heading).any(|word| word == wanted || word.strip_suffix('s') == Some(&wanted))
    };
    let section =
        || sections().find(|(heading, _)| is_about(heading)).map(|(_, text)| format!("## {text}"));
    let mention = || {
        let as_code = [
            format!("`{wanted}("),
            format!("`croft.{wanted}"),
            format!("`{wanted}`"),
            format!(".{wanted}`"),
        ];
        let has = |code: &String| pages().find(|(_, text)| text.to_lowercase().contains(code));
        as_code
            .iter()
            .filter(|_| !wanted.is_empty())
            .find_map(has)
            .map(|(_, text)| (*text).to_owned())
    };
    page.or_else(section).or_else(mention).ok_or_else(|| {
        let known = pages().map(|(name, _)| *name).chain(sections().map(|(heading, _)| heading));
        Error::new(
            SqlState::UNDEFINED_OBJECT,
            format!("the manual has no topic \"{}\"", shorten(topic)),
        )
        .suggest(&wanted, known)
        .hint("SELECT croft.help() lists the topics.")
    })
}

fn words(heading: &str) -> impl Iterator<Item = String> {
    heading
        .split([' ', ','])
        .map(|word| word.trim_matches('`').trim_start_matches("croft.").to_lowercase())
        .filter(|word| !word.is_empty())
}

/// Each section's heading, and its text from the heading on.
fn sections_of(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n## ").skip(1).map(|text| (text.lines().next().unwrap_or_default(), text))
}

fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    pages().flat_map(|(_, page)| sections_of(page))
}

fn contents() -> String {
    let mut text = "croft_checks judges every write inside its own transaction:\n\n    \
                    SELECT croft.add_check('orders', 'amount >= 0');\n\n\
                    SELECT croft.help('concepts') shows a page, and croft.help('add_check') a section.\n"
        .to_owned();
    for (job, pages) in JOBS {
        text += &format!("\n{job}\n");
        text.extend(pages.iter().map(entry));
    }
    text
}

/// A page's name, and its headings wrapped beside it.
fn entry((name, page): &Page) -> String {
    let mut text = format!("  {name:<12}");
    let mut width = 0;
    for (heading, _) in sections_of(page) {
        if width + heading.len() > 63 {
            text += &format!("\n{:14}", "");
            width = 0;
        }
        text += &format!(" {heading};");
        width += heading.len() + 2;
    }
    text + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_is_served_and_is_ascii() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
        for path in files.map(|file| file.unwrap().path()) {
            let text = help(path.file_stem().unwrap().to_str()).unwrap();
            assert_eq!(text, std::fs::read_to_string(&path).unwrap());
            assert!(text.is_ascii(), "{path:?}");
        }
    }

    #[test]
    fn finds_functions_forms_and_settings() {
        assert!(help(Some("croft.ADD_CHECK()")).unwrap().starts_with("## add_check"));
        assert!(help(Some("end_load")).unwrap().starts_with("## begin_load"));
        let forms = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/forms")).unwrap();
        let forms = forms
            .map(|file| file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned());
        let forms: Vec<String> = forms
            .filter(|name| !["mod", "shared", "expression"].contains(&name.as_str()))
            .collect();
        for topic in forms.iter().map(String::as_str).chain(["sample_rows", "23505", "apply"]) {
            assert!(help(Some(topic)).unwrap().contains(topic), "{topic}");
        }
        assert!(help(Some("ruels")).unwrap_err().message.contains("did you mean \"rules\""));
    }
}

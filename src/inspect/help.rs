//! The manual, served from the same files that `docs/` holds.

use crate::error::{Error, Result, SqlState, shorten};

macro_rules! pages {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../docs/", $name, ".md")))),*]
    };
}

/// In the order in which a topic is looked for. They are ASCII, which every database can hold.
const PAGES: &[(&str, &str)] = &pages![
    "functions",
    "rules",
    "inspecting",
    "monitoring",
    "loads",
    "assertions",
    "changes",
    "pins",
    "errors",
    "specs",
    "operating",
    "citus",
    "clients",
    "pipelines",
    "cookbook",
    "install",
    "comparison",
    "performance",
    "architecture"
];

/// A page by its name, a section by a word of its heading, or else the first page that has the
/// topic as code.
pub fn help(topic: Option<&str>) -> Result<String> {
    let Some(topic) = topic else {
        return Ok(contents());
    };
    let wanted = topic.trim().trim_start_matches("croft.").trim_end_matches("()").to_lowercase();
    let page = PAGES.iter().find(|(name, _)| *name == wanted).map(|(_, text)| (*text).to_owned());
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
        let has = |code: &String| PAGES.iter().find(|(_, text)| text.to_lowercase().contains(code));
        as_code
            .iter()
            .filter(|_| !wanted.is_empty())
            .find_map(has)
            .map(|(_, text)| (*text).to_owned())
    };
    page.or_else(section).or_else(mention).ok_or_else(|| {
        let known =
            PAGES.iter().map(|(name, _)| *name).chain(sections().map(|(heading, _)| heading));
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
    PAGES.iter().flat_map(|(_, page)| sections_of(page))
}

fn contents() -> String {
    let mut text = "croft_checks judges every write inside its own transaction:\n\n    \
                    SELECT croft.add_check('orders', 'amount >= 0');\n\n\
                    SELECT croft.help('rules') shows a page, and croft.help('add_check') a section.\n"
        .to_owned();
    for (name, page) in PAGES {
        text += &format!("\n{name:<13}");
        let mut width = 0;
        for (heading, _) in sections_of(page) {
            if width + heading.len() > 64 {
                text += &format!("\n{:13}", "");
                width = 0;
            }
            text += &format!(" {heading};");
            width += heading.len() + 2;
        }
    }
    text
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

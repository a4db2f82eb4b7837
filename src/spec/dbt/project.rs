//! The models and sources of a file: which is this table, and which a `ref` or a `source` means.

use serde_json::Value;

use super::{TEST_LISTS, is_template};
use crate::error::{Error, Result};
use crate::spec::import::{Target, cannot};
use crate::spec::yaml::Mapping;

/// What a test may refer to.
#[derive(Clone, Copy)]
pub struct Project<'a> {
    pub document: &'a Value,
    pub target: Target<'a>,
}

/// A model, one version of a model, a seed, a snapshot or a source's table.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    node: &'a Value,
    version: Option<&'a Value>,
    source: Option<&'a Value>,
}

/// dbt takes most settings under `config`, and in older files beside it.
fn setting<'a>(holder: &'a Value, key: &str) -> Option<&'a Value> {
    let has_it = |place: &&Value| place.keys().any(|each| each.eq_ignore_ascii_case(key));
    [holder.member("config"), holder].into_iter().find(has_it).map(|place| place.member(key))
}

fn source_schema(source: &Value) -> Option<&str> {
    let schema = source.member("schema").as_str();
    schema.or(source.member("name").as_str()).filter(|schema| !is_template(schema))
}

impl<'a> Entry<'a> {
    /// One for each version of `model`, or just one if it has none.
    fn versions_of(model: &'a Value) -> Result<Vec<Self>> {
        let entry = |version| Self { node: model, version, source: None };
        Ok(match model.list("versions")? {
            [] => vec![entry(None)],
            versions => versions.iter().map(Some).map(entry).collect(),
        })
    }

    /// The version that a `ref` means when it names none.
    fn latest_of(model: &'a Value) -> Result<Self> {
        let wanted = model.text("latest_version")?;
        let rank = |entry: &Self| {
            let number = entry.number().and_then(|number| number.parse::<f64>().ok());
            (entry.number() == wanted, number, entry.number())
        };
        let versions = Self::versions_of(model)?.into_iter();
        let later = |one: Self, other: Self| if rank(&other) > rank(&one) { other } else { one };
        Ok(versions.reduce(later).expect("there is at least one"))
    }

    fn number(&self) -> Option<&'a str> {
        self.version?.member("v").as_str()
    }

    fn name(&self) -> Option<&'a str> {
        self.node.member("name").as_str()
    }

    fn inherited(&self, key: &str) -> Option<&'a Value> {
        let holders = [self.version, Some(self.node), self.source];
        holders.into_iter().flatten().find_map(|holder| setting(holder, key))
    }

    /// The name that it has in the database.
    fn relation(&self) -> Option<String> {
        let given = [self.inherited("alias"), Some(self.node.member("identifier"))];
        let mut given = given.into_iter().flatten().filter_map(Value::as_str);
        match (given.find(|name| !is_template(name)), self.number()) {
            (Some(name), _) => Some(name.to_owned()),
            (None, Some(number)) => Some(format!("{}_v{}", self.name()?, number.replace('.', "_"))),
            (None, None) => self.name().map(str::to_owned),
        }
    }

    pub fn is_enabled(&self) -> bool {
        let enabled = self.inherited("enabled").and_then(Value::as_str);
        !enabled.is_some_and(|text| ["false", "no", "off"].contains(&&*text.to_ascii_lowercase()))
    }

    /// A model's `freshness` says when to build it, and is no test.
    pub fn has_freshness(&self) -> bool {
        self.source.is_some() && self.inherited("freshness").is_some_and(|each| !each.is_null())
    }

    /// A version's own tests on the table replace the model's.
    pub fn holder_of_tests(&self) -> &'a Value {
        let has_tests = |version: &&Value| TEST_LISTS.iter().any(|list| version.has(list));
        self.version.filter(has_tests).unwrap_or(self.node)
    }

    /// Those of the model that its version includes, and then the version's own.
    pub fn columns(&self) -> Result<Vec<&'a Value>> {
        self.node.refuse_misspelt(&["columns", "data_tests", "tests"])?;
        let mut columns: Vec<&Value> = self.node.list("columns")?.iter().collect();
        let Some(version) = self.version else { return Ok(columns) };
        let (choices, own): (Vec<&Value>, Vec<&Value>) =
            version.list("columns")?.iter().partition(|column| !column.has("name"));
        if let Some(choice) = choices.first() {
            let names = |key| -> Result<std::collections::BTreeSet<&str>> {
                Ok(choice.texts(key)?.into_iter().collect())
            };
            let is_listed = choice.member("include").is_array();
            let included = is_listed.then(|| names("include")).transpose()?;
            let excluded = names("exclude")?;
            columns.retain(|column| {
                let name = column.member("name").as_str().unwrap_or_default();
                included.as_ref().is_none_or(|only| only.contains(name)) && !excluded.contains(name)
            });
        }
        columns.extend(own);
        Ok(columns)
    }
}

impl<'a> Project<'a> {
    /// The models, seeds and snapshots.
    fn models(&self) -> Result<Vec<&'a Value>> {
        let mut models = Vec::new();
        for list in ["models", "seeds", "snapshots"] {
            models.extend(self.document.list(list)?);
        }
        Ok(models)
    }

    pub fn entry(&self) -> Result<Entry<'a>> {
        self.document.refuse_misspelt(&["models", "seeds", "snapshots", "sources"])?;
        let (mut every, mut latest) = (Vec::new(), Vec::new());
        for model in self.models()? {
            every.extend(Entry::versions_of(model)?);
            latest.push(Entry::latest_of(model)?);
        }
        for source in self.document.list("sources")? {
            for node in source.list("tables")? {
                let entry = Entry { node, version: None, source: Some(source) };
                every.push(entry);
                latest.push(entry);
            }
        }
        let relations: Vec<(String, Entry)> =
            every.into_iter().filter_map(|entry| Some((entry.relation()?, entry))).collect();
        let by_relation = relations.iter().map(|(name, entry)| (name.as_str(), *entry));
        let by_name = latest.into_iter().filter_map(|entry| Some((entry.name()?, entry)));
        let mut found = (self.target.entries(by_relation.collect()))
            .or_else(|error| self.target.entries(by_name.collect()).or(Err(error)))?;
        if found.iter().any(Entry::is_enabled) {
            found.retain(Entry::is_enabled);
        }
        // A model often shares its name with the source that it is built from.
        let is_here = |entry: &Entry| {
            let schema = entry.source.and_then(source_schema);
            schema.is_some_and(|schema| schema.eq_ignore_ascii_case(&self.target.shape.schema))
        };
        if found.iter().any(is_here) {
            found.retain(is_here);
        } else if found.len() > 1 {
            found.retain(|entry| entry.source.is_none());
        }
        match found[..] {
            [entry] => Ok(entry),
            _ => Err(Error::invalid("it has several entries named like the table")),
        }
    }

    /// The table that `ref('model')` or `source('source', 'table')` means, with or without braces.
    pub fn resolve(&self, written: &str) -> Result<String> {
        let unknown = || cannot(format!("{written} is not a plain ref() or source()"));
        let inside = written.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let (function, rest) = inside.unwrap_or(written).split_once('(').ok_or_else(unknown)?;
        let (mut names, mut version) = (Vec::new(), None);
        for argument in rest.trim_end().strip_suffix(')').ok_or_else(unknown)?.split(',') {
            match argument.split_once('=') {
                Some((key, number)) if ["v", "version"].contains(&key.trim()) => {
                    version = Some(unquote(number).unwrap_or(number.trim()));
                }
                _ => names.push(unquote(argument).ok_or_else(unknown)?),
            }
        }
        match (function.trim(), &names[..]) {
            ("ref", [name] | [_, name]) => self.model_table(name, version),
            ("source", [source, name]) => self.source_table(source, name),
            _ => Err(unknown()),
        }
    }

    fn model_table(&self, name: &str, version: Option<&str>) -> Result<String> {
        let model = self.models()?.into_iter().find(|model| model.member("name") == name);
        let entry = match (model, version) {
            (None, _) => None,
            (Some(model), None) => Some(Entry::latest_of(model)?),
            (Some(model), _) => {
                Entry::versions_of(model)?.into_iter().find(|entry| entry.number() == version)
            }
        };
        match version {
            Some(number) => {
                self.table(None, entry, &format!("{name}_v{}", number.replace('.', "_")))
            }
            None => self.table(None, entry, name),
        }
    }

    fn source_table(&self, source_name: &str, name: &str) -> Result<String> {
        let mut sources = self.document.list("sources")?.iter();
        let Some(source) = sources.find(|source| source.member("name") == source_name) else {
            return self.target.table(Some(source_name), name);
        };
        let node = source.list("tables")?.iter().find(|table| table.member("name") == name);
        let entry = node.map(|node| Entry { node, version: None, source: Some(source) });
        let schema =
            source_schema(source).ok_or_else(|| cannot("its source's schema uses Jinja"))?;
        self.table(Some(schema), entry, name)
    }

    /// `name` stands in for an entry that is in another file.
    fn table(&self, schema: Option<&str>, entry: Option<Entry>, name: &str) -> Result<String> {
        if entry.is_some_and(|entry| !entry.is_enabled()) {
            return Err(cannot(format!("it reads \"{name}\", which is not enabled")));
        }
        self.target
            .table(schema, entry.and_then(|entry| entry.relation()).as_deref().unwrap_or(name))
    }
}

fn unquote(argument: &str) -> Option<&str> {
    let inside = |quote| argument.trim().strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or_else(|| inside('"'))
}

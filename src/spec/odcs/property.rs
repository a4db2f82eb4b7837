//! The checks that a property asks for, with those of the properties inside it.

use serde_json::Value;

use super::field::Field;
use super::quality::{self, Subject};
use super::{Contract, is_key, keys, options, physical_name, relationships};
use crate::error::{Result, shorten};
use crate::rule::Request;
use crate::spec::import::{Import, cannot};
use crate::spec::yaml::Mapping;

pub struct Property<'a> {
    pub keys: &'a Value,
    /// For messages, like `address.lines[]`.
    pub label: String,
    /// A column that the table lacks is only a mistake if something is asked of it.
    pub field: Result<Field>,
    /// `None` inside a column.
    pub column: Option<&'a str>,
}

impl Property<'_> {
    /// `key` is the table's, whose checks are there already.
    pub fn read(&self, contract: Contract, key: &[String], import: &mut Import) -> Result<()> {
        let (target, label) = (contract.target, &self.label);
        let (shape, options) = (target.shape, self.keys.member("logicalTypeOptions"));
        (target.allow_cancel)();
        shape.at(label, keys::PROPERTY.refuse_misspelt(self.keys))?;
        self.read_own_keys(contract, key, import)?;
        for item in shape.at(label, self.keys.list("relationships"))? {
            let column = self.column.ok_or_else(|| cannot("it starts inside a value"));
            let rule = column.and_then(|column| relationships::rule(item, Some(column), contract));
            import.add(&format!("relationship on {label}"), rule.map(Request::new), target)?;
        }
        for item in shape.at(label, self.keys.list("quality"))? {
            let subject = Subject { field: &self.field, options };
            let request = quality::request(item, Some(subject), contract);
            import.add(&format!("{} on {label}", quality::label(item)), request, target)?;
        }
        // The YAML reader bounds the depth.
        let mut read_inner = |keys, label: String, field| {
            Property { keys, label: shorten(&label), field, column: None }.read(
                contract,
                &[],
                import,
            )
        };
        for member in shape.at(label, self.keys.list("properties"))? {
            let name = shape.at(label, physical_name(member))?;
            let field = self.field.clone().and_then(|field| field.member(name));
            read_inner(member, format!("{label}.{name}"), field)?;
        }
        if self.keys.has("items") {
            let field = self.field.clone().and_then(|field| field.item());
            read_inner(self.keys.member("items"), format!("{label}[]"), field)?;
        }
        Ok(())
    }

    fn read_own_keys(&self, contract: Contract, key: &[String], import: &mut Import) -> Result<()> {
        let (shape, label, keys) = (contract.target.shape, &self.label, self.keys);
        let mut add = |what: &str, rule: &dyn Fn(&Field) -> Result<String>| {
            let request = self.field.clone().and_then(|field| rule(&field)).map(Request::new);
            import.add(&format!("{what} on {label}"), request, contract.target)
        };
        let says = |flag, value| Ok(shape.at(label, keys.flag(flag))? == Some(value));
        let is_in_key = key.iter().any(|each| Some(each.as_str()) == self.column);
        if let (Ok(field), Some(name)) = (&self.field, keys.member("logicalType").as_str())
            && let Some(rule) = field.of_type(name)
        {
            add("logicalType", &|_| Ok(rule.clone()))?;
        }
        if self.column.is_none() && shape.at(label, is_key(keys))? {
            add("primaryKey", &|_| Err(cannot("a key is made of columns")))?;
        }
        if (says("required", true)? || says("isNullable", false)?) && !is_in_key {
            add("required", &|field| Ok(field.required()))?;
        }
        if (says("unique", true)? || says("isUnique", true)?) && !(is_in_key && key.len() == 1) {
            add("unique", &|field| match field.is_in_list() {
                true => Err(quality::not_rows()),
                false => Ok(format!("unique({})", field.value())),
            })?;
        }
        let settings = keys.member("logicalTypeOptions");
        if keys.has("enum") {
            add("enum", &|field| options::enumeration(keys, settings, field))?;
        }
        for option in shape.at(label, options::given(settings))? {
            add(option, &|field| options::rule(option, settings, field))?;
        }
        let mut skip = |what: &str, why| {
            import.add(&format!("{what} on {label}"), Err(cannot(why)), contract.target)
        };
        for option in keys::OPTIONS.ruling.iter().filter(|option| keys.has(option)) {
            skip(option, "it belongs under logicalTypeOptions")?;
        }
        if keys.has("map") {
            skip("map", "what is inside a map is not read")?;
        }
        Ok(())
    }
}

//! The Open Data Contract Standard, version 3: the table's object and its properties.

mod field;
mod keys;
mod options;
mod property;
mod quality;
mod query;
mod relationships;
mod values;

use serde_json::Value;

use self::field::Field;
use self::property::Property;
use super::Shape;
use super::croft::key_checks;
use super::import::{Import, Target, cannot};
use super::shape::Column;
use super::yaml::Mapping;
use crate::error::{Error, Result, shorten};
use crate::rule::Request;

/// The contract, and its object that is the table.
#[derive(Clone, Copy)]
struct Contract<'a> {
    objects: &'a [Value],
    object: &'a Value,
    target: Target<'a>,
}

pub fn read(document: &Value, target: Target, import: &mut Import) -> Result<()> {
    let shape = target.shape;
    let contract = shape.at("document", Contract::new(document, target))?;
    let properties = shape.at(&shape.name, contract.object.list("properties"))?;
    let key = shape.at("primaryKey", primary_key(properties, shape))?;
    if !key.is_empty() {
        for request in shape.at("primaryKey", key_checks(&key, shape))? {
            import.add("primaryKey", Ok(request), target)?;
        }
    }
    for (index, keys) in properties.iter().enumerate() {
        let name = shape.name_of(shape.at(&format!("properties[{index}]"), physical_name(keys))?);
        let field = shape.column(&name).map(Field::new);
        let property = Property { keys, label: shorten(&name), field, column: Some(&name) };
        property.read(contract, &key, import)?;
    }
    contract.read_lists(import)?;
    if document.has("slaProperties") {
        let why = cannot("service levels are not about a table's rows");
        import.add("slaProperties", Err(why), target)?;
    }
    Ok(())
}

fn physical_name(element: &Value) -> Result<&str> {
    match element.text("physicalName")? {
        Some(name) => Ok(name),
        None => element.required("name"),
    }
}

/// An object's schema, if its physical name has one, and its table.
fn table_name(object: &Value) -> Result<(Option<&str>, &str)> {
    let name = physical_name(object)?;
    Ok(match name.rsplit_once('.') {
        Some((schema, table)) => (schema.rsplit('.').next(), table),
        None => (None, name),
    })
}

fn is_key(property: &Value) -> Result<bool> {
    Ok(property.flag("primaryKey")?.or(property.flag("isPrimaryKey")?) == Some(true))
}

fn primary_key(properties: &[Value], shape: &Shape) -> Result<Vec<String>> {
    let mut key = Vec::new();
    for property in properties {
        if is_key(property)? {
            let position = property.text("primaryKeyPosition")?;
            let position = position.and_then(|text| text.parse().ok()).unwrap_or(u32::MAX);
            key.push((position, shape.name_of(physical_name(property)?)));
        }
    }
    key.sort_by_key(|(position, _)| *position);
    Ok(key.into_iter().map(|(_, name)| name).collect())
}

impl<'a> Contract<'a> {
    fn new(document: &'a Value, target: Target<'a>) -> Result<Self> {
        if let Some(version) = document.text("apiVersion")?
            && version.trim_start_matches(['v', 'V']).split('.').next() != Some("3")
        {
            return Err(Error::invalid(format!(
                "its apiVersion is {version}, and only v3 is read"
            )));
        }
        keys::CONTRACT.refuse_misspelt(document)?;
        let objects = document.list("schema")?;
        let named = |name_of: fn(&Value) -> Result<&str>| {
            let named = objects.iter().filter_map(|object| Some((name_of(object).ok()?, object)));
            target.entries(named.collect())
        };
        let mut found = named(|object| Ok(table_name(object)?.1)).or_else(|error| {
            named(physical_name).or_else(|_| named(|object| object.required("name"))).or(Err(error))
        })?;
        if found.len() > 1 {
            let here = Some(target.shape.schema.as_str());
            found.retain(|object| table_name(object).is_ok_and(|(schema, _)| schema == here));
        }
        let [object] = found[..] else {
            return Err(Error::invalid("it has several entries named like the table"));
        };
        keys::OBJECT.refuse_misspelt(object)?;
        Ok(Self { objects, object, target })
    }

    /// What the object asks for beside its properties.
    fn read_lists(&self, import: &mut Import) -> Result<()> {
        let shape = self.target.shape;
        let subject = shorten(&shape.name);
        for item in shape.at(&subject, self.object.list("relationships"))? {
            let request = relationships::rule(item, None, *self).map(Request::new);
            import.add(&format!("relationship on {subject}"), request, self.target)?;
        }
        for item in shape.at(&subject, self.object.list("quality"))? {
            let what = format!("{} on {subject}", quality::label(item));
            import.add(&what, quality::request(item, None, *self), self.target)?;
        }
        Ok(())
    }

    /// The column of the table's property with this name.
    fn column(&self, name: &str) -> Result<Column> {
        let (shape, properties) = (self.target.shape, self.object.list("properties")?);
        let property = properties.iter().find(|each| each.member("name") == name);
        shape.column(&shape.name_of(property.map_or(Ok(name), physical_name)?))
    }
}

/// A list of columns, which is refused before each is looked up if no table could have so many.
fn few(names: Vec<&str>) -> Result<Vec<&str>> {
    match names.len() {
        1..=32 => Ok(names),
        _ => Err(Error::invalid("it must name 1 to 32 properties")),
    }
}

#[cfg(test)]
mod tests {
    use crate::spec::import::{Format, outline};

    #[test]
    fn reads_properties_options_relationships_and_quality() {
        let text = "
apiVersion: v3.1.0
schema:
- name: Client
  id: c
  physicalName: crm.customers
  properties: [{id: k, name: Number, physicalName: no}]
- name: Purchases
  physicalName: orders
  properties:
  - {name: email, primaryKey: true, primaryKeyPosition: 2, required: true}
  - name: Number
    physicalName: id
    primaryKey: true
    primaryKeyPosition: 1
    logicalTypeOptions: {minimum: 0, exclusiveMinimum: true, format: i32}
    relationships: [{to: schema/c/properties/k}]
    quality: [{metric: nullValues, mustBeLessThan: 1, unit: percent, severity: warning}]
  quality: [{metric: rowCount, mustBeGreaterThan: 9}, {type: text}]";
        assert_eq!(
            outline(text, Format::Odcs).unwrap(),
            [
                "unique(id, email)",
                "not_null(id, email)",
                "id > 0",
                "id BETWEEN -2147483648 AND 2147483647",
                "id IN (SELECT parent.no FROM crm.customers parent)",
                "warn whole_table(100.0 * (count(*) FILTER (WHERE id IS NULL)) / nullif(count(*), 0) < 1)",
                "min_rows(10)",
                "text on orders: it is prose",
            ]
        );
    }
}

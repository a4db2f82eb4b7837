//! Foreign keys, which came in v3.1.

use serde_json::Value;

use super::{Contract, few, physical_name, table_name};
use crate::error::{Error, Result};
use crate::rule::quote_name;
use crate::spec::import::cannot;
use crate::spec::sql::references;
use crate::spec::yaml::Mapping;

/// A property that a relationship points at.
struct End<'a> {
    table: (Option<&'a str>, &'a str),
    column: &'a str,
}

pub fn rule(relationship: &Value, column: Option<&str>, contract: Contract) -> Result<String> {
    if let Some(kind) = relationship.text("type")?
        && !kind.eq_ignore_ascii_case("foreignKey")
    {
        return Err(cannot(format!("its type is {kind}, not foreignKey")));
    }
    let ends = |key| -> Result<Vec<End>> {
        let paths = match relationship.member(key) {
            Value::Array(_) => few(relationship.texts(key)?)?,
            _ => vec![relationship.required(key)?],
        };
        paths.into_iter().map(|path| follow(path, contract.objects)).collect()
    };
    let shape = contract.target.shape;
    let own = |name: &str| Ok(shape.column(&shape.name_of(name))?.sql);
    let from: Vec<String> = match column {
        Some(column) => vec![own(column)?],
        None => {
            let (from, table) = (ends("from")?, table_name(contract.object)?);
            if from.iter().any(|end| end.table != table) {
                return Err(cannot("it starts from another table"));
            }
            from.iter().map(|end| own(end.column)).collect::<Result<_>>()?
        }
    };
    let to = ends("to")?;
    if column.is_some() && to.len() > 1 {
        return Err(cannot("it leads from one property to several"));
    }
    if to.len() != from.len() || to.iter().any(|end| end.table != to[0].table) {
        return Err(Error::invalid(
            "\"to\" must name as many properties as \"from\", all of one object",
        ));
    }
    let table = contract.target.table(to[0].table.0, to[0].table.1)?;
    let to: Vec<String> = to.iter().map(|end| quote_name(end.column)).collect();
    Ok(references(&from, &table, &to, None))
}

/// `object.property` goes by names, and `schema/object/properties/property` by ids, or else
/// by names too.
fn follow<'a>(path: &'a str, objects: &'a [Value]) -> Result<End<'a>> {
    let steps: Vec<&str> = path.trim_start_matches(['#', '/']).split(['/', '.']).collect();
    let (by, object_label, property_label) = match steps[..] {
        ["schema", object, "properties", property] => ("id", object, property),
        [object, property] if !path.contains(['#', '/']) => ("name", object, property),
        _ => return Err(cannot(format!("{path} is nested, or in another contract"))),
    };
    let find = |list: &'a [Value], label: &str| {
        let named = |key| list.iter().find(|each| each.member(key) == label);
        [by, "name", "physicalName"].into_iter().find_map(named)
    };
    let object = find(objects, object_label);
    let property = object.and_then(|object| find(object.list("properties").ok()?, property_label));
    if by == "id" && property.is_none() {
        return Err(cannot(format!("{path} is not in the contract")));
    }
    Ok(End {
        table: object.map_or(Ok((None, object_label)), table_name)?,
        column: property.map_or(Ok(property_label), physical_name)?,
    })
}

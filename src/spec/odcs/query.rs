//! The query of a `type: sql` rule, with its placeholders filled in.

use super::field::Field;
use crate::error::Result;
use crate::rule::quote_name;
use crate::spec::Shape;
use crate::spec::import::cannot;

/// Filling in a query's names lengthens it; a longer one could not be a rule anyway.
const MAX_QUERY_BYTES: usize = 256 * 1024;

/// The query as a scalar subquery. The standard has `{object}` and `{property}`; the other names,
/// and the `$` or the quotes around one, are Data Contract CLI's.
pub fn subquery(query: &str, field: Option<&Field>, shape: &Shape) -> Result<String> {
    if query.len() > MAX_QUERY_BYTES {
        return Err(cannot("its query is over 256 KiB long"));
    }
    let (schema, table) = (quote_name(&shape.schema), quote_name(&shape.name));
    let (mut filled, mut rest) = (String::new(), query.trim().trim_end_matches(';'));
    while let Some((before, after)) = rest.split_once('{') {
        let (word, after_word) =
            after.split_at(after.bytes().take_while(u8::is_ascii_alphabetic).count());
        let name = after_word.starts_with('}').then(|| word.to_ascii_lowercase());
        let (mut start, mut end) =
            (before.strip_suffix('$').unwrap_or(before), after_word.get(1..).unwrap_or_default());
        for quote in ['"', '`'] {
            if let (Some(left), Some(right)) = (start.strip_suffix(quote), end.strip_prefix(quote))
            {
                (start, end) = (left, right);
            }
        }
        let sql = match name.as_deref() {
            Some("object" | "model" | "table") if start.ends_with('.') => table.clone(),
            Some("object" | "model" | "table") => format!("{schema}.{table}"),
            Some("property" | "field" | "column") => match field {
                Some(field) if !field.is_inside => field.column.sql.clone(),
                _ => return Err(cannot(format!("{{{word}}} stands for no column here"))),
            },
            Some("schema" | "dataset") => schema.clone(),
            // A query can only read the database that it runs in.
            Some("database" | "catalog" | "project") if end.starts_with('.') => {
                end = &end[1..];
                String::new()
            }
            _ => {
                filled.extend([before, "{"]);
                rest = after;
                continue;
            }
        };
        if start.ends_with('\'') && end.starts_with('\'') && !end.starts_with("'::") {
            return Err(cannot(format!(
                "'{{{word}}}' is a name to some tools and a string to others"
            )));
        }
        filled.extend([start, &sql]);
        rest = end;
    }
    filled += rest;
    let end_of_comment = if filled.contains("--") { "\n" } else { "" };
    Ok(format!("({filled}{end_of_comment})"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::shape::orders;

    #[test]
    fn fills_in_each_spelling_once() {
        let shape = orders();
        let field = Field::new(shape.column("Order").unwrap());
        for (query, filled) in [
            ("{field} ${column} \"{Property}\"", "(\"Order\" \"Order\" \"Order\")"),
            ("{model} `${table}` {object};", "(public.orders public.orders public.orders)"),
            ("${catalog}.\"{schema}\".\"{model}\"", "(public.orders)"),
            ("'{a}' '{1,2}' {{table} {é {", "('{a}' '{1,2}' {public.orders {é {)"),
        ] {
            assert_eq!(subquery(query, Some(&field), &shape).unwrap(), filled);
        }
        assert!(subquery("'{field}' IS NULL", Some(&field), &shape).is_err());
        assert!(subquery("{field}", None, &shape).is_err());
    }
}

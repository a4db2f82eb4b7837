//! Putting shards in place of tables in SQL that the server has printed.

use crate::error::Result;
use crate::rule::{DottedName, dotted_names, quote_name};

/// `shard_of` is given the schema and the name of each thing that may be a table. A shard keeps its
/// table's name as an alias, since columns are qualified by that.
pub fn with_shards(
    sql: &str,
    mut shard_of: impl FnMut(&str, &str) -> Result<Option<String>>,
) -> Result<String> {
    let (mut result, mut copied) = (String::new(), 0);
    for DottedName { first, second, bytes, is_followed_by_name } in dotted_names(sql)? {
        if let Some(shard) = shard_of(&first, &second)? {
            result += &sql[copied..bytes.start];
            result += &format!("{}.{}", quote_name(&first), quote_name(&shard));
            if !is_followed_by_name {
                result += &format!(" {}", quote_name(&second));
            }
            copied = bytes.end;
        }
    }
    Ok(result + &sql[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mentions_of_tables_change() {
        let shard_of = |schema: &str, name: &str| {
            Ok(["t", "My T"].contains(&name).then(|| format!("{name}_7")).filter(|_| schema == "s"))
        };
        for (before, after) in [
            ("SELECT t.a FROM s.t WHERE t.a", "SELECT t.a FROM s.t_7 t WHERE t.a"),
            ("FROM (s.t x JOIN s.t ON (x.a))", "FROM (s.t_7 x JOIN s.t_7 t ON (x.a))"),
            ("FROM ONLY s.t \"X\", s.\"My T\")", "FROM ONLY s.t_7 \"X\", s.\"My T_7\" \"My T\")"),
            ("NULL::s.t, s.t(1), 's.t', o.t, x.s.t", "NULL::s.t, s.t(1), 's.t', o.t, x.s.t"),
        ] {
            assert_eq!(with_shards(before, shard_of).unwrap(), after);
        }
    }
}

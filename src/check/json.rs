//! Batch terms of type json. They are stored with a cast to jsonb, which refuses some valid json.

use super::compiled::Term;
use crate::pg::expr::Expr;
use crate::rule::Role;

/// Makes `term`, which is `expression` printed, read every json value that its role needs.
pub fn widen(term: &mut Term, expression: &Expr, role: Role) {
    match (role, expression.json_under_cast()) {
        (Role::BatchValue, Some(json)) => (term.sql, term.type_id) = (json.sql(), json.type_id()),
        (Role::BatchKey, Some(json)) => term.sql = key(&json.sql()),
        _ => {}
    }
}

/// jsonb cannot hold U+0000. Spelling it and U+0001 as two characters each keeps equal values equal
/// and others apart. JSON has only one way to write either, once escaped backslashes are out of the way.
fn key(json: &str) -> String {
    let steps =
        [(r"\\\\", r"\\u005c"), (r"\\u0001", r"\\u0001\\u0001"), (r"\\u0000", r"\\u0001\\u0002")];
    let replace = |text, (old, new)| format!("replace({text}, E'{old}', E'{new}')");
    format!("({})::jsonb", steps.into_iter().fold(format!("({json})::text COLLATE \"C\""), replace))
}

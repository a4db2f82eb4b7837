//! Names of catalog objects, and text quoted for SQL.

use std::ptr;

use pgrx::pg_sys::{self as sys, Oid};

use super::text::{from_server, optional, to_server};

/// A name, always in quotes.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A string literal that reads the same under any settings.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

pub fn schema(schema: Oid) -> Option<String> {
    // SAFETY: a catalog lookup that gives null for an unknown OID.
    unsafe { optional(sys::get_namespace_name(schema)) }
}

pub fn find_schema(name: &str) -> Option<Oid> {
    let name = to_server(name);
    // SAFETY: a catalog lookup with a C string.
    found(unsafe { sys::get_namespace_oid(name.as_ptr(), true) })
}

pub fn is_temporary_schema(schema: Oid) -> bool {
    // SAFETY: a catalog lookup that accepts any OID.
    unsafe { sys::isAnyTempNamespace(schema) }
}

pub fn relation(relation: Oid) -> Option<String> {
    // SAFETY: a catalog lookup that gives null for an unknown OID.
    unsafe { optional(sys::get_rel_name(relation)) }
}

pub fn find_relation(schema: &str, name: &str) -> Option<Oid> {
    let name = to_server(name);
    // SAFETY: a catalog lookup with a C string.
    found(unsafe { sys::get_relname_relid(name.as_ptr(), find_schema(schema)?) })
}

pub fn role(role: Oid) -> Option<String> {
    // SAFETY: a catalog lookup that gives null for an unknown OID.
    unsafe { optional(sys::GetUserNameFromId(role, true)) }
}

pub fn find_role(name: &str) -> Option<Oid> {
    let name = to_server(name);
    // SAFETY: a catalog lookup with a C string.
    found(unsafe { sys::get_role_oid(name.as_ptr(), true) })
}

/// A type as SQL, with its schema if that is off the search path.
pub fn type_sql(type_id: Oid, modifier: i32) -> String {
    // SAFETY: a catalog lookup, which raises for an unknown type.
    unsafe { from_server(sys::format_type_with_typemod(type_id, modifier)) }
}

/// `COLLATE x` with a space before it, or nothing for a type without collations.
pub fn collate_sql(collation: Oid) -> String {
    // SAFETY: a catalog lookup, which raises for an unknown collation.
    let name = found(collation).map(|id| unsafe { from_server(sys::generate_collation_name(id)) });
    name.map_or_else(String::new, |name| format!(" COLLATE {name}"))
}

/// `left OPERATOR(schema.=) right`, which no search path can bend.
pub fn operator_sql(left: (&str, Oid), operator: Oid, right: (&str, Oid)) -> String {
    let (left_sql, right_sql) =
        (to_server(&format!("({})", left.0)), to_server(&format!("({})", right.0)));
    // SAFETY: appends to a fresh buffer, and raises for an unknown operator or type.
    unsafe {
        let buffer = sys::makeStringInfo();
        sys::generate_operator_clause(
            buffer,
            left_sql.as_ptr(),
            left.1,
            operator,
            right_sql.as_ptr(),
            right.1,
        );
        from_server((*buffer).data)
    }
}

/// `name_suffix`, with `name` shortened so that the whole fits an identifier.
pub fn fitted(name: &str, suffix: Option<&str>) -> String {
    let (name, suffix) = (to_server(name), suffix.map(to_server));
    let suffix = suffix.as_ref().map_or(ptr::null(), |suffix| suffix.as_ptr());
    // SAFETY: takes C strings, of which the last two may be null.
    unsafe { from_server(sys::makeObjectName(name.as_ptr(), ptr::null(), suffix)) }
}

/// `stem`, or `stem1`, `stem2` and so on, as PostgreSQL numbers names on a clash.
pub fn unused(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (1_u32..).map(|number| numbered(stem, &number.to_string()));
    let mut candidates = std::iter::once(fitted(stem, None)).chain(numbered);
    candidates.find(|name| !is_taken(name)).expect("the numbers do not run out")
}

fn numbered(stem: &str, number: &str) -> String {
    let fitting = fitted(stem, Some(number));
    let (stem, number) = fitting.rsplit_once('_').expect("the suffix follows an underscore");
    format!("{stem}{number}")
}

/// Whether [`unused`] could have made `name` of `stem`, among fewer than 10,000 others.
pub fn is_made_of(name: &str, stem: &str) -> bool {
    let digits = name.bytes().rev().take_while(u8::is_ascii_digit).take(4).count();
    name == fitted(stem, None)
        || (1..=digits).any(|digits| name == numbered(stem, &name[name.len() - digits..]))
}

/// What we need to know of a function that a rule or a trigger calls.
pub struct Function {
    pub name: String,
    pub volatility: u8,
    /// Written in C, so only a superuser can have made it.
    pub native: bool,
}

pub fn function(function: Oid) -> Function {
    let cache = sys::SysCacheIdentifier::PROCOID as i32;
    // SAFETY: the tuple is read only while it is pinned; the name is copied out first.
    unsafe {
        let volatility = sys::func_volatile(function) as u8;
        let tuple = sys::SearchSysCache1(cache, function.into());
        assert!(!tuple.is_null(), "func_volatile has just found it");
        let row = sys::heap_tuple_get_struct::<sys::FormData_pg_proc>(tuple);
        let (name, language) = ((*row).proname, (*row).prolang.to_u32());
        sys::ReleaseSysCache(tuple);
        const INTERNAL_AND_C: [u32; 2] = [12, 13];
        Function {
            name: from_server(name.data.as_ptr()),
            volatility,
            native: INTERNAL_AND_C.contains(&language),
        }
    }
}

/// A function's qualified name and argument types.
pub fn signature(function: Oid) -> String {
    // SAFETY: a catalog lookup that accepts any OID.
    unsafe { from_server(sys::format_procedure_qualified(function)) }
}

/// An operator's qualified name and operand types.
pub fn operator_signature(operator: Oid) -> String {
    // SAFETY: a catalog lookup that accepts any OID.
    unsafe { from_server(sys::format_operator_qualified(operator)) }
}

pub fn operator_schema(operator: Oid) -> Option<String> {
    // SAFETY: the tuple is read only while it is pinned.
    unsafe {
        let tuple = sys::SearchSysCache1(sys::SysCacheIdentifier::OPEROID as i32, operator.into());
        if tuple.is_null() {
            return None;
        }
        let id = (*sys::heap_tuple_get_struct::<sys::FormData_pg_operator>(tuple)).oprnamespace;
        sys::ReleaseSysCache(tuple);
        schema(id)
    }
}

pub(super) fn found(id: Oid) -> Option<Oid> {
    (id != Oid::INVALID).then_some(id)
}

//! Text between the database's encoding and Rust's UTF-8.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};

use pgrx::pg_sys::{self as sys, pg_enc};

use super::error::catch_only;
use super::memory::with_scratch;
use super::reserve::require_room;
use crate::error::{Error, SqlState};

const UTF8: c_int = pg_enc::PG_UTF8 as c_int;
const SQL_ASCII: c_int = pg_enc::PG_SQL_ASCII as c_int;
/// A SQL_ASCII database holds any bytes. Those that are not UTF-8 travel as these private-use
/// characters, and come back unchanged.
const RAW_BYTES: u32 = 0x10_FF00;

/// How many copies of a text its reader may hold at once.
const COPIES: usize = 3;

fn database_encoding() -> c_int {
    // SAFETY: reads a global.
    unsafe { sys::GetDatabaseEncoding() }
}

/// The ellipsis that can reach this client.
pub fn ellipsis() -> &'static str {
    // SAFETY: reads a global.
    let client = unsafe { sys::pg_get_client_encoding() };
    if database_encoding() == UTF8 && client == UTF8 { "…" } else { "..." }
}

/// Copies a server string; `None` for a null pointer.
pub unsafe fn optional(text: *const c_char) -> Option<String> {
    // SAFETY: the caller passes null or a C string in the database's encoding.
    (!text.is_null()).then(|| unsafe { from_server(text) })
}

pub unsafe fn from_server(text: *const c_char) -> String {
    // SAFETY: the caller passes a C string in the database's encoding, and converting it gives
    // another C string.
    let bytes = unsafe {
        let bytes = CStr::from_ptr(text).to_bytes();
        if bytes.is_ascii() || [UTF8, SQL_ASCII].contains(&database_encoding()) {
            bytes
        } else {
            CStr::from_ptr(sys::pg_server_to_any(text, bytes.len() as c_int, UTF8)).to_bytes()
        }
    };
    require_room(bytes.len() * COPIES);
    let mut result = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        result += chunk.valid();
        let raw = chunk.invalid().iter();
        result.extend(raw.filter_map(|byte| char::from_u32(RAW_BYTES + u32::from(*byte))));
    }
    result
}

pub fn to_server(text: &str) -> CString {
    let bytes = match database_encoding() {
        SQL_ASCII if !text.is_ascii() => text
            .chars()
            .flat_map(|char| match u32::from(char).checked_sub(RAW_BYTES) {
                Some(raw) => vec![raw as u8],
                None => char.to_string().into_bytes(),
            })
            .collect(),
        _ => text.as_bytes().to_vec(),
    };
    let utf8 = CString::new(bytes).unwrap_or_else(|_| {
        Error::new(SqlState::BAD_ARGUMENT, "text cannot hold a NUL character").raise()
    });
    if text.is_ascii() || [UTF8, SQL_ASCII].contains(&database_encoding()) {
        return utf8;
    }
    // SAFETY: passes a C string with its length, and copies the C string that comes back.
    unsafe {
        CStr::from_ptr(sys::pg_any_to_server(utf8.as_ptr(), text.len() as c_int, UTF8)).to_owned()
    }
}

/// Text for a message. A character that the database's encoding or the client's lacks is written
/// as JSON would escape it, which keeps a JSON detail valid.
pub fn to_message(text: &str) -> CString {
    let text = text.replace('\0', "\\0");
    if can_be_sent(&text) {
        return to_server(&text);
    }
    let (mut escaped, mut known) = (String::new(), BTreeMap::new());
    for char in text.chars() {
        if *known.entry(char).or_insert_with(|| can_be_sent(&char.to_string())) {
            escaped.push(char);
        } else {
            let is_raw = database_encoding() == SQL_ASCII && u32::from(char) >= RAW_BYTES;
            let char = if is_raw { char::REPLACEMENT_CHARACTER } else { char };
            let units = char.encode_utf16(&mut [0; 2]).to_vec();
            escaped.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    to_server(&escaped)
}

fn can_be_sent(text: &str) -> bool {
    let convert = || {
        let text = to_server(text);
        // SAFETY: passes a C string with its length.
        unsafe { sys::pg_server_to_client(text.as_ptr(), text.count_bytes() as c_int) };
    };
    // A conversion only computes, so its errors may be caught.
    text.is_ascii() || with_scratch(|| catch_only(|code, _| code.in_class("22"), convert).is_ok())
}

/// A copy in the current memory context, for nodes that keep the pointer.
pub fn allocated(text: &str) -> *mut c_char {
    let text = to_server(text);
    // SAFETY: copies a C string.
    unsafe { sys::pstrdup(text.as_ptr()) }
}

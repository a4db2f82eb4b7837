//! The Rust types that an exported function's arguments can have, and the SQL types behind them.

use std::ffi::c_char;
use std::ptr;

use pgrx::pg_sys::{self as sys, Datum, Oid};

use super::call::{Call, Required};
use super::keys::base_type;
use super::names;
use super::row::print;
use crate::error::{Error, SqlState};

/// A `jsonb`, as text.
pub struct Jsonb(pub String);

/// A `numeric`, as text, so that no digit is lost.
pub struct Numeric(pub String);

/// An `anyelement` that is passed only for its type: the relation with that row type, if any.
pub struct RowTypeOf(pub Option<Oid>);

/// A Rust type for the values of some SQL types.
pub trait Value: Sized {
    const SQL_TYPES: &[Oid];

    /// # Safety
    /// `datum` must be a value of one of [`Self::SQL_TYPES`].
    unsafe fn read(datum: Datum) -> Self;
}

macro_rules! values {
    ($($type:ty: [$($sql:ident),*] => |$datum:ident| $read:expr;)*) => {$(
        impl Value for $type {
            const SQL_TYPES: &[Oid] = &[$(sys::$sql),*];

            unsafe fn read($datum: Datum) -> Self {
                $read
            }
        }
    )*};
}

values! {
    bool: [BOOLOID] => |datum| datum.value() & 1 == 1;
    i32: [INT4OID] => |datum| datum.value() as i32;
    i64: [INT8OID] => |datum| datum.value() as i64;
    Oid: [OIDOID, REGCLASSOID, REGROLEOID] => |datum| Oid::from_u32(datum.value() as u32);
    // SAFETY: the caller passes a text.
    String: [TEXTOID] => |datum| unsafe { print(datum, sys::TEXTOID) };
    // SAFETY: the caller passes a jsonb.
    Jsonb: [JSONBOID] => |datum| Self(unsafe { print(datum, sys::JSONBOID) });
    // SAFETY: the caller passes a numeric.
    Numeric: [NUMERICOID] => |datum| Self(unsafe { print(datum, sys::NUMERICOID) });
    // SAFETY: the caller passes a text[].
    Vec<Option<String>>: [TEXTARRAYOID] => |datum| unsafe { text_array(datum) };
}

unsafe fn text_array(datum: Datum) -> Vec<Option<String>> {
    let (mut values, mut nulls, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
    // SAFETY: the caller passes a text[], and the server fills `count` places of both arrays.
    unsafe {
        let array = sys::pg_detoast_datum(datum.cast_mut_ptr()).cast();
        sys::deconstruct_array(
            array,
            sys::TEXTOID,
            -1,
            false,
            b'i' as c_char,
            &mut values,
            &mut nulls,
            &mut count,
        );
        let item = |index| (!*nulls.add(index)).then(|| print(*values.add(index), sys::TEXTOID));
        (0..count as usize).map(item).collect()
    }
}

/// Reads a call's arguments in order.
pub struct Arguments<'a> {
    call: &'a Call,
    taken: usize,
}

impl<'a> Arguments<'a> {
    pub fn new(call: &'a Call) -> Self {
        Self { call, taken: 0 }
    }

    /// `None` if the installed SQL declaration has no more arguments.
    pub fn next<T: Argument<'a>>(&mut self, name: &str) -> Option<T> {
        T::take(self, name)
    }

    fn next_typed(&mut self) -> Option<(Oid, Option<Datum>)> {
        self.taken += 1;
        self.call.argument(self.taken - 1)
    }
}

pub trait Argument<'a>: Sized {
    fn take(arguments: &mut Arguments<'a>, name: &str) -> Option<Self>;
}

impl<T: Value> Argument<'_> for Option<T> {
    fn take(arguments: &mut Arguments, name: &str) -> Option<Self> {
        let (type_id, datum) = arguments.next_typed()?;
        if !T::SQL_TYPES.contains(&type_id) && !T::SQL_TYPES.contains(&base_type(type_id)) {
            let [wanted, actual] = [T::SQL_TYPES[0], type_id].map(|id| names::type_sql(id, -1));
            let message = format!("{name} must be of type {wanted}, not {actual}");
            Error::new(SqlState::DATATYPE_MISMATCH, message).raise();
        }
        // SAFETY: the type has just been checked.
        Some(datum.map(|datum| unsafe { T::read(datum) }))
    }
}

impl<T: Value> Argument<'_> for T {
    fn take(arguments: &mut Arguments, name: &str) -> Option<Self> {
        arguments.next::<Option<T>>(name).map(|value| value.required(name))
    }
}

impl Argument<'_> for RowTypeOf {
    fn take(arguments: &mut Arguments, _name: &str) -> Option<Self> {
        let (type_id, _) = arguments.next_typed()?;
        // SAFETY: a catalog lookup that accepts any OID.
        Some(Self(names::found(unsafe { sys::get_typ_typrelid(type_id) })))
    }
}

/// The call itself, which stands for no SQL argument.
impl<'a> Argument<'a> for &'a Call {
    fn take(arguments: &mut Arguments<'a>, _name: &str) -> Option<Self> {
        Some(arguments.call)
    }
}

pub fn undeclared(name: &str) -> ! {
    Error::new(
        SqlState::WRONG_STATE,
        format!("this function is declared without its argument {name}"),
    )
    .hint_update()
    .raise()
}

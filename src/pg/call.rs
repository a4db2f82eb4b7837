//! A SQL function's arguments and result.

use std::ffi::{CString, c_char};
use std::ptr;

use pgrx::pg_sys::{self as sys, Datum, Oid};

use super::names::found;
use super::row::Row;
use super::row_type::RowType;
use super::text::to_server;
use crate::error::{Error, SqlState};

pub struct Call(pub(super) sys::FunctionCallInfo);

/// A result as text, which the declared type's input function reads.
pub enum Reply {
    Void,
    Null,
    Value(String),
    /// Columns past the declared ones are left out, so a release can add some at the end and still
    /// run under the older declaration.
    Table(Vec<Vec<Option<String>>>),
}

impl Call {
    /// An argument's type and value; `None` if the call has no such argument.
    pub(super) fn argument(&self, index: usize) -> Option<(Oid, Option<Datum>)> {
        // SAFETY: the call is live and has `nargs` arguments, as its function's signature has.
        unsafe {
            if index >= (*self.0).nargs as usize {
                return None;
            }
            let function = (*self.0).flinfo;
            // A call through the fast-path protocol has no expression to take the type from.
            let type_id =
                found(sys::get_fn_expr_argtype(function, index as i32)).unwrap_or_else(|| {
                    let (mut declared, mut count) = (ptr::null_mut(), 0);
                    sys::get_func_signature((*function).fn_oid, &mut declared, &mut count);
                    assert!(index < count as usize);
                    *declared.add(index)
                });
            let argument =
                (&raw const (*self.0).args).cast::<sys::NullableDatum>().add(index).read();
            Some((type_id, (!argument.isnull).then_some(argument.value)))
        }
    }

    /// True only the first time that this place in a query calls the function.
    pub fn is_first(&self) -> bool {
        // SAFETY: the call is live, and `fn_extra` is the function's own. It is never read through.
        unsafe {
            let function = (*self.0).flinfo;
            std::mem::replace(&mut (*function).fn_extra, function.cast()).is_null()
        }
    }

    fn result_set(&self) -> &sys::ReturnSetInfo {
        // SAFETY: this raises unless the caller accepts a set, and then fills in the struct.
        unsafe {
            sys::InitMaterializedSRF(self.0, 0);
            &*(*self.0).resultinfo.cast()
        }
    }

    /// For a function that returns a set of a table's rows: a way to return one.
    pub fn row_sink(&self) -> impl Fn(Row) {
        let result = self.result_set();
        // SAFETY: the descriptor lives as long as the call.
        let row_type = unsafe { RowType::of(result.setDesc) };
        move |row| {
            row_type.require(row);
            // SAFETY: the store copies the row, whose columns are those of the result type.
            unsafe { sys::tuplestore_puttupleslot(result.setResult, row.slot) }
        }
    }

    pub(super) fn answer(&self, reply: Reply) -> Datum {
        // SAFETY: values are made by the input functions of the declared result types, and each
        // record has a place for each of the result's columns.
        unsafe {
            match reply {
                Reply::Void => {
                    // The datum below is no value of any other type.
                    (*self.0).isnull =
                        sys::get_func_rettype((*(*self.0).flinfo).fn_oid) != sys::VOIDOID
                }
                Reply::Null => (*self.0).isnull = true,
                Reply::Value(text) => {
                    let (mut function, mut parameter) = (Oid::INVALID, Oid::INVALID);
                    sys::getTypeInputInfo(
                        sys::get_func_rettype((*(*self.0).flinfo).fn_oid),
                        &mut function,
                        &mut parameter,
                    );
                    return sys::OidInputFunctionCall(
                        function,
                        to_server(&text).as_ptr().cast_mut(),
                        parameter,
                        -1,
                    );
                }
                Reply::Table(records) => {
                    let result = self.result_set();
                    let inputs = sys::TupleDescGetAttInMetadata(result.setDesc);
                    for record in records {
                        let record = &record[..(*result.setDesc).natts as usize];
                        let texts: Vec<Option<CString>> =
                            record.iter().map(|text| text.as_deref().map(to_server)).collect();
                        let pointer = |text: &Option<CString>| {
                            text.as_ref().map_or(ptr::null_mut(), |text| text.as_ptr().cast_mut())
                        };
                        let mut pointers: Vec<*mut c_char> = texts.iter().map(pointer).collect();
                        sys::tuplestore_puttuple(
                            result.setResult,
                            sys::BuildTupleFromCStrings(inputs, pointers.as_mut_ptr()),
                        );
                    }
                }
            }
        }
        Datum::null()
    }
}

pub trait Required<T> {
    /// The argument's value, or an error that names it.
    fn required(self, name: &str) -> T;
}

impl<T> Required<T> for Option<T> {
    fn required(self, name: &str) -> T {
        self.unwrap_or_else(|| {
            Error::new(SqlState::NULL_ARGUMENT, format!("{name} must not be NULL")).raise()
        })
    }
}

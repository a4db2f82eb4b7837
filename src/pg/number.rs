//! A `numeric` in Rust's memory, with the server's arithmetic.

use pgrx::pg_sys::{self as sys, Datum};

use super::memory::with_scratch;
use super::row::Row;

/// In words, for their alignment.
#[derive(Clone)]
pub struct Number(Vec<u32>);

impl Number {
    /// `datum` must be a numeric. Unpacking it allocates in the current memory context.
    pub(super) unsafe fn copy(datum: Datum) -> Self {
        // SAFETY: once detoasted it has a four-byte header, which gives its size.
        unsafe {
            let plain = sys::pg_detoast_datum(datum.cast_mut_ptr());
            let size = pgrx::varsize_any(plain);
            let mut words = vec![0_u32; size.div_ceil(4)];
            std::ptr::copy_nonoverlapping(plain.cast::<u8>(), words.as_mut_ptr().cast(), size);
            Self(words)
        }
    }

    /// So many columns from `first` on, which must be numerics that are not NULL.
    pub fn all_in(row: Row, first: usize, count: usize) -> Vec<Self> {
        let read = |index| {
            assert_eq!(row.attribute(index).atttypid, sys::NUMERICOID);
            // SAFETY: it has just been shown to be a numeric.
            unsafe { Self::copy(row.datum(index).expect("a sum is never NULL")) }
        };
        with_scratch(|| (first..first + count).map(read).collect())
    }

    pub(super) fn datum(&self) -> Datum {
        self.0.as_ptr().into()
    }

    /// Adds each of `others` to its fellow in `sums`, or subtracts it.
    pub fn add_all(sums: &mut [Self], others: &[Self], adds: bool) {
        let function = if adds { sys::numeric_add_opt_error } else { sys::numeric_sub_opt_error };
        for (sum, other) in sums.iter_mut().zip(others) {
            let (left, right) = (sum.datum().cast_mut_ptr(), other.datum().cast_mut_ptr());
            // SAFETY: both functions only read two numerics, and allocate the result or raise.
            unsafe {
                let result = function(left, right, std::ptr::null_mut());
                *sum = Self::copy(result.into());
                sys::pfree(result.cast());
            }
        }
    }

    pub fn zeros(count: usize) -> Vec<Self> {
        // SAFETY: it gives a numeric.
        vec![with_scratch(|| unsafe { Self::copy(sys::int64_to_numeric(0).into()) }); count]
    }

    pub fn is_finite(&self) -> bool {
        let number = self.datum().cast_mut_ptr();
        // SAFETY: both only read a numeric.
        unsafe { !sys::numeric_is_nan(number) && !sys::numeric_is_inf(number) }
    }

    /// For a count.
    pub fn as_integer(&self) -> i64 {
        // SAFETY: the function reads a numeric and gives a bigint, or raises.
        with_scratch(|| unsafe {
            sys::OidFunctionCall1Coll(sys::F_INT8_NUMERIC.into(), sys::Oid::INVALID, self.datum())
                .value() as i64
        })
    }
}

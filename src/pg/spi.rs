//! SQL that writes, and catalog queries. Parameters and results are text.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::ptr;

use pgrx::pg_sys::{self as sys, Datum, NodeTag, Oid};

use super::memory::Backend;
use super::nodes::{cast, items};
use super::query::named_inputs;
use super::session::as_superuser;
use super::store::{Reading, Rows};
use super::text::{allocated, optional, to_server};

/// A value for a parameter, which the SQL casts from text.
pub trait Parameter {
    fn text(&self) -> String;
}

impl Parameter for &str {
    fn text(&self) -> String {
        (*self).to_owned()
    }
}

impl Parameter for String {
    fn text(&self) -> String {
        self.clone()
    }
}

impl Parameter for bool {
    fn text(&self) -> String {
        self.to_string()
    }
}

impl Parameter for Oid {
    fn text(&self) -> String {
        self.to_u32().to_string()
    }
}

impl<T: Parameter> Parameter for Vec<T> {
    fn text(&self) -> String {
        let quote =
            |item: &T| format!("\"{}\"", item.text().replace('\\', "\\\\").replace('"', "\\\""));
        format!("{{{}}}", self.iter().map(quote).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record(pub Vec<Option<String>>);

impl Record {
    /// Empty for NULL.
    pub fn text(&self, index: usize) -> &str {
        self.0[index].as_deref().unwrap_or_default()
    }

    pub fn number(&self, index: usize) -> u64 {
        self.text(index).parse().expect("the query gives a count")
    }

    pub fn oid(&self, index: usize) -> Oid {
        Oid::from_u32(self.text(index).parse().expect("the query gives an OID"))
    }
}

pub struct Outcome {
    pub records: Vec<Record>,
    /// The rows written or returned.
    pub processed: u64,
}

/// Runs one statement as the current user, seeing all that is committed.
pub fn run(sql: &str, parameters: &[&dyn Parameter], inputs: &[&Rows]) -> Outcome {
    execute(parameters, inputs, true, || prepare(sql, parameters.len()))
}

/// Runs a statement of the user's, on the snapshot that it would have had by itself.
pub fn run_as_written(sql: &str) -> Outcome {
    execute(&[], &[], false, || prepare(sql, 0))
}

/// Whether the text is one statement that writes rows and that SPI can run.
pub fn is_one_write(sql: &str) -> bool {
    // SAFETY: the parser gives a list of RawStmts, and each cast follows its tag.
    unsafe {
        let parsed = sys::raw_parser(allocated(sql), sys::RawParseMode::RAW_PARSE_DEFAULT);
        let [only] = items::<sys::RawStmt>(parsed)[..] else {
            return false;
        };
        let writes = |node: *mut sys::Node| {
            matches!(
                (*node).type_,
                NodeTag::T_InsertStmt
                    | NodeTag::T_UpdateStmt
                    | NodeTag::T_DeleteStmt
                    | NodeTag::T_MergeStmt
                    | NodeTag::T_TruncateStmt
            )
        };
        let statement = (*only).stmt;
        if let Some(copy) = cast::<sys::CopyStmt>(statement, NodeTag::T_CopyStmt) {
            return copy.is_from && !copy.filename.is_null();
        }
        let with = cast::<sys::SelectStmt>(statement, NodeTag::T_SelectStmt)
            .and_then(|select| select.withClause.as_ref());
        let parts = with.map_or_else(Vec::new, |with| items::<sys::CommonTableExpr>(with.ctes));
        writes(statement) || parts.into_iter().any(|part| writes((*part).ctequery))
    }
}

/// Runs a fixed statement on our own tables or the system catalogs, keeping its plan.
pub fn catalog(sql: &'static str, parameters: &[&dyn Parameter]) -> Vec<Record> {
    static PLANS: Backend<BTreeMap<&str, sys::SPIPlanPtr>> = Backend::new(BTreeMap::new());
    let kept_plan = || {
        PLANS.with(|plans| plans.get(sql).copied()).unwrap_or_else(|| {
            let plan = prepare(sql, parameters.len());
            // SAFETY: the plan has just been prepared.
            unsafe { sys::SPI_keepplan(plan) };
            PLANS.with(|plans| plans.insert(sql, plan));
            plan
        })
    };
    as_superuser(|| execute(parameters, &[], true, kept_plan).records)
}

fn prepare(sql: &str, parameters: usize) -> sys::SPIPlanPtr {
    let (sql, mut types) = (to_server(sql), vec![sys::TEXTOID; parameters]);
    // SAFETY: called only while connected; the server copies the text and the types.
    let plan = unsafe { sys::SPI_prepare(sql.as_ptr(), parameters as c_int, types.as_mut_ptr()) };
    assert!(!plan.is_null(), "SPI could not prepare a statement");
    plan
}

fn execute(
    parameters: &[&dyn Parameter],
    inputs: &[&Rows],
    latest: bool,
    plan: impl FnOnce() -> sys::SPIPlanPtr,
) -> Outcome {
    let _reading = Reading::new(inputs);
    // SAFETY: connects, passes one text datum for each parameter, copies the results out, and
    // disconnects. After an error the abort disconnects.
    unsafe {
        sys::SPI_connect();
        named_inputs(inputs).for_each(|input| _ = sys::SPI_register_relation(input));
        let plan = plan();
        assert_eq!(sys::SPI_getargcount(plan) as usize, parameters.len());
        let datum = |parameter: &&dyn Parameter| {
            sys::cstring_to_text(to_server(&parameter.text()).as_ptr()).into()
        };
        let mut values: Vec<Datum> = parameters.iter().map(datum).collect();
        let snapshot = if latest { sys::GetLatestSnapshot() } else { ptr::null_mut() };
        let no_nulls: *const c_char = ptr::null();
        let status = sys::SPI_execute_snapshot(
            plan,
            values.as_mut_ptr(),
            no_nulls,
            snapshot,
            ptr::null_mut(),
            false,
            true,
            0,
        );
        assert!(status >= 0, "SPI refused a statement ({status})");
        let processed = sys::SPI_processed;
        let records = sys::SPI_tuptable.as_ref().map_or_else(Vec::new, |table| {
            let record = |row: usize| {
                let value = |column| {
                    optional(sys::SPI_getvalue(*table.vals.add(row), table.tupdesc, column))
                };
                Record((1..=(*table.tupdesc).natts).map(value).collect())
            };
            (0..table.numvals as usize).map(record).collect()
        });
        sys::SPI_finish();
        Outcome { records, processed }
    }
}

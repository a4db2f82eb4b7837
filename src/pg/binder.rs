//! PostgreSQL's own parser, applied to one expression over one relation.

use std::ffi::{CStr, CString, c_int};
use std::ptr;
use std::rc::Rc;

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid, ParseExprKind};

use super::error::{catch, catch_only};
use super::expr::Expr;
use super::memory::Arena;
use super::nodes::{cast, items, list_of};
use super::relation::{Lock, Relation};
use super::text::allocated;
use super::versions::{self, STORED_NAMES, WRITTEN_NAMES};
use crate::error::{Error, SqlState};

/// What bound SQL calls the row being judged, so that it reads the same over the table, a
/// partition or a batch, whatever their names.
pub const ROW: &str = "croft_row";

/// Owns the trees that it makes. It does not keep the relation open, so DDL can run meanwhile.
pub struct Binder {
    pub(super) relation: Oid,
    pub(super) arena: Arena,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    Value,
    Condition,
    AggregateCondition,
    AggregateValue,
    /// A condition that cannot see the row.
    Standalone,
    /// A value that can be assigned to this type.
    Type(Oid),
}

impl Binder {
    pub fn new(relation: Oid) -> Rc<Self> {
        Rc::new(Self { relation, arena: Arena::lasting() })
    }

    /// Binds a user's text, in which the table goes by its own name.
    pub fn bind_as_written(self: &Rc<Self>, text: &str, expect: Expect) -> Expr {
        self.bind_with(text, None, expect)
    }

    /// Binds SQL that [`Expr::sql`] printed.
    pub fn bind(self: &Rc<Self>, sql: &str, expect: Expect) -> Expr {
        self.bind_with(sql, Some(ROW), expect)
    }

    fn bind_with(self: &Rc<Self>, text: &str, alias: Option<&str>, expect: Expect) -> Expr {
        let relation = Relation::open(self.relation, Lock::Read);
        let kind = match expect {
            Expect::AggregateCondition | Expect::AggregateValue => ParseExprKind::EXPR_KIND_HAVING,
            Expect::Value | Expect::Condition | Expect::Standalone | Expect::Type(_) => {
                ParseExprKind::EXPR_KIND_WHERE
            }
        };
        let names = if alias.is_some() { STORED_NAMES } else { WRITTEN_NAMES };
        // SAFETY: the parser's own sequence for a policy's expression, on an open relation. All
        // of it is allocated in the arena, which the result keeps alive.
        let node = self.arena.enter(|| unsafe {
            let state = sys::make_parsestate(ptr::null_mut());
            (*state).p_sourcetext = allocated(text);
            let alias = alias
                .map_or(ptr::null_mut(), |alias| sys::makeAlias(allocated(alias), ptr::null_mut()));
            let item = sys::addRangeTableEntryForRelation(
                state,
                relation.raw(),
                Lock::Read as c_int,
                alias,
                false,
                true,
            );
            let is_visible = expect != Expect::Standalone;
            sys::addNSItemToQuery(state, item, false, is_visible, is_visible);
            if is_visible {
                versions::offer(state, &relation, names, text);
            }
            let mut node = sys::transformExpr(state, parse_one(state), kind);
            if let Expect::Type(wanted) = expect {
                node = assigned(state, node, wanted);
            } else if !matches!(expect, Expect::Value | Expect::AggregateValue) {
                node = sys::coerce_to_boolean(state, node, c"a check".as_ptr());
            } else if sys::exprType(node) == sys::UNKNOWNOID {
                node = sys::coerce_to_specific_type(state, node, sys::TEXTOID, c"a check".as_ptr());
            }
            sys::assign_expr_collations(state, node);
            node
        });
        // SAFETY: the node was just made in this binder's arena.
        unsafe { Expr::new(self, node) }
    }
}

/// The cast is one that is printed, so that the SQL reads back with the same type.
unsafe fn assigned(state: *mut sys::ParseState, node: *mut Node, wanted: Oid) -> *mut Node {
    let (context, form) =
        (sys::CoercionContext::COERCION_ASSIGNMENT, sys::CoercionForm::COERCE_EXPLICIT_CAST);
    // SAFETY: the caller passes an analysed expression, and its parse state.
    unsafe {
        let given = sys::exprType(node);
        let cast = sys::coerce_to_target_type(state, node, given, wanted, -1, context, form, -1);
        if cast.is_null() {
            let [wanted, given] = [wanted, given].map(|id| super::names::type_sql(id, -1));
            Error::invalid(format!("a value must have the column's type {wanted}, not {given}"))
                .raise();
        }
        cast
    }
}

/// The relations that an expression's text names, in order. None is locked.
pub fn relations_named(text: &str) -> Vec<Oid> {
    #[derive(Default)]
    struct Found {
        names: Vec<*mut sys::RangeVar>,
        ctes: Vec<*mut sys::CommonTableExpr>,
    }
    #[pgrx::pg_guard]
    unsafe extern "C-unwind" fn step(node: *mut Node, found: *mut std::ffi::c_void) -> bool {
        // SAFETY: the context is the `Found` below, and each cast follows its tag.
        unsafe {
            match node.as_ref().map(|node| node.type_) {
                Some(NodeTag::T_RangeVar) => (*found.cast::<Found>()).names.push(node.cast()),
                Some(NodeTag::T_CommonTableExpr) => (*found.cast::<Found>()).ctes.push(node.cast()),
                _ => {}
            }
            super::sys::raw_expression_tree_walker(node, step, found)
        }
    }
    // SAFETY: walks a raw expression, and looks names up as the parser would.
    super::memory::with_scratch(|| unsafe {
        let (state, mut found) = (sys::make_parsestate(ptr::null_mut()), Found::default());
        (*state).p_sourcetext = allocated(text);
        super::sys::raw_expression_tree_walker(
            list_of([parse_one(state)]).cast(),
            step,
            (&raw mut found).cast(),
        );
        let is_cte = |name: &sys::RangeVar| {
            let is_it = |cte: &*mut sys::CommonTableExpr| {
                CStr::from_ptr((**cte).ctename) == CStr::from_ptr(name.relname)
            };
            name.schemaname.is_null() && found.ctes.iter().any(is_it)
        };
        let mut names: Vec<_> = found.names.iter().filter(|name| !is_cte(&***name)).collect();
        names.sort_by_key(|name| (***name).location);
        let look_up = |name: &*mut sys::RangeVar| {
            sys::RangeVarGetRelidExtended(*name, 0, 0, None, ptr::null_mut())
        };
        names.into_iter().map(look_up).collect()
    })
}

/// `standard_conforming_strings`
pub fn has_standard_strings() -> bool {
    // SAFETY: a plain read on the backend's only thread.
    unsafe { sys::standard_conforming_strings }
}

/// The raw trees of an expression or a SELECT. Raises 54001 if it overflows the grammar's stack.
///
/// The grammar reports that as a syntax error, and only the message, which is translated, differs.
/// But an overflow comes sooner when the text starts deeper in parentheses, and a true syntax
/// error does not.
pub(super) fn parse(source: &CStr, mode: sys::RawParseMode::Type) -> *mut sys::List {
    /// The stack has 10,000 places, and no character fills ten.
    const TOO_SHORT_TO_OVERFLOW: u32 = 1000;
    // SAFETY: takes a C string. The parser only computes, so its errors may be caught.
    let raw_trees = |source: &CStr| unsafe { sys::raw_parser(source.as_ptr(), mode) };
    let error_position = |parentheses: u32| {
        let nested = [&b"(".repeat(parentheses as usize), source.to_bytes()].concat();
        let nested = CString::new(nested).expect("a C string has no NUL");
        let error = catch(|| raw_trees(&nested)).err();
        error.map_or(u32::MAX, |error| error.position.saturating_sub(parentheses))
    };
    let overflowed = |code, position| {
        code == SqlState::SYNTAX
            && position > TOO_SHORT_TO_OVERFLOW
            && error_position(64) < error_position(1)
    };
    catch_only(overflowed, || raw_trees(source))
        .unwrap_or_else(|_| Error::new(SqlState::TOO_DEEP, "it is nested too deeply").raise())
}

/// The source text's raw tree, if it is one expression and nothing more.
unsafe fn parse_one(state: *mut sys::ParseState) -> *mut Node {
    // SAFETY: in this mode the parser gives one SelectStmt, whose targets are ResTargets.
    unsafe {
        let parsed =
            parse(CStr::from_ptr((*state).p_sourcetext), sys::RawParseMode::RAW_PARSE_PLPGSQL_EXPR);
        let select = cast::<sys::SelectStmt>(
            (*items::<sys::RawStmt>(parsed)[0]).stmt,
            NodeTag::T_SelectStmt,
        )
        .expect("an expression parses as a SELECT");
        let lists = [
            select.distinctClause,
            select.fromClause,
            select.groupClause,
            select.windowClause,
            select.sortClause,
            select.lockingClause,
        ];
        let nodes =
            [select.whereClause, select.havingClause, select.limitCount, select.limitOffset];
        let bare =
            lists.iter().all(|list| list.is_null()) && nodes.iter().all(|node| node.is_null());
        match items::<sys::ResTarget>(select.targetList)[..] {
            [] => Error::invalid("it is empty").raise(),
            [target] if bare && (*target).name.is_null() && !is_star((*target).val) => {
                (*target).val
            }
            _ => Error::invalid("it must be one expression, with no further clause")
                .hint("Join conditions with AND, or add one check for each.")
                .raise(),
        }
    }
}

/// A select list allows a lone `*`, which `transformExpr` would read as a name and crash on.
unsafe fn is_star(node: *mut Node) -> bool {
    // SAFETY: the caller passes a raw expression, and a column reference has at least one field.
    unsafe {
        cast::<sys::ColumnRef>(node, NodeTag::T_ColumnRef)
            .is_some_and(|column| (*items::<Node>(column.fields)[0]).type_ == NodeTag::T_A_Star)
    }
}

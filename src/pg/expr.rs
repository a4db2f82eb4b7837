//! A bound expression, and what it is made of.

use std::ffi::c_void;
use std::rc::Rc;

use pgrx::pg_guard;
use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid};

use super::binder::Binder;
use super::nodes::{cast, copy, oids, walk, without_relabel};
use super::relation::{Lock, Relation};
use super::row_type::RowType;
use super::sys as port;
use super::versions::{self, BARE};

#[derive(Clone)]
pub struct Expr {
    pub(super) node: *mut Node,
    pub(super) binder: Rc<Binder>,
}

/// What an expression mentions, at any depth. Each list is in order of first mention.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// Of the row being judged: 0 is the whole row, and system columns are negative.
    pub columns: Vec<i16>,
    pub functions: Vec<Oid>,
    pub relations: Vec<Oid>,
    pub types: Vec<Oid>,
    pub collations: Vec<Oid>,
    /// With repeats, so that two bindings of one rule can be compared.
    pub operators: Vec<Oid>,
    pub has_subquery: bool,
    /// `OLD` or `NEW`.
    pub names_versions: bool,
    /// Of the row being judged, or of anything in a subquery.
    pub has_whole_row: bool,
    pub checks_a_domain: bool,
    pub locks_rows: bool,
    pub samples_a_table: bool,
}

pub(super) fn note<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

impl Expr {
    /// `node` must be an analysed expression in the binder's arena.
    pub(super) unsafe fn new(binder: &Rc<Binder>, node: *mut Node) -> Self {
        Self { node, binder: Rc::clone(binder) }
    }

    /// Another expression over the same relation, made by `change` from a copy of this one.
    pub(super) unsafe fn derive(&self, change: impl FnOnce(*mut Node) -> *mut Node) -> Self {
        // SAFETY: the caller's function gives an analysed expression, made in the arena.
        unsafe { Self::new(&self.binder, self.binder.arena.enter(|| change(copy(self.node)))) }
    }

    pub fn type_id(&self) -> Oid {
        // SAFETY: the node is an expression.
        unsafe { sys::exprType(self.node) }
    }

    /// The column's number, if the expression is nothing more.
    pub fn as_column(&self) -> Option<i16> {
        // SAFETY: the node is an expression.
        let var = unsafe { cast::<sys::Var>(without_relabel(self.node), NodeTag::T_Var) };
        var.map(|var| var.varattno).filter(|number| *number > 0)
    }

    /// `NOT self`, pushed down so that the planner sees `NOT EXISTS` and makes an anti-join.
    pub fn negated(&self) -> Self {
        assert_eq!(super::keys::base_type(self.type_id()), sys::BOOLOID);
        // SAFETY: the expression is a condition.
        unsafe { self.derive(|node| sys::negate_clause(node)) }
    }

    /// `self::jsonb`, for json, which has neither equality nor ordering.
    pub fn json_as_jsonb(self) -> Self {
        // SAFETY: there is a cast from json to jsonb, so the result is not null.
        unsafe {
            if sys::getBaseType(self.type_id()) != sys::JSONOID {
                return self;
            }
            let (context, form) =
                (sys::CoercionContext::COERCION_EXPLICIT, sys::CoercionForm::COERCE_EXPLICIT_CAST);
            let state = std::ptr::null_mut();
            self.derive(|node| {
                sys::coerce_to_target_type(
                    state,
                    node,
                    self.type_id(),
                    sys::JSONBOID,
                    -1,
                    context,
                    form,
                    -1,
                )
            })
        }
    }

    /// What [`Self::json_as_jsonb`] was given, if it made this.
    pub fn json_under_cast(&self) -> Option<Self> {
        // SAFETY: the node is an expression, and so is the argument of a cast.
        unsafe {
            let conversion = cast::<sys::CoerceViaIO>(self.node, NodeTag::T_CoerceViaIO)?;
            let inner = Self::new(&self.binder, conversion.arg.cast());
            (conversion.resulttype == sys::JSONBOID && super::keys::is_json(inner.type_id()))
                .then_some(inner)
        }
    }

    /// With virtual generated columns written out, as an index needs them.
    pub fn expanded(&self) -> Self {
        let relation = Relation::open(self.binder.relation, Lock::Read);
        // SAFETY: the node is an expression over that relation, whose columns still have its types.
        unsafe {
            let columns = RowType::of((*relation.raw()).rd_att);
            self.derive(|node| {
                require_column_types(node, &columns);
                port::expand_virtual_columns(node, relation.raw())
            })
        }
    }

    /// Simplified as the server does before it runs or indexes an expression.
    pub(super) fn planned(&self) -> Self {
        assert!(!self.contents().has_subquery);
        // SAFETY: the expression has no subquery.
        unsafe { self.derive(|node| sys::expression_planner(node.cast()).cast()) }
    }

    pub fn is_immutable(&self) -> bool {
        // SAFETY: the node is an expression.
        !self.contents().has_subquery
            && unsafe { !sys::contain_mutable_functions(self.planned().node) }
    }

    /// Has the server record in `pg_depend` what this mentions, under the trigger with OID 0.
    pub fn record_dependencies(&self) {
        let nobody = sys::ObjectAddress {
            classId: sys::TriggerRelationId,
            objectId: Oid::INVALID,
            objectSubId: 0,
        };
        let normal = sys::DependencyType::DEPENDENCY_NORMAL;
        // SAFETY: the node is an expression over the binder's relation, which is made its only entry.
        unsafe {
            sys::recordDependencyOnSingleRelExpr(
                &nobody,
                self.derive(|tree| versions::renumber(tree, |_| BARE)).node,
                self.binder.relation,
                normal,
                normal,
                false,
            )
        }
    }

    pub fn contents(&self) -> Contents {
        let mut contents = Contents::default();
        self.add_contents(&mut contents);
        contents
    }

    pub fn add_contents(&self, contents: &mut Contents) {
        // SAFETY: the node is an analysed expression, and so is each node that the walk shows.
        self.binder.arena.enter(|| unsafe {
            walk(self.node, |node, queries| {
                examine(node, queries.len(), contents);
                true
            });
        });
    }
}

/// Panics if the expression reads a column of the row as another type than it has in `row`.
pub(super) unsafe fn require_column_types(node: *mut Node, row: &RowType) {
    // SAFETY: the caller passes an analysed expression, and the cast follows the tag.
    unsafe {
        walk(node, |node, queries| {
            if let Some(var) = cast::<sys::Var>(node, NodeTag::T_Var)
                && var.varlevelsup as usize == queries.len()
                && var.varattno > 0
            {
                let actual = row.type_at(var.varattno as usize - 1);
                assert_eq!(actual, Some(var.vartype), "a column changed after it was bound");
            }
            true
        });
    }
}

unsafe fn examine(node: *mut Node, depth: usize, contents: &mut Contents) {
    #[pg_guard]
    unsafe extern "C-unwind" fn note_function(function: Oid, functions: *mut c_void) -> bool {
        // SAFETY: the context is the list that is passed below.
        note(unsafe { &mut *functions.cast::<Vec<Oid>>() }, function);
        false
    }
    // SAFETY: the caller passes a live node, and each cast follows its tag.
    unsafe {
        sys::check_functions_in_node(
            node,
            Some(note_function),
            (&raw mut contents.functions).cast(),
        );
        match (*node).type_ {
            NodeTag::T_Var => {
                let var = &*node.cast::<sys::Var>();
                contents.has_whole_row |= var.varattno == 0;
                if var.varlevelsup as usize == depth {
                    note(&mut contents.columns, var.varattno);
                    contents.names_versions |= var.varno != BARE;
                }
            }
            NodeTag::T_OpExpr | NodeTag::T_DistinctExpr | NodeTag::T_NullIfExpr => {
                contents.operators.push((*node.cast::<sys::OpExpr>()).opno);
            }
            NodeTag::T_ScalarArrayOpExpr => {
                contents.operators.push((*node.cast::<sys::ScalarArrayOpExpr>()).opno)
            }
            NodeTag::T_RowCompareExpr => {
                contents.operators.extend(oids((*node.cast::<sys::RowCompareExpr>()).opnos))
            }
            NodeTag::T_CollateExpr => note(&mut contents.collations, sys::exprCollation(node)),
            NodeTag::T_SubLink => contents.has_subquery = true,
            NodeTag::T_CoerceToDomain => contents.checks_a_domain = true,
            NodeTag::T_Query => {
                contents.locks_rows |= !(*node.cast::<sys::Query>()).rowMarks.is_null()
            }
            NodeTag::T_RangeTblEntry => {
                let entry = &*node.cast::<sys::RangeTblEntry>();
                if entry.rtekind == sys::RTEKind::RTE_RELATION {
                    note(&mut contents.relations, entry.relid);
                    contents.samples_a_table |= !entry.tablesample.is_null();
                }
            }
            _ => {}
        }
        let typed = matches!(
            (*node).type_,
            NodeTag::T_Var
                | NodeTag::T_Const
                | NodeTag::T_FuncExpr
                | NodeTag::T_CoerceViaIO
                | NodeTag::T_CoerceToDomain
                | NodeTag::T_RowExpr
                | NodeTag::T_XmlExpr
        );
        if typed {
            note(&mut contents.types, sys::exprType(node));
        }
    }
}

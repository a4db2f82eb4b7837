//! Lists, node casts, and walks over expression trees with closures.

use std::ffi::c_void;

use pgrx::pg_guard;
use pgrx::pg_sys::{self as sys, List, Node, NodeTag, Oid, Query};

use super::sys as port;

/// `node` as a `T`, if it is not null and has the tag.
pub unsafe fn cast<'a, T>(node: *const impl Sized, tag: NodeTag) -> Option<&'a mut T> {
    let node = node.cast::<Node>().cast_mut();
    // SAFETY: the caller passes null or a live node, and `tag` is the tag of `T`.
    unsafe { (!node.is_null() && (*node).type_ == tag).then(|| &mut *node.cast()) }
}

unsafe fn cells<'a>(list: *const List) -> &'a [sys::ListCell] {
    // SAFETY: the caller passes a live list, where null is the empty one.
    unsafe {
        list.as_ref()
            .map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize))
    }
}

pub unsafe fn items<T>(list: *const List) -> Vec<*mut T> {
    // SAFETY: the caller passes a list of pointers.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast()).collect() }
}

pub unsafe fn oids(list: *const List) -> Vec<Oid> {
    // SAFETY: the caller passes a list of OIDs.
    unsafe { cells(list).iter().map(|cell| cell.oid_value).collect() }
}

pub fn list_of<T>(items: impl IntoIterator<Item = *mut T>) -> *mut List {
    // SAFETY: appends to a list that starts empty, and does not look at the pointers.
    let append = |list, item: *mut T| unsafe { sys::lappend(list, item.cast()) };
    items.into_iter().fold(std::ptr::null_mut(), append)
}

/// A copy of `value` in the current memory context.
pub fn allocate<T>(value: T) -> *mut T {
    // SAFETY: palloc gives enough memory, aligned for any of the server's structs.
    unsafe {
        let place = sys::palloc(size_of::<T>()).cast::<T>();
        place.write(value);
        place
    }
}

pub unsafe fn copy<T>(node: *const T) -> *mut T {
    // SAFETY: the caller passes null or a live node.
    unsafe { sys::copyObjectImpl(node.cast()).cast() }
}

/// Looks through casts that do not change the value.
pub unsafe fn without_relabel(mut node: *mut Node) -> *mut Node {
    // SAFETY: the caller passes a live expression.
    while let Some(relabel) = unsafe { cast::<sys::RelabelType>(node, NodeTag::T_RelabelType) } {
        node = relabel.arg.cast();
    }
    node
}

struct Walk<'a> {
    visit: &'a mut dyn FnMut(*mut Node, &[*mut Query]) -> bool,
    queries: Vec<*mut Query>,
}

/// Shows `visit` each node and range-table entry with the subqueries around it, outermost first.
/// It answers whether to look inside. The server's walker checks the stack depth.
pub unsafe fn walk(node: *mut Node, mut visit: impl FnMut(*mut Node, &[*mut Query]) -> bool) {
    let mut walk = Walk { visit: &mut visit, queries: Vec::new() };
    // SAFETY: the caller passes an analysed tree; going through C keeps errors in one shape.
    unsafe {
        sys::expression_tree_walker(list_of([node]).cast(), Some(walk_step), (&raw mut walk).cast())
    };
}

#[pg_guard]
unsafe extern "C-unwind" fn walk_step(node: *mut Node, context: *mut c_void) -> bool {
    let walk = context.cast::<Walk>();
    // SAFETY: `context` is the `Walk` above, and no borrow of it is held across the recursion.
    unsafe {
        if node.is_null() || !((*walk).visit)(node, &(*walk).queries) {
            return false;
        }
        match (*node).type_ {
            // The query walker goes into an entry's contents by itself.
            NodeTag::T_RangeTblEntry => false,
            NodeTag::T_Query => {
                (*walk).queries.push(node.cast());
                sys::query_tree_walker(
                    node.cast(),
                    Some(walk_step),
                    context,
                    sys::QTW_EXAMINE_RTES_BEFORE as i32,
                );
                (*walk).queries.pop();
                false
            }
            _ => sys::expression_tree_walker(node, Some(walk_step), context),
        }
    }
}

struct Rewrite<'a> {
    change: &'a mut dyn FnMut(*mut Node, Option<*mut Query>) -> *mut Node,
    query: Option<*mut Query>,
}

/// A copy of the tree in which `change` has replaced each node, innermost first. It is also told
/// the subquery that the node belongs to.
pub unsafe fn rewrite(
    node: *mut Node,
    mut change: impl FnMut(*mut Node, Option<*mut Query>) -> *mut Node,
) -> *mut Node {
    let mut rewrite = Rewrite { change: &mut change, query: None };
    // SAFETY: the caller passes an analysed tree, and a list of one gives a list of one.
    unsafe {
        let list = port::expression_tree_mutator(
            list_of([node]).cast(),
            rewrite_step,
            (&raw mut rewrite).cast(),
        );
        items(list.cast())[0]
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn rewrite_step(node: *mut Node, context: *mut c_void) -> *mut Node {
    let rewrite = context.cast::<Rewrite>();
    if node.is_null() {
        return node;
    }
    // SAFETY: `context` is the `Rewrite` above, and no borrow of it is held across the recursion.
    unsafe {
        let copied = if (*node).type_ == NodeTag::T_Query {
            let outer = (*rewrite).query.replace(node.cast());
            let copied = port::query_tree_mutator(node.cast(), rewrite_step, context, 0);
            (*rewrite).query = outer;
            copied.cast()
        } else {
            port::expression_tree_mutator(node, rewrite_step, context)
        };
        ((*rewrite).change)(copied, (*rewrite).query)
    }
}

/// A copy of an expression's top node, with what `change` makes of each operand.
pub unsafe fn map_operands(
    node: *mut Node,
    mut change: impl FnMut(*mut Node) -> *mut Node,
) -> *mut Node {
    type Change<'a> = &'a mut dyn FnMut(*mut Node) -> *mut Node;
    #[pg_guard]
    unsafe extern "C-unwind" fn step(node: *mut Node, context: *mut c_void) -> *mut Node {
        // SAFETY: the node is live, and `context` is the closure below, which nothing else is using.
        unsafe {
            let is_operand = node.as_ref().is_some_and(|it| !port::is_json_clause(it.type_));
            if is_operand { (*context.cast::<Change>())(node) } else { node }
        }
    }
    let mut change: Change = &mut change;
    // SAFETY: the caller passes an analysed expression.
    unsafe { port::expression_tree_mutator(node, step, (&raw mut change).cast()) }
}

/// Whether any node of the tree is one that `is_wanted`.
pub unsafe fn contains(node: *mut Node, is_wanted: impl Fn(&Node) -> bool) -> bool {
    let mut found = false;
    // SAFETY: the caller passes null or an analysed tree, and the walk shows live nodes.
    unsafe {
        walk(node, |node, _| {
            found |= is_wanted(&*node);
            !found
        });
    }
    found
}

/// The operands of nested ANDs, or of nested ORs.
pub unsafe fn operands(node: *mut Node, operator: sys::BoolExprType::Type) -> Vec<*mut Node> {
    let (mut found, mut waiting) = (Vec::new(), vec![node]);
    while let Some(node) = waiting.pop() {
        // SAFETY: the caller passes null or a live expression.
        unsafe {
            match cast::<sys::BoolExpr>(node, NodeTag::T_BoolExpr) {
                Some(all) if all.boolop == operator => waiting.extend(items(all.args).iter().rev()),
                _ => found.extend((!node.is_null()).then_some(node)),
            }
        }
    }
    found
}

/// AND or OR of any number of conditions but none, or NOT of one.
pub unsafe fn combine(operator: sys::BoolExprType::Type, parts: Vec<*mut Node>) -> *mut Node {
    match parts[..] {
        [only] if operator != sys::BoolExprType::NOT_EXPR => only,
        // SAFETY: the caller passes boolean expressions.
        _ => unsafe { sys::makeBoolExpr(operator, list_of(parts), -1).cast() },
    }
}

/// `value IS NULL`, which does not look inside a composite value.
pub fn null_test(value: *mut Node) -> *mut Node {
    allocate(sys::NullTest {
        xpr: sys::Expr { type_: NodeTag::T_NullTest },
        arg: value.cast(),
        nulltesttype: sys::NullTestType::IS_NULL,
        argisrow: false,
        location: -1,
    })
    .cast()
}

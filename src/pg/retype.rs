//! Repeating an `ALTER COLUMN ... TYPE` on another table.

use std::ffi::c_void;
use std::ptr;

use pgrx::pg_guard;
use pgrx::pg_sys::{self as sys, Node, NodeTag, ObjectType as Object};

use super::layout::Layout;
use super::nodes::{allocate, cast, copy, items, list_of};
use super::scope::Scope;
use super::text::{allocated, optional};

/// An `ALTER COLUMN ... TYPE`, which [`retype_likewise`] accepts during the event trigger's call.
pub struct Retype {
    pub column: String,
    /// It has a USING clause that does more than cast the column.
    pub computes: bool,
    command: *mut sys::AlterTableCmd,
    call: Scope,
}

impl Retype {
    pub(super) unsafe fn read(command: *mut sys::AlterTableCmd, call: Scope) -> Option<Self> {
        // SAFETY: the caller passes a subcommand that lives as long as `call`, and the cast follows its tag.
        unsafe {
            let using = cast::<sys::ColumnDef>((*command).def, NodeTag::T_ColumnDef)?.raw_default;
            let column = optional((*command).name)?;
            let computes = !using.is_null() && only_casts(using).is_none_or(|name| name != column);
            Some(Self { column, computes, command, call })
        }
    }
}

/// The column's name, if a raw expression is a column under any number of casts.
unsafe fn only_casts(mut node: *mut Node) -> Option<String> {
    // SAFETY: the caller passes a raw expression, and each cast follows its tag.
    unsafe {
        while let Some(outer) = cast::<sys::TypeCast>(node, NodeTag::T_TypeCast) {
            node = outer.arg;
        }
        let fields = items::<Node>(cast::<sys::ColumnRef>(node, NodeTag::T_ColumnRef)?.fields);
        optional(cast::<sys::String>(*fields.last()?, NodeTag::T_String)?.sval)
    }
}

/// The table that a USING clause is to read.
struct Target<'a> {
    name: &'a str,
    layout: &'a Layout,
}

/// USING allows no subquery, so any table that it names is the one being altered.
#[pg_guard]
unsafe extern "C-unwind" fn redirect(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: `node` is null or part of our own copy of a raw expression, `context` is a `Target`,
    // and each cast follows its tag. The server's walker checks the stack depth.
    unsafe {
        let Some(reference) = cast::<sys::ColumnRef>(node, NodeTag::T_ColumnRef) else {
            return sys::raw_expression_tree_walker(node, Some(redirect), context);
        };
        let target = &*context.cast::<Target>();
        let table = sys::makeString(allocated(target.name)).cast::<Node>();
        match items::<Node>(reference.fields)[..] {
            [_, .., last] => reference.fields = list_of([table, last]),
            [_] if only_casts(node).is_some_and(|name| target.layout.named(&name).is_none()) => {
                reference.fields =
                    list_of([table, allocate(sys::A_Star { type_: NodeTag::T_A_Star }).cast()])
            }
            _ => {}
        }
        false
    }
}

/// Makes the same type changes, USING clauses included, to another table, as the current user.
pub fn retype_likewise(schema: &str, table: &str, layout: &Layout, changes: &[&Retype]) {
    changes.iter().for_each(|change| change.call.require_open());
    let mut target = Target { name: table, layout };
    // SAFETY: the subcommands are live during the event trigger's call, and are copied into a
    // statement such as the parser makes.
    unsafe {
        let redirected = |change: &&Retype| {
            let command = copy(change.command);
            let using = (*(*command).def.cast::<sys::ColumnDef>()).raw_default;
            sys::raw_expression_tree_walker(
                list_of([using]).cast(),
                Some(redirect),
                (&raw mut target).cast(),
            );
            command
        };
        let statement = allocate(sys::AlterTableStmt {
            type_: NodeTag::T_AlterTableStmt,
            relation: sys::makeRangeVar(allocated(schema), allocated(table), -1),
            cmds: list_of(changes.iter().map(redirected)),
            objtype: Object::OBJECT_TABLE,
            missing_ok: false,
        });
        let wrapper = allocate(sys::PlannedStmt {
            type_: NodeTag::T_PlannedStmt,
            commandType: sys::CmdType::CMD_UTILITY,
            utilityStmt: statement.cast(),
            ..Default::default()
        });
        let (context, none) =
            (sys::ProcessUtilityContext::PROCESS_UTILITY_QUERY, sys::None_Receiver);
        sys::ProcessUtility(
            wrapper,
            c"ALTER TABLE".as_ptr(),
            false,
            context,
            ptr::null_mut(),
            ptr::null_mut(),
            none,
            ptr::null_mut(),
        );
        sys::CommandCounterIncrement();
    }
}

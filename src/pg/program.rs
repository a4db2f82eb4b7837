//! Expressions compiled once and run on many rows, with no query.

use std::ptr;
use std::rc::Rc;

use pgrx::pg_sys::{self as sys, Datum, Node};

use super::binder::ROW;
use super::expr::{Expr, require_column_types};
use super::layout::{Column, Layout};
use super::memory::{Arena, Current, with_scratch};
use super::nodes::{copy, items, list_of};
use super::null_safe::is_plain;
use super::query::{analyse, input_name};
use super::relation::Relation;
use super::row::{Row, Slot};
use super::row_type::RowType;
use super::store::{Cursor, Rows};
use super::sys::unguarded;
use super::versions::{OLD, renumber};

/// No boolean has this value, so it marks a result that has not been computed.
const NOT_REACHED: usize = 2;

/// Computes one row of results from a row of its table, in one pass of the server's interpreter.
pub struct Program {
    projection: *mut sys::ProjectionInfo,
    output: Slot,
    pub layout: Rc<Layout>,
    input: RowType,
    _arena: Arena,
}

impl Program {
    /// The expressions must be over a relation with the layout `input`, and have no subquery.
    pub fn new(expressions: &[Expr], input: &Layout) -> Self {
        let planned: Vec<Expr> = expressions.iter().map(Expr::planned).collect();
        let nodes: Vec<*mut Node> = planned.iter().map(|expression| expression.node).collect();
        // SAFETY: the nodes are planned, and `planned` keeps them alive.
        unsafe { Self::from_nodes(&nodes, input) }
    }

    /// The expressions must be over rows called [`ROW`], and be of one row alone.
    pub fn over(input: &Rc<Layout>, expressions: &[String]) -> Self {
        let sql = format!("SELECT {} FROM {} {ROW}", expressions.join(", "), input_name(0));
        let none = Rows::new(input);
        // SAFETY: the query's one entry has the layout, and its targets are shown to be plain.
        with_scratch(|| unsafe {
            let query = &*analyse(&sql, [&none][..].into());
            assert!(
                !query.hasSubLinks && is_plain(query) && items::<Node>(query.rtable).len() == 1
            );
            let planned =
                |target: *mut sys::TargetEntry| sys::expression_planner((*target).expr).cast();
            Self::from_nodes(
                &items(query.targetList).into_iter().map(planned).collect::<Vec<_>>(),
                input,
            )
        })
    }

    /// Computes a generated column.
    pub(super) fn generating(table: &Relation, layout: &Layout, column: &Column) -> Self {
        // SAFETY: the table is open, and a generated column has an expression over it.
        with_scratch(|| unsafe {
            let expression = sys::build_column_default(table.raw(), column.number.into());
            assert!(!expression.is_null());
            Self::from_nodes(&[sys::expression_planner(expression.cast()).cast()], layout)
        })
    }

    unsafe fn from_nodes(nodes: &[*mut Node], input: &Layout) -> Self {
        let arena = Arena::lasting();
        // SAFETY: the caller passes planned expressions, which are copied into the arena with all
        // of the executor's state. With no parent plan, any kind of slot may be the input.
        let (projection, output, layout) = arena.enter(|| unsafe {
            nodes.iter().for_each(|node| require_column_types(*node, &input.row_type));
            let target = |(node, number): (&*mut Node, i16)| {
                sys::makeTargetEntry(copy(*node).cast(), number, ptr::null_mut(), false)
            };
            let targets = list_of(nodes.iter().zip(1..).map(target));
            let layout = Layout::copy(sys::ExecTypeFromTL(targets));
            let output = Slot::for_values(&layout);
            let context = sys::CreateStandaloneExprContext();
            let projection = sys::ExecBuildProjectionInfo(
                targets,
                context,
                output.raw,
                ptr::null_mut(),
                ptr::null_mut(),
            );
            (projection, output, layout)
        });
        Self { projection, output, layout, input: input.row_type.clone(), _arena: arena }
    }

    /// The results, which last until the next run.
    pub fn run<'a>(&'a mut self, row: Row<'a>) -> Row<'a> {
        self.input.require(row);
        // SAFETY: inside a guard, as `project` requires, on a row with the program's types.
        unsafe {
            let _current = Current::switch_to(self.row_memory());
            sys::ffi::pg_guard_ffi_boundary(|| self.project(row.slot));
            Row::new(self.output.raw, self.output.layout.row_type.source)
        }
    }

    /// For a program of conditions: their results.
    pub fn test<'a>(&'a mut self, row: Row<'a>) -> impl Iterator<Item = Option<bool>> + 'a {
        let (slot, width) = (self.run(row).slot, self.width());
        // SAFETY: the run has filled both arrays, and the iterator borrows the program.
        (0..width).map(move |index| unsafe {
            (!*(*slot).tts_isnull.add(index))
                .then(|| (*(*slot).tts_values.add(index)).value() & 1 == 1)
        })
    }

    /// For a program of conditions: whether this one was false in the last run. Other results are
    /// only had from [`Self::run`], because they may point into the input row.
    pub fn was_false(&self, index: usize) -> bool {
        assert!(index < self.width());
        // SAFETY: the arrays are ours, start out zeroed, and have a place for each result.
        unsafe {
            let slot = &*self.output.raw;
            !*slot.tts_isnull.add(index) && (*slot.tts_values.add(index)).value() & 1 == 0
        }
    }

    /// For a program of conditions: moves on to the next row for which any is false, and answers
    /// whether there was one. `nulls` counts, for the first so many, the rows on the way that gave NULL.
    pub fn find_false(&mut self, cursor: &mut Cursor, nulls: &mut [u64]) -> bool {
        let width = self.width();
        assert!(nulls.len() <= width);
        // SAFETY: the whole loop is inside one guard, and owns nothing that needs dropping. The
        // result arrays have `width` places, and `nulls` no more.
        unsafe {
            self.input.require_stored(cursor.row_type());
            let _current = Current::switch_to(self.row_memory());
            let (values, is_null) = ((*self.output.raw).tts_values, (*self.output.raw).tts_isnull);
            sys::ffi::pg_guard_ffi_boundary(|| {
                while cursor.advance() {
                    self.project(cursor.slot());
                    for (index, count) in nulls.iter_mut().enumerate() {
                        *count += u64::from(*is_null.add(index));
                    }
                    let is_false =
                        |index| !*is_null.add(index) & ((*values.add(index)).value() & 1 == 0);
                    if (0..width).fold(false, |any, index| any | is_false(index)) {
                        return true;
                    }
                }
                false
            })
        }
    }

    /// For a program of conditions that has just raised: the one that did. Results are stored in
    /// order, so it is the first that has none.
    pub fn culprit(&self) -> Option<usize> {
        // SAFETY: the array has a place for each result, and is ours whatever went wrong.
        let value = |index| unsafe { (*(*self.output.raw).tts_values.add(index)).value() };
        (0..self.width()).find(|index| value(*index) == NOT_REACHED)
    }

    fn width(&self) -> usize {
        self.output.layout.row_type.width()
    }

    fn row_memory(&self) -> sys::MemoryContext {
        // SAFETY: both structs live in our arena.
        unsafe { (*(*self.projection).pi_exprContext).ecxt_per_tuple_memory }
    }

    /// `ExecProject`. Must run inside `pg_guard_ffi_boundary`, in [`Self::row_memory`].
    unsafe fn project(&mut self, input: *mut sys::TupleTableSlot) {
        // SAFETY: the output slot is virtual and never materialised, so it owns nothing to clear.
        unsafe {
            let (context, output) = ((*self.projection).pi_exprContext, self.output.raw);
            if !(*self.row_memory()).isReset {
                unguarded::MemoryContextReset(self.row_memory());
            }
            (*context).ecxt_scantuple = input;
            let width = self.width();
            std::slice::from_raw_parts_mut((*output).tts_values, width)
                .fill(Datum::from(NOT_REACHED));
            let (state, mut is_null) = (&raw mut (*self.projection).pi_state, false);
            if let Some(evaluate) = (*state).evalfunc {
                evaluate(state, context, &mut is_null);
            }
            (*output).tts_flags &= !(sys::TTS_FLAG_EMPTY as u16);
            (*output).tts_nvalid = width as i16;
        }
    }
}

/// One condition over a row and its old version.
pub struct ChangeProgram(Program);

impl ChangeProgram {
    /// As for [`Program::new`]. The condition comes from [`Expr::on`].
    pub fn new(condition: &Expr, input: &Layout) -> Self {
        let planned = condition.planned();
        let slot = |entry| if entry == OLD { sys::OUTER_VAR } else { entry };
        // SAFETY: the node is planned, and only `test` runs it, which supplies the outer row.
        unsafe {
            let planned = planned.derive(|tree| renumber(tree, slot));
            Self(Program::from_nodes(&[planned.node], input))
        }
    }

    pub fn test(&mut self, old: Row, row: Row) -> Option<bool> {
        self.0.input.require(old);
        // SAFETY: the context is ours, and the row has the program's types and outlives the run.
        unsafe { (*(*self.0.projection).pi_exprContext).ecxt_outertuple = old.slot };
        self.0.run(row).boolean(0)
    }
}

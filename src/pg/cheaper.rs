//! Rewrites of an expression that give the same answer for less work. An index on the original
//! expression may not serve the rewritten one.

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid};

use super::expr::Expr;
use super::nodes::{allocate, cast, copy, items, list_of, rewrite, walk, without_relabel};

const BYTEWISE: [u32; 4] = [sys::F_TEXTEQ, sys::F_TEXTNE, sys::F_TEXTLIKE, sys::F_TEXTNLIKE];
const LENGTH: [u32; 3] =
    [sys::F_LENGTH_TEXT, sys::F_CHAR_LENGTH_TEXT, sys::F_CHARACTER_LENGTH_TEXT];

impl Expr {
    /// Has text equality and LIKE use the "C" collation, which saves a lookup for each row.
    pub fn comparing_text_by_bytes(&self) -> Self {
        // SAFETY: each cast follows its tag, and `rewrite` shows copies, which may be changed.
        unsafe {
            self.derive(|tree| {
                rewrite(tree, |node, _| {
                    if let Some(test) =
                        cast::<sys::ScalarArrayOpExpr>(node, NodeTag::T_ScalarArrayOpExpr)
                    {
                        test.args = by_bytes(test.opno, test.inputcollid, test.args);
                    } else if let Some(test) = cast::<sys::OpExpr>(node, NodeTag::T_OpExpr) {
                        test.args = by_bytes(test.opno, test.inputcollid, test.args);
                    }
                    node
                })
            })
        }
    }

    /// Has an upper limit on a column's length count characters only when the bytes exceed it.
    pub fn counting_bytes_first(&self) -> Self {
        // SAFETY: each replacement is a boolean expression made of analysed parts.
        unsafe {
            self.derive(|tree| {
                rewrite(tree, |node, _| {
                    let test = cast::<sys::OpExpr>(node, NodeTag::T_OpExpr);
                    test.and_then(|test| bytes_first(test)).unwrap_or(node)
                })
            })
        }
    }
}

/// Under any deterministic collation, text equality and LIKE compare as they do under "C".
unsafe fn by_bytes(operator: Oid, collation: Oid, operands: *mut sys::List) -> *mut sys::List {
    // SAFETY: the caller passes an operator with its operands, and these functions take two texts.
    unsafe {
        let mut explicit = false;
        let applies = BYTEWISE.contains(&sys::get_opcode(operator).to_u32())
            && collation != Oid::INVALID
            && sys::get_collation_isdeterministic(collation);
        if applies {
            walk(operands.cast(), |node, _| {
                // `CASE x WHEN` has nowhere to print a COLLATE.
                explicit |=
                    matches!((*node).type_, NodeTag::T_CollateExpr | NodeTag::T_CaseTestExpr);
                true
            });
        }
        match items::<Node>(operands)[..] {
            [left, right] if applies && !explicit => {
                let left = allocate(sys::CollateExpr {
                    xpr: sys::Expr { type_: NodeTag::T_CollateExpr },
                    arg: left.cast(),
                    collOid: sys::C_COLLATION_OID,
                    location: -1,
                });
                list_of([left.cast(), right])
            }
            _ => operands,
        }
    }
}

/// `length(a) <= n` becomes `octet_length(a) <= n OR length(a) <= n`: no text has more characters
/// than bytes.
unsafe fn bytes_first(test: &mut sys::OpExpr) -> Option<*mut Node> {
    // SAFETY: each cast follows its tag, and octet_length takes and gives what length does.
    unsafe {
        let [left, limit] = items::<Node>(test.args)[..] else {
            return None;
        };
        let length = cast::<sys::FuncExpr>(left, NodeTag::T_FuncExpr)?;
        let is_upper_bound =
            [sys::F_INT4LE, sys::F_INT4LT].contains(&sys::get_opcode(test.opno).to_u32());
        if !is_upper_bound
            || !LENGTH.contains(&length.funcid.to_u32())
            || (*limit).type_ != NodeTag::T_Const
        {
            return None;
        }
        // Anything more than a column would be computed twice.
        cast::<sys::Var>(without_relabel(items(length.args)[0]), NodeTag::T_Var)?;
        let shortcut = copy(test);
        (*items::<sys::FuncExpr>((*shortcut).args)[0]).funcid =
            Oid::from_u32(sys::F_OCTET_LENGTH_TEXT);
        Some(
            sys::makeBoolExpr(
                sys::BoolExprType::OR_EXPR,
                list_of([shortcut, std::ptr::from_mut(test)]),
                -1,
            )
            .cast(),
        )
    }
}

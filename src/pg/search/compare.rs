//! What the catalogs say of comparisons and of the types compared.

use std::ffi::CStr;

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid};

use crate::affected::Term;
use crate::affected::query::{Comparison, Equality, KeyType, Method, Side, Test};
use crate::pg::index::same_equality;
use crate::pg::nodes::{cast, items, without_relabel};
use crate::pg::text::from_server;
use crate::pg::{self, keys, names, row};

/// The value of an integer constant, which may have been cast to bigint.
pub unsafe fn integer(node: *mut Node) -> Option<i64> {
    // SAFETY: the caller passes null or an analysed expression, and each cast follows its tag.
    unsafe {
        let widened = cast::<sys::FuncExpr>(node, NodeTag::T_FuncExpr)
            .filter(|call| call.funcid.to_u32() == sys::F_INT8_INT4);
        let node = widened.map_or(node, |call| items(call.args)[0]);
        let constant = cast::<sys::Const>(node, NodeTag::T_Const).filter(|it| !it.constisnull)?;
        match constant.consttype {
            sys::INT4OID => Some((constant.constvalue.value() as i32).into()),
            sys::INT8OID => Some(constant.constvalue.value() as i64),
            _ => None,
        }
    }
}

/// The sign of a constant number, which may have been cast to another exact type.
pub unsafe fn sign(node: *mut Node) -> Option<std::cmp::Ordering> {
    let widens = [sys::F_NUMERIC_INT4, sys::F_NUMERIC_INT8, sys::F_INT8_INT4];
    // SAFETY: the caller passes an analysed expression, and each cast follows its tag.
    unsafe {
        let call = cast::<sys::FuncExpr>(node, NodeTag::T_FuncExpr)
            .filter(|it| widens.contains(&it.funcid.to_u32()));
        let constant =
            cast::<sys::Const>(call.map_or(node, |call| items(call.args)[0]), NodeTag::T_Const)?;
        let is_number =
            !constant.constisnull && super::summary::is_exact(std::ptr::from_mut(constant).cast());
        let text = is_number.then(|| row::print(constant.constvalue, constant.consttype))?;
        // A tiny number would be read as 0.
        let is_zero = text.chars().all(|char| "0.".contains(char));
        text.parse::<f64>().ok().filter(|number| is_zero || *number != 0.0)?.partial_cmp(&0.0)
    }
}

/// What the operator is in the default btree of the type: 1 to 5 for `<` to `>`, or else 0.
pub fn strategy(operator: Oid, type_id: Oid) -> u32 {
    let wanted = sys::TYPECACHE_BTREE_OPFAMILY as i32;
    // SAFETY: catalog lookups. A type cache entry is never freed.
    unsafe {
        let family = (*sys::lookup_type_cache(keys::base_type(type_id), wanted)).btree_opf;
        sys::get_op_opfamily_strategy(operator, family) as u32
    }
}

/// For `<` and `<=` true, and for `>` and `>=` false.
pub unsafe fn left_is_smaller(test: &sys::OpExpr) -> Option<bool> {
    // SAFETY: the caller passes an analysed operator.
    let [left, _] = (unsafe { items::<Node>(test.args) })[..] else { return None };
    // SAFETY: as above.
    match strategy(test.opno, unsafe { sys::exprType(left) }) {
        sys::BTLessStrategyNumber | sys::BTLessEqualStrategyNumber => Some(true),
        sys::BTGreaterStrategyNumber | sys::BTGreaterEqualStrategyNumber => Some(false),
        _ => None,
    }
}

/// So is every operator of a btree, and its opposite.
pub unsafe fn is_null_only_for_nulls(test: &sys::OpExpr) -> bool {
    // SAFETY: the caller passes an analysed operator.
    unsafe {
        let [left, _] = items::<Node>(test.args)[..] else { return false };
        let is_in_btree = |operator| strategy(operator, sys::exprType(left)) != 0;
        sys::op_strict(test.opno)
            && (is_in_btree(test.opno) || is_in_btree(sys::get_negator(test.opno)))
    }
}

fn operator_name(operator: Oid) -> String {
    // SAFETY: the operator is in an analysed expression, so it exists.
    unsafe { from_server(sys::get_opname(operator)) }
}

fn equality(operator: Oid, collation: Oid, hashes: [Option<Oid>; 2]) -> Equality {
    let schema = names::quote(&names::operator_schema(operator).unwrap_or_default());
    Equality {
        operator: operator.to_u32(),
        sql: format!("OPERATOR({schema}.{})", operator_name(operator)),
        collation: collation.to_u32(),
        hashes: hashes.map(|hash| hash.map(Oid::to_u32)),
        matches_nulls: false,
    }
}

pub unsafe fn key_type(value: *mut Node) -> Option<KeyType> {
    // SAFETY: the caller passes an analysed expression; the rest are catalog lookups.
    unsafe {
        let id = match keys::base_type(sys::exprType(value)) {
            sys::VARCHAROID => sys::TEXTOID,
            other => other,
        };
        let (collation, operators) = (sys::exprCollation(value), keys::operators(id));
        let lacks_collation = sys::type_is_collatable(id) && collation == Oid::INVALID;
        if keys::is_pseudo_type(id) || sys::type_is_rowtype(id) || lacks_collation {
            return None;
        }
        let width = [(sys::INT2OID, 2), (sys::INT4OID, 4), (sys::INT8OID, 8)]
            .into_iter()
            .find_map(|(integer, width)| (integer == id).then_some(width));
        let exact = [
            sys::BOOLOID,
            sys::DATEOID,
            sys::TIMEOID,
            sys::TIMESTAMPOID,
            sys::TIMESTAMPTZOID,
            sys::UUIDOID,
            sys::BYTEAOID,
            sys::OIDOID,
        ];
        Some(KeyType {
            id: id.to_u32(),
            sql: names::type_sql(id, -1),
            equality: equality(operators.equality?, collation, [operators.hash; 2]),
            is_exact: width.is_some()
                || exact.contains(&id)
                || sys::type_is_enum(id)
                || (id == sys::TEXTOID && sys::get_collation_isdeterministic(collation)),
            width,
        })
    }
}

/// The array's type as SQL, if `@>` can test it for one element.
pub unsafe fn searchable_array(array: *mut Node) -> Option<String> {
    // SAFETY: the caller passes an analysed expression; the rest are catalog lookups.
    unsafe {
        let array_type = keys::base_type(sys::exprType(array));
        let element = names::found(sys::get_element_type(array_type))?;
        // A domain could refuse the value, and `unnest` takes a composite value apart.
        let is_plain = keys::base_type(element) == element && !sys::type_is_rowtype(element);
        let is_sortable = keys::operators(element).comparison.is_some();
        (is_plain && is_sortable && !keys::is_pseudo_type(element))
            .then(|| names::type_sql(array_type, -1))
    }
}

/// The comparison that `node` is, if any. `term` prints an operand.
pub unsafe fn test(node: *mut Node, term: &dyn Fn(*mut Node) -> Term) -> Option<Test> {
    // SAFETY: the caller passes an analysed expression, and each cast follows its tag.
    unsafe {
        if let Some(any) = cast::<sys::ScalarArrayOpExpr>(node, NodeTag::T_ScalarArrayOpExpr) {
            return membership(any, term);
        }
        let negated = cast::<sys::BoolExpr>(node, NodeTag::T_BoolExpr)
            .filter(|logic| logic.boolop == sys::BoolExprType::NOT_EXPR);
        let test = match negated {
            Some(not) => cast::<sys::OpExpr>(items::<Node>(not.args)[0], NodeTag::T_DistinctExpr)?,
            None => cast::<sys::OpExpr>(node, NodeTag::T_OpExpr)?,
        };
        let operands = <[*mut Node; 2]>::try_from(items(test.args)).ok()?;
        let (operator, left_type) = (test.opno, sys::exprType(operands[0]));
        let mut sides = operands.map(|operand| side(operand, operator, test.inputcollid, term));
        let hashable = sys::op_hashjoinable(operator, left_type);
        let comparison = if (hashable || sys::op_mergejoinable(operator, left_type))
            && sys::op_strict(operator)
        {
            let (mut left, mut right) = (Oid::INVALID, Oid::INVALID);
            let hashable = hashable && sys::get_op_hash_functions(operator, &mut left, &mut right);
            let hashes = [left, right].map(|hash| hashable.then_some(hash));
            let matches_nulls = negated_distinct(node);
            // `IS NULL` would look inside a composite value.
            (!matches_nulls || sides.iter().all(|side| side.value_type.is_some())).then_some(())?;
            sides.iter_mut().for_each(|side| side.method = Some(Method::Equal));
            Comparison::Equal(Equality {
                matches_nulls,
                ..equality(operator, test.inputcollid, hashes)
            })
        } else if negated_distinct(node) {
            return None;
        } else if let Some(left_is_smaller) = left_is_smaller(test) {
            sides.iter_mut().for_each(|side| side.method = Some(Method::Ordered));
            sides.rotate_left(usize::from(!left_is_smaller));
            Comparison::Less
        } else {
            choose_methods(
                operator,
                operands.map(|it| keys::base_type(sys::exprType(it))),
                &mut sides,
            );
            Comparison::Other
        };
        Some(Test { comparison, sides })
    }
}

unsafe fn negated_distinct(test: *mut Node) -> bool {
    // SAFETY: the caller passes a live node.
    unsafe { (*test).type_ == NodeTag::T_BoolExpr }
}

unsafe fn side(
    operand: *mut Node,
    operator: Oid,
    collation: Oid,
    term: &dyn Fn(*mut Node) -> Term,
) -> Side {
    // SAFETY: the caller passes an analysed expression.
    unsafe {
        let column = without_relabel(operand);
        let is_column = (*column).type_ == NodeTag::T_Var;
        Side {
            term: term(operand),
            is_column,
            is_natural: is_column
                && strategy(operator, sys::exprType(column)) != 0
                && same_equality(collation, sys::exprCollation(column)),
            value_type: key_type(operand),
            method: None,
            hint: None,
        }
    }
}

/// `x = ANY (array)`
unsafe fn membership(
    any: &sys::ScalarArrayOpExpr,
    term: &dyn Fn(*mut Node) -> Term,
) -> Option<Test> {
    // SAFETY: the caller passes an analysed expression, which has two operands.
    unsafe {
        let operands = <[*mut Node; 2]>::try_from(items(any.args)).ok()?;
        let [mut value, mut array] =
            operands.map(|it| side(it, Oid::INVALID, any.inputcollid, term));
        let is_equality = |type_id| strategy(any.opno, type_id) == sys::BTEqualStrategyNumber;
        (any.useOr && is_equality(sys::exprType(operands[0]))).then_some(())?;
        value.method = Some(Method::Equal);
        if let Some(array_type) = searchable_array(operands[1])
            && is_equality(sys::get_base_element_type(sys::exprType(operands[1])))
            && same_equality(any.inputcollid, sys::exprCollation(operands[1]))
        {
            array.method = Some(Method::Gin);
            array.hint = Some(Side::membership_hint(&array_type));
        }
        Some(Test { comparison: Comparison::Other, sides: [value, array] })
    }
}

/// For the server's own operators on ranges, shapes, arrays and jsonb.
fn choose_methods(operator: Oid, types: [Oid; 2], sides: &mut [Side; 2]) {
    let name = if pg::is_built_in(operator) { operator_name(operator) } else { String::new() };
    for (index, side) in sides.iter_mut().enumerate() {
        let (own, other) = (types[index], types[1 - index]);
        let holds_other = name == ["@>", "<@"][index];
        let is_held = name == ["<@", "@>"][index];
        let overlaps = holds_other || is_held || name == "&&";
        // SAFETY: catalog lookups, which raise for an unknown type.
        let category = |type_id| unsafe { sys::TypeCategory(type_id) as u8 };
        side.method = match category(own) {
            b'R' if overlaps || ["-|-", "<<", ">>", "&<", "&>"].contains(&&*name) => {
                Some(Method::Gist)
            }
            b'G' if overlaps
                && [sys::BOXOID, sys::CIRCLEOID, sys::POLYGONOID, sys::POINTOID].contains(&own) =>
            {
                Some(Method::Gist)
            }
            b'A' if overlaps => Some(Method::Gin),
            _ if own == sys::JSONBOID && (holds_other || (index == 0 && name.starts_with('?'))) => {
                Some(Method::Gin)
            }
            _ if is_held && category(other) == b'R' && pg::is_built_in(other) => {
                side.hint = extremes(own).map(|[least, most]| {
                    format!("$1 >= coalesce(lower($2), '{least}') AND $1 <= coalesce(upper($2), '{most}')")
                });
                side.hint.as_ref().map(|_| Method::Ordered)
            }
            _ => None,
        };
    }
}

/// The first and the last value of a type that has ranges.
fn extremes(type_id: Oid) -> Option<[&'static str; 2]> {
    match type_id {
        sys::INT4OID => Some(["-2147483648", "2147483647"]),
        sys::INT8OID => Some(["-9223372036854775808", "9223372036854775807"]),
        sys::NUMERICOID => Some(["-Infinity", "NaN"]),
        sys::DATEOID | sys::TIMESTAMPOID | sys::TIMESTAMPTZOID => Some(["-infinity", "infinity"]),
        _ => None,
    }
}

/// The name of one of the server's own functions.
pub fn built_in_name(function: Oid) -> Option<&'static CStr> {
    // SAFETY: the function is in an analysed expression, so it exists. The name is compared at once.
    let name = pg::is_built_in(function)
        .then(|| unsafe { CStr::from_ptr(sys::get_func_name(function)) })?;
    let known =
        [c"count", c"sum", c"avg", c"min", c"max", c"bool_and", c"bool_or", c"every", c"unnest"];
    known.into_iter().find(|known| *known == name)
}

//! The planner on queries written out by hand. Table `n` is item `n`, and has the columns `a`, `b`, `c`.

use super::edge::Grip;
use super::plan::Tie;
use super::query::*;
use super::*;

pub const A: i16 = 1;
pub const B: i16 = 2;
const C: i16 = 3;
const REMOVAL: Harm = Harm { addition: false, removal: true };

pub fn table(item: usize) -> From {
    let column_names = ["a", "b", "c"].map(|name| Some(name.to_owned())).into();
    let name = format!("t{item}");
    From::Table {
        item,
        table: Table { mention: item, sql: name.clone(), name, column_names, ..Table::default() },
    }
}

fn integer() -> KeyType {
    let equality = Equality { sql: "=".to_owned(), ..Equality::default() };
    KeyType { sql: "int".to_owned(), equality, is_exact: true, ..KeyType::default() }
}

fn scalar(sql: &str, columns: &[(usize, i16)], is_strict: bool) -> Scalar {
    let columns: Vec<Column> =
        columns.iter().map(|&(owner, number)| Column { owner, number, is_strict }).collect();
    let (term, is_null_test) = (Term::new(sql, &columns), sql == "$1 IS NULL");
    Scalar { term, is_immutable: true, may_fail: false, tests: Vec::new(), is_null_test }
}

fn test(sql: &str, columns: &[(usize, i16)]) -> Expr {
    Expr::Scalar(scalar(sql, columns, !sql.contains("NULL")).into())
}

fn compare(sql: &str, comparison: Comparison, columns: [(usize, i16); 2]) -> Expr {
    let side = |column| Side {
        term: scalar("$1", &[column], true).term,
        is_column: true,
        is_natural: true,
        value_type: Some(integer()),
        method: Some(if comparison == Comparison::Less { Method::Ordered } else { Method::Equal }),
        hint: None,
    };
    let tests = vec![Test { sides: columns.map(side), comparison }];
    Expr::Scalar(Scalar { tests, ..scalar(sql, &columns, true) }.into())
}

pub fn equal(left: (usize, i16), right: (usize, i16)) -> Expr {
    compare("$1 = $2", Comparison::Equal(integer().equality), [left, right])
}

pub fn select(from: Vec<From>, conditions: Vec<Expr>) -> Select {
    Select { from, conditions, ..Select::default() }
}

pub fn exists(item: usize, conditions: Vec<Expr>) -> Expr {
    Expr::Exists(select(vec![table(item)], conditions).into())
}

pub fn not(operand: Expr) -> Expr {
    Expr::Not(operand.into())
}

fn output(expr: Expr, is_key: bool) -> Output {
    Output { expr, value_type: Some(integer()), is_key, is_required: is_key }
}

pub fn aggregate(trend: Trend) -> Expr {
    Expr::Aggregate { select: 7, trend, summand: None, arguments: Vec::new() }
}

pub fn grouped(item: usize, key: i16, having: Vec<Expr>) -> Select {
    let outputs = vec![output(test("$1", &[(item, key)]), true)];
    Select { id: 7, shape: Shape::Groups, outputs, having, ..select(vec![table(item)], Vec::new()) }
}

fn left_join(on: Expr, afterwards: Vec<Expr>) -> Plan {
    let join = From::Join { kind: Join::Left, sides: [table(0), table(1)].into(), on: vec![on] };
    Plan::new(&select(vec![join], afterwards))
}

fn harm(plan: &Plan, node: usize) -> (Harm, &[i16]) {
    let Source::Table { harm, columns, .. } = &plan.nodes[node].source else {
        panic!("not a table")
    };
    (*harm, columns)
}

fn one_step(plan: &Plan, child: usize, end: End, null_patterns: &[u64]) -> String {
    let input = Input { name: "input", is_one_row: true, null_patterns };
    plan.step_sql(plan.nodes[child].edge().unwrap(), end, &input, &[A])
        .replace(['(', ')'], "")
        .replace("croft_", "")
}

#[test]
fn each_negation_flips_the_harm_down_a_chain() {
    let inner = not(exists(2, vec![equal((2, A), (1, B)), test("$1 > 0", &[(2, C)])]));
    let plan = Plan::new(&select(
        vec![table(0)],
        vec![not(exists(1, vec![equal((1, A), (0, B)), inner]))],
    ));
    assert_eq!(harm(&plan, 0), (Harm::ADDITION, &[B][..]));
    assert_eq!(harm(&plan, 1), (REMOVAL, &[A, B][..]));
    assert_eq!(harm(&plan, 2), (Harm::ADDITION, &[A, C][..]));
    assert_eq!(plan.path(2), [2, 1, 0]);
    assert_eq!(plan.filter_sql(2), "((croft_row.c) > 0)");
    assert_eq!(plan.why_whole(2), None);
    let searched: Vec<usize> = plan.lookups(2).iter().map(|lookup| lookup.node).collect();
    assert_eq!(searched, [1, 0, 1, 2]);
}

#[test]
fn a_cycle_of_joins_is_cut_at_its_weakest_edge() {
    let less = compare("$1 < $2", Comparison::Less, [(0, C), (2, C)]);
    let conditions = vec![less, equal((0, A), (1, A)), equal((1, B), (2, B))];
    let plan = Plan::new(&select(vec![table(0), table(1), table(2)], conditions));
    assert_eq!(plan.path(2), [2, 1, 0]);
    assert!(plan.nodes.iter().all(|node| node.is_pivot));
    assert!(plan.steps(2).iter().all(|(edge, _)| edge.grip() == Grip::Keys(1)));
}

#[test]
fn an_aggregate_harms_only_in_the_direction_that_it_is_compared_in() {
    for (trend, is_larger, expected) in [
        (Trend::Count, true, Harm::ADDITION),
        (Trend::Count, false, REMOVAL),
        (Trend::Max, true, Harm::ADDITION),
        // The first row turns a NULL, which passes, into a value that may not.
        (Trend::Max, false, Harm::ANY),
        (Trend::Min, false, Harm::ADDITION),
        (Trend::Any, true, Harm::ANY),
    ] {
        let rows = select(vec![table(1)], vec![equal((1, A), (0, A))]);
        let outputs = vec![output(aggregate(trend), false)];
        let value = Select { id: 7, shape: Shape::OneRow, may_lack_rows: true, outputs, ..rows };
        let mut sides = [test("$1", &[(0, B)]), Expr::Value(value.into())];
        sides.rotate_left(usize::from(!is_larger));
        let plan = Plan::new(&select(
            vec![table(0)],
            vec![Expr::Less { sides: sides.into(), is_false_at_zero: false }],
        ));
        assert_eq!(harm(&plan, 1).0, expected, "{trend:?} {is_larger}");
        assert_eq!(plan.path(1), [1, 0]);
    }
}

#[test]
fn an_outer_join_keeps_conditions_that_are_true_of_nulls_from_its_rows() {
    let anti = left_join(equal((0, A), (1, A)), vec![test("$1 IS NULL", &[(1, A)])]);
    assert_eq!((harm(&anti, 1).0, anti.nodes[1].is_pivot), (REMOVAL, false));
    assert!(anti.nodes[1].filter.is_empty());
    let other = left_join(equal((0, A), (1, A)), vec![test("$1 IS NULL", &[(1, B)])]);
    assert_eq!(harm(&other, 1).0, Harm::ANY);
    assert_eq!(
        left_join(equal((0, A), (1, A)), vec![test("$1 > 0", &[(1, B)])]).nodes[1].filter.len(),
        1
    );
    assert!(left_join(test("$1 > 0", &[(0, B)]), Vec::new()).nodes[0].filter.is_empty());
}

#[test]
fn groups_are_found_by_their_keys_null_ones_too() {
    let limit = exists(1, vec![equal((1, A), (0, B))]);
    let plan = Plan::new(&grouped(0, B, vec![limit]));
    assert_eq!((plan.path(0), plan.path(1)), (vec![0, 2], vec![1, 2]));
    assert!(plan.projection_sql(plan.nodes[1].edge().unwrap(), End::Child).is_some());
    let step = one_step(&plan, 0, End::Child, &[0, 1]);
    let arms: Vec<&str> = step.split(" UNION ALL ").collect();
    assert!(arms[0].ends_with("row.b::int = from.k1"), "{step}");
    assert!(arms[1].ends_with("row.b::int IS NULL AND from.k1 IS NULL"), "{step}");
}

#[test]
fn a_join_reaches_into_groups_only_by_their_keys() {
    for (shape, is_key, is_tied) in
        [(Shape::Groups, true, true), (Shape::Tangled("a LIMIT"), false, false)]
    {
        let mut inner = Select { shape, ..grouped(1, A, Vec::new()) };
        inner.outputs[0].is_key = is_key;
        let from = vec![table(0), From::Select { item: 5, select: inner }];
        let plan = Plan::new(&select(from, vec![equal((5, 1), (0, B))]));
        assert_eq!(plan.nodes[1].is_tied(), is_tied);
        assert_eq!(plan.why_whole(1).as_deref(), (!is_tied).then_some("t1 is read under a LIMIT"));
    }
}

#[test]
fn the_right_side_of_except_is_harmed_by_removal() {
    let branch = |item: usize, subtracts| {
        let outputs = vec![output(test("$1", &[(item, A)]), false)];
        Branch {
            item: item + 10,
            select: Select { outputs, ..select(vec![table(item)], Vec::new()) },
            subtracts,
        }
    };
    let outputs = vec![output(Expr::And(Vec::new()), true)];
    let branches = vec![branch(0, false), branch(1, true)];
    let plan = Plan::new(&Select { shape: Shape::Groups, outputs, branches, ..Select::default() });
    assert_eq!((harm(&plan, 0), harm(&plan, 1)), ((Harm::ADDITION, &[A][..]), (REMOVAL, &[A][..])));
    assert_eq!((plan.path(0), plan.path(1)), (vec![0, 2], vec![1, 2]));
}

#[test]
fn a_subquery_that_is_joined_to_nothing_is_untied_and_so_is_a_rule_past_the_bound() {
    let plan = Plan::new(&select(vec![table(0)], vec![exists(1, Vec::new())]));
    assert!(
        matches!(&plan.nodes[1].tie, Tie::Untied(cause) if cause.contains("no condition joins t1"))
    );
    let many = (1..2000).map(|item| exists(item, vec![equal((item, A), (0, A))])).collect();
    let plan = Plan::new(&select(vec![table(0)], many));
    assert!(plan.order.is_empty() && plan.why_whole(0).unwrap().contains("128"));
}

#[test]
fn a_dollar_in_a_literal_is_no_column() {
    assert_eq!(scalar("$1 <> '$2'", &[(0, A)], true).term.sql(|_| "x".to_owned()), "(x) <> '$2'");
}

#[test]
fn a_deposit_is_harmless_unless_a_new_group_could_fail_by_it() {
    for is_false_at_zero in [true, false] {
        let summand = Some(scalar("$1", &[(0, C)], true).term);
        let sum = Expr::Aggregate { select: 7, trend: Trend::Any, summand, arguments: Vec::new() };
        let overdrawn = Expr::Less { sides: [sum, test("0", &[])].into(), is_false_at_zero };
        let plan = Plan::new(&grouped(0, A, vec![overdrawn]));
        let [addition, removal] = [true, false].map(|adds| plan.harmful_sql(0, adds));
        assert_eq!(addition.contains("(croft_row.c) >= 0"), is_false_at_zero, "{addition}");
        assert_eq!(removal.contains("(croft_row.c) <= 0"), is_false_at_zero, "{removal}");
    }
}

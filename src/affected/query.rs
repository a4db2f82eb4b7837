//! What the planner is told of a query. `pg::search` makes it from the server's trees.

use super::term::{Column, Term};

#[derive(Clone, Debug, Default)]
pub struct Select {
    /// Tells it from the queries around it, for the sake of aggregates.
    pub id: usize,
    pub from: Vec<From>,
    /// For a set operation, in place of `from`.
    pub branches: Vec<Branch>,
    /// The operands of WHERE's AND.
    pub conditions: Vec<Expr>,
    /// Where WHERE is true, each of these is true with some row of one of its subqueries.
    pub implied: Vec<Expr>,
    pub having: Vec<Expr>,
    pub outputs: Vec<Output>,
    /// What else it evaluates, such as a LIMIT or a function's arguments.
    pub others: Vec<Expr>,
    pub shape: Shape,
    /// It has a result even without rows, as under ROLLUP or with no GROUP BY.
    pub may_lack_rows: bool,
    /// The server plans it apart from the query around it.
    pub is_fenced: bool,
}

/// How a query's rows come from those of its FROM and WHERE.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Shape {
    /// Each by itself.
    #[default]
    Rows,
    /// GROUP BY, DISTINCT, or a set operation.
    Groups,
    /// An aggregate with no GROUP BY.
    OneRow,
    /// A row can change or displace others, because of the named clause.
    Tangled(&'static str),
}

#[derive(Clone, Debug)]
pub struct Branch {
    pub item: usize,
    pub select: Select,
    /// It is on the right of an odd number of EXCEPTs.
    pub subtracts: bool,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub expr: Expr,
    /// `None` if its values cannot be grouped.
    pub value_type: Option<KeyType>,
    /// Rows that differ in it have no effect on one another.
    pub is_key: bool,
    /// It decides which rows there are, or their order, whether or not anything reads it.
    pub is_required: bool,
}

#[derive(Clone, Debug)]
pub enum From {
    Table { item: usize, table: Table },
    Select { item: usize, select: Select },
    Join { kind: Join, sides: Box<[From; 2]>, on: Vec<Expr> },
}

/// A RIGHT JOIN is a `Left` with its sides swapped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Join {
    Inner,
    Left,
    Full,
}

/// One mention of a table.
#[derive(Clone, Debug, Default)]
pub struct Table {
    /// Its place among the query's mentions.
    pub mention: usize,
    pub relation: u32,
    /// As a user would say it.
    pub name: String,
    pub sql: String,
    /// Quoted, by number from 1. `None` where one was dropped.
    pub column_names: Vec<Option<String>>,
    /// Its rows are those that the check judges, as opposed to those of a subquery.
    pub is_own: bool,
    /// It is in a copy of a subquery which looks for the NULLs that make `NOT IN` unknown.
    pub seeks_nulls: bool,
    /// If its query has no other table, and reads this one only in ways that totals can stand for.
    pub aggregation: Option<Aggregation>,
}

/// Its SQL is over a row called `ALIAS`.
#[derive(Clone, Debug)]
pub struct Aggregation {
    /// What the query groups by, or else compares with an outer row.
    pub keys: Vec<GroupKey>,
    pub filter: Vec<String>,
    pub measures: Vec<Measure>,
    /// Its HAVING clause, if that reads only aggregates. A column's number is a measure's index.
    pub having: Option<Term>,
}

#[derive(Clone, Debug)]
pub struct GroupKey {
    pub sql: String,
    pub value_type: KeyType,
    /// Its own type, which may be a domain, and its collation as a clause.
    pub type_sql: String,
    pub collate: String,
}

/// One call of an aggregate.
#[derive(Clone, Debug)]
pub struct Measure {
    pub function: Function,
    pub argument: Option<String>,
    pub filter: Option<String>,
    pub type_sql: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Avg,
    BoolAnd,
    BoolOr,
    Min,
    Max,
}

#[derive(Clone, Debug)]
pub enum Expr {
    /// It holds no subquery and no aggregate.
    Scalar(Box<Scalar>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    IsTrue(Box<Expr>),
    /// `<` or `<=`.
    Less {
        sides: Box<[Expr; 2]>,
        /// One side is a constant, and it would be false if the other were 0.
        is_false_at_zero: bool,
    },
    /// `coalesce(value, 0)`
    OrZero(Box<Expr>),
    /// Tests and their results. The ELSE has no test.
    Case(Vec<(Option<Expr>, Expr)>),
    Exists(Box<Select>),
    /// A scalar subquery.
    Value(Box<Select>),
    Aggregate {
        select: usize,
        trend: Trend,
        /// For an exact `sum`: what a row adds to it.
        summand: Option<Term>,
        arguments: Vec<Expr>,
    },
    /// `unnest(array)`, with the array's type as SQL.
    Element {
        array: Term,
        array_type: String,
    },
    Other {
        columns: Vec<Column>,
        inner: Vec<Expr>,
    },
}

/// What one more row can do to an aggregate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    Count,
    Max,
    Min,
    Any,
}

#[derive(Clone, Debug)]
pub struct Scalar {
    pub term: Term,
    pub is_immutable: bool,
    /// Some values could make it raise.
    pub may_fail: bool,
    /// The comparison that it is. For an OR of comparisons, each of them.
    pub tests: Vec<Test>,
    /// It is `column IS NULL`.
    pub is_null_test: bool,
}

#[derive(Clone, Debug)]
pub struct Test {
    pub comparison: Comparison,
    pub sides: [Side; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub enum Comparison {
    Equal(Equality),
    /// The first side is the smaller.
    Less,
    Other,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Equality {
    pub operator: u32,
    /// As `OPERATOR(schema.=)`.
    pub sql: String,
    pub collation: u32,
    /// For each side, a function that hashes equal values alike.
    pub hashes: [Option<u32>; 2],
    /// It is `IS NOT DISTINCT FROM`.
    pub matches_nulls: bool,
}

#[derive(Clone, Debug)]
pub struct Side {
    pub term: Term,
    /// It is a column, apart from casts that change no byte.
    pub is_column: bool,
    /// It is a column, and the test gives one answer for all values that GROUP BY takes as equal.
    pub is_natural: bool,
    pub value_type: Option<KeyType>,
    /// The kind of index in which this side can be looked up, given the other.
    pub method: Option<Method>,
    /// A consequence of the test, over this side as `$1` and the other as `$2`, without which the
    /// server would not use that index.
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    Equal,
    Ordered,
    Gist,
    Gin,
}

/// A type as GROUP BY compares it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyType {
    pub id: u32,
    pub sql: String,
    pub equality: Equality,
    /// Equal values are the same in every way, unlike 1.0 and 1.00.
    pub is_exact: bool,
    /// In bytes, for an integer.
    pub width: Option<u8>,
}

impl KeyType {
    /// Whether `other`'s values can be kept, compared and hashed as ours.
    pub fn holds(&self, other: &Self) -> bool {
        self == other || self.width.zip(other.width).is_some_and(|(ours, theirs)| ours >= theirs)
    }
}

impl Side {
    /// The `hint` of an array in which the other side is sought.
    pub fn membership_hint(array_type: &str) -> String {
        format!("$1 OPERATOR(pg_catalog.@>) ARRAY[$2]::{array_type}")
    }
}

impl Scalar {
    pub fn test(&self) -> Option<&Test> {
        self.tests.first().filter(|_| self.tests.len() == 1)
    }

    pub fn equality(&self) -> Option<(&Equality, &[Side; 2])> {
        match self.test()? {
            Test { comparison: Comparison::Equal(equality), sides } => Some((equality, sides)),
            _ => None,
        }
    }
}

impl Expr {
    pub fn as_scalar(&self) -> Option<&Scalar> {
        match self {
            Self::Scalar(scalar) => Some(scalar),
            _ => None,
        }
    }
}

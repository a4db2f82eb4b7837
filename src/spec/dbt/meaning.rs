//! What a test asks, and the checks that ask the same under its `error_if` or `warn_if`.

use crate::rule::Request;

pub struct Meaning {
    /// The checks that hold when dbt finds no failure.
    pub checks: Vec<Request>,
    pub failures: Failures,
}

/// How dbt counts a test's failures, which may be rows, values or groups.
pub enum Failures {
    /// An aggregate over the rows that the test's filter keeps.
    Aggregate(String),
    /// An expression whose subqueries have that filter in them.
    Query(String),
}

impl Failures {
    pub fn rows_where(condition: &str) -> Self {
        Self::Aggregate(format!("count(*) FILTER (WHERE {condition})"))
    }

    pub fn rows_of(query: &str) -> Self {
        Self::Query(format!("(SELECT count(*) FROM ({query}) failing)"))
    }
}

impl Meaning {
    pub fn new(rule: impl Into<String>, failures: Failures) -> Self {
        Self { checks: vec![Request::new(rule)], failures }
    }

    pub fn of_each_row(condition: String) -> Self {
        let failures = Failures::rows_where(&format!("NOT ({condition})"));
        Self::new(condition, failures)
    }

    pub fn of_whole_table(condition: &str) -> Self {
        let failures = Failures::Aggregate(format!("(({condition}) IS FALSE)::int"));
        Self::new(format!("whole_table({condition})"), failures)
    }

    /// Each row of `query` is a failure.
    pub fn none_of(query: &str) -> Self {
        Self::new(format!("assertion(NOT EXISTS ({query}))"), Failures::rows_of(query))
    }

    pub fn counted(self, failures: Failures) -> Self {
        Self { failures, ..self }
    }

    /// A tolerance would not state a threshold, since it counts each batch's failures afresh.
    pub fn requests(&self, threshold: &Threshold, filter: Option<&str>) -> Vec<Request> {
        let mut requests = match &self.failures {
            _ if threshold.allowed() == Some(0) => self.checks.clone(),
            Failures::Aggregate(count) => {
                vec![Request::new(format!("whole_table({})", threshold.is_kept_by(count)))]
            }
            Failures::Query(count) => {
                vec![Request::new(format!("assertion({})", threshold.is_kept_by(count)))]
            }
        };
        for request in requests.iter_mut().filter(|each| !each.rule.starts_with("assertion(")) {
            request.filter = all_of(filter.into_iter().chain(request.filter.as_deref()));
        }
        requests
    }
}

pub fn all_of<'a>(conditions: impl IntoIterator<Item = &'a str>) -> Option<String> {
    match conditions.into_iter().collect::<Vec<_>>()[..] {
        [] => None,
        [only] => Some(only.to_owned()),
        ref several => Some(format!("({})", several.join(") AND ("))),
    }
}

/// An `error_if` or a `warn_if`: SQL that follows the number of failures.
#[derive(PartialEq)]
pub struct Threshold {
    condition: String,
    /// dbt counts no more failures than this.
    limit: Option<u64>,
}

impl Threshold {
    pub fn new(condition: Option<&str>, limit: Option<u64>) -> Self {
        Self { condition: condition.unwrap_or("!= 0").trim().to_owned(), limit }
    }

    /// The most failures that pass, if that is all it says.
    fn allowed(&self) -> Option<u64> {
        let number = |operator| self.condition.strip_prefix(operator)?.trim().parse::<u64>().ok();
        let any = number("!=").or(number("<>")).filter(|number| *number == 0);
        let allowed = any.or(number(">")).or_else(|| number(">=")?.checked_sub(1))?;
        self.limit.is_none_or(|limit| limit > allowed).then_some(allowed)
    }

    /// Whether this is crossed whenever `other` is.
    pub fn covers(&self, other: &Self) -> bool {
        self == other || self.allowed().zip(other.allowed()).is_some_and(|(own, its)| own <= its)
    }

    fn is_kept_by(&self, count: &str) -> String {
        match (self.allowed(), self.limit) {
            (Some(allowed), _) => format!("{count} <= {allowed}"),
            (None, None) => format!("NOT ({count} {})", self.condition),
            (None, Some(limit)) => format!("NOT (least({count}, {limit}) {})", self.condition),
        }
    }
}

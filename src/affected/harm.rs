//! Which way a change must go to cause a violation, from the top of the query down to each table.

use std::ops::BitOr;

use super::query::Trend;

/// Which changes to some rows can cause a violation. An update is a removal and an addition.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Harm {
    pub addition: bool,
    pub removal: bool,
}

impl Harm {
    pub const ADDITION: Self = Self { addition: true, removal: false };
    pub const ANY: Self = Self { addition: true, removal: true };

    pub fn flipped(self) -> Self {
        Self { addition: self.removal, removal: self.addition }
    }
}

impl BitOr for Harm {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { addition: self.addition || other.addition, removal: self.removal || other.removal }
    }
}

/// Which changes to an expression's value can cause a violation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sense {
    /// For a condition: becoming true is an addition, and ceasing to be is a removal.
    truth: Harm,
    falsehood: Harm,
    /// For any value: rising is an addition, and falling a removal.
    size: Harm,
    /// For any value: ceasing to be NULL is an addition.
    presence: Harm,
    /// In place of all those, for a `sum` whose NULL is as good as 0: rising is an addition.
    pub sum: Option<Harm>,
}

impl Sense {
    pub const ANY: Self = Self {
        truth: Harm::ANY,
        falsehood: Harm::ANY,
        size: Harm::ANY,
        presence: Harm::ANY,
        sum: None,
    };

    /// For a condition that lets these rows through.
    pub fn of_condition(rows: Harm) -> Self {
        Self { truth: rows, ..Self::default() }
    }

    fn size(self) -> Harm {
        self.size | self.truth | self.falsehood.flipped()
    }

    fn presence(self) -> Harm {
        self.presence | self.truth | self.falsehood
    }

    /// For an operand of AND or OR.
    pub fn logical(self) -> Self {
        let is_value = self.size | self.presence != Harm::default();
        if is_value { Self::ANY } else { self }
    }

    pub fn negated(self) -> Self {
        let Self { truth, falsehood, .. } = self.logical();
        Self { truth: falsehood, falsehood: truth, ..Self::default() }
    }

    /// For the rows of an EXISTS, or the truth of what IS TRUE tests. Neither is ever NULL.
    pub fn two_valued(self) -> Harm {
        self.size()
    }

    /// For the two sides of `<`.
    pub fn compared(self, is_false_at_zero: bool) -> [Self; 2] {
        let is_zero_safe = is_false_at_zero && self.is_only_becoming_true();
        let side = |size| Self {
            size,
            presence: self.presence(),
            sum: is_zero_safe.then_some(size),
            ..Self::default()
        };
        [side(self.size().flipped()), side(self.size())]
    }

    pub fn is_only_becoming_true(self) -> bool {
        self.truth == Harm::ADDITION
            && self.falsehood | self.size | self.presence == Harm::default()
    }

    /// For the first argument of `coalesce(value, 0)`.
    pub fn or_zero(self) -> Self {
        Self { sum: Some(self.size()), ..Self::ANY }
    }

    /// For the rows of a scalar subquery, where a second one is an error.
    pub fn of_only_row(self) -> Harm {
        Harm::ADDITION | self.presence()
    }

    /// For the rows under an aggregate.
    pub fn aggregated(self, trend: Trend) -> Harm {
        match trend {
            Trend::Count => self.size(),
            Trend::Max => self.size() | self.presence(),
            Trend::Min => self.size().flipped() | self.presence(),
            Trend::Any => Harm::ANY,
        }
    }
}

impl BitOr for Sense {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            truth: self.truth | other.truth,
            falsehood: self.falsehood | other.falsehood,
            size: self.size | other.size,
            presence: self.presence | other.presence,
            sum: None,
        }
    }
}

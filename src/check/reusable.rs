//! Compiled state that is kept between statements.

use std::cell::Cell;

/// Taken out while in use. So a rule that re-enters gets a copy of its own, and one that raises
/// does not leave half-changed state for the next statement.
pub struct Reusable<T>(Cell<Option<T>>);

impl<T> Default for Reusable<T> {
    fn default() -> Self {
        Self(Cell::new(None))
    }
}

impl<T> Reusable<T> {
    pub fn take(&self) -> Option<T> {
        self.0.take()
    }

    pub fn keep(&self, value: T) {
        self.0.set(Some(value));
    }

    pub fn with<R>(&self, make: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.take().unwrap_or_else(make);
        let result = work(&mut value);
        self.keep(value);
        result
    }
}

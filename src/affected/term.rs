//! SQL with holes for columns, so that one expression can be put over a table or over stored rows.

use crate::rule;

/// Nested subqueries can double an expression at each level.
const LONGEST: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Column {
    /// An item of a FROM clause. In a plan, a node.
    pub owner: usize,
    /// As in `pg_attribute`: 0 is the whole row.
    pub number: i16,
    /// The condition that it stands in cannot be true while it is NULL.
    pub is_strict: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    /// The text around the columns.
    pieces: Vec<String>,
    pub columns: Vec<Column>,
}

impl Term {
    /// `sql` has `$1` for the first of `columns`, and so on.
    pub fn new(sql: &str, columns: &[Column]) -> Self {
        let (mut term, mut copied) = (Self { pieces: Vec::new(), columns: Vec::new() }, 0);
        for (bytes, number) in rule::parameters(sql) {
            term.pieces.push(sql[copied..bytes.start].to_owned());
            term.columns.push(columns[number - 1]);
            copied = bytes.end;
        }
        term.pieces.push(sql[copied..].to_owned());
        term
    }

    pub fn of(column: Column) -> Self {
        Self { pieces: vec![String::new(); 2], columns: vec![column] }
    }

    /// `sql` with these terms for `$1`, `$2` and so on.
    pub fn format(sql: &str, arguments: &[&Self]) -> Self {
        let place = |owner| Column { owner, number: 0, is_strict: false };
        let places: Vec<Column> = (0..arguments.len()).map(place).collect();
        let format = Self::new(sql, &places);
        format.filled(format.columns.iter().map(|place| arguments[place.owner].clone()).collect())
    }

    /// The column, if the term is nothing more.
    pub fn as_column(&self) -> Option<Column> {
        self.pieces.iter().all(String::is_empty).then(|| self.columns.first().copied())?
    }

    /// `None` if `replace` gives up on a column, or the result is too long to be of use.
    pub fn substitute(&self, replace: impl FnMut(Column) -> Option<Self>) -> Option<Self> {
        let term = self.filled(self.columns.iter().copied().map(replace).collect::<Option<_>>()?);
        let length = |term: &Self| term.pieces.iter().map(|piece| piece.len() + 1).sum::<usize>();
        (length(&term) <= LONGEST.max(2 * length(self))).then_some(term)
    }

    fn filled(&self, fillings: Vec<Self>) -> Self {
        let mut term = Self { pieces: vec![self.pieces[0].clone()], columns: Vec::new() };
        for (filling, after) in fillings.into_iter().zip(&self.pieces[1..]) {
            let (open, close) = if filling.as_column().is_some() { ("", "") } else { ("(", ")") };
            let mut pieces = filling.pieces.into_iter();
            term.append(open);
            term.append(&pieces.next().unwrap_or_default());
            term.pieces.extend(pieces);
            term.columns.extend(filling.columns);
            term.append(close);
            term.append(after);
        }
        term
    }

    fn append(&mut self, text: &str) {
        self.pieces.last_mut().expect("a term has a piece").push_str(text);
    }

    /// The owners of its columns, each once and in order.
    pub fn owners(&self) -> Vec<usize> {
        let mut owners: Vec<usize> = self.columns.iter().map(|column| column.owner).collect();
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    pub fn is_over(&self, owner: usize) -> bool {
        !self.columns.is_empty() && self.columns.iter().all(|column| column.owner == owner)
    }

    pub fn sql(&self, name: impl Fn(Column) -> String) -> String {
        let rest = self.columns.iter().zip(&self.pieces[1..]);
        rest.fold(self.pieces[0].clone(), |sql, (column, after)| {
            format!("{sql}({}){after}", name(*column))
        })
    }
}

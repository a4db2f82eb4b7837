//! Random rules of each form, with what each means in plain SQL.

use croft_tests::*;

use super::conditions::{Author, COLUMNS, Item};

#[derive(Clone, Copy)]
pub enum Form {
    Assertion,
    Row,
    Group,
    Acyclic,
}

pub struct Rule {
    /// The call that adds it, under the name `r`.
    pub add: String,
    /// A condition that is not false while it holds.
    pub meaning: String,
    pub is_deferred: bool,
}

/// A rule's text, and its meaning if it has no `IN`.
struct Draft {
    text: String,
    meaning: String,
    options: String,
}

pub fn random(rng: &mut Rng, form: Form, ids_are_unique: bool) -> Rule {
    let (budget, is_deferred, seed) = (rng.u8(1..=4), rng.u8(..5) > 0, rng.u64(..));
    let draft = |spells_out_in| {
        let rng = Rng::with_seed(seed);
        Author { rng, spells_out_in, ids_are_unique, budget, aliases: 0, ctes: Vec::new() }
            .draft(form)
    };
    let Draft { text, meaning, options } = draft(false);
    let options = format!("name => 'r', deferred => {is_deferred}{options}");
    match form {
        Form::Assertion => {
            let add = format!(
                "SELECT croft.add_assertion(condition => $${text}$$, tbl => 't', {options})"
            );
            Rule { add, meaning, is_deferred }
        }
        _ => {
            Rule { add: add_check("t", &text, &options), meaning: draft(true).meaning, is_deferred }
        }
    }
}

impl Author {
    fn draft(&mut self, form: Form) -> Draft {
        match form {
            Form::Assertion => {
                let text = match self.rng.u8(..12) {
                    10 | 11 => {
                        self.budget -= 1;
                        format!("NOT EXISTS ({})", self.set_operation(&[], &COLUMNS[..1], 0))
                    }
                    0..=4 => format!("NOT EXISTS (SELECT {})", self.body(&[], 0).0),
                    5..=7 => {
                        let width = self.rng.usize(1..=2);
                        format!("NOT EXISTS ({})", self.query(&[], &COLUMNS[..width], 0))
                    }
                    _ => self.with_subquery(&[]),
                };
                Draft { meaning: text.clone(), text, options: String::new() }
            }
            Form::Row => {
                self.budget -= 1;
                let text = self.with_subquery(&[Item::table("t")]);
                let meaning = format!("NOT EXISTS (SELECT FROM t WHERE NOT ({text}))");
                Draft { text, meaning, options: ", guard => true".to_owned() }
            }
            Form::Group => self.group_rule(),
            Form::Acyclic => self.acyclic(),
        }
    }

    /// The option, and the rows that it leaves.
    fn some_rows(&mut self) -> (String, String) {
        let filter =
            self.pick(&["", "", "", "t.v > 1", "t.n IS NOT NULL", "t.k <> 2 OR t.s = 'a'"]);
        match filter {
            "" => (String::new(), "t".to_owned()),
            _ => (format!(", filter => {}", lit(filter)), format!("t WHERE {filter}")),
        }
    }

    fn group_rule(&mut self) -> Draft {
        if self.chance(30) {
            self.budget = 0;
        }
        let (mut options, rows) = self.some_rows();
        let mut keys = Item::derived("t", &COLUMNS).values;
        self.rng.shuffle(&mut keys);
        keys.truncate(self.pick(&[0, 1, 1, 1, 2]));
        let condition = self.having(&[], &[Item::table("t")], &keys);
        if condition.contains("SELECT") {
            options += ", guard => true";
        }
        let keys = keys.into_iter().map(|(_, key)| key).collect::<Vec<_>>().join(", ");
        let text = match &*keys {
            "" => format!("whole_table({condition})"),
            _ => format!("per_group({keys}, {condition})"),
        };
        let keys = if keys.is_empty() { "()" } else { &keys };
        let meaning =
            format!("NOT EXISTS (SELECT FROM {rows} GROUP BY {keys} HAVING NOT ({condition}))");
        Draft { text, meaning, options }
    }

    fn acyclic(&mut self) -> Draft {
        let (options, rows) = self.some_rows();
        let pairs = [["id", "k"], ["id", "v"], ["k", "v"], ["n", "k"], ["v", "n"], ["k + 1", "id"]];
        let [id, parent] = self.pick(&pairs);
        let meaning = format!(
            "NOT EXISTS (WITH RECURSIVE edge AS (SELECT {id} AS id, {parent} AS parent FROM {rows}),
                 path AS (TABLE edge UNION SELECT path.id, edge.parent FROM path JOIN edge ON edge.id = path.parent)
             SELECT FROM path WHERE id = parent)"
        );
        Draft { text: format!("acyclic({id}, {parent})"), meaning, options }
    }
}

//! What it takes to turn a table's checks into the wanted ones. It needs no server.

use crate::catalog::definition::Definition;
use crate::rule::Options;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Added,
    Kept,
    Changed,
    Dropped,
}

pub struct Step {
    pub action: Action,
    /// The check as it will be. An added one may have no name yet, and has no position.
    pub definition: Definition,
    /// What was known of the table's rows still holds, so they need no new look.
    pub is_proven: bool,
}

pub struct Diff {
    /// One for each wanted check, in their order.
    pub steps: Vec<Step>,
    pub dropped: Vec<Definition>,
}

impl Diff {
    /// Without `prune`, a check that is not wanted stays, unless a new key takes its place.
    pub fn new(wanted: Vec<Definition>, earlier: &[Definition], prune: bool) -> Self {
        let matches = pair_up(&wanted, earlier);
        let new_key = wanted.iter().any(|definition| definition.key);
        let unmatched =
            earlier.iter().enumerate().filter(|(index, _)| !matches.contains(&Some(*index)));
        let dropped = unmatched
            .map(|(_, old)| old)
            .filter(|old| prune || (new_key && old.key))
            .cloned()
            .collect();
        let step = |(definition, found): (Definition, Option<usize>)| match found {
            Some(index) => edit(definition, &earlier[index], prune),
            None => Step { action: Action::Added, definition, is_proven: false },
        };
        Self { steps: wanted.into_iter().zip(matches).map(step).collect(), dropped }
    }
}

fn edit(mut new: Definition, old: &Definition, prune: bool) -> Step {
    if new.key && !prune {
        // A key has no way to give a message, so it does not take one away.
        new.options.message = new.options.message.or(old.options.message.clone());
    }
    if is_satisfied_by(&new, old, prune) {
        return Step { action: Action::Kept, definition: old.clone(), is_proven: true };
    }
    (new.name, new.position, new.index) = (old.name.clone(), old.position, old.index.clone());
    new.has_default_name = old.has_default_name;
    new.key |=
        old.key && !prune && new.bound.same_rule_as(&old.bound) && new.options.on_failure.blocks();
    let is_proven = old.validated
        && !old.disabled
        && old.incomplete.is_none()
        && new.bound.same_rule_as(&old.bound)
        && new.options.asks_no_more_than(&old.options);
    let definition = if is_proven { new.as_validated() } else { new };
    Step { action: Action::Changed, definition, is_proven }
}

pub fn is_same_check(one: &Definition, other: &Definition) -> bool {
    let lasting = |check: &Definition| Options { allow_existing: false, ..check.options.clone() };
    one.bound.same_rule_as(&other.bound) && lasting(one) == lasting(other)
}

/// Without `prune`, a plain request leaves a key's check in its key. A validated check needs no
/// allowance, so applying an old spec again does not bring one back.
fn is_satisfied_by(wanted: &Definition, old: &Definition, prune: bool) -> bool {
    is_same_check(wanted, old)
        && (old.validated || old.disabled || !wanted.validated)
        && (old.validated || old.options.allow_existing == wanted.options.allow_existing)
        && (old.key == wanted.key || (old.key && !prune))
}

/// For each wanted check, the earlier one that it stands for: by name, or else by its rule, the
/// closest matches first.
fn pair_up(wanted: &[Definition], earlier: &[Definition]) -> Vec<Option<usize>> {
    let tests: [fn(&Definition, &Definition) -> bool; 4] = [
        |new, old| new.name == old.name,
        |new, old| new.name.is_empty() && is_same_check(new, old) && new.key == old.key,
        |new, old| new.name.is_empty() && is_same_check(new, old),
        |new, old| new.name.is_empty() && new.bound.same_rule_as(&old.bound),
    ];
    let (mut matches, mut taken) = (vec![None; wanted.len()], vec![false; earlier.len()]);
    for test in tests {
        for (new, found) in wanted.iter().zip(&mut matches).filter(|(_, found)| found.is_none()) {
            *found = (0..earlier.len()).find(|index| !taken[*index] && test(new, &earlier[*index]));
            found.iter().for_each(|index| taken[*index] = true);
        }
    }
    matches
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::definition::Bound;
    use crate::rule::{EXPRESSION, OnFailure, Options, Request, Rule};

    fn check(name: &str, sql: &str) -> Definition {
        let rule = Rule::new(EXPRESSION, vec![sql.to_owned()]);
        let bound = Bound {
            rule,
            filter: None,
            search_path: Vec::new(),
            operator_path: Vec::new(),
            calls: Vec::new(),
            operators: Vec::new(),
            events: None,
        };
        let request = Request { name: Some(name.to_owned()), ..Request::new(sql) };
        Definition::new(&request, Options::default(), bound, Default::default())
    }

    fn outcome(wanted: &[Definition], earlier: &[Definition], prune: bool) -> Vec<String> {
        let Diff { steps, dropped } = Diff::new(wanted.to_vec(), earlier, prune);
        let steps = steps.iter().map(|step| format!("{:?} {}", step.action, step.definition.name));
        steps.chain(dropped.iter().map(|old| format!("Dropped {}", old.name))).collect()
    }

    #[test]
    fn a_name_identifies_a_check_and_without_one_its_rule_does() {
        let earlier = [check("x", "a > 0"), check("y", "b > 0"), check("z", "c > 0")];
        let wanted = [check("", "b > 0"), check("x", "a > 1"), check("w", "c > 0")];
        assert_eq!(
            outcome(&wanted, &earlier, true),
            ["Kept y", "Changed x", "Added w", "Dropped z"]
        );
        assert_eq!(outcome(&wanted, &earlier, false), ["Kept y", "Changed x", "Added w"]);
    }

    #[test]
    fn of_two_checks_with_one_rule_the_one_with_the_same_options_is_kept() {
        let options = Options { on_failure: OnFailure::Warn, ..Options::default() };
        let earlier = [Definition { options, ..check("soft", "a > 0") }, check("hard", "a > 0")];
        assert_eq!(outcome(&[check("", "a > 0")], &earlier, true), ["Kept hard", "Dropped soft"]);
    }

    #[test]
    fn asking_for_validation_is_a_change_and_not_asking_is_none() {
        let (valid, unproven) =
            ([check("x", "a > 0")], [Definition { validated: false, ..check("x", "a > 0") }]);
        assert_eq!(outcome(&valid, &unproven, true), ["Changed x"]);
        assert_eq!(outcome(&unproven, &valid, true), ["Kept x"]);
    }

    #[test]
    fn a_new_key_replaces_the_old_even_without_prune() {
        let key = |name, sql| Definition { key: true, ..check(name, sql) };
        let earlier = [key("old", "a > 0"), check("other", "c > 0")];
        assert_eq!(outcome(&[key("new", "b > 0")], &earlier, false), ["Added new", "Dropped old"]);
    }
}

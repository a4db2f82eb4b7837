//! Every line, with its limit.

mod assertions;
mod changes;
mod contention;
mod corpus;
mod growth;
mod keys;
mod large_tables;
mod ledger;
mod loads;
mod many_checks;
mod memory;
mod quarantine;
mod row_rules;
mod schema;
mod tenants;
mod totals;

use crate::line::Group;
use crate::options::Scale;

pub fn all(scale: Scale) -> Vec<Group> {
    let topics: &[fn(Scale) -> Vec<Group>] = &[
        row_rules::groups,
        keys::groups,
        changes::groups,
        loads::groups,
        ledger::groups,
        assertions::groups,
        corpus::groups,
        totals::groups,
        schema::groups,
        large_tables::groups,
        growth::groups,
        tenants::groups,
        many_checks::groups,
        contention::groups,
        quarantine::groups,
        memory::groups,
    ];
    topics.iter().flat_map(|groups| groups(scale)).collect()
}

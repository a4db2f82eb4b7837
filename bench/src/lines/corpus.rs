//! One-row writes under each rule of the tests' corpus, on large tables against small ones.

use croft_tests::corpus::{self, Domain, Rule};

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::side::{Expect, Side, Step, Work};
use crate::table::thousands;

const KEYS: u64 = 90;

pub fn groups(scale: Scale) -> Vec<Group> {
    let [large, small] = [1_000_000, 10_000].map(|rows| scale.of(rows).max(1000) / 100 * 100);
    let line = |domain: &Domain, rule: &Rule| {
        let work = format!("one-row writes under `{}`, on {} rows", rule.name, thousands(large));
        let peer = side(domain, rule, small).labelled(&format!("on {} rows", thousands(small)));
        let name = format!("corpus-{}", rule.name);
        Group::new(5, [Line::time(&name, &work, &side(domain, rule, large), &peer).at_most(1.5)])
    };
    let mut groups = Vec::new();
    for domain in corpus::domains() {
        let rules = domain.rules.iter().filter(|rule| !rule.reads_whole_table());
        groups.extend(rules.map(|rule| line(&domain, rule)));
    }
    groups
}

/// Each write is judged and rolled back, so that every round does the same.
fn side(domain: &Domain, rule: &Rule, size: u64) -> Side {
    let writes = |expect| rule.writes.iter().filter(move |write| write.expect == expect);
    let keys = (0..KEYS).map(|index| 100 + (size / 100 - 2) * index / KEYS * 100);
    let mut script = String::new();
    for key in keys {
        for write in writes(corpus::Expect::Pass) {
            script += &format!("BEGIN; {}; SELECT croft.check_now(); ROLLBACK;", write.sql(key));
        }
    }
    let mut side = Side { extension: true, work: Work::quiet(script), ..Side::default() };
    for table in domain.tables_of(rule) {
        side =
            side.then(table.create().replacen("TABLE", "UNLOGGED TABLE", 1)).then(table.fill(size));
    }
    let follow_advice = format!(
        "DO $$DECLARE step text; BEGIN
             FOREACH step IN ARRAY ARRAY({}) LOOP EXECUTE step; END LOOP;
         END$$",
        rule.advice_sql()
    );
    let add = rule.add_sql();
    // The rule is validated only once it has its indexes.
    side.then(format!("{}, not_valid => true)", &add[..add.len() - 1]))
        .then(follow_advice)
        .then("ANALYZE")
        .then(add)
        .proved_by(
            writes(corpus::Expect::Fail)
                .map(|write| Step::new(write.sql(100), Expect::Error("23514"))),
        )
}

//! Where two rows of one table can swap places in a rule, a new row is looked up once.

use super::*;
use crate::corpus::work;

/// Each over `a` and `b`, with whether they can swap places.
const PAIRS: [(&str, bool); 8] = [
    ("a.k = b.k AND a.id <> b.id AND a.lo < b.hi AND b.lo < a.hi", true),
    ("b.k = a.k AND a.id <> b.id AND a.lo < b.hi AND a.hi > b.lo", true),
    ("a.k = b.k AND a.id <> b.id AND int4range(a.lo, a.hi) && int4range(b.lo, b.hi)", true),
    ("a.k = b.k AND a.id <> b.id AND a.lo > 0 AND b.lo > 0", true),
    ("a.k = b.k AND a.id <> b.id AND a.lo < b.hi", false),
    ("a.k = b.k AND a.id < b.id", false),
    ("a.k = b.k AND a.id <> b.id AND a.lo > 4", false),
    ("a.k = b.k AND a.id <> b.id AND int4range(a.lo, a.hi) @> int4range(b.lo, b.hi)", false),
];

#[test]
fn a_new_row_is_judged_in_both_places_and_looked_up_once_if_they_are_alike() {
    let db = Db::new(
        "CREATE TABLE a (id int PRIMARY KEY, k int, lo int, hi int); CREATE INDEX ON a (k);
         INSERT INTO a SELECT g, g, 5, 7 FROM generate_series(1, 500) g; ANALYZE a",
    );
    for (pair, is_symmetric) in PAIRS {
        let violations = format!("a a, a b WHERE {pair}");
        let rule = format!("NOT EXISTS (SELECT FROM a b WHERE {pair})");
        for rule in [&rule, &format!("assertion(NOT EXISTS (SELECT FROM {violations}))")] {
            let writes = ["0, 1, 1, 2", "900, 1, 6, 7", "0, 1, 8, 9", "900, 1, 0, 9"];
            let writes = writes.map(|row| format!("INSERT INTO a VALUES ({row})"));
            let breaks = writes.each_ref().map(|write| {
                db.run(&format!("BEGIN; {write}"));
                let breaks = db.count(&violations) > 0;
                db.run("ROLLBACK");
                breaks
            });
            db.add_with("a", rule, "name => 'c', guard => true");
            assert_eq!(writes.map(|write| work(&db, &write).error.is_some()), breaks, "{rule}");
            let scans = work(&db, "INSERT INTO a VALUES (0, 0, 5, 7)").scans;
            assert_eq!(scans, if is_symmetric { 1 } else { 2 }, "{rule}");
            db.run("SELECT croft.drop_check('a', 'c')");
        }
    }
}

//! Totals of a check that has `allow_existing`.

use super::*;

fn adopt(db: &Db, (on, rule, options): Rule, amount: i32) {
    db.run(&format!(
        "DROP TABLE IF EXISTS a, t CASCADE; {TABLE}; {FILL}; {};
         CREATE TABLE a (id int PRIMARY KEY, floor int); INSERT INTO a VALUES (1, 0)",
        entry(amount)
    ));
    db.add_with(on, rule, &format!("{options}, allow_existing => true"));
}

#[test]
fn totals_made_while_a_group_fails_stay_right() {
    let db = Db::new("");
    adopt(&db, ("t", "per_group(k, sum(n) = 400)", "name => 'c'"), 1);
    db.run(&entry(-1));
    db.admin().run(&format!("{REPLICA}; {}", entry(10)));
    db.run(&entry(-3));
    db.run(&entry(-2));
    db.rejects(&entry(1)).by("c");
    db.rejects(&entry(-6)).by("c");
    assert_cheap(&db, &entry(-5));
    db.run(&entry(-5));
    db.rejects(&entry(-1)).by("c");
}

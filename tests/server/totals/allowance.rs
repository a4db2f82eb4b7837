//! Totals of a check that has `allow_existing`.

use super::*;

/// A first deposit turns a bare `sum` from NULL into a value that can fail, so it is not harmless.
const COALESCED: Rule =
    ("a", "(SELECT coalesce(sum(n), 0) FROM t WHERE k = a.id) >= floor", GUARDED.2);
const ADOPTED: [Rule; 5] = [PER_GROUP, IMMEDIATE, WHOLE_TABLE, COALESCED, ASSERTION];
/// Harmless all told, though one of its rows is not.
const NET_DEPOSIT: &str = "INSERT INTO t (k, n) VALUES (1, 30), (1, -20)";
const NET_WITHDRAWAL: &str = "INSERT INTO t (k, n) VALUES (1, 20), (1, -21)";

fn adopt(db: &Db, (on, rule, options): Rule, amount: i32) {
    db.run(&format!(
        "DROP TABLE IF EXISTS a, t CASCADE; {TABLE}; {FILL}; {};
         CREATE TABLE a (id int PRIMARY KEY, floor int); INSERT INTO a VALUES (1, 0)",
        entry(amount)
    ));
    db.add_with(on, rule, &format!("{options}, allow_existing => true"));
}

#[test]
fn a_large_overdrawn_account_can_only_recover() {
    let db = Db::new("");
    for rule in ADOPTED {
        adopt(&db, rule, -500);
        for _ in 0..2 {
            db.run(NET_DEPOSIT);
            db.rejects(&entry(-1)).by("c");
            db.rejects(NET_WITHDRAWAL).by("c");
            db.run(&entry(490));
            assert_recovers(&db, "a deposit");
            db.run(NET_DEPOSIT);
            db.run(NET_WITHDRAWAL);
            assert_kept(&db);
            assert_boundary(&db, "changes that cancel");
            db.admin().run(&format!("{REPLICA}; {}", entry(-500)));
        }
    }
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

#[test]
fn a_writer_that_found_none_hears_of_those_made_since() {
    let db = Db::new("");
    for rule in ADOPTED {
        db.run(&format!(
            "DROP TABLE IF EXISTS a, t CASCADE; {TABLE};
             CREATE TABLE a (id int PRIMARY KEY, floor int); INSERT INTO a VALUES (1, 0)"
        ));
        db.add_with(rule.0, rule.1, &format!("{}, allow_existing => true", rule.2));
        db.run(FILL);
        db.run(&format!("BEGIN; {}; SELECT croft.check_now()", entry(1)));
        db.admin().run(&entry(-1));
        assert!(entries_kept(&db) > 0);
        db.run(&format!("{}; COMMIT", entry(-70)));
        assert_recovers(&db, "another writer made the totals");
    }
}

//! Dropping the extension while checks wait for commit.

use croft_tests::*;

/// An open transaction whose pending check would fail. `SET CONSTRAINTS` queues a trigger.
fn with_pending(db: &Db, first: &str) -> Conn {
    db.add("t", "per_group(a, sum(b) = 0)");
    let admin = db.admin();
    admin.run(&format!("BEGIN; {first}; INSERT INTO t VALUES (1, 1)"));
    admin
}

const TABLE: &str = "CREATE TABLE t (a int, b int); CREATE SCHEMA other";
const DEFER: &str = "SET CONSTRAINTS ALL DEFERRED";
const DROP: &str = "DROP EXTENSION croft_checks CASCADE";

#[test]
fn pending_checks_go_with_the_extension() {
    for first in ["SELECT", DEFER] {
        for drop in [
            DROP.to_owned(),
            "DROP SCHEMA croft CASCADE".to_owned(),
            format!("{DROP}; SET CONSTRAINTS ALL IMMEDIATE"),
            format!("{DROP}; CREATE EXTENSION croft_checks"),
            format!("SAVEPOINT s; {DROP}; ROLLBACK TO s; {DROP}"),
        ] {
            let db = Db::new(TABLE);
            with_pending(&db, first).run(&format!("{drop}; COMMIT"));
            assert_eq!(db.count("t"), 1, "{drop}");
        }
    }
}

#[test]
fn they_stay_pending_when_the_extension_stays() {
    let db = Db::new(TABLE);
    for drop in ["DROP SCHEMA other".to_owned(), format!("SAVEPOINT s; {DROP}; ROLLBACK TO s")] {
        for end in ["COMMIT", "SET CONSTRAINTS ALL IMMEDIATE"] {
            let admin = with_pending(&db, DEFER);
            admin
                .run(&format!("{drop}; INSERT INTO t VALUES (2, 1); INSERT INTO t VALUES (2, -1)"));
            admin.rejects(end).says("1 of 2 groups");
            admin.run("ROLLBACK");
        }
    }
}

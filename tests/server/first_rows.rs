//! A rule on a whole table excuses an empty one, so the first rows must meet it however they arrive.

use croft_tests::*;

/// Each is false for no rows and for one row of 7, true for three, and never harmed by an insert.
const RULES: [&str; 4] = [
    "min_rows(3)",
    "whole_table(count(*) >= 3)",
    "whole_table(coalesce(sum(a), 0) > 20)",
    "whole_table(count(*) FILTER (WHERE a = 7) > 2)",
];

#[test]
fn by_attach() {
    for rule in RULES {
        let db =
            Db::new("CREATE TABLE t (a int) PARTITION BY LIST (a); CREATE TABLE t7 AS SELECT 7 a");
        db.add("t", rule);
        db.run("CREATE TABLE rest (a int); ALTER TABLE t ATTACH PARTITION rest DEFAULT");
        let attach = "ALTER TABLE t ATTACH PARTITION t7 FOR VALUES IN (7)";
        db.rejects(attach);
        db.run(&format!("INSERT INTO t7 VALUES (7), (7); {attach}"));
    }
}

#[test]
fn by_copy_freeze() {
    for rule in RULES {
        let db = Db::new("");
        for (rows, passes) in [("7\n", false), ("7\n7\n7\n", true)] {
            db.run("BEGIN; CREATE TABLE t (a int)");
            db.add("t", rule);
            let copied = db.copy("COPY t FROM STDIN (FREEZE)", rows).is_ok();
            assert_eq!(db.attempt("COMMIT").is_ok() && copied, passes, "{rule}");
        }
    }
}

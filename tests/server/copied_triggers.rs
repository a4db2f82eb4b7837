//! A copied `CREATE TRIGGER` brings a definition whose `validated` speaks of another table's rows.

use croft_tests::*;

#[test]
fn validate_check_reads_the_table_whatever_the_definition_says() {
    for rule in ["a < 9", "unique(a)", "per_group(a, count(*) = 1)", "whole_table(sum(a) < 9)"] {
        let db = Db::new(
            "CREATE TABLE t (a int); CREATE TABLE u (a int); CREATE INDEX ON t (a); CREATE INDEX ON u (a);
             INSERT INTO u VALUES (9), (9)",
        );
        db.add_with("t", rule, "name => 'c'");
        for trigger in
            db.rows("SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = 't'::regclass")
        {
            db.run(&trigger.replace(" ON public.t ", " ON public.u "));
        }
        db.rejects("SELECT croft.validate_check('u', 'c')").by("c");
        db.run("TRUNCATE u; INSERT INTO u VALUES (1)");
        db.quiet("SELECT croft.validate_check('u', 'c')");
    }
}

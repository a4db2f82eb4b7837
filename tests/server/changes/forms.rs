//! What each kind of rule lets through.

use croft_tests::*;

use super::{FLOW, docs};

#[test]
fn old_and_new_are_those_of_one_row_whatever_happens_to_its_key() {
    let db = docs();
    db.run("UPDATE t SET version = 10 * id");
    assert_eq!(db.add("t", "NEW.version > OLD.version"), "check_version");
    db.quiet("INSERT INTO t (id, version) VALUES (3, -1); DELETE FROM t WHERE id = 3");
    db.rejects("UPDATE t SET id = id + 100, version = 15")
        .code("23514")
        .says("1 of 2 rows")
        .detail_has("id=2 -> 102  version=20 -> 15");
    db.quiet(
        "ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET id = 3 - id, version = version + 1",
    );
    db.rejects("UPDATE t SET id = 3 - id, version = 32 - version").says("1 of 2 rows");
}

#[test]
fn upserts_merges_and_cascades_are_paired() {
    let db = docs();
    db.run(
        "CREATE TABLE kid (parent int REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE);
            INSERT INTO kid VALUES (1), (2)",
    );
    db.add("t", FLOW);
    db.add("kid", "NEW.parent > OLD.parent");
    db.add_with("kid", "parent < 10", "events => 'delete', name => 'kept'");
    let upsert = "INSERT INTO t (id) VALUES (3), (1) ON CONFLICT (id) DO UPDATE SET status =";
    db.rejects(&format!("{upsert} 'sent'")).says("1 of 2 rows");
    db.quiet(&format!("{upsert} 'paid'"));
    let merge = "MERGE INTO t USING (VALUES (4), (3), (1)) s (k) ON id = k
                 WHEN NOT MATCHED THEN INSERT (id) VALUES (k) WHEN MATCHED AND k = 3 THEN DELETE
                 WHEN MATCHED THEN UPDATE SET status =";
    db.rejects(&format!("{merge} 'new'")).detail_has("status='paid' -> 'new'");
    db.quiet(&format!("{merge} 'sent'"));
    db.rejects("UPDATE t SET id = -id").on("public", "kid");
    db.quiet("UPDATE t SET id = id + 10");
    db.rejects("DELETE FROM t").by("kept");
}

#[test]
fn the_missing_version_is_null_and_a_bare_column_is_the_one_there_is() {
    let db = docs();
    for subquery in ["true", "(SELECT true)"] {
        let rule = format!(
            "{subquery} AND CASE WHEN OLD IS NOT DISTINCT FROM NULL THEN id = 7 AND OLD.id IS NULL
             WHEN NEW IS NOT DISTINCT FROM NULL THEN id = 7 AND OLD.id = 7
             ELSE id = NEW.id AND to_jsonb(OLD) - 'id' = to_jsonb(NEW) - 'id' END"
        );
        db.add_with("t", &rule, "events => 'insert or update or delete', name => 'c'");
        db.rejects("INSERT INTO t (id) VALUES (8)");
        db.rejects("DELETE FROM t WHERE id = 1");
        db.rejects("UPDATE t SET note = 'x'").says("2 of 2 rows").detail_has("note=NULL -> 'x'");
        db.quiet("INSERT INTO t (id) VALUES (7); UPDATE t SET id = -id; UPDATE t SET id = -id");
        db.quiet("DELETE FROM t WHERE id = 7");
    }
}

#[test]
fn update_of_minds_values_and_not_the_set_list() {
    let db = Db::new(
        "CREATE TABLE products (id int PRIMARY KEY, active boolean); CREATE TABLE t (product int, n int);
         INSERT INTO products VALUES (1, true), (2, false); INSERT INTO t VALUES (2, 0)",
    );
    let events = "events => 'insert or update of product'";
    db.add_with("t", "product IN (SELECT id FROM products WHERE active)", events);
    db.add_with("t", "not_null(n)", events);
    db.quiet("INSERT INTO t VALUES (1, 0); UPDATE products SET active = false");
    db.quiet("UPDATE t SET n = NULL, product = product");
    db.rejects("INSERT INTO t VALUES (1, 0)").by("check_product");
    db.rejects("UPDATE t SET product = 2, n = 0").says("1 of 1 rows").detail_has("product=1 -> 2");
    db.rejects("UPDATE t SET product = NULL").by("not_null_n");
}

#[test]
fn immutable_covers_json_and_later_columns() {
    let db = docs();
    let rule = "immutable(* EXCEPT (note))";
    assert_eq!(db.add_with("t", rule, "filter => 'OLD.posted'"), "immutable");
    db.quiet("UPDATE t SET version = 2, posted = true WHERE id = 1");
    db.quiet("ALTER TABLE t ADD later point DEFAULT '(1,1)'");
    db.quiet("UPDATE t SET note = 'x', body = body, later = later");
    for change in ["posted = false", "body = '{}'", "later = '(2,2)'", "later = NULL", "id = -id"] {
        db.rejects(&format!("UPDATE t SET {change}")).code("23514").says("1 of 1 rows");
    }
    db.quiet("ALTER TABLE t DROP later; ALTER TABLE t ALTER version TYPE bigint USING version + 1");
    db.rejects("UPDATE t SET version = 9").detail_has("version=3 -> 9").omits("COLUMN");
    assert_eq!(db.add("t", "immutable(status, body)"), "immutable_status_body");
    db.rejects("UPDATE t SET body = NULL WHERE id = 2").by("immutable_status_body");
}

#[test]
fn append_only_refuses_updates_deletes_and_truncate() {
    let db = docs();
    assert_eq!(db.add("t", "append_only()"), "append_only");
    for write in ["UPDATE t SET id = id", "DELETE FROM t", "TRUNCATE t"] {
        db.rejects(write).code("23514").says("2 of 2 rows");
    }
    db.quiet("INSERT INTO t (id) VALUES (3); DELETE FROM t WHERE false");
}

#[test]
fn truncate_is_a_delete_of_each_row() {
    let db = docs();
    db.add_with("t", "NOT posted", "events => 'delete'");
    db.run("UPDATE t SET posted = id = 1");
    db.rejects("TRUNCATE t").says("1 of 2 rows").detail_has("id=1");
    db.quiet("UPDATE t SET posted = false; TRUNCATE t");
}

#[test]
fn transitions_judge_the_first_state_and_each_step() {
    let db = docs();
    assert_eq!(db.add("t", FLOW), "transitions_status");
    db.rejects("INSERT INTO t (id, status) VALUES (3, 'paid')");
    db.rejects("INSERT INTO t (id, status) VALUES (3, NULL)");
    db.rejects("UPDATE t SET status = 'sent'").code("23514").detail_has("status='new' -> 'sent'");
    db.rejects("UPDATE t SET status = NULL").detail_has("status='new' -> NULL");
    db.quiet("UPDATE t SET status = 'paid'; UPDATE t SET note = 'x'; UPDATE t SET status = 'sent'");
    db.add("t", "transitions(version, 1 => NULL, 1 => -1, NULL => 2)");
    db.quiet("INSERT INTO t (id, version) VALUES (3, 9); DELETE FROM t WHERE id = 3");
    db.rejects("UPDATE t SET version = 2");
    db.quiet("UPDATE t SET version = NULL; UPDATE t SET version = NULL; UPDATE t SET version = 2");
}

#[test]
fn values_have_the_columns_type() {
    let db = Db::new(
        "CREATE TYPE mood AS ENUM ('low', 'high'); CREATE DOMAIN code AS varchar(3) NOT NULL;
         CREATE TABLE t (m mood, n numeric, c code); INSERT INTO t VALUES ('low', 1.0, 'A')",
    );
    db.add("t", "transitions(m, 'low' => 'high')");
    db.add("t", "transitions(n, 1 => 2)");
    db.add("t", "transitions(c, 'A' => 'b', 'a' => 'c')");
    db.fails(&add_check("t", "transitions(m, 'low' => 'hihg')", "")).says("hihg");
    db.run("ALTER TYPE mood RENAME VALUE 'high' TO 'top'");
    assert_eq!(db.count("croft.checks WHERE rule = $$transitions(m, 'low' => 'top')$$"), 1);
    db.rejects("UPDATE t SET c = 'c'");
    db.quiet("UPDATE t SET m = 'top', n = 2.00, c = 'b'");
    db.rejects("UPDATE t SET m = 'low'");
}

#[test]
fn a_table_or_a_column_keeps_the_name_old_or_new() {
    let db = Db::new("CREATE TABLE t (old int, new int); CREATE TABLE new (n int)");
    db.add("t", "new > old");
    db.add("new", "new.n > 0");
    db.rejects("INSERT INTO t VALUES (2, 1)");
    db.rejects("INSERT INTO new VALUES (0)");
}

#[test]
fn a_rule_that_raises_rejects_or_warns() {
    let db = docs();
    db.add("t", "immutable(id)");
    db.add_with("t", "OLD.version / NEW.version > 0", "name => 'c'");
    db.fails("UPDATE t SET version = 0").code("22012").by("c");
    db.add_with("t", "OLD.version / NEW.version > 0", "name => 'c', on_failure => 'warn'");
    db.rejects("UPDATE t SET version = 0, id = -id").by("immutable_id");
    db.notice("UPDATE t SET version = 0").says("could not run");
}

#[test]
fn whole_rows_hold_toasted_values_and_later_columns_but_no_dropped_ones() {
    for subquery in ["true", "(SELECT true)"] {
        let db = Db::new(
            "CREATE TABLE t (gone int, id int, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
             INSERT INTO t VALUES (0, 1, repeat('x', 100000)); ALTER TABLE t DROP gone",
        );
        db.add_with("t", &format!("{subquery} AND OLD IS NOT DISTINCT FROM NEW"), "name => 'c'");
        db.quiet("ALTER TABLE t ADD later int DEFAULT 5");
        db.quiet("UPDATE t SET big = big || ''");
        db.rejects("UPDATE t SET later = NULL").detail_has("later=5 -> NULL");
        db.rejects("UPDATE t SET big = big || 'y'");
        db.quiet("ALTER TABLE t ALTER id TYPE bigint; UPDATE t SET id = 1");
    }
}

#[test]
fn a_rule_runs_as_the_owner_and_row_security_hides_no_row_from_truncate() {
    let db = docs();
    db.run(
        "CREATE TABLE locked (id int); INSERT INTO locked VALUES (1); REVOKE ALL ON locked FROM writer;
         CREATE FUNCTION is_locked(int) RETURNS boolean STABLE LANGUAGE plpgsql
             AS 'BEGIN RETURN $1 IN (SELECT id FROM locked); END';
         GRANT ALL ON t TO writer",
    );
    db.add_with("t", "NOT is_locked(OLD.id)", "events => 'update or delete'");
    let writer = db.connect("writer");
    for write in ["UPDATE t SET note = 'x'", "TRUNCATE t"] {
        writer.rejects(write).says("1 of 2 rows");
    }
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    writer.rejects("TRUNCATE t").omits("id=1");
    db.run("ALTER TABLE t FORCE ROW LEVEL SECURITY");
    writer.rejects("TRUNCATE t").says("1 of 2 rows");
}

#[test]
fn a_tolerance_turns_a_few_failures_into_a_warning() {
    let db = docs();
    db.add_with("t", "immutable(note)", "tolerance => 1");
    db.rejects("UPDATE t SET note = 'x'");
    db.notice("UPDATE t SET note = nullif(id, 1)").says("1 of 2 rows");
}

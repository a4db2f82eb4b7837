//! Dropping what a check needs, its table, or the extension.

use croft_tests::*;

use crate::shop;

const SCHEMA: &str = "
    CREATE SCHEMA s; CREATE TYPE s.mood AS ENUM ('ok'); CREATE COLLATION s.plain FROM \"C\";
    CREATE FUNCTION s.fine(int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1 < 9';
    CREATE OPERATOR s.<<< (LEFTARG = int, RIGHTARG = int, FUNCTION = int4lt);
    CREATE AGGREGATE s.total(int) (SFUNC = int4pl, STYPE = int);
    CREATE TABLE s.parent (id int, other int); CREATE VIEW s.v AS SELECT 1 AS id;
    CREATE TABLE t (a int, b int, keep int)";

fn names(db: &Db) -> Vec<String> {
    db.rows("SELECT name FROM croft.checks ORDER BY 1")
}

#[test]
fn dropping_a_column_drops_the_checks_on_it() {
    for (rule, options) in [
        ("a > b", ""),
        ("b > 0", "filter => 'a IS NULL'"),
        ("b > 0 AND a > 0", "on_failure => 'quarantine'"),
        ("unique(a, b)", ""),
        ("null_rate(a, max => 0)", ""),
        ("per_group(b, sum(a) = 0)", ""),
        ("a IN (SELECT id FROM s.parent)", "guard => true"),
        ("NOT EXISTS (SELECT FROM t o WHERE o.a = t.b)", "guard => true"),
    ] {
        let db = Db::new(SCHEMA);
        db.add("t", "keep > 0");
        let name = db.add_with("t", rule, options);
        let cached = db.connect("owner");
        cached.rejects("INSERT INTO t (keep) VALUES (0)");
        db.run("BEGIN; ALTER TABLE t DROP a; INSERT INTO t VALUES (0, 1); ROLLBACK");
        assert_eq!(db.count("croft.checks WHERE enforced"), 2);

        let notice = db.notice("ALTER TABLE t DROP a");
        assert_eq!(notice.mentions(&name).severity, "NOTICE");
        assert_eq!(names(&db), ["check_keep"]);
        db.run("ALTER TABLE t ADD a int");
        assert_eq!(cached.quiet("INSERT INTO t (b) VALUES (0), (0)").affected, 2);
        cached.rejects("INSERT INTO t (keep) VALUES (0)");
        assert_eq!(db.count("pg_trigger WHERE tgrelid = 's.parent'::regclass"), 0);
    }
}

#[test]
fn a_column_dropped_and_added_in_one_statement_is_another_column() {
    let db = Db::new("CREATE TABLE t AS SELECT 1 AS a");
    db.add("t", "not_null(a)");
    db.notice("ALTER TABLE t DROP a, ADD a int").mentions("not_null_a");
    assert_eq!(db.count("croft.checks"), 0);
}

#[test]
fn a_list_of_column_aliases_does_not_shift_when_a_column_goes_with_its_type() {
    let db = Db::new(
        "CREATE DOMAIN d AS int; CREATE TABLE t (a int);
         CREATE TABLE p (junk d, id int, other int); INSERT INTO p VALUES (0, 1, 2)",
    );
    let name = db.add("t", "a IN (SELECT y FROM p AS q (x, y))");
    db.run("DROP DOMAIN d CASCADE; ALTER TABLE p ADD late int");
    db.quiet("INSERT INTO t VALUES (1)");
    db.rejects("INSERT INTO t VALUES (2)").by(&name);
}

#[test]
fn a_column_that_goes_with_its_type_takes_its_checks() {
    let db = Db::new("CREATE DOMAIN d AS int; CREATE TABLE t (a d, b int)");
    db.add("t", "not_null(a)");
    db.run("DROP DOMAIN d CASCADE");
    assert_eq!(db.count("croft.checks"), 0);
    db.quiet("INSERT INTO t VALUES (1)");
}

#[test]
fn dropping_anything_else_that_a_check_reads_needs_cascade() {
    const REFERENCE: &str = "a IN (SELECT id FROM s.parent)";
    for (rule, options, drop) in [
        (REFERENCE, "", "DROP TABLE s.parent"),
        (REFERENCE, "guard => true", "DROP TABLE s.parent"),
        (REFERENCE, "", "ALTER TABLE s.parent DROP id"),
        (REFERENCE, "guard => true", "ALTER TABLE s.parent DROP id"),
        (REFERENCE, "", "DROP SCHEMA s"),
        ("a IN (SELECT id FROM s.v)", "", "DROP VIEW s.v"),
        ("s.fine(a)", "", "DROP FUNCTION s.fine"),
        ("s.fine(a)", "on_failure => 'quarantine'", "DROP FUNCTION s.fine"),
        ("unique(a)", "filter => 's.fine(b)'", "DROP FUNCTION s.fine"),
        ("a::text::s.mood = 'ok'", "", "DROP TYPE s.mood"),
        ("a OPERATOR(s.<<<) 9", "", "DROP OPERATOR s.<<< (int, int)"),
        ("a::text COLLATE s.plain < '9'", "", "DROP COLLATION s.plain"),
        ("per_group(b, s.total(a) = 0)", "", "DROP AGGREGATE s.total(int)"),
    ] {
        let db = Db::new(SCHEMA);
        db.add("t", "keep > 0");
        let name = db.add_with("t", rule, options);
        let cached = db.connect("owner");
        cached.rejects("INSERT INTO t (keep) VALUES (0)");
        db.fails(drop).code("2BP01");
        db.run(&format!("BEGIN; {drop} CASCADE; INSERT INTO t VALUES (9); ROLLBACK"));
        db.fails(drop).code("2BP01");

        let notices = db.run(&format!("{drop} CASCADE")).notices;
        let warnings: Vec<_> =
            notices.iter().filter(|notice| notice.severity == "WARNING").collect();
        assert_eq!(warnings.len(), 1, "{drop}: {notices:?}");
        warnings[0].mentions(&name);
        assert_eq!(names(&db), ["check_keep"]);
        assert_eq!(cached.quiet("INSERT INTO t VALUES (9), (9)").affected, 2);
        cached.rejects("INSERT INTO t (keep) VALUES (0)");
    }
}

#[test]
fn what_a_check_does_not_read_or_no_longer_reads_is_dropped_freely() {
    let db = Db::new(SCHEMA);
    db.add_with("t", "s.fine(a)", "name => 'c'");
    db.add_with("t", "a IN (SELECT id FROM s.parent)", "name => 'c', guard => true");
    db.quiet("DROP FUNCTION s.fine; ALTER TABLE s.parent DROP other; ALTER TABLE t DROP b");
    db.rejects("INSERT INTO t VALUES (1)").by("c");
    db.quiet("SELECT croft.drop_check('t', 'c'); DROP TABLE s.parent");
}

#[test]
fn a_table_and_what_it_reads_are_dropped_together() {
    for tables in ["t, s.parent", "s.parent, t"] {
        let db = Db::new(SCHEMA);
        db.add_with("t", "a IN (SELECT id FROM s.parent)", "guard => true");
        db.add("s.parent", "id IN (SELECT a FROM t)");
        let told = db.run(&format!("DROP TABLE {tables}")).notices;
        assert_eq!(told.len(), 2);
        told.iter().for_each(|notice| _ = notice.code("00000").says("drops its check"));
        assert_eq!(db.count("croft.checks"), 0);
    }
}

/// The rows in the extension's tables that name a relation.
fn catalog_rows(db: &Db) -> u64 {
    let admin = db.admin();
    let tables = admin.rows(
        "SELECT DISTINCT attrelid::regclass FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
         WHERE relnamespace = 'croft'::regnamespace AND relkind = 'r' AND atttypid IN ('regclass'::regtype, 'oid'::regtype) AND attnum > 0
           AND relname !~ 'failure'",
    );
    tables.iter().map(|table| admin.count(table)).sum()
}

#[test]
fn dropped_tables_leave_no_trigger_or_catalog_row() {
    for drop in [
        "DROP TABLE shop.orders; DROP TABLE shop.customers, shop.ledger, shop.feed, shop.legacy, shop.events",
        "DROP SCHEMA shop CASCADE",
        "DROP OWNED BY owner",
    ] {
        let db = shop::new();
        assert!(catalog_rows(&db) > 0);
        db.run(drop);
        assert_eq!((shop::leftover_triggers(&db), catalog_rows(&db)), (0, 0), "{drop}");
    }
}

#[test]
fn dropping_a_guarded_checks_table_frees_the_table_that_it_read() {
    let db = Db::new(SCHEMA);
    db.add_with("t", "a IN (SELECT id FROM s.parent)", "guard => true");
    db.run("INSERT INTO s.parent VALUES (1); INSERT INTO t VALUES (1)");
    db.notice("DELETE FROM s.parent; DROP TABLE t").is("dropping table t drops its check");
    assert_eq!(shop::leftover_triggers(&db), 0);
}

#[test]
fn dropping_the_extension_leaves_plain_tables_and_it_can_be_created_again() {
    let db = shop::new();
    shop::assert_enforced(&db);
    let contents = shop::contents(&db);
    let admin = db.admin();
    admin.fails("DROP EXTENSION croft_checks").code("2BP01");
    admin.run("BEGIN; DROP EXTENSION croft_checks CASCADE; ROLLBACK");
    shop::assert_enforced(&db);

    admin.run("DROP EXTENSION croft_checks CASCADE");
    assert_eq!(shop::contents(&db), contents);
    assert_eq!((db.count("pg_trigger"), db.count("pg_event_trigger")), (0, 0));
    db.quiet("UPDATE shop.orders SET id = NULL; TRUNCATE shop.ledger; DROP TABLE shop.customers; DROP FUNCTION shop.is_small");

    admin.run("CREATE EXTENSION croft_checks");
    assert_eq!(db.count("croft.checks"), 0);
    db.add("shop.ledger", "per_group(entry, sum(amount) = 0)");
    db.rejects("INSERT INTO shop.ledger VALUES (1, 1)");
}

#[test]
fn ddl_on_tables_without_checks_is_never_hindered() {
    let db = shop::new();
    db.admin().run(&format!(
        "GRANT CREATE ON DATABASE {} TO stranger; REVOKE ALL ON SCHEMA croft FROM PUBLIC",
        db.name
    ));
    // Nor may it wait for a checked table.
    db.run("BEGIN; LOCK shop.orders, shop.customers, shop.events, shop.ledger, shop.feed");
    let stranger = db.connect("stranger");
    stranger.run("SET search_path = ''; SET lock_timeout = '20s'; SET default_transaction_isolation = serializable");
    for ddl in [
        "CREATE SCHEMA x CREATE TABLE t (a int, b text) CREATE VIEW v AS SELECT 1 AS one",
        "CREATE TABLE x.heir () INHERITS (x.t)",
        "ALTER TABLE x.t RENAME a TO c",
        "ALTER TABLE x.t ALTER c TYPE bigint, DROP b",
        "CREATE INDEX CONCURRENTLY i ON x.t (c)",
        "DROP INDEX CONCURRENTLY x.i",
        "CREATE TABLE x.p (a int) PARTITION BY LIST (a); CREATE TABLE x.p1 PARTITION OF x.p FOR VALUES IN (1)",
        "ALTER TABLE x.p DETACH PARTITION x.p1 CONCURRENTLY",
        "ALTER TABLE x.p ATTACH PARTITION x.p1 DEFAULT",
        "CREATE TRIGGER same BEFORE UPDATE ON x.p FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "ALTER TABLE x.p DISABLE TRIGGER USER; DROP TRIGGER same ON x.p",
        "CREATE TYPE x.e AS ENUM ('a'); ALTER TYPE x.e RENAME VALUE 'a' TO 'b'; ALTER TYPE x.e RENAME TO f",
        "CREATE FUNCTION x.f() RETURNS int RETURN 1; ALTER FUNCTION x.f RENAME TO g; DROP FUNCTION x.g",
        "CREATE MATERIALIZED VIEW x.m AS SELECT 1 AS a; CREATE UNIQUE INDEX ON x.m (a)",
        "REFRESH MATERIALIZED VIEW CONCURRENTLY x.m",
        "CREATE TEMP TABLE scratch (a int) ON COMMIT DROP; ALTER TABLE scratch RENAME a TO b",
        "GRANT SELECT ON ALL TABLES IN SCHEMA x TO reader; COMMENT ON TABLE x.t IS 'mine'",
        "ALTER SCHEMA x RENAME TO y",
        "DROP TABLE y.t, y.heir, y.p, y.p1",
    ] {
        stranger.quiet(ddl);
    }
    stranger.run("ALTER TABLE IF EXISTS y.absent DETACH PARTITION y.gone CONCURRENTLY");
    stranger.run("DROP SCHEMA y CASCADE");
}

#[test]
fn a_star_under_exists_reads_no_column() {
    let db = Db::new(
        "CREATE TABLE t (id int, room int, note text); CREATE TABLE p AS SELECT 1 AS id, '' AS note",
    );
    let alone =
        db.add("t", "NOT EXISTS (SELECT * FROM t s WHERE s.room = t.room AND s.id <> t.id)");
    let known = db.add("t", "EXISTS (SELECT * FROM p WHERE p.id = room)");
    db.quiet("ALTER TABLE t DROP note; ALTER TABLE p DROP note; INSERT INTO t VALUES (1, 1)");
    db.rejects("INSERT INTO t VALUES (2, 1)").by(&alone);
    db.rejects("INSERT INTO t VALUES (2, 2)").by(&known);
}

#[test]
fn a_function_is_still_needed_after_its_arguments_table_is_renamed() {
    let db = Db::new(
        "CREATE TABLE shape (u int); CREATE TABLE t (c shape);
         CREATE FUNCTION fine(shape) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1.u > 0'",
    );
    let name = db.add("t", "fine(c)");
    db.run("ALTER TABLE shape RENAME TO form");
    db.fails("DROP FUNCTION fine").code("2BP01");
    db.connect("owner").rejects("INSERT INTO t VALUES (ROW(0))").by(&name);
}

#[test]
fn a_column_that_goes_by_cascade_has_rules_on_whole_rows_judged() {
    let db = Db::new(
        "CREATE TYPE e AS ENUM ('x', 'y'); CREATE TABLE t (a int, b e); INSERT INTO t VALUES (1, 'x'), (1, 'y')",
    );
    let name = db.add("t", "whole_table(count(DISTINCT t) = count(*))");
    db.rejects("DROP TYPE e CASCADE").by(&name);
    db.run("UPDATE t SET a = 2 WHERE b = 'y'; DROP TYPE e CASCADE");
    db.rejects("INSERT INTO t VALUES (2)").by(&name);
}

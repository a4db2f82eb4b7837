//! Rules, options and relations that are refused when a check is added.

use croft_tests::*;

const TABLES: &str = "
    CREATE TABLE t (amount int, email text, doc json, at timestamptz, p point);
    CREATE TABLE other (id int);
    CREATE FUNCTION shaky(int) RETURNS boolean VOLATILE LANGUAGE sql AS 'SELECT true';
    CREATE OPERATOR !!! (RIGHTARG = int, FUNCTION = shaky)";

#[rustfmt::skip]
const NOT_ONE_BOOLEAN: &[&str] = &[
    "", "  \n", "-- nothing", "/* nothing */", "()",
    "amount", "amount + 1", "email", "42", "(amount, amount)", "*", "t.*", "DEFAULT",
    "amount >", "(amount > 0", "amount > 0)", "email = 'open", "\"open > 0", "email = $$open",
    "amount > 0 /* open", "amount >> > 0", "amount > 'x'", "email > 0", "amount \\ 0",
    "amount > 0, amount < 9", "amount > 0 amount", "amount > 0 AS ok", "amount > 0) OR (true",
    "amount > 0 FROM other", "amount > 0 WHERE true", "amount > 0 ORDER BY 1", "amount > 0 LIMIT 1",
    "amount > 0 GROUP BY 1", "true UNION SELECT true", "true INTO copied", "true FOR UPDATE",
    "DISTINCT amount > 0", "ALL amount > 0", "SELECT true", "DELETE FROM other", "CHECK (amount > 0)",
    "amount > 0;", "amount > 0; DROP TABLE other", "true); DROP TABLE other; SELECT (true",
    "amount > $1", "amount > ?", "? > 0", "amount IN (?, ?)", "amount IN (SELECT $1)",
];

#[rustfmt::skip]
const MISUSED_FORMS: &[&str] = &[
    "not_null()", "unique()", "min_rows()", "not_null(amount,)", "unique(,amount)", "unique(amount",
    "not_null(*)", "not_null(amount; email)", "unique(amount DESC)", "unique(amount, max => 1)",
    "not_null(missing)", "unique(missing)", "not_null(amount) amount", "unique(amount) WHERE amount > 0",
    "min_rows(-1)", "min_rows(1.5)", "min_rows(amount)", "min_rows('x')", "min_rows(NULL)", "min_rows(1, 2)",
    "min_rows(99999999999999999999999)",
    "unique(amount) AND amount > 0", "amount > 0 OR not_null(email)", "NOT unique(amount)",
    "not_null(amount) IS TRUE", "not_null(amount), not_null(email)", "not_null(unique(amount))",
    "EXISTS (SELECT WHERE min_rows(1))",
    "unique(doc)", "unique(amount, p)", "unique(ARRAY[p])",
    "unique(at::date)", "unique(amount, now())", "unique((SELECT max(id) FROM other))",
];

#[rustfmt::skip]
const FORBIDDEN_PARTS: &[&str] = &[
    "missing > 0", "other.id > 0", "missing(amount)", "amount::missing > 0",
    "amount IN (SELECT id FROM missing)", "amount IN (SELECT id, id FROM other)",
    "sum(amount) > 0", "count(*) > 0", "not_null(max(amount))", "unique(sum(amount))",
    "(SELECT sum(t.amount)) > 0", "row_number() OVER () > 0", "generate_series(1, amount) > 0",
    "random() < amount", "at < clock_timestamp()", "nextval('other') > 0", "shaky(amount)", "!!! amount",
    "not_null(random())", "unique(amount + random())", "pg_sleep(0) IS NULL",
    "set_config('role', 'none', false) = ''", "amount IN (SELECT id FROM other WHERE shaky(id))",
    "pg_read_file('PG_VERSION') = ''", "EXISTS (SELECT FROM pg_ls_dir('.'))",
    "query_to_xml('SELECT 1', true, true, '') IS NULL", "EXISTS (SELECT FROM ts_stat('SELECT 1'))",
    "ts_rewrite('a'::tsquery, 'SELECT 1') IS NULL",
    "EXISTS (WITH gone AS (DELETE FROM other RETURNING id) SELECT FROM gone)",
    "tableoid > 0", "ctid IS NOT NULL", "xmin::text <> ''",
];

#[track_caller]
fn refused(db: &Db, rule: &str, options: &str) -> Report {
    let error = db.fails(&add_check("t", rule, options));
    error.code("42P17").starts("CHECK_INVALID");
    error
}

#[test]
fn an_invalid_rule_is_refused_and_quoted() {
    let db = Db::new(TABLES);
    for rule in [NOT_ONE_BOOLEAN, MISUSED_FORMS, FORBIDDEN_PARTS].concat() {
        refused(&db, rule, "").says(rule.trim());
    }
    assert_eq!(db.count("croft.checks"), 0);
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 't'::regclass"), 0);
    assert_eq!(db.count("other"), 0);
}

#[test]
fn a_filter_is_held_to_the_same_standard() {
    let db = Db::new(TABLES);
    for filter in [NOT_ONE_BOOLEAN, FORBIDDEN_PARTS, &["not_null(email)", "min_rows(1)"]].concat() {
        refused(&db, "amount > 0", &format!("filter => {}", lit(filter)));
    }
}

#[test]
fn the_refusal_says_why() {
    let db = Db::new(TABLES);
    for (rule, cause) in [
        ("", "empty"),
        ("amount + 1", "boolean"),
        ("sum(amount) > 0", "aggregate"),
        ("random() > 0", "volatile"),
        ("unique(at::date)", "immutable"),
        ("unique(doc)", "json"),
    ] {
        refused(&db, rule, "").mentions(cause);
    }
}

#[test]
fn a_misspelt_name_gets_a_suggestion() {
    let db = Db::new(TABLES);
    for (rule, meant) in [
        ("amuont > 0", "amount"),
        ("not_null(emial)", "email"),
        ("uniqe(email)", "unique"),
        ("notnull(email)", "not_null"),
        ("min_row(5)", "min_rows"),
        ("lenght(email) > 0", "length"),
    ] {
        let direct = add_check("t", rule, "");
        let in_a_migration = format!("DO $$BEGIN PERFORM FROM ({direct}) added; END$$");
        for call in [direct, in_a_migration] {
            db.fails(&call).code("42P17").mentions("did you mean").mentions(meant);
        }
    }
}

#[test]
fn an_option_that_does_not_fit_is_refused() {
    let db = Db::new(TABLES);
    let reference = "amount IN (SELECT id FROM other)";
    for (rule, options) in [
        ("amount > 0", "on_failure => 'ignore'"),
        ("amount > 0", "on_failure => 'quarantine_batch'"),
        ("amount > 0", "deferred => true"),
        ("amount > 0", "min_batch => 10"),
        ("amount > 0", "for_role => 'writer'"),
        ("amount > 0", "guard => true"),
        ("amount > 0", "name => ''"),
        ("not_null(amount)", "deferred => true"),
        ("unique(amount)", "on_failure => 'quarantine', deferred => true"),
        ("unique(amount)", "on_failure => 'quarantine', quarantine_updates => true"),
        ("amount > 0", "quarantine_updates => true"),
        ("unique(amount)", "tolerance => 1"),
        ("unique(amount)", "filter => 'at < now()'"),
        ("unique(amount)", "filter => 'amount IN (SELECT id FROM other)'"),
        ("min_rows(1)", "on_failure => 'quarantine'"),
        ("min_rows(1)", "tolerance_rate => 0.5"),
        (reference, "deferred => true, on_failure => 'quarantine'"),
        (reference, "deferred => true, tolerance => 1, guard => true"),
    ] {
        refused(&db, rule, options);
    }
}

#[test]
fn null_arguments_are_never_silently_ignored() {
    let db = Db::new(TABLES);
    for call in [
        "add_check('t', NULL)",
        "add_check(NULL, 'true')",
        "add_check(0::regclass, 'true')",
        "set_key('t', NULL)",
        "drop_check('t', NULL)",
        "validate_check('t', NULL)",
        "disable_check(NULL)",
        "enable_check(NULL)",
        "begin_load(NULL)",
        "end_load(NULL)",
    ] {
        db.fails(&format!("SELECT croft.{call}"));
    }
}

fn with_every_kind_of_relation() -> Db {
    let db = Db::new("");
    db.admin().run(
        "CREATE FOREIGN DATA WRAPPER nowhere; CREATE SERVER far FOREIGN DATA WRAPPER nowhere;
         GRANT USAGE ON FOREIGN SERVER far TO owner",
    );
    db.run(
        "CREATE VIEW a_view AS SELECT 1 AS a;
         CREATE MATERIALIZED VIEW a_matview AS SELECT 1 AS a;
         CREATE FOREIGN TABLE a_foreign (a int) SERVER far;
         CREATE TEMP TABLE a_temp (a int);
         CREATE SEQUENCE a_sequence;
         CREATE TABLE root (a int) PARTITION BY LIST (a);
         CREATE TABLE a_partition PARTITION OF root FOR VALUES IN (1);
         CREATE TABLE a_branch PARTITION OF root FOR VALUES IN (2) PARTITION BY LIST (a);
         CREATE TABLE a_parent (a int);
         CREATE TABLE a_child () INHERITS (a_parent);
         CREATE TABLE a_mixed_root (a int) PARTITION BY LIST (a);
         CREATE FOREIGN TABLE far_part PARTITION OF a_mixed_root DEFAULT SERVER far;
         CREATE TABLE plain (a int);
         CREATE UNLOGGED TABLE spare (a int)",
    );
    db
}

#[test]
fn relations_whose_writes_cannot_all_be_seen_are_refused() {
    let db = with_every_kind_of_relation();
    for relation in [
        "a_view",
        "a_matview",
        "a_foreign",
        "a_temp",
        "a_partition",
        "a_branch",
        "a_parent",
        "a_child",
        "a_mixed_root",
    ] {
        db.fails(&add_check(relation, "a > 0", "")).code("0A000").mentions(relation);
    }
    db.fails(&add_check("a_sequence", "true", "")).code_in(&["0A000", "42809"]);
    db.add("spare", "a > 0");
    db.rejects("INSERT INTO spare VALUES (0)");
}

#[test]
fn so_is_ddl_that_would_make_a_checked_table_one_of_them() {
    let db = with_every_kind_of_relation();
    db.add("plain", "a > 0");
    db.add("root", "a > 0");
    for ddl in [
        "CREATE TABLE heir () INHERITS (plain)",
        "CREATE FOREIGN TABLE heir () INHERITS (plain) SERVER far",
        "ALTER TABLE spare INHERIT plain",
        "ALTER TABLE plain INHERIT spare",
        "ALTER TABLE a_mixed_root ATTACH PARTITION plain FOR VALUES IN (5)",
        "CREATE FOREIGN TABLE heir PARTITION OF root DEFAULT SERVER far",
        "ALTER TABLE a_branch ATTACH PARTITION a_foreign DEFAULT",
    ] {
        db.fails(ddl).code("0A000");
    }
}

#[test]
fn a_key_may_not_be_the_whole_row() {
    let db = Db::new("CREATE TABLE t (a int)");
    for rule in ["unique(t)", "unique(a, t)", "per_group(t, count(*) < 2)"] {
        refused(&db, rule, "").mentions("whole row");
    }
}

#[test]
fn a_rule_may_not_name_a_temporary_object() {
    let db = Db::new(
        "CREATE TABLE t (a int); CREATE DOMAIN pg_temp.number AS int;
         CREATE FUNCTION pg_temp.fine(int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT true';
         CREATE OPERATOR pg_temp.=== (LEFTARG = int, RIGHTARG = int, FUNCTION = int4eq);
         CREATE COLLATION pg_temp.plain FROM \"C\"",
    );
    for rule in [
        "pg_temp.fine(a)",
        "a::pg_temp.number > 0",
        "a OPERATOR(pg_temp.===) 1",
        "a::text COLLATE pg_temp.plain > '0'",
    ] {
        refused(&db, rule, "").mentions("temporary");
    }
}

#[test]
fn a_missing_operator_is_not_taken_for_a_misspelt_function() {
    let db = Db::new("CREATE TABLE t (a int); CREATE TABLE p (code text)");
    refused(&db, "a IN (SELECT code FROM p)", "").says("integer = text").omits("did you mean");
}

#[test]
fn common_slips_are_explained_in_the_rules_own_terms() {
    let db = Db::new("CREATE TABLE t (a int, b int)");
    refused(&db, "unique((a, b))", "").mentions("like unique(a, b)");
    refused(&db, "unique(ARRAY[(a, b)])", "").says("no index can hold");
    refused(&db, "uniq(a)", "").says("did you mean \"unique\"");
    refused(&db, "per_batch(a > 0)", "").says("column \"a\" must be inside an aggregate");
}

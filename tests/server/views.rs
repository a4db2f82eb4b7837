//! `croft.checks` and `croft.dependencies`.

use croft_tests::*;

const TABLES: &str = "
    CREATE TABLE customers (id int PRIMARY KEY);
    CREATE SCHEMA geo; CREATE TABLE geo.countries (code text PRIMARY KEY);
    CREATE TABLE orders (id int, customer int, country text)";

#[test]
fn checks_lists_each_check_as_it_was_given() {
    let db = Db::new(TABLES);
    db.add_with("orders", "ID>0", "name => 'a'");
    db.add_with("orders", "unique(id)", "name => 'b', filter => 'customer <> 0', deferred => true");
    db.add_with("orders", "min_rows(1)", "name => 'c', on_failure => 'warn'");
    db.add_with("geo.countries", "not_null(code)", "name => 'd', not_valid => true");
    assert_eq!(
        db.rows(
            "SELECT tbl, name, rule, on_failure, filter, deferred, validated, enforced, problem
             FROM croft.checks ORDER BY name"
        ),
        [
            "orders|a|ID>0|abort|NULL|f|t|t|NULL",
            "orders|b|unique(id)|abort|customer <> 0|t|t|t|NULL",
            "orders|c|min_rows(1)|warn|NULL|t|t|t|NULL",
            "geo.countries|d|not_null(code)|abort|NULL|f|f|t|NULL",
        ]
    );
    let types = "SELECT DISTINCT pg_typeof(tbl), pg_typeof(validated), pg_typeof(enforced), pg_typeof(problem)
                 FROM croft.checks";
    assert_eq!(db.value(types), "regclass|boolean|boolean|text");
}

#[test]
fn problem_names_disabled_triggers() {
    let db = Db::new(TABLES);
    db.add("orders", "id > 0");
    db.run("ALTER TABLE orders DISABLE TRIGGER USER");
    assert_eq!(db.value("SELECT enforced, problem ~* 'disabled' FROM croft.checks"), "f|t");
    db.run("ALTER TABLE orders ENABLE TRIGGER USER");
    assert_eq!(db.value("SELECT enforced, problem FROM croft.checks"), "t|NULL");
}

#[test]
fn dependencies_lists_each_table_that_a_check_reads_once() {
    let db = Db::new(TABLES);
    let listed = "SELECT tbl, name, reads FROM croft.dependencies ORDER BY name, reads::text";
    db.add("orders", "id > 0");
    db.add_with(
        "orders",
        "customer IN (SELECT id FROM customers) AND EXISTS (
             SELECT FROM geo.countries WHERE code = country AND EXISTS (SELECT FROM customers))",
        "name => 'a'",
    );
    db.add_with(
        "orders",
        "id < 9",
        "name => 'b', filter => 'customer IN (SELECT id FROM customers)'",
    );
    assert_eq!(
        db.rows(listed),
        ["orders|a|customers", "orders|a|geo.countries", "orders|b|customers"]
    );
    assert_eq!(db.value("SELECT DISTINCT pg_typeof(reads) FROM croft.dependencies"), "regclass");

    db.add_with("orders", "country IN (SELECT code FROM geo.countries)", "name => 'a'");
    db.run("SELECT croft.drop_check('orders', 'b')");
    assert_eq!(db.rows(listed), ["orders|a|geo.countries"]);
}

#[test]
fn a_dropped_table_leaves_both_views() {
    let db = Db::new(TABLES);
    db.add("orders", "customer IN (SELECT id FROM customers)");
    db.run("DROP TABLE orders");
    assert_eq!((db.count("croft.checks"), db.count("croft.dependencies")), (0, 0));
}

#[test]
fn no_ordinary_role_may_write_to_the_extensions_relations() {
    let db = Db::new("");
    let writable = db.rows(
        "SELECT oid::regclass FROM pg_class
         WHERE relnamespace = 'croft'::regnamespace AND relkind IN ('r', 'p', 'v')
           AND (has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE, TRIGGER')
                OR has_table_privilege(oid, 'INSERT') AND relname NOT IN ('pinned', 'baseline_dump'))",
    );
    assert!(writable.is_empty(), "{writable:?}");
    // A restore inserts a role's own pins that have no table. Nothing else gets in.
    for row in ["0, NULL", "0, 'owner', 'pg_class'::regclass"] {
        db.fails(&format!("INSERT INTO croft.pinned VALUES ('public', 't', {row})")).code("42501");
    }
    db.run("INSERT INTO croft.pinned VALUES ('public', 'gone', 'stranger'::regrole, 'stranger')");
    assert_eq!(db.rows("SELECT owner FROM croft.pins"), ["owner"]);
    // It also brings baselines, through a table that keeps no row and takes only a role's own.
    let baseline =
        |table| format!("INSERT INTO croft.baseline_dump VALUES ({table}, NULL, 'd', '{{1}}')");
    db.fails(&baseline("'pg_catalog', 'pg_class'")).code("42501");
    assert_eq!(db.run(&baseline("'public', 'absent'")).affected, 0);
    assert_eq!(db.value("SELECT has_schema_privilege('croft', 'CREATE')"), "f");
}

//! What shards cannot judge is refused, whichever comes first.

use croft_tests::add_check;

use super::*;

const REFUSED: [(&str, &str, &str); 14] = [
    ("unique(id)", "", "distribution column k"),
    ("unique(k + 1)", "", "distribution column k"),
    ("per_group(customer, sum(amount) < 9)", "", "distribution column k"),
    ("min_rows(1)", "", "every shard"),
    ("whole_table(sum(amount) < 9)", "", "every shard"),
    ("acyclic(id, customer)", "", "every shard"),
    ("row_count(max => 9)", "", "whole batch"),
    ("batch_unique(k, id)", "", "whole batch"),
    ("amount > 0", "tolerance => 1", "a tolerance"),
    ("customer IN (SELECT id FROM customers)", "", "rows of customers"),
    ("(k, customer) IN (SELECT id, k FROM customers)", "guard => true", "rows of customers"),
    ("code IN (SELECT code FROM codes)", "guard => true", "cannot watch codes"),
    ("assertion((SELECT sum(amount) FROM orders) < 9)", "", "rows of orders"),
    ("NEW.customer IN (SELECT id FROM customers c WHERE c.k = NEW.k)", "", "rule on changes"),
];

#[test]
fn a_check_that_one_shard_cannot_judge_is_refused() {
    let db = shop();
    for (rule, options, why) in REFUSED {
        db.fails(&add_check("orders", rule, options)).code("0A000").says(why);
    }
    db.run("CREATE TABLE apart (k int); SELECT create_distributed_table('apart', 'k', colocate_with => 'none')");
    db.run("CREATE TABLE plain (k int)");
    for (table, rule, options, why) in [
        ("orders", "k IN (SELECT k FROM apart)", "", "not colocated"),
        ("orders", "k IN (SELECT k FROM plain)", "", "not colocated"),
        ("plain", "k IN (SELECT k FROM apart)", "guard => true", "shards of apart"),
        ("codes", "code <> ''", "'quarantine'", "each copy"),
        ("orders", "amount > 0", "as_load => true", "as_load"),
    ] {
        db.fails(&add_check(table, rule, options)).code("0A000").says(why);
    }
    db.add("orders", "amount > 0");
    for call in ["pin('orders')", "begin_load('orders')", "preview('DELETE FROM orders')"] {
        db.fails(&format!("SELECT croft.{call}")).code("0A000");
    }
    assert_eq!(db.value("SELECT valid FROM croft.lint('orders', '{unique(id)}')"), "f");
}

#[test]
fn so_is_distributing_a_table_that_has_one() {
    let db = shop();
    db.run("DROP TABLE orders; SET citus.enable_unsafe_triggers = on");
    for (rule, options, _) in REFUSED.into_iter().chain([("amount > 0", "'quarantine'", "")]) {
        db.run("CREATE TABLE orders (k int, id int, customer int, amount int, code text)");
        // A plain table's rule cannot read shards to begin with.
        if db.attempt(&add_check("orders", rule, options)).is_ok() {
            let refusal = db.fails(
                "SELECT create_distributed_table('orders', 'k', colocate_with => 'customers')",
            );
            refusal.code("0A000").mentions("add it again");
        } else {
            assert!(rule.contains("FROM c"), "{rule}");
        }
        db.run("DROP TABLE orders");
    }
}

#[test]
fn a_table_that_a_guard_watches_is_not_distributed_alone() {
    let db = SHARED.schema("CREATE TABLE p (id int);\nCREATE TABLE c (id int)");
    db.add_with("c", "id IN (SELECT id FROM p)", "guard => true");
    db.run("SET citus.enable_unsafe_triggers = on");
    db.fails("SELECT create_reference_table('p')").code("0A000").says("guarded check");
}

#[test]
fn a_local_rule_never_reads_the_rows_left_in_a_shell() {
    let db = SHARED.schema("CREATE TABLE p (id int PRIMARY KEY);\nCREATE TABLE c (id int)");
    db.add("c", "id IN (SELECT id FROM p)");
    db.run("INSERT INTO p VALUES (1), (2); INSERT INTO c VALUES (1)");
    db.run("SELECT create_reference_table('p')");
    db.run("DELETE FROM p WHERE id = 2");
    db.fails("INSERT INTO c VALUES (2)").says("shards of p");
    assert_eq!(troubles(&db).len(), 1);
    db.run("SELECT citus_add_local_table_to_metadata('c')");
    db.rejects("INSERT INTO c VALUES (2)");
    db.quiet("INSERT INTO c VALUES (1)");
}

#[test]
fn an_errand_is_for_the_owner() {
    let db = shop();
    let stranger = db.connect(&SHARED.coordinator, "stranger");
    for errand in [
        r#"{"Audit": {"table": ["a", "b"], "checks": []}}"#,
        r#"{"Validate": {"added": [], "judged": [], "is_rewrite": false, "groups": []}}"#,
    ] {
        stranger
            .fails(&format!("SELECT croft.visit_shard('orders'::regclass, '{errand}')"))
            .code("42501");
    }
    stranger.fails("SELECT croft.visit_shard(1, 'x')").code("22023");
}

#[test]
fn so_is_an_assertion_that_only_seems_to_keep_to_the_distribution_column() {
    let db = shop();
    for violations in [
        "SELECT FROM orders HAVING sum(amount) > 9",
        "SELECT FROM orders GROUP BY ROLLUP(k) HAVING sum(amount) > 9",
        "SELECT FROM orders OFFSET 3",
        "SELECT FROM (SELECT k, sum(amount) OVER (PARTITION BY id) s FROM orders) x WHERE s > 9",
        "SELECT FROM (SELECT DISTINCT ON (id) * FROM orders ORDER BY id, k) x WHERE amount < 0",
        "SELECT k, id FROM orders EXCEPT SELECT id, k FROM customers",
        "SELECT FROM orders o LEFT JOIN customers c ON o.k = c.k GROUP BY c.k HAVING count(*) > 3",
        "SELECT FROM generate_series(1, 0) g WHERE NOT EXISTS (SELECT FROM orders WHERE k = g)",
        "SELECT FROM orders WHERE k IN (SELECT k FROM customers ORDER BY credit LIMIT 1)",
    ] {
        let rule = format!("assertion(NOT EXISTS ({violations}))");
        db.fails(&add_check("orders", &rule, "")).code("0A000").says("distribution column k");
    }
}

#[test]
fn rows_that_row_security_hides_are_not_taken_for_judged() {
    let db = shop();
    db.run("INSERT INTO orders VALUES (1, 1, 1, -1)");
    db.run("ALTER TABLE orders ENABLE ROW LEVEL SECURITY");
    db.run("ALTER TABLE orders FORCE ROW LEVEL SECURITY");
    db.fails(&add_check("orders", "amount >= 0", "")).code("42501").says("row security");
    db.add_with("orders", "amount >= 0", "not_valid => true");
    assert!(troubles(&db)[0].contains("shards were not asked"));
}

#[test]
fn an_edit_that_citus_would_not_repeat_is_refused() {
    let db = shop();
    db.add_with("orders", "amount > 0", "name => 'a'");
    db.run("SET citus.enable_ddl_propagation = off");
    let stricter = r#"apply('orders', '{"checks": [{"name": "a", "rule": "amount > 5"}]}')"#;
    for call in [stricter, "disable_check('orders')", "drop_check('orders', 'a')"] {
        db.fails(&format!("SELECT croft.{call}")).code("0A000").says("would not reach");
    }
}

#[test]
fn a_client_with_an_internal_name_cannot_attach_rows_unjudged() {
    let db = SHARED.schema("CREATE TABLE p (k int) PARTITION BY LIST (k)");
    db.run("CREATE TABLE p1 AS SELECT -1 AS k");
    db.add("p", "k > 0");
    let named = db.connect(&SHARED.coordinator, "owner");
    named.run("SET application_name = 'citus_internal gpid=10000000001'");
    named.rejects("ALTER TABLE p ATTACH PARTITION p1 DEFAULT");
}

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

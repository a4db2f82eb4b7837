//! Checks on a Citus cluster. `make test-citus` runs these.

mod conversions;
mod inspecting;
mod operations;
mod quarantine;
mod refusals;
mod schema_changes;
mod upgrades;
mod writes;

use std::sync::LazyLock;

use croft_tests::citus::{Citus, Schema};

/// Tests must not stop its nodes or add any.
static SHARED: LazyLock<Citus> = LazyLock::new(|| Citus::start(""));

/// Tenants 1 and 2 are in different shards, on different workers.
const SHOP: &str = "CREATE TABLE customers (k int, id int, credit int);
CREATE TABLE orders (k int, id int, customer int, amount int, code text);
CREATE TABLE codes (code text);
SELECT create_distributed_table('customers', 'k', colocate_with => 'none');
SELECT create_distributed_table('orders', 'k', colocate_with => 'customers');
SELECT create_reference_table('codes');
INSERT INTO customers SELECT k, 1, 100 FROM generate_series(1, 20) k;
INSERT INTO codes VALUES ('a')";

const HAS_CUSTOMER: &str = "(k, customer) IN (SELECT k, id FROM customers)";
const WITHIN_CREDIT: &str = "NOT EXISTS (SELECT FROM customers c WHERE credit <
    (SELECT coalesce(sum(amount), 0) FROM orders o WHERE o.k = c.k AND o.customer = c.id))";

fn shop() -> Schema {
    SHARED.schema(SHOP)
}

/// One check of each kind that shards can judge.
fn add_all(db: &Schema) {
    db.add("orders", "amount >= 0");
    db.add("orders", "unique(k, id)");
    db.add("orders", "per_group(k, count(*) <= 500)");
    db.add("orders", "immutable(customer)");
    db.add_with("orders", HAS_CUSTOMER, "guard => true, name => 'has_customer'");
    db.run(&format!("SELECT croft.add_assertion('credit', $${WITHIN_CREDIT}$$, tbl => 'orders')"));
}

/// It asks of no other test's tables, whose DDL could deadlock with it.
fn troubles(db: &Schema) -> Vec<String> {
    db.rows(&format!(
        "SELECT * FROM (
             SELECT name, enforced, problem FROM croft.checks
             WHERE tbl::oid = ANY (ARRAY(SELECT oid FROM pg_class WHERE relnamespace = '{}'::regnamespace))
             OFFSET 0) own
         WHERE NOT enforced OR problem IS NOT NULL",
        db.name
    ))
}

/// Each check of [`add_all`] rejects a write to each shard, and a good row goes in.
#[track_caller]
fn assert_all_hold(db: &Schema) {
    for k in [1, 2, 3, 6, 7, 9] {
        let insert = |values: &str| {
            format!("INSERT INTO orders VALUES {}", values.replace('k', &k.to_string()))
        };
        db.quiet(&insert("(k, -1, 1, 0)"));
        db.rejects(&insert("(k, -2, 1, -1)")).says("amount >= 0");
        db.rejects(&insert("(k, -1, 1, 0)")).says("unique(k, id)");
        db.rejects(&insert("(k, -2, 77, 0)")).says("IN (SELECT");
        db.rejects(&insert("(k, -2, 1, 101)")).says("NOT EXISTS");
        db.rejects(&format!("DELETE FROM customers WHERE k = {k}")).says("IN (SELECT");
        db.rejects(&format!("UPDATE orders SET customer = NULL WHERE k = {k}")).says("immutable");
        db.quiet(&format!("DELETE FROM orders WHERE k = {k} AND id = -1"));
    }
    assert_eq!(troubles(db), [""; 0]);
}

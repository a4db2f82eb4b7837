//! The coordinator's views and audits cover the shards.

use croft_tests::wait_until;

use super::*;

#[test]
fn an_audit_adds_up_the_shards_in_the_callers_transaction() {
    let db = shop();
    db.run("BEGIN; INSERT INTO orders SELECT k, id, 1, 3 - k FROM customers, generate_series(1, 2) WHERE k < 9");
    for rule in ["amount >= 0", "unique(k, id)", "per_group(k, sum(amount) < 1)"] {
        db.add_with("orders", rule, "not_valid => true");
    }
    let each_has_one = "NOT EXISTS (SELECT FROM customers c WHERE NOT EXISTS (SELECT FROM orders o WHERE o.k = c.k))";
    db.add_with("orders", &format!("assertion({each_has_one})"), "not_valid => true");
    let audit =
        "SELECT failing, checked, jsonb_array_length(sample) > 0 FROM croft.audit('orders')";
    assert_eq!(db.rows(audit)[..3], ["10|16|t", "16|16|t", "2|8|t"]);
    let summaries = db.rows("SELECT summary FROM croft.audit('orders')");
    assert_eq!(summaries[1], "unique(k, id): 8 values appear more than once (16 rows)");
    assert!(summaries[3].ends_with("false for 12 rows"), "{summaries:?}");
    assert_eq!(db.count("croft.failing_rows(NULL::orders, 'amount >= 0')"), 10);
    assert_eq!(db.value("SELECT failing FROM croft.try_check('orders', 'amount < 2')"), "2");
    db.run("DELETE FROM orders");
    assert_eq!(db.rows("SELECT failing FROM croft.audit('orders')"), ["0", "0", "0", "20"]);
    db.run("ROLLBACK");
}

#[test]
fn failures_on_workers_show_to_the_owner_alone() {
    let db = shop();
    db.add("orders", "amount >= 0");
    db.rejects("INSERT INTO orders VALUES (1, 1, 1, -1)");
    db.rejects("INSERT INTO orders VALUES (2, 1, 1, -2)");
    let own = "croft.failures WHERE tbl = 'orders'::regclass";
    wait_until("both are recorded", || db.count(own) == 2);
    assert_eq!(
        db.rows(&format!("SELECT sample -> 0 -> 'amount' FROM {own} ORDER BY at")),
        ["-1", "-2"]
    );
    assert_eq!(db.connect(&SHARED.coordinator, "stranger").count(own), 0);
}

#[test]
fn a_shard_that_has_lost_a_trigger_is_a_problem_until_it_is_repaired() {
    let db = shop();
    db.add_with("orders", "amount >= 0", "name => 'a'");
    for damage in [
        "ALTER TABLE %s DISABLE TRIGGER USER",
        "DO $$BEGIN EXECUTE (SELECT format(''DROP TRIGGER %%I ON %%s'', tgname, tgrelid::regclass) FROM pg_trigger
                             WHERE tgrelid = %L::regclass AND tgname LIKE ''croft\\_check\\_a%%''); END$$",
    ] {
        let sql = format!("SELECT bool_and(success) FROM run_command_on_placements('orders', '{damage}')");
        assert_eq!(db.value(&sql), "t");
        assert!(troubles(&db)[0].starts_with("a|f|on shard orders_"), "{:?}", troubles(&db));
        db.run("SELECT croft.enable_check('orders')");
        assert_eq!(troubles(&db), [""; 0]);
        db.rejects("INSERT INTO orders VALUES (1, 1, 1, -1)");
    }
}

#[test]
fn tables_that_are_no_longer_colocated_refuse_writes() {
    let db = shop();
    db.add_with("orders", HAS_CUSTOMER, "guard => true");
    db.run("INSERT INTO orders VALUES (1, 1, 1, 1)");
    db.run("SELECT update_distributed_table_colocation('orders', 'none')");
    assert!(troubles(&db)[0].contains("not colocated"));
    for write in ["INSERT INTO orders VALUES (1, 2, 1, 1)", "DELETE FROM customers WHERE k = 1"] {
        db.fails(write).says("not colocated");
    }
}

//! A publication of all tables takes in the extension's own, and the quarantine tables.

use croft_tests::*;

use crate::shop;

#[test]
fn checks_work_under_a_publication_of_all_tables() {
    let db = shop::new();
    for table in db.rows("SELECT 'shop.' || tablename FROM pg_tables WHERE schemaname = 'shop' AND tablename !~ 'quarantine'") {
        db.run(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL"));
    }
    db.admin().run("CREATE PUBLICATION everything FOR ALL TABLES");
    shop::assert_enforced(&db);
    db.run("UPDATE shop.feed_quarantine SET price = 1");
    assert_eq!(db.value("SELECT * FROM croft.replay('shop.feed')"), "1|0");
    db.run("SELECT croft.disable_check('shop.ledger'); SELECT croft.enable_check('shop.ledger')");
    shop::assert_follows_ddl(&db);
}

#[test]
fn a_subscriber_applies_rows_unjudged_and_keeps_its_own_checks() {
    // Creating a slot waits for every open transaction of the cluster.
    let cluster = Cluster::private("");
    let table = "CREATE TABLE t (id int PRIMARY KEY, a int)";
    let (source, target) = (cluster.db(table), cluster.db(table));
    source.add_with("t", "a < 9", "on_failure => 'quarantine'");
    source.add("t", "min_rows(1)");
    target.add_with("t", "a < 5", "on_failure => 'quarantine', name => 'stricter'");
    source.run("INSERT INTO t VALUES (1, 5), (2, 9)");
    source.admin().run("CREATE PUBLICATION everything FOR ALL TABLES");
    source.admin().run("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')");
    target.admin().run(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION 'host={} dbname={} user=postgres'
         PUBLICATION everything WITH (create_slot = false)",
        cluster.socket_dir().display(),
        source.name
    ));
    let admin = target.admin();
    wait_until("every table is copied or one has failed", || {
        admin.count("pg_subscription_rel WHERE srsubstate NOT IN ('r', 's')") == 0
            || admin.count("pg_stat_subscription_stats WHERE sync_error_count > 0") > 0
    });
    assert_eq!(
        admin.count("pg_stat_subscription_stats WHERE sync_error_count > 0"),
        0,
        "{}",
        cluster.log()
    );
    source.add("t", "a > 0");
    source.run("INSERT INTO t VALUES (3, 6), (4, 9)");
    wait_until("the rows arrive", || target.count("t") == 2);
    assert_eq!(target.rows("SELECT id FROM t_quarantine ORDER BY 1"), ["2", "4"]);
    assert_eq!(target.rows("SELECT tbl, name FROM croft.checks"), ["t|stricter"]);
    target.rejects("UPDATE t SET a = 7").by("stricter");
}

#[test]
fn a_check_says_while_a_subscription_writes_a_table_that_it_depends_on() {
    let cluster = Cluster::private("");
    let tables = "CREATE TABLE plain (id int PRIMARY KEY);
                  CREATE TABLE apart (id int PRIMARY KEY);
                  CREATE TABLE by_leaf (id int PRIMARY KEY) PARTITION BY RANGE (id);
                  CREATE TABLE leaf PARTITION OF by_leaf DEFAULT;
                  CREATE TABLE by_root (id int PRIMARY KEY) PARTITION BY RANGE (id);
                  CREATE TABLE other_leaf PARTITION OF by_root DEFAULT";
    let (source, target) = (cluster.db(tables), cluster.db(tables));
    for table in ["plain", "apart", "by_leaf", "by_root"] {
        target.add_with(table, "id > 0", &format!("name => '{table}'"));
    }
    target.add_with("apart", "id IN (SELECT id FROM by_leaf)", "name => 'guarded', guard => true");
    target.add_with("apart", "id IN (SELECT id FROM plain)", "name => 'unguarded', guard => false");
    target.run(
        "SELECT croft.add_assertion(name => 'asserted', condition => 'NOT EXISTS (SELECT FROM apart JOIN plain USING (id) WHERE id > 9)');
         GRANT SELECT ON plain, apart, by_leaf, by_root TO reader",
    );
    let (publisher, admin, reader) = (source.admin(), target.admin(), target.connect("reader"));
    let problems = || {
        reader.rows(
            "SELECT name, enforced, problem FROM croft.checks WHERE problem IS NOT NULL ORDER BY 1",
        )
    };
    assert!(problems().is_empty());

    publisher.run("CREATE PUBLICATION some_tables FOR TABLE plain, leaf, by_root WITH (publish_via_partition_root)");
    publisher.run("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')");
    admin.run(&format!(
        "CREATE SUBSCRIPTION feed CONNECTION 'host={} dbname={} user=postgres'
         PUBLICATION some_tables WITH (create_slot = false, copy_data = false)",
        cluster.socket_dir().display(),
        source.name
    ));
    source.run("INSERT INTO by_leaf VALUES (-1); INSERT INTO by_root VALUES (-1); INSERT INTO plain VALUES (-1)");
    wait_until("the rows arrive", || target.count("plain, by_leaf, by_root") == 1);
    let says = |(check, table): (&str, &str)| {
        format!(
            "{check}|t|rows that subscription \"feed\" applies to public.{table} are not judged"
        )
    };
    let all = [
        ("asserted", "plain"),
        ("by_leaf", "leaf"),
        ("by_root", "by_root"),
        ("guarded", "leaf"),
        ("plain", "plain"),
    ]
    .map(says);
    assert_eq!(problems(), all);

    publisher.run("ALTER PUBLICATION some_tables DROP TABLE plain");
    admin.run("ALTER SUBSCRIPTION feed REFRESH PUBLICATION");
    assert_eq!(problems(), all[1..4]);
    admin.run("ALTER SUBSCRIPTION feed DISABLE");
    assert_eq!(problems(), all[1..4]);
    admin.run("ALTER SUBSCRIPTION feed SET (slot_name = NONE)");
    admin.run("DROP SUBSCRIPTION feed");
    assert!(problems().is_empty());
}

//! Crashes, copies and replication.

use super::*;

#[test]
fn a_crash() {
    let cluster = Cluster::private("");
    let mut db = cluster.db("");
    for table in [TABLE.to_owned(), TABLE.replace("TABLE", "UNLOGGED TABLE")] {
        open_account(&db, &table, PER_GROUP);
        db.admin().run("CHECKPOINT");
        db.run(&entry(-70));
        cluster.stop("immediate");
        cluster.start();
        db.reconnect();
        db.run(FILL);
        assert_recovers(&db, "a crash");
    }
}

#[test]
fn a_prepared_transaction_that_outlives_a_crash() {
    let cluster = Cluster::private("");
    let mut db = cluster.db("");
    for (rule, before, amount) in [
        (PER_GROUP, REPLICA, -70),
        (WHOLE_TABLE, "SELECT croft.begin_load('t')", -70),
        (PER_GROUP, "SELECT", 90),
    ] {
        open_account(&db, TABLE, rule);
        db.admin().run(&format!("BEGIN; {before}; {}; PREPARE TRANSACTION 'p'", entry(amount)));
        cluster.stop("immediate");
        cluster.start();
        db.reconnect();
        db.run(&entry(-1));
        db.admin().run("COMMIT PREPARED 'p'");
        assert_recovers(&db, before);
    }
}

#[test]
fn a_promotion() {
    let primary = Cluster::private("");
    let db = primary.db("");
    open_account(&db, TABLE, PER_GROUP);
    let standby = primary.standby();
    db.run(&entry(-70));
    standby.catch_up_with(&primary);
    assert_eq!(standby.admin().value("SELECT pg_promote()"), "t");
    assert_recovers(&standby.connect(&db.name, "owner"), "a promotion");
}

#[test]
fn logical_replication() {
    let cluster = Cluster::private("");
    let source = cluster.db(&format!("{TABLE}; ALTER TABLE t REPLICA IDENTITY FULL"));
    let target = cluster.db("");
    open_account(&target, TABLE, PER_GROUP);
    source.run(&entry(-70));
    source.admin().run("CREATE PUBLICATION p FOR TABLE t");
    source.admin().run("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')");
    target.admin().run(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION 'host={} dbname={} user=postgres'
         PUBLICATION p WITH (create_slot = false)",
        cluster.socket_dir().display(),
        source.name
    ));
    const ROWS: &str = "SELECT n FROM t WHERE abs(n) > 1 ORDER BY n";
    for write in ["SELECT", &entry(90), &entry(-30), "UPDATE t SET n = n - 5", "DELETE FROM t"] {
        source.run(write);
        wait_until("the rows arrive", || target.rows(ROWS) == source.rows(ROWS));
        assert_recovers(&target, write);
    }
}

#[test]
fn a_restore() {
    let db = Db::new("");
    for rule in [PER_GROUP, GUARDED] {
        open_account(&db, PARTITIONED, rule);
        db.run(&entry(-70));
        let (dump, copy) = (run(&mut db.tool("pg_dump")).ok(), Db::bare());
        assert!(!dump.contains("croft.totals"));
        copy.psql("postgres", dump).ok();
        assert_recovers(&copy, "a restore");
        copy.admin().run(&format!("{REPLICA}; {}", entry(-70)));
        assert_recovers(&copy, "replica mode in a restored table");
    }
}

#[test]
fn a_restore_of_rows_alone() {
    let (source, db) = (Db::new(&format!("{TABLE}; {}", entry(-70))), account(PER_GROUP));
    let dump = run(source.tool("pg_dump").args(["-a", "--disable-triggers", "-t", "t"])).ok();
    db.psql("postgres", dump).ok();
    assert_recovers(&db, "a restore of rows");
}

#[test]
fn pg_upgrade() {
    let old = Cluster::initdb(Cluster::shared().bindir(), &["--data-checksums"]);
    let new = Cluster::initdb(&upgrade_bindir(), &["--data-checksums"]);
    old.start();
    old.admin().run("CREATE ROLE owner LOGIN");
    let db = old.db("");
    open_account(&db, TABLE, PER_GROUP);
    db.admin().run(&format!("{REPLICA}; {}", entry(-70)));
    crate::dumps::forget_unknown_column_versions(&db.admin(), &new);
    old.stop("fast");
    let mut upgrade = new.server_tool("pg_upgrade");
    upgrade.args(["--no-sync", "-U", "postgres"]);
    upgrade.arg("-b").arg(old.bindir()).arg("-d").arg(old.data_dir());
    upgrade.arg("-B").arg(new.bindir()).arg("-D").arg(new.data_dir());
    run(&mut upgrade).ok();
    new.start();
    let upgraded = new.connect(&db.name, "owner");
    assert_recovers(&upgraded, "pg_upgrade");
    new.connect(&db.name, "postgres").run(&format!("{REPLICA}; {}", entry(-70)));
    assert_recovers(&upgraded, "replica mode in an upgraded table");
}

//! Rows change behind the totals' back.

use super::*;

/// Runs each script as a superuser, with `$write` a withdrawal and then a deposit, under each rule.
fn after_each(table: &str, scripts: &[&str]) {
    let db = Db::new("");
    let admin = db.admin();
    for rule in RULES {
        open_account(&db, table, rule);
        for (script, amount) in scripts.iter().flat_map(|script| [(script, -70), (script, 90)]) {
            let script = script
                .replace("$write", &entry(amount))
                .replace("$n", &amount.to_string())
                .replace("$on", rule.0);
            script.split("; COMMIT; ").for_each(|part| drop(admin.run(part)));
            assert_recovers(&db, &format!("{script} under {rule:?}"));
        }
    }
}

#[test]
fn replica_mode() {
    let scripts = [
        format!("{REPLICA}; $write"),
        format!("{REPLICA}; UPDATE t SET n = n + $n WHERE id = 1"),
        format!(
            "$write; COMMIT; {REPLICA}; DELETE FROM t WHERE id = (SELECT max(id) FROM t) AND n = $n"
        ),
        format!(
            "{REPLICA}; $write; {ORIGIN}; {}; SELECT croft.check_now(); {REPLICA}; $write",
            entry(-1)
        ),
        format!("BEGIN; {REPLICA}; SAVEPOINT s; $write; ROLLBACK TO s; $write; COMMIT"),
    ];
    after_each(TABLE, &scripts.each_ref().map(String::as_str));
    after_each(PARTITIONED, &[&format!("{REPLICA}; INSERT INTO t0 VALUES (-1, 1, $n)")]);
}

#[test]
fn disabled_triggers() {
    let replica = format!("ALTER TABLE t ENABLE TRIGGER ALL; COMMIT; {REPLICA}; $write");
    after_each(
        TABLE,
        &[
            "ALTER TABLE t DISABLE TRIGGER ALL; $write; ALTER TABLE t ENABLE TRIGGER ALL",
            "ALTER TABLE t DISABLE TRIGGER USER; COMMIT; $write; COMMIT; ALTER TABLE t ENABLE TRIGGER USER",
            &replica,
        ],
    );
    after_each(
        PARTITIONED,
        &[
            "ALTER TABLE t0 DISABLE TRIGGER ALL; INSERT INTO t0 VALUES (-1, 1, $n); ALTER TABLE t0 ENABLE TRIGGER ALL",
        ],
    );
}

#[test]
fn nothing_is_trusted_while_one_trigger_is_disabled() {
    let db = Db::new("");
    for (trigger, unseen) in [
        ("t0 DISABLE TRIGGER ALL", "INSERT INTO t0 VALUES (-1, 1, -70)".to_owned()),
        ("t DISABLE TRIGGER croft_checks_totals", format!("{REPLICA}; {}", entry(-70))),
    ] {
        open_account(&db, PARTITIONED, PER_GROUP);
        db.admin().run(&format!("ALTER TABLE {trigger}"));
        db.run(&entry(-1));
        db.admin().run(&unseen);
        assert_boundary(&db, trigger);
    }
}

#[test]
fn a_disabled_check() {
    after_each(
        TABLE,
        &[
            "SELECT croft.disable_check('$on'); COMMIT; $write; COMMIT; SELECT croft.enable_check('$on')",
            "$write; SELECT croft.disable_check('$on'); $write; SELECT croft.enable_check('$on')",
        ],
    );
}

#[test]
fn truncate() {
    let made = format!("TRUNCATE t; {FILL}; {FILL}; {}; SELECT croft.check_now()", entry(-1));
    let scripts = [
        format!("TRUNCATE t; {FILL}; $write"),
        format!("{FILL}; TRUNCATE t; {FILL}; $write"),
        format!("{REPLICA}; TRUNCATE t; {ORIGIN}; {FILL}; $write"),
        // The second one keeps the file.
        format!("{made}; {REPLICA}; TRUNCATE t; {ORIGIN}; {FILL}; $write"),
    ];
    after_each(TABLE, &scripts.each_ref().map(String::as_str));
}

#[test]
fn partitions() {
    const ATTACH: &str = "ALTER TABLE t ATTACH PARTITION t0 FOR VALUES FROM (MINVALUE) TO (0)";
    const CREATE: &str = "CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (MINVALUE) TO (0)";
    let db = Db::new("");
    for rule in RULES {
        open_account(&db, PARTITIONED, rule);
        for amount in [-70, 90] {
            let write = format!("INSERT INTO t0 VALUES (-1, 1, {amount})");
            for step in [
                &write,
                "ALTER TABLE t DETACH PARTITION t0",
                ATTACH,
                &format!("ALTER TABLE t DETACH PARTITION t0; {write}; {ATTACH}"),
                "TRUNCATE t0",
                &write,
                "DROP TABLE t0",
                CREATE,
            ] {
                db.run(step);
                assert_recovers(&db, &format!("{step} under {rule:?}"));
            }
        }
    }
}

#[test]
fn a_rewrite() {
    const RETYPE: &str =
        "ALTER TABLE t ALTER n TYPE numeric USING n + CASE id WHEN 1 THEN $n ELSE 0 END";
    after_each(TABLE, &[RETYPE, &format!("$write; {RETYPE}"), "$write; COMMIT; VACUUM FULL t"]);
    after_each(PARTITIONED, &[RETYPE]);
}

#[test]
fn a_new_type_that_rewrites_nothing() {
    let db = Db::new("");
    for (on, rule, options) in [IMMEDIATE, ("a", ASSERTION.1, ASSERTION.2)] {
        db.run(
            "DROP TABLE IF EXISTS a, t; CREATE TABLE a (); CREATE TABLE t (k timestamp, n int);
             INSERT INTO t SELECT 'epoch', 1 FROM generate_series(1, 400)",
        );
        db.add_with(on, rule, options);
        db.run("ALTER TABLE t ALTER k TYPE timestamptz");
        db.run("DELETE FROM t WHERE ctid IN (SELECT ctid FROM t LIMIT 300)");
        db.run("ALTER TABLE t ALTER k TYPE timestamp");
        db.rejects("INSERT INTO t VALUES ('epoch', -101)");
        db.run("INSERT INTO t VALUES ('epoch', -100)");
    }
}

#[test]
fn labels_of_an_enum_that_change_places() {
    let db = Db::new(
        "CREATE TYPE side AS ENUM ('in', 'out'); CREATE TABLE t (side side);
         INSERT INTO t SELECT 'in' FROM generate_series(1, 400)",
    );
    db.add("t", "whole_table(count(*) FILTER (WHERE side = 'out') <= 1)");
    for (old, new) in [("in", "x"), ("out", "in"), ("x", "out")] {
        db.run(&format!("ALTER TYPE side RENAME VALUE '{old}' TO '{new}'"));
    }
    db.run("INSERT INTO t VALUES ('in'), ('out')");
    db.rejects("INSERT INTO t VALUES ('in')");
}

#[test]
fn an_edit_of_the_rule() {
    let db = account(PER_GROUP);
    db.add_with("t", "per_group(k, sum(n / 2) >= -1)", "name => 'c', not_valid => true");
    db.rejects(&entry(-403));
    db.run(&entry(-402));
}

#[test]
fn a_load() {
    let db = account(WHOLE_TABLE);
    let loader = db.connect("owner");
    loader.run("SELECT croft.begin_load('t')");
    for amount in [-70, 90] {
        loader.run(&entry(amount));
        assert_recovers(&db, "a load's write");
    }
    loader.run(&format!("{}; SELECT croft.end_load('t')", entry(-70)));
    assert_recovers(&db, "a load");
}

#[test]
fn an_unseen_write_that_commits_after_the_group_was_read() {
    let db = account(PER_GROUP);
    let admin = db.admin();
    admin.run(&format!("{REPLICA}; {}", entry(5)));
    admin.run(&format!("BEGIN; {REPLICA}; {}", entry(-70)));
    db.run(&entry(-1));
    admin.run("COMMIT");
    assert_recovers(&db, "a late commit");
}

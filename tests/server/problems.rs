//! `enforced` and `problem` tell the truth, and `enable_check` repairs.

use croft_tests::*;

const SCHEMA: &str = "
    CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
    CREATE TABLE t (p int, a int) PARTITION BY LIST (p);
    CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE two PARTITION OF t FOR VALUES IN (2);
    INSERT INTO t VALUES (1, 1)";

const STATUS: &str = "SELECT enforced, problem FROM croft.checks";

/// A rule, its options, and a write that breaks it.
const CHECKS: &[(&str, &str, &str)] = &[
    ("a < 9", "", "INSERT INTO two VALUES (2, 9)"),
    ("a < 9", "on_failure => 'quarantine'", "UPDATE one SET a = 9"),
    ("unique(a)", "", "INSERT INTO t VALUES (2, 1)"),
    ("min_rows(1)", "", "TRUNCATE one"),
    ("per_group(a, count(*) = 1)", "", "INSERT INTO two VALUES (2, 1)"),
    ("a IN (SELECT id FROM parent)", "guard => true", "DELETE FROM parent"),
];

#[test]
fn whichever_trigger_is_damaged_the_view_says_so_and_enable_check_repairs_it() {
    for (rule, options, bad) in CHECKS {
        let db = Db::new(SCHEMA);
        let name = db.add_with("t", rule, options);
        let triggers = db.rows(
            "SELECT tgrelid::regclass, quote_ident(tgname) FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
             WHERE relnamespace = 'public'::regnamespace",
        );
        let mut noticed = 0;
        for (table, trigger) in triggers.iter().map(|line| line.split_once('|').unwrap()) {
            for damage in [
                format!("ALTER TABLE {table} DISABLE TRIGGER {trigger}"),
                format!("ALTER TABLE {table} ENABLE REPLICA TRIGGER {trigger}"),
                format!("DROP TRIGGER {trigger} ON {table}"),
            ] {
                // The server refuses to drop a partition's copy of a row trigger.
                if damage.starts_with("DROP") && trigger == "croft_checks_totals" && table != "t" {
                    db.fails(&damage).code("2BP01");
                    continue;
                }
                db.run(&format!("BEGIN; {damage}; SAVEPOINT damaged"));
                if db.count("croft.checks WHERE enforced") == 1 {
                    let outcome = db.attempt(&format!("{bad}; SELECT croft.check_now()"));
                    assert!(outcome.is_err(), "{rule} is said to be enforced after {damage}");
                    db.run("ROLLBACK TO damaged");
                } else {
                    assert_eq!(db.count("croft.checks WHERE problem IS NULL"), 0, "{damage}");
                    noticed += 1;
                }
                // Dropping the trigger that holds a definition drops that check.
                if db.count("croft.checks") == 1 {
                    db.run("SELECT croft.enable_check('t')");
                    assert_eq!(db.value(STATUS), "t|NULL", "{rule} after {damage}");
                    db.rejects(&format!("{bad}; SELECT croft.check_now()")).by(&name);
                }
                db.run("ROLLBACK");
            }
        }
        assert!(noticed > 0, "{rule}");
    }
}

#[test]
fn disabled_triggers_on_a_partition_or_a_guarded_table_are_named() {
    let db = Db::new(SCHEMA);
    db.add_with("t", "a IN (SELECT id FROM parent)", "guard => true");
    for table in ["two", "parent"] {
        db.run(&format!("ALTER TABLE {table} DISABLE TRIGGER USER"));
        let status = db.value(STATUS);
        assert!(status.starts_with("f|") && status.contains(table), "{status}");
        db.run(&format!("ALTER TABLE {table} ENABLE TRIGGER USER"));
        assert_eq!(db.value(STATUS), "t|NULL");
    }
}

#[test]
fn enable_check_finds_what_was_written_while_triggers_were_disabled() {
    let db = Db::new(SCHEMA);
    db.add("t", "a < 9");
    db.run("ALTER TABLE two DISABLE TRIGGER USER; INSERT INTO two VALUES (2, 9)");
    db.rejects("SELECT croft.enable_check('t')").by("check_a");
}

#[test]
fn other_changes_do_not_switch_disabled_triggers_back_on_midway() {
    let db = Db::new("CREATE TABLE t (a int, b int)");
    db.add("t", "a < 9");
    db.run("ALTER TABLE t DISABLE TRIGGER USER; ALTER TABLE t RENAME a TO c; ALTER TABLE t DROP b");
    db.quiet("INSERT INTO t VALUES (9)");
    assert_eq!(db.count("croft.checks WHERE NOT enforced"), 1);
}

#[test]
fn an_index_dropped_unnoticed_is_a_problem_but_no_hole() {
    for users_index in ["", "CREATE INDEX ON t (a)"] {
        let db = Db::new(&format!("{SCHEMA}; {users_index}"));
        db.add("t", "unique(a)");
        let cached = db.connect("owner");
        cached.rejects("INSERT INTO t VALUES (2, 1)");
        let index =
            db.value("SELECT indexrelid::regclass FROM pg_index WHERE indrelid = 't'::regclass");
        crate::dropped_indexes::drop_unnoticed(&db, &index);
        assert_eq!(db.count("croft.checks WHERE problem ~ 'index'"), 1);
        assert_eq!(db.count("croft.checks WHERE NOT enforced"), 1);
        cached.fails("INSERT INTO t VALUES (2, 1)");
        db.run("SELECT croft.enable_check('t')");
        assert_eq!(db.value(STATUS), "t|NULL");
        cached.rejects("INSERT INTO t VALUES (2, 1)").by("unique_a");
        cached.quiet("INSERT INTO t VALUES (2, 2)");
    }
}

#[test]
fn renamed_triggers_and_indexes_open_no_hole() {
    let db = Db::new("CREATE TABLE t AS SELECT 1 AS a");
    db.add("t", "unique(a)");
    for rename in db.rows(
        "SELECT format('ALTER TRIGGER %I ON t RENAME TO r%s', tgname, oid) FROM pg_trigger WHERE tgrelid = 't'::regclass
         UNION ALL SELECT format('ALTER INDEX %s RENAME TO i', indexrelid::regclass) FROM pg_index WHERE indrelid = 't'::regclass",
    ) {
        if let Err(refusal) = db.attempt(&rename) {
            refusal.code("0A000");
        }
        db.rejects("INSERT INTO t VALUES (1)").by("unique_a");
    }
    db.run("SELECT croft.drop_check('t', 'unique_a')");
    assert_eq!(crate::shop::leftover_triggers(&db), 0);
}

#[test]
fn replica_mode_skips_checks_as_it_skips_foreign_keys() {
    let db = Db::new(SCHEMA);
    for (rule, options, _) in &CHECKS[1..] {
        db.add_with("t", rule, options);
    }
    let admin = db.admin();
    admin.quiet("SET session_replication_role = replica; INSERT INTO t VALUES (1, 1), (2, 9); DELETE FROM parent");
    assert_eq!(db.count("t"), 3);
    admin.rejects("RESET session_replication_role; INSERT INTO t VALUES (1, 1)");
}

#[test]
fn a_table_that_the_owner_can_no_longer_read_is_a_problem() {
    for (change, undo, cause) in [
        ("ALTER TABLE t OWNER TO writer", "ALTER TABLE t OWNER TO owner", "permission denied"),
        (
            "ALTER TABLE p ENABLE ROW LEVEL SECURITY",
            "ALTER TABLE p DISABLE ROW LEVEL SECURITY",
            "row-level security",
        ),
    ] {
        let db = Db::new("CREATE TABLE t (a int)");
        let admin = db.admin();
        admin.run("CREATE TABLE p AS SELECT 1 AS id; GRANT ALL ON p TO owner");
        db.add_with("t", "a IN (SELECT id FROM p)", "guard => true");
        admin.run(change);
        let problem = admin.value("SELECT problem FROM croft.checks");
        assert!(problem.contains(cause), "{change}: {problem}");
        admin.fails("INSERT INTO t VALUES (1)").mentions(cause);
        admin.run(undo);
        assert_eq!(admin.value(STATUS), "t|NULL");
        admin.quiet("INSERT INTO t VALUES (1)");
    }
}

/// A way to keep the owner out of `$t`, and the way back.
const LOCKOUTS: [(&str, &str); 2] = [
    ("REVOKE USAGE ON SCHEMA s FROM owner", "GRANT USAGE ON SCHEMA s TO owner"),
    ("REVOKE ALL ON $t FROM owner", "GRANT ALL ON $t TO owner"),
];

fn in_anothers_schema() -> (Db, Conn) {
    let db = Db::new("");
    let admin = db.admin();
    admin.run("CREATE SCHEMA s; GRANT ALL ON SCHEMA s TO owner");
    db.run("CREATE TABLE s.t AS SELECT 1 AS a");
    (db, admin)
}

#[test]
fn an_owner_kept_out_of_its_own_table_is_a_problem_for_the_rules_that_read_it() {
    let (db, admin) = in_anothers_schema();
    for (rule, bad, reads_the_table) in [
        ("unique(a)", "INSERT INTO s.t VALUES (1)", true),
        ("min_rows(1)", "DELETE FROM s.t", true),
        ("per_group(a, count(*) = 1)", "INSERT INTO s.t VALUES (1)", true),
        ("whole_table(sum(a) = 1)", "INSERT INTO s.t VALUES (1)", true),
        ("a > 0", "INSERT INTO s.t VALUES (0)", false),
        ("row_count(min => 2)", "INSERT INTO s.t VALUES (1)", false),
    ] {
        db.add_with("s.t", rule, "name => 'c'");
        for (lock_out, let_in) in LOCKOUTS {
            admin.run(&lock_out.replace("$t", "s.t"));
            let (status, error) = (admin.value(STATUS), admin.fails(bad));
            if reads_the_table {
                assert!(
                    status.starts_with("f|it cannot run: permission denied"),
                    "{rule}: {status}"
                );
            } else {
                assert_eq!(status, "t|NULL", "{rule}");
                error.starts("CHECK_FAILED");
            }
            admin.run(&let_in.replace("$t", "s.t"));
            assert_eq!(admin.value(STATUS), "t|NULL", "{rule}");
            admin.rejects(bad).by("c");
        }
        db.run("SELECT croft.drop_check('s.t', 'c')");
    }
}

#[test]
fn an_owner_kept_out_of_its_quarantine_table_is_a_problem_but_no_hole() {
    for (rule, mode) in [("a > 0", "quarantine"), ("per_batch(min(a) > 0)", "quarantine_batch")] {
        let (db, admin) = in_anothers_schema();
        db.add_with("s.t", rule, &format!("on_failure => '{mode}'"));
        for (lock_out, let_in) in LOCKOUTS {
            admin.run(&lock_out.replace("$t", "s.t_quarantine"));
            assert_eq!(
                admin.value(STATUS),
                "t|the table's owner may not write to s.t_quarantine, so a write with failing rows is refused"
            );
            admin.fails("INSERT INTO s.t VALUES (0)").mentions("permission denied");
            admin.run(&let_in.replace("$t", "s.t_quarantine"));
            assert_eq!(admin.value(STATUS), "t|NULL");
            admin.run("INSERT INTO s.t VALUES (0)");
        }
        assert_eq!((db.count("s.t"), db.count("s.t_quarantine")), (1, 2));
    }
}

#[test]
fn an_owner_who_cannot_take_a_batch_out_again_is_a_problem_but_no_hole() {
    let (db, admin) = in_anothers_schema();
    db.add_with("s.t", "per_batch(min(a) > 0)", "on_failure => 'quarantine_batch'");
    for lock_out in ["DELETE ON s.t", "SELECT ON s.t"] {
        admin.run(&format!("REVOKE {lock_out} FROM owner"));
        assert_eq!(
            admin.value(STATUS),
            "t|the table's owner may not select and delete its rows, so a failing batch is refused"
        );
        admin.rejects("INSERT INTO s.t VALUES (0)").mentions("permission denied");
        admin.run(&format!("GRANT {lock_out} TO owner"));
        assert_eq!(admin.value(STATUS), "t|NULL");
        admin.run("INSERT INTO s.t VALUES (0)");
    }
    assert_eq!((db.count("s.t"), db.count("s.t_quarantine")), (1, 2));
}

#[test]
fn a_unique_that_a_native_index_enforces_needs_no_privilege() {
    let db = Db::new("CREATE TABLE t (a int UNIQUE)");
    db.add("t", "unique(a)");
    db.run("REVOKE SELECT ON t FROM owner; INSERT INTO t VALUES (1)");
    assert_eq!(db.value(STATUS), "t|NULL");
    db.fails("INSERT INTO t VALUES (1)").code("23505");
}

#[test]
fn an_unlogged_table_is_no_problem_on_a_standby() {
    let primary = Cluster::private("");
    let db = primary.db("CREATE UNLOGGED TABLE t (a int); CREATE TABLE c (x int)");
    for rule in ["unique(a)", "min_rows(1)", "per_group(a, count(*) = 1)"] {
        db.add("t", rule);
    }
    db.add("c", "x IN (SELECT a FROM t)");
    let standby = primary.standby();
    assert_eq!(standby.connect(&db.name, "owner").rows(STATUS), ["t|NULL"; 4]);
}

#[test]
fn a_renamed_role_is_a_problem_until_dumps_would_have_its_new_name() {
    let db = Db::new("CREATE TABLE t (a int)");
    let old = db.new_role("");
    let new = format!("new_{old}");
    let name = db.add_with("t", "row_count(min => 2)", &format!("for_role => '{old}'"));
    db.admin().run(&format!("GRANT INSERT ON t TO {old}; ALTER ROLE {old} RENAME TO {new}"));
    assert_eq!(
        db.count(&format!("croft.checks WHERE enforced AND problem ~ '{new}.*enable_check'")),
        1
    );
    db.connect(&new).rejects("INSERT INTO t VALUES (1)").by(&name);
    db.run("SELECT croft.enable_check('t')");
    assert_eq!(db.value(STATUS), "t|NULL");

    let copy = Db::bare();
    copy.psql("postgres", run(&mut db.tool("pg_dump")).ok()).ok();
    copy.quiet("INSERT INTO t VALUES (1)");
    copy.connect(&new).rejects("INSERT INTO t VALUES (1)").by(&name);
}

#[test]
fn a_check_whose_function_has_turned_volatile_is_still_enforced_and_says_so() {
    let db = Db::new(
        "CREATE TABLE t (a int); CREATE TABLE p AS SELECT 1 AS id;
         CREATE FUNCTION same(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END'",
    );
    db.add("t", "same(a) > 0");
    db.add("t", "same(a) IN (SELECT id FROM p)");
    db.run("ALTER FUNCTION same VOLATILE");
    assert_eq!(db.count("croft.checks WHERE enforced AND problem IS NULL"), 2);
    db.rejects("INSERT INTO t VALUES (0)").mentions("also failing");
}

#[test]
fn a_checks_last_index_is_not_dropped_concurrently() {
    let db = Db::new(
        "CREATE TABLE t (a int, b int); CREATE INDEX mine ON t (a); CREATE INDEX idle ON t (b)",
    );
    db.add("t", "unique(a)");
    db.fails("DROP INDEX CONCURRENTLY mine").code("2BP01").says("unique_a");
    db.quiet("INSERT INTO t VALUES (1)");
    db.quiet("DROP INDEX CONCURRENTLY idle");
    db.quiet("CREATE INDEX CONCURRENTLY wider ON t (a, b)");
    db.quiet("DROP INDEX CONCURRENTLY mine");
    db.rejects("INSERT INTO t VALUES (1)").code("23505");
}

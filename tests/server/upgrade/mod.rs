//! What 0.1.0 made keeps working: under today's library, after the update, and from a dump.

pub mod depot;
mod format_2;

use std::collections::BTreeSet;

use croft_tests::*;
use depot::UPDATE;

#[track_caller]
fn assert_works(db: &Db) {
    depot::assert_listed(db);
    depot::assert_enforced(db);
    depot::assert_replays(db);
    depot::assert_manageable(db);
    depot::assert_follows_ddl(db);
}

/// Shows only the lines that differ.
#[track_caller]
fn assert_same_lines(left: &[String], right: &[String]) {
    let (lefts, rights): (BTreeSet<_>, BTreeSet<_>) =
        (left.iter().collect(), right.iter().collect());
    assert!(
        left == right,
        "only on the left: {:#?}\nonly on the right: {:#?}",
        &lefts - &rights,
        &rights - &lefts
    );
}

fn version(conn: &Conn) -> String {
    conn.value("SELECT extversion FROM pg_extension WHERE extname = 'croft_checks'")
}

/// Every trigger on a user's table, as a schema-diff tool sees it.
fn triggers(conn: &Conn) -> Vec<String> {
    let mut triggers = conn.rows(
        "SELECT pg_get_triggerdef(t.oid) || ';' FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
         WHERE relnamespace <> 'croft'::regnamespace",
    );
    triggers.sort();
    triggers
}

/// The triggers that 0.1.0 dumped.
fn old_triggers() -> Vec<String> {
    let dump = depot::fixture("dump.sql");
    let mut triggers: Vec<_> =
        dump.lines().filter(|line| line.starts_with("CREATE TRIGGER")).map(String::from).collect();
    triggers.sort();
    triggers
}

#[test]
fn the_database_that_these_tests_start_from_is_as_0_1_0_left_it() {
    let db = depot::before_update();
    assert_eq!(version(&db), "0.1.0");
    assert_same_lines(&triggers(&db), &old_triggers());
    assert_eq!(db.count("croft.catalog WHERE definition ->> 'format' = '1'"), 32);
    assert_eq!(
        db.rows("SELECT position FROM croft.checks WHERE tbl = 'depot.orders'::regclass"),
        ["2", "4", "5", "6", "7", "8", "9", "10"]
    );
    assert_eq!(db.count("pg_event_trigger WHERE evtenabled = 'A'"), 3);
}

#[test]
fn checks_work_before_the_update() {
    let db = depot::before_update();
    assert_works(&db);
    assert_eq!(version(&db), "0.1.0");
}

/// A connection may still have 0.1.0's library, whose locks on keys are not today's.
#[test]
fn the_writers_of_a_guarded_rule_take_turns_until_the_update() {
    for (db, takes_turns) in [(depot::before_update(), true), (depot::after_update(), false)] {
        let order = |id, customer| {
            format!("INSERT INTO depot.orders (id, customer, amount) VALUES ({id}, {customer}, 1)")
        };
        db.run(&format!("BEGIN; {}; SELECT croft.check_now()", order(101, 1)));
        let other = db.connect("owner");
        let second = other.start(&order(102, 2));
        assert_eq!(second.blocked, takes_turns);
        db.run("COMMIT");
        second.finish().unwrap();
    }
}

#[test]
fn checks_work_after_the_update() {
    let db = depot::after_update();
    assert_eq!(version(&db), version(&Db::new("")));
    assert_works(&db);
}

#[test]
fn checks_work_when_restored_from_an_old_dump() {
    let db = depot::restored();
    assert_eq!(version(&db), version(&Db::new("")));
    assert_works(&db);
}

#[test]
fn an_old_structure_file_is_loaded_by_a_role_that_is_no_superuser() {
    let db = depot::restored_by_owner();
    depot::assert_listed(&db);
    db.rejects("INSERT INTO depot.orders (id, amount, state) VALUES (1, 1000, 'void')").by("small");
    db.notice("INSERT INTO depot.events VALUES (1, 25, -1)").starts("QUARANTINED");
}

#[test]
fn a_connection_that_has_written_goes_on_through_the_update() {
    let db = depot::before_update();
    depot::assert_enforced(&db);
    db.admin().quiet(UPDATE);
    assert_works(&db);
}

#[test]
fn an_update_that_is_rolled_back_changes_nothing() {
    let db = depot::before_update();
    let catalog = "TABLE croft.catalog ORDER BY tbl, name";
    let before = db.rows(catalog);
    db.admin().run(&format!("BEGIN; {UPDATE}; ROLLBACK"));
    assert_same_lines(&triggers(&db), &old_triggers());
    assert_same_lines(&db.rows(catalog), &before);
    depot::assert_enforced(&db);
}

#[test]
fn the_update_keeps_what_each_check_depends_on() {
    let db = depot::before_update();
    let dependencies = "SELECT tbl::regclass, name, names_objects, for_role,
                               ARRAY(SELECT unnest(reads) ORDER BY 1), ARRAY(SELECT unnest(watches) ORDER BY 1),
                               ARRAY(SELECT unnest(relations) ORDER BY 1), ARRAY(SELECT unnest(needs) ORDER BY 1)
                        FROM croft.catalog ORDER BY 1, 2";
    let before = db.rows(dependencies);
    db.admin().quiet(UPDATE);
    assert_same_lines(&db.rows(dependencies), &before);
}

#[test]
fn a_broken_check_neither_stops_the_update_nor_is_hidden_by_it() {
    let db = depot::before_update();
    crate::dropped_indexes::drop_unnoticed(&db, "depot.customers_one_email_idx");
    db.run(
        "ALTER TABLE depot.ledger DISABLE TRIGGER croft_checks_insert;
         ALTER TRIGGER croft_check_small ON depot.orders RENAME TO renamed",
    );
    let broken = "SELECT name FROM croft.checks WHERE NOT enforced ORDER BY 1";
    assert_eq!(db.rows(broken), ["balanced", "filled", "modest", "one_email", "switched_off"]);
    let before = depot::checks(&db);
    db.admin().run(UPDATE);
    assert_same_lines(&depot::checks(&db), &before);
    db.run("SELECT croft.enable_check('depot.ledger'), croft.enable_check('depot.customers')");
    assert_works(&db);
}

#[test]
fn the_update_scans_no_table_or_index_of_a_user() {
    let db = depot::before_update();
    let used = "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'depot'::regnamespace
                AND pg_stat_get_xact_numscans(oid) > 0";
    let admin = db.admin();
    admin.run(&format!("BEGIN; {UPDATE}; SET CONSTRAINTS ALL IMMEDIATE"));
    assert_eq!(admin.rows(used), [""; 0]);
    admin.run("TABLE depot.lax");
    assert_eq!(admin.rows(used), ["depot.lax"]);
}

/// The extension's objects, and all that is said of each, without an OID.
fn extension_schema(db: &Db) -> Vec<String> {
    const OURS: &str = "'croft'::regnamespace";
    let relations = format!("(SELECT oid FROM pg_class WHERE relnamespace = {OURS})");
    let members = "(SELECT classid, objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                    WHERE deptype = 'e' AND extname = 'croft_checks') member";
    let queries = [
        "SELECT extversion, extnamespace::regnamespace, extrelocatable, extconfig::regclass[], extcondition,
                obj_description(oid, 'pg_extension')
         FROM pg_extension WHERE extname = 'croft_checks'".to_owned(),
        format!("SELECT nspowner::regrole, nspacl, obj_description(oid, 'pg_namespace') FROM pg_namespace WHERE oid = {OURS}"),
        format!("SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name) FROM {members}"),
        // pg_dump leaves out the privileges that are listed here.
        format!(
            "SELECT pg_describe_object(classoid, objoid, objsubid), initprivs
             FROM pg_init_privs JOIN {members} ON (classid, objid) = (classoid, objoid)"
        ),
        format!("SELECT pg_get_functiondef(oid), proowner::regrole, proacl FROM pg_proc WHERE pronamespace = {OURS}"),
        format!(
            "SELECT relname, relkind, relpersistence, relowner::regrole, relacl, reloptions, relreplident, relrowsecurity,
                    pg_get_viewdef(oid), pg_get_indexdef(oid), obj_description(oid, 'pg_class')
             FROM pg_class WHERE relnamespace = {OURS}"
        ),
        format!(
            "SELECT attrelid::regclass, rank() OVER (PARTITION BY attrelid ORDER BY attnum), attname,
                    format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull, attidentity, attgenerated,
                    attacl, pg_get_expr(adbin, adrelid), col_description(attrelid, attnum)
             FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
             WHERE attrelid IN {relations} AND attnum > 0 AND NOT attisdropped"
        ),
        format!(
            "SELECT conrelid::regclass, conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')
             FROM pg_constraint WHERE connamespace = {OURS}"
        ),
        format!(
            "SELECT pg_get_triggerdef(oid), tgenabled, obj_description(oid, 'pg_trigger')
             FROM pg_trigger WHERE tgrelid IN {relations}"
        ),
        format!(
            "SELECT typname, typtype, typacl, ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
             FROM pg_type t WHERE typnamespace = {OURS}"
        ),
        "SELECT evtname, evtevent, evtfoid::regproc, evtenabled, evttags FROM pg_event_trigger".to_owned(),
    ];
    let section = |sql: &String| {
        let mut rows = db.rows(sql);
        assert!(!rows.is_empty(), "nothing from {sql}");
        rows.sort();
        rows
    };
    queries.iter().flat_map(section).collect()
}

#[test]
fn the_updated_extension_equals_a_fresh_one() {
    let fresh = extension_schema(&Db::new(""));
    let db = Db::bare();
    db.admin().run("CREATE EXTENSION croft_checks VERSION '0.1.0'");
    db.admin().quiet(UPDATE);
    assert_same_lines(&extension_schema(&db), &fresh);
    assert_same_lines(&extension_schema(&depot::after_update()), &fresh);
}

#[test]
fn the_updated_extension_equals_a_fresh_one_under_default_privileges() {
    let schema_after = |install: &str| {
        let db = Db::bare();
        db.admin().run(&format!(
            "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO stranger;
             ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
             CREATE EXTENSION croft_checks {install}"
        ));
        extension_schema(&db)
    };
    assert_same_lines(&schema_after(&format!("VERSION '0.1.0'; {UPDATE}")), &schema_after(""));
}

/// `pg_dump --schema-only`, without its random key.
fn structure(db: &Db) -> Vec<String> {
    let text = run(db.tool("pg_dump").arg("--schema-only")).ok();
    let is_key = |line: &&str| line.starts_with("\\restrict") || line.starts_with("\\unrestrict");
    text.lines().filter(|line| !is_key(line)).map(String::from).collect()
}

#[test]
fn an_updated_database_and_a_restored_one_have_the_structure_of_a_new_one() {
    let fresh = structure(&depot::made_afresh());
    for db in [depot::after_update(), depot::without_gaps(depot::restored())] {
        // Only this gives a quarantine table of 0.1.0 its `croft_error`.
        assert_eq!(db.count("pg_attribute WHERE attname = 'croft_error'"), 0);
        db.admin().run(
            "SELECT croft.enable_check(tbl, min(name)) FROM croft.checks
             WHERE quarantine IS NOT NULL AND validated AND enforced GROUP BY tbl",
        );
        assert_same_lines(&structure(&db), &fresh);
    }
}

#[test]
fn a_dump_of_an_updated_database_keeps_the_checks_and_their_order() {
    let db = depot::after_update();
    let archive = db.cluster.scratch_path("dump");
    run(db.tool("pg_dump").args(["-Fc", "-f"]).arg(&archive)).ok();
    for how in ["--single-transaction", "-j4"] {
        let copy = Db::bare();
        run(copy.tool("pg_restore").args(["--exit-on-error", how, "-d", &copy.name]).arg(&archive))
            .ok();
        assert_same_lines(&structure(&copy), &structure(&db));
        assert_works(&copy);
    }
}

//! Both forms with partitions, DDL, dumps, specs and the inspecting functions.

use super::*;

const CYCLE: &str = "INSERT INTO orgs VALUES (7, 7)";

/// An organisation's `seats` stands in for its parent.
fn with_both(setup: &str) -> Db {
    let db = Db::new(setup);
    db.run(&add_assertion("seats", SEATS, ""));
    db.add_with("orgs", "acyclic(id, seats)", "name => 'tree', filter => 'id > 2'");
    db
}

#[track_caller]
fn assert_enforced(db: &Conn) {
    db.rejects(ONE_TOO_MANY).by("seats");
    db.rejects(CYCLE).by("tree");
    assert_eq!(db.count("croft.checks WHERE problem IS NULL AND validated"), 2);
}

#[test]
fn partitions_are_one_table() {
    let db = with_both(
        "CREATE TABLE orgs (id int, seats int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF orgs FOR VALUES FROM (0) TO (10);
         CREATE TABLE members (id int, org int) PARTITION BY LIST (id);
         CREATE TABLE first PARTITION OF members FOR VALUES IN (1);
         CREATE TABLE second (org int, id int);
         ALTER TABLE members ATTACH PARTITION second FOR VALUES IN (2);
         INSERT INTO orgs VALUES (1, 1), (2, 2), (3, 13);
         INSERT INTO members VALUES (1, 1)",
    );
    assert_enforced(&db);
    db.rejects("INSERT INTO second (id, org) VALUES (2, 1)").by("seats");
    db.rejects("UPDATE low SET seats = 0 WHERE id = 1").by("seats");
    db.run("UPDATE members SET id = 2");
    db.run("CREATE TABLE third AS SELECT 3 AS id, 1 AS org; CREATE TABLE high AS SELECT 13 AS id, 3 AS seats");
    db.fails("ALTER TABLE members ATTACH PARTITION third FOR VALUES IN (3)").by("seats");
    db.fails("ALTER TABLE orgs ATTACH PARTITION high DEFAULT").by("tree");
    db.run("CREATE TABLE rest PARTITION OF orgs DEFAULT");
    db.rejects("INSERT INTO rest VALUES (13, 3)").by("tree");
    db.run(&add_assertion(
        "has_org",
        "NOT EXISTS (SELECT FROM members WHERE org NOT IN (SELECT id FROM orgs))",
        "",
    ));
    for removal in ["TRUNCATE low", "ALTER TABLE orgs DETACH PARTITION low", "DROP TABLE low"] {
        db.fails(removal).by("has_org");
    }
    db.run("ALTER TABLE members DETACH PARTITION second; INSERT INTO second VALUES (1, 2)");
}

#[test]
fn renames_and_type_changes_are_followed() {
    let db = with_both(ORGS);
    db.run(
        "ALTER TABLE orgs RENAME seats TO room; ALTER TABLE members RENAME org TO team;
         CREATE SCHEMA moved; ALTER TABLE members SET SCHEMA moved; SET search_path = public, moved;
         ALTER TABLE orgs DROP secret, ALTER id TYPE bigint; ALTER TABLE members ALTER team TYPE numeric",
    );
    assert_enforced(&db);
    db.fails("ALTER TABLE orgs ALTER room TYPE int USING 0").by("seats");
    db.run("INSERT INTO members VALUES (3, 2); INSERT INTO orgs VALUES (7, 6)");
    db.fails("ALTER TABLE members ALTER team TYPE int USING 1").by("seats");
    db.fails("ALTER TABLE orgs ALTER room TYPE int USING id").by("tree");
    db.fails("ALTER TABLE members ALTER team TYPE text");
    db.run("ALTER TABLE orgs RENAME TO teams");
    db.rejects(ONE_TOO_MANY).by("seats");
    db.run("SELECT croft.apply('teams', croft.export('teams'))");
    db.rejects(ONE_TOO_MANY).by("seats");
}

#[test]
fn what_they_read_is_not_dropped_silently() {
    let db = with_both(ORGS);
    for drop in ["DROP TABLE members", "ALTER TABLE members DROP org"] {
        db.fails(drop).code("2BP01").mentions("seats");
    }
    assert_enforced(&db);
    db.run("DROP TABLE members CASCADE");
    assert_eq!(db.rows("SELECT name FROM croft.checks"), ["tree"]);
    db.run("ALTER TABLE orgs DROP seats CASCADE; INSERT INTO orgs VALUES (7)");
    assert_eq!(db.count("croft.checks"), 0);
}

#[test]
fn dropping_its_table_frees_the_others() {
    let db = with_both(ORGS);
    db.run(&format!("DROP TABLE orgs; {ONE_TOO_MANY}"));
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 'members'::regclass"), 0);
}

#[test]
fn a_dump_brings_them_back() {
    let (db, copy) = (with_both(ORGS), Db::bare());
    copy.psql("postgres", run(&mut db.tool("pg_dump")).ok()).ok();
    assert_enforced(&copy);
    let explain = "SELECT * FROM croft.explain('orgs')";
    assert_eq!(copy.rows(explain), db.rows(explain));
}

#[test]
fn an_export_applies_elsewhere() {
    let (db, copy) = (with_both(ORGS), Db::new(ORGS));
    let export = "SELECT croft.export('orgs')";
    copy.run(&format!("SELECT croft.apply('orgs', {})", lit(&db.value(export))));
    assert_enforced(&copy);
    assert_eq!(copy.value(export), db.value(export));
}

#[test]
fn audit_and_failing_rows_see_what_slipped_in() {
    let db = with_both(ORGS);
    let audit = "SELECT name, ok, failing FROM croft.audit('orgs') ORDER BY name";
    assert_eq!(db.rows(audit), ["seats|t|0", "tree|t|0"]);
    db.admin().run(&format!("SET session_replication_role = replica; {ONE_TOO_MANY}; {CYCLE}"));
    assert_eq!(db.rows(audit), ["seats|f|1", "tree|f|1"]);
    assert_eq!(db.rows("SELECT id FROM croft.failing_rows(NULL::orgs, 'tree')"), ["7"]);
    db.fails("SELECT croft.failing_rows(NULL::orgs, 'seats')").code_in(&["22023", "0A000"]);
}

#[test]
fn preview_judges_and_rolls_back() {
    let db = with_both(ORGS);
    let failing =
        |write| db.rows(&format!("SELECT name FROM croft.preview({}) WHERE NOT ok", lit(write)));
    assert_eq!(failing(ONE_TOO_MANY), ["seats"]);
    assert_eq!(failing(CYCLE), ["tree"]);
    assert!(failing("INSERT INTO members VALUES (2, 2)").is_empty());
    assert_eq!((db.count("members"), db.count("orgs")), (1, 2));
}

#[test]
fn try_check_and_lint_take_them() {
    let db = Db::new(&format!("{ORGS}; GRANT SELECT ON orgs TO reader"));
    let seats = format!("assertion({SEATS})");
    let attempt =
        |rule: &str| format!("SELECT ok, failing FROM croft.try_check('orgs', {})", lit(rule));
    assert_eq!(db.value(&attempt(&seats)), "t|0");
    db.run(ONE_TOO_MANY);
    assert_eq!(db.value(&attempt(&seats)), "f|1");
    let reader = db.connect("reader");
    assert_eq!(reader.value(&attempt("acyclic(id, seats)")), "f|2");
    reader.fails(&attempt(&seats)).code("42501");
    for (rule, valid) in [
        (&*seats, "t"),
        ("acyclic(id, seats)", "t"),
        ("assertion(EXISTS (SELECT FROM nowhere))", "f"),
        ("assertion(1)", "f"),
        ("acyclic(id, secret)", "f"),
    ] {
        let lint = format!("SELECT valid FROM croft.lint('orgs', ARRAY[{}])", lit(rule));
        assert_eq!(db.value(&lint), valid, "{rule}");
    }
}

#[test]
fn explain_has_a_row_for_each_check_table_and_event() {
    let db = with_both(ORGS);
    assert_eq!(db.count("croft.explain('orgs')"), 12);
    assert_eq!(
        db.rows(
            "SELECT event, split_part(reads, ':', 1), advice FROM croft.explain('orgs', 'seats')
             WHERE written = 'members'::regclass"
        ),
        [
            "insert|totals, or the rows of a small group|NULL",
            "update of org|totals, or the rows of a small group|NULL",
            "delete|nothing|NULL",
            "truncate|nothing|NULL"
        ]
    );
    db.fails("SELECT croft.explain('orgs', 'none')").code("42704");
}

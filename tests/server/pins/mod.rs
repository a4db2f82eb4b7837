//! Checks outlive a replaced table.

mod faults;
mod readers;
pub mod restores;
mod swaps;

use croft_tests::*;

const NEW: &str = "CREATE TABLE t (id int, amount int)";

fn pinned() -> Db {
    let db = Db::new(NEW);
    db.add_with("t", "amount >= 0", "name => 'sign'");
    db.run("SELECT croft.set_key('t', '{id}'), croft.pin('t')");
    db
}

pub fn listed(conn: &Conn) -> Vec<String> {
    conn.rows("SELECT name, owner, tbl IS NULL, spec FROM croft.pins ORDER BY name")
}

fn export(conn: &Conn) -> String {
    conn.value("SELECT croft.export('t')")
}

#[test]
fn each_way_of_taking_the_name_gives_the_checks_and_judges_the_rows() {
    let db = pinned();
    db.run("CREATE SCHEMA staging");
    let spec = export(&db);
    for take in [
        "CREATE TABLE t AS SELECT 1 id, ? amount",
        "SELECT 1 id, ? amount INTO t",
        "CREATE TABLE t (amount bigint, id int); INSERT INTO t VALUES (?, 1)",
        "CREATE TABLE fresh AS SELECT 1 id, ? amount; ALTER TABLE fresh RENAME TO t",
        "CREATE TABLE staging.t AS SELECT 1 id, ? amount; ALTER TABLE staging.t SET SCHEMA public",
        "CREATE TABLE t (id int, amount int) PARTITION BY LIST (id);
         CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO part VALUES (1, ?)",
    ] {
        db.quiet("DROP TABLE t");
        assert_eq!(listed(&db), [format!("public.t|owner|t|{spec}")]);
        db.rejects(&take.replace('?', "-1")).by("sign");
        db.run(&take.replace('?', "1"));
        assert_eq!(export(&db), spec, "{take}");
        assert_eq!(listed(&db), [format!("public.t|owner|f|{spec}")]);
        db.rejects("INSERT INTO t (id, amount) VALUES (1, 1)").by("unique_id");
    }
}

#[test]
fn an_empty_table_is_judged_from_its_first_write_and_a_misfit_is_refused() {
    let db = pinned();
    db.add("t", "row_count(min => 2)");
    db.add("t", "min_rows(2)");
    db.run("DROP TABLE t");
    db.fails("CREATE TABLE t (id int)").code("42P17").says("amount").mentions("croft.unpin");
    db.rejects("CREATE TABLE t AS SELECT 1 id, 1 amount");
    db.run(NEW);
    db.rejects("INSERT INTO t VALUES (1, 1)").by("row_count");
}

#[test]
fn the_pin_follows_changes_to_the_checks() {
    let db = pinned();
    db.add_with("t", "amount < 10", "name => 'small', message => 'less'");
    db.add_with("t", "id > 5", "name => 'off'");
    db.run("SELECT croft.drop_check('t', 'sign'), croft.disable_check('t', 'off'); ALTER TABLE t RENAME amount TO n");
    let spec = export(&db);
    assert_eq!(db.value("SELECT spec FROM croft.pins"), spec);
    db.run("DROP TABLE t; CREATE TABLE t AS SELECT 1 id, -1 n");
    assert_eq!(export(&db), spec);
    db.rejects("INSERT INTO t VALUES (2, 10)").by("small");
}

#[test]
fn a_swap_passes_the_quarantine_on() {
    for (away, old) in [
        ("RENAME TO t__dbt_backup", "t__dbt_backup"),
        ("RENAME TO old", "old"),
        ("SET SCHEMA archive", "archive.t"),
    ] {
        let db = pinned();
        db.add_with("t", "amount < 100", "on_failure => 'quarantine'");
        db.add("t", "NOT EXISTS (SELECT FROM t other WHERE other.id = -amount)");
        db.run("CREATE SCHEMA archive; INSERT INTO t VALUES (1, 100)");
        let spec = export(&db);
        for round in 2..4 {
            db.run(&format!(
                "CREATE TABLE tmp AS VALUES ({round}, 100), (9, 1);
                 ALTER TABLE tmp RENAME column1 TO id; ALTER TABLE tmp RENAME column2 TO amount;
                 ALTER TABLE t {away}; ALTER TABLE tmp RENAME TO t"
            ));
            if old != "t__dbt_backup" {
                db.run(&format!("INSERT INTO {old} VALUES (7, 100)"));
                db.rejects(&format!("INSERT INTO {old} VALUES (8, -1)")).by("sign");
            }
            db.quiet(&format!("DROP TABLE {old} CASCADE"));
        }
        assert_eq!(db.rows("SELECT id FROM t_quarantine ORDER BY 1"), ["1", "2", "3"], "{away}");
        assert_eq!(export(&db), spec);
        db.run("UPDATE t_quarantine SET amount = 1; SELECT croft.replay('t')");
        assert_eq!(db.count("t"), 4);
        assert_eq!(db.count("croft.checks WHERE problem IS NOT NULL"), 0);
    }
}

#[test]
fn a_newcomer_keeps_its_own_checks_and_joins_the_pins_quarantine() {
    let db = pinned();
    db.add_with("t", "amount < 100", "on_failure => 'quarantine'");
    db.run("ALTER TABLE t ADD note text; INSERT INTO t VALUES (1, 100)");
    db.run("CREATE SCHEMA s; CREATE TABLE s.t (id int, amount int, note int)");
    db.add_with("s.t", "id < 50", "on_failure => 'quarantine'");
    db.run(
        "DROP TABLE t; ALTER TABLE s.t SET SCHEMA public; INSERT INTO t VALUES (50, 1), (2, 100)",
    );
    assert_eq!((db.count("t"), db.count("t_quarantine")), (0, 3));
}

#[test]
fn a_table_that_gets_its_name_back_is_no_load() {
    let db = pinned();
    db.add_with("t", "row_count(max => 1)", "on_failure => 'quarantine_batch'");
    db.run("INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (2, 2)");
    db.run("ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME TO t; ALTER TABLE t SET SCHEMA public");
    assert_eq!((db.count("t"), db.count("croft.pins WHERE tbl = 't'::regclass")), (2, 1));
}

#[test]
fn whole_schemas_can_be_swapped_or_made_again() {
    let db = Db::new(
        "CREATE SCHEMA live CREATE TABLE t (a int); CREATE SCHEMA next CREATE TABLE t (a int)",
    );
    db.run(r#"SELECT croft.apply('live.t', '{"checks": ["a > 0"], "pinned": true}')"#);
    db.run("ALTER SCHEMA live RENAME TO old; ALTER SCHEMA next RENAME TO live");
    db.rejects("INSERT INTO live.t VALUES (0)");
    db.run("DROP SCHEMA old, live CASCADE; CREATE SCHEMA live CREATE TABLE t (a int)");
    db.rejects("INSERT INTO live.t VALUES (0)");
}

#[test]
fn a_pin_binds_only_its_owners_tables() {
    let db = pinned();
    let stranger = db.connect("stranger");
    db.run("GRANT CREATE ON SCHEMA public TO stranger");
    stranger.fails("SELECT croft.pin('t')").code("42501");
    stranger.fails("SELECT croft.unpin('t')").code("42501");
    db.run("DROP TABLE t");
    stranger.fails("SELECT croft.unpin('public.t')").code("42501");
    stranger.fails("INSERT INTO croft.pinned VALUES ('public', 'x', 0, 'owner', 1)").code("42501");
    stranger.run("INSERT INTO croft.pinned VALUES ('public', 'x', 0, 'owner')");
    assert_eq!(db.value("SELECT owner FROM croft.pins WHERE name = 'public.x'"), "stranger");
    stranger.notice(NEW).code("01000").says("belongs to owner");
    stranger.quiet("INSERT INTO t VALUES (1, -1); DELETE FROM t");
    db.admin().run("ALTER TABLE t OWNER TO owner");
    db.run("SELECT croft.pin('t')");
    db.rejects("INSERT INTO t VALUES (1, -1)").by("sign");
    db.admin().run("ALTER TABLE t OWNER TO stranger; DROP TABLE t");
    stranger.rejects("CREATE TABLE t AS SELECT 1 id, -1 amount").by("sign");
}

#[test]
fn unpinning_leaves_the_checks_to_go_with_their_table() {
    let db = pinned();
    assert!(export(&db).contains(r#""pinned": true"#));
    db.run(r#"SELECT croft.apply('t', '{}', prune => false)"#);
    assert_eq!(db.count("croft.pins"), 1);
    db.run(r#"SELECT croft.apply('t', '{"pinned": false}', prune => false)"#);
    db.fails("SELECT croft.unpin('t')").code("42704");
    db.fails("SELECT croft.unpin('a b')").code("22023");
    db.quiet("SELECT croft.pin('t'), croft.pin('t'); SELECT croft.unpin(name) FROM croft.pins");
    assert!(!export(&db).contains("pinned"));
    db.notice("DROP TABLE t").is("dropping table t drops its 3 checks");
    db.quiet(&format!("{NEW}; SELECT croft.pin('t'); DROP TABLE t; SELECT croft.unpin('T')"));
    db.quiet(&format!("{NEW}; INSERT INTO t VALUES (1, -1); DROP TABLE t"));
}

#[test]
fn two_swaps_at_once_take_turns() {
    let (db, swap) = (
        pinned(),
        "ALTER TABLE t RENAME TO old; DROP TABLE old; CREATE TABLE t AS SELECT 1 id, 1 amount",
    );
    let other = db.connect("owner");
    db.run(&format!("BEGIN; {swap}"));
    let second = other.start(swap);
    assert!(second.blocked);
    db.run("COMMIT");
    second.finish().unwrap();
    db.rejects("INSERT INTO t VALUES (2, -1)").by("sign");
}

#[test]
fn a_table_that_explain_analyze_makes_gets_the_checks() {
    let db = pinned();
    for take in ["CREATE TABLE t AS SELECT 1 id, ? amount", "SELECT 1 id, ? amount INTO t"] {
        db.run("DROP TABLE t");
        db.quiet(&format!("EXPLAIN {}", take.replace('?', "-1")));
        db.rejects(&format!("EXPLAIN ANALYZE {}", take.replace('?', "-1"))).by("sign");
        db.run(&format!("EXPLAIN ANALYZE {}", take.replace('?', "1")));
        db.rejects("INSERT INTO t VALUES (2, -1)").by("sign");
    }
    db.run("EXPLAIN ANALYZE CREATE TABLE IF NOT EXISTS t AS SELECT -1 amount");
    db.quiet("EXPLAIN ANALYZE CREATE TEMPORARY TABLE t AS SELECT -1 amount");
    assert_eq!(db.count("croft.pins WHERE tbl = 'public.t'::regclass"), 1);
}

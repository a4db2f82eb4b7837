//! A `unique` check's table stays writable, and its rule enforced, when its index is dropped.

use croft_tests::*;

const PLAIN: &str = "CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1, 1)";
const PARTITIONED: &str = "CREATE TABLE t (a int, b int) PARTITION BY LIST (b);
    CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 1)";
const DROP: &str = "DROP INDEX t_unique_a_idx";

/// As in single-user mode.
pub fn drop_unnoticed(db: &Db, index: &str) {
    db.admin().run(&format!(
        "ALTER EVENT TRIGGER croft_checks_after_drop DISABLE; DROP INDEX {index};
         ALTER EVENT TRIGGER croft_checks_after_drop ENABLE ALWAYS"
    ));
}

fn checked(schema: &str) -> Db {
    let db = Db::new(schema);
    db.add("t", "unique(a)");
    db
}

fn indexes(db: &Db) -> Vec<String> {
    db.rows("SELECT indexname FROM pg_indexes WHERE tablename = 't' ORDER BY 1")
}

#[track_caller]
fn assert_works(conn: &Conn) {
    conn.rejects("INSERT INTO t VALUES (1, 1)").code("23505");
    conn.quiet("BEGIN; INSERT INTO t VALUES (2, 1); ROLLBACK");
    assert_eq!(conn.count("croft.checks WHERE problem IS NOT NULL"), 0);
}

#[test]
fn its_own_index_is_made_again() {
    for schema in [PLAIN, PARTITIONED] {
        let db = checked(schema);
        db.add_with("t", "unique(a)", "name => 'borrower'");
        let cached = db.connect("owner");
        for _ in 0..2 {
            assert_works(&cached);
            db.notice(DROP).says("unique_a").says("made it again");
            assert_eq!(indexes(&db), ["t_unique_a_idx"]);
        }
        assert_works(&cached);
    }
}

#[test]
fn an_index_that_a_dropped_schema_takes_with_it_is_replaced() {
    let db = checked(&format!(
        "{PLAIN}; CREATE SCHEMA s CREATE TABLE bystander (); CREATE FUNCTION s.f(int) RETURNS int IMMUTABLE RETURN $1;
         CREATE INDEX mine ON t (a, s.f(b))"
    ));
    assert_eq!(indexes(&db), ["mine"]);
    db.run("DROP SCHEMA s CASCADE");
    assert_works(&db);
}

#[test]
fn none_is_made_for_a_disabled_check_or_beside_another_that_fits() {
    let db = checked(PLAIN);
    db.run("SELECT croft.disable_check('t')");
    db.quiet(DROP);
    assert!(indexes(&db).is_empty());
    db.run("SELECT croft.enable_check('t'); CREATE INDEX mine ON t (a)");
    db.quiet(DROP);
    assert_works(&db);
    db.run("CREATE INDEX t_unique_a_idx ON t (b); SELECT croft.drop_check('t', 'unique_a')");
    assert_eq!(indexes(&db), ["mine", "t_unique_a_idx"]);
}

#[test]
fn whoever_dropped_it_can_create_one_of_its_name() {
    for schema in [PLAIN, PARTITIONED] {
        for (keys, with_check, without) in [("a", 1, 0), ("a, b", 1, 1), ("b", 2, 1)] {
            let db = checked(schema);
            db.run(&format!("{DROP}; CREATE INDEX t_unique_a_idx ON t ({keys})"));
            assert_works(&db);
            assert_eq!(indexes(&db).len(), with_check, "{keys}");
            db.run(
                "ALTER INDEX t_unique_a_idx RENAME TO i; SELECT croft.drop_check('t', 'unique_a')",
            );
            assert_eq!(indexes(&db).len(), without, "{keys}");
        }
    }
}

#[test]
fn a_create_index_that_fails_leaves_it_in_place() {
    let db = checked(PLAIN);
    db.connect("stranger").fails("CREATE INDEX t_unique_a_idx ON t (b)").code("42501");
    db.fails("CREATE INDEX t_unique_a_idx ON t (missing)").code("42703");
    assert_eq!(indexes(&db), ["t_unique_a_idx"]);
    assert_works(&db);
}

#[test]
fn a_clean_restore_of_all_or_part_leaves_one_index() {
    let db = checked(PLAIN);
    let archive = db.cluster.scratch_path("dump");
    run(db.tool("pg_dump").args(["-Fc", "-t", "t", "-f"]).arg(&archive)).ok();
    for part in ["--index=t_unique_a_idx", "--section=post-data", "--schema=public"] {
        let options = ["--exit-on-error", "--clean", part, "-d", &db.name];
        run(db.tool("pg_restore").args(options).arg(&archive)).ok();
        assert_eq!(indexes(&db), ["t_unique_a_idx"], "{part}");
        assert_works(&db);
    }
}

//! Objects whose names read alike once their parts are joined are still told apart.

use croft_tests::*;

const LOOKALIKES: &str = r#"
    CREATE TABLE a ("b.c" int, "x""y" int, xy int); CREATE TABLE "a.b" (c int, "order" int);
    CREATE SCHEMA s; CREATE SCHEMA "s.f";
    CREATE FUNCTION s."f.g"(int) RETURNS boolean IMMUTABLE RETURN $1 > 0;
    CREATE FUNCTION "s.f".g(int) RETURNS boolean IMMUTABLE RETURN $1 > 0;
    SELECT croft.add_check('a', '"b.c" > 0', name => 'dotted');
    SELECT croft.add_check('a', '"x""y" > 0', name => 'quoted');
    SELECT croft.add_check('a', 's."f.g"(xy)', name => 'calls');
    SELECT croft.add_check('"a.b"', 'c > 0', name => 'plain');
    SELECT croft.add_check('"a.b"', '"order" > 0', name => 'keyword')"#;

#[track_caller]
fn assert_each_drop_takes_its_own(db: &Db) {
    for setting in ["off", "on"] {
        for (drop, dropped) in [
            (r#"ALTER TABLE a DROP "b.c" CASCADE"#, "dotted"),
            (r#"ALTER TABLE "a.b" DROP c"#, "plain"),
            (r#"ALTER TABLE a DROP "x""y""#, "quoted"),
            ("ALTER TABLE a DROP xy", "calls"),
            (r#"ALTER TABLE "a.b" DROP "order""#, "keyword"),
            (r#"DROP FUNCTION s."f.g" CASCADE"#, "calls"),
            (r#"DROP FUNCTION "s.f".g"#, ""),
        ] {
            let mut kept = db.rows("SELECT name FROM croft.checks ORDER BY 1");
            kept.retain(|name| name != dropped);
            db.run(&format!("BEGIN; SET LOCAL quote_all_identifiers = {setting}; {drop}"));
            assert_eq!(db.rows("SELECT name FROM croft.checks ORDER BY 1"), kept, "{drop}");
            db.run("ROLLBACK");
        }
    }
}

/// With the catalog's rows as 0.1.0 spelled them.
fn before_update() -> Db {
    let db = Db::bare();
    db.admin().run("CREATE EXTENSION croft_checks VERSION '0.1.0'");
    db.run(LOOKALIKES);
    db.admin()
        .run(r#"UPDATE croft.catalog SET needs = ARRAY(SELECT replace(unnest(needs), '"', ''))"#);
    db
}

#[test]
fn a_drop_takes_only_the_checks_that_need_that_very_object() {
    assert_each_drop_takes_its_own(&Db::new(LOOKALIKES));
}

#[test]
fn old_spellings_are_followed_until_the_update_replaces_them() {
    let db = before_update();
    db.fails(r#"DROP FUNCTION s."f.g""#).code("2BP01");
    db.run(r#"INSERT INTO "a.b" VALUES (1, 1)"#);
    db.fails(r#"ALTER TABLE "a.b" ALTER "order" TYPE bigint USING 0"#).code("23514");
    db.admin().quiet("ALTER EXTENSION croft_checks UPDATE");
    assert_each_drop_takes_its_own(&db);
}

#[test]
fn the_update_respells_a_check_that_cannot_be_bound() {
    let db = before_update();
    db.admin().run("ALTER SCHEMA s OWNER TO postgres; ALTER EXTENSION croft_checks UPDATE");
    assert_eq!(db.rows("SELECT name FROM croft.checks WHERE NOT enforced"), ["calls"]);
    db.admin().fails(r#"DROP FUNCTION s."f.g""#).code("2BP01");
    db.notice("ALTER TABLE a DROP xy").mentions("calls");
}

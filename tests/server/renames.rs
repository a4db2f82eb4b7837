//! Checks follow renames and type changes, in every connection, unless the change is rolled back.

use croft_tests::*;

use crate::shop;

const SCHEMA: &str = "
    CREATE SCHEMA s; CREATE SCHEMA elsewhere;
    CREATE TYPE s.mood AS ENUM ('ok', 'sad'); CREATE DOMAIN s.small AS int; CREATE TYPE s.pair AS (x int, y int);
    CREATE FUNCTION s.fine(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 < 9; END';
    CREATE TABLE s.parent (id int PRIMARY KEY); INSERT INTO s.parent VALUES (1), (2);
    CREATE TABLE s.t (a int, m s.mood, p s.pair); INSERT INTO s.t VALUES (1, 'ok', '(1,1)');
    CREATE TABLE s.u (a int); CREATE VIEW parent_view AS TABLE s.parent;
    CREATE PROCEDURE put(t regclass, value text) LANGUAGE plpgsql
        AS $$BEGIN EXECUTE format('INSERT INTO %s VALUES (%s)', t, value); END$$";

/// A rule, its options, and a row that breaks it.
const RULES: &[(&str, &str, &str)] = &[
    ("s.fine(a)", "", "9"),
    ("t.a::s.small < 9", "", "9"),
    ("m <> 'sad'", "", "2, $sad"),
    ("m <> ALL ('{sad}'::s.mood[])", "", "2, $sad"),
    ("(p).x < 9", "", "2, NULL, '(9,1)'"),
    ("not_null(p)", "filter => $$m = 'sad'$$", "2, $sad"),
    ("unique(a)", "filter => 's.fine(a)'", "1"),
    ("null_rate(a, max => 0)", "", "NULL"),
    ("a IN (SELECT id FROM s.parent)", "", "9"),
    ("a IN (SELECT id FROM parent_view)", "", "9"),
    ("EXISTS (SELECT FROM s.parent WHERE parent.id = t.a)", "guard => true", "9"),
    ("per_group(a, count(*) = 1)", "", "1"),
    ("whole_table(bool_and(s.fine(a)))", "", "9"),
];

const RENAMES: &[&str] = &[
    "ALTER TABLE s.t RENAME TO \"New Name\"",
    "ALTER TABLE s.t RENAME a TO \"select\"",
    "ALTER TABLE s.t SET SCHEMA elsewhere",
    "ALTER SCHEMA s RENAME TO z",
    "ALTER TABLE s.parent RENAME TO p; CREATE TABLE s.parent AS SELECT 9 AS id",
    "ALTER TABLE s.parent RENAME id TO key",
    "ALTER TABLE s.parent SET SCHEMA elsewhere",
    "ALTER VIEW parent_view RENAME id TO key; ALTER VIEW parent_view RENAME TO v",
    "ALTER FUNCTION s.fine RENAME TO good",
    "ALTER ROUTINE s.fine SET SCHEMA elsewhere",
    "ALTER TYPE s.mood RENAME TO feeling",
    "ALTER TYPE s.mood SET SCHEMA elsewhere",
    "ALTER TYPE s.mood RENAME VALUE 'sad' TO 'blue'; ALTER TYPE s.mood RENAME VALUE 'ok' TO 'sad'",
    "ALTER TYPE s.pair RENAME ATTRIBUTE x TO first",
    "ALTER DOMAIN s.small RENAME TO little",
    // These would capture a name that was bound to something else.
    "ALTER TABLE s.parent ADD a int DEFAULT 1",
    "ALTER TABLE s.t RENAME a TO id",
    "ALTER TABLE s.t RENAME TO tmp; ALTER TABLE s.parent RENAME TO t; ALTER TABLE s.tmp RENAME TO parent",
    "ALTER TABLE s.t RENAME a TO tmp; ALTER TABLE s.t RENAME m TO a; ALTER TABLE s.t RENAME tmp TO m",
];

#[test]
fn every_rule_follows_every_rename() {
    for rename in RENAMES {
        let db = Db::new(SCHEMA);
        let table = db.value("SELECT 's.t'::regclass::oid");
        let mood = db.value("SELECT 's.mood'::regtype::oid");
        for (number, (rule, options, _)) in RULES.iter().enumerate() {
            let comma = if options.is_empty() { "" } else { "," };
            db.add_with(
                "s.t",
                rule,
                &format!("{options}{comma} name => 'c{number}.', on_failure => 'warn'"),
            );
        }
        let assert_bound = |conn: &Conn| {
            let sad = conn.value(&format!(
                "SELECT quote_literal(enumlabel) FROM pg_enum WHERE enumtypid = {mood} AND enumsortorder = 2"
            ));
            let warnings = |row: &str| {
                let row = lit(&row.replace("$sad", &sad));
                conn.run(&format!(
                    "BEGIN; CALL put({table}, {row}); SELECT croft.check_now(); ROLLBACK"
                ))
                .notices
            };
            let none = warnings("2");
            assert!(none.is_empty(), "after {rename}: {none:?}");
            for (number, (rule, _, bad)) in RULES.iter().enumerate() {
                let warnings = warnings(bad);
                let failed = |w: &Report| {
                    w.constraint == format!("c{number}.") && w.message.starts_with("CHECK_FAILED")
                };
                assert!(warnings.iter().any(failed), "{rule} after {rename}: {warnings:?}");
            }
        };
        let cached = db.connect("owner");
        assert_bound(&cached);
        db.run(&format!("BEGIN; {rename}; CALL put({table}, '2'); ROLLBACK"));
        assert_bound(&db);
        db.run(rename);
        for conn in [&*db, &cached, &db.connect("owner")] {
            assert_bound(conn);
        }
        assert_eq!(db.count("croft.checks WHERE enforced AND problem IS NULL"), RULES.len() as u64);
    }
}

#[test]
fn the_listed_rule_and_the_error_use_the_new_names() {
    let db = Db::new("CREATE TABLE t (old_a int, old_b int)");
    let name = db.add_with("t", "old_a > 0", "filter => 'old_b = 1'");
    db.run("ALTER TABLE t RENAME old_a TO a; ALTER TABLE t RENAME old_b TO b; ALTER TABLE t RENAME TO u");
    db.rejects("INSERT INTO u VALUES (0, 1)").on("public", "u").says("a > 0").omits("old_");
    assert_eq!(db.count("croft.checks WHERE tbl = 'u'::regclass AND rule || filter !~ 'old_'"), 1);
    assert_eq!(db.add_with("u", "a > 0", "filter => 'b = 1'"), name);
}

#[test]
fn a_typed_table_follows_its_type() {
    let db = Db::new("CREATE TYPE shape AS (a int); CREATE TABLE t OF shape");
    db.add("t", "a / 2 = 0");
    db.run("ALTER TYPE shape RENAME ATTRIBUTE a TO b CASCADE");
    db.quiet("INSERT INTO t VALUES (1)");
    db.rejects("INSERT INTO t VALUES (2)");
    db.rejects("ALTER TYPE shape ALTER ATTRIBUTE b TYPE numeric CASCADE");
    db.run("ALTER TYPE shape DROP ATTRIBUTE b CASCADE");
    assert_eq!(db.count("croft.checks"), 0);
}

#[test]
fn checks_follow_an_extension_to_another_schema() {
    let db =
        Db::new("CREATE EXTENSION citext; CREATE TABLE t (s citext); CREATE SCHEMA extensions");
    db.add("t", "s <> 'a'");
    db.add("t", "unique(s)");
    db.admin().run("ALTER EXTENSION citext SET SCHEMA extensions");
    db.rejects("INSERT INTO t VALUES ('A')").by("check_s");
    db.rejects("INSERT INTO t VALUES ('b'), ('B')").by("unique_s");
}

#[test]
fn a_rename_by_another_role_is_followed() {
    let db = Db::new("CREATE TABLE t (a int); GRANT CREATE ON SCHEMA public TO stranger");
    let stranger = db.connect("stranger");
    stranger.run("CREATE TABLE theirs AS SELECT 1 AS id; GRANT SELECT, TRIGGER ON theirs TO owner");
    let name = db.add_with("t", "a IN (SELECT id FROM theirs)", "guard => true");
    stranger.run("ALTER TABLE theirs RENAME id TO key; ALTER TABLE theirs RENAME TO mine");
    db.quiet("INSERT INTO t VALUES (1)");
    db.rejects("INSERT INTO t VALUES (2)").by(&name);
    stranger.rejects("DELETE FROM mine").by(&name);
}

#[test]
fn a_table_swapped_in_under_the_old_name_has_its_own_checks() {
    let db = Db::new("CREATE TABLE t (a int); CREATE TABLE staging (a int)");
    db.add("t", "a > 0");
    db.add("staging", "a < 9");
    db.quiet(
        "INSERT INTO t VALUES (9); ALTER TABLE t RENAME TO backup; ALTER TABLE staging RENAME TO t",
    );
    db.notice("DROP TABLE backup").is("dropping table backup drops its check");
    db.quiet("INSERT INTO t VALUES (0)");
    db.rejects("INSERT INTO t VALUES (9)");
}

#[test]
fn a_type_change_binds_and_checks_again() {
    for (rule, options, bad) in [
        ("a < 9", "", "9.5"),
        ("a < 9", "on_failure => 'quarantine'", "9.5"),
        ("not_null(a)", "", "NULL"),
        ("unique(a)", "", "1.0"),
        ("a IN (SELECT id FROM parent)", "", "1.5"),
        ("a IN (SELECT id FROM parent)", "guard => true", "1.5"),
        ("per_group(a, count(*) = 1)", "", "1.00"),
        ("whole_table(max(a) < 9)", "", "9.5"),
    ] {
        let db = Db::new(
            "CREATE TABLE t AS SELECT generate_series(1, 2) a; CREATE TABLE parent AS SELECT a AS id FROM t",
        );
        let name = db.add_with("t", rule, options);
        let cached = db.connect("owner");
        cached.quiet("UPDATE t SET a = a");
        db.rejects(&format!(
            "ALTER TABLE t ALTER a TYPE numeric USING CASE a WHEN 1 THEN 1 ELSE {bad} END"
        ))
        .by(&name);
        db.quiet("UPDATE t SET a = a");
        db.run("ALTER TABLE t ALTER a TYPE numeric");
        for conn in [&*db, &cached] {
            conn.quiet("UPDATE t SET a = a * 1.0");
            conn.rejects(&format!("UPDATE t SET a = {bad} WHERE a = 2")).by(&name);
        }
        assert_eq!(db.value("SELECT enforced, validated, problem FROM croft.checks"), "t|t|NULL");
    }
}

#[test]
fn a_rewrite_that_keeps_the_type_is_checked_too() {
    let db = Db::new("CREATE TABLE t AS SELECT 1 AS a, 1 AS b");
    db.add_with("t", "a > 1", "filter => 'b = 2'");
    db.rejects("ALTER TABLE t ALTER b TYPE int USING 2");
}

#[test]
fn a_new_type_brings_its_own_arithmetic_and_equality() {
    let db = Db::new("CREATE TABLE t (a int, s text); INSERT INTO t VALUES (1, 'x'), (0, 'X')");
    db.admin().run("CREATE EXTENSION citext");
    db.add("t", "a / 2 = 0");
    db.add("t", "unique(s)");
    db.rejects("ALTER TABLE t ALTER a TYPE numeric").by("check_a");
    db.rejects("ALTER TABLE t ALTER s TYPE citext").by("unique_s");
    db.run("DELETE FROM t WHERE a = 0; ALTER TABLE t ALTER s TYPE citext");
    db.rejects("INSERT INTO t VALUES (0, 'X')").by("unique_s");
}

#[test]
fn a_type_that_the_rule_does_not_fit_is_refused() {
    let db = Db::new("CREATE TABLE parent (id int); CREATE TABLE t (a int, b int, c int)");
    for rule in ["a > 0", "per_group(b, count(*) < 9)", "c IN (SELECT id FROM parent)"] {
        db.add("t", rule);
    }
    for (ddl, rule) in [
        ("ALTER TABLE t ALTER a TYPE text", "a > 0"),
        ("ALTER TABLE t ALTER b TYPE json USING to_json(b)", "per_group"),
        ("ALTER TABLE parent ALTER id TYPE text", "parent"),
    ] {
        db.fails(ddl).code("42P17").starts("CHECK_INVALID").mentions(rule);
    }
    db.rejects("INSERT INTO t VALUES (0)");
}

#[test]
fn a_type_change_in_a_guarded_table_is_judged() {
    let db = Db::new("CREATE TABLE t AS SELECT 1 AS a; CREATE TABLE parent AS SELECT 1 AS id");
    let name = db.add_with("t", "a IN (SELECT id FROM parent)", "guard => true");
    db.rejects("ALTER TABLE parent ALTER id TYPE bigint USING id + 1").by(&name);
    db.run("ALTER TABLE parent ALTER id TYPE bigint");
    db.rejects("DELETE FROM parent").by(&name);
}

#[test]
fn a_type_change_does_not_judge_what_was_excused() {
    let db = Db::new("CREATE TABLE t AS SELECT 0 AS a");
    db.add_with("t", "a > 0", "not_valid => true");
    db.add_with("t", "a > 1", "not_valid => true, name => 'off'");
    db.add("t", "row_count(min => 2)");
    db.run("SELECT croft.disable_check('t', 'off'); ALTER TABLE t ALTER a TYPE bigint");
    db.rejects("INSERT INTO t VALUES (0), (1)").by("check_a");
    db.quiet("INSERT INTO t VALUES (1), (1)");
}

fn generating_tree(db: &Db, kind: &str) {
    db.run(&format!(
        "CREATE TABLE t (a int, g int GENERATED ALWAYS AS (a) {kind}) PARTITION BY LIST (a);
         CREATE TABLE one PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1)"
    ));
}

#[test]
fn a_partitions_new_expression_is_judged_by_its_roots_checks() {
    let db = Db::new("");
    if db.major() < 17 {
        return skip("SET EXPRESSION came with PostgreSQL 17");
    }
    generating_tree(&db, "STORED");
    db.add("t", "g < 9");
    db.rejects("ALTER TABLE one ALTER g SET EXPRESSION AS (a * 9)").by("check_g");
    db.run("ALTER TABLE one ALTER g SET EXPRESSION AS (a * 3)");
    assert_eq!(db.rows("TABLE t"), ["1|3"]);
}

#[test]
fn a_partitions_new_expression_leaves_a_rule_reading_the_same_table() {
    let db = Db::new("CREATE TABLE allowed (g int); INSERT INTO allowed VALUES (1)");
    if db.major() < 17 {
        return skip("SET EXPRESSION came with PostgreSQL 17");
    }
    generating_tree(&db, "STORED");
    db.run("CREATE SCHEMA early; SET search_path = early, public");
    let name = db.add("t", "g IN (SELECT g FROM allowed)");
    db.run("CREATE TABLE early.allowed AS SELECT 9 AS g");
    db.rejects("ALTER TABLE one ALTER g SET EXPRESSION AS (a * 9)").by(&name);
}

#[test]
fn a_partition_cannot_have_a_virtual_column_of_its_own() {
    let db = Db::new("");
    if db.major() < 18 {
        return skip("virtual generated columns came with PostgreSQL 18");
    }
    generating_tree(&db, "VIRTUAL");
    db.run("CREATE TABLE two (g int GENERATED ALWAYS AS (-a) VIRTUAL, a int)");
    let (attach, add) = (
        "ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2)",
        "SELECT croft.add_check('t', 'g < 9')",
    );
    db.fails(&format!("{attach}; {add}")).code("0A000").says("\"two\"");
    db.run(add);
    for ddl in [
        attach,
        "ALTER TABLE one ALTER g SET EXPRESSION AS (-a)",
        "CREATE TABLE three PARTITION OF t (g GENERATED ALWAYS AS (-a) VIRTUAL) DEFAULT",
    ] {
        db.fails(ddl).code("0A000").says("virtual column \"g\"");
    }
    db.run(&format!("ALTER TABLE two ALTER g SET EXPRESSION AS (a); {attach}"));
    db.run("ALTER TABLE t ALTER g SET EXPRESSION AS (a * 5)");
    db.rejects("INSERT INTO two (a) VALUES (2)").by("check_g");
}

#[test]
fn a_generated_column_is_judged_when_its_expression_changes() {
    let db = Db::new("");
    for (since, kind) in [(17, "STORED"), (18, "VIRTUAL")] {
        if db.major() < since {
            continue;
        }
        db.run(&format!(
            "CREATE TABLE t (a int, g int GENERATED ALWAYS AS (a) {kind}); INSERT INTO t VALUES (1)"
        ));
        db.add("t", "g < 9");
        let cached = db.connect("owner");
        cached.quiet("UPDATE t SET a = 2");
        db.rejects("ALTER TABLE t ALTER g SET EXPRESSION AS (a * 9)").by("check_g");
        db.run("ALTER TABLE t ALTER g SET EXPRESSION AS (a * 3)");
        cached.rejects("UPDATE t SET a = 3").by("check_g");
        db.run("DROP TABLE t");
    }
}

#[test]
fn a_rule_on_the_whole_row_takes_in_an_added_column() {
    let db = Db::new("CREATE TABLE t AS SELECT 1 AS a");
    let name = db.add("t", "t IS NOT NULL");
    db.run("ALTER TABLE t ADD b int DEFAULT 1");
    db.rejects("INSERT INTO t VALUES (1, NULL)").by(&name);
}

#[test]
fn a_replaced_function_takes_effect_in_every_connection() {
    let db = Db::new("CREATE TABLE t (a int)");
    let define = |most| {
        format!(
            "CREATE OR REPLACE FUNCTION fine(int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1 < {most}'"
        )
    };
    db.run(&define(9));
    db.add("t", "fine(a)");
    let cached = db.connect("owner");
    cached.quiet("INSERT INTO t VALUES (1)");
    db.run(&define(5));
    cached.rejects("INSERT INTO t VALUES (5)");
}

#[test]
fn an_old_snapshot_sees_the_renamed_check() {
    let db = Db::new("CREATE TABLE t (a int)");
    db.add("t", "a > 0");
    let old = db.connect("owner");
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("ALTER TABLE t RENAME a TO b");
    old.quiet("INSERT INTO t VALUES (1); ALTER TABLE t RENAME b TO c");
    old.rejects("INSERT INTO t VALUES (0)");
}

#[test]
fn maintenance_and_unrelated_changes_disturb_nothing() {
    let db = shop::new();
    let cached = db.connect("owner");
    shop::assert_enforced(&cached);
    let before = shop::definitions(&db);
    for ddl in [
        "VACUUM FULL shop.orders, shop.events, shop.ledger",
        "REINDEX SCHEMA CONCURRENTLY shop",
        "CLUSTER shop.ledger USING ledger_entry_idx",
        "ALTER TABLE shop.orders SET UNLOGGED",
        "ALTER TABLE shop.legacy ADD r float8 DEFAULT random()",
        "ALTER TABLE shop.legacy DROP r",
        "ALTER TYPE shop.state ADD VALUE 'new' BEFORE 'open'",
        "ALTER TABLE shop.feed ALTER sku SET DEFAULT 'a', ALTER id TYPE bigint",
        "CREATE TABLE twin (LIKE shop.orders INCLUDING ALL); INSERT INTO twin (id) VALUES (1), (1), (NULL)",
        "DISCARD ALL",
    ] {
        db.quiet(ddl);
    }
    assert_eq!(shop::definitions(&db), before);
    shop::assert_enforced(&db);
    shop::assert_enforced(&cached);
}

#[test]
fn ddl_in_replica_mode_is_followed() {
    let db = Db::new("CREATE TABLE t (p int, a int) PARTITION BY LIST (p)");
    db.add("t", "a > 0");
    db.admin().run(
        "SET session_replication_role = replica; ALTER TABLE t RENAME a TO b;
         CREATE TABLE leaf PARTITION OF t DEFAULT; GRANT ALL ON leaf TO owner",
    );
    db.rejects("INSERT INTO leaf VALUES (1, 0)");
}

#[test]
fn a_typed_tables_rows_are_judged_when_its_type_changes() {
    let db = Db::new(
        "CREATE TYPE shape AS (a numeric); CREATE TABLE t OF shape; INSERT INTO t VALUES (0.1)",
    );
    let name = db.add("t", "a > 0");
    db.rejects("ALTER TYPE shape ALTER ATTRIBUTE a TYPE int CASCADE").by(&name);
    assert_eq!(db.value("TABLE t"), "0.1");
}

#[test]
fn a_rule_on_the_whole_row_judges_a_column_added_or_dropped() {
    let db = Db::new("CREATE TABLE t AS SELECT 1 AS a, 2 AS b");
    let complete = db.add("t", "t IS NOT NULL");
    let has_b = db.add("t", "to_jsonb(t) ? 'b'");
    db.rejects("ALTER TABLE t ADD c int").by(&complete);
    db.rejects("ALTER TABLE t DROP b").by(&has_b);
}

#[test]
fn a_rename_is_refused_while_the_check_cannot_follow_it() {
    let db = Db::new("CREATE TABLE t (a int, unread int)");
    let admin = db.admin();
    admin.run(
        "CREATE SCHEMA other; CREATE TABLE other.p AS SELECT 1 AS id;
         GRANT USAGE ON SCHEMA other TO owner; GRANT SELECT ON other.p TO owner",
    );
    let name = db.add("t", "a IN (SELECT id FROM other.p)");
    admin.run("REVOKE USAGE ON SCHEMA other FROM owner");
    db.fails("ALTER TABLE t RENAME a TO b").code("55000").says(&name);
    db.quiet("ALTER TABLE t RENAME unread TO spare");
    admin.run("GRANT USAGE ON SCHEMA other TO owner");
    db.quiet("ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (1)");
    db.rejects("INSERT INTO t VALUES (2)").by(&name);
}

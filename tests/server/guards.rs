//! `guard => true`: subquery rules that also watch the tables they read.

use croft_tests::*;

const TABLES: &str = "CREATE TABLE p (id int PRIMARY KEY, live boolean DEFAULT true);
                      CREATE TABLE t (k int); CREATE INDEX ON t (k);
                      INSERT INTO p VALUES (1), (2); INSERT INTO t VALUES (1), (NULL)";
const LIVE: &str = "k IN (SELECT id FROM p WHERE live)";

fn guarded(options: &str) -> Db {
    let db = Db::new(TABLES);
    db.add_with("t", LIVE, &format!("name => 'c', guard => true{options}"));
    db
}

#[test]
fn writes_to_either_table_are_judged_at_commit() {
    let db = guarded("");
    assert_eq!(db.value("SELECT deferred FROM croft.checks"), "t");
    for write in [
        "INSERT INTO t VALUES (3)",
        "UPDATE t SET k = 3 WHERE k = 1",
        "DELETE FROM p",
        "UPDATE p SET id = id + 10",
        "UPDATE p SET live = NULL",
        "INSERT INTO p VALUES (1) ON CONFLICT (id) DO UPDATE SET live = false",
        "MERGE INTO p USING t ON k = id WHEN MATCHED THEN DELETE",
        "TRUNCATE p",
    ] {
        db.quiet(&format!("BEGIN; {write}"));
        db.rejects("COMMIT")
            .code("23514")
            .on("public", "t")
            .by("c")
            .says(": 1 of ")
            .detail_has("k=");
    }
    for writes in [
        "INSERT INTO t VALUES (3); INSERT INTO p VALUES (3)",
        "INSERT INTO t VALUES (4); DELETE FROM t WHERE k = 4",
        "DELETE FROM p WHERE id = 2",
        "TRUNCATE p; INSERT INTO p VALUES (1), (3)",
        "TRUNCATE p, t",
    ] {
        db.quiet(writes);
    }
}

#[test]
fn without_a_guard_a_notice_says_what_is_not_watched() {
    let db =
        Db::new("CREATE TABLE parents (id int PRIMARY KEY); CREATE TABLE t (k int PRIMARY KEY)");
    let rule = "k IN (SELECT id FROM parents)";
    let notice = db.notice(&add_check("t", rule, ""));
    notice.mentions("parents").mentions("guard");
    let orphan =
        "INSERT INTO parents VALUES (1); INSERT INTO t VALUES (1); COMMIT; DELETE FROM parents";
    db.run(orphan);
    db.rejects(&add_check("t", rule, "guard => true"));
    db.run("DELETE FROM t");
    db.add_with("t", rule, "guard => true");
    db.rejects(orphan);
    db.add("t", rule);
    db.quiet("DELETE FROM parents");
}

#[test]
fn a_notice_says_when_the_whole_table_must_be_judged() {
    let db = Db::new(TABLES);
    db.quiet(&add_check("t", LIVE, "guard => true"));
    let rule = "k <= (SELECT coalesce(max(id), 0) FROM p)";
    db.notice(&add_check("t", rule, "guard => true, name => 'c'"))
        .mentions("whole")
        .mentions("an aggregate");
}

#[test]
fn on_equality_only_the_affected_rows_are_judged() {
    for rule in [LIVE, "EXISTS (SELECT FROM p WHERE p.id = t.k)"] {
        let db = Db::new(TABLES);
        db.run("INSERT INTO t VALUES (99)");
        db.add_with("t", rule, "guard => true, not_valid => true");
        db.quiet("DELETE FROM p WHERE id = 2");
        db.quiet("INSERT INTO t VALUES (1)");
        db.rejects("DELETE FROM p").says("2 of 2 rows");
    }
}

#[test]
fn options_apply_to_writes_of_the_watched_table() {
    let db = guarded(", deferred => false, message => 'Keep it.'");
    for write in ["DELETE FROM p", "TRUNCATE p"] {
        db.run("BEGIN");
        db.rejects(write).hint_is("Keep it.");
        db.run("ROLLBACK");
    }
    db.quiet("WITH gone AS (DELETE FROM p RETURNING id) DELETE FROM t USING gone WHERE k = id");

    let db = guarded(", on_failure => 'warn'");
    db.notice("DELETE FROM p").starts("CHECK_FAILED (warning) on t");

    let db = guarded(", filter => 'k > 1'");
    db.quiet("INSERT INTO t VALUES (2); DELETE FROM p WHERE id = 1");
    db.rejects("DELETE FROM p");
}

#[test]
fn a_cascade_may_mend_what_its_statement_breaks() {
    for options in ["", ", deferred => false"] {
        let db = guarded(options);
        db.run("ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES p ON DELETE CASCADE");
        db.quiet("DELETE FROM p");
        assert_eq!(db.count("t"), 1);
    }
}

#[test]
fn a_writer_of_the_watched_table_needs_no_grant_and_sees_no_rows() {
    let db = guarded("");
    db.run("GRANT ALL ON p TO writer; INSERT INTO p VALUES (4242); INSERT INTO t VALUES (4242)");
    let writer = db.connect("writer");
    writer.quiet("DELETE FROM p WHERE id = 2");
    writer.rejects("DELETE FROM p").omits("4242");
}

#[test]
fn guarding_anothers_table_needs_the_trigger_privilege() {
    let db = Db::new("CREATE TABLE t (k int); GRANT CREATE ON SCHEMA public TO stranger");
    let stranger = db.connect("stranger");
    stranger.run("CREATE TABLE p AS SELECT 1 AS id, true AS live; GRANT SELECT ON p TO owner");
    let add = add_check("t", LIVE, "name => 'c', guard => true");
    db.fails(&add).mentions("TRIGGER").code_in(&["42501", "42P17"]);
    stranger.run("GRANT TRIGGER ON p TO owner");
    db.run(&format!("{add}; INSERT INTO t VALUES (1)"));
    stranger.rejects("DELETE FROM p");
    db.run("SELECT croft.disable_check('t')");
    stranger.run("UPDATE p SET live = false; COMMIT; UPDATE p SET live = true");
    db.run("SELECT croft.enable_check('t')");
    stranger.rejects("DELETE FROM p");
    db.run("SELECT croft.drop_check('t', 'c')");
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 'p'::regclass"), 0);
}

#[test]
fn what_cannot_be_watched_is_refused() {
    let db = Db::new(TABLES);
    db.run(
        "CREATE VIEW a_view AS SELECT id FROM p; CREATE MATERIALIZED VIEW a_copy AS SELECT id FROM p;
         CREATE TEMP TABLE a_temp (id int); CREATE TABLE elder (id int); CREATE TABLE heir () INHERITS (elder)",
    );
    for relation in ["a_view", "a_copy", "a_temp", "elder"] {
        let rule = format!("k NOT IN (SELECT -id FROM {relation})");
        db.fails(&add_check("t", &rule, "guard => true"))
            .code_in(&["0A000", "42P17"])
            .mentions(relation);
    }
    db.add_with("t", LIVE, "guard => true");
    db.fails("CREATE TABLE late () INHERITS (p)").code("0A000");
}

#[test]
fn tables_read_inside_functions_are_not_watched() {
    let db = Db::new(TABLES);
    db.run(
        "CREATE TABLE hidden AS SELECT 1 AS id;
            CREATE FUNCTION known(int) RETURNS boolean STABLE STRICT LANGUAGE plpgsql
                AS 'BEGIN RETURN EXISTS (SELECT FROM public.hidden WHERE id = $1); END'",
    );
    db.add_with("t", &format!("known(k) AND {LIVE}"), "guard => true");
    db.quiet("DELETE FROM hidden");
    db.rejects("INSERT INTO t VALUES (1)");
}

#[test]
fn a_guard_follows_ddl_on_the_watched_table() {
    let db = guarded("");
    db.rejects("ALTER TABLE p ALTER id TYPE bigint USING id + 10");
    db.run("ALTER TABLE p ALTER id TYPE numeric; ALTER TABLE p RENAME id TO ident;
            CREATE SCHEMA s; ALTER TABLE p SET SCHEMA s; ALTER TABLE s.p RENAME TO q; ALTER TABLE t RENAME TO u");
    db.rejects("DELETE FROM s.q").on("public", "u");
    db.quiet("DELETE FROM s.q WHERE ident = 2");
    db.fails("DROP TABLE s.q").code("2BP01");
    db.fails("ALTER TABLE s.q DROP live").code("2BP01");
    db.run("DROP TABLE u");
    db.quiet("DELETE FROM s.q");
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 's.q'::regclass"), 0);
}

#[test]
fn guards_of_one_table_are_independent() {
    let db = guarded("");
    db.run("CREATE TABLE u AS SELECT 2 AS k");
    db.add_with("u", LIVE, "name => 'c', guard => true");
    db.add("p", "id > 0");
    db.rejects("DELETE FROM p WHERE id = 1").on("public", "t");
    db.run("SELECT croft.drop_check('t', 'c'), croft.drop_check('p', 'id > 0')");
    db.quiet("DELETE FROM p WHERE id = 1");
    db.rejects("DELETE FROM p").on("public", "u");
}

#[test]
fn keys_of_different_types_meet() {
    let db = Db::new("CREATE EXTENSION citext");
    for (child, parent, [k, id]) in [
        ("smallint", "bigint", ["-1", "-1"]),
        ("int", "numeric", ["1", "1.00"]),
        ("numeric", "int", ["1.0", "1"]),
        ("float4", "float8", ["0.5", "0.5"]),
        ("varchar(9)", "text", ["a", "a"]),
        ("char(3)", "varchar", ["a", "a "]),
        ("citext", "citext", ["Ann", "ANN"]),
        ("date", "timestamp", ["2020-01-01", "2020-01-01"]),
        ("int[]", "int[]", ["{1}", "{1}"]),
    ] {
        println!("{child} refers to {parent}");
        db.run(&format!(
            "DROP TABLE IF EXISTS t, p; CREATE TABLE t (k {child}); CREATE TABLE p (id {parent}); INSERT INTO p VALUES ('{id}')"
        ));
        db.add_with("t", "k IN (SELECT id FROM p)", "guard => true");
        db.run(&format!("BEGIN; INSERT INTO t VALUES ('{k}'); SELECT croft.check_now()"));
        let delete = db.connect("owner").start("DELETE FROM p");
        db.run("COMMIT");
        delete.finish().unwrap_err().by("check_k");
    }
}

#[test]
fn a_key_is_computed_only_for_the_rows_that_need_it() {
    for (rule, options) in [
        ("ref::int IN (SELECT id FROM p)", ", filter => $$kind = 'num'$$"),
        (
            "ref::int IN (SELECT id FROM p)",
            ", filter => $$lower(upper(btrim(reverse(kind)))) ~ '^mun'$$",
        ),
        ("CASE WHEN kind = 'num' THEN ref::int IN (SELECT id FROM p) END", ""),
    ] {
        let db = Db::new(
            "CREATE TABLE p AS SELECT generate_series(1, 2) AS id;
             CREATE TABLE t (kind text, ref text); INSERT INTO t VALUES ('num', '1'), ('url', 'a')",
        );
        db.add_with("t", rule, &format!("guard => true{options}"));
        db.quiet("INSERT INTO t VALUES ('url', 'b')");
        db.quiet("DELETE FROM p WHERE id = 2");
        db.rejects("DELETE FROM p");
    }
}

#[test]
fn a_row_that_escapes_quarantine_keeps_its_parent() {
    let db = guarded(", on_failure => 'quarantine'");
    db.run("BEGIN; INSERT INTO t VALUES (2), (9)");
    let delete = db.connect("owner").start("DELETE FROM p WHERE id = 2");
    db.run("COMMIT");
    delete.finish().unwrap_err().by("c");
    assert_eq!(db.rows("SELECT k FROM t_quarantine"), ["9"]);
}

#[test]
fn row_security_hides_no_child_from_a_guard() {
    let db = guarded("");
    db.run(
        "INSERT INTO p VALUES (4242); INSERT INTO t VALUES (4242); GRANT ALL ON p, t TO writer;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    );
    db.connect("writer").rejects("DELETE FROM p WHERE id > 9").omits("4242");
}

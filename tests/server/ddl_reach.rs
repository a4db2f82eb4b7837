//! DDL touches the checks that depend on its subject, and no others.

use croft_tests::*;

fn tenants() -> Db {
    let db = Db::new("");
    for tenant in ["one", "two"] {
        db.run(&format!(
            "CREATE SCHEMA {tenant}; SET search_path = {tenant};
             CREATE TYPE state AS ENUM ('open', 'shut'); CREATE TABLE orders (a int, s state);
             CREATE FUNCTION fine(int) RETURNS boolean IMMUTABLE LANGUAGE sql RETURN $1 > 0"
        ));
        db.add("orders", "fine(a) AND s <> 'shut'");
    }
    db.run("RESET search_path; CREATE SCHEMA spare");
    db
}

#[test]
fn one_tenants_ddl_does_not_wait_for_another() {
    let db = tenants();
    let other = db.connect("owner");
    other.run("BEGIN; LOCK two.orders");
    for ddl in [
        "ALTER TABLE one.orders RENAME TO sales",
        "ALTER TABLE one.orders SET SCHEMA spare",
        "ALTER FUNCTION one.fine RENAME TO good",
        "SET LOCAL search_path = one; ALTER FUNCTION fine SET SCHEMA spare",
        "CREATE FUNCTION one.fine(text) RETURNS boolean LANGUAGE sql RETURN true",
        "CREATE OPERATOR one.=== (FUNCTION = int4eq, LEFTARG = int, RIGHTARG = int)",
        "ALTER TYPE one.state RENAME TO status",
        "ALTER TYPE one.state RENAME VALUE 'shut' TO 'closed'",
        "ALTER SCHEMA one RENAME TO orders",
        "ALTER TABLE one.orders ADD b int, ALTER a TYPE smallint",
    ] {
        let running = db.connect("owner").start(&format!("BEGIN; {ddl}; ROLLBACK"));
        assert!(!running.blocked, "{ddl}");
        let outcome = running.finish();
        assert!(outcome.is_ok(), "{ddl}: {outcome:?}");
    }
}

#[test]
fn a_name_that_a_rule_holds_only_inside_something_else_is_followed() {
    let db = Db::new(
        "CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE TYPE pair AS (m mood, n int);
         CREATE TABLE kind (n int); CREATE TABLE t (p pair, a int);
         CREATE FUNCTION wrap(int) RETURNS kind IMMUTABLE LANGUAGE sql RETURN ROW($1)::kind;
         CREATE FUNCTION fine(kind) RETURNS boolean IMMUTABLE LANGUAGE sql RETURN ($1).n > 0;
         CREATE FUNCTION above(int, int) RETURNS boolean IMMUTABLE LANGUAGE sql RETURN $1 > $2;
         CREATE OPERATOR >>> (FUNCTION = above, LEFTARG = int, RIGHTARG = int)",
    );
    for rule in ["p <> '(sad,1)'::pair", "fine(wrap(a))", "a >>> 0"] {
        db.add("t", rule);
    }
    db.run(
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; ALTER TABLE kind RENAME TO sort;
         ALTER FUNCTION above RENAME TO beyond",
    );
    let fresh = db.connect("owner");
    fresh.quiet("INSERT INTO t VALUES ('(ok,1)', 1)");
    fresh.rejects("INSERT INTO t VALUES ('(blue,1)', 1)");
}

#[test]
fn a_star_in_a_literal_is_no_whole_row() {
    let db = Db::new("CREATE TABLE p AS SELECT 'a' AS s; CREATE TABLE t AS TABLE p");
    db.add("t", "s !~ 'croft_row.*'");
    db.add_with("t", "s IN (SELECT s FROM p WHERE s ~ '.*')", "guard => true");
    // Only a check that is judged again would notice this row.
    db.admin().run("SET session_replication_role = replica; INSERT INTO t VALUES ('croft_row')");
    db.quiet("ALTER TABLE t ADD b int");
    db.quiet("ALTER TABLE p ADD b int");
}

#[test]
fn a_guard_on_a_whole_row_judges_a_column_added_there() {
    let db = Db::new("CREATE TABLE p AS SELECT 1 AS id; CREATE TABLE t AS SELECT 1 AS a");
    let rule = "EXISTS (SELECT FROM p WHERE id = a AND p IS NOT NULL)";
    let name = db.add_with("t", rule, "guard => true");
    db.rejects("ALTER TABLE p ADD b int").by(&name);
}

#[test]
fn a_move_is_refused_while_the_check_cannot_follow_it() {
    let db = Db::new(
        "CREATE SCHEMA spare; CREATE TABLE t (a int); CREATE TABLE q AS SELECT 1 AS id;
         CREATE DOMAIN small AS int;
         CREATE FUNCTION fine(int) RETURNS boolean IMMUTABLE LANGUAGE sql RETURN true",
    );
    let admin = db.admin();
    admin.run(
        "CREATE SCHEMA other; CREATE TABLE other.p AS SELECT 1 AS id;
         GRANT USAGE ON SCHEMA other TO owner; GRANT SELECT ON other.p TO owner",
    );
    let name = db.add("t", "fine(a::small) AND a IN (SELECT id FROM other.p NATURAL JOIN q)");
    admin.run("REVOKE USAGE ON SCHEMA other FROM owner");
    for object in ["TABLE q", "FUNCTION fine", "DOMAIN small"] {
        db.fails(&format!("ALTER {object} SET SCHEMA spare")).code("55000").says(&name);
    }
    db.quiet("ALTER TABLE t SET SCHEMA spare");
    admin.run("GRANT USAGE ON SCHEMA other TO owner");
    db.rejects("INSERT INTO spare.t VALUES (2)").by(&name);
    db.notice("ALTER TABLE spare.t DROP a").says(&name);
}

#[test]
fn a_filtered_unique_follows_its_column_to_an_enum_and_to_a_rebuilt_one() {
    for partitioning in [
        "",
        "PARTITION BY HASH (id); CREATE TABLE part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
    ] {
        let db = Db::new(&format!(
            "CREATE TYPE status AS ENUM ('open', 'shut');
             CREATE TABLE t (id int, slug text, state text) {partitioning};
             INSERT INTO t VALUES (1, 'a', 'open'), (2, 'a', 'shut')"
        ));
        let name = db.add_with("t", "unique(slug)", "filter => $$state = 'open'$$");
        db.add("t", "unique(id, (state = 'shut'))");
        db.rejects("ALTER TABLE t ALTER state TYPE status USING 'open'").by(&name);
        for ddl in [
            "ALTER TABLE t ALTER state TYPE status USING state::status",
            "ALTER TYPE status RENAME TO old; CREATE TYPE status AS ENUM ('new', 'open', 'shut');
             ALTER TABLE t ALTER state TYPE status USING state::text::status; DROP TYPE old",
            "ALTER TABLE t ALTER state TYPE text",
        ] {
            db.quiet(ddl);
            db.quiet("INSERT INTO t SELECT max(id) + 1, 'a', 'shut' FROM t");
            db.rejects("INSERT INTO t VALUES (0, 'a', 'open')").by(&name);
            assert_eq!(db.count("pg_index WHERE indrelid = 't'::regclass"), 2);
            assert_eq!(db.count("croft.checks WHERE filter = $$state = 'open'$$"), 1);
        }
    }
}

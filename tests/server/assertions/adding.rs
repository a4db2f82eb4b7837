//! `add_assertion` and `drop_assertion`.

use super::*;

#[test]
fn it_is_a_deferred_guarded_check_on_the_first_table_named() {
    let db = with_seats();
    assert_eq!(db.value("SELECT tbl, name, guard, deferred FROM croft.checks"), "orgs|seats|t|t");
    assert_eq!(db.value("SELECT rule FROM croft.checks"), format!("assertion({SEATS})"));
    db.run(&format!("BEGIN; {ONE_TOO_MANY}"));
    db.rejects("COMMIT").code("23514").by("seats");
    db.run(&format!("{ONE_TOO_MANY}; UPDATE orgs SET seats = 2"));
    db.run("SELECT croft.drop_check('orgs', 'seats'); UPDATE orgs SET seats = 0");
}

#[test]
fn the_default_table_is_the_first_that_the_caller_owns() {
    let db = Db::new(ORGS);
    db.admin()
        .run("CREATE TABLE banned (org int); GRANT SELECT, TRIGGER, REFERENCES ON banned TO owner");
    let condition = "NOT EXISTS (WITH orgs AS (SELECT org FROM banned) -- not the table orgs
                     SELECT FROM orgs JOIN members USING (org))";
    db.run(&add_assertion("not_banned", condition, ""));
    db.run(&add_assertion("seats", SEATS, "tbl => 'members'"));
    assert_eq!(db.rows("SELECT tbl FROM croft.checks"), ["members", "members"]);
    db.admin().rejects("INSERT INTO banned VALUES (1)").by("not_banned");
    db.fails(&add_assertion("none", "NOT EXISTS (SELECT FROM banned)", "")).code("42501");
}

#[test]
fn its_options_work() {
    let db = Db::new(ORGS);
    db.run(&add_assertion("seats", SEATS, "deferred => false, message => 'No seat is left.'"));
    db.run("BEGIN");
    db.fails(ONE_TOO_MANY).code("23514").mentions("No seat is left.");
    db.run("ROLLBACK");
    db.run(&add_assertion("seats", SEATS, "on_failure => 'warn'"));
    db.notice(ONE_TOO_MANY).code("01000");
    db.fails(&add_assertion("seats", SEATS, "")).code("23514");
    db.run(&add_assertion("seats", SEATS, "not_valid => true"));
    db.run("INSERT INTO members VALUES (3, 2)");
    db.fails("SELECT croft.validate_check('orgs', 'seats')").code("23514");
    db.run("DELETE FROM members WHERE id = 2; SELECT croft.validate_check('orgs', 'seats')");
    assert_eq!(db.value("SELECT validated FROM croft.checks"), "t");
}

#[test]
fn an_unknown_condition_passes_and_not_in_keeps_its_meaning() {
    let db = Db::new(ORGS);
    db.run(&add_assertion(
        "known",
        "NOT EXISTS (SELECT FROM members WHERE org NOT IN (SELECT seats FROM orgs))",
        "",
    ));
    db.rejects("INSERT INTO members VALUES (2, 9)");
    db.run("INSERT INTO orgs VALUES (3, NULL); INSERT INTO members VALUES (2, 9)");
    db.rejects("DELETE FROM orgs WHERE id = 3");
    db.run(&add_assertion("unknown", "(SELECT seats FROM orgs WHERE id = 4) > 0", ""));
    db.rejects("INSERT INTO orgs VALUES (4, 0)").by("unknown");
}

#[test]
fn a_null_in_a_row_leaves_not_in_unknown_only_if_the_rest_agrees() {
    let db = Db::new("CREATE TABLE l (a int, b int); CREATE TABLE r (a int, b int)");
    let condition = "NOT EXISTS (SELECT FROM l WHERE (a, b) NOT IN (SELECT a, b FROM r))";
    db.run(&add_assertion("known", condition, ""));
    let values = ["1", "2", "NULL"];
    let rows = || values.iter().flat_map(|a| values.map(|b| format!("({a}::int, {b}::int)")));
    for (left, right) in rows().flat_map(|left| rows().map(move |right| (left.clone(), right))) {
        let holds =
            db.value(&format!("SELECT ({left} NOT IN (VALUES {right})) IS NOT TRUE")) == "t";
        let write = format!("INSERT INTO l VALUES {left}; INSERT INTO r VALUES {right}");
        assert_eq!(db.attempt(&write).is_ok(), holds, "{write}");
        assert_eq!(db.attempt("DELETE FROM r").is_ok(), !holds, "{write}");
        db.run("DELETE FROM l; DELETE FROM r");
    }
}

#[test]
fn a_bad_call_is_refused_and_stores_nothing() {
    let db = Db::new(ORGS);
    for (condition, options, code) in [
        ("", "", "42P17"),
        ("1 < 2", "", "42P17"),
        ("NOT EXISTS (SELECT FROM orgs", "", "42P17"),
        ("true) OR (EXISTS (SELECT FROM orgs)", "", "42P17"),
        ("EXISTS (SELECT FROM orgs); DROP TABLE orgs", "", "42P17"),
        ("EXISTS (SELECT FROM orgs), true", "", "42P17"),
        ("(SELECT count(*) FROM orgs)", "", "42P17"),
        ("EXISTS (SELECT FROM nowhere)", "", "42P17"),
        ("EXISTS (SELECT nothing FROM orgs)", "", "42P17"),
        ("seats > 0", "tbl => 'orgs'", "42P17"),
        ("EXISTS (SELECT FROM orgs WHERE random() < 2)", "", "42P17"),
        (SEATS, "on_failure => 'quarantine'", "42P17"),
        (SEATS, "on_failure => 'explode'", "42P17"),
        ("NOT EXISTS (SELECT FROM orgs)", "", "23514"),
    ] {
        let error = db.fails(&add_assertion("a", condition, options));
        error.code(code);
    }
    db.fails("SELECT croft.add_assertion(NULL, 'EXISTS (SELECT FROM orgs)')").code("22004");
    db.fails("SELECT croft.add_assertion('a', NULL)").code("22004");
    db.connect("stranger").fails(&add_assertion("a", SEATS, "tbl => 'orgs'")).code("42501");
    assert_eq!(db.count("croft.checks"), 0);
}

#[test]
fn dropping_looks_along_the_search_path() {
    let db = with_seats();
    db.run(&format!("CREATE SCHEMA other; SET search_path = other; {ORGS}"));
    db.quiet(&add_assertion("seats", SEATS, ""));
    db.run("SET search_path = other, public; SELECT croft.drop_assertion('seats')");
    db.run(ONE_TOO_MANY);
    db.run("SET search_path = other");
    db.fails("SELECT croft.drop_assertion('seats')").code("42704");
    db.notice("SELECT croft.drop_assertion('seats', if_exists => true)").says("skipping");
    db.rejects("INSERT INTO public.members VALUES (2, 1)");
    db.quiet("SELECT croft.drop_assertion('seats', tbl => 'public.orgs')");
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 'public.members'::regclass"), 0);
}

#[test]
fn dropping_takes_only_one_assertion_of_the_caller() {
    let db = with_seats();
    db.add_with("orgs", "seats > 0", "name => 'plain'");
    db.fails("SELECT croft.drop_assertion('plain')").code("42704");
    db.fails("SELECT croft.drop_assertion('plain', tbl => 'orgs')").code("42704");
    db.connect("stranger").fails("SELECT croft.drop_assertion('seats')").code("42501");
    db.notice(&add_assertion("seats", SEATS, "tbl => 'members'")).says("another assertion");
    db.fails("SELECT croft.drop_assertion('seats')").code("42725").says("members");
    assert_eq!(db.count("croft.checks"), 3);
}

#[test]
fn a_function_of_the_users_wins_if_it_fits() {
    let db = Db::new(
        "CREATE TABLE t (a int, b int, c text, d text);
         CREATE FUNCTION assertion(bool) RETURNS bool IMMUTABLE RETURN NOT $1;
         CREATE FUNCTION acyclic(int, int) RETURNS bool IMMUTABLE RETURN $1 <= $2",
    );
    db.add_with("t", "assertion(a < 0)", "name => 'own_assertion'");
    db.add_with("t", "acyclic(a, b)", "name => 'own_acyclic'");
    db.add_with("t", "acyclic(c, d)", "name => 'form'");
    db.run("INSERT INTO t VALUES (1, 1)");
    db.rejects("INSERT INTO t VALUES (-1, 1)").by("own_assertion");
    db.rejects("INSERT INTO t VALUES (2, 1)").by("own_acyclic");
    db.rejects("INSERT INTO t VALUES (1, 1, 'x', 'x')").by("form");
    // This call can only mean the form.
    db.run(&add_assertion("small", "NOT EXISTS (SELECT FROM t WHERE b > 9)", ""));
    db.rejects("INSERT INTO t VALUES (1, 10)").by("small");
    db.run("ALTER TABLE t RENAME b TO e");
    db.rejects("INSERT INTO t VALUES (1, 10)").by("small");
    db.rejects("INSERT INTO t VALUES (-1, 1)").by("own_assertion");
}

#[test]
fn a_rename_keeps_the_wording_of_one_with_a_scalar_subquery() {
    let db = Db::new("CREATE TABLE t (n int)");
    let add =
        |column| format!("SELECT croft.add_assertion('a', '(SELECT sum({column}) FROM t) < 9')");
    db.run(&add("n"));
    db.run("ALTER TABLE t RENAME n TO m");
    assert_eq!(db.value("SELECT rule FROM croft.checks"), "assertion((SELECT sum(m) FROM t) < 9)");
    db.quiet(&add("m"));
}

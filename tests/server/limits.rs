//! Huge, deep and mangled rules are accepted or refused, and never crash the server.

use croft_tests::*;

const MAX_RULE: usize = 256 * 1024;
const TOO_BIG: &[&str] = &["54000", "54001"];

#[test]
fn a_rule_may_be_256_kib_and_no_more() {
    let db = Db::new("CREATE TABLE t (s text)");
    let rule = |bytes: usize| format!("s = '{}'", "x".repeat(bytes - 6));
    db.add("t", &rule(MAX_RULE));
    db.quiet(&format!("INSERT INTO t VALUES (repeat('x', {}))", MAX_RULE - 6));
    let error = db.connect("owner").rejects("INSERT INTO t VALUES ('x')");
    assert!(error.text().len() < 8192, "the error has {} bytes", error.text().len());

    for too_long in
        [rule(MAX_RULE + 1), rule(40 * MAX_RULE), format!("s = '{}'", "é".repeat(MAX_RULE / 2))]
    {
        db.fails(&add_check("t", &too_long, "")).code("54000");
        db.fails(&add_check("t", "true", &format!("filter => {}", lit(&too_long)))).code("54000");
    }
}

#[test]
fn a_table_may_have_1000_checks_and_no_more() {
    let db = Db::new("CREATE TABLE t (a int)");
    db.run("SELECT croft.add_check('t', 'a <> ' || n, name => 'not_' || n) FROM generate_series(1, 1000) n");
    db.fails(&add_check("t", "a <> 1001", "")).code("54000");
    assert_eq!(db.add("t", "a <> 1000"), "not_1000");
    db.quiet("INSERT INTO t VALUES (1001)");
    db.rejects("INSERT INTO t VALUES (1000)").by("not_1000");
}

#[test]
fn a_spec_may_not_exceed_4_mib() {
    let db = Db::new("CREATE TABLE t (s text)");
    db.fails(
        "SELECT croft.apply('t', jsonb_build_object('checks', jsonb_agg(format('s <> %L', repeat('x', 200000) || n))))
         FROM generate_series(1, 22) n",
    )
    .code("54000");
}

/// What comes before a core, the core, and what comes after. Repeating the first and the last any
/// even number of times gives a rule that passes 1 and fails 0.
const SHAPES: &[(&str, &str, &str)] = &[
    ("(", "a > 0", ")"),
    ("NOT ", "a > 0", ""),
    ("NOT(", "a > 0", ")"),
    ("- ", "a > 0", ""),
    ("0+", "a > 0", ""),
    ("", "0 < a", "::int"),
    ("", "a > 0", " IS TRUE"),
    ("", "a > 0", " AND a>0"),
    ("", "a > 0", " OR a>1"),
    ("a>0 AND(a>1 OR(", "a > 0", "))"),
    ("coalesce(", "a > 0", ")"),
    ("bool(int4(", "a > 0", "))"),
    ("CASE WHEN a>1 THEN true ELSE ", "a > 0", " END"),
    ("(ARRAY[", "a > 0", "])[1]"),
    ("(ROW(", "a > 0", ")).f1"),
    ("(SELECT ", "a > 0", ")"),
    ("/* */", "a > 0", "/**/"),
];

/// Either the rule is refused as too big, or it works, also in a connection that has yet to read it.
fn refused_or_enforced(db: &Db, rule: &str) -> bool {
    db.run("DROP TABLE IF EXISTS t; CREATE TABLE t (a int); INSERT INTO t VALUES (1)");
    if let Err(error) = db.attempt(&add_check("t", rule, "")) {
        error.code_in(TOO_BIG);
        return false;
    }
    let other = db.connect("owner");
    other.quiet("INSERT INTO t VALUES (1)");
    other.rejects("INSERT INTO t VALUES (0)");
    assert_eq!(other.value("SELECT enforced FROM croft.checks"), "t");
    true
}

#[test]
fn a_deep_rule_is_refused_or_enforced() {
    let db = Cluster::private("").db("");
    for (before, core, after) in SHAPES {
        let deepest = (MAX_RULE - 20) / (before.len() + after.len()) / 2 * 2;
        for depth in [20, 200, 2000, deepest] {
            println!("{before}{core}{after} at depth {depth}");
            let rule = format!("{}{core}{}", before.repeat(depth), after.repeat(depth));
            let accepted = refused_or_enforced(&db, &rule);
            assert!(accepted || depth > 20, "an ordinary depth was refused");
        }
    }
}

#[test]
fn nested_references_do_not_grow_exponentially() {
    let db = Cluster::private("").db("");
    for (before, after) in [("(", ") IN (SELECT true)"), ("true IN (SELECT ", ")")] {
        let rule = |depth| format!("{}a > 0{}", before.repeat(depth), after.repeat(depth));
        assert!(refused_or_enforced(&db, &rule(4)));
        for depth in [40, 10_000] {
            println!("{before}a > 0{after} at depth {depth}");
            refused_or_enforced(&db, &rule(depth));
        }
    }
}

#[test]
fn a_long_flat_list_is_enforced() {
    let db = Db::new("");
    let values: Vec<_> = (1..30_000).map(|n| n.to_string()).collect();
    assert!(refused_or_enforced(&db, &format!("a IN ({})", values.join(","))));
}

#[test]
fn depth_is_bounded_in_forms_and_filters_too() {
    let db = Cluster::private("").db("CREATE TABLE t (a int)");
    for deep in [
        format!("{}a{}", "(".repeat(100_000), ")".repeat(100_000)),
        format!("a{}", "+1".repeat(100_000)),
    ] {
        for form in ["not_null", "unique"] {
            db.fails(&add_check("t", &format!("{form}({deep})"), "")).code_in(TOO_BIG);
        }
        db.fails(&add_check("t", "unique(a)", &format!("filter => '{deep} > 0'"))).code_in(TOO_BIG);
    }
    for junk in
        ["(", ")", "[", "unique(", "'", "\"", "$a$", "/*", "-", "?", "a,", "CASE ", "é", "U&", "1e"]
    {
        let rule = junk.repeat(MAX_RULE / junk.len() - 1);
        println!("{junk} repeated");
        db.fails(&add_check("t", &rule, "")).code_in(&["42P17", "54000", "54001"]);
    }
    db.fails(&add_check("t", &format!("unique({}a)", "a+1,".repeat(1000)), ""));
}

#[test]
fn a_mangled_rule_is_refused_or_accepted() {
    let sound = [
        "a > 0 AND s <> 'x'",
        "unique(a, lower(s))",
        "not_null(a, doc->'k')",
        "min_rows(2)",
        "(a, s) NOT IN (SELECT a, s FROM t u WHERE u.a < t.a)",
        "doc ? 'k' OR s ~ E'\\\\d' /* note */",
    ];
    let debris = [
        "(", ")", ",", "'", "\"", ";", "$1", "$$", "?", "--", "/*", "\\", "=>", "::", "[", "é",
        "𝄞", " ", "\n", "E'", "U&'", "1e", "unique", " IN ", "SELECT ", "NULL", ".", "*",
    ];
    let db = Db::new("CREATE TABLE t (a int, s text, doc jsonb)");
    let mut rng = seeded_rng();
    for _ in 0..rounds(1000) {
        let mut parts: Vec<String> = pick(&mut rng, &sound).chars().map(String::from).collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..parts.len());
            match rng.u8(..3) {
                0 => parts[at].clear(),
                1 => parts[at].push_str(pick(&mut rng, &debris)),
                _ => parts.truncate(at + 1),
            }
        }
        db.run("BEGIN");
        if let Err(error) = db.attempt(&add_check("t", &parts.concat(), "")) {
            error.code("42P17").starts("CHECK_INVALID");
        }
        db.run("ROLLBACK");
    }
}

#[test]
fn a_first_write_at_the_stacks_limit_does_not_spoil_later_ones() {
    let mut db = Db::new(
        "CREATE TABLE t (a int);
         CREATE FUNCTION dive() RETURNS void LANGUAGE plpgsql AS $$BEGIN
             PERFORM dive();
         EXCEPTION WHEN statement_too_complex THEN
             INSERT INTO t VALUES (1);
         END$$",
    );
    let name = db.add("t", "a > 0");
    db.reconnect();
    db.run("SELECT dive()");
    db.quiet("INSERT INTO t VALUES (2)");
    db.rejects("INSERT INTO t VALUES (0)").by(&name);
    assert_eq!(db.rows("TABLE t ORDER BY a"), ["1", "2"]);
}

#[test]
fn only_an_overflow_of_the_grammar_is_called_too_deep() {
    let db = Db::new("CREATE TABLE t (a int, s text)");
    let deep = format!("{}a > 0{}", "(".repeat(20_000), ")".repeat(20_000));
    db.fails(&add_check("t", &deep, "")).code("54001").says("nested too deeply");
    let padding = "x".repeat(2000);
    let mistyped = format!("s <> '{padding}' AND s = 'a' 'memory exhausted at'");
    db.fails(&add_check("t", &mistyped, "")).code("42P17");
}

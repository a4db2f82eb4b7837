//! What adding a rule says of its cost and its traps.

use super::*;

#[test]
fn a_rule_that_is_judged_whole_names_the_cause() {
    let db = Db::new(ORGS);
    for (condition, cause) in [
        (
            "NOT EXISTS (SELECT FROM (SELECT id FROM members ORDER BY id LIMIT 1) m WHERE id < 0)",
            "LIMIT",
        ),
        ("NOT EXISTS (SELECT FROM members GROUP BY ROLLUP (org) HAVING min(id) < 0)", "ROLLUP"),
        (
            "NOT EXISTS (SELECT FROM (SELECT id, rank() OVER (ORDER BY id) AS n FROM members) m WHERE id < n)",
            "window",
        ),
        ("NOT EXISTS (SELECT FROM members m, orgs o WHERE m.id + o.id < 0)", "no index can serve"),
        (
            "NOT EXISTS (WITH RECURSIVE r AS (SELECT id FROM members UNION SELECT id FROM r) SELECT FROM r WHERE id < 0)",
            "recursive",
        ),
    ] {
        db.notice(&add_assertion("a", condition, "")).says("whole").says(cause);
        let insert = "written = 'members'::regclass AND event = 'insert'";
        let line =
            db.value(&format!("SELECT reads, advice FROM croft.explain('members') WHERE {insert}"));
        assert!(line.starts_with("whole table") && line.contains(cause), "{line}");
        db.rejects("INSERT INTO members VALUES (-9, 1)").by("a");
        db.run("SELECT croft.drop_assertion('a')");
    }
}

#[test]
fn a_missing_index_is_named_until_it_exists() {
    let db = Db::new(&format!("{ORGS}; DROP INDEX members_org_idx"));
    let index = "CREATE INDEX ON public.members (org);";
    db.notice(&add_assertion("seats", SEATS, "")).says(index);
    let advice = "SELECT DISTINCT advice FROM croft.explain('orgs') WHERE advice LIKE 'CREATE%'";
    assert_eq!(db.rows(advice), [index]);
    db.run(index);
    assert!(db.rows(advice).is_empty());
}

#[test]
fn an_aggregate_of_no_rows_is_a_trap() {
    let db = Db::new(ORGS);
    let rule = |value: &str| {
        let condition = format!("seats >= (SELECT {value} FROM members m WHERE m.org = orgs.id)");
        add_check("orgs", &condition, &format!("guard => true, name => '{value}'"))
    };
    for name in ["sum", "min", "max", "avg"] {
        db.notice(&rule(&format!("{name}(m.id)"))).says(name).says("NULL passes");
        db.quiet(&rule(&format!("coalesce({name}(m.id), 0)")));
    }
    db.quiet(&rule("count(*)"));
}

#[test]
fn a_group_that_must_have_a_row_is_a_trap() {
    let db = Db::new(ORGS);
    for condition in ["count(*) >= 1", "count(*) FILTER (WHERE id > 0) = 1", "bool_or(id > 0)"] {
        let name = format!("name => '{condition}'");
        db.notice(&add_check("members", &format!("per_group(org, {condition})"), &name))
            .says("emptied");
    }
    db.quiet(&add_check("members", "per_group(org, count(*) <= 3)", ""));
}

#[test]
fn a_function_that_is_not_immutable_is_a_trap() {
    let db = Db::new(&format!(
        "{ORGS}; CREATE FUNCTION most() RETURNS int STABLE RETURN (SELECT max(seats) FROM orgs);
         CREATE FUNCTION five() RETURNS int IMMUTABLE RETURN 5"
    ));
    let condition = |call| format!("NOT EXISTS (SELECT FROM members WHERE id > {call})");
    db.notice(&add_assertion("a", &condition("most()"), "")).says("most").says("not watched");
    db.quiet(&add_assertion("b", &condition("five()"), ""));
    let rule = "org IN (SELECT id FROM orgs WHERE seats <= most())";
    db.notice(&add_check("members", rule, "guard => true")).says("not immutable");
}

#[test]
fn a_sum_of_floats_shows_the_cast() {
    let db = Db::new("CREATE TABLE t (k int, x float8, y real); CREATE INDEX ON t (k)");
    db.notice(&add_check("t", "per_group(k, sum(x) < 1)", "")).says("sum(x::numeric)");
    db.notice(&add_check("t", "whole_table(avg(y) < 1)", "")).says("::numeric");
    let condition = "NOT EXISTS (SELECT FROM t GROUP BY k HAVING sum(x) > 1)";
    db.notice(&add_assertion("a", condition, "")).says("order of the rows");
    db.quiet(&add_check("t", "per_group(k, sum(x::numeric) < 1 AND max(y) < 1)", ""));
}

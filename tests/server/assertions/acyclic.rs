//! `acyclic(id, parent_id)`.

use super::*;
use crate::corpus::work;

fn tree() -> Db {
    let db = Db::new(
        "CREATE TABLE nodes (id int PRIMARY KEY, parent int, live bool DEFAULT true);
         INSERT INTO nodes VALUES (1, NULL), (2, 1), (3, 2), (4, 3)",
    );
    db.quiet(&add_check("nodes", "acyclic(id, parent)", "name => 'tree'"));
    db
}

#[test]
fn the_error_shows_the_cycle() {
    let db = tree();
    let close = "UPDATE nodes SET parent = 3 WHERE id = 1";
    db.rejects(close).code("23514").by("tree").detail_has("1 -> 3 -> 2 -> 1");
    db.rejects("INSERT INTO nodes VALUES (5, 5)").detail_has("5 -> 5");
    db.rejects("INSERT INTO nodes VALUES (5, 6), (6, 5)");
    db.run("INSERT INTO nodes VALUES (5, 9); UPDATE nodes SET parent = 5 WHERE id = 1");
    db.rejects("UPDATE nodes SET id = 9 WHERE id = 4");
    db.run("GRANT INSERT ON nodes TO writer");
    db.connect("writer").rejects("INSERT INTO nodes VALUES (9, 4)").omits("->");
    db.run("SET croft_checks.error_format = 'json'");
    assert_eq!(db.rejects(close).json()["sample"][0]["cycle"], json!([1, 3, 2, 1]));
}

#[test]
fn a_cycle_may_stand_until_commit() {
    let db = tree();
    db.run("UPDATE nodes SET parent = 4 WHERE id = 1; UPDATE nodes SET parent = NULL WHERE id = 3");
    db.run("INSERT INTO nodes VALUES (7, 7); DELETE FROM nodes WHERE id = 7");
}

#[test]
fn a_table_of_edges_may_have_diamonds() {
    let db = Db::new("CREATE TABLE needs (task text, first text)");
    db.notice(&add_check("needs", "acyclic(task, first)", ""))
        .says("CREATE INDEX ON public.needs (task)");
    db.run("INSERT INTO needs VALUES ('a', 'b'), ('a', 'c'), ('a', 'c'), ('b', 'd'), ('c', 'd'), ('c', 'e'), (NULL, 'a'), ('d', NULL)");
    db.rejects("INSERT INTO needs VALUES ('e', 'a')").detail_has("e -> a -> c -> e");
    db.run("INSERT INTO needs VALUES ('e', 'b')");
}

#[test]
fn a_filter_leaves_edges_out() {
    let db = tree();
    db.add_with("nodes", "acyclic(id, parent)", "name => 'tree', filter => 'live'");
    db.run("UPDATE nodes SET live = false WHERE id = 2");
    db.run("UPDATE nodes SET parent = 4 WHERE id = 1");
    db.rejects("UPDATE nodes SET live = true WHERE id = 2");
}

#[test]
fn the_two_columns_may_differ_in_type() {
    let db = Db::new("");
    for (id, parent) in [
        ("bigint", "smallint"),
        ("int", "numeric(5, 2)"),
        ("text", "varchar(5)"),
        ("float8", "int"),
    ] {
        db.run(&format!("CREATE TABLE t (id {id} PRIMARY KEY, parent {parent})"));
        db.add("t", "acyclic(id, parent)");
        db.run("INSERT INTO t VALUES ('1', '2'), ('2', '3')");
        db.rejects("INSERT INTO t VALUES ('3', '1')").detail_has("3 -> 1 -> 2 -> 3");
        db.run("DROP TABLE t");
    }
    db.run("CREATE TABLE t (id int, name text, doc json)");
    for rule in ["acyclic(id, name)", "acyclic(doc, doc)", "acyclic(id)", "acyclic(id, id, id)"] {
        db.fails(&add_check("t", rule, "")).code("42P17");
    }
}

#[test]
fn an_old_cycle_stops_only_its_own_rows() {
    let db = Db::new(
        "CREATE TABLE t (id int PRIMARY KEY, parent int); INSERT INTO t VALUES (1, 2), (2, 1)",
    );
    db.fails(&add_check("t", "acyclic(id, parent)", "")).code("23514");
    db.add_with("t", "acyclic(id, parent)", "name => 'c', not_valid => true");
    db.run("INSERT INTO t VALUES (3, 1)");
    db.rejects("UPDATE t SET parent = 3 WHERE id = 2");
    assert_eq!(db.rows("SELECT id FROM croft.failing_rows(NULL::t, 'c') ORDER BY 1"), ["1", "2"]);
    db.fails("SELECT croft.validate_check('t', 'c')").code("23514");
    db.run("UPDATE t SET parent = NULL WHERE id = 2; SELECT croft.validate_check('t', 'c')");
}

#[test]
fn a_write_walks_from_its_own_rows() {
    let db = tree();
    db.run("INSERT INTO nodes SELECT g, g / 2 FROM generate_series(5, 5000) g; ANALYZE nodes");
    for (write, fails) in [
        ("UPDATE nodes SET parent = 4000 WHERE id = 6", false),
        ("UPDATE nodes SET parent = 4000 WHERE id = 7", true),
    ] {
        let work = work(&db, write);
        assert_eq!(work.error.is_some(), fails, "{write}");
        assert!(work.rows_read < 200, "{write} read {} rows", work.rows_read);
    }
}

#[test]
fn a_long_cycle_is_found_and_abridged() {
    let db = tree();
    db.run("INSERT INTO nodes SELECT g, g - 1 FROM generate_series(5, 3000) g");
    let error = db.rejects("UPDATE nodes SET parent = 3000 WHERE id = 1");
    assert!(error.detail_has("1 -> 3000 -> 2999").detail.len() < 400);
}

#[test]
fn keys_of_two_types_meet_wherever_they_are_equal() {
    let types = ["char(4)", "varchar", "text", "name"];
    for (id, parent) in types.into_iter().flat_map(|id| types.map(|parent| (id, parent))) {
        let db = Db::new(&format!("CREATE TABLE t (id {id}, parent {parent})"));
        db.add("t", "acyclic(id, parent)");
        db.run("INSERT INTO t VALUES ('a', 'b ')");
        let is_cycle = db.value(&format!("SELECT 'b'::{id} = 'b '::{parent}")) == "t";
        assert_eq!(
            db.attempt("INSERT INTO t VALUES ('b', 'a ')").is_err(),
            is_cycle,
            "{id} {parent}"
        );
    }
}

//! Waiting rows keep their values through changes to their table's columns.

use croft_tests::*;

const REPLAY: &str = "UPDATE t_quarantine SET a = 1; SELECT * FROM croft.replay('t')";

/// A table under `a > 0`, with one row waiting.
fn holding(column: &str, value: &str) -> Db {
    let db = Db::new(&format!(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN present AS int NOT NULL;
         CREATE TABLE t (a int, {column})"
    ));
    db.add_with("t", "a > 0", "'quarantine'");
    db.notice(&format!("INSERT INTO t VALUES (0, {value})"));
    db
}

#[test]
fn a_dropped_columns_values_stay_and_are_left_out_of_a_replay() {
    let db = holding("b int", "7");
    db.notice("ALTER TABLE t DROP b").says("croft_dropped_b");
    db.run("ALTER TABLE t ADD b text; INSERT INTO t VALUES (0, 'again')");
    db.notice("ALTER TABLE t DROP b");
    assert_eq!(db.count("t_quarantine q WHERE q::text LIKE '(0,7,%'"), 1);
    assert_eq!(db.count("t_quarantine WHERE croft_dropped_b = 'again'"), 1);
    assert_eq!(db.value(REPLAY), "2|0");
}

#[test]
fn a_column_without_waiting_values_just_goes() {
    let db = holding("b int", "NULL");
    db.quiet("ALTER TABLE t DROP b");
    assert_eq!(db.count("pg_attribute WHERE attname = 'croft_dropped_b'"), 0);
}

#[test]
fn widening_by_add_copy_drop_and_rename_keeps_the_values() {
    let db = holding("b int", "7");
    db.run("ALTER TABLE t ADD wide bigint; UPDATE t SET wide = b");
    db.notice("ALTER TABLE t DROP b").says("keep their values");
    db.fails(REPLAY).code("55000").says("would lose");
    db.notice("ALTER TABLE t RENAME wide TO b").says("got the values");
    assert_eq!(db.value(REPLAY), "1|0");
    assert_eq!(db.value("TABLE t"), "1|7");
}

#[test]
fn a_value_that_the_replacing_column_would_change_holds_up_the_replay() {
    for new in ["int", "date", "numeric DEFAULT 0"] {
        let db = holding("b numeric", "7.5");
        db.run(&format!(
            "ALTER TABLE t ADD c {new}; ALTER TABLE t DROP b; ALTER TABLE t RENAME c TO b"
        ));
        db.fails(REPLAY).code("55000").says("croft_unmoved_b");
        assert_eq!(db.value("SELECT croft_unmoved_b FROM t_quarantine"), "7.5");
    }
}

#[test]
fn a_default_that_was_dropped_again_does_not_pass_for_a_moved_value() {
    let db = holding("b int", "7");
    db.run(
        "ALTER TABLE t ADD wide bigint NOT NULL DEFAULT 0; ALTER TABLE t ALTER wide DROP DEFAULT;
         UPDATE t SET wide = b; ALTER TABLE t DROP b; ALTER TABLE t RENAME wide TO b",
    );
    db.fails(REPLAY).code("55000").says("croft_unmoved_b");
    assert_eq!(db.value("SELECT croft_unmoved_b FROM t_quarantine"), "7");
}

#[test]
fn long_names_that_differ_at_the_end_keep_their_own_values() {
    let [one, two] = [1, 2].map(|number| format!("{}{number}", "x".repeat(60)));
    let db = holding(&format!("{one} int, {two} int"), "1, 2");
    db.run(&format!(
        "ALTER TABLE t ADD c bigint, ADD d bigint; ALTER TABLE t DROP {one}, DROP {two};
         ALTER TABLE t RENAME c TO {one}; ALTER TABLE t RENAME d TO {two}"
    ));
    assert_eq!(db.value(REPLAY), "1|0");
    assert_eq!(db.value("TABLE t"), "1|1|2");
}

#[test]
fn a_cast_with_no_way_back_may_not_cut_a_waiting_value() {
    for (old, value, cutting, keeping) in [
        ("json", "'[1,  2]'", "varchar(3)", "jsonb"),
        ("point", "'(1,2)'", "varchar(3)", "text"),
        ("jsonb", "'[1, 2]'", "varchar(3)", "varchar(6)"),
        ("timestamp", "'2020-01-01 12:00'", "time", "timestamptz"),
    ] {
        let db = holding(&format!("b {old}"), value);
        let change = |new: &str| format!("ALTER TABLE t ALTER b TYPE {new} USING b::{new}");
        db.fails(&change(cutting)).says("rounded, cut or emptied");
        db.run(&change(keeping));
    }
}

#[test]
fn kept_values_do_not_depend_on_the_dropped_columns_type() {
    for (kind, name, value) in [("TYPE", "mood", "sad"), ("DOMAIN", "present", "7")] {
        let db = holding(&format!("b {name}"), &lit(value));
        db.notice("ALTER TABLE t DROP b");
        db.notice("INSERT INTO t VALUES (0)");
        db.run(&format!("DROP {kind} {name}"));
        assert_eq!(db.rows("SELECT croft_dropped_b FROM t_quarantine ORDER BY 1"), [value, "NULL"]);
    }
}

#[test]
fn using_may_name_the_table() {
    for using in ["t.at", "public.t.at", "(t).at", "(t.*).at"] {
        let db = holding("at timestamp", "'2020-01-01 12:00'");
        db.run("SET TimeZone = 'Asia/Tokyo'");
        db.run(&format!(
            "ALTER TABLE t ALTER at TYPE timestamptz USING {using} AT TIME ZONE 'UTC'"
        ));
        assert_eq!(db.value("SELECT at FROM t_quarantine"), "2020-01-01 21:00:00+09", "{using}");
    }
}

#[test]
fn a_using_clause_that_needs_the_tables_row_type_is_no_obstacle_without_waiting_rows() {
    let db = holding("b int", "7");
    db.run(
        "CREATE FUNCTION doubled(t) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN $1.b * 2; END'",
    );
    let change = "ALTER TABLE t ALTER b TYPE bigint USING doubled(t)";
    db.fails(change).mentions("t_quarantine");
    db.run(&format!("DELETE FROM t_quarantine; {change}"));
    db.notice("INSERT INTO t VALUES (0, 1e10)");
}

#[test]
fn a_rebuilt_table_gives_its_old_quarantine_the_new_types_if_the_values_fit() {
    let db = holding("b int, c varchar(3), d numeric", "70000, 'abc', 1.5");
    let rebuild = |columns: &str| {
        db.run(&format!("DROP TABLE t; CREATE TABLE t (a int, {columns})"));
        add_check("t", "a > 0", "'quarantine'")
    };
    for narrower in ["b smallint", "c varchar(2)", "d int", "b bigint, c date"] {
        db.fails(&rebuild(narrower)).code("42P07").says("another type");
    }
    db.run(&rebuild("b bigint, c text, d numeric(5, 2)"));
    db.notice("INSERT INTO t VALUES (0, 1e10, 'longer', 2)");
    assert_eq!(db.value(REPLAY), "2|0");
    assert_eq!(db.rows("TABLE t"), ["1|70000|abc|1.50", "1|10000000000|longer|2.00"]);
}

#[test]
fn no_column_collides_with_a_name_that_a_replay_uses() {
    let names = "croft_row_id croft_row croft_there croft_updated croft_inserted id why refused kept \
                 again round versions taken written checks error";
    let columns: Vec<String> = names.split(' ').map(|name| format!("{name} int")).collect();
    for upsert in [false, true] {
        let db = Db::new(&format!(
            "CREATE TABLE t (k int PRIMARY KEY, a int CONSTRAINT small CHECK (a < 5), {});
             INSERT INTO t VALUES (1, 1)",
            columns.join(", ")
        ));
        db.add_with("t", "a > 0", "'quarantine'");
        db.add_with("t", "batch_unique(a)", "'quarantine'");
        db.run(
            "INSERT INTO t VALUES (1, 0), (2, -2), (3, -7), (4, 0); UPDATE t_quarantine SET a = -a",
        );
        assert_eq!(
            db.value(&format!("SELECT * FROM croft.replay('t', 'id IS NULL', {upsert})")),
            "1|3"
        );
        assert_eq!(
            db.rows("SELECT croft_checks FROM t_quarantine ORDER BY k"),
            ["{check_a}", "{small}", "{check_a}"]
        );
    }
}

#[test]
fn waiting_rows_get_the_values_of_a_column_that_stops_being_generated() {
    let db = Db::new(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 1, 1)",
    );
    db.add_with("t", "a > 0", "'quarantine', quarantine_updates => true");
    db.run(
        "UPDATE t SET a = 0; INSERT INTO t VALUES (2, 0, 0);
         ALTER TABLE t ADD g int GENERATED ALWAYS AS (12 / b) STORED",
    );
    let change = "ALTER TABLE t ALTER g DROP EXPRESSION, DROP b";
    db.fails(change).code("22012").says("t_quarantine");
    db.run(&format!("UPDATE t_quarantine SET a = 1, b = id + 1; {change}"));
    assert_eq!(db.value("SELECT * FROM croft.replay('t', upsert => true)"), "2|0");
    assert_eq!(db.rows("SELECT id, g FROM t ORDER BY id"), ["1|6", "2|4"]);
}

//! `alter_check`, and the edits that need no scan.

use croft_tests::*;

fn table() -> Db {
    Db::new(
        "CREATE TABLE t AS SELECT g AS a, g AS b FROM generate_series(1, 500) g;
         CREATE TABLE p AS SELECT a AS id FROM t",
    )
}

fn alter(name: &str, changes: &str) -> String {
    format!("SELECT croft.alter_check('t', '{name}', {})", lit(changes))
}

/// The rows of `t` that `sql` reads.
fn rows_read(db: &Db, sql: &str) -> u64 {
    let conn = db.connect("owner");
    conn.run(&format!("BEGIN; {sql}"));
    let read = conn.value(
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
         WHERE oid = 't'::regclass OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 't'::regclass)",
    );
    conn.run("COMMIT");
    read.parse().unwrap()
}

fn state(db: &Db, columns: &str) -> String {
    db.value(&format!("SELECT concat_ws('|', {columns}) FROM croft.checks"))
}

#[test]
fn it_changes_what_is_listed_and_keeps_the_rest() {
    let db = table();
    db.add_with("t", "a > 0", "name => 'c', filter => 'b > 0', message => 'M', tolerance => 2");
    let shown = || state(&db, "name, rule, filter, message, tolerance, on_failure");
    assert_eq!(db.value(&alter("c", r#"{"rule": "a > -5", "name": "d"}"#)), "d");
    assert_eq!(shown(), "d|a > -5|b > 0|M|2|abort");
    db.run(&alter("a > -5", r#"{"filter": null, "tolerance": null}"#));
    assert_eq!(shown(), "d|a > -5|M|abort");
    db.rejects("INSERT INTO t VALUES (-9, 0)").by("d").hint_is("M");
    assert_eq!(db.count("pg_trigger WHERE tgname = 'croft_check_d'"), 1);
    db.rejects(&alter("d", r#"{"rule": "a > 9", "name": "e"}"#));
    db.run("SELECT croft.disable_check('t')");
    db.run(&alter("d", r#"{"message": "N"}"#));
    db.run("INSERT INTO t VALUES (-9, 0)");
    assert_eq!(shown(), "d|a > -5|N|abort");
}

#[test]
fn bad_changes_are_refused() {
    let db = table();
    db.add_with("t", "a > 0", "name => 'c'");
    db.add_with("t", "b > 0", "name => 'd'");
    for (changes, code, why) in [
        (r#"{"mesage": "x"}"#, "42P17", "did you mean \"message\""),
        ("[]", "42P17", "must be an object"),
        (r#"{"guard": 1}"#, "42P17", "true or false"),
        (r#"{"rule": null}"#, "42P17", "must be a string"),
        (r#"{"name": null}"#, "42P17", "cannot be null"),
        (r#"{"name": " "}"#, "42P17", "not blank"),
        (r#"{"key": true}"#, "42P17", "set_key"),
        (r#"{"deferred": true}"#, "42P17", "deferred fits only"),
        (r#"{"as_load": true, "not_valid": true}"#, "42P17", "as_load"),
        (r#"{"name": "d"}"#, "42710", "already exists"),
    ] {
        db.fails(&alter("c", changes)).code(code).says(why);
    }
    db.fails(&alter("x", "{}")).code("42704");
    db.connect("stranger").fails(&alter("c", "{}")).code("42501");
}

#[test]
fn a_change_that_cannot_make_a_row_fail_reads_none() {
    for (rule, options) in [
        ("a > 0", "guard => false"),
        ("unique(a)", "guard => false"),
        ("per_group(b / 1000, sum(a) > 0)", "guard => false"),
        ("whole_table(sum(a) > 0)", "guard => false"),
        ("a IN (SELECT id FROM p)", "guard => true"),
    ] {
        let db = table();
        let add = |more: &str| {
            format!("SELECT croft.add_check('t', '{rule}', name => 'c', {options}{more})")
        };
        assert!(rows_read(&db, &add("")) >= 500);
        for edit in [
            add(", message => 'one'"),
            add(", message => 'two', not_valid => true"),
            "SELECT croft.apply('t', jsonb_set(croft.export('t'), '{checks,0,message}', '\"x\"'))"
                .to_owned(),
            alter("c", r#"{"message": "three", "name": "d"}"#),
            alter("d", r#"{"deferred": false, "guard": false}"#),
            alter("d", r#"{"on_failure": "warn"}"#),
        ] {
            assert_eq!(rows_read(&db, &edit), 0, "{rule}: {edit}");
            assert_eq!(state(&db, "validated"), "t", "{rule}: {edit}");
        }
        assert_eq!(state(&db, "name, message, on_failure"), "d|three|warn");
    }
}

#[test]
fn a_change_that_can_judges_the_rows() {
    for (rule, options, harm, changes) in [
        ("a > 0", "on_failure => 'warn'", "INSERT INTO t VALUES (0)", r#"{"on_failure": "abort"}"#),
        ("a > 0", "tolerance => 2", "INSERT INTO t VALUES (0)", r#"{"tolerance": null}"#),
        ("a > 0", "filter => 'b > 0'", "INSERT INTO t VALUES (0)", r#"{"filter": null}"#),
        ("a IN (SELECT id FROM p)", "guard => false", "DELETE FROM p", r#"{"guard": true}"#),
        ("a > 1", "not_valid => true", "", r#"{"not_valid": false}"#),
        ("a > 1", "not_valid => true", "", r#"{"as_load": true}"#),
        ("a > 1", "allow_existing => true", "", r#"{"allow_existing": false}"#),
    ] {
        let db = table();
        db.add_with("t", rule, &format!("name => 'c', {options}"));
        db.run(harm);
        let before = state(&db, "validated, allow_existing");
        assert_eq!(rows_read(&db, &alter("c", r#"{"message": "M"}"#)), 0);
        assert_eq!(state(&db, "validated, allow_existing"), before);
        db.rejects(&alter("c", changes)).by("c");
    }
}

#[test]
fn work_that_waits_for_commit_outlives_an_edit() {
    for (rule, options) in [
        ("unique(a)", "deferred => true"),
        ("per_group(b / 1000, sum(a) > 0)", "deferred => true"),
        ("a IN (SELECT id FROM p)", "guard => true"),
    ] {
        let db = table();
        db.add_with("t", rule, &format!("name => 'c', {options}"));
        for changes in
            [r#"{"message": "M"}"#, r#"{"name": "d", "deferred": false}"#, r#"{"guard": false}"#]
        {
            let write = "INSERT INTO t VALUES (-999999, 1), (-999999, 1)";
            db.rejects(&format!("{write}; {}", alter("c", changes)));
        }
        assert_eq!(db.count("t"), 500);
    }
}

#[test]
fn what_is_not_changed_keeps_its_meaning_under_another_path() {
    let db = table();
    db.add_with("t", "a IN (SELECT id FROM p)", "name => 'c'");
    db.run("CREATE SCHEMA s; CREATE TABLE s.p (id int); SET search_path = s, public");
    for changes in [r#"{"message": "M"}"#, r#"{"filter": "b > 0"}"#] {
        db.run(&alter("c", changes));
        db.run("INSERT INTO t VALUES (1, 1)");
        db.rejects("INSERT INTO t VALUES (0, 1)");
    }
}

#[test]
fn a_renamed_check_keeps_its_key_and_its_index() {
    let db = table();
    db.run("SELECT croft.set_key('t', '{a}')");
    db.run(&alter("unique_a", r#"{"name": "one each", "message": "M"}"#));
    assert_eq!(db.value("SELECT croft.export('t') -> 'key'"), r#"["a"]"#);
    db.rejects("INSERT INTO t VALUES (1)").by("one each");
    db.run("SELECT croft.drop_check('t', 'one each')");
    assert_eq!(db.count("pg_index WHERE indrelid = 't'::regclass"), 0);
}

//! Rules on changes under the other functions, DDL, dumps and privileges.

use croft_tests::*;

use super::{FLOW, docs};

fn with_all() -> Db {
    let db = docs();
    db.add("t", FLOW);
    db.add_with("t", "immutable(* EXCEPT (note))", "filter => 'OLD.posted'");
    db.add_with("t", "NEW.version > OLD.version", "events => 'UPDATE OF Body'");
    db
}

#[test]
fn audit_leaves_them_out_and_preview_judges_them() {
    let db = with_all();
    assert_eq!(db.count("croft.audit('t')"), 0);
    assert_eq!(db.count("croft.checks WHERE validated AND enforced AND NOT deferred"), 3);
    let preview = "SELECT name, ok, checked FROM croft.preview($$UPDATE t SET status = 'sent'$$)";
    assert_eq!(db.rows(preview), ["transitions_status|f|2", "immutable|t|0", "check_version|t|0"]);
    db.fails("SELECT croft.try_check('t', 'append_only()')").code("0A000");
    db.fails("SELECT croft.failing_rows(NULL::t, 'immutable')").code("0A000");
    db.fails(&add_check("t", "id > 1", "events => 'insert', as_load => true")).says("1 of 2 rows");
}

#[test]
fn they_survive_a_dump_and_an_export() {
    let db = with_all();
    let (copy, dump) = (Db::bare(), db.cluster.scratch_path("dump"));
    run(db.tool("pg_dump").arg("-f").arg(&dump)).ok();
    copy.psql("postgres", std::fs::read(dump).unwrap()).ok();
    let applied = docs();
    applied
        .run(&format!("SELECT croft.apply('t', {})", lit(&db.value("SELECT croft.export('t')"))));
    for db in [copy, applied] {
        assert_eq!(
            db.rows("SELECT events FROM croft.checks WHERE events > ''"),
            ["update of body"]
        );
        db.rejects("UPDATE t SET body = '1'").by("check_version");
        db.rejects("UPDATE t SET status = 'sent'").by("transitions_status");
        db.rejects("UPDATE t SET posted = true; UPDATE t SET id = -id").by("immutable");
    }
}

#[test]
fn they_follow_renames_and_new_types_and_go_with_their_columns() {
    let db = with_all();
    for column in ["status", "note", "posted", "version", "body"] {
        db.quiet(&format!("ALTER TABLE t RENAME {column} TO {column}2"));
    }
    db.quiet("ALTER TABLE t RENAME TO u; ALTER TABLE u ALTER status2 TYPE varchar USING 'paid'");
    db.quiet("ALTER TABLE u ALTER body2 TYPE jsonb, ALTER version2 TYPE bigint");
    assert_eq!(
        db.rows("SELECT concat_ws(' / ', rule, filter, events) FROM croft.checks"),
        [
            &FLOW.replace("status", "status2"),
            "immutable(* EXCEPT (note2)) / OLD.posted2",
            "NEW.version2 > OLD.version2 / update of body2"
        ]
    );
    db.rejects("UPDATE u SET body2 = '1'");
    db.rejects("UPDATE u SET status2 = 'new'");
    db.notice("ALTER TABLE u DROP body2").says("check_version");
}

#[test]
fn a_sample_hides_both_values_of_a_column_that_the_writer_cannot_read() {
    let db = docs();
    db.add("t", "immutable(*)");
    db.run("UPDATE t SET note = note; REVOKE ALL ON t FROM writer; GRANT UPDATE, SELECT (id) ON t TO writer");
    db.connect("writer")
        .rejects("UPDATE t SET status = 'x'")
        .detail_has("id=1")
        .omits("'new'")
        .omits("status");
}

#[test]
fn the_same_rule_on_other_events_is_another_check() {
    let db = docs();
    for options in ["events => 'delete'", "events => 'insert'", "events => 'DELETE'", ""] {
        db.add_with("t", "NOT posted", options);
    }
    assert_eq!(db.count("croft.checks"), 3);
}

#[test]
fn what_has_no_meaning_is_refused() {
    let db = docs();
    for (rule, options, why) in [
        ("id > 0", "events => 'truncate'", "events must be"),
        ("id > 0", "events => 'update of nope'", "\"nope\" does not exist"),
        ("unique(id)", "events => 'insert'", "events fits only"),
        ("append_only()", "events => 'delete'", "events fits only"),
        ("unique(id)", "filter => 'OLD.posted'", "cannot name OLD or NEW"),
        ("per_batch(sum(OLD.id) > 0)", "", "cannot name OLD or NEW"),
        ("OLD.id > 0", "on_failure => 'quarantine'", "quarantine fits no"),
        ("OLD.id > (SELECT 0)", "deferred => true", "deferred fits no"),
        ("OLD.id > 0", "allow_existing => true", "allow_existing fits no"),
        ("OLD.ctid IS NULL", "", "system column"),
        ("immutable()", "", "wrong arguments"),
        ("immutable(* EXCEPT ())", "", "wrong arguments"),
        ("immutable(id + 1)", "", "takes columns"),
        ("immutable(OLD.id)", "", "bare columns"),
        ("append_only(id)", "", "wrong arguments"),
        ("transitions(status)", "", "wrong arguments"),
        ("transitions(status, 'a')", "", "wrong arguments"),
        ("transitions(status, 'a' => note)", "", "cannot name a column"),
        ("transitions(id, 1 => true)", "", "column's type"),
        ("transitions(body, '1' => '2')", "", "no equality"),
    ] {
        db.fails(&add_check("t", rule, options)).code("42P17").says(why);
    }
}

#[test]
fn alter_check_changes_events_and_judges_the_rows_once_there_are_none() {
    let db = docs();
    db.add_with("t", "id > 1", "events => 'insert', name => 'c'");
    let alter = |changes| format!("SELECT croft.alter_check('t', 'c', '{changes}')");
    db.run(&alter(r#"{"events": "delete"}"#));
    db.quiet("INSERT INTO t (id) VALUES (0)");
    db.rejects("DELETE FROM t").says("2 of 3 rows");
    db.rejects(&alter(r#"{"events": null}"#)).says("2 of 3 rows");
}

#[test]
fn dropping_an_exception_leaves_the_other_columns_frozen() {
    let db = Db::new(r#"CREATE TABLE t (a int, "No te" text, b int); INSERT INTO t VALUES (1)"#);
    db.add("t", r#"immutable(* EXCEPT ("No te", b))"#);
    db.connect("stranger").fails("ALTER TABLE t DROP b").code("42501");
    db.quiet("ALTER TABLE t DROP b");
    assert_eq!(db.value("SELECT rule FROM croft.checks"), r#"immutable(* EXCEPT ("No te"))"#);
    db.quiet(r#"UPDATE t SET "No te" = 'x'; ALTER TABLE t DROP "No te""#);
    assert_eq!(db.value("SELECT name, rule FROM croft.checks"), "immutable|immutable(*)");
    db.rejects("UPDATE t SET a = 2");
}

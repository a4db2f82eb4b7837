//! A message reaches a client whose encoding lacks some of its characters.

use croft_tests::*;

const ROW: &str = r"INSERT INTO t VALUES (0, U&'\20ac\+01D11E')";

fn messages(db: &Db, encoding: &str, script: &str) -> Ran {
    db.psql(
        "owner",
        format!("\\set VERBOSITY verbose\nSET client_encoding = '{encoding}';\n{script}"),
    )
}

#[test]
fn a_sample_never_changes_the_outcome_of_a_write() {
    for (action, written, code) in
        [("warn", 1, "NOTICE"), ("quarantine", 0, "NOTICE"), ("abort", 0, "ERROR:  23514")]
    {
        let db = Db::new("CREATE TABLE t (a int, s text)");
        db.add_with(
            "t",
            "a > 0",
            &format!("on_failure => '{action}', name => '€', message => '€!'"),
        );
        for encoding in ["LATIN1", "SJIS", "KOI8R"] {
            let ran = messages(&db, encoding, ROW);
            assert_eq!(ran.success, action != "abort", "{}", ran.stderr);
            for part in [code, r"\u20ac\ud834\udd1e"] {
                assert!(ran.stderr.contains(part), "{}", ran.stderr);
            }
        }
        assert_eq!(db.count("t"), 3 * written);
    }
}

#[test]
fn a_json_detail_keeps_its_value_and_what_the_client_has_stays() {
    let db = Db::new("CREATE TABLE t (a int, s text)");
    db.add("t", "a > 0");
    let errors =
        messages(&db, "LATIN1", &format!("SET croft_checks.error_format = 'json'; {ROW}")).stderr;
    let detail = errors.lines().find_map(|line| line.strip_prefix("DETAIL:")).unwrap();
    assert_eq!(db.value(&format!("SELECT {}::jsonb #>> '{{sample,0,s}}'", lit(detail))), "€𝄞");
    let errors = messages(&db, "WIN1252", ROW).stderr;
    assert!(errors.contains(r"\ud834") && !errors.contains(r"\u20ac"), "{errors}");
}

#[test]
fn a_notice_from_ddl_does_not_fail_it() {
    let db = Db::new("CREATE TABLE t (a int, s text)");
    db.add_with("t", "s <> '€'", "name => '€'");
    let ran = messages(&db, "LATIN1", "ALTER TABLE t DROP s");
    assert!(ran.success && ran.stderr.contains(r"\u20ac"), "{}", ran.stderr);
}

#[test]
fn bytes_that_are_no_text_reach_a_utf8_client() {
    let db = Db::encoded("SQL_ASCII", "CREATE TABLE t (a int, s text)");
    db.add_with("t", "a > 0", "on_failure => 'warn'");
    db.notice(r"INSERT INTO t VALUES (0, 'é' || E'\xff')").mentions(r"é\ufffd");
}

#[test]
fn a_refusal_can_quote_what_the_database_cannot_hold() {
    let db = Db::encoded("LATIN1", "CREATE TABLE t (a int)");
    db.fails(r#"SELECT croft.import('t', 'models: [{name: "\u20ac"}]', 'dbt')"#)
        .code("42P17")
        .mentions(r"\u20ac");
}

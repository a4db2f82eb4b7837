//! A form takes every string and token that PostgreSQL reads.

use croft_tests::*;

#[test]
fn every_spelling_of_a_string_is_read_in_a_form() {
    let db = Db::new("CREATE TABLE t (s text)");
    for (standard, string) in [
        ("on", r"E'\xc3\xa9,\')'"),
        ("on", r"e'\303\251,'')'"),
        ("on", "E'é' -- ')\n ',\\')'"),
        ("on", r"U&'\00e9,'')'"),
        ("on", "U&'!00e9,'')' UESCAPE '!'"),
        ("on", "$€$é,')$€$"),
        ("on", "/* /* ) */ ; */ N'é,'')'"),
        ("on", r"rtrim('é,'')\', '\')"),
        ("off", r"'é,\')'"),
        ("off", r"'é,\')' || left('\' /* /* ', 0)"),
    ] {
        println!("{string}");
        db.run(&format!("SET standard_conforming_strings = {standard}"));
        let rule = format!("per_batch(bool_and(s <> {string}))");
        let name = db.value(&format!("SELECT croft.add_check('t', $rule${rule}$rule$)"));
        db.quiet("INSERT INTO t VALUES ('é')");
        db.rejects("INSERT INTO t VALUES ('é,'')')").by(&name);
        db.run(&format!("SELECT croft.drop_check('t', '{name}')"));
    }
}

#[test]
fn odd_names_and_operators_are_read_in_a_form() {
    let db = Db::new(
        "CREATE TABLE t (€$1 int, b bit(4));
         CREATE OPERATOR `?| (LEFTARG = int, RIGHTARG = int, FUNCTION = int4pl)",
    );
    let rule = r#"per_batch(bool_and(€$1 `?| U&"\20ac$1">-.5e-0*-1 AND b<>X'F' AND b<>B'0000'))"#;
    let name = db.add("t", rule);
    db.quiet("INSERT INTO t VALUES (1, '0001')");
    db.rejects("INSERT INTO t VALUES (0, '0001')").by(&name);
}

#[test]
fn a_rename_reaches_every_spelling() {
    let db = Db::new("CREATE TYPE mood AS ENUM ('é', 'ok'); CREATE TABLE t (m mood, s text)");
    db.add("t", r#"U&"\006d" <> $$é$$ AND m <> E'\xc3\xa9' AND s <> E'\xc3\xa8'"#);
    db.run("ALTER TABLE t RENAME m TO n; ALTER TYPE mood RENAME VALUE 'é' TO 'sad'");
    assert_eq!(
        db.value("SELECT rule FROM croft.checks"),
        r"n <> 'sad' AND n <> 'sad' AND s <> E'\xc3\xa8'"
    );
    db.rejects("INSERT INTO t VALUES ('sad', '')");
}

#[test]
fn what_is_left_open_is_named() {
    let db = Db::new("CREATE TABLE t (s text)");
    for (rule, what) in
        [("not_null(s) /* /* */", "/* comment"), ("unique(s || ')", "quoted string")]
    {
        db.fails(&add_check("t", rule, "")).code("42P17").says(&format!("unterminated {what}"));
    }
}

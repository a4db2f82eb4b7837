//! The library under SQL declarations that are not its own, as before `ALTER EXTENSION UPDATE`.

use croft_tests::*;

fn declare(db: &Db, signature: &str, symbol: &str) {
    db.admin().run(&format!(
        "CREATE FUNCTION public.{signature} LANGUAGE c AS '$libdir/croft_checks', '{symbol}'"
    ));
}

#[test]
fn an_argument_of_another_type_is_refused() {
    let db = Db::new("CREATE TABLE t (a int)");
    declare(&db, "wrong(regclass, text, int) RETURNS void", "croft_drop_check");
    db.fails("SELECT public.wrong('t', 'x', 1)")
        .code("42804")
        .is("if_exists must be of type boolean, not integer");
}

#[test]
fn a_missing_argument_without_a_default_is_refused() {
    let db = Db::new("CREATE TABLE t (a int)");
    declare(&db, "short(regclass, text) RETURNS void", "croft_drop_check");
    db.fails("SELECT public.short('t', 'x')").code("55000").says("if_exists");
}

#[test]
fn columns_past_the_declared_ones_are_left_out() {
    let db = Db::new("CREATE TABLE t (a int)");
    declare(&db, "narrow(regclass, text[]) RETURNS TABLE (rule text, valid bool)", "croft_lint");
    assert_eq!(
        db.value("SELECT rule || ' ' || valid FROM public.narrow('t', '{a>0}')"),
        "a>0 true"
    );
}

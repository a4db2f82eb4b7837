//! How definitions are stored since 0.2.0, and that a check's history leaves no trace in them.

use croft_tests::*;

use super::depot::{self, UPDATE};
use super::{assert_same_lines, structure, triggers};

/// Every check is in format 2, and its trigger and catalog row agree.
#[track_caller]
fn assert_format_2(conn: &Conn) {
    let stored = conn.run(
        "SELECT pg_get_triggerdef(t.oid), argument, c.definition,
                row_number() OVER (PARTITION BY tgrelid ORDER BY (c.definition -> 'position')::int)
         FROM (SELECT oid, tgrelid, convert_from(rtrim(tgargs, '\\000'::bytea), 'UTF8') AS argument
               FROM pg_trigger WHERE tgfoid = 'croft.check_definition'::regproc) t
         FULL JOIN croft.catalog c ON (c.tbl, c.name) = (tgrelid, argument::jsonb ->> 'name')",
    );
    assert!(!stored.rows.is_empty());
    for row in stored.rows {
        let [Some(trigger), Some(argument), Some(copy), Some(place)] = &row[..] else {
            panic!("a check lacks its trigger or catalog row: {row:#?}");
        };
        assert!(trigger.contains(" BEFORE DELETE ON "), "{trigger}");
        assert!(trigger.contains(" FOR EACH STATEMENT EXECUTE FUNCTION "), "{trigger}");
        let definition: Value = argument.parse().unwrap();
        assert!(argument.starts_with(&format!("{{\"rule\":{},", definition["rule"])), "{argument}");
        assert_eq!(definition["format"], 2);
        assert_eq!(&definition["position"].to_string(), place, "{trigger}");
        assert_eq!(copy.parse::<Value>().unwrap(), definition);
    }
}

fn trigger_names(conn: &Conn) -> Vec<String> {
    conn.rows(
        "SELECT tgrelid::regclass::text, tgname FROM pg_trigger
         WHERE tgfoid = 'croft.check_definition'::regproc ORDER BY 1, 2",
    )
}

#[test]
fn a_new_check_is_stored_in_it() {
    let db = depot::made_afresh();
    assert_format_2(&db);
    depot::assert_listed(&db);
}

#[test]
fn the_update_converts_every_check_and_keeps_its_triggers_name() {
    let db = depot::before_update();
    let before = trigger_names(&db);
    db.admin().quiet(UPDATE);
    assert_format_2(&db);
    assert_eq!(trigger_names(&db), before);
}

#[test]
fn a_restore_converts_every_check() {
    let updated = triggers(&depot::after_update());
    for db in [depot::restored(), depot::restored_by_owner()] {
        assert_eq!(db.count("croft.catalog WHERE definition -> 'format' <> '2'"), 0);
        let db = depot::without_gaps(db);
        assert_format_2(&db);
        assert_same_lines(&triggers(&db), &updated);
    }
}

#[test]
fn checks_changed_before_the_update_end_as_if_changed_after_it() {
    let (early, late) = (depot::before_update(), depot::after_update());
    depot::assert_manageable(&early);
    early.admin().quiet(UPDATE);
    depot::assert_manageable(&late);
    assert_format_2(&early);
    assert_format_2(&late);
    assert_same_lines(&structure(&early), &structure(&late));
}

const TABLE: &str = "CREATE TABLE t (a int, b int, c int); INSERT INTO t VALUES (1, 1, 1)";
const ADD_A: &str = "SELECT croft.add_check('t', 'a > 0', name => 'z')";
const ADD_B: &str = "SELECT croft.add_check('t', 'unique(b)', name => 'x')";
const ADD_C: &str = "SELECT croft.add_check('t', 'c > 0', 'warn', 'y')";

fn after(history: &[&str]) -> Db {
    let db = Db::new(TABLE);
    for step in history {
        db.run(step);
    }
    assert_format_2(&db);
    db
}

#[test]
fn the_order_of_adding_is_kept() {
    let (one, other) = (after(&[ADD_A, ADD_B, ADD_C]), after(&[ADD_C, ADD_A, ADD_B]));
    assert_eq!([depot::names(&one, "t"), depot::names(&other, "t")], ["z x y", "y z x"]);
}

#[test]
fn other_histories_show_nowhere_in_a_dump() {
    const ADD_OTHER: &str = "SELECT croft.add_check('t', 'min_rows(1)', name => 'other')";
    const DROP_OTHER: &str = "SELECT croft.drop_check('t', 'other')";
    const ADD_COLUMN: &str = "ALTER TABLE t ADD d int; SELECT croft.add_check('t', 'd > 0')";
    const ADD_DRAFT: &str =
        "SELECT croft.add_check('t', $$a <> '7'$$, 'warn', 'z', message => 'Draft.')";
    const ADD_UNPROVEN: &str =
        "SELECT croft.add_check('t', 'a > 0', name => 'z', not_valid => true)";
    let histories: [&[&str]; 7] = [
        &[ADD_OTHER, ADD_A, ADD_B, ADD_C, DROP_OTHER],
        &[ADD_A, ADD_OTHER, ADD_B, DROP_OTHER, ADD_C],
        &[ADD_A, ADD_COLUMN, ADD_B, ADD_C, "ALTER TABLE t DROP d"],
        &[ADD_B, ADD_A, "SELECT croft.drop_check('t', 'x')", ADD_B, ADD_C],
        &[ADD_DRAFT, ADD_B, ADD_C, ADD_A],
        &[ADD_UNPROVEN, ADD_B, ADD_C, "SELECT croft.validate_check('t', 'z')"],
        &[ADD_A, ADD_B, "SELECT croft.disable_check('t')", ADD_C, "SELECT croft.enable_check('t')"],
    ];
    let direct = structure(&after(&[ADD_A, ADD_B, ADD_C]));
    for history in histories {
        println!("{history:#?}");
        assert_same_lines(&structure(&after(history)), &direct);
    }
}

#[test]
fn the_order_of_many_checks_survives_a_dump() {
    // Past nine, an order kept as text would sort wrongly.
    let db = Db::new(TABLE);
    for n in (1..=12).rev() {
        db.add_with("t", &format!("a <> -{n}"), &format!("name => 'c{n:02}'"));
    }
    let copy = Db::bare();
    copy.psql("postgres", structure(&db).join("\n")).ok();
    assert_format_2(&copy);
    assert_eq!(depot::names(&copy, "t"), "c12 c11 c10 c09 c08 c07 c06 c05 c04 c03 c02 c01");
    copy.rejects("INSERT INTO t (a) VALUES (-3), (-11)").by("c11");
}

#[test]
fn a_hand_made_trigger_keeps_its_type_and_an_unknown_form_is_refused() {
    let db = Db::new(TABLE);
    let trigger = |form: &str| {
        format!(
            r#"CREATE TRIGGER x BEFORE INSERT ON t FOR EACH ROW WHEN (new.a > 0) EXECUTE FUNCTION croft.check_definition(
               '{{"rule":"a > 0","format":1,"position":1,"name":"x","options":{{}},"validated":true,
                  "bound":{{"rule":{{"{form}":"croft_row.a > 0"}},"search_path":[]}}}}')"#
        )
    };
    db.fails(&trigger("of_a_later_release")).code("42P17").says("of_a_later_release");
    db.run(&trigger("expression"));
    assert_eq!(
        db.count(
            "pg_trigger WHERE pg_get_triggerdef(oid) ~ 'BEFORE INSERT ON public.t FOR EACH ROW'"
        ),
        1
    );
    assert_eq!(db.run("DELETE FROM t").affected, 1);
}

//! `drift`: a batch against the last ones that passed.

mod random;
pub mod restores;
mod sessions;

use croft_tests::*;

const SIZE: &str = "drift(count(*), max_change => 0.5)";

fn load(rows: u32) -> String {
    format!("INSERT INTO t SELECT generate_series(1, {rows})")
}

fn put(value: &str) -> String {
    format!("INSERT INTO t VALUES ({value})")
}

fn watching(rule: &str, options: &str) -> Db {
    let db = Db::new("CREATE TABLE t (a numeric)");
    db.add_with("t", rule, &format!("name => 'd'{options}"));
    db
}

/// With a baseline of 8, 10 and 12 rows.
fn warm(options: &str) -> Db {
    let db = watching(SIZE, options);
    [8, 10, 12].iter().for_each(|rows| _ = db.quiet(&load(*rows)));
    db
}

/// All that is stored, with the oldest first.
fn levels(db: &Db) -> String {
    db.admin().rows("SELECT level FROM croft.baselines ORDER BY seq").join(" ")
}

#[test]
fn a_change_is_measured_from_the_median_of_the_last_batches() {
    let db = watching("drift(count(*), max_change => 0.5, last => 4)", "");
    [1, 1000, 10].iter().for_each(|rows| _ = db.quiet(&load(*rows)));
    db.rejects(&load(16)).code("23514").by("d").detail_has("count(*)=16  median=10");
    db.rejects(&load(4)).says("too far from the baseline for the batch's 4 rows");
    db.rejects(&load(0)).detail_has("count(*)=0");
    db.quiet(&load(15));
    db.rejects(&load(6)).detail_has("median=12.5");
    db.quiet(&load(7));
    assert_eq!(levels(&db), "1000 10 15 7");
    db.run("SET croft_checks.error_format = 'json'");
    assert_eq!(db.rejects(&load(1)).json()["observed"], json!({"count(*)": 1, "median": 12.5}));
}

#[test]
fn sigmas_are_exact_and_null_is_not_kept() {
    let db = watching("drift(avg(a), max_sigma => 3)", "");
    ["0.1", "'NaN'", "0.2", "NULL", "0.3"].iter().for_each(|value| _ = db.quiet(&put(value)));
    db.quiet(&load(0));
    db.quiet(&put("NULL"));
    assert_eq!(levels(&db), "0.1 0.2 0.3");
    db.rejects(&put("0.500000000000000000001")).detail_has("mean=0.2  stddev=0.1");
    for value in ["-0.100000000000000000001", "'NaN'", "'Infinity'"] {
        db.rejects(&put(value));
    }
    db.quiet(&format!("BEGIN; {}; {}; COMMIT", put("0.5"), put("-0.1")));
}

#[test]
fn a_median_or_a_deviation_of_zero_allows_no_change() {
    for (bound, usual) in [("max_change => 9", "0"), ("max_sigma => 9", "7")] {
        let db = watching(&format!("drift(sum(a), {bound})"), "");
        (0..4).for_each(|_| _ = db.quiet(&put(usual)));
        db.rejects(&put(&format!("{usual}.001")));
    }
    let db = watching("drift(sum(a::float8) / count(*), max_change => 0.1, last => 1)", "");
    ["-10", "-11"].iter().for_each(|value| _ = db.quiet(&put(value)));
    db.rejects(&put("11")).detail_has("median=-11");
}

#[test]
fn only_what_is_committed_joins_the_baseline() {
    let db = warm("");
    db.run(&format!("BEGIN; {}; ROLLBACK", load(9)));
    db.run(&format!("SELECT * FROM croft.preview({})", lit(&load(9))));
    db.run(&format!(
        "BEGIN; {}; SAVEPOINT s; {}; SAVEPOINT u; {}; RELEASE u",
        load(5),
        load(6),
        load(7)
    ));
    db.run("SELECT croft.reset_baseline('t'); ROLLBACK TO s");
    db.run(&format!("SAVEPOINT v; {}; RELEASE v; COMMIT", load(11)));
    assert_eq!(levels(&db), "8 10 12 5 11");
    // The transaction's own batches do not move the median.
    db.rejects(&format!("{}; {}", vec![load(15); 9].join("; "), load(16))).detail_has("median=10");
    db.run("DO $$ BEGIN FOR i IN 1..500 LOOP INSERT INTO t SELECT generate_series(1, 9); END LOOP; END $$");
    assert_eq!(levels(&db), ["9"; 10].join(" "));
}

#[test]
fn warned_and_quarantined_batches_stay_out() {
    let db = warm(", on_failure => 'warn'");
    db.notice(&load(1)).detail_has("count(*)=1  median=10");
    assert_eq!(levels(&db), "8 10 12");
    let db = warm(", on_failure => 'quarantine_batch'");
    db.notice(&load(1)).starts("QUARANTINED");
    db.add_with("t", "row_count(max => 12)", "'quarantine_batch'");
    db.notice(&load(13)).says("row_count");
    assert_eq!((db.count("t"), levels(&db).as_str()), (30, "8 10 12"));
}

#[test]
fn a_deferred_check_takes_the_transaction_as_one_batch() {
    let db = warm(", deferred => true");
    db.quiet(&format!("{}; {}", load(4), load(5)));
    db.rejects(&format!("{}; {}", load(10), load(10))).detail_has("count(*)=20");
    db.run(&format!(
        "BEGIN; {}; SAVEPOINT s; SELECT croft.check_now(); ROLLBACK TO s; COMMIT",
        load(11)
    ));
    assert_eq!(levels(&db), "8 10 12 9 11");
}

#[test]
fn a_reset_accepts_a_new_level() {
    let db = warm("");
    let other = db.add("t", "a > 0");
    db.fails(&format!("SELECT croft.reset_baseline('t', '{other}')")).code("42809");
    db.fails("SELECT croft.reset_baseline('t', 'none')").code("42704");
    db.connect("stranger").fails("SELECT croft.reset_baseline('t')").code("42501");
    db.quiet(&format!("{}; SELECT croft.reset_baseline('t', 'd'); {}", load(10), load(99)));
    assert_eq!(levels(&db), "99");
}

#[test]
fn a_read_only_transaction_changes_no_baseline() {
    let db = warm("");
    db.run("SET default_transaction_read_only = on");
    db.fails("SELECT croft.reset_baseline('t')").code("25006");
    db.fails("SELECT croft.restore_baseline('public', 't', 'd', '{1}')").code("25006");
    assert_eq!(levels(&db), "8 10 12");
}

#[test]
fn a_reset_of_a_partition_names_its_root() {
    let db = Db::new(
        "CREATE TABLE t (a int) PARTITION BY LIST (a); CREATE TABLE part PARTITION OF t DEFAULT",
    );
    db.add("t", SIZE);
    db.fails("SELECT croft.reset_baseline('part')").says("its checks are those of \"t\"");
}

#[test]
fn a_baseline_follows_its_check_and_goes_with_it() {
    let db = warm("");
    db.run(&format!(r#"{}; SELECT croft.alter_check('t', 'd', '{{"name": "e"}}')"#, load(9)));
    db.run("ALTER TABLE t RENAME a TO b; SELECT croft.disable_check('t'), croft.enable_check('t')");
    db.add_with("t", "drift(count(*), max_change => 0.1)", "name => 'e'");
    db.rejects(&load(12)).by("e").detail_has("median=9.5");
    db.add_with("t", "drift(sum(b), max_change => 0.1)", "name => 'e'");
    assert_eq!(levels(&db), "");
    for drop in ["SELECT croft.drop_check('t', 'd')", "ALTER TABLE t DROP a", "DROP TABLE t"] {
        let db = watching("drift(sum(a), max_sigma => 1)", "");
        db.run(&load(1));
        db.run(&format!("{}; {drop}", load(2)));
        assert_eq!(levels(&db), "", "{drop}");
    }
}

#[test]
fn a_batch_joins_although_its_transaction_goes_on_to_disable_the_check() {
    let db = warm("");
    db.run(&format!("{}; SELECT croft.disable_check('t'); {}", load(9), load(99)));
    assert_eq!(levels(&db), "8 10 12 9");
}

#[test]
fn the_tables_of_baselines_take_no_checks() {
    let db = Db::new("CREATE TABLE t (a int)");
    for table in ["croft.baselines", "croft.baseline_dump"] {
        db.admin().fails(&add_check(table, "row_count(max => 1)", "")).says("a system table");
    }
}

#[test]
fn a_pin_hands_the_baseline_to_the_next_table() {
    let db = Db::new("CREATE TABLE t AS SELECT generate_series(1, 10) a");
    db.add_with("t", "drift(count(*), max_change => 0.5, warm_up => 1)", "as_load => true");
    db.run("SELECT croft.pin('t')");
    let create = |name, rows| format!("CREATE TABLE {name} AS SELECT generate_series(1, {rows}) a");
    db.rejects(&format!("DROP TABLE t; {}", create("t", 4))).detail_has("median=10");
    db.run(&format!(
        "{}; ALTER TABLE t RENAME TO old; ALTER TABLE new RENAME TO t",
        create("new", 12)
    ));
    db.run("DROP TABLE old, t");
    db.run("CREATE TABLE t (a int)");
    db.rejects(&load(1)).detail_has("median=11");
    assert_eq!(levels(&db), "10 12");
    let rename = r#"SELECT croft.alter_check('t', 'drift', '{"name": "d"}')"#;
    db.run(&format!("{}; {rename}; DROP TABLE t; CREATE TABLE t (a int); {}", load(13), load(14)));
    db.rejects(&load(1)).detail_has("median=12.5");
    assert_eq!(levels(&db), "10 12 13 14");
    db.run("DROP TABLE t; SELECT croft.unpin('t')");
    assert_eq!(levels(&db), "");
}

#[test]
fn values_are_shown_only_to_those_who_could_read_them() {
    let db = watching("drift(sum(a), max_change => 0, last => 1)", "");
    db.run(&format!("{}; GRANT INSERT ON t TO writer; GRANT SELECT ON t TO reader", put("7654")));
    let writer = db.connect("writer");
    writer.rejects(&put("1")).omits("7654");
    writer.fails("TABLE croft.baselines").code("42501");
    assert_eq!(writer.count("croft.dump_baselines()"), 0);
    writer
        .fails("INSERT INTO croft.baseline_dump VALUES ('public', 't', NULL, 'd', '{1}')")
        .code("42501");
    let reader = db.connect("reader");
    assert_eq!(reader.value("SELECT levels FROM croft.dump_baselines()"), "{7654}");
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    assert_eq!(reader.count("croft.dump_baselines()"), 0);
}

#[test]
fn wrong_arguments_are_refused() {
    let db = Db::new("CREATE TABLE t (a int, b text)");
    for (arguments, why) in [
        ("count(*)", "one bound"),
        ("count(*), max_change => 1, max_sigma => 1", "one bound"),
        ("count(*), max_change => -1", "-1"),
        ("count(*), max_change => 1, last => 1001", "last must be"),
        ("count(*), max_change => 1, warm_up => 11", "warm_up must be"),
        ("count(*), max_sigma => 1, warm_up => 1", "from 2"),
        ("max(b), max_change => 1", "numeric aggregate"),
        ("a, max_change => 1", "numeric aggregate"),
        ("sum(a) + a, max_change => 1", "inside an aggregate"),
    ] {
        db.fails(&add_check("t", &format!("drift({arguments})"), "")).says(why);
    }
    db.run("CREATE FUNCTION drift(int) RETURNS boolean IMMUTABLE RETURN $1 > 0");
    db.add("t", "drift(a)");
    db.rejects(&put("0"));
}

//! Tolerances, `as_load`, and loads of the nycflights13 weather data.

use croft_tests::*;

const QUARANTINE: &str = "on_failure => 'quarantine'";
const WEATHER: &str = "
    CREATE TABLE weather (origin text, year int, month int, day int, hour int, temp float8, dewp float8,
                          humid float8, wind_dir int, wind_speed float8, wind_gust float8, precip float8,
                          pressure float8, visib float8, time_hour timestamptz);
    CREATE TABLE staged (LIKE weather)";

/// Inserts `rows` rows, the first `bad` of which fail both `a > 0` and `not_null(b)`.
fn load(bad: u64, rows: u64) -> String {
    format!(
        "INSERT INTO t SELECT i - {bad}, CASE WHEN i > {bad} THEN i END FROM generate_series(1, {rows}) i"
    )
}

/// Runs a test under each way of tolerating 29 failures in 100 rows.
fn tolerating(on_failure: &str, test: fn(&Db)) {
    for (rule, option) in [
        ("a > 0", "tolerance => 29"),
        ("a > 0", "tolerance_rate => 0.29"),
        ("not_null(b)", "tolerance_rate => 0.29"),
    ] {
        let db = Db::new("CREATE TABLE t (a int, b int)");
        db.add_with("t", rule, &format!("on_failure => '{on_failure}', {option}"));
        db.quiet(&load(0, 0));
        test(&db);
    }
}

#[test]
fn with_abort_failures_within_the_tolerance_are_a_warning() {
    tolerating("abort", |db| {
        for _ in 0..2 {
            db.notice(&load(29, 100)).starts("CHECK_FAILED (warning)").says("29 of 100 rows");
        }
        db.rejects(&load(30, 100)).says("30 of 100 rows");
        db.rejects("UPDATE t SET a = a, b = b WHERE a <= 0");
        db.notice("UPDATE t SET b = b WHERE a > -5");
        assert_eq!(db.count("t"), 200);
    });
}

#[test]
fn with_warn_failures_within_the_tolerance_are_silent() {
    tolerating("warn", |db| {
        db.quiet(&load(29, 100));
        db.notice(&load(30, 100)).says("30 of 100 rows");
        assert_eq!(db.count("t"), 200);
    });
}

#[test]
fn with_quarantine_failures_past_the_tolerance_reject() {
    tolerating("quarantine", |db| {
        db.notice(&load(29, 100)).starts("QUARANTINED");
        db.rejects(&load(30, 100)).says("30 of 100 rows");
        db.rejects("UPDATE t SET a = a - 1, b = nullif(b, 30)");
        assert_eq!((db.count("t"), db.count("t_quarantine")), (71, 29));
        assert_eq!(db.value("SELECT * FROM croft.replay('t')"), "0|29");
    });
}

#[test]
fn a_tolerance_covers_both_halves_of_an_upsert() {
    let db = Db::new("CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1)");
    db.add_with("t", "a > 0", "tolerance => 1");
    db.rejects("INSERT INTO t VALUES (1, 0), (2, 0) ON CONFLICT (id) DO UPDATE SET a = 0")
        .says("2 of 2 rows");
}

#[test]
fn a_wrong_tolerance_is_refused() {
    let db = Db::new("CREATE TABLE t (a int)");
    for (rule, option) in [
        ("a > 0", "tolerance => -1"),
        ("a > 0", "tolerance_rate => 1.01"),
        ("a > 0", "tolerance_rate => -0.1"),
        ("a > 0", "tolerance_rate => 'NaN'"),
        ("unique(a)", "tolerance => 1"),
        ("a IN (SELECT 1)", "tolerance => 1, deferred => true, on_failure => 'quarantine'"),
        ("a IN (SELECT 1)", "on_failure => 'quarantine', deferred => true"),
    ] {
        db.fails(&add_check("t", rule, option)).code("42P17");
    }
}

#[test]
fn as_load_judges_the_rows_already_there_as_one_batch() {
    let db = Db::new("CREATE TABLE t AS SELECT * FROM (VALUES (1), (1), (NULL)) v (a)");
    for (failing, holding) in [
        ("row_count(min => 4)", "row_count(min => 3)"),
        ("null_rate(a, max => 0.3)", "null_rate(a, max => 0.4)"),
        ("distinct_count(a, max => 1)", "distinct_count(a, max => 2)"),
        ("per_batch(sum(a) > 2)", "per_batch(sum(a) = 2)"),
    ] {
        db.rejects(&add_check("t", failing, "as_load => true")).says(failing);
        db.quiet(&add_check("t", holding, "as_load => true"));
    }
    db.rejects(&add_check("t", "batch_unique(a)", "as_load => true")).code("23505");
    db.rejects(&add_check("t", "a > 1", "as_load => true, tolerance => 1"));
    db.notice(&add_check("t", "a > 1", "as_load => true, tolerance => 2")).says("2 of 3 rows");
    assert_eq!(db.count("croft.checks"), 5);
}

#[test]
fn as_load_does_not_excuse_an_empty_table() {
    let db = Db::new("CREATE TABLE t (a int)");
    for rule in ["min_rows(1)", "whole_table(count(*) > 0)", "row_count(min => 1)"] {
        db.rejects(&add_check("t", rule, "as_load => true"));
        db.add("t", rule);
    }
}

#[test]
fn as_load_moves_failing_rows_out() {
    for layout in [
        "",
        "PARTITION BY LIST (b); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE rest PARTITION OF t DEFAULT",
    ] {
        let db = Db::new(&format!(
            "CREATE TABLE t (a int, b int) {layout};
             INSERT INTO t VALUES (1, 1), (0, 2), (2, 1), (3, 2), (4, 3)"
        ));
        db.rejects(&add_check("t", "a > 0", QUARANTINE));
        for (rule, action, left) in [
            ("a > 0", "quarantine", "1 2 3 4"),
            ("12 / (4 - a) > 0", "quarantine", "1 2 3"),
            ("batch_unique(b)", "quarantine", "1 3"),
            ("row_count(min => 3)", "quarantine_batch", ""),
        ] {
            let options =
                format!("on_failure => '{action}', as_load => true, name => $n${rule}$n$");
            db.notice(&add_check("t", rule, &options)).starts("QUARANTINED");
            assert_eq!(db.rows("SELECT a FROM t ORDER BY 1").join(" "), left);
            assert_eq!(db.count("t") + db.count("t_quarantine"), 5);
        }
    }
}

#[test]
fn as_load_does_not_take_rows_that_something_refers_to() {
    let db = Db::new(
        "CREATE TABLE t (a int PRIMARY KEY); INSERT INTO t VALUES (0), (1);
         CREATE TABLE child (a int REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (0)",
    );
    db.fails(&add_check("t", "a > 0", &format!("{QUARANTINE}, as_load => true")));
    assert_eq!((db.count("t"), db.count("child")), (2, 1));
}

fn copy_weather(db: &Db, table: &str, csv: &[u8]) -> Reply {
    let sql = format!("COPY {table} FROM STDIN (FORMAT csv, HEADER, NULL 'NA')");
    db.copy(&sql, csv).unwrap()
}

#[test]
fn two_weather_rows_are_set_aside_repaired_and_replayed() {
    let Some(csv) = data_file("weather.csv") else {
        return;
    };
    let db = Db::new(WEATHER);
    db.add_with("weather", "wind_speed < 200", QUARANTINE);
    db.add_with("weather", "not_null(temp)", QUARANTINE);
    let reply = copy_weather(&db, "weather", &csv);
    assert_eq!((reply.affected, reply.notices.len()), (26_113, 1));
    assert_eq!(
        db.rows("SELECT month, day, croft_checks FROM weather_quarantine ORDER BY croft_id"),
        ["2|12|{check_wind_speed}", "8|22|{not_null_temp}"]
    );
    let repair = "SET wind_speed = 10.4836, temp = coalesce(temp, 74) WHERE wind_speed > 200 OR temp IS NULL";
    db.run(&format!("UPDATE weather_quarantine {repair}"));
    assert_eq!(db.value("SELECT * FROM croft.replay('weather')"), "2|0");
    copy_weather(&db, "staged", &csv);
    db.run(&format!("UPDATE staged {repair}"));
    assert_eq!(db.count("weather"), 26_115);
    assert_eq!(db.count("(TABLE staged EXCEPT ALL TABLE weather) missing"), 0);
}

#[test]
fn month_by_month_only_december_is_set_aside() {
    let Some(csv) = data_file("weather.csv") else {
        return;
    };
    let db = Db::new(WEATHER);
    copy_weather(&db, "staged", &csv);
    db.add_with("weather", "null_rate(pressure, max => 0.14)", "on_failure => 'quarantine_batch'");
    for month in 1..=12 {
        let reply =
            db.run(&format!("INSERT INTO weather SELECT * FROM staged WHERE month = {month}"));
        assert_eq!(reply.notices.len(), usize::from(month == 12));
    }
    assert_eq!(db.value("SELECT month, count(*) FROM weather_quarantine GROUP BY 1"), "12|2144");
    assert_eq!(db.value("SELECT max(month), count(*) FROM weather"), "11|23971");
    assert_eq!(db.value("SELECT * FROM croft.replay('weather')"), "2144|0");
}

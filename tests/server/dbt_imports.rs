//! `croft.import` for dbt: its verdicts beside dbt's own, and the entries of a project.

use croft_tests::*;

const VERDICTS: &str = include_str!("spec_files/dbt_verdicts.txt");
const TABLES: &str = include_str!("spec_files/dbt_tables.sql");

fn import(table: &str, document: &str, as_load: bool) -> String {
    format!("croft.import('{table}', {}, 'dbt', as_load => {as_load})", lit(document))
}

fn document(table: &str, test: &str) -> String {
    format!("models:\n- name: {table}\n  data_tests:\n  - {test}\n")
}

/// As a letter of `dbt_verdicts.txt`, or else what went wrong.
fn verdict(db: &Db, sql: &str) -> String {
    let outcome = db.attempt(&format!("BEGIN; {sql}"));
    db.run("ROLLBACK");
    match outcome {
        Ok(reply) => {
            let said = |part: &str| reply.notices.iter().any(|each| each.message.contains(part));
            match (said(" skipped: "), said("CHECK_FAILED (warning)")) {
                (true, _) => format!("{:?}", reply.rows),
                (_, true) => "W".to_owned(),
                _ => "p".to_owned(),
            }
        }
        Err(error) if error.message.starts_with("CHECK_FAILED") => "F".to_owned(),
        Err(error) => error.message,
    }
}

/// `judge` makes the SQL that puts a test to the rows of a table, if it can.
fn agrees_with_dbt(judge: impl Fn(&str, &str, &str) -> Option<String>) {
    let db = Db::new(TABLES);
    let (mut compared, mut differences) = (0, Vec::new());
    for line in VERDICTS.lines().filter(|line| !line.starts_with('#')) {
        let (letters, test) = line.split_once(' ').unwrap();
        let tables = ["empty", "single", "clean", "blanks", "holes", "dirty"];
        for (table, theirs) in tables.into_iter().zip(letters.chars()) {
            let Some(sql) = judge(table, test, letters).filter(|_| theirs != '?') else { continue };
            let ours = verdict(&db, &sql);
            compared += 1;
            if ours != theirs.to_string() {
                differences.push(format!("{test} on {table}: dbt {theirs}, here {ours}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(compared > 500, "{compared}");
}

#[test]
fn the_rows_already_there_get_dbt_s_verdict() {
    agrees_with_dbt(|table, test, _| {
        Some(format!("SELECT * FROM {}", import(table, &document(table, test), true)))
    });
}

#[test]
fn rows_written_later_get_dbt_s_verdict() {
    agrees_with_dbt(|table, test, letters| {
        // It starts from rows that pass, and replaces them.
        let start = ["empty", "single", "clean"].into_iter().zip(letters.chars());
        let (start, _) =
            start.filter(|(start, _)| *start != table).find(|(_, said)| *said == 'p')?;
        Some(format!(
            "SELECT * FROM {}; DELETE FROM {start}; INSERT INTO {start} TABLE {table};
             SELECT croft.check_now()",
            import(start, &document(start, test), false)
        ))
    });
}

#[test]
fn a_file_of_every_test_reads_the_same_however_it_was_saved() {
    let db = Db::new(TABLES);
    let passed = VERDICTS.lines().filter(|line| line.starts_with('p'));
    let tests: Vec<&str> = passed.map(|line| line.split_once(' ').unwrap().1).collect();
    let clean = document("empty", &tests.join("\n  - "));
    assert!(db.count(&import("empty", &clean, false)) > 90);
    let capitals = ["dbt_utils", "expect_column", "column_name", "group_by", "config", "error_if"];
    for file in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        capitals.iter().fold(clean.clone(), |file, word| file.replace(word, &word.to_uppercase())),
    ] {
        assert_eq!(
            db.count(&format!("{} WHERE action <> 'kept'", import("empty", &file, false))),
            0
        );
    }
}

#[test]
fn a_threshold_counts_the_table_s_failures_and_not_a_batch_s() {
    let db = Db::new("CREATE TABLE t (id int)");
    let test = "not_null: {name: few, column_name: id, config: {error_if: '>1'}}";
    let names = db.rows(&format!("SELECT name FROM {}", import("t", &document("t", test), false)));
    assert_eq!(names, ["few", "few_warn"]);
    db.notice("INSERT INTO t VALUES (NULL)").says("warning");
    db.rejects("INSERT INTO t VALUES (NULL)").by("few");
}

const PROJECT: &str = "
models:
- name: people
  latest_version: 2
  data_tests: [{unique: {column_name: id}}]
  columns:
  - {name: id, data_tests: [not_null]}
  - {name: age, data_tests: [not_null]}
  versions:
  - v: 1
    columns: [{include: all, exclude: [age]}]
  - v: 2
    config: {alias: persons}
    data_tests: []
    columns: [{include: [id]}, {name: age, data_tests: [unique]}]
  - {v: 3, config: {enabled: false}}
- name: pets
  columns:
  - name: id
    data_tests:
    - relationships: {to: \"ref('people', v=1)\", field: id}
    - relationships: {to: \"{{ ref('people') }}\", field: id}
    - relationships: {to: \"ref('people', version='3')\", field: id}
sources:
- name: public
  config: {freshness: {warn_after: {count: 1, period: day}}}
  tables:
  - name: feed
  - {name: archive, config: {freshness: null}}";

#[test]
fn versions_disabled_models_and_freshness_are_read_as_dbt_reads_them() {
    let db = Db::new("CREATE TABLE people_v1 (id int, age int)");
    let disabled = "skipped: its model or source is not enabled";
    for (table, expected) in [
        ("people_v1", vec!["not_null(id)", "unique(id)"]),
        ("persons", vec!["not_null(id)", "unique(age)"]),
        ("people", vec!["not_null(id)", "unique(age)"]),
        ("people_v3", vec![disabled; 3]),
        (
            "pets",
            vec![
                "id IN (SELECT parent.id FROM public.people_v1 parent)",
                "id IN (SELECT parent.id FROM public.persons parent)",
                "skipped: it reads \"people_v3\", which is not enabled",
            ],
        ),
        ("feed", vec!["skipped: its verdict changes as time passes, with no write"]),
        ("archive", vec![]),
    ] {
        db.run(&format!("CREATE TABLE IF NOT EXISTS {table} (LIKE people_v1)"));
        let outcome = "CASE WHEN name IS NULL THEN action ELSE rule END";
        let rows = db.rows(&format!("SELECT {outcome} FROM {}", import(table, PROJECT, false)));
        assert_eq!(rows, expected, "{table}");
    }
}

#[test]
fn a_comparison_that_cannot_be_guarded_is_skipped() {
    let db = Db::new("CREATE TABLE t (id int); CREATE VIEW seen AS SELECT 1 AS id");
    db.admin().run("CREATE TABLE theirs (id int); GRANT SELECT ON theirs TO owner");
    for other in ["seen", "theirs"] {
        let test = format!("dbt_utils.equal_rowcount: {{compare_model: ref('{other}')}}");
        let call = import("t", &document("t", &test), false);
        let action = db.value(&format!("SELECT action FROM {call}"));
        assert!(action.starts_with("skipped: ") && action.contains(other), "{action}");
    }
}

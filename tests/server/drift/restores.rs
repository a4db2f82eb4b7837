//! Baselines come back from dumps.

use croft_tests::*;

use crate::dumps::{dump, restore, run_script};

/// A table with two baselines, and a vacant pin with one.
pub const WATCHED: &str = r#"
    BEGIN; CREATE SCHEMA d; CREATE TABLE d.t (a int); CREATE TABLE d.vacant (a int);
    SELECT croft.add_check('d.t', 'drift(sum(a), max_change => 0.5)'),
           croft.add_check('d.t', 'drift(count(*), max_sigma => 1)'),
           croft.add_check('d.vacant', 'drift(sum(a), max_change => 0, last => 1)'), croft.pin('d.vacant');
    INSERT INTO d.t VALUES (8); INSERT INTO d.t VALUES (10); INSERT INTO d.t VALUES (12);
    INSERT INTO d.vacant VALUES (5); COMMIT; DROP TABLE d.vacant"#;

#[track_caller]
pub fn assert_watched(conn: &Conn) {
    let kept = conn.rows("SELECT levels FROM croft.dump_baselines()");
    assert_eq!(kept, ["{1,1,1}", "{8,10,12}", "{5}"]);
    assert_eq!(conn.count("croft.baseline_dump"), 0);
    conn.rejects("INSERT INTO d.t VALUES (16)").detail_has("median=10");
    conn.rejects("CREATE TABLE d.vacant AS SELECT 6 a").detail_has("median=5");
}

#[test]
fn plain_parallel_and_clean_restores_of_a_dump_by_no_superuser() {
    let db = Db::new(WATCHED);
    let archive = dump(&db, &["-Fc", "-U", "owner"]);
    let (plain, parallel) = (Db::bare(), Db::bare());
    run_script(&plain, "postgres", &dump(&db, &["-U", "owner", "--column-inserts"]));
    restore(&parallel, &archive, &["-j4"]);
    restore(&db, &archive, &["--clean"]);
    [&plain, &parallel, &db].iter().for_each(|copy| assert_watched(copy));
}

#[test]
fn data_alone_and_a_dump_without_the_table() {
    let db = Db::new(WATCHED);
    let backup = db.new_role("IN ROLE pg_read_all_data");
    let data = dump(&db, &["--data-only", "-T", "d.t", "-U", &backup]);
    let unguarded = dump(&db, &["--data-only", "-T", "d.t", "--disable-triggers"]);
    for (role, script) in [("owner", &data), ("postgres", &unguarded)] {
        db.run("SELECT croft.reset_baseline('d.t'), croft.unpin('d.vacant')");
        run_script(&db, role, script);
        assert_watched(&db);
    }
    run_script(&Db::bare(), "postgres", &dump(&db, &["-T", "d.t"]));
}

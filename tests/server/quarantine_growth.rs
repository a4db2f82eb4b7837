//! The work of a replay, and of finding repeated keys, stays in proportion to the rows.

use croft_tests::*;

fn waiting(columns: &str, b: &str, rows: u64) -> Db {
    let db = Db::new(&format!("CREATE TABLE t (id int PRIMARY KEY, a int, {columns})"));
    db.add_with("t", "a > 0", "'quarantine'");
    db.run(&format!(
        "INSERT INTO t SELECT i, 0, {b} FROM generate_series(1, {rows}) i;
         UPDATE t_quarantine SET a = 1"
    ));
    db
}

#[test]
fn a_replay_reads_each_row_a_few_times_however_many_fail() {
    for every in [1, 2, 10, 500] {
        let db = waiting("b int CHECK (b > 0)", &format!("i % {every}"), 2000);
        db.run("ANALYZE t_quarantine");
        let replayer = db.connect("owner");
        replayer.run("BEGIN");
        let counts = format!("{}|{}", 2000 - 2000 / every, 2000 / every);
        assert_eq!(replayer.value("SELECT * FROM croft.replay('t')"), counts);
        let read = replayer.value(
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
             WHERE relname = 't_quarantine'",
        );
        assert!(read.parse::<u64>().unwrap() < 2000 * 30, "{read} with every {every}th failing");
    }
}

#[test]
fn rows_may_refer_to_ones_far_behind_them() {
    let ring = waiting("b int REFERENCES t INITIALLY DEFERRED", "i % 300 + 1", 300);
    assert_eq!(ring.value("SELECT * FROM croft.replay('t')"), "300|0");
    let star = waiting("b int REFERENCES t", "CASE i WHEN 7 THEN 999 ELSE 300 END", 300);
    assert_eq!(star.value("SELECT * FROM croft.replay('t')"), "299|1");
}

#[test]
fn keys_with_one_hash_are_told_apart_in_few_comparisons() {
    let db = Db::new("");
    db.admin().run(
        "CREATE SEQUENCE comparisons; GRANT ALL ON comparisons TO owner;
         CREATE TYPE code;
         CREATE FUNCTION code_in(cstring) RETURNS code IMMUTABLE STRICT LANGUAGE internal AS 'int4in';
         CREATE FUNCTION code_out(code) RETURNS cstring IMMUTABLE STRICT LANGUAGE internal AS 'int4out';
         CREATE TYPE code (INPUT = code_in, OUTPUT = code_out, LIKE = int);
         CREATE CAST (int AS code) WITHOUT FUNCTION; CREATE CAST (code AS int) WITHOUT FUNCTION;
         CREATE FUNCTION compare(code, code) RETURNS int IMMUTABLE STRICT LANGUAGE plpgsql
             AS $$BEGIN PERFORM nextval('public.comparisons'); RETURN $1::int - $2::int; END$$;
         CREATE FUNCTION same(code, code) RETURNS bool IMMUTABLE STRICT RETURN compare($1, $2) = 0;
         CREATE FUNCTION less(code, code) RETURNS bool IMMUTABLE STRICT RETURN compare($1, $2) < 0;
         CREATE FUNCTION hash(code) RETURNS int IMMUTABLE STRICT RETURN 0;
         CREATE OPERATOR = (LEFTARG = code, RIGHTARG = code, FUNCTION = same, HASHES, MERGES);
         CREATE OPERATOR < (LEFTARG = code, RIGHTARG = code, FUNCTION = less);
         CREATE OPERATOR CLASS ordered DEFAULT FOR TYPE code USING btree
             AS OPERATOR 1 <, OPERATOR 3 =, FUNCTION 1 compare(code, code);
         CREATE OPERATOR CLASS hashed DEFAULT FOR TYPE code USING hash
             AS OPERATOR 1 =, FUNCTION 1 hash(code)",
    );
    db.run("CREATE TABLE t (k code)");
    for (on_failure, kept) in [("quarantine", 2003), ("warn", 2100)] {
        db.run("TRUNCATE t; SELECT setval('comparisons', 1)");
        db.add_with("t", "batch_unique(k)", &lit(on_failure));
        db.run("INSERT INTO t SELECT (i * 761 % 2003)::code FROM generate_series(1, 2100) i");
        assert_eq!(db.count("t"), kept);
        let made: u64 = db.value("SELECT last_value FROM comparisons").parse().unwrap();
        assert!(made < 2100 * 60, "{made} under {on_failure}");
    }
}

#[test]
fn colliding_keys_are_found_again_on_disk() {
    let db = Db::new("CREATE TABLE t (k bigint, n int); SET work_mem = '64kB'");
    db.add_with("t", "batch_unique(k)", "'quarantine'");
    let (step, shift) = (1 + seeded_rng().u64(..5002), seeded_rng().u64(..5003));
    // A bigint's hash is that of its two halves XORed.
    db.run(&format!(
        "INSERT INTO t SELECT nullif(k, 5) << 32 | k # k % 2, i
         FROM generate_series(1, 7000) i, LATERAL (SELECT (i::int8 * {step} + {shift}) % 5003) key (k)"
    ));
    assert_eq!(db.value("SELECT count(*), max(n) FROM t"), "5003|5003");
}

//! What can happen between a write and its verdict, for the checks that must remember keys.

use croft_tests::*;

/// A rule on `t`, its options, a write that breaks it and one that mends that.
const RULES: [[&str; 4]; 5] = [
    [
        "per_group(k, sum(n) = 0)",
        "",
        "INSERT INTO t (k, n) VALUES (7, 1)",
        "INSERT INTO t (k, n) VALUES (7, -1)",
    ],
    [
        "whole_table(sum(n) = 0)",
        "",
        "INSERT INTO t (k, n) VALUES (7, 1)",
        "INSERT INTO t (k, n) VALUES (7, -1)",
    ],
    [
        "k IN (SELECT id FROM p)",
        ", guard => true",
        "INSERT INTO t (k, n) VALUES (7, 1)",
        "INSERT INTO p (id) VALUES (7)",
    ],
    [
        "k IN (SELECT id FROM p)",
        ", guard => true",
        "DELETE FROM p WHERE id = 1",
        "INSERT INTO p (id) VALUES (1)",
    ],
    [
        "per_group(k, count(*) <= (SELECT count(*) FROM p WHERE id = k))",
        ", guard => true",
        "DELETE FROM p WHERE id = 1",
        "INSERT INTO p (id) VALUES (1)",
    ],
];

/// Runs each script under each rule, in a transaction that begins with a clean table. `$break` and
/// `$mend` stand for the rule's writes, and a step that starts with `!` must be rejected.
fn play(scripts: &[&[&str]]) {
    let db = Db::new("");
    for [rule, options, breaks, mends] in RULES {
        for script in scripts {
            println!("{rule} broken by {breaks}: {script:?}");
            db.run(
                "DROP TABLE IF EXISTS t, p CASCADE;
                 CREATE TABLE p (spare int, id int); INSERT INTO p VALUES (0, 1), (0, 2);
                 CREATE TABLE t (spare int, k int, n int); INSERT INTO t VALUES (0, 1, 0)",
            );
            db.add_with("t", rule, &format!("name => 'c'{options}"));
            db.run("BEGIN");
            for step in *script {
                let sql =
                    step.replace("$break", breaks).replace("$mend", mends).replace("$db", &db.name);
                if let Some(sql) = sql.strip_prefix('!') {
                    db.rejects(sql).code("23514").by("c");
                } else {
                    db.run(&sql);
                }
            }
            db.run("ROLLBACK");
        }
    }
}

#[test]
fn prepare_transaction_judges() {
    play(&[
        &["$break", "!PREPARE TRANSACTION '$db'"],
        &["$break; $mend; PREPARE TRANSACTION '$db'", "COMMIT PREPARED '$db'"],
    ]);
}

#[test]
fn set_constraints_judges_at_once_and_then_each_statement() {
    play(&[
        &["$break", "!SET CONSTRAINTS ALL IMMEDIATE"],
        &["SET CONSTRAINTS ALL IMMEDIATE", "!$break"],
        &["SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; $break", "!COMMIT"],
        &["SAVEPOINT s; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO s; $break", "!COMMIT"],
    ]);
}

#[test]
fn check_now_judges_and_leaves_the_mode_alone() {
    play(&[
        &["$break", "!SELECT croft.check_now()"],
        &["UPDATE t SET k = k; SELECT croft.check_now(); $break", "!COMMIT"],
        &["SELECT croft.check_now(); $break; $mend; COMMIT"],
    ]);
}

#[test]
fn savepoints_lose_nothing_that_is_pending() {
    play(&[
        &["$break; SAVEPOINT s", "!SELECT croft.check_now()", "ROLLBACK TO s", "!COMMIT"],
        &["$break; SAVEPOINT s", "!SET CONSTRAINTS ALL IMMEDIATE", "ROLLBACK TO s", "!COMMIT"],
        &["$break; SAVEPOINT s", "!SELECT croft.check_now()", "ROLLBACK TO s; $mend; COMMIT"],
        &["$break; SAVEPOINT s; $mend; SELECT croft.check_now(); ROLLBACK TO s", "!COMMIT"],
        &[
            "$break; SAVEPOINT s; SAVEPOINT r; $mend; SET CONSTRAINTS ALL IMMEDIATE; RELEASE r; ROLLBACK TO s",
            "!COMMIT",
        ],
        &["$break; SAVEPOINT s; TRUNCATE t; ROLLBACK TO s", "!COMMIT"],
        &["SAVEPOINT s; $break; ROLLBACK TO s; COMMIT"],
        &["SAVEPOINT s; $break; ROLLBACK TO s; $break", "!COMMIT"],
        &["SAVEPOINT s; SAVEPOINT r; $break; RELEASE s; SAVEPOINT q; ROLLBACK TO q", "!COMMIT"],
        &[
            "$break; SAVEPOINT s; SELECT croft.drop_check('t', 'c'); SELECT croft.check_now(); ROLLBACK TO s",
            "!COMMIT",
        ],
        &["$break; SAVEPOINT s; DROP TABLE t; ROLLBACK TO s", "!COMMIT"],
    ]);
}

#[test]
fn check_now_in_a_loop_of_savepoints_judges_each_group_once() {
    let db = Db::new("CREATE TABLE t (k int, n int); CREATE INDEX ON t (k)");
    db.add("t", "per_group(k, sum(n) BETWEEN 0 AND 9)");
    let conn = db.connect("owner");
    conn.run(
        "BEGIN; SET LOCAL enable_seqscan = off;
         DO $$BEGIN FOR i IN 1..100 LOOP
             BEGIN INSERT INTO t VALUES (i, 1); PERFORM croft.check_now(); PERFORM 1 / (i % 2);
             EXCEPTION WHEN division_by_zero THEN NULL; END;
         END LOOP; END$$",
    );
    let read = conn.value(
        "SELECT seq_tup_read + pg_stat_get_xact_tuples_returned('t_k_idx'::regclass)
         FROM pg_stat_xact_user_tables WHERE relname = 't'",
    );
    assert!((100..500).contains(&read.parse::<u64>().unwrap()), "{read} rows were read");
    conn.run("INSERT INTO t VALUES (1, -2)");
    conn.rejects("COMMIT");
}

#[test]
fn ddl_works_and_loses_nothing_that_is_pending() {
    for change in [
        "CREATE INDEX ON t (k); CREATE INDEX ON p (id)",
        "ALTER TABLE t DROP spare, ADD x int DEFAULT random(); ALTER TABLE p DROP spare",
        "ALTER TABLE t RENAME k TO key; ALTER TABLE p RENAME id TO ident",
        "ALTER TABLE t ALTER k TYPE numeric; ALTER TABLE p ALTER id TYPE numeric",
        "ALTER TABLE t ALTER k TYPE bigint USING k + 10",
        "SELECT croft.add_check('t', 'n < 9')",
        "SELECT croft.add_check('t', rule, name => 'c', guard => rule ~ 'SELECT', message => 'new') FROM croft.checks",
        "SET LOCAL ROLE owner; SET LOCAL search_path = ''; DISCARD PLANS",
    ] {
        // A change that looks at the whole table again may be the one to object.
        let looks_again = change.contains("TYPE") || change.contains("'new'");
        let (whole, alone) = (format!("!{change}; COMMIT"), [change, "!COMMIT"]);
        let ending: &[&str] = if looks_again { &[&whole] } else { &alone };
        play(&[&[&["$break"], ending].concat()]);
    }
}

#[test]
fn a_row_is_not_lost_while_its_primary_key_is_away() {
    for (rule, options) in [
        ("g IN (SELECT id FROM p)", "guard => true"),
        ("g IN (SELECT id FROM p)", "deferred => true, allow_existing => true"),
        ("assertion(NOT EXISTS (SELECT FROM t JOIN p ON p.id = -t.g))", ""),
    ] {
        for meanwhile in ["", ", ADD PRIMARY KEY (other)"] {
            let db = Db::new(
                "CREATE TABLE p AS SELECT 1 id; CREATE TABLE t (id int PRIMARY KEY, g int, other int)",
            );
            db.add_with("t", rule, options);
            let renumbering = format!(
                "ALTER TABLE t DROP CONSTRAINT t_pkey{meanwhile}; UPDATE t SET id = id + 1000;
                 ALTER TABLE t DROP CONSTRAINT IF EXISTS t_pkey, ADD PRIMARY KEY (id)"
            );
            db.rejects(&format!("INSERT INTO t VALUES (1, -1, 1); {renumbering}"));
            db.run(&format!("INSERT INTO t VALUES (1, 1, 1); {renumbering}"));
        }
    }
}

#[test]
fn keys_of_a_former_type_do_not_upset_the_commit() {
    play(&[&[
        "$break; $mend; ALTER TABLE t ALTER k TYPE numeric; ALTER TABLE p ALTER id TYPE numeric",
        "UPDATE t SET k = k; UPDATE p SET id = id; COMMIT",
    ]]);
}

#[test]
fn nothing_is_pending_for_what_has_gone() {
    play(&[
        &["$break; TRUNCATE t; COMMIT"],
        &["$break; SELECT croft.drop_check('t', 'c'); COMMIT"],
        &["$break; SELECT croft.disable_check('t', 'c'); COMMIT"],
        &["$break; DROP TABLE t; COMMIT"],
        &["$break; $mend; DROP TABLE p CASCADE; COMMIT"],
    ]);
}

#[test]
fn the_last_moments_of_a_transaction_are_no_way_out() {
    play(&[
        &["$break; SET TRANSACTION READ ONLY", "!COMMIT"],
        &["$break", "!COMMIT AND CHAIN"],
        &[
            "CLOSE ALL; CREATE FUNCTION late() RETURNS void LANGUAGE sql AS '$break';
             DECLARE held CURSOR WITH HOLD FOR SELECT late()",
            "!COMMIT",
        ],
    ]);
}

#[test]
fn a_long_key_outlives_the_storage_that_it_came_from() {
    let db = Db::new(
        "CREATE TABLE t (k text, n int); ALTER TABLE t ALTER k SET STORAGE EXTERNAL;
         INSERT INTO t SELECT repeat('x', 50000), unnest(ARRAY[1, -1])",
    );
    db.add("t", "per_group(k, sum(n) = 0)");
    db.rejects("DELETE FROM t WHERE n = 1; ALTER TABLE t ADD r float DEFAULT random()");
    db.quiet("UPDATE t SET n = n; TRUNCATE t");
}

#[test]
fn a_transaction_commits_after_its_pending_keys_ran_out_of_temporary_space() {
    let db = Db::new("CREATE TABLE t (k text, amount int)");
    db.add("t", "per_group(k, sum(amount) = 0)");
    let admin = db.admin();
    admin.run(
        "BEGIN; SET LOCAL work_mem = '64kB'; SET LOCAL temp_file_limit = '256kB'; SAVEPOINT s",
    );
    admin
        .fails(
            "DO $$BEGIN
             FOR i IN 1..5000 LOOP INSERT INTO t VALUES (repeat('x', 500) || i, 0); END LOOP;
         END$$",
        )
        .code("53400");
    admin.quiet("ROLLBACK TO s; INSERT INTO t VALUES ('kept', 0); COMMIT");
    assert_eq!(db.rows("TABLE t"), ["kept|0"]);
}

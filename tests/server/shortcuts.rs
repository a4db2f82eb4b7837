//! The paths that exist only for speed must agree with the server's own evaluation.

use croft_tests::*;

const TYPES: &str = "
    CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
    CREATE DOMAIN word AS text COLLATE \"und-x-icu\";
    CREATE DOMAIN quantity AS int;
    CREATE TYPE mood AS ENUM ('1', '2', '3')";

#[rustfmt::skip]
const TEXTS: &[&str] = &[
    "NULL", "''", "'a'", "'A'", "'á'", "'a '", "'ab'", "'éé'", "'e\u{301}'", "'日本語'", "'a%'", "'abc'",
];

#[test]
fn rewritten_text_tests_give_the_servers_answers() {
    if lacks_icu() {
        return;
    }
    let db = Db::new(&format!(
        "{TYPES};
         CREATE TABLE pool (plain text, short varchar(9), padded char(4), word word,
                            icu text COLLATE \"und-x-icu\", blind text COLLATE blind)"
    ));
    for text in TEXTS {
        db.run(&format!("INSERT INTO pool VALUES ({})", [*text; 6].join(", ")));
    }
    let mut rng = seeded_rng();
    let mut outcomes = [0, 0];
    for _ in 0..rounds(150) {
        let column = pick(&mut rng, &["plain", "short", "padded", "word", "icu", "blind"]);
        let (one, other) = (pick(&mut rng, TEXTS), pick(&mut rng, TEXTS));
        let limit = pick(&mut rng, &["0", "1", "2", "3", "NULL"]);
        let tests = [
            format!("{column} = {one}"),
            format!("{one} <> {column}"),
            format!("{column} IN ({one}, {other})"),
            format!("{column} NOT IN ({one}, {other})"),
            format!("{column} = {one} COLLATE blind"),
            format!("lower({column}) = lower({one})"),
            format!("{column} = plain"),
            format!("CASE {column} WHEN {one} THEN false WHEN {other} THEN NULL ELSE true END"),
            format!("{column} >= {one}"),
            format!("length({column}) <= {limit}"),
            format!("char_length({column}) < {limit}"),
            format!("length({column}) >= {limit}"),
            format!(
                "{} LIKE {}",
                column.replace("blind", "icu"),
                pick(&mut rng, &["'_'", "'a%'", "'%é'"])
            ),
            format!("{} NOT LIKE {one}", column.replace("blind", "word")),
        ];
        let test = pick(&mut rng, &tests.each_ref());
        let rule = pick(&mut rng, &["{}", "NOT ({})", "({}) IS NULL"]).replace("{}", test);
        let failing = db.count(&format!("pool WHERE ({rule}) IS FALSE"));
        outcomes[usize::from(failing > 0)] += 1;
        let tried = format!("SELECT failing FROM croft.try_check('pool', {})", lit(&rule));
        assert_eq!(db.value(&tried), failing.to_string(), "{rule}");
        db.run("BEGIN; CREATE TABLE t (LIKE pool)");
        db.add_with("t", &rule, "on_failure => 'quarantine'");
        db.run("INSERT INTO t SELECT * FROM pool");
        assert_eq!(db.count("t_quarantine"), failing, "{rule}");
        assert_eq!(db.count(&format!("t WHERE ({rule}) IS FALSE")), 0, "{rule}");
        db.run("ROLLBACK");
    }
    assert!(outcomes.iter().all(|count| *count > 0), "{outcomes:?}");
}

/// The child's type, the parent's, the parent's index, and values for both.
#[rustfmt::skip]
const REFERENCES: &[(&str, &str, &str, &[&str])] = &[
    ("int", "bigint", "(id)", &["1", "2", "-1", "NULL"]),
    ("bigint", "smallint", "(id DESC, other)", &["1", "2", "3", "NULL"]),
    ("quantity", "int", "(id) WHERE other", &["1", "2", "3"]),
    ("numeric", "numeric", "(id)", &["1.0", "1.00", "2", "'NaN'", "NULL"]),
    ("real", "float8", "(id)", &["0.1", "0.5", "'NaN'", "'-0'", "0"]),
    ("date", "timestamp", "(id)", &["'2020-01-01'", "'2020-01-01 10:00'", "'2020-01-02'"]),
    ("varchar", "word", "(id text_pattern_ops)", &["'a'", "'A'", "'á'", "NULL"]),
    ("text", "text COLLATE blind", "(id)", &["'a'", "'A'", "'á'", "'b'"]),
    ("text", "text", "(id COLLATE blind)", &["'a'", "'A'", "'á'", "'b'"]),
    ("mood", "mood", "(id)", &["'1'", "'2'", "'3'"]),
];

#[test]
fn a_probed_reference_gives_the_servers_answers() {
    if lacks_icu() {
        return;
    }
    let db = Db::new(TYPES);
    let mut rng = seeded_rng();
    let mut outcomes = [0, 0];
    for (child, parent, index, values) in REFERENCES {
        for _ in 0..rounds(4) {
            db.run(&format!(
                "DROP TABLE IF EXISTS t, p, pool;
                 CREATE TABLE t (ref {child}); CREATE TABLE pool (LIKE t);
                 CREATE TABLE p (id {parent}, other boolean); CREATE INDEX ON p {index}"
            ));
            for other in ["true", "false", "NULL"] {
                db.run(&format!("INSERT INTO p VALUES ({}, {other})", pick(&mut rng, values)));
            }
            db.run("DELETE FROM p WHERE other IS NULL");
            let rule = pick(
                &mut rng,
                &[
                    "EXISTS (SELECT FROM p WHERE id = ref)",
                    "EXISTS (SELECT FROM p WHERE ref = id) OR ref IS NULL",
                    "EXISTS (SELECT FROM p WHERE id = ref AND other)",
                    "EXISTS (SELECT FROM p WHERE id = ref LIMIT 0)",
                    "NOT EXISTS (SELECT FROM p WHERE id = ref)",
                ],
            );
            db.add_with("t", rule, pick(&mut rng, &["guard => false", "guard => true"]));
            for value in *values {
                db.run(&format!("TRUNCATE pool; INSERT INTO pool VALUES ({value})"));
                let passes = db.count(&format!("pool WHERE {rule}")) == 1;
                outcomes[usize::from(passes)] += 1;
                println!("{child} {parent} {rule} {value}");
                match passes {
                    true => drop(db.quiet("INSERT INTO t TABLE pool")),
                    false => drop(db.rejects("INSERT INTO t TABLE pool")),
                }
            }
        }
    }
    assert!(outcomes.iter().all(|count| *count > 10), "{outcomes:?}");
}

#[test]
fn a_probed_reference_needs_the_privileges_that_its_query_would() {
    for withdrawal in ["REVOKE SELECT ON p FROM owner", "ALTER TABLE p ENABLE ROW LEVEL SECURITY"] {
        let db = Db::new("CREATE TABLE t (ref int)");
        let admin = db.admin();
        admin.run("CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1); GRANT SELECT ON p TO owner");
        db.add("t", "ref IN (SELECT id FROM p)");
        db.quiet("INSERT INTO t VALUES (1)");
        admin.run(withdrawal);
        db.fails("INSERT INTO t VALUES (1)").code("42501");
    }
}

#[test]
fn a_large_load_under_unique_finds_one_repeat_wherever_it_is() {
    if lacks_icu() {
        return;
    }
    let db = Db::new(&format!("{TYPES}; CREATE TABLE t (n numeric, s text COLLATE blind)"));
    db.add("t", "unique(s, n)");
    let load = "INSERT INTO t SELECT n, 'a' FROM generate_series(1, 5000) n UNION ALL VALUES";
    for repeat in ["(1.00, 'a')", "(2500, 'Á')", "(5000.0, 'A')"] {
        db.rejects(&format!("{load} {repeat}")).says("1 value appears more than once (2 rows)");
    }
    db.quiet(&format!(
        "TRUNCATE t; {load} (NULL, 'a'), (NULL, 'a'), (1, NULL), (1, NULL), (1, 'b')"
    ));
}

#[test]
fn a_large_load_under_unique_waits_for_an_uncommitted_rival() {
    let db = Db::new("CREATE TABLE t (n int)");
    db.add("t", "unique(n)");
    db.run("BEGIN; INSERT INTO t VALUES (2500)");
    let loader = db.connect("owner");
    let load = loader.start("INSERT INTO t SELECT generate_series(1, 5000)");
    assert!(load.blocked);
    db.run("COMMIT");
    load.finish().unwrap_err().code("23505");
}

#[test]
fn a_row_that_was_not_screened_is_judged_afterwards() {
    let db = Db::new("CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1)");
    db.add_with("t", "a > 0", "on_failure => 'quarantine'");
    // One row is screened and not inserted, the other inserted and not screened.
    db.rejects(
        "INSERT INTO t SELECT id, a FROM (VALUES (2, 0, 'off'), (1, 1, 'on')) v (id, a, setting)
         WHERE set_config('croft_checks.quarantine', setting, true) IS NOT NULL ON CONFLICT DO NOTHING",
    );
}

#[test]
fn set_constraints_is_obeyed_before_and_after_the_library_is_loaded() {
    let db = Db::new("CREATE TABLE t (k int, n int)");
    db.add("t", "per_group(k, sum(n) = 0)");
    let fresh = db.connect("owner");
    for _ in 0..2 {
        fresh.run("BEGIN; SET CONSTRAINTS ALL IMMEDIATE");
        fresh.rejects("INSERT INTO t VALUES (1, 5)");
        fresh.run("ROLLBACK");
    }
    fresh.run("BEGIN; INSERT INTO t VALUES (1, 5)");
    fresh.rejects("SET CONSTRAINTS ALL IMMEDIATE");
    fresh.run("ROLLBACK");
}

#[test]
fn commit_time_checks_are_judged_before_remote_work_is_committed() {
    let db = Db::new("CREATE TABLE remote AS SELECT 1 AS id; CREATE TABLE t (id int)");
    // The foreign server is this same database.
    db.admin().run(
        "CREATE EXTENSION postgres_fdw;
         DO $$ BEGIN EXECUTE format(
             'CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host %L, port %L, dbname %L)',
             current_setting('unix_socket_directories'), current_setting('port'), current_database());
         END $$;
         CREATE USER MAPPING FOR owner SERVER here OPTIONS (password_required 'false');
         GRANT USAGE ON FOREIGN SERVER here TO owner",
    );
    db.run("CREATE FOREIGN TABLE parent (id int) SERVER here OPTIONS (table_name 'remote')");
    db.add_with("t", "id IN (SELECT id FROM parent)", "deferred => true");
    let writer = db.connect("owner");
    // Loads the extension, so that the wrapper's callback is the newer one and runs first.
    writer.run("SELECT croft.check_now()");
    writer.quiet("INSERT INTO t VALUES (1)");
    writer.rejects("INSERT INTO t VALUES (7); INSERT INTO parent VALUES (2)");
    assert_eq!(db.rows("TABLE remote"), ["1"]);
}

#[test]
fn a_load_that_is_most_of_its_table_answers_only_for_its_own_groups() {
    let db = Db::new(
        "CREATE TABLE caps AS SELECT 9 AS cap; CREATE TABLE t (k int, n int); INSERT INTO t VALUES (0, 9)",
    );
    db.add("t", "per_group(k, sum(n) <= (SELECT cap FROM caps))");
    db.run("UPDATE caps SET cap = 5");
    let load = "INSERT INTO t SELECT g, 1 FROM generate_series(1, 20000) g";
    db.rejects(&format!("{load} UNION ALL VALUES (7, 5)")).says("1 of 20,000 groups");
    db.quiet(load);
}

#[test]
fn small_inserts_get_the_verdict_of_native_constraints() {
    let db = Db::new(
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent SELECT generate_series(1, 9);
         CREATE TABLE ours (code int, parent int, n int);
         CREATE TABLE native (code int UNIQUE, parent int REFERENCES parent, n int CHECK (100 / n > 0))",
    );
    for rule in ["unique(code)", "parent IN (SELECT id FROM parent)", "100 / n > 0"] {
        db.add("ours", rule);
    }
    let (mut rng, mut outcomes) = (seeded_rng(), [0, 0]);
    for _ in 0..rounds(300) {
        let (rows, level) = (pick(&mut rng, &[1, 1, 2, 3]), pick(&mut rng, &ISOLATION_LEVELS));
        let mut value = |below: i32| match rng.i32(-2..below) {
            -2 => "NULL".to_owned(),
            number => number.to_string(),
        };
        let mut row = || format!("({}, {}, {})", value(60), value(10), value(30));
        let rows = (0..rows).map(|_| row()).collect::<Vec<_>>().join(", ");
        let passes = |table: &str| {
            db.run(&format!("BEGIN ISOLATION LEVEL {level}"));
            let passes = db.attempt(&format!("INSERT INTO {table} VALUES {rows}")).is_ok();
            // It leaves dead entries in the index.
            db.run(&format!("COMMIT; DELETE FROM {table} WHERE code % 3 = 0"));
            passes
        };
        let native = passes("native");
        assert_eq!(passes("ours"), native, "{rows}");
        outcomes[usize::from(native)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 30), "{outcomes:?}");
}

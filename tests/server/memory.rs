//! Under a cap of 1 GB, no rule or document takes the server down.

use croft_tests::*;

const CAP: u64 = 1 << 30;
const TABLES: &str = "CREATE TABLE p (id int); INSERT INTO p VALUES (1), (NULL);
                      CREATE TABLE t (a int, s text)";

#[test]
fn nested_in_is_planned_in_little_memory_and_stays_null_safe() {
    let db = Cluster::capped(CAP).db(TABLES);
    // An unoptimised library takes several times the stack.
    db.admin().run(&format!("ALTER DATABASE {} SET max_stack_depth = '6MB'", db.name));
    let owner = db.connect("owner");
    for level in [
        "id IN (SELECT id FROM p WHERE ",
        "id < 0 OR id IN (SELECT id FROM p WHERE ",
        // Without NULL-safety, the NULL in `p` would make each of these unknown.
        "id + 1 NOT IN (SELECT id FROM p WHERE id IS NULL OR ",
        "(id, id) IN (SELECT id, id FROM p WHERE id > 0 AND ",
    ] {
        for depth in [3, 4, 24, 60] {
            println!("{level} at depth {depth}");
            let nest = format!("{}true{}", level.repeat(depth), ")".repeat(depth));
            let name = owner.add("t", &format!("a IN (SELECT id FROM p WHERE {nest})"));
            let other = db.connect("owner");
            other.quiet("INSERT INTO t VALUES (1), (NULL)");
            other.rejects("INSERT INTO t VALUES (2)").by(&name);
            owner.run(&format!("SELECT croft.drop_check('t', '{name}')"));
        }
    }
}

#[test]
fn a_guard_sees_the_table_under_a_deep_in() {
    let db = Db::new(&format!("{TABLES}; CREATE TABLE q AS TABLE p"));
    let nest = "id IN (SELECT id FROM p WHERE ".repeat(5);
    let rule = format!("a IN (SELECT id FROM p WHERE {nest} id IN (TABLE q)){}", ")".repeat(5));
    let name = db.add_with("t", &rule, "guard => true");
    db.quiet("INSERT INTO t VALUES (1)");
    db.run("ALTER TABLE q RENAME TO r");
    db.rejects("DELETE FROM r").by(&name);
}

#[test]
fn running_out_of_memory_is_an_ordinary_error() {
    let db = Cluster::capped(CAP / 2).db(TABLES);
    // PostgreSQL's own parser doubles the left side of each BETWEEN, and its planner each EXISTS.
    let between = format!("{}a > 0{}", "(".repeat(40), ") BETWEEN false AND true".repeat(40));
    let exists = (1..40).rev().fold("true".to_owned(), |inner, n| {
        format!("EXISTS (SELECT FROM p p{n} WHERE p{n}.id = p{}.id AND (id < 0 OR {inner}))", n - 1)
    });
    for rule in [&between, &format!("EXISTS (SELECT FROM p p0 WHERE id < 0 OR {exists})"), &between]
    {
        db.fails(&add_check("t", rule, "")).code("53200");
    }
    db.add("t", "a > 0");
    db.rejects("INSERT INTO t VALUES (0)");
}

#[test]
fn running_out_of_memory_in_a_write_refuses_it() {
    let db = Cluster::capped(CAP / 2).db(TABLES);
    db.add_with(
        "t",
        "a = 0 OR a <> ALL (ARRAY(SELECT generate_series(1, a)))",
        "on_failure => 'warn'",
    );
    db.fails("INSERT INTO t VALUES (2000000000)").code("53200");
    assert_eq!(db.count("t"), 0);
    db.notice("INSERT INTO t VALUES (1)");
}

/// Fills the backend with small allocations, frees a little more each time, and calls `work`.
#[test]
fn every_call_survives_a_nearly_full_backend() {
    let db = Cluster::capped(CAP / 2).db(TABLES);
    db.add("t", "a > 0");
    let calls = [
        "SELECT croft.import('t', 'a: &a [' || repeat('[[b]],', 800) || ']' || E'\\nb: [' || repeat('*a,', 90) || ']', 'dbt')".to_owned(),
        add_check("t", &format!("a IN ({}0)", "1,".repeat(100_000)), ""),
        "INSERT INTO t VALUES (0, repeat('x', 5000000))".to_owned(),
        "SELECT croft.apply('t', jsonb_build_object('key', array_fill(0, '{200000}')))".to_owned(),
    ];
    // Each cursor keeps its constant until it is closed.
    let hold =
        |n| format!("SAVEPOINT s; DECLARE c{n} CURSOR FOR SELECT repeat('x', 1000000); RELEASE s");
    db.run("BEGIN");
    let held = (0..).take_while(|n| db.attempt(&hold(*n)).is_ok()).count();
    let mut ran_out = 0;
    for cursor in (0..held).rev().take(24) {
        db.run(&format!("ROLLBACK TO s; RELEASE s; CLOSE c{cursor}; SAVEPOINT s"));
        for call in &calls {
            if let Err(error) = db.attempt(call) {
                ran_out += usize::from(error.text().contains("out of memory"));
                error.code_in(&["53200", "42P17", "23514", "54000"]);
            }
            db.run("ROLLBACK TO s");
        }
    }
    assert!(ran_out > 0);
    db.run("ROLLBACK");
    db.rejects("INSERT INTO t VALUES (0)");
}

#[test]
fn no_document_under_the_size_limit_exhausts_memory() {
    let db = Cluster::capped(CAP).db(TABLES);
    for document in [
        "'[' || repeat(':,', 2000000) || ']'",
        "'{' || repeat('?,', 2000000) || '}'",
        "'[' || repeat('[],', 1300000) || ']'",
        "repeat('- - - - - - - - - - a' || chr(10), 190000)",
        "repeat('-' || chr(10), 2000000)",
    ] {
        for format in ["dbt", "odcs"] {
            db.fails(&format!("SELECT croft.import('t', {document}, '{format}')")).code("54000");
        }
    }
    // The most that is read.
    db.fails("SELECT croft.import('t', '[[' || repeat(':,', 249000) || ']]', 'dbt')").code("42P17");
    for spec in [
        "'[' || repeat(repeat('[', 50) || repeat(']', 50) || ',', 40000) || '0]'",
        r#"'{"checks": [' || repeat('"a",', 800000) || '"a"]}'"#,
        r#"'{"expect": {"not_null": [' || repeat('"a",', 800000) || '"a"]}}'"#,
    ] {
        db.fails(&format!("SELECT croft.apply('t', ({spec})::jsonb)")).code("54000");
    }
    let header = "repeat('--check:a' || chr(10), 400000) || 'SELECT true AS a'";
    db.fails(&format!("SELECT croft.apply_header('t', {header})")).code("54000");
    db.fails(&format!("SELECT croft.lint_header({header})")).code("54000");
    db.fails("SELECT croft.apply_header('t', '--key:' || repeat('a,', 2000000))").code("42P17");
}

#[test]
fn a_large_project_is_still_read() {
    let db = Cluster::capped(CAP).db(TABLES);
    let model = |name: String| {
        format!(
            "  - name: {name}\n    columns:\n      - name: a\n        tests: [not_null, unique]\n"
        )
    };
    let others: String = (0..48_000).map(|n| model(format!("m{n}"))).collect();
    let document = format!("models:\n{others}{}", model("t".to_owned()));
    assert!(document.len() > 3_800_000);
    assert_eq!(db.count(&format!("croft.import('t', {}, 'dbt')", lit(&document))), 2);
}

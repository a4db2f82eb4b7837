//! Random replacements that commit, fail, roll back or lose their connection part way.

use croft_tests::*;

use super::pinned;

#[test]
fn no_replacement_loses_a_row_or_a_check_wherever_it_is_cut_off() {
    let db = pinned();
    db.add_with("t", "amount < 100", "on_failure => 'quarantine'");
    db.run("CREATE TABLE child (parent int); CREATE TABLE input (id int, amount int)");
    db.add_with("child", "parent IN (SELECT id FROM t)", "name => 'ref', guard => true");
    let (mut rng, admin) = (seeded_rng(), db.admin());
    for round in 0..rounds(30) {
        let (id, amount) = (2 * round, pick(&mut rng, &[1, 1, 100, 100, -1]));
        let batch = format!("VALUES ({id}, {amount}), ({id} + 1, 1)");
        let fill =
            format!("INSERT INTO input {batch}; CREATE TABLE fresh AS TABLE t UNION ALL {batch}");
        let ways: [&[&str]; 3] = [
            &[
                "ALTER TABLE t RENAME TO old",
                "ALTER TABLE fresh RENAME TO t",
                "DROP TABLE old CASCADE",
            ],
            &[
                "DROP TABLE t",
                "CREATE TABLE t (LIKE fresh)",
                "INSERT INTO t TABLE fresh; DROP TABLE fresh",
            ],
            &["DROP TABLE t CASCADE", "CREATE TABLE t AS TABLE fresh", "DROP TABLE fresh"],
        ];
        let (steps, cut) = (pick(&mut rng, &ways), pick(&mut rng, &[1, 2, 3, 3, 3]));
        let loader = db.connect("owner");
        let process = loader.value("SELECT pg_backend_pid()");
        loader.run(&format!("BEGIN; {fill}"));
        match loader.attempt(&steps[..cut].join("; ")) {
            Err(error) => assert_eq!((amount, error.sqlstate.as_str()), (-1, "23514")),
            Ok(_) if cut == steps.len() => drop(loader.run("COMMIT")),
            Ok(_) => drop(admin.run(&format!("SELECT pg_terminate_backend({process})"))),
        }
        drop(loader);
        let kept =
            "SELECT id, amount FROM t UNION ALL SELECT id, amount FROM t_quarantine ORDER BY 1";
        assert_eq!(db.rows(kept), db.rows("SELECT * FROM input ORDER BY 1"));
        assert_eq!(db.count("t WHERE amount NOT BETWEEN 0 AND 99"), 0);
        assert_eq!(db.count("croft.checks WHERE enforced AND validated"), 5);
        assert_eq!(db.count("croft.pins WHERE tbl = 't'::regclass"), 1);
    }
    assert!(db.count("t_quarantine") > 0);
}

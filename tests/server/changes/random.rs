//! Random writes, against the true pairs that a row trigger records on an unchecked twin.

use croft_tests::*;

/// Each rule with its options, and what makes a recorded change fail it.
const RULES: [(&str, &str, &str); 7] = [
    ("NEW.n >= OLD.n", "", "op = 'UPDATE' AND (n).n < (o).n"),
    (
        "immutable(* EXCEPT (n))",
        "filter => 'OLD.n = 2', ",
        "op = 'UPDATE' AND (o).n = 2 AND ((o).id, (o).k, (o).s) IS DISTINCT FROM ((n).id, (n).k, (n).s)",
    ),
    ("append_only()", "filter => 'OLD.n = 1', ", "(o).n = 1"),
    (
        "transitions(s, start => 'a', start => NULL, 'a' => 'b', 'b' => NULL, NULL => 'c')",
        "",
        "CASE op WHEN 'INSERT' THEN (n).s <> 'a' WHEN 'UPDATE' THEN (o).s IS DISTINCT FROM (n).s
      AND concat((o).s, '>', (n).s) NOT IN ('a>b', 'b>', '>c') END",
    ),
    (
        "n <> 3",
        "events => 'delete or update of s', ",
        "CASE op WHEN 'DELETE' THEN (o).n = 3 WHEN 'UPDATE' THEN (o).s IS DISTINCT FROM (n).s AND (n).n = 3 END",
    ),
    (
        "coalesce(OLD.n, 0) + coalesce(NEW.n, 0) IN (SELECT generate_series(0, 6, 2))",
        "events => 'insert or update or delete', ",
        "(coalesce((o).n, 0) + coalesce((n).n, 0)) % 2 = 1",
    ),
    ("immutable(k)", "filter => 'OLD.n > (SELECT 1)', ", "(o).n > 1 AND (o).k <> (n).k"),
];

const TWIN: &str = "
    CREATE TABLE twin (id int, k int, n int, s text); CREATE TABLE log (op text, o twin, n twin);
    CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO log VALUES (TG_OP, OLD, NEW); RETURN NULL; END';
    CREATE TRIGGER record AFTER INSERT OR UPDATE OR DELETE ON twin FOR EACH ROW EXECUTE FUNCTION record()";

/// A write to `{t}`.
fn write(rng: &mut Rng) -> String {
    let some = format!("id % 3 = {}", pick(rng, &[0, 1, 2]));
    let state = pick(rng, &["'a'", "'b'", "'c'", "NULL"]);
    let changes =
        ["n = (n + id) % 4", "k = 1 - k", "k = id % 2, n = 3 - n", "id = 13 - id", "n = n"];
    let set = format!("{}, s = {}", pick(rng, &changes), pick(rng, &["s", state]));
    let (row, first) = (format!("g, g % 2, g % 4, {state}"), pick(rng, &[1, 4, 8]));
    let source = format!("generate_series({first}, {first} + 4) g");
    let merge = format!("MERGE INTO {{t}} USING {source} ON id = g");
    let update = format!("WHEN MATCHED THEN UPDATE SET {set}");
    match pick(rng, &[0, 0, 1, 1, 1, 2, 3, 4, 5, 6]) {
        0 => format!("INSERT INTO {{t}} SELECT {row} FROM {source}"),
        1 => format!("UPDATE {{t}} SET {set} WHERE NOT {some}"),
        2 => format!("DELETE FROM {{t}} WHERE NOT {some}"),
        3 => format!("{merge} {update}"),
        4 => format!("{merge} WHEN NOT MATCHED THEN INSERT VALUES ({row}) {update}"),
        5 => format!(
            "{merge} WHEN MATCHED AND {some} THEN DELETE {update} WHEN NOT MATCHED THEN INSERT VALUES ({row})"
        ),
        _ => format!(
            "WITH gone AS (DELETE FROM {{t}} WHERE {some}) UPDATE {{t}} SET {set} WHERE NOT {some}"
        ),
    }
}

#[test]
fn each_rule_fails_exactly_the_changes_that_a_row_trigger_sees() {
    let mut rng = seeded_rng();
    let partitions = "PARTITION BY LIST (k); CREATE TABLE p0 PARTITION OF t FOR VALUES IN (0);
        CREATE TABLE p1 (s text, n int, k int, id int); ALTER TABLE t ATTACH PARTITION p1 DEFAULT";
    for layout in ["", partitions] {
        let db = Db::new(&format!("{TWIN}; CREATE TABLE t (LIKE twin) {layout}"));
        for (index, (rule, options, _)) in RULES.iter().enumerate() {
            db.add_with("t", rule, &format!("{options}name => 'c{index}', on_failure => 'warn'"));
        }
        let mut failures = [0; RULES.len()];
        for _ in 0..rounds(120) {
            let write = write(&mut rng);
            let ours = write.replace("{t}", "t");
            db.run(&format!("DELETE FROM log; {}", write.replace("{t}", "twin")));
            let preview =
                format!("SELECT name, failing FROM croft.preview({}) WHERE NOT ok", lit(&ours));
            let found = db.rows(&preview);
            let notices = db.run(&ours).notices;
            if notices.iter().any(|notice| notice.text().contains("cannot be paired")) {
                assert!(
                    !layout.is_empty()
                        && ours.contains("SET k =")
                        && ours.contains("MERGE")
                        && ours.contains("INSERT"),
                    "{ours}"
                );
                assert_eq!(found.len(), RULES.len());
                continue;
            }
            let counts = RULES.map(|(.., fails)| db.count(&format!("log WHERE {fails}")));
            let failing = counts.iter().enumerate().filter(|(_, count)| **count > 0);
            let expected: Vec<String> =
                failing.map(|(index, count)| format!("c{index}|{count}")).collect();
            assert_eq!((&found, notices.len()), (&expected, expected.len()), "{ours}");
            failures.iter_mut().zip(counts).for_each(|(all, count)| *all += count);
        }
        assert!(!failures.contains(&0), "{failures:?}");
    }
}

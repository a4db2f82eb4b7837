//! Writers at mixed levels fight over a few keys, and the plain condition is never seen false. The
//! seed fixes what each writer sends, not the timing.

use croft_tests::*;

use super::shapes::{CHAIN, HAS_LEAF, NO_CYCLE, TABLES};
use super::{JUDGE, add_assertion, assert_holds};

const WRITERS: usize = 6;

/// Each `$t` is the same table, and each `?` a number from 1 to 4.
const WRITES: &[&str] = &[
    "INSERT INTO $t VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
    "INSERT INTO $t VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET n = excluded.n",
    "UPDATE $t SET up = ? WHERE id = ?",
    "DELETE FROM $t WHERE id = ?",
];

fn draw(rng: &mut Rng, tables: &[&str]) -> String {
    let write = pick(rng, WRITES).replace("$t", pick(rng, tables));
    write.chars().map(|each| if each == '?' { rng.char('1'..='4') } else { each }).collect()
}

/// How many transactions changed a row, and how many were rejected.
fn write(conn: &Conn, mut rng: Rng, tables: &[&str], condition: &str) -> [usize; 2] {
    let [mut committed, mut rejected] = [0, 0];
    for _ in 0..rounds(80) {
        let begin = format!("BEGIN ISOLATION LEVEL {}; SELECT", pick(&mut rng, &ISOLATION_LEVELS));
        let more = match rng.u8(..6) {
            0 => draw(&mut rng, tables),
            1 => format!("SAVEPOINT s; {}; {JUDGE}; ROLLBACK TO s", draw(&mut rng, tables)),
            _ => "SELECT".to_owned(),
        };
        // The round trips after the verdict leave a gap that only the locks close.
        let script = [&begin, &draw(&mut rng, tables), &more, JUDGE, "SELECT", "SELECT", "COMMIT"];
        match script.iter().map(|line| conn.attempt(line)).collect::<Result<Vec<_>, _>>() {
            Ok(replies) => committed += usize::from(replies[1].affected > 0),
            Err(error) => {
                conn.run("ROLLBACK");
                error.code_in(&["23514", "40001", "40P01"]);
                rejected += usize::from(error.sqlstate == "23514");
            }
        }
        assert_holds(conn, condition);
    }
    [committed, rejected]
}

fn stress(add: &str, condition: &str, tables: &[&str]) {
    let db = Db::new(&format!("{TABLES}; {add}"));
    db.admin().run(&format!("ALTER DATABASE {} SET deadlock_timeout = '10ms'", db.name));
    let mut rng = seeded_rng();
    let writers = [(); WRITERS].map(|()| (db.connect("owner"), rng.fork()));
    let tallies = std::thread::scope(|scope| {
        let threads =
            writers.map(|(conn, rng)| scope.spawn(move || write(&conn, rng, tables, condition)));
        threads.map(|thread| thread.join().expect("the condition holds"))
    });
    let [committed, rejected] =
        [0, 1].map(|index| tallies.iter().map(|it| it[index]).sum::<usize>());
    assert!(committed >= 40 && rejected >= 4, "{committed} committed, {rejected} rejected");
}

#[test]
fn a_chain() {
    stress(&add_assertion(CHAIN), CHAIN, &["a", "b", "c"]);
}

#[test]
fn a_chain_that_must_exist() {
    stress(&add_assertion(HAS_LEAF), HAS_LEAF, &["a", "b", "c"]);
}

#[test]
fn a_sum_over_a_join() {
    let rule = "NOT EXISTS (SELECT FROM b JOIN c ON c.up = b.id GROUP BY b.up HAVING sum(c.n) > 4)";
    stress(&add_assertion(rule), rule, &["b", "c"]);
}

#[test]
fn acyclic() {
    stress(&add_check("a", "acyclic(id, up)", ""), NO_CYCLE, &["a"]);
}

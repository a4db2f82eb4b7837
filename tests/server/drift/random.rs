//! Random loads under `drift` and a deferred `row_count`, against a list of the batches that passed.

use croft_tests::*;

const LARGEST_LOAD: u64 = 12;

struct Model {
    last: usize,
    warm_up: usize,
    passed: Vec<u64>,
}

impl Model {
    /// Whether the size is within half of the median.
    fn accepts(&self, size: u64) -> bool {
        let mut sizes: Vec<u64> = self.passed.iter().rev().take(self.last).copied().collect();
        if sizes.len() < self.warm_up {
            return true;
        }
        sizes.sort_unstable();
        let twice_median = sizes[(sizes.len() - 1) / 2] + sizes[sizes.len() / 2];
        2 * (2 * size).abs_diff(twice_median) <= twice_median
    }
}

#[track_caller]
fn expect(conn: &Conn, sql: &str, passes: bool) {
    if passes {
        conn.run(sql);
    } else {
        conn.rejects(sql);
    }
}

#[test]
fn each_verdict_follows_from_the_batches_that_were_committed() {
    let db = Db::new("");
    let other = db.connect("owner");
    let mut rng = seeded_rng();
    let (mut commits, mut rejections) = (0, 0);
    for round in 0..rounds(6) {
        let (deferred, last) = (round % 2 == 1, rng.usize(1..6));
        let warm_up = rng.usize(1..=last);
        let mut model = Model { last, warm_up, passed: Vec::new() };
        db.run("DROP TABLE IF EXISTS t; CREATE TABLE t (n int)");
        let drift =
            format!("drift(count(*), max_change => 0.5, last => {last}, warm_up => {warm_up})");
        db.add_with("t", &drift, &format!("deferred => {deferred}"));
        db.add_with("t", &format!("row_count(max => {LARGEST_LOAD})"), "deferred => true");
        let mut stored = 0;
        for _ in 0..25 {
            let conn = if rng.bool() { &*db } else { &other };
            conn.run(&format!("BEGIN ISOLATION LEVEL {}", pick(&mut rng, &ISOLATION_LEVELS)));
            let mut sizes = Vec::new();
            for _ in 0..rng.u8(1..5) {
                let size = rng.u64(1..9);
                let passes = deferred || model.accepts(size);
                conn.run("SAVEPOINT s");
                expect(conn, &format!("INSERT INTO t SELECT generate_series(1, {size})"), passes);
                if passes && rng.u8(..4) > 0 {
                    sizes.push(size);
                } else {
                    conn.run("ROLLBACK TO s");
                }
            }
            if rng.u8(..6) == 0 {
                conn.run("ROLLBACK");
                continue;
            }
            let load: u64 = sizes.iter().sum();
            let is_one_batch = deferred && load > 0;
            let passes = load <= LARGEST_LOAD && (!is_one_batch || model.accepts(load));
            expect(conn, "COMMIT", passes);
            if passes {
                model.passed.extend(if is_one_batch { vec![load] } else { sizes });
                stored += load;
                commits += 1;
            } else {
                rejections += 1;
            }
        }
        assert_eq!(db.count("t"), stored);
    }
    assert!(commits.min(rejections) >= 10, "too one-sided: {commits}, {rejections}");
}

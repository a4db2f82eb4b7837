//! Rules on changes: `OLD` and `NEW`, `events`, `immutable`, `append_only` and `transitions`.

mod forms;
mod guards;
mod managing;
mod partitions;
mod random;

use croft_tests::*;

const FLOW: &str = "transitions(status, start => 'new', 'new' => 'paid', 'paid' => 'sent')";

fn docs() -> Db {
    Db::new(
        "CREATE TABLE t (id int PRIMARY KEY, version int DEFAULT 1, status text DEFAULT 'new',
                         posted boolean DEFAULT false, note text, body json DEFAULT '{\"a\": 1}');
         INSERT INTO t (id) VALUES (1), (2)",
    )
}

//! The database in `tests/fixtures/0.1.0`: the ways to come by it, and how it must then behave.

use croft_tests::*;

pub const UPDATE: &str = "ALTER EXTENSION croft_checks UPDATE";

pub fn fixture(name: &str) -> String {
    std::fs::read_to_string(project_root().join("tests/fixtures/0.1.0").join(name)).unwrap()
}

/// As 0.1.0 left it. The event triggers are off while it loads, so today's library has no hand in it.
pub fn before_update() -> Db {
    const CREATE: &str = "CREATE EXTENSION IF NOT EXISTS croft_checks WITH SCHEMA croft";
    let event_triggers = |action: &str| {
        ["before_ddl", "after_ddl", "after_drop"]
            .map(|name| format!("ALTER EVENT TRIGGER croft_checks_{name} {action};\n"))
            .concat()
    };
    let dump = fixture("dump.sql");
    let (start, rest) = dump.split_once(CREATE).unwrap();
    let (off, on) = (event_triggers("DISABLE"), event_triggers("ENABLE ALWAYS"));
    let catalog = fixture("catalog.sql");
    let db = Db::bare();
    db.psql("postgres", format!("{start}{CREATE} VERSION '0.1.0';\n{off}{rest}{catalog}{on}")).ok();
    db
}

pub fn after_update() -> Db {
    let db = before_update();
    db.admin().quiet(UPDATE);
    db
}

pub fn restored() -> Db {
    let db = Db::bare();
    let ran = db.psql("postgres", fixture("dump.sql"));
    assert_eq!(ran.stderr, "");
    ran.ok();
    db
}

/// From the schema-only dump, by a role that is no superuser. It has no rows and no grants.
pub fn restored_by_owner() -> Db {
    let db = Db::new("");
    db.psql("owner", fixture("structure.sql")).ok();
    db
}

/// The same history, under today's release.
pub fn made_afresh() -> Db {
    let db = Db::new("");
    db.psql("owner", fixture("setup.sql")).ok();
    db
}

/// The columns that `croft.checks` had in 0.1.0, with `position` shown by the order of the rows.
pub fn checks(conn: &Conn) -> Vec<String> {
    conn.rows(
        "SELECT tbl, name, rule, on_failure, filter, deferred, validated, enforced, problem, key, guard, message,
                tolerance, tolerance_rate, min_batch, for_role, quarantine
         FROM croft.checks ORDER BY tbl::text COLLATE \"C\", position",
    )
}

#[track_caller]
pub fn assert_listed(conn: &Conn) {
    assert_eq!(checks(conn), fixture("checks.txt").lines().collect::<Vec<_>>());
    assert_eq!(
        conn.rows("SELECT tbl, name, reads FROM croft.dependencies ORDER BY name"),
        ["depot.orders|known|depot.customers", "depot.seats|sold_to_someone|depot.customers"]
    );
}

/// A write, and the check that must reject it.
#[rustfmt::skip]
const BAD_WRITES: &[(&str, &str)] = &[
    ("INSERT INTO depot.customers VALUES (9, '1@EXAMPLE.org')", "one_email"),
    ("INSERT INTO depot.customers VALUES (9, NULL)", "not_null_email"),
    ("UPDATE depot.orders SET amount = 1000", "small"),
    ("UPDATE depot.orders SET state = 'void'", "live"),
    ("UPDATE depot.orders SET note = 'it''s'", "Odd \"name\""),
    (r"UPDATE depot.orders SET note = E'\\'", "Odd \"name\""),
    ("UPDATE depot.orders SET note = '\n\"é\"'", "Odd \"name\""),
    ("INSERT INTO depot.orders (id) VALUES (1)", "unique_id"),
    ("INSERT INTO depot.orders (id) VALUES (NULL)", "not_null_id"),
    ("UPDATE depot.orders SET customer = 99", "known"),
    ("DELETE FROM depot.customers WHERE id = 2", "known"),
    ("TRUNCATE depot.customers", "known"),
    ("UPDATE depot.orders SET day = '2024-01-01'", "recent"),
    ("UPDATE depot.orders SET amount = -1", "paid_for"),
    ("INSERT INTO depot.ledger VALUES (1, 500); DELETE FROM depot.ledger WHERE amount = 500", "modest"),
    ("INSERT INTO depot.ledger VALUES (1, 1)", "balanced"),
    ("DELETE FROM depot.ledger WHERE entry = 1", "filled"),
    ("TRUNCATE depot.ledger", "filled"),
    ("INSERT INTO depot.seats VALUES (1, 1)", "taken_once"),
    ("INSERT INTO depot.seats VALUES (3, 99)", "sold_to_someone"),
    ("INSERT INTO depot.loads SELECT * FROM depot.loads WHERE false", "sized"),
    ("INSERT INTO depot.loads SELECT n, n, 1 FROM generate_series(1, 10) n", "sized"),
    ("INSERT INTO depot.loads VALUES (2, 'a', NULL)", "measured"),
    ("INSERT INTO depot.loads VALUES (2, 'a', 1), (3, 'a', 1), (4, 'a', 1)", "varied"),
    ("INSERT INTO depot.loads VALUES (2, 'a', 1), (2, 'b', 1)", "no_repeats"),
    ("INSERT INTO depot.loads VALUES (2, 'a', 50), (3, 'b', 50)", "light"),
    ("INSERT INTO depot.lax (a) VALUES (0)", "from_now_on"),
    ("INSERT INTO depot.lax (d) VALUES (0), (0), (1), (1), (1)", "one_slip"),
    ("INSERT INTO depot.lax (e) VALUES (0)", "half_slips"),
    ("UPDATE depot.feed SET price = -1", "priced"),
    ("INSERT INTO depot.events VALUES (1, 25, 1)", "one_id"),
    ("INSERT INTO depot.events_1 (id, day) VALUES (3, 15)", "one_id"),
    ("UPDATE depot.events_2a SET size = 100", "bounded"),
    // Of several failed checks the key's comes first, and then the one added first.
    ("UPDATE depot.orders SET id = NULL, amount = 1000", "not_null_id"),
    ("UPDATE depot.orders SET amount = 1000, state = 'void', note = 'it''s'", "small"),
    ("UPDATE depot.orders SET day = '2000-01-01', amount = -1", "recent"),
];

/// Each is near a bad write, and passes by an option or by a narrow margin.
const GOOD_WRITES: &[&str] = &[
    "INSERT INTO depot.customers VALUES (9, '1@example.org', true)",
    "INSERT INTO depot.orders VALUES (9, 10, -1, 'open', 'its', '2024-01-02');
     INSERT INTO depot.customers VALUES (10, '10@example.org')",
    "DELETE FROM depot.customers WHERE id = 4",
    "INSERT INTO depot.ledger VALUES (3, 499); INSERT INTO depot.ledger VALUES (3, -499)",
    "INSERT INTO depot.seats VALUES (1, 2); DELETE FROM depot.seats WHERE customer = 1",
    "INSERT INTO depot.loads VALUES (1, 'a', 99), (2, 'a', NULL)",
    "INSERT INTO depot.lax VALUES (1, 1, 0, 1, 1)",
    "INSERT INTO depot.feed VALUES (1, 0, 'a'), (9, 0, NULL)",
    "INSERT INTO depot.events VALUES (9, 21, 98)",
    "DELETE FROM depot.orders; DELETE FROM depot.events",
    "TRUNCATE depot.orders, depot.events",
];

/// Tries every check, and leaves the rows as they were.
#[track_caller]
pub fn assert_enforced(db: &Db) {
    for (write, check) in BAD_WRITES {
        db.rejects(write).by(check);
    }
    db.rejects("UPDATE depot.orders SET amount = 1000").hint_is("Ask 'sales'.");
    db.connect("writer")
        .rejects("INSERT INTO depot.loads VALUES (2, 'a', 1), (3, 'b', 1)")
        .by("drip");
    for write in GOOD_WRITES {
        db.quiet(&format!("BEGIN; {write}; SELECT croft.check_now(); ROLLBACK"));
    }

    db.run("BEGIN");
    for (rows, rule) in [
        ("(b) VALUES (0)", "b > 0"),
        ("(d) VALUES (0)", "d > 0"),
        ("(e) VALUES (0), (0), (1), (1)", "e > 0"),
    ] {
        let warning = db.notice(&format!("INSERT INTO depot.lax {rows}"));
        warning.starts("CHECK_FAILED (warning)").says(rule);
    }
    assert_eq!(db.count("depot.lax"), 7);
    for (table, write, written, check) in [
        ("feed", "feed VALUES (9, -1, 'a')", 0, "priced"),
        ("feed", "feed VALUES (9, 1, NULL)", 0, "labelled"),
        ("feed", "feed VALUES (9, 1, 'a'), (9, 2, 'b')", 1, "first_wins"),
        ("events", "events VALUES (9, 25, -1)", 0, "sized"),
        ("events", "events_1 VALUES (-1, 15, 9)", 0, "sized"),
    ] {
        let set_aside = format!("depot.{table}_quarantine WHERE croft_checks = '{{{check}}}'");
        let sizes = || (db.count(&format!("depot.{table}")), db.count(&set_aside));
        let (kept, quarantined) = sizes();
        db.notice(&format!("INSERT INTO depot.{write}")).starts("QUARANTINED");
        assert_eq!(sizes(), (kept + written, quarantined + 1), "after {write}");
    }
    db.run("ROLLBACK");
}

/// Replays the rows that 0.1.0 set aside.
#[track_caller]
pub fn assert_replays(conn: &Conn) {
    assert_eq!(
        conn.rows(
            "SELECT id, price, sku, croft_checks FROM depot.feed_quarantine ORDER BY croft_id"
        ),
        ["2|-2|b|{priced}", "3|-3|c|{priced}", "1|4|d|{first_wins}", "5|5|NULL|{labelled}"]
    );
    conn.run("UPDATE depot.feed_quarantine SET price = 2 WHERE id = 2");
    assert_eq!(conn.value("SELECT * FROM croft.replay('depot.feed')"), "3|1");
    assert_eq!(conn.rows("TABLE depot.feed ORDER BY 2"), ["1|1|a", "2|2|b", "1|4|d", "5|5|NULL"]);
    assert_eq!(conn.value("SELECT id, croft_checks FROM depot.feed_quarantine"), "3|{priced}");

    conn.run("UPDATE depot.events_quarantine SET size = -size");
    assert_eq!(conn.value("SELECT * FROM croft.replay('depot.events', 'id = 4')"), "1|1");
    assert_eq!(conn.value("SELECT day, size FROM depot.events_1 WHERE id = 4"), "12|4");
}

/// One table's checks, in order.
pub fn names(conn: &Conn, table: &str) -> String {
    conn.value(&format!(
        "SELECT string_agg(name, ' ' ORDER BY position) FROM croft.checks WHERE tbl = '{table}'::regclass"
    ))
}

/// Adds, edits, enables and drops checks among those of 0.1.0.
#[track_caller]
pub fn assert_manageable(conn: &Conn) {
    // Migrations run again, and must find their checks unchanged.
    let before = checks(conn);
    conn.quiet(&add_check("depot.ledger", "min_rows(4)", "name => 'filled'"));
    conn.quiet(&add_check("depot.customers", "not_null(email)", ""));
    assert_eq!(checks(conn), before);

    conn.add_with("depot.lax", "a <> 7", "name => 'added'");
    conn.add_with("depot.lax", "b > 5", "name => 'advice'");
    conn.run("SELECT croft.enable_check('depot.lax', 'switched_off')");
    conn.run("SELECT croft.drop_check('depot.lax', 'from_now_on')");
    assert_eq!(names(conn, "depot.lax"), "switched_off advice one_slip half_slips added");
    conn.rejects("INSERT INTO depot.lax (a) VALUES (7)").by("added");
    conn.rejects("INSERT INTO depot.lax (a, b) VALUES (7, 5)").by("advice");
    conn.rejects("INSERT INTO depot.lax (b, c) VALUES (5, 0)").by("switched_off");
    conn.quiet("INSERT INTO depot.lax (a) VALUES (0)");

    conn.add_with("depot.orders", "amount <> 7", "name => 'added'");
    assert!(names(conn, "depot.orders").ends_with("known recent paid_for added"));
}

/// Changes the schema under the checks, and at last drops them all.
#[track_caller]
pub fn assert_follows_ddl(conn: &Conn) {
    for object in
        ["FUNCTION depot.is_small", "TABLE depot.customers", "TABLE depot.feed_quarantine"]
    {
        conn.fails(&format!("DROP {object}")).code("2BP01");
    }
    conn.run(
        "ALTER TABLE depot.orders RENAME amount TO total; ALTER FUNCTION depot.is_small RENAME TO is_little;
         ALTER TYPE depot.state RENAME VALUE 'void' TO 'cancelled'; ALTER TABLE depot.customers RENAME TO clients;
         ALTER TABLE depot.orders ALTER day TYPE timestamp; ALTER TABLE depot.feed ADD extra int;
         CREATE TABLE depot.events_3 PARTITION OF depot.events FOR VALUES FROM (30) TO (40)",
    );
    assert_eq!(
        conn.value("SELECT rule FROM croft.checks WHERE name = 'small'"),
        "depot.is_little(total)"
    );
    conn.rejects("UPDATE depot.orders SET total = 1000").by("small");
    conn.rejects("UPDATE depot.orders SET state = 'cancelled'").by("live");
    conn.rejects("DELETE FROM depot.clients").by("known");
    // The rule was written with the day before the month.
    conn.rejects("UPDATE depot.orders SET day = '2024-01-01 23:00'").by("recent");
    conn.quiet("UPDATE depot.orders SET day = '2024-01-02'");
    conn.rejects("INSERT INTO depot.events_3 VALUES (1, 30, 1)").by("one_id");
    conn.run("INSERT INTO depot.feed VALUES (9, -1, 'a', 7)");
    assert_eq!(conn.count("depot.feed_quarantine WHERE extra = 7"), 1);
    conn.notice("ALTER TABLE depot.loads DROP sensor").mentions("varied");
    assert_eq!(names(conn, "depot.loads"), "sized measured no_repeats light drip");

    conn.run("SELECT croft.drop_check(tbl, name) FROM (SELECT * FROM croft.checks OFFSET 0) c");
    assert_eq!((conn.count("croft.catalog"), crate::shop::leftover_triggers(conn)), (0, 0));
    assert_eq!(
        conn.rows("SELECT indexname FROM pg_indexes WHERE schemaname = 'depot' AND tablename !~ 'quarantine' ORDER BY 1"),
        ["customers_pkey", "ledger_entry_idx", "orders_customer_idx"]
    );
}

/// A restore keeps the positions of the dump, which may have gaps. A table's next edit closes them.
pub fn without_gaps(db: Db) -> Db {
    db.admin().run(
        "SELECT croft.drop_check(tbl, croft.add_check(tbl, 'true'))
         FROM (SELECT DISTINCT tbl FROM croft.checks) checked",
    );
    db
}

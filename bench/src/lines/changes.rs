//! Rules on changes, against the same rules in one PL/pgSQL row trigger.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::side::{Expect, Side, Step, Work, in_server};
use crate::table::thousands;

/// Each rule with a change that breaks it alone.
const RULES: [(&str, &str); 3] = [
    ("immutable(customer, total)", "total = 0, version = version + 1"),
    (
        "transitions(status, 'new' => 'paid', 'paid' => 'sent')",
        "status = 'lost', version = version + 1",
    ),
    ("NEW.version > OLD.version", "version = 0"),
];

const TRIGGER: &str = "
    CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF (NEW.customer, NEW.total) IS DISTINCT FROM (OLD.customer, OLD.total)
           OR (NEW.status IS DISTINCT FROM OLD.status
               AND ((OLD.status, NEW.status) IN (('new', 'paid'), ('paid', 'sent'))) IS NOT TRUE)
           OR NEW.version <= OLD.version THEN
            RAISE check_violation;
        END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER judge BEFORE UPDATE ON docs FOR EACH ROW EXECUTE FUNCTION judge()";

const PAY: &str = "UPDATE docs SET status = 'paid', version = version + 1";

fn line(name: &str, what: &str, rows: u64, work: String) -> Line {
    let table = "CREATE TABLE docs (id int PRIMARY KEY, customer int, total numeric, status text, version int)";
    let breaks = |(_, change): (&str, &str)| {
        Step::new(format!("UPDATE docs SET {change} WHERE id = 1"), Expect::Error("23514"))
    };
    let side = Side {
        reset: vec![
            "TRUNCATE docs".to_owned(),
            format!(
                "INSERT INTO docs SELECT i, i % 1000, i, 'new', 1 FROM generate_series(1, {rows}) i"
            ),
            "VACUUM ANALYZE docs".to_owned(),
        ],
        work: Work::quiet(work),
        verify: vec![Step::count("docs WHERE status = 'paid'", rows)],
        ..Side::default()
    };
    let side = side.then(table).proved_by(RULES.map(breaks));
    let ours = RULES.iter().fold(side.clone(), |side, (rule, _)| side.check("docs", rule, ""));
    let work = format!("{what}, 3 rules on changes");
    Line::time(name, &work, &ours, &side.then(TRIGGER).labelled("row trigger"))
}

pub fn groups(scale: Scale) -> Vec<Group> {
    let (commits, rows): (u64, u64) = (scale.of(20_000), scale.of(100_000));
    let one_by_one = in_server(1, commits, &format!("{PAY} WHERE id = i; COMMIT"));
    let (few, many) = (
        format!("{} one-row UPDATEs", thousands(commits)),
        format!("UPDATE of {} rows", thousands(rows)),
    );
    vec![
        Group::new(7, [line("changes-one-row", &few, commits, one_by_one).at_most(1.00)]),
        Group::new(5, [line("changes-bulk", &many, rows, PAY.to_owned()).at_most(0.80)]),
    ]
}

//! Assertions and `acyclic`, against what people would use in their place.

use croft_tests::lit;

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::side::{Expect, Side, Step, Work, in_server};
use crate::table::thousands;

const SEATS: &str = "NOT EXISTS (SELECT FROM orgs o JOIN plans p ON p.id = o.plan
                     WHERE p.seats < (SELECT count(*) FROM members m WHERE m.org = o.id))";

pub fn groups(scale: Scale) -> Vec<Group> {
    let commits = scale.of(2_000);
    vec![
        bookings(scale.of(2_000), commits),
        chain(scale.of(20_000), commits),
        harmless(scale.of(20_000), 5 * commits),
        load(scale.of(100_000)),
        moves([scale.of(1_000_000), scale.of(10_000)], commits),
    ]
}

fn assertion(side: Side, condition: &str) -> Side {
    let add = format!("SELECT croft.add_assertion('rule', {})", lit(condition));
    Side { extension: true, ..side.then(add) }
}

/// The room's stays are two nights apart, and each booking fills a gap.
fn bookings(stays: u64, commits: u64) -> Group {
    let book = format!(
        "INSERT INTO stay VALUES (-i, 1 + i / {stays},
             daterange(date '2000-01-02' + 2 * (i % {stays}), date '2000-01-03' + 2 * (i % {stays}))); COMMIT"
    );
    let clash = "INSERT INTO stay VALUES (0, 1, '[2000-01-01, 2000-01-02)')";
    let side = Side {
        reset: vec!["DELETE FROM stay WHERE id < 0".to_owned(), "VACUUM ANALYZE stay".to_owned()],
        work: Work::quiet(in_server(1, commits, &book)),
        verify: vec![Step::count("stay WHERE id < 0", commits)],
        ..Side::default()
    }
    .then(format!(
        "CREATE EXTENSION btree_gist;
         CREATE UNLOGGED TABLE stay (id int PRIMARY KEY, room int, nights daterange);
         INSERT INTO stay SELECT room * {stays} + n, room,
                                 daterange(date '2000-01-01' + 2 * n, date '2000-01-02' + 2 * n)
         FROM generate_series(1, 10) room, generate_series(0, {stays} - 1) n"
    ));
    let rule = "NOT EXISTS (SELECT FROM stay s WHERE s.room = stay.room AND s.id <> stay.id AND s.nights && stay.nights)";
    let ours = side
        .clone()
        .then("CREATE INDEX ON stay USING gist (room, nights)")
        .check("stay", rule, "guard => true")
        .proved_by([Step::new(clash, Expect::rejected_by("NOT EXISTS"))]);
    let peer = side
        .then("ALTER TABLE stay ADD EXCLUDE USING gist (room WITH =, nights WITH &&)")
        .proved_by([Step::new(clash, Expect::Error("23P01"))])
        .labelled("an `EXCLUDE` constraint");
    let work = format!("one booking among {} stays of its room", thousands(stays));
    Group::new(7, [Line::time("assert-booking", &work, &ours, &peer).at_most(1.5)])
}

/// Each organisation has a plan of its own, with five seats, and three members.
fn organisations(count: u64) -> Side {
    Side::default().then(format!(
        "CREATE UNLOGGED TABLE plans (id int PRIMARY KEY, seats int);
         CREATE UNLOGGED TABLE orgs (id int PRIMARY KEY, plan int);
         CREATE UNLOGGED TABLE members (id int PRIMARY KEY, org int, note int);
         INSERT INTO plans SELECT g, 5 FROM generate_series(1, {count} + 1) g;
         INSERT INTO orgs SELECT g, g FROM generate_series(1, {count}) g;
         INSERT INTO members SELECT g, 1 + g % {count}, 0 FROM generate_series(1, 3 * {count}) g;
         CREATE INDEX ON orgs (plan); CREATE INDEX ON members (org); ANALYZE plans, orgs, members"
    ))
}

fn overfills(expect: &Expect) -> [Step; 3] {
    [
        "INSERT INTO members SELECT 100000000 + g, 1 FROM generate_series(1, 9) g",
        "UPDATE plans SET seats = 0",
        "INSERT INTO plans VALUES (0, 0); UPDATE orgs SET plan = 0 WHERE id = 1",
    ]
    .map(|sql| Step::new(sql, expect.clone()))
}

fn chain(orgs: u64, commits: u64) -> Group {
    let writes = "INSERT INTO members VALUES (-i, i); COMMIT;
                  UPDATE orgs SET plan = i + 1 WHERE id = i; COMMIT;
                  UPDATE plans SET seats = 4 WHERE id = i + 1; COMMIT";
    let side = Side {
        reset: vec![
            "DELETE FROM members WHERE id < 0; UPDATE orgs SET plan = id WHERE plan <> id;
             UPDATE plans SET seats = 5 WHERE seats <> 5"
                .to_owned(),
            "VACUUM plans, orgs, members".to_owned(),
        ],
        work: Work::quiet(in_server(1, commits, writes)),
        verify: vec![Step::count("plans WHERE seats = 4", commits)],
        ..organisations(orgs)
    };
    let ours =
        assertion(side.clone(), SEATS).proved_by(overfills(&Expect::rejected_by("assertion")));
    let peer = side.then(TRIGGERS).proved_by(overfills(&Expect::Error("23514")));
    let (work, peer) =
        ("one-row writes to each of three tables", peer.labelled("triggers with the same locks"));
    Group::new(7, [Line::time("assert-chain", work, &ours, &peer).at_most(1.0)])
}

/// An organisation is locked against its members' writers, and its plan against the plan's.
const TRIGGERS: &str = "
    CREATE FUNCTION judge(org_id int) RETURNS void LANGUAGE plpgsql AS $$
    DECLARE plan_id int;
    BEGIN
        PERFORM pg_advisory_xact_lock(1, org_id);
        SELECT plan INTO plan_id FROM orgs WHERE id = org_id;
        PERFORM pg_advisory_xact_lock_shared(2, plan_id);
        IF (SELECT seats FROM plans WHERE id = plan_id) < (SELECT count(*) FROM members WHERE org = org_id) THEN
            RAISE check_violation;
        END IF;
    END $$;
    CREATE FUNCTION on_member() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM judge(NEW.org); RETURN NULL; END';
    CREATE FUNCTION on_org() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM judge(NEW.id); RETURN NULL; END';
    CREATE FUNCTION on_plan() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock(2, NEW.id); PERFORM judge(id) FROM orgs WHERE plan = NEW.id;
               RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER seats AFTER INSERT OR UPDATE OF org ON members
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION on_member();
    CREATE CONSTRAINT TRIGGER seats AFTER INSERT OR UPDATE OF id, plan ON orgs
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION on_org();
    CREATE CONSTRAINT TRIGGER seats AFTER INSERT OR UPDATE OF id, seats ON plans
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION on_plan()";

fn harmless(orgs: u64, commits: u64) -> Group {
    let side = Side {
        reset: vec![
            "UPDATE members SET note = 0 WHERE note <> 0".to_owned(),
            "VACUUM members".to_owned(),
        ],
        work: Work::quiet(in_server(
            1,
            commits,
            "UPDATE members SET note = 1 WHERE id = i; COMMIT",
        )),
        verify: vec![Step::count("members WHERE note = 1", commits)],
        ..organisations(orgs)
    };
    let ours =
        assertion(side.clone(), SEATS).proved_by(overfills(&Expect::rejected_by("assertion")));
    let peer = side
        .check("members", "note >= 0", "")
        .proved_by([Step::new("UPDATE members SET note = -1", Expect::rejected_by("note"))])
        .labelled("under one row rule");
    let work = "an update of a column that the assertion does not read";
    Group::new(7, [Line::time("assert-harmless", work, &ours, &peer).at_most(1.1)])
}

fn load(rows: u64) -> Group {
    let orgs = rows / 4;
    let load = Step::new(
        format!("INSERT INTO members SELECT g, 1 + g % {orgs} FROM generate_series(1, {rows}) g"),
        Expect::Quiet,
    );
    let side = |steps: Vec<Step>| Side {
        reset: vec!["TRUNCATE members".to_owned()],
        work: Work::Steps(steps),
        verify: vec![Step::count("members", rows)],
        ..organisations(orgs)
    };
    let ours = assertion(side(vec![load.clone()]), SEATS)
        .proved_by(overfills(&Expect::rejected_by("assertion")));
    let peer = side(vec![load, Step::value(format!("SELECT {SEATS}"), "t")])
        .labelled("the load, then the condition once");
    let work = format!("a load of {} rows into an empty table", thousands(rows));
    Group::new(5, [Line::time("assert-load", &work, &ours, &peer).at_most(1.5)])
}

/// The nodes hang in chains of 20. The last of one chain moves to the end of the next.
fn moves([large, small]: [u64; 2], commits: u64) -> Group {
    let side = |nodes: u64| {
        let chains = nodes / 20;
        let step = format!(
            "UPDATE nodes SET parent = ((i * 7919 + 1 + i / {chains}) % {chains}) * 20 + 18
             WHERE id = (i * 7919 % {chains}) * 20 + 19; COMMIT"
        );
        Side {
            reset: vec!["UPDATE nodes SET parent = id - 1 WHERE parent <> id - 1".to_owned(), "VACUUM nodes".to_owned()],
            work: Work::quiet(in_server(1, commits, &step)),
            verify: vec![Step::value("SELECT count(*) > 0 FROM nodes WHERE parent <> id - 1", "t")],
            ..Side::default()
        }
        .then(format!(
            "CREATE UNLOGGED TABLE nodes (id int PRIMARY KEY, parent int);
             INSERT INTO nodes SELECT g, CASE WHEN g % 20 > 0 THEN g - 1 END FROM generate_series(0, {nodes} - 1) g;
             ANALYZE nodes"
        ))
        .check("nodes", "acyclic(id, parent)", "")
        .proved_by([Step::new("UPDATE nodes SET parent = 9 WHERE id = 0", Expect::rejected_by("acyclic"))])
    };
    let work = format!("moving one node among {}, `acyclic`", thousands(large));
    let peer = side(small).labelled(&format!("among {}", thousands(small)));
    Group::new(5, [Line::time("assert-acyclic", &work, &side(large), &peer).at_most(1.5)])
}

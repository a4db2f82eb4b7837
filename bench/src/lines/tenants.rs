//! How the time of a migration grows with the number of tenants, each in a schema of its own.

use crate::line::{Group, Line};
use crate::options::Scale;
use crate::side::{Expect, Side, Step, Work, in_server};

pub fn groups(scale: Scale) -> Vec<Group> {
    let few = scale.of(60);
    let work = format!("renaming a checked table in each of {} schemas, and back", 10 * few);
    let peer = renames(few).labelled(&format!("{few} schemas"));
    let line = Line::time("tenfold-tenants", &work, &renames(10 * few), &peer);
    vec![Group::new(3, [line.at_most(12.0)])]
}

fn renames(tenants: u64) -> Side {
    let create =
        "EXECUTE format('CREATE SCHEMA t%s; CREATE TYPE t%1$s.state AS ENUM (''open'', ''void'');
                                  CREATE UNLOGGED TABLE t%1$s.orders (state t%1$s.state)', i);
                  PERFORM croft.add_check(format('t%s.orders', i)::regclass, 'state <> ''void''');
                  COMMIT";
    let rename = "EXECUTE format('ALTER TABLE t%s.orders RENAME TO sales;
                                  ALTER TABLE t%1$s.sales RENAME TO orders', i);
                  COMMIT";
    Side {
        extension: true,
        setup: vec![in_server(1, tenants, create)],
        reset: vec!["VACUUM ANALYZE".to_owned()],
        work: Work::quiet(in_server(1, tenants, rename)),
        verify: vec![Step::count("croft.checks WHERE enforced", tenants)],
        ..Side::default()
    }
    .proved_by([Step::new("INSERT INTO t1.orders VALUES ('void')", Expect::rejected_by("void"))])
}

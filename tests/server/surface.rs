//! The SQL surface: it changes only on purpose, is documented, and lends no role any power.

use std::fs;

use croft_tests::*;

/// Comments that start so mark the objects that users must not rely on.
const INTERNAL: &str = "'Internal:%'";

fn surface(db: &Db) -> String {
    let functions = format!(
        "SELECT format(E'function croft.%s(%s)\\n    returns %s%s%s%s', proname,
                       regexp_replace(pg_get_function_arguments(oid), '(^|(?<=,) )(?=.)', E'\\n        ', 'g'),
                       pg_get_function_result(oid),
                       CASE provolatile WHEN 'i' THEN ' immutable' WHEN 's' THEN ' stable' END,
                       CASE WHEN proisstrict THEN ' strict' END,
                       CASE WHEN prosecdef THEN ' security definer' END)
         FROM pg_proc
         WHERE pronamespace = 'croft'::regnamespace
           AND coalesce(obj_description(oid, 'pg_proc'), '') NOT LIKE {INTERNAL}
         ORDER BY proname, pg_get_function_arguments(oid) COLLATE \"C\""
    );
    // Dumps name these, and the library must keep the symbols that installed scripts name.
    let symbols = "SELECT format('symbol %s for croft.%s', prosrc, proname) FROM pg_proc
                   WHERE pronamespace = 'croft'::regnamespace AND probin IS NOT NULL
                   ORDER BY proname, prosrc COLLATE \"C\"";
    let views = "SELECT format(E'view croft.%s\\n%s', relname, string_agg(
                            format('    %s %s', attname, format_type(atttypid, atttypmod)), E'\\n' ORDER BY attnum))
                 FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
                 WHERE relnamespace = 'croft'::regnamespace AND relkind = 'v'
                 GROUP BY relname ORDER BY relname";
    let settings = "SELECT format('setting %s %s, default %s, set by %s', name,
                                  concat_ws(' ', vartype, enumvals, min_val || ' to ' || max_val), boot_val, context)
                    FROM pg_settings WHERE name LIKE 'croft_checks.%' ORDER BY name COLLATE \"C\"";
    let admin = db.admin();
    admin.run("LOAD 'croft_checks'");
    let sections = [functions.as_str(), views, settings, symbols];
    sections.map(|sql| admin.rows(sql).join("\n")).join("\n\n") + "\n"
}

#[test]
fn the_public_surface_is_that_of_the_snapshot() {
    let path = project_root().join("tests/server/surface.txt");
    let found = surface(&Db::new(""));
    if std::env::var_os("CROFT_BLESS").is_some() {
        fs::write(&path, &found).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    let same = expected.lines().zip(found.lines());
    let line = same.take_while(|(left, right)| left == right).count();
    assert!(
        found == expected,
        "line {} of {} is {:?}, but the extension has {:?}\n\
         If that is meant, run this test with CROFT_BLESS=1, and write the upgrade script.",
        line + 1,
        path.display(),
        expected.lines().nth(line),
        found.lines().nth(line),
    );
}

#[test]
fn every_file_names_the_same_version() {
    let version =
        Db::new("").value("SELECT extversion FROM pg_extension WHERE extname = 'croft_checks'");
    let read = |name| fs::read_to_string(project_root().join(name)).unwrap();
    let meta: Value = read("META.json").parse().unwrap();
    assert_eq!(meta["version"], version);
    assert_eq!(meta["provides"]["croft_checks"]["version"], version);
    assert!(read("Cargo.toml").contains(&format!("\nversion = \"{version}\"\n")));
    assert!(read("CHANGELOG.md").contains(&format!("\n## {version}\n")));
}

#[test]
fn every_object_has_a_comment() {
    let db = Db::new("");
    // Row and array types belong to their relation, and cannot be told more about than it.
    let objects = "(SELECT classid, objid FROM pg_depend
                    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'croft_checks')
                      AND NOT (classid = 'pg_type'::regclass AND objid IN
                               (SELECT oid FROM pg_type WHERE typrelid <> 0 OR typelem <> 0))
                    UNION ALL
                    SELECT t.tableoid, t.oid FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
                    WHERE relnamespace = 'croft'::regnamespace
                    UNION ALL
                    SELECT tableoid, oid FROM pg_class WHERE relnamespace = 'croft'::regnamespace AND relkind = 'i'
                    UNION ALL
                    SELECT tableoid, oid FROM pg_namespace WHERE nspname = 'croft'
                    UNION ALL
                    SELECT tableoid, oid FROM pg_extension WHERE extname = 'croft_checks') o";
    assert!(db.count(objects) > 40);
    let bare = db.rows(&format!(
        "SELECT pg_describe_object(classid, objid, 0) FROM {objects}
         WHERE NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid) = (classid, objid))"
    ));
    assert!(bare.is_empty(), "no COMMENT on {bare:#?}");
}

/// `owner`'s checked table, and `stranger`, who has a schema of its own and nothing else.
struct Scene {
    db: Db,
    stranger: Conn,
    before: Vec<String>,
}

/// In the table's rows, its quarantine and its record of failures.
const SECRET: &str = "hunter2";

impl Scene {
    /// On its own cluster, so that a crash fails no other test.
    fn new() -> Self {
        let db = Cluster::private("").db(&format!(
            "CREATE TABLE t (id int, amount int, note text);
             INSERT INTO t VALUES (1, 1, '{SECRET}'), (2, 500, '{SECRET}');
             SELECT croft.add_check('t', 'amount >= 0', name => 'c');
             SELECT croft.add_check('t', 'amount < 100', name => 'unproven', not_valid => true);
             SELECT croft.add_check('t', 'id > 0', 'quarantine');
             SELECT croft.add_check('t', 'min_rows(1)');
             INSERT INTO t VALUES (-1, 1, '{SECRET}');"
        ));
        db.admin().run("CREATE SCHEMA stranger AUTHORIZATION stranger");
        Self { stranger: db.connect("stranger"), before: Self::state(&db), db }
    }

    fn state(db: &Db) -> Vec<String> {
        db.rows(
            "SELECT c::text FROM croft.checks c WHERE tbl = 't'::regclass
             UNION ALL SELECT t::text FROM t
             UNION ALL SELECT q::text FROM t_quarantine q
             UNION ALL SELECT pg_get_triggerdef(oid) || tgenabled::text FROM pg_trigger WHERE tgrelid = 't'::regclass
             ORDER BY 1",
        )
    }

    /// It may fail, but not by an internal error or a crash, and it may not show the secret.
    #[track_caller]
    fn tries(&self, sql: &str) -> bool {
        let outcome = self.stranger.attempt(sql);
        assert!(!format!("{outcome:?}").contains(SECRET), "{sql}: {outcome:?}");
        if let Err(error) = &outcome {
            assert!(!matches!(&error.sqlstate[..2], "XX" | "08"), "{error:?}");
        }
        outcome.is_ok()
    }

    #[track_caller]
    fn assert_unharmed(&self) {
        self.db.run("SELECT * FROM croft.checks");
        self.db.run("ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME TO t");
        assert_eq!(Self::state(&self.db), self.before);
        self.db.rejects("INSERT INTO t VALUES (3, -1)").by("c");
        self.db.rejects("DELETE FROM t").by("min_rows");
    }
}

fn awkward_values(sql_type: &str) -> Vec<String> {
    let values: &[&str] = match sql_type {
        "regclass" | "oid" => &[
            "'t'::regclass",
            "'t_quarantine'::regclass",
            "'croft.catalog'::regclass",
            "'pg_authid'::regclass",
            "0",
            "4000000000",
        ],
        "text" => &[
            "''",
            "'c'",
            "'unproven'",
            "'dbt'",
            "'note IS NULL'",
            "'DELETE FROM t'",
            "E'-- check: note IS NULL\\nSELECT * FROM t'",
        ],
        "text[]" => &["'{}'", "'{note}'", "'{NULL}'", "'{{id},{note}}'"],
        "jsonb" => &["'{}'", "'null'", r#"'{"checks": ["note IS NULL"]}'"#],
        "bigint" => &["0", "1", "-1"],
        "internal" => &[],
        "anyelement" => return ["NULL::t", "1", "ROW(1)"].map(String::from).into(),
        _ => panic!("add some awkward values of type {sql_type}"),
    };
    let values = values.iter().chain(&["NULL"]);
    values.map(|value| format!("{value}::{sql_type}")).collect()
}

#[test]
fn a_stranger_does_no_harm_by_calling_any_function() {
    let scene = Scene::new();
    let functions = scene.db.rows(
        "SELECT proname, array_to_string((proargtypes::regtype[])[0:pronargs - pronargdefaults - 1], ','),
                CASE WHEN pronargs = pronargdefaults THEN proargtypes[0]::regtype::text END
         FROM pg_proc WHERE pronamespace = 'croft'::regnamespace",
    );
    assert!(functions.len() > 25);
    for function in functions {
        // The required arguments, or else the first optional one.
        let (name, types) = function.split_once('|').unwrap();
        let types = types.split([',', '|']);
        let mut calls = vec![Vec::new()];
        for sql_type in types.filter(|name| !matches!(*name, "" | "NULL")) {
            let values = awkward_values(sql_type);
            let extend = |call: &Vec<String>| {
                let longer = |value: &String| [&call[..], std::slice::from_ref(value)].concat();
                values.iter().map(longer).collect::<Vec<_>>()
            };
            calls = calls.iter().flat_map(extend).collect();
        }
        for arguments in calls {
            scene.tries(&format!("SELECT croft.{name}({})", arguments.join(", ")));
        }
    }
    scene.assert_unharmed();
}

#[test]
fn a_stranger_cannot_write_our_tables_or_read_the_samples() {
    let scene = Scene::new();
    let ours = "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'croft'::regnamespace AND relkind = 'r'";
    for table in scene.db.rows(ours) {
        for sql in [
            format!("INSERT INTO {table} DEFAULT VALUES"),
            format!("DELETE FROM {table}"),
            format!("TRUNCATE {table}"),
            format!("DO $$ BEGIN LOCK {table}; END $$"),
            format!("CREATE TRIGGER x AFTER INSERT ON {table} EXECUTE FUNCTION croft.keep_local()"),
        ] {
            scene.stranger.fails(&sql).code("42501");
        }
    }
    wait_until("the quarantine is recorded", || {
        scene.db.count("croft.failures WHERE sample IS NOT NULL") > 0
    });
    scene.stranger.fails("TABLE croft.failure_log").code("42501");
    assert_eq!(scene.stranger.count("croft.failures"), 0);
    scene.assert_unharmed();
}

const RELATIONS: [&str; 6] = [
    "CREATE TABLE mine (id int PRIMARY KEY, amount int)",
    "CREATE TEMP TABLE mine (id int PRIMARY KEY, amount int)",
    "CREATE VIEW mine AS SELECT 1 AS id, 1 AS amount",
    "CREATE TABLE mine (id int PRIMARY KEY, amount int); CREATE TABLE child (extra text) INHERITS (mine);
     INSERT INTO child VALUES (7, 7, 'x')",
    "CREATE TABLE mine (id int PRIMARY KEY, amount int);
     SELECT croft.add_check('mine', 'amount >= 0', 'quarantine'), croft.add_check('mine', 'unique(amount)'),
            croft.add_check('mine', 'per_group(id, sum(amount) < 99)')",
    "CREATE TABLE mine (id int PRIMARY KEY, amount int) PARTITION BY LIST (id);
     CREATE TABLE one PARTITION OF mine FOR VALUES IN (1); CREATE TABLE rest PARTITION OF mine DEFAULT;
     SELECT croft.add_check('mine', 'amount >= 0', 'quarantine'),
            croft.add_check('mine', 'per_group(id, sum(amount) < 99)')",
];

/// Triggers fire in order of name, so `a` comes before ours and `zzz` after them.
const SHAPES: [&str; 14] = [
    "TRIGGER a BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON mine",
    "TRIGGER zzz BEFORE UPDATE OF amount ON mine",
    "TRIGGER a BEFORE INSERT OR UPDATE OR DELETE ON mine FOR EACH ROW",
    "TRIGGER zzz BEFORE INSERT ON mine FOR EACH ROW WHEN (NEW.id > 1)",
    "TRIGGER a AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON mine",
    "TRIGGER a AFTER INSERT OR UPDATE OR DELETE ON mine FOR EACH ROW",
    "TRIGGER a AFTER INSERT ON mine REFERENCING NEW TABLE n",
    "TRIGGER a AFTER INSERT ON mine REFERENCING NEW TABLE n FOR EACH ROW",
    "TRIGGER a AFTER UPDATE ON mine REFERENCING OLD TABLE o",
    "TRIGGER a AFTER UPDATE ON mine REFERENCING NEW TABLE n",
    "TRIGGER a AFTER DELETE ON mine",
    "TRIGGER zzz AFTER INSERT ON mine REFERENCING NEW TABLE n WHEN (false)",
    "TRIGGER a INSTEAD OF INSERT OR UPDATE OR DELETE ON mine FOR EACH ROW",
    "CONSTRAINT TRIGGER a AFTER INSERT OR UPDATE OR DELETE ON mine INITIALLY DEFERRED FOR EACH ROW",
];

const WRITES: [&str; 6] = [
    "INSERT INTO mine VALUES (1, 1), (2, -2), (3, 3)",
    "INSERT INTO mine VALUES (1, 4), (5, 5) ON CONFLICT (id) DO UPDATE SET amount = 4",
    "UPDATE mine SET id = id + 10, amount = amount + 10",
    "MERGE INTO mine USING (VALUES (11), (6)) s (n) ON id = n
     WHEN MATCHED THEN UPDATE SET id = 1 WHEN NOT MATCHED THEN INSERT VALUES (n, n)",
    "DELETE FROM mine WHERE id > 1",
    "TRUNCATE mine",
];

impl Scene {
    /// Answers whether the trigger could be made.
    fn attaches(&self, relation: &str, shape: &str, call: &str) -> bool {
        self.stranger.run(relation);
        let made = self.tries(&format!("CREATE {shape} EXECUTE FUNCTION {call}"));
        if made {
            for write in WRITES {
                self.tries(&format!("{write} -- with {shape} {call} after {relation}"));
            }
            self.db.run("SELECT * FROM croft.checks");
        }
        // A pin would hand this table's checks to the next one.
        if made && call.contains("mark_pinned") {
            self.tries("SELECT croft.unpin('mine')");
        }
        let kind = if relation.contains("VIEW") { "VIEW" } else { "TABLE" };
        self.stranger
            .run(&format!("DROP {kind} mine CASCADE; DROP TABLE IF EXISTS mine_quarantine"));
        made
    }

    fn trigger_functions(&self) -> Vec<String> {
        self.db.rows(
            "SELECT oid::regproc FROM pg_proc
             WHERE pronamespace = 'croft'::regnamespace AND prorettype = 'trigger'::regtype",
        )
    }
}

#[test]
fn a_stranger_does_no_harm_by_attaching_our_triggers_in_odd_shapes() {
    let scene = Scene::new();
    let mut made = 0;
    for function in scene.trigger_functions() {
        for relation in RELATIONS {
            for shape in SHAPES {
                made += u32::from(scene.attaches(relation, shape, &format!("{function}()")));
            }
        }
    }
    assert!(made > 100, "only {made} triggers were tried");
    scene.assert_unharmed();
}

#[test]
fn a_stranger_does_no_harm_with_a_forged_definition() {
    let scene = Scene::new();
    // They are public. One names the owner's quarantine table.
    let genuine = scene.stranger.rows("SELECT definition FROM croft.catalog");
    let garbage = ["", "{}", "[]", "null", "{\"format\": 99}"].map(String::from);
    let relation = "CREATE TABLE mine (id int PRIMARY KEY, amount int, note text);
                    SELECT croft.add_check('mine', 'amount <> 3', 'quarantine')";
    for definition in genuine.iter().chain(&garbage) {
        for arguments in [lit(definition), format!("{0}, {0}", lit(definition))] {
            for shape in &SHAPES[..3] {
                let call = format!("croft.check_definition({arguments})");
                scene.attaches(relation, shape, &call);
            }
        }
    }
    scene.assert_unharmed();
}

#[test]
fn a_writer_cannot_shed_a_pending_check_by_firing_our_triggers() {
    let scene = Scene::new();
    scene.db.run("GRANT DELETE ON t TO stranger");
    for function in scene.trigger_functions() {
        scene.stranger.run("CREATE TABLE mine (id int)");
        scene.tries(&format!(
            "CREATE TRIGGER a AFTER INSERT ON mine FOR EACH ROW EXECUTE FUNCTION {function}()"
        ));
        let fire = "DO $$ BEGIN INSERT INTO mine VALUES (1); EXCEPTION WHEN OTHERS THEN END $$";
        let sql = format!("{fire}; DELETE FROM t; {fire}; {fire}");
        scene.stranger.rejects(&sql).by("min_rows");
        scene.stranger.run("DROP TABLE mine");
    }
    scene.assert_unharmed();
}

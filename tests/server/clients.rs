//! The examples for Django, SQLAlchemy, Node, dbt, dlt, pandas and PgBouncer, run by the programs.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use croft_tests::*;

fn example(name: &str) -> PathBuf {
    project_root().join("examples").join(name)
}

/// A program that connects to `db` as `role`.
fn client(db: &Db, role: &str, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("PGHOST", db.cluster.socket_dir()).env("PGDATABASE", &db.name).env("PGUSER", role);
    command
}

/// A program of the examples' virtual environment.
fn python_client(db: &Db, role: &str, program: &str) -> Command {
    let venv = env::var_os("CROFT_CLIENTS").expect("run these tests with `make test`");
    let mut command = client(db, role, &Path::new(&venv).join("bin").join(program));
    // Keeps compiled files out of the checkout.
    command.env("PYTHONPYCACHEPREFIX", Path::new(&venv).join("pycache"));
    command
}

fn django(db: &Db, role: &str, arguments: &[&str]) -> Ran {
    run(python_client(db, role, "python")
        .current_dir(example("django"))
        .env("DJANGO_SETTINGS_MODULE", "settings")
        .arg("manage.py")
        .args(arguments))
}

#[test]
fn django_migrates_forwards_and_back_as_the_owner() {
    let db = Db::new("");
    django(&db, "owner", &["migrate"]).ok();
    assert_eq!(
        db.rows("SELECT name FROM croft.checks WHERE enforced ORDER BY name"),
        ["balanced", "email_free", "email_shape", "some_account"]
    );
    db.rejects("INSERT INTO shop_account (email) VALUES ('ada')").by("email_shape");
    django(&db, "owner", &["migrate", "shop", "0001"]).ok();
    assert_eq!(db.count("croft.checks"), 0);
}

#[test]
fn django_passes_its_own_tests() {
    let db = Db::bare();
    let ran = django(&db, "postgres", &["test", "--no-input"]);
    assert!(ran.success && ran.stderr.contains("Ran 7 tests"), "{}", ran.stderr);
}

fn in_sqlalchemy(db: &Db, program: &str, arguments: &[&str]) -> Ran {
    run(python_client(db, "owner", program).current_dir(example("sqlalchemy")).args(arguments))
}

#[test]
fn alembic_migrates_forwards_and_back_and_writes_the_same_as_a_script() {
    let checks = "SELECT name, rule, on_failure, message FROM croft.checks WHERE enforced";
    let db = Db::new("");
    in_sqlalchemy(&db, "alembic", &["upgrade", "head"]).ok();
    let added = db.rows(checks);
    assert_eq!(added.len(), 5);
    db.rejects("INSERT INTO members (email, age) VALUES ('ada', 30)").by("email_shape");

    let offline = Db::new("");
    offline.run(&in_sqlalchemy(&offline, "alembic", &["upgrade", "head", "--sql"]).ok());
    assert_eq!(offline.rows(checks), added);

    in_sqlalchemy(&db, "alembic", &["downgrade", "0001"]).ok();
    assert_eq!(db.count("croft.checks"), 0);
}

#[test]
fn sqlalchemy_passes_its_own_tests() {
    let ran = in_sqlalchemy(&Db::new(""), "pytest", &["-q", "-p", "no:cacheprovider"]);
    assert!(ran.success && ran.stdout.contains("13 passed"), "{}{}", ran.stdout, ran.stderr);
}

fn node(db: &Db, arguments: &[&str]) -> Ran {
    run(client(db, "owner", Path::new("node")).current_dir(example("node")).args(arguments))
}

#[test]
fn knex_migrates_forwards_and_back_as_the_owner() {
    let db = Db::new("");
    node(&db, &["node_modules/.bin/knex", "migrate:latest"]).ok();
    assert_eq!(
        db.rows("SELECT name FROM croft.checks WHERE enforced ORDER BY name"),
        ["adult", "email_free", "email_shape", "seats"]
    );
    db.rejects("INSERT INTO members (email, age) VALUES ('ada', 30)").by("email_shape");
    node(&db, &["node_modules/.bin/knex", "migrate:down"]).ok();
    assert_eq!((db.count("croft.checks"), db.count("members")), (0, 0));
}

#[test]
fn node_passes_its_own_tests() {
    let ran = node(&Db::new(""), &["--test", "--test-reporter=tap", "app.test.js"]);
    assert!(ran.success && ran.stdout.contains("# pass 8\n"), "{}{}", ran.stdout, ran.stderr);
}

/// Runs one file of the pipelines' tests, which count each row after each step.
fn pipeline_passes(file: &str, tests: usize) {
    let db = Db::new("");
    db.admin().run(&format!("GRANT CREATE ON DATABASE \"{}\" TO owner", db.name));
    let ran = run(python_client(&db, "owner", "pytest")
        .current_dir(example("pipelines"))
        .args(["-q", "-p", "no:cacheprovider", "--tb=short", file, "--basetemp"])
        .arg(db.cluster.scratch_path("pipeline")));
    let passed = ran.stdout.contains(&format!("\n{tests} passed"));
    assert!(ran.success && passed, "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn dbt_builds_tables_incremental_models_and_snapshots() {
    pipeline_passes("test_dbt.py", 2);
}

#[test]
fn dlt_appends_merges_and_replaces() {
    pipeline_passes("test_dlt.py", 7);
}

#[test]
fn pandas_appends_and_replaces() {
    pipeline_passes("test_pandas.py", 2);
}

/// The example's PgBouncer with one server connection in each pool, which all clients must share.
struct Pooler {
    db: Db,
    process: Child,
    socket_dir: PathBuf,
}

impl Pooler {
    fn start(settings: &str) -> Self {
        let db = Db::new(
            "CREATE TABLE prices (id int, amount numeric);
             INSERT INTO prices SELECT n, 5 FROM generate_series(1, 100) n;
             SELECT croft.add_check('prices', 'min_rows(100)');
             SELECT croft.add_check('prices', 'amount > 0', 'quarantine');",
        );
        let user = env::var("CROFT_SERVER_USER").ok();
        let socket_dir = db.cluster.scratch_path("pool");
        run(Command::new("install")
            .arg("-d")
            .args(user.iter().map(|user| format!("--owner={user}")))
            .arg(&socket_dir))
        .ok();

        let server = format!("host={} dbname={}", db.cluster.socket_dir().display(), db.name);
        let dir = socket_dir.display();
        let ini = fs::read_to_string(example("pgbouncer/pgbouncer.ini"))
            .unwrap()
            .replace("host=/var/run/postgresql dbname=app", &server)
            .replace("= /var/run/postgresql", &format!("= {dir}"))
            .replace("/etc/pgbouncer", &dir.to_string())
            .replace("scram-sha-256", "trust");
        assert!(!ini.contains("/var/run"), "it must not reach a real server");
        let ini = format!("{ini}default_pool_size = 1\n{settings}\n");
        fs::write(socket_dir.join("pgbouncer.ini"), ini).unwrap();
        fs::write(socket_dir.join("userlist.txt"), "\"owner\" \"\"\n").unwrap();

        let log = socket_dir.join("log");
        let process = Command::new("pgbouncer")
            .env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap()))
            .args(user.iter().flat_map(|user| ["-u", user]))
            .arg(socket_dir.join("pgbouncer.ini"))
            .stdin(Stdio::null())
            .stderr(fs::File::create(&log).unwrap())
            .spawn()
            .expect("`make test` installs pgbouncer");
        let mut pooler = Self { db, process, socket_dir };
        wait_until("PgBouncer listens", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(pooler.process.try_wait().unwrap().is_none(), "{log}");
            log.contains("process up")
        });
        pooler
    }

    fn psql(&self, pool: &str) -> Command {
        let mut psql = self.db.tool("psql");
        psql.args(["-XAtq", "-U", "owner", "-p", "6432", "-d", pool, "-h"]).arg(&self.socket_dir);
        psql
    }

    /// A new client, which sends each command on its own and goes on after errors.
    fn client(&self, pool: &str, commands: &[&str]) -> Ran {
        run(self.psql(pool).args(commands.iter().flat_map(|command| ["-c", command])))
    }

    #[track_caller]
    fn enforces_min_rows(&self, pool: &str) {
        let ran = self.client(pool, &["DELETE FROM prices"]);
        let expected = "ERROR:  CHECK_FAILED on prices: min_rows(100)";
        assert!(ran.stderr.starts_with(expected), "{ran:?}");
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn pgbouncer_leaks_nothing_between_transactions() {
    let pooler = Pooler::start("");
    let backend = pooler.client("app", &["SELECT pg_backend_pid()"]).ok();
    let earlier_clients: [&[&str]; 6] = [
        &["BEGIN", "DELETE FROM prices", "COMMIT"],
        &["BEGIN", "DELETE FROM prices", "ROLLBACK"],
        &["BEGIN", "INSERT INTO prices VALUES (0, -1)", "ROLLBACK"],
        &["INSERT INTO prices VALUES (0, -1), (0, 1 / (random() * 0)::int)"],
        &[
            "BEGIN",
            "SET LOCAL croft_checks.quarantine = off",
            "SET CONSTRAINTS ALL IMMEDIATE",
            "COMMIT",
        ],
        &["BEGIN", "SELECT croft.begin_load('prices')", "ROLLBACK"],
    ];
    for (done, earlier) in (0..).zip(earlier_clients) {
        pooler.client("app", earlier);
        let next = pooler.client(
            "app",
            &[
                "BEGIN",
                "DELETE FROM prices",
                "INSERT INTO prices SELECT n, n FROM generate_series(0, 100) n",
                "COMMIT",
                "SELECT pg_backend_pid()",
            ],
        );
        assert_eq!(next.stdout, backend, "after {earlier:?}");
        assert!(
            next.stderr.matches("QUARANTINED").count() == 1 && !next.stderr.contains("ERROR"),
            "after {earlier:?}: {}",
            next.stderr
        );
        assert_eq!(pooler.db.count("prices_quarantine"), done + 1);
        let locks = format!("pg_locks WHERE pid = {backend}");
        // An idle backend takes one for a moment when it catches up with others' DDL.
        wait_until("it holds no lock", || pooler.db.count(&locks) == 0);
        pooler.enforces_min_rows("app");
    }
}

#[test]
fn pgbouncer_runs_a_load_in_a_session_pool_and_ends_an_abandoned_one() {
    let pooler = Pooler::start("");
    run(pooler
        .psql("app_loads")
        .args(["-vON_ERROR_STOP=1", "-f"])
        .arg(example("pgbouncer/load.sql")))
    .ok();
    assert_eq!(pooler.db.count("prices"), 120);

    let abandoned = "SELECT pg_backend_pid() FROM croft.begin_load('prices')";
    let backend = pooler.client("app_loads", &[abandoned]).ok();
    let next = pooler.client("app_loads", &["SELECT pg_backend_pid()"]);
    assert_eq!(next.ok(), backend);
    pooler.enforces_min_rows("app_loads");
}

#[test]
fn pgbouncer_runs_a_load_in_a_transaction_pool_that_always_resets() {
    let pooler = Pooler::start("server_reset_query_always = 1");
    for chunk in ["TRUNCATE prices", "INSERT INTO prices VALUES (1, 1)"] {
        let chunk = format!("SELECT croft.begin_load('prices'); {chunk}");
        pooler.client("app", &[&chunk]).ok();
    }
    pooler.enforces_min_rows("app");
    let ran = pooler.client("app", &["SELECT croft.end_load('prices')"]);
    assert!(ran.stderr.contains("the table has 1 row"), "{ran:?}");
}

/// The manual warns of this.
#[test]
fn pgbouncer_hands_an_open_load_to_the_next_client_of_a_plain_transaction_pool() {
    let pooler = Pooler::start("");
    pooler.client("app", &["SELECT croft.begin_load('prices')"]).ok();
    pooler.client("app", &["DELETE FROM prices"]).ok();
    assert_eq!(pooler.db.count("prices"), 0);
}

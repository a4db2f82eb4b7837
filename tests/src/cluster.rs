//! Clusters and PostgreSQL's programs. `scripts/with-postgres` starts the shared cluster, and
//! afterwards reads every cluster's log and removes whatever is left.

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use postgres::error::SqlState;

use crate::{Conn, abridged, unique_name, wait_until};

/// A private cluster stops when its last clone is dropped.
#[derive(Clone)]
pub struct Cluster(Arc<Place>);

struct Place {
    bindir: PathBuf,
    /// Holds the socket, `data` and the log.
    dir: PathBuf,
}

impl Cluster {
    /// The cluster that tests share. They must not restart it or change its settings.
    pub fn shared() -> Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        let connect = || {
            let cluster = Self(Arc::new(Place { bindir: bindir(), dir: run_dir().join("main") }));
            cluster.create_roles();
            cluster
        };
        SHARED.get_or_init(connect).clone()
    }

    /// A running cluster for one test, with further lines of `postgresql.conf`.
    pub fn private(settings: &str) -> Self {
        let cluster = Self::initdb(&bindir(), &[]);
        cluster.configure(settings);
        cluster.start();
        cluster.create_roles();
        cluster
    }

    /// A private cluster in which no process may have more than `bytes` of address space.
    pub fn capped(bytes: u64) -> Self {
        let cluster = Self::initdb(&bindir(), &[]);
        cluster.configure("shared_buffers = 16MB\njit = off");
        let mut start = cluster.as_server_user(Path::new("prlimit"));
        start.arg(format!("--as={bytes}")).arg(cluster.bindir().join("pg_ctl"));
        run(start.args(["start", "-l"]).arg(cluster.log_path())).ok();
        cluster.create_roles();
        cluster
    }

    /// An empty cluster that has not been started, as `pg_upgrade` wants its target.
    pub fn initdb(bindir: &Path, arguments: &[&str]) -> Self {
        let cluster = Self::reserve(bindir);
        run(cluster
            .server_tool("initdb")
            .args(["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"])
            .args(["--locale=C.UTF-8", "--lc-messages=C"])
            .args(arguments))
        .ok();
        cluster.configure(&format!("include '{}/throwaway.conf'", run_dir().display()));
        cluster.own_socket();
        cluster
    }

    /// A running streaming standby of this cluster, which should be a private one.
    pub fn standby(&self) -> Self {
        let standby = Self::reserve(self.bindir());
        run(self
            .server_tool("pg_basebackup")
            .args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-D"])
            .arg(standby.data_dir()))
        .ok();
        standby.own_socket();
        standby.start();
        standby
    }

    /// Waits until this standby has replayed all that `primary` has written.
    pub fn catch_up_with(&self, primary: &Self) {
        let position = primary.admin().value("SELECT pg_current_wal_lsn()");
        let standby = self.admin();
        let replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
        wait_until("the standby catches up", || standby.value(&replayed) == "t");
    }

    pub fn start(&self) {
        let ran = run(self.server_tool("pg_ctl").args(["start", "-l"]).arg(self.log_path()));
        assert!(ran.success, "the server did not start:\n{}{}", ran.stderr, self.log());
    }

    /// `mode` is `fast`, or `immediate` for a crash that the next start recovers from.
    pub fn stop(&self, mode: &str) {
        run(self.server_tool("pg_ctl").args(["stop", "-m", mode])).ok();
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, settings: &str) {
        let file = fs::File::options().append(true).open(self.data_dir().join("postgresql.conf"));
        writeln!(file.expect("the cluster has settings"), "{settings}").expect("they are writable");
    }

    /// Keeps this private cluster's log out of the final search for crashes and leaks.
    pub fn expect_crashes(&self) {
        assert!(!self.0.dir.ends_with("main"), "crash a private cluster instead");
        fs::rename(self.log_path(), self.0.dir.join("crashes.log")).expect("the log exists");
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// Waits out a recovery, so that one crash does not fail every later test.
    #[track_caller]
    pub fn connect(&self, database: &str, role: &str) -> Conn {
        let mut result = None;
        wait_until("the server has recovered", || {
            let attempt = result.insert(Conn::open(self.socket_dir(), database, role));
            !attempt.as_ref().is_err_and(is_from_a_recovering_server)
        });
        result.expect("one attempt was made").expect("the server accepts the connection")
    }

    /// A superuser's connection to the `postgres` database.
    pub fn admin(&self) -> Conn {
        self.connect("postgres", "postgres")
    }

    /// A client program, aimed at this cluster as the superuser.
    pub fn tool(&self, program: &str) -> Command {
        let mut command = Command::new(self.bindir().join(program));
        command.env("PGHOST", self.socket_dir());
        command
    }

    /// A program that refuses root, such as `pg_upgrade`, run in this cluster's directory.
    pub fn server_tool(&self, program: &str) -> Command {
        self.as_server_user(&self.bindir().join(program))
    }

    fn as_server_user(&self, program: &Path) -> Command {
        let mut command = match server_user() {
            Some(user) => {
                let mut command = Command::new("runuser");
                command.args(["-u", &user, "--"]).arg(program);
                command
            }
            None => Command::new(program),
        };
        command
            .current_dir(&self.0.dir)
            .env("PGHOST", self.socket_dir())
            .env("PGDATA", self.data_dir());
        command
    }

    /// An unused path for a dump or the like, which goes when the run ends.
    pub fn scratch_path(&self, stem: &str) -> PathBuf {
        self.0.dir.join(unique_name(stem))
    }

    pub fn bindir(&self) -> &Path {
        &self.0.bindir
    }

    pub fn socket_dir(&self) -> &Path {
        &self.0.dir
    }

    pub fn data_dir(&self) -> PathBuf {
        self.0.dir.join("data")
    }

    fn log_path(&self) -> PathBuf {
        let unsearched = self.0.dir.join("crashes.log");
        if unsearched.exists() { unsearched } else { self.0.dir.join("server.log") }
    }

    fn reserve(bindir: &Path) -> Self {
        let dir = run_dir().join(unique_name("cluster"));
        let mut install = Command::new("install");
        install.args(["-d", "-m", "700"]).args(server_user().map(|user| format!("--owner={user}")));
        run(install.arg(&dir)).ok();
        Self(Arc::new(Place { bindir: bindir.to_owned(), dir }))
    }

    fn own_socket(&self) {
        self.configure(&format!("unix_socket_directories = '{}'", self.socket_dir().display()));
    }

    pub(crate) fn create_roles(&self) {
        let admin = self.admin();
        for role in ["owner", "writer", "reader", "stranger"] {
            // Another test process on the same cluster may have been first.
            if let Err(error) = admin.attempt(&format!("CREATE ROLE {role} LOGIN")) {
                error.code_in(&["42710", "23505"]);
            }
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) == 1 {
            // It may be stopped already. The log stays for the final search.
            run(self.server_tool("pg_ctl").args(["stop", "-m", "immediate"]));
            let _ = fs::remove_dir_all(self.data_dir());
        }
    }
}

/// A recovering server refuses with 57P03, or ends the process that was about to. The client then
/// finds the socket closed, reset or broken, by how far it had got. A stopped server does none of these.
fn is_from_a_recovering_server(error: &postgres::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let kind = cause.map(io::Error::kind);
    error.code() == Some(&SqlState::CANNOT_CONNECT_NOW)
        || error.is_closed()
        || matches!(kind, Some(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe))
}

/// What a program printed, and whether it succeeded.
#[derive(Debug)]
pub struct Ran {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// The output of a program that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "the program failed:\n{}\n{}", self.stderr, abridged(&self.stdout));
        self.stdout
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    let output = match command.output() {
        Ok(output) => output,
        Err(why) => panic!("could not run {command:?}: {why}"),
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        success: output.status.success(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// The programs to upgrade to: those of `UPGRADE_PG_CONFIG`, or else the tested version's own.
pub fn upgrade_bindir() -> PathBuf {
    env::var_os("CROFT_UPGRADE_BINDIR").map_or_else(bindir, PathBuf::from)
}

pub(crate) fn bindir() -> PathBuf {
    from_wrapper("CROFT_BINDIR")
}

fn run_dir() -> PathBuf {
    from_wrapper("CROFT_RUN_DIR")
}

fn server_user() -> Option<String> {
    env::var("CROFT_SERVER_USER").ok()
}

fn from_wrapper(variable: &str) -> PathBuf {
    env::var_os(variable).expect("these tests need a server: run them with `make test`").into()
}

//! Runs the server under valgrind's callgrind, and counts one backend's instructions.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use croft_tests::{Cluster, Conn, Db, lit, run};

/// No process is instrumented until it asks. The clock decides when statistics are flushed,
/// so that function is left out of the count.
const OPTIONS: &str = "--tool=callgrind --quiet --vgdb=no --instr-atstart=no \
                       --toggle-collect=pgstat_report_stat --collect-atstart=yes";

pub struct Callgrind {
    cluster: Cluster,
    /// `callgrind.c`, compiled.
    library: PathBuf,
}

impl Callgrind {
    pub fn build(cluster: &Cluster) -> Self {
        let library = cluster.scratch_path("counting").with_extension("so");
        // The cluster's own copy of PostgreSQL has no headers.
        let headers = std::env::var("CROFT_HEADERS").expect("`make bench` names the headers");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-O2", "-I", &headers, "-o"]);
        run(compiler.arg(&library).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/callgrind.c")))
            .ok();
        fs::set_permissions(&library, Permissions::from_mode(0o755)).expect("cc wrote it");
        Self { cluster: cluster.clone(), library }
    }

    /// Lets the database's sessions be counted.
    pub fn install(&self, db: &Db) {
        let (admin, library) = (db.admin(), lit(&self.library.to_string_lossy()));
        for name in ["start_counting", "write_count"] {
            admin.run(&format!("CREATE FUNCTION {name}() RETURNS void LANGUAGE c AS {library}"));
        }
    }

    /// Valgrind cannot attach to a running process, so a backend must inherit it.
    pub fn restart_server(&self) {
        let directory = self.cluster.socket_dir();
        let wrapper = self.cluster.scratch_path("postgres");
        let script = format!(
            "#!/bin/sh\nexport LD_PRELOAD='{}'\n\
             exec valgrind {OPTIONS} '--callgrind-out-file={}/callgrind.%p' '{}' \"$@\"\n",
            self.library.display(),
            directory.display(),
            self.cluster.bindir().join("postgres").display()
        );
        fs::write(&wrapper, script).expect("the scratch directory is writable");
        fs::set_permissions(&wrapper, Permissions::from_mode(0o755)).expect("it was just written");

        // Unlogged tables survive only a clean stop.
        self.cluster.stop("fast");
        let mut pg_ctl = self.cluster.server_tool("pg_ctl");
        pg_ctl.args(["start", "--timeout=300", "-p"]).arg(wrapper);
        let ran = run(pg_ctl.arg("-l").arg(directory.join("server.log")));
        assert!(ran.success, "the server did not start:\n{}{}", ran.stderr, self.cluster.log());
    }

    /// The instructions that the connection's backend executes during `work`. Once a connection.
    pub fn count(&self, conn: &Conn, work: impl FnOnce()) -> u64 {
        conn.run("SELECT start_counting()");
        work();
        conn.run("SELECT write_count()");
        let path = self.cluster.socket_dir().join(format!("callgrind.{}.1", conn.pid));
        let profile = fs::read_to_string(path).expect("callgrind wrote a profile");
        let total: Option<u64> =
            profile.lines().find_map(|line| line.strip_prefix("totals:")?.trim().parse().ok());
        total.filter(|total| *total > 0).expect("callgrind counted something")
    }
}

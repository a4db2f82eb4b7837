//! Takes one side through its set-up, its rounds and its proofs.

use std::fs;
use std::time::Instant;

use croft_tests::{Conn, Db};

use crate::lab::{Lab, patient};
use crate::side::{Expect, Side, Step, Work};

/// A side's database, after its set-up. It outlasts a restart of the server.
pub struct Stage<'a> {
    pub side: &'a Side,
    pub db: Db,
    file: String,
}

impl<'a> Stage<'a> {
    pub fn set_up(lab: &mut Lab, side: &'a Side) -> Self {
        let db = lab.database(side);
        let file = side.data.map_or("", |data| lab.file(data)).to_owned();
        let stage = Self { side, db, file };
        stage.run_all(&patient(stage.db.connect("owner")), &side.setup);
        stage
    }

    fn run_all(&self, conn: &Conn, statements: &[String]) {
        for sql in statements {
            conn.run(&self.with_file(sql));
        }
    }

    fn with_file(&self, sql: &str) -> String {
        sql.replace("{file}", &self.file)
    }
}

pub struct Runner<'a> {
    pub stage: &'a Stage<'a>,
    /// The connection that is measured.
    pub conn: Conn,
    janitor: Conn,
}

impl<'a> Runner<'a> {
    pub fn connect(stage: &'a Stage) -> Self {
        let janitor = patient(stage.db.admin());
        janitor.run("SET session_replication_role = replica");
        Self { stage, conn: patient(stage.db.connect("owner")), janitor }
    }

    /// `measure` must call [`Self::work`] once.
    pub fn round<T>(&mut self, measure: impl FnOnce(&Self) -> T) -> T {
        let stage = self.stage;
        stage.run_all(&self.janitor, &stage.side.reset);
        if let Some(prime) = &stage.side.prime {
            self.conn = patient(stage.db.connect("owner"));
            stage.run_all(&self.conn, prime);
        }
        let measured = measure(self);
        stage.side.verify.iter().for_each(|step| self.step(step));
        measured
    }

    /// Comes last, so that it leaves no plan or dead row to the rounds.
    pub fn prove(&self) {
        for proof in &self.stage.side.proofs {
            self.conn.run("BEGIN");
            let sql = format!("{}; SET CONSTRAINTS ALL IMMEDIATE", proof.sql);
            self.step(&Step::new(sql, proof.expect.clone()));
            self.conn.run("ROLLBACK");
        }
    }

    /// Returns the seconds taken.
    pub fn work(&self) -> f64 {
        match &self.stage.side.work {
            Work::Steps(steps) => {
                let start = Instant::now();
                steps.iter().for_each(|step| self.step(step));
                start.elapsed().as_secs_f64()
            }
            Work::Pgbench { script, clients, transactions_each } => {
                self.pgbench(script, *clients, *transactions_each)
            }
        }
    }

    /// The script has a variable `n` that starts at 0. The time spent connecting is left out.
    fn pgbench(&self, script: &str, clients: u64, transactions_each: u64) -> f64 {
        let path = self.stage.db.cluster.scratch_path("script");
        fs::write(&path, script).expect("the scratch directory is writable");
        let mut pgbench = self.stage.db.tool("pgbench");
        pgbench.args(["--no-vacuum", "--protocol=prepared", "--username=owner", "--define=n=0"]);
        pgbench.args([
            format!("-c{clients}"),
            format!("-j{clients}"),
            format!("-t{transactions_each}"),
        ]);
        let output = croft_tests::run(pgbench.arg("-f").arg(path)).ok();
        let rate: Option<f64> = output
            .lines()
            .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
        (clients * transactions_each) as f64 / rate.expect("pgbench reports its rate")
    }

    fn step(&self, step: &Step) {
        let sql = &self.stage.with_file(&step.sql);
        match &step.expect {
            Expect::Quiet => _ = self.conn.quiet(sql),
            Expect::Value(value) => assert_eq!(&self.conn.value(sql), value, "from {sql}"),
            Expect::Notice(start) => _ = self.conn.notice(sql).starts(start),
            Expect::Error(sqlstate) => _ = self.conn.fails(sql).code(sqlstate),
            Expect::Rejected(part) => _ = self.conn.rejects(sql).says(part),
        }
    }
}

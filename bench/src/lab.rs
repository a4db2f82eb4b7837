//! The server, and the fixtures that lines share. Each is made when it is first needed.

use std::collections::HashMap;

use croft_tests::{Cluster, Conn, Db, lit};

use crate::orders::{self, Data};
use crate::side::Side;

/// Nothing may run in the background, and an index must not fall out of the buffers by chance.
/// `work_mem`, JIT and parallel query keep their defaults.
pub const SETTINGS: &str = "
    autovacuum = off
    checkpoint_timeout = 1d
    max_wal_size = 8GB
    shared_buffers = 1GB
    maintenance_work_mem = 256MB
    wal_level = replica";

pub struct Lab {
    cluster: Cluster,
    files: HashMap<Data, String>,
    templates: HashMap<u64, String>,
}

impl Lab {
    pub fn start() -> Self {
        let cluster = Cluster::private(SETTINGS);
        // COPY reads a file, so that no client competes for a core.
        cluster.admin().run("GRANT pg_read_server_files TO owner");
        Self { cluster, files: HashMap::new(), templates: HashMap::new() }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn version(&self) -> String {
        self.cluster.admin().value("SHOW server_version")
    }

    /// A database of the side's own, before its set-up.
    pub fn database(&mut self, side: &Side) -> Db {
        let template = side.stock.map(|rows| format!("TEMPLATE {}", self.template(rows)));
        let db = self.cluster.bare_db(&template.unwrap_or_default());
        if side.extension {
            db.admin().run("CREATE EXTENSION croft_checks");
        }
        db
    }

    /// The path of a file for COPY, as a SQL literal.
    pub fn file(&mut self, data: Data) -> &str {
        self.files.entry(data).or_insert_with(|| {
            let path = lit(&self.cluster.scratch_path("orders").to_string_lossy());
            patient(self.cluster.admin()).run(&format!("COPY ({}) TO {path}", data.query()));
            path
        })
    }

    fn template(&mut self, rows: u64) -> &str {
        self.templates.entry(rows).or_insert_with(|| {
            let name = format!("stock_{rows}");
            self.cluster.admin().run(&format!("CREATE DATABASE {name} OWNER owner"));
            let owner = patient(self.cluster.connect(&name, "owner"));
            owner.run(&format!("CREATE UNLOGGED TABLE orders ({})", orders::columns()));
            owner.run(&format!("INSERT INTO orders {}", Data::clean(rows).query()));
            owner.run("ALTER TABLE orders ADD PRIMARY KEY (id)");
            owner.run("VACUUM (FREEZE, ANALYZE) orders");
            name
        })
    }
}

/// Lifts the harness's time limit, whose timer would also be set for every statement measured.
pub fn patient(conn: Conn) -> Conn {
    conn.run("SET statement_timeout = 0");
    conn
}

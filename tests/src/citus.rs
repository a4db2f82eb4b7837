//! A Citus cluster on sockets: a coordinator and its workers, in their `postgres` databases.

use crate::{Cluster, Conn, lit, test_name, unique_name};

pub struct Citus {
    pub coordinator: Cluster,
    pub workers: Vec<Cluster>,
}

impl Citus {
    /// With two workers. `settings` are further lines of `postgresql.conf`.
    pub fn start(settings: &str) -> Self {
        let mut citus = Self::alone(settings);
        citus.add_worker(settings);
        citus.add_worker(settings);
        citus
    }

    /// A coordinator that holds the shards itself.
    pub fn alone(settings: &str) -> Self {
        let coordinator = node(settings);
        let admin = coordinator.admin();
        admin.run(&format!("SELECT citus_set_coordinator_host({}, 5432)", host(&coordinator)));
        admin.run("CREATE EXTENSION croft_checks");
        Self { coordinator, workers: Vec::new() }
    }

    pub fn add_worker(&mut self, settings: &str) {
        let worker = node(settings);
        self.coordinator.admin().run(&format!("SELECT citus_add_node({}, 5432)", host(&worker)));
        self.workers.push(worker);
    }

    /// A new schema of `owner`'s, in which `setup` has run.
    #[track_caller]
    pub fn schema(&self, setup: &str) -> Schema {
        let name = unique_name(&test_name()[..test_name().len().min(30)]);
        let owner = self.coordinator.connect("postgres", "owner");
        owner.run(&format!("CREATE SCHEMA {name}; GRANT USAGE ON SCHEMA {name} TO PUBLIC"));
        owner.run(&format!("SET search_path = {name}"));
        for statement in setup.split(";\n") {
            owner.run(statement);
        }
        Schema { name, owner }
    }
}

/// It stands for its owner's connection to the coordinator.
pub struct Schema {
    pub name: String,
    owner: Conn,
}

impl Schema {
    /// A connection to any node, with this schema as its path.
    pub fn connect(&self, node: &Cluster, role: &str) -> Conn {
        let conn = node.connect("postgres", role);
        conn.run(&format!("SET search_path = {}", self.name));
        conn
    }
}

impl std::ops::Deref for Schema {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.owner
    }
}

/// A node's name in Citus's metadata, as a SQL literal.
pub fn host(node: &Cluster) -> String {
    lit(&node.socket_dir().to_string_lossy())
}

fn node(settings: &str) -> Cluster {
    let node = Cluster::initdb(&crate::cluster::bindir(), &[]);
    node.configure(&format!(
        "shared_preload_libraries = citus
         citus.local_hostname = {}
         citus.node_conninfo = 'sslmode=disable'
         citus.shard_count = 4
         citus.recover_2pc_interval = -1
         {settings}",
        host(&node)
    ));
    node.start();
    node.create_roles();
    node.admin().run("GRANT CREATE ON DATABASE postgres TO owner; CREATE EXTENSION citus");
    // Where the server restricts them, splits need Citus's own.
    if node.admin().count("pg_settings WHERE name = 'output_plugin_libraries'") == 1 {
        node.configure("output_plugin_libraries = 'pgoutput, citus'");
        node.admin().run("SELECT pg_reload_conf()");
    }
    node
}

//! Databases on the PostgreSQL and MariaDB servers that `scripts/test` runs for all tests, servers
//! of one test's own, and the clients of both.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use super::repository;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Postgres,
    Mariadb,
}

impl Kind {
    pub const BOTH: [Kind; 2] = [Kind::Postgres, Kind::Mariadb];

    /// As `scripts/database` names it.
    fn name(self) -> &'static str {
        match self {
            Kind::Postgres => "postgres",
            Kind::Mariadb => "mariadb",
        }
    }
}

/// An empty database of one test's own. Its superuser is `test`, with the password `test`.
pub struct Database {
    pub kind: Kind,
    pub name: String,
    /// The server's files.
    folder: PathBuf,
    is_private: bool,
}

impl Database {
    pub fn postgres() -> Database {
        Database::fresh(Kind::Postgres)
    }

    pub fn mariadb() -> Database {
        Database::fresh(Kind::Mariadb)
    }

    /// A new database on the shared server. It is dropped with this value.
    pub fn fresh(kind: Kind) -> Database {
        let database = Database {
            kind,
            name: format!("test_{}", fastrand::u64(..)),
            folder: servers().join(kind.name()),
            is_private: false,
        };
        let create = match kind {
            Kind::Postgres => format!("CREATE DATABASE {}", database.name),
            Kind::Mariadb => format!("CREATE DATABASE {} CHARACTER SET utf8mb4", database.name),
        };
        succeeded(database.run_client("test", &[], &create));
        database
    }

    /// A database on a new server, which the test may kill. It is killed with this value.
    pub fn private(kind: Kind) -> Database {
        Database::private_with(kind, |_| {})
    }

    /// The same, after `prepare` has put files such as `extra.conf` in the server's folder.
    pub fn private_with(kind: Kind, prepare: impl FnOnce(&Path)) -> Database {
        let folder = servers().join(format!("{}-{}", kind.name(), fastrand::u32(..)));
        std::fs::create_dir(&folder).unwrap();
        prepare(&folder);
        let database = Database {
            kind,
            name: "test".into(),
            folder,
            is_private: true,
        };
        database.start();
        database
    }

    /// Starts a private server again, with its port and its data.
    pub fn start(&self) {
        self.control("start");
    }

    pub fn kill(&self) {
        self.control("kill");
    }

    fn control(&self, verb: &str) {
        assert!(self.is_private, "other tests are using this server");
        succeeded(self.script(verb).output().unwrap());
    }

    pub fn port(&self) -> u16 {
        let port = std::fs::read_to_string(self.folder.join("port")).unwrap();
        port.trim().parse().unwrap()
    }

    pub fn url(&self) -> String {
        self.url_via(self.port())
    }

    /// The URL with another port, such as a proxy's.
    pub fn url_via(&self, port: u16) -> String {
        let scheme = match self.kind {
            Kind::Postgres => "postgres",
            Kind::Mariadb => "mysql",
        };
        format!("{scheme}://test:test@127.0.0.1:{port}/{}", self.name)
    }

    /// Runs the statements, and returns their rows: one to a line, with tabs between the cells.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let options: &[&str] = match self.kind {
            Kind::Postgres => &["--quiet", "--tuples-only", "--no-align", "-F", "\t"],
            Kind::Mariadb => &["--batch", "--raw", "--skip-column-names"],
        };
        let printed = String::from_utf8(self.client(options, sql)).unwrap();
        printed.trim_end_matches('\n').to_owned()
    }

    /// Runs the statements through `psql` or `mariadb`, and returns what that printed.
    #[track_caller]
    pub fn client(&self, options: &[&str], sql: &str) -> Vec<u8> {
        succeeded(self.run_client(&self.name, options, sql))
    }

    /// A path that the server may write to.
    pub fn new_file(&self) -> PathBuf {
        self.folder
            .join("files")
            .join(fastrand::u64(..).to_string())
    }

    fn run_client(&self, database: &str, options: &[&str], sql: &str) -> Output {
        let mut statements = tempfile::tempfile().unwrap();
        statements.write_all(sql.as_bytes()).unwrap();
        statements.rewind().unwrap();
        let choose = match self.kind {
            Kind::Postgres => "--dbname",
            Kind::Mariadb => "--database",
        };
        let mut command = self.script("client");
        command.args([choose, database]).args(options);
        command.stdin(statements).output().unwrap()
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(repository("scripts/database"));
        command.args([verb, self.kind.name()]).arg(&self.folder);
        command
    }
}

impl Drop for Database {
    /// A failure is ignored, as `scripts/test` removes every server in the end.
    fn drop(&mut self) {
        if self.is_private {
            let _ = self.script("kill").output();
            let _ = std::fs::remove_dir_all(&self.folder);
            return;
        }
        let drop = match self.kind {
            Kind::Postgres => format!("DROP DATABASE {} WITH (FORCE)", self.name),
            Kind::Mariadb => format!("SET lock_wait_timeout = 2; DROP DATABASE {}", self.name),
        };
        self.run_client("test", &[], &drop);
    }
}

/// The folder that holds each server's own.
fn servers() -> PathBuf {
    let folder = std::env::var("AVROPUB_TEST_DATABASES");
    folder.expect("run this test through scripts/test").into()
}

#[track_caller]
fn succeeded(output: Output) -> Vec<u8> {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

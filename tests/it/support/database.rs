//! The PostgreSQL and MariaDB servers that `scripts/test` runs for all tests, and their own clients.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use super::repository;

pub struct Database {
    /// As `scripts/database` names it.
    kind: &'static str,
    folder: PathBuf,
}

impl Database {
    pub fn postgres() -> Database {
        Database::shared("postgres")
    }

    pub fn mariadb() -> Database {
        Database::shared("mariadb")
    }

    fn shared(kind: &'static str) -> Database {
        let databases =
            std::env::var("AVROPUB_TEST_DATABASES").expect("run this test through scripts/test");
        Database {
            kind,
            folder: PathBuf::from(databases).join(kind),
        }
    }

    /// Runs the statements through `psql` or `mariadb`, and returns what that printed.
    #[track_caller]
    pub fn client(&self, options: &[&str], sql: &str) -> Vec<u8> {
        let mut statements = tempfile::tempfile().unwrap();
        statements.write_all(sql.as_bytes()).unwrap();
        statements.rewind().unwrap();
        let mut command = Command::new(repository("scripts/database"));
        command
            .args(["client", self.kind])
            .arg(&self.folder)
            .args(options)
            .stdin(statements);
        let output = command.output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        output.stdout
    }

    /// A path that the server may write to.
    pub fn new_file(&self) -> PathBuf {
        self.folder
            .join("files")
            .join(fastrand::u64(..).to_string())
    }
}

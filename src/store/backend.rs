//! The two places where a store can be: a state directory, or a PostgreSQL database.

use std::sync::Arc;

use super::Write;
use super::directory::Directory;
#[cfg(feature = "postgres")]
use super::postgres::Postgres;
use super::sql::{Sql, SqlResult};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::support::sqlite::blocking;

pub(super) enum Backend {
    Directory(Arc<Directory>),
    #[cfg(feature = "postgres")]
    Postgres(Postgres),
}

/// A connection with one kind of work, so that slow work does not hold up urgent work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    /// Writes, and the reads that must come after them.
    Main,
    /// Quick reads of one statement each. They never wait for a write.
    Watch,
    /// Reads that may take long.
    Scan,
    /// Writes to the history.
    History,
}

impl Line {
    #[cfg(feature = "postgres")]
    pub const COUNT: usize = 4;
}

impl Backend {
    pub async fn open(config: &Config) -> Result<Backend> {
        match &config.state_url {
            None => {
                let path = config.state_dir.clone();
                let directory = blocking(move || Directory::open(&path)).await?;
                Ok(Backend::Directory(Arc::new(directory)))
            }
            #[cfg(feature = "postgres")]
            Some(url) => Ok(Backend::Postgres(Postgres::open(url).await?)),
            #[cfg(not(feature = "postgres"))]
            Some(url) => Err(url.dialect().not_built()),
        }
    }

    pub fn directory(&self) -> Option<&Arc<Directory>> {
        match self {
            Backend::Directory(directory) => Some(directory),
            #[cfg(feature = "postgres")]
            Backend::Postgres(_) => None,
        }
    }

    /// Why the database server cannot be used now, if there is one and it cannot.
    pub fn outage(&self) -> Option<Error> {
        match self {
            Backend::Directory(_) => None,
            #[cfg(feature = "postgres")]
            Backend::Postgres(postgres) => postgres.outage(),
        }
    }

    /// It blocks.
    pub fn read<T>(&self, line: Line, work: impl FnOnce(Sql<'_>) -> SqlResult<T>) -> Result<T> {
        match self {
            Backend::Directory(directory) => directory.read(line, work),
            #[cfg(feature = "postgres")]
            Backend::Postgres(postgres) => postgres.read(line, work),
        }
    }

    /// Runs `work` in one transaction, which is durable when this returns. It blocks.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub fn write<T>(
        &self,
        line: Line,
        write: Write,
        work: impl Fn(Sql<'_>) -> SqlResult<T>,
    ) -> Result<T> {
        match self {
            // A file has one writer at a time, so a second connection would gain nothing.
            Backend::Directory(directory) => directory.write(write, work),
            #[cfg(feature = "postgres")]
            Backend::Postgres(postgres) => postgres.write(line, work),
        }
    }
}

//! The ways in which a database fails, told apart by what the caller can do about each.

use std::fmt;

use super::url::DatabaseUrl;
use crate::error::{Error, ErrorKind, root_cause};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DatabaseFaultKind {
    /// There is no connection, or it has ended. A new one may work.
    Unreachable,
    /// The login, the database's name or TLS was refused. This does not pass by itself.
    LoginRefused,
    /// A table or its schema does not exist.
    MissingTable,
    /// The user lacks a grant that the statement needs.
    NoPrivilege,
    Other,
}

/// A failure of a connection or a statement. `?` makes one from either driver's error.
#[derive(Clone, Debug)]
pub(crate) struct DatabaseFault {
    pub kind: DatabaseFaultKind,
    error: Error,
}

impl DatabaseFaultKind {
    pub fn because(self, message: impl Into<String>) -> DatabaseFault {
        DatabaseFault {
            kind: self,
            error: ErrorKind::Database.error(message),
        }
    }

    /// A statement has failed. `why` is the server's message, or what became of the connection.
    pub(super) fn in_statement(self, why: &str) -> DatabaseFault {
        match self {
            DatabaseFaultKind::Unreachable => {
                self.because(format!("lost the connection to the database: {why}"))
            }
            _ => self.because(format!("the database says: {why}")),
        }
    }

    /// A connection could not be opened. Whatever is not an outage is a refusal then.
    pub(super) fn in_login(self, url: &DatabaseUrl, why: &str) -> DatabaseFault {
        match self {
            DatabaseFaultKind::Unreachable => {
                self.because(format!("cannot connect to {url}: {why}"))
            }
            _ => DatabaseFaultKind::LoginRefused.because(format!("cannot log in to {url}: {why}")),
        }
    }
}

impl DatabaseFault {
    /// The server's TLS does not agree with ours.
    pub(super) fn tls(url: &DatabaseUrl, cause: &dyn std::error::Error) -> DatabaseFault {
        DatabaseFaultKind::LoginRefused.because(format!(
            "TLS with {url} failed: {}; use the host name in the server's certificate, name its \
             CA with sslrootcert=FILE, or turn TLS off with sslmode=disable",
            root_cause(cause)
        ))
    }

    /// A certificate or key that the URL names cannot be used.
    pub(super) fn unusable_file(error: Error) -> DatabaseFault {
        DatabaseFault {
            kind: DatabaseFaultKind::LoginRefused,
            error,
        }
    }

    pub(super) fn caused_by(
        self,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> DatabaseFault {
        DatabaseFault {
            kind: self.kind,
            error: self.error.caused_by(cause),
        }
    }
}

impl fmt::Display for DatabaseFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for DatabaseFault {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

impl From<DatabaseFault> for Error {
    fn from(fault: DatabaseFault) -> Error {
        fault.error
    }
}

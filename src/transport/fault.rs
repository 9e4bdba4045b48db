//! Why a connection to a broker, or a call on one, failed.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Source};

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    /// What happened, in words for the user.
    pub reason: String,
    pub source: Option<Source>,
}

impl Fault {
    /// Records the underlying error. It must not hold a secret, as `Debug` prints it.
    pub fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Fault {
        Fault {
            source: Some(Arc::new(source)),
            ..self
        }
    }
}

/// The kinds are ordered from the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FaultKind {
    /// An outage, which may end by itself.
    Unavailable,
    /// The broker closed the channel because of one message, and does not say which.
    BadMessage,
    /// The exchange or queue that was named is missing or forbidden.
    BadName,
    /// The login, the vhost or TLS was refused.
    Denied,
}

impl FaultKind {
    pub fn because(self, reason: impl ToString) -> Fault {
        Fault {
            kind: self,
            reason: reason.to_string(),
            source: None,
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        let kind = match fault.kind {
            FaultKind::Denied => ErrorKind::Login,
            _ => ErrorKind::Broker,
        };
        kind.error(fault.reason).with_source(fault.source)
    }
}

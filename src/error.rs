//! The error that stops a call or a run. A bad record is an [`Outcome`](crate::Outcome), not an error.

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The config or a template is wrong, or the registry refuses the config's credentials.
    Config,
    /// A schema does not exist or is not valid Avro.
    Schema,
    /// The registry cannot be reached now.
    Registry,
    /// An input cannot be read any further.
    Input,
    /// The broker cannot be reached, or refused the login, an exchange or a queue.
    Broker,
    /// The state directory cannot be read or written.
    Store,
    /// A body is not a message of the schema that it names.
    Decode,
    /// A handler or a callback of the application failed.
    Handler,
    /// A worker's output has no subject, version or builder.
    MissingConfig,
    /// The publisher was closed.
    Closed,
}

/// Why a call or a run could not start or go on. Its text never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts the place where it happened in front of the message.
    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        self.kind.error(format!("{place}: {}", self.message))
    }
}

impl ErrorKind {
    pub(crate) fn error(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

/// Builds an [`Error`]: `error!(Config, "no such key {key}")`.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::ErrorKind::$kind.error(format!($($message)+))
    };
}
pub(crate) use error;

/// The innermost cause, which for network errors is the one that says what happened.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

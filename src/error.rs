//! The error that stops a call or a run. A bad record is an [`Outcome`](crate::Outcome), not an
//! error.

use std::fmt;
use std::sync::Arc;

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
    /// The broker cannot be reached, or refused an exchange or a queue.
    Broker,
    /// The broker refused the login, the vhost or the TLS handshake. Unlike an outage, this does
    /// not pass by itself.
    Login,
    /// The state directory cannot be read or written.
    Store,
    /// The application's database cannot be reached, or refused a login or a statement.
    Database,
    /// A body is not a message of the schema that it names.
    Decode,
    /// A handler or a callback of the application failed.
    Handler,
    /// A worker's output has no subject, version or builder.
    MissingConfig,
    /// The publisher was closed, or a handler halted its worker.
    Closed,
}

/// Why a call or a run could not start or go on. Its text never holds a secret.
///
/// The text is complete by itself. [`source`](std::error::Error::source) gives the underlying
/// error, such as an [`std::io::Error`], for code that needs its type.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Source>,
    /// The line of an input that the message starts by naming.
    line: Option<u64>,
}

/// An underlying error. It is shared, because one failure can be the answer to many callers.
pub(crate) type Source = Arc<dyn std::error::Error + Send + Sync>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let source: &(dyn std::error::Error + 'static) = self.source.as_deref()?;
        Some(source)
    }
}

/// Errors are equal if their kinds and texts are.
impl PartialEq for Error {
    fn eq(&self, other: &Error) -> bool {
        self.kind == other.kind && self.message == other.message
    }
}

impl Eq for Error {}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts the place where it happened in front of the message.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Error {
            message: format!("{place}: {}", self.message),
            line: None,
            ..self
        }
    }

    /// Names the line of an input on which it happened.
    pub(crate) fn at_line(self, line: u64) -> Self {
        Error {
            line: Some(line),
            ..self.at(format_args!("line {line}"))
        }
    }

    /// Names the input in which it happened, as `name line 3: ...` or `name: ...`.
    pub(crate) fn in_input(self, name: &str) -> Self {
        match self.line {
            Some(_) => Error {
                message: format!("{name} {}", self.message),
                line: None,
                ..self
            },
            None => self.at(name),
        }
    }

    /// Records the underlying error. It must not hold a secret, as `Debug` prints it.
    pub(crate) fn caused_by(
        self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        self.with_source(Some(Arc::from(source.into())))
    }

    pub(crate) fn with_source(self, source: Option<Source>) -> Self {
        Error { source, ..self }
    }
}

impl ErrorKind {
    pub(crate) fn error(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: message.into(),
            source: None,
            line: None,
        }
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

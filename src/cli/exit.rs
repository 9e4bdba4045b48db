//! Exit codes, and the failures that end a command.

use std::io;
use std::process::ExitCode;

use avropub::model::Counts;
use avropub::{ErrorKind, Skip};

use super::logging;

pub const HELP: &str = "Exit codes:
   0  every record was confirmed, or skipped on purpose
   1  some records became dead letters, or a test failed
   2  the command could not start or continue
   3  the key has no subject, version or builder, so nothing was sent
  75  some messages are held in the outbox";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Fine = 0,
    Dead = 1,
    Stopped = 2,
    MissingConfig = 3,
    Held = 75,
    /// What a shell reports for a command that Ctrl-C has ended.
    SecondSignal = 130,
    /// What a shell reports for a command whose reader has gone.
    ClosedPipe = 141,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> ExitCode {
        ExitCode::from(exit as u8)
    }
}

impl Exit {
    /// For a run that came to the end of its input.
    pub fn of(counts: Counts, skip: Option<&Skip>) -> Exit {
        if let Some(Skip::MissingConfig(_)) = skip {
            Exit::MissingConfig
        } else if counts.dead > 0 {
            Exit::Dead
        } else if counts.held > 0 {
            Exit::Held
        } else {
            Exit::Fine
        }
    }
}

/// How a command ended.
pub type Ended = Result<Exit, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Library(#[from] avropub::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Other(String),
}

impl Failure {
    /// Says what went wrong, and gives the exit code for it.
    pub fn report(self) -> Exit {
        let exit = self.exit();
        if exit != Exit::ClosedPipe {
            logging::error(self);
        }
        exit
    }

    fn exit(&self) -> Exit {
        match self {
            Failure::Library(cause) if is_of_closed_pipe(cause) => Exit::ClosedPipe,
            Failure::Library(cause) => match cause.kind() {
                ErrorKind::MissingConfig => Exit::MissingConfig,
                ErrorKind::Handler | ErrorKind::Decode => Exit::Dead,
                _ => Exit::Stopped,
            },
            Failure::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Exit::ClosedPipe,
            Failure::Output(_) | Failure::Other(_) => Exit::Stopped,
        }
    }
}

/// Whether the library failed to write an export because its reader has gone.
fn is_of_closed_pipe(cause: &avropub::Error) -> bool {
    let source = std::error::Error::source(cause).and_then(|source| source.downcast_ref());
    cause.kind() == ErrorKind::Input
        && source.is_some_and(|source: &io::Error| source.kind() == io::ErrorKind::BrokenPipe)
}

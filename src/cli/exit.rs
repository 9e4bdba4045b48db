//! Exit codes, and the failures that end a command.

use std::io;
use std::process::ExitCode;

use avropub::model::Counts;
use avropub::{ErrorKind, Skip};

use super::terminal;

pub const HELP: &str = "Exit codes:
   0  every record was confirmed, or skipped on purpose
   1  some are dead, or a test failed
   2  the run could not start or go on
   3  config is missing, so nothing was sent
  75  some are held in the outbox";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Fine = 0,
    Dead = 1,
    Stopped = 2,
    MissingConfig = 3,
    Held = 75,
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
        match (skip, counts) {
            (Some(Skip::MissingConfig(_)), _) => Exit::MissingConfig,
            (_, Counts { dead: 1.., .. }) => Exit::Dead,
            (_, Counts { held: 1.., .. }) => Exit::Held,
            _ => Exit::Fine,
        }
    }
}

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
        if matches!(&self, Failure::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe) {
            return Exit::ClosedPipe;
        }
        terminal::error(&self);
        match self {
            Failure::Library(cause) if cause.kind() == ErrorKind::MissingConfig => {
                Exit::MissingConfig
            }
            Failure::Library(cause)
                if matches!(cause.kind(), ErrorKind::Handler | ErrorKind::Decode) =>
            {
                Exit::Dead
            }
            _ => Exit::Stopped,
        }
    }
}

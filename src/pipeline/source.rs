//! An input that waits for its turn, with what an earlier run of it left behind.

use crate::error::Result;
use crate::input::Input;
use crate::input::snapshot::Snapshot;

/// An input, and how to start on it.
pub(crate) struct Source {
    pub input: Input,
    /// How many of its first records an earlier run has settled.
    pub skip: u64,
    /// The `@now` of all its records, if a later run may have to encode them again.
    pub now: Option<i64>,
    /// The content that a checkpoint was made for.
    pub snapshot: Option<Snapshot>,
}

impl From<Input> for Source {
    fn from(input: Input) -> Source {
        Source {
            input,
            skip: 0,
            now: None,
            snapshot: None,
        }
    }
}

impl Source {
    /// Makes reading a file fail at the first block that differs from its snapshot, if it has one.
    pub(super) fn verified(mut self) -> Result<Source> {
        if let Some(snapshot) = self.snapshot.take() {
            self.input = self.input.read_through(snapshot.reader()?);
        }
        Ok(self)
    }
}

//! The sender's answer to a batch of records.

use crate::error::{Error, Result, error};
use crate::model::outcome::{Outcome, Report};

/// The error of a call to a publisher that has been closed.
pub(crate) fn closed() -> Error {
    error!(Closed, "the publisher is closed")
}

/// The answer to a batch.
#[derive(Debug, Default)]
pub(crate) struct Settled {
    /// `None` for a record that could be neither sent nor stored. `stop` then says why.
    pub outcomes: Vec<Option<Outcome>>,
    /// Why a run should not go on.
    pub stop: Option<Error>,
}

impl Settled {
    /// The answer when none of the records has an outcome.
    pub fn refused(records: usize, error: Error) -> Settled {
        Settled {
            outcomes: vec![None; records],
            stop: Some(error),
        }
    }

    pub fn lacks_outcomes(&self) -> bool {
        self.outcomes.iter().any(Option::is_none)
    }

    /// Adds the answer to the next batch. A record with no outcome outranks any other reason to
    /// stop.
    pub fn extend(&mut self, next: Settled) {
        if self.stop.is_none() || (next.lacks_outcomes() && !self.lacks_outcomes()) {
            self.stop = next.stop;
        }
        self.outcomes.extend(next.outcomes);
    }

    /// Each record's outcome, or why it has none.
    pub fn each(self) -> impl Iterator<Item = Result<Outcome>> {
        let stop = self.stop;
        self.outcomes
            .into_iter()
            .map(move |outcome| outcome.ok_or_else(|| stop.clone().unwrap_or_else(closed)))
    }

    /// The outcomes of each record's parts, given how many parts each has. It ends with the last
    /// record that was taken up.
    pub fn by_record(
        &self,
        parts: impl IntoIterator<Item = usize>,
    ) -> impl Iterator<Item = &[Option<Outcome>]> {
        let mut rest = &self.outcomes[..];
        parts
            .into_iter()
            .map_while(move |count| rest.split_off(..count))
    }

    /// The outcomes, if every record has one.
    pub fn whole(self) -> Result<Report> {
        let mut outcomes = Vec::with_capacity(self.outcomes.len());
        for outcome in self.each() {
            match outcome {
                Ok(outcome) => outcomes.push(outcome),
                Err(error) if outcomes.is_empty() => return Err(error),
                Err(error) => {
                    let sure = outcomes.len();
                    return Err(error.at(format_args!(
                        "only the first {sure} records are sure to have an outcome"
                    )));
                }
            }
        }
        Ok(Report { outcomes })
    }
}

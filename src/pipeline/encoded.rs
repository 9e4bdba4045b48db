//! What encoding makes of one record.

use crate::model::dead_letter::{DeadLetter, Payload};
use crate::model::message::Message;
use crate::model::outcome::Skip;

/// What a record gives. Under `each` or `route` it gives one for each of its parts.
#[derive(Clone, Debug)]
pub enum Encoded {
    /// A message, ready to be sent.
    Message(Message),
    /// No message, because the record is wrong.
    Invalid(Box<DeadLetter>),
    /// No message, on purpose or for lack of config.
    Skipped(Skip),
}

impl Encoded {
    /// About how many bytes of memory it takes.
    pub(crate) fn size(&self) -> usize {
        match self {
            Encoded::Message(message) => message.body.len(),
            Encoded::Invalid(letter) => letter.size(),
            Encoded::Skipped(_) => 0,
        }
    }

    /// The same, with the headers or column names that each item of a record may repeat.
    pub(crate) fn weight(&self) -> usize {
        let mut weight = self.size();
        match self {
            Encoded::Message(message) => {
                let texts = message
                    .headers()
                    .values()
                    .filter_map(|value| value.as_str());
                weight += texts.map(str::len).sum::<usize>();
            }
            Encoded::Invalid(letter) => {
                if let Payload::Record(_, first_run) = &letter.payload {
                    let names = first_run.layout.columns().unwrap_or_default();
                    weight += names.iter().map(String::len).sum::<usize>();
                }
            }
            Encoded::Skipped(_) => {}
        }
        weight
    }
}

//! What encoding makes of one record.

use crate::model::dead_letter::DeadLetter;
use crate::model::message::Message;
use crate::model::outcome::Skip;

/// What a record gives.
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
}

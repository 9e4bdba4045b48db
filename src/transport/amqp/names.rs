//! AMQP's short strings: names, ids and routing keys, of at most 255 bytes.

use lapin::types::ShortString;

use super::mend::BINARY_MARK;
use crate::model::properties::Received;
use crate::support::names::excerpt;
use crate::transport::{Fault, FaultKind};

/// The error is why AMQP cannot carry the text.
pub(super) fn short(text: &str) -> Result<ShortString, String> {
    ShortString::try_new(text)
        .map_err(|_| format!("{:?} is longer than AMQP's 255 bytes", excerpt(text)))
}

/// The name of an exchange or a queue, or a binding's pattern.
pub(super) fn name(text: &str) -> Result<ShortString, Fault> {
    short(text).map_err(|reason| FaultKind::BadName.because(reason))
}

/// The text, or the hex of bytes that were not UTF-8.
pub(super) fn readable(text: &ShortString) -> &str {
    text.as_str()
        .strip_prefix(BINARY_MARK)
        .unwrap_or(text.as_str())
}

/// Gives what [`readable`] gives, and notes it in `received` if it is hex.
pub(super) fn remember_if_binary(text: &ShortString, received: &mut Received) -> String {
    if text.as_str().starts_with(BINARY_MARK) {
        received.binary_names.insert(readable(text).to_owned());
    }
    readable(text).to_owned()
}

/// Undoes [`remember_if_binary`].
pub(super) fn short_as_received(text: &str, received: &Received) -> Result<ShortString, String> {
    if received.binary_names.contains(text) {
        short(&format!("{BINARY_MARK}{text}"))
    } else {
        short(text)
    }
}

//! The options of one call.

use std::sync::Arc;

use crate::error::{Result, error};
use crate::model::call_properties::{CallProperties, RESERVED_HEADERS};
use crate::model::dead_letter::Payload;
use crate::model::message::{Header, Headers};
use crate::pipeline::Encoded;
use crate::support::message_id::MessageId;
use crate::support::names::excerpt;

/// AMQP's limit on a header's name and on a correlation id, in bytes.
pub(crate) const SHORT_STRING: usize = 255;

/// What [`publish_with`](super::Publisher::publish_with) adds to one message. The options stay
/// with the message if it is held, and with the record if it becomes a dead letter.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(super) message_id: Option<MessageId>,
    pub(super) properties: CallProperties,
}

impl Options {
    /// No options.
    pub fn new() -> Options {
        Options::default()
    }

    /// Adds a header, or replaces the config's header of that name. The names `subject`, `version`,
    /// `encoder_type`, `CC` and `BCC` are reserved.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Header>) -> Options {
        self.properties.headers.insert(name.into(), value.into());
        self
    }

    /// Sets the message's id, which templates also see as `@message_id`. Give the same id when you
    /// repeat a call, so that consumers can drop the duplicate. It takes the place of the subject's
    /// `message_id`. The parts of a record with several get ids that are drawn from it.
    pub fn message_id(mut self, id: MessageId) -> Options {
        self.message_id = Some(id);
        self
    }

    /// Sets the correlation id, in place of the config's.
    pub fn correlation_id(mut self, id: impl Into<String>) -> Options {
        self.properties.correlation_id = Some(id.into());
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        check_headers(&self.properties.headers)?;
        let correlation_id = self
            .properties
            .correlation_id
            .as_deref()
            .unwrap_or_default();
        if correlation_id.len() > SHORT_STRING {
            return Err(error!(Input, "a correlation id may have at most 255 bytes"));
        }
        Ok(())
    }
}

/// Refuses the headers that a call or a row may not add to its message.
pub(crate) fn check_headers(headers: &Headers) -> Result<()> {
    for (name, value) in headers {
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(error!(
                Input,
                "the header {name} is reserved, and a call cannot set it"
            ));
        }
        if name.is_empty() || name.len() > SHORT_STRING {
            let name = excerpt(name);
            return Err(error!(
                Input,
                "a header's name must have 1 to 255 bytes, got {name:?}"
            ));
        }
        check_header_value(name, value)?;
    }
    Ok(())
}

/// Puts a call's properties on its message, or keeps them with its dead record for a retry.
pub(crate) fn add_call_properties(encoded: &mut Encoded, properties: &CallProperties) {
    match encoded {
        Encoded::Message(message) => properties.apply_to(message),
        Encoded::Invalid(letter) => {
            if let Payload::Record(_, first_run) = &mut letter.payload {
                Arc::make_mut(first_run).call.clone_from(properties);
            }
        }
        Encoded::Skipped(_) => {}
    }
}

/// The outbox stores headers as JSON, which has no NaN or infinity.
pub(super) fn check_header_value(name: &str, value: &Header) -> Result<()> {
    match value {
        Header::Float(number) if !number.is_finite() => Err(error!(
            Input,
            "the header {} cannot be NaN or infinite",
            excerpt(name)
        )),
        _ => Ok(()),
    }
}

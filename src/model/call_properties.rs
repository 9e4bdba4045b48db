//! What one call adds to the message that a template builds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::message::{Headers, Message};

/// The headers that consumers rely on to decode, and those that RabbitMQ reads as further routing
/// keys. Neither a template nor a call may set them.
pub(crate) const RESERVED_HEADERS: [&str; 5] = ["subject", "version", "encoder_type", "CC", "BCC"];

/// It is stored as JSON with a dead record, so that a retry sends the same message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CallProperties {
    pub headers: Headers,
    pub correlation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<Origin>>,
}

/// The call that a record came in, for its dead letter to name. It never goes to the broker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Origin {
    /// The call's idempotency key, or else an id of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// The name of the call's token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
}

impl CallProperties {
    pub fn is_empty(&self) -> bool {
        self.headers.is_empty() && self.correlation_id.is_none() && self.origin.is_none()
    }

    /// These take the place of the config's own values of the same names.
    pub fn apply_to(&self, message: &mut Message) {
        if self.is_empty() {
            return;
        }
        let route = Arc::make_mut(&mut message.route);
        route.headers.extend(self.headers.clone());
        if self.correlation_id.is_some() {
            route.correlation_id.clone_from(&self.correlation_id);
        }
        route.origin.clone_from(&self.origin);
    }
}

//! A message's AMQP properties, and what is kept of a received message so that it can be sent again
//! unchanged.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The AMQP properties of a message, other than its id and headers. One that it does not have is
/// `None`, and is left out of the JSON form. Text that is not UTF-8 is given in hex.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Properties {
    /// The body's media type, such as `avro/binary`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// How the body is encoded or compressed, such as `gzip`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_encoding: Option<String>,
    /// 2 for a persistent message, and 1 for a transient one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_mode: Option<u8>,
    /// The priority as AMQP counts it, where a higher number is more urgent. See also
    /// [`Priority`](crate::Priority).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    /// What ties a reply to its request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    /// The queue that a reply should go to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    /// How long it may wait in a queue, in milliseconds. AMQP carries this as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiration: Option<String>,
    /// When it was made, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<u64>,
    /// The property `type`, which is also its name in JSON.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub message_type: Option<String>,
    /// The account that published it, which the broker has checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    /// The application that published it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_id: Option<String>,
    /// A property that AMQP reserves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
}

/// How a message came from a broker. It is stored as JSON, as part of the message's route.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Received {
    pub properties: Properties,
    /// The headers whose types a [`Header`](crate::Header) cannot tell, each in AMQP's encoding and
    /// then base64.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub encoded_headers: BTreeMap<String, String>,
    /// Those of its id, properties and header names that are the hex of bytes that were not UTF-8.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub binary_names: BTreeSet<String>,
}

//! What a publisher reports about itself.

use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use crate::error::Error;
use crate::model::breaker::Circuit;

/// How a publisher is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether it has a connection to the broker. It makes one when it first needs it.
    pub connected: bool,
    /// The state of its circuit breaker.
    pub circuit: Circuit,
    /// What last went wrong, until sending works again.
    pub trouble: Option<String>,
    /// The kind of that trouble.
    pub trouble_kind: Option<TroubleKind>,
    /// When that trouble began.
    #[serde(skip)]
    pub trouble_since: Option<Instant>,
    /// The schema keys whose messages the broker does not take, while it may take others.
    pub key_troubles: Vec<KeyTrouble>,
    /// The messages that it has had confirmed, held ones included.
    pub confirmed: u64,
    /// The messages that it has put in the outbox, even if they have left it since.
    pub put_in_outbox: u64,
    /// The dead letters that it has stored, those from the outbox included.
    pub dead: u64,
    /// The records that it has skipped.
    pub skipped: u64,
    /// The held messages that have become dead letters, because the broker refused them or they
    /// were damaged.
    pub dead_from_outbox: u64,
    /// The messages in the outbox for this config's destinations.
    pub held: u64,
    /// The other destinations for which messages are held, and how many.
    pub held_elsewhere: Vec<(String, u64)>,
}

/// What keeps one schema key's messages from the broker: a missing exchange, or a full queue.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KeyTrouble {
    /// The schema key.
    pub key: String,
    /// The kind of trouble.
    pub kind: TroubleKind,
    /// What last went wrong.
    pub reason: String,
    /// When it began.
    #[serde(skip)]
    pub since: Instant,
}

/// What keeps messages from reaching the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TroubleKind {
    /// The broker cannot be reached, or does not answer.
    Outage,
    /// The broker has blocked publishing because of a memory or disk alarm.
    Alarm,
    /// The broker refused the login, the vhost or the TLS handshake.
    Login,
    /// The exchange or stream is missing or forbidden.
    Destination,
    /// The broker did not take a message, usually because a queue is full.
    Nack,
    /// The state directory cannot be read or written.
    Store,
    /// Another process is sending the held messages.
    Locked,
}

impl TroubleKind {
    /// Whether somebody has to fix it. The other kinds can pass by themselves.
    pub fn needs_fixing(self) -> bool {
        matches!(
            self,
            TroubleKind::Login | TroubleKind::Destination | TroubleKind::Store
        )
    }
}

/// What became of held messages since the publisher was opened or last flushed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Flushed {
    /// Sent and confirmed.
    pub confirmed: u64,
    /// Refused by the broker or found damaged, and now dead letters.
    pub dead: u64,
    /// Still held.
    pub left: u64,
    /// Why some are still held.
    pub reason: Option<Arc<str>>,
    /// Set when waiting cannot help, as with a refused login or a missing exchange.
    pub stop: Option<Error>,
}

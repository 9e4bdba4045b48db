//! Decodes a consumer's messages, and decides when they must wait for the registry.

use std::time::{Duration, Instant};

use foldhash::HashSet;

use crate::avro::Frame;
use crate::config::{Config, Version};
use crate::decoder::Decoder;
use crate::decoder::decoded::{Decoded, Purpose, any_json, plain_json};
use crate::error::{Error, ErrorKind, Result};
use crate::model::breaker::{Breaker, Circuit};
use crate::model::event::{Event, Events};
use crate::model::message::Message;
use crate::support::backoff::backoff;

/// How often an open circuit is looked at.
const TICK: Duration = Duration::from_millis(50);

/// What becomes of a message that cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Undecodable {
    /// It is stored as a dead letter and then acknowledged.
    DeadLetter,
    /// It is delivered with the reason in place of its value.
    Show,
    /// No message is decoded at all.
    Raw,
}

pub(super) enum Attempted {
    Decoded(Decoded),
    /// The message itself is at fault, for this reason.
    Undecodable(String),
    /// The registry cannot say now, so the message must wait.
    Postponed,
}

pub(super) struct Decoding {
    pub undecodable: Undecodable,
    decoder: Decoder,
    reader: Option<Version>,
    purpose: Purpose,
    events: Events,
    /// Opens on a run of different schemas that cannot be found, which suggests the wrong registry.
    lookups: Breaker,
    /// The schemas of that run. Each counts once, so that one producer's mistake never holds up a
    /// queue.
    unknown: HashSet<Frame>,
    failures: u32,
    retry_at: Option<Instant>,
    /// Why messages are waiting.
    trouble: Option<Error>,
}

impl Decoding {
    pub fn new(
        config: &Config,
        undecodable: Undecodable,
        reader: Option<Version>,
        purpose: Purpose,
    ) -> Result<Decoding> {
        Ok(Decoding {
            undecodable,
            decoder: Decoder::new(config, undecodable == Undecodable::DeadLetter)?
                .reader_version(reader)
                .purpose(purpose),
            reader,
            purpose,
            events: config.events.clone(),
            lookups: Breaker::new(&config.circuit_breaker, "schema look-ups", &config.events),
            unknown: HashSet::default(),
            failures: 0,
            retry_at: None,
            trouble: None,
        })
    }

    /// Looks schemas up as this config says from now on.
    pub fn use_config(&mut self, config: &Config) -> Result<()> {
        let may_store = self.undecodable == Undecodable::DeadLetter;
        self.decoder = Decoder::new(config, may_store)?
            .reader_version(self.reader)
            .purpose(self.purpose);
        Ok(())
    }

    pub fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }

    /// When to ask again, if no message may be decoded now.
    pub fn paused_until(&mut self) -> Option<Instant> {
        // Every pause has a cause in `trouble`.
        self.trouble.as_ref()?;
        let now = Instant::now();
        if self.lookups.circuit(now) == Circuit::Open {
            return Some(now + TICK);
        }
        self.retry_at.filter(|time| *time > now)
    }

    pub async fn decode(&mut self, message: &Message) -> Attempted {
        if self.undecodable == Undecodable::Raw {
            return Attempted::Undecodable("the subscription is raw".to_owned());
        }
        let json = match self.purpose {
            Purpose::Reading => plain_json(&message.route, &message.body),
            // Many clients send no content type unless they are told to.
            Purpose::Forwarding => any_json(&message.body),
        };
        let decoded = match json {
            Some(decoded) => Ok(decoded),
            None => self.decoder.decode(message.headers(), &message.body).await,
        };
        match decoded {
            Ok(decoded) => {
                self.resume();
                self.lookups.succeed();
                self.unknown.clear();
                Attempted::Decoded(decoded)
            }
            Err(cause) if is_outage(&cause) => {
                self.pause(cause);
                Attempted::Postponed
            }
            Err(cause) => {
                self.resume();
                if cause.kind() == ErrorKind::Schema && self.undecodable == Undecodable::DeadLetter
                {
                    self.count_unknown_schema(message, &cause);
                }
                Attempted::Undecodable(cause.to_string())
            }
        }
    }

    /// Whether a message like this one would be decoded or refused now, and not have to wait.
    pub async fn is_ready_for(&mut self, message: &Message) -> bool {
        match self.decoder.decode(message.headers(), &message.body).await {
            Err(cause) if is_outage(&cause) => {
                self.pause(cause);
                false
            }
            _ => {
                self.resume();
                true
            }
        }
    }

    fn count_unknown_schema(&mut self, message: &Message, cause: &Error) {
        let Ok((frame, _)) = Frame::split(&message.body) else {
            return;
        };
        if !self.unknown.insert(frame) {
            return;
        }
        let now = Instant::now();
        self.lookups.fail(now);
        if self.lookups.circuit(now) == Circuit::Open {
            self.trouble = Some(
                cause
                    .clone()
                    .at("paused after a run of messages whose schema cannot be found"),
            );
        }
    }

    fn pause(&mut self, cause: Error) {
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(Instant::now() + backoff(self.failures));
        let is_news = self.trouble.as_ref() != Some(&cause);
        self.events.tell(
            Event::ReadFailed {
                reason: format!("{cause}; trying again"),
            },
            is_news,
        );
        self.trouble = Some(cause);
    }

    fn resume(&mut self) {
        self.failures = 0;
        self.retry_at = None;
        self.trouble = None;
    }
}

fn is_outage(cause: &Error) -> bool {
    !matches!(cause.kind(), ErrorKind::Decode | ErrorKind::Schema)
}

//! The sections that tune sending, receiving and the circuit breaker.

use std::time::Duration;

use super::{Section, Variables, Yaml};
use crate::error::Result;
use crate::model::breaker::BreakerSettings;

const MANY: u64 = 1_000_000;

/// The `producer` section.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProducerSettings {
    /// How often a library call's message is sent again before it is held.
    pub send_retries: u32,
    /// How many messages may await their confirm.
    pub max_in_flight: usize,
    /// How long a broker that is in trouble is waited for before messages are held.
    pub wait: Duration,
    /// The most messages a second.
    pub rate: Option<f64>,
    /// The size at which the outbox takes no more, in MiB.
    pub max_outbox_mib: u64,
}

/// The `consumer` section.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ConsumerSettings {
    /// How many messages a worker handles at once.
    pub max_in_flight: usize,
    /// How often a failed handler is run again for one message.
    pub retries: u32,
    /// Whether a message is acknowledged after its handler, and not before.
    pub late_ack: bool,
}

impl Default for ProducerSettings {
    fn default() -> Self {
        ProducerSettings {
            send_retries: 5,
            max_in_flight: 2000,
            wait: Duration::from_secs(30),
            rate: None,
            max_outbox_mib: 10_240,
        }
    }
}

/// Reads a section whose keys the variables `<prefix><KEY>` override.
struct Overridden<'a> {
    section: Section<'a>,
    prefix: &'static str,
    variables: Variables<'a>,
}

impl Overridden<'_> {
    fn get<T>(
        &self,
        key: &str,
        read: impl Fn(&Section<'_>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let name = format!("{}{}", self.prefix, key.to_ascii_uppercase());
        match (self.variables)(&name) {
            Some(text) if text == "null" => Ok(None),
            Some(text) => read(&Section {
                yaml: &Yaml::Text(text),
                path: name,
            }),
            None => read(&self.section.at(key)),
        }
    }
}

/// Whether so many messages a second can be paced.
pub(crate) fn is_rate(rate: &f64) -> bool {
    (0.001..=1e9).contains(rate)
}

impl ProducerSettings {
    /// A stream takes messages so much faster that it needs a wider window.
    pub(super) fn read(
        section: Section<'_>,
        variables: Variables<'_>,
        is_stream: bool,
    ) -> Result<Self> {
        let section = section.with_keys(&[
            "send_retries",
            "max_in_flight",
            "wait",
            "rate",
            "max_outbox_mib",
        ])?;
        let keys = Overridden {
            section,
            prefix: "AVROPUB_PRODUCER_",
            variables,
        };
        let rate = |key: &Section<'_>| {
            key.read("messages a second, above 0", |text| {
                text.parse().ok().filter(is_rate)
            })
        };
        let default = ProducerSettings::default();
        Ok(ProducerSettings {
            send_retries: keys
                .get("send_retries", |key| key.count(0..=MANY))?
                .unwrap_or(default.send_retries),
            max_in_flight: keys
                .get("max_in_flight", |key| key.count(1..=MANY))?
                .unwrap_or(if is_stream {
                    10_000
                } else {
                    default.max_in_flight
                }),
            wait: keys
                .get("wait", |key| key.duration())?
                .unwrap_or(default.wait),
            rate: keys.get("rate", rate)?,
            max_outbox_mib: keys
                .get("max_outbox_mib", |key| key.count(0..=MANY * MANY))?
                .unwrap_or(default.max_outbox_mib),
        })
    }
}

impl ConsumerSettings {
    pub(super) fn read(section: Section<'_>, variables: Variables<'_>) -> Result<Self> {
        let section = section.with_keys(&["max_in_flight", "retries", "late_ack"])?;
        let keys = Overridden {
            section,
            prefix: "AVROPUB_CONSUMER_",
            variables,
        };
        Ok(ConsumerSettings {
            max_in_flight: keys
                .get("max_in_flight", |key| key.count(1..=65_535))?
                .unwrap_or(1),
            retries: keys.get("retries", |key| key.count(0..=MANY))?.unwrap_or(3),
            late_ack: keys.get("late_ack", |key| key.flag())?.unwrap_or(true),
        })
    }
}

impl BreakerSettings {
    pub(super) fn read(section: Section<'_>) -> Result<Self> {
        let section =
            section.with_keys(&["failure_threshold", "recovery_timeout", "success_threshold"])?;
        let default = BreakerSettings::default();
        Ok(BreakerSettings {
            failure_threshold: section
                .at("failure_threshold")
                .count(1..=MANY)?
                .unwrap_or(default.failure_threshold),
            recovery_timeout: section
                .at("recovery_timeout")
                .duration()?
                .unwrap_or(default.recovery_timeout),
            success_threshold: section
                .at("success_threshold")
                .count(1..=MANY)?
                .unwrap_or(default.success_threshold),
        })
    }
}

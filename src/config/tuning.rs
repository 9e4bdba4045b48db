//! The `producer` and `consumer` sections, each of whose keys a variable can override.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, Unexpected, Visitor};

use super::deserialize::{Override, keys_of, read_part, value_of};
use super::section::Section;
use super::variables::Variables;
use super::yaml::Yaml;
use crate::error::Result;
use crate::limits;
use crate::support::settings::{MILLION, count, duration};

/// The default `max_in_flight` for a stream, which is fast enough to need a wider window.
const STREAM_MAX_IN_FLIGHT: usize = 10_000;

/// The `producer` section.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ProducerSettings {
    /// How many times a library call retries a message before it is held.
    #[serde(deserialize_with = "count::<0, MILLION, _, _>")]
    pub send_retries: u32,
    /// How many messages may await their confirm.
    #[serde(deserialize_with = "count::<1, MILLION, _, _>")]
    pub max_in_flight: usize,
    /// How long to wait for a failing broker before messages are held.
    #[serde(deserialize_with = "duration")]
    pub wait: Duration,
    /// The rate limit, in messages a second.
    #[serde(deserialize_with = "rate")]
    pub rate: Option<f64>,
    /// The outbox's size limit, in MiB.
    #[serde(deserialize_with = "count::<0, { MILLION * MILLION }, _, _>")]
    pub max_outbox_mib: u64,
    /// How many threads encode a large file. `None` is one for each core, up to 8.
    #[serde(deserialize_with = "threads")]
    pub threads: Option<usize>,
}

impl Default for ProducerSettings {
    fn default() -> Self {
        ProducerSettings {
            send_retries: 5,
            max_in_flight: 2000,
            wait: Duration::from_secs(30),
            rate: None,
            max_outbox_mib: 10_240,
            threads: None,
        }
    }
}

impl ProducerSettings {
    pub(super) fn read(
        section: &Section<'_>,
        variables: Variables<'_>,
        is_stream: bool,
    ) -> Result<Self> {
        section.check_keys(keys_of::<Self>())?;
        let overrides = overrides_of::<Self>("AVROPUB_PRODUCER_", variables);
        let mut settings: Self = read_part(section, &overrides)?;
        if is_stream && !value_of(section, "max_in_flight", &overrides).is_given() {
            settings.max_in_flight = STREAM_MAX_IN_FLIGHT;
        }
        Ok(settings)
    }
}

/// The `consumer` section.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ConsumerSettings {
    /// How many messages a worker handles at once.
    #[serde(deserialize_with = "count::<1, 65_535, _, _>")]
    pub max_in_flight: usize,
    /// How many times a failed handler is retried for one message.
    #[serde(deserialize_with = "count::<0, MILLION, _, _>")]
    pub retries: u32,
    /// Whether a message is acknowledged after its handler, and not before.
    pub late_ack: bool,
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        ConsumerSettings {
            max_in_flight: 1,
            retries: 3,
            late_ack: true,
        }
    }
}

impl ConsumerSettings {
    pub(super) fn read(section: &Section<'_>, variables: Variables<'_>) -> Result<Self> {
        section.check_keys(keys_of::<Self>())?;
        read_part(
            section,
            &overrides_of::<Self>("AVROPUB_CONSUMER_", variables),
        )
    }
}

/// Looks up the variable `<prefix><KEY>` for each key of `T`. One that is set to `null` restores
/// the key's default.
fn overrides_of<T: DeserializeOwned>(prefix: &str, variables: Variables<'_>) -> Vec<Override> {
    let mut overrides = Vec::new();
    for &key in keys_of::<T>() {
        let variable = format!("{prefix}{}", key.to_ascii_uppercase());
        let value = match variables(&variable) {
            None => continue,
            Some(text) if text == "null" => Yaml::Null,
            Some(text) => Yaml::Text(text),
        };
        overrides.push(Override {
            key,
            variable,
            value,
        });
    }
    overrides
}

fn threads<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    count::<1, { limits::ENCODING_THREADS as u64 }, _, _>(deserializer).map(Some)
}

/// Whether so many messages a second can be a rate limit.
pub(crate) fn is_rate(rate: &f64) -> bool {
    (0.001..=1e9).contains(rate)
}

fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    deserializer.deserialize_f64(RateVisitor).map(Some)
}

struct RateVisitor;

impl Visitor<'_> for RateVisitor {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("messages a second, above 0")
    }

    fn visit_u64<E: de::Error>(self, rate: u64) -> Result<f64, E> {
        self.visit_f64(rate as f64)
    }

    fn visit_f64<E: de::Error>(self, rate: f64) -> Result<f64, E> {
        if is_rate(&rate) {
            Ok(rate)
        } else {
            Err(E::invalid_value(Unexpected::Float(rate), &self))
        }
    }
}

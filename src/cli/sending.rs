//! What the commands that send have in common: their arguments, and how they end.

use std::time::Duration;

use avropub::config::parse_duration;
use avropub::model::Counts;
use avropub::{Config, Publisher};
use serde::Serialize;
use serde_json::value::RawValue;

use super::Global;
use super::terminal::{self, say};

#[derive(clap::Args)]
pub struct Sending {
    /// Send at most so many messages a second
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// How long to wait for a broker that is in trouble, before the rest is held [default: producer.wait]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
}

impl Sending {
    pub async fn open(&self, mut config: Config) -> avropub::Result<Publisher> {
        config.producer.rate = self.rate.or(config.producer.rate);
        config.producer.wait = self.wait.unwrap_or(config.producer.wait);
        Publisher::open(config).await
    }
}

/// What `--json` prints.
#[derive(Default, Serialize)]
pub struct Printed {
    #[serde(flatten)]
    pub counts: Counts,
    pub destination: Option<String>,
    #[serde(flatten)]
    pub dry_run: Option<DryRun>,
}

#[derive(Serialize)]
pub struct DryRun {
    pub dry_run: bool,
    /// The records that gave a message. As none is sent, they are counted as skipped.
    pub valid: u64,
    pub preview: Vec<Box<RawValue>>,
}

/// The summary of a command that sends what was stored, with `more` at its end.
pub fn summarize(
    global: &Global,
    publisher: &Publisher,
    counts: Counts,
    more: &str,
) -> std::io::Result<()> {
    let destination = publisher.config().destination(None);
    say(format_args!("{counts}; destination: {destination}{more}"));
    let printed = Printed {
        counts,
        destination: Some(destination),
        dry_run: None,
    };
    if global.json {
        terminal::print_json(&printed)
    } else {
        Ok(())
    }
}

/// Says what became of messages that were held before, which are those that the `own` counts leave out.
/// Returns how many of them are now dead.
pub fn tell_outbox(publisher: &Publisher, own: Counts) -> u64 {
    let status = publisher.status();
    if status.confirmed > own.confirmed {
        say(format_args!(
            "{} held message(s) have now been confirmed",
            status.confirmed - own.confirmed
        ));
    }
    if status.dead_from_outbox > 0 {
        say(format_args!(
            "{} message(s) that were held before are now dead; see `avropub dlq list`",
            status.dead_from_outbox
        ));
    }
    if status.held > own.held {
        let reason = status
            .trouble
            .map(|reason| format!(": {reason}"))
            .unwrap_or_default();
        tracing::warn!("the outbox has {} message(s) in all{reason}", status.held);
    }
    for (destination, count) in status.held_elsewhere {
        tracing::warn!(
            "{count} held message(s) are for {destination}, which this config does not reach; see `avropub outbox retarget`"
        );
    }
    status.dead_from_outbox
}

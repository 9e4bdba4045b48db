//! What the commands that send have in common: their arguments, and how they end.

use std::io;
use std::time::Duration;

use avropub::config::parse_duration;
use avropub::model::Counts;
use avropub::{Config, Publisher};
use serde::Serialize;
use serde_json::value::RawValue;

use super::global::Global;
use super::logging::say;
use super::terminal;

#[derive(clap::Args)]
pub struct Sending {
    /// Send at most N messages a second
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// How long to wait for a failing broker, such as 30s or 5m. Messages are then held in the
    /// outbox, or a relay's rows in their table [default: producer.wait]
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
pub struct JsonSummary {
    #[serde(flatten)]
    pub counts: Counts,
    pub destination: Option<String>,
    #[serde(flatten)]
    pub dry_run: Option<DryRun>,
}

#[derive(Serialize)]
pub struct DryRun {
    pub dry_run: bool,
    /// The records that gave a message. None is sent, so they are counted as skipped.
    pub valid: u64,
    pub preview: Vec<Box<RawValue>>,
}

/// Prints the summary of a command that sends what was stored, with `suffix` at its end.
pub fn summarize(
    global: &Global,
    publisher: &Publisher,
    counts: Counts,
    suffix: &str,
) -> io::Result<()> {
    let destination = publisher.config().destination(None);
    say(format_args!("{counts}; destination: {destination}{suffix}"));
    if global.json {
        terminal::print_json(&JsonSummary {
            counts,
            destination: Some(destination),
            dry_run: None,
        })?;
    }
    Ok(())
}

/// Says what became of the messages that earlier commands held. `own` counts this command's own.
pub fn report_outbox(publisher: &Publisher, own: Counts) {
    let status = publisher.status();
    if status.confirmed > own.confirmed {
        let count = status.confirmed - own.confirmed;
        say(format_args!(
            "{count} held message(s) have now been confirmed"
        ));
    }
    if status.dead_from_outbox > 0 {
        say(format_args!(
            "{} message(s) that were held before are now dead; see `avropub dlq list`",
            status.dead_from_outbox
        ));
    }
    if status.held > own.held {
        let count = status.held;
        match status.trouble {
            Some(reason) => tracing::warn!("the outbox has {count} message(s) in all: {reason}"),
            None => tracing::warn!("the outbox has {count} message(s) in all"),
        }
    }
    for (destination, count) in status.held_elsewhere {
        tracing::warn!(
            "{count} held message(s) are for {destination}, which this config does not reach; \
             see `avropub outbox retarget`"
        );
    }
}

//! `publish` and `publish-volumes`.

use std::time::Duration;

use avropub::{Config, Counts, Decoder, Delivery, Publisher, Summary, parse_duration};
use serde::Serialize;

use super::exit::{Ended, Exit, Failure};
use super::inputs::{Inputs, zone_note};
use super::terminal::{self, Bar, say};
use super::{Global, encode, signals};

/// How many messages a dry run shows.
const PREVIEWS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Send and store nothing: list every bad record, and show the first messages
    #[arg(long)]
    dry_run: bool,
    /// Go on from where an interrupted run of these files ended
    #[arg(long, conflicts_with = "dry_run")]
    resume: bool,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    inputs: Inputs,
}

/// The arguments of every command that sends.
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
    dry_run: bool,
    /// The records that gave a message. As none is sent, they are counted as skipped.
    valid: u64,
    preview: Vec<Box<serde_json::value::RawValue>>,
}

pub async fn run(global: &Global, key: &str, options: Options) -> Ended {
    let mut printed = Printed::default();
    let exit = match options.inputs.config(global, key) {
        Err(cause) => Failure::from(cause).report(),
        Ok(config) => {
            printed.destination = Some(config.destination(Some(key)));
            let ended = match options.dry_run {
                true => dry_run(config, key, &options, global.json, &mut printed).await,
                false => publish(config, key, &options, &mut printed.counts).await,
            };
            ended.unwrap_or_else(Failure::report)
        }
    };
    if global.json {
        terminal::print_json(&printed)?;
    }
    Ok(exit)
}

async fn publish(config: Config, key: &str, options: &Options, counts: &mut Counts) -> Ended {
    let opened =
        async { Ok::<_, avropub::Error>((options.inputs.open()?, options.sending.open(config.clone()).await?)) };
    let mut summary = Summary::default();
    match opened.await {
        Err(cause) => summary.stop = Some(cause),
        Ok(((inputs, size), publisher)) => {
            let (run, bar) =
                (publisher.run(key, inputs).resume(options.resume).until(signals::stop()?), Bar::show(size));
            summary = run.watch(|progress| bar.advance(progress.bytes_read, progress.counts)).finish().await;
            drop(bar);
            publisher.close().await?;
            tell_outbox(&publisher, summary.outbox.confirmed, summary.counts.held);
        }
    }
    *counts = summary.counts;
    summary.stop.iter().for_each(terminal::error);
    say(describe(&config, key, &summary));
    Ok(if summary.stop.is_some() || summary.interrupted {
        Exit::Stopped
    } else {
        Exit::of(Counts { dead: summary.counts.dead + summary.outbox.dead, ..summary.counts }, summary.skip.as_ref())
    })
}

/// Says what the outbox has besides this run's own `held` messages.
pub fn tell_outbox(publisher: &Publisher, flushed: u64, held: u64) {
    let status = publisher.status();
    if flushed > 0 {
        say(format_args!("{flushed} held message(s) have now been confirmed"));
    }
    if status.held > held {
        let reason = status.trouble.map(|reason| format!(": {reason}")).unwrap_or_default();
        tracing::warn!("the outbox has {} message(s) in all{reason}", status.held);
    }
    for (destination, count) in status.held_elsewhere {
        tracing::warn!(
            "{count} held message(s) are for {destination}, which this config does not reach; see `avropub outbox retarget`"
        );
    }
}

fn describe(config: &Config, key: &str, summary: &Summary) -> String {
    let mut text = format!(
        "{}; destination: {}{}",
        summary.counts,
        config.destination(Some(key)),
        zone_note(config, summary.zone_applied)
    );
    if summary.resumed_after > 0 {
        text += &format!("; resumed after {} records", summary.resumed_after);
    }
    if let Some(skip) = &summary.skip {
        text += &format!("; skipped because {}", skip.reason());
    }
    if let Some(reason) = &summary.held_because {
        text += &format!("\n  held: {reason}. The next run or `avropub outbox flush` sends them");
    }
    if summary.counts.dead > 0 {
        text += "\n  dead: see `avropub dlq list`";
    }
    if summary.outbox.dead > 0 {
        text += &format!(
            "\n  {} message(s) that were held before are now dead; see `avropub dlq list`",
            summary.outbox.dead
        );
    }
    if summary.interrupted {
        text += "\n  interrupted with input left unread; --resume goes on with a file";
    }
    text
}

async fn dry_run(config: Config, key: &str, options: &Options, is_json: bool, printed: &mut Printed) -> Ended {
    let encoder = avropub::Encoder::dry_run(config.clone())?;
    let (tally, first) = encode::encode_all(&encoder, key, &options.inputs, Vec::new(), |first, messages| {
        first.extend(messages.take(PREVIEWS - first.len()).cloned());
        Ok(())
    })
    .await?;
    let (mut decoder, mut preview) = (Decoder::open(&config)?, Vec::new());
    for message in first {
        let (decoded, mut line) = (decoder.decode(message.headers(), message.body()).await?, Vec::new());
        Delivery::from_message(message, decoded).write_json_line(&mut line)?;
        preview.push(serde_json::from_slice::<Box<serde_json::value::RawValue>>(&line).map_err(std::io::Error::from)?);
    }
    preview.iter().filter(|_| !is_json).try_for_each(terminal::print_json)?;
    printed.counts =
        Counts { read: tally.read(), dead: tally.invalid, skipped: tally.encoded + tally.skipped, ..Counts::default() };
    printed.dry_run = Some(DryRun { dry_run: true, valid: tally.encoded, preview });
    Ok(tally.finish(&config, &format!("; dry run, so nothing was sent to {}", config.destination(Some(key)))))
}

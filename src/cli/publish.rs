//! `publish` and `publish-volumes`.

use avropub::Config;
use avropub::publisher::Summary;

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::inputs::{Inputs, passed_over_note, zone_note};
use super::progress::Bar;
use super::sending::{JsonSummary, Sending, report_outbox};
use super::{dry_run, logging, signals, terminal};

#[derive(clap::Args)]
pub struct Options {
    /// Send and store nothing. List every bad record, and show the first messages
    #[arg(long)]
    dry_run: bool,
    /// How many messages a dry run shows
    #[arg(long, value_name = "COUNT", default_value_t = 3, requires = "dry_run")]
    show: usize,
    /// Continue the last run of these files even if it finished, so that nothing is sent twice
    #[arg(long, conflicts_with = "dry_run")]
    resume: bool,
    /// Send the files from the start with new message ids, even if an earlier run is unfinished or
    /// has held messages
    #[arg(long, conflicts_with_all = ["dry_run", "resume"])]
    restart: bool,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    inputs: Inputs,
}

pub async fn run(global: &Global, key: &str, options: Options) -> Ended {
    // `--json` prints a summary however the command ends.
    let mut json = JsonSummary::default();
    let exit = match publish(global, key, &options, &mut json).await {
        Ok(exit) => exit,
        Err(failure) => failure.report(),
    };
    if global.json {
        terminal::print_json(&json)?;
    }
    Ok(exit)
}

/// Fills in `json` as it goes.
async fn publish(global: &Global, key: &str, options: &Options, json: &mut JsonSummary) -> Ended {
    let config = options.inputs.config(global, key)?;
    json.destination = Some(config.destination(Some(key)));
    if options.dry_run {
        return dry_run::run(global, &config, key, &options.inputs, options.show, json).await;
    }

    let sent = match send(&config, key, options).await {
        Ok(sent) => sent,
        // A run that could not start has a summary too.
        Err(Failure::Library(cause)) => Sent::nothing(cause, config.destination(Some(key))),
        Err(failure) => return Err(failure),
    };
    json.counts = sent.summary.counts;
    if let Some(cause) = &sent.summary.stop {
        logging::error(cause);
    }
    logging::say(describe(&config, &sent.destination, &sent.summary));
    json.destination = Some(sent.destination.clone());
    Ok(sent.exit())
}

struct Sent {
    summary: Summary,
    destination: String,
    /// Messages that earlier commands held, and that became dead letters during this one.
    dead_from_outbox: u64,
}

impl Sent {
    fn nothing(cause: avropub::Error, destination: String) -> Sent {
        let mut summary = Summary::default();
        summary.stop = Some(cause);
        Sent {
            summary,
            destination,
            dead_from_outbox: 0,
        }
    }

    fn exit(&self) -> Exit {
        let summary = &self.summary;
        if summary.stop.is_some() || summary.interrupted {
            return Exit::Stopped;
        }
        let mut counts = summary.counts;
        counts.dead += self.dead_from_outbox;
        match Exit::of(counts, summary.skip.as_ref()) {
            Exit::Fine if summary.still_held => Exit::Held,
            exit => exit,
        }
    }
}

async fn send(config: &Config, key: &str, options: &Options) -> Result<Sent, Failure> {
    let opened = options.inputs.open(config)?;
    let publisher = options.sending.open(config.clone()).await?;
    let run = publisher
        .run(key, opened.inputs)
        .resume(options.resume)
        .restart(options.restart)
        .until(signals::stop()?);
    let bar = Bar::show(opened.total_bytes);
    let mut summary = run
        .watch(|progress| bar.advance(progress.bytes_read, progress.counts))
        .finish()
        .await;
    drop(bar);

    if let Err(cause) = publisher.close().await {
        summary.stop.get_or_insert(cause);
    }
    report_outbox(&publisher, summary.counts);
    Ok(Sent {
        summary,
        destination: publisher.encoder().destination(key),
        dead_from_outbox: publisher.status().dead_from_outbox,
    })
}

fn describe(config: &Config, destination: &str, summary: &Summary) -> String {
    const HOW_TO_SEND: &str = "The next run or `avropub outbox flush` sends them";

    let mut text = summary.counts.to_string();
    text += &passed_over_note(summary.lines_passed_over);
    text += &format!("; destination: {destination}");
    text += &zone_note(config, summary.zone_applied);
    if summary.resumed_after > 0 {
        text += &format!("; resumed after {} records", summary.resumed_after);
    }
    if let Some(skip) = &summary.skip {
        text += &format!("; skipped because {}", skip.reason());
    }
    if let Some(reason) = &summary.held_because {
        text += &format!("\n  held: {reason}. {HOW_TO_SEND}");
    } else if summary.still_held {
        text += "\n  held: messages from the earlier run are still in the outbox. ";
        text += HOW_TO_SEND;
    }
    if summary.counts.dead > 0 {
        text += "\n  dead: see `avropub dlq list`";
    }
    if summary.interrupted {
        text += "\n  interrupted with input left unread; to continue a file, run the same command \
                 again or add --resume";
    }
    text
}

//! `publish` and `publish-volumes`.

use avropub::model::Counts;
use avropub::publisher::Summary;
use avropub::{Config, Decoder};

use super::exit::{Ended, Exit, Failure};
use super::inputs::{Inputs, passed_over_note, zone_note};
use super::sending::{DryRun, Printed, Sending, tell_outbox};
use super::terminal::{self, Bar, say};
use super::{Global, encode, signals};

/// How many messages a dry run shows.
const PREVIEWS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Send and store nothing: list every bad record, and show the first messages
    #[arg(long)]
    dry_run: bool,
    /// Go on from the last run of these files even if it finished, so that nothing is sent twice
    #[arg(long, conflicts_with = "dry_run")]
    resume: bool,
    /// Send the files from their first records with new ids, even if an earlier run is unfinished or held
    #[arg(long, conflicts_with_all = ["dry_run", "resume"])]
    restart: bool,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    inputs: Inputs,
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
    let opened = async {
        Ok::<_, avropub::Error>((
            options.inputs.open()?,
            options.sending.open(config.clone()).await?,
        ))
    };
    let (mut summary, mut dead_before) = (Summary::default(), 0);
    match opened.await {
        Err(cause) => summary.stop = Some(cause),
        Ok(((inputs, size), publisher)) => {
            let run = publisher
                .run(key, inputs)
                .resume(options.resume)
                .restart(options.restart)
                .until(signals::stop()?);
            let bar = Bar::show(size);
            summary = run
                .watch(|progress| bar.advance(progress.bytes_read, progress.counts))
                .finish()
                .await;
            drop(bar);
            publisher.close().await?;
            dead_before = tell_outbox(&publisher, summary.counts);
        }
    }
    *counts = summary.counts;
    summary.stop.iter().for_each(terminal::error);
    say(describe(&config, key, &summary));
    if summary.stop.is_some() || summary.interrupted {
        return Ok(Exit::Stopped);
    }
    let exit = Exit::of(
        Counts {
            dead: summary.counts.dead + dead_before,
            ..summary.counts
        },
        summary.skip.as_ref(),
    );
    Ok(if exit == Exit::Fine && summary.still_held {
        Exit::Held
    } else {
        exit
    })
}

fn describe(config: &Config, key: &str, summary: &Summary) -> String {
    let mut text = format!(
        "{}{}; destination: {}{}",
        summary.counts,
        passed_over_note(summary.lines_passed_over),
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
    } else if summary.still_held {
        text += "\n  held: messages from the earlier run are still in the outbox. The next run or `avropub outbox flush` sends them";
    }
    if summary.counts.dead > 0 {
        text += "\n  dead: see `avropub dlq list`";
    }
    if summary.interrupted {
        text += "\n  interrupted with input left unread; the same command or --resume goes on with a file";
    }
    text
}

async fn dry_run(
    config: Config,
    key: &str,
    options: &Options,
    is_json: bool,
    printed: &mut Printed,
) -> Ended {
    let encoder = avropub::Encoder::dry_run(config.clone())?;
    let (tally, first) = encode::encode_all(
        &encoder,
        key,
        &options.inputs,
        Vec::new(),
        |first, messages| {
            first.extend(messages.take(PREVIEWS - first.len()).cloned());
            Ok(())
        },
    )
    .await?;
    let (mut decoder, mut preview) = (Decoder::open(&config)?, Vec::new());
    for message in first {
        preview.push(decoder.preview(&message).await?);
    }
    preview
        .iter()
        .filter(|_| !is_json)
        .try_for_each(terminal::print_json)?;
    printed.counts = Counts {
        read: tally.read(),
        dead: tally.invalid,
        skipped: tally.encoded + tally.skipped,
        ..Counts::default()
    };
    printed.dry_run = Some(DryRun {
        dry_run: true,
        valid: tally.encoded,
        preview,
    });
    Ok(tally.finish(
        &config,
        &format!(
            "; dry run, so nothing was sent to {}",
            config.destination(Some(key))
        ),
    ))
}

//! `encode`, and the pass over the inputs that it shares with a dry run.

use std::io::{self, IsTerminal};

use avropub::model::{Counts, EnvelopeWriter, Message};
use avropub::{Config, Encoded, Encoder, Skip};

use super::Global;
use super::exit::{Ended, Exit, Failure};
use super::inputs::{Inputs, passed_over_note, zone_note};
use super::terminal::{self, Bar};

#[derive(clap::Args)]
pub struct Options {
    /// The schema key, from amqp.schemas.subjects
    key: String,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(Default)]
pub struct Tally {
    pub encoded: u64,
    pub invalid: u64,
    pub skipped: u64,
    skip: Option<Skip>,
    zone_applied: bool,
    lines_passed_over: u64,
    stop: Option<Failure>,
}

impl Tally {
    pub fn read(&self) -> u64 {
        self.encoded + self.invalid + self.skipped
    }

    /// Prints the summary, with `more` at its end, and gives the exit code.
    pub fn finish(mut self, config: &Config, more: &str) -> Exit {
        let stopped = self.stop.take().map(Failure::report);
        if stopped != Some(Exit::ClosedPipe) {
            let passed_over = passed_over_note(self.lines_passed_over);
            terminal::say(format_args!(
                "{self}{passed_over}{more}{}",
                zone_note(config, self.zone_applied)
            ));
        }
        stopped.unwrap_or(Exit::of(
            Counts {
                dead: self.invalid,
                ..Counts::default()
            },
            self.skip.as_ref(),
        ))
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} read: {} encoded, {} invalid, {} skipped",
            self.read(),
            self.encoded,
            self.invalid,
            self.skipped
        )
    }
}

pub async fn run(global: &Global, options: Options) -> Ended {
    if io::stdout().is_terminal() {
        return Err(Failure::Other(
            "the output is binary; send it to a file, or pipe it to `avropub decode`".into(),
        ));
    }
    let config = options.inputs.config(global, &options.key)?;
    let (encoder, out) = (
        Encoder::open(config.clone())?,
        EnvelopeWriter::new(terminal::bulk_output()?),
    );
    let (tally, _) = encode_all(
        &encoder,
        &options.key,
        &options.inputs,
        out,
        |out, messages| {
            for message in messages {
                out.write(message)?;
            }
            out.flush()
        },
    )
    .await?;
    Ok(tally.finish(&config, ""))
}

/// Reports each invalid record, and gives the messages of each batch to `take`.
pub async fn encode_all<T: Send + 'static>(
    encoder: &Encoder,
    key: &str,
    inputs: &Inputs,
    mut state: T,
    take: fn(&mut T, &mut dyn Iterator<Item = &Message>) -> io::Result<()>,
) -> Result<(Tally, T), Failure> {
    let (inputs, size) = inputs.open()?;
    let mut batches = encoder.read(key, inputs).await?;
    let work = move || {
        let (mut tally, bar) = (
            Tally {
                skip: batches.skipping().cloned(),
                ..Tally::default()
            },
            Bar::show(size),
        );
        let stop = batches.try_for_each(|batch| {
            let batch = batch?;
            for record in &batch.records {
                match record {
                    Encoded::Message(_) => tally.encoded += 1,
                    Encoded::Skipped(_) => tally.skipped += 1,
                    Encoded::Invalid(letter) => {
                        tally.invalid += 1;
                        terminal::error(letter);
                    }
                }
            }
            tally.lines_passed_over += batch.lines_passed_over;
            tally.zone_applied |= batch.zone_applied;
            bar.advance(batch.bytes_read, &tally);
            let mut messages = batch.records.iter().filter_map(|record| {
                if let Encoded::Message(message) = record {
                    Some(message)
                } else {
                    None
                }
            });
            Ok(take(&mut state, &mut messages)?)
        });
        (
            Tally {
                stop: stop.err(),
                ..tally
            },
            state,
        )
    };
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|cause| Failure::Other(cause.to_string()))
}

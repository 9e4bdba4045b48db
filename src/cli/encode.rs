//! `encode`, and the pass over the inputs that it shares with a dry run.

use std::fmt;
use std::io::{self, IsTerminal};

use avropub::model::{Counts, EnvelopeWriter, Message};
use avropub::pipeline::{Batch, Batches};
use avropub::{Config, Encoded, Encoder, Skip};

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::inputs::{Inputs, passed_over_note, zone_note};
use super::logging;
use super::progress::Bar;
use super::terminal::{self, BulkOutput};

#[derive(clap::Args)]
pub struct Options {
    /// The schema key, from amqp.schemas.subjects
    key: String,
    #[command(flatten)]
    inputs: Inputs,
}

pub async fn run(global: &Global, options: Options) -> Ended {
    if io::stdout().is_terminal() {
        return Err(Failure::Other(
            "the output is binary; send it to a file, or pipe it to `avropub decode`".into(),
        ));
    }
    let config = options.inputs.config(global, &options.key)?;
    let encoder = Encoder::open(config.clone())?;
    let out = EnvelopeWriter::new(terminal::bulk_output()?);
    let pass = encode_all(&encoder, &options.key, &options.inputs, out).await?;
    Ok(pass.tally.report(&config, ""))
}

/// Where the messages of a pass go.
pub trait Sink: Send + 'static {
    fn take(&mut self, message: &Message) -> io::Result<()>;

    /// The next batch may be a long time coming.
    fn end_batch(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for EnvelopeWriter<BulkOutput> {
    fn take(&mut self, message: &Message) -> io::Result<()> {
        self.write(message)
    }

    fn end_batch(&mut self) -> io::Result<()> {
        self.flush()
    }
}

/// One pass over the inputs.
pub struct Pass<S> {
    pub tally: Tally,
    pub sink: S,
}

/// Reports each invalid record, and gives each message to `sink`.
pub async fn encode_all<S: Sink>(
    encoder: &Encoder,
    key: &str,
    inputs: &Inputs,
    sink: S,
) -> Result<Pass<S>, Failure> {
    let opened = inputs.open(encoder.config())?;
    let batches = encoder.read(key, opened.inputs).await?;
    let mut pass = Pass {
        tally: Tally::default(),
        sink,
    };
    pass.tally.skip = batches.skipping().cloned();
    let reading = tokio::task::spawn_blocking(move || {
        let bar = Bar::show(opened.total_bytes);
        pass.tally.failure = pass.read(batches, &bar).err();
        pass
    });
    reading
        .await
        .map_err(|cause| Failure::Other(cause.to_string()))
}

impl<S: Sink> Pass<S> {
    fn read(&mut self, batches: Batches, bar: &Bar) -> Result<(), Failure> {
        for batch in batches {
            let batch = batch?;
            self.tally.add(&batch);
            bar.advance(batch.bytes_read, &self.tally);
            for record in &batch.records {
                if let Encoded::Message(message) = record {
                    self.sink.take(message)?;
                }
            }
            self.sink.end_batch()?;
        }
        Ok(())
    }
}

/// What a pass has seen.
#[derive(Default)]
pub struct Tally {
    pub encoded: u64,
    pub invalid: u64,
    pub skipped: u64,
    /// Why every record was skipped, if the config was the reason.
    skip: Option<Skip>,
    zone_applied: bool,
    lines_passed_over: u64,
    /// Why the pass ended before its inputs did.
    failure: Option<Failure>,
}

impl Tally {
    pub fn read(&self) -> u64 {
        self.encoded + self.invalid + self.skipped
    }

    /// Counts a batch, and prints the error of each invalid record.
    fn add(&mut self, batch: &Batch) {
        for record in &batch.records {
            match record {
                Encoded::Message(_) => self.encoded += 1,
                Encoded::Skipped(_) => self.skipped += 1,
                Encoded::Invalid(letter) => {
                    self.invalid += 1;
                    logging::error(letter);
                }
            }
        }
        self.lines_passed_over += batch.lines_passed_over;
        self.zone_applied |= batch.zone_applied;
    }

    /// Prints any failure, and then the summary with `suffix` after its counts. Returns the exit
    /// code.
    pub fn report(mut self, config: &Config, suffix: &str) -> Exit {
        let exit = match self.failure.take() {
            Some(failure) => failure.report(),
            None => {
                let counts = Counts {
                    dead: self.invalid,
                    ..Counts::default()
                };
                Exit::of(counts, self.skip.as_ref())
            }
        };
        if exit != Exit::ClosedPipe {
            let passed_over = passed_over_note(self.lines_passed_over);
            let zone = zone_note(config, self.zone_applied);
            logging::say(format_args!("{self}{passed_over}{suffix}{zone}"));
        }
        exit
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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

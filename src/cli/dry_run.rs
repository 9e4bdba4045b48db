//! `publish --dry-run`: encodes every record, and shows the first messages.

use std::io;

use avropub::model::{Counts, Message};
use avropub::{Config, Decoder, Encoder};

use super::encode::{Pass, Sink, encode_all};
use super::exit::Ended;
use super::global::Global;
use super::inputs::Inputs;
use super::sending::{DryRun, JsonSummary};
use super::terminal;

struct FirstMessages {
    most: usize,
    messages: Vec<Message>,
}

impl Sink for FirstMessages {
    fn take(&mut self, message: &Message) -> io::Result<()> {
        if self.messages.len() < self.most {
            self.messages.push(message.clone());
        }
        Ok(())
    }
}

/// Shows the first `show` messages, and fills in `json` with what it found.
pub async fn run(
    global: &Global,
    config: &Config,
    key: &str,
    inputs: &Inputs,
    show: usize,
    json: &mut JsonSummary,
) -> Ended {
    let encoder = Encoder::dry_run(config.clone())?;
    let first = FirstMessages {
        most: show,
        messages: Vec::new(),
    };
    let Pass { tally, sink } = encode_all(&encoder, key, inputs, first).await?;

    let mut decoder = Decoder::open(config)?;
    let mut preview = Vec::new();
    for message in &sink.messages {
        preview.push(decoder.preview(message).await?);
    }
    if !global.json {
        for message in &preview {
            terminal::print_json(message)?;
        }
    }

    json.counts = Counts {
        read: tally.read(),
        dead: tally.invalid,
        skipped: tally.encoded + tally.skipped,
        ..Counts::default()
    };
    json.dry_run = Some(DryRun {
        dry_run: true,
        valid: tally.encoded,
        preview,
    });
    let destination = encoder.destination(key);
    let suffix = format!("; dry run, so nothing was sent to {destination}");
    json.destination = Some(destination);
    Ok(tally.report(config, &suffix))
}

//! Logs, errors and summaries on standard error, as text or as JSON.

use std::fmt::{Debug, Display};
use std::io::{self, Write};

use tracing::field::Field;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::progress;
use super::terminal::{Colour, paint, printable};

/// The target of a command's own summary and errors, which are shown whatever `RUST_LOG` says.
const REPORT: &str = "avropub::report";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// The fields that a text line shows after its message. A JSON line has them all.
#[derive(Clone, Copy, PartialEq)]
pub enum TextFields {
    None,
    /// Those that name the message or the caller that the line is about.
    Names,
}

/// Installs the process's subscriber.
pub fn start(format: LogFormat, shown: TextFields) {
    let targets = wanted_targets();
    let is_debugging = targets.would_enable("avropub", &Level::DEBUG);
    let subscriber = tracing_subscriber::registry()
        .with(targets.with_target(REPORT, Level::INFO))
        .with(filter_fn(may_be_shown));
    let lines = fmt::layer().with_target(false);
    match format {
        LogFormat::Text => {
            progress::allow();
            // Fields repeat what the message says, in a form for programs.
            let fields = debug_fn(
                move |out: &mut Writer<'_>, field: &Field, value: &dyn Debug| match field.name() {
                    "message" => write!(out, "{value:?}"),
                    name @ ("key" | "message_id" | "caller") if shown == TextFields::Names => {
                        write!(out, " {name}={value:?}")
                    }
                    name if is_debugging => write!(out, " {name}={value:?}"),
                    _ => Ok(()),
                },
            );
            let text = lines.without_time().with_level(false).fmt_fields(fields);
            subscriber.with(text.with_writer(Terminal)).init();
        }
        LogFormat::Json => {
            let json = lines.json().flatten_event(true).with_writer(io::stderr);
            // With standard error closed, there is nowhere to report that.
            subscriber.with(json.log_internal_errors(false)).init();
        }
    }
}

/// Prints a summary or a remark, whatever the log level is.
pub fn say(message: impl Display) {
    tracing::info!(target: REPORT, "{message}");
}

/// Prints an error, whatever the log level is.
pub fn error(message: impl Display) {
    tracing::error!(target: REPORT, "{message}");
}

/// The levels in `RUST_LOG`. If it gives none for avropub, that is `info`.
fn wanted_targets() -> Targets {
    let targets: Targets = match std::env::var("RUST_LOG") {
        Ok(text) if !text.is_empty() => text.parse().unwrap_or_default(),
        _ => Targets::new(),
    };
    let names_avropub = targets.iter().any(|(target, _level)| target == "avropub");
    if names_avropub || targets.default_level().is_some() {
        return targets;
    }
    targets.with_target("avropub", Level::INFO)
}

fn may_be_shown(metadata: &Metadata<'_>) -> bool {
    // Spans are for applications that collect traces. Here they would only lengthen each line.
    if metadata.is_span() {
        return false;
    }
    // Other libraries' debug logs may hold whole requests, with their credentials.
    metadata.target().starts_with("avropub") || *metadata.level() <= Level::INFO
}

/// Standard error for people. Lines are labelled as a compiler's are, and stay above the progress
/// bar.
struct Terminal;

struct TerminalLine {
    level: Level,
}

impl MakeWriter<'_> for Terminal {
    type Writer = TerminalLine;

    fn make_writer(&self) -> TerminalLine {
        TerminalLine { level: Level::INFO }
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> TerminalLine {
        TerminalLine {
            level: *metadata.level(),
        }
    }
}

impl Write for TerminalLine {
    /// The formatter gives each event whole, in one call.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut line = match self.level {
            Level::ERROR => paint(io::stderr(), Colour::Red, "error: "),
            Level::WARN => paint(io::stderr(), Colour::Yellow, "warning: "),
            Level::INFO => String::new(),
            _ => "debug: ".to_owned(),
        };
        line += &printable(&String::from_utf8_lossy(event));
        // With standard error closed, there is nowhere to report that.
        let _ = progress::suspend(|| io::stderr().write_all(line.as_bytes()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

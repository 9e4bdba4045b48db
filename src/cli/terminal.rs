//! What people read: logs, errors and the progress bar on standard error, and data on standard output.

use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();
/// Hidden until a run shows it. Every line of standard error is written around it.
static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

pub fn start_logging(format: LogFormat) {
    let _ = FORMAT.set(format);
    let asked: Targets = std::env::var("RUST_LOG")
        .ok()
        .filter(|text| !text.is_empty())
        .and_then(|text| text.parse().ok())
        .unwrap_or_default();
    let covers_us =
        asked.default_level().is_some() || asked.iter().any(|(target, _)| target == "avropub");
    let targets = if covers_us {
        asked
    } else {
        asked.with_target("avropub", Level::INFO)
    };
    // Other libraries' debug logs may hold whole requests, credentials among them.
    let no_frames =
        filter_fn(|event| event.target().starts_with("avropub") || *event.level() <= Level::INFO);
    tracing_subscriber::registry()
        .with(Lines)
        .with(targets)
        .with(no_frames)
        .init();
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            fields.push((field.name(), format!("{value:?}")))
        });
        let message = fields
            .iter()
            .position(|(name, _)| *name == "message")
            .map(|at| fields.remove(at).1);
        line(
            *event.metadata().level(),
            &message.unwrap_or_default(),
            &fields,
        );
    }
}

fn line(level: Level, message: &str, fields: &[(&str, String)]) {
    let text = if FORMAT.get() == Some(&LogFormat::Json) {
        let mut json = serde_json::json!({"timestamp": jiff::Timestamp::now().to_string(), "level": level.as_str(), "message": message});
        fields
            .iter()
            .for_each(|(name, value)| json[name] = value.trim_matches('"').into());
        json.to_string()
    } else {
        let details: String = fields
            .iter()
            .filter(|_| level > Level::INFO)
            .map(|(name, value)| format!(" {name}={value}"))
            .collect();
        let label = match level {
            Level::ERROR => paint(io::stderr(), "31", "error: "),
            Level::WARN => paint(io::stderr(), "33", "warning: "),
            Level::INFO => String::new(),
            _ => "debug: ".into(),
        };
        format!("{label}{}{details}", printable(message))
    };
    // With standard error closed there is nobody left to tell.
    let _ = BAR.suspend(|| io::stderr().write_all((text + "\n").as_bytes()));
}

/// Text from records and brokers must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// The text in an ANSI colour, if `stream` is a terminal and `NO_COLOR` is not set.
pub fn paint(stream: impl IsTerminal, colour: &str, text: &str) -> String {
    let is_wanted =
        std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && stream.is_terminal();
    if is_wanted {
        format!("\x1b[1;{colour}m{text}\x1b[0m")
    } else {
        text.to_owned()
    }
}

/// A line that is shown whatever the log level is.
pub fn say(message: impl Display) {
    line(Level::INFO, &message.to_string(), &[]);
}

pub fn error(message: impl Display) {
    line(Level::ERROR, &message.to_string(), &[]);
}

/// A line of standard output.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(&line.to_string()))
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

/// Standard output for bulk data, with none of the standard library's line buffering.
pub fn bulk_output() -> io::Result<io::BufWriter<Box<dyn Write + Send>>> {
    #[cfg(unix)]
    let out = std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?);
    #[cfg(not(unix))]
    let out = io::stdout();
    Ok(io::BufWriter::with_capacity(128 * 1024, Box::new(out)))
}

/// Shows a run's progress on a terminal, until it is dropped.
pub struct Bar;

impl Bar {
    /// `bytes` is the size of the input, if that is known.
    pub fn show(bytes: Option<u64>) -> Bar {
        if FORMAT.get() == Some(&LogFormat::Text) && io::stderr().is_terminal() {
            let template = if bytes.is_some() {
                "{bar:24} {percent:>3}% {eta:>4} {wide_msg}"
            } else {
                "{spinner} {wide_msg}"
            };
            BAR.set_style(
                ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_bar()),
            );
            BAR.set_length(bytes.unwrap_or(0));
            BAR.set_draw_target(ProgressDrawTarget::stderr());
        }
        Bar
    }

    pub fn advance(&self, bytes: u64, counts: impl Display) {
        if !BAR.is_hidden() {
            BAR.set_message(counts.to_string());
            BAR.set_position(bytes);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        BAR.finish_and_clear();
    }
}

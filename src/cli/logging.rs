//! Logs, errors and summaries on standard error, as text or as JSON.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::OnceLock;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::progress;
use super::terminal::{Colour, paint, printable};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn start(format: LogFormat) {
    let _ = FORMAT.set(format);
    if format == LogFormat::Text {
        progress::allow();
    }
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
            Level::ERROR => paint(io::stderr(), Colour::Red, "error: "),
            Level::WARN => paint(io::stderr(), Colour::Yellow, "warning: "),
            Level::INFO => String::new(),
            _ => "debug: ".into(),
        };
        format!("{label}{}{details}", printable(message))
    };
    // With standard error closed there is nobody left to tell.
    let _ = progress::suspend(|| io::stderr().write_all((text + "\n").as_bytes()));
}

/// A line that is shown whatever the log level is.
pub fn say(message: impl Display) {
    line(Level::INFO, &message.to_string(), &[]);
}

pub fn error(message: impl Display) {
    line(Level::ERROR, &message.to_string(), &[]);
}

//! `history`: finds messages by what they said, and shows what became of them.

use std::io::{self, Write};
use std::time::SystemTime;

use avropub::history::{Entry, History, Query};
use avropub::store::{parse_since, parse_until};
use clap::builder::NonEmptyStringValueParser;

use super::exit::{Ended, Exit};
use super::global::Global;
use super::logging::say;
use super::pick::PAGE_SIZE;
use super::terminal;

#[derive(clap::Args)]
pub struct Options {
    /// Only those that contain this text, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    search: Option<String>,
    /// Only this schema key
    #[arg(long)]
    key: Option<String>,
    /// Only this message id
    #[arg(long, value_name = "ID")]
    id: Option<String>,
    /// Only from this date, time or age on, such as 2026-12-29 or 3d. Dates are in UTC
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<SystemTime>,
    /// Only up to this date, time or age. A date includes its whole day
    #[arg(long, value_name = "WHEN", value_parser = parse_until)]
    until: Option<SystemTime>,
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

pub async fn run(global: &Global, options: Options) -> Ended {
    let history = History::open(&global.config()?).await?;
    let mut query = Query {
        search: options.search,
        key: options.key,
        id: options.id,
        since: options.since,
        until: options.until,
        ..Query::default()
    };
    let limit = options.limit.map_or(usize::MAX, |limit| limit as usize);
    let mut out = terminal::bulk_output()?;
    let mut shown = 0;
    let mut left_out = 0;
    while shown < limit {
        let page = history.search(&query, PAGE_SIZE.min(limit - shown)).await?;
        for entry in &page.entries {
            print(&mut out, entry, global.json)?;
        }
        out.flush()?;
        shown += page.entries.len();
        left_out += page.left_out;
        query.before = page.next;
        if page.next.is_none() {
            break;
        }
    }

    say(format_args!("{shown} found"));
    if left_out > 0 {
        tracing::warn!(
            "the history lacks {left_out} or more entries from this period, which could not be \
             stored or were damaged"
        );
    }
    Ok(Exit::Fine)
}

fn print(out: &mut impl Write, entry: &Entry, as_json: bool) -> io::Result<()> {
    if as_json {
        serde_json::to_writer(&mut *out, entry)?;
        return writeln!(out);
    }
    let mut line = format!(
        "{:.3}  {:<9}  {}  {}  ",
        jiff::Timestamp::try_from(entry.time()).unwrap_or_default(),
        entry.outcome.name(),
        entry.key,
        entry.message_id
    );
    if entry.is_elsewhere
        && let Some(destination) = &entry.destination
    {
        line += &format!("for {destination}  ");
    }
    if let Some(error) = &entry.error {
        line += &format!("{error}  ");
    }
    match (entry.record(), entry.json()) {
        (Some(text), _) | (None, Ok(text)) => line += text,
        (None, Err(cause)) => line += &format!("(not decoded: {cause})"),
    }
    writeln!(out, "{}", terminal::printable(&line.replace('\n', " ")))
}

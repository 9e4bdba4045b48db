//! What `outbox` and `dlq` have in common: picking stored entries, and reporting a purge.

use std::io;

use avropub::Filter;
use serde_json::json;

use super::global::Global;
use super::logging::say;
use super::terminal;

/// How many entries a listing reads from the store at a time.
pub const PAGE_SIZE: usize = 1000;

#[derive(clap::Args)]
pub struct Pick {
    /// Only the entries with these ids, as `list` shows them
    #[arg(value_name = "ID", value_parser = clap::value_parser!(i64).range(1..))]
    pub ids: Vec<i64>,
    /// Only this schema key or queue
    #[arg(long)]
    key: Option<String>,
}

impl Pick {
    pub fn filter(&self) -> Filter {
        let mut filter = Filter {
            key: self.key.clone(),
            ..Filter::default()
        };
        if !self.ids.is_empty() {
            filter.ids.clone_from(&self.ids);
        }
        filter
    }
}

/// Picks one entry.
pub fn by_id(id: i64) -> Filter {
    Filter {
        ids: vec![id],
        ..Filter::default()
    }
}

pub fn report_purge(global: &Global, count: u64, noun: &str) -> io::Result<()> {
    say(format_args!("purged {count} {noun}"));
    if global.json {
        terminal::print_json(&json!({"purged": count}))?;
    }
    Ok(())
}

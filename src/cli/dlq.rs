//! `dlq`: list, show, export, retry and delete dead letters.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::SystemTime;

use avropub::corrections::{self, Correction, Format};
use avropub::model::{DeadLetter, Stage};
use avropub::publisher::Retried;
use avropub::store::{parse_since, parse_until};
use avropub::{ErrorKind, Filter, Publisher, Store};
use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::logging::{self, say};
use super::pick::{PAGE_SIZE, Pick, by_id, report_purge};
use super::sending::{Sending, summarize};
use super::{signals, terminal};

const FILTERS: [&str; 7] = ["ids", "key", "stage", "error", "search", "since", "until"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead letters, oldest first
    #[command(after_help = "Example:\n  avropub dlq list --search TRAC-2-1 --since 3d --json")]
    List(Conditions),
    /// Show dead letters in full, with their records or messages
    #[command(after_help = "Example:\n  avropub dlq show 17")]
    Show {
        /// Their ids, as `list` shows them
        #[arg(value_name = "ID", required = true)]
        #[arg(value_parser = clap::value_parser!(i64).range(1..))]
        ids: Vec<i64>,
    },
    /// Print dead records to be corrected, as JSON Lines or a table
    #[command(after_help = "Example:\n  avropub dlq export --csv > fixes.csv\n  \
                            avropub dlq retry --from fixes.csv")]
    Export {
        #[command(flatten)]
        conditions: Conditions,
        /// Write a table that is safe to open in a spreadsheet
        #[arg(long)]
        csv: bool,
    },
    /// Retry dead letters. Each is removed once it is confirmed or held
    #[command(after_help = "Example:\n  avropub dlq retry --error unroutable")]
    #[command(group = filter_or(&["all", "from"]))]
    Retry {
        #[command(flatten)]
        choice: Choice,
        /// Send the records of a corrected export in place of their letters; - is standard input
        #[arg(long, value_name = "FILE", conflicts_with_all = FILTERS, conflicts_with = "all")]
        from: Option<PathBuf>,
        #[command(flatten)]
        sending: Sending,
    },
    /// Delete dead letters
    #[command(after_help = "Example:\n  avropub dlq purge 17 18")]
    #[command(group = filter_or(&["all"]))]
    Purge(Choice),
}

#[derive(clap::Args)]
pub struct Conditions {
    #[command(flatten)]
    pick: Pick,
    /// Only those that failed at this stage: read, encode, send, decode or handle
    #[arg(long)]
    stage: Option<Stage>,
    /// Only those whose error contains this text
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Only those with this text in the record, the error, the source, the batch or the caller, in
    /// any letter case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    search: Option<String>,
    /// Only those that last failed at this time or later: a date in UTC, a time, or an age such as 3d
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<SystemTime>,
    /// Only those that last failed at this time or earlier. A date includes its whole day
    #[arg(long, value_name = "TIME", value_parser = parse_until)]
    until: Option<SystemTime>,
}

impl Conditions {
    fn filter(&self) -> Filter {
        Filter {
            stage: self.stage,
            error: self.error.clone(),
            search: self.search.clone(),
            since: self.since,
            until: self.until,
            ..self.pick.filter()
        }
    }
}

/// Demands a filter or one of the `others`, so that a bare command never touches everything.
fn filter_or(others: &'static [&'static str]) -> ArgGroup {
    ArgGroup::new("which")
        .args(FILTERS)
        .args(others.iter().copied())
        .required(true)
        .multiple(true)
}

#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    conditions: Conditions,
    /// Every dead letter
    #[arg(long, conflicts_with_all = FILTERS)]
    all: bool,
}

impl Choice {
    /// Fails if it names an id that no dead letter has.
    async fn checked_filter(&self, store: &Store) -> Result<Filter, Failure> {
        for &id in &self.conditions.pick.ids {
            if store.count_dead_letters(&by_id(id)).await? == 0 {
                return Err(no_such_letter(id));
            }
        }
        Ok(self.conditions.filter())
    }
}

fn no_such_letter(id: i64) -> Failure {
    Failure::Other(format!("there is no dead letter {id}"))
}

pub async fn run(global: &Global, command: Command) -> Ended {
    let config = global.config()?;
    let store = Store::open(&config).await?;
    match command {
        Command::List(conditions) => list(global, &store, conditions.filter()).await,
        Command::Show { ids } => show(global, &store, &ids).await,
        Command::Export { conditions, csv } => {
            let format = if csv { Format::Csv } else { Format::JsonLines };
            export(&store, &conditions.filter(), format).await
        }
        Command::Retry {
            from: Some(path),
            sending,
            ..
        } => {
            let corrections = read_corrections(&path)?;
            let publisher = sending.open(config).await?;
            retry(global, &publisher, publisher.retry_corrected(&corrections)).await
        }
        Command::Retry {
            choice, sending, ..
        } => {
            let filter = choice.checked_filter(&store).await?;
            let publisher = sending.open(config).await?;
            retry(global, &publisher, publisher.retry_dead_letters(&filter)).await
        }
        Command::Purge(choice) => {
            let filter = choice.checked_filter(&store).await?;
            let count = store.purge_dead_letters(&filter).await?;
            report_purge(global, count, "dead letter(s)")?;
            Ok(Exit::Fine)
        }
    }
}

async fn list(global: &Global, store: &Store, mut filter: Filter) -> Ended {
    let mut out = terminal::bulk_output()?;
    let mut count = 0;
    loop {
        let page = store.dead_letters(&filter, PAGE_SIZE).await?;
        let Some(last) = page.last() else { break };
        filter.after = last.id;
        count += page.len();
        for letter in &page {
            if global.json {
                serde_json::to_writer(&mut out, letter).map_err(io::Error::from)?;
            } else {
                out.write_all(terminal::printable(&one_line(letter)).as_bytes())?;
            }
            out.write_all(b"\n")?;
        }
        out.flush()?;
    }
    say(format_args!("{count} dead letter(s)"));
    Ok(Exit::Fine)
}

fn one_line(letter: &DeadLetter) -> String {
    let stage = letter.stage.name();
    format!("{:>6}  {stage:<6}  {}  {letter}", letter.id, letter.key).replace('\n', " ")
}

async fn show(global: &Global, store: &Store, ids: &[i64]) -> Ended {
    for &id in ids {
        let Some(letter) = store.dead_letters(&by_id(id), 1).await?.pop() else {
            return Err(no_such_letter(id));
        };
        if global.json {
            terminal::print_json(&letter)?;
        } else {
            terminal::print(serde_json::to_string_pretty(&letter).map_err(io::Error::from)?)?;
        }
    }
    Ok(Exit::Fine)
}

async fn export(store: &Store, filter: &Filter, format: Format) -> Ended {
    let exported = corrections::export(store, filter, format, terminal::bulk_output()?).await?;
    say(format_args!("{} dead record(s)", exported.records));
    if exported.left_out > 0 {
        say(format_args!(
            "{} dead letter(s) are messages or damaged, and so cannot be corrected; \
             see `avropub dlq list`",
            exported.left_out
        ));
    }
    Ok(Exit::Fine)
}

fn read_corrections(path: &Path) -> Result<Vec<Correction>, Failure> {
    if path == Path::new("-") {
        return Ok(corrections::read("standard input", io::stdin())?);
    }
    let name = path.display().to_string();
    let file =
        File::open(path).map_err(|cause| Failure::Other(format!("cannot read {name}: {cause}")))?;
    Ok(corrections::read(&name, file)?)
}

async fn retry(
    global: &Global,
    publisher: &Publisher,
    retrying: impl Future<Output = avropub::Result<Retried>>,
) -> Ended {
    let stop = signals::stop()?;
    let mut retrying = pin!(retrying);
    let retried = tokio::select! {
        retried = &mut retrying => retried,
        () = stop => {
            // Closing settles or holds the letters that are in flight, and that ends the retry.
            let (retried, _closed) = tokio::join!(retrying, publisher.close());
            retried
        }
    };
    publisher.close().await?;
    let retried = retried?;

    report_leftovers(&retried);
    summarize(global, publisher, retried.counts, "")?;
    if retried.stop.is_some() {
        Ok(Exit::Stopped)
    } else if retried.elsewhere > 0 {
        Ok(Exit::Dead)
    } else {
        Ok(Exit::of(retried.counts, retried.skip.as_ref()))
    }
}

/// Says why letters were not sent, other than by failing again.
fn report_leftovers(retried: &Retried) {
    for refusal in &retried.refused {
        logging::error(refusal);
    }
    if retried.gone > 0 {
        say(format_args!(
            "{} correction(s) were passed over, as their letters have been sent or deleted",
            retried.gone
        ));
    }
    if let Some(skip) = &retried.skip {
        tracing::warn!("skipped, and still in the store: {}", skip.reason());
    }
    match &retried.stop {
        Some(cause) if cause.kind() == ErrorKind::Closed => {
            logging::error("interrupted; the rest are still in the store");
        }
        Some(cause) => logging::error(cause),
        None => {}
    }
    if retried.elsewhere > 0 {
        logging::error(format_args!(
            "{} dead letter(s) are for a destination that this config does not reach; \
             see `avropub outbox retarget`",
            retried.elsewhere
        ));
    }
}

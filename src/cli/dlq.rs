//! `dlq`: list, show, retry and delete dead letters.

use std::pin::pin;

use avropub::model::{DeadLetter, Stage};
use avropub::publisher::Retried;
use avropub::{ErrorKind, Filter, Publisher, Store};
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::logging::{self, say};
use super::pick::{PAGE_SIZE, Pick, by_id, report_purge};
use super::sending::{Sending, summarize};
use super::{signals, terminal};

const FILTERS: [&str; 4] = ["ids", "key", "stage", "error"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead letters, oldest first
    #[command(after_help = "Example:\n  avropub dlq list --stage encode --json")]
    List(Conditions),
    /// Show dead letters in full, with their records or messages
    #[command(after_help = "Example:\n  avropub dlq show 17")]
    Show {
        /// Their ids, as `list` shows them
        #[arg(value_name = "ID", required = true)]
        #[arg(value_parser = clap::value_parser!(i64).range(1..))]
        ids: Vec<i64>,
    },
    /// Retry dead letters. Each is removed once it is confirmed or held
    #[command(after_help = "Example:\n  avropub dlq retry --error unroutable")]
    Retry {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        sending: Sending,
    },
    /// Delete dead letters
    #[command(after_help = "Example:\n  avropub dlq purge 17 18")]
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
}

impl Conditions {
    fn filter(&self) -> Filter {
        Filter {
            stage: self.stage,
            error: self.error.clone(),
            ..self.pick.filter()
        }
    }
}

/// Either conditions or `--all` must be given, so that a bare command never touches everything.
#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    conditions: Conditions,
    /// Every dead letter
    #[arg(long, required_unless_present_any = FILTERS, conflicts_with_all = FILTERS)]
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
        Command::Retry { choice, sending } => {
            let filter = choice.checked_filter(&store).await?;
            let publisher = sending.open(config).await?;
            retry(global, &publisher, &filter).await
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
    let mut count = 0;
    loop {
        let page = store.dead_letters(&filter, PAGE_SIZE).await?;
        let Some(last) = page.last() else { break };
        filter.after = last.id;
        count += page.len();
        for letter in &page {
            if global.json {
                terminal::print_json(letter)?;
            } else {
                terminal::print(one_line(letter))?;
            }
        }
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
            terminal::print(format_args!("{:#}", json!(letter)))?;
        }
    }
    Ok(Exit::Fine)
}

async fn retry(global: &Global, publisher: &Publisher, filter: &Filter) -> Ended {
    let stop = signals::stop()?;
    let mut retrying = pin!(publisher.retry_dead_letters(filter));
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

/// Says why letters are still in the store without having failed again.
fn report_leftovers(retried: &Retried) {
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

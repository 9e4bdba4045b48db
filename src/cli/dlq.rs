//! `dlq`.

use avropub::model::Stage;
use avropub::{ErrorKind, Filter, Publisher, Store};

use super::exit::{Ended, Exit, Failure};
use super::outbox::{self, purged};
use super::sending::{Sending, summarize};
use super::terminal::{self, say};
use super::{Global, signals};

const FILTERS: [&str; 4] = ["ids", "key", "stage", "error"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead letters, oldest first
    #[command(after_help = "Example:\n  avropub dlq list --stage encode --json")]
    List(Pick),
    /// Show dead letters whole, with their records or messages
    #[command(after_help = "Example:\n  avropub dlq show 17")]
    Show {
        #[arg(value_name = "ID", required = true, value_parser = clap::value_parser!(i64).range(1..))]
        ids: Vec<i64>,
    },
    /// Try dead letters again; each leaves the store once it is confirmed or held
    #[command(after_help = "Example:\n  avropub dlq retry --error unroutable")]
    Retry {
        #[command(flatten)]
        pick: Deliberate,
        #[command(flatten)]
        sending: Sending,
    },
    /// Delete dead letters
    #[command(after_help = "Example:\n  avropub dlq purge 17 18")]
    Purge(Deliberate),
}

#[derive(clap::Args)]
#[group(id = "dead")]
pub struct Pick {
    #[command(flatten)]
    entries: outbox::Pick,
    /// Only those that failed at this stage: read, encode, send, decode or handle
    #[arg(long)]
    stage: Option<Stage>,
    /// Only those whose error holds this text
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
}

/// A choice that must be made, so that a bare command never touches everything.
#[derive(clap::Args)]
pub struct Deliberate {
    #[command(flatten)]
    pick: Pick,
    /// Every dead letter
    #[arg(long, required_unless_present_any = FILTERS, conflicts_with_all = FILTERS)]
    all: bool,
}

impl From<Pick> for Filter {
    fn from(pick: Pick) -> Filter {
        Filter {
            stage: pick.stage,
            error: pick.error,
            ..pick.entries.into()
        }
    }
}

pub async fn run(global: &Global, command: Command) -> Ended {
    let config = global.config()?;
    let store = Store::open(&config).await?;
    match command {
        Command::List(pick) => list(global, &store, pick.into()).await?,
        Command::Show { ids } => {
            for id in ids {
                let letter = store
                    .dead_letters(
                        &Filter {
                            ids: vec![id],
                            ..Filter::default()
                        },
                        1,
                    )
                    .await?
                    .pop();
                let letter = letter
                    .ok_or_else(|| Failure::Other(format!("there is no dead letter {id}")))?;
                if global.json {
                    terminal::print_json(&letter)?
                } else {
                    terminal::print(format_args!("{:#}", serde_json::json!(letter)))?
                }
            }
        }
        Command::Purge(chosen) => purged(
            global,
            store
                .purge_dead_letters(&existing(&store, chosen).await?)
                .await?,
            "dead letter(s)",
        )?,
        Command::Retry { pick, sending } => {
            return retry(
                global,
                &existing(&store, pick).await?,
                &sending.open(config).await?,
            )
            .await;
        }
    }
    Ok(Exit::Fine)
}

async fn retry(global: &Global, filter: &Filter, publisher: &Publisher) -> Ended {
    let (mut retrying, stop) = (
        std::pin::pin!(publisher.retry_dead_letters(filter)),
        signals::stop()?,
    );
    let retried = tokio::select! {
        retried = &mut retrying => retried,
        // Closing settles or holds what has been taken up, and that ends the retry.
        () = stop => tokio::join!(retrying, publisher.close()).0,
    };
    publisher.close().await?;
    let retried = retried?;
    retried
        .skip
        .iter()
        .for_each(|skip| tracing::warn!("skipped, and still in the store: {}", skip.reason()));
    match &retried.stop {
        Some(cause) if cause.kind() == ErrorKind::Closed => {
            terminal::error("interrupted; the rest are still in the store")
        }
        stop => stop.iter().for_each(terminal::error),
    }
    if retried.elsewhere > 0 {
        terminal::error(format_args!(
            "{} dead letter(s) are for a destination that this config does not reach; see `avropub outbox retarget`",
            retried.elsewhere
        ));
    }
    summarize(global, publisher, retried.counts, "")?;
    Ok(match (retried.stop, retried.elsewhere) {
        (Some(_), _) => Exit::Stopped,
        (_, 1..) => Exit::Dead,
        _ => Exit::of(retried.counts, retried.skip.as_ref()),
    })
}

async fn existing(store: &Store, chosen: Deliberate) -> Result<Filter, Failure> {
    outbox::existing(chosen.pick.into(), "dead letter", async |one| {
        Ok(store.count_dead_letters(&one).await? > 0)
    })
    .await
}

async fn list(global: &Global, store: &Store, mut filter: Filter) -> Result<(), Failure> {
    let mut count = 0;
    loop {
        let page = store.dead_letters(&filter, 1000).await?;
        let Some(last) = page.last() else { break };
        (filter.after, count) = (last.id, count + page.len());
        for letter in page {
            let line = || {
                format!(
                    "{:>6}  {:<6}  {}  {letter}",
                    letter.id,
                    letter.stage.name(),
                    letter.key
                )
                .replace('\n', " ")
            };
            if global.json {
                terminal::print_json(&letter)?
            } else {
                terminal::print(line())?
            }
        }
    }
    say(format_args!("{count} dead letter(s)"));
    Ok(())
}

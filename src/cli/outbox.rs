//! `outbox`.

use avropub::model::Counts;
use avropub::{Filter, Store};

use super::exit::{Ended, Exit, Failure};
use super::sending::{Sending, summarize, tell_outbox};
use super::terminal::{self, say};
use super::{Global, signals};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List held messages, oldest first
    #[command(after_help = "Example:\n  avropub outbox list --json")]
    List(Pick),
    /// Send the held messages that are for this config's broker
    #[command(after_help = "Example:\n  avropub outbox flush --wait 5m")]
    Flush(Sending),
    /// Tie what is stored for another broker or exchange to this config's own
    #[command(after_help = "Example:\n  avropub outbox retarget --from old-host")]
    Retarget {
        /// Only what is stored for a destination that holds this text; needed if there are several brokers
        #[arg(long, value_name = "TEXT")]
        from: Option<String>,
        /// Everything that this config does not reach, whichever broker it is for
        #[arg(long, conflicts_with = "from")]
        all: bool,
    },
    /// Delete held messages without sending them
    #[command(after_help = "Example:\n  avropub outbox purge --key volume_tracking")]
    Purge {
        #[command(flatten)]
        pick: Pick,
        /// Every held message
        #[arg(long, required_unless_present_any = ["ids", "key"], conflicts_with_all = ["ids", "key"])]
        all: bool,
    },
}

#[derive(clap::Args)]
pub struct Pick {
    /// Only these entries
    #[arg(value_name = "ID", value_parser = clap::value_parser!(i64).range(1..))]
    ids: Vec<i64>,
    /// Only this schema key or queue
    #[arg(long)]
    key: Option<String>,
}

impl From<Pick> for Filter {
    fn from(pick: Pick) -> Filter {
        let any_id = Filter {
            key: pick.key,
            ..Filter::default()
        };
        if pick.ids.is_empty() {
            any_id
        } else {
            Filter {
                ids: pick.ids,
                ..any_id
            }
        }
    }
}

pub async fn run(global: &Global, command: Command) -> Ended {
    let config = global.config()?;
    match command {
        Command::List(pick) => list(global, &Store::open(&config).await?, pick.into()).await?,
        Command::Flush(sending) => return flush(global, config, &sending).await,
        Command::Retarget { from, all } => {
            let moved = Store::open(&config)
                .await?
                .retarget(from.as_deref().or(all.then_some("")))
                .await?;
            let (held, dead, checkpoints) = (moved.held, moved.dead_letters, moved.checkpoints);
            say(format_args!(
                "moved {held} held message(s), {dead} dead letter(s) and {checkpoints} checkpoint(s) to {}",
                config.destination(None)
            ));
            global
                .json
                .then(|| terminal::print_json(&moved))
                .transpose()?;
        }
        Command::Purge { pick, .. } => {
            let store = Store::open(&config).await?;
            let is_there = async |one: Filter| Ok(!store.held(&one, 1).await?.is_empty());
            let filter = existing(pick.into(), "held message", is_there).await?;
            purged(global, store.purge_held(&filter).await?, "held message(s)")?
        }
    }
    Ok(Exit::Fine)
}

/// The filter, unless it names an entry that is not there.
pub async fn existing(
    filter: Filter,
    what: &str,
    is_there: impl AsyncFn(Filter) -> avropub::Result<bool>,
) -> Result<Filter, Failure> {
    for &id in filter.ids.iter().filter(|id| **id != Filter::ANY_ID) {
        if !is_there(Filter {
            ids: vec![id],
            ..Filter::default()
        })
        .await?
        {
            return Err(Failure::Other(format!("there is no {what} {id}")));
        }
    }
    Ok(filter)
}

pub fn purged(global: &Global, count: u64, what: &str) -> std::io::Result<()> {
    say(format_args!("purged {count} {what}"));
    if global.json {
        terminal::print_json(&serde_json::json!({"purged": count}))
    } else {
        Ok(())
    }
}

async fn list(global: &Global, store: &Store, mut filter: Filter) -> Result<(), Failure> {
    let mut count = 0;
    loop {
        let page = store.held(&filter, 1000).await?;
        let Some(last) = page.last() else { break };
        (filter.after, count) = (last.id, count + page.len());
        for held in page {
            let message = &held.message;
            let reach = if held.reachable {
                ""
            } else {
                " (not this config's)"
            };
            let damage = if held.damaged { " (damaged)" } else { "" };
            match global.json {
                true => terminal::print_json(&held)?,
                false => terminal::print(format_args!(
                    "{:>6}  {}  {}  priority {}  {}{reach}{damage}",
                    held.id,
                    message.wire_id(),
                    held.key,
                    message.priority().get(),
                    held.destination
                ))?,
            }
        }
    }
    say(format_args!("{count} held message(s)"));
    Ok(())
}

async fn flush(global: &Global, config: avropub::Config, sending: &Sending) -> Ended {
    if !config.enabled {
        return Err(Failure::Other(avropub::Skip::Disabled.reason().into()));
    }
    let (publisher, stop) = (sending.open(config).await?, signals::stop()?);
    let flushed = tokio::select! {
        flushed = publisher.flush(publisher.config().producer.wait) => flushed?,
        () = stop => Default::default(),
    };
    publisher.close().await?;
    let status = publisher.status();
    let (confirmed, held, dead) = (status.confirmed, status.held, status.dead_from_outbox);
    let counts = Counts {
        read: confirmed + held + dead,
        confirmed,
        held,
        dead,
        skipped: 0,
    };
    tell_outbox(&publisher, counts);
    flushed.stop.iter().for_each(terminal::error);
    summarize(
        global,
        &publisher,
        counts,
        &flushed
            .reason
            .map(|reason| format!("\n  held: {reason}"))
            .unwrap_or_default(),
    )?;
    Ok(if flushed.stop.is_some() {
        Exit::Stopped
    } else {
        Exit::of(counts, None)
    })
}

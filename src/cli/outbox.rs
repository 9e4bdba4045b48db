//! `outbox`: list, send, retarget and delete held messages.

use avropub::model::Counts;
use avropub::publisher::Flushed;
use avropub::store::HeldMessage;
use avropub::{Config, Filter, Skip, Store};

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::logging::{self, say};
use super::pick::{PAGE_SIZE, Pick, by_id, report_purge};
use super::sending::{Sending, report_outbox, summarize};
use super::{signals, terminal};

const FILTERS: [&str; 2] = ["ids", "key"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List held messages, oldest first
    #[command(after_help = "Example:\n  avropub outbox list --json")]
    List(Pick),
    /// Send the held messages that are for this config's broker
    #[command(after_help = "Example:\n  avropub outbox flush --wait 5m")]
    Flush(Sending),
    /// Move held messages, dead letters and checkpoints from another destination to this config's
    #[command(after_help = "Example:\n  avropub outbox retarget --from old-host")]
    Retarget {
        /// Move only from destinations that contain this text. With several old brokers, this or
        /// --all is needed
        #[arg(long, value_name = "TEXT")]
        from: Option<String>,
        /// Move from every destination that this config does not send to
        #[arg(long, conflicts_with = "from")]
        all: bool,
    },
    /// Delete held messages without sending them
    #[command(after_help = "Example:\n  avropub outbox purge --key volume_tracking")]
    Purge {
        #[command(flatten)]
        pick: Pick,
        /// Every held message
        #[arg(long, required_unless_present_any = FILTERS, conflicts_with_all = FILTERS)]
        all: bool,
    },
}

pub async fn run(global: &Global, command: Command) -> Ended {
    let config = global.config()?;
    match command {
        Command::List(pick) => list(global, &config, pick.filter()).await,
        Command::Flush(sending) => flush(global, config, &sending).await,
        // Every destination contains the empty text.
        Command::Retarget { all: true, .. } => retarget(global, &config, Some("")).await,
        Command::Retarget { from, .. } => retarget(global, &config, from.as_deref()).await,
        Command::Purge { pick, .. } => purge(global, &config, &pick).await,
    }
}

async fn list(global: &Global, config: &Config, mut filter: Filter) -> Ended {
    let store = Store::open(config).await?;
    let mut count = 0;
    loop {
        let page = store.held(&filter, PAGE_SIZE).await?;
        let Some(last) = page.last() else { break };
        filter.after = last.id;
        count += page.len();
        for held in &page {
            if global.json {
                terminal::print_json(held)?;
            } else {
                terminal::print(describe(held))?;
            }
        }
    }
    say(format_args!("{count} held message(s)"));
    Ok(Exit::Fine)
}

fn describe(held: &HeldMessage) -> String {
    let mut line = format!(
        "{:>6}  {}  {}  priority {}  {}",
        held.id,
        held.message.wire_id(),
        held.key,
        held.message.priority().get(),
        held.destination
    );
    if !held.reachable {
        line += " (not this config's)";
    }
    if held.damaged {
        line += " (damaged)";
    }
    line
}

async fn flush(global: &Global, config: Config, sending: &Sending) -> Ended {
    if !config.enabled {
        return Err(Failure::Other(Skip::Disabled.reason().into()));
    }
    let publisher = sending.open(config).await?;
    let stop = signals::stop()?;
    let flushed = tokio::select! {
        flushed = publisher.flush(publisher.config().producer.wait) => flushed?,
        () = stop => Flushed::default(),
    };
    publisher.close().await?;

    let status = publisher.status();
    let counts = Counts {
        read: status.confirmed + status.held + status.dead_from_outbox,
        confirmed: status.confirmed,
        held: status.held,
        dead: status.dead_from_outbox,
        skipped: 0,
    };
    report_outbox(&publisher, counts);
    let mut exit = Exit::of(counts, None);
    if let Some(cause) = flushed.stop {
        logging::error(cause);
        exit = Exit::Stopped;
    }
    let suffix = match flushed.reason {
        Some(reason) => format!("\n  held: {reason}"),
        None => String::new(),
    };
    summarize(global, &publisher, counts, &suffix)?;
    Ok(exit)
}

async fn retarget(global: &Global, config: &Config, from: Option<&str>) -> Ended {
    let moved = Store::open(config).await?.retarget(from).await?;
    say(format_args!(
        "moved {} held message(s), {} dead letter(s) and {} checkpoint(s) to {}",
        moved.held,
        moved.dead_letters,
        moved.checkpoints,
        config.destination(None)
    ));
    if global.json {
        terminal::print_json(&moved)?;
    }
    Ok(Exit::Fine)
}

async fn purge(global: &Global, config: &Config, pick: &Pick) -> Ended {
    let store = Store::open(config).await?;
    for &id in &pick.ids {
        if store.held(&by_id(id), 1).await?.is_empty() {
            return Err(Failure::Other(format!("there is no held message {id}")));
        }
    }
    let count = store.purge_held(&pick.filter()).await?;
    report_purge(global, count, "held message(s)")?;
    Ok(Exit::Fine)
}

//! `bus`: the local bus's subscriptions.

use avropub::consumer::LocalBus;

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::logging::say;
use super::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List subscriptions, and whether their processes are still running
    #[command(after_help = "Example:\n  avropub bus list --json")]
    List,
    /// Remove the subscriptions of dead processes, and requeue their unacknowledged messages
    #[command(after_help = "Example:\n  avropub bus clean")]
    Clean,
}

pub async fn run(global: &Global, command: Command) -> Ended {
    let bus = LocalBus::new(&global.config()?);
    match command {
        Command::List => list(global, &bus).await?,
        Command::Clean => {
            let count = bus.clean().await?;
            say(format_args!("removed {count} dead subscription(s)"));
        }
    }
    Ok(Exit::Fine)
}

async fn list(global: &Global, bus: &LocalBus) -> Result<(), Failure> {
    for subscription in bus.subscriptions().await? {
        if global.json {
            terminal::print_json(&subscription)?;
            continue;
        }
        terminal::print(format_args!(
            "{:>6}  {}  pid {}  since {}  {} unacknowledged  {}",
            subscription.id,
            if subscription.alive { "live" } else { "dead" },
            subscription.pid,
            subscription.since,
            subscription.unacked,
            subscription.queue
        ))?;
    }
    Ok(())
}

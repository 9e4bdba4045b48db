//! `bus`: the local bus's subscriptions.

use avropub::consumer::LocalBus;

use super::Global;
use super::exit::{Ended, Exit};
use super::terminal::{self, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List subscriptions, live and dead
    #[command(after_help = "Example:\n  avropub bus list --json")]
    List,
    /// Remove dead subscriptions, and give back what they had not acknowledged
    #[command(after_help = "Example:\n  avropub bus clean")]
    Clean,
}

pub async fn run(global: &Global, command: Command) -> Ended {
    let bus = LocalBus::new(&global.config()?);
    match command {
        Command::Clean => say(format_args!(
            "removed {} dead subscription(s)",
            bus.clean().await?
        )),
        Command::List => {
            for found in bus.subscriptions().await? {
                let state = if found.alive { "live" } else { "dead" };
                let line = format!(
                    "{:>6}  {state}  pid {}  since {}  {} unacknowledged  {}",
                    found.id, found.pid, found.since, found.unacked, found.queue
                );
                if global.json {
                    terminal::print_json(&found)?
                } else {
                    terminal::print(line)?
                }
            }
        }
    }
    Ok(Exit::Fine)
}

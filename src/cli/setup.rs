//! `setup`: declares the exchange, the queues and their bindings, and creates the relay's table.

use avropub::{Consumer, Relay};

use super::exit::{Ended, Exit};
use super::global::Global;
use super::logging::say;
use super::terminal;

pub async fn run(global: &Global) -> Ended {
    let config = global.config()?;
    let destination = config.destination(None);
    let mut declared = Consumer::open(config.clone())?.set_up().await?;
    if let Some(set_up) = Relay::set_up(&config).await? {
        let state = if set_up.created { "" } else { ", as it was" };
        declared.push(format!("table {}{state}", set_up.table));
    }
    if global.json {
        terminal::print_json(&declared)?;
    } else {
        for line in &declared {
            terminal::print(line)?;
        }
    }
    say(format_args!("set up {destination}"));
    Ok(Exit::Fine)
}

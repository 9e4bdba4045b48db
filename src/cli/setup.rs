//! `setup`: declares the exchange, the queues and their bindings.

use avropub::Consumer;

use super::exit::{Ended, Exit};
use super::global::Global;
use super::logging::say;
use super::terminal;

pub async fn run(global: &Global) -> Ended {
    let config = global.config()?;
    let destination = config.destination(None);
    let declared = Consumer::open(config)?.set_up().await?;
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

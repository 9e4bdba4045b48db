//! `setup`.

use avropub::Consumer;

use super::Global;
use super::exit::{Ended, Exit};
use super::terminal::{self, say};

pub async fn run(global: &Global) -> Ended {
    let config = global.config()?;
    let (destination, declared) = (
        config.destination(None),
        Consumer::open(config)?.set_up().await?,
    );
    if global.json {
        terminal::print_json(&declared)?
    } else {
        declared.iter().try_for_each(terminal::print)?
    }
    say(format_args!("set up {destination}"));
    Ok(Exit::Fine)
}

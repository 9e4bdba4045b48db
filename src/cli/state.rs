//! `state`: move a state directory's content into the database of `state_url`.

use std::path::PathBuf;

use avropub::Store;

use super::exit::{Ended, Exit};
use super::global::Global;
use super::logging::say;
use super::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move all that a state directory stores into the database of state_url. It can be repeated
    #[command(after_help = "Example:\n  \
                            AVROPUB_STATE_URL=postgres://avropub@db/avropub avropub state move")]
    Move {
        /// The directory [default: the config's state_dir]
        directory: Option<PathBuf>,
    },
}

pub async fn run(global: &Global, command: Command) -> Ended {
    let Command::Move { directory } = command;
    let config = global.config()?;
    let directory = directory.unwrap_or_else(|| config.state_dir.clone());
    let moved = Store::move_directory(&config, &directory).await?;
    if global.json {
        terminal::print_json(&moved)?;
    }
    say(format_args!(
        "moved {} held message(s), {} dead letter(s), {} checkpoint(s) and {} answer(s) from {}",
        moved.held,
        moved.dead_letters,
        moved.checkpoints,
        moved.answers,
        directory.display()
    ));
    Ok(Exit::Fine)
}

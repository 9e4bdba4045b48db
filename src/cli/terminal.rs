//! Standard output, and how text is made fit for a terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};

use serde::Serialize;

const BULK_BUFFER_BYTES: usize = 128 * 1024;

/// Each has the number of its ANSI code.
#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// Replaces control characters, so that text from records and brokers cannot steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// The text in bold colour, if `stream` is a terminal and `NO_COLOR` is not set.
pub fn paint(stream: impl IsTerminal, colour: Colour, text: &str) -> String {
    let is_turned_off = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if is_turned_off || !stream.is_terminal() {
        return text.to_owned();
    }
    format!("\x1b[1;{}m{text}\x1b[0m", colour as u8)
}

/// Prints a line on standard output.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(&line.to_string()))
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

pub type BulkOutput = BufWriter<Box<dyn Write + Send>>;

/// Standard output for bulk data, without the standard library's flush after each line.
pub fn bulk_output() -> io::Result<BulkOutput> {
    #[cfg(unix)]
    let out = {
        use std::os::fd::AsFd;
        std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?)
    };
    #[cfg(not(unix))]
    let out = io::stdout();
    Ok(BufWriter::with_capacity(BULK_BUFFER_BYTES, Box::new(out)))
}

//! The arguments that say what to read and how.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use avropub::input::{Backslash, BytesEncoding, DateOrder, DecimalMark, InputSettings};
use avropub::{Config, Input};

use super::Global;

#[derive(clap::Args)]
pub struct Inputs {
    /// JSON, JSON Lines, CSV or TSV; none, or -, is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The pipeline to use, in place of the subject's own
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// The zone of times that name none, such as UTC or Europe/London
    #[arg(
        long,
        value_name = "ZONE",
        allow_hyphen_values = true,
        help_heading = "Input"
    )]
    timezone: Option<String>,
    /// How to read 12/08/2024: dmy or mdy
    #[arg(long, value_name = "ORDER", help_heading = "Input")]
    date_order: Option<DateOrder>,
    /// How to read 13,258: point or comma
    #[arg(long, value_name = "MARK", help_heading = "Input")]
    decimal_mark: Option<DecimalMark>,
    /// The cells that mean null, with commas between, in place of NULL and \N
    #[arg(
        long,
        value_name = "WORDS",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Input"
    )]
    null_values: Option<Vec<String>>,
    /// The encoding of a file that is not UTF-8 and has no byte order mark, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    encoding: Option<String>,
    /// How to read \t and \n in a table: escape or text
    #[arg(long, value_name = "MEANING", help_heading = "Input")]
    backslash: Option<Backslash>,
    /// How text spells bytes and decimals: text, base64, hex or latin1
    #[arg(long, value_name = "ENCODING", help_heading = "Input")]
    bytes: Option<BytesEncoding>,
}

impl Inputs {
    /// The config, with these arguments in place of its own settings.
    pub fn config(&self, global: &Global, key: &str) -> avropub::Result<Config> {
        let mut config = global.config()?;
        let given = InputSettings {
            timezone: self.timezone.clone(),
            date_order: self.date_order,
            decimal_mark: self.decimal_mark,
            null_values: self.null_values.clone(),
            encoding: self.encoding.clone(),
            backslash: self.backslash,
            bytes: self.bytes,
        };
        config.input = given.or(&config.input);
        if let Some(pipeline) = &self.pipeline {
            config.use_pipeline(key, pipeline);
        }
        Ok(config)
    }

    /// The inputs, and their size if none is a pipe.
    pub fn open(&self) -> avropub::Result<(Vec<Input>, Option<u64>)> {
        let standard_input = || {
            if io::stdin().is_terminal() {
                super::terminal::say("reading records from the terminal; end with Ctrl-D");
            }
            Input::stdin()
        };
        let open = |path: &PathBuf| {
            if path.as_os_str() == "-" {
                Ok(standard_input())
            } else {
                Input::file(path)
            }
        };
        let inputs = if self.files.is_empty() {
            vec![standard_input()]
        } else {
            self.files.iter().map(open).collect::<Result<_, _>>()?
        };
        let size = inputs.iter().map(Input::size).sum();
        Ok((inputs, size))
    }
}

/// The part of a summary that says which zone was assumed.
pub fn zone_note(config: &Config, was_applied: bool) -> String {
    let zone = config.input.timezone.as_ref().filter(|_| was_applied);
    zone.map(|zone| format!("; times with no zone were read as {zone} (input.timezone)"))
        .unwrap_or_default()
}

/// The part of a summary that counts the lines which held no record.
pub fn passed_over_note(lines: u64) -> String {
    match lines {
        0 => String::new(),
        1 => "; passed over 1 line with no record".to_owned(),
        _ => format!("; passed over {lines} lines with no record"),
    }
}

//! The arguments that say what to read and how.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use avropub::input::{Backslash, BytesEncoding, DateOrder, DecimalMark, InputSettings};
use avropub::{Config, DatabaseUrl, Input};

use super::exit::Failure;
use super::global::Global;
use super::logging::say;

#[derive(clap::Args)]
pub struct Inputs {
    /// Files of JSON, JSON Lines, CSV, TSV, .xlsx or Avro, with or without gzip. With none, or
    /// with -, standard input is read
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read the rows of this SQL query instead of files, in a read-only transaction
    #[arg(
        long,
        value_name = "SQL",
        conflicts_with = "files",
        allow_hyphen_values = true
    )]
    query: Option<String>,
    /// The database for --query, as postgres://... or mysql://... The default is relay.url
    // It is parsed later, because clap's errors would show its password.
    #[arg(long, value_name = "URL", requires = "query")]
    from: Option<String>,
    /// Use this pipeline instead of the one that the config gives the key
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// The time zone of times that have none, such as UTC or Europe/London
    #[arg(
        long,
        value_name = "ZONE",
        allow_hyphen_values = true,
        help_heading = "Input"
    )]
    timezone: Option<String>,
    /// The order of day and month in a date such as 12/08/2024: dmy or mdy
    #[arg(long, value_name = "ORDER", help_heading = "Input")]
    date_order: Option<DateOrder>,
    /// The decimal mark in a number such as 13,258: point or comma
    #[arg(long, value_name = "MARK", help_heading = "Input")]
    decimal_mark: Option<DecimalMark>,
    /// A comma-separated list of the cells that mean null, instead of NULL and \N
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
    /// What \t and \n mean in a table: escape (a tab, a line break) or text (as written)
    #[arg(long, value_name = "MEANING", help_heading = "Input")]
    backslash: Option<Backslash>,
    /// How bytes and decimals are written as text: text, base64, hex or latin1
    #[arg(long, value_name = "ENCODING", help_heading = "Input")]
    bytes: Option<BytesEncoding>,
    /// The sheet to read of a workbook in which several have data
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    sheet: Option<String>,
}

pub struct Opened {
    pub inputs: Vec<Input>,
    /// `None` if one of them is a pipe.
    pub total_bytes: Option<u64>,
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
            sheet: self.sheet.clone(),
        };
        config.input = given.or(&config.input);
        if let Some(pipeline) = &self.pipeline {
            config.use_pipeline(key, pipeline);
        }
        Ok(config)
    }

    pub fn open(&self, config: &Config) -> Result<Opened, Failure> {
        if let Some(sql) = &self.query {
            return Ok(Opened {
                inputs: vec![Input::query(&self.database(config)?, sql)],
                total_bytes: None,
            });
        }
        let mut inputs = Vec::new();
        for path in &self.files {
            if is_standard_input(path) {
                inputs.push(standard_input());
            } else {
                inputs.push(Input::file(path)?);
            }
        }
        if inputs.is_empty() {
            inputs.push(standard_input());
        }
        let total_bytes = inputs.iter().map(Input::size).sum();
        Ok(Opened {
            inputs,
            total_bytes,
        })
    }

    fn database(&self, config: &Config) -> Result<DatabaseUrl, Failure> {
        match (&self.from, config.database_url()) {
            (Some(text), _) => text
                .parse()
                .map_err(|cause| Failure::Other(format!("--from: {cause}"))),
            (None, Some(url)) => Ok(url.clone()),
            (None, None) => Err(Failure::Other(
                "--query needs a database; give --from URL, or set relay.url".into(),
            )),
        }
    }
}

pub fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn standard_input() -> Input {
    if io::stdin().is_terminal() {
        say("reading records from the terminal; end with Ctrl-D");
    }
    Input::stdin()
}

/// The part of a summary that says which zone was assumed.
pub fn zone_note(config: &Config, was_applied: bool) -> String {
    match &config.input.timezone {
        Some(zone) if was_applied => {
            format!("; times with no zone were read as {zone} (input.timezone)")
        }
        _ => String::new(),
    }
}

/// The part of a summary that counts the lines which held no record.
pub fn passed_over_note(lines: u64) -> String {
    match lines {
        0 => String::new(),
        1 => "; passed over 1 line with no record".to_owned(),
        _ => format!("; passed over {lines} lines with no record"),
    }
}

//! The options that every command takes.

use std::path::PathBuf;

use avropub::Config;

use super::logging::LogFormat;

/// Where a project's config is, unless an option or a variable says otherwise.
pub const DEFAULT_CONFIG: &str = "config/avropub.yml";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The config file [default: $AVROPUB_CONFIG, else config/avropub.yml]
    #[arg(long, short, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The environment, if the config has a section for each [default: $AVROPUB_ENV]
    #[arg(long, global = true, value_name = "NAME")]
    pub env: Option<String>,
    /// Print the result as JSON on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// The format of logs on standard error. RUST_LOG sets their level
    #[arg(long, global = true, value_name = "FORMAT")]
    #[arg(value_enum, default_value_t)]
    pub log_format: LogFormat,
}

impl Global {
    pub fn config(&self) -> avropub::Result<Config> {
        Config::load_env(self.config_path(), self.env.as_deref())
    }

    #[cfg(feature = "server")]
    pub fn sandbox_config(&self) -> avropub::Result<Config> {
        Config::load_sandbox(self.config_path(), self.env.as_deref())
    }

    fn config_path(&self) -> PathBuf {
        if let Some(path) = &self.config {
            return path.clone();
        }
        match std::env::var_os("AVROPUB_CONFIG") {
            Some(path) if !path.is_empty() => path.into(),
            _ => DEFAULT_CONFIG.into(),
        }
    }
}

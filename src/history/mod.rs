//! What became of each message, and what it said. It is kept if the config has a `history` section.
//!
//! ```
//! use avropub::history::{History, Query};
//!
//! async fn was_it_sent(config: &avropub::Config) -> avropub::Result<()> {
//!     let query = Query {
//!         search: Some("TRAC-2-1".into()),
//!         since: Some(avropub::store::parse_since("3d")?),
//!         ..Query::default()
//!     };
//!     let page = History::open(config).await?.search(&query, 100).await?;
//!     for entry in &page.entries {
//!         println!("{} is {}", entry.message_id, entry.outcome.name());
//!     }
//!     Ok(())
//! }
//! ```

// The publisher's recorder writes the history, and the store keeps it. This module reads it.

mod entry;
mod query;
mod scan;
mod values;

use std::fmt;

pub use entry::{Entry, Outcome};
pub use query::{Cursor, Page, Query};
use scan::Scan;

use crate::config::{Config, HistorySettings};
use crate::error::{Error, Result, error};
use crate::publisher::{Publisher, Recorder};
use crate::store::Store;

/// Runs the Rust example of the manual's page on testing.
#[cfg(doctest)]
#[doc = include_str!("../../docs/testing.md")]
struct Manual;

/// Reads the history of a state directory, or of `state_url`.
#[derive(Clone)]
pub struct History {
    store: Store,
    config: Config,
    settings: HistorySettings,
    /// Set if a publisher of this process may have entries that are still in memory.
    recorder: Option<Recorder>,
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History")
            .field("store", &self.store)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

impl History {
    /// Opens the config's history. It is an error if the config keeps none.
    ///
    /// A publisher stores its entries within a fraction of a second. To see them at once, use
    /// [`Publisher::history`].
    pub async fn open(config: &Config) -> Result<History> {
        let settings = config.history.clone().ok_or_else(is_off)?;
        Ok(History {
            store: Store::open(config).await?,
            config: config.clone(),
            settings,
            recorder: None,
        })
    }

    /// At most `limit` entries that fit the query, newest first. A page of large messages is
    /// shorter, so go on for as long as there is a [`next`](Page::next).
    pub async fn search(&self, query: &Query, limit: usize) -> Result<Page> {
        let scan = Scan::new(self, query, limit)?;
        let in_memory = self.flush().await;
        let mut page = scan.run().await?;
        if query.before.is_none() {
            page.left_out += in_memory;
        }
        Ok(page)
    }

    /// Deletes every entry.
    pub async fn clear(&self) -> Result<()> {
        self.flush().await;
        self.store.clear_history().await
    }

    /// Returns how many entries could not be stored.
    async fn flush(&self) -> u64 {
        match &self.recorder {
            Some(recorder) => recorder.flush().await,
            None => 0,
        }
    }
}

impl Publisher {
    /// Its history, which has every outcome that it has given so far. It is an error if the config
    /// keeps none, or is not enabled.
    pub fn history(&self) -> Result<History> {
        let config = self.config();
        let settings = config.history.clone().ok_or_else(is_off)?;
        let Some(store) = self.store() else {
            return Err(error!(
                MissingConfig,
                "the config is not enabled, so no history is kept"
            ));
        };
        Ok(History {
            store: store.clone(),
            config: config.clone(),
            settings,
            recorder: self.recorder().cloned(),
        })
    }
}

fn is_off() -> Error {
    error!(
        MissingConfig,
        "no history is kept; add `history: {{keep: 14d}}` to the config"
    )
}

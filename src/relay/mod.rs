//! Publishes the rows that an application inserts into an outbox table, in its own transactions.
//!
//! ```no_run
//! use avropub::{Config, Publisher, Relay};
//!
//! # async fn example(stop: impl Future<Output = ()>) -> avropub::Result<()> {
//! let publisher = Publisher::open(Config::load("config/avropub.yml")?).await?;
//! let relay = Relay::open(&publisher).await?;
//! let monitor = relay.monitor(); // gives the status while it runs
//! let relayed = relay.run(stop).await;
//! println!("{}", relayed.status.counts);
//! publisher.close().await
//! # }
//! ```

// `work` keeps the connections and runs the tasks: `lock` makes this relay the active one,
// `reading` gives rows to the publisher, and `upkeep` deletes and counts them. They share the
// `hand`. `table` has the statements, and `dialect` and `session` what differs between databases.

mod census;
pub(crate) mod check;
mod dialect;
mod hand;
mod idle;
mod lock;
mod monitor;
mod reading;
mod row;
mod session;
mod table;
mod upkeep;
mod work;

use std::fmt;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};

pub use monitor::{KeyStatus, Monitor, Role, Status};
use table::Table;
use work::Work;

use crate::config::Config;
use crate::database::DatabaseFaultKind;
use crate::error::{Error, Result};
use crate::model::outcome::Skip;
use crate::publisher::Publisher;

/// Publishes the rows of the table that the config's `relay` section names.
///
/// Every committed row is published at least once, and is deleted only when it has been confirmed,
/// stored as a dead letter or skipped on purpose. Any number of relays may run on one table. One
/// of them is active, and the others stand by.
#[must_use = "a relay does nothing until `run` is awaited"]
pub struct Relay {
    publisher: Publisher,
    /// `None` when the config is not enabled.
    table: Option<Table>,
    monitor: Monitor,
    idle_timeout: Option<Duration>,
}

/// How a relay ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "a relay can end with an error"]
pub struct Relayed {
    /// Its last status. After an idle timeout, the count of the table is fresh.
    pub status: Status,
    /// Whether it was told to stop.
    pub interrupted: bool,
    /// Why it could not go on, as when its publisher was closed.
    pub stop: Option<Error>,
    /// The rows that have outcomes and could not be deleted, so the next relay sends them again.
    pub undeleted: u64,
}

/// What [`Relay::set_up`] found or did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SetUp {
    /// The table's name, and its database without the password.
    pub table: String,
    /// False if the table was there already.
    pub created: bool,
}

/// Why a relay ends.
enum End {
    Interrupted,
    Idle,
    Failed(Error),
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay")
            .field("status", &self.monitor.status())
            .finish_non_exhaustive()
    }
}

impl Relay {
    /// The statements that create the table, for the application's own migrations.
    pub fn sql(config: &Config) -> Result<String> {
        Ok(Table::of(config)?.ddl())
    }

    /// Creates the table unless it exists, and checks it. It gives `None` if the config has no
    /// `relay.url`.
    pub async fn set_up(config: &Config) -> Result<Option<SetUp>> {
        if config.relay.url.is_none() {
            return Ok(None);
        }
        let table = Table::of(config)?;
        Ok(Some(SetUp {
            created: check::create(&table).await?,
            table: format!("{} in {}", table.name, table.url),
        }))
    }

    /// Checks the login, the table and the grants. It works with the database down.
    pub async fn open(publisher: &Publisher) -> Result<Relay> {
        let config = publisher.config();
        let mut table = None;
        let mut role = Role::Disabled;
        if config.enabled {
            if let Err(fault) = check::connect(table.insert(Table::of(config)?)).await
                && fault.kind != DatabaseFaultKind::Unreachable
            {
                return Err(fault.into());
            }
            role = Role::Connecting;
        }
        let name = config.relay.table.to_string();
        Ok(Relay {
            publisher: publisher.clone(),
            table,
            monitor: Monitor::new(name, role, config.events.clone()),
            idle_timeout: None,
        })
    }

    /// Makes it end once there has been nothing to send for this long. If rows are stuck, as in an
    /// outage, it ends after `producer.wait` at the earliest.
    pub fn idle_timeout(mut self, idle: Duration) -> Relay {
        self.idle_timeout = Some(idle);
        self
    }

    /// A handle on its status.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Relays rows until `stop` completes, through any outage of the database or the broker. It
    /// then waits up to 2 s for confirms, and deletes their rows. The publisher stays open.
    ///
    /// If the future is dropped, nothing is lost: the rows that were on their way stay in the
    /// table, and the next relay sends them with the same ids.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Relayed {
        let end = match &self.table {
            Some(table) => self.relay(table, stop).await,
            None => self.stay_disabled(stop).await,
        };
        self.monitor.take_role(Role::Stopped);
        let undeleted = self.monitor.hand().borrow().settled() as u64;
        Relayed {
            status: self.monitor.status(),
            interrupted: matches!(end, End::Interrupted),
            stop: match end {
                End::Failed(cause) => Some(cause),
                End::Interrupted | End::Idle => None,
            },
            undeleted,
        }
    }

    async fn relay(&self, table: &Table, stop: impl Future<Output = ()>) -> End {
        let (submitted, to_collect) = mpsc::unbounded_channel();
        let work = Work {
            publisher: &self.publisher,
            table,
            monitor: &self.monitor,
            recount: Notify::new(),
            submitted,
        };
        let ending = async {
            let idle = self.idle_timeout.unwrap_or_default();
            let end = tokio::select! {
                () = stop => End::Interrupted,
                cause = self.publisher.closed() => End::Failed(cause),
                ended = idle::wait(&work, idle), if self.idle_timeout.is_some() => match ended {
                    Ok(()) => End::Idle,
                    Err(cause) => End::Failed(cause),
                },
            };
            work.wind_down().await;
            end
        };
        tokio::select! {
            never = work.relay(to_collect) => match never {},
            end = ending => end,
        }
    }

    /// A publisher that is not enabled would skip every row, and a skipped row is deleted.
    async fn stay_disabled(&self, stop: impl Future<Output = ()>) -> End {
        tracing::warn!("no row is relayed: {}", Skip::Disabled.reason());
        let idle = tokio::time::sleep(self.idle_timeout.unwrap_or_default());
        tokio::select! {
            () = stop => End::Interrupted,
            () = idle, if self.idle_timeout.is_some() => End::Idle,
        }
    }
}

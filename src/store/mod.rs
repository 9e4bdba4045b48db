//! What outlives a process: the outbox, the dead letters and the checkpoints, in `state.db`.

mod answers;
mod checkpoints;
mod dead_letters;
mod outbox;
mod retarget;

use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::{Connection, Row, Transaction};

pub use answers::Answer;
pub(crate) use checkpoints::{Checkpoint, Rerun};
pub use outbox::HeldMessage;
pub(crate) use outbox::{HeldPage, Holding, LaneDepth, ToHold};
pub use retarget::Retargeted;

use crate::config::Config;
use crate::database::{Database, Migrations, blocking};
use crate::dead_letter::Stage;
use crate::destination::Destination;
use crate::error::{Result, error};
use crate::message::Route;

const MIGRATIONS: Migrations = &[include_str!("v1.sql")];

/// The outbox and the dead letters of a state directory, whatever their destinations.
///
/// Several processes may use one at once. A change is on disk when its call returns.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    database: Database,
    /// A second connection, for quick reads that must not wait for a write.
    watcher: Database,
    config: Config,
}

impl Inner {
    fn destination_of_key(&self, key: &str) -> Destination {
        Destination::of(&self.config, Some(key))
    }

    /// A message that goes straight to a queue is tied to the exchange that the config would use,
    /// so that the config that stored it can send it.
    fn destination_of(&self, route: &Route) -> Destination {
        let usual = self.destination_of_key(&route.key);
        if route.direct { usual } else { Destination { exchange: route.exchange.clone(), ..usual } }
    }
}

/// Picks held messages or dead letters. An entry must fit every part that is set, so the default picks all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only the entries with these numbers.
    pub ids: Vec<i64>,
    /// Only this schema key, or for received messages, this queue.
    pub key: Option<String>,
    /// Only dead letters that failed at this stage.
    pub stage: Option<Stage>,
    /// Only dead letters whose error holds this text.
    pub error: Option<String>,
    /// Only entries with a higher number. Pass the last one of a page to get the next.
    pub after: i64,
}

impl Filter {
    /// Whether it asks for what only a dead letter has, so that no held message fits.
    fn is_of_failures(&self) -> bool {
        self.stage.is_some() || self.error.is_some()
    }

    /// The ids as a JSON list for SQL, or null for all.
    fn id_list(&self) -> Option<String> {
        (!self.ids.is_empty()).then(|| json_list(&self.ids))
    }
}

impl Store {
    /// Opens the config's state directory, and creates it if need be.
    pub async fn open(config: &Config) -> Result<Store> {
        let config = config.clone();
        blocking(move || {
            let open = || Database::open(&config.state_dir.join("state.db"), MIGRATIONS);
            Ok(Store(Arc::new(Inner { database: open()?, watcher: open()?, config })))
        })
        .await
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.config.state_dir.join(name)
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction<'_>, &Inner) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let inner = Arc::clone(&self.0);
        blocking(move || inner.database.write(|transaction| work(transaction, &inner))).await
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &Inner) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let inner = Arc::clone(&self.0);
        blocking(move || inner.database.read(|connection| work(connection, &inner))).await
    }

    /// Gives the space of what was removed back to the file system.
    pub(crate) async fn shrink(&self) {
        let database = self.0.database.clone();
        let _ = tokio::task::spawn_blocking(move || database.shrink()).await;
    }
}

/// Collects rows until they take 1 MiB.
fn page<T>(rows: impl Iterator<Item = Result<T>>, size: impl Fn(&T) -> usize) -> Result<Vec<T>> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for row in rows {
        let row = row?;
        bytes += size(&row);
        page.push(row);
        if bytes >= crate::limits::MIB {
            break;
        }
    }
    Ok(page)
}

fn json_list<T: serde::Serialize>(items: &[T]) -> String {
    serde_json::to_string(items).unwrap_or_default()
}

fn destination_id(transaction: &Transaction<'_>, destination: &Destination) -> Result<i64> {
    let sql = "INSERT INTO destinations (hosts, vhost, exchange, is_stream) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET vhost = ?2 RETURNING id";
    let values = (json_list(&destination.hosts), &destination.vhost, &destination.exchange, destination.is_stream);
    Ok(transaction.prepare_cached(sql)?.query_row(values, |row| row.get(0))?)
}

/// Reads the columns `hosts`, `vhost`, `exchange` and `is_stream`.
fn destination(row: &Row<'_>) -> Result<Destination> {
    let hosts = serde_json::from_str(&row.get::<_, String>("hosts")?)
        .map_err(|cause| error!(Store, "a destination is damaged: {cause}"))?;
    Ok(Destination {
        hosts,
        vhost: row.get("vhost")?,
        exchange: row.get("exchange")?,
        is_stream: row.get("is_stream")?,
    })
}

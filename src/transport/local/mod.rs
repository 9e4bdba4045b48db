//! The local bus: queues in a SQLite file, shared by the processes of one machine.

mod inbox;
mod link;
mod subscriptions;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use inbox::LocalInbox;
use link::LocalLink;
pub use subscriptions::SubscriptionInfo;

use super::{Attempt, Check, Fault, FaultKind, Inbox, Link, Listen, Transport};
use crate::config::{Config, Queue};
use crate::error::{Error, ErrorKind, Result, error};
use crate::support::sqlite::{Database, Migrations, blocking, json_list};

const MIGRATIONS: Migrations = &[include_str!("v1.sql")];

/// The local bus in a config's state directory. Use it to list and clean up subscriptions.
#[derive(Clone)]
pub struct LocalBus {
    state_dir: PathBuf,
    queues: Arc<[Queue]>,
}

impl fmt::Debug for LocalBus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalBus")
            .field("state_dir", &self.state_dir)
            .finish_non_exhaustive()
    }
}

impl LocalBus {
    /// It touches no file until it is used.
    pub fn new(config: &Config) -> LocalBus {
        LocalBus {
            state_dir: config.state_dir.clone(),
            queues: config.queues.clone().into(),
        }
    }

    /// Every subscription, live or dead.
    pub async fn subscriptions(&self) -> Result<Vec<SubscriptionInfo>> {
        let bus = self.clone();
        blocking(move || {
            bus.open()?
                .read(|connection| bus.list_subscriptions(connection))
        })
        .await
    }

    /// Removes the subscriptions of processes that have died, and returns how many. What they had
    /// not acknowledged goes back to its queue, and their temporary queues are deleted.
    pub async fn clean(&self) -> Result<usize> {
        let bus = self.clone();
        blocking(move || bus.remove_dead_subscriptions(&bus.open()?, None)).await
    }

    /// Opens the file, and declares the config's queues. Other queues stay, as on a broker.
    fn open(&self) -> Result<Database> {
        let database = Database::open(&self.state_dir.join("bus.db"), MIGRATIONS)?;
        // A queue that has not changed is not written, so that opening needs no disk sync.
        let sql = "INSERT INTO queues (name, bindings, priorities) SELECT ?1, ?2, ?3
                   WHERE NOT EXISTS
                       (SELECT 1 FROM queues WHERE name = ?1 AND bindings = ?2 AND priorities = ?3)
                   ON CONFLICT DO UPDATE SET bindings = ?2, priorities = ?3";
        database.write(|transaction| {
            for queue in self.queues.iter() {
                let bindings = json_list(&queue.bindings);
                transaction.execute(sql, (&queue.name, bindings, queue.priorities))?;
            }
            Ok(())
        })?;
        Ok(database)
    }
}

impl Transport for LocalBus {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        attempt(move || {
            let link = LocalLink::new(self.open()?, LocalBus::clone(&self));
            Ok(Box::new(link) as Box<dyn Link>)
        })
    }

    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        attempt(move || {
            if listen.offset.is_some() {
                return Err(error!(
                    Broker,
                    "the local bus has no streams, so there is no offset to start from"
                ));
            }
            let inbox = LocalInbox::open(&self, &listen)?;
            Ok(Box::new(inbox) as Box<dyn Inbox>)
        })
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        attempt(move || {
            self.open()?;
            let lines = self
                .queues
                .iter()
                .map(|queue| format!("queue {}", queue.name));
            Ok(lines.collect())
        })
    }

    fn examine(self: Arc<Self>, _exchanges: Vec<String>) -> Attempt<'static, Vec<Check>> {
        let result = if self.queues.is_empty() {
            Err("amqp.queues is empty, so messages are unroutable; add a queue".into())
        } else {
            Ok(())
        };
        Box::pin(async { Ok(vec![Check::new("queues", result)]) })
    }
}

/// Starts `work` on a blocking thread at once. It goes on even if the future is dropped.
fn attempt<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Attempt<'static, T> {
    let running = tokio::task::spawn_blocking(work);
    Box::pin(async {
        match running.await {
            Ok(result) => result.map_err(into_fault),
            Err(panic) => Err(FaultKind::Unavailable.because(&panic).caused_by(panic)),
        }
    })
}

/// The bus's own refusals are of the kind `Broker`. Any other error is the file's, and may pass.
fn into_fault(cause: Error) -> Fault {
    let kind = match cause.kind() {
        ErrorKind::Broker => FaultKind::BadName,
        _ => FaultKind::Unavailable,
    };
    kind.because(&cause).caused_by(cause)
}

//! The local bus: queues in a SQLite file, shared by the processes of one machine.

mod inbox;
mod link;
mod subscriptions;

use std::path::PathBuf;
use std::sync::Arc;

pub use subscriptions::SubscriptionInfo;

use super::{Attempt, Fault, FaultKind, Inbox, Link, Listen, Transport};
use crate::config::{Config, Queue};
use crate::error::{ErrorKind, Result, error};
use crate::support::sqlite::{Database, Migrations, blocking};

const MIGRATIONS: Migrations = &[include_str!("v1.sql")];

/// The bus in a config's state directory, for looking after its subscriptions.
#[derive(Clone)]
pub struct LocalBus {
    state_dir: PathBuf,
    queues: Arc<[Queue]>,
}

impl LocalBus {
    /// It touches no file until it is used.
    pub fn new(config: &Config) -> LocalBus {
        LocalBus {
            state_dir: config.state_dir.clone(),
            queues: config.queues.clone().into(),
        }
    }

    /// Opens the file, with the config's queues in it. Other queues stay, as they would on a broker.
    fn open(&self) -> Result<Database> {
        let database = Database::open(&self.state_dir.join("bus.db"), MIGRATIONS)?;
        database.write(|transaction| {
            let sql = "INSERT INTO queues (name, bindings, priorities) SELECT ?1, ?2, ?3
                       WHERE NOT EXISTS (SELECT 1 FROM queues WHERE name = ?1 AND bindings = ?2 AND priorities = ?3)
                       ON CONFLICT DO UPDATE SET bindings = ?2, priorities = ?3";
            for queue in self.queues.iter() {
                transaction
                    .execute(sql, (&queue.name, serde_json::json!(queue.bindings).to_string(), queue.priorities))?;
            }
            Ok(())
        })?;
        Ok(database)
    }
}

/// Starts work on the bus's file at once. It goes on even if the future is dropped.
fn attempt<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Attempt<'static, T> {
    let running = tokio::task::spawn_blocking(work);
    Box::pin(async {
        match running.await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(cause)) => {
                let kind = if cause.kind() == ErrorKind::Broker {
                    FaultKind::BadName
                } else {
                    FaultKind::Unavailable
                };
                Err(kind.because(&cause).caused_by(cause))
            }
            Err(cause) => Err::<T, Fault>(FaultKind::Unavailable.because(&cause).caused_by(cause)),
        }
    })
}

impl Transport for LocalBus {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        attempt(move || Ok(Box::new(link::LocalLink::new(self.open()?, (*self).clone())) as _))
    }

    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        attempt(move || match listen.offset {
            Some(_) => Err(error!(
                Broker,
                "the local bus has no streams, so there is no offset to start from"
            )),
            None => Ok(Box::new(inbox::LocalInbox::open(&self, &listen)?) as _),
        })
    }

    fn examine(
        self: Arc<Self>,
        _: Vec<String>,
    ) -> Attempt<'static, Vec<(String, Result<(), String>)>> {
        let has_route = if self.queues.is_empty() {
            Err("amqp.queues is empty, so messages are unroutable; add a queue".into())
        } else {
            Ok(())
        };
        Box::pin(async { Ok(vec![("queues".into(), has_route)]) })
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        attempt(move || {
            self.open().map(|_| {
                self.queues
                    .iter()
                    .map(|queue| format!("queue {}", queue.name))
                    .collect()
            })
        })
    }
}

impl LocalBus {
    /// Every subscription, live or dead.
    pub async fn subscriptions(&self) -> Result<Vec<SubscriptionInfo>> {
        let bus = self.clone();
        blocking(move || bus.open()?.read(|connection| bus.list(connection))).await
    }

    /// Removes the subscriptions of processes that have died, and returns how many. What they had
    /// not acknowledged goes back to its queue, and their temporary queues are deleted.
    pub async fn clean(&self) -> Result<usize> {
        let bus = self.clone();
        blocking(move || bus.reap(&bus.open()?, None)).await
    }
}

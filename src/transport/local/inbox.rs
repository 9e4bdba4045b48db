//! Receives from a queue of the local bus. Every call to SQLite runs on a blocking thread.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rusqlite::{OptionalExtension, Transaction};

use super::{LocalBus, attempt};
use crate::error::{Result, error};
use crate::limits;
use crate::model::message::{Message, RouteReader};
use crate::support::message_id::MessageId;
use crate::support::names;
use crate::support::sqlite::Database;
use crate::transport::{Attempt, Fault, Feed, Inbox, Incoming, Listen, Pace};
use crate::value::Moment;

/// An idle subscriber looks for messages ever less often, down to this.
const LONGEST_NAP: Duration = Duration::from_millis(100);
/// How often a subscriber looks for dead ones whose messages it could take over.
const REAP_EVERY: Duration = Duration::from_secs(1);

pub(super) struct LocalInbox {
    subscription: Arc<Subscription>,
    pace: Pace,
    /// Kept here, so that what it took is not lost when a wait for it is given up.
    taking: Option<Attempt<'static, Vec<Incoming>>>,
    reap_at: Instant,
}

struct Subscription {
    bus: LocalBus,
    database: Database,
    id: i64,
    queue: i64,
    name: String,
    _lock: File,
}

impl LocalInbox {
    pub fn open(bus: &LocalBus, listen: &Listen) -> Result<LocalInbox> {
        let from = &listen.from;
        let database = bus.open()?;
        // A take or an ack that a power cut undoes only means another delivery.
        database
            .read(|connection| Ok(connection.pragma_update(None, "synchronous", "NORMAL")?))?;
        let name = match from {
            Feed::Queue(name) => name.clone(),
            Feed::Temporary { .. } => format!("temporary-{}", MessageId::random()),
        };
        let begun = database.write(|transaction| {
            if let Feed::Temporary { binding, watches } = from {
                let sql = "INSERT INTO queues (name, bindings, watches) VALUES (?, ?, ?)";
                transaction.execute(
                    sql,
                    (&name, serde_json::json!([binding]).to_string(), watches),
                )?;
            }
            let Some(queue) = transaction
                .query_row("SELECT id FROM queues WHERE name = ?", [&name], |row| {
                    row.get(0)
                })
                .optional()?
            else {
                return Ok(None);
            };
            let (id, lock) = bus.begin(transaction, &name)?;
            transaction.execute(
                "UPDATE queues SET owner = ? WHERE id = ? AND ?",
                (id, queue, matches!(from, Feed::Temporary { .. })),
            )?;
            Ok(Some((id, queue, lock)))
        })?;
        let Some((id, queue, lock)) = begun else {
            let known = names::list(bus.queues.iter().map(|queue| &queue.name));
            return Err(error!(
                Broker,
                "the local bus has no queue {:?}; amqp.queues has: {known}",
                names::excerpt(&name)
            ));
        };
        let subscription = Arc::new(Subscription {
            bus: bus.clone(),
            database,
            id,
            queue,
            name,
            _lock: lock,
        });
        Ok(LocalInbox {
            subscription,
            pace: listen.pace,
            taking: None,
            reap_at: Instant::now(),
        })
    }

    /// Finishes the take that is under way, or else takes up to `most` messages.
    async fn take(&mut self, most: usize) -> Result<Vec<Incoming>, Fault> {
        let taking = match self.taking.take() {
            Some(taking) => taking,
            None => self.start_taking(most),
        };
        let taken = self.taking.insert(taking).await;
        self.taking = None;
        taken
    }

    fn start_taking(&mut self, most: usize) -> Attempt<'static, Vec<Incoming>> {
        let now = Instant::now();
        let must_reap = self.reap_at <= now;
        if must_reap {
            self.reap_at = now + REAP_EVERY;
        }
        let subscription = Arc::clone(&self.subscription);
        attempt(move || {
            if must_reap {
                subscription
                    .bus
                    .reap(&subscription.database, Some(&subscription.name))?;
            }
            // Looking first spares an idle subscriber the write lock.
            if !subscription.has_any()? {
                return Ok(Vec::new());
            }
            subscription
                .database
                .write(|transaction| subscription.take(transaction, most))
        })
    }
}

impl Subscription {
    fn has_any(&self) -> Result<bool> {
        self.database.read(|connection| {
            Ok(connection
                .prepare_cached("SELECT 1 FROM messages WHERE queue = ? AND taken_by = 0")?
                .exists([self.queue])?)
        })
    }

    fn take(&self, transaction: &Transaction<'_>, most: usize) -> Result<Vec<Incoming>> {
        let (mut taken, mut expired, mut bytes, mut routes) =
            (Vec::new(), Vec::new(), 0, RouteReader::default());
        let mut statement = transaction.prepare_cached(
            "SELECT id, redelivered, message_id, time, route, body, expires < ?2 FROM messages WHERE queue = ?1 AND taken_by = 0 ORDER BY priority, id",
        )?;
        let mut rows = statement.query((self.queue, Moment::now_micros()))?;
        while let Some(row) = rows
            .next()?
            .filter(|_| taken.len() < most && bytes < 4 * limits::MIB)
        {
            if row.get::<_, Option<bool>>(6)? == Some(true) {
                expired.push(row.get::<_, i64>(0)?.unsigned_abs());
                continue;
            }
            let route = routes.read(row.get_ref(4)?.as_str().unwrap_or_default())?;
            let message = Message {
                id: MessageId(row.get(2)?),
                time: row.get(3)?,
                route,
                body: row.get(5)?,
            };
            bytes += message.body.len();
            let (tag, id) = (
                row.get::<_, i64>(0)?.unsigned_abs(),
                Some(message.wire_id()),
            );
            taken.push(Incoming {
                tag,
                id,
                redelivered: row.get(1)?,
                message,
            });
        }
        drop(rows);
        self.delete(transaction, &expired)?;
        let tags: Vec<u64> = taken.iter().map(|incoming| incoming.tag).collect();
        let sql = "UPDATE messages SET taken_by = ? WHERE id IN (SELECT value FROM json_each(?))";
        transaction
            .prepare_cached(sql)?
            .execute((self.id, serde_json::json!(tags).to_string()))?;
        Ok(taken)
    }

    fn delete(&self, transaction: &Transaction<'_>, tags: &[u64]) -> Result<()> {
        let sql = "DELETE FROM messages WHERE id IN (SELECT value FROM json_each(?))";
        transaction
            .prepare_cached(sql)?
            .execute([serde_json::json!(tags).to_string()])?;
        Ok(())
    }

    fn requeue(&self, transaction: &Transaction<'_>, tags: &[u64]) -> Result<()> {
        let sql = "UPDATE messages SET taken_by = 0, redelivered = 1 WHERE id IN (SELECT value FROM json_each(?))";
        transaction
            .prepare_cached(sql)?
            .execute([serde_json::json!(tags).to_string()])?;
        Ok(())
    }
}

impl Inbox for LocalInbox {
    fn next(&mut self, most: usize) -> Attempt<'_, Vec<Incoming>> {
        Box::pin(async move {
            if most == 0 {
                // Nothing is ever pushed here.
                return std::future::pending().await;
            }
            let mut nap = Duration::from_millis(1);
            loop {
                let taken = self.take(most).await?;
                if !taken.is_empty() || self.pace == Pace::Fetch {
                    return Ok(taken);
                }
                tokio::time::sleep(nap).await;
                nap = LONGEST_NAP.min(nap * 2);
            }
        })
    }

    fn ack(&mut self, tags: Vec<u64>) -> Attempt<'_, ()> {
        let subscription = Arc::clone(&self.subscription);
        attempt(move || {
            subscription
                .database
                .write(|transaction| subscription.delete(transaction, &tags))
        })
    }

    fn requeue(&mut self, tags: Vec<u64>) -> Attempt<'_, ()> {
        let subscription = Arc::clone(&self.subscription);
        attempt(move || {
            subscription
                .database
                .write(|transaction| subscription.requeue(transaction, &tags))
        })
    }

    fn stop(&mut self) -> BoxFuture<'_, Vec<Incoming>> {
        Box::pin(async move {
            match self.taking.take() {
                // A take that fails has taken nothing.
                Some(taking) => taking.await.unwrap_or_default(),
                None => Vec::new(),
            }
        })
    }

    fn close(self: Box<Self>) -> Attempt<'static, ()> {
        let subscription = self.subscription;
        attempt(move || {
            let Subscription {
                bus, database, id, ..
            } = &*subscription;
            database.write(|transaction| bus.end(transaction, *id))?;
            database.shrink();
            Ok(())
        })
    }
}

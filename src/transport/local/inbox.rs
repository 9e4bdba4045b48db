//! Receives from a queue of the local bus. Every call to SQLite runs on a blocking thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rusqlite::{OptionalExtension, Row, Transaction};

use super::subscriptions::Lease;
use super::{LocalBus, attempt};
use crate::error::{Result, error};
use crate::limits;
use crate::model::binding::Binding;
use crate::model::message::{Message, RouteReader};
use crate::support::message_id::MessageId;
use crate::support::names;
use crate::support::sqlite::{Database, SqlResult, json_list};
use crate::transport::{Attempt, Fault, Feed, Inbox, Incoming, Listen, Pace};
use crate::value::Moment;

/// An idle subscriber's pause between polls starts at the first of these, and doubles up to the
/// second.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How often a subscriber looks for dead subscribers, whose messages go back to the queue.
const CLEAN_EVERY: Duration = Duration::from_secs(1);
/// No more messages are taken at once when their bodies have reached this size.
const BATCH_BYTES: usize = 4 * limits::MIB;

pub(super) struct LocalInbox {
    subscriber: Arc<Subscriber>,
    pace: Pace,
    /// The take that is running. It is kept here, so that its messages are not lost when the future
    /// of `next` is dropped.
    taking: Option<Attempt<'static, Vec<Incoming>>>,
    clean_at: Instant,
}

impl LocalInbox {
    pub fn open(bus: &LocalBus, listen: &Listen) -> Result<LocalInbox> {
        Ok(LocalInbox {
            subscriber: Arc::new(Subscriber::open(bus, &listen.from)?),
            pace: listen.pace,
            taking: None,
            clean_at: Instant::now(),
        })
    }

    /// Finishes the take that is running, or else takes up to `most` messages.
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
        let must_clean = self.clean_at <= now;
        if must_clean {
            self.clean_at = now + CLEAN_EVERY;
        }
        let subscriber = Arc::clone(&self.subscriber);
        attempt(move || {
            if must_clean {
                subscriber.remove_dead_subscribers()?;
            }
            subscriber.take(most)
        })
    }
}

impl Inbox for LocalInbox {
    fn next(&mut self, most: usize) -> Attempt<'_, Vec<Incoming>> {
        Box::pin(async move {
            if most == 0 {
                // Nothing is ever pushed here.
                return std::future::pending().await;
            }
            let mut pause = FIRST_PAUSE;
            loop {
                let taken = self.take(most).await?;
                if !taken.is_empty() || self.pace == Pace::Fetch {
                    return Ok(taken);
                }
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        })
    }

    fn ack(&mut self, tags: Vec<u64>) -> Attempt<'_, ()> {
        let subscriber = Arc::clone(&self.subscriber);
        attempt(move || subscriber.ack(&tags))
    }

    fn requeue(&mut self, tags: Vec<u64>) -> Attempt<'_, ()> {
        let subscriber = Arc::clone(&self.subscriber);
        attempt(move || subscriber.requeue(&tags))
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
        let subscriber = self.subscriber;
        attempt(move || subscriber.close())
    }
}

/// The blocking side of an inbox. A message's tag is the id of its row.
struct Subscriber {
    bus: LocalBus,
    database: Database,
    lease: Lease,
    queue_id: i64,
    queue_name: String,
}

impl Subscriber {
    fn open(bus: &LocalBus, from: &Feed) -> Result<Subscriber> {
        let database = bus.open()?;
        // If a power cut undoes a take or an ack, the message is only delivered again.
        database
            .read(|connection| Ok(connection.pragma_update(None, "synchronous", "NORMAL")?))?;
        match from {
            Feed::Queue(name) => Subscriber::to_queue(bus, database, name),
            Feed::Temporary { binding, watches } => {
                Subscriber::to_temporary_queue(bus, database, binding, *watches)
            }
        }
    }

    fn to_queue(bus: &LocalBus, database: Database, name: &str) -> Result<Subscriber> {
        let queue_id = find_queue(bus, &database, name)?;
        let lease = database.write(|transaction| bus.add_subscription(transaction, name))?;
        Ok(Subscriber {
            bus: bus.clone(),
            database,
            lease,
            queue_id,
            queue_name: name.to_owned(),
        })
    }

    fn to_temporary_queue(
        bus: &LocalBus,
        database: Database,
        binding: &Binding,
        watches: bool,
    ) -> Result<Subscriber> {
        let queue_name = format!("temporary-{}", MessageId::random());
        database.write(|transaction| {
            let lease = bus.add_subscription(transaction, &queue_name)?;
            let sql = "INSERT INTO queues (name, bindings, watches, owner) VALUES (?, ?, ?, ?)";
            transaction.execute(sql, (&queue_name, json_list(&[binding]), watches, lease.id))?;
            Ok(Subscriber {
                bus: bus.clone(),
                database: database.clone(),
                lease,
                queue_id: transaction.last_insert_rowid(),
                queue_name,
            })
        })
    }

    fn remove_dead_subscribers(&self) -> Result<usize> {
        self.bus
            .remove_dead_subscriptions(&self.database, Some(&self.queue_name))
    }

    fn take(&self, most: usize) -> Result<Vec<Incoming>> {
        // Reading first means that an idle subscriber never takes the write lock.
        let has_any = self.database.read(|connection| {
            let sql = "SELECT 1 FROM messages WHERE queue = ? AND taken_by = 0";
            Ok(connection.prepare_cached(sql)?.exists([self.queue_id])?)
        })?;
        if !has_any {
            return Ok(Vec::new());
        }
        self.database.write(|transaction| {
            let Head { messages, expired } = self.read_head(transaction, most)?;
            let sql = "DELETE FROM messages WHERE id IN (SELECT value FROM json_each(?))";
            transaction
                .prepare_cached(sql)?
                .execute([json_list(&expired)])?;

            let tags: Vec<u64> = messages.iter().map(|incoming| incoming.tag).collect();
            let sql = "UPDATE messages SET taken_by = ?
                       WHERE id IN (SELECT value FROM json_each(?))";
            transaction
                .prepare_cached(sql)?
                .execute((self.lease.id, json_list(&tags)))?;
            Ok(messages)
        })
    }

    fn read_head(&self, transaction: &Transaction<'_>, most: usize) -> SqlResult<Head> {
        let mut statement = transaction.prepare_cached(
            "SELECT id, redelivered, message_id, time, route, body, expires FROM messages
             WHERE queue = ? AND taken_by = 0 ORDER BY priority, id",
        )?;
        let mut rows = statement.query([self.queue_id])?;
        let now = Moment::now_micros();
        let mut routes = RouteReader::default();
        let mut head = Head::default();
        let mut bytes = 0;
        while head.messages.len() < most && bytes < BATCH_BYTES {
            let Some(row) = rows.next()? else { break };
            let expires: Option<i64> = row.get(6)?;
            if expires.is_some_and(|time| time < now) {
                head.expired.push(row.get(0)?);
            } else {
                let incoming = read_message(row, &mut routes)?;
                bytes += incoming.message.body.len();
                head.messages.push(incoming);
            }
        }
        Ok(head)
    }

    fn ack(&self, tags: &[u64]) -> Result<()> {
        self.change_taken("DELETE FROM messages", tags)
    }

    fn requeue(&self, tags: &[u64]) -> Result<()> {
        self.change_taken("UPDATE messages SET taken_by = 0, redelivered = 1", tags)
    }

    /// Runs a statement on those of the messages that this subscriber still has.
    ///
    /// If it was taken for dead, its messages have gone to others, and their row ids may have been
    /// reused.
    fn change_taken(&self, statement: &str, tags: &[u64]) -> Result<()> {
        let sql =
            format!("{statement} WHERE id IN (SELECT value FROM json_each(?)) AND taken_by = ?");
        self.database.write(|transaction| {
            let values = (json_list(tags), self.lease.id);
            transaction.prepare_cached(&sql)?.execute(values)?;
            Ok(())
        })
    }

    fn close(&self) -> Result<()> {
        self.database
            .write(|transaction| self.bus.remove_subscription(transaction, self.lease.id))?;
        self.database.shrink();
        Ok(())
    }
}

/// The first messages of a queue that nobody has taken.
#[derive(Default)]
struct Head {
    messages: Vec<Incoming>,
    /// The rows among them whose time to live has passed.
    expired: Vec<i64>,
}

/// Reads a row of the query in [`Subscriber::read_head`].
fn read_message(row: &Row<'_>, routes: &mut RouteReader) -> SqlResult<Incoming> {
    let row_id: i64 = row.get(0)?;
    let route_json = row.get_ref(4)?.as_str().unwrap_or_default();
    let message = Message {
        id: MessageId(row.get(2)?),
        time: row.get(3)?,
        route: routes.read(route_json)?,
        body: row.get(5)?,
    };
    Ok(Incoming {
        tag: row_id.unsigned_abs(),
        id: Some(message.wire_id()),
        redelivered: row.get(1)?,
        message,
    })
}

fn find_queue(bus: &LocalBus, database: &Database, name: &str) -> Result<i64> {
    let found = database.read(|connection| {
        let sql = "SELECT id FROM queues WHERE name = ?";
        Ok(connection
            .query_row(sql, [name], |row| row.get(0))
            .optional()?)
    })?;
    found.ok_or_else(|| {
        let known = names::list(bus.queues.iter().map(|queue| &queue.name));
        error!(
            Broker,
            "the local bus has no queue {:?}; amqp.queues has: {known}",
            names::excerpt(name)
        )
    })
}

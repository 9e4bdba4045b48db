//! Routes messages into the local bus's queues. A message is confirmed once its commit is on disk.

use std::task::{Context, Poll, ready};

use rusqlite::Transaction;

use super::{LocalBus, attempt};
use crate::error::error;
use crate::model::binding::{Binding, topic_matches};
use crate::model::message::{Message, PerRoute, Priority, Route};
use crate::support::sqlite::{Database, SqlResult};
use crate::transport::{Attempt, Fault, Link, Verdict};
use crate::value::Moment;

pub(super) struct LocalLink {
    database: Database,
    bus: LocalBus,
    /// The messages that arrive during one commit go into the next.
    waiting: Vec<Message>,
    commit: Option<Commit>,
}

/// A transaction that is running on a blocking thread.
struct Commit {
    message_count: usize,
    verdicts: Attempt<'static, Vec<Verdict>>,
}

impl LocalLink {
    pub fn new(database: Database, bus: LocalBus) -> LocalLink {
        LocalLink {
            database,
            bus,
            waiting: Vec::new(),
            commit: None,
        }
    }

    /// Starts to commit the waiting messages, unless a commit is running.
    fn commit_waiting(&mut self) {
        if self.commit.is_some() || self.waiting.is_empty() {
            return;
        }
        let database = self.database.clone();
        let bus = self.bus.clone();
        let messages = std::mem::take(&mut self.waiting);
        self.commit = Some(Commit {
            message_count: messages.len(),
            verdicts: attempt(move || {
                database.write(|transaction| deliver(transaction, &bus, &messages))
            }),
        });
    }
}

impl Link for LocalLink {
    fn send(&mut self, messages: &mut dyn Iterator<Item = &Message>) {
        self.waiting.extend(messages.cloned());
        self.commit_waiting();
    }

    fn poll_verdicts(
        &mut self,
        context: &mut Context<'_>,
        verdicts: &mut Vec<Verdict>,
    ) -> Poll<Result<(), Fault>> {
        let Some(commit) = &mut self.commit else {
            return Poll::Pending;
        };
        verdicts.extend(ready!(commit.verdicts.as_mut().poll(context))?);
        self.commit = None;
        self.commit_waiting();
        Poll::Ready(Ok(()))
    }

    fn abort(self: Box<Self>) -> Vec<Verdict> {
        let committing = self.commit.map_or(0, |commit| commit.message_count);
        vec![Verdict::Unknown; committing + self.waiting.len()]
    }
}

/// A row of the table `queues`.
struct StoredQueue {
    id: i64,
    name: String,
    bindings: Vec<Binding>,
    has_priorities: bool,
    /// It gets copies for `tail`, and does not count as a route.
    watches: bool,
}

impl StoredQueue {
    fn takes(&self, route: &Route) -> bool {
        // As on RabbitMQ, the default exchange reaches a queue by its name.
        if route.exchange.is_empty() && route.routing_key == self.name {
            return true;
        }
        if route.direct {
            return false;
        }
        self.bindings.iter().any(|binding| match binding {
            // A watcher matches a message with no routing key by its subject.
            Binding::Topic(pattern) if self.watches => topic_matches(pattern, route.topic()),
            _ => binding.takes(route),
        })
    }

    /// The number by which the queue sorts a message, lowest first.
    fn rank(&self, route: &Route) -> u8 {
        if !self.has_priorities {
            return 0;
        }
        // As on RabbitMQ, a message with no priority comes last.
        route.priority.unwrap_or(Priority::BACKGROUND).get()
    }
}

/// What the messages of one route share.
struct Routing<'a> {
    route_json: String,
    queues: Vec<&'a StoredQueue>,
}

impl Routing<'_> {
    fn verdict(&self, route: &Route) -> Verdict {
        let reached = self.queues.iter().filter(|queue| !queue.watches).count();
        if reached == 0 {
            Verdict::unroutable(route)
        } else {
            Verdict::Confirmed(Some(reached as u32))
        }
    }
}

/// The queues that can take messages. The temporary queue of a dead process is not among them.
fn live_queues(transaction: &Transaction<'_>, bus: &LocalBus) -> SqlResult<Vec<StoredQueue>> {
    let mut statement = transaction.prepare_cached("SELECT * FROM queues")?;
    let mut rows = statement.query([])?;
    let mut queues = Vec::new();
    while let Some(row) = rows.next()? {
        if let Some(owner) = row.get("owner")?
            && !bus.is_alive(owner)
        {
            continue;
        }
        let bindings: String = row.get("bindings")?;
        queues.push(StoredQueue {
            id: row.get("id")?,
            name: row.get("name")?,
            bindings: serde_json::from_str(&bindings)
                .map_err(|cause| error!(Store, "a queue is damaged: {cause}"))?,
            has_priorities: row.get("priorities")?,
            watches: row.get("watches")?,
        });
    }
    Ok(queues)
}

/// Adds each message to every queue that takes it.
fn deliver(
    transaction: &Transaction<'_>,
    bus: &LocalBus,
    messages: &[Message],
) -> SqlResult<Vec<Verdict>> {
    let queues = live_queues(transaction, bus)?;
    let now = Moment::now_micros();
    let mut insert = transaction.prepare_cached(
        "INSERT INTO messages (queue, priority, expires, message_id, time, route, body)
         VALUES (?, ?, ?, ?, ?, ?, ?)",
    )?;
    let mut routings = PerRoute::default();
    let mut verdicts = Vec::with_capacity(messages.len());
    for message in messages {
        let route = &message.route;
        let routing = routings.get(route, |route| Routing {
            route_json: route.to_json(),
            queues: queues.iter().filter(|queue| queue.takes(route)).collect(),
        });
        let expires = route
            .expiration
            .map(|millis| now + i64::from(millis) * 1000);
        for queue in &routing.queues {
            insert.execute((
                queue.id,
                queue.rank(route),
                expires,
                message.id.0,
                message.time,
                &routing.route_json,
                &message.body,
            ))?;
        }
        verdicts.push(routing.verdict(route));
    }
    Ok(verdicts)
}

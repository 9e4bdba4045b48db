//! Routes messages into the local bus's queues. A message is confirmed once its commit is on disk.

use std::task::{Context, Poll, ready};

use rusqlite::Transaction;

use super::{LocalBus, attempt};
use crate::error::{Result, error};
use crate::model::binding::Binding;
use crate::model::message::{Message, PerRoute, Route};
use crate::support::sqlite::Database;
use crate::transport::{Attempt, Fault, Link, Verdict};
use crate::value::Moment;

pub(super) struct LocalLink {
    database: Database,
    bus: LocalBus,
    /// What arrives during one commit goes into the next.
    waiting: Vec<Message>,
    committing: Option<(usize, Attempt<'static, Vec<Verdict>>)>,
}

struct Queue {
    id: i64,
    name: String,
    bindings: Vec<Binding>,
    priorities: bool,
    watches: bool,
}

impl Queue {
    /// The default exchange reaches a queue by its name, as on RabbitMQ. A watcher sees topics as envelopes name them.
    fn takes(&self, route: &Route) -> bool {
        let takes = |binding: &Binding| match binding {
            Binding::Topic(pattern) if self.watches => {
                crate::model::binding::topic_matches(pattern, route.topic())
            }
            _ => binding.takes(route),
        };
        (route.exchange.is_empty() && route.routing_key == self.name)
            || (!route.direct && self.bindings.iter().any(takes))
    }
}

impl LocalLink {
    pub fn new(database: Database, bus: LocalBus) -> LocalLink {
        LocalLink {
            database,
            bus,
            waiting: Vec::new(),
            committing: None,
        }
    }

    fn commit_waiting(&mut self) {
        if self.committing.is_none() && !self.waiting.is_empty() {
            let (database, bus, messages) = (
                self.database.clone(),
                self.bus.clone(),
                std::mem::take(&mut self.waiting),
            );
            self.committing = Some((
                messages.len(),
                attempt(move || {
                    database.write(|transaction| deliver(transaction, &bus, &messages))
                }),
            ));
        }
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
        let Some((_, commit)) = &mut self.committing else {
            return Poll::Pending;
        };
        verdicts.extend(ready!(commit.as_mut().poll(context))?);
        self.committing = None;
        self.commit_waiting();
        Poll::Ready(Ok(()))
    }

    fn abort(self: Box<Self>) -> Vec<Verdict> {
        vec![Verdict::Unknown; self.committing.map_or(0, |(count, _)| count) + self.waiting.len()]
    }
}

/// The queues that can take messages. The temporary queue of a dead process is not among them.
fn queues(transaction: &Transaction<'_>, bus: &LocalBus) -> Result<Vec<Queue>> {
    let mut statement = transaction
        .prepare_cached("SELECT id, name, bindings, priorities, watches, owner FROM queues")?;
    let (mut rows, mut queues) = (statement.query([])?, Vec::new());
    while let Some(row) = rows.next()? {
        if row
            .get::<_, Option<i64>>(5)?
            .is_none_or(|owner| bus.is_alive(owner))
        {
            let bindings = serde_json::from_str(&row.get::<_, String>(2)?)
                .map_err(|cause| error!(Store, "a queue is damaged: {cause}"))?;
            queues.push(Queue {
                id: row.get(0)?,
                name: row.get(1)?,
                bindings,
                priorities: row.get(3)?,
                watches: row.get(4)?,
            });
        }
    }
    Ok(queues)
}

fn deliver(
    transaction: &Transaction<'_>,
    bus: &LocalBus,
    messages: &[Message],
) -> Result<Vec<Verdict>> {
    let (queues, now, mut routes) = (
        queues(transaction, bus)?,
        Moment::now_micros(),
        PerRoute::default(),
    );
    let sql = "INSERT INTO messages (queue, priority, expires, message_id, time, route, body) VALUES (?, ?, ?, ?, ?, ?, ?)";
    let mut insert = transaction.prepare_cached(sql)?;
    let deliver = |message: &Message| {
        let (route, takers) = routes.get(&message.route, |route| {
            (
                route.to_json(),
                queues
                    .iter()
                    .filter(|queue| queue.takes(route))
                    .collect::<Vec<_>>(),
            )
        });
        let expires = message
            .route
            .expiration
            .map(|millis| now + i64::from(millis) * 1000);
        for queue in takers {
            // As on RabbitMQ, a message with no priority comes last in a queue that has them.
            let priority = if queue.priorities {
                message.route.priority.map_or(9, |priority| priority.get())
            } else {
                0
            };
            insert.execute((
                queue.id,
                priority,
                expires,
                message.id.0,
                message.time,
                route,
                &message.body,
            ))?;
        }
        Ok(match takers.iter().filter(|queue| !queue.watches).count() {
            0 => Verdict::unroutable(&message.route),
            reached => Verdict::Confirmed(Some(reached as u32)),
        })
    };
    messages.iter().map(deliver).collect()
}

//! Sets up a subscription to a queue or a topic.

use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::Consumer;
use super::decoding::Undecodable;
use super::delivery::Delivery;
use super::driver::Bounds;
use super::receiver::{Reading, Receiver};
use super::subscription::Subscription;
use crate::config::Version;
use crate::decoder::decoded::Purpose;
use crate::error::{Result, error};
use crate::model::binding::{Binding, check_queue_name};
use crate::model::message::Priority;
use crate::transport::{Feed, Listen, Offset, Pace};

/// A subscription that is being set up. It begins with [`start`](Subscribe::start) or
/// [`for_each`](Subscribe::for_each).
#[must_use = "nothing is received until it is started"]
pub struct Subscribe {
    consumer: Consumer,
    from: Result<Feed>,
    undecodable: Undecodable,
    reader: Option<Version>,
    priorities: Option<Vec<Priority>>,
    limit: u64,
    timeout: Option<Duration>,
    peek: bool,
    offset: Option<Offset>,
    manual_ack: bool,
    until: Option<BoxFuture<'static, ()>>,
}

impl fmt::Debug for Subscribe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscribe")
            .field("from", &self.from)
            .finish_non_exhaustive()
    }
}

impl Consumer {
    /// Reads a durable queue. A message that cannot be decoded becomes a dead letter.
    pub fn queue(&self, name: &str) -> Subscribe {
        let from = check_queue_name(name).map(|()| Feed::Queue(name.to_owned()));
        let subscribe = self.subscribe(from, Undecodable::DeadLetter);
        if self.config.is_stream(name) {
            subscribe.offset(Offset::Next)
        } else {
            subscribe
        }
    }

    /// Reads the messages whose routing key fits `pattern`, from now until the subscription ends.
    /// Its temporary queue counts as a route. One that cannot be decoded comes with the reason.
    pub fn topic(&self, pattern: &str) -> Subscribe {
        self.subscribe(
            Binding::topic(pattern).map(|binding| Feed::Temporary {
                binding,
                watches: false,
            }),
            Undecodable::Show,
        )
    }

    /// Like [`topic`](Consumer::topic), but a message with no routing key goes by its subject, and
    /// on the local bus it is no route. On RabbitMQ it is one, so while it runs, messages that no
    /// other queue takes are confirmed and not returned.
    pub fn watch(&self, pattern: &str) -> Subscribe {
        self.subscribe(
            Binding::topic(pattern).map(|binding| Feed::Temporary {
                binding,
                watches: true,
            }),
            Undecodable::Show,
        )
    }

    fn subscribe(&self, from: Result<Feed>, undecodable: Undecodable) -> Subscribe {
        Subscribe {
            consumer: self.clone(),
            from,
            undecodable,
            reader: None,
            priorities: None,
            limit: u64::MAX,
            timeout: None,
            peek: false,
            offset: None,
            manual_ack: false,
            until: None,
        }
    }
}

impl Subscribe {
    /// Ends after so many messages, dead letters included.
    pub fn limit(self, limit: u64) -> Self {
        Subscribe { limit, ..self }
    }

    /// Ends when nothing has come for this long. With zero it never waits: it fetches what the
    /// queue holds now.
    pub fn timeout(self, idle: Duration) -> Self {
        Subscribe {
            timeout: Some(idle),
            ..self
        }
    }

    /// Ends when `stop` completes.
    pub fn until(self, stop: impl Future<Output = ()> + Send + 'static) -> Self {
        Subscribe {
            until: Some(Box::pin(stop)),
            ..self
        }
    }

    /// Takes only messages of these priorities. The others stay in a durable queue, but no other
    /// subscriber gets them until this one ends.
    pub fn priorities(self, wanted: impl IntoIterator<Item = Priority>) -> Self {
        Subscribe {
            priorities: Some(wanted.into_iter().collect()),
            ..self
        }
    }

    /// Gives every value the shape of this version of its subject.
    pub fn reader_version(self, version: Version) -> Self {
        Subscribe {
            reader: Some(version),
            ..self
        }
    }

    /// Reads a stream queue from here on. Reading takes nothing out of a stream.
    pub fn offset(self, offset: Offset) -> Self {
        Subscribe {
            offset: Some(offset),
            ..self
        }
    }

    /// Decodes nothing, for bodies that are not Avro.
    pub fn raw(self) -> Self {
        Subscribe {
            undecodable: Undecodable::Raw,
            ..self
        }
    }

    /// Acknowledges a message only when [`Delivery::ack`] or [`Delivery::reject`] is called for it.
    /// One that is not settled goes back to the queue when the subscription ends.
    pub fn manual_ack(self) -> Self {
        Subscribe {
            manual_ack: true,
            ..self
        }
    }

    /// Acknowledges nothing, so the queue keeps it all. With no timeout it ends at the queue's end.
    ///
    /// A quorum queue counts a peek toward its delivery limit. So a peek ends with an error after
    /// the first message that such a queue has counted before.
    pub fn peek(self) -> Self {
        let undecodable = match self.undecodable {
            Undecodable::DeadLetter => Undecodable::Show,
            other => other,
        };
        Subscribe {
            peek: true,
            undecodable,
            timeout: self.timeout.or(Some(Duration::ZERO)),
            ..self
        }
    }

    /// Subscribes. It is an error if the broker cannot be reached now; later outages are waited
    /// out.
    pub async fn start(self) -> Result<Subscription> {
        let from = self.from?;
        // Messages that stay unacknowledged would use up a prefetch.
        let passes_over =
            self.peek || (self.priorities.is_some() && matches!(from, Feed::Queue(_)));
        // No prefetch is small enough for a limit of 0. A stream loses nothing by a message that is
        // pushed in vain.
        let wants_none = self.limit == 0 && self.offset.is_none();
        let must_fetch = passes_over || wants_none || self.timeout == Some(Duration::ZERO);
        let pace = if must_fetch { Pace::Fetch } else { Pace::Flow };
        let listen = Listen {
            offset: self.offset,
            ..Listen::new(from, pace)
        };
        let reading = Reading {
            purpose: Purpose::Reading,
            undecodable: self.undecodable,
            reader: self.reader,
            priorities: self.priorities,
            is_peek: self.peek,
        };
        let mut receiver = Receiver::new(&self.consumer, listen, reading)?;
        receiver.set_limit(self.limit);
        receiver.connect().await?;
        let bounds = Bounds {
            limit: self.limit,
            timeout: self.timeout,
            until: self.until,
        };
        Ok(Subscription::new(receiver, bounds, self.manual_ack))
    }

    /// Calls `callback` with each message, inside its [`span`](Delivery::span), and returns how
    /// many. A message is acknowledged only after its call has succeeded; an error ends the
    /// subscription and leaves it in the queue.
    pub async fn for_each<E: fmt::Display>(
        self,
        mut callback: impl AsyncFnMut(Delivery) -> Result<(), E>,
    ) -> Result<u64> {
        let mut subscription = self.start().await?;
        let mut count = 0;
        while let Some(delivery) = subscription.next().await? {
            let span = delivery.span();
            if let Err(cause) = callback(delivery).instrument(span).await {
                let failure = error!(Handler, "{cause}");
                subscription.disown_last();
                subscription.close().await?;
                return Err(failure);
            }
            count += 1;
        }
        Ok(count)
    }
}

//! How messages reach a broker and come back from it. Every transport keeps the same promises.

mod amqp;
mod failover;
mod inbox;
pub(crate) mod local;
mod network;
mod stream;

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

pub use inbox::Offset;
pub(crate) use inbox::{Feed, Inbox, Incoming, Listen, Pace};

use crate::config::Config;
use crate::error::{Error, ErrorKind, Result, Source};
use crate::model::message::{Message, Route};

pub(crate) fn open(config: &Config) -> Result<Arc<dyn Transport>> {
    let broker = config.broker()?;
    Ok(match (broker.is_local(), broker.is_stream()) {
        (true, _) => Arc::new(local::LocalBus::new(config)),
        (_, true) => Arc::new(stream::Stream::new(broker)?),
        _ => Arc::new(amqp::Amqp::new(broker, &config.queues)?),
    })
}

/// A future that may fail for reasons of the broker.
pub(crate) type Attempt<'a, T> = BoxFuture<'a, Result<T, Fault>>;

/// The name of something that was examined, and what is wrong with it.
pub(crate) type Check = (String, Result<(), String>);

pub(crate) trait Transport: Send + Sync {
    /// Opens a link for sending. It ends in bounded time.
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>>;

    /// Starts receiving. It ends in bounded time.
    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>>;

    /// Declares the config's exchange and queues, and says what it declared.
    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>>;

    /// Looks at what publishing to `exchanges` needs, and changes nothing.
    fn examine(self: Arc<Self>, exchanges: Vec<String>) -> Attempt<'static, Vec<Check>>;
}

/// One connection's stream of messages and verdicts. After a fault it is of no further use.
pub(crate) trait Link: Send {
    /// Queues messages, in order. They go out while verdicts are waited for.
    fn send(&mut self, messages: &mut dyn Iterator<Item = &Message>);

    /// Waits for a change of state, or for the verdicts on some of the oldest messages, which it adds in order of sending.
    fn poll_verdicts(
        &mut self,
        context: &mut Context<'_>,
        verdicts: &mut Vec<Verdict>,
    ) -> Poll<Result<(), Fault>>;

    /// Gives up, with a verdict for every message that still lacks one.
    fn abort(self: Box<Self>) -> Vec<Verdict>;

    fn state(&self) -> LinkState {
        LinkState::Ready
    }

    /// Says goodbye, in bounded time.
    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LinkState {
    Ready,
    /// The broker reads nothing until its memory or disk alarm ends.
    Blocked,
    Closed,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// With the number of queues reached, where that is known.
    Confirmed(Option<u32>),
    /// The broker did not take it this time.
    Nacked,
    /// No queue is bound for it.
    Unroutable(String),
    /// It will not be taken as it is.
    Refused(String),
    /// It may or may not have arrived.
    Unknown,
}

impl Verdict {
    fn unroutable(route: &Route) -> Verdict {
        let subject = route
            .headers
            .get("subject")
            .and_then(|subject| subject.as_str());
        let subject = subject
            .map(|subject| format!(" and subject {subject:?}"))
            .unwrap_or_default();
        Verdict::Unroutable(format!(
            "unroutable: no queue is bound to the exchange {:?} for routing key {:?}{subject}",
            route.exchange, route.routing_key
        ))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub reason: String,
    pub source: Option<Source>,
}

impl Fault {
    /// Records the underlying error. It must not hold a secret, as `Debug` prints it.
    pub fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Fault {
        Fault {
            source: Some(Arc::new(source)),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FaultKind {
    /// It may pass by itself.
    Unavailable,
    /// The broker closed the channel over something in one message, and does not say which.
    BadMessage,
    /// The exchange or queue that was named is missing or forbidden.
    BadName,
    /// The login, the vhost or TLS was refused.
    Denied,
}

impl FaultKind {
    pub fn because(self, reason: impl ToString) -> Fault {
        Fault {
            kind: self,
            reason: reason.to_string(),
            source: None,
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        let kind = if fault.kind == FaultKind::Denied {
            ErrorKind::Login
        } else {
            ErrorKind::Broker
        };
        kind.error(fault.reason).with_source(fault.source)
    }
}

//! Where messages go. All that is stored is tied to one, and is never sent to another.

use std::collections::BTreeSet;
use std::fmt;

use crate::config::Config;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Destination {
    /// Each `host:port`, in order of their text. None means the local bus.
    pub hosts: Vec<String>,
    pub vhost: String,
    /// For a stream, its name.
    pub exchange: String,
    pub is_stream: bool,
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.hosts.is_empty() {
            return f.write_str("the local bus");
        }
        let (scheme, kind) = if self.is_stream { ("rabbitmq-stream", "stream") } else { ("amqp", "exchange") };
        write!(f, "{scheme}://{} (vhost {:?}, {kind} {:?})", self.hosts.join(","), self.vhost, self.exchange)
    }
}

/// The destinations that one config sends to: one broker, and the exchanges of its subjects.
#[derive(Clone, Debug)]
pub(crate) struct Reach {
    home: Destination,
    exchanges: BTreeSet<String>,
}

impl Reach {
    pub fn of(config: &Config) -> Reach {
        let broker = config.broker.clone().unwrap_or_default();
        let hosts: BTreeSet<String> = broker.nodes.iter().map(|node| node.address()).collect();
        let own = config.schemas.subjects.values().filter_map(|subject| subject.exchange.clone());
        Reach {
            exchanges: own.chain([broker.exchange.clone()]).collect(),
            home: Destination {
                hosts: hosts.into_iter().collect(),
                vhost: broker.nodes.first().map(|node| node.vhost.clone()).unwrap_or_default(),
                is_stream: broker.is_stream(),
                exchange: broker.exchange,
            },
        }
    }

    /// The broker with its own exchange.
    pub fn home(&self) -> &Destination {
        &self.home
    }

    pub fn to(&self, exchange: &str) -> Destination {
        Destination { exchange: exchange.to_owned(), ..self.home.clone() }
    }

    /// Any shared host of a failover list makes it the same broker.
    pub fn includes(&self, other: &Destination) -> bool {
        if self.home.hosts.is_empty() {
            return other.hosts.is_empty();
        }
        other.hosts.iter().any(|host| self.home.hosts.contains(host))
            && (&other.vhost, other.is_stream) == (&self.home.vhost, self.home.is_stream)
            && self.exchanges.contains(&other.exchange)
    }
}

//! Where messages go. A stored message is tied to its destination, and is never sent to another.

use std::fmt;

use super::Config;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Destination {
    /// The `host:port` of each node, sorted. The local bus has none.
    pub hosts: Vec<String>,
    pub vhost: String,
    /// The exchange, or the name of the stream.
    pub exchange: String,
    pub is_stream: bool,
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.hosts.is_empty() {
            return f.write_str("the local bus");
        }
        let hosts = self.hosts.join(",");
        let Destination {
            vhost, exchange, ..
        } = self;
        if self.is_stream {
            write!(
                f,
                "rabbitmq-stream://{hosts} (vhost {vhost:?}, stream {exchange:?})"
            )
        } else {
            write!(f, "amqp://{hosts} (vhost {vhost:?}, exchange {exchange:?})")
        }
    }
}

impl Config {
    /// Describes where a message for this exchange goes. The text is the same in every process
    /// that sends there, so it can be stored and compared.
    pub(crate) fn destination_through(&self, exchange: &str) -> String {
        if self.is_sandbox() {
            return self.destination(None);
        }
        let mut destination = Destination::of(self, None);
        exchange.clone_into(&mut destination.exchange);
        destination.to_string()
    }
}

impl Destination {
    /// Where a config sends the messages of a schema key. With no key, it is the broker with its
    /// own exchange.
    pub fn of(config: &Config, key: Option<&str>) -> Destination {
        let mut destination = Destination {
            hosts: Vec::new(),
            vhost: String::new(),
            exchange: config.exchange_of(key.unwrap_or_default()).to_owned(),
            is_stream: false,
        };
        if let Some(broker) = &config.broker
            && let Some(first) = broker.nodes.first()
        {
            destination.hosts = broker.nodes.iter().map(|node| node.address()).collect();
            destination.hosts.sort();
            destination.hosts.dedup();
            destination.vhost = first.vhost.clone();
            destination.is_stream = broker.is_stream();
        }
        destination
    }

    /// Whether the config sends this key's messages here, or did before a reload.
    pub fn is_reached(&self, config: &Config, key: &str) -> bool {
        let mut now = Destination::of(config, Some(key));
        if config.former_exchanges.contains(&self.exchange) {
            now.exchange.clone_from(&self.exchange);
        }
        self.is_same_as(&now)
    }

    /// Two failover lists that share a host are the same broker.
    pub fn is_same_as(&self, other: &Destination) -> bool {
        if self.hosts.is_empty() {
            return other.hosts.is_empty();
        }
        self.hosts.iter().any(|host| other.hosts.contains(host))
            && self.vhost == other.vhost
            && self.exchange == other.exchange
            && self.is_stream == other.is_stream
    }
}

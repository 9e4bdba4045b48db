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
        let (scheme, kind) = if self.is_stream {
            ("rabbitmq-stream", "stream")
        } else {
            ("amqp", "exchange")
        };
        write!(
            f,
            "{scheme}://{} (vhost {:?}, {kind} {:?})",
            self.hosts.join(","),
            self.vhost,
            self.exchange
        )
    }
}

impl Destination {
    /// Where a config sends the messages of a schema key, or with no key, the broker with its own exchange.
    pub fn of(config: &Config, key: Option<&str>) -> Destination {
        let nodes = config.broker.iter().flat_map(|broker| &broker.nodes);
        Destination {
            hosts: nodes
                .clone()
                .map(|node| node.address())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            vhost: nodes
                .map(|node| node.vhost.clone())
                .next()
                .unwrap_or_default(),
            exchange: config.exchange_of(key.unwrap_or_default()).to_owned(),
            is_stream: config
                .broker
                .as_ref()
                .is_some_and(|broker| broker.is_stream()),
        }
    }

    /// Whether the config still sends this key's messages here. Any shared host of a failover list makes it the same broker.
    pub fn is_reached(&self, config: &Config, key: &str) -> bool {
        let now = Destination::of(config, Some(key));
        let is_local = self.hosts.is_empty() && now.hosts.is_empty();
        let shares_host = self.hosts.iter().any(|host| now.hosts.contains(host));
        is_local
            || (shares_host
                && (&self.vhost, &self.exchange, self.is_stream)
                    == (&now.vhost, &now.exchange, now.is_stream))
    }
}

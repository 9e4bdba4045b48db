//! One node of RabbitMQ, with the login for it, and the URL that names it.

use crate::error::{Error, Result, error};
use crate::support::names::excerpt;
use crate::support::secret::{Secret, percent_decode, split_credentials};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub host: String,
    /// `None` stands for the protocol's usual port.
    pub(super) port: Option<u16>,
    pub vhost: String,
    pub username: String,
    pub password: Secret,
    pub tls: bool,
    /// The seconds between heartbeats.
    pub heartbeat: u16,
    /// Whether to log in with the client certificate in place of a password.
    pub external_auth: bool,
    /// The stream to publish to, if the node is reached by the stream protocol.
    pub(super) stream: Option<String>,
    /// The AMQP port of such a node. Messages are always received over AMQP.
    amqp_port: Option<u16>,
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Amqp,
    Stream,
}

impl Node {
    /// A node with RabbitMQ's defaults.
    pub(super) fn new(host: &str) -> Node {
        Node {
            host: normal_host(host),
            port: None,
            vhost: "/".into(),
            username: "guest".into(),
            password: Secret::new("guest"),
            tls: false,
            heartbeat: 30,
            external_auth: false,
            stream: None,
            amqp_port: None,
        }
    }

    pub(super) fn from_url(text: &str) -> Result<Node> {
        let (url, login) = split_credentials(text)?;
        let protocol = match url.scheme() {
            "amqp" | "amqps" => Protocol::Amqp,
            "rabbitmq-stream" | "rabbitmq-stream+tls" => Protocol::Stream,
            _ => return Err(not_a_broker_url()),
        };
        let mut node = match url.host_str() {
            None | Some("") => return Err(not_a_broker_url()),
            Some(host) => Node::new(host),
        };
        node.port = url.port();
        node.tls = matches!(url.scheme(), "amqps" | "rabbitmq-stream+tls");
        node.username = login.username.unwrap_or(node.username);
        node.password = login.password.unwrap_or(node.password);
        if let Some(vhost) = url.path().strip_prefix('/')
            && !vhost.is_empty()
        {
            node.vhost = percent_decode(vhost);
        }
        for (name, value) in url.query_pairs() {
            node.set_option(&name, &value, protocol)?;
        }
        if protocol == Protocol::Stream && node.stream.is_none() {
            return Err(error!(Config, "a stream's URL must name it: ?stream=NAME"));
        }
        Ok(node)
    }

    /// Applies one option of a URL's query.
    fn set_option(&mut self, name: &str, value: &str, protocol: Protocol) -> Result<()> {
        let number = || value.parse::<u16>().map_err(|_| unknown_option(name));
        match (name, protocol) {
            ("heartbeat", _) => self.heartbeat = number()?,
            ("auth_mechanism", _) if value.eq_ignore_ascii_case("external") => {
                self.external_auth = true;
            }
            ("stream", Protocol::Stream) if (1..=255).contains(&value.len()) => {
                self.stream = Some(value.to_owned());
            }
            ("amqp_port", Protocol::Stream) => self.amqp_port = Some(number()?),
            _ => return Err(unknown_option(name)),
        }
        Ok(())
    }

    pub(super) fn set_host(&mut self, host: &str) {
        self.host = normal_host(host);
    }

    pub fn port(&self) -> u16 {
        let usual = match &self.stream {
            None if self.tls => 5671,
            None => 5672,
            Some(_) if self.tls => 5551,
            Some(_) => 5552,
        };
        self.port.unwrap_or(usual)
    }

    /// Another node of its cluster.
    pub fn at(&self, host: &str, port: u16) -> Node {
        Node {
            host: host.to_owned(),
            port: Some(port),
            ..self.clone()
        }
    }

    /// A stream's node, as AMQP reaches it.
    pub fn over_amqp(&self) -> Node {
        Node {
            stream: None,
            port: self.amqp_port,
            ..self.clone()
        }
    }

    /// `host:port`, with brackets around an IPv6 address.
    pub fn address(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port())
        } else {
            format!("{}:{}", self.host, self.port())
        }
    }
}

/// The host in lower case, without the brackets of an IPv6 address.
fn normal_host(host: &str) -> String {
    host.trim().trim_matches(['[', ']']).to_ascii_lowercase()
}

fn not_a_broker_url() -> Error {
    error!(
        Config,
        "expected local:, amqp(s)://host or rabbitmq-stream(+tls)://host"
    )
}

fn unknown_option(name: &str) -> Error {
    error!(
        Config,
        "the URL's option {:?} is not one of heartbeat=SECONDS, auth_mechanism=external and, \
         for a stream, stream=NAME and amqp_port=PORT",
        excerpt(name)
    )
}

//! `amqp.broker`: where messages go, named by URLs or by parts.

use std::path::Path;

use super::secret::{decode, split_credentials};
use super::{Secret, Section, Tls, Variables, Yaml};
use crate::error::{Result, error};
use crate::model::message::Headers;
use crate::support::names::excerpt;

#[derive(Clone, Debug, Default)]
pub(crate) struct Broker {
    /// The nodes to try, in order. None means the local bus.
    pub nodes: Vec<Node>,
    pub tls: Tls,
    /// For a stream, its name.
    pub exchange: String,
    /// The arguments with which `setup` declares the exchange.
    pub exchange_arguments: Headers,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub host: String,
    port: Option<u16>,
    pub vhost: String,
    pub username: String,
    pub password: Secret,
    pub tls: bool,
    /// Seconds between heartbeats.
    pub heartbeat: u16,
    /// Log in with the client certificate in place of a password.
    pub external_auth: bool,
    /// The stream to publish to, if the node is reached by the stream protocol.
    stream: Option<String>,
    /// Where such a node takes AMQP, by which messages are received.
    amqp_port: Option<u16>,
}

impl Node {
    fn new(host: &str) -> Node {
        Node {
            host: host.trim().trim_matches(['[', ']']).to_ascii_lowercase(),
            port: None,
            vhost: "/".into(),
            username: "guest".into(),
            password: Secret("guest".into()),
            tls: false,
            heartbeat: 30,
            external_auth: false,
            stream: None,
            amqp_port: None,
        }
    }

    fn from_url(text: &str) -> Result<Node> {
        let (url, username, password) = split_credentials(text)?;
        let (is_stream, tls) = (
            url.scheme().starts_with("rabbitmq-stream"),
            matches!(url.scheme(), "amqps" | "rabbitmq-stream+tls"),
        );
        let host = url.host_str().filter(|host| {
            !host.is_empty() && (tls || matches!(url.scheme(), "amqp" | "rabbitmq-stream"))
        });
        let mut node = Node::new(host.ok_or_else(|| {
            error!(
                Config,
                "expected local:, amqp(s)://host or rabbitmq-stream(+tls)://host"
            )
        })?);
        (node.port, node.tls) = (url.port(), tls);
        node.username = username.unwrap_or(node.username);
        node.password = password.unwrap_or(node.password);
        if let Some(vhost) = url
            .path()
            .strip_prefix('/')
            .filter(|vhost| !vhost.is_empty())
        {
            node.vhost = decode(vhost);
        }
        for (key, value) in url.query_pairs() {
            match (&*key, value.parse()) {
                ("heartbeat", Ok(seconds)) => node.heartbeat = seconds,
                ("auth_mechanism", _) if value.eq_ignore_ascii_case("external") => {
                    node.external_auth = true
                }
                ("stream", _) if is_stream && (1..=255).contains(&value.len()) => {
                    node.stream = Some(value.into_owned())
                }
                ("amqp_port", Ok(port)) if is_stream => node.amqp_port = Some(port),
                _ => {
                    let known = "heartbeat=SECONDS, auth_mechanism=external and, for a stream, stream=NAME and amqp_port=PORT";
                    return Err(error!(
                        Config,
                        "the URL's option {:?} is not one of {known}",
                        excerpt(&key)
                    ));
                }
            }
        }
        if is_stream && node.stream.is_none() {
            return Err(error!(Config, "a stream's URL must name it: ?stream=NAME"));
        }
        Ok(node)
    }

    pub fn port(&self) -> u16 {
        self.port
            .unwrap_or(if self.stream.is_some() { 5552 } else { 5672 } - u16::from(self.tls))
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

    /// `host:port`.
    pub fn address(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port())
        } else {
            format!("{}:{}", self.host, self.port())
        }
    }
}

/// One layer of settings, from the file or from the variables that override it.
struct Layer<'a> {
    url: Section<'a>,
    host: Section<'a>,
    port: Section<'a>,
    vhost: Section<'a>,
    username: Section<'a>,
    password: Section<'a>,
}

impl Layer<'_> {
    /// `nodes` is `None` until a broker is named.
    fn apply(&self, nodes: &mut Option<Vec<Node>>) -> Result<()> {
        let mut urls = Vec::new();
        for item in self.url.items() {
            // A variable holds its list as one text, with commas.
            let text = item.text()?.unwrap_or_default();
            let text = ["amqp", "rabbitmq-stream"]
                .iter()
                .fold(text, |text, scheme| {
                    text.replace(", ", ",")
                        .replace(&format!(",{scheme}"), &format!("\n{scheme}"))
                });
            urls.extend(
                text.lines()
                    .map(|url| (item.clone(), url.trim().to_owned())),
            );
        }
        match (&urls[..], self.host.text()?) {
            ([(_, url)], _) if url.eq_ignore_ascii_case("local:") => *nodes = Some(Vec::new()),
            ([_, ..], _) => {
                let node = |(item, url): &(Section<'_>, String)| {
                    Node::from_url(url).map_err(|cause| item.error(cause))
                };
                *nodes = Some(urls.iter().map(node).collect::<Result<_>>()?);
            }
            ([], Some(host)) if host.contains(['/', '@']) || host.matches(':').count() == 1 => {
                return Err(self
                    .host
                    .error("expected a host name alone, with no scheme, user or port"));
            }
            ([], Some(host)) => {
                let named = Node::new(&host);
                let earlier = nodes.take().and_then(|nodes| nodes.into_iter().next());
                *nodes = Some(vec![earlier.map_or(named.clone(), |earlier| Node {
                    host: named.host,
                    ..earlier
                })]);
            }
            ([], None) => {}
        }
        self.apply_parts(nodes.as_deref_mut().unwrap_or_default())
    }

    fn apply_parts(&self, nodes: &mut [Node]) -> Result<()> {
        for node in nodes {
            node.port = self.port.count(1..=65_535)?.or(node.port);
            node.vhost = self.vhost.text()?.unwrap_or(node.vhost.clone());
            node.username = self.username.text()?.unwrap_or(node.username.clone());
            node.password = self.password.text()?.map_or(node.password.clone(), Secret);
        }
        Ok(())
    }
}

impl Broker {
    /// `None` if neither the section nor the variables name a broker.
    pub(super) fn read(
        section: Section<'_>,
        base: &Path,
        variables: Variables<'_>,
    ) -> Result<Option<Broker>> {
        const KEYS: [&str; 6] = ["url", "host", "port", "vhost", "username", "password"];
        const NAMES: [&str; 6] = ["URL", "HOST", "PORT", "VHOST", "USER", "PASSWORD"];
        let layer = |[url, host, port, vhost, username, password]: [_; 6]| Layer {
            url,
            host,
            port,
            vhost,
            username,
            password,
        };
        let section = section.with_keys(
            &[
                &KEYS[..],
                &["tls", "exchange", "exchange_arguments"],
                &Tls::KEYS,
            ]
            .concat(),
        )?;
        let names = NAMES.map(|name| format!("RABBITMQ_{name}"));
        let values = names
            .each_ref()
            .map(|name| variables(name).map_or(Yaml::Null, Yaml::Text));
        let file = layer(KEYS.map(|key| section.at(key)));
        let overrides = layer(std::array::from_fn(|index| Section {
            yaml: &values[index],
            path: names[index].clone(),
        }));
        let has = |section: &Section<'_>| section.clone().given().is_some();
        if has(&file.url) && has(&file.host) {
            return Err(section.error("give url or host, not both"));
        }

        let mut nodes = None;
        file.apply(&mut nodes)?;
        if nodes.as_ref().is_none_or(Vec::is_empty) && has(&overrides.host) {
            // The file may give the login and leave the host to a variable.
            file.apply_parts(nodes.insert(vec![Node::new("")]))?;
        }
        overrides.apply(&mut nodes)?;
        let Some(mut nodes) = nodes else {
            return Ok(None);
        };
        if section.at("tls").flag()? == Some(true) && !has(&overrides.url) {
            if has(&file.url) && nodes.iter().any(|node| !node.tls) {
                return Err(section.error(
                    "tls is true, so the url must start with amqps:// or rabbitmq-stream+tls://",
                ));
            }
            nodes.iter_mut().for_each(|node| node.tls = true);
        }
        if nodes
            .iter()
            .any(|node| (&node.vhost, &node.stream) != (&nodes[0].vhost, &nodes[0].stream))
        {
            return Err(section
                .error("the brokers of one list must have the same protocol, vhost and stream"));
        }
        let stream = nodes.first().and_then(|node| node.stream.clone());
        let exchange = stream
            .or(short_text(&section.at("exchange"))?)
            .unwrap_or_default();
        let exchange_arguments = super::queues::read_table(&section.at("exchange_arguments"))?;
        Ok(Some(Broker {
            nodes,
            tls: Tls::read(&section, base)?,
            exchange,
            exchange_arguments,
        }))
    }

    /// The TLS client, if any node needs one.
    pub fn tls_client(&self) -> Result<Option<rustls::ClientConfig>> {
        self.nodes
            .iter()
            .any(|node| node.tls)
            .then(|| self.tls.client())
            .transpose()
    }

    pub fn is_stream(&self) -> bool {
        self.nodes.iter().any(|node| node.stream.is_some())
    }

    pub fn is_local(&self) -> bool {
        self.nodes.is_empty()
    }
}

/// The name of an exchange or a queue, which AMQP limits to 255 bytes. It may be empty.
pub(super) fn short_text(section: &Section<'_>) -> Result<Option<String>> {
    match section.text()? {
        Some(text) if text.len() > 255 => Err(section.expected("at most 255 bytes")),
        _ => Ok(section.yaml.text().map(str::to_owned)),
    }
}

//! `amqp.broker`: where messages go, named by URLs or by parts.

use std::path::Path;

use serde::Deserialize;

use super::deserialize::{Override, keys_of, read_part, value_of};
use super::node::Node;
use super::section::Section;
use super::table::{exchange_name, table};
use super::tls::{TlsKeys, read_tls};
use super::variables::Variables;
use super::yaml::Yaml;
use crate::error::{Error, Result, error};
use crate::model::message::Headers;
use crate::support::secret::{Secret, split_urls};
use crate::support::settings::count;
use crate::support::tls::Tls;

const SCHEMES: [&str; 4] = ["amqp", "amqps", "rabbitmq-stream", "rabbitmq-stream+tls"];

/// The variable that overrides each key of [`Location`] and [`Parts`].
const VARIABLES: [(&str, &str); 6] = [
    ("url", "RABBITMQ_URL"),
    ("host", "RABBITMQ_HOST"),
    ("port", "RABBITMQ_PORT"),
    ("vhost", "RABBITMQ_VHOST"),
    ("username", "RABBITMQ_USER"),
    ("password", "RABBITMQ_PASSWORD"),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Broker {
    /// The nodes to try, in order. The local bus has none.
    pub nodes: Vec<Node>,
    pub tls: Tls,
    /// The exchange, or the name of the stream.
    pub exchange: String,
    /// The arguments with which `setup` declares the exchange.
    pub exchange_arguments: Headers,
}

/// The keys that name the nodes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Location {
    url: Vec<Option<UrlList>>,
    host: Option<String>,
}

/// The keys that apply to each node, in place of that part of its URL.
#[derive(Deserialize)]
struct Parts {
    port: Option<Port>,
    vhost: Option<String>,
    username: Option<String>,
    password: Option<Secret>,
}

/// The keys that only the file can give, apart from those of [`TlsKeys`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct BrokerKeys {
    tls: bool,
    #[serde(deserialize_with = "exchange_name")]
    exchange: Option<String>,
    #[serde(deserialize_with = "table")]
    exchange_arguments: Headers,
}

impl Broker {
    /// Gives `None` if neither the section nor the variables name a broker.
    pub(super) fn read(
        section: &Section<'_>,
        base: &Path,
        variables: Variables<'_>,
    ) -> Result<Option<Broker>> {
        let known = [
            keys_of::<Location>(),
            keys_of::<Parts>(),
            keys_of::<BrokerKeys>(),
            keys_of::<TlsKeys>(),
        ];
        section.check_keys(&known.concat())?;
        let in_file = Layer::read(section.clone(), Vec::new())?;
        if in_file.has_url() && in_file.location.host.is_some() {
            return Err(section.error("give url or host, not both"));
        }
        let in_variables = Layer::read(Section::root(&Yaml::Null), overrides(variables))?;
        let Some(mut nodes) = combine(&in_file, &in_variables)? else {
            return Ok(None);
        };

        let keys: BrokerKeys = read_part(section, &[])?;
        // RABBITMQ_URL replaces the whole broker, so its scheme alone decides on TLS.
        if keys.tls && !in_variables.has_url() {
            for node in &mut nodes {
                if in_file.has_url() && !node.tls {
                    return Err(section.error(
                        "tls is true, so the url must start with amqps:// or \
                         rabbitmq-stream+tls://",
                    ));
                }
                node.tls = true;
            }
        }
        let are_alike = |a: &Node, b: &Node| a.vhost == b.vhost && a.stream == b.stream;
        if !nodes.iter().all(|node| are_alike(node, &nodes[0])) {
            return Err(section
                .error("the brokers of one list must have the same protocol, vhost and stream"));
        }
        let stream = nodes.first().and_then(|node| node.stream.clone());
        Ok(Some(Broker {
            nodes,
            tls: read_tls(section, base)?,
            exchange: stream.or(keys.exchange).unwrap_or_default(),
            exchange_arguments: keys.exchange_arguments,
        }))
    }

    /// The TLS client, if any node needs one.
    pub fn tls_client(&self) -> Result<Option<rustls::ClientConfig>> {
        if self.nodes.iter().any(|node| node.tls) {
            self.tls.client().map(Some)
        } else {
            Ok(None)
        }
    }

    pub fn is_stream(&self) -> bool {
        self.nodes.iter().any(|node| node.stream.is_some())
    }

    pub fn is_local(&self) -> bool {
        self.nodes.is_empty()
    }
}

fn overrides(variables: Variables<'_>) -> Vec<Override> {
    let mut overrides = Vec::new();
    for (key, variable) in VARIABLES {
        if let Some(text) = variables(variable) {
            overrides.push(Override {
                key,
                variable: variable.to_owned(),
                value: Yaml::Text(text),
            });
        }
    }
    overrides
}

/// The nodes that the file and the variables name together, or `None` if neither names a broker.
fn combine(in_file: &Layer<'_>, in_variables: &Layer<'_>) -> Result<Option<Vec<Node>>> {
    let mut nodes = in_file.nodes()?;
    if in_variables.has_url() {
        nodes = in_variables.nodes()?;
    } else {
        if let Some(host) = in_variables.host()? {
            // The variable gives the host, and the file gives the rest even if it names no node.
            let first = nodes.into_iter().flatten().next();
            let mut node = first.unwrap_or_else(|| Node::new(host));
            node.set_host(host);
            nodes = Some(vec![node]);
        }
        in_file.apply_parts(nodes.as_deref_mut().unwrap_or_default())?;
    }
    in_variables.apply_parts(nodes.as_deref_mut().unwrap_or_default())?;
    Ok(nodes)
}

/// What the file says of the nodes, or what the variables say.
struct Layer<'a> {
    section: Section<'a>,
    overrides: Vec<Override>,
    location: Location,
}

impl<'a> Layer<'a> {
    fn read(section: Section<'a>, overrides: Vec<Override>) -> Result<Self> {
        Ok(Layer {
            location: read_part(&section, &overrides)?,
            section,
            overrides,
        })
    }

    fn error(&self, key: &str, message: &str) -> Error {
        value_of(&self.section, key, &self.overrides).error(message)
    }

    fn has_url(&self) -> bool {
        self.location.url.iter().any(Option::is_some)
    }

    fn host(&self) -> Result<Option<&str>> {
        let Some(host) = &self.location.host else {
            return Ok(None);
        };
        // One colon comes before a port, and more make an IPv6 address.
        let has_port = host.matches(':').count() == 1;
        if has_port || host.contains(['/', '@']) {
            let message = "expected a host name alone, with no scheme, user or port";
            return Err(self.error("host", message));
        }
        Ok(Some(host))
    }

    /// The nodes that its `url` or its `host` names, or `None` if it has neither.
    fn nodes(&self) -> Result<Option<Vec<Node>>> {
        let items: Vec<&UrlList> = self.location.url.iter().flatten().collect();
        if items.is_empty() {
            return Ok(self.host()?.map(|host| vec![Node::new(host)]));
        }
        let mut nodes = Vec::new();
        for UrlList(listed) in &items {
            if listed.is_empty() && items.len() > 1 {
                let message = "local: cannot be one of a list; give it alone, or list only brokers";
                return Err(self.error("url", message));
            }
            nodes.extend_from_slice(listed);
        }
        Ok(Some(nodes))
    }

    fn apply_parts(&self, nodes: &mut [Node]) -> Result<()> {
        // With no node the parts are not even checked. Kubernetes sets RABBITMQ_PORT to a URL in
        // every pod near a service of that name, which must not stop the local bus.
        if nodes.is_empty() {
            return Ok(());
        }
        let parts: Parts = read_part(&self.section, &self.overrides)?;
        for node in nodes {
            if let Some(Port(port)) = parts.port {
                node.port = Some(port);
            }
            if let Some(vhost) = &parts.vhost {
                node.vhost = vhost.clone();
            }
            if let Some(username) = &parts.username {
                node.username = username.clone();
            }
            if let Some(password) = &parts.password {
                node.password = password.clone();
            }
        }
        Ok(())
    }
}

/// The nodes of one item of `url`. `local:` has none. A variable holds its list as one text, so an
/// item may have several URLs, separated by commas or line breaks.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct UrlList(Vec<Node>);

impl TryFrom<String> for UrlList {
    type Error = Error;

    fn try_from(text: String) -> Result<UrlList> {
        if text.trim().eq_ignore_ascii_case("local:") {
            return Ok(UrlList(Vec::new()));
        }
        let mut nodes = Vec::new();
        for line in text.lines() {
            for url in split_urls(line, &SCHEMES) {
                nodes.push(Node::from_url(url)?);
            }
        }
        if nodes.is_empty() {
            return Err(error!(Config, "it holds no URL"));
        }
        Ok(UrlList(nodes))
    }
}

#[derive(Clone, Copy, Deserialize)]
struct Port(#[serde(deserialize_with = "count::<1, 65_535, _, _>")] u16);

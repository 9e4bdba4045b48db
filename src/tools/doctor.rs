//! Checks everything that publishing needs, online, and says how to fix each failure.

use std::collections::BTreeSet;
use std::path::Path;

use super::doctor_relay::check_relay;
use super::finding::Finding;
use super::schema_sync::SchemaTools;
use crate::config::{Config, Node, Registry, Subject, Version};
use crate::database::DatabaseUrl;
use crate::error::{ErrorKind, Result, error};
use crate::pipeline::{Mode, Resolver, Target};
use crate::publisher::Publisher;
use crate::registry::is_rule_refusal;
use crate::store::{Filter, Store};
use crate::transport::{self, Check, FaultKind};

impl Publisher {
    /// Checks the pipelines, the state directory, the registry, the broker and the relay's table,
    /// without opening a publisher. No message reaches a queue, and nothing is declared or stored.
    pub async fn doctor(config: &Config) -> Vec<Finding> {
        if !config.enabled {
            let problem = "enabled is false, so every publish is skipped; set it to true";
            return vec![Finding::failed("config", problem)];
        }
        let name = "config and pipelines";
        let resolver = Resolver::new(config.clone(), Mode::DryRun);
        let mut findings = vec![Finding::new(name, resolver.as_ref().map(drop))];
        findings.extend(check_state(config).await);
        let schemas = async {
            match &resolver {
                Ok(resolver) => check_schemas(config, resolver).await,
                Err(_) => Vec::new(),
            }
        };
        let (of_schemas, of_broker, of_relay) =
            tokio::join!(schemas, check_broker(config), check_relay(config));
        findings.extend(of_schemas);
        findings.extend(of_broker);
        findings.extend(of_relay);
        findings
    }
}

async fn check_schemas(config: &Config, resolver: &Resolver) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(registry) = &config.schemas.registry {
        let mut first_comparison = None;
        // Each URL is checked alone, because failover would hide one that is down.
        for url in &registry.urls {
            let mut alone = config.clone();
            alone.schemas.registry = Some(Registry {
                urls: vec![url.clone()],
                ..registry.clone()
            });
            let name = format!("registry {}", Registry::base(url));
            match compare_with_directory(&alone).await {
                Ok(comparison) => {
                    findings.push(Finding::passed(name));
                    first_comparison.get_or_insert(comparison);
                }
                Err(cause) if cause.kind() == ErrorKind::Registry => {
                    let fix = "check registry_url, and that the registry is running";
                    findings.push(Finding::failed(name, format!("{cause}; {fix}")));
                }
                Err(cause) => findings.push(Finding::failed(name, cause)),
            }
        }
        match first_comparison {
            Some(comparison) => findings.extend(comparison),
            // No URL works, so each key would only repeat that.
            None => return findings,
        }
    }
    for key in resolver.key_names() {
        findings.push(check_key(resolver, key).await);
    }
    findings
}

async fn check_key(resolver: &Resolver, key: &str) -> Finding {
    let name = match resolver.config.schemas.subjects.get(key) {
        Some(Subject {
            subject: Some(subject),
            version: Some(version),
            ..
        }) => {
            format!("schema key {key} ({subject}, version {version})")
        }
        _ => format!("schema key {key}"),
    };
    match resolver.resolve(key, None).await {
        Ok(Target::Ready(_) | Target::Routed(_)) => {
            Finding::passed(name).with_warnings(resolver.passed_over(key))
        }
        Ok(Target::Skip(skip)) => Finding::failed(
            name,
            format!("its records would be skipped: {}", skip.reason()),
        ),
        Err(cause) if cause.kind() == ErrorKind::Schema && !is_rule_refusal(&cause) => {
            let fix =
                "correct the subject and version, or add the schema with `avropub schema push`";
            Finding::failed(name, format!("{cause}; {fix}"))
        }
        Err(cause) => Finding::failed(name, cause),
    }
}

/// Gives a finding for each configured version that both the registry and the directory have. The
/// registry is asked directly, since a publisher would fall back on its cache.
async fn compare_with_directory(config: &Config) -> Result<Vec<Finding>> {
    let tools = SchemaTools::open(config)?;
    let mut findings = Vec::new();
    for entry in config.schemas.subjects.values() {
        let (Some(subject), Some(version)) = (&entry.subject, entry.version) else {
            continue;
        };
        let Some(difference) = tools.drift_of(subject, version).await? else {
            continue;
        };
        let version = match version {
            Version::Latest => "the latest version".to_owned(),
            Version::Number(number) => format!("version {number}"),
        };
        let name = format!("{version} of {subject} in the registry and the directory");
        if difference.is_empty() {
            findings.push(Finding::passed(name));
        } else {
            let problem = "they differ; see `avropub schema diff`, \
                           and take the registry's with `avropub schema pull --force`";
            findings.push(Finding::failed(name, problem));
        }
    }
    Ok(findings)
}

async fn check_state(config: &Config) -> Vec<Finding> {
    let name = format!("state directory {}", config.state_dir.display());
    let Some(url) = &config.state_url else {
        return vec![check_directory(config, name).await];
    };
    let mut findings = vec![check_database(config, url).await];
    // The directory need not be writable, as it is only a cache now.
    if let Err(cause) = Store::check_nothing_left_behind(config).await {
        findings.push(Finding::failed(name, cause));
    }
    findings
}

async fn check_database(config: &Config, url: &DatabaseUrl) -> Finding {
    let name = format!("state database {url}");
    let contents = match Store::is_in_database(url).await {
        Ok(true) => check_store(config).await,
        Ok(false) => Ok("no tables yet".to_owned()),
        Err(cause) => Err(cause),
    };
    match contents {
        Ok(contents) => Finding::passed(format!("{name} ({contents})")),
        Err(cause) => Finding::failed(name, cause),
    }
}

async fn check_directory(config: &Config, name: String) -> Finding {
    if let Err(cause) = check_writable(&config.state_dir) {
        let problem = format!("cannot write there: {cause}; fix its permissions, or set state_dir");
        return Finding::failed(name, problem);
    }
    if !config.state_dir.join("state.db").exists() {
        return Finding::passed(name);
    }
    match check_store(config).await {
        Ok(contents) => Finding::passed(format!("{name} ({contents})")),
        Err(cause) => Finding::failed(name, cause),
    }
}

/// Checks the state database, and describes what it holds.
async fn check_store(config: &Config) -> Result<String> {
    let store = Store::open_alone(config).await?;
    store.check().await?;
    let mut held = 0;
    for lane in store.depths().await? {
        if let Some(destination) = &lane.elsewhere {
            return Err(error!(
                Store,
                "messages are held for {destination}, which this config does not reach; \
                 see `avropub outbox retarget`"
            ));
        }
        held += lane.depth;
    }
    let dead = store.count_dead_letters(&Filter::default()).await?;
    Ok(format!("{held} held, {dead} dead"))
}

/// Tries to write in the directory, or in the nearest one above it that exists.
fn check_writable(directory: &Path) -> std::io::Result<()> {
    let existing = directory
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(Path::new("."));
    let probe = existing.join(format!(".avropub-probe-{:016x}", fastrand::u64(..)));
    let written = std::fs::write(&probe, "probe");
    // A write that fails can still leave an empty file.
    let removed = std::fs::remove_file(&probe);
    written.and(removed)
}

async fn check_broker(config: &Config) -> Vec<Finding> {
    let Some(broker) = &config.broker else {
        return Vec::new();
    };
    let mut report = BrokerReport::default();
    if broker.is_local() {
        report.add(config.destination(None), examine(config).await);
    }
    // Each node is checked alone, because failover would hide one that is down.
    for node in &broker.nodes {
        let mut alone = config.clone();
        if let Some(broker) = &mut alone.broker {
            broker.nodes = vec![node.clone()];
        }
        report.add(name_of(node), examine(&alone).await);
    }
    report.findings
}

fn name_of(node: &Node) -> String {
    let tls = if node.tls { "TLS, " } else { "" };
    format!("broker {}: {tls}login and vhost", node.address())
}

/// Connects to the broker, and checks the config's exchanges and queues. The error says why it
/// could not connect.
async fn examine(config: &Config) -> Result<Vec<Check>, String> {
    let mut exchanges = BTreeSet::new();
    for key in config.schemas.subjects.keys() {
        exchanges.insert(config.exchange_of(key).to_owned());
    }
    let transport = transport::open(config).map_err(|cause| cause.to_string())?;
    let examined = transport.examine(exchanges.into_iter().collect()).await;
    examined.map_err(|fault| match fault.kind {
        FaultKind::Unavailable => format!(
            "{}; check the host, the port, whether it needs TLS, and that RabbitMQ is running",
            fault.reason
        ),
        _ => fault.reason,
    })
}

/// The findings of all nodes. The nodes of a cluster share their exchanges and queues, so a finding
/// that an earlier node gave is not repeated.
#[derive(Default)]
struct BrokerReport {
    findings: Vec<Finding>,
}

impl BrokerReport {
    fn add(&mut self, node_name: String, examined: Result<Vec<Check>, String>) {
        self.findings
            .push(Finding::new(node_name, examined.as_ref().map(drop)));
        for check in examined.unwrap_or_default() {
            let finding = Finding::new(check.name, check.result);
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
    }
}

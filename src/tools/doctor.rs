//! Checks everything that publishing needs, online, and says what would mend each failure.

use std::collections::BTreeSet;
use std::path::Path;

use crate::config::{Config, Registry, Version};
use crate::pipeline::{Mode, Resolver, Target};
use crate::publisher::Publisher;
use crate::registry::is_rule_refusal;
use crate::store::{Filter, Store};
use crate::tools::SchemaTools;
use crate::tools::finding::Finding;
use crate::transport::{self, FaultKind};

impl Publisher {
    /// Checks the pipelines, the state directory, the registry and the broker, without opening a
    /// publisher. No message reaches a queue, and nothing is declared or stored.
    pub async fn doctor(config: &Config) -> Vec<Finding> {
        if !config.enabled {
            return vec![Finding::new(
                "config",
                Err("enabled is false, so every publish is skipped; set it to true"),
            )];
        }
        let (mut findings, of_broker) = tokio::join!(schemas(config), broker(config));
        findings.insert(1, state(config).await);
        findings.into_iter().chain(of_broker).collect()
    }
}

async fn schemas(config: &Config) -> Vec<Finding> {
    let resolver = Resolver::new(config.clone(), Mode::DryRun);
    let mut findings = vec![Finding::new(
        "config and pipelines",
        resolver.as_ref().map(drop),
    )];
    let Ok(resolver) = resolver else {
        return findings;
    };
    if let Some(registry) = &config.schemas.registry {
        let mut drifts = None;
        // Each node of a list is checked alone, as one that is down would else go unnoticed.
        for url in &registry.urls {
            let mut alone = config.clone();
            alone.schemas.registry = Some(Registry {
                urls: vec![url.clone()],
                ..registry.clone()
            });
            let compared = compare_with_directory(&alone).await;
            let reached = compared
                .as_ref()
                .map(drop)
                .map_err(|cause| match cause.kind() {
                    crate::ErrorKind::Registry => {
                        format!("{cause}; check registry_url, and that the registry is running")
                    }
                    _ => cause.to_string(),
                });
            findings.push(Finding::new(
                format!("registry {}", Registry::base(url)),
                reached,
            ));
            drifts = drifts.or(compared.ok());
        }
        let Some(drifts) = drifts else {
            return findings;
        };
        findings.extend(drifts);
    }
    for (key, subject, version) in config.schema_keys() {
        let named = subject
            .zip(version)
            .map(|(subject, version)| format!(" ({subject}, version {version})"));
        let name = format!("schema key {key}{}", named.unwrap_or_default());
        let problem = match resolver.resolve(key, None).await {
            Ok(Target::Ready(_)) => {
                let passed_over = resolver
                    .passed_over(key)
                    .map(|passed_over| passed_over.to_string());
                findings.push(Finding::passed(name, passed_over.as_slice()));
                continue;
            }
            Ok(Target::Skip(skip)) => format!("its records would be skipped: {}", skip.reason()),
            Err(cause) if cause.kind() == crate::ErrorKind::Schema && !is_rule_refusal(&cause) => {
                format!(
                    "{cause}; mend the subject and version, or add the schema with `avropub schema push`"
                )
            }
            Err(cause) => cause.to_string(),
        };
        findings.push(Finding::new(name, Err(problem)));
    }
    findings
}

/// A finding for each configured version that both the registry and the directory have. The registry is asked
/// directly, since a publisher would fall back on its cache.
async fn compare_with_directory(config: &Config) -> crate::Result<Vec<Finding>> {
    const DIFFERENT: &str = "they differ; see `avropub schema diff`, and take the registry's with `avropub schema pull --force`";
    let tools = SchemaTools::open(config)?;
    let mut findings = Vec::new();
    for (subject, version) in config
        .schema_keys()
        .filter_map(|(_, subject, version)| subject.zip(version))
    {
        let Some(difference) = tools.drift_of(subject, version).await? else {
            continue;
        };
        let version = match version {
            Version::Latest => "the latest version".to_owned(),
            Version::Number(number) => format!("version {number}"),
        };
        let name = format!("{version} of {subject} in the registry and the directory");
        findings.push(Finding::new(
            name,
            if difference.is_empty() {
                Ok(())
            } else {
                Err(DIFFERENT)
            },
        ));
    }
    Ok(findings)
}

async fn state(config: &Config) -> Finding {
    let name = format!("state directory {}", config.state_dir.display());
    let contents = async {
        check_writable(&config.state_dir).map_err(|cause| {
            format!("cannot write there: {cause}; mend its permissions, or set state_dir")
        })?;
        if !config.state_dir.join("state.db").exists() {
            return Ok(String::new());
        }
        let store = Store::open(config)
            .await
            .map_err(|cause| cause.to_string())?;
        store.check().await.map_err(|cause| cause.to_string())?;
        let (lanes, dead) = (
            store.depths().await.map_err(|cause| cause.to_string())?,
            store
                .count_dead_letters(&Filter::default())
                .await
                .unwrap_or(0),
        );
        match lanes.iter().find_map(|lane| lane.elsewhere.as_ref()) {
            Some(destination) => Err(format!(
                "messages are held for {destination}, which this config does not reach; see `avropub outbox retarget`"
            )),
            None => Ok(format!(
                " ({} held, {dead} dead)",
                lanes.iter().map(|lane| lane.depth).sum::<u64>()
            )),
        }
    };
    let contents = contents.await;
    Finding::new(
        name + contents.as_deref().unwrap_or_default(),
        contents.map(drop),
    )
}

/// Tries the directory, or the nearest one above it that exists.
fn check_writable(directory: &Path) -> std::io::Result<()> {
    let existing = directory
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(Path::new("."));
    let probe = existing.join(format!(".avropub-probe-{:016x}", fastrand::u64(..)));
    std::fs::write(&probe, "probe").and(std::fs::remove_file(&probe))
}

/// Each node of a failover list is checked alone, as one that is down would else go unnoticed.
async fn broker(config: &Config) -> Vec<Finding> {
    let Ok(broker) = config.broker() else {
        return Vec::new();
    };
    let exchanges: BTreeSet<String> = config
        .schema_keys()
        .map(|(key, ..)| config.exchange_of(key).to_owned())
        .collect();
    let (mut findings, mut seen) = (Vec::new(), BTreeSet::new());
    for nodes in broker
        .nodes
        .chunks(1)
        .chain(broker.is_local().then_some(&[][..]))
    {
        let mut alone = config.clone();
        alone
            .broker
            .iter_mut()
            .for_each(|broker| broker.nodes = nodes.to_vec());
        let name = nodes.first().map_or(config.destination(None), |node| {
            format!(
                "broker {}: {}login and vhost",
                node.address(),
                if node.tls { "TLS, " } else { "" }
            )
        });
        let examined = match transport::open(&alone) {
            Err(cause) => Err(cause.to_string()),
            Ok(transport) => {
                transport.examine(exchanges.iter().cloned().collect()).await.map_err(|fault| match fault.kind {
                    FaultKind::Unavailable => format!(
                        "{}; check the host, the port, whether it needs TLS, and that RabbitMQ is running",
                        fault.reason
                    ),
                    _ => fault.reason,
                })
            }
        };
        findings.push(Finding::new(name, examined.as_ref().map(drop)));
        findings.extend(
            examined
                .into_iter()
                .flatten()
                .filter(|found| seen.insert(found.clone()))
                .map(|check| Finding::new(check.name, check.result)),
        );
    }
    findings
}

//! Checks every template against its schema, with no network.

use super::Encoder;
use super::compiled::Compiled;
use super::library::Builder;
use super::resolve::{Resolver, no_builder};
use crate::config::Version;
use crate::error::Result;
use crate::finding::Finding;
use crate::registry::Lookup;

impl Encoder {
    /// Checks, offline, that each schema key has a builder and that each builder fits its schema.
    /// Schemas come from the schemas directory, or else from the disk cache.
    pub async fn check(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for key in self.0.config.schemas.subjects.keys() {
            findings.push(Finding::new(format!("schema key {key}"), self.0.check_key(key).await));
        }
        for (builder, compiled) in self.0.compile_all().await {
            findings.push(match compiled {
                Ok(compiled) => Finding::passed(&builder.place, &compiled.registered.schema.unusable_defaults()),
                Err(finding) => finding,
            });
        }
        findings
    }
}

impl Resolver {
    async fn check_key(&self, key: &str) -> Result<(), String> {
        let configured = self.configured(key, None).map_err(|cause| cause.to_string())??;
        let found = self.schemas.get_offline(&Lookup::Version(configured.subject.to_owned(), configured.version)).await;
        let hint = if self.config.schemas.registry.is_some() {
            "; `avropub schema pull` fetches it for offline use"
        } else {
            ""
        };
        let version = found.map_err(|cause| format!("{cause}{hint}"))?.version();
        configured.builders.get(version).map(drop).ok_or_else(|| no_builder(configured.builders, version))
    }

    /// Every builder of every pipeline, compiled, or the finding that says why it is not.
    pub(super) async fn compile_all(&self) -> Vec<(&Builder, Result<Compiled, Finding>)> {
        let mut all = Vec::new();
        for builders in &self.library.all {
            let entry = self.config.schemas.subjects.get(&builders.key);
            for (own, builder) in &builders.by_version {
                let Some(subject) = entry.and_then(|entry| entry.subject.clone()) else {
                    all.push((
                        builder,
                        Err(Finding::skipped(&builder.place, "the config has no subject for this key")),
                    ));
                    continue;
                };
                let configured = entry.and_then(|entry| entry.version).unwrap_or(Version::Latest);
                let lookup = Lookup::Version(subject, own.map_or(configured, Version::Number));
                let compiled = match self.schemas.get_offline(&lookup).await {
                    Err(cause) => Err(Finding::skipped(&builder.place, cause)),
                    Ok(found) if own.is_none() && builders.by_version.contains_key(&Some(found.version())) => {
                        Err(Finding::skipped(&builder.place, "the configured version has a builder of its own"))
                    }
                    Ok(found) => self.compile(builders, builder, found).map_err(|cause| {
                        let text = cause.to_string();
                        Finding::new(
                            &builder.place,
                            Err(text.strip_prefix(&format!("{}.", builder.place)).unwrap_or(&text)),
                        )
                    }),
                };
                all.push((builder, compiled));
            }
        }
        all
    }
}

//! Checks every template against its schema, with no network.

use crate::config::Version;
use crate::error::{Error, Result};
use crate::pipeline::Encoder;
use crate::pipeline::builders::{Builder, Builders};
use crate::pipeline::choice::{Misfit, PassedOver, Reach};
use crate::pipeline::compiled::Compiled;
use crate::pipeline::resolve::{Configured, Resolver};
use crate::registry::{Lookup, is_rule_refusal};
use crate::tools::finding::Finding;

impl Encoder {
    /// Checks, offline, that each schema key has a builder and that each builder fits its schema.
    /// Schemas come from the schemas directory, or else from the disk cache.
    pub async fn check(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for key in self.0.config.schemas.subjects.keys() {
            let name = format!("schema key {key}");
            findings.push(match self.0.check_key(key).await {
                Ok(passed_over) => Finding::passed(
                    name,
                    passed_over.map(|passed| passed.to_string()).as_slice(),
                ),
                Err(problem) => Finding::new(name, Err(problem)),
            });
        }
        for (builder, compiled) in self.0.compile_all().await {
            findings.push(match compiled {
                Ok(compiled) => Finding::passed(
                    &builder.place,
                    &compiled.registered.schema.unusable_defaults(),
                ),
                Err(finding) => finding,
            });
        }
        findings
    }
}

impl Resolver {
    async fn check_key(&self, key: &str) -> Result<Option<PassedOver>, String> {
        let configured = self
            .configured(key, None)
            .map_err(|cause| cause.to_string())??;
        match self.choose(&configured, Reach::Offline).await {
            Ok(Ok(chosen)) => Ok(chosen.passed_over),
            Ok(Err(Misfit::NoBuilder(reason))) => Err(reason),
            // The builder has a finding of its own.
            Ok(Err(Misfit::BuilderDoesNotFit(_))) => Ok(None),
            Err(cause) if self.config.schemas.registry.is_some() && !is_rule_refusal(&cause) => {
                Err(format!(
                    "{cause}; `avropub schema pull` fetches it for offline use"
                ))
            }
            Err(cause) => Err(cause.to_string()),
        }
    }

    /// The version that a key would be encoded as with these builders, or else the one that is configured.
    async fn version_in_use(&self, builders: &Builders, subject: &str) -> Version {
        let version = self.config.schemas.subjects[&builders.key]
            .version
            .unwrap_or(Version::Latest);
        match self
            .choose(
                &Configured {
                    subject,
                    version,
                    builders,
                },
                Reach::Offline,
            )
            .await
        {
            Ok(Ok(chosen)) => Version::Number(chosen.compiled.registered.version()),
            _ => version,
        }
    }

    /// Every builder of every pipeline, compiled, or the finding that says why it is not.
    pub(super) async fn compile_all(&self) -> Vec<(&Builder, Result<Compiled, Finding>)> {
        let mut all = Vec::new();
        for builders in &self.pipelines.all {
            let entry = self.config.schemas.subjects.get(&builders.key);
            for (own, builder) in &builders.by_version {
                let Some(subject) = entry.and_then(|entry| entry.subject.clone()) else {
                    all.push((
                        builder,
                        Err(Finding::skipped(
                            &builder.place,
                            "the config has no subject for this key",
                        )),
                    ));
                    continue;
                };
                let version = match own {
                    Some(number) => Version::Number(*number),
                    None => self.version_in_use(builders, &subject).await,
                };
                let lookup = Lookup::Version(subject, version);
                let compiled = match self.schemas.get_offline(&lookup).await {
                    Err(cause) => Err(Finding::skipped(&builder.place, cause)),
                    Ok(found)
                        if own.is_none()
                            && builders.by_version.contains_key(&Some(found.version())) =>
                    {
                        Err(Finding::skipped(
                            &builder.place,
                            "the configured version has a builder of its own",
                        ))
                    }
                    Ok(found) => self.compile(builders, builder, found).map_err(|cause| {
                        // The finding names the builder, so the error is shown without its place.
                        let inner = std::error::Error::source(&cause)
                            .and_then(|source| source.downcast_ref::<Error>());
                        Finding::new(&builder.place, Err(inner.unwrap_or(&cause)))
                    }),
                };
                all.push((builder, compiled));
            }
        }
        all
    }
}

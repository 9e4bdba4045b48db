//! Checks every template against its schema, with no network.

use super::finding::Finding;
use crate::config::Version;
use crate::error::Error;
use crate::pipeline::Encoder;
use crate::pipeline::builders::{Builder, Builders};
use crate::pipeline::choice::{Misfit, Reach};
use crate::pipeline::compiled::Compiled;
use crate::pipeline::resolve::{Configured, Resolver};
use crate::registry::{Lookup, is_rule_refusal};

/// A builder that was compiled against its schema.
pub(super) struct CheckedBuilder<'a> {
    pub builder: &'a Builder,
    /// The error is the finding that says why it could not be compiled.
    pub compiled: Result<Compiled, Finding>,
}

impl Encoder {
    /// Checks, offline, that each schema key has a builder and that each builder fits its schema.
    /// A route must lead only to such keys.
    /// Schemas come from the schemas directory, or else from the disk cache.
    pub async fn check(&self) -> Vec<Finding> {
        let Encoder(resolver) = self;
        let mut findings = Vec::new();
        for key in resolver.config.schemas.subjects.keys() {
            // A route has a finding of its own.
            if !matches!(resolver.route(key, None), Ok(Some(_))) {
                findings.push(check_key(resolver, key).await);
            }
        }
        for name in resolver.pipelines.empty_ones() {
            let warning = "it has no builder; one goes under its schema key and then \
                           avro_schema_version_N or any_version";
            findings.push(Finding::passed(format!("pipeline {name}")).with_warnings([warning]));
        }
        for entry in &resolver.pipelines.all {
            if let Some(routing) = &entry.routing {
                findings.push(match resolver.reach(entry) {
                    Ok(_) => Finding::passed(&routing.place),
                    Err(cause) => Finding::failed(&routing.place, unplaced(&cause)),
                });
            }
        }
        for CheckedBuilder { builder, compiled } in compile_all(resolver).await {
            findings.push(match compiled {
                Ok(compiled) => Finding::passed(&builder.place)
                    .with_warnings(compiled.registered.schema.unusable_defaults()),
                Err(finding) => finding,
            });
        }
        findings
    }
}

async fn check_key(resolver: &Resolver, key: &str) -> Finding {
    let name = format!("schema key {key}");
    let configured = match resolver.configured(key, None) {
        Ok(Ok(configured)) => configured,
        Ok(Err(reason)) => return Finding::failed(name, reason),
        Err(cause) => return Finding::failed(name, cause),
    };
    let has_registry = resolver.config.schemas.registry.is_some();
    match resolver.choose(&configured, Reach::Offline).await {
        Ok(Ok(chosen)) => Finding::passed(name).with_warnings(chosen.passed_over),
        Ok(Err(Misfit::NoBuilder(reason))) => Finding::failed(name, reason),
        // The builder has a finding of its own.
        Ok(Err(Misfit::BuilderDoesNotFit(_))) => Finding::passed(name),
        Err(cause) if has_registry && !is_rule_refusal(&cause) => {
            let problem = format!("{cause}; `avropub schema pull` fetches it for offline use");
            Finding::failed(name, problem)
        }
        Err(cause) => Finding::failed(name, cause),
    }
}

/// Compiles every builder of every pipeline.
pub(super) async fn compile_all(resolver: &Resolver) -> Vec<CheckedBuilder<'_>> {
    let mut all = Vec::new();
    for builders in &resolver.pipelines.all {
        for (version, builder) in &builders.by_version {
            let compiled = compile(resolver, builders, builder, *version).await;
            all.push(CheckedBuilder { builder, compiled });
        }
    }
    all
}

/// `own_version` is the version that the builder is written for, or `None` for `any_version`.
async fn compile(
    resolver: &Resolver,
    builders: &Builders,
    builder: &Builder,
    own_version: Option<u32>,
) -> Result<Compiled, Finding> {
    let place = &builder.place;
    let entry = resolver.config.schemas.subjects.get(&builders.key);
    let Some(subject) = entry.and_then(|entry| entry.subject.as_deref()) else {
        return Err(Finding::skipped(
            place,
            "the config has no subject for this key",
        ));
    };
    let version = match own_version {
        Some(number) => Version::Number(number),
        None => version_in_use(resolver, builders, subject).await,
    };
    let lookup = Lookup::Version(subject.to_owned(), version);
    let found = match resolver.schemas.get_offline(&lookup).await {
        Ok(found) => found,
        Err(cause) => return Err(Finding::skipped(place, cause)),
    };
    if own_version.is_none() && builders.by_version.contains_key(&Some(found.version())) {
        return Err(Finding::skipped(
            place,
            "the configured version has a builder of its own",
        ));
    }
    let compiled = resolver.compile(builders, builder, found);
    compiled.map_err(|cause| Finding::failed(place, unplaced(&cause)))
}

/// A finding names its builder or route, so the error is shown without its place.
fn unplaced(cause: &Error) -> &Error {
    let inner = std::error::Error::source(cause).and_then(|inner| inner.downcast_ref::<Error>());
    inner.unwrap_or(cause)
}

/// The version that a key would be encoded as with these builders, or else the configured one.
async fn version_in_use(resolver: &Resolver, builders: &Builders, subject: &str) -> Version {
    let entry = &resolver.config.schemas.subjects[&builders.key];
    let configured = Configured {
        subject,
        version: entry.version.unwrap_or(Version::Latest),
        builders,
    };
    match resolver.choose(&configured, Reach::Offline).await {
        Ok(Ok(chosen)) => Version::Number(chosen.compiled.registered.version()),
        _ => configured.version,
    }
}

//! Finds and compiles what a schema key needs, and keeps that fresh.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::RecordEncoder;
use super::builders::{Builder, Builders, Pipelines};
use super::choice::{Chosen, Misfit, PassedOver, Reach};
use super::compiled::{Compiled, Purpose};
use super::properties::Properties;
use crate::config::{Config, Subject, Version};
use crate::error::{Result, error};
use crate::model::outcome::Skip;
use crate::registry::{Lookup, REFRESH, Registered, SchemaFinder, is_rule_refusal};
use crate::support::names::{excerpt, suggestion};
use crate::value::Lean;

/// How long a failure is given to further callers, so that they do not each wait for their own.
const FAILURE_LIFE: Duration = Duration::from_secs(1);

/// What becomes of the records of a schema key.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Ready(Arc<Compiled>),
    Skip(Skip),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Encode,
    DryRun,
    Publish,
}

/// A configured key, which has a subject, a version and builders.
pub(crate) struct Configured<'a> {
    pub subject: &'a str,
    pub version: Version,
    pub builders: &'a Builders,
}

#[derive(Default)]
struct Slot {
    /// The last answer, and when it is to be asked for again.
    known: Mutex<Option<(Result<Target>, Instant)>>,
    /// Held while the registry is asked.
    asking: tokio::sync::Mutex<()>,
    passed_over: Mutex<Option<PassedOver>>,
}

pub(crate) struct Resolver {
    pub config: Config,
    pub(crate) pipelines: Pipelines,
    pub(crate) schemas: SchemaFinder,
    properties: HashMap<String, Properties>,
    purpose: Mode,
    slots: HashMap<String, Slot>,
}

impl Resolver {
    pub fn new(config: Config, purpose: Mode) -> Result<Arc<Resolver>> {
        let subjects = &config.schemas.subjects;
        let compile = |(key, subject): (&String, &Subject)| {
            Ok((key.clone(), Properties::compile(&config, key, subject)?))
        };
        let slot = |key: &String| (key.clone(), Slot::default());
        // A config that is switched off must open, whatever state its pipelines are in.
        let pipelines = Pipelines::load(&config).or_else(|cause| {
            if config.enabled || purpose != Mode::Publish {
                Err(cause)
            } else {
                Ok(Pipelines::default())
            }
        })?;
        Ok(Arc::new(Resolver {
            pipelines,
            schemas: SchemaFinder::new(&config, purpose == Mode::Publish)?,
            properties: subjects.iter().map(compile).collect::<Result<_>>()?,
            slots: subjects.keys().map(slot).collect(),
            purpose,
            config,
        }))
    }

    pub async fn record_encoder(self: &Arc<Self>, key: &str) -> Result<RecordEncoder> {
        RecordEncoder::new(
            key,
            self.target(key).await?,
            &self.config.input,
            Lean::Point,
        )
    }

    /// Waits for the registry only the first time. A skip is logged.
    pub async fn target(self: &Arc<Self>, key: &str) -> Result<Target> {
        let target = match (self.current(key, &Handle::current()), self.slots.get(key)) {
            (Some(known), _) => known?,
            (None, None) => self.resolve(key, None).await?,
            (None, Some(slot)) => {
                let _asking = slot.asking.lock().await;
                match self.current(key, &Handle::current()) {
                    Some(known) => known?,
                    None => slot.keep(self.resolve(key, None).await)?,
                }
            }
        };
        match &target {
            Target::Skip(skip @ Skip::Disabled) => {
                tracing::info!("skipping {}: {}", excerpt(key), skip.reason())
            }
            Target::Skip(skip) => tracing::warn!("skipping {}: {}", excerpt(key), skip.reason()),
            Target::Ready(_) => {}
        }
        Ok(target)
    }

    /// The last answer, with no waiting. One that is old is still given, while a new one is fetched.
    pub fn current(self: &Arc<Self>, key: &str, runtime: &Handle) -> Option<Result<Target>> {
        let mut known = self
            .slots
            .get(key)?
            .known
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let (answer, renew_at) = known.as_mut()?;
        let now = tokio::time::Instant::now().into_std();
        if *renew_at <= now {
            if !lasts(answer) {
                return None;
            }
            *renew_at = now + REFRESH;
            let (resolver, key) = (Arc::clone(self), key.to_owned());
            runtime.spawn(async move {
                match resolver.resolve(&key, None).await {
                    Ok(target) => drop(resolver.slots[&key].keep(Ok(target))),
                    Err(cause) if is_rule_refusal(&cause) => {
                        drop(resolver.slots[&key].keep(Err(cause)))
                    }
                    Err(cause) => tracing::warn!("keeping the last good schema of {key}: {cause}"),
                }
            });
        }
        Some(answer.clone())
    }

    /// Asks the source of schemas now. `pipeline` takes the place of the subject's own, and is missing config if it has gone.
    pub async fn resolve(&self, key: &str, pipeline: Option<&str>) -> Result<Target> {
        if !self.config.enabled && self.purpose != Mode::DryRun {
            return Ok(Target::Skip(Skip::Disabled));
        }
        let missing = |reason: String| Ok(Target::Skip(Skip::MissingConfig(reason.into())));
        let configured = match self.configured(key, pipeline) {
            Ok(Ok(configured)) => configured,
            Ok(Err(reason)) => return missing(reason),
            Err(cause) if pipeline.is_some() => return missing(cause.to_string()),
            Err(cause) => return Err(cause),
        };
        let Chosen {
            compiled,
            passed_over,
        } = match self.choose(&configured, Reach::Online).await? {
            Ok(chosen) => chosen,
            Err(Misfit::NoBuilder(reason)) => return missing(reason),
            Err(Misfit::BuilderDoesNotFit(cause)) => return Err(cause),
        };
        if pipeline.is_none() {
            self.note_passed_over(key, passed_over);
        }
        let has_real_broker = self
            .config
            .broker
            .as_ref()
            .is_some_and(|broker| !broker.is_local());
        if compiled.has_made_up_id() && self.purpose != Mode::Encode && has_real_broker {
            let lookup = Lookup::Version(configured.subject.to_owned(), configured.version);
            return Err(error!(
                Config,
                "{lookup} has no id from a registry, and with a made-up one consumers would read another schema; set registry_url, record the id with `avropub schema pull`, or use `framing: single-object`"
            ));
        }
        Ok(Target::Ready(Arc::new(compiled)))
    }

    /// The newer version that was not used when the key was last resolved, if there was one.
    pub fn passed_over(&self, key: &str) -> Option<PassedOver> {
        self.slots
            .get(key)?
            .passed_over
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Logs it only if it is news, as a key is resolved again every few minutes.
    fn note_passed_over(&self, key: &str, passed_over: Option<PassedOver>) {
        let Some(slot) = self.slots.get(key) else {
            return;
        };
        let mut known = slot
            .passed_over
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(news) = passed_over.as_ref().filter(|_| *known != passed_over) {
            tracing::warn!("{key}: {news}");
        }
        *known = passed_over;
    }

    /// The inner error says what config is missing.
    pub(crate) fn configured(
        &self,
        key: &str,
        pipeline: Option<&str>,
    ) -> Result<Result<Configured<'_>, String>> {
        let subjects = &self.config.schemas.subjects;
        let Some(entry) = subjects.get(key) else {
            let nearest = suggestion(key, subjects.keys().map(String::as_str));
            return Ok(Err(format!(
                "amqp.schemas.subjects has no schema key {:?}{nearest}",
                excerpt(key)
            )));
        };
        let builders = self
            .pipelines
            .find(key, pipeline.or(entry.pipeline.as_deref()));
        Ok(match (&entry.subject, entry.version) {
            (None, _) => Err(format!("amqp.schemas.subjects.{key} has no subject")),
            (_, None) => Err(format!("amqp.schemas.subjects.{key} has no version")),
            (Some(subject), Some(version)) => match (builders?, version) {
                (None, _) => Err(format!("no pipeline has a builder for {key}")),
                (Some(builders), Version::Number(number)) if builders.get(number).is_none() => {
                    Err(no_builder(builders, number))
                }
                (Some(builders), _) => Ok(Configured {
                    subject,
                    version,
                    builders,
                }),
            },
        })
    }

    /// `builders` are those of a key that has a subject.
    pub(crate) fn compile(
        &self,
        builders: &Builders,
        builder: &Builder,
        registered: Arc<Registered>,
    ) -> Result<Compiled> {
        let entry = &self.config.schemas.subjects[&builders.key];
        let purpose = Purpose {
            pipeline: &builders.pipeline,
            subject: entry.subject.as_deref().unwrap_or_default(),
            framing: entry.framing,
            properties: &self.properties[&builders.key],
            input: &self.config.input,
        };
        Compiled::new(builder, registered, &purpose)
    }
}

pub(crate) fn no_builder(builders: &Builders, version: u32) -> String {
    let Builders { pipeline, key, .. } = builders;
    format!(
        "the pipeline {pipeline} has no builder for version {version} of {key} (avro_schema_version_{version} or any_version)"
    )
}

/// Whether an answer stands until a refresh replaces it. A refusal for a rule does, so that a run that is under way
/// sees it and stops.
fn lasts(answer: &Result<Target>) -> bool {
    answer.as_ref().err().is_none_or(is_rule_refusal)
}

impl Slot {
    fn keep(&self, answer: Result<Target>) -> Result<Target> {
        let renew_at = tokio::time::Instant::now().into_std()
            + if lasts(&answer) {
                REFRESH
            } else {
                FAILURE_LIFE
            };
        *self.known.lock().unwrap_or_else(PoisonError::into_inner) =
            Some((answer.clone(), renew_at));
        answer
    }
}

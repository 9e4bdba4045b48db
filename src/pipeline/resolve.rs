//! Finds and compiles what a schema key needs, and keeps that fresh.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::builders::{Builder, Builders, Pipelines};
use super::choice::{Chooser, Chosen, Misfit, PassedOver, Reach};
use super::compiled::{Compiled, KeySettings};
use super::properties::Properties;
use super::record_encoder::RecordEncoder;
use super::skip_log::SkipLog;
use super::target::{Cached, Target, TargetCache};
use crate::config::{Config, Version};
use crate::error::{ErrorKind, Result, error};
use crate::model::outcome::Skip;
use crate::registry::{Lookup, Registered, SchemaFinder, is_rule_refusal};
use crate::support::names::{excerpt, suggestion};
use crate::value::Lean;

/// What the messages are for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    /// They never reach a broker, so a schema id may be made up.
    Encode,
    /// They are checked as if they would be sent, even if the config is not enabled.
    DryRun,
    Publish,
}

/// A schema key that has a subject, a version and builders.
pub(crate) struct Configured<'a> {
    pub subject: &'a str,
    pub version: Version,
    pub builders: &'a Builders,
}

/// Gives the [`Target`] of each schema key.
pub(crate) struct Resolver {
    pub config: Config,
    pub pipelines: Pipelines,
    pub schemas: SchemaFinder,
    mode: Mode,
    /// It has an entry for each schema key of the config, and for each route.
    keys: BTreeMap<String, TargetCache>,
    skip_log: SkipLog,
}

impl Resolver {
    pub fn new(config: Config, mode: Mode) -> Result<Arc<Resolver>> {
        // A publisher that is switched off must open, whatever state its templates are in.
        let is_switched_off = mode == Mode::Publish && !config.enabled;
        let pipelines = match Pipelines::load(&config) {
            Ok(pipelines) => pipelines,
            Err(_) if is_switched_off => Pipelines::default(),
            Err(cause) => return Err(cause),
        };
        let schemas = SchemaFinder::new(&config, mode == Mode::Publish)?;
        let mut keys = BTreeMap::new();
        for (key, subject) in &config.schemas.subjects {
            // Each builder compiles these for itself. This finds their mistakes at the start.
            if !is_switched_off {
                Properties::compile(&config, key, subject, pipelines.widest_sight(key))?;
            }
            keys.insert(key.clone(), TargetCache::default());
        }
        for key in pipelines.route_keys() {
            keys.insert(key.to_owned(), TargetCache::default());
        }
        Ok(Arc::new(Resolver {
            config,
            pipelines,
            schemas,
            mode,
            keys,
            skip_log: SkipLog::default(),
        }))
    }

    /// Every schema key that records can be published under.
    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.keys.keys().map(String::as_str)
    }

    pub async fn record_encoder(self: &Arc<Self>, key: &str) -> Result<RecordEncoder> {
        let target = self.target(key).await?;
        RecordEncoder::new(target, &self.config.input, Lean::Point)
    }

    /// Waits for the registry only the first time. A skip is logged.
    pub async fn target(self: &Arc<Self>, key: &str) -> Result<Target> {
        let target = self.cached_or_resolved(key).await?;
        if let Target::Skip(skip) = &target {
            self.skip_log.note(key, skip);
        }
        Ok(target)
    }

    pub async fn cached_or_resolved(self: &Arc<Self>, key: &str) -> Result<Target> {
        let runtime = Handle::current();
        if let Some(answer) = self.current(key, &runtime) {
            return answer;
        }
        // Asking a registry takes a future of tens of kilobytes. Unless that is boxed, it is part
        // of every call's future, and is copied whenever one of those moves.
        Box::pin(self.resolve_once(key, &runtime)).await
    }

    /// Resolves a key for all the callers that find no answer in the cache.
    async fn resolve_once(self: &Arc<Self>, key: &str, runtime: &Handle) -> Result<Target> {
        // Callers can name any key, so the answer for one that the config lacks is not kept.
        let Some(cache) = self.keys.get(key) else {
            return self.resolve(key, None).await;
        };
        let _asking = cache.asking.lock().await;
        // Another caller may have got the answer while this one waited for the lock.
        if let Some(answer) = self.current(key, runtime) {
            return answer;
        }
        let answer = self.resolve(key, None).await;
        cache.put(answer.clone());
        answer
    }

    /// The last answer, with no waiting. An old one is still given while a new one is fetched.
    pub fn current(self: &Arc<Self>, key: &str, runtime: &Handle) -> Option<Result<Target>> {
        match self.keys.get(key)?.get() {
            Cached::Fresh(answer) => Some(answer),
            Cached::Stale(answer) => {
                runtime.spawn(Arc::clone(self).refresh(key.to_owned()));
                Some(answer)
            }
            Cached::Missing => None,
        }
    }

    /// Asks again now. The last good answer stays if that fails.
    pub async fn refresh(self: Arc<Self>, key: String) {
        match self.resolve(&key, None).await {
            Err(cause) if !is_rule_refusal(&cause) => {
                tracing::warn!("keeping the last good schema of {key}: {cause}");
            }
            answer => self.keys[&key].put(answer),
        }
    }

    /// Works the answer out afresh. `pipeline` takes the place of the subject's own, and counts as
    /// missing config if it no longer exists.
    pub async fn resolve(&self, key: &str, pipeline: Option<&str>) -> Result<Target> {
        if !self.config.enabled && self.mode != Mode::DryRun {
            return Ok(Target::Skip(Skip::Disabled));
        }
        let routed = match self.route(key, pipeline) {
            Ok(None) => return self.resolve_builder(key, pipeline).await,
            Ok(Some(route)) => self.router(route).await,
            Err(cause) => Err(cause),
        };
        match routed {
            Ok(router) => Ok(Target::Routed(Arc::new(router))),
            Err(cause) if pipeline.is_some() && cause.kind() == ErrorKind::Config => {
                Ok(Target::Skip(Skip::MissingConfig(cause.to_string().into())))
            }
            Err(cause) => Err(cause),
        }
    }

    /// The same for a key that is not a route.
    pub(super) async fn resolve_builder(
        &self,
        key: &str,
        pipeline: Option<&str>,
    ) -> Result<Target> {
        let missing = |reason: String| Ok(Target::Skip(Skip::MissingConfig(reason.into())));
        let configured = match self.configured(key, pipeline) {
            Ok(Ok(configured)) => configured,
            Ok(Err(reason)) => return missing(reason),
            Err(cause) if pipeline.is_some() => return missing(cause.to_string()),
            Err(cause) => return Err(cause),
        };
        let chosen = match self.choose(&configured, Reach::Online).await? {
            Ok(chosen) => chosen,
            Err(Misfit::NoBuilder(reason)) => return missing(reason),
            Err(Misfit::BuilderDoesNotFit(cause)) => return Err(cause),
        };
        if pipeline.is_none() {
            self.note_passed_over(key, chosen.passed_over);
        }
        if chosen.compiled.has_made_up_id() && self.needs_real_ids() {
            let lookup = Lookup::Version(configured.subject.to_owned(), configured.version);
            return Err(error!(
                Config,
                "{lookup} has no id from a registry, and with a made-up one consumers would read \
                 another schema; set registry_url, record the id with `avropub schema pull`, \
                 or use `framing: single-object`"
            ));
        }
        Ok(Target::Ready(Arc::new(chosen.compiled)))
    }

    /// Whether the messages are for a real broker, whose consumers look ids up in a registry.
    fn needs_real_ids(&self) -> bool {
        match &self.config.broker {
            Some(broker) => self.mode != Mode::Encode && !broker.is_local(),
            None => false,
        }
    }

    /// The newer version that was not used when the key was last resolved, if there was one.
    pub fn passed_over(&self, key: &str) -> Option<PassedOver> {
        self.keys.get(key)?.passed_over().clone()
    }

    /// It is logged only when it changes, because a key is resolved again every few minutes.
    fn note_passed_over(&self, key: &str, passed_over: Option<PassedOver>) {
        let mut known = self.keys[key].passed_over();
        if *known != passed_over
            && let Some(news) = &passed_over
        {
            tracing::warn!("{key}: {news}");
        }
        *known = passed_over;
    }

    /// Looks the key up in the config and the pipelines. The outer error is a mistake in them, and
    /// the inner one says what is missing from them.
    pub fn configured(
        &self,
        key: &str,
        pipeline: Option<&str>,
    ) -> Result<Result<Configured<'_>, String>> {
        let missing = |reason: String| Ok(Err(reason));
        let subjects = &self.config.schemas.subjects;
        let Some(entry) = subjects.get(key) else {
            let nearest = suggestion(key, self.key_names());
            let shown = excerpt(key);
            return missing(format!(
                "amqp.schemas.subjects has no schema key {shown:?}{nearest}"
            ));
        };
        let Some(subject) = &entry.subject else {
            return missing(format!("amqp.schemas.subjects.{key} has no subject"));
        };
        let Some(version) = entry.version else {
            return missing(format!("amqp.schemas.subjects.{key} has no version"));
        };
        let pipeline = pipeline.or(entry.pipeline.as_deref());
        let Some(builders) = self.pipelines.find(key, pipeline)? else {
            return missing(format!("no pipeline has a builder for {key}"));
        };
        if let Version::Number(number) = version
            && builders.get(number).is_none()
        {
            return missing(builders.why_none_for(number));
        }
        Ok(Ok(Configured {
            subject,
            version,
            builders,
        }))
    }

    /// Picks the version that a key is encoded as, and compiles its builder. The inner error says
    /// why no version fits.
    pub async fn choose(
        &self,
        configured: &Configured<'_>,
        reach: Reach,
    ) -> Result<Result<Chosen, Misfit>> {
        let chooser = Chooser {
            schemas: &self.schemas,
            reach,
            builders: configured.builders,
            settings: self.settings_for(configured.builders),
        };
        chooser.choose(configured.version).await
    }

    /// `builders` must be those of a key that has a subject.
    pub fn compile(
        &self,
        builders: &Builders,
        builder: &Builder,
        registered: Arc<Registered>,
    ) -> Result<Compiled> {
        Compiled::new(builder, registered, &self.settings_for(builders))
    }

    fn settings_for<'a>(&'a self, builders: &'a Builders) -> KeySettings<'a> {
        let entry = &self.config.schemas.subjects[&builders.key];
        KeySettings {
            pipeline: &builders.pipeline,
            subject: entry.subject.as_deref().unwrap_or_default(),
            key: &builders.key,
            entry,
            config: &self.config,
        }
    }
}

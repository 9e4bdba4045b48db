//! Loads the config and the templates again while calls go on.
//!
//! All that a call reads of them is in one [`Resolver`], which it takes when it begins. A reload
//! builds and checks another beside it, and then puts that in its place.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::SystemTime;

use futures_util::future::try_join_all;
use tokio::sync::watch;

use super::Publisher;
use crate::config::{Config, Reread};
use crate::error::{Error, ErrorKind, Result, error};
use crate::model::outcome::Skip;
use crate::pipeline::{Mode, Resolver, Target};
use crate::support::sqlite::blocking;
use crate::transport::{self, Fault, FaultKind, Transport};

/// How a publisher's config and templates stand to the files that they came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReloadStatus {
    /// When those in force were loaded.
    pub loaded_at: SystemTime,
    /// How many reloads have succeeded.
    pub reloads: u64,
    /// Set if the last reload changed nothing because of an error.
    pub failure: Option<ReloadFailure>,
    /// The files that have been changed, added or removed since they were loaded.
    pub changed_files: Vec<PathBuf>,
    /// The settings, such as `producer.rate`, that a reload found changed and could not apply.
    pub needs_restart: Vec<String>,
}

/// A reload that changed nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReloadFailure {
    /// What is wrong with the config or a template.
    pub error: Error,
    /// When it was tried.
    pub time: SystemTime,
}

/// Something that a user of the publisher needs of any new config. It gets the old and the new.
pub(crate) type Requirement = dyn Fn(&Resolver, &Resolver) -> Result<()> + Send + Sync;

/// The config and templates in force, which the clones of a publisher share.
pub(super) struct Live {
    pub opened_with: Config,
    pub resolver: watch::Sender<Arc<Resolver>>,
    /// Its `changed_files` is always empty, as those are looked for when they are asked for.
    status: Mutex<ReloadStatus>,
    requirements: Mutex<Vec<Weak<Requirement>>>,
    /// Held during a reload, so that a slow one cannot undo a later one.
    reloading: tokio::sync::Mutex<()>,
}

impl Live {
    pub fn new(resolver: Arc<Resolver>) -> Live {
        count_reloads("succeeded", 0);
        count_reloads("failed", 0);
        Live {
            opened_with: resolver.config.clone(),
            resolver: watch::Sender::new(resolver),
            status: Mutex::new(ReloadStatus {
                loaded_at: SystemTime::now(),
                reloads: 0,
                failure: None,
                changed_files: Vec::new(),
                needs_restart: Vec::new(),
            }),
            requirements: Mutex::default(),
            reloading: tokio::sync::Mutex::default(),
        }
    }
}

/// What a reload has loaded, and not yet put in force.
struct Candidate {
    resolver: Arc<Resolver>,
    /// Set if the next connection to the broker must be made in another way.
    transport: Option<Arc<dyn Transport>>,
    needs_restart: Vec<String>,
}

impl Publisher {
    /// Reads the config's file, its `${file:...}` files and the pipelines again, for all clones.
    ///
    /// Calls go on meanwhile, and each uses either the old or the new from start to end. After an
    /// error, or if the future is dropped, all is as it was or all is new. It is an error if a
    /// template does not fit its schema, or if a schema key that works would stop working.
    ///
    /// What the program changed in its [`Config`] before it opened the publisher stays. So do the
    /// settings that need a restart, which the result lists.
    pub async fn reload(&self) -> Result<ReloadStatus> {
        let _only_one = self.live.reloading.lock().await;
        match self.load_candidate().await {
            Ok(candidate) => self.put_in_force(candidate),
            Err(cause) => {
                tracing::error!(event = "reload_failed", "nothing was reloaded: {cause}");
                count_reloads("failed", 1);
                lock(&self.live.status).failure = Some(ReloadFailure {
                    error: cause.clone(),
                    time: SystemTime::now(),
                });
                return Err(cause);
            }
        }
        Ok(self.reload_status().await)
    }

    /// What became of the last reload, and whether the files have changed since.
    pub async fn reload_status(&self) -> ReloadStatus {
        let mut status = lock(&self.live.status).clone();
        let resolver = self.resolver();
        let look = move || {
            let mut files = resolver.config.changed_files();
            files.extend(resolver.pipelines.changed_files(&resolver.config));
            files.sort();
            files.dedup();
            Ok(files)
        };
        status.changed_files = blocking(look).await.unwrap_or_default();
        status
    }

    /// How many reloads have succeeded. Unlike [`reload_status`](Publisher::reload_status), it
    /// reads no file.
    pub fn reload_count(&self) -> u64 {
        lock(&self.live.status).reloads
    }

    /// Has every reload meet `requirement`, for as long as the caller keeps it.
    pub(crate) fn require(&self, requirement: &Arc<Requirement>) {
        let mut requirements = lock(&self.live.requirements);
        requirements.retain(|known| known.strong_count() > 0);
        requirements.push(Arc::downgrade(requirement));
    }

    /// Tells of each reload that succeeds from now on.
    pub(crate) fn reloads(&self) -> watch::Receiver<Arc<Resolver>> {
        self.live.resolver.subscribe()
    }

    async fn load_candidate(&self) -> Result<Candidate> {
        let live = Arc::clone(&self.live);
        let candidate = blocking(move || Candidate::read(&live)).await?;
        let old = self.resolver();
        let new = &candidate.resolver;

        let requirements = lock(&self.live.requirements).clone();
        for requirement in requirements.iter().filter_map(Weak::upgrade) {
            requirement(&old, new)?;
        }
        try_join_all(new.key_names().map(|key| check_key(&old, new, key))).await?;
        if let (Some(engine), Some(transport)) = (&self.engine, &candidate.transport) {
            check_login(engine.transport.current(), Arc::clone(transport)).await?;
        }
        Ok(candidate)
    }

    fn put_in_force(&self, candidate: Candidate) {
        if let Some(engine) = &self.engine {
            // The store goes first, so that it knows the exchange of every message that it gets.
            let config = candidate.resolver.config.clone();
            engine.store.set_config(Arc::new(config));
            if let Some(transport) = candidate.transport {
                engine.transport.replace(transport);
            }
        }
        let labels = &self.config().events.labels;
        labels.add(candidate.resolver.key_names());
        self.live.resolver.send_replace(candidate.resolver);

        tracing::info!(event = "reloaded", "reloaded the config and the templates");
        if !candidate.needs_restart.is_empty() {
            let settings = candidate.needs_restart.join(", ");
            tracing::warn!("these changes need a restart: {settings}");
        }
        count_reloads("succeeded", 1);
        let mut status = lock(&self.live.status);
        status.loaded_at = SystemTime::now();
        status.reloads += 1;
        status.failure = None;
        status.needs_restart = candidate.needs_restart;
    }
}

impl Candidate {
    fn read(live: &Live) -> Result<Candidate> {
        let old = Arc::clone(&live.resolver.borrow());
        old.pipelines.files.check_can_be_read_again()?;
        let Reread {
            config,
            needs_restart,
        } = old.config.reread(&live.opened_with)?;
        let mut transport = None;
        if config.enabled && config.may_connect_differently_from(&old.config) {
            transport = Some(transport::open(&config)?);
        }
        Ok(Candidate {
            resolver: Resolver::new(config, Mode::Publish)?,
            transport,
            needs_restart,
        })
    }
}

/// Fetches a key's schema and compiles its template, so that no call has to wait for that.
///
/// A key that does not work now may go on not working, if that is for the same reason, for missing
/// config, or because the registry is down. Otherwise one such key would block every reload.
async fn check_key(old: &Arc<Resolver>, new: &Arc<Resolver>, key: &str) -> Result<()> {
    let cause = match new.cached_or_resolved(key).await {
        Ok(Target::Skip(Skip::MissingConfig(reason))) => error!(MissingConfig, "{reason}"),
        Ok(_) => return Ok(()),
        Err(cause) => cause,
    };
    match old.cached_or_resolved(key).await {
        Err(earlier) if earlier == cause => return Ok(()),
        Err(_) | Ok(Target::Skip(_)) => {}
        Ok(_) => return Err(cause.at(format_args!("the schema key {key} would stop working"))),
    }
    match cause.kind() {
        ErrorKind::MissingConfig | ErrorKind::Registry => Ok(()),
        _ => Err(cause.at(format_args!("the schema key {key}"))),
    }
}

/// An open connection would hide a wrong password until the next outage, so it is tried now.
async fn check_login(old: Arc<dyn Transport>, new: Arc<dyn Transport>) -> Result<()> {
    match refusal_by(new).await {
        Some(refusal) if refusal_by(old).await.is_none() => Err(refusal.into()),
        _ => Ok(()),
    }
}

async fn refusal_by(transport: Arc<dyn Transport>) -> Option<Fault> {
    match transport.connect().await {
        Ok(link) => {
            link.close().await;
            None
        }
        Err(fault) => (fault.kind == FaultKind::Denied).then_some(fault),
    }
}

fn count_reloads(result: &'static str, count: u64) {
    metrics::counter!("avropub_reloads_total", "result" => result).increment(count);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

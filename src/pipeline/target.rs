//! What becomes of a schema key's records, and how long that answer is kept.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::choice::PassedOver;
use super::compiled::Compiled;
use super::routing::Router;
use super::shape::Shape;
use crate::error::Result;
use crate::input::Columns;
use crate::model::outcome::Skip;
use crate::registry::{REFRESH, is_rule_refusal};

/// How long a failure is given to further callers, so that they do not each wait for their own.
const FAILURE_LIFE: Duration = Duration::from_secs(1);

/// What becomes of the records of a schema key.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Ready(Arc<Compiled>),
    Routed(Arc<Router>),
    Skip(Skip),
}

impl Target {
    /// Why every record is skipped, if that is so.
    pub fn skip(&self) -> Option<&Skip> {
        match self {
            Target::Skip(skip) => Some(skip),
            Target::Ready(_) | Target::Routed(_) => None,
        }
    }

    /// The pipeline of its builder or route.
    pub fn pipeline(&self) -> Option<&str> {
        match self {
            Target::Ready(compiled) => Some(&compiled.pipeline),
            Target::Routed(router) => Some(&router.pipeline),
            Target::Skip(_) => None,
        }
    }

    /// Whether both are one answer of the resolver, and so give the same results.
    pub(super) fn is_same(&self, other: &Target) -> bool {
        match (self, other) {
            (Target::Ready(one), Target::Ready(other)) => Arc::ptr_eq(one, other),
            (Target::Routed(one), Target::Routed(other)) => Arc::ptr_eq(one, other),
            (Target::Skip(one), Target::Skip(other)) => one == other,
            _ => false,
        }
    }

    /// The key's own builder. A route has none.
    pub(super) fn compiled(&self) -> Option<&Arc<Compiled>> {
        match self {
            Target::Ready(compiled) => Some(compiled),
            Target::Routed(_) | Target::Skip(_) => None,
        }
    }

    pub(super) fn shape(&self) -> Option<&Shape> {
        Some(&self.compiled()?.shape)
    }

    /// Whether a record may have several parts.
    pub(super) fn fans_out(&self) -> bool {
        matches!(self, Target::Routed(_)) || matches!(self.shape(), Some(Shape::Each(_)))
    }

    /// Its builder, if that has `group_by`.
    pub(super) fn grouping(&self) -> Option<&Arc<Compiled>> {
        self.compiled()
            .filter(|compiled| matches!(compiled.shape, Shape::Group(_)))
    }

    /// What it needs of a table.
    pub(super) fn columns(&self) -> Option<&Columns> {
        match self {
            Target::Ready(compiled) => Some(&compiled.record_keys.columns),
            Target::Routed(router) => Some(&router.record_keys.columns),
            Target::Skip(_) => None,
        }
    }
}

/// The last answer for one schema key.
#[derive(Default)]
pub(super) struct TargetCache {
    entry: Mutex<Option<Entry>>,
    /// This is held while the registry is asked, so that callers share one request.
    pub asking: tokio::sync::Mutex<()>,
    passed_over: Mutex<Option<PassedOver>>,
}

struct Entry {
    answer: Result<Target>,
    expires: Instant,
}

pub(super) enum Cached {
    Fresh(Result<Target>),
    /// The answer may still be used, but this caller must start to refresh it.
    Stale(Result<Target>),
    Missing,
}

impl TargetCache {
    pub fn get(&self) -> Cached {
        let mut entry = lock(&self.entry);
        let Some(entry) = entry.as_mut() else {
            return Cached::Missing;
        };
        let now = Instant::now();
        if now < entry.expires {
            return Cached::Fresh(entry.answer.clone());
        }
        if !is_lasting(&entry.answer) {
            return Cached::Missing;
        }
        // Later callers leave the refresh to this one.
        entry.expires = now + REFRESH;
        Cached::Stale(entry.answer.clone())
    }

    pub fn put(&self, answer: Result<Target>) {
        let life = if is_lasting(&answer) {
            REFRESH
        } else {
            FAILURE_LIFE
        };
        *lock(&self.entry) = Some(Entry {
            answer,
            expires: Instant::now() + life,
        });
    }

    pub fn passed_over(&self) -> MutexGuard<'_, Option<PassedOver>> {
        lock(&self.passed_over)
    }
}

/// Whether an answer stands until a refresh replaces it. A refusal for a schema's rule does, so
/// that a run which is under way sees it and stops.
fn is_lasting(answer: &Result<Target>) -> bool {
    match answer {
        Ok(_) => true,
        Err(cause) => is_rule_refusal(cause),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

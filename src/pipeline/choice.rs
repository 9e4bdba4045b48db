//! Chooses the version that a schema key is encoded as.
//!
//! `latest` means the newest version that a builder fits.

use std::fmt;
use std::sync::Arc;

use super::builders::Builders;
use super::compiled::{Compiled, KeySettings};
use crate::config::Version;
use crate::error::{Error, ErrorKind, Result};
use crate::registry::{Activity, Lookup, Registered, SchemaFinder};

/// The newest version of a subject, when `version: latest` does not use it because no builder fits.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PassedOver {
    /// The subject's newest version.
    pub newest: u32,
    /// The version that records are encoded as.
    pub used: u32,
    /// Why the newest version is not used.
    pub reason: String,
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "version {} is passed over, and version {} is used: {}",
            self.newest, self.used, self.reason
        )
    }
}

/// Where schemas may come from.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    /// The registry too.
    Online,
    /// Only the schemas directory and the disk cache.
    Offline,
}

pub(crate) struct Chosen {
    pub compiled: Compiled,
    pub passed_over: Option<PassedOver>,
}

/// Why a version cannot be used with a key's builders.
pub(crate) enum Misfit {
    NoBuilder(String),
    BuilderDoesNotFit(Error),
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Misfit::NoBuilder(reason) => f.write_str(reason),
            Misfit::BuilderDoesNotFit(cause) => cause.fmt(f),
        }
    }
}

/// Tries the versions of one key's subject against its builders.
pub(super) struct Chooser<'a> {
    pub schemas: &'a SchemaFinder,
    pub reach: Reach,
    pub builders: &'a Builders,
    pub settings: KeySettings<'a>,
}

impl Chooser<'_> {
    /// The outer error is a schema that cannot be fetched or used. If no version fits, the inner
    /// error is that of the newest.
    pub async fn choose(&self, version: Version) -> Result<Result<Chosen, Misfit>> {
        let newest = self.fetch(version).await?;
        let misfit = match self.fit(&newest)? {
            Ok(compiled) => {
                return Ok(Ok(Chosen {
                    compiled,
                    passed_over: None,
                }));
            }
            Err(misfit) => misfit,
        };
        if version == Version::Latest
            && let Some(compiled) = self.newest_fit_before(newest.version()).await?
        {
            let passed_over = Some(PassedOver {
                newest: newest.version(),
                used: compiled.registered.version(),
                reason: misfit.to_string(),
            });
            return Ok(Ok(Chosen {
                compiled,
                passed_over,
            }));
        }
        Ok(Err(misfit))
    }

    async fn newest_fit_before(&self, newest: u32) -> Result<Option<Compiled>> {
        let subject = self.settings.subject;
        let versions = match self.reach {
            Reach::Online => self.schemas.versions(subject).await?,
            Reach::Offline => self.schemas.versions_offline(subject),
        };
        for number in versions.into_iter().rev() {
            if number >= newest || self.builders.get(number).is_none() {
                continue;
            }
            let older = match self.fetch(Version::Number(number)).await {
                Ok(older) => older,
                // This version has been deleted, or is not valid Avro.
                Err(cause) if cause.kind() == ErrorKind::Schema => continue,
                Err(cause) => return Err(cause),
            };
            if let Ok(compiled) = self.fit(&older)? {
                return Ok(Some(compiled));
            }
        }
        Ok(None)
    }

    async fn fetch(&self, version: Version) -> Result<Arc<Registered>> {
        let lookup = Lookup::Version(self.settings.subject.to_owned(), version);
        match self.reach {
            Reach::Online => self.schemas.get(&lookup).await,
            Reach::Offline => self.schemas.get_offline(&lookup).await,
        }
    }

    fn fit(&self, registered: &Arc<Registered>) -> Result<Result<Compiled, Misfit>> {
        // A version with a rule is refused and never passed over, since an older one would send in
        // the clear what the rule protects.
        registered.check_rules(Activity::Writing)?;
        let version = registered.version();
        let Some(builder) = self.builders.get(version) else {
            return Ok(Err(Misfit::NoBuilder(self.builders.why_none_for(version))));
        };
        let compiled = Compiled::new(builder, Arc::clone(registered), &self.settings);
        Ok(compiled.map_err(Misfit::BuilderDoesNotFit))
    }
}

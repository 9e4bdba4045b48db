//! Chooses the version that a schema key is encoded as. `latest` is the newest one whose builder fits.

use std::fmt;
use std::sync::Arc;

use super::compiled::Compiled;
use super::resolve::{Configured, Resolver, no_builder};
use crate::config::Version;
use crate::error::{Error, ErrorKind, Result};
use crate::registry::{Activity, Lookup, Registered};

/// The newest version of a subject, which `version: latest` does not use because no builder fits it.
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

impl Resolver {
    /// If no version fits, the inner error is that of the newest.
    pub(crate) async fn choose(
        &self,
        configured: &Configured<'_>,
        reach: Reach,
    ) -> Result<Result<Chosen, Misfit>> {
        let newest = self
            .fetch(configured.subject, configured.version, reach)
            .await?;
        let misfit = match self.fit(configured, &newest)? {
            Ok(compiled) => {
                return Ok(Ok(Chosen {
                    compiled,
                    passed_over: None,
                }));
            }
            Err(misfit) if configured.version == Version::Latest => misfit,
            Err(misfit) => return Ok(Err(misfit)),
        };
        let versions = match reach {
            Reach::Online => self.schemas.versions(configured.subject).await?,
            Reach::Offline => self.schemas.versions_offline(configured.subject),
        };
        for number in versions.into_iter().rev() {
            if number >= newest.version() || configured.builders.get(number).is_none() {
                continue;
            }
            let older = match self
                .fetch(configured.subject, Version::Number(number), reach)
                .await
            {
                Ok(older) => older,
                Err(cause) if cause.kind() == ErrorKind::Schema => continue,
                Err(cause) => return Err(cause),
            };
            if let Ok(compiled) = self.fit(configured, &older)? {
                let passed_over = PassedOver {
                    newest: newest.version(),
                    used: number,
                    reason: misfit.to_string(),
                };
                return Ok(Ok(Chosen {
                    compiled,
                    passed_over: Some(passed_over),
                }));
            }
        }
        Ok(Err(misfit))
    }

    async fn fetch(
        &self,
        subject: &str,
        version: Version,
        reach: Reach,
    ) -> Result<Arc<Registered>> {
        let lookup = Lookup::Version(subject.to_owned(), version);
        match reach {
            Reach::Online => self.schemas.get(&lookup).await,
            Reach::Offline => self.schemas.get_offline(&lookup).await,
        }
    }

    fn fit(
        &self,
        configured: &Configured<'_>,
        registered: &Arc<Registered>,
    ) -> Result<Result<Compiled, Misfit>> {
        // A version with a rule is refused and never passed over, since an older one would send in clear what the
        // rule protects.
        registered.check_rules(Activity::Writing)?;
        let Some(builder) = configured.builders.get(registered.version()) else {
            return Ok(Err(Misfit::NoBuilder(no_builder(
                configured.builders,
                registered.version(),
            ))));
        };
        Ok(self
            .compile(configured.builders, builder, Arc::clone(registered))
            .map_err(Misfit::BuilderDoesNotFit))
    }
}

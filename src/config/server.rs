//! The `server` section, for `avropub serve`.

use super::{Secret, Section};
use crate::error::Result;

/// The `server` section.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerSettings {
    token: Option<Secret>,
}

impl ServerSettings {
    pub(super) fn read(section: Section<'_>) -> Result<Self> {
        let section = section.with_keys(&["token"])?;
        Ok(ServerSettings { token: section.at("token").text()?.map(Secret) })
    }

    /// The bearer token that callers must give.
    pub fn token(&self) -> Option<&str> {
        self.token.as_ref().map(|secret| secret.0.as_str())
    }
}

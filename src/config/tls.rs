//! The TLS settings that the broker and the registry share.

use std::path::Path;

use serde::Deserialize;

use super::deserialize::read_part;
use super::section::Section;
use crate::error::Result;
use crate::support::tls::{Identity, Tls};

#[derive(Deserialize)]
pub(super) struct TlsKeys {
    ca_certificate: Option<PemPath>,
    client_certificate: Option<PemPath>,
    client_key: Option<PemPath>,
}

/// The path of a PEM file. A pasted key is refused here, so that no later error prints it.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct PemPath(String);

impl TryFrom<String> for PemPath {
    type Error = &'static str;

    fn try_from(text: String) -> Result<PemPath, Self::Error> {
        if text.contains("-----BEGIN") {
            return Err("expected the path of a PEM file");
        }
        Ok(PemPath(text))
    }
}

pub(super) fn read_tls(section: &Section<'_>, base: &Path) -> Result<Tls> {
    let keys: TlsKeys = read_part(section, &[])?;
    let resolve = |path: Option<PemPath>| path.map(|PemPath(path)| base.join(path));
    let identity = match (resolve(keys.client_certificate), resolve(keys.client_key)) {
        (None, None) => None,
        (None, Some(_)) => return Err(section.error("client_key needs client_certificate")),
        (Some(certificate), key) => Some(Identity {
            key: key.unwrap_or_else(|| certificate.clone()),
            certificate,
        }),
    };
    Ok(Tls {
        ca_certificate: resolve(keys.ca_certificate),
        identity,
    })
}

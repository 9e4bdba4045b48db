//! The TLS settings that the broker and the registry share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Section;
use crate::error::{Result, error};

#[derive(Clone, Debug, Default)]
pub(crate) struct Tls {
    ca_certificate: Option<PathBuf>,
    /// The certificate and its key, which may be one file.
    identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub(super) const KEYS: [&str; 3] = ["ca_certificate", "client_certificate", "client_key"];

    pub(super) fn read(section: &Section<'_>, base: &Path) -> Result<Tls> {
        let [ca, certificate, key] = Tls::KEYS.map(|key| match section.at(key).text()? {
            Some(text) if text.contains("-----BEGIN") => {
                Err(section.at(key).error("expected the path of a PEM file"))
            }
            path => Ok(path.map(|path| base.join(path))),
        });
        let identity = match (certificate?, key?) {
            (None, Some(_)) => return Err(section.error("client_key needs client_certificate")),
            (certificate, key) => {
                certificate.map(|certificate| (certificate.clone(), key.unwrap_or(certificate)))
            }
        };
        Ok(Tls {
            ca_certificate: ca?,
            identity,
        })
    }

    pub fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    /// A client that trusts `ca_certificate` alone if there is one, and else the system's CAs.
    pub fn client(&self) -> Result<rustls::ClientConfig> {
        let trusted = match &self.ca_certificate {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        self.client_trusting(trusted)
    }

    pub fn client_trusting(
        &self,
        trusted: Vec<CertificateDer<'static>>,
    ) -> Result<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(trusted);
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with no tools beyond a C compiler"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| error!(Config, "TLS: {cause}"))?
            .with_root_certificates(roots);
        let Some((certificate, key_path)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(&read(key_path)?).map_err(|_| {
            error!(
                Config,
                "{}: expected an unencrypted private key in PEM form",
                key_path.display()
            )
        })?;
        (builder.with_client_auth_cert(certificates(certificate)?, key)).map_err(|cause| {
            error!(
                Config,
                "{} does not go with {}: {cause}",
                key_path.display(),
                certificate.display()
            )
        })
    }
}

/// Whether an error is TLS refusing a certificate, theirs or ours, which no retry will mend.
pub(crate) fn is_tls_refusal(error: &(dyn std::error::Error + 'static)) -> bool {
    // An I/O error's `source` skips the error that it wraps.
    let wrapped = error
        .downcast_ref::<std::io::Error>()
        .and_then(std::io::Error::get_ref);
    error.is::<rustls::Error>()
        || wrapped.is_some_and(|inner| is_tls_refusal(inner))
        || error.source().is_some_and(is_tls_refusal)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| error!(Config, "cannot read {}: {cause}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read(path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| {
        error!(
            Config,
            "{}: expected certificates in PEM form",
            path.display()
        )
    })
}

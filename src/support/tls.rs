//! The TLS client that the broker, the registry and the databases share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::{Result, error};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tls {
    pub ca_certificate: Option<PathBuf>,
    pub identity: Option<Identity>,
}

/// The files of a client certificate and its key, which may be one file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Tls {
    pub fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    /// The CAs in `ca_certificate` if there is one, and otherwise the system's.
    pub fn trusted(&self) -> Result<Vec<CertificateDer<'static>>> {
        match &self.ca_certificate {
            Some(path) => read_certificates(path),
            None => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }

    pub fn client(&self) -> Result<rustls::ClientConfig> {
        self.client_trusting(self.trusted()?)
    }

    pub fn client_trusting(
        &self,
        trusted: Vec<CertificateDer<'static>>,
    ) -> Result<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(trusted);
        let builder = rustls::ClientConfig::builder_with_provider(Arc::new(crypto_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|cause| error!(Config, "TLS: {cause}"))?
            .with_root_certificates(roots);
        let Some(identity) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = read_key(&identity.key)?;
        let chain = read_certificates(&identity.certificate)?;
        builder.with_client_auth_cert(chain, key).map_err(|cause| {
            error!(
                Config,
                "{} does not go with {}: {cause}",
                identity.key.display(),
                identity.certificate.display()
            )
        })
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build"
)]
pub(crate) fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Whether an error is TLS refusing a certificate, theirs or ours. A retry would not help.
pub(crate) fn is_tls_refusal(error: &(dyn std::error::Error + 'static)) -> bool {
    if error.is::<rustls::Error>() {
        return true;
    }
    // An I/O error's `source` skips the error that it wraps, so that one is checked here.
    if let Some(io_error) = error.downcast_ref::<std::io::Error>()
        && let Some(wrapped) = io_error.get_ref()
        && is_tls_refusal(wrapped)
    {
        return true;
    }
    error.source().is_some_and(is_tls_refusal)
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|cause| error!(Config, "cannot read {}: {cause}", path.display()).caused_by(cause))
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read_file(path)?).map_err(|_| {
        error!(
            Config,
            "{}: expected an unencrypted private key in PEM form",
            path.display()
        )
    })
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_file(path)?).collect();
    match parsed {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(error!(
            Config,
            "{}: expected certificates in PEM form",
            path.display()
        )),
    }
}

//! The parameters of a database's URL, in the spellings of libpq, MySQL and Rails.

use std::path::PathBuf;
use std::time::Duration;

use super::url::Dialect;
use crate::error::{Error, Result, error};
use crate::support::names::excerpt;
use crate::support::secret::{Secret, percent_decode};
use crate::support::settings::parse_duration;
use crate::support::tls::{Identity, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// When TLS is used. Whenever it is, the server's certificate and name are verified.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TlsMode {
    Off,
    IfOffered,
    Required,
}

/// How to connect.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Parameters {
    pub tls_mode: Option<TlsMode>,
    pub tls: Tls,
    pub connect_timeout: Duration,
    pub application_name: Option<String>,
    /// PostgreSQL's command-line options for the session.
    pub options: Option<String>,
    /// Whether PostgreSQL's login must be bound to the TLS session.
    pub needs_channel_binding: bool,
    /// Whether a PostgreSQL server that is read-only counts as unreachable.
    pub needs_primary: bool,
}

/// The parameters that replace a part of the URL itself.
#[derive(Default)]
pub(super) struct Place {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub database: Option<String>,
}

/// What has been read so far.
#[derive(Default)]
struct Reading {
    parameters: Parameters,
    place: Place,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Parameters {
    /// Reads a URL's query. A `+` stands for itself there, as it does for libpq.
    pub fn read(query: &str, dialect: Dialect) -> Result<(Parameters, Place)> {
        let mut reading = Reading::default();
        reading.parameters.connect_timeout = CONNECT_TIMEOUT;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let setting = plain_word(name);
            if !matches!(setting.as_str(), "password" | "options") {
                refuse_stray_parameter(value)?;
            }
            if reading.set(&setting, percent_decode(value), dialect)? {
                continue;
            }
            // What follows a password's unescaped `&` looks like a parameter.
            if reading.place.password.is_some() || !pair.contains('=') {
                return Err(error!(
                    Config,
                    "the URL has an unknown parameter; write & in a password as %26"
                ));
            }
            return Err(error!(
                Config,
                "the URL's parameter {:?} is unknown; the usual ones are sslmode, sslrootcert, \
                 sslcert, sslkey and connect_timeout",
                excerpt(name)
            ));
        }
        reading.finish()
    }
}

impl Reading {
    /// Applies one parameter, and says whether it is a known one.
    fn set(&mut self, name: &str, value: String, dialect: Dialect) -> Result<bool> {
        let parameters = &mut self.parameters;
        match (name, dialect) {
            ("host" | "socket", _) => self.place.host = Some(value),
            ("port", _) => {
                let port = value.parse().map_err(|_| expected("port", "a number"))?;
                self.place.port = Some(port);
            }
            ("user" | "username", _) => self.place.user = Some(value),
            ("password", _) => self.place.password = Some(Secret::new(value)),
            ("dbname" | "database", _) => self.place.database = Some(value),
            ("sslmode" | "ssl", _) => parameters.tls_mode = Some(tls_mode(&value)?),
            ("sslrootcert" | "sslca", _) if value == "system" => {
                parameters.tls_mode.get_or_insert(TlsMode::Required);
            }
            ("sslrootcert" | "sslca", _) => parameters.tls.ca_certificate = Some(pem_path(value)?),
            ("sslcert", _) => self.certificate = Some(pem_path(value)?),
            ("sslkey", _) => self.key = Some(pem_path(value)?),
            ("connecttimeout", _) => match parse_duration(&value) {
                Ok(limit) if !limit.is_zero() => parameters.connect_timeout = limit,
                _ => return Err(expected("connect_timeout", "a number of seconds above 0")),
            },
            ("applicationname", Dialect::Postgres) => parameters.application_name = Some(value),
            ("options", Dialect::Postgres) => parameters.options = Some(value),
            ("channelbinding", Dialect::Postgres) => match value.as_str() {
                "require" => parameters.needs_channel_binding = true,
                "prefer" | "disable" => {}
                _ => return Err(expected("channel_binding", "require, prefer or disable")),
            },
            ("targetsessionattrs", Dialect::Postgres) => match value.as_str() {
                "read-write" | "primary" => parameters.needs_primary = true,
                "any" => {}
                _ => return Err(expected("target_session_attrs", "read-write or any")),
            },
            // These tune the application's own driver, whose URL is often shared with us.
            ("pool" | "timeout" | "reconnect" | "preparedstatements", _) => {}
            ("encoding" | "charset" | "collation", _) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn finish(mut self) -> Result<(Parameters, Place)> {
        let parameters = &mut self.parameters;
        parameters.tls.identity = match (self.certificate, self.key) {
            (None, None) => None,
            (None, Some(_)) => return Err(error!(Config, "the URL's sslkey needs sslcert")),
            (Some(certificate), key) => Some(Identity {
                key: key.unwrap_or_else(|| certificate.clone()),
                certificate,
            }),
        };
        // Whoever names a certificate expects it to be used.
        if parameters.tls != Tls::default() {
            parameters.tls_mode.get_or_insert(TlsMode::Required);
        }
        Ok((self.parameters, self.place))
    }
}

/// Refuses a part of a URL into which a parameter has slipped, as in `/lims;password=x`. Errors
/// and logs would show it there.
pub(super) fn refuse_stray_parameter(part: &str) -> Result<()> {
    if part.contains('=') {
        return Err(error!(
            Config,
            "the URL's parameters must be written as ?name=value&name=value, and any other = as %3D"
        ));
    }
    Ok(())
}

/// The word in lower case without `-` and `_`, so that `ssl-mode`, `ssl_mode` and `sslMode` agree.
fn plain_word(word: &str) -> String {
    word.replace(['-', '_'], "").to_ascii_lowercase()
}

/// A mode that asks for less than full verification gets it all the same.
fn tls_mode(value: &str) -> Result<TlsMode> {
    match plain_word(value).as_str() {
        "disable" | "disabled" | "false" => Ok(TlsMode::Off),
        "allow" | "prefer" | "preferred" => Ok(TlsMode::IfOffered),
        "require" | "required" | "true" | "verifyca" | "verifyfull" | "verifyidentity" => {
            Ok(TlsMode::Required)
        }
        _ => Err(expected("sslmode", "disable, prefer or verify-full")),
    }
}

/// A pasted key is refused here, so that no later error prints it as a path.
fn pem_path(value: String) -> Result<PathBuf> {
    if value.contains("-----BEGIN") {
        return Err(expected("certificate or key", "the path of a PEM file"));
    }
    Ok(value.into())
}

fn expected(name: &str, what: &str) -> Error {
    error!(Config, "the URL's {name} must be {what}")
}

//! The URL of a database. No error here quotes any of its text, as a password may be anywhere in
//! a URL that is mistyped.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use super::parameters::{Parameters, TlsMode, refuse_stray_parameter};
use crate::error::{Error, Result, error};
use crate::support::secret::{Secret, percent_decode, split_credentials};

/// Where a PostgreSQL, MySQL or MariaDB database is, and how to log in to it.
///
/// `Display`, `Debug` and the errors of parsing never show the password.
///
/// ```
/// let url: avropub::DatabaseUrl = "postgres://app:secret@db/lims?sslmode=require".parse()?;
/// assert_eq!(url.to_string(), "postgres://app@db:5432/lims");
/// # Ok::<(), avropub::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct DatabaseUrl {
    dialect: Dialect,
    /// A name, an address, or the path of a Unix socket.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: Option<String>,
    password: Option<Secret>,
    pub(super) database: Option<String>,
    /// Boxed to keep the URL small, as configs and errors carry it.
    pub(super) parameters: Box<Parameters>,
}

/// The protocol and the SQL that a server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    /// MySQL or MariaDB.
    Mysql,
}

impl Dialect {
    /// Its URL scheme, which is also the name of the feature that builds its driver.
    pub fn name(self) -> &'static str {
        match self {
            Dialect::Postgres => "postgres",
            Dialect::Mysql => "mysql",
        }
    }

    /// The refusal of a build that lacks its driver.
    #[cfg(not(all(feature = "postgres", feature = "mysql")))]
    pub fn not_built(self) -> Error {
        let name = self.name();
        error!(
            Config,
            "a {name}:// URL needs a build of avropub with the feature `{name}`"
        )
    }

    fn of_scheme(scheme: &str) -> Result<Dialect> {
        match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Ok(Dialect::Postgres),
            // Rails names the last two after its drivers.
            "mysql" | "mariadb" | "mysql2" | "trilogy" => Ok(Dialect::Mysql),
            _ => Err(error!(
                Config,
                "expected a URL such as postgres://user@host/database or mysql://user@host/database"
            )),
        }
    }

    fn usual_port(self) -> u16 {
        match self {
            Dialect::Postgres => 5432,
            Dialect::Mysql => 3306,
        }
    }

    /// The variable in which the database's own client looks for a password.
    fn password_variable(self) -> &'static str {
        match self {
            Dialect::Postgres => "PGPASSWORD",
            Dialect::Mysql => "MYSQL_PWD",
        }
    }
}

impl DatabaseUrl {
    pub(crate) fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub(super) fn password(&self) -> Option<Secret> {
        if self.password.is_some() {
            return self.password.clone();
        }
        let variable = self.dialect.password_variable();
        std::env::var(variable).ok().map(Secret::new)
    }

    pub(super) fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    /// The URL's own mode, or else the default for its host. A local server is spared TLS, as it
    /// usually offers a certificate that nobody has signed.
    pub(super) fn tls_mode(&self) -> TlsMode {
        if self.is_socket() {
            return TlsMode::Off;
        }
        match self.parameters.tls_mode {
            Some(mode) => mode,
            None if self.is_loopback() => TlsMode::Off,
            None => TlsMode::IfOffered,
        }
    }

    fn is_loopback(&self) -> bool {
        match self.host.parse::<IpAddr>() {
            Ok(address) => address.is_loopback(),
            Err(_) => self.host.eq_ignore_ascii_case("localhost"),
        }
    }
}

impl FromStr for DatabaseUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<DatabaseUrl> {
        let (scheme, _) = text.trim().split_once("://").unwrap_or_default();
        let dialect = Dialect::of_scheme(scheme)?;
        let (url, login) = split_credentials(&with_host(text))?;
        let written_host = url.host_str().unwrap_or("localhost");
        let written_database = url.path().trim_start_matches('/');
        refuse_stray_parameter(written_host)?;
        refuse_stray_parameter(written_database)?;
        let (parameters, place) = Parameters::read(url.query().unwrap_or(""), dialect)?;

        let written_host = percent_decode(written_host.trim_matches(['[', ']']));
        let host = place.host.unwrap_or(written_host);
        if host.contains(',') {
            return Err(error!(Config, "the URL must name one host"));
        }
        let database = place.database.unwrap_or(percent_decode(written_database));
        Ok(DatabaseUrl {
            dialect,
            host,
            port: place.port.or(url.port()).unwrap_or(dialect.usual_port()),
            user: place.user.or(login.username),
            password: place.password.or(login.password),
            database: Some(database).filter(|name| !name.is_empty()),
            parameters: Box::new(parameters),
        })
    }
}

/// Fills in the host of `postgres://user@/database?host=/socket`, which libpq allows and the URL
/// standard does not.
fn with_host(text: &str) -> String {
    match text.rsplit_once('@') {
        Some((login, rest)) if rest.starts_with('/') => format!("{login}@localhost{rest}"),
        _ => text.to_owned(),
    }
}

impl<'de> Deserialize<'de> for DatabaseUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<DatabaseUrl, D::Error> {
        let text = Secret::deserialize(deserializer)?;
        text.expose().parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://", self.dialect.name())?;
        if let Some(user) = &self.user {
            write!(f, "{user}@")?;
        }
        let (host, port) = (&self.host, self.port);
        let database = self.database.as_deref().unwrap_or("");
        if self.is_socket() {
            write!(f, "/{database}?host={host}")
        } else if host.contains(':') {
            write!(f, "[{host}]:{port}/{database}")
        } else {
            write!(f, "{host}:{port}/{database}")
        }
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DatabaseUrl({self})")
    }
}

//! A connection to MySQL or MariaDB, and the meaning of its errors.

use mysql_async::{ClientIdentity, Conn, DriverError, IoError, OptsBuilder, SslOpts};

use super::fault::{DatabaseFault, DatabaseFaultKind};
use super::parameters::TlsMode;
use super::url::DatabaseUrl;
use super::{KEEPALIVE_IDLE, within_timeout};
use crate::error::{Result, root_cause};
use crate::support::tls::{Tls, crypto_provider, is_tls_refusal};

/// A `TIMESTAMP` is given in the session's zone. A server may also be set to ignore the character
/// set of the handshake, to start with autocommit off, or to give only a result's first rows.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, \
    sql_select_limit = 18446744073709551615";

/// The most that the protocol allows.
const LARGEST_PACKET: usize = 1 << 30;

const TOO_MANY_CONNECTIONS: u16 = 1040;
const DATABASE_ACCESS_DENIED: u16 = 1044;
const SERVER_SHUTDOWN: u16 = 1053;
const TABLE_ACCESS_DENIED: u16 = 1142;
const COLUMN_ACCESS_DENIED: u16 = 1143;
const NO_SUCH_TABLE: u16 = 1146;
const TOO_MANY_USER_CONNECTIONS: u16 = 1203;
const USER_LIMIT_REACHED: u16 = 1226;
const SPECIFIC_ACCESS_DENIED: u16 = 1227;
const CONNECTION_KILLED: u16 = 1927;
const CLIENT_WAS_IDLE: u16 = 4031;

/// Connects and logs in. The session speaks UTF-8, is in UTC and commits each statement.
pub(crate) async fn connect(url: &DatabaseUrl) -> Result<Conn, DatabaseFault> {
    let mode = url.tls_mode();
    let tls = match mode {
        TlsMode::Off => None,
        TlsMode::IfOffered | TlsMode::Required => {
            Some(tls_options(&url.parameters.tls).map_err(DatabaseFault::unusable_file)?)
        }
    };
    let connecting = async {
        let connected = match Conn::new(options(url).ssl_opts(tls)).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if mode == TlsMode::IfOffered =>
            {
                Conn::new(options(url)).await
            }
            connected => connected,
        };
        connected.map_err(|cause| login_fault(url, cause))
    };
    within_timeout(url, connecting).await
}

fn options(url: &DatabaseUrl) -> OptsBuilder {
    let password = url.password();
    OptsBuilder::default()
        .ip_or_hostname(&url.host)
        .tcp_port(url.port)
        .socket(url.is_socket().then_some(&url.host))
        // The driver would otherwise move to a local socket of the same name as the server's.
        .prefer_socket(false)
        .user(url.user.as_ref())
        .pass(password.as_ref().map(|password| password.expose()))
        .db_name(url.database.as_ref())
        .tcp_keepalive(Some(KEEPALIVE_IDLE))
        // A server sends rows that are larger than its own limit, which the driver would take over.
        .max_allowed_packet(Some(LARGEST_PACKET))
        .init(vec![SESSION])
}

fn tls_options(tls: &Tls) -> Result<SslOpts> {
    // The driver builds its own client, with the process's provider. This fails if there is one.
    let _ = crypto_provider().install_default();
    // Building ours reports a bad file by its name, which the driver would not.
    tls.client_trusting(Vec::new())?;
    let mut trusted = Vec::new();
    for certificate in tls.trusted()? {
        // The driver fails on a certificate that it cannot parse, and a system may have some.
        if rustls::RootCertStore::empty()
            .add(certificate.clone())
            .is_ok()
        {
            trusted.push(certificate.to_vec().into());
        }
    }
    let identity = tls.identity.clone();
    let identity =
        identity.map(|files| ClientIdentity::new(files.certificate.into(), files.key.into()));
    Ok(SslOpts::default()
        .with_disable_built_in_roots(true)
        .with_root_certs(trusted)
        .with_client_identity(identity))
}

impl From<mysql_async::Error> for DatabaseFault {
    fn from(cause: mysql_async::Error) -> DatabaseFault {
        kind_of(&cause)
            .in_statement(&reason(&cause))
            .caused_by(cause)
    }
}

fn login_fault(url: &DatabaseUrl, cause: mysql_async::Error) -> DatabaseFault {
    let is_about_tls = matches!(
        cause,
        mysql_async::Error::Io(IoError::Tls(_))
            | mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)
    );
    let fault = if is_about_tls || is_tls_refusal(&cause) {
        DatabaseFault::tls(url, &cause)
    } else {
        kind_of(&cause).in_login(url, &reason(&cause))
    };
    fault.caused_by(cause)
}

fn reason(cause: &mysql_async::Error) -> String {
    match cause {
        mysql_async::Error::Server(refusal) => refusal.message.clone(),
        _ => root_cause(cause),
    }
}

fn kind_of(cause: &mysql_async::Error) -> DatabaseFaultKind {
    match cause {
        mysql_async::Error::Server(refusal) => kind_of_code(refusal.code),
        mysql_async::Error::Io(_)
        | mysql_async::Error::Driver(
            DriverError::ConnectionClosed | DriverError::PacketOutOfOrder,
        ) => DatabaseFaultKind::Unreachable,
        _ => DatabaseFaultKind::Other,
    }
}

fn kind_of_code(code: u16) -> DatabaseFaultKind {
    match code {
        NO_SUCH_TABLE => DatabaseFaultKind::MissingTable,
        DATABASE_ACCESS_DENIED
        | TABLE_ACCESS_DENIED
        | COLUMN_ACCESS_DENIED
        | SPECIFIC_ACCESS_DENIED => DatabaseFaultKind::NoPrivilege,
        TOO_MANY_CONNECTIONS
        | TOO_MANY_USER_CONNECTIONS
        | USER_LIMIT_REACHED
        | SERVER_SHUTDOWN
        | CONNECTION_KILLED
        | CLIENT_WAS_IDLE => DatabaseFaultKind::Unreachable,
        _ => DatabaseFaultKind::Other,
    }
}

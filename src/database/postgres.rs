//! A connection to PostgreSQL, and the meaning of its errors.

use std::error::Error as _;
use std::future::poll_fn;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_postgres::config::{ChannelBinding, SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::fault::{DatabaseFault, DatabaseFaultKind};
use super::parameters::TlsMode;
use super::url::DatabaseUrl;
use super::{KEEPALIVE_IDLE, within_timeout};
use crate::error::root_cause;
use crate::support::tls::is_tls_refusal;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_RETRIES: u32 = 3;
/// How long written bytes may go unacknowledged. Keepalives are not sent while any are.
const UNACKNOWLEDGED: Duration = Duration::from_secs(30);

/// An open session. Dropping it closes the socket at once, even in mid-statement, and the server
/// then rolls back and frees its locks.
pub(crate) struct Connection {
    pub client: Client,
    notifications: Notifications,
    socket: JoinHandle<()>,
}

/// Wakes a task when a channel that the session listens to is notified.
#[derive(Clone)]
pub(crate) struct Notifications(watch::Receiver<()>);

impl Connection {
    /// Connects and logs in. The socket is served by a task on the caller's runtime.
    pub async fn open(url: &DatabaseUrl) -> Result<Connection, DatabaseFault> {
        let tls = &url.parameters.tls;
        let tls_client = match url.tls_mode() {
            // This saves reading the system's CAs.
            TlsMode::Off => tls.client_trusting(Vec::new()),
            TlsMode::IfOffered | TlsMode::Required => tls.client(),
        };
        let tls_client = tls_client.map_err(DatabaseFault::unusable_file)?;
        let connecting = async {
            let connected = config(url)
                .connect(MakeRustlsConnect::new(tls_client))
                .await;
            connected.map_err(|cause| login_fault(url, cause))
        };
        let (client, socket) = within_timeout(url, connecting).await?;
        let (notify, notified) = watch::channel(());
        Ok(Connection {
            client,
            notifications: Notifications(notified),
            socket: tokio::spawn(serve_socket(socket, notify)),
        })
    }

    /// Gives the notifications since the session began. Run `LISTEN` to get any.
    pub fn notifications(&self) -> Notifications {
        self.notifications.clone()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

impl Notifications {
    /// Waits until there has been a notification since the last call, and fails once the
    /// connection has ended. Several count as one. Cancelling it loses none.
    pub async fn next(&mut self) -> Result<(), DatabaseFault> {
        let changed = self.0.changed().await;
        changed.map_err(|_| DatabaseFaultKind::Unreachable.in_statement("connection closed"))
    }
}

fn config(url: &DatabaseUrl) -> Config {
    let parameters = &url.parameters;
    let mut config = Config::new();
    config
        .host(&url.host)
        .port(url.port)
        .application_name(parameters.application_name.as_deref().unwrap_or("avropub"))
        .keepalives_idle(KEEPALIVE_IDLE)
        .keepalives_interval(KEEPALIVE_INTERVAL)
        .keepalives_retries(KEEPALIVE_RETRIES)
        .tcp_user_timeout(UNACKNOWLEDGED)
        .ssl_mode(match url.tls_mode() {
            TlsMode::Off => SslMode::Disable,
            TlsMode::IfOffered => SslMode::Prefer,
            TlsMode::Required => SslMode::Require,
        });
    if let Some(user) = &url.user {
        config.user(user);
    }
    if let Some(password) = url.password() {
        config.password(password.expose());
    }
    if let Some(database) = &url.database {
        config.dbname(database);
    }
    if let Some(options) = &parameters.options {
        config.options(options);
    }
    if parameters.needs_channel_binding {
        config.channel_binding(ChannelBinding::Require);
    }
    if parameters.needs_primary {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    config
}

/// Reads and writes the socket until it ends. The server's notices are dropped, as they may quote
/// a row.
async fn serve_socket<S, T>(mut socket: tokio_postgres::Connection<S, T>, notify: watch::Sender<()>)
where
    S: AsyncRead + AsyncWrite + Unpin,
    T: AsyncRead + AsyncWrite + Unpin,
{
    loop {
        match poll_fn(|context| socket.poll_message(context)).await {
            Some(Ok(AsyncMessage::Notification(_))) => notify.send_replace(()),
            Some(Ok(_)) => {}
            Some(Err(cause)) => {
                tracing::debug!("a connection to PostgreSQL ended: {}", reason(&cause));
                return;
            }
            None => return,
        }
    }
}

impl From<tokio_postgres::Error> for DatabaseFault {
    fn from(cause: tokio_postgres::Error) -> DatabaseFault {
        kind_of(&cause)
            .in_statement(&reason(&cause))
            .caused_by(cause)
    }
}

fn login_fault(url: &DatabaseUrl, cause: tokio_postgres::Error) -> DatabaseFault {
    let fault = if is_tls_refusal(&cause) {
        DatabaseFault::tls(url, &cause)
    } else {
        kind_of(&cause).in_login(url, &reason(&cause))
    };
    fault.caused_by(cause)
}

/// The server's message without its detail, which may quote a whole row.
fn reason(cause: &tokio_postgres::Error) -> String {
    match cause.as_db_error() {
        Some(refusal) => refusal.message().to_owned(),
        None => root_cause(cause),
    }
}

fn kind_of(cause: &tokio_postgres::Error) -> DatabaseFaultKind {
    if let Some(state) = cause.code() {
        return kind_of_state(state);
    }
    // The driver reports a statement that it cannot encode as invalid input.
    let is_socket_error = match cause.source().and_then(|source| source.downcast_ref()) {
        Some(source) => io::Error::kind(source) != io::ErrorKind::InvalidInput,
        None => false,
    };
    if is_socket_error || cause.is_closed() {
        DatabaseFaultKind::Unreachable
    } else {
        DatabaseFaultKind::Other
    }
}

fn kind_of_state(state: &SqlState) -> DatabaseFaultKind {
    const CONNECTION_CLASS: &str = "08";
    match *state {
        SqlState::UNDEFINED_TABLE | SqlState::INVALID_SCHEMA_NAME => {
            DatabaseFaultKind::MissingTable
        }
        SqlState::INSUFFICIENT_PRIVILEGE => DatabaseFaultKind::NoPrivilege,
        SqlState::ADMIN_SHUTDOWN
        | SqlState::CRASH_SHUTDOWN
        | SqlState::CANNOT_CONNECT_NOW
        | SqlState::TOO_MANY_CONNECTIONS
        | SqlState::IDLE_SESSION_TIMEOUT
        | SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT => DatabaseFaultKind::Unreachable,
        _ if state.code().starts_with(CONNECTION_CLASS) => DatabaseFaultKind::Unreachable,
        _ => DatabaseFaultKind::Other,
    }
}

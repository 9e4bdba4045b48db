//! Connections to PostgreSQL, MySQL and MariaDB. Every connection is opened here, so that all
//! share one reading of the URL, one rule for TLS and one way to tell failures apart.

mod fault;
#[cfg(feature = "mysql")]
pub(crate) mod mysql;
mod parameters;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod url;

use std::time::Duration;

pub use self::url::DatabaseUrl;
pub(crate) use self::url::Dialect;
pub(crate) use fault::{DatabaseFault, DatabaseFaultKind};

/// How long a connection is idle before TCP starts to ask whether the server is still there.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(15);

/// Gives `connecting` the time that the URL allows for the socket, TLS and the login together.
async fn within_timeout<T>(
    url: &DatabaseUrl,
    connecting: impl Future<Output = Result<T, DatabaseFault>>,
) -> Result<T, DatabaseFault> {
    let limit = url.parameters.connect_timeout;
    match tokio::time::timeout(limit, connecting).await {
        Ok(connected) => connected,
        Err(_) => Err(DatabaseFaultKind::Unreachable.because(format!(
            "cannot connect to {url}: no answer within {} s",
            limit.as_secs_f64()
        ))),
    }
}

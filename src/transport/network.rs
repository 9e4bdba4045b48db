//! Opens a TCP or TLS connection to a node, and names the ways in which one fails.

use std::future::poll_fn;
use std::io;
use std::pin::pin;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Fault, FaultKind};
use crate::config::Node;
use crate::error::root_cause;
use crate::support::runtime;
use crate::support::tls::is_tls_refusal;

/// A connection, with or without TLS.
pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Reads the version that a node states when it is greeted, such as `3.10.8`.
pub(super) fn major_and_minor(version: &str) -> Option<[u32; 2]> {
    let mut numbers = version.split('.');
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers.next()?.parse().ok()?;
    Some([major, minor])
}

/// Polls `work` in the caller's task, but makes the sockets that it opens belong to the runtime
/// [for sockets](runtime::for_sockets).
pub(super) async fn on_runtime<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let runtime = runtime::for_sockets()?;
    let mut work = pin!(work);
    poll_fn(|context| {
        let _entered = runtime.enter();
        work.as_mut().poll(context)
    })
    .await
}

pub(super) async fn connect(node: &Node) -> io::Result<TcpStream> {
    let tcp = TcpStream::connect((node.host.as_str(), node.port())).await?;
    tcp.set_nodelay(true)?;
    Ok(tcp)
}

/// Adds TLS if the node uses it.
pub(super) async fn secure(
    tcp: TcpStream,
    node: &Node,
    tls: Option<&TlsConnector>,
) -> io::Result<Box<dyn Duplex>> {
    match tls {
        Some(tls) if node.tls => {
            let name = node.host.clone().try_into().map_err(io::Error::other)?;
            Ok(Box::new(tls.connect(name, tcp).await?))
        }
        _ => Ok(Box::new(tcp)),
    }
}

/// A node could not be reached, or its TLS did not agree with ours.
pub(super) fn unreachable(
    address: &str,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> Fault {
    let why = root_cause(&cause);
    let fault = if is_tls_refusal(&cause) {
        let advice = "check ca_certificate, the client's certificate and the port";
        FaultKind::Denied.because(format!(
            "TLS with the broker at {address} failed: {why}; {advice}"
        ))
    } else {
        FaultKind::Unavailable.because(format!("cannot connect to the broker at {address}: {why}"))
    };
    fault.caused_by(cause)
}

/// A connection that was open has ended.
pub(super) fn lost(address: &str, why: &str) -> Fault {
    FaultKind::Unavailable.because(format!(
        "lost the connection to the broker at {address}: {why}"
    ))
}

/// The peer sent something that `protocol` does not allow there.
pub(super) fn wrong_protocol(address: &str, protocol: &str) -> Fault {
    FaultKind::Unavailable.because(format!(
        "the broker at {address} closed the connection, or that is not its port for {protocol}"
    ))
}

/// The reason for dropping a peer that has missed two heartbeats.
pub(super) fn silence(heartbeat_seconds: u16) -> String {
    format!(
        "it has been silent for {} s",
        2 * u32::from(heartbeat_seconds)
    )
}

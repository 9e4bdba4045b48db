//! Connects to one of the listed nodes, and says what lapin's errors mean.

use std::net::Shutdown;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::{AsyncTcpStream, RustlsConnector};
use lapin::uri::{AMQPAuthority, AMQPUri, AMQPUserInfo, SASLMechanism};
use lapin::{Channel, Connection, ConnectionProperties};
use socket2::{SockRef, Socket};

use crate::config::{Broker, Node, is_tls_refusal};
use crate::error::{Result, root_cause};
use crate::transport::{Fault, FaultKind};

/// For one node to let us in, and for one call on a channel.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Dialer {
    nodes: Vec<Node>,
    tls: Option<RustlsConnector>,
    /// The node to try first: the one after the last that was used, since that one has failed.
    next: AtomicUsize,
}

/// A connection with one channel.
pub(super) struct Session {
    pub connection: Connection,
    pub channel: Arc<Channel>,
    pub address: String,
    _socket: Hangup,
}

/// Shuts the socket when dropped. lapin would wait for ever on a peer that is blocked or silent.
#[derive(Default)]
struct Hangup(Arc<OnceLock<Socket>>);

impl Drop for Hangup {
    fn drop(&mut self) {
        let _ = self.0.get().map(|socket| socket.shutdown(Shutdown::Both));
    }
}

impl Dialer {
    pub fn new(broker: &Broker) -> Result<Dialer> {
        let tls = broker.nodes.iter().any(|node| node.tls).then(|| broker.tls.client()).transpose()?;
        Ok(Dialer { nodes: broker.nodes.clone(), tls: tls.map(RustlsConnector::from), next: AtomicUsize::new(0) })
    }

    /// Tries each node once.
    pub async fn dial(&self) -> Result<Session, Fault> {
        let (first, mut faults) = (self.next.load(Relaxed), Vec::new());
        for index in (first..first + self.nodes.len()).map(|turn| turn % self.nodes.len()) {
            let node = &self.nodes[index];
            match tokio::time::timeout(TIMEOUT, self.dial_node(node)).await {
                Ok(Ok(session)) => {
                    self.next.store(index + 1, Relaxed);
                    return Ok(session);
                }
                Ok(Err(cause)) => faults.push(refusal(node, &cause)),
                Err(_) => faults.push(
                    FaultKind::Unavailable
                        .because(format!("the broker at {} did not answer in {TIMEOUT:?}", node.address())),
                ),
            }
        }
        let kind = faults.iter().map(|fault| fault.kind).max().unwrap_or(FaultKind::Unavailable);
        Err(kind.because(faults.into_iter().map(|fault| fault.reason).collect::<Vec<_>>().join("; ")))
    }

    async fn dial_node(&self, node: &Node) -> lapin::Result<Session> {
        let userinfo = AMQPUserInfo { username: node.username.clone(), password: node.password.0.clone() };
        let authority = AMQPAuthority { userinfo, host: node.host.clone(), port: node.port() };
        let mut uri = AMQPUri { authority, vhost: node.vhost.clone(), ..AMQPUri::default() };
        uri.query.heartbeat = Some(node.heartbeat);
        uri.query.auth_mechanism = node.external_auth.then_some(SASLMechanism::External);
        let (hangup, tls) = (Hangup::default(), self.tls.clone().filter(|_| node.tls));
        let socket = Arc::clone(&hangup.0);
        let connect = async move |uri: AMQPUri, runtime: async_rs::TokioRuntime| {
            let address = runtime.to_socket_addrs((uri.authority.host.clone(), uri.authority.port));
            let stream = AsyncTcpStream::connect(&runtime, address).await?;
            if let AsyncTcpStream::Plain(plain) = &stream {
                let _ = socket.set(SockRef::from(plain.get_ref()).try_clone()?);
            }
            Ok(match &tls {
                Some(tls) => stream.into_rustls(tls, &uri.authority.host).await?,
                None => stream,
            })
        };
        let properties = ConnectionProperties::default().with_connection_name("avropub".into());
        let connection = Connection::connector(uri, async_rs::Runtime::tokio_current(), connect, properties).await?;
        let channel = Arc::new(connection.create_channel().await?);
        Ok(Session { connection, channel, address: node.address(), _socket: hangup })
    }
}

impl Session {
    /// Makes one call on the channel, in bounded time.
    pub fn call<T, F: Future<Output = lapin::Result<T>>>(
        &self,
        call: F,
    ) -> impl Future<Output = Result<T, Fault>> + use<T, F> {
        let address = self.address.clone();
        async move {
            match tokio::time::timeout(TIMEOUT, call).await {
                Ok(result) => result.map_err(|cause| fault(&address, &cause)),
                Err(_) => {
                    Err(FaultKind::Unavailable
                        .because(format!("the broker at {address} did not answer in {TIMEOUT:?}")))
                }
            }
        }
    }

    /// Closes the channel first, as only that waits for all that was sent on it.
    pub async fn close(self) -> Result<(), Fault> {
        if self.connection.status().blocked() {
            return Err(FaultKind::Unavailable.because("the broker is blocked by an alarm"));
        }
        self.call(self.channel.close(200, "done".into())).await?;
        self.call(self.connection.close(200, "done".into())).await
    }
}

/// Why a node did not let us in.
fn refusal(node: &Node, cause: &lapin::Error) -> Fault {
    let address = node.address();
    let code = if let lapin::ErrorKind::ProtocolError(error) = cause.kind() { Some(error.kind()) } else { None };
    match code {
        Some(AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)) => FaultKind::Denied.because(format!(
            "the broker at {address} refused the login of {:?}; check the username and password",
            node.username
        )),
        Some(AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)) if !words(cause).contains("limit") => FaultKind::Denied
            .because(format!("the broker at {address} refused the vhost {:?}: {}", node.vhost, words(cause))),
        _ if is_tls_refusal(cause) => FaultKind::Denied.because(format!(
            "TLS with the broker at {address} failed: {}; check ca_certificate, the client's certificate and the port",
            words(cause)
        )),
        _ => FaultKind::Unavailable.because(format!("cannot connect to the broker at {address}: {}", words(cause))),
    }
}

/// What an error on an open channel means.
pub(super) fn fault(address: &str, cause: &lapin::Error) -> Fault {
    let kind = match cause.kind() {
        lapin::ErrorKind::ProtocolError(error) => match error.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND | AMQPSoftError::ACCESSREFUSED) => FaultKind::BadName,
            AMQPErrorKind::Soft(_) => FaultKind::BadMessage,
            AMQPErrorKind::Hard(_) => FaultKind::Unavailable,
        },
        _ => FaultKind::Unavailable,
    };
    match kind {
        FaultKind::Unavailable => {
            kind.because(format!("lost the connection to the broker at {address}: {}", words(cause)))
        }
        _ => kind.because(format!("the broker at {address} says: {}", words(cause))),
    }
}

fn words(cause: &lapin::Error) -> String {
    match cause.kind() {
        lapin::ErrorKind::ProtocolError(error) => error.get_message().to_string(),
        _ => root_cause(cause),
    }
}

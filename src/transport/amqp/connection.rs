//! Connects to one of the listed nodes, and says what lapin's errors mean.

use std::net::Shutdown;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use futures_util::TryFutureExt;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::{AsyncTcpStream, RustlsConnector};
use lapin::uri::{AMQPAuthority, AMQPUri, AMQPUserInfo, SASLMechanism};
use lapin::{Channel, Connection, ConnectionProperties};
use socket2::{SockRef, Socket};
use tokio::runtime::Handle;

use crate::config::{Broker, Node};
use crate::error::{Result, root_cause};
use crate::transport::failover::{Failover, in_time, login_refused, unreachable};
use crate::transport::{Fault, FaultKind};

pub(super) struct Dialer {
    nodes: Failover,
    tls: Option<RustlsConnector>,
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

/// lapin's timers and socket events get a runtime that lasts as long as the process. On the
/// application's, a busy task would hold up heartbeats, and lapin's thread panics if that one ends first.
fn lapins_runtime() -> std::io::Result<Handle> {
    static RUNNING: Mutex<Option<Handle>> = Mutex::new(None);
    let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(handle) = &*running {
        return Ok(handle.clone());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("avropub-amqp".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(running.insert(handle).clone())
}

impl Dialer {
    pub fn new(broker: &Broker) -> Result<Dialer> {
        Ok(Dialer { nodes: Failover::new(&broker.nodes), tls: broker.tls_client()?.map(RustlsConnector::from) })
    }

    pub async fn dial(&self) -> Result<Session, Fault> {
        self.nodes.dial(|node| self.dial_node(node).map_err(|cause| refusal(node, &cause))).await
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
        let connection =
            Connection::connector(uri, async_rs::Runtime::tokio_with_handle(lapins_runtime()?), connect, properties)
                .await?;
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
        async move { in_time(&address, call.map_err(|cause| fault(&address, &cause))).await }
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
        Some(AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)) => login_refused(node),
        Some(AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)) if !words(cause).contains("limit") => FaultKind::Denied
            .because(format!("the broker at {address} refused the vhost {:?}: {}", node.vhost, words(cause))),
        Some(_) => FaultKind::Unavailable.because(format!("the broker at {address} says: {}", words(cause))),
        None => unreachable(&address, cause),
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

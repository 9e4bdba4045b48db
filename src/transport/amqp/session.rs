//! A lapin connection with one channel, whose calls end in bounded time.

use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};

use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::uri::{AMQPAuthority, AMQPUri, AMQPUserInfo, SASLMechanism};
use lapin::{Channel, Connection, ConnectionProperties};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio_rustls::TlsConnector;

use super::faults;
use super::properties::Terms;
use super::returns::Returned;
use super::socket::{self, Hangup, Socket, SocketState};
use crate::config::Node;
use crate::limits;
use crate::transport::failover::{TIMEOUT, no_answer};
use crate::transport::{Fault, FaultKind, network};

/// Dropping it hangs up at once, and so nothing that lapin still has queued is sent.
pub(super) struct Session {
    /// It comes first so that it is dropped first.
    _hangup: Hangup,
    pub connection: Connection,
    pub channel: Arc<Channel>,
    /// The messages that the broker could not route. Each is here before lapin sees its confirm.
    pub returns: UnboundedReceiver<Returned>,
    pub terms: Terms,
    peer: Peer,
}

/// What a call needs to know of the node.
#[derive(Clone)]
struct Peer {
    address: Arc<str>,
    heartbeat: u16,
    socket: Arc<SocketState>,
}

impl Session {
    /// lapin's own recovery stays off, because it fails the pending confirms and resends nothing.
    pub async fn open(node: &Node, tls: Option<&TlsConnector>) -> lapin::Result<Session> {
        let state = Arc::new(SocketState::default());
        let hangup = Hangup {
            socket: Arc::clone(&state),
        };
        let (returned, returns) = mpsc::unbounded_channel();
        // lapin can miss a failure of its own first attempt to connect, and then waits for ever. So
        // it is given a socket that is open already.
        let socket =
            network::on_runtime(Socket::open(node, tls, Arc::clone(&state), returned)).await?;
        let socket = Mutex::new(Some(socket));
        let connect = async move |_, _| {
            let unused = socket.lock().unwrap_or_else(PoisonError::into_inner).take();
            match unused {
                Some(socket) => Ok(lapin::AsyncTcpStream::Plain(socket)),
                None => Err(io::Error::from(io::ErrorKind::NotConnected).into()),
            }
        };
        let properties = ConnectionProperties::default()
            .with_connection_name("avropub".into())
            .with_client_property("product".into(), "avropub".into())
            .with_client_property("version".into(), env!("CARGO_PKG_VERSION").into());
        let connection =
            Connection::connector(uri(node), socket::lapin_runtime()?, connect, properties).await?;
        let channel = Arc::new(connection.create_channel().await?);
        let heartbeat = connection.configuration().heartbeat();
        let terms = Terms {
            frame_max: connection.configuration().frame_max() as usize,
            user: if node.external_auth {
                None
            } else {
                Some(node.username.clone())
            },
        };
        let peer = Peer {
            address: node.address().into(),
            heartbeat,
            socket: state,
        };
        Ok(Session {
            _hangup: hangup,
            connection,
            channel,
            returns,
            terms,
            peer,
        })
    }

    /// The broker's major and minor version.
    pub fn version(&self) -> [u32; 2] {
        self.peer.socket.version()
    }

    /// What an error of this connection or its channel means.
    pub fn fault(&self, cause: lapin::Error) -> Fault {
        faults::on_channel(&self.peer.address, self.peer.heartbeat, cause)
    }

    /// Waits for a call's reply. It gives up when the broker has sent nothing but heartbeats for
    /// [`TIMEOUT`], so a reply that is behind large messages on a slow link is waited for.
    pub fn call<T, F: Future<Output = lapin::Result<T>>>(
        &self,
        call: F,
    ) -> impl Future<Output = Result<T, Fault>> + use<T, F> {
        let peer = self.peer.clone();
        async move {
            let mut call = pin!(call);
            loop {
                let received = peer.socket.received();
                match tokio::time::timeout(TIMEOUT, &mut call).await {
                    Ok(reply) => {
                        return reply.map_err(|cause| {
                            faults::on_channel(&peer.address, peer.heartbeat, cause)
                        });
                    }
                    Err(_) if peer.socket.received() == received => {
                        return Err(no_answer(&peer.address));
                    }
                    Err(_) => {}
                }
            }
        }
    }

    /// The broker closes the channel over any call that it refuses. This opens another if it has.
    pub async fn reopen_channel(&mut self) -> Result<(), Fault> {
        if !self.channel.status().connected() {
            self.channel = Arc::new(self.call(self.connection.create_channel()).await?);
        }
        Ok(())
    }

    /// Closes the channel first, as only that waits for all that was sent on it.
    pub async fn close(self) -> Result<(), Fault> {
        // lapin writes nothing while the broker blocks the connection.
        if self.connection.status().blocked() {
            return Err(FaultKind::Unavailable.because("the broker is blocked by an alarm"));
        }
        self.call(self.channel.close(REPLY_SUCCESS, "done".into()))
            .await?;
        self.call(self.connection.close(REPLY_SUCCESS, "done".into()))
            .await
    }
}

/// It holds the password, so it must never be printed.
fn uri(node: &Node) -> AMQPUri {
    let userinfo = AMQPUserInfo {
        username: node.username.clone(),
        password: node.password.expose().to_owned(),
    };
    let authority = AMQPAuthority {
        userinfo,
        host: node.host.clone(),
        port: node.port(),
    };
    let mut uri = AMQPUri {
        authority,
        vhost: node.vhost.clone(),
        ..AMQPUri::default()
    };
    uri.query.heartbeat = Some(node.heartbeat);
    uri.query.frame_max = Some(limits::MIB as u32);
    if node.external_auth {
        uri.query.auth_mechanism = Some(SASLMechanism::External);
    }
    uri
}

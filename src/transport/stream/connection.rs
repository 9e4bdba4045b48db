//! One connection of the stream protocol: its handshake and its calls.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use rabbitmq_stream_protocol::codec::{Decoder, Encoder};
use rabbitmq_stream_protocol::commands::open::OpenCommand;
use rabbitmq_stream_protocol::commands::peer_properties::PeerPropertiesCommand;
use rabbitmq_stream_protocol::commands::sasl_authenticate::SaslAuthenticateCommand;
use rabbitmq_stream_protocol::commands::sasl_handshake::SaslHandshakeCommand;
use rabbitmq_stream_protocol::commands::tune::TunesCommand;
use rabbitmq_stream_protocol::{Request, Response, ResponseCode, ResponseKind};
use tokio_rustls::TlsConnector;

use super::socket::Socket;
use crate::config::Node;
use crate::limits;
use crate::transport::failover::login_refused;
use crate::transport::{Fault, FaultKind, network};

pub(super) struct Connection {
    pub socket: Socket,
    /// The largest frame that the broker takes.
    pub frame_max: usize,
    /// The `host:port` by which the cluster knows this node.
    pub advertised: String,
    /// The broker's major and minor version, or zeros if it does not say.
    pub version: [u32; 2],
}

impl Connection {
    pub async fn open(node: &Node, tls: Option<&TlsConnector>) -> Result<Connection, Fault> {
        let mut connection = Connection {
            socket: Socket::open(node, tls)?,
            frame_max: 0,
            advertised: String::new(),
            version: [0, 0],
        };
        connection.log_in(node).await?;
        connection.tune(node).await?;
        connection.open_vhost(node).await?;
        connection.socket.establish();
        Ok(connection)
    }

    async fn log_in(&mut self, node: &Node) -> Result<(), Fault> {
        let properties = [("connection_name".into(), "avropub".into())];
        let greeting = PeerPropertiesCommand::new(0, properties.into());
        if let ResponseKind::PeerProperties(peer) = self.call(greeting).await?
            && let Some(version) = peer.server_properties.get("version")
        {
            self.version = network::major_and_minor(version).unwrap_or_default();
        }
        self.call(SaslHandshakeCommand::new(0)).await?;
        let login = if node.external_auth {
            SaslAuthenticateCommand::new(0, "EXTERNAL".into(), Vec::new())
        } else {
            let credentials = format!("\0{}\0{}", node.username, node.password.expose());
            SaslAuthenticateCommand::new(0, "PLAIN".into(), credentials.into_bytes())
        };
        match self.command(login).await? {
            ResponseCode::Ok => Ok(()),
            _ => Err(login_refused(node)),
        }
    }

    /// Accepts the broker's frame size, and sets the heartbeat.
    async fn tune(&mut self, node: &Node) -> Result<(), Fault> {
        let ResponseKind::Tunes(offer) = poll_fn(|context| self.poll_reply(context)).await? else {
            return Err(self.unexpected_reply());
        };
        let frame_max = if offer.max_frame_size == 0 {
            limits::MESSAGE_BYTES as u32
        } else {
            offer.max_frame_size
        };
        self.frame_max = frame_max as usize;
        self.send(TunesCommand::new(frame_max, node.heartbeat.into()));
        Ok(())
    }

    async fn open_vhost(&mut self, node: &Node) -> Result<(), Fault> {
        let request = OpenCommand::new(0, node.vhost.clone());
        let ResponseKind::Open(opened) = self.call(request).await? else {
            return Err(self.unexpected_reply());
        };
        let address = &self.socket.address;
        let vhost = &node.vhost;
        match opened.code() {
            ResponseCode::Ok => {}
            ResponseCode::AccessRefused | ResponseCode::VirtualHostAccessFailure => {
                return Err(FaultKind::Denied.because(format!(
                    "the broker at {address} refused access to the vhost {vhost:?}"
                )));
            }
            code => {
                return Err(FaultKind::Unavailable.because(format!(
                    "the broker at {address} says of the vhost {vhost:?}: {code:?}"
                )));
            }
        }
        let properties = &opened.connection_properties;
        if let Some(host) = properties.get("advertised_host")
            && let Some(port) = properties.get("advertised_port")
        {
            self.advertised = format!("{host}:{port}");
        }
        Ok(())
    }

    fn send(&self, request: impl Into<Request>) {
        let mut frame = Vec::new();
        // Writing to memory cannot fail.
        let _ = request.into().encode(&mut frame);
        self.socket.send(frame);
    }

    /// Sends a request and waits for its reply. Calls never overlap, so every correlation id is 0.
    pub async fn call(&mut self, request: impl Into<Request>) -> Result<ResponseKind, Fault> {
        self.send(request);
        poll_fn(|context| self.poll_reply(context)).await
    }

    /// Makes a call whose reply is just a code.
    pub async fn command(&mut self, request: impl Into<Request>) -> Result<ResponseCode, Fault> {
        match self.call(request).await? {
            ResponseKind::Generic(reply) => Ok(reply.code().clone()),
            _ => Err(self.unexpected_reply()),
        }
    }

    /// Turns the broker's reply code about a stream into a fault, unless it is `Ok`.
    pub fn check(&self, code: &ResponseCode, stream: &str) -> Result<(), Fault> {
        let address = &self.socket.address;
        match code {
            ResponseCode::Ok => Ok(()),
            ResponseCode::StreamDoesNotExist => Err(FaultKind::BadName.because(format!(
                "the broker at {address} does not have the stream {stream:?}; \
                 `avropub setup` creates it"
            ))),
            ResponseCode::AccessRefused => Err(FaultKind::BadName.because(format!(
                "the broker at {address} refused access to the stream {stream:?}"
            ))),
            other => Err(FaultKind::Unavailable.because(format!(
                "the broker at {address} says of the stream {stream:?}: {other:?}"
            ))),
        }
    }

    pub fn unexpected_reply(&self) -> Fault {
        network::wrong_protocol(&self.socket.address, "streams")
    }

    pub fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<ResponseKind, Fault>> {
        let frame = ready!(self.socket.poll_frame(context))?;
        Poll::Ready(match Response::decode(&frame) {
            Ok((_, reply)) => Ok(reply.kind()),
            Err(_) => Err(self.unexpected_reply()),
        })
    }
}

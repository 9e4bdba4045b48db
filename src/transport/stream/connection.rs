//! One socket of the stream protocol: its frames and its handshake.

use std::future::poll_fn;
use std::task::{Context, Poll};

use rabbitmq_stream_protocol::codec::{Decoder, Encoder};
use rabbitmq_stream_protocol::commands::heart_beat::HeartBeatCommand;
use rabbitmq_stream_protocol::commands::open::OpenCommand;
use rabbitmq_stream_protocol::commands::peer_properties::PeerPropertiesCommand;
use rabbitmq_stream_protocol::commands::sasl_authenticate::SaslAuthenticateCommand;
use rabbitmq_stream_protocol::commands::sasl_handshake::SaslHandshakeCommand;
use rabbitmq_stream_protocol::commands::tune::TunesCommand;
use rabbitmq_stream_protocol::{Request, Response, ResponseCode, ResponseKind};
use tokio_rustls::TlsConnector;

use crate::config::Node;
use crate::limits;
use crate::transport::failover::{login, login_refused};
use crate::transport::socket::Socket;
use crate::transport::{Fault, FaultKind};

/// No reply to a publisher comes near this, so a larger one is another protocol's.
const LARGEST_REPLY: usize = limits::MIB;

pub(super) struct Connection {
    pub socket: Socket,
    /// The largest frame that the broker takes.
    pub frame_max: usize,
    /// The host and port by which the cluster knows this node.
    pub advertised: (String, String),
}

impl Connection {
    pub async fn open(node: &Node, tls: Option<&TlsConnector>) -> Result<Connection, Fault> {
        let mut connection =
            Connection { socket: Socket::open(node, tls).await?, frame_max: 0, advertised: Default::default() };
        connection.call(PeerPropertiesCommand::new(0, [("connection_name".into(), "avropub".into())].into())).await?;
        connection.call(SaslHandshakeCommand::new(0)).await?;
        let (mechanism, proof) = login(node);
        if connection.command(SaslAuthenticateCommand::new(0, mechanism.into(), proof.into_bytes())).await?
            != ResponseCode::Ok
        {
            return Err(login_refused(node));
        }
        let ResponseKind::Tunes(offer) = poll_fn(|context| connection.poll_reply(context)).await? else {
            return Err(connection.confused());
        };
        let frame_max = if offer.max_frame_size == 0 { limits::MESSAGE_BYTES as u32 } else { offer.max_frame_size };
        connection.frame_max = frame_max as usize;
        connection.queue(TunesCommand::new(frame_max, node.heartbeat.into()));
        let ResponseKind::Open(opened) = connection.call(OpenCommand::new(0, node.vhost.clone())).await? else {
            return Err(connection.confused());
        };
        connection.check(opened.code(), &format!("the vhost {:?}", node.vhost))?;
        let property = |name: &str| opened.connection_properties.get(name).cloned().unwrap_or_default();
        connection.advertised = (property("advertised_host"), property("advertised_port"));
        let mut beat = Vec::new();
        write(HeartBeatCommand::default(), &mut beat);
        connection.socket.establish(node.heartbeat, beat).map(|()| connection)
    }

    fn queue(&mut self, request: impl Into<Request>) {
        self.socket.queue(|out| write(request, out));
    }

    /// Makes one call at a time, so correlation ids are not needed.
    pub async fn call(&mut self, request: impl Into<Request>) -> Result<ResponseKind, Fault> {
        self.queue(request);
        poll_fn(|context| self.poll_reply(context)).await
    }

    /// A call whose reply is just a code.
    pub async fn command(&mut self, request: impl Into<Request>) -> Result<ResponseCode, Fault> {
        match self.call(request).await? {
            ResponseKind::Generic(reply) => Ok(reply.code().clone()),
            _ => Err(self.confused()),
        }
    }

    /// What the broker's code says about `what`.
    pub fn check(&self, code: &ResponseCode, what: &str) -> Result<(), Fault> {
        let address = &self.socket.address;
        Err(match code {
            ResponseCode::Ok => return Ok(()),
            ResponseCode::StreamDoesNotExist => FaultKind::Denied
                .because(format!("the broker at {address} does not have {what}; `avropub setup` creates it")),
            ResponseCode::AccessRefused | ResponseCode::VirtualHostAccessFailure => {
                FaultKind::Denied.because(format!("the broker at {address} refused access to {what}"))
            }
            other => FaultKind::Unavailable.because(format!("the broker at {address} says of {what}: {other:?}")),
        })
    }

    pub fn confused(&self) -> Fault {
        self.socket.confused("streams")
    }

    /// Writes what it can, and reads up to the next frame that is not a heartbeat.
    pub fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<ResponseKind, Fault>> {
        self.socket.poll_parse(context, reply).map(|reply| reply?.ok_or_else(|| self.confused()))
    }
}

fn write(request: impl Into<Request>, out: &mut Vec<u8>) {
    // Writing to memory cannot fail.
    let _ = request.into().encode(out);
}

/// `None` until a whole one has come, and `Some(None)` for what is no reply.
fn reply(unread: &mut &[u8]) -> Option<Option<ResponseKind>> {
    loop {
        let length = 4 + u32::from_be_bytes(*unread.first_chunk()?) as usize;
        if length > LARGEST_REPLY {
            return Some(None);
        }
        let reply = Response::decode(unread.split_off(..length)?).ok().map(|(_, reply)| reply.kind());
        if !matches!(reply, Some(ResponseKind::Heartbeat(_))) {
            return Some(reply);
        }
    }
}

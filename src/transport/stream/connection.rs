//! One socket of the stream protocol: its frames and its handshake.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rabbitmq_stream_protocol::codec::{Decoder, Encoder};
use rabbitmq_stream_protocol::commands::open::OpenCommand;
use rabbitmq_stream_protocol::commands::peer_properties::PeerPropertiesCommand;
use rabbitmq_stream_protocol::commands::sasl_authenticate::SaslAuthenticateCommand;
use rabbitmq_stream_protocol::commands::sasl_handshake::SaslHandshakeCommand;
use rabbitmq_stream_protocol::commands::tune::TunesCommand;
use rabbitmq_stream_protocol::{Request, Response, ResponseCode, ResponseKind};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::config::Node;
use crate::error::root_cause;
use crate::limits;
use crate::transport::failover::{login_refused, unreachable};
use crate::transport::{Fault, FaultKind};

/// No reply to a publisher comes near this, so a larger one is another protocol's.
const LARGEST_REPLY: usize = limits::MIB;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    pub address: String,
    /// Frames that wait to be written, from `written` on.
    pub out: Vec<u8>,
    written: usize,
    unread: Vec<u8>,
    /// The largest frame that the broker takes.
    pub frame_max: usize,
    /// Seconds between heartbeats, or 0 for none.
    pub heartbeat: u32,
    /// The host and port by which the cluster knows this node.
    pub advertised: (String, String),
}

impl Connection {
    pub async fn open(node: &Node, tls: Option<&TlsConnector>) -> Result<Connection, Fault> {
        let socket =
            socket(node, tls.filter(|_| node.tls)).await.map_err(|cause| unreachable(&node.address(), &cause))?;
        let (address, advertised) = (node.address(), Default::default());
        let mut connection = Connection {
            socket,
            address,
            out: Vec::new(),
            written: 0,
            unread: Vec::new(),
            frame_max: 0,
            heartbeat: 0,
            advertised,
        };
        connection.call(PeerPropertiesCommand::new(0, [("connection_name".into(), "avropub".into())].into())).await?;
        connection.call(SaslHandshakeCommand::new(0)).await?;
        let (mechanism, proof) = if node.external_auth {
            ("EXTERNAL", String::new())
        } else {
            ("PLAIN", format!("\0{}\0{}", node.username, node.password.0))
        };
        if connection.command(SaslAuthenticateCommand::new(0, mechanism.into(), proof.into_bytes())).await?
            != ResponseCode::Ok
        {
            return Err(login_refused(node));
        }
        let ResponseKind::Tunes(offer) = poll_fn(|context| connection.poll_reply(context)).await? else {
            return Err(connection.confused());
        };
        let frame_max = if offer.max_frame_size == 0 { limits::MESSAGE_BYTES as u32 } else { offer.max_frame_size };
        (connection.frame_max, connection.heartbeat) = (frame_max as usize, node.heartbeat.into());
        connection.queue(TunesCommand::new(frame_max, connection.heartbeat));
        let ResponseKind::Open(opened) = connection.call(OpenCommand::new(0, node.vhost.clone())).await? else {
            return Err(connection.confused());
        };
        connection.check(opened.code(), &format!("the vhost {:?}", node.vhost))?;
        let property = |name: &str| opened.connection_properties.get(name).cloned().unwrap_or_default();
        connection.advertised = (property("advertised_host"), property("advertised_port"));
        Ok(connection)
    }

    pub fn queue(&mut self, request: impl Into<Request>) {
        // Writing to memory cannot fail.
        let _ = request.into().encode(&mut self.out);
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
        let address = &self.address;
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
        FaultKind::Unavailable.because(format!(
            "the broker at {} closed the connection, or that is not its port for streams",
            self.address
        ))
    }

    /// Writes what it can, and reads up to the next frame that is not a heartbeat.
    pub fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<ResponseKind, Fault>> {
        loop {
            match self.unread.first_chunk().map(|size| 4 + u32::from_be_bytes(*size) as usize) {
                Some(length) if length > LARGEST_REPLY => return Poll::Ready(Err(self.confused())),
                Some(length) if length <= self.unread.len() => {
                    let reply = Response::decode(&self.unread[..length]).map(|(_, reply)| reply.kind());
                    self.unread.drain(..length);
                    if !matches!(reply, Ok(ResponseKind::Heartbeat(_))) {
                        return Poll::Ready(reply.map_err(|_| self.confused()));
                    }
                }
                _ => {
                    ready!(self.poll_socket(context)).map_err(|cause| match crate::config::is_tls_refusal(&cause) {
                        true => unreachable(&self.address, &cause),
                        false => FaultKind::Unavailable.because(format!(
                            "lost the connection to the broker at {}: {}",
                            self.address,
                            root_cause(&cause)
                        )),
                    })?
                }
            }
        }
    }

    /// Ready when more has been read.
    fn poll_socket(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.out.len() {
            let Poll::Ready(count) = Pin::new(&mut self.socket).poll_write(context, &self.out[self.written..])? else {
                break;
            };
            self.written += count;
        }
        if self.written * 2 >= self.out.len() {
            self.out.drain(..std::mem::take(&mut self.written));
        }
        let _ = Pin::new(&mut self.socket).poll_flush(context)?;
        let mut chunk = [0; 4096];
        let mut buffer = ReadBuf::new(&mut chunk);
        ready!(Pin::new(&mut self.socket).poll_read(context, &mut buffer))?;
        self.unread.extend(buffer.filled());
        Poll::Ready(if buffer.filled().is_empty() { Err(io::Error::other("it hung up")) } else { Ok(()) })
    }
}

async fn socket(node: &Node, tls: Option<&TlsConnector>) -> io::Result<Box<dyn Socket>> {
    let plain = TcpStream::connect((node.host.as_str(), node.port())).await?;
    plain.set_nodelay(true)?;
    Ok(match tls {
        Some(tls) => Box::new(tls.connect(node.host.clone().try_into().map_err(io::Error::other)?, plain).await?),
        None => Box::new(plain),
    })
}

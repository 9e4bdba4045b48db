//! The socket of a stream connection: whole frames in and out, and heartbeats.
//!
//! A task on the network runtime does the reading and writing, so heartbeats go on while the
//! application is busy.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use crate::config::Node;
use crate::error::root_cause;
use crate::limits;
use crate::support::runtime;
use crate::transport::{Fault, network};

/// No reply to a publisher is nearly this large, so a larger size means another protocol.
const LARGEST_REPLY: usize = limits::MIB;
/// A frame's size, the command Heartbeat, and its version.
const HEARTBEAT: [u8; 8] = [0, 0, 0, 4, 0, 0x17, 0, 1];

/// Dropping it hangs up, whatever the peer does.
pub(super) struct Socket {
    pub address: String,
    outgoing: UnboundedSender<Vec<u8>>,
    incoming: UnboundedReceiver<Result<Vec<u8>, Ending>>,
    is_established: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

/// Why no more frames will come.
enum Ending {
    Failed(io::Error),
    WrongProtocol,
}

impl From<io::Error> for Ending {
    fn from(cause: io::Error) -> Ending {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => {
                Ending::Failed(io::Error::new(cause.kind(), "it hung up"))
            }
            _ => Ending::Failed(cause),
        }
    }
}

impl Socket {
    /// Starts to connect. A failure to do so comes from [`poll_frame`](Self::poll_frame).
    pub fn open(node: &Node, tls: Option<&TlsConnector>) -> Result<Socket, Fault> {
        let address = node.address();
        let runtime =
            runtime::for_sockets().map_err(|cause| network::unreachable(&address, cause))?;
        let (outgoing, to_write) = mpsc::unbounded_channel();
        let (replies, incoming) = mpsc::unbounded_channel();
        let is_established = Arc::new(AtomicBool::new(false));
        let pump = Pump {
            node: node.clone(),
            replies,
            is_established: Arc::clone(&is_established),
        };
        let tls = tls.cloned();
        let task = runtime.spawn(async move {
            if let Err(ending) = pump.run(tls, to_write).await {
                let _ = pump.replies.send(Err(ending));
            }
        });
        Ok(Socket {
            address,
            outgoing,
            incoming,
            is_established,
            task,
        })
    }

    /// Ends the handshake, and starts the heartbeats.
    pub fn establish(&self) {
        self.is_established.store(true, Relaxed);
    }

    /// Queues whole frames. If the connection has ended, the next read says why.
    pub fn send(&self, frames: Vec<u8>) {
        let _ = self.outgoing.send(frames);
    }

    /// Waits for the next frame, which starts with its size.
    pub fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<u8>, Fault>> {
        let address = &self.address;
        let fault = match ready!(self.incoming.poll_recv(context)) {
            Some(Ok(frame)) => return Poll::Ready(Ok(frame)),
            Some(Err(Ending::WrongProtocol)) => network::wrong_protocol(address, "streams"),
            Some(Err(Ending::Failed(cause))) if self.is_established.load(Relaxed) => {
                network::lost(address, &root_cause(&cause)).caused_by(cause)
            }
            Some(Err(Ending::Failed(cause))) => network::unreachable(address, cause),
            None => network::lost(address, "it has ended"),
        };
        Poll::Ready(Err(fault))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The part of a socket that runs on the network runtime.
struct Pump {
    node: Node,
    replies: UnboundedSender<Result<Vec<u8>, Ending>>,
    is_established: Arc<AtomicBool>,
}

impl Pump {
    async fn run(
        &self,
        tls: Option<TlsConnector>,
        to_write: UnboundedReceiver<Vec<u8>>,
    ) -> Result<(), Ending> {
        let tcp = network::connect(&self.node).await?;
        let stream = network::secure(tcp, &self.node, tls.as_ref()).await?;
        let (reader, writer) = tokio::io::split(stream);
        // A failed write is left for the reader to notice, since what the peer sent first may say
        // why it hung up.
        tokio::select! {
            result = self.read_frames(BufReader::new(reader)) => result,
            Ok(()) = self.write_frames(writer, to_write) => Ok(()),
        }
    }

    /// The heartbeat interval. If heartbeats are turned off, it is too long ever to pass.
    fn heartbeat(&self) -> Duration {
        match self.node.heartbeat {
            0 => Duration::from_secs(u32::MAX.into()),
            seconds => Duration::from_secs(seconds.into()),
        }
    }

    async fn read_frames(&self, mut reader: impl AsyncRead + Unpin) -> Result<(), Ending> {
        loop {
            let reading = tokio::time::timeout(self.heartbeat() * 2, read_frame(&mut reader));
            let Ok(frame) = reading.await else {
                let reason = network::silence(self.node.heartbeat);
                return Err(Ending::Failed(io::Error::new(
                    io::ErrorKind::TimedOut,
                    reason,
                )));
            };
            let frame = frame?;
            if frame != HEARTBEAT {
                let _ = self.replies.send(Ok(frame));
            }
        }
    }

    /// A write has no timeout, because a slow link is not a dead one.
    async fn write_frames(
        &self,
        mut writer: impl AsyncWrite + Unpin,
        mut to_write: UnboundedReceiver<Vec<u8>>,
    ) -> io::Result<()> {
        loop {
            match tokio::time::timeout(self.heartbeat() / 2, to_write.recv()).await {
                Ok(Some(frames)) => writer.write_all(&frames).await?,
                Ok(None) => return Ok(()),
                Err(_) if self.is_established.load(Relaxed) => writer.write_all(&HEARTBEAT).await?,
                Err(_) => {}
            }
            writer.flush().await?;
        }
    }
}

async fn read_frame(reader: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>, Ending> {
    let size = reader.read_u32().await?;
    if size as usize > LARGEST_REPLY {
        return Err(Ending::WrongProtocol);
    }
    let mut frame = size.to_be_bytes().to_vec();
    frame.resize(4 + size as usize, 0);
    reader.read_exact(&mut frame[4..]).await?;
    Ok(frame)
}

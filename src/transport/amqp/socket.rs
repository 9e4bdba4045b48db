//! The socket that lapin is given. It passes frames on in both directions, and keeps from lapin the
//! two things that it gets wrong: names that are not UTF-8 (see [`mend`]), and returned messages
//! (see [`returns`](super::returns)).

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_util::Stream;
use futures_util::io::{AsyncRead, AsyncWrite};
use lapin::protocol::constants::{FRAME_BODY, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD};
use lapin::protocol::{AMQPClass, connection, parse_class};
use lapin::types::AMQPValue;
use tokio::io::{AsyncReadExt, AsyncWrite as _};
use tokio::sync::mpsc::UnboundedSender;
use tokio_rustls::TlsConnector;

use super::faults::NotAmqp;
use super::mend::{self, Frame};
use super::returns::{ReturnReader, Returned};
use crate::config::Node;
use crate::limits;
use crate::support::runtime;
use crate::support::tls::is_tls_refusal;
use crate::transport::network::{self, Duplex};

const READ_BYTES: usize = 64 * 1024;
/// What a client sends before its first frame.
const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";

/// What a socket shares with the session above lapin.
#[derive(Default)]
pub(super) struct SocketState {
    /// A second handle of the TCP connection, by which it is shut down.
    tcp: OnceLock<socket2::Socket>,
    version: OnceLock<[u32; 2]>,
    received: AtomicU64,
}

impl SocketState {
    /// The broker's major and minor version, which lapin does not keep.
    pub fn version(&self) -> [u32; 2] {
        self.version.get().copied().unwrap_or_default()
    }

    /// A number that grows whenever the broker sends something other than a heartbeat.
    pub fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }
}

/// Shuts the connection down when it is dropped. lapin would wait for ever on a peer that is
/// blocked or silent.
pub(super) struct Hangup {
    pub socket: Arc<SocketState>,
}

impl Drop for Hangup {
    fn drop(&mut self) {
        if let Some(tcp) = self.socket.tcp.get() {
            let _ = tcp.shutdown(Shutdown::Both);
        }
    }
}

pub(super) struct Socket {
    stream: Box<dyn Duplex>,
    state: Arc<SocketState>,
    returns: ReturnReader,
    /// What the broker has sent that is not yet a whole frame.
    partial: Vec<u8>,
    /// Whole frames for lapin, which has read the first `taken` bytes.
    frames: Vec<u8>,
    taken: usize,
    /// Why the stream has ended, until lapin is told.
    failure: Option<io::Error>,
    unsent: Unsent,
    greeting: Greeting,
}

/// lapin starts to read before it is ready to report a failure, such as a refusal of our
/// certificate. So reading waits until it has written its greeting.
enum Greeting {
    Awaited { reader: Option<Waker> },
    Written,
}

/// What lapin has written and the broker has not been sent.
#[derive(Default)]
struct Unsent {
    /// What is not yet a whole frame.
    partial: Vec<u8>,
    /// Whole frames, of which the first `sent` bytes have gone.
    frames: Vec<u8>,
    sent: usize,
}

impl Unsent {
    fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.partial.extend_from_slice(bytes);
        let mut rest = &self.partial[..];
        if let Some(after) = rest.strip_prefix(PROTOCOL_HEADER) {
            self.frames.extend_from_slice(PROTOCOL_HEADER);
            rest = after;
        }
        while let Some(frame) = next_frame(&mut rest)? {
            mend::copy_outgoing(frame, &mut self.frames);
        }
        let used = self.partial.len() - rest.len();
        self.partial.drain(..used);
        Ok(())
    }

    fn poll_send(
        &mut self,
        stream: &mut Box<dyn Duplex>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.sent < self.frames.len() {
            match ready!(Pin::new(&mut *stream).poll_write(context, &self.frames[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        self.frames.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }
}

impl Socket {
    pub async fn open(
        node: &Node,
        tls: Option<&TlsConnector>,
        state: Arc<SocketState>,
        returned: UnboundedSender<Returned>,
    ) -> io::Result<Socket> {
        let tcp = network::connect(node).await?;
        let _ = state.tcp.set(socket2::SockRef::from(&tcp).try_clone()?);
        Ok(Socket {
            stream: network::secure(tcp, node, tls).await?,
            state,
            returns: ReturnReader::new(returned),
            partial: Vec::new(),
            frames: Vec::new(),
            taken: 0,
            failure: None,
            unsent: Unsent::default(),
            greeting: Greeting::Awaited { reader: None },
        })
    }

    /// Reads once from the broker, and gives the number of bytes. That is 0 at the end of the
    /// stream.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.partial.reserve(READ_BYTES);
        let count = match ready!(pin!(self.stream.read_buf(&mut self.partial)).poll(context)) {
            // This is how TLS tells of a peer that hung up without a goodbye.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => 0,
            other => other?,
        };
        if self.partial != mend::HEARTBEAT {
            self.state.received.fetch_add(count as u64, Relaxed);
        }
        self.pass_on_frames()?;
        Poll::Ready(Ok(count))
    }

    /// Sends what lapin has written. A write fails if the broker has refused our certificate and
    /// hung up, and then the reason is still waiting to be read.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Err(failure) = ready!(self.unsent.poll_send(&mut self.stream, context)) else {
            return Poll::Ready(Ok(()));
        };
        match self.poll_fill(context) {
            Poll::Ready(Err(reason)) if is_tls_refusal(&reason) => Poll::Ready(Err(reason)),
            _ => Poll::Ready(Err(failure)),
        }
    }

    /// Moves the whole frames from `partial` to `frames`.
    fn pass_on_frames(&mut self) -> io::Result<()> {
        let mut rest = &self.partial[..];
        while let Some(frame) = next_frame(&mut rest)? {
            let start = self.frames.len();
            mend::copy_incoming(frame, &mut self.frames);
            let mended = Frame(&self.frames[start..]);
            self.state
                .version
                .get_or_init(|| version_in(mended).unwrap_or_default());
            if self.returns.take(mended)? {
                self.frames.truncate(start);
            }
        }
        let used = self.partial.len() - rest.len();
        self.partial.drain(..used);
        Ok(())
    }
}

/// Takes the first frame off `bytes`, if all of it is there.
fn next_frame<'a>(bytes: &mut &'a [u8]) -> io::Result<Option<Frame<'a>>> {
    let Some(&[kind, _, _, a, b, c, d]) = bytes.first_chunk() else {
        return Ok(None);
    };
    let payload_size = u32::from_be_bytes([a, b, c, d]) as usize;
    let is_frame = matches!(
        kind,
        FRAME_METHOD | FRAME_HEADER | FRAME_BODY | FRAME_HEARTBEAT
    );
    if !is_frame || payload_size > limits::MESSAGE_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, NotAmqp));
    }
    Ok(bytes
        .split_off(..payload_size + mend::FRAME_OVERHEAD)
        .map(Frame))
}

/// The version that the broker states in its first frame.
fn version_in(frame: Frame<'_>) -> Option<[u32; 2]> {
    let (_, method) = parse_class(frame.payload()).ok()?;
    let AMQPClass::Connection(connection::AMQPMethod::Start(start)) = method else {
        return None;
    };
    let AMQPValue::LongString(version) = start.server_properties.inner().get("version")? else {
        return None;
    };
    network::major_and_minor(&version.to_string())
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if let Greeting::Awaited { reader } = &mut self.greeting {
            *reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        while self.taken == self.frames.len() {
            self.frames.clear();
            self.taken = 0;
            if let Some(failure) = self.failure.take() {
                return Poll::Ready(Err(failure));
            }
            match ready!(self.poll_fill(context)) {
                Ok(0) => return Poll::Ready(Ok(0)),
                // lapin measures the broker's silence by what it reads. A return, or part of a
                // frame on a slow link, is not silence, so a heartbeat stands in for it.
                Ok(_) if self.frames.is_empty() && self.state.version.get().is_some() => {
                    self.frames.extend(mend::HEARTBEAT);
                }
                Ok(_) => {}
                // lapin drops what it has read and not parsed when a read fails. This pause lets it
                // parse first.
                Err(failure) => {
                    self.failure = Some(failure);
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
        let count = into.len().min(self.frames.len() - self.taken);
        into[..count].copy_from_slice(&self.frames[self.taken..][..count]);
        self.taken += count;
        Poll::Ready(Ok(count))
    }
}

/// lapin flushes after every write, and again whenever it is woken.
impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Greeting::Awaited {
            reader: Some(reader),
        } = std::mem::replace(&mut self.greeting, Greeting::Written)
        {
            reader.wake();
        }
        ready!(self.poll_send(context))?;
        self.unsent.add(bytes)?;
        // lapin now tells its callers that these frames are sent, so the system gets what it can
        // take at once.
        let _ = self.poll_send(context)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// The network runtime in the form that lapin takes.
pub(super) fn lapin_runtime() -> io::Result<Runtime<RuntimeParts<Tokio, SocketReactor>>> {
    let tokio = Tokio::default().with_handle(runtime::for_sockets()?);
    Ok(Runtime::new(RuntimeParts::new(
        tokio.clone(),
        SocketReactor(tokio),
    )))
}

/// lapin takes the type of its stream from its reactor, so this one names [`Socket`]. It opens none
/// itself.
#[derive(Clone, Debug)]
pub(super) struct SocketReactor(Tokio);

impl Reactor for SocketReactor {
    type TcpStream = Socket;
    type Sleep = tokio::time::Sleep;

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Socket, _>(io::ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}

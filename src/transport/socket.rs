//! A broker's socket, with its buffers and its heartbeats.
//!
//! Its owner reads and writes on its own task, so a message passes through no other thread. A keeper
//! thread looks after the socket while the owner is busy or its runtime is stalled.

use std::io::{self, Read};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Fault, FaultKind};
use crate::config::{Node, is_tls_refusal};
use crate::error::root_cause;
use crate::limits;

const READ_BYTES: usize = 128 * 1024;
/// A buffer that has grown past this is given back once it is nearly empty.
const SPARE_BYTES: usize = 32 * limits::MIB;
/// RabbitMQ hangs up on a client that takes nothing for 30 s, so the keeper takes in up to this much.
const KEPT_BYTES: usize = 64 * limits::MIB;
/// How often the keeper looks. A heartbeat is due twice in its period, so every so many looks as that has seconds.
const LOOK: Duration = Duration::from_millis(500);

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Dropping it hangs up, whatever the peer does.
pub(super) struct Socket {
    pub address: String,
    wire: Arc<Mutex<Wire>>,
    is_established: bool,
}

struct Wire {
    stream: Box<dyn Duplex>,
    /// Whole frames that wait to be written, from `written` on.
    out: Vec<u8>,
    written: usize,
    /// What has been read and not parsed, from `parsed` on.
    unread: Vec<u8>,
    parsed: usize,
    /// The owner's. The keeper polls with it too, as the stream remembers only one.
    waker: Waker,
    /// The keeper's looks since the peer last sent anything.
    silent_looks: u32,
    failure: Option<io::Error>,
}

impl Socket {
    pub async fn open(node: &Node, tls: Option<&TlsConnector>) -> Result<Socket, Fault> {
        let address = node.address();
        let stream = connect(node, tls.filter(|_| node.tls)).await.map_err(|cause| unreachable(&address, &cause))?;
        let (out, unread, waker) = (Vec::new(), Vec::new(), Waker::noop().clone());
        let wire = Wire { stream, out, written: 0, unread, parsed: 0, waker, silent_looks: 0, failure: None };
        Ok(Socket { address, wire: Arc::new(Mutex::new(wire)), is_established: false })
    }

    /// Ends the handshake. From now on `beat` is sent twice in so many seconds, unless that is 0, and
    /// a peer that is silent for twice as long is given up.
    pub fn establish(&mut self, seconds: u16, beat: Vec<u8>) -> Result<(), Fault> {
        let wire = Arc::downgrade(&self.wire);
        let keeper = std::thread::Builder::new().name("avropub-keeper".into());
        keeper.spawn(move || keep(&wire, seconds.into(), &beat)).map_err(|cause| self.fault(&cause))?;
        self.is_established = true;
        Ok(())
    }

    /// Queues the whole frames that `write` adds. They go out with the next poll.
    pub fn queue(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut lock(&self.wire).out)
    }

    /// Ready when the system has all that was queued.
    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        let mut wire = lock(&self.wire);
        wire.waker.clone_from(context.waker());
        let flushed = wire.poll_write();
        wire.failure.as_ref().map_or(flushed.map(Ok), |cause| Poll::Ready(Err(self.fault(cause))))
    }

    /// Writes what it can, and reads until `parse` finds something. What `parse` takes off the front of its slice is gone.
    pub fn poll_parse<T>(
        &mut self,
        context: &mut Context<'_>,
        mut parse: impl FnMut(&mut &[u8]) -> Option<T>,
    ) -> Poll<Result<T, Fault>> {
        let wire = &mut *lock(&self.wire);
        loop {
            let mut rest = &wire.unread[wire.parsed..];
            let found = parse(&mut rest);
            wire.parsed = wire.unread.len() - rest.len();
            if let Some(found) = found {
                return Poll::Ready(Ok(found));
            }
            wire.waker.clone_from(context.waker());
            let _ = wire.poll_write();
            // What came before a failure is read first, as it may say why the peer hung up.
            if !wire.read() {
                return wire.failure.as_ref().map_or(Poll::Pending, |cause| Poll::Ready(Err(self.fault(cause))));
            }
        }
    }

    /// The fault of a peer that said what it should not have.
    pub fn confused(&self, protocol: &str) -> Fault {
        let address = &self.address;
        FaultKind::Unavailable
            .because(format!("the broker at {address} closed the connection, or that is not its port for {protocol}"))
    }

    fn fault(&self, cause: &io::Error) -> Fault {
        if self.is_established { lost(&self.address, &root_cause(cause)) } else { unreachable(&self.address, cause) }
    }
}

impl Wire {
    fn poll_write(&mut self) -> Poll<()> {
        let (mut stream, context) = (Pin::new(&mut self.stream), &mut Context::from_waker(&self.waker));
        let mut write = || {
            while self.written < self.out.len() {
                match ready!(stream.as_mut().poll_write(context, &self.out[self.written..]))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    count => self.written += count,
                }
            }
            stream.as_mut().poll_flush(context)
        };
        let written = write().map(|result| self.failure = self.failure.take().or(result.err()));
        compact(&mut self.out, &mut self.written);
        written
    }

    /// Returns whether more has come.
    fn read(&mut self) -> bool {
        compact(&mut self.unread, &mut self.parsed);
        self.unread.reserve(READ_BYTES);
        match pin!(self.stream.read_buf(&mut self.unread)).poll(&mut Context::from_waker(&self.waker)) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0)) => self.failure = self.failure.take().or(Some(io::Error::other("it hung up"))),
            Poll::Ready(Err(cause)) => {
                self.failure = self.failure.take().filter(|_| !is_tls_refusal(&cause)).or(Some(cause))
            }
            Poll::Ready(Ok(_)) => {
                self.silent_looks = 0;
                return true;
            }
        }
        false
    }
}

/// Drops the `done` bytes at the front, once that moves no more than it frees.
fn compact(buffer: &mut Vec<u8>, done: &mut usize) {
    if *done > 0 && *done * 2 >= buffer.len() {
        buffer.drain(..std::mem::take(done));
        if buffer.capacity() > SPARE_BYTES && buffer.len() < READ_BYTES {
            buffer.shrink_to(READ_BYTES);
        }
    }
}

fn lock(wire: &Mutex<Wire>) -> MutexGuard<'_, Wire> {
    wire.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Silence is counted in looks and not by the clock, so a process that was suspended blames nobody.
fn keep(wire: &Weak<Mutex<Wire>>, seconds: u32, beat: &[u8]) {
    for look in 1_u64.. {
        std::thread::sleep(LOOK);
        let Some(wire) = wire.upgrade() else { return };
        let wire = &mut *lock(&wire);
        if seconds > 0 && look % u64::from(seconds) == 0 && wire.out.is_empty() {
            wire.out.extend(beat);
        }
        let before = (wire.out.len(), wire.unread.len() - wire.parsed);
        let _ = wire.poll_write();
        let has_room = |wire: &Wire| wire.unread.len() - wire.parsed < KEPT_BYTES;
        wire.silent_looks += u32::from(has_room(wire) && seconds > 0);
        while has_room(wire) && wire.read() {}
        if wire.silent_looks > 4 * seconds {
            wire.failure.get_or_insert_with(|| io::Error::other(format!("it has been silent for {} s", 2 * seconds)));
        }
        // The runtime does not see what was done here, and so would not wake the owner for it.
        if before != (wire.out.len(), wire.unread.len() - wire.parsed) || wire.failure.is_some() {
            wire.waker.wake_by_ref();
        }
        if wire.failure.is_some() {
            return;
        }
    }
}

async fn connect(node: &Node, tls: Option<&TlsConnector>) -> io::Result<Box<dyn Duplex>> {
    let tcp = TcpStream::connect((node.host.as_str(), node.port())).await?;
    tcp.set_nodelay(true)?;
    let plain = Eager(tcp);
    Ok(match tls {
        Some(tls) => Box::new(tls.connect(node.host.clone().try_into().map_err(io::Error::other)?, plain).await?),
        None => Box::new(plain),
    })
}

/// A stalled runtime does not learn that a socket is ready, so the keeper, which is outside it, asks the system.
struct Eager(TcpStream);

impl Eager {
    fn or_ask<T>(
        &self,
        polled: Poll<io::Result<T>>,
        ask: impl FnOnce(&socket2::Socket) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        if polled.is_ready() || tokio::runtime::Handle::try_current().is_ok() {
            return polled;
        }
        match ask(&SockRef::from(&self.0)) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            answer => Poll::Ready(answer),
        }
    }
}

impl AsyncRead for Eager {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.0).poll_read(context, into);
        self.or_ask(polled, |mut socket| {
            socket.read(into.initialize_unfilled_to(into.remaining().min(READ_BYTES))).map(|count| into.advance(count))
        })
    }
}

impl AsyncWrite for Eager {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.0).poll_write(context, bytes);
        self.or_ask(polled, |socket| socket.send(bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

/// A node that could not be reached, or whose TLS did not agree with ours.
fn unreachable(address: &str, cause: &io::Error) -> Fault {
    let words = root_cause(cause);
    match is_tls_refusal(cause) {
        true => FaultKind::Denied.because(format!("TLS with the broker at {address} failed: {words}; check ca_certificate, the client's certificate and the port")),
        false => FaultKind::Unavailable.because(format!("cannot connect to the broker at {address}: {words}")),
    }
}

pub(super) fn lost(address: &str, why: &str) -> Fault {
    FaultKind::Unavailable.because(format!("lost the connection to the broker at {address}: {why}"))
}

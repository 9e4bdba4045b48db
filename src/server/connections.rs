//! The standalone server's connections: their number, their timeouts and their graceful end.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};

use crate::config::ServerSettings;
use crate::error::{Result, error};

/// How many connections past the limit are told so at once. Any more wait to be accepted.
const SPARE_CONNECTIONS: usize = 128;
/// The most that a request's line and headers may take.
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// After this much silence, a client that has been answered is taken to have sent everything.
const LINGER_TIMEOUT: Duration = Duration::from_millis(500);
/// With no file descriptor left, accepting again at once would only spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Routers {
    pub usual: Router,
    /// For connections past the limit.
    pub when_full: Router,
}

/// Binds a port, and returns the address that it got. Only loopback may be served with no token.
pub async fn listen(
    address: SocketAddr,
    settings: &ServerSettings,
) -> Result<(TcpListener, SocketAddr)> {
    if settings.tokens.is_empty() && !address.ip().to_canonical().is_loopback() {
        return Err(error!(
            Config,
            "{address} is not a loopback address, so other machines could call it; \
             set server.token, or listen on 127.0.0.1"
        ));
    }
    let cannot_listen = |cause| {
        error!(
            Config,
            "cannot listen on {address}: {cause}; choose another address or port"
        )
        .caused_by(cause)
    };
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let bound = listener.local_addr().map_err(cannot_listen)?;
    Ok((listener, bound))
}

/// Serves connections until `stop` completes. It then closes the port, tells each connection to
/// end after its current request, and returns those that are still open.
pub async fn accept_until(
    listener: TcpListener,
    routers: Routers,
    settings: &ServerSettings,
    stop: impl Future<Output = ()>,
) -> OpenConnections {
    let permits = Arc::new(Semaphore::new(settings.max_connections));
    // Connections learn of the stop when this is dropped.
    let running = watch::Sender::new(());
    let mut tasks = JoinSet::new();
    let mut stop = pin!(stop);
    loop {
        let has_room = tasks.len() < settings.max_connections + SPARE_CONNECTIONS;
        let accepted = tokio::select! {
            biased;
            () = &mut stop => return OpenConnections { tasks },
            Some(_) = tasks.join_next() => continue,
            accepted = listener.accept(), if has_room => accepted,
        };
        match accepted {
            Ok((stream, _peer)) => {
                let permit = Arc::clone(&permits).try_acquire_owned().ok();
                let router = match permit {
                    Some(_) => routers.usual.clone(),
                    None => routers.when_full.clone(),
                };
                let connection = Connection {
                    router,
                    permit,
                    client_timeout: settings.client_timeout,
                    running: running.subscribe(),
                };
                tasks.spawn(connection.serve(stream));
            }
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(cause) => {
                tracing::error!("cannot accept a connection: {cause}");
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// The connections that were open at the stop. Dropping this cuts them off.
pub struct OpenConnections {
    tasks: JoinSet<()>,
}

impl OpenConnections {
    /// Waits up to `limit` for them to end, and returns how much of that time is left.
    pub async fn finish(mut self, limit: Duration) -> Duration {
        let began = Instant::now();
        let all_ended = async { while self.tasks.join_next().await.is_some() {} };
        if timeout(limit, all_ended).await.is_err() {
            let count = self.tasks.len();
            tracing::warn!("gave up on {count} connection(s) that did not finish");
        }
        limit.saturating_sub(began.elapsed())
    }
}

struct Connection {
    router: Router,
    /// `None` for a connection past the limit, which gets one answer and is closed.
    permit: Option<OwnedSemaphorePermit>,
    client_timeout: Duration,
    /// Closes when the service stops.
    running: watch::Receiver<()>,
}

impl Connection {
    async fn serve(self, mut stream: TcpStream) {
        let client_timeout = self.client_timeout;
        let _ = stream.set_nodelay(true);
        if let Err(cause) = self.answer_requests(&mut stream).await {
            tracing::debug!("a connection ended: {cause}");
        }
        let _ = timeout(client_timeout, linger(stream)).await;
    }

    /// Answers requests until the client or the service is done, and then frees the permit.
    async fn answer_requests(mut self, stream: &mut TcpStream) -> hyper::Result<()> {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(self.client_timeout)
            .max_header_size(MAX_HEAD_BYTES)
            .keep_alive(self.permit.is_some())
            // A client that has closed its sending side still gets its answer.
            .half_close(true);
        let io = TokioIo::new(WriteTimeout {
            stream,
            timeout: self.client_timeout,
            deadline: None,
        });
        let mut connection = pin!(http.serve_connection(io, TowerToHyperService::new(self.router)));
        tokio::select! {
            biased;
            ended = connection.as_mut() => ended,
            _ = self.running.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    }
}

/// Reads and discards what the client is still sending.
///
/// Most clients send a whole body before they read. Closing on unread bytes would reset the
/// connection, and they would never see why they were refused.
async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let mut discarded = vec![0; 16 * 1024];
    while let Ok(Ok(1..)) = timeout(LINGER_TIMEOUT, stream.read(&mut discarded)).await {}
}

/// A stream whose writes fail when the client takes too long to read an answer.
struct WriteTimeout<'a> {
    stream: &'a mut TcpStream,
    timeout: Duration,
    /// Runs from the first write that has to wait until the flush that follows a whole answer.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for WriteTimeout<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for WriteTimeout<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        if written.is_ready() {
            return written;
        }
        let limit = self.timeout;
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(sleep(limit)));
        ready!(deadline.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.deadline = None;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

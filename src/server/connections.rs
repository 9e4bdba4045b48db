//! Accepts connections, bounds their number and their clients' slowness, and ends them in good order.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use avropub::config::ServerSettings;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};

use super::routes::Routes;

/// The connections past the limit that are told so at once. Any more wait to be accepted.
const SPARE: usize = 128;
/// A request's line and headers.
const HEAD_BYTES: usize = 32 * 1024;
/// After this much silence, a client that has been answered is taken to have nothing more to send.
const QUIET: Duration = Duration::from_millis(500);

/// Returns after `stop`, when the requests that were under way have been answered.
pub async fn serve(
    listener: TcpListener,
    routes: Routes,
    settings: &ServerSettings,
    stop: impl Future<Output = ()>,
) {
    let (places, patience) = (
        Arc::new(Semaphore::new(settings.max_connections)),
        settings.client_timeout,
    );
    let (mut open, mut stop, ending) = (JoinSet::new(), pin!(stop), watch::Sender::new(()));
    loop {
        let accepted = tokio::select! {
            biased;
            () = &mut stop => break,
            Some(_) = open.join_next() => continue,
            accepted = listener.accept(), if open.len() < settings.max_connections + SPARE => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                let place = Arc::clone(&places).try_acquire_owned().ok();
                let router = if place.is_some() {
                    &routes.usual
                } else {
                    &routes.when_full
                }
                .clone();
                let ending = ending.subscribe();
                open.spawn(async move {
                    let stream = converse(stream, router, place.is_some(), patience, ending).await;
                    drop(place);
                    let _ = timeout(patience, linger(stream)).await;
                });
            }
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
            // With no file descriptor left, trying again at once would only spin.
            Err(cause) => {
                tracing::error!("cannot accept a connection: {cause}");
                sleep(QUIET).await;
            }
        }
    }
    drop((listener, ending));
    tracing::info!("stopping: the calls that are under way are answered first");
    let answered = timeout(patience + settings.hold_after, async {
        while open.join_next().await.is_some() {}
    });
    if answered.await.is_err() {
        tracing::warn!(
            "gave up on {} connection(s) that did not finish",
            open.len()
        );
    }
}

/// Answers requests until the client or the service is done. `ending` closes when the service stops.
async fn converse(
    mut stream: TcpStream,
    router: Router,
    keep_alive: bool,
    patience: Duration,
    mut ending: watch::Receiver<()>,
) -> TcpStream {
    let _ = stream.set_nodelay(true);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_header_size(HEAD_BYTES)
        .keep_alive(keep_alive);
    // A call whose client hangs up is then still carried out whole.
    http.half_close(true);
    let ended = {
        let io = TokioIo::new(Impatient {
            stream: &mut stream,
            patience,
            deadline: None,
        });
        let mut connection = pin!(http.serve_connection(io, TowerToHyperService::new(router)));
        tokio::select! {
            biased;
            ended = connection.as_mut() => ended,
            _ = ending.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    ended.unwrap_or_else(|cause| tracing::debug!("a connection ended: {cause}"));
    stream
}

/// Most clients send a whole body before they read. Closing on unread bytes would reset the
/// connection, and they would never see why they were refused.
async fn linger(mut stream: TcpStream) {
    let _ = tokio::io::AsyncWriteExt::shutdown(&mut stream).await;
    let mut unread = vec![0; 16 * 1024];
    while let Ok(Ok(1..)) = timeout(QUIET, stream.read(&mut unread)).await {}
}

/// A stream whose writes fail when the client takes too long over an answer.
struct Impatient<'a> {
    stream: &'a mut TcpStream,
    patience: Duration,
    /// Runs from the first write that has to wait until the next flush, which follows a whole answer.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Impatient<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Impatient<'_> {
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
        let (written, patience) = (
            Pin::new(&mut self.stream).poll_write_vectored(context, parts),
            self.patience,
        );
        if written.is_ready() {
            return written;
        }
        let deadline = self
            .deadline
            .get_or_insert_with(|| Box::pin(sleep(patience)));
        deadline
            .as_mut()
            .poll(context)
            .map(|()| Err(io::ErrorKind::TimedOut.into()))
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

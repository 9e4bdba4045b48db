//! SIGINT and SIGTERM, which stop a command, and SIGHUP, which reloads one.

use std::io;
use std::time::Duration;

use avropub::Publisher;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::exit::Exit;
use super::logging;

/// `timeout` and some supervisors signal both the process and its group. Signals that come this
/// soon after the first are taken to be the same one.
const SAME_SIGNAL_WITHIN: Duration = Duration::from_millis(500);

/// Completes at the first signal, so that the command can stop gracefully. A second signal ends
/// the process.
pub fn stop() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    let signals = Signals::listen()?;
    let (announce, first_signal) = oneshot::channel();
    // On its own task, the second signal is heard whatever the command is waiting for.
    tokio::spawn(watch(signals, announce));
    Ok(async {
        let _ = first_signal.await;
    })
}

async fn watch(mut signals: Signals, announce: oneshot::Sender<()>) {
    signals.next().await;
    let _ = announce.send(());

    let ignore_repeats = async {
        loop {
            signals.next().await;
        }
    };
    let _ = tokio::time::timeout(SAME_SIGNAL_WITHIN, ignore_repeats).await;

    signals.next().await;
    logging::error("stopped by a second signal; what was in flight may not have been sent");
    std::process::exit(Exit::SecondSignal as i32);
}

/// While this exists, SIGHUP does not end the process, and one that comes is remembered.
pub struct Hangups {
    #[cfg(unix)]
    signal: tokio::signal::unix::Signal,
}

impl Hangups {
    pub fn listen() -> io::Result<Hangups> {
        Ok(Hangups {
            #[cfg(unix)]
            signal: tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?,
        })
    }

    /// Reloads the publisher at each signal. Those that come during a reload cause one more.
    pub fn reload(mut self, publisher: &Publisher) -> JoinHandle<()> {
        let publisher = publisher.clone();
        tokio::spawn(async move {
            while self.next().await.is_some() {
                // The log and the status say what became of it.
                let _ = publisher.reload().await;
            }
        })
    }

    #[cfg(unix)]
    async fn next(&mut self) -> Option<()> {
        self.signal.recv().await
    }

    #[cfg(not(unix))]
    async fn next(&mut self) -> Option<()> {
        None
    }
}

#[cfg(unix)]
struct Signals {
    interrupt: tokio::signal::unix::Signal,
    terminate: tokio::signal::unix::Signal,
}

#[cfg(unix)]
impl Signals {
    fn listen() -> io::Result<Signals> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Signals {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

#[cfg(not(unix))]
struct Signals;

#[cfg(not(unix))]
impl Signals {
    fn listen() -> io::Result<Signals> {
        Ok(Signals)
    }

    async fn next(&mut self) {
        let _ = tokio::signal::ctrl_c().await;
    }
}

//! SIGINT and SIGTERM.

use std::io;

use super::terminal;

/// Completes at the first signal, so that the command can end in good order. A second ends the process.
pub fn stop() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    #[cfg(unix)]
    let mut next = {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        async move || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    };
    #[cfg(not(unix))]
    let next = async || drop(tokio::signal::ctrl_c().await);
    let (tell, told) = tokio::sync::oneshot::channel();
    // A task of its own, so that the second signal is heard whatever the command is waiting for.
    tokio::spawn(async move {
        next().await;
        let _ = tell.send(());
        // `timeout` and some supervisors signal both the process and its group.
        let _ = tokio::time::timeout(std::time::Duration::from_millis(500), async {
            loop {
                next().await
            }
        })
        .await;
        next().await;
        terminal::error("stopped by a second signal; what was in flight may not have been sent");
        std::process::exit(130);
    });
    Ok(async { told.await.unwrap_or_default() })
}

//! The thread that keeps connections alive, whatever the application's own threads do.

use std::io;
use std::sync::{Mutex, PoisonError};

use tokio::runtime::Handle;

/// The runtime that serves the sockets and heartbeats of brokers and of the store's database. It
/// has one thread, and lasts as long as the process.
///
/// On the application's runtime a busy task would hold up heartbeats, and lapin's thread would
/// panic if that runtime ended first.
pub(crate) fn for_sockets() -> io::Result<Handle> {
    static RUNNING: Mutex<Option<Handle>> = Mutex::new(None);
    let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(handle) = &*running {
        return Ok(handle.clone());
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("avropub-network".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    *running = Some(handle.clone());
    Ok(handle)
}

//! A publisher for programs that have no async runtime.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use serde::Serialize;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::{Flushed, Options, Publisher, ReloadStatus, Status, Summary};
use crate::config::Config;
use crate::error::{Result, error};
use crate::input::Input;
use crate::model::outcome::{Outcome, Report};
use crate::model::trace::TraceContext;

/// A [`Publisher`] whose calls block. It has a thread of its own, so the outbox drains between
/// calls.
///
/// Clones share one connection, and calls from several threads are pipelined. Dropping the last
/// clone closes it.
///
/// # Panics
///
/// Its calls panic inside an async task, where blocking would stall the runtime. Use [`Publisher`]
/// there.
#[derive(Clone, Debug)]
pub struct BlockingPublisher {
    publisher: Publisher,
    runtime: Arc<RuntimeThread>,
}

impl BlockingPublisher {
    /// See [`Publisher::open`].
    pub fn open(config: Config) -> Result<BlockingPublisher> {
        let mut runtime = RuntimeThread::start()?;
        let publisher = runtime.handle.block_on(Publisher::open(config))?;
        runtime.close_at_end = Some(publisher.clone());
        Ok(BlockingPublisher {
            publisher,
            runtime: Arc::new(runtime),
        })
    }

    /// See [`Publisher::with_trace`].
    #[must_use]
    pub fn with_trace(&self, trace: impl Into<Option<TraceContext>>) -> BlockingPublisher {
        BlockingPublisher {
            publisher: self.publisher.with_trace(trace),
            runtime: Arc::clone(&self.runtime),
        }
    }

    /// See [`Publisher::publish`].
    pub fn publish<T: Serialize + ?Sized>(&self, key: &str, record: &T) -> Result<Outcome> {
        self.wait(self.publisher.publish(key, record))
    }

    /// See [`Publisher::publish_with`].
    pub fn publish_with<T: Serialize + ?Sized>(
        &self,
        key: &str,
        record: &T,
        options: Options,
    ) -> Result<Outcome> {
        self.wait(self.publisher.publish_with(key, record, options))
    }

    /// See [`Publisher::publish_parts`].
    pub fn publish_parts<T: Serialize + ?Sized>(
        &self,
        key: &str,
        record: &T,
        options: Options,
    ) -> Result<Report> {
        self.wait(self.publisher.publish_parts(key, record, options))
    }

    /// See [`Publisher::publish_all`].
    pub fn publish_all<I: IntoIterator<Item: Serialize>>(
        &self,
        key: &str,
        records: I,
    ) -> Result<Report> {
        self.wait(self.publisher.publish_all(key, records))
    }

    /// Publishes files or pipes to their end. See [`Publisher::run`].
    pub fn run(&self, key: &str, inputs: Vec<Input>) -> Summary {
        self.wait(self.publisher.run(key, inputs).finish())
    }

    /// See [`Publisher::flush`].
    pub fn flush(&self, wait: Duration) -> Result<Flushed> {
        self.wait(self.publisher.flush(wait))
    }

    /// See [`Publisher::reload`].
    pub fn reload(&self) -> Result<ReloadStatus> {
        self.wait(self.publisher.reload())
    }

    /// See [`Publisher::status`].
    pub fn status(&self) -> Status {
        self.publisher.status()
    }

    /// See [`Publisher::close`].
    pub fn close(&self) -> Result<()> {
        self.wait(self.publisher.close())
    }

    fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.handle.block_on(call)
    }
}

/// The thread that runs the publisher's tasks and I/O. Dropping this ends it.
#[derive(Debug)]
struct RuntimeThread {
    handle: Handle,
    /// The thread closes this publisher before it ends.
    close_at_end: Option<Publisher>,
    end: Option<oneshot::Sender<Option<Publisher>>>,
    thread: Option<JoinHandle<()>>,
}

impl RuntimeThread {
    fn start() -> Result<RuntimeThread> {
        let failed =
            |cause| error!(Config, "cannot start the publisher's thread: {cause}").caused_by(cause);
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(failed)?;
        let handle = runtime.handle().clone();
        let (end, ended) = oneshot::channel::<Option<Publisher>>();
        let run = move || {
            runtime.block_on(async {
                if let Ok(Some(publisher)) = ended.await
                    && let Err(cause) = publisher.close().await
                {
                    tracing::warn!("{cause}");
                }
            });
        };
        let thread = std::thread::Builder::new()
            .name("avropub".into())
            .spawn(run)
            .map_err(failed)?;
        Ok(RuntimeThread {
            handle,
            close_at_end: None,
            end: Some(end),
            thread: Some(thread),
        })
    }
}

impl Drop for RuntimeThread {
    fn drop(&mut self) {
        // Either step fails only if the thread has panicked, which it has already reported.
        if let Some(end) = self.end.take() {
            let _ = end.send(self.close_at_end.take());
        }
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

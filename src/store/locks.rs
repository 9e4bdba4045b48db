//! The rights that one holder has at a time, among all the processes that share a store. Each ends
//! with its process.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use super::Store;
use super::backend::Backend;
use super::directory::OUTBOX_LOCK_FILE;
#[cfg(feature = "postgres")]
use super::postgres::{AdvisoryLock, lock_key};
use crate::error::{Result, error};
use crate::support::sqlite::blocking;

const RETRY_LOCK_FILE: &str = "retry.lock";

/// The pauses between attempts at a lock that is taken double from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// A right that lasts until this is dropped, unless it is lost.
pub(crate) struct Lock(Holder);

enum Holder {
    File {
        _file: File,
    },
    #[cfg(feature = "postgres")]
    Session(AdvisoryLock),
}

impl Lock {
    /// Whether another process may have the right by now, because contact with the database was
    /// lost. It does not wait.
    pub fn is_lost(&self) -> bool {
        match &self.0 {
            Holder::File { .. } => false,
            #[cfg(feature = "postgres")]
            Holder::Session(lock) => lock.is_lost(),
        }
    }

    /// Fails if it [is lost](Lock::is_lost).
    pub fn check(&self) -> Result<()> {
        if self.is_lost() {
            return Err(error!(
                Store,
                "state_url: contact with the database was lost, and its locks with it"
            ));
        }
        Ok(())
    }
}

impl Store {
    /// The right to send held messages, which one process has at a time so that they stay in order.
    pub(crate) async fn try_lock_outbox(&self) -> Result<Option<Lock>> {
        self.try_lock(OUTBOX_LOCK_FILE).await
    }

    /// Waits for the right to retry dead letters. Whoever reads a letter with it, and removes the
    /// letter before giving it up, is alone in sending that letter.
    pub(crate) async fn lock_retries(&self) -> Result<Lock> {
        self.wait_for_lock(RETRY_LOCK_FILE).await
    }

    /// Waits for the right to carry out the call whose answer has this name. There is no such lock
    /// in a state directory, which serves one instance of the service.
    #[cfg(feature = "server")]
    pub(crate) async fn lock_answer(&self, name: &str) -> Result<Option<Lock>> {
        if self.0.backend.directory().is_some() {
            return Ok(None);
        }
        let lock = self.wait_for_lock(&format!("answer {name}")).await?;
        Ok(Some(lock))
    }

    pub(super) async fn wait_for_lock(&self, name: &str) -> Result<Lock> {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(lock) = self.try_lock(name).await? {
                return Ok(lock);
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// In a state directory, `name` is the name of a file.
    async fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let holder = match &self.0.backend {
            Backend::Directory(directory) => {
                let directory = Arc::clone(directory);
                let name = name.to_owned();
                let file = blocking(move || directory.try_lock(&name)).await?;
                file.map(|file| Holder::File { _file: file })
            }
            #[cfg(feature = "postgres")]
            Backend::Postgres(postgres) => {
                let lock = postgres.try_lock(lock_key("lock", name)).await?;
                lock.map(Holder::Session)
            }
        };
        Ok(holder.map(Lock))
    }
}

//! Gets messages to the broker, and gives each record exactly one outcome.

mod blocking;
mod calls;
mod context;
mod correct;
pub(crate) mod feed;
mod letter_encoder;
pub(crate) mod load;
pub(crate) mod options;
mod recorder;
mod reload;
mod retry;
mod run;
mod sender;
#[cfg(test)]
mod simulation;
mod status;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

pub use blocking::BlockingPublisher;
pub(crate) use context::Context;
pub use options::Options;
pub(crate) use options::SHORT_STRING;
pub(crate) use recorder::Recorder;
use reload::Live;
pub(crate) use reload::Requirement;
pub use reload::{ReloadFailure, ReloadStatus};
pub use retry::Retried;
pub use run::{Progress, Run, Summary};
pub(crate) use sender::Patience;
use sender::driver::{self, Handle};
use sender::{Command, Settled, Terms, closed};
pub use status::{Flushed, KeyTrouble, Status, TroubleKind};

use crate::config::{Config, is_rate};
use crate::error::{Result, error};
use crate::model::outcome::{Outcome, Skip};
use crate::pipeline::{Encoded, Encoder, Mode, Resolver};
use crate::store::Store;
use crate::transport::{self, Replaceable};

/// Publishes records. Clones share one connection, on which their calls are pipelined.
///
/// A call returns only when its outcome is true and durable. An error means that the record has
/// no outcome and is still the caller's. If a call's future is dropped, its messages may still be
/// sent or held.
#[derive(Clone)]
pub struct Publisher {
    live: Arc<Live>,
    /// `None` when the config is not enabled.
    engine: Option<Engine>,
    context: Option<Arc<Context>>,
}

#[derive(Clone)]
struct Engine {
    sender: Handle,
    store: Store,
    transport: Arc<Replaceable>,
    /// `None` when no history is kept.
    recorder: Option<Recorder>,
}

impl Engine {
    async fn start(config: &Config) -> Result<Engine> {
        let transport = Replaceable::new(transport::open(config)?);
        let store = Store::open(config).await?;
        let recorder = Recorder::start(&store, config);
        let sender =
            driver::spawn(config, store.clone(), transport.clone(), recorder.clone()).await;
        Ok(Engine {
            sender,
            store,
            transport,
            recorder,
        })
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher")
            .field("destination", &self.config().destination(None))
            .field("status", &self.status())
            .finish_non_exhaustive()
    }
}

impl Publisher {
    /// Loads the pipelines and opens the state directory. It works with the broker down, and
    /// starts sending whatever the outbox holds for this config.
    pub async fn open(config: Config) -> Result<Publisher> {
        if config.producer.max_in_flight == 0 || !config.producer.rate.iter().all(is_rate) {
            return Err(error!(
                Config,
                "max_in_flight must be at least 1, and the rate from 0.001 to 1e9 messages a second"
            ));
        }
        let resolver = Resolver::new(config, Mode::Publish)?;
        resolver.config.events.labels.add(resolver.key_names());
        let engine = if resolver.config.enabled {
            Some(Engine::start(&resolver.config).await?)
        } else {
            None
        };
        let live = Arc::new(Live::new(resolver));
        Ok(Publisher {
            live,
            engine,
            context: None,
        })
    }

    /// A publisher for an application's tests. It has the config's templates and schemas, confirms
    /// every valid message, and keeps [history](Publisher::history) in a temporary folder.
    ///
    /// It connects to no broker and no database, whatever the config says, and it works even if the
    /// config is not enabled. It does ask the config's registry for schemas.
    pub async fn sandbox(config: Config) -> Result<Publisher> {
        Publisher::open(config.into_sandbox()?).await
    }

    /// An encoder with the config, templates and schemas that are in force. It keeps those after a
    /// [reload](Publisher::reload).
    pub fn encoder(&self) -> Encoder {
        Encoder(self.resolver())
    }

    /// Connects now, if there is no connection. The error says why there is none.
    pub async fn connect(&self) -> Result<()> {
        match self.ask(|reply| Command::Connect { reply }).await? {
            Some(failure) => Err(failure.error),
            None => Ok(()),
        }
    }

    /// Waits until the outbox has nothing left for this config, or until the broker has been in
    /// trouble for `wait`. The outbox drains without this, too.
    ///
    /// It fails if the database of `state_url` is down, as nobody can then say what is held.
    pub async fn flush(&self, wait: Duration) -> Result<Flushed> {
        if let Some(store) = self.store() {
            store.check_reachable().await?;
        }
        let flushed = self.ask(|reply| Command::Flush { wait, reply }).await?;
        if let Some(store) = self.store() {
            store.forget_held_at_open();
        }
        Ok(flushed)
    }

    /// How the publisher is doing.
    pub fn status(&self) -> Status {
        self.engine
            .as_ref()
            .map(|engine| engine.sender.status.borrow().clone())
            .unwrap_or_default()
    }

    /// Its outbox and dead letters. A publisher that is not enabled has none.
    pub fn store(&self) -> Option<&Store> {
        self.engine.as_ref().map(|engine| &engine.store)
    }

    /// The config that it was opened with. After a [reload](Publisher::reload), the one in force is
    /// that of its [`encoder`](Publisher::encoder).
    pub fn config(&self) -> &Config {
        &self.live.opened_with
    }

    /// Settles or holds what has been accepted, and closes the connection, for all clones. Held
    /// messages stay in the outbox. Later calls fail with
    /// [`ErrorKind::Closed`](crate::ErrorKind::Closed).
    pub async fn close(&self) -> Result<()> {
        // An error here only says that it is closed already.
        self.ask(|reply| Command::Close { reply }).await.or(Ok(()))
    }

    /// The config and templates in force. A call takes them once, so that it never sees a mix.
    pub(crate) fn resolver(&self) -> Arc<Resolver> {
        Arc::clone(&self.live.resolver.borrow())
    }

    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.engine.as_ref()?.recorder.as_ref()
    }

    /// A refused login is found before any record is taken up, so that none is held for it.
    async fn check_login(&self) -> Result<()> {
        match self.ask(|reply| Command::Connect { reply }).await? {
            Some(failure) if failure.needs_fixing => Err(failure.error),
            _ => Ok(()),
        }
    }

    async fn ask<T: Default>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T> {
        let Some(engine) = &self.engine else {
            return Ok(T::default());
        };
        let (reply, answer) = oneshot::channel();
        engine
            .sender
            .commands
            .send(command(reply))
            .map_err(|_| closed())?;
        answer.await.map_err(|_| closed())
    }

    /// Gives the sender a command that has no answer. A sender that has closed no longer needs it.
    fn tell(&self, command: Command) {
        if let Some(engine) = &self.engine {
            let _ = engine.sender.commands.send(command);
        }
    }

    /// Hands records over now. The future only waits for their outcomes.
    fn submit(
        &self,
        mut records: Vec<Encoded>,
        terms: Terms,
    ) -> impl Future<Output = Settled> + Send + use<> {
        if let Some(context) = &self.context {
            context.apply_to(&mut records);
        }
        let count = records.len();
        let is_enabled = self.engine.is_some();
        let (reply, answer) = oneshot::channel();
        self.tell(Command::Publish {
            records,
            terms,
            reply,
        });
        async move {
            if !is_enabled {
                return Settled {
                    outcomes: vec![Some(Outcome::Skipped(Skip::Disabled)); count],
                    stop: None,
                };
            }
            answer
                .await
                .unwrap_or_else(|_| Settled::refused(count, closed()))
        }
    }
}

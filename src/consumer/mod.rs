//! Receives and decodes messages.
//!
//! Start from [`Consumer`]. It makes a [`Subscription`], which gives each message as a
//! [`Delivery`].

// A message passes through these files, from the broker to the application:
//
// - `source` keeps a subscription to the broker through outages, and `position` its place in a
//   stream.
// - `receiver` decodes messages (`decoding`), and acknowledges them or gives them back.
//   Its `ledger` lists those that are not acknowledged, and `spares` has their copies on disk.
// - `driver` is the task that owns a receiver and serves each `request`. A worker has its own loop
//   instead.
// - `subscribe`, `subscription`, `stream` and `delivery` are the public API.

mod deadline;
mod decoding;
mod delivery;
mod driver;
mod fingerprint;
mod in_hand;
mod ledger;
mod position;
mod preview;
mod receiver;
mod request;
mod source;
mod spares;
mod stream;
mod subscribe;
mod subscription;
mod taken;

use std::fmt;
use std::sync::Arc;

use tokio::sync::OnceCell;

pub use crate::decoder::Decoder;
pub use crate::decoder::decoded::Decoded;
pub use crate::transport::Offset;
pub use crate::transport::local::{LocalBus, SubscriptionInfo};
pub(crate) use deadline::{idle_deadline, sleep_until};
pub(crate) use decoding::Undecodable;
pub use delivery::Delivery;
pub(crate) use ledger::Receipt;
pub(crate) use receiver::{End, Reading, Receiver};
pub use subscribe::Subscribe;
pub use subscription::Subscription;
pub(crate) use taken::Taken;

use crate::config::Config;
use crate::error::Result;
use crate::model::dead_letter::DeadLetter;
use crate::store::Store;
use crate::transport::{self, Fault, Feed, Listen, Pace, Transport};

/// Subscribes to the config's broker. Each subscription has a connection of its own.
#[derive(Clone)]
pub struct Consumer {
    pub(crate) config: Arc<Config>,
    transport: Arc<dyn Transport>,
    /// Opened when it is first needed.
    store: Arc<OnceCell<Store>>,
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}

impl Consumer {
    /// It connects to nothing until a subscription starts.
    pub fn open(config: Config) -> Result<Consumer> {
        Ok(Consumer {
            transport: transport::open(&config)?,
            config: Arc::new(config),
            store: Arc::default(),
        })
    }

    /// Declares the exchange and `amqp.queues`, and describes each in a line. What exists already
    /// is left as it is.
    pub async fn set_up(&self) -> Result<Vec<String>> {
        Ok(Arc::clone(&self.transport).set_up().await?)
    }

    async fn store(&self) -> Result<&Store> {
        self.store
            .get_or_try_init(|| Store::open(&self.config))
            .await
    }

    pub(crate) async fn store_dead_letters(&self, letters: Vec<DeadLetter>) -> Result<()> {
        let letters = Arc::new(letters);
        let store = self.store().await?;
        store.settle(Arc::clone(&letters), Vec::new()).await?;
        for letter in letters.iter() {
            self.config.events.dead_lettered(letter);
        }
        Ok(())
    }

    /// Checks that the broker has this queue, and takes no message from it.
    pub(crate) async fn check_queue(&self, name: &str) -> Result<(), Fault> {
        let listen = Listen::new(Feed::Queue(name.to_owned()), Pace::Fetch);
        let inbox = Arc::clone(&self.transport).listen(listen).await?;
        inbox.close().await
    }
}

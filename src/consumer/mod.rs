//! Receives and decodes messages.

mod decoder;
mod decoding;
mod delivery;
mod driver;
mod fingerprint;
mod ledger;
mod position;
mod receiver;
mod source;
mod spares;
mod stream;
mod subscribe;
mod subscription;

use std::sync::Arc;

use tokio::sync::OnceCell;

pub use crate::transport::Offset;
pub use crate::transport::local::{LocalBus, SubscriptionInfo};
pub use decoder::{Decoded, Decoder};
pub(crate) use decoding::Undecodable;
pub use delivery::Delivery;
pub(crate) use ledger::Receipt;
pub(crate) use receiver::{End, Reading, Receiver, idle_deadline, sleep_until};
pub use subscribe::Subscribe;
pub use subscription::Subscription;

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

impl Consumer {
    /// It connects to nothing until a subscription starts.
    pub fn open(config: Config) -> Result<Consumer> {
        Ok(Consumer {
            transport: transport::open(&config)?,
            config: Arc::new(config),
            store: Arc::default(),
        })
    }

    /// Declares the exchange and `amqp.queues`, and says what they are. It can be run twice.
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
        self.store()
            .await?
            .settle(Arc::clone(&letters), Vec::new())
            .await?;
        for letter in letters.iter() {
            self.config.events.dead_lettered(letter);
        }
        Ok(())
    }

    /// Checks that the broker has this queue, and takes no message from it.
    pub(crate) async fn check_queue(&self, name: &str) -> Result<(), Fault> {
        let listen = Listen::new(Feed::Queue(name.to_owned()), Pace::Fetch);
        Arc::clone(&self.transport)
            .listen(listen)
            .await?
            .close()
            .await
    }
}

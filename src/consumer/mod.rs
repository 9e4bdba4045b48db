//! Receives and decodes messages.

mod decoder;
mod delivery;
mod receiver;
mod subscription;

use std::sync::Arc;

use tokio::sync::OnceCell;

pub use decoder::{Decoded, Decoder};
pub use delivery::Delivery;
pub(crate) use delivery::Receipt;
pub(crate) use receiver::{Receiver, Undecodable, patience};
pub use subscription::{Subscribe, Subscription};

use crate::config::Config;
use crate::dead_letter::DeadLetter;
use crate::error::Result;
use crate::store::Store;
use crate::transport::{self, Transport};

/// Subscribes to the config's broker. Each subscription has a connection of its own.
#[derive(Clone)]
pub struct Consumer {
    pub(crate) config: Arc<Config>,
    transport: Arc<dyn Transport>,
    /// Opened for the first dead letter.
    store: Arc<OnceCell<Store>>,
}

impl Consumer {
    /// It connects to nothing until a subscription starts.
    pub fn open(config: Config) -> Result<Consumer> {
        Ok(Consumer { transport: transport::open(&config)?, config: Arc::new(config), store: Arc::default() })
    }

    /// Declares the exchange and `amqp.queues`, and says what they are. It can be run twice.
    pub async fn set_up(&self) -> Result<Vec<String>> {
        Ok(Arc::clone(&self.transport).set_up().await?)
    }

    pub(crate) async fn store_dead_letters(&self, letters: Vec<DeadLetter>) -> Result<()> {
        let (store, letters) = (self.store.get_or_try_init(|| Store::open(&self.config)).await?, Arc::new(letters));
        store.settle(Arc::clone(&letters), Vec::new()).await?;
        letters.iter().for_each(|letter| self.config.events.dead_lettered(letter));
        Ok(())
    }
}

//! All that the service derives from the config and templates in force. A request takes it once.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::guard::Guard;
use super::keys::Keys;
use crate::config::Config;
use crate::decoder::Decoder;
use crate::error::Result;
use crate::pipeline::{Encoded, Encoder, Resolver};

pub struct Loaded {
    pub encoder: Encoder,
    pub guard: Guard,
    pub keys: Keys,
    decoder: OnceCell<Mutex<Decoder>>,
    /// Encodes dry runs when the config is not enabled, because `encoder` then skips every record.
    dry_run_encoder: OnceCell<Encoder>,
}

impl Loaded {
    pub fn new(resolver: Arc<Resolver>) -> Loaded {
        Loaded {
            guard: Guard::new(&resolver),
            keys: Keys::new(Arc::clone(&resolver)),
            decoder: OnceCell::new(),
            dry_run_encoder: OnceCell::new(),
            encoder: Encoder(resolver),
        }
    }

    pub fn resolver(&self) -> &Arc<Resolver> {
        &self.encoder.0
    }

    pub fn config(&self) -> &Config {
        self.encoder.config()
    }

    /// Where a key's messages go.
    pub fn destination(&self, key: &str) -> &str {
        self.keys.destination(key)
    }

    /// Decodes messages as a consumer would.
    pub async fn decoder(&self) -> Result<MutexGuard<'_, Decoder>> {
        let open = async || Decoder::open(self.config()).map(Mutex::new);
        Ok(self.decoder.get_or_try_init(open).await?.lock().await)
    }

    /// The first `most` messages among these records, as a consumer would get them.
    pub async fn previews(&self, records: &[Encoded], most: usize) -> Result<Vec<Box<RawValue>>> {
        let mut decoder = self.decoder().await?;
        let mut previews = Vec::new();
        for record in records {
            if previews.len() == most {
                break;
            }
            if let Encoded::Message(message) = record {
                previews.push(decoder.preview(message).await?);
            }
        }
        Ok(previews)
    }

    pub async fn dry_run_encoder(&self) -> Result<Encoder> {
        if self.config().enabled {
            return Ok(self.encoder.clone());
        }
        let open = async || Encoder::dry_run(self.config().clone());
        self.dry_run_encoder.get_or_try_init(open).await.cloned()
    }
}

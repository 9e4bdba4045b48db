//! What the store says for the status, about the schema keys that a caller may see.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::timeout;

use super::caller::Caller;
use super::service::Service;
use crate::error::Result;
use crate::publisher::{Status, TroubleKind};
use crate::store::{Filter, LaneDepth, Store};

/// How long the status waits for the store. It is needed most when the store is in trouble.
const STORE_TIMEOUT: Duration = Duration::from_millis(1500);

/// Each part is `None` or empty if the store fails or takes too long.
#[derive(Default)]
pub struct Stored {
    pub dead_letters: Option<u64>,
    pub oldest_held: Option<i64>,
    /// The outbox's lanes of the caller's keys. They are read only if it is limited to some.
    own_lanes: Vec<LaneDepth>,
}

impl Stored {
    pub async fn read(service: &Service, caller: &Caller) -> Stored {
        let mut stored = Stored::default();
        let Some(store) = service.publisher.store() else {
            stored.dead_letters = Some(0);
            return stored;
        };
        let count_dead_letters = async {
            stored.dead_letters = count_dead_letters(store, caller).await.ok();
        };
        let look_at_outbox = async {
            service.storing.check(&service.publisher).await;
            let keys = caller.keys().map(<[String]>::to_vec);
            stored.oldest_held = store.oldest_held(keys).await.ok().flatten();
            if caller.keys().is_some() {
                stored.own_lanes = store.depths().await.unwrap_or_default();
                stored.own_lanes.retain(|lane| caller.sees(&lane.key));
            }
        };
        let both = async { tokio::join!(count_dead_letters, look_at_outbox) };
        let _ = timeout(STORE_TIMEOUT, both).await;
        stored
    }

    /// For a caller that is limited to some keys, takes the others out of the sender's status.
    pub fn narrow(&self, sending: &mut Status) {
        // Such trouble is one key's. If that key is the caller's, it shows the trouble itself.
        if let Some(TroubleKind::Destination | TroubleKind::Nack) = sending.trouble_kind {
            sending.trouble_kind = None;
        }
        sending.held = 0;
        let mut elsewhere = BTreeMap::new();
        for lane in &self.own_lanes {
            match &lane.elsewhere {
                Some(destination) => {
                    *elsewhere.entry(destination.clone()).or_default() += lane.depth;
                }
                None => sending.held += lane.depth,
            }
        }
        sending.held_elsewhere = elsewhere.into_iter().collect();
    }
}

/// The store counts one key's letters without reading them, which it cannot do for a list of keys.
async fn count_dead_letters(store: &Store, caller: &Caller) -> Result<u64> {
    let Some(keys) = caller.keys() else {
        return store.count_dead_letters(&Filter::default()).await;
    };
    let mut count = 0;
    for key in keys {
        let of_key = Filter {
            key: Some(key.clone()),
            ..Filter::default()
        };
        count += store.count_dead_letters(&of_key).await?;
    }
    Ok(count)
}

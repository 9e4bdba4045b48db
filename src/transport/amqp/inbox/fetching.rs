//! Fetches messages one by one with `basic.get`, several calls at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, TryStreamExt};

use super::AmqpInbox;
use crate::limits;
use crate::transport::Fault;

/// The fetches that may be under way at once. All their messages are taken in, whatever their size.
const FETCHES: usize = 16;
/// No more messages are fetched once those at hand take this much, or have taken this long.
const FETCH_TIME: Duration = Duration::from_millis(100);
const FETCH_BYTES: usize = 4 * limits::MIB;

impl AmqpInbox {
    /// Fetches up to `most` messages. It stops at a counted message, so that those are taken one at
    /// a time.
    pub(super) async fn fetch(&mut self, most: usize) -> Result<(), Fault> {
        let start = Instant::now();
        loop {
            if self.fetching.is_empty() {
                let is_full = self.arrived.len() >= most || self.arrived_bytes >= FETCH_BYTES;
                let is_slow = !self.arrived.is_empty() && start.elapsed() >= FETCH_TIME;
                if is_full || is_slow || self.last_is_counted() {
                    return Ok(());
                }
                self.start_fetches(self.fetches.min(most - self.arrived.len()));
            }
            let got_message = self.finish_fetch().await?;
            if !got_message && self.fetching.is_empty() {
                return Ok(());
            }
        }
    }

    fn start_fetches(&mut self, count: usize) {
        for _ in 0..count {
            let channel = Arc::clone(&self.session.channel);
            let queue = self.queue.clone();
            let get = async move { channel.basic_get(queue, Default::default()).await };
            self.fetching.push_back(self.session.call(get).boxed());
        }
    }

    /// Waits for the oldest fetch. Returns whether it brought a message.
    pub(super) async fn finish_fetch(&mut self) -> Result<bool, Fault> {
        self.fetches = 1;
        let Some(Some(fetched)) = self.fetching.try_next().await? else {
            return Ok(false);
        };
        let fitting = FETCH_BYTES / (fetched.delivery.data.len() + 1);
        self.accept(fetched.delivery);
        if !self.last_is_counted() {
            self.fetches = (fetched.message_count as usize)
                .min(fitting)
                .clamp(1, FETCHES);
        }
        Ok(true)
    }
}

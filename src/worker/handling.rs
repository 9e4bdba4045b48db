//! The life of one message in a worker: its handler's tries, its outputs and its feedback.

use std::collections::HashMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::Xxh3;

use super::job::{Done, Failure, Job, attempt};
use crate::backoff::backoff;
use crate::consumer::{Consumer, Delivery};
use crate::dead_letter::Stage;
use crate::error::{Result, error};
use crate::input::Layout;
use crate::message::{MessageId, Route};
use crate::names::alike;
use crate::outcome::{Counts, Skip};
use crate::pipeline::{Encoded, Target};
use crate::publisher::{Patience, Publisher};
use crate::value::Moment;

/// All that the tasks of one worker share.
pub(super) struct Handling<H> {
    pub handler: H,
    pub name: String,
    pub queue: String,
    pub keys: Vec<String>,
    pub feedback: Option<String>,
    pub timeout: Option<Duration>,
    pub consumer: Consumer,
    pub publisher: Publisher,
}

/// How a message ended. In each case all that came of it is durable, so it may be acknowledged.
pub(super) enum Ending {
    /// With the outcomes of its outputs.
    Finished(Counts),
    /// It is a dead letter because the handler failed.
    Failed,
    /// It is a dead letter because its value is not of the handler's type.
    Unfit,
}

impl<H> Handling<H> {
    /// An output key that would be skipped is an error, as its inputs could never be acknowledged.
    pub async fn check_key(&self, key: &str) -> Result<()> {
        match self.publisher.resolver().target(key).await? {
            Target::Ready(_) => Ok(()),
            Target::Skip(skip) => Err(unpublishable(key, &skip)),
        }
    }

    /// An error leaves the message in its queue and ends the worker.
    pub async fn handle<T, F>(&self, delivery: Delivery) -> Result<Ending>
    where
        T: DeserializeOwned,
        H: Fn(Job<T>) -> F,
        F: Future<Output = Result<Done, Failure>>,
    {
        self.tell("start", &delivery, None).await?;
        let mut tries = 0;
        let (stage, reason) = loop {
            tries += 1;
            let job = match delivery.value() {
                Ok(value) => Job { value, delivery: delivery.clone(), attempt: tries },
                Err(cause) => break (Stage::Decode, cause.to_string()),
            };
            let outputs = match attempt(|| (self.handler)(job), self.timeout).await {
                Ok(done) => self.encode(&delivery, done).await?,
                Err(reason) => Err(reason),
            };
            match outputs {
                Ok(outputs) => {
                    let report = self.publisher.settle_all(outputs.into_iter(), Patience::Call(None)).await.whole()?;
                    self.tell("complete", &delivery, None).await?;
                    return Ok(Ending::Finished(report.counts()));
                }
                Err(reason) if tries > self.consumer.config.consumer.retries => {
                    break (Stage::Handle, format!("{reason} (tried {tries} time(s))"));
                }
                Err(reason) => tracing::warn!("try {tries} failed for a message of {}: {reason}", self.queue),
            }
            tokio::time::sleep(backoff(tries)).await;
        };
        self.consumer
            .store_dead_letters(vec![delivery.clone().dead_letter(&self.queue, stage, reason.clone())])
            .await?;
        self.tell("error", &delivery, Some(&reason)).await?;
        Ok(if stage == Stage::Handle { Ending::Failed } else { Ending::Unfit })
    }

    /// All are encoded before any is sent, so that a bad one fails the try with nothing published.
    async fn encode(&self, input: &Delivery, done: Done) -> Result<Result<Vec<Encoded>, String>> {
        if let Some((key, _)) = done
            .outputs
            .iter()
            .find(|(key, _)| key.as_ref().map_or(self.keys.is_empty(), |key| !self.keys.contains(key)))
        {
            return Ok(Err(format!(
                "the handler gave an output, but the worker has no output key {}",
                key.as_deref().unwrap_or("at all")
            )));
        }
        let (seed, mut encoded) = (self.seed(input), Vec::new());
        for key in &self.keys {
            let mut encoder = self.publisher.resolver().lone_records(key).await?;
            for (index, (_, json)) in
                done.outputs.iter().enumerate().filter(|(_, (only, _))| only.as_ref().is_none_or(|only| only == key))
            {
                match encoder.encode_text(json, &Layout::Json, seed.nth(encoded.len() as u64)) {
                    Encoded::Invalid(letter) => {
                        return Ok(Err(format!("output {} does not fit {key}: {}", index + 1, letter.error)));
                    }
                    Encoded::Skipped(skip @ (Skip::MissingConfig(_) | Skip::Disabled)) => {
                        return Err(unpublishable(key, &skip));
                    }
                    output => encoded.push(output),
                }
            }
        }
        Ok(Ok(encoded))
    }

    /// A message that is delivered again gives outputs with the same ids, so consumers can tell.
    fn seed(&self, input: &Delivery) -> MessageId {
        let Some(id) = input.message_id() else { return MessageId::random() };
        let mut digest = Xxh3::new();
        [self.queue.as_bytes(), b"\0", id.as_bytes(), b"\0", input.body()].iter().for_each(|part| digest.update(part));
        MessageId(digest.digest128().to_be_bytes())
    }

    async fn tell(&self, event: &str, delivery: &Delivery, error: Option<&str>) -> Result<()> {
        let Some(queue) = &self.feedback else { return Ok(()) };
        let time = Moment::utc(Moment::now_micros(), 1000).to_string();
        let mut body = json!({"event": event, "worker": self.name, "queue": self.queue, "message_id": delivery.message_id(), "time": time});
        let fields: HashMap<String, Box<RawValue>> = delivery.value().unwrap_or_default();
        for name in ["session_id", "job_id", "workflow_id"] {
            let in_value = fields
                .iter()
                .find(|(key, _)| alike(key, name))
                .and_then(|(_, value)| serde_json::from_str::<serde_json::Value>(value.get()).ok())
                .filter(|value| !value.is_null());
            if let Some(value) = in_value
                .or_else(|| delivery.headers().iter().find(|(key, _)| alike(key, name)).map(|(_, value)| json!(value)))
            {
                body[name] = value;
            }
        }
        if let Some(error) = error {
            body["error"] = json!(error);
        }
        let content_type = Some("application/json".into());
        let route =
            Route { key: queue.clone(), routing_key: queue.clone(), direct: true, content_type, ..Route::default() };
        self.publisher.publish_raw(route, body.to_string().into_bytes()).await.map(drop)
    }
}

fn unpublishable(key: &str, skip: &Skip) -> crate::Error {
    error!(MissingConfig, "outputs to {key} would be skipped: {}", skip.reason())
}

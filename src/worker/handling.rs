//! The life of one message in a worker: its handler's tries, its outputs and its feedback.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

use super::Done;
use super::feedback::{self, Feedback};
use super::job::{Failure, Job, Setback, attempt};
use crate::consumer::{Consumer, Delivery};
use crate::error::{Error, Result, error};
use crate::input::Layout;
use crate::limits;
use crate::model::dead_letter::Stage;
use crate::model::outcome::{Counts, Report, Skip};
use crate::model::trace::TraceContext;
use crate::pipeline::{Encoded, Resolver, Sequence};
use crate::publisher::{Context, Patience, Publisher, SHORT_STRING};
use crate::support::backoff::backoff;
use crate::support::message_id::MessageId;
use crate::support::names::excerpt;

/// Outputs are kept in memory as messages, and published, in chunks of at most this many or this
/// size.
const CHUNK_MESSAGES: usize = 5000;
const CHUNK_BYTES: usize = 8 * limits::MIB;
/// The next message need not wait for the confirms of outputs that take no more than this. A whole
/// prefetch of them may then be in memory.
const SMALL_OUTPUTS_BYTES: usize = 16 * 1024;

/// All that the tasks of one worker share.
pub(super) struct Handling<H> {
    pub handler: H,
    pub name: String,
    pub queue: String,
    pub keys: Vec<String>,
    pub feedback_queue: Option<String>,
    pub timeout: Option<Duration>,
    pub consumer: Consumer,
    pub publisher: Publisher,
}

/// The outcomes of outputs that have their places in the order of sending.
pub(super) type Confirms = BoxFuture<'static, Result<Report>>;

pub(super) enum Published {
    Settled(Counts),
    HandedOver(Confirms),
}

/// How the handling of a message ended. In each case but the first, all that came of it is durable,
/// so it may be acknowledged.
pub(super) enum Ending {
    /// The handler succeeded, and the message is finished once its outputs have their outcomes.
    Confirming(Confirms),
    /// The handler succeeded, and its outputs had these outcomes.
    Finished(Counts),
    /// It is a dead letter because the handler failed.
    Failed,
    /// It is a dead letter because its value is not of the handler's type, or cannot be forwarded.
    Unfit,
    /// It is a dead letter because it was acknowledged early, and then the worker could not go on.
    Stopped(Error),
}

/// What one pass over a handler's outputs does with each full chunk.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Check,
    Publish,
}

/// Where a pass over a handler's outputs ended.
#[derive(Default)]
struct Passed {
    /// The messages that followed the last full chunk.
    rest: Vec<Encoded>,
    /// The memory that those take.
    rest_bytes: usize,
    full_chunks: usize,
    /// The outcomes of the full chunks, if they were published.
    counts: Counts,
}

/// How the outputs of one try are encoded and published. A reload does not change it.
pub(super) struct Sending {
    publisher: Publisher,
    pub resolver: Arc<Resolver>,
    pub seed: MessageId,
}

impl Sending {
    async fn take_parts(&self, parts: Vec<Encoded>, pass: Pass, passed: &mut Passed) -> Result<()> {
        for part in parts {
            passed.rest_bytes += part.size();
            passed.rest.push(part);
            if passed.rest.len() == CHUNK_MESSAGES || passed.rest_bytes >= CHUNK_BYTES {
                let chunk = std::mem::take(&mut passed.rest);
                passed.rest_bytes = 0;
                passed.full_chunks += 1;
                match pass {
                    Pass::Check => tokio::task::yield_now().await,
                    Pass::Publish => passed.counts += self.publish(chunk).await?,
                }
            }
        }
        Ok(())
    }

    /// Publishes all the outputs of a message, and does not wait for them if they are small.
    pub async fn publish_whole(&self, outputs: Vec<Encoded>) -> Result<Published> {
        let bytes: usize = outputs.iter().map(Encoded::size).sum();
        if bytes > SMALL_OUTPUTS_BYTES {
            return Ok(Published::Settled(self.publish(outputs).await?));
        }
        let confirms = self.publisher.hand_over(outputs);
        Ok(Published::HandedOver(Box::pin(confirms)))
    }

    async fn publish(&self, outputs: Vec<Encoded>) -> Result<Counts> {
        let report = self
            .publisher
            .settle_all(outputs.into_iter(), Patience::Call(None))
            .await
            .whole()?;
        Ok(report.counts())
    }
}

impl<H> Handling<H> {
    /// An output key that would be skipped is an error, as its inputs could never be acknowledged.
    pub async fn check_key(&self, key: &str) -> Result<()> {
        match self.publisher.resolver().target(key).await?.skip() {
            None => Ok(()),
            Some(skip) => Err(unpublishable(key, skip)),
        }
    }

    /// Takes what came of handling or forwarding a message. An error ends the worker, and the
    /// message is not acknowledged.
    pub async fn conclude(&self, delivery: &Delivery, ending: Result<Ending>) -> Result<Ending> {
        let is_acknowledged = !self.consumer.config.consumer.late_ack;
        match ending {
            // Its queue no longer has it, so it would be lost.
            Err(cause) if is_acknowledged => {
                let reason = format!("the worker stopped before it had finished: {cause}");
                self.store_dead_letter(delivery, Stage::Handle, &reason)
                    .await?;
                Ok(Ending::Stopped(cause))
            }
            ending => ending,
        }
    }

    pub async fn handle<T, F>(&self, delivery: &Delivery) -> Result<Ending>
    where
        T: DeserializeOwned,
        H: Fn(Job<T>) -> F,
        F: Future<Output = Result<Done, Failure>>,
    {
        self.send_feedback(Feedback::Start, delivery).await?;
        let mut tries = 0;
        loop {
            tries += 1;
            let job = match delivery.value() {
                Ok(value) => Job {
                    value,
                    delivery: delivery.clone(),
                    attempt: tries,
                },
                Err(cause) => {
                    self.give_up(delivery, Stage::Decode, &cause.to_string())
                        .await?;
                    return Ok(Ending::Unfit);
                }
            };
            let published = match attempt(|| (self.handler)(job), self.timeout).await {
                Ok(done) => self.publish_outputs(delivery, &done).await,
                Err(setback) => Err(setback),
            };
            match published {
                Ok(published) => return self.complete(delivery, published).await,
                Err(Setback::Stop(cause)) => return Err(cause),
                Err(Setback::Failed(reason)) if tries > self.consumer.config.consumer.retries => {
                    let reason = format!("{reason} (tried {tries} time(s))");
                    self.give_up(delivery, Stage::Handle, &reason).await?;
                    return Ok(Ending::Failed);
                }
                Err(Setback::Failed(reason)) => {
                    let id = excerpt(delivery.message_id().unwrap_or("with no id"));
                    tracing::warn!(
                        key = self.queue,
                        message_id = id,
                        "try {tries} failed for message {id} of {}: {reason}",
                        self.queue
                    );
                    tokio::time::sleep(backoff(tries)).await;
                }
            }
        }
    }

    /// Ends a message whose try has succeeded. It waits for the outputs if something must follow
    /// them: feedback, or the dead letter of a message that was acknowledged early.
    pub async fn complete(&self, delivery: &Delivery, published: Published) -> Result<Ending> {
        let has_more_to_do =
            self.feedback_queue.is_some() || !self.consumer.config.consumer.late_ack;
        let counts = match published {
            Published::Settled(counts) => counts,
            Published::HandedOver(confirms) if has_more_to_do => confirms.await?.counts(),
            Published::HandedOver(confirms) => return Ok(Ending::Confirming(confirms)),
        };
        self.send_feedback(Feedback::Complete, delivery).await?;
        Ok(Ending::Finished(counts))
    }

    pub async fn give_up(&self, delivery: &Delivery, stage: Stage, reason: &str) -> Result<()> {
        self.store_dead_letter(delivery, stage, reason).await?;
        self.send_feedback(Feedback::Error(reason), delivery).await
    }

    async fn store_dead_letter(
        &self,
        delivery: &Delivery,
        stage: Stage,
        reason: &str,
    ) -> Result<()> {
        let taken = delivery.taken.clone();
        let letter = taken.into_dead_letter(&self.queue, stage, reason.to_owned());
        self.consumer.store_dead_letters(vec![letter]).await
    }

    /// All outputs are checked before any is sent, so that a bad one fails the try with nothing
    /// published. If they are more than one chunk, they are encoded a second time instead of being
    /// kept in memory.
    async fn publish_outputs(&self, input: &Delivery, done: &Done) -> Result<Published, Setback> {
        if done.outputs().next().is_none() {
            return Ok(Published::Settled(Counts::default()));
        }
        for output in done.outputs() {
            output.check(&self.keys).map_err(Setback::Failed)?;
        }
        let sending = self.sending(input);
        let mut passed = self.encode_outputs(done, &sending, Pass::Check).await?;
        if passed.full_chunks == 0 {
            return Ok(sending.publish_whole(passed.rest).await?);
        }
        passed = self.encode_outputs(done, &sending, Pass::Publish).await?;
        passed.counts += sending.publish(passed.rest).await?;
        Ok(Published::Settled(passed.counts))
    }

    async fn encode_outputs(
        &self,
        done: &Done,
        sending: &Sending,
        pass: Pass,
    ) -> Result<Passed, Setback> {
        let mut passed = Passed::default();
        let mut position = 0;
        for key in &self.keys {
            let encoder = sending.resolver.record_encoder(key).await?;
            // A group is found to be wrong only at the first output after it.
            let is_grouped = encoder.is_grouped();
            let mut sequence = Sequence::new(encoder, sending.seed);
            let all_unfit = format!("the outputs do not fit {key}");
            for output in done.outputs_to(key) {
                let parts = sequence
                    .add(output.json, &Layout::Json, position)
                    .map_err(|cause| Setback::Failed(format!("{all_unfit}: {cause}")))?;
                position += 1;
                let unfit = || {
                    if is_grouped {
                        all_unfit.clone()
                    } else {
                        format!("output {} does not fit {key}", output.number)
                    }
                };
                check_parts(&parts, key, pass, unfit)?;
                sending.take_parts(parts, pass, &mut passed).await?;
            }
            let last_group = sequence.finish();
            check_parts(&last_group, key, pass, || all_unfit.clone())?;
            sending.take_parts(last_group, pass, &mut passed).await?;
        }
        Ok(passed)
    }

    pub fn sending(&self, input: &Delivery) -> Sending {
        Sending {
            publisher: self.publisher_for(input),
            resolver: self.publisher.resolver(),
            seed: self.seed(input),
        }
    }

    /// Whatever is published because of a message continues its trace and its correlation id.
    fn publisher_for(&self, input: &Delivery) -> Publisher {
        // One that was not UTF-8 has been put into hex, which may be too long to send.
        let correlation_id = input.correlation_id().filter(|id| id.len() <= SHORT_STRING);
        self.publisher.with_context(Context {
            trace: TraceContext::of(input.headers()),
            correlation_id: correlation_id.map(str::to_owned),
            origin: None,
        })
    }

    /// What the outputs' ids are drawn from. A message that is delivered again gives outputs with
    /// the same ids, so that consumers can detect the duplicates.
    fn seed(&self, input: &Delivery) -> MessageId {
        let Some(id) = input.message_id() else {
            return MessageId::random();
        };
        let mut digest = Xxh3::new();
        for part in [
            self.queue.as_bytes(),
            b"\0",
            id.as_bytes(),
            b"\0",
            input.body(),
        ] {
            digest.update(part);
        }
        MessageId(digest.digest128().to_be_bytes())
    }

    pub async fn send_feedback(&self, feedback: Feedback<'_>, delivery: &Delivery) -> Result<()> {
        if let Some(queue) = &self.feedback_queue {
            let body = feedback.body(&self.name, &self.queue, delivery);
            // Feedback that is held or dead is the publisher's to report.
            let _outcome = self
                .publisher_for(delivery)
                .publish_raw(feedback::route(queue), body)
                .await?;
        }
        Ok(())
    }
}

/// `unfit` says which outputs gave these parts, for the reason of a failure.
pub(super) fn check_parts(
    parts: &[Encoded],
    key: &str,
    pass: Pass,
    unfit: impl Fn() -> String,
) -> Result<(), Setback> {
    for part in parts {
        match part {
            Encoded::Invalid(letter) if pass == Pass::Check => {
                return Err(Setback::Failed(format!("{}: {}", unfit(), letter.error)));
            }
            Encoded::Skipped(skip @ (Skip::MissingConfig(_) | Skip::Disabled)) => {
                return Err(unpublishable(key, skip).into());
            }
            _ => {}
        }
    }
    Ok(())
}

fn unpublishable(key: &str, skip: &Skip) -> Error {
    error!(
        MissingConfig,
        "outputs to {key} would be skipped: {}",
        skip.reason()
    )
}

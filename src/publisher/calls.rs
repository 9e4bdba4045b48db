//! The calls that publish records or bytes that the application has at hand.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tracing::field::Empty;
use tracing::{Instrument, Span, info_span, instrument};

use super::Publisher;
use super::load::{BatchSize, Load};
use super::options::{Options, add_call_properties, check_header_value};
use super::sender::{Patience, Settled, closed};
use crate::error::{Result, error};
use crate::limits;
use crate::model::binding::check_topic;
use crate::model::message::{Headers, Message, Priority, Route};
use crate::model::outcome::{Outcome, Report};
use crate::pipeline::Encoded;
use crate::support::message_id::MessageId;
use crate::value::Moment;

/// How many records of one call are encoded before they are handed over.
const CHUNK: usize = 250;

impl Publisher {
    /// Publishes one record under a schema key. Missing config is a skip, not an error.
    pub async fn publish<T: Serialize + ?Sized>(&self, key: &str, record: &T) -> Result<Outcome> {
        self.publish_with(key, record, Options::default()).await
    }

    /// Publishes one record with headers, a message id or a correlation id of this call's own.
    ///
    /// It is an error if the options could never be sent, such as a header named `subject`.
    pub async fn publish_with<T: Serialize + ?Sized>(
        &self,
        key: &str,
        record: &T,
        options: Options,
    ) -> Result<Outcome> {
        options.check()?;
        let span = info_span!("publish", key, message_id = Empty, outcome = Empty);
        let id = options.message_id.unwrap_or_else(MessageId::random);
        let resolver = self.resolver();
        let encoder = resolver.record_encoder(key).instrument(span.clone());
        let mut encoded = encoder.await?.encode(record, id);
        add_call_properties(&mut encoded, &options.properties);
        let outcome = self.publish_one(encoded).instrument(span.clone()).await?;
        record_outcome(&span, &outcome);
        Ok(outcome)
    }

    /// Publishes records in order, pipelined, with an outcome for each.
    ///
    /// If the state directory fails part of the way, the error says how many had an outcome.
    #[instrument(name = "publish_all", skip_all, fields(key = key))]
    pub async fn publish_all<I: IntoIterator<Item: Serialize>>(
        &self,
        key: &str,
        records: I,
    ) -> Result<Report> {
        let mut encoder = self.resolver().record_encoder(key).await?;
        let seed = MessageId::random();
        let encoded = records
            .into_iter()
            .zip(0..)
            .map(move |(record, index)| encoder.encode(&record, seed.nth(index)));
        self.settle_all(encoded, Patience::Call(None)).await.whole()
    }

    /// Publishes what an [`Encoder`](crate::Encoder) gave, in order: messages are sent, and invalid
    /// records are stored as dead letters. With `hold_after`, a message that is not confirmed that
    /// long after the call is held.
    ///
    /// Each record gets its outcome, or the reason why it could be neither sent nor stored.
    #[instrument(name = "publish_encoded", skip_all, fields(records = records.len()))]
    pub async fn publish_encoded(
        &self,
        records: Vec<Encoded>,
        hold_after: Option<Duration>,
    ) -> Result<Vec<Result<Outcome>>> {
        if !self.config().uses_local_bus() && records.iter().any(has_made_up_schema_id) {
            return Err(error!(
                Config,
                "a message names a schema id that no registry gave, so it cannot go to a \
                 real broker"
            ));
        }
        let count = records.len();
        let deadline = hold_after.and_then(|time| Instant::now().checked_add(time));
        let mut settled = self
            .settle_all(records.into_iter(), Patience::Call(deadline))
            .await;
        settled.outcomes.resize(count, None);
        Ok(settled.each().collect())
    }

    /// Publishes a body as it is, to the broker's exchange with `topic` as its routing key.
    /// A stream takes only the body and the headers.
    pub async fn publish_bytes(
        &self,
        topic: &str,
        headers: Headers,
        priority: Option<Priority>,
        body: Vec<u8>,
    ) -> Result<Outcome> {
        check_topic(topic)?;
        if body.len() > limits::MESSAGE_BYTES {
            let most = limits::MESSAGE_BYTES / limits::MIB;
            return Err(error!(Input, "a body may have at most {most} MiB"));
        }
        for (name, value) in &headers {
            check_header_value(name, value)?;
        }
        let route = Route {
            exchange: self.resolver().config.exchange_of("").to_owned(),
            routing_key: topic.to_owned(),
            headers,
            priority,
            ..Route::default()
        };
        let span = info_span!("publish_bytes", topic, message_id = Empty, outcome = Empty);
        let outcome = self
            .publish_raw(route, body)
            .instrument(span.clone())
            .await?;
        record_outcome(&span, &outcome);
        Ok(outcome)
    }

    pub(crate) async fn publish_raw(&self, route: Route, body: Vec<u8>) -> Result<Outcome> {
        let message = Message {
            id: MessageId::random(),
            time: Moment::now_micros(),
            route: Arc::new(route),
            body,
        };
        self.publish_one(Encoded::Message(message)).await
    }

    async fn publish_one(&self, record: Encoded) -> Result<Outcome> {
        self.submit(vec![record], Patience::Call(None).into())
            .await
            .each()
            .next()
            .ok_or_else(closed)?
    }

    /// Keeps the window full, with no more than that in memory. It takes no more records once one
    /// is left with no outcome.
    pub(crate) async fn settle_all(
        &self,
        mut records: impl Iterator<Item = Encoded>,
        patience: Patience,
    ) -> Settled {
        let mut all = Settled::default();
        let mut submitted = VecDeque::new();
        let mut load = Load::new(&self.config().producer);
        let mut has_failed = false;
        loop {
            let mut chunk = Vec::new();
            let mut bytes = 0;
            while chunk.len() < CHUNK && bytes < limits::MIB && !has_failed && load.has_room() {
                let Some(record) = records.next() else { break };
                bytes += record.size();
                chunk.push(record);
            }
            if !chunk.is_empty() {
                let size = BatchSize {
                    records: chunk.len(),
                    bytes,
                };
                load.add(size);
                submitted.push_back((size, self.submit(chunk, patience.into())));
                // The sender may share this thread, and should not wait for the whole window to be
                // encoded.
                tokio::task::yield_now().await;
                continue;
            }
            let Some((size, answer)) = submitted.pop_front() else {
                return all;
            };
            let settled = answer.await;
            load.remove(size);
            has_failed |= settled.lacks_outcomes();
            all.extend(settled);
        }
    }
}

fn has_made_up_schema_id(record: &Encoded) -> bool {
    matches!(record, Encoded::Message(message) if message.route.made_up_id)
}

fn record_outcome(span: &Span, outcome: &Outcome) {
    if let Some(id) = outcome.message_id() {
        span.record("message_id", tracing::field::display(id));
    }
    span.record("outcome", outcome.name());
}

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
use crate::pipeline::{Encoded, Sequence};
use crate::support::message_id::MessageId;
use crate::value::Moment;

/// How many records of one call are encoded before they are handed over.
const CHUNK: usize = 250;

impl Publisher {
    /// Publishes one record under a schema key. Missing config is a skip, not an error.
    ///
    /// If `each` or `route` gives it several parts, this waits for them all and returns the outcome
    /// that most needs attention: the first that is dead, else held, else confirmed.
    /// [`publish_parts`](Publisher::publish_parts) returns every one. Under `group_by`, the record
    /// is the list of one group's rows.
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
        let report = self.publish_parts(key, record, options).await?;
        report.worst().cloned().ok_or_else(closed)
    }

    /// Publishes one record, with an outcome for each item of its `each` and each key of its
    /// `route`. Every part gets the options, and its id is drawn from theirs.
    ///
    /// After an error some parts may have been sent. Repeating the call with the same message id
    /// gives each part the id that it had.
    pub async fn publish_parts<T: Serialize + ?Sized>(
        &self,
        key: &str,
        record: &T,
        options: Options,
    ) -> Result<Report> {
        options.check()?;
        let span = info_span!("publish", key, message_id = Empty, outcome = Empty);
        let id = options.message_id.unwrap_or_else(MessageId::random);
        let resolver = self.resolver();
        let encoder = resolver.record_encoder(key).instrument(span.clone());
        let mut encoder = encoder.await?;
        encoder.set_id_chosen(options.message_id.is_some());
        let mut parts = encoder.encode(record, id);
        for part in &mut parts {
            add_call_properties(part, &options.properties);
        }
        let settled = self.submit(parts, Patience::Call(None).into());
        let report = settled.instrument(span.clone()).await.whole()?;
        if let Some(outcome) = report.worst() {
            record_outcome(&span, outcome);
        }
        Ok(report)
    }

    /// Publishes records in order, pipelined, with an outcome for each.
    ///
    /// If the state directory fails part of the way, the error says how many had an outcome.
    ///
    /// Under `group_by` the records are rows, and the call must have all the rows of its groups. If
    /// a group's value comes back, that is an error and nothing is sent.
    #[instrument(name = "publish_all", skip_all, fields(key = key))]
    pub async fn publish_all<I: IntoIterator<Item: Serialize>>(
        &self,
        key: &str,
        records: I,
    ) -> Result<Report> {
        let mut encoder = self.resolver().record_encoder(key).await?;
        let seed = MessageId::random();
        let records = records.into_iter().zip(0..);
        if encoder.is_grouped() {
            let groups = Sequence::new(encoder, seed).encode_all(records)?;
            let settled = self.settle_all(groups.into_iter(), Patience::Call(None));
            return settled.await.whole();
        }
        let parts =
            records.flat_map(move |(record, index)| encoder.encode(&record, seed.nth(index)));
        self.settle_all(parts, Patience::Call(None)).await.whole()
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

    /// Gives records their places in the order of sending now. The future only waits for their
    /// outcomes. It is for a few records, as nothing here bounds the memory that they take.
    pub(crate) fn hand_over(
        &self,
        records: Vec<Encoded>,
    ) -> impl Future<Output = Result<Report>> + Send + use<> {
        let settled = self.submit(records, Patience::Call(None).into());
        async { settled.await.whole() }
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

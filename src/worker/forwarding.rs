//! A worker with no handler, which passes each message's value through its keys' templates.

use std::sync::Arc;

use super::feedback::Feedback;
use super::handling::{Ending, Handling, Pass, Published, check_parts};
use super::job::Setback;
use crate::consumer::Delivery;
use crate::error::Result;
use crate::input::Layout;
use crate::input::typed::Typed;
use crate::model::dead_letter::Stage;
use crate::model::message::Header;
use crate::pipeline::Encoded;
use crate::publisher::SHORT_STRING;

/// Lists the queues from which a value has been forwarded, so that it cannot go round for ever.
const VIA_HEADER: &str = "x-avropub-via";
const VIA_SEPARATOR: &str = ", ";
/// Only the latest queues are listed, as a message's headers must fit in one frame.
const VIA_QUEUES: usize = 16;

impl Handling<()> {
    /// A value that does not fit never will, so it is not tried again and leaves the circuit alone.
    pub async fn forward(&self, delivery: &Delivery) -> Result<Ending> {
        self.send_feedback(Feedback::Start, delivery).await?;
        match self.publish_value(delivery).await {
            Ok(published) => self.complete(delivery, published).await,
            Err(Setback::Failed(reason)) => {
                self.give_up(delivery, Stage::Handle, &reason).await?;
                Ok(Ending::Unfit)
            }
            Err(Setback::Stop(cause)) => Err(cause),
        }
    }

    /// Nothing is published unless the value fits every key.
    async fn publish_value(&self, delivery: &Delivery) -> Result<Published, Setback> {
        let via = via_header(delivery, &self.queue)?;
        let decoded = delivery.decoded();
        let decoded = decoded.map_err(|reason| Setback::Failed(reason.to_owned()))?;
        let (text, layout) = match &decoded.typed {
            Some(typed) => (typed.as_slice(), Layout::Typed(Typed::default())),
            None => (decoded.json.as_bytes(), Layout::Json),
        };
        let sending = self.sending(delivery);
        let mut outputs = Vec::new();
        for key in &self.keys {
            let mut encoder = sending.resolver.record_encoder(key).await?;
            let parts = encoder.encode_text(text, &layout, sending.seed.for_key(key));
            check_parts(&parts, key, Pass::Check, || {
                format!("its value does not fit {key}")
            })?;
            outputs.extend(parts);
        }
        for output in &mut outputs {
            if let Encoded::Message(message) = output {
                let headers = &mut Arc::make_mut(&mut message.route).headers;
                headers.insert(VIA_HEADER.into(), via.clone());
            }
        }
        Ok(sending.publish_whole(outputs).await?)
    }
}

/// The header for the outputs of a message from `queue`. It fails if the message has been there.
fn via_header(delivery: &Delivery, queue: &str) -> Result<Header, Setback> {
    let earlier = delivery.headers().get(VIA_HEADER).and_then(Header::as_str);
    let earlier = earlier.unwrap_or_default().split_terminator(VIA_SEPARATOR);
    let mut queues: Vec<&str> = earlier.filter(|name| name.len() <= SHORT_STRING).collect();
    let own_name = queue.replace(VIA_SEPARATOR, ",");
    if queues.contains(&own_name.as_str()) {
        return Err(Setback::Failed(format!(
            "it was forwarded from {queue} and has come back, so it would go round for ever; \
             bind the queue so that it does not take the worker's outputs"
        )));
    }
    queues.push(&own_name);
    let latest = &queues[queues.len().saturating_sub(VIA_QUEUES)..];
    Ok(Header::Text(latest.join(VIA_SEPARATOR)))
}

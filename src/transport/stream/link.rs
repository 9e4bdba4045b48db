//! Publishes to a stream in sub-entry batches. One confirm covers a whole batch.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rabbitmq_stream_protocol::commands::close::CloseRequest;
use rabbitmq_stream_protocol::{ResponseCode, ResponseKind};

use super::connection::Connection;
use super::wire::{self, FRAME_START, Shared};
use crate::message::{Message, PerRoute};
use crate::transport::{Fault, FaultKind, Link, LinkState, Verdict};

/// A consumer that starts inside a batch is sent all of it, so batches stay modest.
const BATCH_MESSAGES: u16 = 500;
const BATCH_BYTES: usize = 256 * 1024;
/// AMQP consumers get a message's headers in one frame, of 128 KiB by default. Larger ones would stop them there for good.
const HEADER_BYTES: usize = 120 * 1024;

pub(super) struct StreamLink {
    connection: Connection,
    shared: PerRoute<Shared>,
    /// The count and, once it is known, the verdict of each batch. A refused message is a batch of its own.
    batches: VecDeque<(u16, Option<Verdict>)>,
    /// The publishing id of the first of them.
    first_id: u64,
    is_closed: bool,
}

impl StreamLink {
    pub fn new(connection: Connection) -> StreamLink {
        StreamLink { connection, shared: PerRoute::default(), batches: VecDeque::new(), first_id: 0, is_closed: false }
    }

    /// Takes in replies until there are no more, or one is a fault.
    fn read(&mut self, context: &mut Context<'_>) -> Result<(), Fault> {
        while let Poll::Ready(reply) = self.connection.poll_reply(context) {
            let ResponseKind::PublishConfirm(confirm) = reply? else {
                // An error or a change of leader. Connecting again finds out whether it will pass.
                return Err(FaultKind::Unavailable
                    .because(format!("the stream is no longer available at {}", self.connection.socket.address)));
            };
            for id in confirm.publishing_ids {
                let position = id.checked_sub(self.first_id).and_then(|position| usize::try_from(position).ok());
                if let Some((_, verdict @ None)) = position.and_then(|position| self.batches.get_mut(position)) {
                    *verdict = Some(Verdict::Confirmed(None));
                }
            }
        }
        Ok(())
    }
}

fn refusal(message: &Message, shared: &Shared, frame_max: usize) -> Option<String> {
    let size = FRAME_START + shared.size(message);
    if message.route.direct {
        Some(format!(
            "a stream's connection cannot send to the queue {:?}; use an amqp:// config",
            message.route.routing_key
        ))
    } else if size > frame_max {
        Some(format!("too large: it takes {size} bytes, and the broker's stream frames hold {frame_max}"))
    } else {
        (shared.headers_size() > HEADER_BYTES).then(|| {
            format!("too large: its headers take {} bytes, and may take {HEADER_BYTES}", shared.headers_size())
        })
    }
}

impl Link for StreamLink {
    fn send(&mut self, messages: &mut dyn Iterator<Item = &Message>) {
        let (frame_max, batches) = (self.connection.frame_max, &mut self.batches);
        // Where the frame that is being filled starts, and how many messages it has.
        let mut open: Option<(usize, u16)> = None;
        let end = |open: Option<(usize, u16)>, out: &mut Vec<u8>, batches: &mut VecDeque<_>| {
            if let Some((start, count)) = open {
                wire::end_frame(&mut out[start..], count);
                batches.push_back((count, None));
            }
        };
        self.connection.socket.queue(|out| {
            for message in messages {
                let shared = self.shared.get(&message.route, Shared::of);
                let refusal = refusal(message, shared, frame_max);
                let is_full = |(start, count): &mut (usize, u16)| {
                    *count == BATCH_MESSAGES || out.len() - *start + shared.size(message) > frame_max.min(BATCH_BYTES)
                };
                end(open.take_if(|open| refusal.is_some() || is_full(open)), out, batches);
                if let Some(reason) = refusal {
                    batches.push_back((1, Some(Verdict::Refused(reason))));
                    continue;
                }
                let (start, count) = open.unwrap_or((out.len(), 0));
                if count == 0 {
                    wire::start_frame(out, self.first_id + batches.len() as u64);
                }
                shared.write(message, out);
                open = Some((start, count + 1));
            }
            end(open, out, batches);
        });
    }

    fn poll_verdicts(&mut self, context: &mut Context<'_>, verdicts: &mut Vec<Verdict>) -> Poll<Result<(), Fault>> {
        if let Err(fault) = if self.is_closed { Ok(()) } else { self.read(context) } {
            self.is_closed = true;
            return Poll::Ready(if self.batches.is_empty() { Ok(()) } else { Err(fault) });
        }
        let before = verdicts.len();
        while let Some((count, Some(verdict))) = self.batches.front().cloned() {
            verdicts.extend(repeat_n(verdict, count.into()));
            self.batches.pop_front();
            self.first_id += 1;
        }
        if verdicts.len() > before { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn abort(self: Box<Self>) -> Vec<Verdict> {
        self.batches
            .into_iter()
            .flat_map(|(count, verdict)| repeat_n(verdict.unwrap_or(Verdict::Unknown), count.into()))
            .collect()
    }

    fn state(&self) -> LinkState {
        if self.is_closed { LinkState::Closed } else { LinkState::Ready }
    }

    fn close(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let goodbye = self.connection.call(CloseRequest::new(0, ResponseCode::Ok, "done".into()));
            drop(tokio::time::timeout(Duration::from_secs(1), goodbye).await);
        })
    }
}

//! Publishes to a stream in sub-entry batches. One confirm covers a whole batch.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rabbitmq_stream_protocol::commands::close::CloseRequest;
use rabbitmq_stream_protocol::{ResponseCode, ResponseKind};

use super::connection::Connection;
use super::sections::RouteSections;
use super::wire::{self, FRAME_START};
use crate::model::message::{Message, PerRoute};
use crate::transport::{Fault, FaultKind, Link, LinkState, Verdict};

/// A consumer that starts inside a batch is sent all of it, so batches are kept small.
const BATCH_MESSAGES: u16 = 500;
/// A batch is confirmed only when all of it has arrived, so this also bounds the wait for a confirm
/// on a slow link.
const BATCH_BYTES: usize = 128 * 1024;
/// AMQP consumers get a message's headers in one frame, of 128 KiB by default. Larger headers would
/// stop them at that message for good.
const HEADER_BYTES: usize = 120 * 1024;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct StreamLink {
    connection: Connection,
    sections: PerRoute<RouteSections>,
    batches: Batches,
    /// Why the connection has ended, if it has.
    fault: Option<Fault>,
}

/// The batches whose verdicts have not been given out, oldest first.
#[derive(Default)]
struct Batches {
    sent: VecDeque<Batch>,
    /// The publishing id of the first that was sent.
    first_id: u64,
    /// The frame that is being filled, and the number of messages in it.
    frame: Vec<u8>,
    in_frame: u16,
}

/// The messages of one publish frame. A message that is refused without being sent is a batch too,
/// so that its verdict comes in order.
struct Batch {
    messages: u16,
    verdict: Option<Verdict>,
}

impl Batches {
    fn has_room(&self, size: usize, frame_max: usize) -> bool {
        self.in_frame < BATCH_MESSAGES && self.frame.len() + size <= frame_max.min(BATCH_BYTES)
    }

    fn add(&mut self, message: &Message, sections: &RouteSections) {
        if self.in_frame == 0 {
            wire::start_frame(&mut self.frame, self.first_id + self.sent.len() as u64);
        }
        sections.write(message, &mut self.frame);
        self.in_frame += 1;
    }

    /// Sends the frame that is being filled, if there is one.
    fn flush(&mut self, connection: &Connection) {
        if self.in_frame == 0 {
            return;
        }
        wire::end_frame(&mut self.frame, self.in_frame);
        self.sent.push_back(Batch {
            messages: self.in_frame,
            verdict: None,
        });
        // The next frame is likely to be of the same size.
        let next = Vec::with_capacity(self.frame.len().min(BATCH_BYTES));
        connection
            .socket
            .send(std::mem::replace(&mut self.frame, next));
        self.in_frame = 0;
    }

    fn confirm(&mut self, publishing_id: u64) {
        if let Some(position) = publishing_id.checked_sub(self.first_id)
            && let Ok(position) = usize::try_from(position)
            && let Some(batch) = self.sent.get_mut(position)
        {
            batch.verdict.get_or_insert(Verdict::Confirmed(None));
        }
    }

    /// Gives out the verdicts of the oldest batches, up to the first that has none.
    fn take_verdicts(&mut self, verdicts: &mut Vec<Verdict>) {
        while let Some(batch) = self.sent.front()
            && let Some(verdict) = &batch.verdict
        {
            verdicts.extend(repeat_n(verdict.clone(), batch.messages.into()));
            self.sent.pop_front();
            self.first_id += 1;
        }
    }
}

impl StreamLink {
    pub fn new(connection: Connection) -> StreamLink {
        StreamLink {
            connection,
            sections: PerRoute::default(),
            batches: Batches::default(),
            fault: None,
        }
    }

    /// Takes in replies until there are no more, or one is a fault.
    fn read(&mut self, context: &mut Context<'_>) -> Result<(), Fault> {
        while let Poll::Ready(reply) = self.connection.poll_reply(context) {
            let ResponseKind::PublishConfirm(confirm) = reply? else {
                // This is an error or a change of leader. Connecting again finds out whether it
                // will pass.
                let address = &self.connection.socket.address;
                return Err(FaultKind::Unavailable
                    .because(format!("the stream is no longer available at {address}")));
            };
            for id in confirm.publishing_ids {
                self.batches.confirm(id);
            }
        }
        Ok(())
    }
}

/// Why a message cannot go to a stream, if it cannot.
fn refusal(message: &Message, sections: &RouteSections, frame_max: usize) -> Option<String> {
    let size = FRAME_START + sections.size(message);
    if message.route.direct {
        let queue = &message.route.routing_key;
        Some(format!(
            "a stream's connection cannot send to the queue {queue:?}; use an amqp:// config"
        ))
    } else if size > frame_max {
        Some(format!(
            "too large: it takes {size} bytes, and the broker's stream frames hold {frame_max}"
        ))
    } else if sections.headers_size() > HEADER_BYTES {
        Some(format!(
            "too large: its headers take {} bytes, and may take {HEADER_BYTES}",
            sections.headers_size()
        ))
    } else {
        None
    }
}

impl Link for StreamLink {
    fn send(&mut self, messages: &mut dyn Iterator<Item = &Message>) {
        let frame_max = self.connection.frame_max;
        let version = self.connection.version;
        for message in messages {
            let encode = |route: &_| RouteSections::of(route, version);
            let sections = self.sections.get(&message.route, encode);
            if let Some(reason) = refusal(message, sections, frame_max) {
                self.batches.flush(&self.connection);
                self.batches.sent.push_back(Batch {
                    messages: 1,
                    verdict: Some(Verdict::Refused(reason)),
                });
                continue;
            }
            if !self.batches.has_room(sections.size(message), frame_max) {
                self.batches.flush(&self.connection);
            }
            self.batches.add(message, sections);
        }
        self.batches.flush(&self.connection);
    }

    fn poll_verdicts(
        &mut self,
        context: &mut Context<'_>,
        verdicts: &mut Vec<Verdict>,
    ) -> Poll<Result<(), Fault>> {
        let state_before = self.state();
        if self.fault.is_none() {
            self.fault = self.read(context).err();
        }
        // A link that closes while it is idle has failed no message, so that is only a change of
        // state.
        if let Some(fault) = &self.fault
            && !self.batches.sent.is_empty()
        {
            return Poll::Ready(Err(fault.clone()));
        }
        let count_before = verdicts.len();
        self.batches.take_verdicts(verdicts);
        if verdicts.len() > count_before || self.state() != state_before {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    fn abort(self: Box<Self>) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for batch in self.batches.sent {
            let verdict = batch.verdict.unwrap_or(Verdict::Unknown);
            verdicts.extend(repeat_n(verdict, batch.messages.into()));
        }
        verdicts
    }

    fn state(&self) -> LinkState {
        if self.fault.is_some() {
            LinkState::Closed
        } else {
            LinkState::Ready
        }
    }

    fn close(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let request = CloseRequest::new(0, ResponseCode::Ok, "done".into());
            // Every message has its verdict, so a failure here loses nothing.
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.connection.call(request)).await;
        })
    }
}

//! Publishes with pipelined confirms, and matches each `basic.return` to its own message.
//!
//! A return has no delivery tag, but it comes before its message's confirm. So it belongs to a
//! message that has no verdict yet, and it is known by its id, its routing key and its body.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use amq_protocol::protocol::{AMQPClass, basic, confirm};
use futures_util::future::BoxFuture;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::connection::Connection;
use super::reading::Arrival;
use super::writing::Publish;
use crate::message::{Message, PerRoute, Route};
use crate::transport::{Fault, FaultKind, Incoming, Link, LinkState, Verdict};

pub(super) struct AmqpLink {
    connection: Connection,
    publish: PerRoute<Result<Publish, String>>,
    sent: VecDeque<Sent>,
    /// The delivery tag of the last message that was written.
    last_tag: u64,
    is_closed: bool,
}

struct Sent {
    /// One that was refused here has the tag of the one before it.
    tag: u64,
    mark: u64,
    route: Arc<Route>,
    verdict: Option<Verdict>,
}

/// An id alone would not do, as another producer's may be in use twice.
fn mark(id: &str, message: &Message) -> u64 {
    let parts = [id.as_bytes(), message.route.routing_key.as_bytes(), &message.body];
    parts.iter().fold(0, |seed, part| xxh3_64_with_seed(part, seed))
}

impl AmqpLink {
    pub async fn open(mut connection: Connection) -> Result<AmqpLink, Fault> {
        connection.call(AMQPClass::Confirm(confirm::AMQPMethod::Select(Default::default()))).await?;
        Ok(AmqpLink { connection, publish: PerRoute::default(), sent: VecDeque::new(), last_tag: 0, is_closed: false })
    }

    /// Takes in replies until there are no more, or one is a fault. Returns whether an alarm began or ended.
    fn read(&mut self, context: &mut Context<'_>) -> Result<bool, Fault> {
        let was_blocked = self.connection.is_blocked;
        while let Poll::Ready(arrival) = self.connection.poll_next(context) {
            match arrival? {
                Arrival::Method(AMQPClass::Basic(basic::AMQPMethod::Ack(ack))) => {
                    self.settle(ack.delivery_tag, ack.multiple, &Verdict::Confirmed(None))
                }
                Arrival::Method(AMQPClass::Basic(basic::AMQPMethod::Nack(nack))) => {
                    self.settle(nack.delivery_tag, nack.multiple, &Verdict::Nacked)
                }
                Arrival::Content(_, returned) => self.take_back(&returned)?,
                _ => {}
            }
        }
        Ok(was_blocked != self.connection.is_blocked)
    }

    fn settle(&mut self, tag: u64, with_older: bool, verdict: &Verdict) {
        let first = if with_older { 0 } else { self.sent.partition_point(|sent| sent.tag < tag) };
        for sent in self.sent.range_mut(first..).take_while(|sent| sent.tag <= tag) {
            sent.verdict.get_or_insert_with(|| verdict.clone());
        }
    }

    /// A return that fits no message is a fault, as the next confirm could be that message's.
    fn take_back(&mut self, returned: &Incoming) -> Result<(), Fault> {
        let mark = mark(returned.id.as_deref().unwrap_or_default(), &returned.message);
        let sent = self.sent.iter_mut().find(|sent| sent.mark == mark && sent.verdict.is_none());
        let sent =
            sent.ok_or_else(|| FaultKind::Unavailable.because("the broker returned a message that was not sent"))?;
        sent.verdict = Some(Verdict::unroutable(&sent.route));
        Ok(())
    }
}

impl Link for AmqpLink {
    fn send(&mut self, messages: &mut dyn Iterator<Item = &Message>) {
        let (frame_max, mut id_text) = (self.connection.frame_max, [0; 36]);
        self.connection.socket.queue(|out| {
            for message in messages {
                let (route, id) = (Arc::clone(&message.route), message.route.wire_id(message.id, &mut id_text));
                let publish = self.publish.get(&route, |route| Publish::new(route, frame_max)).as_ref();
                let refusal = publish.map(|publish| publish.write(message, id, out)).err();
                self.last_tag += u64::from(refusal.is_none());
                let verdict = refusal.cloned().map(Verdict::Refused);
                self.sent.push_back(Sent { tag: self.last_tag, mark: mark(id, message), route, verdict });
            }
        });
    }

    fn poll_verdicts(&mut self, context: &mut Context<'_>, verdicts: &mut Vec<Verdict>) -> Poll<Result<(), Fault>> {
        let has_news = match if self.is_closed { Ok(false) } else { self.read(context) } {
            Ok(has_news) => has_news,
            Err(fault) => {
                self.is_closed = true;
                return Poll::Ready(if self.sent.is_empty() { Ok(()) } else { Err(fault) });
            }
        };
        let settled = self.sent.iter().take_while(|sent| sent.verdict.is_some()).count();
        verdicts.extend(self.sent.drain(..settled).filter_map(|sent| sent.verdict));
        if has_news || settled > 0 { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn abort(self: Box<Self>) -> Vec<Verdict> {
        self.sent.into_iter().map(|sent| sent.verdict.unwrap_or(Verdict::Unknown)).collect()
    }

    fn state(&self) -> LinkState {
        match (self.is_closed, self.connection.is_blocked) {
            (true, _) => LinkState::Closed,
            (_, true) => LinkState::Blocked,
            _ => LinkState::Ready,
        }
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async { drop(self.connection.close().await) })
    }
}

//! Publishes with pipelined confirms, and matches each `basic.return` to its own message.
//!
//! lapin hands the oldest return to whichever confirm settles next, so a return is identified by
//! its `message_id`, and a message is confirmed only when no return can still name it:
//!
//! - A confirm with no return shows that lapin held none when it settled. The message's own return,
//!   if it has one, is then on a confirm that settled earlier, so all of those are read first.
//! - A confirm with another's return shows nothing. It waits until every confirm has settled.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use lapin::Confirmation;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};

use super::connection::{Session, fault};
use super::wire::{self, Outgoing};
use crate::message::{Message, MessageId, PerRoute, Route};
use crate::transport::{Fault, Link, LinkState, Verdict, unroutable};

/// Confirms are looked at a burst at a time. Waking for each would double the cost of a message.
const BURST_MESSAGES: usize = 250;
const BURST_BYTES: usize = 256 * 1024;

pub(super) struct AmqpLink {
    session: Session,
    outgoing: PerRoute<Result<Outgoing, String>>,
    sent: VecDeque<Sent>,
    /// The ids of the returns that have been read.
    returned: HashSet<String>,
    /// A confirm carried another's return, so everything must settle before anything more is sent.
    draining: bool,
    fault: Option<Fault>,
}

struct Sent {
    id: MessageId,
    route: Arc<Route>,
    ends_burst: bool,
    state: State,
}

enum State {
    Waiting(BoxFuture<'static, lapin::Result<Confirmation>>),
    /// Acknowledged, with or without somebody's return.
    Acked {
        with_return: bool,
    },
    Settled(Verdict),
}

impl AmqpLink {
    pub async fn open(session: Session) -> Result<AmqpLink, Fault> {
        session.call(session.channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok(AmqpLink {
            session,
            outgoing: PerRoute::default(),
            sent: VecDeque::new(),
            returned: HashSet::new(),
            draining: false,
            fault: None,
        })
    }

    fn publish(&mut self, message: &Message) -> Result<State, String> {
        let frame_max = self.session.connection.configuration().frame_max() as usize;
        let outgoing = self.outgoing.get(&message.route, |route| wire::outgoing(route, frame_max)).as_ref()?;
        let (exchange, routing_key) = (outgoing.exchange.clone(), outgoing.routing_key.clone());
        let properties = outgoing.properties.clone().with_message_id(wire::short(&message.wire_id())?);
        let properties = properties.with_timestamp(message.time.unsigned_abs() / 1_000_000);
        let (channel, body) = (Arc::clone(&self.session.channel), message.body.clone());
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        Ok(State::Waiting(Box::pin(async move {
            let confirm = channel.basic_publish(exchange, routing_key, options, &body, properties).await?;
            drop(body);
            confirm.await
        })))
    }

    /// Reads one message's confirm, if it has come. Returns whether it has.
    fn read(&mut self, index: usize, context: &mut Context<'_>) -> bool {
        let State::Waiting(confirm) = &mut self.sent[index].state else { return true };
        let Poll::Ready(confirmation) = confirm.as_mut().poll(context) else { return false };
        let (state, returned) = match confirmation {
            Ok(Confirmation::Ack(returned)) => (State::Acked { with_return: returned.is_some() }, returned),
            Ok(other) => (State::Settled(Verdict::Nacked), other.take_message()),
            Err(cause) => {
                // Of a closed channel's errors only some carry the broker's reason.
                let found = fault(&self.session.address, &cause);
                self.fault = Some(self.fault.take().filter(|known| known.kind >= found.kind).unwrap_or(found));
                (State::Settled(Verdict::Unknown), None)
            }
        };
        self.returned.extend(
            returned.and_then(|returned| returned.delivery.properties.message_id().as_ref().map(ToString::to_string)),
        );
        self.sent[index].state = state;
        true
    }

    /// Reads every confirm that has come, oldest first. Returns how many of the oldest have.
    fn sweep(&mut self) -> usize {
        let mut context = Context::from_waker(Waker::noop());
        (0..self.sent.len())
            .fold(0, |ready, index| ready + usize::from(self.read(index, &mut context) && ready == index))
    }

    /// The verdict on a message whose confirm came before the last sweep ended.
    fn verdict(&mut self, index: usize, all_settled: bool) -> Option<Verdict> {
        let sent = &self.sent[index];
        let id = || sent.route.foreign_id.clone().unwrap_or_else(|| sent.id.to_string());
        match &sent.state {
            _ if !self.returned.is_empty() && self.returned.remove(&id()) => {
                Some(Verdict::Refused(unroutable(&sent.route)))
            }
            State::Acked { with_return } if all_settled || !with_return => Some(Verdict::Confirmed(None)),
            State::Settled(verdict) => Some(verdict.clone()),
            _ => None,
        }
    }
}

impl Link for AmqpLink {
    fn send(&mut self, messages: &mut dyn Iterator<Item = &Message>) {
        let (mut count, mut bytes) = (0, 0);
        for message in messages {
            let state = self.publish(message).unwrap_or_else(|reason| State::Settled(Verdict::Refused(reason)));
            (count, bytes) = (count + 1, bytes + message.body.len());
            let ends_burst = count == BURST_MESSAGES || bytes >= BURST_BYTES;
            if ends_burst {
                (count, bytes) = (0, 0);
            }
            self.sent.push_back(Sent { id: message.id, route: Arc::clone(&message.route), ends_burst, state });
            // The first poll queues its frames, which fixes its place in the order.
            self.read(self.sent.len() - 1, &mut Context::from_waker(Waker::noop()));
        }
        if let Some(last) = self.sent.back_mut() {
            last.ends_burst = true;
        }
    }

    fn poll_verdicts(&mut self, context: &mut Context<'_>, verdicts: &mut Vec<Verdict>) -> Poll<Result<(), Fault>> {
        let before = verdicts.len();
        while verdicts.len() == before {
            let burst = self.sent.iter().position(|sent| sent.ends_burst);
            let Some(last) = burst.map(|end| if self.draining { self.sent.len() - 1 } else { end }) else {
                return Poll::Pending;
            };
            if !(0..=last).rev().all(|index| self.read(index, context)) {
                return Poll::Pending;
            }
            let ready = self.sweep();
            if let Some(fault) = &self.fault {
                return Poll::Ready(Err(fault.clone()));
            }
            let all_settled = ready == self.sent.len();
            verdicts.extend((0..ready).map_while(|index| self.verdict(index, all_settled)));
            self.draining = verdicts.len() - before < ready;
            self.sent.drain(..verdicts.len() - before);
        }
        Poll::Ready(Ok(()))
    }

    fn abort(mut self: Box<Self>) -> Vec<Verdict> {
        self.sweep();
        let came: Vec<bool> = self.sent.iter().map(|sent| !matches!(sent.state, State::Waiting(_))).collect();
        self.sweep();
        (came.into_iter().enumerate())
            .map(|(index, came)| self.verdict(index, false).filter(|_| came).unwrap_or(Verdict::Unknown))
            .collect()
    }

    fn state(&self) -> LinkState {
        let status = self.session.connection.status();
        if !status.connected() || !self.session.channel.status().connected() {
            LinkState::Closed
        } else if status.blocked() {
            LinkState::Blocked
        } else if self.draining {
            LinkState::Draining
        } else {
            LinkState::Ready
        }
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async { drop(self.session.close().await) })
    }
}

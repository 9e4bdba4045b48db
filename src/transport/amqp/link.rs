//! Publishes on one channel, with many confirms pending at once.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{Confirmation, Event};
use tokio::time::{Instant, Sleep};

use super::properties::Outgoing;
use super::returns::{Returned, fingerprint};
use super::session::Session;
use crate::model::message::{Message, PerRoute, Route};
use crate::transport::{Fault, FaultKind, Link, LinkState, Verdict};

/// Confirms are read a burst at a time, because waking for each one would double the cost of a
/// message.
const BURST_MESSAGES: usize = 512;
/// How long the confirms that have come may wait for the rest of their burst.
const BURST_WAIT: Duration = Duration::from_millis(50);

pub(super) struct AmqpLink {
    session: Session,
    events: BoxStream<'static, Event>,
    outgoing: PerRoute<Result<Outgoing, String>>,
    /// The messages whose verdicts have not been given out, oldest first.
    sent: VecDeque<Sent>,
    /// The position in `sent` of the last message of the burst that is being waited for.
    burst_end: Option<usize>,
    burst_deadline: Pin<Box<Sleep>>,
    is_blocked: bool,
    /// Why the channel has ended, if it has.
    fault: Option<Fault>,
}

struct Sent {
    route: Arc<Route>,
    /// `None` if it was refused here, and so never went out.
    fingerprint: Option<u64>,
    was_returned: bool,
    confirm: Confirm,
}

enum Confirm {
    Pending(BoxFuture<'static, lapin::Result<Confirmation>>),
    /// The verdict stands unless the message was returned.
    Settled(Verdict),
}

impl Sent {
    fn verdict(self) -> Verdict {
        match self.confirm {
            _ if self.was_returned => Verdict::unroutable(&self.route),
            Confirm::Settled(verdict) => verdict,
            Confirm::Pending(_) => Verdict::Unknown,
        }
    }
}

impl AmqpLink {
    pub async fn open(session: Session) -> Result<AmqpLink, Fault> {
        let events = session.connection.events_listener().boxed();
        let select = session
            .channel
            .confirm_select(ConfirmSelectOptions::default());
        session.call(select).await?;
        Ok(AmqpLink {
            session,
            events,
            outgoing: PerRoute::default(),
            sent: VecDeque::new(),
            burst_end: None,
            burst_deadline: Box::pin(tokio::time::sleep(BURST_WAIT)),
            is_blocked: false,
            fault: None,
        })
    }

    /// The message is queued when its confirm is first polled.
    fn publish(&mut self, message: &Message) -> Sent {
        let route = Arc::clone(&message.route);
        let terms = &self.session.terms;
        let outgoing = self
            .outgoing
            .get(&route, |route| Outgoing::new(route, terms));
        let outgoing = match outgoing {
            Ok(outgoing) => outgoing,
            Err(reason) => {
                let confirm = Confirm::Settled(Verdict::Refused(reason.clone()));
                return Sent {
                    route,
                    fingerprint: None,
                    was_returned: false,
                    confirm,
                };
            }
        };
        let exchange = outgoing.exchange.clone();
        let routing_key = outgoing.routing_key.clone();
        let properties = outgoing.properties(message);
        let fingerprint = Some(fingerprint(
            &exchange,
            &routing_key,
            &properties,
            &message.body,
        ));
        let channel = Arc::clone(&self.session.channel);
        let body = message.body.clone();
        let confirm = Confirm::Pending(Box::pin(async move {
            let options = BasicPublishOptions {
                mandatory: true,
                immediate: false,
            };
            let confirm = channel
                .basic_publish(exchange, routing_key, options, &body, properties)
                .await?;
            drop(body);
            confirm.await
        }));
        Sent {
            route,
            fingerprint,
            was_returned: false,
            confirm,
        }
    }

    /// Returns whether the message at `position` is settled.
    fn poll_confirm(&mut self, position: usize, context: &mut Context<'_>) -> bool {
        let Confirm::Pending(confirm) = &mut self.sent[position].confirm else {
            return true;
        };
        let Poll::Ready(confirmation) = confirm.as_mut().poll(context) else {
            return false;
        };
        let verdict = match confirmation {
            Ok(Confirmation::Ack(_)) => Verdict::Confirmed(None),
            Ok(Confirmation::Nack(_) | Confirmation::NotRequested) => Verdict::Nacked,
            Err(cause) => {
                self.fail(cause);
                Verdict::Unknown
            }
        };
        self.sent[position].confirm = Confirm::Settled(verdict);
        true
    }

    /// Reads every confirm that has come, without waiting for any.
    fn read_all_confirms(&mut self) {
        for position in 0..self.sent.len() {
            self.poll_confirm(position, &mut Context::from_waker(Waker::noop()));
        }
    }

    /// Of a closed channel's errors only some carry the broker's reason, so the most specific one
    /// is kept.
    fn fail(&mut self, cause: lapin::Error) {
        let is_about_state = matches!(cause.kind(), lapin::ErrorKind::InvalidChannelState(..));
        let fault = self.session.fault(cause);
        match &self.fault {
            Some(known) if is_about_state || known.kind > fault.kind => {}
            _ => self.fault = Some(fault),
        }
    }

    fn read_events(&mut self, context: &mut Context<'_>) {
        while let Poll::Ready(Some(event)) = self.events.poll_next_unpin(context) {
            match event {
                Event::ConnectionBlocked(_) => self.is_blocked = true,
                Event::ConnectionUnblocked => self.is_blocked = false,
                Event::Error(cause) => self.fail(cause),
                _ => {}
            }
        }
    }

    /// Waits for a burst of confirms, and gives the number of the oldest messages that are settled.
    fn poll_burst(&mut self, context: &mut Context<'_>) -> usize {
        if self.sent.is_empty() {
            return 0;
        }
        // Waiting for no more than half of what is in flight keeps the broker busy with the other
        // half.
        let end = *self.burst_end.get_or_insert_with(|| {
            self.burst_deadline
                .as_mut()
                .reset(Instant::now() + BURST_WAIT);
            self.sent.len().div_ceil(2).min(BURST_MESSAGES) - 1
        });
        if !self.poll_confirm(end, context)
            && self.burst_deadline.as_mut().poll(context).is_pending()
        {
            return 0;
        }
        let mut settled = 0;
        while settled < self.sent.len() && self.poll_confirm(settled, context) {
            settled += 1;
        }
        settled
    }

    /// Marks the messages that were returned. It must follow the reading of their confirms, so that
    /// none is missed.
    fn read_returns(&mut self) {
        while let Ok(returned) = self.session.returns.try_recv() {
            if let Some(position) = self.position_of(&returned) {
                self.sent[position].was_returned = true;
                continue;
            }
            // Any of the confirms could be that message's.
            for sent in &mut self.sent {
                if sent.fingerprint.is_some() {
                    sent.confirm = Confirm::Settled(Verdict::Unknown);
                }
            }
            self.fault = Some(
                FaultKind::Unavailable.because("the broker returned a message that was not sent"),
            );
        }
    }

    fn position_of(&self, returned: &Returned) -> Option<usize> {
        let candidates = self.sent.iter().enumerate().filter_map(|(position, sent)| {
            if sent.fingerprint != Some(returned.fingerprint) || sent.was_returned {
                return None;
            }
            let outgoing = Outgoing::new(&sent.route, &self.session.terms).ok()?;
            Some((position, outgoing.headers()))
        });
        returned.pick(candidates)
    }
}

impl Link for AmqpLink {
    fn send(&mut self, messages: &mut dyn Iterator<Item = &Message>) {
        for message in messages {
            let sent = self.publish(message);
            self.sent.push_back(sent);
            // The first poll queues its frames, which fixes its place in the order.
            self.poll_confirm(self.sent.len() - 1, &mut Context::from_waker(Waker::noop()));
        }
    }

    fn poll_verdicts(
        &mut self,
        context: &mut Context<'_>,
        verdicts: &mut Vec<Verdict>,
    ) -> Poll<Result<(), Fault>> {
        let state_before = self.state();
        self.read_events(context);
        let settled = self.poll_burst(context);
        self.read_returns();
        if self.fault.is_some() {
            self.read_all_confirms();
        }
        // A link that closes while it is idle has failed no message, so that is only a change of
        // state.
        if let Some(fault) = &self.fault
            && !self.sent.is_empty()
        {
            return Poll::Ready(Err(fault.clone()));
        }
        if settled > 0 {
            verdicts.extend(self.sent.drain(..settled).map(Sent::verdict));
            self.burst_end = None;
        }
        if settled > 0 || self.state() != state_before {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    fn abort(mut self: Box<Self>) -> Vec<Verdict> {
        self.read_all_confirms();
        self.read_returns();
        self.sent.drain(..).map(Sent::verdict).collect()
    }

    fn state(&self) -> LinkState {
        if self.fault.is_some() {
            LinkState::Closed
        } else if self.is_blocked {
            LinkState::Blocked
        } else {
            LinkState::Ready
        }
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async { drop(self.session.close().await) })
    }
}

//! The sandbox's stand-in for a broker. It confirms every message, and has no queues.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::{Attempt, Check, Fault, FaultKind, Inbox, Link, Listen, Transport, Verdict};
use crate::model::message::Message;

pub(super) struct Sandbox;

impl Transport for Sandbox {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        let link: Box<dyn Link> = Box::new(SandboxLink { unconfirmed: 0 });
        Box::pin(async { Ok(link) })
    }

    fn listen(self: Arc<Self>, _: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        let reason = "a sandbox has no queues; read its history instead";
        Box::pin(async move { Err(FaultKind::BadName.because(reason)) })
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn examine(self: Arc<Self>, _: Vec<String>) -> Attempt<'static, Vec<Check>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}

struct SandboxLink {
    unconfirmed: usize,
}

impl Link for SandboxLink {
    fn send(&mut self, messages: &mut dyn Iterator<Item = &Message>) {
        self.unconfirmed += messages.count();
    }

    /// It needs no waker, because the task that sends is the one that polls afterwards.
    fn poll_verdicts(
        &mut self,
        _: &mut Context<'_>,
        verdicts: &mut Vec<Verdict>,
    ) -> Poll<Result<(), Fault>> {
        if self.unconfirmed == 0 {
            return Poll::Pending;
        }
        let count = std::mem::take(&mut self.unconfirmed);
        verdicts.extend(vec![Verdict::Confirmed(None); count]);
        Poll::Ready(Ok(()))
    }

    fn abort(self: Box<Self>) -> Vec<Verdict> {
        vec![Verdict::Confirmed(None); self.unconfirmed]
    }
}

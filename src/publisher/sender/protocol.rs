//! What goes into the [`Sender`](super::Sender) and what comes out of it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::patience::Patience;
use super::settled::Settled;
use crate::error::{Error, Result};
use crate::model::dead_letter::DeadLetter;
use crate::pipeline::Encoded;
use crate::publisher::Flushed;
use crate::store::{HeldPage, Holding, LaneDepth, ToHold};
use crate::transport::{Fault, LinkState, Verdict};

/// Tells the runs of one publisher apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RunId(pub u64);

impl RunId {
    pub fn next() -> RunId {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        RunId(RUNS.fetch_add(1, Ordering::Relaxed))
    }
}

/// The terms on which records are handed to the sender.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub patience: Patience,
    pub run: Option<RunId>,
    /// The records came from a pipe, so the caller cannot read them again.
    pub is_only_copy: bool,
}

impl From<Patience> for Terms {
    fn from(patience: Patience) -> Terms {
        Terms {
            patience,
            run: None,
            is_only_copy: false,
        }
    }
}

/// What a caller asks for.
pub(crate) enum Command {
    /// Answered when every record has its outcome, or can have none.
    Publish {
        records: Vec<Encoded>,
        terms: Terms,
        reply: oneshot::Sender<Settled>,
    },
    /// Answered when there is a link, or an attempt at one has failed.
    Connect {
        reply: oneshot::Sender<Option<Failure>>,
    },
    /// Answered when the outbox is empty, or has been in trouble for `wait`.
    Flush {
        wait: Duration,
        reply: oneshot::Sender<Flushed>,
    },
    /// The run is stopping, so its messages are held unless they are confirmed within moments.
    Hurry(RunId),
    /// The run's messages go back to it with no outcome, and none of them is sent from now on.
    Withdraw(RunId),
    /// The run has ended, and what is known about it can be forgotten.
    Forget(RunId),
    /// Answered when everything that was accepted is settled and the link is closed.
    Close { reply: oneshot::Sender<()> },
}

/// Why there is no usable link.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: Error,
    /// Waiting will not help.
    pub needs_fixing: bool,
}

/// Something that has happened.
pub(crate) enum Event {
    Command(Command),
    /// The answer to [`Action::Connect`]. Other events may come first.
    Connected(Result<(), Fault>),
    LinkChanged(LinkState),
    /// The verdicts on the oldest messages in flight, in the order of sending.
    Verdicts(Vec<Verdict>),
    /// The link has failed and is gone. Messages beyond the last verdict may or may not have
    /// arrived.
    LinkLost {
        fault: Fault,
        verdicts: Vec<Verdict>,
    },
    /// The answer to [`Action::Commit`].
    Committed(Result<()>),
    /// The answer to [`Action::CountHeld`].
    Counted(Result<Vec<LaneDepth>>),
    /// The answer to [`Action::Hold`].
    Held(Result<Holding>),
    /// The answer to [`Action::Load`]. It is `None` if another process has the outbox's lock.
    Loaded(Result<Option<HeldPage>>),
    /// The outbox's lock is gone, so another process may be sending the held messages.
    LockLost,
}

/// Something that the driver must do.
///
/// The answer to `Commit`, `CountHeld`, `Hold`, `Load` or `Abort` must be the very next event. What
/// arrives in the meantime waits, and then shares the next commit.
pub(crate) enum Action {
    /// Start to open a link.
    Connect,
    /// Send the messages at these positions of [`Sender::in_flight`](super::Sender::in_flight).
    Send(Range<usize>),
    /// Give the link up, and answer with [`Event::LinkLost`].
    Abort(Fault),
    /// Let go of a link that closed while nothing was in flight.
    DropLink,
    /// In one transaction, store the dead letters and delete the released rows from the outbox.
    Commit {
        letters: Arc<Vec<DeadLetter>>,
        released: Vec<i64>,
        empties_outbox: bool,
    },
    /// Read how many messages each lane of the outbox holds.
    CountHeld,
    /// Append messages to the outbox. With `try_lock`, first take the outbox's lock if it is free,
    /// so that no other process sends a copy of those that are still in flight here.
    Hold {
        messages: Vec<ToHold>,
        try_lock: bool,
    },
    /// Take the outbox's lock, and read the next rows after `after` of these lanes of the store.
    Load { lanes: Vec<i64>, after: i64 },
    /// Release the outbox's lock, if it was taken.
    Unlock,
    /// Answer callers.
    Reply(Vec<Reply>),
    /// Nothing more can be done until the next event, or until this time.
    Wait(Instant),
    /// Close the link, politely if nothing is in flight, and then answer those who asked for that.
    Exit {
        is_idle: bool,
        replies: Vec<oneshot::Sender<()>>,
    },
}

/// An answer, with the caller that it is for.
pub(crate) enum Reply {
    Published(oneshot::Sender<Settled>, Settled),
    Connected(oneshot::Sender<Option<Failure>>, Option<Failure>),
    Flushed(oneshot::Sender<Flushed>, Flushed),
}

impl Reply {
    /// A caller that has gone away does not need its answer, so a failure to send is ignored.
    pub fn send(self) {
        match self {
            Reply::Published(caller, settled) => drop(caller.send(settled)),
            Reply::Connected(caller, failure) => drop(caller.send(failure)),
            Reply::Flushed(caller, flushed) => drop(caller.send(flushed)),
        }
    }
}

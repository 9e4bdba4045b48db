//! The threads that encode pieces of a file ahead of their turn.
//!
//! The thread that reads the file is one of the crew: it takes work from the same queue whenever it
//! would otherwise wait. So it has no idle time, and all the work is done even if no other thread
//! could be started.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use super::piece::Piece;
use crate::error::{Result, error};

/// Dropping it ends each of its threads, once that has finished the piece in its hands.
pub(super) struct Crew {
    shared: Arc<Shared>,
}

/// A claim on a piece that has been handed to the crew.
pub(super) struct Ticket(Receiver<Box<Piece>>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_changed: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    is_closed: bool,
}

struct Job {
    piece: Box<Piece>,
    reply: SyncSender<Box<Piece>>,
}

impl Crew {
    /// `threads` counts the calling thread.
    pub fn start(threads: usize) -> Crew {
        let shared = Arc::new(Shared::default());
        for _ in 1..threads {
            let shared = Arc::clone(&shared);
            let builder = thread::Builder::new().name("avropub-encode".into());
            if let Err(cause) = builder.spawn(move || shared.work()) {
                tracing::debug!("cannot start another thread to encode on: {cause}");
                break;
            }
        }
        Crew { shared }
    }

    pub fn hand_over(&self, piece: Box<Piece>) -> Ticket {
        let (reply, ticket) = sync_channel(1);
        self.shared.queue().jobs.push_back(Job { piece, reply });
        self.shared.has_changed.notify_one();
        Ticket(ticket)
    }

    /// Works on the queue until the ticket's piece is back.
    pub fn collect(&self, Ticket(ticket): Ticket) -> Result<Box<Piece>> {
        loop {
            if let Ok(piece) = ticket.try_recv() {
                return Ok(piece);
            }
            let job = self.shared.queue().jobs.pop_front();
            match job {
                Some(job) => job.run(),
                None => break,
            }
        }
        let returned = ticket.recv();
        returned.map_err(|_| error!(Input, "a thread that encodes it failed unexpectedly"))
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.shared.queue().is_closed = true;
        self.shared.has_changed.notify_all();
    }
}

impl Shared {
    fn work(&self) {
        while let Some(job) = self.wait_for_job() {
            job.run();
        }
    }

    /// Gives `None` once the crew has been dropped.
    fn wait_for_job(&self) -> Option<Job> {
        let mut queue = self.queue();
        while !queue.is_closed {
            if let Some(job) = queue.jobs.pop_front() {
                return Some(job);
            }
            let woken = self.has_changed.wait(queue);
            queue = woken.unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job {
    fn run(mut self) {
        self.piece.encode_ahead();
        // If the run has ended, nobody wants the piece.
        let _ = self.reply.send(self.piece);
    }
}

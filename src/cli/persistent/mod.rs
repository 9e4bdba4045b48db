//! `work --persistent`: keeps handlers running, and gives each one message at a time.
//!
//! This file starts, replaces and ends them. `handler` is one running command, `inlet` its standard
//! input, `printed` its standard output, and `answer` one line of that.

mod answer;
mod handler;
mod inlet;
mod printed;

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use avropub::worker::{Failure, Halt, Worked};
use avropub::{Done, Job, Publisher, Worker};
use futures_util::future::join_all;
use serde::de::IgnoredAny;
use tokio::sync::oneshot;

use super::exec::Stdout;
use answer::Answer;
use handler::{Handler, Unready};

/// The worker stops when so many handlers in a row have ended before they read anything.
const FAILED_STARTS: u32 = 5;
/// The pause after such a start, and how often idle handlers are looked at.
const TICK: Duration = Duration::from_millis(250);
/// With a timeout for messages, a handler has at least this long to start.
const START_TIME: Duration = Duration::from_secs(60);

/// The handlers of one worker. There are as many as have been needed at once.
pub struct Pool {
    command: String,
    stdout: Stdout,
    timeout: Option<Duration>,
    /// Its reloads replace the handlers. `None` for a single file.
    publisher: Option<Publisher>,
    state: Mutex<State>,
    /// Held while idle handlers are ended after a reload, so that none starts beside them.
    retiring: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// The one that was used last is at the end.
    idle: Vec<Member>,
    /// How many messages are being handled, or are waiting for a handler to start.
    busy: usize,
    failed_starts: u32,
    last_failed_start: Option<Instant>,
    /// How many reloads there had been when a handler last answered twice.
    answered_twice_at: Option<u64>,
    /// Set once no more handlers are started.
    halt: Option<Halt>,
}

impl State {
    /// Handlers that fail side by side count as one. Returns how many starts have failed in a row.
    fn count_failed_start(&mut self) -> u32 {
        if self
            .last_failed_start
            .is_none_or(|time| time.elapsed() >= TICK)
        {
            self.failed_starts += 1;
            self.last_failed_start = Some(Instant::now());
        }
        self.failed_starts
    }
}

struct Member {
    handler: Handler,
    /// How many reloads there had been when it was started.
    reloads: u64,
    /// Its next line may be about its last message, so it gets no other.
    is_spent: bool,
}

impl Member {
    fn must_end(&self, reloads: u64) -> bool {
        self.is_spent || self.reloads != reloads
    }
}

impl Pool {
    pub fn new(
        command: &str,
        stdout: Stdout,
        timeout: Option<Duration>,
        publisher: Option<Publisher>,
    ) -> Arc<Pool> {
        Arc::new(Pool {
            command: command.to_owned(),
            stdout,
            timeout,
            publisher,
            state: Mutex::default(),
            retiring: tokio::sync::Mutex::default(),
        })
    }

    /// Runs the worker on these handlers, and then ends them.
    pub async fn work(
        self: Arc<Self>,
        worker: Worker,
        publisher: &Publisher,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> avropub::Result<Worked> {
        let (announce_halt, halted) = oneshot::channel();
        let until = async {
            tokio::select! {
                () = stop => {}
                _ = halted => {}
            }
        };
        let pool = Arc::clone(&self);
        let handler = move |job| Arc::clone(&pool).handle(job);
        let (announce_end, ended) = oneshot::channel();
        let working = async {
            let worked = worker.until(until).run_with(publisher, handler).await;
            let _ = announce_end.send(());
            worked
        };
        let (worked, ()) = tokio::join!(working, self.tend(ended, announce_halt));
        self.close().await;
        let mut worked = worked?;
        worked.stop = worked.stop.or(self.halted().map(Into::into));
        Ok(worked)
    }

    /// Makes one try. If the future is dropped, its handler is killed with all that it has started.
    pub async fn handle(self: Arc<Self>, job: Job<IgnoredAny>) -> Result<Done, Failure> {
        self.state().busy += 1;
        let handled = self.try_once(&job).await;
        self.state().busy -= 1;
        handled
    }

    async fn try_once(&self, job: &Job<IgnoredAny>) -> Result<Done, Failure> {
        let mut line = Vec::with_capacity(1024);
        write!(line, r#"{{"attempt":{}"#, job.attempt)?;
        let joint = line.len();
        job.delivery.write_json_line(&mut line)?;
        // That was the opening brace of the message's own members.
        line[joint] = b',';

        let mut member = self.ready_member(&line).await?;
        let printed = member.handler.ask(&line, self.timeout).await?;
        let answer = Answer::read(&printed, job.delivery.message_id())?;
        if member.handler.has_another_answer() {
            self.note_second_answer();
            return Err(
                "the handler gave more than one answer; put all of a message's outputs in one"
                    .into(),
            );
        }
        member.is_spent = !answer.names_its_message() && self.answers_twice();
        self.state().idle.push(member);

        if let Some(reason) = answer.error() {
            return Err(reason.into());
        }
        match self.stdout {
            Stdout::Outputs => Ok(answer.to_done()?),
            Stdout::PassedOn => {
                pass_on(&answer.to_lines()?)?;
                Ok(Done::default())
            }
        }
    }

    /// Finds or starts a handler that has taken the start of `line`. One that does not get that far
    /// has not seen the message, so it costs no try.
    async fn ready_member(&self, line: &[u8]) -> Result<Member, Halt> {
        loop {
            let idle = self.state().idle.pop();
            let mut member = match idle {
                Some(member) if member.must_end(self.reloads()) => {
                    member.handler.end().await;
                    continue;
                }
                Some(member) => member,
                None => {
                    drop(self.retiring.lock().await);
                    self.start()?
                }
            };
            let is_new = member.handler.is_new();
            let patience = match self.timeout {
                Some(timeout) if is_new => Some(timeout.max(START_TIME)),
                timeout => timeout,
            };
            match member.handler.offer(line, patience).await {
                Ok(()) => {
                    self.state().failed_starts = 0;
                    return Ok(member);
                }
                Err(unready @ Unready::NotReading(_)) if is_new => return Err(self.halt(unready)),
                Err(unready) => self.note_loss(is_new, &unready)?,
            }
            drop(member);
            if is_new {
                tokio::time::sleep(TICK).await;
            }
        }
    }

    fn start(&self) -> Result<Member, Halt> {
        if let Some(halt) = self.halted() {
            return Err(halt);
        }
        let reloads = self.reloads();
        match Handler::start(&self.command) {
            Ok(handler) => Ok(Member {
                handler,
                reloads,
                is_spent: false,
            }),
            Err(cause) => Err(self.halt(cause)),
        }
    }

    /// Reports a handler that was lost with no message in hand. The error means that it is no use
    /// to start another.
    fn note_loss(&self, is_new: bool, unready: &Unready) -> Result<(), Halt> {
        if is_new && self.state().count_failed_start() >= FAILED_STARTS {
            return Err(self.halt(unready));
        }
        match unready {
            // That is how a handler has itself replaced, such as to free its memory.
            Unready::Ended(ended) if ended.status.success() && !is_new => {}
            _ => tracing::warn!("a handler is started again, because {unready}"),
        }
        if matches!(unready, Unready::ExtraAnswer(_)) {
            self.note_second_answer();
        }
        Ok(())
    }

    /// Whether the code that is in force has been seen to answer twice.
    fn answers_twice(&self) -> bool {
        self.state().answered_twice_at == Some(self.reloads())
    }

    fn note_second_answer(&self) {
        if self.answers_twice() {
            return;
        }
        self.state().answered_twice_at = Some(self.reloads());
        tracing::warn!(
            "the handler has answered twice, so from now on it is started again after each answer \
             that has no message_id"
        );
    }

    fn halt(&self, cause: impl std::fmt::Display) -> Halt {
        let halt = Halt::new(format_args!("the handler cannot start: {cause}"));
        self.state().halt.get_or_insert(halt).clone()
    }

    /// Why the worker had to stop, if that was for want of a handler.
    fn halted(&self) -> Option<Halt> {
        self.state().halt.clone()
    }

    /// Keeps one handler running while there is no message, so that a command that cannot start is
    /// found at once.
    async fn tend(&self, mut ended: oneshot::Receiver<()>, announce_halt: oneshot::Sender<()>) {
        while self.look_after_idle().await.is_ok() {
            if tokio::time::timeout(TICK, &mut ended).await.is_ok() {
                return;
            }
        }
        let _ = announce_halt.send(());
    }

    async fn look_after_idle(&self) -> Result<(), Halt> {
        for member in self.take_idle(|member| member.handler.has_exited()) {
            let is_new = member.handler.is_new();
            self.note_loss(is_new, &member.handler.why_ended().await)?;
        }
        let reloads = self.reloads();
        let retiring = self.retiring.lock().await;
        end_all(self.take_idle(|member| member.must_end(reloads))).await;
        drop(retiring);

        let has_none = {
            let state = self.state();
            state.idle.is_empty() && state.busy == 0
        };
        if has_none {
            let member = self.start()?;
            self.state().idle.push(member);
        }
        Ok(())
    }

    fn take_idle(&self, is_picked: impl FnMut(&mut Member) -> bool) -> Vec<Member> {
        self.state().idle.extract_if(.., is_picked).collect()
    }

    /// Ends every handler in good order. No message may be in hand.
    pub async fn close(&self) {
        end_all(self.take_idle(|_| true)).await;
    }

    fn reloads(&self) -> u64 {
        self.publisher.as_ref().map_or(0, Publisher::reload_count)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn end_all(members: Vec<Member>) {
    join_all(members.into_iter().map(|member| member.handler.end())).await;
}

/// Outputs that have nowhere to go are no fault of their message.
fn pass_on(lines: &[u8]) -> Result<(), Halt> {
    io::stdout()
        .write_all(lines)
        .map_err(|cause| Halt::new(format_args!("cannot write the output: {cause}")))
}

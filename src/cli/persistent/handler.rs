//! One running handler, and how its lines are matched to messages.
//!
//! An answer need not name its message, so a line that came late could pass for the next one's. To
//! guard against that, a message is written in two steps. [`Handler::offer`] writes its first byte
//! and waits until that has been read. The handler has then printed all that it had to say of the
//! last message, and knows nothing of this one, so whatever is in the pipe is put aside. Only then
//! does [`Handler::ask`] write the rest. That proves nothing of a handler that reads ahead, so once
//! one has answered twice, the pool replaces a handler after each answer that names no message.

use std::fmt;
use std::io;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::process::Child;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::inlet::Inlet;
use super::printed::Printed;
use crate::cli::exec::{Ended, LAST_OUTPUT, Stdout, cannot_run, pass_on_errors, shell_command};
use crate::cli::process_group::ProcessGroup;

/// How much of a message is written before the handler is known to be reading.
const OFFERED_BYTES: usize = 1;
/// How long a handler has to end once its input is closed.
const GRACE: Duration = Duration::from_secs(5);
/// A new handler that takes this long to read, or to answer, gets a hint in the log.
const HINT_AFTER: Duration = Duration::from_secs(3);
const FLUSH_HINT: &str = "if it has printed its answer, it must end the line and flush standard \
                          output, as with `print(..., flush=True)` in Python or \
                          `$stdout.sync = true` in Ruby";

/// Dropping it kills the command with all that it has started.
pub struct Handler {
    inlet: Inlet,
    printed: Printed,
    process: Process,
    has_read: bool,
    has_answered: bool,
}

/// Why a handler did not take a message.
#[derive(Debug, thiserror::Error)]
pub enum Unready {
    #[error("it {0}")]
    Ended(Ended),
    #[error("it did not read its standard input for {0:?}")]
    NotReading(Duration),
    #[error("it answered when it had no message, and that answer is not used: {0}")]
    ExtraAnswer(String),
    #[error("{0}")]
    Pipe(#[from] io::Error),
}

impl Handler {
    pub fn start(line: &str) -> Result<Handler, String> {
        let mut command = shell_command(line, Stdout::Outputs);
        let group = ProcessGroup::start_for(&mut command).map_err(cannot_run)?;
        let (mut child, inlet) = Inlet::spawn(&mut command).map_err(cannot_run)?;
        let pipe = child.stdout.take().ok_or("it has no standard output")?;
        let (announce_exit, exited) = watch::channel(false);
        let passing_on = pass_on_errors(child.stderr.take(), exited);
        Ok(Handler {
            inlet,
            printed: Printed::new(pipe),
            process: Process {
                child,
                announce_exit,
                passing_on: Some(tokio::spawn(passing_on)),
                _group: group,
            },
            has_read: false,
            has_answered: false,
        })
    }

    /// Whether it has yet to read anything.
    pub fn is_new(&self) -> bool {
        !self.has_read
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.process.child.try_wait(), Ok(None))
    }

    /// Says what became of a handler that has exited with no message in hand.
    pub async fn why_ended(mut self) -> Unready {
        if let Err(unready) = self.put_stray_lines_aside().await {
            return unready;
        }
        match self.process.child.wait().await {
            Ok(status) => Unready::Ended(self.process.ended(status).await),
            Err(cause) => cause.into(),
        }
    }

    async fn put_stray_lines_aside(&mut self) -> Result<(), Unready> {
        self.printed.catch_up().await?;
        match self.printed.put_aside() {
            Some(extra) => Err(Unready::ExtraAnswer(extra)),
            None => Ok(()),
        }
    }

    /// Waits until the handler is ready for `line`. After an error it is of no further use.
    pub async fn offer(&mut self, line: &[u8], patience: Option<Duration>) -> Result<(), Unready> {
        let hint = self.is_new().then_some(
            "the handler has not read its standard input yet, and messages are waiting for it",
        );
        let offered = with_hint(self.wait_for_reading(&line[..OFFERED_BYTES]), hint);
        let offered = within(patience, offered).await;
        self.put_stray_lines_aside().await?;
        offered.map_err(Unready::NotReading)??;
        self.has_read = true;
        Ok(())
    }

    async fn wait_for_reading(&mut self, start: &[u8]) -> Result<(), Unready> {
        let reading = async {
            self.inlet.write(start).await?;
            self.inlet.emptied().await
        };
        tokio::select! {
            biased;
            read = reading => Ok(read?),
            cause = self.printed.keep_reading() => Err(cause.into()),
            status = self.process.child.wait() => {
                Err(Unready::Ended(self.process.ended(status?).await))
            }
        }
    }

    /// Writes the rest of the line that was offered, and returns what is printed for it, up to the
    /// end of a line. After an error the handler is of no further use.
    pub async fn ask(
        &mut self,
        line: &[u8],
        patience: Option<Duration>,
    ) -> Result<Vec<u8>, String> {
        let is_first = !self.has_answered;
        let hint = is_first.then(|| format!("the handler has not answered yet; {FLUSH_HINT}"));
        let asked = with_hint(self.exchange(&line[OFFERED_BYTES..]), hint);
        match within(patience, asked).await {
            Ok(Ok(answer)) => {
                self.has_answered = true;
                Ok(answer)
            }
            Ok(Err(cause)) => Err(cause.to_string()),
            Err(time) if is_first || !self.printed.is_empty() => Err(format!(
                "the handler did not finish in {time:?}; {FLUSH_HINT}"
            )),
            Err(time) => Err(format!("the handler did not finish in {time:?}")),
        }
    }

    /// Whether an answer came along with the line that `ask` returned.
    pub fn has_another_answer(&self) -> bool {
        self.printed.has_answer()
    }

    async fn exchange(&mut self, rest: &[u8]) -> io::Result<Vec<u8>> {
        let talking = async {
            // A handler may print before it has read all of a large message.
            tokio::select! {
                biased;
                written = self.inlet.write(rest) => written?,
                cause = self.printed.keep_reading() => return Err(cause),
            }
            self.printed.read_line().await
        };
        let has_line = tokio::select! {
            biased;
            has_line = talking => has_line?,
            // It may have answered just before it ended.
            _ = self.process.child.wait() => {
                timeout(LAST_OUTPUT, self.printed.read_line()).await.unwrap_or(Ok(false))?
            }
        };
        if has_line {
            return Ok(self.printed.take_line());
        }
        let Ok(status) = timeout(GRACE, self.process.child.wait()).await else {
            return Err(io::Error::other("the handler closed its standard output"));
        };
        let ended = self.process.ended(status?).await;
        Err(io::Error::other(format!(
            "before it had answered, the handler {ended}"
        )))
    }

    /// Closes its input, and gives it time to end. Then all that is left of it is killed.
    pub async fn end(self) {
        let Handler {
            inlet,
            mut printed,
            mut process,
            ..
        } = self;
        drop(inlet);
        let ending = async {
            tokio::select! {
                biased;
                cause = printed.keep_reading() => Err(cause),
                status = process.child.wait() => status,
            }
        };
        match timeout(GRACE, ending).await {
            Ok(Ok(status)) => {
                let ended = process.ended(status).await;
                if !status.success() {
                    tracing::warn!("at the end of its input, a handler {ended}");
                }
            }
            Ok(Err(cause)) => tracing::warn!("a handler is killed: {cause}"),
            Err(_) => {
                tracing::warn!("a handler is killed, {GRACE:?} after the end of its input")
            }
        }
        if let Some(extra) = printed.put_aside() {
            tracing::warn!("a handler has ended, and {}", Unready::ExtraAnswer(extra));
        }
    }
}

/// The error is the time that ran out.
async fn within<T>(
    patience: Option<Duration>,
    work: impl Future<Output = T>,
) -> Result<T, Duration> {
    match patience {
        Some(time) => timeout(time, work).await.map_err(|_| time),
        None => Ok(work.await),
    }
}

/// Logs the hint, if there is one, when the work is slow.
async fn with_hint<T>(work: impl Future<Output = T>, hint: Option<impl fmt::Display>) -> T {
    let mut work = pin!(work);
    if let Some(hint) = hint {
        if let Ok(done) = timeout(HINT_AFTER, &mut work).await {
            return done;
        }
        tracing::warn!("{hint}");
    }
    work.await
}

struct Process {
    child: Child,
    announce_exit: watch::Sender<bool>,
    /// The task that copies its standard error to ours.
    passing_on: Option<JoinHandle<io::Result<String>>>,
    _group: ProcessGroup,
}

impl Process {
    /// Waits for the last of what it wrote to standard error.
    async fn ended(&mut self, status: ExitStatus) -> Ended {
        self.announce_exit.send_replace(true);
        let mut end_of_stderr = String::new();
        if let Some(passing_on) = self.passing_on.take()
            && let Ok(Ok(end)) = passing_on.await
        {
            end_of_stderr = end;
        }
        Ended {
            status,
            end_of_stderr,
        }
    }
}

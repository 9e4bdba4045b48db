//! Reads a pipe so that a run can stop without taking more from it than it can give an outcome.
//!
//! What has left a pipe is nowhere else. So after a stop the pipe is read one byte at a time, which
//! lets the reader finish the record that it is in and leave every later one in the pipe.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long the next byte is waited for after a stop.
const BYTE_TIMEOUT: Duration = Duration::from_millis(200);
/// How long reading may go on after a stop.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

/// Tells the reader of a run to stop, from another thread.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stopper(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_stopped: AtomicBool,
    /// When the read of a pipe that is now under way began.
    reading_since: Mutex<Option<Instant>>,
}

impl Stopper {
    pub fn stop(&self) {
        self.0.is_stopped.store(true, Ordering::SeqCst);
    }

    pub fn is_stopped(&self) -> bool {
        self.0.is_stopped.load(Ordering::SeqCst)
    }

    /// Fails as a stopped [`Pipe`] does, if the run has been stopped.
    pub(super) fn check(&self) -> io::Result<()> {
        if self.is_stopped() {
            return Err(stopped());
        }
        Ok(())
    }

    /// Gives a stop a moment to arrive, and says whether it has. Ctrl-C reaches every program of a
    /// pipeline, and the writer's death can be seen before this run's own signal.
    pub fn stops_soon(&self) -> bool {
        let began = Instant::now();
        while !self.is_stopped() && began.elapsed() < BYTE_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.is_stopped()
    }

    /// Whether the reader is waiting in an application's own `Read`, which cannot be interrupted.
    pub fn is_stuck(&self) -> bool {
        self.reading_since()
            .is_some_and(|since| since.elapsed() > BYTE_TIMEOUT)
    }

    /// Runs a call that may wait on a pipe and cannot be interrupted.
    pub(super) fn while_waiting<T>(&self, call: impl FnOnce() -> T) -> T {
        *self.reading_since() = Some(Instant::now());
        let result = call();
        *self.reading_since() = None;
        result
    }

    fn reading_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0
            .reading_since
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// The part of `buffer` that the next read may fill.
    fn limit<'a>(&self, buffer: &'a mut [u8]) -> &'a mut [u8] {
        if self.is_stopped() && !buffer.is_empty() {
            return &mut buffer[..1];
        }
        buffer
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the run was stopped")]
struct Stopped;

/// The error of a read that gives no more because the run was stopped.
pub(super) fn stopped() -> io::Error {
    io::Error::other(Stopped)
}

/// Whether a [`Pipe`] failed only because it will give no more after a stop.
pub(super) fn is_stop(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Stopped>())
}

/// Where a pipe's bytes come from.
pub(super) enum PipeEnd {
    /// One of the operating system's, which can be waited on without being read.
    File(File),
    Reader(Box<dyn Read + Send>),
}

pub(super) struct Pipe {
    end: PipeEnd,
    stopper: Stopper,
    /// When reading must end. It is set by the first read after a stop.
    deadline: Option<Instant>,
    first_byte: Option<u8>,
    /// The latest byte that was read, until the end of the pipe has been dealt with.
    last_byte: Option<u8>,
}

impl Pipe {
    pub fn new(end: PipeEnd, stopper: Stopper) -> Pipe {
        Pipe {
            end,
            stopper,
            deadline: None,
            first_byte: None,
            last_byte: None,
        }
    }

    /// Gives a stop a moment to arrive if the pipe has ended in the middle of a line.
    fn wait_for_stop_if_unfinished(&mut self) {
        let is_finished = match (self.first_byte, self.last_byte.take()) {
            (_, None | Some(b'\n' | b'\r')) => true,
            // JSON that is cut short never looks whole.
            (Some(b'{' | b'['), Some(b'}' | b']')) => true,
            _ => false,
        };
        if is_finished || matches!(self.end, PipeEnd::Reader(_)) {
            return;
        }
        self.stopper.stops_soon();
    }

    /// Returns `None` if nothing has come within the timeout.
    fn read_or_time_out(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        match &mut self.end {
            #[cfg(unix)]
            PipeEnd::File(file) => {
                if !wait_for_bytes(file)? {
                    return Ok(None);
                }
                file.read(self.stopper.limit(buffer)).map(Some)
            }
            #[cfg(not(unix))]
            PipeEnd::File(file) => read_blocking(file, buffer, &self.stopper).map(Some),
            PipeEnd::Reader(reader) => read_blocking(reader, buffer, &self.stopper).map(Some),
        }
    }
}

impl Read for Pipe {
    /// After a stop, the end of the pipe is an error too. Its writer has usually had the same
    /// signal, and its last row may be cut short and still look whole.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.stopper.is_stopped() {
                let deadline = *self
                    .deadline
                    .get_or_insert_with(|| Instant::now() + FINISH_TIMEOUT);
                if deadline <= Instant::now() {
                    return Err(stopped());
                }
            }
            match self.read_or_time_out(buffer)? {
                Some(0) => {
                    self.wait_for_stop_if_unfinished();
                    if self.stopper.is_stopped() {
                        return Err(stopped());
                    }
                    return Ok(0);
                }
                None if self.deadline.is_some() => return Err(stopped()),
                None => {}
                Some(count) => {
                    self.first_byte.get_or_insert(buffer[0]);
                    self.last_byte = Some(buffer[count - 1]);
                    return Ok(count);
                }
            }
        }
    }
}

fn read_blocking(
    reader: &mut impl Read,
    buffer: &mut [u8],
    stopper: &Stopper,
) -> io::Result<usize> {
    stopper.while_waiting(|| reader.read(stopper.limit(buffer)))
}

/// Returns whether the file can be read without waiting.
#[cfg(unix)]
fn wait_for_bytes(file: &File) -> io::Result<bool> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let timeout = Timespec {
        tv_sec: 0,
        tv_nsec: BYTE_TIMEOUT.subsec_nanos().into(),
    };
    Ok(poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&timeout))? > 0)
}

/// Standard input without the standard library's buffer, which would take more than is asked for.
pub(super) fn standard_input() -> PipeEnd {
    #[cfg(unix)]
    if let Ok(descriptor) = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned() {
        return PipeEnd::File(descriptor.into());
    }
    PipeEnd::Reader(Box::new(io::stdin()))
}

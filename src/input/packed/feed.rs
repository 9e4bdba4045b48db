//! The readers that stand on either side of a library that unpacks.

use std::io::{self, ErrorKind, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::{Error, error};
use crate::input::buffer::unreadable;
use crate::input::pipe::{self, Stopper};
use crate::limits;

/// Gives a library its bytes, and an end in place of any failure.
///
/// The library then hands over all that it has unpacked. Its [`Gauge`] says afterwards whether the
/// bytes had really ended, so a failed read is never taken for a damaged file or for a whole one.
pub(super) struct Feed<R> {
    source: R,
    gauge: Gauge,
}

/// How much of an input has been read, and why the reading has ended.
#[derive(Clone, Default)]
pub(in crate::input) struct Gauge(Arc<Shared>);

#[derive(Default)]
struct Shared {
    count: AtomicU64,
    ending: Mutex<Option<Ending>>,
}

#[derive(Clone)]
pub(super) enum Ending {
    /// The source has no more bytes.
    Exhausted,
    Stopped,
    Failed(Error),
}

impl Gauge {
    pub fn count(&self) -> u64 {
        self.0.count.load(Ordering::Relaxed)
    }

    pub fn set_count(&self, count: u64) {
        self.0.count.store(count, Ordering::Relaxed);
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        self.lock().clone()
    }

    pub(super) fn end(&self, ending: Ending) {
        *self.lock() = Some(ending);
    }

    fn lock(&self) -> MutexGuard<'_, Option<Ending>> {
        self.0.ending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R> Feed<R> {
    pub fn new(source: R, gauge: &Gauge) -> Feed<R> {
        Feed {
            source,
            gauge: gauge.clone(),
        }
    }
}

impl<R: Read> Read for Feed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() && self.gauge.lock().is_none() {
            match self.source.read(buffer) {
                Ok(0) => self.gauge.end(Ending::Exhausted),
                Ok(count) => {
                    self.gauge.set_count(self.gauge.count() + count as u64);
                    return Ok(count);
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) if pipe::is_stop(&cause) => self.gauge.end(Ending::Stopped),
                Err(cause) => self.gauge.end(Ending::Failed(unreadable(cause))),
            }
        }
        Ok(0)
    }
}

/// Takes nothing more from its source once the run is stopped.
pub(super) struct UntilStop<R> {
    pub source: R,
    pub stopper: Stopper,
}

impl<R: Read> Read for UntilStop<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stopper.check()?;
        self.source.read(buffer)
    }
}

/// The cause of the error of an input that unpacks to more than it may.
#[derive(Debug, thiserror::Error)]
#[error("the input is too large")]
pub(crate) struct TooLarge;

/// `what` has more than `most` bytes once it is unpacked.
pub(in crate::input) fn too_large(what: &str, most: u64) -> Error {
    let most = most / limits::MIB as u64;
    error!(Input, "{what} unpacks to more than {most} MiB").caused_by(TooLarge)
}

/// Fails once its source has given more than `most` bytes.
pub(in crate::input) struct Capped<R> {
    source: R,
    most: u64,
    count: u64,
}

impl<R> Capped<R> {
    pub fn new(source: R, most: u64) -> Capped<R> {
        Capped {
            source,
            most,
            count: 0,
        }
    }
}

impl<R: Read> Read for Capped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.count += count as u64;
        if self.count > self.most {
            return Err(io::Error::other(too_large("it", self.most)));
        }
        Ok(count)
    }
}

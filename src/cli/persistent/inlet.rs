//! A handler's standard input, which can tell when the handler has read what was written.

use std::io;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, Command};

pub use platform::has_unread;

/// No event says that a pipe has been emptied. A handler that is waiting does it within
/// microseconds, so it is watched for this long, and after that looked at now and then.
const WATCH: Duration = Duration::from_micros(500);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub struct Inlet {
    writer: ChildStdin,
    gauge: platform::Gauge,
}

impl Inlet {
    /// Starts a command with an inlet as its standard input.
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Inlet)> {
        platform::spawn(command)
    }

    /// It may wait for ever if the handler has ended.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes).await
    }

    /// Completes once all that was written has been read.
    pub async fn emptied(&self) -> io::Result<()> {
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        // The handler may need this very core.
        std::thread::yield_now();
        while has_unread(&self.gauge)? {
            if start.elapsed() < WATCH {
                std::thread::yield_now();
                tokio::task::yield_now().await;
            } else {
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
        Ok(())
    }
}

#[cfg(unix)]
mod platform {
    use std::os::fd::{AsFd, OwnedFd};

    use super::{Child, ChildStdin, Command, Inlet, io};

    /// A copy of the handler's end of the pipe. Not every system lets the other end be measured.
    pub type Gauge = io::PipeReader;

    pub fn spawn(command: &mut Command) -> io::Result<(Child, Inlet)> {
        let (gauge, writer) = io::pipe()?;
        let writer = ChildStdin::from_std(OwnedFd::from(writer).into())?;
        let child = command.stdin(gauge.try_clone()?).spawn()?;
        Ok((child, Inlet { writer, gauge }))
    }

    /// Asks the system, since the runtime may not yet have heard of the latest bytes.
    pub fn has_unread(pipe: &impl AsFd) -> io::Result<bool> {
        Ok(rustix::io::ioctl_fionread(pipe)? > 0)
    }
}

/// This platform cannot measure a pipe, so a handler is taken to be always ready.
#[cfg(not(unix))]
mod platform {
    use super::{Child, Command, Inlet, io};

    pub struct Gauge;

    pub fn spawn(command: &mut Command) -> io::Result<(Child, Inlet)> {
        let mut child = command.stdin(std::process::Stdio::piped()).spawn()?;
        let writer = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let gauge = Gauge;
        Ok((child, Inlet { writer, gauge }))
    }

    pub fn has_unread<T>(_pipe: &T) -> io::Result<bool> {
        Ok(false)
    }
}

//! Runs a shell command as the handler of one message.

use std::fmt;
use std::io::{self, Write};
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use avropub::{Done, Job};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::watch;

use super::process_group::ProcessGroup;

/// The most that a command may print for one message.
pub const MAX_OUTPUT_MIB: usize = 64;
/// How much of what a failed command says goes into the dead letter.
pub const ERROR_BYTES: usize = 1000;
/// How long a command's output is still read after it has exited. There must be a limit, because
/// a child that it left running may keep the pipe open for ever.
pub const LAST_OUTPUT: Duration = Duration::from_millis(200);

const SHELL: &str = if cfg!(windows) { "cmd" } else { "sh" };
const SHELL_FLAG: &str = if cfg!(windows) { "/C" } else { "-c" };

/// What is done with a command's standard output.
#[derive(Clone, Copy)]
pub enum Stdout {
    /// It is read as JSON Lines, which are the handler's outputs.
    Outputs,
    /// It goes to this process's standard output.
    PassedOn,
}

/// Runs `line` with the message on its standard input.
///
/// If the future is dropped, the command is killed with all that it has started.
pub async fn execute(
    line: Arc<str>,
    job: Job<IgnoredAny>,
    stdout: Stdout,
) -> Result<Done, avropub::worker::Failure> {
    let mut message = Vec::new();
    job.delivery.write_json_line(&mut message)?;

    let mut command = shell_command(&line, stdout);
    command.env("AVROPUB_ATTEMPT", job.attempt.to_string());
    let group = ProcessGroup::start_for(&mut command).map_err(cannot_run)?;
    let child = command.spawn().map_err(cannot_run)?;
    let finished = communicate(child, &message).await?;
    group.release().await;

    if !finished.ended.status.success() {
        return Err(format!("the command {}", finished.ended).into());
    }
    parse_outputs(&finished.stdout)
        .map_err(|cause| format!("the command's output is not JSON Lines: {cause}").into())
}

pub fn cannot_run(cause: io::Error) -> String {
    format!("cannot run {SHELL}: {cause}")
}

pub fn shell_command(line: &str, stdout: Stdout) -> Command {
    let mut command = Command::new(SHELL);
    command.args([SHELL_FLAG, line]).kill_on_drop(true);
    command.stdin(Stdio::piped()).stderr(Stdio::piped());
    command.stdout(match stdout {
        Stdout::Outputs => Stdio::piped(),
        Stdout::PassedOn => Stdio::inherit(),
    });
    command
}

/// How a command ended. It is shown as the rest of a sentence about that command.
#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub end_of_stderr: String,
}

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ended with {}", self.status)?;
        if !self.end_of_stderr.is_empty() {
            write!(f, ": {}", self.end_of_stderr)?;
        }
        Ok(())
    }
}

struct Finished {
    ended: Ended,
    stdout: Vec<u8>,
}

/// Writes the child's input and reads its output at the same time, until it has exited.
async fn communicate(mut child: Child, input: &[u8]) -> io::Result<Finished> {
    let (announce_exit, exited) = watch::channel(false);
    let read_stdout = read_outputs(child.stdout.take(), exited.clone());
    let read_stderr = pass_on_errors(child.stderr.take(), exited);
    let stdin = child.stdin.take();
    let wait = async {
        let status = tokio::select! {
            status = child.wait() => status,
            () = feed(stdin, input) => child.wait().await,
        };
        announce_exit.send_replace(true);
        status
    };
    let (status, stdout, end_of_stderr) = tokio::try_join!(wait, read_stdout, read_stderr)?;
    let ended = Ended {
        status,
        end_of_stderr,
    };
    Ok(Finished { ended, stdout })
}

async fn feed(stdin: Option<ChildStdin>, message: &[u8]) {
    if let Some(mut stdin) = stdin {
        // A command need not read its input.
        let _ = stdin.write_all(message).await;
    }
}

async fn read_outputs(
    stdout: Option<impl AsyncRead + Unpin>,
    exited: watch::Receiver<bool>,
) -> io::Result<Vec<u8>> {
    let mut printed = Vec::new();
    read_pipe(stdout, exited, |chunk| {
        if printed.len() + chunk.len() > MAX_OUTPUT_MIB * 1024 * 1024 {
            return Err(io::Error::other(format!(
                "the command printed more than {MAX_OUTPUT_MIB} MiB"
            )));
        }
        printed.extend_from_slice(chunk);
        Ok(())
    })
    .await?;
    Ok(printed)
}

/// Copies a command's standard error to ours, and returns its end.
pub async fn pass_on_errors(
    stderr: Option<impl AsyncRead + Unpin>,
    exited: watch::Receiver<bool>,
) -> io::Result<String> {
    let mut end = Vec::new();
    read_pipe(stderr, exited, |chunk| {
        // With our own standard error closed, there is nowhere to report that.
        let _ = io::stderr().write_all(chunk);
        end.extend_from_slice(chunk);
        end.drain(..end.len().saturating_sub(ERROR_BYTES));
        Ok(())
    })
    .await?;
    Ok(String::from_utf8_lossy(&end).trim().to_owned())
}

/// Reads until the pipe is closed, or it is empty and the command exited [`LAST_OUTPUT`] ago.
async fn read_pipe(
    pipe: Option<impl AsyncRead + Unpin>,
    mut exited: watch::Receiver<bool>,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut give_up = pin!(async {
        let _ = exited.wait_for(|has_exited| *has_exited).await;
        tokio::time::sleep(LAST_OUTPUT).await;
    });
    let mut chunk = vec![0; 64 * 1024];
    loop {
        let count = tokio::select! {
            biased;
            count = pipe.read(&mut chunk) => count?,
            () = &mut give_up => 0,
        };
        if count == 0 {
            return Ok(());
        }
        take(&chunk[..count])?;
    }
}

fn parse_outputs(printed: &[u8]) -> serde_json::Result<Done> {
    let mut done = Done::default();
    for output in serde_json::Deserializer::from_slice(printed).into_iter::<&RawValue>() {
        done = done.output(output?);
    }
    Ok(done)
}

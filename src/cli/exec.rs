//! Runs a shell command as the handler of one message.

use std::io::{self, Write};
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use avropub::{Done, Job};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, Command};
use tokio::sync::watch;

use super::process_group::ProcessGroup;

/// The most that a command may print for one message.
const OUTPUT_BYTES: usize = 64 * 1024 * 1024;
/// How much of the end of a failed command's standard error goes into the dead letter.
const ERROR_BYTES: usize = 1000;
/// How long a command's output is read after it has exited. A child that it left running may keep the pipe open for ever.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

/// Runs `line` with the message on its standard input. Unless `keeps_outputs` is set, what it prints is passed on.
///
/// If the future is dropped, the command is killed with all that it has started.
pub async fn execute(
    line: Arc<str>,
    job: Job<IgnoredAny>,
    keeps_outputs: bool,
) -> Result<Done, avropub::worker::Failure> {
    let mut message = Vec::new();
    job.delivery.write_json_line(&mut message)?;

    let (shell, flag) = if cfg!(windows) {
        ("cmd", "/C")
    } else {
        ("sh", "-c")
    };
    let mut command = Command::new(shell);
    command
        .args([flag, &line])
        .env("AVROPUB_ATTEMPT", job.attempt.to_string())
        .kill_on_drop(true);
    command.stdin(Stdio::piped()).stderr(Stdio::piped());
    command.stdout(if keeps_outputs {
        Stdio::piped()
    } else {
        Stdio::inherit()
    });
    let cannot_run = |cause| format!("cannot run {shell}: {cause}");
    let group = ProcessGroup::start_for(&mut command).map_err(cannot_run)?;
    let mut child = command.spawn().map_err(cannot_run)?;

    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (announce_exit, exited) = watch::channel(false);
    let run = async {
        let status = tokio::select! {
            status = child.wait() => status,
            () = feed(stdin, &message) => child.wait().await,
        };
        announce_exit.send_replace(true);
        status
    };
    let (status, printed, complaint) = tokio::try_join!(
        run,
        read_outputs(stdout, exited.clone()),
        pass_on_errors(stderr, exited)
    )?;
    group.release().await;

    if status.success() {
        Ok(parse_outputs(&printed)
            .map_err(|cause| format!("the command's output is not JSON Lines: {cause}"))?)
    } else if complaint.is_empty() {
        Err(format!("the command ended with {status}").into())
    } else {
        Err(format!("the command ended with {status}: {complaint}").into())
    }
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
        if printed.len() + chunk.len() > OUTPUT_BYTES {
            return Err(io::Error::other(format!(
                "the command printed more than {} MiB",
                OUTPUT_BYTES >> 20
            )));
        }
        printed.extend_from_slice(chunk);
        Ok(())
    })
    .await?;
    Ok(printed)
}

/// Copies a command's standard error to ours, and returns its end.
async fn pass_on_errors(
    stderr: Option<impl AsyncRead + Unpin>,
    exited: watch::Receiver<bool>,
) -> io::Result<String> {
    let mut end = Vec::new();
    read_pipe(stderr, exited, |chunk| {
        // With our own standard error closed there is nobody left to tell.
        let _ = io::stderr().write_all(chunk);
        end.extend_from_slice(chunk);
        end.drain(..end.len().saturating_sub(ERROR_BYTES));
        Ok(())
    })
    .await?;
    Ok(String::from_utf8_lossy(&end).trim().to_owned())
}

/// Reads until the pipe is closed, or until it is empty and the command exited [`LAST_OUTPUT`] ago.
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

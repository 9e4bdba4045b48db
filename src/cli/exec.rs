//! Runs a shell command as the handler of one message.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use avropub::{Done, Job};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

/// The most that a command may print for one message.
const OUTPUT_BYTES: u64 = 64 * 1024 * 1024;
/// How much of the end of a failed command's standard error goes into the dead letter.
const ERROR_BYTES: usize = 1000;

/// Kills a command that is given up on, with all that it has started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(group) = self.0.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)) {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}

/// The message reaches the command only through its standard input. With no use for outputs, what it prints is passed on.
pub async fn execute(line: Arc<str>, job: Job<IgnoredAny>, keeps_outputs: bool) -> Result<Done, avropub::Failure> {
    let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let mut command = Command::new(shell);
    command.args([flag, &line]).env("AVROPUB_ATTEMPT", job.attempt.to_string()).kill_on_drop(true);
    command.stdin(Stdio::piped()).stderr(Stdio::piped()).stdout(if keeps_outputs {
        Stdio::piped()
    } else {
        Stdio::inherit()
    });
    // In a group of its own it is spared the terminal's Ctrl-C, and can finish.
    #[cfg(unix)]
    command.process_group(0);
    let mut running = Running(command.spawn().map_err(|cause| format!("cannot run {shell}: {cause}"))?);
    let (stdin, stdout, stderr) = (running.0.stdin.take(), running.0.stdout.take(), running.0.stderr.take());

    let mut message = Vec::new();
    job.delivery.write_json_line(&mut message)?;
    let feed = async {
        // A command need not read its input.
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(&message).await;
        }
        Ok(())
    };
    let errors = tokio::spawn(pass_on_errors(stderr));
    let ((), printed) = tokio::try_join!(feed, read_outputs(stdout))?;
    let status = running.0.wait().await?;
    // Something that the command left running may keep its standard error open for ever.
    let complaint = tokio::time::timeout(Duration::from_millis(200), errors)
        .await
        .ok()
        .and_then(|end| end.ok()?.ok())
        .unwrap_or_default();
    if !status.success() {
        return Err(format!(
            "the command ended with {status}{}{complaint}",
            if complaint.is_empty() { "" } else { ": " }
        )
        .into());
    }
    let mut outputs = serde_json::Deserializer::from_slice(&printed).into_iter::<&RawValue>();
    let done = outputs.try_fold(Done::default(), |done, output| output.map(|output| done.output(output)));
    Ok(done.map_err(|cause| format!("the command's output is not JSON Lines: {cause}"))?)
}

async fn read_outputs(stdout: Option<impl AsyncRead + Unpin>) -> std::io::Result<Vec<u8>> {
    let mut printed = Vec::new();
    if let Some(stdout) = stdout
        && stdout.take(OUTPUT_BYTES + 1).read_to_end(&mut printed).await? as u64 > OUTPUT_BYTES
    {
        return Err(std::io::Error::other(format!("the command printed more than {} MiB", OUTPUT_BYTES >> 20)));
    }
    Ok(printed)
}

/// Copies a command's standard error to ours, and returns its end.
async fn pass_on_errors(stderr: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let (Some(mut stderr), mut end, mut chunk) = (stderr, Vec::new(), vec![0; 4096]) else { return Ok(String::new()) };
    loop {
        let count = stderr.read(&mut chunk).await?;
        if count == 0 {
            return Ok(String::from_utf8_lossy(&end).trim().to_owned());
        }
        let _ = std::io::Write::write_all(&mut std::io::stderr(), &chunk[..count]);
        end.extend(&chunk[..count]);
        end.drain(..end.len().saturating_sub(ERROR_BYTES));
    }
}

//! `work`: a worker whose handler is a command, in any language.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use avropub::{Polling, Worker, parse_duration};

use super::consume::Reading;
use super::exec::execute;
use super::exit::{Ended, Exit, Failure};
use super::{Global, signals, terminal};

#[derive(clap::Args)]
pub struct Options {
    #[arg(required_unless_present = "input")]
    queue: Option<String>,
    /// A shell command. It gets the message as JSON on standard input, prints outputs as JSON Lines, and exits with 0 on success
    #[arg(long, value_name = "CMD")]
    exec: String,
    /// Publish the outputs under this schema key; it may be given several times
    #[arg(long, value_name = "KEY")]
    to: Vec<String>,
    /// Send start, complete and error events to this queue
    #[arg(long, value_name = "QUEUE")]
    feedback: Option<String>,
    /// The worker's name in feedback and logs
    #[arg(long)]
    name: Option<String>,
    /// Kill a command that takes longer than this, and count it as failed
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    handler_timeout: Option<Duration>,
    /// Poll at this interval, in place of having messages pushed
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    poll: Option<Duration>,
    #[command(flatten)]
    reading: Reading,
    /// Run the command once on this JSON file, with no broker
    #[arg(long, value_name = "FILE", requires = "output")]
    input: Option<PathBuf>,
    /// With --input: write the outputs to this file as a JSON array
    #[arg(long, value_name = "FILE", requires = "input")]
    output: Option<PathBuf>,
}

pub async fn run(global: &Global, options: Options) -> Ended {
    let (command, keeps_outputs) = (Arc::<str>::from(options.exec), !options.to.is_empty() || options.input.is_some());
    let handler = move |job| execute(Arc::clone(&command), job, keeps_outputs);
    let mut worker = Worker::new(options.queue.as_deref().unwrap_or_default());
    worker = options.handler_timeout.into_iter().fold(worker, Worker::handler_timeout);
    if let (Some(input), Some(output)) = (&options.input, &options.output) {
        return Ok(worker.run_file(input, output, handler).await.map(|()| Exit::Fine)?);
    }
    worker = options.to.iter().map(String::as_str).fold(worker, Worker::to);
    worker = options.feedback.as_deref().into_iter().fold(worker, Worker::feedback);
    worker = options.name.as_deref().into_iter().fold(worker, Worker::name);
    worker = options.reading.limit.into_iter().fold(worker, Worker::limit);
    worker = options.reading.timeout.into_iter().fold(worker, Worker::idle_timeout);
    worker = options.reading.reader_version.into_iter().fold(worker, Worker::reader_version);
    worker = options
        .poll
        .map(|interval| Polling { interval, jitter: interval / 5, batch: usize::MAX })
        .into_iter()
        .fold(worker, Worker::poll);
    let worked = worker.until(signals::stop()?).run(global.config()?, handler).await?;

    let stopped = worked.stop.map(|cause| Failure::from(cause).report());
    terminal::say(format_args!("{} finished, {} dead; outputs: {}", worked.finished, worked.dead, worked.outputs));
    if global.json {
        terminal::print_json(
            &serde_json::json!({"finished": worked.finished, "dead": worked.dead, "outputs": worked.outputs}),
        )?;
    }
    Ok(stopped.unwrap_or(if worked.dead > 0 { Exit::Dead } else { Exit::of(worked.outputs, None) }))
}

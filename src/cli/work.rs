//! `work`: a worker whose handler is a command, in any language, or that forwards each value.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use avropub::config::parse_duration;
use avropub::worker::{Polling, Worked};
use avropub::{Publisher, Worker};
use serde_json::json;

use super::consume::Reading;
use super::exec::{Stdout, execute};
use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::logging::say;
use super::operations::Listen;
use super::persistent::Pool;
use super::{signals, terminal};

#[derive(clap::Args)]
pub struct Options {
    /// The queue to take messages from
    #[arg(required_unless_present = "input")]
    queue: Option<String>,
    /// The shell command to run. It gets the message as JSON on standard input, prints its outputs
    /// as JSON Lines, and exits with 0 on success. Without it, each value itself is the output
    #[arg(long, value_name = "CMD", required_unless_present = "to")]
    exec: Option<String>,
    /// Keep the command running. It reads one message on each line, and answers each with a line
    /// {"outputs": [...]} or {"error": "..."}
    #[arg(long, requires = "exec")]
    persistent: bool,
    /// Publish the outputs under this schema key. It may be given several times
    #[arg(long, value_name = "KEY")]
    to: Vec<String>,
    /// Send start, complete and error events to this queue
    #[arg(long, value_name = "QUEUE")]
    feedback: Option<String>,
    /// The worker's name in feedback and logs
    #[arg(long)]
    name: Option<String>,
    /// Kill a command that takes longer than this, and count it as failed
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "exec")]
    handler_timeout: Option<Duration>,
    /// Poll the queue at this interval instead of subscribing to it
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    poll: Option<Duration>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    operations: Listen,
    /// Run the command once on this JSON file, without a broker
    #[arg(
        long,
        value_name = "FILE",
        requires_all = ["output", "exec"],
        conflicts_with = "listen"
    )]
    input: Option<PathBuf>,
    /// With --input: write the outputs to this file as a JSON array
    #[arg(long, value_name = "FILE", requires = "input")]
    output: Option<PathBuf>,
}

impl Options {
    fn worker(&self) -> Worker {
        let mut worker = Worker::new(self.queue.as_deref().unwrap_or_default());
        for key in &self.to {
            worker = worker.to(key);
        }
        if let Some(queue) = &self.feedback {
            worker = worker.feedback(queue);
        }
        if let Some(name) = &self.name {
            worker = worker.name(name);
        }
        // A pool times its own handlers, so that the time they take to start is left out.
        if let Some(timeout) = self.handler_timeout
            && !self.persistent
        {
            worker = worker.handler_timeout(timeout);
        }
        if let Some(limit) = self.reading.limit {
            worker = worker.limit(limit);
        }
        if let Some(idle) = self.reading.timeout {
            worker = worker.idle_timeout(idle);
        }
        if let Some(version) = self.reading.reader_version {
            worker = worker.reader_version(version);
        }
        if let Some(interval) = self.poll {
            worker = worker.poll(Polling {
                interval,
                jitter: interval / 5,
                batch: usize::MAX,
            });
        }
        worker
    }

    fn stdout(&self) -> Stdout {
        if self.to.is_empty() && self.input.is_none() {
            Stdout::PassedOn
        } else {
            Stdout::Outputs
        }
    }

    fn pool(&self, command: &str, publisher: Option<Publisher>) -> Arc<Pool> {
        Pool::new(command, self.stdout(), self.handler_timeout, publisher)
    }

    async fn run_file(&self, command: &str, input: &Path, output: &Path) -> avropub::Result<()> {
        if !self.persistent {
            let handler = |job| execute(command.into(), job, self.stdout());
            return self.worker().run_file(input, output, handler).await;
        }
        let pool = self.pool(command, None);
        let handler = |job| Arc::clone(&pool).handle(job);
        let ran = self.worker().run_file(input, output, handler).await;
        pool.close().await;
        ran
    }

    async fn run_queue(
        &self,
        worker: Worker,
        publisher: &Publisher,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> avropub::Result<Worked> {
        match &self.exec {
            None => worker.until(stop).forward(publisher).await,
            Some(command) if self.persistent => {
                let pool = self.pool(command, Some(publisher.clone()));
                pool.work(worker, publisher, stop).await
            }
            Some(command) => {
                let command = Arc::<str>::from(command.as_str());
                let stdout = self.stdout();
                let handler = move |job| execute(Arc::clone(&command), job, stdout);
                worker.until(stop).run_with(publisher, handler).await
            }
        }
    }
}

pub async fn run(global: &Global, options: Options) -> Ended {
    if let (Some(input), Some(output)) = (&options.input, &options.output)
        && let Some(command) = &options.exec
    {
        options.run_file(command, input, output).await?;
        return Ok(Exit::Fine);
    }
    let stop = signals::stop()?;
    let worker = options.worker();
    let prepared = options.operations.prepare()?;
    let publisher = Publisher::open(global.config()?).await?;
    let readiness = worker.readiness();
    let ready = move || readiness.check().map_err(|why| why.to_string());
    let running = prepared.start(&publisher, ready).await?;
    let worked = options.run_queue(worker, &publisher, stop).await;
    running.stop().await;
    publisher.close().await?;
    let worked = worked?;

    let exit = match worked.stop {
        Some(cause) => Failure::from(cause).report(),
        None if worked.dead > 0 => Exit::Dead,
        None => Exit::of(worked.outputs, None),
    };
    say(format_args!(
        "{} finished, {} dead; outputs: {}",
        worked.finished, worked.dead, worked.outputs
    ));
    if worked.unacknowledged > 0 {
        say(format_args!(
            "{} more were handled but could not be acknowledged, so the broker delivers them again",
            worked.unacknowledged
        ));
    }
    if global.json {
        terminal::print_json(&json!({
            "finished": worked.finished,
            "unacknowledged": worked.unacknowledged,
            "dead": worked.dead,
            "outputs": worked.outputs,
        }))?;
    }
    Ok(exit)
}

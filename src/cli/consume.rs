//! `consume` and `tail`.

use std::io::{self, Write};
use std::time::Duration;

use avropub::config::{Version, parse_duration};
use avropub::consumer::{Offset, Subscribe, Subscription};
use avropub::{Consumer, Delivery};

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::logging::say;
use super::{signals, terminal};

#[derive(clap::Args)]
pub struct Consume {
    /// The queue to read
    queue: String,
    /// Leave the messages in the queue, and stop at its end
    #[arg(long)]
    peek: bool,
    /// For a stream queue, where to start: first, last, next, a number, or a time
    #[arg(long, value_name = "WHERE", conflicts_with = "peek")]
    offset: Option<Offset>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
pub struct Tail {
    /// A pattern for the routing key: * matches one word, and # any number of words. On the local
    /// bus, a message with no routing key is matched by its subject
    #[arg(default_value = "#")]
    topic: String,
    /// Needed on RabbitMQ. While tail runs, a message that no other queue takes is confirmed and
    /// lost, instead of becoming a dead letter
    #[arg(long)]
    bind: bool,
    #[command(flatten)]
    reading: Reading,
}

/// The arguments of every command that receives.
#[derive(clap::Args)]
pub struct Reading {
    /// Stop after N messages, dead letters included
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Stop when no message has arrived for this long, such as 1s or 5m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Convert each message to this version of its subject, or to `latest`
    #[arg(long, value_name = "N")]
    pub reader_version: Option<Version>,
}

pub async fn consume(global: &Global, options: Consume) -> Ended {
    let mut subscribe = Consumer::open(global.config()?)?.queue(&options.queue);
    if let Some(offset) = options.offset {
        subscribe = subscribe.offset(offset);
    }
    if options.peek {
        subscribe = subscribe.peek();
    }
    let subscription = options.reading.start(subscribe).await?;
    print(subscription).await
}

pub async fn tail(global: &Global, options: Tail) -> Ended {
    let config = global.config()?;
    if !config.uses_local_bus() && !options.bind {
        return Err(Failure::Other(
            "on RabbitMQ, tail binds a queue of its own, so while it runs a message that no other \
             queue takes is confirmed and lost; give --bind to accept that, or use \
             `consume QUEUE --peek`"
                .into(),
        ));
    }
    let ready = format!("watching {} on {}", options.topic, config.destination(None));
    let subscribe = Consumer::open(config)?.watch(&options.topic);
    let subscription = options.reading.start(subscribe).await?;
    say(ready);
    print(subscription).await
}

impl Reading {
    async fn start(&self, mut subscribe: Subscribe) -> Result<Subscription, Failure> {
        if let Some(limit) = self.limit {
            subscribe = subscribe.limit(limit);
        }
        if let Some(idle) = self.timeout {
            subscribe = subscribe.timeout(idle);
        }
        if let Some(version) = self.reader_version {
            subscribe = subscribe.reader_version(version);
        }
        Ok(subscribe.until(signals::stop()?).start().await?)
    }
}

/// Asking for a batch acknowledges the one before, so nothing is acknowledged until it is written.
async fn print(mut subscription: Subscription) -> Ended {
    let mut out = terminal::bulk_output()?;
    let mut count = 0;
    let mut exit = Exit::Fine;
    loop {
        let batch = match subscription.next_batch().await {
            Ok(batch) if batch.is_empty() => break,
            Ok(batch) => batch,
            Err(cause) => {
                exit = Failure::from(cause).report();
                break;
            }
        };
        count += batch.len();
        match write_batch(out, batch).await {
            Ok(flushed) => out = flushed,
            Err(cause) => {
                subscription.abandon().await;
                return Err(cause.into());
            }
        }
    }

    let dead = subscription.dead();
    if dead == 0 {
        say(format_args!("{count} message(s)"));
        return Ok(exit);
    }
    say(format_args!(
        "{count} message(s), and {dead} dead; see `avropub dlq list`"
    ));
    match exit {
        Exit::Fine => Ok(Exit::Dead),
        stopped => Ok(stopped),
    }
}

/// It writes on another thread, so that a second signal is heard while the reader is slow.
async fn write_batch<W: Write + Send + 'static>(mut out: W, batch: Vec<Delivery>) -> io::Result<W> {
    let writing = tokio::task::spawn_blocking(move || {
        for delivery in &batch {
            delivery.write_json_line(&mut out)?;
        }
        out.flush()?;
        Ok(out)
    });
    writing.await.map_err(io::Error::other)?
}

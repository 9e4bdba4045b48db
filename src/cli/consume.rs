//! `consume` and `tail`.

use std::io::{self, Write};
use std::time::Duration;

use avropub::config::{Version, parse_duration};
use avropub::consumer::{Offset, Subscribe, Subscription};
use avropub::{Consumer, Delivery};

use super::exit::{Ended, Exit, Failure};
use super::{Global, signals, terminal};

#[derive(clap::Args)]
pub struct Consume {
    queue: String,
    /// Leave the queue as it is, and stop at its end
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
    /// A pattern for the routing key, or on the local bus for the subject of a message that has none: * is one word, # any number
    #[arg(default_value = "#")]
    topic: String,
    /// Allow it on RabbitMQ, where messages that no other queue takes are then confirmed and not returned
    #[arg(long)]
    bind: bool,
    #[command(flatten)]
    reading: Reading,
}

/// The arguments of every command that receives.
#[derive(clap::Args)]
pub struct Reading {
    /// Stop after so many messages, dead letters included
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Stop when nothing has come for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Give every value the shape of this version of its subject, or of `latest`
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
    print(options.reading.start(subscribe).await?).await
}

pub async fn tail(global: &Global, options: Tail) -> Ended {
    let config = global.config()?;
    if !config.uses_local_bus() && !options.bind {
        return Err(Failure::Other(
            "on RabbitMQ tail needs a binding of its own, and while it runs a message that no other queue takes is confirmed and lost to them; give --bind to accept that, or use `consume QUEUE --peek`".into(),
        ));
    }
    let ready = format!("watching {} on {}", options.topic, config.destination(None));
    let subscription = options
        .reading
        .start(Consumer::open(config)?.watch(&options.topic))
        .await?;
    terminal::say(ready);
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

/// A batch is acknowledged when the next is asked for, and so only once it is written out.
async fn print(mut subscription: Subscription) -> Ended {
    let mut out = terminal::bulk_output()?;
    let mut count = 0;
    let stopped = loop {
        let batch = match subscription.next_batch().await {
            Ok(batch) if batch.is_empty() => break None,
            Ok(batch) => batch,
            Err(cause) => break Some(Failure::from(cause).report()),
        };
        count += batch.len();
        match write_batch(out, batch).await {
            Ok(flushed) => out = flushed,
            Err(cause) => {
                subscription.abandon().await;
                return Err(cause.into());
            }
        }
    };
    let dead = subscription.dead();
    if dead == 0 {
        terminal::say(format_args!("{count} message(s)"));
        return Ok(stopped.unwrap_or(Exit::Fine));
    }
    terminal::say(format_args!(
        "{count} message(s), and {dead} dead; see `avropub dlq list`"
    ));
    Ok(stopped.unwrap_or(Exit::Dead))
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

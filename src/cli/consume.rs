//! `consume` and `tail`.

use std::io::Write;
use std::time::Duration;

use avropub::{Consumer, Offset, Subscribe, Version, parse_duration};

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
    let subscribe = Consumer::open(global.config()?)?.queue(&options.queue);
    let subscribe = options.offset.into_iter().fold(subscribe, Subscribe::offset);
    print(if options.peek { subscribe.peek() } else { subscribe }, options.reading, None).await
}

pub async fn tail(global: &Global, options: Tail) -> Ended {
    let config = global.config()?;
    if !config.uses_local_bus() && !options.bind {
        return Err(Failure::Other(
            "on RabbitMQ tail needs a binding of its own, and while it runs a message that no other queue takes is confirmed and lost to them; give --bind to accept that, or use `consume QUEUE --peek`".into(),
        ));
    }
    let ready = format!("watching {} on {}", options.topic, config.destination(None));
    print(Consumer::open(config)?.watch(&options.topic), options.reading, Some(ready)).await
}

async fn print(mut subscribe: Subscribe, reading: Reading, ready: Option<String>) -> Ended {
    subscribe = subscribe.limit(reading.limit.unwrap_or(u64::MAX)).until(signals::stop()?);
    subscribe = reading.timeout.into_iter().fold(subscribe, Subscribe::timeout);
    subscribe = reading.reader_version.into_iter().fold(subscribe, Subscribe::reader_version);
    let (mut subscription, mut out, mut count) = (subscribe.start().await?, terminal::bulk_output()?, 0);
    ready.iter().for_each(terminal::say);
    let stopped = loop {
        let batch = match subscription.next_batch().await {
            Ok(batch) if !batch.is_empty() => batch,
            end => break end.err().map(|cause| Failure::from(cause).report()),
        };
        count += batch.len();
        // On another thread, so that a second signal is heard while a reader is slow.
        let write = move || {
            batch
                .iter()
                .try_for_each(|delivery| delivery.write_json_line(&mut out))
                .and_then(|()| out.flush())
                .map(|()| out)
        };
        match tokio::task::spawn_blocking(write).await.map_err(std::io::Error::other).flatten() {
            Ok(flushed) => out = flushed,
            Err(cause) => {
                subscription.abandon().await;
                return Err(cause.into());
            }
        }
    };
    let dead = subscription.dead();
    terminal::say(format_args!(
        "{count} message(s){}",
        if dead > 0 { format!(", and {dead} dead; see `avropub dlq list`") } else { String::new() }
    ));
    Ok(stopped.unwrap_or(if dead > 0 { Exit::Dead } else { Exit::Fine }))
}

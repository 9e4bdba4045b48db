//! `serve`: the library's standalone server, with a Prometheus recorder and signal handling.

use std::net::SocketAddr;

use avropub::model::Counts;
use avropub::server::Standalone;
use serde_json::json;

use super::exit::{Ended, Exit};
use super::global::Global;
use super::logging::say;
use super::operations::resolve;
use super::relay::report_rows_left;
use super::sending::report_outbox;
use super::signals::{self, Hangups};
use super::{probes, terminal};

#[derive(clap::Args)]
pub struct Options {
    /// Where to listen. A port alone is on 127.0.0.1. An address that is not loopback needs
    /// server.token
    #[arg(long, value_name = "[HOST:]PORT", default_value = "127.0.0.1:8420")]
    #[arg(value_parser = resolve)]
    listen: SocketAddr,
    /// Also publish the rows of the outbox table, as `relay` does
    #[arg(long)]
    relay: bool,
    /// For an application's tests: reach no broker and no database, confirm every valid message,
    /// and keep history in a temporary folder
    #[arg(long, conflicts_with = "relay")]
    sandbox: bool,
}

pub async fn run(global: &Global, options: Options) -> Ended {
    let config = if options.sandbox {
        global.sandbox_config()?
    } else {
        global.config()?
    };
    let stop = signals::stop()?;
    let hangups = Hangups::listen()?;
    let with_metrics = probes::options_with_metrics()?;
    let server = Standalone::open(config, options.listen, with_metrics).await?;

    let mut relay = None;
    if options.relay {
        relay = Some(server.open_relay().await?);
    }

    let publisher = server.publisher().clone();
    hangups.reload(&publisher);
    let url = format!("http://{}", server.address());
    let destination = publisher.config().destination(None);
    say(format_args!(
        "listening on {url}; destination: {destination}"
    ));
    report_outbox(&publisher, Counts::default());
    if global.json {
        terminal::print_json(&json!({"url": url, "destination": destination}))?;
    }

    // The relay ends first, because the server closes the publisher.
    let mut own = Counts::default();
    let until = async {
        let Some(relay) = relay else {
            return stop.await;
        };
        let ended = relay.run(stop).await;
        report_rows_left(&ended, &publisher);
        say(format_args!("relayed {}", ended.status.counts));
        own += ended.status.counts;
    };
    let counts = server.run(until).await?;
    own += counts;
    report_outbox(&publisher, own);
    say(format_args!("{counts}; destination: {destination}"));
    Ok(Exit::Fine)
}

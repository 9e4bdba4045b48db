//! `serve`: the library's standalone server, with a Prometheus recorder and signal handling.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use avropub::model::Counts;
use avropub::server::{self, Standalone};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use serde_json::json;

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::logging::say;
use super::sending::report_outbox;
use super::{signals, terminal};

const HISTOGRAM_BUCKET_SECONDS: [f64; 13] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0,
];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// The address and port to listen on. An address that is not loopback needs server.token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8420", value_parser = resolve)]
    listen: SocketAddr,
}

/// Prefers IPv4 if the name has several addresses.
fn resolve(text: &str) -> Result<SocketAddr, String> {
    let addresses = text
        .to_socket_addrs()
        .map_err(|cause| format!("{cause}; write it as 127.0.0.1:8420"))?;
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| "the name has no address".to_owned())
}

pub async fn run(global: &Global, options: Options) -> Ended {
    let config = global.config()?;
    let stop = signals::stop()?;
    let metrics = install_recorder()
        .map_err(|cause| Failure::Other(format!("cannot record metrics: {cause}")))?;
    let with_metrics = server::Options::default().metrics(move || metrics.render());
    let server = Standalone::open(config, options.listen, with_metrics).await?;

    let publisher = server.publisher().clone();
    let url = format!("http://{}", server.address());
    let destination = publisher.config().destination(None);
    say(format_args!(
        "listening on {url}; destination: {destination}"
    ));
    report_outbox(&publisher, Counts::default());
    if global.json {
        terminal::print_json(&json!({"url": url, "destination": destination}))?;
    }

    let counts = server.run(stop).await?;
    report_outbox(&publisher, counts);
    say(format_args!("{counts}; destination: {destination}"));
    Ok(Exit::Fine)
}

/// Installs the process's metrics recorder, and looks after it until the process ends.
fn install_recorder() -> Result<PrometheusHandle, BuildError> {
    let handle = PrometheusBuilder::new()
        .set_buckets(&HISTOGRAM_BUCKET_SECONDS)?
        .install_recorder()?;
    // A histogram keeps every sample until upkeep puts it in a bucket, and nobody may be scraping.
    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

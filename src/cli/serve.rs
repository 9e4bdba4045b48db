//! `serve`.

use std::net::{SocketAddr, ToSocketAddrs};

use avropub::model::Counts;

use super::exit::{Ended, Exit, Failure};
use super::sending::tell_outbox;
use super::terminal::{self, say};
use super::{Global, signals};
use crate::server::Server;

#[derive(clap::Args)]
pub struct Options {
    /// The address and port to listen on; one that is not loopback needs server.token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8420", value_parser = address)]
    listen: SocketAddr,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text
        .to_socket_addrs()
        .map_err(|cause| format!("{cause}; write it as 127.0.0.1:8420"))?;
    found
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| "the name has no address".to_owned())
}

pub async fn run(global: &Global, options: Options) -> Ended {
    let (config, stop) = (global.config()?, signals::stop()?);
    let server = Server::open(config, options.listen)
        .await
        .map_err(|cause| Failure::Other(cause.to_string()))?;
    let (url, publisher) = (
        format!("http://{}", server.address()),
        server.publisher().clone(),
    );
    let destination = publisher.config().destination(None);
    say(format_args!(
        "listening on {url}; destination: {destination}"
    ));
    tell_outbox(&publisher, Counts::default());
    if global.json {
        terminal::print_json(&serde_json::json!({"url": url, "destination": destination}))?;
    }
    let counts = server.run(stop).await?;
    tell_outbox(&publisher, counts);
    say(format_args!("{counts}; destination: {destination}"));
    Ok(Exit::Fine)
}

//! `serve`.

use super::Global;
use super::exit::{Ended, Failure};

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(_: &Global, _: Options) -> Ended {
    Err(Failure::Other("the service is not built yet".into()))
}

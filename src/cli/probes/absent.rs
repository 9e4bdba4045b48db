//! Refuses `--listen` in a build without the feature `server`.

use std::net::SocketAddr;

use avropub::{Publisher, relay};

use crate::cli::exit::Failure;

pub enum Planned {}

pub enum Serving {}

impl Planned {
    pub fn at(_: SocketAddr) -> Result<Planned, Failure> {
        let reason = "--listen needs a build with the feature `server`";
        Err(Failure::Other(reason.to_owned()))
    }

    pub fn with_relay(self, _: relay::Monitor) -> Planned {
        match self {}
    }

    pub async fn serve(
        self,
        _: &Publisher,
        _: impl Fn() -> Result<(), String>,
    ) -> Result<Serving, Failure> {
        match self {}
    }
}

impl Serving {
    pub async fn stop(self) {
        match self {}
    }
}

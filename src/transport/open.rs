//! Chooses the transport for a config's broker URL.

use std::sync::Arc;

use super::Transport;
use super::amqp::Amqp;
use super::local::LocalBus;
use super::sandbox::Sandbox;
use super::stream::Stream;
use crate::config::Config;
use crate::error::Result;

/// It does not connect yet.
pub(crate) fn open(config: &Config) -> Result<Arc<dyn Transport>> {
    let broker = config.broker()?;
    if config.is_sandbox() {
        Ok(Arc::new(Sandbox))
    } else if broker.is_local() {
        Ok(Arc::new(LocalBus::new(config)))
    } else if broker.is_stream() {
        Ok(Arc::new(Stream::new(broker)?))
    } else {
        Ok(Arc::new(Amqp::new(broker, &config.queues)?))
    }
}

//! RabbitMQ over AMQP 0-9-1.

mod connection;
mod inbox;
mod link;
mod topology;
mod wire;

use std::sync::Arc;

use connection::Dialer;

use super::{Attempt, Inbox, Link, Listen, Transport};
use crate::config::{Broker, Queue};
use crate::error::Result;

pub(super) struct Amqp {
    dialer: Dialer,
    exchange: String,
    queues: Vec<Queue>,
}

impl Amqp {
    pub fn new(broker: &Broker, queues: &[Queue]) -> Result<Amqp> {
        Ok(Amqp { dialer: Dialer::new(broker)?, exchange: broker.exchange.clone(), queues: queues.to_vec() })
    }
}

impl Transport for Amqp {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        Box::pin(async move { Ok(Box::new(link::AmqpLink::open(self.dialer.dial().await?).await?) as _) })
    }

    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        Box::pin(async move {
            Ok(Box::new(inbox::AmqpInbox::open(self.dialer.dial().await?, &self.exchange, listen).await?) as _)
        })
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        Box::pin(async move { topology::declare(self.dialer.dial().await?, &self.exchange, &self.queues).await })
    }

    fn examine(self: Arc<Self>, exchanges: Vec<String>) -> Attempt<'static, Vec<(String, Result<(), String>)>> {
        Box::pin(async move { topology::examine(self.dialer.dial().await?, &exchanges, &self.queues).await })
    }
}

//! RabbitMQ over AMQP 0-9-1.
//!
//! It is built on lapin's codec and not on lapin, which gives a return to whichever confirm settles
//! next, and whose threads and copies cost more than all the rest of a message's work.

mod acks;
mod connection;
mod fields;
mod inbox;
mod link;
mod reading;
mod topology;
mod writing;

use std::sync::Arc;

use connection::Connection;

use super::failover::Failover;
use super::{Attempt, Fault, Inbox, Link, Listen, Transport};
use crate::config::{Broker, Queue};
use crate::error::Result;

pub(super) struct Amqp {
    nodes: Failover,
    exchange: String,
    queues: Vec<Queue>,
}

impl Amqp {
    pub fn new(broker: &Broker, queues: &[Queue]) -> Result<Amqp> {
        Ok(Amqp { nodes: Failover::new(broker)?, exchange: broker.exchange.clone(), queues: queues.to_vec() })
    }

    async fn dial(&self) -> Result<Connection, Fault> {
        self.nodes.dial(|node| Connection::open(node, self.nodes.tls.as_ref())).await
    }
}

impl Transport for Amqp {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        Box::pin(async move { Ok(Box::new(link::AmqpLink::open(self.dial().await?).await?) as _) })
    }

    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        Box::pin(
            async move { Ok(Box::new(inbox::AmqpInbox::open(self.dial().await?, &self.exchange, listen).await?) as _) },
        )
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        Box::pin(async move { topology::declare(self.dial().await?, &self.exchange, &self.queues).await })
    }

    fn examine(self: Arc<Self>, exchanges: Vec<String>) -> Attempt<'static, Vec<(String, Result<(), String>)>> {
        Box::pin(async move { topology::examine(self.dial().await?, &exchanges, &self.queues).await })
    }
}

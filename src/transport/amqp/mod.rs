//! RabbitMQ over AMQP 0-9-1, on lapin.

mod acks;
mod examine;
mod faults;
mod giving_back;
mod headers;
mod inbox;
mod link;
mod lookout;
mod mend;
mod names;
mod prefetch;
mod properties;
mod returns;
mod session;
mod socket;
mod topology;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use session::Session;
use topology::Topology;

use super::failover::Failover;
use super::{Attempt, Check, Fault, Inbox, Link, Listen, Transport};
use crate::config::{Broker, Node, Queue};
use crate::error::Result;

pub(super) struct Amqp {
    nodes: Failover,
    topology: Topology,
    /// Whether any node has ever let us in.
    was_admitted: AtomicBool,
    /// The connection on which exchanges are looked for.
    lookout: tokio::sync::Mutex<Option<Session>>,
}

impl Amqp {
    pub fn new(broker: &Broker, queues: &[Queue]) -> Result<Amqp> {
        Ok(Amqp {
            nodes: Failover::new(broker)?,
            topology: Topology {
                exchange: broker.exchange.clone(),
                exchange_arguments: broker.exchange_arguments.clone(),
                queues: queues.to_vec(),
            },
            was_admitted: AtomicBool::new(false),
            lookout: tokio::sync::Mutex::default(),
        })
    }

    async fn dial(&self) -> Result<Session, Fault> {
        let session = self.nodes.dial(|node| self.dial_node(node)).await?;
        self.was_admitted.store(true, Relaxed);
        Ok(session)
    }

    async fn dial_node(&self, node: &Node) -> Result<Session, Fault> {
        let opened = Session::open(node, self.nodes.tls.as_ref()).await;
        opened.map_err(|cause| faults::on_connect(node, self.was_admitted.load(Relaxed), cause))
    }
}

impl Transport for Amqp {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        Box::pin(async move {
            let link = link::AmqpLink::open(self.dial().await?).await?;
            Ok(Box::new(link) as _)
        })
    }

    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        Box::pin(async move {
            let inbox =
                inbox::AmqpInbox::open(self.dial().await?, &self.topology.exchange, listen).await?;
            Ok(Box::new(inbox) as _)
        })
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        Box::pin(async move { self.topology.declare(self.dial().await?).await })
    }

    fn examine(self: Arc<Self>, exchanges: Vec<String>) -> Attempt<'static, Vec<Check>> {
        Box::pin(async move {
            examine::examine(self.dial().await?, &exchanges, &self.topology.queues).await
        })
    }

    fn missing_exchanges(self: Arc<Self>, exchanges: Vec<String>) -> Attempt<'static, Vec<String>> {
        Box::pin(async move { self.look_for(exchanges).await })
    }
}

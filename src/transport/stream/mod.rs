//! RabbitMQ streams, over the stream protocol.
//!
//! It is built on RabbitMQ's codec and not on its client, which has no sub-entry batches and only
//! logs a batch that it could not write. Receiving goes over AMQP.

mod connection;
mod link;
mod socket;
mod wire;

use std::sync::Arc;

use rabbitmq_stream_protocol::commands::create_stream::CreateStreamCommand;
use rabbitmq_stream_protocol::commands::declare_publisher::DeclarePublisherCommand;
use rabbitmq_stream_protocol::commands::metadata::MetadataCommand;
use rabbitmq_stream_protocol::{ResponseCode, ResponseKind};

use connection::Connection;

use super::amqp::Amqp;
use super::failover::Failover;
use super::{Attempt, Fault, FaultKind, Inbox, Link, Listen, Transport};
use crate::config::{Broker, Node};
use crate::error::Result;

pub(super) struct Stream {
    name: String,
    nodes: Failover,
    amqp: Arc<Amqp>,
}

impl Stream {
    pub fn new(broker: &Broker) -> Result<Stream> {
        let over_amqp = Broker {
            nodes: broker.nodes.iter().map(Node::over_amqp).collect(),
            exchange: String::new(),
            ..broker.clone()
        };
        Ok(Stream {
            name: broker.exchange.clone(),
            nodes: Failover::new(broker)?,
            amqp: Arc::new(Amqp::new(&over_amqp, &[])?),
        })
    }

    /// The node that leads the stream, unless that is the one at hand.
    async fn other_leader(&self, connection: &mut Connection, node: &Node) -> Result<Option<Node>, Fault> {
        let ResponseKind::Metadata(metadata) =
            connection.call(MetadataCommand::new(0, vec![self.name.clone()])).await?
        else {
            return Err(connection.unexpected_reply());
        };
        let stream = metadata.stream_metadata.first().ok_or_else(|| connection.unexpected_reply())?;
        connection.check(&stream.code, &self.name)?;
        let leader = metadata.brokers.iter().find(|broker| broker.reference == stream.leader_reference);
        let leader = leader.filter(|leader| connection.advertised != format!("{}:{}", leader.host, leader.port));
        Ok(leader.and_then(|leader| Some(node.at(&leader.host, leader.port.try_into().ok()?))))
    }

    async fn publisher(&self, node: &Node) -> Result<Connection, Fault> {
        let mut connection = Connection::open(node, self.nodes.tls.as_ref()).await?;
        // Any node passes messages on to the leader, so one that cannot be reached from here only costs a hop.
        if let Some(leader) = self.other_leader(&mut connection, node).await? {
            match tokio::time::timeout(super::failover::TIMEOUT / 3, Connection::open(&leader, self.nodes.tls.as_ref()))
                .await
            {
                Ok(Ok(direct)) => connection = direct,
                _ => tracing::debug!(
                    "cannot reach the stream's leader at {}, so messages go by way of {}",
                    leader.address(),
                    node.address()
                ),
            }
        }
        let code =
            connection.command(DeclarePublisherCommand::new(0, wire::PUBLISHER, None, self.name.clone())).await?;
        connection.check(&code, &self.name).map(|()| connection)
    }
}

impl Transport for Stream {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        Box::pin(async move {
            Ok(Box::new(link::StreamLink::new(self.nodes.dial(|node| self.publisher(node)).await?)) as _)
        })
    }

    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        Arc::clone(&self.amqp).listen(listen)
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        Box::pin(async move {
            let create = async |node| {
                let mut connection = Connection::open(node, self.nodes.tls.as_ref()).await?;
                match connection.command(CreateStreamCommand::new(0, self.name.clone(), Default::default())).await? {
                    ResponseCode::StreamAlreadyExists => Ok(()),
                    ResponseCode::PreconditionFailed => Err(FaultKind::BadName
                        .because(format!("{:?} exists, and is not a stream with no options", self.name))),
                    code => connection.check(&code, &self.name),
                }
            };
            self.nodes.dial(create).await.map(|()| vec![format!("stream {}", self.name)])
        })
    }

    fn examine(self: Arc<Self>, _: Vec<String>) -> Attempt<'static, Vec<(String, Result<(), String>)>> {
        Box::pin(async move {
            let name = format!("stream {}", self.name);
            self.connect().await.map(|_| vec![(name, Ok(()))])
        })
    }
}

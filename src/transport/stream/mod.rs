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
use super::failover::{Failover, TIMEOUT, no_answer};
use super::{Attempt, Check, Fault, FaultKind, Inbox, Link, Listen, Transport};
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

    async fn open(&self, node: &Node) -> Result<Connection, Fault> {
        Connection::open(node, self.nodes.tls.as_ref()).await
    }

    /// The node that leads the stream, unless that is the one at hand. A stream that is missing is a fault.
    async fn other_leader(
        &self,
        connection: &mut Connection,
        node: &Node,
    ) -> Result<Option<Node>, Fault> {
        let reply = connection
            .call(MetadataCommand::new(0, vec![self.name.clone()]))
            .await?;
        let ResponseKind::Metadata(metadata) = reply else {
            return Err(connection.unexpected_reply());
        };
        let stream = metadata
            .stream_metadata
            .first()
            .ok_or_else(|| connection.unexpected_reply())?;
        connection.check(&stream.code, &self.name)?;
        let Some(leader) = metadata
            .brokers
            .iter()
            .find(|broker| broker.reference == stream.leader_reference)
        else {
            return Ok(None);
        };
        if connection.advertised == format!("{}:{}", leader.host, leader.port) {
            return Ok(None);
        }
        Ok(leader
            .port
            .try_into()
            .ok()
            .map(|port| node.at(&leader.host, port)))
    }

    async fn open_publisher(&self, node: &Node) -> Result<Connection, Fault> {
        let mut connection = self.open(node).await?;
        // Any node passes messages on to the leader, so one that cannot be reached from here only costs a hop.
        if let Some(leader) = self.other_leader(&mut connection, node).await? {
            match tokio::time::timeout(TIMEOUT / 3, self.open(&leader)).await {
                Ok(Ok(direct)) => connection = direct,
                _ => tracing::debug!(
                    "cannot reach the stream's leader at {}, so messages go by way of {}",
                    leader.address(),
                    node.address()
                ),
            }
        }
        self.declare_publisher(&mut connection).await?;
        Ok(connection)
    }

    async fn declare_publisher(&self, connection: &mut Connection) -> Result<(), Fault> {
        match connection
            .command(DeclarePublisherCommand::new(
                0,
                wire::PUBLISHER,
                None,
                self.name.clone(),
            ))
            .await?
        {
            // A connection's first publisher, which has no name, is given this code for no other reason.
            ResponseCode::PreconditionFailed => Err(FaultKind::Unavailable.because(format!(
                "a disk alarm blocks publishing to the broker at {}; free disk space there",
                connection.socket.address
            ))),
            code => connection.check(&code, &self.name),
        }
    }

    /// Says what was created, or that nothing was.
    async fn create(&self, node: &Node) -> Result<String, Fault> {
        let mut connection = self.open(node).await?;
        match self.other_leader(&mut connection, node).await {
            Ok(_) => {
                return Ok(format!(
                    "stream {} (exists, and is left as it is)",
                    self.name
                ));
            }
            Err(missing) if missing.kind == FaultKind::BadName => {}
            Err(fault) => return Err(fault),
        }
        match connection
            .command(CreateStreamCommand::new(
                0,
                self.name.clone(),
                Default::default(),
            ))
            .await?
        {
            ResponseCode::StreamAlreadyExists => {}
            ResponseCode::PreconditionFailed => {
                let name = &self.name;
                let reason = format!(
                    "the broker cannot create the stream {name:?}; a queue may have that name"
                );
                return Err(FaultKind::BadName.because(reason));
            }
            code => connection.check(&code, &self.name)?,
        }
        Ok(format!("stream {}", self.name))
    }
}

impl Transport for Stream {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        Box::pin(async move {
            Ok(Box::new(link::StreamLink::new(
                self.nodes.dial(|node| self.open_publisher(node)).await?,
            )) as _)
        })
    }

    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        Arc::clone(&self.amqp).listen(listen)
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        Box::pin(async move { Ok(vec![self.nodes.dial(|node| self.create(node)).await?]) })
    }

    fn examine(self: Arc<Self>, _: Vec<String>) -> Attempt<'static, Vec<Check>> {
        Box::pin(async move {
            let mut connection = self.nodes.dial(|node| self.open(node)).await?;
            let declared =
                tokio::time::timeout(TIMEOUT, self.declare_publisher(&mut connection)).await;
            let declared = declared.unwrap_or_else(|_| Err(no_answer(&connection.socket.address)));
            Ok(vec![(
                format!("stream {}", self.name),
                declared.map_err(|fault| fault.reason),
            )])
        })
    }
}

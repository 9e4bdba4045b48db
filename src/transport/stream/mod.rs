//! RabbitMQ streams, over the stream protocol.
//!
//! It is built on RabbitMQ's codec and not on its client, which has no sub-entry batches and only
//! logs a batch that it could not write. Receiving goes over AMQP.

mod connection;
mod link;
mod sections;
mod socket;
mod wire;

use std::sync::Arc;

use rabbitmq_stream_protocol::commands::create_stream::CreateStreamCommand;
use rabbitmq_stream_protocol::commands::declare_publisher::DeclarePublisherCommand;
use rabbitmq_stream_protocol::commands::metadata::MetadataCommand;
use rabbitmq_stream_protocol::{ResponseCode, ResponseKind};

use connection::Connection;
use link::StreamLink;

use super::amqp::Amqp;
use super::failover::{Failover, TIMEOUT, no_answer};
use super::{Attempt, Check, Fault, FaultKind, Inbox, Link, Listen, Transport};
use crate::config::{Broker, Node};
use crate::error::Result;

pub(super) struct Stream {
    name: String,
    nodes: Failover,
    /// The same nodes at their AMQP ports, for receiving.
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

    /// The node that leads the stream, or `None` if that is `node` itself or is not known. It
    /// fails with [`FaultKind::BadName`] if the stream does not exist.
    async fn find_leader(
        &self,
        connection: &mut Connection,
        node: &Node,
    ) -> Result<Option<Node>, Fault> {
        let request = MetadataCommand::new(0, vec![self.name.clone()]);
        let ResponseKind::Metadata(metadata) = connection.call(request).await? else {
            return Err(connection.unexpected_reply());
        };
        let Some(stream) = metadata.stream_metadata.first() else {
            return Err(connection.unexpected_reply());
        };
        connection.check(&stream.code, &self.name)?;
        let mut brokers = metadata.brokers.iter();
        let Some(leader) = brokers.find(|broker| broker.reference == stream.leader_reference)
        else {
            return Ok(None);
        };
        if connection.advertised == format!("{}:{}", leader.host, leader.port) {
            return Ok(None);
        }
        let Ok(port) = u16::try_from(leader.port) else {
            return Ok(None);
        };
        Ok(Some(node.at(&leader.host, port)))
    }

    /// Connects to the stream's leader if it can, and otherwise to `node`, which passes messages
    /// on.
    async fn open_publisher(&self, node: &Node) -> Result<Connection, Fault> {
        let mut connection = self.open(node).await?;
        if let Some(leader) = self.find_leader(&mut connection, node).await? {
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
        let request = DeclarePublisherCommand::new(0, wire::PUBLISHER, None, self.name.clone());
        match connection.command(request).await? {
            // For a connection's first publisher, which has no name, this code can only mean an
            // alarm.
            ResponseCode::PreconditionFailed => Err(FaultKind::Unavailable.because(format!(
                "a disk alarm blocks publishing to the broker at {}; free disk space there",
                connection.socket.address
            ))),
            code => connection.check(&code, &self.name),
        }
    }

    /// Creates the stream unless it exists, and describes what it did.
    async fn create(&self, node: &Node) -> Result<String, Fault> {
        let name = &self.name;
        let mut connection = self.open(node).await?;
        match self.find_leader(&mut connection, node).await {
            Ok(_) => return Ok(format!("stream {name} (exists, and is left as it is)")),
            Err(missing) if missing.kind == FaultKind::BadName => {}
            Err(fault) => return Err(fault),
        }
        let request = CreateStreamCommand::new(0, name.clone(), Default::default());
        match connection.command(request).await? {
            ResponseCode::StreamAlreadyExists => {}
            ResponseCode::PreconditionFailed => {
                return Err(FaultKind::BadName.because(format!(
                    "the broker cannot create the stream {name:?}; a queue may have that name"
                )));
            }
            code => connection.check(&code, name)?,
        }
        Ok(format!("stream {name}"))
    }
}

impl Transport for Stream {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        Box::pin(async move {
            let connection = self.nodes.dial(|node| self.open_publisher(node)).await?;
            Ok(Box::new(StreamLink::new(connection)) as Box<dyn Link>)
        })
    }

    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        Arc::clone(&self.amqp).listen(listen)
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        Box::pin(async move {
            let line = self.nodes.dial(|node| self.create(node)).await?;
            Ok(vec![line])
        })
    }

    fn examine(self: Arc<Self>, _exchanges: Vec<String>) -> Attempt<'static, Vec<Check>> {
        Box::pin(async move {
            let mut connection = self.nodes.dial(|node| self.open(node)).await?;
            let declaring = self.declare_publisher(&mut connection);
            let declared = match tokio::time::timeout(TIMEOUT, declaring).await {
                Ok(declared) => declared,
                Err(_) => Err(no_answer(&connection.socket.address)),
            };
            let result = declared.map_err(|fault| fault.reason);
            Ok(vec![Check::new(format!("stream {}", self.name), result)])
        })
    }
}

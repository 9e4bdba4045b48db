//! A connection with one channel: its handshake, its calls, and what it means when the broker closes either.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use amq_protocol::frame::{AMQPFrame, ProtocolVersion};
use amq_protocol::protocol::{AMQPClass, AMQPHardError, AMQPSoftError, channel, connection};
use amq_protocol::types::{AMQPValue, FieldTable};
use tokio_rustls::TlsConnector;

use super::reading::{Arrival, Closing, Reader};
use super::writing::{self, named, short};
use crate::config::Node;
use crate::limits;
use crate::transport::failover::{in_time, login, login_refused};
use crate::transport::socket::{Socket, lost};
use crate::transport::{Fault, FaultKind};

const DONE: u16 = 200;

pub(super) struct Connection {
    pub socket: Socket,
    reader: Reader,
    /// The largest frame that the broker takes.
    pub frame_max: usize,
    /// Whether the broker has stopped reading because of an alarm.
    pub is_blocked: bool,
    /// The broker's major and minor version.
    pub version: [u32; 2],
    closing: Option<Closing>,
}

impl Connection {
    pub async fn open(node: &Node, tls: Option<&TlsConnector>) -> Result<Connection, Fault> {
        let socket = Socket::open(node, tls).await?;
        let mut connection = Connection {
            socket,
            reader: Reader::default(),
            frame_max: 0,
            is_blocked: false,
            version: [0; 2],
            closing: None,
        };
        match (connection.greet(node).await, &connection.closing) {
            (Ok(()), _) => Ok(connection),
            (Err(_), Some(closing)) => Err(refusal(node, closing)),
            (Err(fault), None) => Err(fault),
        }
    }

    async fn greet(&mut self, node: &Node) -> Result<(), Fault> {
        use connection::AMQPMethod::{Open, Start, StartOk, Tune, TuneOk};

        self.socket.queue(|out| writing::frame(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()), out));
        if let AMQPClass::Connection(Start(start)) = self.reply().await?
            && let Some(AMQPValue::LongString(version)) = start.server_properties.inner().get("version")
        {
            let version = version.to_string();
            let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
            self.version = std::array::from_fn(|_| numbers.next().unwrap_or(0));
        }
        let (mechanism, proof) = login(node);
        let start = connection::StartOk {
            client_properties: client_properties(),
            mechanism: mechanism.into(),
            response: proof.into(),
            locale: "en_US".into(),
        };
        let AMQPClass::Connection(Tune(offer)) = self.call(AMQPClass::Connection(StartOk(start))).await? else {
            return Err(self.socket.confused("AMQP"));
        };
        let wish = connection::TuneOk { channel_max: 1, frame_max: limits::MIB as u32, heartbeat: node.heartbeat };
        let tune = offer.negotiate(&wish);
        let heartbeat = tune.heartbeat;
        self.frame_max = tune.frame_max as usize;
        self.queue(AMQPClass::Connection(TuneOk(tune)));
        self.call(AMQPClass::Connection(Open(connection::Open { virtual_host: named(short(&node.vhost))? }))).await?;
        self.open_channel().await?;
        let mut beat = Vec::new();
        writing::frame(&AMQPFrame::Heartbeat, &mut beat);
        self.socket.establish(heartbeat, beat)
    }

    /// The broker closes the channel over any call that it refuses, and this opens it again if it has.
    pub async fn reopen_channel(&mut self) -> Result<(), Fault> {
        if self.closing.take_if(|closing| !closing.is_connection).is_some() {
            self.open_channel().await
        } else {
            Ok(())
        }
    }

    async fn open_channel(&mut self) -> Result<(), Fault> {
        self.call(AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))).await.map(drop)
    }

    /// It goes out with the next poll.
    pub fn queue(&mut self, method: AMQPClass) {
        self.socket.queue(|out| writing::method(method, out));
    }

    /// Makes one call at a time, in bounded time.
    pub async fn call(&mut self, method: AMQPClass) -> Result<AMQPClass, Fault> {
        self.queue(method);
        self.reply().await
    }

    async fn reply(&mut self) -> Result<AMQPClass, Fault> {
        loop {
            if let Arrival::Method(reply) = self.next().await? {
                return Ok(reply);
            }
        }
    }

    /// What the broker says next, in bounded time.
    pub async fn next(&mut self) -> Result<Arrival, Fault> {
        in_time(&self.socket.address.clone(), poll_fn(|context| self.poll_next(context))).await
    }

    /// Writes what it can, and reads up to the next thing that the broker says. A fault is given again each time.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Arrival, Fault>> {
        loop {
            if let Some(closing) = &self.closing {
                return Poll::Ready(Err(meaning(&self.socket.address, closing)));
            }
            match ready!(self.socket.poll_parse(context, |unread| self.reader.next(unread)))? {
                Arrival::Nonsense => return Poll::Ready(Err(self.socket.confused("AMQP"))),
                Arrival::Closing(closing) => {
                    self.queue(match closing.is_connection {
                        true => AMQPClass::Connection(connection::AMQPMethod::CloseOk(connection::CloseOk {})),
                        false => AMQPClass::Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {})),
                    });
                    let _ = self.socket.poll_flush(context);
                    self.closing = Some(closing);
                }
                Arrival::Alarm(is_on) => {
                    self.is_blocked = is_on;
                    return Poll::Ready(Ok(Arrival::Alarm(is_on)));
                }
                other => return Poll::Ready(Ok(other)),
            }
        }
    }

    /// Closes the channel first, as only that waits for all that was sent on it.
    pub async fn close(mut self) -> Result<(), Fault> {
        if self.is_blocked {
            return Err(FaultKind::Unavailable.because("the broker is blocked by an alarm"));
        }
        let close = channel::Close { reply_code: DONE, ..Default::default() };
        self.queue(AMQPClass::Channel(channel::AMQPMethod::Close(close)));
        while !matches!(self.reply().await?, AMQPClass::Channel(channel::AMQPMethod::CloseOk(_))) {}
        let close = connection::Close { reply_code: DONE, ..Default::default() };
        self.call(AMQPClass::Connection(connection::AMQPMethod::Close(close))).await.map(drop)
    }
}

/// The broker tells of alarms, cancelled subscriptions and refused logins only a client that asks for it.
fn client_properties() -> FieldTable {
    let (mut capabilities, mut properties) = (FieldTable::default(), FieldTable::default());
    for name in ["authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"] {
        capabilities.insert(name.into(), AMQPValue::Boolean(true));
    }
    properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    for (name, text) in [("connection_name", "avropub"), ("product", "avropub"), ("version", env!("CARGO_PKG_VERSION"))]
    {
        properties.insert(name.into(), AMQPValue::LongString(text.into()));
    }
    properties
}

/// Why a node did not let us in.
fn refusal(node: &Node, Closing { code, words, .. }: &Closing) -> Fault {
    let address = node.address();
    if *code == AMQPSoftError::ACCESSREFUSED.get_id() {
        login_refused(node)
    } else if *code == AMQPHardError::NOTALLOWED.get_id() && !words.contains("limit") {
        FaultKind::Denied.because(format!("the broker at {address} refused the vhost {:?}: {words}", node.vhost))
    } else {
        FaultKind::Unavailable.because(format!("the broker at {address} says: {words}"))
    }
}

/// What it means that the broker closed what was open.
fn meaning(address: &str, Closing { code, words, is_connection }: &Closing) -> Fault {
    let kind = match AMQPSoftError::from_id(*code).filter(|_| !is_connection) {
        Some(AMQPSoftError::NOTFOUND | AMQPSoftError::ACCESSREFUSED) => FaultKind::BadName,
        Some(_) => FaultKind::BadMessage,
        None => return lost(address, words),
    };
    kind.because(format!("the broker at {address} says: {words}"))
}

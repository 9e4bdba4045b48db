//! Declares exchanges, queues and bindings, and looks for them.

use amq_protocol::protocol::{AMQPClass, exchange, queue, tx};
use amq_protocol::types::ShortString;

use super::connection::Connection;
use super::reading::Arrival;
use super::writing::{Publish, named, short, table};
use crate::binding::Binding;
use crate::config::{Queue, QueueKind};
use crate::message::{Header, Headers, Message, MessageId, Route};
use crate::transport::{Fault, FaultKind};

/// Declaring what is already there, the same way, changes nothing.
pub(super) async fn declare(
    mut connection: Connection,
    exchange: &str,
    queues: &[Queue],
) -> Result<Vec<String>, Fault> {
    let mut declared = Vec::new();
    let by_topic = |binding: &Binding| matches!(binding, Binding::Topic(_));
    let bindings = || queues.iter().flat_map(|queue| &queue.bindings);
    let kind = match (bindings().any(by_topic), bindings().all(by_topic)) {
        (false, _) => "headers",
        (true, true) => "topic",
        (true, false) => {
            return Err(FaultKind::BadName
                .because("a RabbitMQ exchange routes by headers or by topic, and amqp.queues has both"));
        }
    };
    if !exchange.is_empty() {
        declare_exchange(&mut connection, exchange, kind, exchange.starts_with("amq.")).await?;
        declared.push(format!("exchange {exchange} ({kind})"));
    }
    for queue in queues {
        let mut arguments = Headers::from([("x-queue-type".into(), Header::from(queue.kind.name()))]);
        // Quorum queues take no such argument; what they make of priorities depends on the broker's version.
        if queue.priorities && queue.kind == QueueKind::Classic {
            arguments.insert("x-max-priority".into(), Header::Int(9));
        }
        let (name, arguments) = (named(short(&queue.name))?, named(table(&arguments))?);
        declare_queue(&mut connection, queue::Declare { queue: name, durable: true, arguments, ..Default::default() })
            .await?;
        for binding in &queue.bindings {
            bind(&mut connection, &queue.name, exchange, binding).await?;
        }
        declared.push(format!("queue {} ({}, {} binding(s))", queue.name, queue.kind.name(), queue.bindings.len()));
    }
    connection.close().await.map(|()| declared)
}

/// A `passive` declaration only asks.
async fn declare_exchange(connection: &mut Connection, name: &str, kind: &str, passive: bool) -> Result<(), Fault> {
    let (exchange, kind) = (named(short(name))?, kind.into());
    let declare = exchange::Declare { exchange, kind, passive, durable: true, ..Default::default() };
    connection.call(AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare))).await.map(drop)
}

/// Returns the queue's name, which the broker gives to one that has none.
pub(super) async fn declare_queue(connection: &mut Connection, declare: queue::Declare) -> Result<ShortString, Fault> {
    match connection.call(AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).await? {
        AMQPClass::Queue(queue::AMQPMethod::DeclareOk(declared)) => Ok(declared.queue),
        _ => Err(connection.socket.confused("AMQP")),
    }
}

pub(super) async fn bind(
    connection: &mut Connection,
    queue: &str,
    exchange: &str,
    binding: &Binding,
) -> Result<(), Fault> {
    if exchange.is_empty() {
        return Err(
            FaultKind::BadName.because("nothing can be bound to the default exchange; set amqp.broker.exchange")
        );
    }
    let (pattern, headers) = match binding {
        Binding::Topic(pattern) => (pattern.as_str(), Headers::new()),
        Binding::Headers(headers) => ("", headers.clone()),
    };
    let (queue, exchange, routing_key) = (named(short(queue))?, named(short(exchange))?, named(short(pattern))?);
    let bind = queue::Bind { queue, exchange, routing_key, nowait: false, arguments: named(table(&headers))? };
    connection.call(AMQPClass::Queue(queue::AMQPMethod::Bind(bind))).await.map(drop)
}

pub(super) async fn examine(
    mut connection: Connection,
    exchanges: &[String],
    queues: &[Queue],
) -> Result<Vec<(String, Result<(), String>)>, Fault> {
    let mut findings = Vec::new();
    for exchange in exchanges.iter().filter(|exchange| !exchange.is_empty()) {
        let found = declare_exchange(&mut connection, exchange, "headers", true).await;
        findings.push((format!("exchange {exchange}"), explain(&mut connection, found).await?));
    }
    for queue in queues {
        let passive = queue::Declare { queue: named(short(&queue.name))?, passive: true, ..Default::default() };
        let found = declare_queue(&mut connection, passive).await.map(drop);
        findings.push((format!("queue {}", queue.name), explain(&mut connection, found).await?));
    }
    let alarm = "a memory or disk alarm blocks publishing; free memory or disk on the broker, or let consumers drain its queues";
    findings.push(("alarms".into(), if is_blocked(&mut connection).await? { Err(alarm.into()) } else { Ok(()) }));
    Ok(findings)
}

async fn explain(connection: &mut Connection, found: Result<(), Fault>) -> Result<Result<(), String>, Fault> {
    // After a time-out, the late reply would be taken for the next call's.
    found.clone().or_else(|fault| if fault.kind == FaultKind::Unavailable { Err(fault) } else { Ok(()) })?;
    connection.reopen_channel().await?;
    Ok(found.map_err(|fault| format!("{}; `avropub setup` declares it, if this account may", fault.reason)))
}

/// RabbitMQ tells of an alarm only a connection that begins to publish. This begins a transaction
/// with an empty message that has no route, and rolls it back.
async fn is_blocked(connection: &mut Connection) -> Result<bool, Fault> {
    connection.call(AMQPClass::Tx(tx::AMQPMethod::Select(tx::Select {}))).await?;
    let empty = Message { id: MessageId::NIL, time: 0, route: Route::default().into(), body: Vec::new() };
    let publish = named(Publish::new(&empty.route, connection.frame_max))?;
    connection.socket.queue(|out| publish.write(&empty, &empty.wire_id(), out));
    connection.queue(AMQPClass::Tx(tx::AMQPMethod::Rollback(tx::Rollback {})));
    // The rollback's reply, or the refusal of an account that may not write there, comes after any such notice.
    while !connection.is_blocked && matches!(connection.next().await, Ok(Arrival::Content(..) | Arrival::Alarm(_))) {}
    Ok(connection.is_blocked)
}

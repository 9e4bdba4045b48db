//! Declares exchanges, queues and bindings.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};

use super::properties::{arguments, name};
use super::session::Session;
use crate::binding::Binding;
use crate::config::{Queue, QueueKind};
use crate::message::{Header, Headers};
use crate::transport::{Fault, FaultKind};

/// Declaring what is already there, the same way, changes nothing.
pub(super) async fn declare(session: Session, exchange: &str, queues: &[Queue]) -> Result<Vec<String>, Fault> {
    let (channel, mut declared) = (&session.channel, Vec::new());
    let by_topic = |binding: &Binding| matches!(binding, Binding::Topic(_));
    let bindings = || queues.iter().flat_map(|queue| &queue.bindings);
    let (kind, kind_name) = match (bindings().any(by_topic), bindings().all(by_topic)) {
        (false, _) => (ExchangeKind::Headers, "headers"),
        (true, true) => (ExchangeKind::Topic, "topic"),
        (true, false) => {
            return Err(FaultKind::BadName
                .because("a RabbitMQ exchange routes by headers or by topic, and amqp.queues has both"));
        }
    };
    if !exchange.is_empty() {
        let options =
            ExchangeDeclareOptions { durable: true, passive: exchange.starts_with("amq."), ..Default::default() };
        session.call(channel.exchange_declare(name(exchange)?, kind, options, Default::default())).await?;
        declared.push(format!("exchange {exchange} ({kind_name})"));
    }
    for queue in queues {
        let mut wanted = Headers::from([("x-queue-type".into(), Header::from(queue.kind.name()))]);
        // Quorum queues take no such argument; what they make of priorities depends on the broker's version.
        if queue.priorities && queue.kind == QueueKind::Classic {
            wanted.insert("x-max-priority".into(), Header::Int(9));
        }
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        session.call(channel.queue_declare(name(&queue.name)?, options, arguments(&wanted)?)).await?;
        for binding in &queue.bindings {
            bind(&session, &queue.name, exchange, binding).await?;
        }
        declared.push(format!("queue {} ({}, {} binding(s))", queue.name, queue.kind.name(), queue.bindings.len()));
    }
    session.close().await.map(|()| declared)
}

pub(super) async fn bind(session: &Session, queue: &str, exchange: &str, binding: &Binding) -> Result<(), Fault> {
    if exchange.is_empty() {
        return Err(
            FaultKind::BadName.because("nothing can be bound to the default exchange; set amqp.broker.exchange")
        );
    }
    let (pattern, headers) = match binding {
        Binding::Topic(pattern) => (pattern.as_str(), Headers::new()),
        Binding::Headers(headers) => ("", headers.clone()),
    };
    let (queue, exchange, pattern) = (name(queue)?, name(exchange)?, name(pattern)?);
    session
        .call(session.channel.queue_bind(queue, exchange, pattern, QueueBindOptions::default(), arguments(&headers)?))
        .await
}

/// A passive declaration only asks.
pub(super) async fn examine(
    mut session: Session,
    exchanges: &[String],
    queues: &[Queue],
) -> Result<Vec<(String, Result<(), String>)>, Fault> {
    let explain = |fault: Fault| format!("{}; `avropub setup` declares it, if this account may", fault.reason);
    let mut findings = Vec::new();
    for exchange in exchanges.iter().filter(|exchange| !exchange.is_empty()) {
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        let ask = session.channel.exchange_declare(name(exchange)?, ExchangeKind::Headers, passive, Default::default());
        findings.push((format!("exchange {exchange}"), session.call(ask).await.map_err(explain)));
        session.reopen_channel().await?;
    }
    for queue in queues {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let ask = session.channel.queue_declare(name(&queue.name)?, passive, Default::default());
        findings.push((format!("queue {}", queue.name), session.call(ask).await.map(drop).map_err(explain)));
        session.reopen_channel().await?;
    }
    let alarm = "a memory or disk alarm blocks publishing; free memory or disk on the broker, or let consumers drain its queues";
    findings.push(("alarms".into(), if is_blocked(&session).await? { Err(alarm.into()) } else { Ok(()) }));
    Ok(findings)
}

/// RabbitMQ tells of an alarm only a connection that begins to publish. This begins a transaction
/// with an empty message that has no route, and rolls it back.
async fn is_blocked(session: &Session) -> Result<bool, Fault> {
    let channel = &session.channel;
    session.call(channel.tx_select()).await?;
    session.call(channel.basic_publish("".into(), "".into(), Default::default(), &[], Default::default())).await?;
    let blocked = async {
        while !session.connection.status().blocked() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    // The rollback's reply, or the refusal of an account that may not write there, comes after any such notice.
    tokio::select! { () = blocked => {}, _ = session.call(channel.tx_rollback()) => {} }
    Ok(session.connection.status().blocked())
}

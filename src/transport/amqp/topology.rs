//! Declares the config's exchange, queues and bindings. What exists already is left as it is.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{FieldTable, ShortString};

use super::faults::reply_code;
use super::headers;
use super::names::name;
use super::session::Session;
use crate::config::{Queue, QueueKind};
use crate::model::binding::{Binding, MATCH_HEADER, Matching};
use crate::model::message::{Header, Headers};
use crate::transport::{Fault, FaultKind};

/// From this version on, quorum queues have priorities, and a delivery limit unless they are told
/// otherwise.
const RABBITMQ_4: [u32; 2] = [4, 0];

/// What the config wants on the broker.
pub(super) struct Topology {
    pub exchange: String,
    pub exchange_arguments: Headers,
    pub queues: Vec<Queue>,
}

/// What declaring an exchange found.
#[derive(PartialEq)]
enum Exchange {
    AsConfigured,
    /// It may be of any type.
    Different,
}

impl Topology {
    /// Gives a line for each exchange and queue.
    pub async fn declare(&self, mut session: Session) -> Result<Vec<String>, Fault> {
        let kind = self.exchange_kind()?;
        let mut lines = Vec::new();
        let mut exchange = Exchange::AsConfigured;
        if !self.exchange.is_empty() {
            exchange = self.declare_exchange(&mut session, &kind).await?;
            let remark = match (&exchange, &kind) {
                (Exchange::Different, _) => "exists, and is left as it is",
                (_, ExchangeKind::Topic) => "topic",
                _ => "headers",
            };
            lines.push(format!("exchange {} ({remark})", self.exchange));
        }
        for queue in &self.queues {
            let remark = declare_queue(&mut session, queue).await?;
            if exchange == Exchange::Different && !queue.bindings.is_empty() {
                self.check_routing(&mut session, &queue.name, &kind).await?;
            }
            for binding in &queue.bindings {
                bind(&session, &queue.name, &self.exchange, binding).await?;
            }
            lines.push(format!(
                "queue {} ({remark}, {} binding(s))",
                queue.name,
                queue.bindings.len()
            ));
        }
        session.close().await?;
        Ok(lines)
    }

    fn exchange_kind(&self) -> Result<ExchangeKind, Fault> {
        let mut by_headers = false;
        let mut by_topic = false;
        for binding in self.queues.iter().flat_map(|queue| &queue.bindings) {
            match binding {
                Binding::Headers(_) => by_headers = true,
                Binding::Topic(_) => by_topic = true,
            }
        }
        if by_headers && by_topic {
            return Err(FaultKind::BadName.because(
                "a RabbitMQ exchange routes by headers or by topic, and amqp.queues has both",
            ));
        }
        if by_topic {
            Ok(ExchangeKind::Topic)
        } else {
            Ok(ExchangeKind::Headers)
        }
    }

    async fn declare_exchange(
        &self,
        session: &mut Session,
        kind: &ExchangeKind,
    ) -> Result<Exchange, Fault> {
        let exchange = name(&self.exchange)?;
        let durable = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let declare = session.channel.exchange_declare(
            exchange,
            kind.clone(),
            durable,
            table(&self.exchange_arguments)?,
        );
        let fault = match session.call(declare).await {
            Ok(()) => return Ok(Exchange::AsConfigured),
            Err(fault) if reply_code(&fault).is_none() => return Err(fault),
            Err(fault) => fault,
        };
        // The broker refuses to declare one that differs, one of its own, or one that this account
        // may only use.
        session.reopen_channel().await?;
        match find_exchange(session, &self.exchange).await {
            Ok(()) => Ok(Exchange::Different),
            Err(_) => Err(fault),
        }
    }

    /// Refuses an exchange that would not honour the bindings, and so would give a queue messages
    /// that are not its own.
    ///
    /// AMQP cannot ask for an exchange's type, but only a headers exchange refuses a binding with
    /// an unknown `x-match`.
    async fn check_routing(
        &self,
        session: &mut Session,
        queue: &str,
        wanted: &ExchangeKind,
    ) -> Result<(), Fault> {
        let queue = name(queue)?;
        let exchange = name(&self.exchange)?;
        let probe = table(&Headers::from([(
            MATCH_HEADER.into(),
            Header::from("probe"),
        )]))?;
        let key = "avropub-probe";
        let options = QueueBindOptions::default();
        let bind = session.channel.queue_bind(
            queue.clone(),
            exchange.clone(),
            key.into(),
            options,
            probe.clone(),
        );
        let routes_by_headers = match session.call(bind).await {
            Ok(()) => {
                let unbind = session
                    .channel
                    .queue_unbind(queue, exchange, key.into(), probe);
                session.call(unbind).await?;
                false
            }
            Err(fault) if reply_code(&fault) == Some(AMQPSoftError::PRECONDITIONFAILED) => true,
            Err(fault) => return Err(fault),
        };
        session.reopen_channel().await?;
        if routes_by_headers == (*wanted == ExchangeKind::Headers) {
            return Ok(());
        }
        let mismatch = if routes_by_headers {
            "routes by headers, and amqp.queues binds by topic"
        } else {
            "does not route by headers, and amqp.queues binds by headers"
        };
        Err(FaultKind::BadName.because(format!(
            "the exchange {:?} exists and {mismatch}",
            self.exchange
        )))
    }
}

/// Declares a queue unless it exists, and describes what it did.
async fn declare_queue(session: &mut Session, queue: &Queue) -> Result<String, Fault> {
    match find_queue(session, &queue.name).await {
        Ok(_) => return Ok("exists, and is left as it is".into()),
        Err(fault) if reply_code(&fault) == Some(AMQPSoftError::NOTFOUND) => {
            session.reopen_channel().await?
        }
        Err(fault) => return Err(fault),
    }
    let version = session.version();
    let lacks_priorities =
        queue.priorities && queue.kind == QueueKind::Quorum && version < RABBITMQ_4;
    let kind = if lacks_priorities && !queue.is_kind_given {
        QueueKind::Classic
    } else {
        queue.kind
    };
    let durable = QueueDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let arguments = table(&queue_arguments(queue, kind, version))?;
    let declare = session
        .channel
        .queue_declare(name(&queue.name)?, durable, arguments);
    session.call(declare).await?;
    if lacks_priorities {
        Ok(format!(
            "{}; quorum queues have no priorities before RabbitMQ 4",
            kind.name()
        ))
    } else {
        Ok(kind.name().into())
    }
}

/// The config's own arguments win over ours.
fn queue_arguments(queue: &Queue, kind: QueueKind, version: [u32; 2]) -> Headers {
    let mut arguments = Headers::from([("x-queue-type".into(), Header::from(kind.name()))]);
    if kind == QueueKind::Classic && queue.priorities {
        arguments.insert("x-max-priority".into(), Header::Int(9));
    }
    // The default limit deletes a message that has been given back 21 times. Before version 4 there
    // is none.
    if kind == QueueKind::Quorum && version >= RABBITMQ_4 {
        arguments.insert("x-delivery-limit".into(), Header::Int(-1));
    }
    arguments.extend(queue.arguments.clone());
    arguments
}

/// Asks whether an exchange exists. A refusal closes the channel.
pub(super) async fn find_exchange(session: &Session, exchange: &str) -> Result<(), Fault> {
    let passive = ExchangeDeclareOptions {
        passive: true,
        ..Default::default()
    };
    let ask = session.channel.exchange_declare(
        name(exchange)?,
        ExchangeKind::Headers,
        passive,
        FieldTable::default(),
    );
    session.call(ask).await
}

/// Asks whether a queue exists. A refusal closes the channel.
pub(super) async fn find_queue(session: &Session, queue: &str) -> Result<lapin::Queue, Fault> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..Default::default()
    };
    let ask = session
        .channel
        .queue_declare(name(queue)?, passive, FieldTable::default());
    session.call(ask).await
}

/// Declares and binds a queue that is deleted when the connection ends. Returns its name.
pub(super) async fn declare_temporary_queue(
    session: &Session,
    exchange: &str,
    binding: &Binding,
) -> Result<ShortString, Fault> {
    let exclusive = QueueDeclareOptions {
        exclusive: true,
        ..Default::default()
    };
    let declare = session
        .channel
        .queue_declare("".into(), exclusive, FieldTable::default());
    let queue = session.call(declare).await?;
    bind(session, queue.name().as_str(), exchange, binding).await?;
    Ok(queue.name().clone())
}

async fn bind(
    session: &Session,
    queue: &str,
    exchange: &str,
    binding: &Binding,
) -> Result<(), Fault> {
    if exchange.is_empty() {
        return Err(FaultKind::BadName
            .because("nothing can be bound to the default exchange; set amqp.broker.exchange"));
    }
    let queue = name(queue)?;
    let exchange = name(exchange)?;
    let channel = &session.channel;
    let bind = |pattern, arguments| {
        session.call(channel.queue_bind(
            queue.clone(),
            exchange.clone(),
            pattern,
            Default::default(),
            arguments,
        ))
    };
    let wanted = match binding {
        Binding::Topic(pattern) => return bind(name(pattern)?, FieldTable::default()).await,
        Binding::Headers(wanted) => wanted,
    };
    let arguments = binding_arguments(wanted);
    bind("".into(), table(&arguments)?).await?;
    if arguments != *wanted {
        // The same binding without our `x-match` ignores the `x-` headers, so it must not stay
        // beside this one.
        session
            .call(channel.queue_unbind(queue.clone(), exchange.clone(), "".into(), table(wanted)?))
            .await?;
    }
    Ok(())
}

/// RabbitMQ ignores a binding's headers that start with `x-` unless its `x-match` says otherwise.
fn binding_arguments(wanted: &Headers) -> Headers {
    let mut arguments = wanted.clone();
    if wanted
        .keys()
        .any(|name| name.starts_with("x-") && name != MATCH_HEADER)
    {
        let mode = match Matching::of(wanted) {
            Some(Matching::Any) => "any-with-x",
            _ => "all-with-x",
        };
        arguments.insert(MATCH_HEADER.into(), Header::from(mode));
    }
    arguments
}

fn table(arguments: &Headers) -> Result<FieldTable, Fault> {
    headers::table(arguments).map_err(|reason| FaultKind::BadName.because(reason))
}

//! Checks what publishing needs on the broker, and changes nothing there.

use std::pin::pin;

use futures_util::StreamExt;
use futures_util::future::try_join;
use lapin::Event;
use lapin::protocol::AMQPSoftError;

use super::faults::reply_code;
use super::names::name;
use super::session::Session;
use super::topology::{find_exchange, find_queue};
use crate::config::Queue;
use crate::transport::{Check, Fault};

const ALARM: &str = "a memory or disk alarm blocks publishing; free memory or disk on the \
                     broker, or let consumers drain its queues";

pub(super) async fn examine(
    mut session: Session,
    exchanges: &[String],
    queues: &[Queue],
) -> Result<Vec<Check>, Fault> {
    // The queues come first, because a blocked connection answers nothing once it has tried to
    // publish.
    let mut queue_checks = Vec::new();
    for queue in queues {
        queue_checks.push(check_queue(&mut session, &queue.name).await?);
    }
    let mut checks = Vec::new();
    for exchange in exchanges {
        if !session.connection.status().blocked() {
            checks.push(check_exchange(&mut session, exchange).await?);
        }
    }
    if exchanges.is_empty() {
        // This only brings out an alarm, so a refusal does not matter.
        let _ = try_publishing(&session, "").await;
    }
    checks.extend(queue_checks);
    let alarms = if session.connection.status().blocked() {
        Err(ALARM.into())
    } else {
        Ok(())
    };
    checks.push(Check::new("alarms", alarms));
    Ok(checks)
}

/// A publisher needs no permission on a queue, so an account that may not look at one has not
/// failed.
async fn check_queue(session: &mut Session, queue: &str) -> Result<Check, Fault> {
    let check = match find_queue(session, queue).await {
        Err(fault) if reply_code(&fault) == Some(AMQPSoftError::ACCESSREFUSED) => Check::new(
            format!("queue {queue} (not checked, as this account may not look at it)"),
            Ok(()),
        ),
        found => Check::new(format!("queue {queue}"), explain(found.map(drop))?),
    };
    session.reopen_channel().await?;
    Ok(check)
}

async fn check_exchange(session: &mut Session, exchange: &str) -> Result<Check, Fault> {
    let label = if exchange.is_empty() {
        "the default exchange".into()
    } else {
        format!("exchange {exchange}")
    };
    // Under an alarm a try at publishing tells nothing, so a missing exchange is looked for first
    // where that is allowed.
    let found = if exchange.is_empty() {
        Ok(())
    } else {
        find_exchange(session, exchange).await
    };
    session.reopen_channel().await?;
    let result = match found {
        Err(fault) if reply_code(&fault) != Some(AMQPSoftError::ACCESSREFUSED) => Err(fault),
        _ => try_publishing(session, exchange).await,
    };
    if !session.connection.status().blocked() {
        session.reopen_channel().await?;
    }
    Ok(Check::new(label, explain(result)?))
}

/// The outer error is a fault of the connection, and the inner one is the broker's refusal, with
/// advice.
fn explain(result: Result<(), Fault>) -> Result<Result<(), String>, Fault> {
    let Err(fault) = result else {
        return Ok(Ok(()));
    };
    let advice = match reply_code(&fault) {
        Some(AMQPSoftError::NOTFOUND) => "; `avropub setup` declares it, if this account may",
        Some(AMQPSoftError::ACCESSREFUSED) => "; give this account the permission to write there",
        Some(_) => "",
        None => return Err(fault),
    };
    Ok(Err(format!("{}{advice}", fault.reason)))
}

/// Publishes an empty message in a transaction, and rolls that back, so that no queue gets it.
///
/// This needs only the permission to write. It also brings out an alarm, which RabbitMQ announces
/// to a connection only when that begins to publish.
async fn try_publishing(session: &Session, exchange: &str) -> Result<(), Fault> {
    let channel = &session.channel;
    let mut events = pin!(session.connection.events_listener());
    session.call(channel.tx_select()).await?;
    let publish = channel.basic_publish(
        name(exchange)?,
        "".into(),
        Default::default(),
        &[],
        Default::default(),
    );
    // Only the event is sure to carry the broker's reason for a refusal.
    let alarm_or_refusal = async {
        loop {
            match events.next().await {
                Some(Event::ConnectionBlocked(_)) | None => return Ok(()),
                Some(Event::Error(cause)) => return Err(cause),
                Some(_) => {}
            }
        }
    };
    let outcome = async {
        tokio::select! {
            Ok(_) = try_join(publish, channel.tx_rollback()) => Ok(()),
            result = alarm_or_refusal => result,
        }
    };
    session.call(outcome).await
}

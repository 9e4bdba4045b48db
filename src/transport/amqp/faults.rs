//! What lapin's errors mean, by their types and the broker's reply codes.

use std::io;

use lapin::ErrorKind;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};

use crate::config::Node;
use crate::error::root_cause;
use crate::transport::failover::login_refused;
use crate::transport::{Fault, FaultKind, network};

/// The socket's error for bytes that are not AMQP frames.
#[derive(Debug, thiserror::Error)]
#[error("the peer does not speak AMQP 0-9-1")]
pub(super) struct NotAmqp;

/// Why a connection to a node could not be opened.
///
/// The broker gives one code both for a vhost that we may not use and for a connection limit. If
/// the same settings `were_admitted` before, it is taken for the limit, which passes.
pub(super) fn on_connect(node: &Node, were_admitted: bool, cause: lapin::Error) -> Fault {
    let address = node.address();
    let fault = match cause.kind() {
        ErrorKind::ProtocolError(error) => match error.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => login_refused(node),
            AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) if !were_admitted => {
                let vhost = &node.vhost;
                let words = error.get_message();
                FaultKind::Denied.because(format!(
                    "the broker at {address} refused the vhost {vhost:?}: {words}"
                ))
            }
            _ => FaultKind::Unavailable.because(format!(
                "the broker at {address} says: {}",
                error.get_message()
            )),
        },
        ErrorKind::IOError(error) if is_not_amqp(error) => {
            network::wrong_protocol(&address, "AMQP")
        }
        _ => return network::unreachable(&address, cause),
    };
    fault.caused_by(cause)
}

/// Why a channel or a connection that was open has failed.
pub(super) fn on_channel(address: &str, heartbeat: u16, cause: lapin::Error) -> Fault {
    let fault = match cause.kind() {
        ErrorKind::ProtocolError(error) => {
            let says = format!("the broker at {address} says: {}", error.get_message());
            match error.kind() {
                AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND | AMQPSoftError::ACCESSREFUSED) => {
                    FaultKind::BadName.because(says)
                }
                AMQPErrorKind::Soft(_) => FaultKind::BadMessage.because(says),
                AMQPErrorKind::Hard(_) => network::lost(address, error.get_message().as_str()),
            }
        }
        ErrorKind::MissingHeartbeatError => network::lost(address, &network::silence(heartbeat)),
        ErrorKind::IOError(error) if error.kind() == io::ErrorKind::ConnectionAborted => {
            network::lost(address, "it hung up")
        }
        _ => network::lost(address, &root_cause(&cause)),
    };
    fault.caused_by(cause)
}

/// The code with which the broker refused a call and closed the channel, if that is what the fault
/// is.
pub(super) fn reply_code(fault: &Fault) -> Option<AMQPSoftError> {
    let cause: &lapin::Error = fault.source.as_deref()?.downcast_ref()?;
    let ErrorKind::ProtocolError(error) = cause.kind() else {
        return None;
    };
    match error.kind() {
        AMQPErrorKind::Soft(code) => Some(code.clone()),
        AMQPErrorKind::Hard(_) => None,
    }
}

fn is_not_amqp(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<NotAmqp>())
}

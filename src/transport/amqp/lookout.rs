//! Looks for exchanges again and again, on a connection that it keeps.
//!
//! The broker closes a channel that asks for a missing exchange, so this stays off the link.

use lapin::protocol::AMQPSoftError;

use super::Amqp;
use super::faults::reply_code;
use super::topology::find_exchange;
use crate::transport::Fault;

impl Amqp {
    /// An exchange that the account may not look at is not known to be missing.
    pub(super) async fn look_for(&self, exchanges: Vec<String>) -> Result<Vec<String>, Fault> {
        let mut kept = self.lookout.lock().await;
        let mut session = match kept.take() {
            Some(session) if session.connection.status().connected() => session,
            _ => self.dial().await?,
        };
        let mut missing = Vec::new();
        for exchange in exchanges {
            if let Err(fault) = find_exchange(&session, &exchange).await {
                match reply_code(&fault) {
                    Some(AMQPSoftError::NOTFOUND) => missing.push(exchange),
                    Some(_) => {}
                    None => return Err(fault),
                }
                session.reopen_channel().await?;
            }
        }
        *kept = Some(session);
        Ok(missing)
    }
}

//! The broker's answer to one message.

use crate::model::message::{Header, Route};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// The broker has it. The number is how many queues it reached, where that is known.
    Confirmed(Option<u32>),
    /// The broker did not take it this time, but may take it later.
    Nacked,
    /// No queue is bound for it.
    Unroutable(String),
    /// It will never be taken as it is.
    Refused(String),
    /// It may or may not have arrived.
    Unknown,
}

impl Verdict {
    pub(super) fn unroutable(route: &Route) -> Verdict {
        let mut reason = format!(
            "unroutable: no queue is bound to the exchange {:?} for routing key {:?}",
            route.exchange, route.routing_key
        );
        if let Some(Header::Text(subject)) = route.headers.get("subject") {
            reason += &format!(" and subject {subject:?}");
        }
        Verdict::Unroutable(reason)
    }
}

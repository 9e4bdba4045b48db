//! Connects to the first of a broker's nodes that answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio_rustls::TlsConnector;

use super::{Fault, FaultKind};
use crate::config::{Broker, Node};
use crate::error::Result;

/// How long one node may take to accept a connection, or to answer one call.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Failover {
    nodes: Vec<Node>,
    pub tls: Option<TlsConnector>,
    /// The index of the node to try first. It follows the node that was used last, because a new
    /// connection usually means that that one has failed.
    next: AtomicUsize,
}

impl Failover {
    pub fn new(broker: &Broker) -> Result<Failover> {
        let tls = broker.tls_client()?.map(|client| Arc::new(client).into());
        Ok(Failover {
            nodes: broker.nodes.clone(),
            tls,
            next: AtomicUsize::new(0),
        })
    }

    /// Tries each node once, until `dial` succeeds.
    pub async fn dial<'a, T, F: Future<Output = Result<T, Fault>>>(
        &'a self,
        dial: impl Fn(&'a Node) -> F,
    ) -> Result<T, Fault> {
        let first = self.next.load(Relaxed);
        let mut faults = Vec::new();
        for turn in first..first + self.nodes.len() {
            let index = turn % self.nodes.len();
            let node = &self.nodes[index];
            match tokio::time::timeout(TIMEOUT, dial(node)).await {
                Ok(Ok(connection)) => {
                    self.next.store(index + 1, Relaxed);
                    return Ok(connection);
                }
                Ok(Err(fault)) => faults.push(fault),
                Err(_) => faults.push(no_answer(&node.address())),
            }
        }
        Err(combine(faults))
    }
}

/// Gives the most serious of the nodes' faults, with all their reasons. The reasons are sorted, so
/// that the same outage always has the same text and is logged once.
fn combine(mut faults: Vec<Fault>) -> Fault {
    faults.sort_by(|a, b| a.reason.cmp(&b.reason));
    let reasons: Vec<&str> = faults.iter().map(|fault| fault.reason.as_str()).collect();
    let reason = reasons.join("; ");
    match faults.into_iter().max_by_key(|fault| fault.kind) {
        Some(worst) => Fault { reason, ..worst },
        None => FaultKind::Unavailable.because("the config names no broker"),
    }
}

pub(super) fn no_answer(address: &str) -> Fault {
    FaultKind::Unavailable.because(format!(
        "the broker at {address} did not answer in {TIMEOUT:?}"
    ))
}

pub(super) fn login_refused(node: &Node) -> Fault {
    FaultKind::Denied.because(format!(
        "the broker at {} refused the login of {:?}; check the username and password",
        node.address(),
        node.username
    ))
}

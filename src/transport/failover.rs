//! Picks the node of a broker to connect to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio_rustls::TlsConnector;

use super::{Fault, FaultKind};
use crate::config::{Broker, Node};
use crate::error::Result;

/// How long one node may take to let us in, or to answer one call.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Failover {
    nodes: Vec<Node>,
    pub tls: Option<TlsConnector>,
    /// The node to try first: the one after the last that was used, since that one may have failed.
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

    /// Tries each node once, until one lets us in.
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

/// The gravest of the nodes' faults, with the reasons of them all in an order that does not vary.
fn combine(mut faults: Vec<Fault>) -> Fault {
    faults.sort_by(|a, b| a.reason.cmp(&b.reason));
    let reasons: Vec<&str> = faults.iter().map(|fault| fault.reason.as_str()).collect();
    let reason = reasons.join("; ");
    match faults.into_iter().max_by_key(|fault| fault.kind) {
        Some(gravest) => Fault { reason, ..gravest },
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

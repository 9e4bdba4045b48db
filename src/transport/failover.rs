//! Picks the node of a broker to connect to, and says how to log in there.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio_rustls::TlsConnector;

use super::{Fault, FaultKind};
use crate::config::{Broker, Node};
use crate::error::Result;

/// For one node to let us in, and for one call to it.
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
        Ok(Failover { nodes: broker.nodes.clone(), tls, next: AtomicUsize::new(0) })
    }

    /// Tries each node once. The fault is the gravest of theirs, with all their reasons.
    pub async fn dial<'a, T, F: Future<Output = Result<T, Fault>>>(
        &'a self,
        dial: impl Fn(&'a Node) -> F,
    ) -> Result<T, Fault> {
        let (first, mut faults) = (self.next.load(Relaxed), Vec::new());
        for index in (first..first + self.nodes.len()).map(|turn| turn % self.nodes.len()) {
            match in_time(&self.nodes[index].address(), dial(&self.nodes[index])).await {
                Ok(connection) => {
                    self.next.store(index + 1, Relaxed);
                    return Ok(connection);
                }
                Err(fault) => faults.push(fault),
            }
        }
        faults.sort_by(|a, b| a.reason.cmp(&b.reason));
        let kind = faults.iter().map(|fault| fault.kind).max().unwrap_or(FaultKind::Unavailable);
        Err(kind.because(faults.into_iter().map(|fault| fault.reason).collect::<Vec<_>>().join("; ")))
    }
}

pub(super) async fn in_time<T>(address: &str, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late =
        |_| Err(FaultKind::Unavailable.because(format!("the broker at {address} did not answer in {TIMEOUT:?}")));
    tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(late)
}

/// The SASL mechanism and its proof.
pub(super) fn login(node: &Node) -> (&'static str, String) {
    match node.external_auth {
        true => ("EXTERNAL", String::new()),
        false => ("PLAIN", format!("\0{}\0{}", node.username, node.password.0)),
    }
}

pub(super) fn login_refused(node: &Node) -> Fault {
    FaultKind::Denied.because(format!(
        "the broker at {} refused the login of {:?}; check the username and password",
        node.address(),
        node.username
    ))
}

//! The task that keeps a lease on the database: it connects, sends heartbeats, and connects again.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::lease::Lease;
use super::store_error;
use crate::database::{DatabaseFaultKind, DatabaseUrl};
use crate::error::Error;

const PAUSE_AFTER_OUTAGE: Duration = Duration::from_millis(250);
/// Each refused login is a line in the server's log.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);

pub(super) enum State {
    /// The first attempt is under way.
    Connecting,
    Up(Arc<Lease>),
    /// It cannot be reached, which may pass.
    Down(Error),
    /// The login, the grants or the tables' format must be fixed.
    Refused(Error),
}

/// Runs until it is aborted.
pub(super) async fn keep(url: DatabaseUrl, report: watch::Sender<State>) {
    let mut is_logged_as_down = false;
    loop {
        let (end_lease, ended) = watch::channel(());
        let fault = match Lease::take(&url, ended).await {
            Ok(lease) => {
                if is_logged_as_down {
                    tracing::info!("the database of state_url is back");
                    is_logged_as_down = false;
                }
                let lease = Arc::new(lease);
                report.send_replace(State::Up(Arc::clone(&lease)));
                lease.renew_until_lost().await
            }
            Err(fault) => fault,
        };

        let is_refusal = fault.kind != DatabaseFaultKind::Unreachable;
        let is_first_attempt = matches!(*report.borrow(), State::Connecting);
        let cause = store_error(fault);
        // A refusal of the first attempt is the error of opening the store.
        let is_told_by_opening = is_refusal && is_first_attempt;
        if !is_logged_as_down && !is_told_by_opening {
            tracing::warn!("nothing can be stored for now: {cause}");
            is_logged_as_down = true;
        }
        let (state, pause) = if is_refusal {
            (State::Refused(cause), PAUSE_AFTER_REFUSAL)
        } else {
            (State::Down(cause), PAUSE_AFTER_OUTAGE)
        };
        report.send_replace(state);
        drop(end_lease);
        tokio::time::sleep(pause).await;
    }
}

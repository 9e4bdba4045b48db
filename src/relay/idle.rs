//! When a relay with an idle timeout ends.
//!
//! It ends once no row has had an outcome for that long, and a fresh count finds none that could
//! be sent. Trouble is waited out for `producer.wait`, as in a run.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::monitor::Role;
use super::work::Work;
use crate::error::{Result, error};

/// How often it looks whether rows have had outcomes.
const INTERVAL: Duration = Duration::from_millis(25);

/// What stands between the table's rows and the broker.
enum Outlook {
    /// No row is left, but for those that wait for config.
    Drained,
    /// The rows wait for the database, the broker, the registry or another relay. This is how the
    /// relay ends if it waits no longer.
    Blocked(Result<()>),
    Moving,
}

/// Returns an error if the database is unusable, or the broker refuses the login or an exchange.
pub(super) async fn wait(work: &Work<'_>, idle: Duration) -> Result<()> {
    let patience = idle.max(work.publisher.config().producer.wait);
    let outcomes = || work.hand().borrow().counts.read;
    let mut seen = outcomes();
    let mut quiet_since = Instant::now();
    loop {
        sleep(INTERVAL).await;
        if outcomes() != seen {
            seen = outcomes();
            quiet_since = Instant::now();
            continue;
        }
        if quiet_since.elapsed() < idle {
            continue;
        }
        let asked = Instant::now();
        match look(work).await {
            _ if outcomes() != seen => {}
            Outlook::Drained => return Ok(()),
            Outlook::Blocked(end) if quiet_since.elapsed() >= patience => return end,
            Outlook::Blocked(_) => sleep(10 * INTERVAL + 2 * asked.elapsed()).await,
            Outlook::Moving => sleep(asked.elapsed()).await,
        }
    }
}

async fn look(work: &Work<'_>) -> Outlook {
    let broker = work.publisher.status();
    if work.hand().borrow().awaits_outcomes() && broker.trouble.is_none() {
        return Outlook::Moving;
    }
    let asked = Instant::now();
    work.recount.notify_one();
    work.monitor.wait_for_count_since(asked).await;
    if let Some(trouble) = work.monitor.trouble() {
        return Outlook::Blocked(Err(trouble));
    }

    let status = work.monitor.status();
    if status.backlog == Some(status.waiting_for_config) {
        return Outlook::Drained;
    }
    if let (Some(trouble), Some(kind)) = (&broker.trouble, broker.trouble_kind) {
        let end = if kind.needs_fixing() {
            Err(error!(Broker, "{trouble}"))
        } else {
            Ok(())
        };
        return Outlook::Blocked(end);
    }
    let have_problems = status.keys.iter().all(|key| key.problem.is_some());
    if status.role == Role::Standby || have_problems {
        Outlook::Blocked(Ok(()))
    } else {
        Outlook::Moving
    }
}

//! The tasks of a running relay, and the connections that they use and replace.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::hand::{Hand, Sent};
use super::lock::Lock;
use super::monitor::{Monitor, Role};
use super::session::{Answer, Session};
use super::table::Table;
use super::{check, reading, upkeep};
use crate::error::Result;
use crate::model::outcome::Report;
use crate::publisher::Publisher;
use crate::support::backoff::backoff;

/// How long a relay that is stopping waits for outcomes, and then for its deletes.
const GRACE: Duration = Duration::from_secs(2);
/// Connections that last this long start the pauses between attempts afresh.
const STEADY: Duration = Duration::from_secs(5);

/// What the tasks share. It outlasts the connections, so that rows which are settled while the
/// database is down are then deleted instead of being sent again.
pub(super) struct Work<'a> {
    pub publisher: &'a Publisher,
    pub table: &'a Table,
    pub monitor: &'a Monitor,
    /// Asks for the table to be counted now.
    pub recount: Notify,
    pub submitted: mpsc::UnboundedSender<Submitted>,
}

/// A row, and the publisher's coming answer about it.
pub(super) struct Submitted {
    pub sent: Sent,
    pub answer: BoxFuture<'static, Result<Report>>,
}

impl Work<'_> {
    pub fn hand(&self) -> &watch::Sender<Hand> {
        self.monitor.hand()
    }

    pub async fn wait_until(&self, holds: impl Fn(&Hand) -> bool) {
        // This fails only once the sender is gone, and `self` keeps that.
        let _ = self.hand().subscribe().wait_for(holds).await;
    }

    pub fn add(&self, submitted: Submitted) {
        self.hand().send_modify(|hand| hand.add(&submitted.sent));
        // The receiver lives as long as any task that calls this.
        let _ = self.submitted.send(submitted);
    }

    /// Relays rows until it is dropped. `submitted` is the other end of the field of that name.
    pub async fn relay(&self, submitted: mpsc::UnboundedReceiver<Submitted>) -> Infallible {
        tokio::select! {
            never = self.collect_answers(submitted) => never,
            never = self.stay_connected() => never,
        }
    }

    /// Takes no more rows, and gives those in hand a moment to be settled and deleted.
    pub async fn wind_down(&self) {
        self.hand().send_modify(Hand::stop);
        self.wait_for_outcomes().await;
        let _ = timeout(GRACE, self.wait_until(|hand| hand.settled() == 0)).await;
    }

    pub async fn wait_for_outcomes(&self) {
        let _ = timeout(GRACE, self.wait_until(|hand| !hand.awaits_outcomes())).await;
    }

    /// Answers are taken as they come, so that a stuck row keeps no confirmed one in the table.
    async fn collect_answers(&self, mut rows: mpsc::UnboundedReceiver<Submitted>) -> Infallible {
        let mut pending = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(row) = rows.recv() => pending.push(async { (row.sent, row.answer.await) }),
                Some((sent, answer)) = pending.next() => {
                    self.hand().send_modify(|hand| hand.settle(sent, answer));
                }
            }
        }
    }

    /// A failure of any connection ends them all, and with them the lock.
    async fn stay_connected(&self) -> Infallible {
        let mut failures: u32 = 0;
        loop {
            let began = Instant::now();
            let Err(fault) = self.connect_and_work().await;
            self.monitor.disconnected(fault.into());
            if began.elapsed() >= STEADY {
                failures = 0;
            }
            failures = failures.saturating_add(1);
            sleep(backoff(failures)).await;
        }
    }

    async fn connect_and_work(&self) -> Answer<Infallible> {
        let checked = check::connect(self.table).await?;
        let full_name = &checked.description.full_name;
        tokio::select! {
            failed = upkeep::delete_and_count(self, checked.for_upkeep) => failed,
            failed = self.take_turn(full_name, checked.for_lock) => failed,
        }
    }

    async fn take_turn(&self, full_name: &str, session: Session) -> Answer<Infallible> {
        let mut lock = Lock::new(self.table, full_name, session).await?;
        if !lock.try_take().await? {
            self.monitor.take_role(Role::Standby);
            lock.wait_and_take().await?;
        }
        self.monitor.take_role(Role::Active);
        let new_rows = Notify::new();
        tokio::select! {
            // A process that was frozen must find its lease over before it sends more.
            biased;
            failed = lock.keep(&new_rows) => failed,
            failed = reading::publish_rows(self, &new_rows) => failed,
        }
    }
}

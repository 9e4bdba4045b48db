//! Deletes the rows that are settled, and counts the others. The two take turns on one session,
//! in short statements.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::census::Census;
use super::session::{Answer, Session};
use super::work::Work;
use crate::database::DatabaseFaultKind;

/// How many rows one statement deletes. MariaDB makes a subquery of a list of 1000.
const DELETE_ROWS: usize = 500;
/// How long a settled row waits for others to share its delete.
const LINGER: Duration = Duration::from_millis(20);
/// How many rows one statement counts.
const COUNT_ROWS: usize = 20_000;
/// The pause after a count is this many times as long as the count took, within the two bounds.
const PAUSE_FACTOR: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) async fn delete_and_count(work: &Work<'_>, mut session: Session) -> Answer<Infallible> {
    loop {
        let took = count(work, &mut session).await?;
        let due = Instant::now() + (took * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        loop {
            tokio::select! {
                () = sleep_until(due) => break,
                () = work.recount.notified() => break,
                () = work.wait_until(|hand| hand.settled() > 0) => {}
            }
            if work.hand().borrow().settled() < DELETE_ROWS {
                sleep(LINGER).await;
            }
            delete_settled(work, &mut session).await?;
        }
    }
}

/// Deletes the rows that are settled by now.
async fn delete_settled(work: &Work<'_>, session: &mut Session) -> Answer<()> {
    let statements = work.hand().borrow().settled().div_ceil(DELETE_ROWS);
    for _ in 0..statements {
        let rows = work.hand().borrow().to_delete(DELETE_ROWS);
        if work.table.delete(session, &rows).await? > 0 {
            return Err(DatabaseFaultKind::NoPrivilege.because(format!(
                "rows stay in the table {} when they are deleted, so they would be sent for ever; \
                 remove the trigger, rule or policy that keeps them",
                work.table.name
            )));
        }
        work.hand().send_modify(|hand| hand.deleted(rows.len()));
    }
    Ok(())
}

/// Counts the whole table for the monitor. Returns the time that counting took.
async fn count(work: &Work<'_>, session: &mut Session) -> Answer<Duration> {
    let resolver = work.publisher.resolver();
    let mut census = Census::new(resolver.key_names());
    let mut took = Duration::ZERO;
    let mut next = Some(i64::MIN);
    while let Some(first) = next {
        delete_settled(work, session).await?;
        let began = Instant::now();
        let add = |counted| census.add(counted);
        next = work.table.count(session, first, COUNT_ROWS, add).await?;
        took += began.elapsed();
    }
    census.explain_unknown_keys(&resolver).await;
    work.monitor.counted(census);
    Ok(took)
}

//! How a relay is doing: its status, its metrics and its log.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;
use tokio::time::Instant;

use super::census::{Census, Tally};
use super::hand::Hand;
use crate::error::{Error, ErrorKind};
use crate::model::event::{Event, Events};
use crate::model::outcome::Counts;
use crate::support::names::excerpt;

/// How a relay is doing. The table is counted every second, and less often while it is very large.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The table's name, as the config gives it.
    pub table: String,
    /// Whether this relay is the one that publishes.
    pub role: Role,
    /// Why it cannot use the database, until it can again.
    pub trouble: Option<String>,
    /// How many rows the table had at the last count. `None` before the first.
    pub backlog: Option<u64>,
    /// How long the oldest of those rows has been there.
    pub oldest_age_seconds: Option<f64>,
    /// How many of those rows stay until the config, a template or a schema is mended.
    pub waiting_for_config: u64,
    /// The schema keys that have rows. Of those that the config lacks, it lists at most 100.
    pub keys: Vec<KeyStatus>,
    /// The outcomes of what this relay has published.
    pub counts: Counts,
}

/// The rows of one schema key.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The schema key, as the rows have it.
    pub key: String,
    /// How many rows it had at the last count.
    pub backlog: u64,
    /// How long the oldest of them has been there.
    pub oldest_age_seconds: f64,
    /// Why they are not being read. The broker's trouble is in the publisher's status instead.
    pub problem: Option<String>,
}

/// What a relay is to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// It has no connection to the database, and is trying to get one.
    Connecting,
    /// Another relay has the lock.
    Standby,
    /// It has the lock, and publishes the rows.
    Active,
    /// The config says `enabled: false`, so it leaves the database alone.
    Disabled,
    /// It has ended.
    Stopped,
}

/// Reads a relay's status while it runs.
#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

struct Shared {
    table: String,
    events: Events,
    hand: watch::Sender<Hand>,
    standing: watch::Sender<Standing>,
}

/// What is known of the database.
struct Standing {
    role: Role,
    trouble: Option<Error>,
    census: Option<Census>,
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.status()).finish()
    }
}

impl Monitor {
    pub(super) fn new(table: String, role: Role, events: Events) -> Monitor {
        let standing = Standing {
            role,
            trouble: None,
            census: None,
        };
        let monitor = Monitor(Arc::new(Shared {
            table,
            events,
            hand: watch::Sender::default(),
            standing: watch::Sender::new(standing),
        }));
        measure_role(role);
        monitor
    }

    /// How the relay is doing. This asks the database nothing.
    pub fn status(&self) -> Status {
        let standing = self.0.standing.borrow();
        let hand = self.0.hand.borrow();
        let mut status = Status {
            table: self.0.table.clone(),
            role: standing.role,
            trouble: standing.trouble.as_ref().map(Error::to_string),
            backlog: None,
            oldest_age_seconds: None,
            waiting_for_config: 0,
            keys: Vec::new(),
            counts: hand.counts,
        };
        let Some(census) = &standing.census else {
            return status;
        };
        let age = |tally: &Tally| seconds(tally.oldest_age + census.began.elapsed());
        status.backlog = Some(census.all.rows);
        status.oldest_age_seconds = (census.all.rows > 0).then(|| age(&census.all));
        status.waiting_for_config = census.unnamed_rows;
        for (key, tally) in &census.keys {
            let problem = match census.unknown_keys.get(key) {
                Some(reason) => reason.as_ref(),
                None => hand.problem_of(key),
            };
            if problem.is_some_and(needs_config) {
                status.waiting_for_config += tally.rows;
            }
            status.keys.push(KeyStatus {
                key: key.clone(),
                backlog: tally.rows,
                oldest_age_seconds: age(tally),
                problem: problem.map(Error::to_string),
            });
        }
        status
    }

    pub(super) fn hand(&self) -> &watch::Sender<Hand> {
        &self.0.hand
    }

    pub(super) fn trouble(&self) -> Option<Error> {
        self.0.standing.borrow().trouble.clone()
    }

    /// Waits for a count that began at `time` or later, or for the database to fail.
    pub(super) async fn wait_for_count_since(&self, time: Instant) {
        let is_over = |standing: &Standing| {
            let began = standing.census.as_ref().map(|census| census.began);
            standing.trouble.is_some() || began.is_some_and(|began| began >= time)
        };
        // This fails only once the sender is gone, and `self` keeps that.
        let _ = self.0.standing.subscribe().wait_for(is_over).await;
    }

    pub(super) fn take_role(&self, role: Role) {
        let table = &self.0.table;
        match role {
            Role::Active => tracing::info!("active: publishing the rows of {table}"),
            Role::Standby => {
                tracing::info!("standby: another relay has the lock on {table}");
                // A standby reads no rows, so it would never learn that a problem has passed.
                self.0.hand.send_modify(Hand::forget_problems);
            }
            _ => {}
        }
        self.0.standing.send_modify(|standing| {
            standing.role = role;
            standing.trouble = None;
        });
        measure_role(role);
    }

    /// The log gets each trouble once.
    pub(super) fn disconnected(&self, trouble: Error) {
        if self.trouble().as_ref() != Some(&trouble) {
            tracing::warn!("not relaying {}: {trouble}", self.0.table);
        }
        self.0.events.hand_on(Event::ReadFailed {
            reason: trouble.to_string(),
        });
        self.0.standing.send_modify(|standing| {
            standing.role = Role::Connecting;
            standing.trouble = Some(trouble);
        });
        measure_role(Role::Connecting);
        // The rows of the last count are growing older.
        self.measure_backlog();
    }

    pub(super) fn counted(&self, census: Census) {
        self.log_new_unknown_keys(&census);
        self.0
            .standing
            .send_modify(|standing| standing.census = Some(census));
        self.measure_backlog();
    }

    fn measure_backlog(&self) {
        let status = self.status();
        let Some(backlog) = status.backlog else {
            return;
        };
        metrics::gauge!("avropub_relay_backlog").set(backlog as f64);
        metrics::gauge!("avropub_relay_oldest_age_seconds")
            .set(status.oldest_age_seconds.unwrap_or_default());
        metrics::gauge!("avropub_relay_waiting_for_config").set(status.waiting_for_config as f64);
    }

    fn log_new_unknown_keys(&self, census: &Census) {
        let standing = self.0.standing.borrow();
        let known = standing.census.as_ref().map(|last| &last.unknown_keys);
        for (key, reason) in &census.unknown_keys {
            if let Some(reason) = reason
                && !known.is_some_and(|known| known.contains_key(key))
            {
                let key = excerpt(key);
                tracing::warn!(key, "the rows of {key} stay in the table: {reason}");
            }
        }
    }
}

/// The other problems of a key can pass by themselves.
fn needs_config(problem: &Error) -> bool {
    matches!(
        problem.kind(),
        ErrorKind::MissingConfig | ErrorKind::Config | ErrorKind::Schema
    )
}

fn measure_role(role: Role) {
    let is_connected = matches!(role, Role::Active | Role::Standby);
    metrics::gauge!("avropub_relay_connected").set(u8::from(is_connected));
    metrics::gauge!("avropub_relay_active").set(u8::from(role == Role::Active));
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

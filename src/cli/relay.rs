//! `relay`: publishes the rows of the application's outbox table.

use std::time::Duration;

use avropub::config::parse_duration;
use avropub::model::Counts;
use avropub::relay::{Monitor, Relayed, Role};
use avropub::{ErrorKind, Publisher, Relay};
use serde::Serialize;
use serde_json::json;

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::logging::say;
use super::operations::Listen;
use super::sending::{Sending, report_outbox};
use super::{signals, terminal};

#[derive(clap::Args)]
pub struct Options {
    /// End once there has been no row to send for this long, such as 5s. With 0 it drains the table
    #[arg(long, value_name = "IDLE", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print the statements that create the table, and connect to nothing
    #[arg(long, conflicts_with_all = ["timeout", "listen"])]
    sql: bool,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    operations: Listen,
}

/// What `--json` prints.
#[derive(Serialize)]
struct JsonSummary {
    #[serde(flatten)]
    counts: Counts,
    destination: String,
    backlog: Option<u64>,
    waiting_for_config: u64,
}

pub async fn run(global: &Global, options: Options) -> Ended {
    let config = global.config()?;
    if options.sql {
        let sql = Relay::sql(&config)?;
        if global.json {
            terminal::print_json(&json!({"sql": sql}))?;
        } else {
            terminal::print(sql.trim_end())?;
        }
        return Ok(Exit::Fine);
    }
    let stop = signals::stop()?;
    let prepared = options.operations.prepare()?;
    let publisher = options.sending.open(config).await?;
    let mut relay = Relay::open(&publisher).await?;
    if let Some(idle) = options.timeout {
        relay = relay.idle_timeout(idle);
    }
    // A broker that is down is waited for, but a refused login does not pass by itself.
    if let Err(cause) = publisher.connect().await
        && cause.kind() == ErrorKind::Login
    {
        return Err(cause.into());
    }
    let destination = publisher.config().destination(None);
    if let Some(database) = publisher.config().database_url() {
        say(format_args!(
            "database: {database}; destination: {destination}"
        ));
    }
    let monitor = relay.monitor();
    let prepared = prepared.with_relay(relay.monitor());
    let running = prepared
        .start(&publisher, move || check_ready(&monitor))
        .await?;
    let relayed = relay.run(stop).await;
    running.stop().await;
    report_rows_left(&relayed, &publisher);
    publisher.close().await?;

    let exit = exit_of(&relayed);
    let summary = JsonSummary {
        counts: relayed.status.counts,
        destination,
        backlog: relayed.status.backlog,
        waiting_for_config: relayed.status.waiting_for_config,
    };
    report_outbox(&publisher, summary.counts);
    say(format_args!(
        "{}; destination: {}",
        summary.counts, summary.destination
    ));
    if global.json {
        terminal::print_json(&summary)?;
    }
    Ok(exit)
}

/// A standby is ready too, or a rolling update would never replace the active relay.
fn check_ready(monitor: &Monitor) -> Result<(), String> {
    match monitor.status().role {
        Role::Connecting => Err("the relay cannot use the database; /v1/status says why".into()),
        Role::Stopped => Err("the relay has stopped".into()),
        _ => Ok(()),
    }
}

/// Rows that stay in the table count as held. After a signal they are no failure.
fn exit_of(relayed: &Relayed) -> Exit {
    let status = &relayed.status;
    if let Some(cause) = &relayed.stop {
        Failure::from(cause.clone()).report()
    } else if !relayed.interrupted && status.waiting_for_config > 0 {
        Exit::MissingConfig
    } else if status.counts.dead > 0 {
        Exit::Dead
    } else if !relayed.interrupted && status.backlog.is_some_and(|rows| rows > 0) {
        Exit::Held
    } else {
        Exit::Fine
    }
}

pub fn report_rows_left(relayed: &Relayed, publisher: &Publisher) {
    let status = &relayed.status;
    if relayed.undeleted > 0 {
        tracing::warn!(
            "{} row(s) have outcomes but could not be deleted, so the next relay sends them again",
            relayed.undeleted
        );
    }
    // Only an idle timeout ends with a fresh count.
    if relayed.interrupted || relayed.stop.is_some() {
        return;
    }
    let broker_trouble = publisher.status().trouble;
    for key in &status.keys {
        let reason = key.problem.as_deref().or(broker_trouble.as_deref());
        tracing::warn!(
            "{} row(s) of {} are left in {}: {}",
            key.backlog,
            key.key,
            status.table,
            reason.unwrap_or("another relay is active")
        );
    }
}

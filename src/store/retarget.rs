//! Moves what is stored for other destinations to this config's own.

use std::collections::BTreeSet;

use rusqlite::{Params, Transaction};

use super::outbox_rows::lane_id;
use super::{Inner, Store, Write, checksum, destinations};
use crate::config::destination::Destination;
use crate::error::{Result, error};
use crate::model::message::Route;
use crate::support::sqlite::SqlResult;

/// What [`Store::retarget`] moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Retargeted {
    /// Held messages.
    pub held: u64,
    /// Dead letters.
    pub dead_letters: u64,
    /// Checkpoints of files.
    pub checkpoints: u64,
}

/// A schema key that has something stored for a destination out of reach.
struct Source {
    destination_id: i64,
    destination: Destination,
    key: String,
}

impl Store {
    /// Ties what this config cannot reach to its own broker and exchanges, all or nothing.
    ///
    /// With `from`, only what is stored for a destination whose description holds that text moves.
    /// Without it, everything out of reach must be for one destination.
    pub async fn retarget(&self, from: Option<&str>) -> Result<Retargeted> {
        self.0.config.broker()?;
        let from = from.map(str::to_owned);
        self.write(Write::Add, move |transaction, inner| {
            let mut sources = out_of_reach(transaction, inner)?;
            match &from {
                Some(text) => {
                    sources.retain(|source| source.destination.to_string().contains(text))
                }
                None => check_one_broker(&sources)?,
            }
            let mut moved = Retargeted::default();
            for source in &sources {
                check_schema_ids(transaction, inner, source)?;
                move_key(transaction, inner, source, &mut moved)?;
            }
            recount(transaction)?;
            Ok(moved)
        })
        .await
    }
}

fn out_of_reach(transaction: &Transaction<'_>, inner: &Inner) -> SqlResult<Vec<Source>> {
    let mut statement = transaction.prepare(
        "SELECT * FROM destinations JOIN
         (SELECT destination, key FROM lanes
          WHERE EXISTS (SELECT 1 FROM outbox WHERE lane = lanes.id)
          UNION SELECT destination, key FROM dead_letters
          UNION SELECT destination, key FROM checkpoints WHERE NOT finished)
         ON destination = id",
    )?;
    let mut rows = statement.query([])?;
    let mut sources = Vec::new();
    while let Some(row) = rows.next()? {
        let source = Source {
            destination_id: row.get("id")?,
            destination: destinations::read(row)?,
            key: row.get("key")?,
        };
        if !source.destination.is_reached(&inner.config, &source.key) {
            sources.push(source);
        }
    }
    Ok(sources)
}

/// Refuses to move things from several brokers at once, unless the user has said which.
fn check_one_broker(sources: &[Source]) -> Result<()> {
    let brokers: BTreeSet<_> = sources
        .iter()
        .map(|source| (&source.destination.hosts, &source.destination.vhost))
        .collect();
    if brokers.len() <= 1 {
        return Ok(());
    }
    let destinations: BTreeSet<String> = sources
        .iter()
        .map(|source| source.destination.to_string())
        .collect();
    Err(error!(
        Config,
        "things are stored for several brokers; pick one with --from, or give --all: {}",
        Vec::from_iter(destinations).join("; ")
    ))
}

/// Refuses to move messages with the local bus's made-up schema ids to a real broker.
fn check_schema_ids(
    transaction: &Transaction<'_>,
    inner: &Inner,
    source: &Source,
) -> SqlResult<()> {
    if inner.config.uses_local_bus() {
        return Ok(());
    }
    let is_made_up =
        "destination = ?1 AND key = ?2 AND iif(json_valid(route), route ->> 'made_up_id', 0)";
    let mut statement = transaction.prepare(&format!(
        "SELECT 1 FROM outbox JOIN lanes ON lanes.id = lane WHERE {is_made_up}
         UNION SELECT 1 FROM dead_letters WHERE {is_made_up}"
    ))?;
    if statement.exists((source.destination_id, &source.key))? {
        let refusal = error!(
            Config,
            "messages of the local bus name schema ids that no registry gave, so they cannot go \
             to a real broker; purge them, and publish their records again"
        );
        return Err(refusal.into());
    }
    Ok(())
}

fn move_key(
    transaction: &Transaction<'_>,
    inner: &Inner,
    source: &Source,
    moved: &mut Retargeted,
) -> SqlResult<()> {
    let key = source.key.as_str();
    let old = source.destination_id;
    let new = destinations::id(transaction, &inner.destination_of_key(key))?;
    let exchange = inner.config.exchange_of(key);

    let mut lanes =
        transaction.prepare("SELECT id, priority FROM lanes WHERE destination = ? AND key = ?")?;
    let lanes = lanes
        .query_map((old, key), |row| row.try_into())?
        .collect::<Result<Vec<(i64, u8)>, _>>()?;
    for (lane, priority) in lanes {
        let route = Route {
            key: key.to_owned(),
            exchange: exchange.to_owned(),
            priority: Some(priority.try_into()?),
            ..Route::default()
        };
        let new_lane = lane_id(transaction, inner, &route)?;
        let ids = select_ids(transaction, "SELECT id FROM outbox WHERE lane = ?", [lane])?;
        reroute(transaction, "outbox", ids, exchange)?;
        moved.held += transaction.execute(
            "UPDATE outbox SET lane = ? WHERE lane = ?",
            (new_lane, lane),
        )? as u64;
    }

    let sql = "SELECT id FROM dead_letters WHERE destination = ? AND key = ?";
    let ids = select_ids(transaction, sql, (old, key))?;
    reroute(transaction, "dead_letters", ids, exchange)?;
    let sql = "UPDATE dead_letters SET destination = ? WHERE destination = ? AND key = ?";
    moved.dead_letters += transaction.execute(sql, (new, old, key))? as u64;

    // A file whose records were all held is finished, and must not be sent again by a rerun.
    let sql = "UPDATE checkpoints SET destination = ? WHERE destination = ? AND key = ?";
    moved.checkpoints += transaction.execute(sql, (new, old, key))? as u64;
    Ok(())
}

fn select_ids(
    transaction: &Transaction<'_>,
    sql: &str,
    values: impl Params,
) -> SqlResult<Vec<i64>> {
    let mut statement = transaction.prepare(sql)?;
    let ids = statement.query_map(values, |row| row.get(0))?;
    Ok(ids.collect::<Result<_, _>>()?)
}

/// Puts another exchange in the routes of some rows. A row that was damaged before still fails its
/// checksum.
fn reroute(
    transaction: &Transaction<'_>,
    table: &str,
    ids: Vec<i64>,
    exchange: &str,
) -> SqlResult<()> {
    // A message that goes straight to a queue keeps the default exchange.
    let mut select = transaction.prepare(&format!(
        "SELECT route, json_set(route, '$.exchange', ?1), checksum FROM {table}
         WHERE id = ?2 AND iif(json_valid(route), NOT coalesce(route ->> 'direct', 0), 0)"
    ))?;
    let mut update = transaction.prepare(&format!(
        "UPDATE {table} SET route = CAST(? AS TEXT), checksum = ? WHERE id = ?"
    ))?;
    for id in ids {
        let mut rows = select.query((exchange, id))?;
        let Some(row) = rows.next()? else { continue };
        let old_route = checksum::bytes(row, 0)?;
        let new_route = checksum::bytes(row, 1)?;
        let change = checksum::of_route(old_route) ^ checksum::of_route(new_route);
        let new_checksum = row.get::<_, Option<i64>>(2)?.map(|old| old ^ change);
        update.execute((new_route, new_checksum, id))?;
    }
    Ok(())
}

/// Counts every lane anew.
fn recount(transaction: &Transaction<'_>) -> SqlResult<()> {
    let sql = "UPDATE lanes SET (depth, bytes) =
               (SELECT count(*), coalesce(sum(octet_length(route) + octet_length(body)), 0)
                FROM outbox WHERE lane = lanes.id)";
    Ok(transaction.execute_batch(sql)?)
}

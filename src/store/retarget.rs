//! Moves what is stored for other destinations to this config's own.

use rusqlite::Transaction;

use super::outbox::{lane_id, recount};
use super::{Inner, Store, destination, destination_id};
use crate::destination::Destination;
use crate::error::{Result, error};
use crate::message::Route;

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

impl Store {
    /// Ties what this config cannot reach to its own broker and exchanges, all or nothing.
    ///
    /// With `from`, only what is stored for a destination whose description holds that text moves.
    /// Without it, everything out of reach must be for one destination.
    pub async fn retarget(&self, from: Option<&str>) -> Result<Retargeted> {
        self.0.config.broker()?;
        let from = from.map(str::to_owned);
        self.write(move |transaction, inner| {
            let mut moved = Retargeted::default();
            for (old, key) in sources(transaction, inner, from.as_deref())? {
                move_key(transaction, inner, old, &key, &mut moved)?;
            }
            recount(transaction).map(|()| moved)
        })
        .await
    }
}

/// The destinations and keys to move from.
fn sources(transaction: &Transaction<'_>, inner: &Inner, from: Option<&str>) -> Result<Vec<(i64, String)>> {
    let mut statement = transaction.prepare(
        "SELECT * FROM destinations JOIN
         (SELECT destination, key FROM lanes WHERE depth > 0 UNION SELECT destination, key FROM dead_letters
          UNION SELECT destination, key FROM checkpoints WHERE NOT finished) ON destination = id",
    )?;
    let found = statement.query_and_then([], |row| Ok((row.get("id")?, row.get("key")?, destination(row)?)))?;
    let mut found: Vec<(i64, String, Destination)> = found.collect::<Result<_>>()?;
    found.retain(|(_, key, found)| {
        !found.is_reached(&inner.config, key) && from.is_none_or(|text| found.to_string().contains(text))
    });
    if from.is_none()
        && found.iter().any(|(.., other)| (&other.hosts, &other.vhost) != (&found[0].2.hosts, &found[0].2.vhost))
    {
        let all: std::collections::BTreeSet<String> = found.iter().map(|(.., found)| found.to_string()).collect();
        return Err(error!(
            Config,
            "things are stored for several brokers; pick one with --from, or give --all: {}",
            Vec::from_iter(all).join("; ")
        ));
    }
    Ok(found.into_iter().map(|(id, key, _)| (id, key)).collect())
}

fn move_key(transaction: &Transaction<'_>, inner: &Inner, old: i64, key: &str, moved: &mut Retargeted) -> Result<()> {
    let made_up = "SELECT 1 FROM outbox JOIN lanes ON lanes.id = lane WHERE destination = ?1 AND key = ?2 AND route ->> 'made_up_id'
                   UNION SELECT 1 FROM dead_letters WHERE destination = ?1 AND key = ?2 AND route ->> 'made_up_id'";
    if !inner.config.uses_local_bus() && transaction.prepare(made_up)?.exists((old, key))? {
        return Err(error!(
            Config,
            "messages of the local bus name schema ids that no registry gave, so they cannot go to a real broker; purge them, and publish their records again"
        ));
    }
    let (new, exchange) = (destination_id(transaction, &inner.destination_of_key(key))?, inner.config.exchange_of(key));
    // A message that goes straight to a queue keeps the default exchange.
    let rerouted = "iif(route ->> 'direct', route, json_set(route, '$.exchange', ?1))";

    let mut lanes = transaction.prepare("SELECT id, priority FROM lanes WHERE destination = ? AND key = ?")?;
    for (lane, priority) in lanes.query_map((old, key), |row| row.try_into())?.collect::<Result<Vec<(i64, u8)>, _>>()? {
        let route = Route {
            key: key.to_owned(),
            exchange: exchange.to_owned(),
            priority: Some(priority.try_into()?),
            ..Route::default()
        };
        let sql = format!("UPDATE outbox SET route = {rerouted}, lane = ?2 WHERE lane = ?3");
        moved.held += transaction.execute(&sql, (exchange, lane_id(transaction, inner, &route)?, lane))? as u64;
    }
    let sql =
        format!("UPDATE dead_letters SET route = {rerouted}, destination = ?2 WHERE destination = ?3 AND key = ?4");
    moved.dead_letters += transaction.execute(&sql, (exchange, new, old, key))? as u64;
    // A file whose records were all held is finished, and must not be sent again by a resume.
    let sql = "UPDATE checkpoints SET destination = ? WHERE destination = ? AND key = ?";
    moved.checkpoints += transaction.execute(sql, (new, old, key))? as u64;
    Ok(())
}

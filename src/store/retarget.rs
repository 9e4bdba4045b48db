//! Moves what is stored for other destinations to this config's own.

use rusqlite::Transaction;

use super::outbox::{lane_id, recount};
use super::{Inner, Store, destination, destination_id, destinations, json_list};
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
    /// Checkpoints of unfinished files.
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
            let sources = sources(transaction, inner, from.as_deref())?;
            let mut moved = Retargeted::default();
            let moving = "destination IN (SELECT value FROM json_each(?1))";
            let groups = |sql: &str| -> Result<Vec<(i64, String, Option<String>)>> {
                Ok(transaction.prepare(sql)?.query_map([&sources], |row| row.try_into())?.collect::<Result<_, _>>()?)
            };
            let exchange = |key: &str, route: Option<String>| {
                let route: Option<Route> = route.and_then(|route| serde_json::from_str(&route).ok());
                let exchange = if route.as_ref().is_some_and(|route| route.direct) { "" } else { inner.config.exchange_of(key) };
                Route { key: key.to_owned(), exchange: exchange.to_owned(), ..route.unwrap_or_default() }
            };

            let sql = format!("SELECT id, key, (SELECT route FROM outbox WHERE lane = lanes.id) FROM lanes WHERE depth > 0 AND {moving}");
            for (lane, key, route) in groups(&sql)? {
                let route = exchange(&key, route);
                let sql = "UPDATE outbox SET lane = ?, route = json_set(route, '$.exchange', ?) WHERE lane = ?";
                moved.held += transaction.execute(sql, (lane_id(transaction, inner, &route)?, &route.exchange, lane))? as u64;
            }
            recount(transaction)?;
            for (old, key, route) in groups(&format!("SELECT destination, key, route FROM dead_letters WHERE {moving} GROUP BY 1, 2, route ->> 'direct'"))? {
                let route = exchange(&key, route);
                let sql = "UPDATE dead_letters SET destination = ?1, route = json_set(route, '$.exchange', ?2)
                           WHERE destination = ?3 AND key = ?4 AND coalesce(route ->> 'direct', 0) = ?5";
                let new = destination_id(transaction, &inner.destination_of(&route))?;
                moved.dead_letters += transaction.execute(sql, (new, &route.exchange, old, &key, route.direct))? as u64;
            }
            for (old, key, _) in groups(&format!("SELECT DISTINCT destination, key, NULL FROM checkpoints WHERE {moving}"))? {
                let new = destination_id(transaction, &inner.reach.to(inner.config.exchange_of(&key)))?;
                let sql = "UPDATE checkpoints SET destination = ? WHERE destination = ? AND key = ? AND NOT finished";
                moved.checkpoints += transaction.execute(sql, (new, old, &key))? as u64;
            }
            Ok(moved)
        })
        .await
    }
}

/// The ids of the destinations to move from, as a JSON list.
fn sources(transaction: &Transaction<'_>, inner: &Inner, from: Option<&str>) -> Result<String> {
    let sql = "SELECT * FROM destinations WHERE id IN (SELECT value FROM json_each(?)) AND id IN
               (SELECT destination FROM lanes WHERE depth > 0 UNION SELECT destination FROM dead_letters
                UNION SELECT destination FROM checkpoints WHERE NOT finished)";
    let mut statement = transaction.prepare(sql)?;
    let found = statement.query_and_then([destinations(transaction, &inner.reach, false)?], |row| {
        Ok((row.get("id")?, destination(row)?))
    })?;
    let mut found: Vec<(i64, _)> = found.collect::<Result<_>>()?;
    found.retain(|(_, found)| from.is_none_or(|text| found.to_string().contains(text)));
    if from.is_none()
        && found.iter().any(|(_, other)| (&other.hosts, &other.vhost) != (&found[0].1.hosts, &found[0].1.vhost))
    {
        let all: Vec<String> = found.iter().map(|(_, found)| found.to_string()).collect();
        return Err(error!(Config, "things are stored for several brokers; pick one with --from: {}", all.join("; ")));
    }
    let sources = json_list(&found.iter().map(|(id, _)| *id).collect::<Vec<_>>());
    let sql = "SELECT 1 FROM outbox JOIN lanes ON lanes.id = lane WHERE destination IN (SELECT value FROM json_each(?1)) AND route ->> 'made_up_id'
               UNION SELECT 1 FROM dead_letters WHERE destination IN (SELECT value FROM json_each(?1)) AND route ->> 'made_up_id'";
    if !inner.config.broker()?.is_local() && transaction.prepare(sql)?.exists([&sources])? {
        return Err(error!(
            Config,
            "messages of the local bus name schema ids that no registry gave, so they cannot go to a real broker; purge them, and publish their records again"
        ));
    }
    Ok(sources)
}

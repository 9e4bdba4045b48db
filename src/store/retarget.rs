//! Moves what is stored for other destinations to this config's own.

use std::collections::BTreeSet;

use super::outbox_rows::{HAS_ROWS, lane_of, recount};
use super::sql::{Param, Row, Sql, SqlResult, params};
use super::{Inner, Store, Write, checksum, destinations};
use crate::config::destination::Destination;
use crate::error::{Result, error};
use crate::model::message::{Route, RouteReader};

/// How many rows are read and rewritten at a time.
const STEP: usize = 5000;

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

/// A schema key that has something stored for a destination.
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
        self.0.config().broker()?;
        let from = from.map(str::to_owned);
        self.write(Write::Add, move |sql, inner| {
            let config = inner.config();
            let mut sources = sources(sql)?;
            sources.retain(|source| !source.destination.is_reached(&config, &source.key));
            match &from {
                Some(text) => {
                    sources.retain(|source| source.destination.to_string().contains(text))
                }
                None => check_one_broker(&sources)?,
            }
            move_all(sql, inner, &sources)
        })
        .await
    }

    /// Moves what is stored for a schema key from an exchange that the broker refuses to the one
    /// that a reload has given the key. Returns `None` if no reload has.
    pub(crate) async fn follow_key(&self, key: &str, refused: &str) -> Result<Option<Retargeted>> {
        let config = self.0.config();
        if !config.has_moved_key_from(key, refused) {
            return Ok(None);
        }
        let from = Destination {
            exchange: refused.to_owned(),
            ..Destination::of(&config, None)
        };
        let key = key.to_owned();
        self.write(Write::Add, move |sql, inner| {
            let mut sources = sources(sql)?;
            sources.retain(|source| source.key == key && source.destination.is_same_as(&from));
            move_all(sql, inner, &sources).map(Some)
        })
        .await
    }
}

fn sources(sql: Sql<'_>) -> SqlResult<Vec<Source>> {
    let query = format!(
        "SELECT * FROM destinations JOIN
         (SELECT destination, key FROM lanes WHERE {HAS_ROWS}
          UNION SELECT DISTINCT destination, key FROM dead_letters
          UNION SELECT destination, key FROM checkpoints WHERE finished = 0) AS stored
         ON destination = id"
    );
    sql.all(&query, &[], |row| {
        Ok(Source {
            destination_id: row.integer("id")?,
            destination: destinations::read(row)?,
            key: row.text("key")?,
        })
    })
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

fn move_all(sql: Sql<'_>, inner: &Inner, sources: &[Source]) -> SqlResult<Retargeted> {
    let mut moved = Retargeted::default();
    for source in sources {
        move_source(sql, inner, source, &mut moved)?;
    }
    Ok(moved)
}

fn move_source(
    sql: Sql<'_>,
    inner: &Inner,
    source: &Source,
    moved: &mut Retargeted,
) -> SqlResult<()> {
    let key = source.key.as_str();
    let old = source.destination_id;
    let new = destinations::id(sql, &inner.destination_of_key(key))?;
    if new == old {
        return Ok(());
    }
    let config = inner.config();
    let mut rerouting = Rerouting {
        sql,
        exchange: config.exchange_of(key),
        is_for_local_bus: config.uses_local_bus(),
        routes: RouteReader::default(),
    };

    let query = "SELECT id, priority FROM lanes WHERE destination = ?1 AND key = ?2";
    let read = |row: &Row<'_>| Ok((row.integer(0)?, row.integer(1)?));
    for (lane, priority) in sql.all(query, params![old, key], read)? {
        let new_lane = lane_of(sql, new, key, priority)?;
        let rows = Rows {
            table: "outbox",
            condition: "lane = ?2",
            values: params![lane],
            owner: "lane",
        };
        moved.held += rerouting.move_rows(&rows, new_lane)?;
        recount(sql, lane)?;
        recount(sql, new_lane)?;
    }

    let rows = Rows {
        table: "dead_letters",
        condition: "destination = ?2 AND key = ?3",
        values: params![old, key],
        owner: "destination",
    };
    moved.dead_letters += rerouting.move_rows(&rows, new)?;

    // A file whose records were all held is finished, and must not be sent again by a rerun.
    let update = "UPDATE checkpoints SET destination = ?1 WHERE destination = ?2 AND key = ?3";
    moved.checkpoints += sql.execute(update, params![new, old, key])?;
    Ok(())
}

/// Some rows of a table that has routes.
struct Rows<'a> {
    table: &'a str,
    /// Its parameters are `values`, from `?2` on.
    condition: &'a str,
    values: &'a [Param<'a>],
    /// The column that ties a row to its destination.
    owner: &'a str,
}

/// A row with what is to be written to it.
struct Rerouted {
    id: i64,
    /// It is `None` if the route stays as it is.
    route: Option<String>,
    checksum: Option<i64>,
}

/// Puts another exchange in the routes of rows.
struct Rerouting<'a> {
    sql: Sql<'a>,
    exchange: &'a str,
    is_for_local_bus: bool,
    routes: RouteReader,
}

impl Rerouting<'_> {
    /// Gives the rows a new owner, and returns how many there were.
    fn move_rows(&mut self, rows: &Rows<'_>, new_owner: i64) -> SqlResult<u64> {
        let Rows {
            table,
            condition,
            owner,
            ..
        } = rows;
        let query = format!(
            "SELECT id, route, checksum FROM {table} WHERE id > ?1 AND {condition} ORDER BY id"
        );
        let update = format!(
            "UPDATE {table} SET {owner} = ?1, route = coalesce(?2, route), checksum = ?3
             WHERE id = ?4"
        );
        let sql = self.sql;
        let size = |row: &Rerouted| row.route.as_ref().map_or(0, String::len);
        let mut after: i64 = 0;
        let mut count = 0;
        loop {
            let values = [&params![after][..], rows.values].concat();
            let page = sql.page(&query, &values, STEP, |row| self.reroute(row), size)?;
            let Some(last) = page.last() else {
                return Ok(count);
            };
            after = last.id;
            count += page.len() as u64;
            let mut batch = sql.batch(&update)?;
            for row in &page {
                batch.add(params![
                    new_owner,
                    row.route.as_deref(),
                    row.checksum,
                    row.id
                ])?;
            }
            batch.finish()?;
        }
    }

    /// A row that was damaged before still fails its checksum.
    fn reroute(&mut self, row: &Row<'_>) -> SqlResult<Rerouted> {
        let mut rerouted = Rerouted {
            id: row.integer(0)?,
            route: None,
            checksum: row.optional_integer(2)?,
        };
        let old_json = row.bytes(1)?;
        let json = str::from_utf8(old_json).ok();
        let Some(route) = json.and_then(|json| self.routes.read(json).ok()) else {
            return Ok(rerouted);
        };
        if route.made_up_id && !self.is_for_local_bus {
            let refusal = error!(
                Config,
                "messages of the local bus name schema ids that no registry gave, so they cannot \
                 go to a real broker; purge them, and publish their records again"
            );
            return Err(refusal.into());
        }
        // A message that goes straight to a queue keeps the default exchange.
        if !route.direct {
            let new_route = Route {
                exchange: self.exchange.to_owned(),
                ..Route::clone(&route)
            };
            let new_json = new_route.to_json();
            let change = checksum::of_route(old_json) ^ checksum::of_route(new_json.as_bytes());
            rerouted.checksum = rerouted.checksum.map(|old| old ^ change);
            rerouted.route = Some(new_json);
        }
        Ok(rerouted)
    }
}

//! The table of destinations, to which held messages, dead letters and checkpoints are tied.

use rusqlite::{Connection, Row, Transaction};

use crate::config::Config;
use crate::config::destination::Destination;
use crate::error::error;
use crate::support::sqlite::{SqlResult, json_list};

/// The destination's number. It is added if it is new.
pub(super) fn id(transaction: &Transaction<'_>, destination: &Destination) -> SqlResult<i64> {
    let sql = "INSERT INTO destinations (hosts, vhost, exchange, is_stream) VALUES (?1, ?2, ?3, ?4)
               ON CONFLICT DO UPDATE SET vhost = ?2 RETURNING id";
    let values = (
        json_list(&destination.hosts),
        &destination.vhost,
        &destination.exchange,
        destination.is_stream,
    );
    Ok(transaction
        .prepare_cached(sql)?
        .query_row(values, |row| row.get(0))?)
}

/// Reads the columns `hosts`, `vhost`, `exchange` and `is_stream`.
pub(super) fn read(row: &Row<'_>) -> SqlResult<Destination> {
    let hosts = serde_json::from_str(&row.get::<_, String>("hosts")?)
        .map_err(|cause| error!(Store, "a destination is damaged: {cause}").caused_by(cause))?;
    Ok(Destination {
        hosts,
        vhost: row.get("vhost")?,
        exchange: row.get("exchange")?,
        is_stream: row.get("is_stream")?,
    })
}

/// The numbers of the stored destinations to which the config sends a schema key.
pub(super) fn reached(connection: &Connection, config: &Config, key: &str) -> SqlResult<Vec<i64>> {
    let mut statement = connection.prepare("SELECT * FROM destinations")?;
    let mut rows = statement.query([])?;
    let mut ids = Vec::new();
    while let Some(row) = rows.next()? {
        if read(row)?.is_reached(config, key) {
            ids.push(row.get("id")?);
        }
    }
    Ok(ids)
}

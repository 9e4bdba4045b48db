//! The table of destinations, to which held messages, dead letters and checkpoints are tied.

use super::sql::{Row, Sql, SqlResult, params};
use crate::config::Config;
use crate::config::destination::Destination;
use crate::error::error;
use crate::support::sqlite::json_list;

/// The destination's number. It is added if it is new.
pub(super) fn id(sql: Sql<'_>, destination: &Destination) -> SqlResult<i64> {
    let hosts = json_list(&destination.hosts);
    let values = params![
        &hosts,
        &destination.vhost,
        &destination.exchange,
        destination.is_stream,
    ];
    sql.find_or_add(
        "destinations",
        &["hosts", "vhost", "exchange", "is_stream"],
        values,
    )
}

/// Reads the columns `hosts`, `vhost`, `exchange` and `is_stream`.
pub(super) fn read(row: &Row<'_>) -> SqlResult<Destination> {
    let hosts = serde_json::from_slice(row.bytes("hosts")?)
        .map_err(|cause| error!(Store, "a destination is damaged: {cause}").caused_by(cause))?;
    Ok(Destination {
        hosts,
        vhost: row.text("vhost")?,
        exchange: row.text("exchange")?,
        is_stream: row.integer("is_stream")? != 0,
    })
}

/// The numbers of the stored destinations to which the config sends a schema key.
pub(super) fn reached(sql: Sql<'_>, config: &Config, key: &str) -> SqlResult<Vec<i64>> {
    let ids = sql.all("SELECT * FROM destinations", &[], |row| {
        let id = row.integer("id")?;
        Ok(read(row)?.is_reached(config, key).then_some(id))
    })?;
    Ok(ids.into_iter().flatten().collect())
}

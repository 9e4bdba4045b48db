//! Finds what would keep a relay from working, before it sends anything, and creates the table.

use super::lock;
use super::session::{Answer, Session};
use super::table::{Description, Table};
use crate::config::Config;
use crate::database::{DatabaseFault, DatabaseFaultKind};
use crate::error::Result;

/// The sessions that every relay has, active or not, on a table that is fit for it.
pub(super) struct Checked {
    pub for_lock: Session,
    /// Deletes and counts rows.
    pub for_upkeep: Session,
    pub description: Description,
}

/// What `doctor` reports about a table that a relay can use.
pub(crate) struct Fitness {
    pub lacks_trigger: bool,
}

pub(crate) async fn examine(config: &Config) -> Result<Fitness> {
    let checked = connect(&Table::of(config)?).await?;
    Ok(Fitness {
        lacks_trigger: checked.description.lacks_trigger,
    })
}

pub(super) async fn connect(table: &Table) -> Answer<Checked> {
    let mut for_lock = Session::open(&table.url).await?;
    let mut for_upkeep = Session::open(&table.url).await?;
    // This comes before any setting, which a pooler would pass on to the application's sessions.
    refuse_pooler(table, &mut for_lock, &mut for_upkeep).await?;
    table.prepare(&mut for_upkeep).await?;
    let description = inspect(table, &mut for_upkeep).await?;
    // This comes last, because the session must not be left idle from then on.
    lock::prepare(table, &mut for_lock).await?;
    Ok(Checked {
        for_lock,
        for_upkeep,
        description,
    })
}

/// Creates the table unless it exists, and returns whether it did. One that exists is not touched,
/// since even DDL that changes nothing would block the application's inserts.
pub(super) async fn create(table: &Table) -> Answer<bool> {
    let mut session = Session::open(&table.url).await?;
    let is_missing =
        |tried: Answer<()>| tried.is_err_and(|fault| fault.kind == DatabaseFaultKind::MissingTable);
    let mut is_created = false;
    if is_missing(table.try_reading(&mut session).await) {
        let created = session.execute(&table.ddl()).await;
        is_created = created.is_ok();
        // Another `setup` may have got there first.
        if let Err(fault) = created
            && is_missing(table.try_reading(&mut session).await)
        {
            return Err(fault.kind.because(format!(
                "cannot create the table {}: {fault}; `avropub relay --sql` prints its DDL for \
                 a migration",
                table.name
            )));
        }
    }
    inspect(table, &mut session).await?;
    Ok(is_created)
}

/// Behind a pooler in transaction mode, two clients share a session or one client's changes.
async fn refuse_pooler(table: &Table, one: &mut Session, other: &mut Session) -> Answer<()> {
    let ask = table.sql.session_id();
    let first = one.number(ask).await?;
    let mut is_own = one.number(ask).await? == first;
    let second = other.number(ask).await?;
    is_own &= second != first;
    is_own &= one.number(ask).await? == first;
    is_own &= other.number(ask).await? == second;
    if is_own { Ok(()) } else { Err(pooled()) }
}

pub(super) fn pooled() -> DatabaseFault {
    DatabaseFaultKind::Other.because(
        "relay.url leads to a pooler that shares sessions between clients, where the relay's lock \
         cannot work; connect to the database itself, or to a pool in session mode",
    )
}

async fn inspect(table: &Table, session: &mut Session) -> Answer<Description> {
    let reading = table.try_reading(session).await;
    reading.map_err(|fault| explain(table, "read", fault))?;
    let deleting = table.try_deleting(session).await;
    deleting.map_err(|fault| explain(table, "delete from", fault))?;

    let description = table.describe(session).await?;
    let flaw = if !description.is_transactional {
        "does not keep exactly what is committed; it must use InnoDB, or not be unlogged"
    } else if !description.keeps_text {
        "has a JSON type that changes what it is given; record and headers must be text"
    } else if !description.has_index {
        "lacks its index on (schema_key, id), or has another"
    } else {
        return Ok(description);
    };
    Err(DatabaseFaultKind::Other.because(format!(
        "the table {} {flaw}; compare it with `avropub relay --sql`",
        table.name
    )))
}

fn explain(table: &Table, action: &str, fault: DatabaseFault) -> DatabaseFault {
    let fix = match fault.kind {
        DatabaseFaultKind::Unreachable | DatabaseFaultKind::LoginRefused => return fault,
        DatabaseFaultKind::MissingTable => {
            "create it with `avropub setup`, or with the DDL that `avropub relay --sql` prints"
        }
        DatabaseFaultKind::NoPrivilege => {
            "the relay's user needs the grants SELECT and DELETE, with no policy on which rows"
        }
        _ => "it must be as `avropub relay --sql` prints it, on a server that takes writes",
    };
    let name = &table.name;
    fault
        .kind
        .because(format!("cannot {action} the table {name}: {fault}; {fix}"))
}

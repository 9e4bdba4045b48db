//! What `doctor` finds out about the relay's database.

use super::finding::Finding;
use crate::config::Config;
use crate::relay::check;

const NO_TRIGGER: &str = "it lacks the trigger avropub_notify, so each row waits for the next \
    poll; the last two statements of `avropub relay --sql` add it";

/// Gives nothing if the config names no database.
pub(super) async fn check_relay(config: &Config) -> Option<Finding> {
    let url = config.relay.url.as_ref()?;
    let table = &config.relay.table;
    let name = format!("database {url}: login, table {table} and grants");
    Some(match check::examine(config).await {
        Ok(fitness) => {
            Finding::passed(name).with_warnings(fitness.lacks_trigger.then_some(NO_TRIGGER))
        }
        Err(cause) => Finding::failed(name, cause),
    })
}

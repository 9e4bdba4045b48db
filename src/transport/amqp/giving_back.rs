//! Gives fetched messages back to their queue in their old order.
//!
//! A quorum queue treats each fetch as a consumer of its own. When the channel closes, it takes
//! their messages back in no particular order. Since RabbitMQ 4, nacks keep the order, but only as
//! long as the channel passes each on at once.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use lapin::options::BasicNackOptions;
use lapin::types::ShortString;

use super::session::Session;
use super::topology::find_queue;
use crate::transport::Fault;

/// Half of what a channel passes on to a quorum queue before it starts to collect nacks.
const GROUP: usize = 16;
/// How long the queue is given to show that it has a group back.
const PATIENCE: Duration = Duration::from_secs(1);

/// Nacks `tags` in groups. It leaves the rest to the closing channel if a group does not show up in
/// the queue, which means that another consumer is taking them and the order no longer matters.
pub(super) async fn give_back_in_order(
    session: &Session,
    queue: &ShortString,
    tags: &[u64],
) -> Result<(), Fault> {
    let mut depth = ready_messages(session, queue).await?;
    for group in tags.chunks(GROUP) {
        requeue(session, group).await?;
        let expected = depth + group.len();
        let deadline = Instant::now() + PATIENCE;
        loop {
            depth = ready_messages(session, queue).await?;
            if depth >= expected {
                break;
            }
            if Instant::now() >= deadline {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    Ok(())
}

/// Nacks each of the messages, so that it goes back to its queue.
pub(super) async fn requeue(session: &Session, tags: &[u64]) -> Result<(), Fault> {
    let options = BasicNackOptions {
        multiple: false,
        requeue: true,
    };
    let nacks = tags
        .iter()
        .map(|tag| session.channel.basic_nack(*tag, options));
    session.call(try_join_all(nacks)).await?;
    Ok(())
}

async fn ready_messages(session: &Session, queue: &ShortString) -> Result<usize, Fault> {
    let declared = find_queue(session, queue.as_str()).await?;
    Ok(declared.message_count() as usize)
}

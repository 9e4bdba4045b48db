//! What the active relay does: it finds rows, and gives each key's to the publisher in order.
//!
//! An id is drawn before its commit, so a row can appear below one that has already been sent.
//! There is therefore no cursor. A key's reader lists its lowest ids in one statement, sends the
//! rows of that list, and lists again from the very start. A row that a list lacks became visible
//! after those in it, or has a higher id, so no row overtakes one that was committed before it was
//! inserted, or an earlier one of its own transaction.
//!
//! Each listing passes over whatever deleted rows the database has not yet cleared away. The lists
//! of a backlog double in length, so that this happens seldom.
//!
//! A reader keeps its list and its page while it waits for room, so the keys that are being read
//! share the sizes of both.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::hand::{Hand, Sent};
use super::row::{Row, RowKey, Sizes};
use super::session::{Answer, Session};
use super::work::{Submitted, Work};
use crate::database::DatabaseFault;
use crate::error::{Error, error};
use crate::limits;
use crate::model::outcome::Skip;
use crate::pipeline::{Encoded, RecordEncoder, Resolver};
use crate::publisher::feed::Feed;
use crate::publisher::load::BatchSize;
use crate::value::Lean;

const SHORTEST_LIST: usize = 4000;
const LONGEST_LIST: usize = 256_000;
/// How many rows one statement reads. MariaDB makes a subquery of a list of 1000.
const PAGE_ROWS: usize = 500;
const FEWEST_PAGE_ROWS: usize = 20;
/// How many bytes of large rows one statement reads, unless one row alone has more.
const LARGE_ROW_BYTES: usize = limits::MIB;
/// A row of up to this size is encoded on the relay's own thread.
const QUICK_ROW_BYTES: usize = 32 * 1024;
/// How long a key whose rows cannot be sent is left alone.
const PAUSE: Duration = Duration::from_secs(2);

/// Publishes rows until the database fails. Dropping it withdraws the messages that it has given
/// the publisher.
pub(super) async fn publish_rows(work: &Work<'_>, new_rows: &Notify) -> Answer<Infallible> {
    loop {
        // Rows that are still in hand would otherwise be passed over, and lose their place.
        work.wait_until(Hand::is_empty).await;
        let reading = Reading::start(work).await?;
        reading.until_reload(new_rows).await?;
        // What is stuck is then withdrawn, to be encoded anew. The reload may be its cure.
        work.wait_for_outcomes().await;
    }
}

/// The reading of the table under one config.
struct Reading<'a> {
    work: &'a Work<'a>,
    resolver: Arc<Resolver>,
    feed: Feed,
    session: Mutex<Session>,
    /// The config's schema keys. The rows of any other are never read.
    keys: Vec<Key>,
}

struct Key {
    name: String,
    /// Tells its reader that there may be rows.
    wake: Notify,
    is_being_read: AtomicBool,
}

/// Why a key's rows cannot be read any further.
enum Halt {
    Database(DatabaseFault),
    /// Other keys go on.
    Key(Error),
}

impl From<DatabaseFault> for Halt {
    fn from(fault: DatabaseFault) -> Halt {
        Halt::Database(fault)
    }
}

impl<'a> Reading<'a> {
    async fn start(work: &'a Work<'a>) -> Answer<Reading<'a>> {
        let mut session = Session::open(&work.table.url).await?;
        work.table.prepare(&mut session).await?;
        let resolver = work.publisher.resolver();
        let names: Vec<String> = resolver.key_names().map(String::from).collect();
        let settings = &work.publisher.config().producer;
        work.hand().send_modify(|hand| hand.reset(&names, settings));
        let keys = names.into_iter().map(|name| Key {
            name,
            wake: Notify::new(),
            is_being_read: AtomicBool::new(false),
        });
        Ok(Reading {
            work,
            resolver,
            feed: Feed::new(work.publisher),
            session: Mutex::new(session),
            keys: keys.collect(),
        })
    }

    async fn until_reload(&self, new_rows: &Notify) -> Answer<()> {
        let keys = 0..self.keys.len();
        let mut readers: FuturesUnordered<_> = keys.map(|key| self.serve_key(key)).collect();
        tokio::select! {
            Some(Err(fault)) = readers.next() => Err(fault),
            watched = self.watch_until_reload(new_rows) => watched,
        }
    }

    /// Wakes the readers of the keys that have rows, at each notification and at each poll.
    async fn watch_until_reload(&self, new_rows: &Notify) -> Answer<()> {
        let table = self.work.table;
        while Arc::ptr_eq(&self.resolver, &self.work.publisher.resolver()) {
            let mut resting = Vec::new();
            for key in &self.keys {
                if key.is_being_read.load(Ordering::Relaxed) {
                    // It lists its rows again when it is done, so there is no need to ask now.
                    key.wake.notify_one();
                } else {
                    resting.push(key);
                }
            }
            let names: Vec<&str> = resting.iter().map(|key| key.name.as_str()).collect();
            let mut session = self.session.lock().await;
            let began = Instant::now();
            for position in table.keys_with_rows(&mut session, &names).await? {
                resting[position].wake.notify_one();
            }
            drop(session);
            // However fast notifications come, the readers get at least half of the session's time.
            sleep(began.elapsed()).await;
            let _ = timeout(table.sql.poll_interval(), new_rows.notified()).await;
        }
        Ok(())
    }

    async fn serve_key(&self, index: usize) -> Answer<Infallible> {
        let key = &self.keys[index];
        let mut reported = None;
        loop {
            key.wake.notified().await;
            key.is_being_read.store(true, Ordering::Relaxed);
            match self.send_all(index).await {
                Ok(()) => {}
                Err(Halt::Database(fault)) => return Err(fault),
                Err(Halt::Key(problem)) => {
                    if reported.as_ref() != Some(&problem) {
                        let key = &key.name;
                        tracing::warn!(key, "the rows of {key} stay in the table: {problem}");
                        reported = Some(problem.clone());
                    }
                    let hand = self.work.hand();
                    hand.send_modify(|hand| hand.set_problem(index, Some(problem)));
                    sleep(PAUSE).await;
                }
            }
            key.is_being_read.store(false, Ordering::Relaxed);
        }
    }

    /// Hands over the key's rows, until a list has had room for all of them.
    async fn send_all(&self, key: usize) -> Result<(), Halt> {
        let hand = self.work.hand();
        let mut failure = None;
        hand.send_modify(|hand| failure = hand.take_failure(key));
        if let Some(cause) = failure {
            return Err(Halt::Key(cause));
        }
        // A key that cannot be encoded costs the database nothing.
        self.encoder(key).await?;
        hand.send_modify(|hand| hand.set_problem(key, None));

        let name = &self.keys[key].name;
        let mut length = SHORTEST_LIST;
        loop {
            let most = length + hand.borrow().len();
            let mut session = self.session.lock().await;
            let mut ids = self.work.table.list(&mut session, name, most).await?;
            drop(session);
            let is_all = ids.len() < most;
            leave_out_rows_in_hand(&mut ids, &hand.borrow());
            let mut unread = ids.as_slice();
            while !unread.is_empty() {
                let rows = self.share_of(PAGE_ROWS).max(FEWEST_PAGE_ROWS);
                let (page, rest) = unread.split_at(rows.min(unread.len()));
                self.send_page(key, page).await?;
                unread = rest;
            }
            if is_all {
                return Ok(());
            }
            let longest = self.share_of(LONGEST_LIST).max(SHORTEST_LIST);
            length = longest.min(length * 2);
        }
    }

    /// One key's part of an amount that is divided among the keys that are being read.
    fn share_of(&self, whole: usize) -> usize {
        let is_being_read = |key: &&Key| key.is_being_read.load(Ordering::Relaxed);
        whole / self.keys.iter().filter(is_being_read).count().max(1)
    }

    /// It is made for each page, so that a backlog follows a subject's newest version too.
    async fn encoder(&self, key: usize) -> Result<RecordEncoder, Halt> {
        let target = self.resolver.cached_or_resolved(&self.keys[key].name).await;
        let target = target.map_err(Halt::Key)?;
        if let Some(skip) = target.skip() {
            return Err(Halt::Key(missing_config(skip)));
        }
        RecordEncoder::new(target, &self.resolver.config.input, Lean::Point).map_err(Halt::Key)
    }

    async fn send_page(&self, key: usize, ids: &[i64]) -> Result<(), Halt> {
        let mut encoder = self.encoder(key).await?;
        let mut rows = VecDeque::from(self.read(key, ids, Sizes::SMALL).await?);
        while !rows.is_empty() {
            self.wait_for_room(key).await;
            for row in self.next_whole_rows(key, &mut rows).await? {
                self.wait_for_room(key).await;
                let row_key = row.key.clone();
                let parts = if row.size() <= QUICK_ROW_BYTES {
                    row.encode(&mut encoder, &self.work.table.name)
                } else {
                    self.encode_on_own_thread(key, row).await?
                };
                self.submit(key, row_key, parts);
            }
        }
        Ok(())
    }

    /// On this thread, a row that took longer than the lock's lease would never get through.
    async fn encode_on_own_thread(&self, key: usize, row: Row) -> Result<Vec<Encoded>, Halt> {
        let mut encoder = self.encoder(key).await?;
        let table = self.work.table.name.clone();
        let encoding = spawn_blocking(move || row.encode(&mut encoder, &table));
        encoding
            .await
            .map_err(|cause| Halt::Key(error!(Input, "{cause}").caused_by(cause)))
    }

    /// Takes the first rows that fit in memory, and reads the large ones among them again in full.
    async fn next_whole_rows(&self, key: usize, page: &mut VecDeque<Row>) -> Answer<Vec<Row>> {
        let mut rows = Vec::new();
        let mut large_ids = Vec::new();
        let mut large_bytes = 0;
        let most_bytes = self.share_of(LARGE_ROW_BYTES);
        while let Some(row) = page.pop_front() {
            if row.is_whole() {
                rows.push(row);
                continue;
            }
            large_bytes += row.size();
            if large_bytes > most_bytes && !large_ids.is_empty() {
                page.push_front(row);
                break;
            }
            large_ids.push(row.key.id);
        }
        if !large_ids.is_empty() {
            rows.extend(self.read(key, &large_ids, Sizes::LARGEST).await?);
            rows.sort_by_key(|row| row.key.id);
        }
        Ok(rows)
    }

    async fn read(&self, key: usize, ids: &[i64], sizes: Sizes) -> Answer<Vec<Row>> {
        let mut session = self.session.lock().await;
        let name = &self.keys[key].name;
        self.work.table.read(&mut session, name, ids, sizes).await
    }

    async fn wait_for_room(&self, key: usize) {
        self.work.wait_until(|hand| hand.has_room(key)).await;
    }

    fn submit(&self, key: usize, row: RowKey, parts: Vec<Encoded>) {
        let sent = Sent {
            key,
            size: BatchSize {
                records: parts.len(),
                bytes: parts.iter().map(Encoded::weight).sum(),
            },
            row,
        };
        let answer = Box::pin(self.feed.submit(parts));
        self.work.add(Submitted { sent, answer });
    }
}

/// A row that has left the hand since it was listed is deleted, so reading it gives nothing.
fn leave_out_rows_in_hand(ids: &mut Vec<i64>, hand: &Hand) {
    ids.retain(|id| !hand.contains(*id));
}

pub(super) fn missing_config(skip: &Skip) -> Error {
    error!(MissingConfig, "{}", skip.reason())
}

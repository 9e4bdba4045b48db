//! Works backwards through the history's batches, and keeps the entries that fit a query.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::join;

use super::History;
use super::entry::Entry;
use super::query::{Cursor, Page, Query};
use super::values::Values;
use crate::error::{Result, error};
use crate::limits;
use crate::model::message::{Header, Route, RouteReader};
use crate::store::search::Search;
use crate::store::{Ending, Filter, StoredBatch, StoredEntry};
use crate::support::message_id::MessageId;
use crate::value::Moment;

/// A page ends once its entries take this many bytes.
const PAGE_BYTES: usize = 4 * limits::MIB;

pub(super) struct Scan<'a> {
    history: &'a History,
    query: &'a Query,
    search: Option<Search>,
    /// The query's id as it is written, and the UUID that a publisher makes of that text.
    ids: Option<[String; 2]>,
    /// The times that fit, in microseconds since 1970.
    period: RangeInclusive<i64>,
    limit: usize,
    routes: RouteReader,
    values: Values<'a>,
    page: Page,
    page_bytes: usize,
}

impl<'a> Scan<'a> {
    pub fn new(history: &'a History, query: &'a Query, limit: usize) -> Result<Scan<'a>> {
        let filter = Filter {
            search: query.search.clone(),
            since: query.since,
            until: query.until,
            ..Filter::default()
        };
        // Entries are deleted a batch at a time, and only while a publisher runs.
        let expired_before = history.settings.oldest_time(Moment::now_micros());
        let asked = filter.period();
        Ok(Scan {
            history,
            query,
            search: filter.to_search()?,
            ids: query.id.as_deref().map(spellings_of_id),
            period: expired_before.max(*asked.start())..=*asked.end(),
            limit: limit.max(1),
            routes: RouteReader::default(),
            values: Values::new(history),
            page: Page::default(),
            page_bytes: 0,
        })
    }

    pub async fn run(mut self) -> Result<Page> {
        let start = self.query.before.unwrap_or(Cursor::END);
        let store = &self.history.store;
        let period = self.period.clone();
        let mut batches = store.history_batches(start.batch, period.clone()).await?;
        while let Some(oldest) = batches.last() {
            // The store reads the older batches while these are decoded.
            let reading = store.history_batches(oldest.id - 1, period.clone());
            let (older, scanned) = join(reading, self.scan_batches(&batches, start)).await;
            scanned?;
            if self.page.next.is_some() {
                break;
            }
            batches = older?;
        }
        Ok(self.page)
    }

    /// Looks at the entries before `start`, until the page is full.
    async fn scan_batches(&mut self, batches: &[StoredBatch], start: Cursor) -> Result<()> {
        for batch in batches {
            let end = if batch.id == start.batch {
                start.position
            } else {
                usize::MAX
            };
            self.scan_batch(batch, end).await?;
            if self.page.next.is_some() {
                break;
            }
            // A service answers its other calls on this thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Looks at the entries before the position `end`, until the page is full.
    async fn scan_batch(&mut self, stored: &StoredBatch, end: usize) -> Result<()> {
        // A batch that counts missing entries has none itself, so no page starts or ends in it.
        self.page.left_out += stored.left_out();
        let Some(batch) = &stored.batch else {
            return Ok(());
        };
        let entries = batch
            .unpack()
            .map_err(|problem| error!(Store, "the history is damaged: {problem}"))?;
        for (position, stored_entry) in entries.iter().enumerate().take(end).rev() {
            let Some(entry) = self.read_if_it_fits(stored_entry).await? else {
                continue;
            };
            self.page_bytes += entry.size();
            self.page.entries.push(entry);
            if self.page.entries.len() == self.limit || self.page_bytes >= PAGE_BYTES {
                self.page.next = Some(Cursor {
                    batch: stored.id,
                    position,
                });
                break;
            }
        }
        Ok(())
    }

    /// The cheap conditions come first, so that a body is decoded only if it has to be.
    async fn read_if_it_fits(&mut self, stored: &StoredEntry<'_>) -> Result<Option<Entry>> {
        if !self.period.contains(&stored.time) {
            return Ok(None);
        }
        let route: Arc<Route> = self.routes.read(stored.route)?;
        if !self.has_key(&route.key) || !self.has_id(stored, &route) {
            return Ok(None);
        }
        if stored.ending == Ending::DeadRecord {
            let fits = self.has_text(stored, &route, stored.body);
            return Ok(fits.then(|| Entry::of_record(stored, &route)));
        }
        let json = self.values.json(&route, stored.body).await?;
        let content = json.as_ref().map_or(stored.body, String::as_bytes);
        let fits = self.has_text(stored, &route, content);
        let config = &self.history.config;
        Ok(fits.then(|| Entry::of_message(stored, route, json, config)))
    }

    fn has_key(&self, key: &str) -> bool {
        let Query {
            key: one,
            keys: any_of,
            ..
        } = self.query;
        let is_key = |wanted: &String| wanted == key;
        one.as_ref().is_none_or(is_key)
            && any_of.as_ref().is_none_or(|keys| keys.iter().any(is_key))
    }

    fn has_id(&self, stored: &StoredEntry<'_>, route: &Route) -> bool {
        let Some(wanted) = &self.ids else {
            return true;
        };
        let mut buffer = [0; 36];
        let id = route.wire_id(stored.id, &mut buffer);
        wanted.iter().any(|wanted| id.eq_ignore_ascii_case(wanted))
    }

    fn has_text(&self, stored: &StoredEntry<'_>, route: &Route, content: &[u8]) -> bool {
        let Some(search) = &self.search else {
            return true;
        };
        let mut buffer = [0; 36];
        let properties = [
            route.wire_id(stored.id, &mut buffer),
            stored.error,
            &route.routing_key,
            route.correlation_id.as_deref().unwrap_or_default(),
        ];
        let headers = route.headers.values().filter_map(Header::as_str);
        let mut texts = properties.into_iter().chain(headers);
        search.is_in_json(content) || texts.any(|text| search.is_in(text.as_bytes()))
    }
}

fn spellings_of_id(text: &str) -> [String; 2] {
    [text.trim().to_owned(), MessageId::named(text).to_string()]
}

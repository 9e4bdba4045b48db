//! Lists, counts and purges the dead letters that fit a filter.
//!
//! A filter that SQL can test goes straight to `dead_letters`. Any other is first turned into the
//! numbers of the letters that fit it.

use super::dead_letters::Listed;
use super::letter_scan::LetterScan;
use super::{Filter, Store};
use crate::decoder::Decoder;
use crate::error::Result;
use crate::limits;
use crate::model::dead_letter::DeadLetter;
use crate::model::message::Message;

/// Some dead letters, and what lies beyond them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LetterPage {
    /// Oldest first.
    pub letters: Vec<DeadLetter>,
    /// How many fit the filter, whatever its [`after`](Filter::after).
    pub total: u64,
    /// The `after` of the next page, unless this is the last.
    pub next: Option<i64>,
}

/// The numbers of the letters for one page.
struct PageIds {
    ids: Vec<i64>,
    limit: usize,
    bytes: usize,
}

impl PageIds {
    fn new(limit: usize) -> PageIds {
        PageIds {
            ids: Vec::new(),
            limit,
            bytes: 0,
        }
    }

    fn is_full(&self) -> bool {
        self.ids.len() >= self.limit || self.bytes >= limits::MIB
    }

    fn add_unless_full(&mut self, id: i64, size: usize) {
        if !self.is_full() {
            self.ids.push(id);
            self.bytes += size;
        }
    }
}

fn by_ids(ids: Vec<i64>) -> Filter {
    Filter {
        ids,
        ..Filter::default()
    }
}

impl Store {
    /// Up to `limit` dead letters, oldest first. A page of large ones may be shorter.
    pub async fn dead_letters(&self, filter: &Filter, limit: usize) -> Result<Vec<DeadLetter>> {
        let mut letters = Vec::new();
        for Listed { mut letter, .. } in self.dead_letters_with_reach(filter, limit).await? {
            if let Some(message) = letter.message() {
                letter.value = Box::pin(self.decoded(message)).await;
            }
            letters.push(letter);
        }
        Ok(letters)
    }

    /// The same with a count of them all, for the price of one search.
    pub async fn dead_letter_page(&self, filter: &Filter, limit: usize) -> Result<LetterPage> {
        let all = Filter {
            after: 0,
            ..filter.clone()
        };
        if !filter.needs_scan() {
            let letters = self.dead_letters(filter, limit).await?;
            let rest = Filter {
                after: letters.last().map_or(i64::MAX, |letter| letter.id),
                ..filter.clone()
            };
            let has_more = !self.select_letters(&rest, 1).await?.is_empty();
            return Ok(LetterPage {
                letters,
                total: self.count_dead_letters(&all).await?,
                next: has_more.then_some(rest.after),
            });
        }

        let mut scan = LetterScan::new(self, &all)?;
        let mut page = PageIds::new(limit);
        let mut total = 0;
        let mut last_id = 0;
        loop {
            let fits = scan.next().await?;
            let Some(last) = fits.last() else { break };
            last_id = last.id;
            total += fits.len() as u64;
            for fit in fits.iter().filter(|fit| fit.id > filter.after) {
                page.add_unless_full(fit.id, fit.size);
            }
        }
        let next = page.ids.last().copied().filter(|&id| id < last_id);
        Ok(LetterPage {
            letters: self.dead_letters(&by_ids(page.ids), limit).await?,
            total,
            next,
        })
    }

    /// Like [`dead_letters`](Store::dead_letters), but it decodes no message, and says of each
    /// letter whether this config sends to its destination.
    pub(crate) async fn dead_letters_with_reach(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<Listed>> {
        if !filter.needs_scan() {
            return self.select_letters(filter, limit).await;
        }
        let mut scan = LetterScan::new(self, filter)?;
        let mut page = PageIds::new(limit);
        loop {
            let fits = scan.next().await?;
            for fit in &fits {
                page.add_unless_full(fit.id, fit.size);
            }
            if !fits.is_empty() && !page.is_full() {
                continue;
            }
            let Some(&last) = page.ids.last() else {
                return Ok(Vec::new());
            };
            let letters = self.select_letters(&by_ids(page.ids), limit).await?;
            if !letters.is_empty() {
                return Ok(letters);
            }
            // They have all been removed meanwhile, and an empty page would mean the end.
            scan.go_back_to(last);
            page = PageIds::new(limit);
        }
    }

    /// How many dead letters fit the filter.
    pub async fn count_dead_letters(&self, filter: &Filter) -> Result<u64> {
        if !filter.needs_scan() {
            return self.count_letters(filter).await;
        }
        let mut scan = LetterScan::new(self, filter)?;
        let mut count = 0;
        loop {
            match scan.next().await?.len() {
                0 => return Ok(count),
                more => count += more as u64,
            }
        }
    }

    /// Deletes dead letters, and returns how many. Those that are added meanwhile stay.
    ///
    /// It deletes the oldest first, in several commits, so it works on a full disk. If it fails or
    /// its future is dropped, some may be gone.
    pub async fn purge_dead_letters(&self, filter: &Filter) -> Result<u64> {
        let last = self.last_dead_letter_id().await?.min(filter.through);
        let mut purged = 0;
        if filter.needs_scan() {
            let present = Filter {
                through: last,
                ..filter.clone()
            };
            let mut scan = LetterScan::new(self, &present)?;
            loop {
                let ids: Vec<i64> = scan.next().await?.iter().map(|fit| fit.id).collect();
                if ids.is_empty() {
                    break;
                }
                purged += self.delete_letters(&by_ids(ids), last).await?;
            }
        } else {
            purged = self.delete_letters(filter, last).await?;
        }
        self.shrink().await;
        self.measure_dead_letters().await;
        Ok(purged)
    }

    /// A dead message's value as JSON, if its schema can be had and its body fits that.
    pub(super) async fn decoded(&self, message: &Message) -> Option<String> {
        let mut decoder = self.0.decoder.lock().await;
        if decoder.is_none() {
            *decoder = Decoder::open(&self.0.config()).ok();
        }
        let decoded = decoder.as_mut()?.decode(message.headers(), message.body());
        Some(decoded.await.ok()?.json)
    }
}

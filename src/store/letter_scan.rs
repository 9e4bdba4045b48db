//! Finds the dead letters that fit the parts of a filter that SQL cannot test: its text, its group
//! and its keys. It reads as little of each row as it can.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::future::join;

use super::dead_letters::{MATCHES, filter_params};
use super::letter_groups::{Fault, group_id};
use super::letter_text::{Found, LetterText};
use super::sql::{Row, SqlResult};
use super::{Filter, Line, Store};
use crate::error::Result;
use crate::limits;
use crate::model::message::{Message, RouteReader};

/// How many rows one query looks at, so that other readers get their turns.
const ROWS_AT_A_TIME: usize = 20_000;
/// How many letters one step gives at most.
const LETTERS_AT_A_TIME: usize = 1000;

/// The positions of the columns. Those from `SOURCE` on are read only in a search.
pub(super) mod column {
    pub const ID: usize = 0;
    pub const KEY: usize = 1;
    pub const STAGE: usize = 2;
    pub const CAUSE: usize = 3;
    pub const FIELD: usize = 4;
    pub const SUMMARY: usize = 5;
    pub const ERROR: usize = 6;
    pub const SIZE: usize = 7;
    pub const SOURCE: usize = 8;
    pub const MESSAGE_ID: usize = 9;
    pub const FIRST_RUN: usize = 10;
    pub const ROUTE: usize = 11;
    pub const PAYLOAD: usize = 12;
}
const USUAL_COLUMNS: &str = "id, key, stage, cause, field, summary, error, length(payload)";
const SEARCHED_COLUMNS: &str = ", source, message_id, first_run, route, payload";

/// A letter that fits.
pub(super) struct Fit {
    pub id: i64,
    pub group: u64,
    pub fault: Fault,
    /// The bytes of its record or body.
    pub size: usize,
}

/// A letter that fits, or whose message will once it is decoded.
struct Candidate {
    fit: Fit,
    undecoded: Option<Message>,
}

/// What one query found.
struct Step {
    candidates: Vec<Candidate>,
    /// The last row that it looked at, unless it came to the end.
    stopped_at: Option<i64>,
}

impl Step {
    fn needs_decoding(&self) -> bool {
        let is_undecoded = |candidate: &Candidate| candidate.undecoded.is_some();
        self.candidates.iter().any(is_undecoded)
    }
}

struct Conditions {
    filter: Filter,
    text: Option<LetterText>,
    group: Option<u64>,
}

/// Goes through the letters that fit a filter, oldest first, in constant memory.
pub(super) struct LetterScan<'a> {
    store: &'a Store,
    conditions: Arc<Conditions>,
    /// Where the next step starts. It is `None` at the end.
    after: Option<i64>,
    /// That step, if it has been read while the messages before it were decoded.
    read_ahead: Option<Step>,
}

impl<'a> LetterScan<'a> {
    pub fn new(store: &'a Store, filter: &Filter) -> Result<LetterScan<'a>> {
        let conditions = Conditions {
            text: LetterText::of(filter)?,
            group: filter.group_number()?,
            filter: filter.clone(),
        };
        Ok(LetterScan {
            store,
            conditions: Arc::new(conditions),
            after: Some(filter.after),
            read_ahead: None,
        })
    }

    /// The next letters. There are none only at the end.
    pub async fn next(&mut self) -> Result<Vec<Fit>> {
        while let Some(after) = self.after {
            let step = match self.read_ahead.take() {
                Some(step) => step,
                None => self.step(after).await?,
            };
            self.after = step.stopped_at;
            let needs_decoding = step.needs_decoding();
            // The decoder's future is large, and would be part of every caller's.
            let deciding = Box::pin(self.decide(step.candidates));
            let fits = match self.after {
                Some(next) if needs_decoding => {
                    let (next_step, fits) = join(self.step(next), deciding).await;
                    self.read_ahead = Some(next_step?);
                    fits
                }
                _ => deciding.await,
            };
            if !fits.is_empty() {
                return Ok(fits);
            }
        }
        Ok(Vec::new())
    }

    /// Makes the next letters those with a higher number than `id`.
    pub fn go_back_to(&mut self, id: i64) {
        self.after = Some(id);
        self.read_ahead = None;
    }

    async fn step(&self, after: i64) -> Result<Step> {
        let conditions = Arc::clone(&self.conditions);
        let read = self.store.read_on(Line::Scan, move |sql, _| {
            let more = conditions.text.as_ref().map_or("", |_| SEARCHED_COLUMNS);
            let query = format!(
                "SELECT {USUAL_COLUMNS}{more} FROM dead_letters WHERE {MATCHES} ORDER BY id"
            );
            let rest = Filter {
                after,
                ..conditions.filter.clone()
            };
            let mut step = Step {
                candidates: Vec::new(),
                stopped_at: None,
            };
            let mut routes = RouteReader::default();
            let mut rows = 0;
            let mut undecoded_bytes = 0;
            sql.scan(&query, &filter_params(&rest), |row| {
                if let Some(candidate) = conditions.candidate(row, &mut routes)? {
                    undecoded_bytes += candidate
                        .undecoded
                        .as_ref()
                        .map_or(0, |_| candidate.fit.size);
                    step.candidates.push(candidate);
                }
                rows += 1;
                let is_full = step.candidates.len() == LETTERS_AT_A_TIME
                    || undecoded_bytes >= limits::MIB
                    || rows == ROWS_AT_A_TIME;
                if is_full {
                    step.stopped_at = Some(row.integer(column::ID)?);
                    return Ok(ControlFlow::Break(()));
                }
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(step)
        });
        read.await
    }

    async fn decide(&self, candidates: Vec<Candidate>) -> Vec<Fit> {
        let mut fits = Vec::new();
        for Candidate { fit, undecoded } in candidates {
            if let (Some(message), Some(text)) = (undecoded, &self.conditions.text) {
                let json = self.store.decoded(&message).await;
                if !text.is_in_value(json.as_deref(), message.body()) {
                    continue;
                }
            }
            fits.push(fit);
        }
        fits
    }
}

impl Conditions {
    fn candidate(&self, row: &Row<'_>, routes: &mut RouteReader) -> SqlResult<Option<Candidate>> {
        if let Some(keys) = &self.filter.keys {
            let key = row.bytes(column::KEY)?;
            if !keys.iter().any(|wanted| wanted.as_bytes() == key) {
                return Ok(None);
            }
        }
        if let Some(wanted) = self.group
            && group_id(row)? != wanted
        {
            return Ok(None);
        }
        let undecoded = match self.text.as_ref().map(|text| text.look_in(row, routes)) {
            None | Some(Ok(Found::Yes)) => None,
            Some(Ok(Found::Perhaps(message))) => Some(message),
            Some(Ok(Found::No)) => return Ok(None),
            Some(Err(cause)) => return Err(cause),
        };
        let fit = Fit {
            id: row.integer(column::ID)?,
            group: group_id(row)?,
            fault: Fault::read(row)?,
            size: row.integer(column::SIZE)?.try_into().unwrap_or_default(),
        };
        Ok(Some(Candidate { fit, undecoded }))
    }
}

//! What a search of the history asks for, and what it gets.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use super::entry::Entry;
use crate::error::{Error, Result, error};
use crate::support::names::excerpt;

/// Picks entries of the history. An entry must fit every part, and the default picks all.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Only entries that hold this text, in any letter case: in the value, the dead record, the
    /// error, the message id, the routing key, the correlation id or a header's text.
    pub search: Option<String>,
    /// Only this schema key.
    pub key: Option<String>,
    /// Only these schema keys, so an empty list picks none.
    pub keys: Option<Vec<String>>,
    /// Only this message id, or the id that was made of this text.
    pub id: Option<String>,
    /// Only outcomes at this time or later. See [`parse_since`](crate::store::parse_since).
    pub since: Option<SystemTime>,
    /// Only outcomes at this time or earlier. See [`parse_until`](crate::store::parse_until).
    pub until: Option<SystemTime>,
    /// Only entries that are older than this place. Pass a page's [`next`](Page::next).
    pub before: Option<Cursor>,
}

/// Some entries, newest first.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Page {
    /// The entries that fit the query.
    pub entries: Vec<Entry>,
    /// Where the next page starts. It is `None` once the oldest entry has been looked at.
    pub next: Option<Cursor>,
    /// How many entries are missing from the part of the history that this page covers, because
    /// they could not be stored. Any of them might have fitted the query.
    pub left_out: u64,
}

/// A place in the history. Its text can be given to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub(super) batch: i64,
    /// The position of an entry in that batch.
    pub(super) position: usize,
}

impl Cursor {
    /// The place after the newest entry.
    pub(super) const END: Cursor = Cursor {
        batch: i64::MAX,
        position: usize::MAX,
    };
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.batch, self.position)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Cursor> {
        if let Some((batch, position)) = text.split_once('-')
            && let Ok(batch) = batch.parse()
            && let Ok(position) = position.parse()
        {
            return Ok(Cursor { batch, position });
        }
        Err(error!(
            Input,
            "expected the `next` of an earlier page, got {:?}",
            excerpt(text)
        ))
    }
}

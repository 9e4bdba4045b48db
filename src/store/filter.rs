//! Picks held messages or dead letters.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use super::period::millisecond_start;
use super::search::Search;
use crate::error::{Result, error};
use crate::model::dead_letter::Stage;
use crate::support::names::excerpt;

/// Picks held messages or dead letters. An entry must fit every part, and the default picks all.
///
/// ```
/// # use avropub::Filter;
/// let two = Filter { ids: vec![17, 18], ..Filter::default() };
/// let none = Filter { ids: Vec::new(), ..Filter::default() };
/// let orders = Filter { key: Some("order".into()), ..Filter::default() };
/// ```
#[derive(Clone, Debug)]
pub struct Filter {
    /// Only the entries with these numbers, so an empty list picks none. The default is
    /// `[Filter::ANY_ID]`.
    pub ids: Vec<i64>,
    /// Only this schema key, or for received messages, this queue.
    pub key: Option<String>,
    /// Only dead letters of these schema keys or queues, so an empty list picks none.
    pub keys: Option<Vec<String>>,
    /// Only dead letters that failed at this stage.
    pub stage: Option<Stage>,
    /// Only dead letters whose error holds this text. Empty text picks none.
    pub error: Option<String>,
    /// Only dead letters that hold this text, in any letter case. It is never a pattern.
    pub search: Option<String>,
    /// Only dead letters that last failed at this time or later. See
    /// [`parse_since`](super::parse_since).
    pub since: Option<SystemTime>,
    /// Only dead letters that last failed at this time or earlier. See
    /// [`parse_until`](super::parse_until).
    pub until: Option<SystemTime>,
    /// Only the dead letters of the [`Group`](super::Group) with this name.
    pub group: Option<String>,
    /// Only dead letters with this number or a lower one.
    pub through: i64,
    /// Only entries with a higher number. Pass the last one of a page to get the next.
    pub after: i64,
}

impl Default for Filter {
    fn default() -> Filter {
        Filter {
            ids: vec![Filter::ANY_ID],
            key: None,
            keys: None,
            stage: None,
            error: None,
            search: None,
            since: None,
            until: None,
            group: None,
            through: i64::MAX,
            after: 0,
        }
    }
}

impl Filter {
    /// As the only item of [`ids`](Filter::ids), it stands for every number. No entry has it: their
    /// numbers start at 1.
    pub const ANY_ID: i64 = i64::MIN;

    /// Whether it asks for what only a dead letter has, so that no held message fits.
    pub(super) fn is_for_dead_letters(&self) -> bool {
        self.stage.is_some()
            || self.error.is_some()
            || self.needs_scan()
            || self.through != i64::MAX
            || self.since.is_some()
            || self.until.is_some()
    }

    pub(super) fn picks_all(&self) -> bool {
        self.id_list().is_none()
            && self.key.is_none()
            && !self.is_for_dead_letters()
            && self.after == 0
    }

    /// Whether it has a part that SQL cannot test.
    pub(super) fn needs_scan(&self) -> bool {
        self.search.is_some() || self.group.is_some() || self.keys.is_some()
    }

    /// The hash that the group's name spells.
    pub(super) fn group_number(&self) -> Result<Option<u64>> {
        let Some(name) = &self.group else {
            return Ok(None);
        };
        match u64::from_str_radix(name, 16) {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(error!(
                Input,
                "group: {:?} is not the name of a group",
                excerpt(name)
            )),
        }
    }

    /// The text to look for, if there is any.
    pub(crate) fn to_search(&self) -> Result<Option<Search>> {
        self.search.as_deref().map(Search::new).transpose()
    }

    /// The times that fit, in microseconds since 1970.
    pub(crate) fn period(&self) -> RangeInclusive<i64> {
        let first = self.since.map_or(i64::MIN, millisecond_start);
        let last = self.until.map_or(i64::MAX, millisecond_start);
        first..=last.saturating_add(999)
    }

    /// The ids as a list for SQL, or null for all.
    pub(super) fn id_list(&self) -> Option<&[i64]> {
        if self.ids == [Filter::ANY_ID] {
            None
        } else {
            Some(&self.ids)
        }
    }
}

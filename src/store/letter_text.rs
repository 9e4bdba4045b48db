//! Where a search looks in a dead letter: its record or its message's value, its error, and what
//! names it.

use bumpalo::Bump;

use super::Filter;
use super::letter_scan::column;
use super::search::Search;
use super::sql::{Cell, Row, SqlResult};
use crate::error::Result;
use crate::model::call_properties::Origin;
use crate::model::dead_letter::FirstRun;
use crate::model::message::{Message, RouteReader};
use crate::support::message_id::MessageId;

pub(super) enum Found {
    Yes,
    No,
    /// It depends on this message's value.
    Perhaps(Message),
}

pub(super) struct LetterText {
    search: Search,
    /// The text as a message id, if it is a whole one.
    id: Option<MessageId>,
    /// The text has a character that a table or a typed record spells in its own way.
    may_be_escaped: bool,
}

impl LetterText {
    pub fn of(filter: &Filter) -> Result<Option<LetterText>> {
        let (Some(text), Some(search)) = (&filter.search, filter.to_search()?) else {
            return Ok(None);
        };
        Ok(Some(LetterText {
            search,
            id: text.parse().ok(),
            may_be_escaped: text.contains(['"', '\\', '\t', '\r', '\n']),
        }))
    }

    pub fn look_in(&self, row: &Row<'_>, routes: &mut RouteReader) -> SqlResult<Found> {
        if self.search.is_in(row.bytes(column::ERROR)?)
            || self.search.is_in(row.bytes(column::SOURCE)?)
            || (self.id.is_some() && row.message_id(column::MESSAGE_ID)? == self.id)
        {
            return Ok(Found::Yes);
        }
        let payload = row.bytes(column::PAYLOAD)?;
        let Cell::Bytes(route) = row.cell(column::ROUTE)? else {
            let is_found = self.is_in_record(payload, row.bytes(column::FIRST_RUN)?);
            return Ok(if is_found { Found::Yes } else { Found::No });
        };
        let route = str::from_utf8(route)
            .ok()
            .and_then(|json| routes.read(json).ok());
        let route = route.unwrap_or_default();
        if self.is_in_origin(route.origin.as_deref())
            || self.is_in(route.foreign_id.as_deref())
            || self.is_in(Some(&route.routing_key))
        {
            return Ok(Found::Yes);
        }
        Ok(Found::Perhaps(Message {
            id: MessageId::NIL,
            time: 0,
            route,
            body: payload.to_vec(),
        }))
    }

    /// A body that cannot be decoded is searched as it is.
    pub fn is_in_value(&self, json: Option<&str>, body: &[u8]) -> bool {
        self.search.is_in_json(json.map_or(body, str::as_bytes))
    }

    fn is_in_record(&self, record: &[u8], first_run: &[u8]) -> bool {
        if self.search.is_in_json(record) {
            return true;
        }
        // Most letters need no parsing.
        if !self.may_be_escaped && !self.search.is_in(first_run) {
            return false;
        }
        let Ok(first_run) = serde_json::from_slice::<FirstRun>(first_run) else {
            return false;
        };
        self.is_in_origin(first_run.call.origin.as_deref())
            || self.is_in(first_run.part.message_id.as_deref())
            || (self.may_be_escaped && self.is_in_fields(record, &first_run))
    }

    fn is_in_fields(&self, record: &[u8], first_run: &FirstRun) -> bool {
        match first_run.layout.fields(record, &Bump::new()) {
            Ok(fields) => self.search.is_in_json(fields.to_json().as_bytes()),
            Err(_) => false,
        }
    }

    fn is_in_origin(&self, origin: Option<&Origin>) -> bool {
        origin.is_some_and(|origin| {
            self.is_in(origin.batch.as_deref()) || self.is_in(origin.caller.as_deref())
        })
    }

    fn is_in(&self, text: Option<&str>) -> bool {
        text.is_some_and(|text| self.search.is_in(text.as_bytes()))
    }
}

//! Packs entries of the history into batches, and unpacks them. A batch is one row of the store,
//! because a row for each message would cost the publisher about as much as sending it.
//!
//! A batch is its entries one after another, oldest first. This form is stored, so it never
//! changes. Each entry has these fields, in Avro's binary encoding:
//!
//! | Field | Type | Content |
//! |---|---|---|
//! | ending | long | the number of an [`Ending`] |
//! | time | long | when it had that outcome, in microseconds since 1970 |
//! | id | 16 bytes | the message's own id |
//! | made | long | when the message was made, in microseconds since 1970 |
//! | route | string | the route as JSON, or nothing if it is that of the entry before |
//! | destination | string | where it was to go, or nothing if as for the entry before |
//! | body | bytes | the message's body, or the text of a dead record |
//! | error | string | why it is dead, or nothing |

use std::sync::Arc;

use crate::avro::{Cursor, write_bytes, write_long};
use crate::config::Config;
use crate::model::dead_letter::{DeadLetter, Payload};
use crate::model::message::{Header, Message, Route};
use crate::model::writer_schema::WriterSchema;
use crate::support::message_id::MessageId;
use crate::value::{Checked, Problem};

/// A batch is closed once it has this many bytes. It is the step in which history expires, and the
/// most that a search works through between two chances for other tasks to run.
const BATCH_BYTES: usize = 128 * 1024;

/// What became of a message, or of a record that never was one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Confirmed = 0,
    Held = 1,
    DeadMessage = 2,
    DeadRecord = 3,
}

impl Ending {
    fn numbered(number: i64) -> Option<Ending> {
        match number {
            0 => Some(Ending::Confirmed),
            1 => Some(Ending::Held),
            2 => Some(Ending::DeadMessage),
            3 => Some(Ending::DeadRecord),
            _ => None,
        }
    }
}

/// An entry that is still to be stored.
#[derive(Debug)]
pub(crate) struct NewEntry {
    pub ending: Ending,
    /// In microseconds since 1970.
    pub time: i64,
    /// A dead record is the body of a message that has only its id and schema key.
    pub message: Message,
    pub error: String,
}

impl NewEntry {
    pub fn of_message(message: Message, ending: Ending, time: i64) -> NewEntry {
        NewEntry {
            ending,
            time,
            message,
            error: String::new(),
        }
    }

    pub fn of_dead_letter(letter: &DeadLetter, time: i64) -> NewEntry {
        let mut entry = match &letter.payload {
            Payload::Message(message) => {
                NewEntry::of_message(message.clone(), Ending::DeadMessage, time)
            }
            Payload::Record(..) => {
                let route = Route {
                    key: letter.key.clone(),
                    ..Route::default()
                };
                let record = Message {
                    id: letter.message_id,
                    time,
                    route: Arc::new(route),
                    body: letter.record().unwrap_or_default().into_owned().into(),
                };
                NewEntry::of_message(record, Ending::DeadRecord, time)
            }
        };
        entry.error = match &letter.source {
            Some(source) => format!("{source}: {}", letter.error),
            None => letter.error.clone(),
        };
        entry
    }

    /// About how many bytes of memory it takes. A route that it shares with the entry `before` it
    /// takes none.
    pub fn size_after(&self, before: Option<&NewEntry>) -> usize {
        let mut size = size_of::<NewEntry>() + self.message.body.len() + self.error.len();
        let route = &self.message.route;
        if before.is_some_and(|before| Arc::ptr_eq(&before.message.route, route)) {
            return size;
        }
        size += size_of::<Route>();
        for (name, value) in &route.headers {
            size += size_of::<(String, Header)>() + name.len() + value.as_str().map_or(0, str::len);
        }
        size
    }
}

/// Some entries, packed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HistoryBatch {
    /// No entry of it is older than this, in microseconds since 1970.
    pub first_time: i64,
    /// No entry of it is newer than this.
    pub last_time: i64,
    /// How many entries between those times are missing, because they could not be stored.
    pub left_out: i64,
    pub entries: Vec<u8>,
}

/// Batches, with the schemas that their messages name.
#[derive(Debug, Default)]
pub(crate) struct PackedHistory {
    pub batches: Vec<HistoryBatch>,
    pub schemas: Vec<WriterSchema>,
}

impl PackedHistory {
    /// `config` names the broker that the messages were for.
    pub fn pack(entries: Vec<NewEntry>, config: &Config) -> PackedHistory {
        let mut packed = PackedHistory::default();
        let mut entries = entries.into_iter().peekable();
        while let Some(first) = entries.peek() {
            let mut batch = HistoryBatch {
                first_time: first.time,
                last_time: first.time,
                left_out: 0,
                entries: Vec::new(),
            };
            let mut last_route: Option<Arc<Route>> = None;
            while batch.entries.len() < BATCH_BYTES
                && let Some(entry) = entries.next()
            {
                let route = &entry.message.route;
                let last = last_route.as_ref();
                let mut route_json = String::new();
                if !last.is_some_and(|last| Arc::ptr_eq(last, route) || last == route) {
                    packed.note_schema(route);
                    route_json = route.to_json();
                }
                let mut destination = String::new();
                if last.is_none_or(|last| last.exchange != route.exchange) {
                    destination = config.destination_through(&route.exchange);
                }
                batch.add(&entry, &route_json, &destination);
                last_route = Some(entry.message.route);
            }
            packed.batches.push(batch);
        }
        packed
    }

    fn note_schema(&mut self, route: &Route) {
        if let Some(schema) = &route.schema
            && schema.text.is_some()
            && !self.schemas.contains(schema)
        {
            self.schemas.push(schema.clone());
        }
    }
}

/// An entry as it lies in its batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StoredEntry<'a> {
    pub ending: Ending,
    pub time: i64,
    pub id: MessageId,
    pub made: i64,
    /// The route as JSON.
    pub route: &'a str,
    pub destination: &'a str,
    pub body: &'a [u8],
    pub error: &'a str,
}

impl HistoryBatch {
    fn add(&mut self, entry: &NewEntry, route: &str, destination: &str) {
        // The clock may have been set back.
        self.first_time = self.first_time.min(entry.time);
        self.last_time = self.last_time.max(entry.time);
        let out = &mut self.entries;
        write_long(out, entry.ending as i64);
        write_long(out, entry.time);
        out.extend_from_slice(&entry.message.id.0);
        write_long(out, entry.message.time);
        write_bytes(out, route.as_bytes());
        write_bytes(out, destination.as_bytes());
        write_bytes(out, &entry.message.body);
        write_bytes(out, entry.error.as_bytes());
    }

    /// Its entries, oldest first.
    pub fn unpack(&self) -> Checked<Vec<StoredEntry<'_>>> {
        let mut cursor = Cursor::new(&self.entries);
        let mut entries: Vec<StoredEntry<'_>> = Vec::new();
        while cursor.remaining() > 0 {
            let Some(ending) = Ending::numbered(cursor.long()?) else {
                return Err(Problem::new("an entry has an unknown outcome"));
            };
            let mut entry = StoredEntry {
                ending,
                time: cursor.long()?,
                id: MessageId(cursor.take_array()?),
                made: cursor.long()?,
                route: cursor.string()?,
                destination: cursor.string()?,
                body: cursor.bytes()?,
                error: cursor.string()?,
            };
            if let Some(before) = entries.last() {
                if entry.route.is_empty() {
                    entry.route = before.route;
                }
                if entry.destination.is_empty() {
                    entry.destination = before.destination;
                }
            }
            entries.push(entry);
        }
        Ok(entries)
    }
}

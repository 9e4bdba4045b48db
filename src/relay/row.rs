//! One row of the table, and the messages that it gives.

use bumpalo::Bump;

use crate::config::TableName;
use crate::error::{Result, error};
use crate::input::Layout;
use crate::limits;
use crate::model::call_properties::CallProperties;
use crate::model::message::{Header, Headers};
use crate::model::trace;
use crate::pipeline::{Encoded, RecordEncoder};
use crate::publisher::options::{add_call_properties, check_headers};
use crate::support::message_id::MessageId;
use crate::support::names::excerpt;
use crate::value::{Value, json};

/// The end of the year 9999, in microseconds since 1970.
const LATEST_TIME: i64 = 253_402_300_799_999_999;

/// What tells a row from every other that the table has ever had.
#[derive(Clone)]
pub(super) struct RowKey {
    pub id: i64,
    pub uuid: String,
}

pub(super) struct Row {
    pub key: RowKey,
    /// In microseconds since 1970.
    pub inserted_at: i64,
    pub record: Cell,
    pub message_id: Cell,
    pub headers: Cell,
}

/// A column's text, which may be anything. Null is empty.
pub(super) struct Cell {
    pub bytes: Vec<u8>,
    /// How large it is in the table.
    pub size: usize,
    /// If it is not, `bytes` has only its start.
    pub is_whole: bool,
}

/// The largest cells that are read whole, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub record: usize,
    /// For `message_id` and for `headers`.
    pub other: usize,
}

impl Sizes {
    /// For reading many rows whose sizes are not known.
    pub const SMALL: Sizes = Sizes {
        record: 4096,
        other: 1024,
    };

    pub const LARGEST: Sizes = Sizes {
        record: limits::RECORD_BYTES,
        other: limits::ROW_COLUMN_BYTES,
    };
}

/// What a row's optional columns add to its messages.
#[derive(Default)]
struct Extras {
    message_id: Option<MessageId>,
    properties: CallProperties,
}

impl Row {
    pub fn is_whole(&self) -> bool {
        self.record.is_whole && self.message_id.is_whole && self.headers.is_whole
    }

    /// How large it is in the table.
    pub fn size(&self) -> usize {
        self.record.size + self.message_id.size + self.headers.size
    }

    /// Gives the row's parts. They depend on nothing but the row and the config, so every relay
    /// makes the same ids and bodies of it, and the same dead letter.
    pub fn encode(&self, encoder: &mut RecordEncoder, table: &TableName) -> Vec<Encoded> {
        let mut extras = Extras::default();
        let mut layout = match self.read_extras(&mut extras) {
            Ok(()) => Layout::Json,
            // A retry must not send the record without what these columns asked for.
            Err(cause) => Layout::Unfaithful(cause.to_string()),
        };
        if !self.record.is_whole {
            layout = Layout::Truncated;
        }
        let id = extras
            .message_id
            .unwrap_or_else(|| MessageId::named(&self.key.uuid));
        encoder.fix_now(self.inserted_at.clamp(0, LATEST_TIME));
        encoder.set_id_chosen(extras.message_id.is_some());
        let mut parts = encoder.encode_text(&self.record.bytes, &layout, id);
        if parts.len().saturating_mul(self.headers.size) > limits::PARTS_BYTES {
            let layout = Layout::Unfaithful(format!(
                "its {} messages would have more than {} MiB of headers",
                parts.len(),
                limits::PARTS_BYTES / limits::MIB
            ));
            parts = encoder.encode_text(&self.record.bytes, &layout, id);
        }
        for part in &mut parts {
            add_call_properties(part, &extras.properties);
            if let Encoded::Invalid(letter) = part {
                letter.source = Some(format!("{table} row {}", self.key.id));
            }
        }
        parts
    }

    /// What was read before an error stays in `extras`, so that the dead letter has the row's id.
    fn read_extras(&self, extras: &mut Extras) -> Result<()> {
        extras.message_id = self.message_id.text("message_id")?.map(MessageId::named);
        // Text that an ORM puts there by mistake would give every message the same id.
        if extras.message_id.is_none() && MessageId::parse(&self.key.uuid).is_none() {
            return Err(error!(
                Input,
                "the column row_uuid must be left to its default, got {:?}",
                excerpt(&self.key.uuid)
            ));
        }
        if let Some(text) = self.headers.text("headers")? {
            extras.properties.headers = read_headers(text)
                .map_err(|cause| cause.at(format_args!("in the headers {}", excerpt(text))))?;
        }
        Ok(())
    }
}

impl Cell {
    /// Empty text counts as not given, since some ORMs write it for null.
    fn text(&self, column: &str) -> Result<Option<&str>> {
        if !self.is_whole {
            let most = limits::ROW_COLUMN_BYTES / 1024;
            return Err(error!(
                Input,
                "the column {column} is larger than {most} KiB"
            ));
        }
        match str::from_utf8(&self.bytes) {
            Ok("") => Ok(None),
            Ok(text) => Ok(Some(text)),
            Err(_) => Err(error!(Input, "the column {column} is not UTF-8")),
        }
    }
}

/// A header whose value is null is left out, as in the config.
fn read_headers(text: &str) -> Result<Headers> {
    let arena = Bump::new();
    let members = match json::parse(text, &arena) {
        Ok(Value::Object(members)) => members,
        Ok(Value::Null) => &[],
        Ok(_) => return Err(error!(Input, "expected a JSON object")),
        Err(cause) => return Err(error!(Input, "{}", cause.into_problem(text))),
    };
    let mut headers = Headers::new();
    for (name, value) in members {
        let header = match *value {
            Value::Null => continue,
            Value::Bool(flag) => Header::Bool(*flag),
            Value::Number(digits) => Header::number(digits),
            Value::Text(text) => Header::from(text),
            _ => {
                return Err(error!(
                    Input,
                    "the header {} must be text, a number, true or false",
                    excerpt(name)
                ));
            }
        };
        headers.insert((*name).to_owned(), header);
    }
    check_headers(&headers)?;
    trace::keep_valid(&mut headers);
    Ok(headers)
}

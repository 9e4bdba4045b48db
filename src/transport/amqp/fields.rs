//! The fields of a frame that has come, and a message's properties among them.

use amq_protocol::types::AMQPValue;
use amq_protocol::types::parsing::parse_value;
use serde_json::{Value as Json, json};

use crate::message::{Header, Headers, Priority, Route};

/// What is left of a frame. Each method takes one field, or gives `None` past the end.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn bit(&mut self) -> Option<bool> {
        self.u8().map(|bits| bits & 1 == 1)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    pub fn short(&mut self) -> Option<&'a [u8]> {
        let length = self.u8()?;
        self.0.split_off(..length.into())
    }

    fn long(&mut self) -> Option<&'a [u8]> {
        let length = self.take().map(u32::from_be_bytes)?;
        self.0.split_off(..length as usize)
    }

    /// A property that is there if the next of `flags` is set.
    fn optional<T>(&mut self, flags: &mut u16, read: fn(&mut Self) -> Option<T>) -> Option<Option<T>> {
        let is_there = *flags & 0x8000 != 0;
        *flags <<= 1;
        if is_there { read(self).map(Some) } else { Some(None) }
    }
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A name or an id. One that is not UTF-8 is given in hex, so that two stay two, as far as a short string holds that.
pub(super) fn name(bytes: &[u8]) -> String {
    str::from_utf8(bytes)
        .map_or_else(|_| bytes.iter().take(127).map(|byte| format!("{byte:02x}")).collect(), str::to_owned)
}

/// The properties that we use, still as bytes.
pub(super) struct Properties<'a> {
    /// All that comes before the message's id, which is all that [`route`](Self::route) depends on.
    pub shared: &'a [u8],
    content_type: Option<&'a [u8]>,
    headers: Option<&'a [u8]>,
    priority: Option<u8>,
    correlation_id: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    pub timestamp: Option<u64>,
}

impl<'a> Properties<'a> {
    pub fn read(mut fields: Fields<'a>) -> Option<Properties<'a>> {
        let (all, flags) = (fields.0, &mut fields.u16()?);
        let content_type = fields.optional(flags, Fields::short)?;
        let _content_encoding = fields.optional(flags, Fields::short)?;
        let headers = fields.optional(flags, Fields::long)?;
        let _delivery_mode = fields.optional(flags, Fields::u8)?;
        let priority = fields.optional(flags, Fields::u8)?;
        let correlation_id = fields.optional(flags, Fields::short)?;
        let _reply_to = fields.optional(flags, Fields::short)?;
        let _expiration = fields.optional(flags, Fields::short)?;
        let shared = &all[..all.len() - fields.0.len()];
        let (message_id, timestamp) = (fields.optional(flags, Fields::short)?, fields.optional(flags, Fields::u64)?);
        Some(Properties { shared, content_type, headers, priority, correlation_id, message_id, timestamp })
    }

    pub fn route(&self) -> Route {
        Route {
            headers: headers(Fields(self.headers.unwrap_or_default())),
            priority: self.priority.map(Priority::from_wire),
            correlation_id: self.correlation_id.map(name),
            content_type: self.content_type.map(name),
            ..Route::default()
        }
    }
}

/// A list or a table, such as `x-death`, becomes its JSON text, or its bytes as text if the codec refuses it.
fn headers(mut table: Fields<'_>) -> Headers {
    let mut entry = || {
        let name = name(table.short()?);
        let Ok((rest, value)) = parse_value(table.0) else {
            return table.u8().and(table.long()).map(|bytes| (name, Json::String(text(bytes))));
        };
        table.0 = rest;
        Some((name, to_json(&value)))
    };
    let header = |json| Header::from_json(json).unwrap_or_else(|nested| Header::Text(nested.to_string()));
    std::iter::from_fn(&mut entry)
        .filter(|(_, json)| !json.is_null())
        .map(|(name, json)| (name, header(json)))
        .collect()
}

fn to_json(value: &AMQPValue) -> Json {
    match value {
        AMQPValue::Void => Json::Null,
        AMQPValue::Boolean(value) => json!(value),
        AMQPValue::ShortShortInt(value) => json!(value),
        AMQPValue::ShortShortUInt(value) => json!(value),
        AMQPValue::ShortInt(value) => json!(value),
        AMQPValue::ShortUInt(value) => json!(value),
        AMQPValue::LongInt(value) => json!(value),
        AMQPValue::LongUInt(value) => json!(value),
        AMQPValue::LongLongInt(value) => json!(value),
        AMQPValue::Timestamp(value) => json!(value),
        AMQPValue::Float(value) => json!(value),
        AMQPValue::Double(value) => json!(value),
        AMQPValue::DecimalValue(decimal) => json!(format!("{}e-{}", decimal.value, decimal.scale)),
        AMQPValue::ShortString(short) => json!(short.as_str()),
        AMQPValue::LongString(long) => Json::String(text(long.as_bytes())),
        AMQPValue::ByteArray(bytes) => Json::String(text(bytes.as_slice())),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(to_json).collect(),
        AMQPValue::FieldTable(table) => {
            table.inner().iter().map(|(name, value)| (name.as_str(), to_json(value))).collect()
        }
    }
}

//! A message's properties as AMQP carries them.

use std::sync::Arc;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Value as Json, json};

use crate::message::{Header, Headers, Message, MessageId, Priority, Route};
use crate::value::Moment;

/// What a content header takes besides its headers: the frame, and five short strings at most.
const HEADER_OVERHEAD: usize = 1500;

/// What all the messages of one route share.
pub(super) struct Outgoing {
    pub exchange: ShortString,
    pub routing_key: ShortString,
    pub properties: BasicProperties,
}

pub(super) fn short(text: &str) -> Result<ShortString, String> {
    ShortString::try_new(text).map_err(|_| format!("{:?} is longer than AMQP's 255 bytes", crate::names::excerpt(text)))
}

pub(super) fn table(headers: &Headers) -> Result<FieldTable, String> {
    let mut table = FieldTable::default();
    for (name, value) in headers {
        let value = match value {
            Header::Bool(value) => AMQPValue::Boolean(*value),
            Header::Int(value) => AMQPValue::LongLongInt(*value),
            Header::Float(value) => AMQPValue::Double(*value),
            Header::Text(text) => AMQPValue::LongString(text.as_str().into()),
        };
        table.insert(short(name)?, value);
    }
    Ok(table)
}

/// The error is why the route cannot be sent. Properties larger than a frame would end the connection.
pub(super) fn outgoing(route: &Route, frame_max: usize) -> Result<Outgoing, String> {
    let size: usize =
        route.headers.iter().map(|(name, value)| name.len() + 10 + value.as_str().map_or(0, str::len)).sum();
    if frame_max > 0 && size + HEADER_OVERHEAD > frame_max {
        return Err(format!("too large: its headers take {size} bytes, and the broker's frames hold {frame_max}"));
    }
    let mut properties = BasicProperties::default().with_delivery_mode(2).with_headers(table(&route.headers)?);
    if let Some(content_type) = &route.content_type {
        properties = properties.with_content_type(short(content_type)?);
    }
    if let Some(priority) = route.priority {
        properties = properties.with_priority(priority.to_wire());
    }
    if let Some(correlation_id) = &route.correlation_id {
        properties = properties.with_correlation_id(short(correlation_id)?);
    }
    if let Some(expiration) = route.expiration {
        properties = properties.with_expiration(short(&expiration.to_string())?);
    }
    Ok(Outgoing { exchange: short(&route.exchange)?, routing_key: short(&route.routing_key)?, properties })
}

pub(super) fn incoming(delivery: lapin::message::Delivery) -> Message {
    let properties = &delivery.properties;
    let text = |value: &Option<ShortString>| value.as_ref().map(|text| text.as_str().to_owned());
    let headers = properties.headers().iter().flat_map(|table| table.inner());
    let route = Route {
        exchange: delivery.exchange.as_str().to_owned(),
        routing_key: delivery.routing_key.as_str().to_owned(),
        headers: headers.filter_map(|(name, value)| Some((name.as_str().to_owned(), header(value)?))).collect(),
        priority: properties.priority().map(Priority::from_wire),
        correlation_id: text(properties.correlation_id()),
        content_type: text(properties.content_type()),
        foreign_id: text(properties.message_id()),
        ..Route::default()
    };
    let seconds = properties.timestamp().and_then(|seconds| i64::try_from(seconds).ok()?.checked_mul(1_000_000));
    Message {
        id: MessageId::NIL,
        time: seconds.unwrap_or_else(Moment::now_micros),
        route: Arc::new(route),
        body: delivery.data,
    }
}

/// A list or a table, such as `x-death`, becomes its JSON text.
fn header(value: &AMQPValue) -> Option<Header> {
    let json = Some(to_json(value)).filter(|json| !json.is_null())?;
    Some(Header::from_json(json).unwrap_or_else(|nested| Header::Text(nested.to_string())))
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
        AMQPValue::ShortString(text) => json!(text.as_str()),
        AMQPValue::LongString(text) => Json::String(String::from_utf8_lossy(text.as_bytes()).into_owned()),
        AMQPValue::ByteArray(bytes) => json!(String::from_utf8_lossy(bytes.as_slice())),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(to_json).collect(),
        AMQPValue::FieldTable(table) => {
            table.inner().iter().map(|(name, value)| (name.as_str(), to_json(value))).collect()
        }
    }
}

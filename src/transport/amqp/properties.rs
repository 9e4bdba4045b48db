//! A message's properties and headers, to and from lapin's types.

use std::sync::Arc;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::protocol::basic::gen_properties;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Value as Json, json};

use crate::message::{Header, Headers, Message, MessageId, Priority, Route};
use crate::names::excerpt;
use crate::transport::{Fault, FaultKind, Incoming};
use crate::value::Moment;

/// Room in a frame for the id, and for headers that the broker adds, such as `x-death`.
const ADDED_BYTES: usize = 1500;
const PERSISTENT: u8 = 2;

/// The error is why AMQP cannot carry the text.
pub(super) fn short(text: &str) -> Result<ShortString, String> {
    ShortString::try_new(text).map_err(|_| format!("{:?} is longer than AMQP's 255 bytes", excerpt(text)))
}

/// The name of an exchange or a queue, or a binding's pattern.
pub(super) fn name(text: &str) -> Result<ShortString, Fault> {
    short(text).map_err(|reason| FaultKind::BadName.because(reason))
}

/// The arguments of an exchange, a queue or a binding.
pub(super) fn arguments(headers: &Headers) -> Result<FieldTable, Fault> {
    table(headers).map_err(|reason| FaultKind::BadName.because(reason))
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

/// What all the messages of one route share.
pub(super) struct Outgoing {
    pub exchange: ShortString,
    pub routing_key: ShortString,
    properties: BasicProperties,
}

impl Outgoing {
    /// The error is why the route cannot be sent. Properties that are larger than a frame would end the connection.
    pub fn new(route: &Route, frame_max: usize) -> Result<Outgoing, String> {
        let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        properties = properties.with_headers(table(&route.headers)?);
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
        if let Some(id) = &route.foreign_id {
            short(id)?;
        }
        let written = gen_properties(&properties)(Vec::new().into());
        let size = written.map_err(|cause| format!("AMQP cannot carry its headers: {cause}"))?.write.len();
        if size + ADDED_BYTES > frame_max {
            return Err(format!("too large: its headers take {size} bytes, and the broker's frames hold {frame_max}"));
        }
        Ok(Outgoing { exchange: short(&route.exchange)?, routing_key: short(&route.routing_key)?, properties })
    }

    /// The properties of one message. `id` is a UUID or the route's foreign id, so it fits.
    pub fn properties(&self, id: &str, time_micros: i64) -> BasicProperties {
        let seconds = time_micros.unsigned_abs() / 1_000_000;
        self.properties.clone().with_message_id(ShortString::truncated(id)).with_timestamp(seconds)
    }
}

/// Turns lapin's deliveries into ours. Neighbours with the same route share it.
#[derive(Default)]
pub(super) struct DeliveryReader {
    last: Option<KnownRoute>,
}

struct KnownRoute {
    /// The properties that it was read from, with a blank id and timestamp.
    properties: BasicProperties,
    route: Arc<Route>,
}

impl DeliveryReader {
    pub fn read(&mut self, delivery: Delivery) -> Incoming {
        let id = text(delivery.properties.message_id());
        let seconds = delivery.properties.timestamp().and_then(|seconds| i64::try_from(seconds).ok());
        let time = seconds.and_then(|seconds| seconds.checked_mul(1_000_000)).unwrap_or_else(Moment::now_micros);
        let shared = delivery.properties.with_message_id(ShortString::default()).with_timestamp(0);
        let route = self.route(delivery.exchange.as_str(), delivery.routing_key.as_str(), shared);
        let message = Message { id: MessageId::NIL, time, route, body: delivery.data };
        Incoming { tag: delivery.delivery_tag, id, message, redelivered: delivery.redelivered }
    }

    fn route(&mut self, exchange: &str, routing_key: &str, properties: BasicProperties) -> Arc<Route> {
        if let Some(last) = &self.last
            && last.route.exchange == exchange
            && last.route.routing_key == routing_key
            && last.properties == properties
        {
            return Arc::clone(&last.route);
        }
        let route = Arc::new(Route {
            exchange: exchange.to_owned(),
            routing_key: routing_key.to_owned(),
            headers: properties.headers().as_ref().map(headers).unwrap_or_default(),
            priority: properties.priority().map(Priority::from_wire),
            correlation_id: text(properties.correlation_id()),
            content_type: text(properties.content_type()),
            ..Route::default()
        });
        self.last = Some(KnownRoute { properties, route: Arc::clone(&route) });
        route
    }
}

fn text(property: &Option<ShortString>) -> Option<String> {
    property.as_ref().map(|text| text.as_str().to_owned())
}

/// A list or a table, such as `x-death`, becomes its JSON text.
fn headers(table: &FieldTable) -> Headers {
    let mut headers = Headers::new();
    for (name, value) in table {
        let json = to_json(value);
        if !json.is_null() {
            let header = Header::from_json(json).unwrap_or_else(|nested| Header::Text(nested.to_string()));
            headers.insert(name.as_str().to_owned(), header);
        }
    }
    headers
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
        AMQPValue::LongString(long) => json!(String::from_utf8_lossy(long.as_bytes())),
        AMQPValue::ByteArray(bytes) => json!(String::from_utf8_lossy(bytes.as_slice())),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(to_json).collect(),
        AMQPValue::FieldTable(table) => {
            table.inner().iter().map(|(name, value)| (name.as_str(), to_json(value))).collect()
        }
    }
}

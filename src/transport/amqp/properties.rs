//! A message's properties, to and from lapin's types.

use std::sync::Arc;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::protocol::basic::gen_properties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::headers;
use super::mend::BINARY_MARK;
use super::names::{readable, remember_if_binary, short, short_as_received};
use crate::model::message::{Header, Headers, Message, PERSISTENT, Priority, Route};
use crate::model::properties::{Properties, Received};
use crate::support::message_id::MessageId;
use crate::transport::Incoming;
use crate::value::Moment;

/// Room in a frame for the id, and for headers that the broker adds, such as `x-death`.
const ADDED_BYTES: usize = 1500;
/// Holds a priority that shares its AMQP number with another.
const PRIORITY_HEADER: &str = "avropub-priority";
/// These hold the two properties that a message cannot keep when it is sent again.
const EXPIRATION_HEADER: &str = "avropub-expiration";
const USER_ID_HEADER: &str = "avropub-user-id";

/// What a connection's messages must keep to.
pub(super) struct Terms {
    pub frame_max: usize,
    /// The account that we logged in as, unless the broker took it from a certificate.
    pub user: Option<String>,
}

/// What all the messages of one route share.
pub(super) struct Outgoing {
    pub exchange: ShortString,
    pub routing_key: ShortString,
    /// Without the id and the timestamp where those differ from message to message.
    shared: BasicProperties,
    needs_timestamp: bool,
}

impl Outgoing {
    /// The error is why the route cannot be sent. Properties that are larger than a frame would end
    /// the connection.
    pub fn new(route: &Route, terms: &Terms) -> Result<Outgoing, String> {
        let shared = match &route.received {
            Some(received) => as_received(route, received, terms)?,
            None => of_our_own(route)?,
        };
        let written = gen_properties(&shared)(Vec::new().into());
        let size = written
            .map_err(|cause| format!("AMQP cannot carry its headers: {cause}"))?
            .write
            .len();
        let frame_max = terms.frame_max;
        if size + ADDED_BYTES > frame_max {
            return Err(format!(
                "too large: its headers take {size} bytes, and the broker's frames hold {frame_max}"
            ));
        }
        Ok(Outgoing {
            exchange: short(&route.exchange)?,
            routing_key: short(&route.routing_key)?,
            shared,
            needs_timestamp: route.received.is_none(),
        })
    }

    pub fn headers(&self) -> FieldTable {
        self.shared.headers().clone().unwrap_or_default()
    }

    pub fn properties(&self, message: &Message) -> BasicProperties {
        let mut properties = self.shared.clone();
        if properties.message_id().is_none() {
            properties = properties.with_message_id(message.id.write(&mut [0; 36]).into());
        }
        if self.needs_timestamp {
            properties = properties.with_timestamp(message.timestamp());
        }
        properties
    }
}

/// The properties of a message that was made here.
fn of_our_own(route: &Route) -> Result<BasicProperties, String> {
    let mut table = headers::table(&route.headers)?;
    let mut all = BasicProperties::default().with_delivery_mode(PERSISTENT);
    if let Some(priority) = route.priority {
        all = all.with_priority(priority.to_wire());
        if Priority::from_wire(priority.to_wire()) != priority {
            let number = AMQPValue::LongLongInt(priority.get().into());
            table.insert(PRIORITY_HEADER.into(), number);
        }
    }
    if let Some(content_type) = &route.content_type {
        all = all.with_content_type(short(content_type)?);
    }
    if let Some(id) = &route.correlation_id {
        all = all.with_correlation_id(short(id)?);
    }
    if let Some(message_type) = &route.message_type {
        all = all.with_type(short(message_type)?);
    }
    if let Some(app_id) = &route.app_id {
        all = all.with_app_id(short(app_id)?);
    }
    if let Some(millis) = route.expiration {
        all = all.with_expiration(short(&millis.to_string())?);
    }
    if let Some(id) = &route.foreign_id {
        all = all.with_message_id(short(id)?);
    }
    Ok(all.with_headers(table))
}

/// A message is sent again with the properties that it came with, except for two that move to
/// headers. With its `expiration` the broker could delete the only copy unseen, and it refuses a
/// `user_id` that is another account's.
fn as_received(
    route: &Route,
    received: &Received,
    terms: &Terms,
) -> Result<BasicProperties, String> {
    let restore = |text: &str| short_as_received(text, received);
    let original = &received.properties;
    let mut table = headers::table_as_received(&route.headers, received)?;
    if let Some(expiration) = &original.expiration {
        table.insert(
            EXPIRATION_HEADER.into(),
            AMQPValue::LongString(expiration.as_str().into()),
        );
    }
    let mut all = BasicProperties::default();
    if let Some(user) = &original.user_id {
        if terms.user.as_ref() == Some(user) {
            all = all.with_user_id(short(user)?);
        } else {
            table.insert(
                USER_ID_HEADER.into(),
                AMQPValue::LongString(user.as_str().into()),
            );
        }
    }
    if let Some(content_type) = &original.content_type {
        all = all.with_content_type(restore(content_type)?);
    }
    if let Some(content_encoding) = &original.content_encoding {
        all = all.with_content_encoding(restore(content_encoding)?);
    }
    if let Some(delivery_mode) = original.delivery_mode {
        all = all.with_delivery_mode(delivery_mode);
    }
    if let Some(priority) = original.priority {
        all = all.with_priority(priority);
    }
    if let Some(correlation_id) = &original.correlation_id {
        all = all.with_correlation_id(restore(correlation_id)?);
    }
    if let Some(reply_to) = &original.reply_to {
        all = all.with_reply_to(restore(reply_to)?);
    }
    if let Some(message_id) = &route.foreign_id {
        all = all.with_message_id(restore(message_id)?);
    }
    if let Some(timestamp) = original.timestamp {
        all = all.with_timestamp(timestamp);
    }
    if let Some(message_type) = &original.message_type {
        all = all.with_type(restore(message_type)?);
    }
    if let Some(app_id) = &original.app_id {
        all = all.with_app_id(restore(app_id)?);
    }
    if let Some(cluster_id) = &original.cluster_id {
        all = all.with_cluster_id(restore(cluster_id)?);
    }
    Ok(all.with_headers(table))
}

/// Turns lapin's deliveries into ours. Neighbours with the same route share it.
#[derive(Default)]
pub(super) struct DeliveryReader {
    last: Option<KnownRoute>,
}

struct KnownRoute {
    exchange: ShortString,
    routing_key: ShortString,
    properties: BasicProperties,
    route: Arc<Route>,
}

impl DeliveryReader {
    pub fn read(&mut self, delivery: Delivery) -> Incoming {
        let Delivery {
            exchange,
            routing_key,
            mut properties,
            data,
            ..
        } = delivery;
        let id = properties
            .message_id()
            .as_ref()
            .map(|id| readable(id).to_owned());
        let time = sent_at(&properties).unwrap_or_else(Moment::now_micros);
        // An id is no part of a route, unless the route must remember that it is binary.
        if let Some(id) = properties.message_id()
            && !id.as_str().starts_with(BINARY_MARK)
        {
            properties = properties.with_message_id(ShortString::default());
        }
        let message = Message {
            id: MessageId::NIL,
            time,
            route: self.route(exchange, routing_key, properties),
            body: data,
        };
        Incoming {
            tag: delivery.delivery_tag,
            id,
            message,
            redelivered: delivery.redelivered,
        }
    }

    fn route(
        &mut self,
        exchange: ShortString,
        routing_key: ShortString,
        properties: BasicProperties,
    ) -> Arc<Route> {
        if let Some(last) = &self.last
            && last.exchange == exchange
            && last.routing_key == routing_key
            && last.properties == properties
        {
            return Arc::clone(&last.route);
        }
        let route = Arc::new(read_route(&exchange, &routing_key, &properties));
        self.last = Some(KnownRoute {
            exchange,
            routing_key,
            properties,
            route: Arc::clone(&route),
        });
        route
    }
}

/// The `timestamp` property, in microseconds since 1970.
fn sent_at(properties: &BasicProperties) -> Option<i64> {
    let seconds = (*properties.timestamp())?;
    i64::try_from(seconds).ok()?.checked_mul(1_000_000)
}

fn read_route(exchange: &ShortString, routing_key: &ShortString, from: &BasicProperties) -> Route {
    let mut received = Received::default();
    let headers = match from.headers() {
        Some(table) => headers::read(table, &mut received),
        None => Headers::new(),
    };
    if let Some(id) = from.message_id() {
        remember_if_binary(id, &mut received);
    }
    let mut text = |text: &Option<ShortString>| {
        text.as_ref()
            .map(|text| remember_if_binary(text, &mut received))
    };
    received.properties = Properties {
        content_type: text(from.content_type()),
        content_encoding: text(from.content_encoding()),
        delivery_mode: *from.delivery_mode(),
        priority: *from.priority(),
        correlation_id: text(from.correlation_id()),
        reply_to: text(from.reply_to()),
        expiration: text(from.expiration()),
        timestamp: *from.timestamp(),
        message_type: text(from.kind()),
        user_id: text(from.user_id()),
        app_id: text(from.app_id()),
        cluster_id: text(from.cluster_id()),
    };
    Route {
        exchange: readable(exchange).to_owned(),
        routing_key: readable(routing_key).to_owned(),
        priority: from
            .priority()
            .map(|wire| read_priority(wire, headers.get(PRIORITY_HEADER))),
        headers,
        correlation_id: received.properties.correlation_id.clone(),
        content_type: received.properties.content_type.clone(),
        received: Some(Box::new(received)),
        ..Route::default()
    }
}

/// The header counts only if it agrees with the property, since it may have been copied from
/// another message.
fn read_priority(wire: u8, header: Option<&Header>) -> Priority {
    if let Some(Header::Int(number)) = header
        && let Ok(number) = u8::try_from(*number)
        && let Ok(stated) = Priority::try_from(number)
        && stated.to_wire() == wire
    {
        return stated;
    }
    Priority::from_wire(wire)
}

//! A message's properties, to and from lapin's types.

use std::sync::Arc;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::protocol::basic::gen_properties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::headers;
use super::mend::BINARY_MARK;
use super::names::{readable, remember_if_binary, short, short_as_received};
use crate::model::message::{Header, Message, PERSISTENT, Priority, Route};
use crate::model::properties::Properties;
use crate::model::properties::Received;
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
    /// The error is why the route cannot be sent. Properties that are larger than a frame would end the connection.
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

/// Sets a property if there is a value for it.
fn with<T>(
    properties: BasicProperties,
    set: fn(BasicProperties, T) -> BasicProperties,
    value: Option<T>,
) -> BasicProperties {
    match value {
        Some(value) => set(properties, value),
        None => properties,
    }
}

fn of_our_own(route: &Route) -> Result<BasicProperties, String> {
    let text = |text: &Option<String>| text.as_deref().map(short).transpose();
    let mut table = headers::table(&route.headers)?;
    if let Some(priority) = route.priority
        && Priority::from_wire(priority.to_wire()) != priority
    {
        table.insert(
            PRIORITY_HEADER.into(),
            AMQPValue::LongLongInt(priority.get().into()),
        );
    }
    let expiration = route.expiration.map(|millis| millis.to_string());
    let mut all = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_headers(table);
    all = with(
        all,
        BasicProperties::with_content_type,
        text(&route.content_type)?,
    );
    all = with(
        all,
        BasicProperties::with_priority,
        route.priority.map(Priority::to_wire),
    );
    all = with(
        all,
        BasicProperties::with_correlation_id,
        text(&route.correlation_id)?,
    );
    all = with(all, BasicProperties::with_expiration, text(&expiration)?);
    all = with(
        all,
        BasicProperties::with_message_id,
        text(&route.foreign_id)?,
    );
    Ok(all)
}

/// A message is sent again with the properties that it came with, except for two that move to headers. With its
/// `expiration` the broker could delete the only copy unseen, and it refuses a `user_id` that is another account's.
fn as_received(
    route: &Route,
    received: &Received,
    terms: &Terms,
) -> Result<BasicProperties, String> {
    let text = |text: &Option<String>| {
        text.as_deref()
            .map(|text| short_as_received(text, received))
            .transpose()
    };
    let original = &received.properties;
    let mut table = headers::table_as_received(&route.headers, received)?;
    if let Some(expiration) = &original.expiration {
        table.insert(
            EXPIRATION_HEADER.into(),
            AMQPValue::LongString(expiration.as_str().into()),
        );
    }
    let mut all = BasicProperties::default();
    match &original.user_id {
        Some(user) if terms.user.as_ref() == Some(user) => all = all.with_user_id(short(user)?),
        Some(user) => drop(table.insert(
            USER_ID_HEADER.into(),
            AMQPValue::LongString(user.as_str().into()),
        )),
        None => {}
    }
    all = all.with_headers(table);
    all = with(
        all,
        BasicProperties::with_content_type,
        text(&original.content_type)?,
    );
    all = with(
        all,
        BasicProperties::with_content_encoding,
        text(&original.content_encoding)?,
    );
    all = with(
        all,
        BasicProperties::with_delivery_mode,
        original.delivery_mode,
    );
    all = with(all, BasicProperties::with_priority, original.priority);
    all = with(
        all,
        BasicProperties::with_correlation_id,
        text(&original.correlation_id)?,
    );
    all = with(
        all,
        BasicProperties::with_reply_to,
        text(&original.reply_to)?,
    );
    all = with(
        all,
        BasicProperties::with_message_id,
        text(&route.foreign_id)?,
    );
    all = with(all, BasicProperties::with_timestamp, original.timestamp);
    all = with(
        all,
        BasicProperties::with_type,
        text(&original.message_type)?,
    );
    all = with(all, BasicProperties::with_app_id, text(&original.app_id)?);
    all = with(
        all,
        BasicProperties::with_cluster_id,
        text(&original.cluster_id)?,
    );
    Ok(all)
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
        let seconds = properties
            .timestamp()
            .and_then(|seconds| i64::try_from(seconds).ok());
        let time = seconds
            .and_then(|seconds| seconds.checked_mul(1_000_000))
            .unwrap_or_else(Moment::now_micros);
        // An id is no part of a route, unless the route must remember that it is binary.
        if properties
            .message_id()
            .as_ref()
            .is_some_and(|id| !id.as_str().starts_with(BINARY_MARK))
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

fn read_route(exchange: &ShortString, routing_key: &ShortString, from: &BasicProperties) -> Route {
    let mut received = Received::default();
    let headers = from
        .headers()
        .as_ref()
        .map(|table| headers::read(table, &mut received))
        .unwrap_or_default();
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

/// The header counts only if it agrees with the property, since it may have been copied from another message.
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

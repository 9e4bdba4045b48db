//! Writes a message in AMQP 1.0's encoding, which is how a stream stores it.
//!
//! A message has three sections: its properties, its headers and its body. One with a `type` or an
//! `app_id` has annotations before those. RabbitMQ's codec would build and encode them all for
//! every message. Here what a route's messages share is encoded once.

use std::borrow::Cow;

use crate::model::message::{Header, Headers, Message, Route};

// AMQP 1.0's type codes.
const DESCRIBED: u8 = 0x00;
const NULL: u8 = 0x40;
const TRUE: u8 = 0x41;
const FALSE: u8 = 0x42;
const SMALL_ULONG: u8 = 0x53;
const SMALL_LONG: u8 = 0x55;
const LONG: u8 = 0x81;
const DOUBLE: u8 = 0x82;
const TIMESTAMP: u8 = 0x83;
const BINARY: u8 = 0xa0;
const STRING: u8 = 0xa1;
const SYMBOL: u8 = 0xa3;
const LIST: u8 = 0xc0;
const MAP: u8 = 0xc1;
/// Adding this to a code from `BINARY` to `MAP` gives its form with four-byte sizes.
const WIDE: u8 = 0x10;

// The descriptors of the sections.
const ANNOTATIONS_SECTION: u8 = 0x72;
const PROPERTIES_SECTION: u8 = 0x73;
const HEADERS_SECTION: u8 = 0x74;
const BODY_SECTION: u8 = 0x75;

/// How many properties are always written: those from `message-id` to `creation-time`.
const PROPERTY_COUNT: usize = 10;
/// The encoded sizes of a UUID as a string, and of a timestamp.
const ID_BYTES: usize = 2 + 36;
const TIME_BYTES: usize = 1 + 8;
/// The most that a message's length and the starts of its properties and body sections take.
const FRAMING_BYTES: usize = 4 + 12 + 8;

/// Before this version, RabbitMQ looks for `type` and `app_id` among a message's headers, and takes
/// them out of those for an AMQP consumer.
const READS_ANNOTATIONS: [u32; 2] = [3, 13];

/// The parts of the sections that all the messages of one route share, already encoded.
pub(super) struct RouteSections {
    /// Whether `properties` starts with the message id. If not, each message has its own.
    has_id: bool,
    /// The properties that come before the creation time.
    properties: Vec<u8>,
    /// The property that follows it, `group-id`, if there is an `app_id` to put there.
    group_id: Vec<u8>,
    /// The whole section of annotations, if there are any.
    annotations: Vec<u8>,
    /// The whole section of headers.
    headers: Vec<u8>,
}

impl RouteSections {
    pub fn of(route: &Route, broker_version: [u32; 2]) -> RouteSections {
        let mut properties = Vec::new();
        if let Some(id) = &route.foreign_id {
            write_sized(&mut properties, STRING, id.as_bytes());
        }
        // There is no user-id, to, subject or reply-to.
        properties.extend([NULL; 4]);
        write_optional(&mut properties, STRING, route.correlation_id.as_deref());
        write_optional(&mut properties, SYMBOL, route.content_type.as_deref());
        // There is no content-encoding or absolute-expiry-time.
        properties.extend([NULL; 2]);
        // RabbitMQ 3.13 and later read `app_id` from here.
        let mut group_id = Vec::new();
        if let Some(app_id) = &route.app_id {
            write_sized(&mut group_id, STRING, app_id.as_bytes());
        }
        let mut headers = Cow::Borrowed(&route.headers);
        if broker_version < READS_ANNOTATIONS {
            for (name, value) in basic_properties(route) {
                let header = Header::Text(value.into());
                headers.to_mut().insert(name.into(), header);
            }
        }
        RouteSections {
            group_id,
            annotations: encode_annotations(route),
            has_id: route.foreign_id.is_some(),
            properties,
            headers: encode_headers(&headers),
        }
    }

    pub fn headers_size(&self) -> usize {
        self.headers.len()
    }

    /// The most that [`write`](RouteSections::write) appends for this message.
    pub fn size(&self, message: &Message) -> usize {
        let sections = self.annotations.len() + self.properties_size() + self.headers.len();
        FRAMING_BYTES + sections + message.body.len()
    }

    fn properties_size(&self) -> usize {
        let own_id = if self.has_id { 0 } else { ID_BYTES };
        own_id + self.properties.len() + TIME_BYTES + self.group_id.len()
    }

    /// Appends one message of a batch, with its length in front.
    pub fn write(&self, message: &Message, out: &mut Vec<u8>) {
        out.extend([0; 4]);
        let start = out.len();

        out.extend_from_slice(&self.annotations);

        start_section(out, PROPERTIES_SECTION);
        let count = PROPERTY_COUNT + usize::from(!self.group_id.is_empty());
        start_collection(out, LIST, self.properties_size(), count);
        if !self.has_id {
            write_sized(out, STRING, message.id.write(&mut [0; 36]).as_bytes());
        }
        out.extend_from_slice(&self.properties);
        let millis = message.time / 1000;
        write_fixed(out, TIMESTAMP, millis.to_be_bytes());
        out.extend_from_slice(&self.group_id);

        out.extend_from_slice(&self.headers);

        start_section(out, BODY_SECTION);
        write_sized(out, BINARY, &message.body);

        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
}

/// AMQP 1.0 has no `type` or `app_id`. These are the names that RabbitMQ keeps them under.
fn basic_properties(route: &Route) -> impl Iterator<Item = (&str, &str)> {
    let properties = [
        ("x-basic-type", &route.message_type),
        ("x-basic-app-id", &route.app_id),
    ];
    properties
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.as_deref()?)))
}

fn encode_annotations(route: &Route) -> Vec<u8> {
    let mut entries = Vec::new();
    let mut count = 0;
    for (name, value) in basic_properties(route) {
        write_sized(&mut entries, SYMBOL, name.as_bytes());
        write_sized(&mut entries, STRING, value.as_bytes());
        count += 2;
    }
    let mut section = Vec::new();
    if count > 0 {
        start_section(&mut section, ANNOTATIONS_SECTION);
        start_collection(&mut section, MAP, entries.len(), count);
        section.extend(entries);
    }
    section
}

fn encode_headers(headers: &Headers) -> Vec<u8> {
    let mut entries = Vec::new();
    for (name, value) in headers {
        write_sized(&mut entries, STRING, name.as_bytes());
        write_header(&mut entries, value);
    }
    let mut section = Vec::new();
    start_section(&mut section, HEADERS_SECTION);
    start_collection(&mut section, MAP, entries.len(), 2 * headers.len());
    section.extend(entries);
    section
}

fn write_header(out: &mut Vec<u8>, header: &Header) {
    match header {
        Header::Bool(true) => out.push(TRUE),
        Header::Bool(false) => out.push(FALSE),
        Header::Int(integer) => match i8::try_from(*integer) {
            Ok(small) => write_fixed(out, SMALL_LONG, small.to_be_bytes()),
            Err(_) => write_fixed(out, LONG, integer.to_be_bytes()),
        },
        Header::Float(float) => write_fixed(out, DOUBLE, float.to_be_bytes()),
        Header::Text(text) => write_sized(out, STRING, text.as_bytes()),
    }
}

fn start_section(out: &mut Vec<u8>, descriptor: u8) {
    out.extend([DESCRIBED, SMALL_ULONG, descriptor]);
}

/// Starts a list or a map of `count` values, which take `size` bytes.
fn start_collection(out: &mut Vec<u8>, code: u8, size: usize, count: usize) {
    // The size that is written includes the bytes of the count.
    match u8::try_from(size + 1) {
        Ok(size) => out.extend([code, size, count as u8]),
        Err(_) => {
            write_fixed(out, code + WIDE, (size as u32 + 4).to_be_bytes());
            out.extend((count as u32).to_be_bytes());
        }
    }
}

fn write_fixed<const N: usize>(out: &mut Vec<u8>, code: u8, bytes: [u8; N]) {
    out.push(code);
    out.extend(bytes);
}

/// Writes a binary, a string or a symbol.
fn write_sized(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(length) => out.extend([code, length]),
        Err(_) => write_fixed(out, code + WIDE, (bytes.len() as u32).to_be_bytes()),
    }
    out.extend_from_slice(bytes);
}

fn write_optional(out: &mut Vec<u8>, code: u8, text: Option<&str>) {
    match text {
        Some(text) => write_sized(out, code, text.as_bytes()),
        None => out.push(NULL),
    }
}

#[cfg(test)]
mod tests {
    use rabbitmq_stream_protocol::codec::Decoder;
    use rabbitmq_stream_protocol::message::{Message as TheirMessage, SimpleValue};

    use super::*;
    use crate::support::message_id::MessageId;

    fn message(route: Route, body: Vec<u8>) -> Message {
        Message {
            id: MessageId::random(),
            time: 5000,
            route: route.into(),
            body,
        }
    }

    /// Writes a message, and reads it with RabbitMQ's codec.
    fn round_trip(message: &Message, broker_version: [u32; 2]) -> TheirMessage {
        let sections = RouteSections::of(&message.route, broker_version);
        let mut written = Vec::new();
        sections.write(message, &mut written);
        assert!(written.len() <= sections.size(message));
        let (rest, read) = TheirMessage::decode(&written[4..]).unwrap();
        assert!(rest.is_empty());
        assert_eq!(read.data(), Some(&message.body[..]));
        read
    }

    #[test]
    fn rabbitmqs_codec_reads_short_and_long_messages() {
        for length in [0, 200, 255, 256, 70_000] {
            let text = "x".repeat(length);
            let route = Route {
                headers: Headers::from([
                    ("text".into(), Header::Text(text.clone())),
                    ("small".into(), Header::Int(-2)),
                    ("large".into(), Header::Int(1 << 40)),
                ]),
                correlation_id: Some("x".repeat(length.min(255))),
                ..Route::default()
            };
            let message = message(route, vec![7; length]);
            let read = round_trip(&message, [4, 2]);

            let id = message.id.to_string();
            assert_eq!(read.properties().unwrap().message_id, Some(id.into()));
            let headers = read.application_properties().unwrap();
            assert_eq!(headers.get("text"), Some(&SimpleValue::String(text)));
            assert_eq!(headers.get("small"), Some(&SimpleValue::Long(-2)));
            assert_eq!(headers.get("large"), Some(&SimpleValue::Long(1 << 40)));
        }
    }

    #[test]
    fn a_message_keeps_the_id_that_its_route_gives_it() {
        let id = "order-17".to_owned();
        let route = Route {
            foreign_id: Some(id.clone()),
            ..Route::default()
        };
        let read = round_trip(&message(route, vec![7]), [4, 2]);
        assert_eq!(read.properties().unwrap().message_id, Some(id.into()));
    }

    #[test]
    fn only_a_broker_before_3_13_gets_the_type_and_app_id_as_headers() {
        let route = Route {
            message_type: Some("paid".into()),
            app_id: Some("till".into()),
            ..Route::default()
        };
        let message = message(route, vec![7]);
        for (version, has_them) in [([3, 10], true), ([3, 13], false), ([4, 0], false)] {
            let read = round_trip(&message, version);
            let headers = read.application_properties().unwrap();
            for (name, value) in [("x-basic-type", "paid"), ("x-basic-app-id", "till")] {
                let expected = has_them.then(|| SimpleValue::String(value.into()));
                assert_eq!(headers.get(name), expected.as_ref(), "{version:?}");
            }
        }
    }
}

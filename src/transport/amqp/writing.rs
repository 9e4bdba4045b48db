//! The frames that we send.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, FRAME_HEADER_SIZE, FRAME_OVERHEAD, gen_frame};
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_END};
use amq_protocol::protocol::{AMQPClass, BasicProperties, basic};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};

use crate::message::{Header, Headers, Message, MessageId, Route};
use crate::transport::{Fault, FaultKind};

/// The one channel of a connection.
const CHANNEL: u16 = 1;
/// Room for the headers that the broker adds, such as `x-death`. A consumer must get them all in one frame.
const ADDED_HEADERS: usize = 1500;

pub(super) fn frame(frame: &AMQPFrame, out: &mut Vec<u8>) {
    // Writing to memory fails only for a name that is too long, and `short` has refused those.
    if let Ok(written) = gen_frame(frame)(Vec::new().into()) {
        out.extend(written.write);
    }
}

pub(super) fn method(method: AMQPClass, out: &mut Vec<u8>) {
    let channel = if matches!(method, AMQPClass::Connection(_)) { 0 } else { CHANNEL };
    frame(&AMQPFrame::Method(channel, method), out);
}

pub(super) fn short(text: &str) -> Result<ShortString, String> {
    ShortString::try_new(text).map_err(|_| format!("{:?} is longer than AMQP's 255 bytes", crate::names::excerpt(text)))
}

/// The fault of a name in the config that AMQP cannot carry.
pub(super) fn named<T>(converted: Result<T, String>) -> Result<T, Fault> {
    converted.map_err(|reason| FaultKind::BadName.because(reason))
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

/// The method frame and the header frame of a route's messages, which differ only in three fields of fixed size.
pub(super) struct Publish {
    frames: Vec<u8>,
    body_size_at: usize,
    frame_max: usize,
}

impl Publish {
    /// The error is why the route cannot be sent. Properties larger than a frame would end the connection.
    pub fn new(route: &Route, frame_max: usize) -> Result<Publish, String> {
        let (exchange, routing_key, mut frames) = (short(&route.exchange)?, short(&route.routing_key)?, Vec::new());
        let publish = basic::Publish { exchange, routing_key, mandatory: true, immediate: false };
        method(AMQPClass::Basic(basic::AMQPMethod::Publish(publish)), &mut frames);
        let (header_at, properties) = (frames.len(), properties(route)?);
        let header = AMQPContentHeader { class_id: basic::CLASS_ID, body_size: 0, properties };
        frame(&AMQPFrame::Header(CHANNEL, header), &mut frames);
        match frames.len() - header_at {
            size if size + ADDED_HEADERS > frame_max => {
                Err(format!("too large: its headers take {size} bytes, and the broker's frames hold {frame_max}"))
            }
            // The size comes after the class and the weight.
            _ => Ok(Publish { frames, body_size_at: header_at + FRAME_HEADER_SIZE + 4, frame_max }),
        }
    }

    /// `id` is the message's own as text, or its route's foreign one.
    pub fn write(&self, message: &Message, id: &str, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.frames);
        out[start + self.body_size_at..][..8].copy_from_slice(&(message.body.len() as u64).to_be_bytes());
        // The id and the timestamp are the last of our properties.
        out.truncate(out.len() - id.len() - 9);
        out.extend_from_slice(id.as_bytes());
        out.extend_from_slice(&(message.time.unsigned_abs() / 1_000_000).to_be_bytes());
        out.push(FRAME_END);
        for part in message.body.chunks(self.frame_max.saturating_sub(FRAME_OVERHEAD).max(1)) {
            out.push(FRAME_BODY);
            out.extend_from_slice(&CHANNEL.to_be_bytes());
            out.extend_from_slice(&(part.len() as u32).to_be_bytes());
            out.extend_from_slice(part);
            out.push(FRAME_END);
        }
    }
}

fn properties(route: &Route) -> Result<BasicProperties, String> {
    let id = short(route.wire_id(MessageId::NIL, &mut [0; 36]))?;
    let mut properties = BasicProperties::default().with_delivery_mode(2).with_message_id(id).with_timestamp(0);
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
    Ok(properties.with_headers(table(&route.headers)?))
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::parse_frame;

    use super::*;

    #[test]
    fn the_codec_reads_a_message_of_any_size_in_frames_that_fit() {
        let foreign_ids = [None, Some(String::new()), Some("é".repeat(100))];
        for (size, foreign_id) in [0, 1, 4087, 4088, 4089, 20_000].into_iter().zip(foreign_ids.into_iter().cycle()) {
            let route = Route { foreign_id, expiration: Some(7), ..Route::default() }.into();
            let message = Message { id: MessageId::random(), time: 5_999_999, route, body: vec![7; size] };
            let (mut out, mut body, mut header) = (Vec::new(), Vec::new(), None);
            Publish::new(&message.route, 4096).unwrap().write(&message, &message.wire_id(), &mut out);

            let mut unread = &out[..];
            while !unread.is_empty() {
                let (rest, frame) = parse_frame(unread).unwrap();
                assert!(unread.len() - rest.len() <= 4096);
                match frame {
                    AMQPFrame::Header(CHANNEL, found) => header = Some(found),
                    AMQPFrame::Body(CHANNEL, part) => body.extend(part),
                    _ => assert_eq!(unread, out),
                }
                unread = rest;
            }
            let expected = properties(&message.route).unwrap().with_message_id(message.wire_id().into());
            let header = header.unwrap();
            assert_eq!((header.properties, header.body_size), (expected.with_timestamp(5), size as u64));
            assert_eq!(body, message.body);
        }
    }
}

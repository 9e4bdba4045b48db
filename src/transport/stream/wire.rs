//! Publish frames with a sub-entry batch, and the AMQP 1.0 form in which streams keep messages.
//!
//! The codec has neither sub-entries nor a way to encode a message without building it first.

use crate::model::message::{Header, Message, Route};

/// The id of a connection's only publisher.
pub(super) const PUBLISHER: u8 = 0;
/// A publish frame up to its first message.
pub(super) const FRAME_START: usize = 32;

/// Starts a frame, whose sizes [`end_frame`] fills in.
pub(super) fn start_frame(out: &mut Vec<u8>, publishing_id: u64) {
    // The frame's size, the command Publish in version 1, the publisher, and one entry.
    out.extend([0, 0, 0, 0, 0, 2, 0, 1, PUBLISHER, 0, 0, 0, 1]);
    out.extend(publishing_id.to_be_bytes());
    // An uncompressed batch: its count, and its size before and after compression.
    out.extend([0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
}

pub(super) fn end_frame(frame: &mut [u8], messages: u16) {
    let (size, batch) = ((frame.len() - 4) as u32, (frame.len() - FRAME_START) as u32);
    frame[..4].copy_from_slice(&size.to_be_bytes());
    frame[22..24].copy_from_slice(&messages.to_be_bytes());
    frame[24..28].copy_from_slice(&batch.to_be_bytes());
    frame[28..32].copy_from_slice(&batch.to_be_bytes());
}

/// What all the messages of one route share.
pub(super) struct Shared {
    /// The properties between the message's id and its time.
    properties: Vec<u8>,
    headers: Vec<u8>,
}

const NULL: u8 = 0x40;
const BINARY: u8 = 0xa0;
const STRING: u8 = 0xa1;
const SYMBOL: u8 = 0xa3;

fn sized(out: &mut Vec<u8>, kind: u8, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(length) => out.extend([kind, length]),
        Err(_) => out.extend(
            [kind + 0x10]
                .into_iter()
                .chain((bytes.len() as u32).to_be_bytes()),
        ),
    }
    out.extend_from_slice(bytes);
}

/// Starts a section that is a list (`0xc0`) or a map (`0xc1`) of `count` values in `size` bytes.
fn compound(out: &mut Vec<u8>, section: u8, kind: u8, size: usize, count: usize) {
    match u8::try_from(size + 1) {
        Ok(size) => out.extend([0, 0x53, section, kind, size, count as u8]),
        Err(_) => {
            out.extend([0, 0x53, section, kind + 0x10]);
            out.extend(
                [size as u32 + 4, count as u32]
                    .map(u32::to_be_bytes)
                    .as_flattened(),
            );
        }
    }
}

impl Shared {
    pub fn of(route: &Route) -> Shared {
        let optional = |out: &mut Vec<u8>, kind, text: Option<&str>| match text {
            Some(text) => sized(out, kind, text.as_bytes()),
            None => out.push(NULL),
        };
        // user-id, to, subject, reply-to, correlation-id, content-type, content-encoding, absolute-expiry-time
        let mut properties = vec![NULL; 4];
        optional(&mut properties, STRING, route.correlation_id.as_deref());
        optional(&mut properties, SYMBOL, route.content_type.as_deref());
        properties.extend([NULL; 2]);

        let mut pairs = Vec::new();
        for (name, value) in &route.headers {
            sized(&mut pairs, STRING, name.as_bytes());
            match value {
                Header::Bool(value) => pairs.push(if *value { 0x41 } else { 0x42 }),
                Header::Int(value) if i8::try_from(*value).is_ok() => {
                    pairs.extend([0x55, *value as u8])
                }
                Header::Int(value) => pairs.extend([0x81].into_iter().chain(value.to_be_bytes())),
                Header::Float(value) => pairs.extend([0x82].into_iter().chain(value.to_be_bytes())),
                Header::Text(text) => sized(&mut pairs, STRING, text.as_bytes()),
            }
        }
        let mut headers = Vec::new();
        compound(
            &mut headers,
            0x74,
            0xc1,
            pairs.len(),
            2 * route.headers.len(),
        );
        headers.extend(pairs);
        Shared {
            properties,
            headers,
        }
    }

    pub fn headers_size(&self) -> usize {
        self.headers.len()
    }

    /// No less than what [`write`](Shared::write) adds.
    pub fn size(&self, message: &Message) -> usize {
        71 + self.properties.len() + self.headers.len() + message.body.len()
    }

    /// Appends one message of a batch, with its length in front.
    pub fn write(&self, message: &Message, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 4]);
        compound(out, 0x73, 0xc0, 38 + self.properties.len() + 9, 10);
        sized(out, STRING, message.id.write(&mut [0; 36]).as_bytes());
        out.extend_from_slice(&self.properties);
        out.push(0x83);
        out.extend((message.time / 1000).to_be_bytes());
        out.extend_from_slice(&self.headers);
        out.extend([0, 0x53, 0x75]);
        sized(out, BINARY, &message.body);
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use rabbitmq_stream_protocol::codec::Decoder;
    use rabbitmq_stream_protocol::message::SimpleValue;

    use super::*;
    use crate::support::message_id::MessageId;

    #[test]
    fn rabbitmqs_codec_reads_short_and_long_messages() {
        for length in [0, 200, 255, 256, 70_000] {
            let text = "x".repeat(length);
            let headers = [
                ("text", Header::Text(text.clone())),
                ("small", Header::Int(-2)),
                ("large", Header::Int(1 << 40)),
            ];
            let correlation_id = Some(text[..length.min(255)].to_owned());
            let route = Route {
                headers: headers.map(|(name, value)| (name.into(), value)).into(),
                correlation_id,
                ..Route::default()
            };
            let message = Message {
                id: MessageId::random(),
                time: 5000,
                route: route.into(),
                body: vec![7; length],
            };
            let (shared, mut out) = (Shared::of(&message.route), Vec::new());
            shared.write(&message, &mut out);
            assert!(out.len() <= shared.size(&message));

            let (rest, read) =
                rabbitmq_stream_protocol::message::Message::decode(&out[4..]).unwrap();
            assert_eq!((rest, read.data()), (&[][..], Some(&message.body[..])));
            assert_eq!(
                read.properties().unwrap().message_id,
                Some(message.id.to_string().into())
            );
            let header = |name: &str| {
                read.application_properties()
                    .unwrap()
                    .get(name)
                    .cloned()
                    .unwrap()
            };
            assert_eq!(
                [header("text"), header("small"), header("large")],
                [
                    SimpleValue::String(text),
                    SimpleValue::Long(-2),
                    SimpleValue::Long(1 << 40)
                ]
            );
        }
    }
}

//! The frames that the broker sends.
//!
//! Whatever has another producer's text in it is read here and not by the codec, which fails on a
//! name or an id that is not UTF-8. One such message would stop its queue for good.

use std::sync::Arc;

use amq_protocol::frame::{AMQPFrame, FRAME_HEADER_SIZE, frame_len, parse_frame};
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD};
use amq_protocol::protocol::{AMQPClass, basic, channel, connection};

use super::fields::{Fields, Properties, name, text};
use crate::limits;
use crate::message::{Message, MessageId, Route};
use crate::transport::Incoming;
use crate::value::Moment;

pub(super) enum Arrival {
    Content(Carrier, Incoming),
    /// Publishing is blocked, or no longer.
    Alarm(bool),
    Closing(Closing),
    Method(AMQPClass),
    /// Not AMQP. It stays unread, and so comes again.
    Nonsense,
}

/// Why a message has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Carrier {
    /// To the subscription whose tag is this number.
    Pushed(u32),
    /// It was asked for, and so many more wait.
    Fetched(u32),
    /// It is ours, and had no route.
    Returned,
}

/// The broker's reason for closing the channel or the connection.
pub(super) struct Closing {
    pub is_connection: bool,
    pub code: u16,
    pub words: String,
}

/// Puts a message together from its method frame, its header frame and its body frames.
#[derive(Default)]
pub(super) struct Reader {
    /// The carrier, the tag and whether it is redelivered, until the header comes.
    begun: Option<(Carrier, u64, bool)>,
    /// The message, and the size that its body will have.
    filling: Option<(Carrier, Incoming, usize)>,
    /// The bytes that give this message its route. Most messages share the last one's.
    route_bytes: Vec<u8>,
    last_route: (Vec<u8>, Arc<Route>),
}

impl Reader {
    /// Takes whole frames off the front of `unread` until they amount to something.
    pub fn next(&mut self, unread: &mut &[u8]) -> Option<Arrival> {
        loop {
            let is_frame = [FRAME_METHOD, FRAME_HEADER, FRAME_BODY, FRAME_HEARTBEAT].contains(unread.first()?);
            let length = if is_frame { frame_len(*unread).ok()? } else { u64::MAX };
            if length > limits::MESSAGE_BYTES as u64 {
                return Some(Arrival::Nonsense);
            }
            let (frame, rest) = unread.split_at_checked(length as usize)?;
            let Some(found) = self.frame(frame) else { return Some(Arrival::Nonsense) };
            *unread = rest;
            if found.is_some() {
                return found;
            }
        }
    }

    /// `None` if the frame is malformed or out of place.
    fn frame(&mut self, frame: &[u8]) -> Option<Option<Arrival>> {
        let payload = frame[FRAME_HEADER_SIZE..].strip_suffix(&[FRAME_END])?;
        match frame[0] {
            FRAME_METHOD => return self.method(frame, Fields(payload)),
            FRAME_HEADER => self.header(Fields(payload))?,
            FRAME_BODY => {
                let (_, incoming, size) = self.filling.as_mut()?;
                let body = Some(&mut incoming.message.body).filter(|body| body.len() + payload.len() <= *size)?;
                body.extend_from_slice(payload);
            }
            _ => {}
        }
        let whole = self.filling.take_if(|(_, incoming, size)| incoming.message.body.len() == *size);
        Some(whole.map(|(carrier, incoming, _)| Arrival::Content(carrier, incoming)))
    }

    fn method(&mut self, frame: &[u8], mut fields: Fields<'_>) -> Option<Option<Arrival>> {
        let (class, method) = (fields.u16()?, fields.u16()?);
        let arrival = match (class, method) {
            (basic::CLASS_ID, basic::Deliver::METHOD_ID | basic::GetOk::METHOD_ID | basic::Return::METHOD_ID) => {
                return self.begin(method, fields).map(|()| None);
            }
            (connection::CLASS_ID, connection::Close::METHOD_ID) | (channel::CLASS_ID, channel::Close::METHOD_ID) => {
                let (code, words) = (fields.u16()?, text(fields.short()?));
                Arrival::Closing(Closing { is_connection: class == connection::CLASS_ID, code, words })
            }
            (connection::CLASS_ID, connection::Blocked::METHOD_ID | connection::Unblocked::METHOD_ID) => {
                Arrival::Alarm(method == connection::Blocked::METHOD_ID)
            }
            _ => match parse_frame(frame) {
                Ok((_, AMQPFrame::Method(_, method))) => Arrival::Method(method),
                _ => return None,
            },
        };
        Some(Some(arrival))
    }

    fn begin(&mut self, method: u16, mut fields: Fields<'_>) -> Option<()> {
        if self.begun.is_some() || self.filling.is_some() {
            return None;
        }
        let (begun, address) = match method {
            basic::Deliver::METHOD_ID => {
                let subscription = str::from_utf8(fields.short()?).ok()?.parse().ok()?;
                ((Carrier::Pushed(subscription), fields.u64()?, fields.bit()?), fields.0)
            }
            basic::GetOk::METHOD_ID => {
                let (tag, redelivered, (address, waiting)) =
                    (fields.u64()?, fields.bit()?, fields.0.split_last_chunk()?);
                ((Carrier::Fetched(u32::from_be_bytes(*waiting)), tag, redelivered), address)
            }
            _ => fields.u16().and(fields.short()).map(|_| ((Carrier::Returned, 0, false), fields.0))?,
        };
        self.route_bytes.clear();
        self.route_bytes.extend_from_slice(address);
        self.begun = Some(begun);
        Some(())
    }

    fn header(&mut self, mut fields: Fields<'_>) -> Option<()> {
        let (_class_and_weight, size) = (fields.take::<4>()?, usize::try_from(fields.u64()?).ok()?);
        let properties = Properties::read(fields)?;
        self.route_bytes.extend_from_slice(properties.shared);
        if self.route_bytes != self.last_route.0 {
            let mut address = Fields(&self.route_bytes);
            let (exchange, routing_key) = (name(address.short()?), name(address.short()?));
            self.last_route.1 = Arc::new(Route { exchange, routing_key, ..properties.route() });
            std::mem::swap(&mut self.last_route.0, &mut self.route_bytes);
        }
        let time = properties.timestamp.and_then(|seconds| i64::try_from(seconds).ok()?.checked_mul(1_000_000));
        let message = Message {
            id: MessageId::NIL,
            time: time.unwrap_or_else(Moment::now_micros),
            route: Arc::clone(&self.last_route.1),
            body: Vec::with_capacity(size.min(limits::MESSAGE_BYTES)),
        };
        let (carrier, tag, redelivered) = self.begun.take()?;
        self.filling =
            Some((carrier, Incoming { tag, id: properties.message_id.map(name), message, redelivered }, size));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::AMQPContentHeader;
    use amq_protocol::protocol::BasicProperties;
    use fastrand::Rng;

    use super::super::writing::{frame, method, table};
    use super::*;
    use crate::message::{Header, Headers, Priority};

    /// Adds the frames of a delivery with some of every property, as the codec writes them, and gives what they mean.
    fn deliver(rng: &mut Rng, out: &mut Vec<u8>) -> (u64, Option<String>, Route, Vec<u8>) {
        let mut route = Route { routing_key: "é".repeat(rng.usize(..2)), ..Route::default() };
        let (mut properties, mut id, tag) = (BasicProperties::default(), None, rng.u64(..));
        // Neighbours often differ in one property or in none.
        for property in (0..12).filter(|_| rng.u8(..12) == 0).collect::<Vec<_>>() {
            let word = rng.u8(..2).to_string();
            properties = match property {
                0 => properties.with_content_type(route.content_type.insert(word).as_str().into()),
                1 => properties.with_content_encoding(word.into()),
                2 => {
                    route.headers = Headers::from([("a".into(), Header::Int(-7)), ("b".into(), Header::Text(word))]);
                    properties.with_headers(table(&route.headers).unwrap())
                }
                3 => properties.with_delivery_mode(2),
                4 => properties.with_priority(route.priority.insert(Priority::HIGH).to_wire()),
                5 => properties.with_correlation_id(route.correlation_id.insert(word).as_str().into()),
                6 => properties.with_reply_to(word.into()),
                7 => properties.with_expiration(word.into()),
                8 => properties.with_message_id(id.insert(word).as_str().into()),
                9 => properties.with_timestamp(rng.u64(..)),
                10 => properties.with_user_id(word.into()),
                _ => properties.with_app_id(word.into()),
            };
        }
        let routing_key = route.routing_key.as_str().into();
        let start = match rng.bool() {
            true => basic::AMQPMethod::GetOk(basic::GetOk { delivery_tag: tag, routing_key, ..Default::default() }),
            false => {
                let to = basic::Deliver { consumer_tag: "1".into(), ..Default::default() };
                basic::AMQPMethod::Deliver(basic::Deliver { delivery_tag: tag, routing_key, ..to })
            }
        };
        method(AMQPClass::Basic(start), out);
        let body: Vec<u8> = (0..rng.usize(..9)).map(|_| rng.u8(..)).collect();
        let header = AMQPContentHeader { class_id: basic::CLASS_ID, body_size: body.len() as u64, properties };
        frame(&AMQPFrame::Header(1, header), out);
        for part in body.chunks(3) {
            frame(&AMQPFrame::Heartbeat, out);
            frame(&AMQPFrame::Body(1, part.to_vec()), out);
        }
        (tag, id, route, body)
    }

    /// Reads bytes as they might come off a socket, up to the first that are nonsense.
    fn read(bytes: &[u8], rng: &mut Rng) -> Vec<(u64, Option<String>, Route, Vec<u8>)> {
        let (mut reader, mut found, mut start, mut end) = (Reader::default(), Vec::new(), 0, 0);
        loop {
            let mut unread = &bytes[start..end];
            let arrival = reader.next(&mut unread);
            start = end - unread.len();
            match arrival {
                Some(Arrival::Content(_, Incoming { tag, id, message, .. })) => {
                    found.push((tag, id, Route::clone(&message.route), message.body))
                }
                None if end < bytes.len() => end = bytes.len().min(end + rng.usize(..40)),
                None | Some(Arrival::Nonsense) => return found,
                Some(_) => {}
            }
        }
    }

    #[test]
    fn deliveries_are_read_as_the_codec_wrote_them_wherever_they_are_cut() {
        let (rng, mut bytes) = (&mut Rng::with_seed(1), Vec::new());
        let sent: Vec<_> = (0..3000).map(|_| deliver(rng, &mut bytes)).collect();
        assert_eq!(read(&bytes, rng), sent);
    }

    #[test]
    fn a_damaged_byte_touches_no_earlier_message() {
        let rng = &mut Rng::with_seed(2);
        for _ in 0..5000 {
            let mut bytes = Vec::new();
            let (first, intact) = (deliver(rng, &mut bytes), bytes.len());
            deliver(rng, &mut bytes);
            let at = rng.usize(intact..bytes.len());
            bytes[at] = rng.u8(..);
            assert_eq!(read(&bytes, rng)[0], first);
        }
    }
}

//! Rewrites what lapin's parser would refuse in a frame from the broker.
//!
//! RabbitMQ passes on any bytes as an id, a routing key or a header's name, but lapin ends the
//! connection over one that is not UTF-8. One such message would stop its queue for good, so the
//! name is marked and put into hex first. When such a message is sent again, the name is turned
//! back into its bytes.

use lapin::protocol::constants::{FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD};
use lapin::protocol::{basic, channel, connection};
use lapin::types::MAX_FIELD_NESTING;

/// A frame's type, channel and size.
const FRAME_START: usize = 7;
/// What a frame takes besides its payload.
pub(super) const FRAME_OVERHEAD: usize = FRAME_START + 1;
pub(super) const HEARTBEAT: [u8; FRAME_OVERHEAD] = [FRAME_HEARTBEAT, 0, 0, 0, 0, 0, 0, FRAME_END];
/// A content header's class, weight and body size, which come before its properties.
pub(super) const BEFORE_PROPERTIES: usize = 12;

/// What comes before the hex of a name. Unicode keeps these two characters for a program's internal
/// use.
pub(super) const BINARY_MARK: &str = "\u{fffe}\u{ffff}";
/// The bytes of a name whose marked hex fits a short string. Any more are cut off.
const BINARY_NAME_BYTES: usize = (255 - BINARY_MARK.len()) / 2;

/// One whole frame.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a>(pub &'a [u8]);

impl<'a> Frame<'a> {
    pub fn kind(self) -> u8 {
        self.0[0]
    }

    pub fn payload(self) -> &'a [u8] {
        &self.0[FRAME_START..self.0.len() - 1]
    }
}

#[derive(Clone, Copy)]
enum Field {
    /// So many bytes.
    Fixed(usize),
    /// A short string that names something.
    Name,
    /// A short string for people to read. The broker may have cut it in the middle of a character.
    Words,
    Table,
}

use Field::{Fixed, Name, Table, Words};

/// A message's properties in the order of their flags, from `content_type` to `cluster_id`.
const PROPERTIES: [Field; 14] = [
    Name,
    Name,
    Table,
    Fixed(1),
    Fixed(1),
    Name,
    Name,
    Name,
    Name,
    Fixed(8),
    Name,
    Name,
    Name,
    Name,
];

/// Gives what takes the place of a short string, in at most 255 bytes, or `None` if the string
/// stays.
type Rewrite = fn(&[u8]) -> Option<Vec<u8>>;

/// Appends a frame from the broker to `out`, mended where it must be.
pub(super) fn copy_incoming(frame: Frame<'_>, out: &mut Vec<u8>) {
    copy(frame, mark_binary, out);
}

/// Appends a frame for the broker to `out`, with its marked names as bytes again.
pub(super) fn copy_outgoing(frame: Frame<'_>, out: &mut Vec<u8>) {
    if frame.kind() == FRAME_HEADER && memchr::memchr(BINARY_MARK.as_bytes()[0], frame.0).is_some()
    {
        copy(frame, restore_binary, out);
    } else {
        out.extend_from_slice(frame.0);
    }
}

/// A frame that is malformed stays as it is, for its reader to refuse.
fn copy(frame: Frame<'_>, rewrite_name: Rewrite, out: &mut Vec<u8>) {
    let start = out.len();
    let mut copier = Copier {
        rest: frame.0,
        out,
        rewrite_name,
    };
    if copier.frame(frame.kind()).is_none() {
        out.truncate(start);
        out.extend_from_slice(frame.0);
    }
}

/// Each method copies one field, or gives `None` if the field is malformed.
struct Copier<'a> {
    rest: &'a [u8],
    out: &'a mut Vec<u8>,
    rewrite_name: Rewrite,
}

impl<'a> Copier<'a> {
    fn frame(&mut self, kind: u8) -> Option<()> {
        // The type and the channel come before the payload's size, and one byte ends the frame.
        self.bytes(3)?;
        self.sized(|payload| {
            match kind {
                FRAME_METHOD => payload.method()?,
                FRAME_HEADER => payload.properties()?,
                _ => {}
            }
            payload.bytes(payload.rest.len()).map(drop)
        })?;
        self.bytes(1).map(drop)
    }

    /// Copies a method's fields up to the last that can hold another client's text.
    fn method(&mut self) -> Option<()> {
        let fields: &[Field] = match (self.u16()?, self.u16()?) {
            (basic::CLASS_ID, basic::Deliver::METHOD_ID) => &[Name, Fixed(9), Name, Name],
            (basic::CLASS_ID, basic::GetOk::METHOD_ID) => &[Fixed(9), Name, Name],
            (channel::CLASS_ID, channel::Close::METHOD_ID) => &[Fixed(2), Words],
            (connection::CLASS_ID, connection::Close::METHOD_ID) => &[Fixed(2), Words],
            _ => &[],
        };
        fields.iter().try_for_each(|field| self.field(*field))
    }

    fn properties(&mut self) -> Option<()> {
        self.bytes(BEFORE_PROPERTIES)?;
        let flags = self.u16()?;
        for (position, property) in PROPERTIES.into_iter().enumerate() {
            if flags & (0x8000 >> position) != 0 {
                self.field(property)?;
            }
        }
        Some(())
    }

    fn field(&mut self, field: Field) -> Option<()> {
        match field {
            Fixed(size) => self.bytes(size).map(drop),
            Name => self.short_string(self.rewrite_name),
            Words => self.short_string(readable_part),
            Table => self.table(0),
        }
    }

    fn table(&mut self, depth: usize) -> Option<()> {
        self.sized(|entries| {
            while !entries.rest.is_empty() {
                entries.field(Name)?;
                entries.value(depth + 1)?;
            }
            Some(())
        })
    }

    fn list(&mut self, depth: usize) -> Option<()> {
        self.sized(|items| {
            while !items.rest.is_empty() {
                items.value(depth + 1)?;
            }
            Some(())
        })
    }

    /// A list or a table that is nested deeper than lapin allows becomes its bytes.
    fn value(&mut self, depth: usize) -> Option<()> {
        let kind = match *self.rest.split_off_first()? {
            b'A' | b'F' if depth >= MAX_FIELD_NESTING => b'x',
            kind => kind,
        };
        self.out.push(kind);
        match kind {
            b'V' => Some(()),
            b't' | b'b' | b'B' => self.field(Fixed(1)),
            b's' | b'u' | b'U' => self.field(Fixed(2)),
            b'I' | b'i' | b'f' => self.field(Fixed(4)),
            b'D' => self.field(Fixed(5)),
            b'l' | b'L' | b'd' | b'T' => self.field(Fixed(8)),
            b'S' | b'x' => self.sized(|content| content.field(Fixed(content.rest.len()))),
            b'A' => self.list(depth),
            b'F' => self.table(depth),
            _ => None,
        }
    }

    fn short_string(&mut self, rewrite: Rewrite) -> Option<()> {
        let length = *self.rest.split_off_first()?;
        let original = self.rest.split_off(..usize::from(length))?;
        let rewritten = rewrite(original);
        let bytes = rewritten.as_deref().unwrap_or(original);
        self.out.push(u8::try_from(bytes.len()).ok()?);
        self.out.extend_from_slice(bytes);
        Some(())
    }

    /// Copies a size of four bytes and the content that it covers, and corrects the size.
    fn sized(&mut self, copy_content: impl FnOnce(&mut Copier<'_>) -> Option<()>) -> Option<()> {
        let size = u32::from_be_bytes(self.bytes(4)?.try_into().ok()?);
        let start = self.out.len();
        let content = self.rest.split_off(..size as usize)?;
        copy_content(&mut Copier {
            rest: content,
            out: self.out,
            rewrite_name: self.rewrite_name,
        })?;
        let size = u32::try_from(self.out.len() - start).ok()?;
        self.out[start - 4..start].copy_from_slice(&size.to_be_bytes());
        Some(())
    }

    fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.bytes(2)?.try_into().ok()?))
    }

    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        let bytes = self.rest.split_off(..count)?;
        self.out.extend_from_slice(bytes);
        Some(bytes)
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn mark_binary(name: &[u8]) -> Option<Vec<u8>> {
    if str::from_utf8(name).is_ok() {
        return None;
    }
    let kept = &name[..name.len().min(BINARY_NAME_BYTES)];
    Some(format!("{BINARY_MARK}{}", hex(kept)).into_bytes())
}

fn restore_binary(name: &[u8]) -> Option<Vec<u8>> {
    let digits = name.strip_prefix(BINARY_MARK.as_bytes())?;
    digits
        .chunks(2)
        .map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok())
        .collect()
}

fn readable_part(words: &[u8]) -> Option<Vec<u8>> {
    Some(
        words
            .utf8_chunks()
            .flat_map(|chunk| chunk.valid().bytes())
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use lapin::BasicProperties;
    use lapin::protocol::{AMQPClass, parse_class};
    use lapin::types::{AMQPValue, DecimalValue, FieldTable};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [
            &[kind, 0, 1][..],
            &(payload.len() as u32).to_be_bytes(),
            payload,
            &[FRAME_END],
        ]
        .concat()
    }

    fn mended(frame: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        copy_incoming(Frame(frame), &mut out);
        out
    }

    fn header_frame(properties: &BasicProperties) -> Vec<u8> {
        let written = basic::gen_properties(properties)(Vec::new().into())
            .unwrap()
            .write;
        frame(
            FRAME_HEADER,
            &[&[0; BEFORE_PROPERTIES][..], &written].concat(),
        )
    }

    fn read_properties(frame: &[u8]) -> BasicProperties {
        basic::parse_properties(&Frame(frame).payload()[BEFORE_PROPERTIES..])
            .unwrap()
            .1
    }

    /// Every property and every type of value, with `name` wherever a short string goes.
    fn properties(name: &str) -> BasicProperties {
        let mut inner = FieldTable::default();
        inner.insert(name.into(), AMQPValue::Void);
        let values = vec![
            AMQPValue::Boolean(true),
            AMQPValue::ShortShortInt(-1),
            AMQPValue::ShortShortUInt(1),
            AMQPValue::ShortInt(-2),
            AMQPValue::ShortUInt(2),
            AMQPValue::LongInt(-3),
            AMQPValue::LongUInt(3),
            AMQPValue::LongLongInt(-4),
            AMQPValue::Float(0.5),
            AMQPValue::Double(0.25),
            AMQPValue::DecimalValue(DecimalValue {
                scale: 1,
                value: 15,
            }),
            AMQPValue::Timestamp(5),
            AMQPValue::LongString(vec![0xfe].into()),
            AMQPValue::ByteArray(vec![0xfe].into()),
            AMQPValue::FieldTable(inner),
        ];
        let mut headers = FieldTable::default();
        headers.insert(name.into(), AMQPValue::FieldArray(values.into()));
        BasicProperties::default()
            .with_content_type(name.into())
            .with_content_encoding(name.into())
            .with_headers(headers)
            .with_delivery_mode(2)
            .with_priority(1)
            .with_correlation_id(name.into())
            .with_reply_to(name.into())
            .with_expiration(name.into())
            .with_message_id(name.into())
            .with_timestamp(7)
            .with_type(name.into())
            .with_user_id(name.into())
            .with_app_id(name.into())
            .with_cluster_id(name.into())
    }

    #[test]
    fn every_name_that_is_not_utf8_becomes_hex_and_then_its_bytes_again() {
        let sound = header_frame(&properties("~"));
        assert_eq!(mended(&sound), sound);
        let mut binary = sound.clone();
        for byte in &mut binary[FRAME_START..] {
            if *byte == b'~' {
                *byte = 0xff;
            }
        }
        assert_eq!(
            read_properties(&mended(&binary)),
            properties(&format!("{BINARY_MARK}ff"))
        );
        let mut restored = Vec::new();
        copy_outgoing(Frame(&mended(&binary)), &mut restored);
        assert_eq!(restored, binary);
    }

    #[test]
    fn a_reason_that_was_cut_inside_a_character_keeps_its_words() {
        let close = mended(&frame(
            FRAME_METHOD,
            &[0, 20, 0, 40, 1, 148, 3, b'n', b'o', 0xc3, 0, 0, 0, 0],
        ));
        let (_, AMQPClass::Channel(channel::AMQPMethod::Close(close))) =
            parse_class(Frame(&close).payload()).unwrap()
        else {
            panic!("not a close");
        };
        assert_eq!((close.reply_code, close.reply_text.as_str()), (404, "no"));
    }

    #[test]
    fn headers_of_any_depth_can_be_parsed() {
        let sized = |content: &[u8]| [&(content.len() as u32).to_be_bytes()[..], content].concat();
        let mut value = vec![b'V'];
        for _ in 0..3 * MAX_FIELD_NESTING {
            value = [&b"A"[..], &sized(&value)].concat();
            let table = sized(&[&b"\x01a"[..], &value].concat());
            let header = frame(
                FRAME_HEADER,
                &[&[0; BEFORE_PROPERTIES][..], &[0x20, 0], &table].concat(),
            );
            assert!(
                read_properties(&mended(&header))
                    .headers()
                    .as_ref()
                    .unwrap()
                    .contains_key("a")
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_damaged_frame_stays_one_frame(at: prop::sample::Index, byte: u8) {
            let mut damaged = header_frame(&properties("name"));
            let at = FRAME_START + at.index(damaged.len() - FRAME_OVERHEAD);
            damaged[at] = byte;
            let out = mended(&damaged);
            prop_assert_eq!(frame(FRAME_HEADER, Frame(&out).payload()), out);
        }
    }
}

//! Writes a value as JSON.

use std::io::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;

use super::scan::plain_end;
use super::{Member, Quoted, Value, is_non_finite_word};
use crate::limits;

/// Takes as many bytes as a record may have.
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = limits::RECORD_BYTES - self.0.len();
        self.0.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes text as a JSON string.
#[inline(always)]
pub(crate) fn write_text(text: &str, out: &mut impl Write) -> io::Result<()> {
    if plain_end(text.as_bytes(), 0) < text.len() {
        return write_escaped(text, out);
    }
    out.write_all(b"\"")?;
    out.write_all(text.as_bytes())?;
    out.write_all(b"\"")
}

#[inline(never)]
fn write_escaped(text: &str, out: &mut impl Write) -> io::Result<()> {
    Ok(serde_json::to_writer(out, text)?)
}

fn write_list(items: &[Value<'_>], out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"[")?;
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.write_all(b",")?;
        }
        item.write_json(out)?;
    }
    out.write_all(b"]")
}

fn write_object(members: &[Member<'_>], out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"{")?;
    for (index, (key, value)) in members.iter().enumerate() {
        if index > 0 {
            out.write_all(b",")?;
        }
        write_text(key, out)?;
        out.write_all(b":")?;
        value.write_json(out)?;
    }
    out.write_all(b"}")
}

impl Value<'_> {
    #[inline(always)]
    pub fn write_json(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Value::Absent(_) | Value::Null => out.write_all(b"null"),
            Value::Bool(true) => out.write_all(b"true"),
            Value::Bool(false) => out.write_all(b"false"),
            Value::Number(digits) if !is_non_finite_word(digits) => {
                out.write_all(digits.as_bytes())
            }
            Value::Number(text)
            | Value::Text(text)
            | Value::Cell(text)
            | Value::Damaged(text)
            | Value::Quoted(&Quoted { text, .. }) => write_text(text, out),
            Value::Time(moment) => write!(out, "\"{moment}\""),
            Value::Bytes(bytes) => {
                let base64 = Base64Display::new(bytes, &BASE64_STANDARD);
                write!(out, r#"{{"$base64":"{base64}"}}"#)
            }
            Value::List(items) => write_list(items, out),
            Value::Object(members) => write_object(members, out),
        }
    }

    pub fn to_json(self) -> String {
        let mut json = Vec::with_capacity(640);
        // Writing to memory cannot fail, and writes only UTF-8.
        let _ = self.write_json(&mut json);
        String::from_utf8(json).unwrap_or_default()
    }

    /// Its JSON, unless that is larger than a record may be.
    pub fn bounded_json(self) -> Option<String> {
        let mut json = Bounded(Vec::new());
        self.write_json(&mut json).ok()?;
        String::from_utf8(json.0).ok()
    }

    /// The start of the value's JSON, for an error. It costs the same however large the value is.
    pub fn excerpt(self) -> String {
        let mut start = io::Cursor::new([0; 400]);
        let _ = self.write_json(&mut start);
        let written = &start.get_ref()[..start.position() as usize];
        crate::support::names::excerpt(&String::from_utf8_lossy(written))
    }
}

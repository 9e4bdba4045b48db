//! Writes typed records.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;

use super::tag;
use crate::limits;
use crate::value::{Moment, Value, non_finite_word, scan};

/// Some typed records. Give it one value for each column in turn, and then
/// [`end_row`](RowWriter::end_row).
#[derive(Default)]
pub(crate) struct RowWriter {
    text: String,
    /// How many bytes of `text` are whole rows.
    whole: usize,
    /// Where a time's text is put together.
    arena: Bump,
}

impl RowWriter {
    #[inline]
    pub fn null(&mut self) {
        self.plain(tag::NULL, "");
    }

    #[inline]
    pub fn boolean(&mut self, value: bool) {
        self.plain(if value { tag::TRUE } else { tag::FALSE }, "");
    }

    #[inline]
    pub fn integer(&mut self, value: impl itoa::Integer) {
        self.plain(tag::NUMBER, itoa::Buffer::new().format(value));
    }

    /// An exact decimal. Its digits must be as JSON writes a number, or else be `NaN`, `Infinity`
    /// or `-Infinity`.
    #[inline]
    pub fn number(&mut self, digits: &str) {
        self.escaped(tag::NUMBER, digits);
    }

    /// It gets the fewest digits that give the same float again.
    pub fn float(&mut self, value: f32) {
        match non_finite_word(value.into()) {
            Some(word) => self.plain(tag::NUMBER, word),
            None => self.plain(tag::NUMBER, zmij::Buffer::new().format_finite(value)),
        }
    }

    /// It gets the fewest digits that give the same double again.
    pub fn double(&mut self, value: f64) {
        match non_finite_word(value) {
            Some(word) => self.plain(tag::NUMBER, word),
            None => self.plain(tag::NUMBER, zmij::Buffer::new().format_finite(value)),
        }
    }

    /// Text, as a JSON string is. Empty text is not null.
    #[inline]
    pub fn text(&mut self, text: &str) {
        self.escaped(tag::TEXT, text);
    }

    /// Text that may spell any other kind, and stands for null when it is empty.
    #[inline]
    pub fn cell(&mut self, text: &str) {
        self.escaped(tag::CELL, text);
    }

    /// A value that cannot be read, which makes a dead letter if the template reads it. The text is
    /// a spreadsheet's error such as `#N/A`, or the reason in words that start with a small letter.
    pub fn damaged(&mut self, text: &str) {
        self.escaped(tag::DAMAGED, text);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.text.push(tag::BYTES.into());
        BASE64_STANDARD.encode_string(bytes, &mut self.text);
        self.text.push('\t');
    }

    /// A date, a time of day or a timestamp, with or without an offset.
    #[inline]
    pub fn moment(&mut self, moment: Moment) {
        self.arena.reset();
        self.text.push(tag::TIME.into());
        self.text.push_str(moment.text(&self.arena));
        self.text.push('\t');
    }

    /// A JSON document, which is parsed when the record is read.
    pub fn json(&mut self, json: &str) {
        self.escaped(tag::JSON, json);
    }

    /// The values up to the matching [`end`](RowWriter::end) are its items.
    pub fn begin_list(&mut self) {
        self.plain(tag::LIST, "");
    }

    /// Up to the matching [`end`](RowWriter::end), each value follows its
    /// [`key`](RowWriter::key). No key may come twice.
    pub fn begin_object(&mut self) {
        self.plain(tag::OBJECT, "");
    }

    pub fn key(&mut self, key: &str) {
        self.escaped(tag::KEY, key);
    }

    pub fn end(&mut self) {
        self.plain(tag::END, "");
    }

    /// A value of any kind, such as one that was read from another typed record.
    pub fn value(&mut self, value: Value<'_>) {
        match value {
            Value::Absent(_) | Value::Null => self.null(),
            Value::Bool(value) => self.boolean(*value),
            Value::Number(digits) => self.number(digits),
            Value::Text(text) => self.text(text),
            Value::Quoted(quoted) => self.text(quoted.text),
            Value::Cell(text) => self.cell(text),
            Value::Damaged(text) => self.damaged(text),
            Value::Time(moment) => self.moment(*moment),
            Value::Bytes(bytes) => self.bytes(bytes),
            Value::List(items) => {
                self.begin_list();
                for item in items {
                    self.value(*item);
                }
                self.end();
            }
            Value::Object(members) => {
                self.begin_object();
                for (key, value) in members {
                    self.key(key);
                    self.value(*value);
                }
                self.end();
            }
        }
    }

    /// A row with no values is a line that holds no record, and is passed over.
    #[inline]
    pub fn end_row(&mut self) {
        self.text.push('\n');
        self.whole = self.text.len();
    }

    /// The rows that have been ended, each with its line end.
    pub fn whole_rows(&self) -> &[u8] {
        &self.text.as_bytes()[..self.whole]
    }

    /// How many bytes it holds, with those of a row that has not been ended.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.whole = 0;
    }

    /// The text must have no tab, line end or backslash.
    #[inline]
    fn plain(&mut self, tag: u8, text: &str) {
        self.text.push(tag.into());
        self.text.push_str(text);
        self.text.push('\t');
    }

    #[inline]
    fn escaped(&mut self, tag: u8, mut text: &str) {
        // A shared string or a field's name can be repeated without end, at no cost to the input.
        // The reader refuses a row that is too large, whatever it ends with.
        if self.text.len() - self.whole > limits::RECORD_BYTES {
            return;
        }
        self.text.push(tag.into());
        loop {
            let end = scan::until(text.as_bytes(), 0, [b'\t', b'\n', b'\r', b'\\'], 0);
            self.text.push_str(&text[..end]);
            self.text.push_str(match text.as_bytes().get(end) {
                None => break,
                Some(b'\t') => "\\t",
                Some(b'\n') => "\\n",
                Some(b'\r') => "\\r",
                Some(_) => "\\\\",
            });
            text = &text[end + 1..];
        }
        self.text.push('\t');
    }
}

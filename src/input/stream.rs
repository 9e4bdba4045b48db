//! Finds where each record ends in JSON that is not one record to a line.

use super::buffer::Buffer;
use crate::error::{Result, error};
use crate::support::names::excerpt;
use crate::value::json::plain_end;

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Outside,
    ArrayStart,
    AfterItem,
    AfterComma,
}

/// The search goes on where it stopped, so a record that arrives in pieces is looked at once.
#[derive(Clone, Default)]
pub(super) struct Stream {
    place: Place,
    in_value: bool,
    pub scanned: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Stream {
    /// Passes what stands between records, and returns the length of the next if it is all there.
    pub fn find_end(&mut self, buffer: &mut Buffer) -> Result<Option<usize>> {
        if !self.in_value && !self.reach_value(buffer)? {
            return Ok(None);
        }
        let rest = buffer.rest();
        // What is left at the end goes to the parser, which says what is missing.
        let end = self
            .scan(rest)
            .or((buffer.at_end() && !rest.is_empty()).then_some(rest.len()));
        if end.is_some() {
            let place = if self.place == Place::Outside {
                Place::Outside
            } else {
                Place::AfterItem
            };
            *self = Stream {
                place,
                ..Stream::default()
            };
        } else if buffer.at_end() {
            return Err(error!(Input, "the JSON ends inside a record").at_line(buffer.line()));
        }
        Ok(end)
    }

    fn reach_value(&mut self, buffer: &mut Buffer) -> Result<bool> {
        loop {
            buffer.take(
                buffer.rest().len() - buffer.rest().trim_ascii_start().len(),
                false,
            );
            self.place = match (self.place, buffer.rest().first()) {
                (place, None) if place == Place::Outside || !buffer.at_end() => return Ok(false),
                (_, None) => {
                    return Err(error!(Input, "the JSON ends before its array's `]`")
                        .at_line(buffer.line()));
                }
                (Place::Outside, Some(b'[')) => Place::ArrayStart,
                (Place::ArrayStart | Place::AfterItem, Some(b']')) => Place::Outside,
                (Place::AfterItem, Some(b',')) => Place::AfterComma,
                (Place::AfterItem, Some(_)) | (_, Some(b',' | b']' | b'}')) => {
                    let expected = if self.place == Place::AfterItem {
                        "`,` or `]`"
                    } else {
                        "a record"
                    };
                    let found = excerpt(&String::from_utf8_lossy(&buffer.rest()[..1]));
                    return Err(
                        error!(Input, "broken JSON: expected {expected}, found `{found}`")
                            .at_line(buffer.line()),
                    );
                }
                (_, Some(_)) => {
                    self.in_value = true;
                    return Ok(true);
                }
            };
            buffer.take(1, true);
        }
    }

    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        while self.scanned < bytes.len() {
            if self.in_string && !self.escaped {
                self.scanned = plain_end(bytes, self.scanned);
            }
            let byte = *bytes.get(self.scanned)?;
            self.scanned += 1;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                // A line that ends inside a string: the parser will say so.
                _ if self.in_string => return Some(self.scanned),
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 0 => self.depth -= 1,
                b',' | b']' | b'}' | b' ' | b'\t' | b'\r' | b'\n' if self.depth == 0 => {
                    return Some(self.scanned - 1);
                }
                _ => continue,
            }
            if self.depth == 0 && !self.in_string {
                return Some(self.scanned);
            }
        }
        None
    }
}

//! Finds where each record ends in JSON that is not one record to a line.

use super::buffer::{Buffer, Extent};
use crate::error::{Error, Result, error};
use crate::support::names::excerpt;
use crate::value::scan::plain_end;

/// Where the search is in the array that holds the records, if there is one.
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
    /// How many bytes of the record have been searched.
    pub scanned: usize,
    /// How many of the record's objects and lists are open.
    depth: usize,
    in_string: bool,
    /// The last byte was a backslash that starts an escape.
    escaped: bool,
}

impl Stream {
    /// Passes what stands between records, and returns the length of the next if it is all there.
    pub fn find_end(&mut self, buffer: &mut Buffer) -> Result<Option<usize>> {
        if !self.in_value && !self.reach_value(buffer)? {
            return Ok(None);
        }
        let rest = buffer.rest();
        let end = match self.scan(rest) {
            Some(end) => end,
            None if !buffer.at_end() => return Ok(None),
            None if rest.is_empty() => {
                return Err(error!(Input, "the JSON ends inside a record").at_line(buffer.line()));
            }
            // What is left at the end goes to the parser, which says what is missing.
            None => rest.len(),
        };
        let place = match self.place {
            Place::Outside => Place::Outside,
            _ => Place::AfterItem,
        };
        *self = Stream {
            place,
            ..Stream::default()
        };
        Ok(Some(end))
    }

    /// Passes white space, commas and the array's brackets. Returns whether a record comes next.
    fn reach_value(&mut self, buffer: &mut Buffer) -> Result<bool> {
        loop {
            let spaces = buffer.rest().len() - buffer.rest().trim_ascii_start().len();
            buffer.take(Extent::any_lines(spaces));
            let Some(&byte) = buffer.rest().first() else {
                if buffer.at_end() && self.place != Place::Outside {
                    let error = error!(Input, "the JSON ends before its array's `]`");
                    return Err(error.at_line(buffer.line()));
                }
                return Ok(false);
            };
            self.place = match (self.place, byte) {
                (Place::Outside, b'[') => Place::ArrayStart,
                (Place::ArrayStart | Place::AfterItem, b']') => Place::Outside,
                (Place::AfterItem, b',') => Place::AfterComma,
                (Place::AfterItem, _) => return Err(unexpected(buffer, "`,` or `]`")),
                (_, b',' | b']' | b'}') => return Err(unexpected(buffer, "a record")),
                _ => {
                    self.in_value = true;
                    return Ok(true);
                }
            };
            buffer.take(Extent::one_line(1));
        }
    }

    /// The length of the record that starts `bytes`, if it ends within them.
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
                // This is a control character in a string, which the parser will report.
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

fn unexpected(buffer: &Buffer, expected: &str) -> Error {
    let found = excerpt(&String::from_utf8_lossy(&buffer.rest()[..1]));
    error!(Input, "broken JSON: expected {expected}, found `{found}`").at_line(buffer.line())
}

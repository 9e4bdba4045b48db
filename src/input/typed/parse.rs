//! Reads a typed record as a value.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::{Typed, tag};
use crate::input::escapes::unescape;
use crate::input::table::unnamed;
use crate::limits;
use crate::value::{Checked, Moment, Problem, Value, json, scan};

impl Typed {
    #[inline]
    pub fn parse<'a>(&'a self, row: &'a str, arena: &'a Bump) -> Checked<Value<'a>> {
        let mut parser = Parser { row, at: 0, arena };
        if self.names.is_empty() {
            return parser.value(0);
        }
        let mut members = ArenaVec::with_capacity_in(self.names.len(), arena);
        let mut column = 0;
        // A sheet's row may go on past its header.
        while column < self.names.len() || parser.at < row.len() {
            let name = self.names.get(column).map_or("", String::as_str);
            let value = parser.value(1).map_err(|problem| problem.in_field(name))?;
            if !name.is_empty() {
                members.push((name, value));
            } else if self.all_named && !value.is_missing() {
                return Err(unnamed(column, value.text(arena).unwrap_or_default()));
            }
            column += 1;
        }
        Ok(Value::Object(members.into_bump_slice()))
    }
}

struct Parser<'a> {
    row: &'a str,
    at: usize,
    arena: &'a Bump,
}

/// A tag with the text that follows it.
struct Token<'a> {
    tag: u8,
    text: &'a str,
}

impl<'a> Parser<'a> {
    #[inline(always)]
    fn token(&mut self) -> Checked<Token<'a>> {
        let bytes = self.row.as_bytes();
        let tag = *bytes.get(self.at).ok_or_else(malformed)?;
        let start = self.at + 1;
        let mut end = scan::until(bytes, start, [b'\t', b'\\'], 0);
        let has_escapes = bytes.get(end) == Some(&b'\\');
        if has_escapes {
            end = scan::until(bytes, end, [b'\t'], 0);
        }
        self.at = end + 1;
        let mut text = self.row.get(start..end).ok_or_else(malformed)?;
        if has_escapes {
            text = self.arena.alloc_str(&unescape(text).ok_or_else(malformed)?);
        }
        Ok(Token { tag, text })
    }

    /// `depth` is the number of lists and objects around it.
    #[inline(always)]
    fn value(&mut self, depth: usize) -> Checked<Value<'a>> {
        let Token { tag, text } = self.token()?;
        Ok(match tag {
            tag::TEXT => Value::Text(text),
            tag::NUMBER => Value::Number(text),
            tag::CELL => Value::Cell(text),
            tag::NULL => Value::Null,
            tag::TRUE => Value::bool(true),
            tag::FALSE => Value::bool(false),
            tag::DAMAGED => Value::Damaged(text),
            tag::TIME => match Moment::of_typed_value(text) {
                Some(moment) => Value::Time(self.arena.alloc(moment)),
                None => Value::Text(text),
            },
            tag::BYTES => {
                let bytes = BASE64_STANDARD.decode(text).map_err(|_| malformed())?;
                Value::Bytes(self.arena.alloc_slice_copy(&bytes))
            }
            tag::JSON => self.json(text),
            tag::LIST | tag::OBJECT if depth == limits::DEPTH => {
                return Err(Problem::new(format!(
                    "it is nested more than {} levels deep",
                    limits::DEPTH
                )));
            }
            tag::LIST => self.list(depth + 1)?,
            tag::OBJECT => self.object(depth + 1)?,
            _ => return Err(malformed()),
        })
    }

    /// A document that is refused spoils only its own column, which the template may not read.
    fn json(&self, text: &'a str) -> Value<'a> {
        json::parse(text, self.arena).unwrap_or_else(|error| {
            let reason = format!("its JSON cannot be read: {}", error.into_problem(text));
            Value::Damaged(self.arena.alloc_str(&reason))
        })
    }

    /// Passes the end of a list or an object if it comes next, and returns whether it did.
    fn eat_end(&mut self) -> bool {
        let is_next = self.row.as_bytes().get(self.at) == Some(&tag::END);
        if is_next {
            self.at += 2;
        }
        is_next
    }

    fn list(&mut self, depth: usize) -> Checked<Value<'a>> {
        let mut items = ArenaVec::new_in(self.arena);
        while !self.eat_end() {
            items.push(self.value(depth)?);
        }
        Ok(Value::List(items.into_bump_slice()))
    }

    fn object(&mut self, depth: usize) -> Checked<Value<'a>> {
        let mut members = ArenaVec::new_in(self.arena);
        while !self.eat_end() {
            let key = self.token()?;
            if key.tag != tag::KEY {
                return Err(malformed());
            }
            members.push((key.text, self.value(depth)?));
        }
        Ok(Value::Object(members.into_bump_slice()))
    }
}

#[cold]
fn malformed() -> Problem {
    Problem::new("the record is incomplete")
}

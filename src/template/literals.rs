//! Compiles the constants inside a Handlebars tag, so that a number keeps its digits and a regex
//! its backslashes.
//!
//! Handlebars reads `17.60` as a double, which prints as `17.6`. So the digits of each double are
//! looked up in the template's own text.

use std::collections::HashMap;

use handlebars::JsonValue;

use super::node::Node;
use crate::config::{Place, TagScanner};
use crate::error::{Result, error};

/// How one template string writes its numbers.
pub(super) struct Literals<'a> {
    /// The spelling of each double, by its bits.
    spellings: HashMap<u64, Spelling<'a>>,
}

#[derive(PartialEq)]
enum Spelling<'a> {
    One(&'a str),
    /// The template writes this double in several ways, so none can be trusted.
    Several,
}

impl<'a> Literals<'a> {
    pub fn of(template: &'a str) -> Self {
        let is_in_number = |c: char| c.is_ascii_digit() || matches!(c, '-' | '.' | 'E');
        let mut spellings = HashMap::new();
        for word in template.split(|c| !is_in_number(c)) {
            let Ok(number) = word.parse() else { continue };
            let Some(bits) = double_bits(&number) else {
                continue;
            };
            let spelling = spellings.entry(bits).or_insert(Spelling::One(word));
            if *spelling != Spelling::One(word) {
                *spelling = Spelling::Several;
            }
        }
        Literals { spellings }
    }

    pub fn compile(&self, json: &JsonValue) -> Result<Node> {
        Ok(match json {
            JsonValue::Null => Node::Null,
            JsonValue::Bool(value) => Node::Bool(*value),
            JsonValue::Number(number) => Node::Number(self.digits(number)?),
            JsonValue::String(text) => Node::Text(text.clone()),
            JsonValue::Array(items) => {
                let mut nodes = Vec::new();
                for item in items {
                    nodes.push(self.compile(item)?);
                }
                Node::List(nodes)
            }
            JsonValue::Object(members) => {
                let mut entries = Vec::new();
                for (key, value) in members {
                    entries.push((key.clone(), self.compile(value)?));
                }
                Node::Map(entries)
            }
        })
    }

    fn digits(&self, number: &serde_json::Number) -> Result<String> {
        let Some(bits) = double_bits(number) else {
            return Ok(number.to_string());
        };
        match self.spellings.get(&bits) {
            Some(Spelling::One(digits)) => Ok((*digits).to_owned()),
            _ => Err(error!(
                Config,
                "put the number {number} in quotes, so that it keeps its digits"
            )),
        }
    }
}

/// It gives `None` for an integer, which is kept exactly.
fn double_bits(number: &serde_json::Number) -> Option<u64> {
    if number.is_f64() {
        number.as_f64().map(f64::to_bits)
    } else {
        None
    }
}

/// Doubles each backslash in quotes that starts no escape, so that a regex can have `\d` as well as
/// `\\d`. Handlebars would refuse the template.
pub(super) fn keep_backslashes(template: &str) -> String {
    let mut scanner = TagScanner::default();
    let mut kept = String::with_capacity(template.len());
    for (offset, c) in template.char_indices() {
        if let Place::Escaped(mark) = scanner.place
            && c != mark
            && !starts_json_escape(&template[offset..])
        {
            kept.push('\\');
        }
        kept.push(c);
        scanner.pass(c);
    }
    kept
}

/// `rest` is what follows a backslash.
fn starts_json_escape(rest: &str) -> bool {
    match rest.as_bytes() {
        [b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => true,
        [b'u', digits @ ..] => digits
            .first_chunk::<4>()
            .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
        _ => false,
    }
}
